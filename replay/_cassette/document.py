"""The reading of a cassette from a document of JSON's types. `document_writer.py` makes one.

Format 2 is a superset of format 1, so one reader reads both. People edit the files, so it checks
each field and names the place of a fault.
"""

import re
from contextlib import suppress
from dataclasses import fields, replace
from datetime import datetime
from functools import lru_cache
from typing import Any, get_args

from replay._cassette import bodies, deltas
from replay._cassette.cassette import ALL_LIVE_KINDS, Cassette, Origin
from replay._cassette.validation import (
    Budget,
    FormatError,
    NewerFormatError,
    check_keys,
    check_value,
    choice,
    expect,
    read_field,
    strings,
)
from replay._errors import ReplayError
from replay._interaction import websocket
from replay._interaction.json_body import Json
from replay._interaction.messages import (
    Branch,
    Failure,
    FailureKind,
    Headers,
    Interaction,
    Lane,
    Request,
    Response,
    Timing,
    Winner,
)
from replay._providers.registry import with_known_lanes
from replay._regex import Regex

FORMAT = 2

_ORDER = (
    "format",
    "revision",
    "summary",
    "tools_called",
    "origin",
    "output_tools",
    "interactions",
    "key_order",
)
_DOCUMENT_KEYS = frozenset(_ORDER)
_INTERACTION_KEYS = frozenset(
    {"id", "lane", "spare", "aside", "branch", "after", "request", "response", "error", "timing"}
)
_REQUEST_KEYS = bodies.KEYS | {"method", "url", "headers"}
_EXTENDING_KEYS = frozenset(
    {"extends", "method", "url", "headers", "json", "style", "without", "order", "grows"}
)
_MODEL_REQUEST_KEYS = _REQUEST_KEYS | _EXTENDING_KEYS
_RESPONSE_KEYS = bodies.KEYS | {"status", "reason", "headers", "abandoned"}
_ERROR_KEYS = frozenset({"kind", "name", "message"})
_CANCELLATION_KEYS = frozenset({"kind", "waited_ms", "lost_to"})
TIMING_KEYS = ("start_ms", "duration_ms")
_EARLIER_AFTER_KEYS = frozenset({"after", "first"})
_LANES = get_args(Lane)
_FAILURES = (*get_args(FailureKind), "cancelled")
_WINNERS = get_args(Winner)
# A line break would end the head early, and the rest would pass for the body. HTTP allows a fold.
_LINE_BREAK = Regex(r"(?:\r(?!\n)|\n)(?![ \t])")
_BRANCH = Regex(r"[0-9]{1,9}\.[0-9]{1,9}( [0-9]{1,9}\.[0-9]{1,9})*")

ORIGIN_FIELDS = tuple(origin_field.name for origin_field in fields(Origin))
_ORIGIN_KEYS = frozenset(ORIGIN_FIELDS)
_SOURCES = ("test", "command", "production", "vcrpy", "har")
TIMES = ("recorded_at", "checked_at")
TABLES = ("tags", "stand_ins")


def from_document(document: Any) -> Cassette:
    """Build a cassette from a parsed file, or raise `FormatError`."""
    _check_format(document)
    check_keys(document, _DOCUMENT_KEYS)
    strings(document.get("summary", []), "summary")
    read_tools_called(document)
    orders = bodies.read_key_order(document.get("key_order", []))
    # While the keys are as we wrote them, a different order in a body is an edit and must count.
    was_sorted = list(document) != [key for key in _ORDER if key in document]
    reader = _Reader({frozenset(order): order for order in orders} if was_sorted else None)
    origin = read_origin(document.get("origin", {}))
    if document["format"] == 1:
        origin = replace(origin, left_live=ALL_LIVE_KINDS)
    return Cassette(
        interactions=reader.interactions(read_field(document, "interactions", list)),
        revision=check_revision(read_field(document, "revision", int, 1)),
        origin=origin,
        output_tools=tuple(strings(document.get("output_tools", []), "output_tools")),
    )


def read_origin(stored: dict[str, Any]) -> Origin:
    """Build an `Origin` from its stored form, or raise `FormatError`."""
    try:
        check_keys(stored, _ORIGIN_KEYS)
        return Origin(**{name: _read_origin_field(stored, name) for name in stored})
    except FormatError as error:
        raise error.within("origin") from None


def read_tools_called(document: dict[str, Any]) -> list[str] | None:
    """Return the names of the calls in a capture's trace, if the document lists them."""
    if "tools_called" not in document:
        return None
    return strings(document["tools_called"], "tools_called")


class _Reader:
    """The reading of one document's interactions, which may refer to each other by id."""

    def __init__(self, orders: bodies.KeyOrderTable | None) -> None:
        self._orders = orders
        self._named: dict[str, Interaction] = {}
        self._afters: dict[str, tuple[Request, ...]] = {}
        self._budget = Budget()

    def interactions(self, stored: list[Any]) -> list[Interaction]:
        found = []
        index = 0
        try:
            for index, entry in enumerate(stored):  # noqa: B007
                found.append(self._interaction(entry))
            # A second pass, because the writes that came before a spare may stand below it.
            for index, entry in enumerate(stored):
                if "after" in entry:
                    found[index] = replace(found[index], after=self._after(entry))
        except FormatError as error:
            raise error.within("interactions", index) from None
        return with_known_lanes(found)

    def _interaction(self, stored: Any) -> Interaction:
        check_keys(stored, _INTERACTION_KEYS)
        lane = stored.get("lane")
        if lane not in _LANES:
            choice(stored, "lane", _LANES)  # Raises the error that names the cause.
        stored_request = read_field(stored, "request", dict)
        response = failure = timing = None
        part = "request"
        try:
            if lane == "model":
                request = self._model_request(stored_request)
            else:
                request = self._request(stored_request)
            part = "response"
            if part in stored:
                response = self._response(stored[part])
            part = "error"
            if part in stored:
                failure = _read_error(stored[part])
            part = "timing"
            if part in stored:
                timing = _read_timing(stored[part])
        except FormatError as error:
            raise error.within(part) from None
        if response is None:
            check_outcome(response, failure)
        spare = "spare" in stored and read_field(stored, "spare", bool)
        aside = "aside" in stored and read_field(stored, "aside", bool)
        branch = _read_branch(stored) if "branch" in stored else ()
        interaction = Interaction(
            request, response, failure, lane, spare, None, aside, branch, timing
        )
        if "id" in stored:
            name = read_field(stored, "id", str)
            if self._named.setdefault(name, interaction) is not interaction:
                raise FormatError(f"an earlier interaction has the id {name[:80]!r} too.", "id")
        return interaction

    def _earlier(self, stored: dict[str, Any], key: str) -> Interaction:
        name = read_field(stored, key, str)
        if name not in self._named:
            # No "did you mean": ids differ by a digit, and the nearest is the wrong one.
            cause = f"no earlier interaction has the id {name[:80]!r}. Was it deleted or moved?"
            raise FormatError(cause, key)
        return self._named[name]

    def _request(self, stored: dict[str, Any], *, parsed: bool = False) -> Request:
        content: bytes | Json
        form = bodies.form(tuple(stored), _REQUEST_KEYS)
        if form is None:
            content = b""
        elif form == "same_as":
            content = self._earlier(stored, form).request.content
            if isinstance(content, Json):
                raise FormatError("a model request's JSON is shared through 'extends'.", form)
            self._budget.repeat(content)
        elif form == "json" and parsed and type(stored[form]) is dict:
            check_value(stored[form], form)
            content = Json(stored[form], bodies.read_style(stored))
            self._budget.indent(content.value, content.style)
        else:
            content = bodies.read_body(stored, form, self._orders, self._budget)
        return Request(
            read_field(stored, "method", str),
            read_field(stored, "url", str),
            bodies.read_headers(stored),
            content,
        )

    def _model_request(self, stored: dict[str, Any]) -> Request:
        if "extends" not in stored:
            check_keys(stored, _MODEL_REQUEST_KEYS)  # A misspelt "extends" gets its hint.
            return self._request(stored, parsed=True)
        check_keys(stored, _EXTENDING_KEYS)
        base = self._earlier(stored, "extends").request
        if not isinstance(base.content, Json):
            raise FormatError("only a model request with a JSON object can be extended.", "extends")
        value = deltas.apply(stored, base.content.value, self._budget)
        style = bodies.read_style(stored, base.content.style)
        self._budget.indent(value if "style" in stored else stored.get("json"), style)
        return Request(
            read_field(stored, "method", str, base.method),
            read_field(stored, "url", str, base.url),
            bodies.read_headers(stored, base.headers),
            Json(value, style),
        )

    def _response(self, stored: Any) -> Response:
        form = bodies.form(tuple(expect(stored, dict)), _RESPONSE_KEYS)
        if form == "same_as":
            earlier = self._earlier(stored, form).response
            if earlier is None:
                raise FormatError("that interaction has no response.", form)
            body = earlier.body
            self._budget.repeat(body)
        else:
            body = bodies.read_body(stored, form, self._orders, self._budget)
        response = Response(
            read_field(stored, "status", int),
            bodies.read_headers(stored),
            body,
            read_field(stored, "reason", str) if "reason" in stored else None,
            "abandoned" in stored and read_field(stored, "abandoned", bool),
        )
        if websocket.is_conversation(response):
            try:
                websocket.read(body)
            except ReplayError as error:
                raise FormatError(str(error), "events") from None
        return check_head(response)

    def _after(self, stored: dict[str, Any]) -> tuple[Request, ...]:
        writes: list[Request] = []
        for index, entry in enumerate(read_field(stored, "after", list)):
            try:
                if type(entry) is str:
                    writes.append(self._write(entry))
                elif index == 0 and "after" in expect(entry, dict):
                    writes += self._earlier_after(entry)
                else:
                    writes.append(self._request(expect(entry, dict)))
            except FormatError as error:
                raise error.within("after", index) from None
        after = tuple(writes)
        if "id" in stored:
            self._afters[stored["id"]] = after
        return after

    def _write(self, name: str) -> Request:
        if name not in self._named:
            raise FormatError(f"no interaction has the id {name[:80]!r}. Was it deleted?")
        return self._named[name].request

    def _earlier_after(self, stored: dict[str, Any]) -> tuple[Request, ...]:
        check_keys(stored, _EARLIER_AFTER_KEYS)
        name = read_field(stored, "after", str)
        if name not in self._afters:
            raise FormatError(
                f"no earlier interaction has both the id {name[:80]!r} and an 'after'."
            )
        writes = self._afters[name]
        first = read_field(stored, "first", int, len(writes))
        if not 0 <= first <= len(writes):
            raise FormatError(f"expected a number from 0 to {len(writes)}.", "first")
        self._budget.share(first)
        return writes[:first]


def _read_origin_field(stored: dict[str, Any], name: str) -> Any:
    if name == "source":
        return choice(stored, name, _SOURCES)
    if name == "left_live":
        return _read_live_kinds(stored[name])
    if name == "input":
        check_value(stored[name], name)
        return stored[name]
    if name in TABLES:
        table = read_field(stored, name, dict)
        return {expect(key, str, name): expect(table[key], str, name, key) for key in table}
    text = read_field(stored, name, str, None)
    if name in TIMES and text is not None:
        return _read_time(text, name)
    return text


def _read_live_kinds(stored: Any) -> tuple[str, ...]:
    for index, kind in enumerate(strings(stored, "left_live")):
        if kind not in ALL_LIVE_KINDS:
            raise FormatError(f"expected one of {', '.join(ALL_LIVE_KINDS)}.", "left_live", index)
    return tuple(stored)


def _read_time(text: str, name: str) -> datetime:
    with suppress(ValueError):
        time = datetime.fromisoformat(text)
        if time.tzinfo is not None:
            return time
    raise FormatError("expected a time with its offset, such as 2026-01-31T09:30:00+01:00.", name)


def _check_format(document: Any) -> None:
    if type(document) is not dict or not {"format", "interactions"} & document.keys():
        raise FormatError(
            "it is not a cassette, which is an object with 'format' and 'interactions'.",
            advice="Check the path.",
        )
    if "format" not in document:
        check_keys(document, _DOCUMENT_KEYS)
    version = read_field(document, "format", int)
    if version > FORMAT:
        raise NewerFormatError(
            f"it is in format {version}, and this version of replay reads formats up to {FORMAT}.",
            advice="Upgrade with: pip install --upgrade replay-cassettes",
        )
    if version < 1:
        raise FormatError(f"there is no format {version}.", "format")


def check_revision(revision: int) -> int:
    if not 1 <= revision < 2**53:
        raise FormatError("expected a count of recordings, from 1.", "revision")
    return revision


def check_head(response: Response) -> Response:
    if not 100 <= response.status <= 999:
        raise FormatError("expected an HTTP status, from 100 to 999.", "status")
    if response.reason and _has_line_break(response.reason):
        raise FormatError("expected one line.", "reason")
    _check_header_lines(response.headers)
    return response


@lru_cache(maxsize=128)  # Most responses of a cassette have the same headers.
def _check_header_lines(headers: Headers) -> None:
    for name, value in headers:
        if _has_line_break(name + value):
            raise FormatError("expected one line.", "headers", name)


def _has_line_break(text: str) -> bool:
    return not text.isprintable() and bool(_LINE_BREAK.compiled.search(text))


def check_outcome(response: Response | None, error: Failure | None) -> None:
    if response is None and error is None:
        raise FormatError("there is neither a 'response' nor an 'error'.")


def _read_branch(stored: dict[str, Any]) -> Branch:
    text = read_field(stored, "branch", str)
    if not _BRANCH.compiled.fullmatch(text):
        raise FormatError('expected forks with their arms, such as "1.2 3.1".', "branch")
    return tuple((int(fork), int(arm)) for fork, arm in re.findall(r"(\d+)\.(\d+)", text))


def _read_timing(stored: Any) -> Timing:
    check_keys(stored, frozenset(TIMING_KEYS))
    return Timing(*(_read_milliseconds(stored, key) for key in TIMING_KEYS))


def _read_milliseconds(stored: dict[str, Any], key: str) -> int:
    count: int = read_field(stored, key, int)
    if not 0 <= count < 2**53:
        raise FormatError("expected a count of milliseconds, from 0.", key)
    return count


def _read_error(stored: Any) -> Failure:
    check_keys(stored, _ERROR_KEYS | _CANCELLATION_KEYS)
    kind = choice(stored, "kind", _FAILURES)
    if kind == "cancelled":
        return _read_cancellation(stored)
    check_keys(stored, _ERROR_KEYS)
    return Failure(
        kind, read_field(stored, "message", str, ""), read_field(stored, "name", str, "")
    )


def _read_cancellation(stored: dict[str, Any]) -> Failure:
    check_keys(stored, _CANCELLATION_KEYS)
    cancellation = Failure("cancelled")
    if "waited_ms" in stored:
        cancellation = replace(cancellation, waited_ms=_read_milliseconds(stored, "waited_ms"))
    if "lost_to" in stored:
        cancellation = replace(cancellation, lost_to=choice(stored, "lost_to", _WINNERS))
    return cancellation
