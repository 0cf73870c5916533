"""From a cassette to a document."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from replay._cassette import bodies, headers, key_order, origins
from replay._cassette.cassette import Cassette
from replay._cassette.damage import Damage
from replay._cassette.deltas import Deltas
from replay._cassette.json_text import Column
from replay._cassette.limits import Budget
from replay._cassette.reading import FORMAT, check_head, check_outcome, check_revision
from replay._interaction import Failure, Interaction, Json, Request, Response
from replay._interaction.histories import Histories
from replay._trace.trace import summary

# A smaller body is repeated, so that it can be read and edited where it is used.
_SHARED_BYTES = 2048


def to_document(cassette: Cassette) -> dict[str, Any]:
    writer = _Writer(cassette.interactions)
    interactions = writer.interactions()
    document: dict[str, Any] = {
        "format": FORMAT,
        "revision": check_revision(cassette.revision),
        "summary": Column(summary(cassette.trace)),
        "origin": origins.write(cassette.origin),
    }
    if cassette.output_tools:
        document["output_tools"] = list(cassette.output_tools)
    document["interactions"] = interactions
    if writer.orders:
        document["key_order"] = key_order.write(writer.orders)
    return document


@dataclass(slots=True)
class _Prefix:
    """A node in the tree of every `after` so far, with the first interaction that reached it."""

    index: int
    longer: dict[Hashable, "_Prefix"] = field(default_factory=dict)


class _Writer:
    def __init__(self, interactions: Sequence[Interaction]) -> None:
        self.orders: key_order.Table = {}
        self._all = interactions
        self._ids = _ids(interactions)
        self._referred_to: set[int] = set()
        self._budget = Budget()
        self._histories, self._deltas = Histories(), Deltas(self._budget)
        self._styles: dict[int, str] = {}
        self._large: dict[tuple[type, bytes], int] = {}
        self._afters = _Prefix(-1)
        self._world = {
            _identity(each.request): index
            for index, each in reversed(list(enumerate(interactions)))
            if each.lane == "world"
        }

    def interactions(self) -> list[dict[str, Any]]:
        stored = []
        for index, interaction in enumerate(self._all):
            try:
                stored.append(self._interaction(index, interaction))
            except Damage as damage:
                raise damage.within("interactions", index) from None
        for index in self._referred_to:
            stored[index] = {"id": self._ids[index], **stored[index]}
        return stored

    def _refer(self, index: int) -> str:
        self._referred_to.add(index)
        return self._ids[index]

    def _interaction(self, index: int, interaction: Interaction) -> dict[str, Any]:
        check_outcome(interaction.response, interaction.error)
        stored: dict[str, Any] = {"lane": interaction.lane}
        if interaction.spare:
            stored["spare"] = True
        if interaction.after is not None:
            stored["after"] = self._after(index, interaction.after)
        write = self._model_request if interaction.lane == "model" else self._request
        stored["request"] = write(index, interaction.request)
        if interaction.response is not None:
            stored["response"] = self._response(index, interaction.response)
        if interaction.error is not None:
            stored["error"] = _error(interaction.error)
        return stored

    def _request(self, index: int, request: Request) -> dict[str, Any]:
        return _head(request) | self._body(index, request)

    def _model_request(self, index: int, request: Request) -> dict[str, Any]:
        content = request.content
        if isinstance(content, bytes):
            content = self._histories.read(content)
        if not isinstance(content, Json) or not isinstance(content.value, dict):
            return self._request(index, request)
        base, body = self._deltas.add(index, content.value)
        self._styles[index] = content.style
        if base is None:
            self._budget.indent(content.value, content.style)
            return _head(request) | body | ({"style": content.style} if content.style else {})
        earlier = self._all[base].request
        stored: dict[str, Any] = {"extends": self._refer(base)}
        if request.method != earlier.method:
            stored["method"] = request.method
        if request.url != earlier.url:
            stored["url"] = request.url
        if request.headers != earlier.headers:
            stored["headers"] = headers.write(request.headers)
        if content.style != self._styles[base]:
            body["style"] = content.style
        self._budget.indent(content.value if "style" in body else body.get("json"), content.style)
        return stored | body

    def _response(self, index: int, response: Response) -> dict[str, Any]:
        stored: dict[str, Any] = {"status": int(check_head(response).status)}
        if response.reason is not None:
            stored["reason"] = response.reason
        if response.headers:
            stored["headers"] = headers.write(response.headers)
        stored |= self._body(index, response)
        if response.abandoned:
            stored["abandoned"] = True
        return stored

    def _body(self, index: int, message: Request | Response) -> dict[str, Any]:
        body = message.body
        if len(body) >= _SHARED_BYTES:
            first = self._large.setdefault((type(message), body), index)
            if first != index:
                self._budget.repeat(body)
                return {"same_as": self._refer(first)}
        return bodies.write(message, body, self.orders, self._budget)

    def _after(self, index: int, writes: tuple[Request, ...]) -> list[Any]:
        node, shared, source = self._afters, 0, index
        for write in writes:
            key = _identity(write)
            if key in node.longer:
                shared, source = shared + 1, node.longer[key].index
            else:
                node.longer[key] = _Prefix(index)
            node = node.longer[key]
        if shared < 2:
            return [self._write(write) for write in writes]
        self._budget.share(shared)
        start: dict[str, Any] = {"after": self._refer(source)}
        if shared < len(self._all[source].after or ()):
            start["first"] = shared
        return [start, *map(self._write, writes[shared:])]

    def _write(self, request: Request) -> str | dict[str, Any]:
        if (index := self._world.get(_identity(request))) is not None:
            return self._refer(index)
        return _head(request) | bodies.write(request, request.body, self.orders, self._budget)


def _ids(interactions: Sequence[Interaction]) -> list[str]:
    ids, numbers = [], Counter[str]()
    for interaction in interactions:
        numbers[interaction.lane] += 1
        ids.append(f"{interaction.lane} {numbers[interaction.lane]}")
    return ids


def _identity(request: Request) -> Hashable:
    """A `Request` hashes without its body, which would make many writes to one URL collide."""
    return request.method, request.url, request.headers, request.body


def _head(request: Request) -> dict[str, Any]:
    stored: dict[str, Any] = {"method": request.method, "url": request.url}
    if request.headers:
        stored["headers"] = headers.write(request.headers)
    return stored


def _error(error: Failure) -> dict[str, str]:
    stored = {"kind": error.kind, "name": error.name, "message": error.message}
    return {key: value for key, value in stored.items() if value}
