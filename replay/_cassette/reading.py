"""From a document to a cassette. Any document may come in: people edit them."""

import re
from dataclasses import replace
from typing import Any, get_args

from replay._cassette import bodies, deltas, headers, key_order, origins
from replay._cassette.cassette import Cassette
from replay._cassette.damage import Damage, check_keys, choice, expect, field, strings
from replay._cassette.limits import Budget, check_value
from replay._interaction import Failure, FailureKind, Interaction, Json, Lane, Request, Response

FORMAT = 1

_ORDER = ("format", "revision", "summary", "origin", "output_tools", "interactions", "key_order")
_DOCUMENT = frozenset(_ORDER)
_INTERACTION = frozenset({"id", "lane", "spare", "after", "request", "response", "error"})
_REQUEST = bodies.KEYS | {"method", "url", "headers"}
_EXTENDING = frozenset({"extends", "method", "url", "headers", "json", "style", "without", "order"})
_RESPONSE = bodies.KEYS | {"status", "reason", "headers", "abandoned"}
_ERROR = frozenset({"kind", "name", "message"})
_EARLIER_AFTER = frozenset({"after", "first"})
_LANES, _FAILURES = get_args(Lane), get_args(FailureKind)
# It would end the head early, and the rest would pass for the body. HTTP allows a folded line.
_LINE_BREAK = re.compile(r"(?:\r(?!\n)|\n)(?![ \t])")


def from_document(document: Any) -> Cassette:
    _check_format(document)
    check_keys(document, _DOCUMENT)
    strings(document.get("summary", []), "summary")
    orders = key_order.read(document.get("key_order", []))
    # While the keys are as we wrote them, a different order in a body is an edit and must count.
    was_sorted = list(document) != [key for key in _ORDER if key in document]
    reader = _Reader({frozenset(order): order for order in orders} if was_sorted else None)
    return Cassette(
        interactions=reader.interactions(field(document, "interactions", list)),
        revision=check_revision(field(document, "revision", int, 1)),
        origin=origins.read(document.get("origin", {})),
        output_tools=tuple(strings(document.get("output_tools", []), "output_tools")),
    )


def _check_format(document: Any) -> None:
    if type(document) is not dict or not {"format", "interactions"} & document.keys():
        raise Damage(
            "it is not a cassette, which is an object with 'format' and 'interactions'.",
            advice="Check the path.",
        )
    if "format" not in document:
        check_keys(document, _DOCUMENT)
    version = field(document, "format", int)
    if version > FORMAT:
        raise Damage(
            f"it is in format {version}, and this version of replay reads format {FORMAT}.",
            advice="Upgrade with: pip install --upgrade replay-cassettes",
        )
    if version < 1:
        raise Damage(f"there is no format {version}.", "format")


def check_revision(revision: int) -> int:
    if not 1 <= revision < 2**53:
        raise Damage("expected a count of recordings, from 1.", "revision")
    return revision


def check_head(response: Response) -> Response:
    if not 100 <= response.status <= 999:
        raise Damage("expected an HTTP status, from 100 to 999.", "status")
    if response.reason and _LINE_BREAK.search(response.reason):
        raise Damage("expected one line.", "reason")
    for name, value in response.headers:
        if _LINE_BREAK.search(name + value):
            raise Damage("expected one line.", "headers", name)
    return response


def check_outcome(response: Response | None, error: Failure | None) -> None:
    if response is None and error is None:
        raise Damage("there is neither a 'response' nor an 'error'.")


class _Reader:
    def __init__(self, orders: key_order.Table | None) -> None:
        self._orders = orders
        self._named: dict[str, Interaction] = {}
        self._afters: dict[str, tuple[Request, ...]] = {}
        self._budget = Budget()

    def interactions(self, stored: list[Any]) -> list[Interaction]:
        found = []
        index = 0
        try:
            for index, each in enumerate(stored):  # noqa: B007
                found.append(self._interaction(each))
            # A second pass, because the writes that came before a spare may stand below it.
            for index, each in enumerate(stored):
                if "after" in each:
                    found[index] = replace(found[index], after=self._after(each))
        except Damage as damage:
            raise damage.within("interactions", index) from None
        return found

    def _interaction(self, stored: Any) -> Interaction:
        check_keys(stored, _INTERACTION)
        lane, asked = choice(stored, "lane", _LANES), field(stored, "request", dict)
        part = "request"
        try:
            request = self._model_request(asked) if lane == "model" else self._request(asked)
            part = "response"
            response = self._response(stored[part]) if part in stored else None
            part = "error"
            error = _error(stored[part]) if part in stored else None
        except Damage as damage:
            raise damage.within(part) from None
        check_outcome(response, error)
        spare = "spare" in stored and field(stored, "spare", bool)
        interaction = Interaction(request, response, error, lane, spare)
        if "id" in stored:
            name = field(stored, "id", str)
            if self._named.setdefault(name, interaction) is not interaction:
                raise Damage(f"an earlier interaction has the id {name[:80]!r} too.", "id")
        return interaction

    def _earlier(self, stored: dict[str, Any], key: str) -> Interaction:
        name = field(stored, key, str)
        if name not in self._named:
            # No "did you mean": ids differ by a digit, and the nearest is the wrong one.
            cause = f"no earlier interaction has the id {name[:80]!r}. Was it deleted or moved?"
            raise Damage(cause, key)
        return self._named[name]

    def _request(self, stored: Any, *, parsed: bool = False) -> Request:
        check_keys(stored, _REQUEST)
        content: bytes | Json
        if (form := bodies.form(stored)) == "same_as":
            content = self._earlier(stored, form).request.content
            if isinstance(content, Json):
                raise Damage("a model request's JSON is shared through 'extends'.", form)
            self._budget.repeat(content)
        elif form == "json" and parsed and type(stored[form]) is dict:
            check_value(stored[form], form)
            content = Json(stored[form], bodies.read_style(stored))
            self._budget.indent(content.value, content.style)
        else:
            content = bodies.read(stored, form, self._orders, self._budget)
        return Request(
            field(stored, "method", str),
            field(stored, "url", str),
            headers.read(stored["headers"]) if "headers" in stored else (),
            content,
        )

    def _model_request(self, stored: dict[str, Any]) -> Request:
        if "extends" not in stored:
            check_keys(stored, _REQUEST | _EXTENDING)  # A misspelt "extends" gets its hint.
            return self._request(stored, parsed=True)
        check_keys(stored, _EXTENDING)
        base = self._earlier(stored, "extends").request
        if not isinstance(base.content, Json):
            raise Damage("only a model request with a JSON object can be extended.", "extends")
        value = deltas.apply(stored, base.content.value, self._budget)
        style = bodies.read_style(stored, base.content.style)
        self._budget.indent(value if "style" in stored else stored.get("json"), style)
        return Request(
            field(stored, "method", str, base.method),
            field(stored, "url", str, base.url),
            headers.read(stored["headers"]) if "headers" in stored else base.headers,
            Json(value, style),
        )

    def _response(self, stored: Any) -> Response:
        check_keys(stored, _RESPONSE)
        if (form := bodies.form(stored)) != "same_as":
            body = bodies.read(stored, form, self._orders, self._budget)
        elif (earlier := self._earlier(stored, form).response) is not None:
            self._budget.repeat(body := earlier.body)
        else:
            raise Damage("that interaction has no response.", form)
        response = Response(
            field(stored, "status", int),
            headers.read(stored["headers"]) if "headers" in stored else (),
            body,
            field(stored, "reason", str) if "reason" in stored else None,
            "abandoned" in stored and field(stored, "abandoned", bool),
        )
        return check_head(response)

    def _after(self, stored: dict[str, Any]) -> tuple[Request, ...]:
        writes: list[Request] = []
        for index, entry in enumerate(field(stored, "after", list)):
            try:
                if type(entry) is str:
                    writes.append(self._write(entry))
                elif index == 0 and "after" in expect(entry, dict):
                    writes += self._earlier_after(entry)
                else:
                    writes.append(self._request(entry))
            except Damage as damage:
                raise damage.within("after", index) from None
        after = tuple(writes)
        if "id" in stored:
            self._afters[stored["id"]] = after
        return after

    def _write(self, name: str) -> Request:
        if name not in self._named:
            raise Damage(f"no interaction has the id {name[:80]!r}. Was it deleted?")
        return self._named[name].request

    def _earlier_after(self, stored: dict[str, Any]) -> tuple[Request, ...]:
        check_keys(stored, _EARLIER_AFTER)
        name = field(stored, "after", str)
        if name not in self._afters:
            raise Damage(f"no earlier interaction has both the id {name[:80]!r} and an 'after'.")
        writes = self._afters[name]
        first = field(stored, "first", int, len(writes))
        if not 0 <= first <= len(writes):
            raise Damage(f"expected a number from 0 to {len(writes)}.", "first")
        self._budget.share(first)
        return writes[:first]


def _error(stored: Any) -> Failure:
    check_keys(stored, _ERROR)
    kind = choice(stored, "kind", _FAILURES)
    return Failure(kind, field(stored, "message", str, ""), field(stored, "name", str, ""))
