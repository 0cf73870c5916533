"""The writing of a cassette as a document of JSON's types, in format 2.

What repeats is stored only once, and referred to by the id of an earlier interaction. The reader's
checks and limits apply here too, so that a saved file always loads.
"""

import json
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from replay._cassette import bodies
from replay._cassette.cassette import Cassette, Origin
from replay._cassette.deltas import Deltas
from replay._cassette.document import (
    FORMAT,
    ORIGIN_FIELDS,
    TABLES,
    TIMES,
    TIMING_KEYS,
    check_head,
    check_outcome,
    check_revision,
    read_origin,
)
from replay._cassette.encodings import Column
from replay._cassette.validation import (
    Budget,
    FormatError,
)
from replay._interaction.json_body import Json, MessageCache
from replay._interaction.messages import (
    Failure,
    Interaction,
    Request,
    Response,
)
from replay._trace.called_tools import names_in_trace
from replay._trace.trace import summary

# A smaller body is repeated, so that it can be read and edited where it is used.
_SHARED_BYTES = 2048


def to_document(cassette: Cassette, *, list_tools: bool = False) -> dict[str, Any]:
    """Return the document that stores a cassette, or raise `FormatError` if it would not load.

    `list_tools` adds the names of the trace's calls, so that a search need not read the traffic.
    """
    writer = _Writer(cassette.interactions)
    interactions = writer.interactions()
    document: dict[str, Any] = {
        "format": FORMAT,
        "revision": check_revision(cassette.revision),
        "summary": Column(summary(cassette.trace)),
    }
    # Traffic without a step may be in a format that a later version reads.
    if list_tools and cassette.trace.steps:
        document["tools_called"] = names_in_trace(cassette.trace)
    document["origin"] = _write_origin(cassette.origin)
    if cassette.output_tools:
        document["output_tools"] = list(cassette.output_tools)
    document["interactions"] = interactions
    if writer.orders:
        document["key_order"] = bodies.write_key_order(writer.orders)
    return document


@dataclass(slots=True)
class _Prefix:
    """A node in the tree of every `after` so far, with the first interaction that reached it."""

    index: int
    longer: dict[Hashable, "_Prefix"] = field(default_factory=dict)


class _Writer:
    """The writing of one cassette's interactions. Only those that are referred to get an id."""

    def __init__(self, interactions: Sequence[Interaction]) -> None:
        self.orders: bodies.KeyOrderTable = {}
        self._all = interactions
        self._ids = _ids(interactions)
        self._referred_to: set[int] = set()
        self._budget = Budget()
        self._messages = MessageCache()
        self._deltas = Deltas(self._budget)
        self._styles: dict[int, str] = {}
        self._large: dict[tuple[type, bytes], int] = {}
        self._afters = _Prefix(-1)
        self._world = {
            _identity(interaction.request): index
            for index, interaction in reversed(list(enumerate(interactions)))
            if interaction.lane == "world"
        }

    def interactions(self) -> list[dict[str, Any]]:
        stored = []
        for index, interaction in enumerate(self._all):
            try:
                stored.append(self._interaction(index, interaction))
            except FormatError as error:
                raise error.within("interactions", index) from None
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
        if interaction.aside:
            stored["aside"] = True
        if interaction.branch:
            stored["branch"] = " ".join(f"{fork}.{arm}" for fork, arm in interaction.branch)
        if interaction.after is not None:
            stored["after"] = self._after(index, interaction.after)
        if interaction.lane == "model":
            stored["request"] = self._model_request(index, interaction.request)
        else:
            stored["request"] = self._request(index, interaction.request)
        if interaction.response is not None:
            stored["response"] = self._response(index, interaction.response)
        if interaction.error is not None:
            stored["error"] = _write_error(interaction.error)
        if interaction.timing is not None:
            stored["timing"] = {key: getattr(interaction.timing, key) for key in TIMING_KEYS}
        return stored

    def _request(self, index: int, request: Request) -> dict[str, Any]:
        return _head(request) | self._body(index, request)

    def _model_request(self, index: int, request: Request) -> dict[str, Any]:
        content = request.content
        if isinstance(content, bytes):
            content = self._messages.read(content)
        if not isinstance(content, Json) or not isinstance(content.value, dict):
            return self._request(index, request)
        base, body = self._deltas.add(index, content.value)
        self._styles[index] = content.style
        if base is None:
            self._budget.indent(content.value, content.style)
            if content.style:
                body["style"] = content.style
            return _head(request) | body
        earlier = self._all[base].request
        stored: dict[str, Any] = {"extends": self._refer(base)}
        if request.method != earlier.method:
            stored["method"] = request.method
        if request.url != earlier.url:
            stored["url"] = request.url
        if request.headers != earlier.headers:
            stored["headers"] = bodies.write_headers(request.headers)
        if content.style != self._styles[base]:
            body["style"] = content.style
        self._budget.indent(content.value if "style" in body else body.get("json"), content.style)
        return stored | body

    def _response(self, index: int, response: Response) -> dict[str, Any]:
        stored: dict[str, Any] = {"status": int(check_head(response).status)}
        if response.reason is not None:
            stored["reason"] = response.reason
        if response.headers:
            stored["headers"] = bodies.write_headers(response.headers)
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
        return bodies.write_body(message, body, self.orders, self._budget)

    def _after(self, index: int, writes: tuple[Request, ...]) -> list[Any]:
        """Store the writes before a spare, sharing their start with an earlier spare's."""
        node = self._afters
        shared = 0
        source = index
        for write in writes:
            key = _identity(write)
            if key in node.longer:
                shared += 1
                source = node.longer[key].index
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
        return _head(request) | bodies.write_body(request, request.body, self.orders, self._budget)


def _ids(interactions: Sequence[Interaction]) -> list[str]:
    ids = []
    numbers: Counter[str] = Counter()
    for interaction in interactions:
        numbers[interaction.lane] += 1
        ids.append(f"{interaction.lane} {numbers[interaction.lane]}")
    return ids


def _identity(request: Request) -> Hashable:
    """Return a key that includes the body, which the hash of a `Request` leaves out."""
    return request.method, request.url, request.headers, request.body


def _head(request: Request) -> dict[str, Any]:
    stored: dict[str, Any] = {"method": request.method, "url": request.url}
    if request.headers:
        stored["headers"] = bodies.write_headers(request.headers)
    return stored


def _write_error(error: Failure) -> dict[str, Any]:
    stored = {
        "kind": error.kind,
        "name": error.name,
        "message": error.message,
        "waited_ms": error.waited_ms,
        "lost_to": error.lost_to,
    }
    return {key: value for key, value in stored.items() if value}


def _write_origin(origin: Origin) -> dict[str, Any]:
    stored: dict[str, Any] = {}
    for name in ORIGIN_FIELDS:
        value = getattr(origin, name)
        if name in TABLES:
            value = dict(value) or None
        if name == "left_live":
            value = list(value) or None
        if value is None:
            continue
        if name in TIMES:
            value = value.isoformat()
        stored[name] = value
    read_origin(stored)  # Its values come from the user, and what is saved must load.
    if "input" in stored:  # JSON's own types: text for keys, lists for tuples.
        stored["input"] = json.loads(json.dumps(stored["input"]))
    return stored
