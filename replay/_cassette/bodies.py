"""Bodies and headers in a cassette, in the most readable form that gives back the same bytes.

A JSON body must survive an editor that sorts the file's keys. So the document has a table with one
order for each set of keys. A body that departs from the table has a list of its own, with one order
for each object that has such a set, as they come in the body.
"""

from binascii import a2b_base64
from collections import deque
from functools import lru_cache
from typing import Any

from replay._cassette.encodings import Column, Line, OneLine, Row
from replay._cassette.validation import (
    Budget,
    FormatError,
    check_keys,
    check_value,
    choice,
    expect,
    nested_too_deeply,
    read_field,
    strings,
    wrong_type,
)
from replay._interaction import streams
from replay._interaction.bodies import decode_text, is_charset
from replay._interaction.json_body import MAX_DEPTH, STYLE, as_json, too_deep, writer
from replay._interaction.messages import Headers, Request, Response

Order = tuple[str, ...]
KeyOrderTable = dict[frozenset[str], Order]


# Each form, with the keys that may go with it.
_FORMS = {
    "json": ("style", "key_order"),
    "events": (
        "terminator",
        "rest",
        "sequence",
        "values",
        "pieces",
        "padding",
        "escapes",
        "framing",
    ),
    "text": ("charset",),
    "base64": (),
    "same_as": (),
}
KEYS = frozenset(_FORMS).union(*_FORMS.values())

_TERMINATORS = ("\n\n", "\r\n\r\n", "\n", "\r\n")


def write_body(
    message: Request | Response, body: bytes, orders: KeyOrderTable, budget: Budget
) -> dict[str, Any]:
    """The keys that store `body`, in the first form that gives back the same bytes."""
    if not body:
        return {}
    media_type = message.media_type
    if media_type not in streams.STREAMS and (parsed := as_json(body)):
        budget.indent(parsed.value, parsed.style)
        stored = {"json": parsed.value}
        if parsed.style:
            stored["style"] = parsed.style
        if own := note(parsed.value, orders):
            stored["key_order"] = own
        return stored
    if media_type == streams.AWS_EVENT_STREAM and (frames := streams.frames_as_text(body)):
        return {"framing": "aws", **_write_templates(frames, budget)}
    if (text := _exact_text(body, "utf-8")) is not None:
        if media_type == streams.SSE or media_type in streams.JSON_LINES:
            return _write_events(body, streams.event_terminator(body, media_type), budget)
        return {"text": text}
    if (text := _exact_text(body, message.charset)) is not None:
        return {"text": text, "charset": message.charset}
    return {"base64": body}


def _exact_text(body: bytes, charset: str) -> str | None:
    """The body as text, if it is text and can be had back from it."""
    try:
        text = decode_text(body, charset, "strict")
        return text if "\0" not in text and text.encode(charset) == body else None
    except ValueError:
        return None


def _write_templates(events: list[str], budget: Budget) -> dict[str, Any]:
    from replay._cassette import event_templates

    stored = event_templates.write_events(events)
    # Reading it back also refuses a stream that would be past the limit when it is loaded.
    if "values" not in stored or event_templates.read_events(stored, budget) != events:
        return {"events": Column(events)}
    stored["events"] = Column(stored["events"])
    for name in stored.get("pieces", ()):  # A re-recording changes all of a reply's lines at once.
        stored["values"][name] = Line(stored["values"][name])
    stored["values"] = event_templates.fresh_last(stored["values"])
    if "pieces" in stored:
        stored["pieces"] = OneLine(stored["pieces"])
    return stored


def _write_events(body: bytes, terminator: bytes, budget: Budget) -> dict[str, Any]:
    pieces = streams.split_after(body, terminator)
    rest = b""
    if not pieces[-1].endswith(terminator):
        rest = pieces.pop()
    events = [decode_text(piece.removesuffix(terminator)) for piece in pieces]
    stored = _write_templates(events, budget)
    if terminator != b"\n\n":
        stored["terminator"] = decode_text(terminator)
    if rest:
        stored["rest"] = decode_text(rest)
    return stored


@lru_cache(maxsize=128)
def form(keys: tuple[str, ...], known: frozenset[str]) -> str | None:
    """Check the keys of a stored request or response, and return the one that holds its body."""
    check_keys(dict.fromkeys(keys), known)
    found = [key for key in keys if key in _FORMS]
    if len(found) > 1:
        raise FormatError(f"there are two bodies, {found[0]!r} and {found[1]!r}. Keep one.")
    for owner, companions in _FORMS.items():
        for key in companions:
            if key in keys and owner not in found:
                raise FormatError(f"the key {key!r} goes only with {owner!r}.")
    return found[0] if found else None


def read_body(
    stored: dict[str, Any], key: str | None, orders: KeyOrderTable | None, budget: Budget
) -> bytes:
    """The bytes of a body stored under `key`. `orders` is `None` unless keys were sorted."""
    if key == "json":
        return _read_json(stored, orders, budget)
    if key == "events":
        return _read_events(stored, budget)
    if key == "text":
        return _encode(
            read_field(stored, key, str), read_field(stored, "charset", str, "utf-8"), key
        )
    if key == "base64":
        return _read_base64(stored[key])
    return b""


def read_style(stored: dict[str, Any], default: str = "") -> str:
    """The checked `style` of a stored JSON body."""
    style = read_field(stored, "style", str, default)
    if style and not _is_style(style):
        words = "spaced, indent=N (one, from 1 to 8), ascii, html, newline"
        raise FormatError(f"expected words among: {words}.", "style")
    return style


@lru_cache(maxsize=64)
def _is_style(style: str) -> bool:
    return bool(STYLE.fullmatch(style)) and style.count("indent=") <= 1


def _read_json(stored: dict[str, Any], orders: KeyOrderTable | None, budget: Budget) -> bytes:
    value = stored["json"]
    style = ""
    if "style" in stored:
        style = read_style(stored)
        budget.indent(value, style)
    own = []
    if "key_order" in stored:
        own = read_key_order(stored["key_order"])
    try:
        if orders is not None:
            value = restore(value, orders, own)
        body = writer(style)(value)
    except RecursionError:
        raise nested_too_deeply("json") from None
    except TypeError:
        raise FormatError("there is a value that JSON cannot hold.", "json") from None
    if len(body) > 2 * MAX_DEPTH and too_deep(value, decode_text(body)):
        raise nested_too_deeply("json")
    if body.find(b"NaN") >= 0 or body.find(b"Infinity") >= 0:  # MessagePack can hold these.
        check_value(value, "json")
    return body


def _read_events(stored: dict[str, Any], budget: Budget) -> bytes:
    if {"sequence", "values", "pieces", "padding", "escapes"} & stored.keys():
        from replay._cassette import event_templates

        events = event_templates.read_events(stored, budget)
    else:
        events = strings(stored["events"], "events")
    terminator = choice(stored, "terminator", _TERMINATORS, _TERMINATORS[0])
    rest = read_field(stored, "rest", str, "")
    if "framing" not in stored:
        return _encode(terminator.join([*events, rest]), "utf-8", "events")
    choice(stored, "framing", ("aws",))
    try:
        return b"".join(map(streams.frame_from_text, events))
    except ValueError:
        cause = "expected frames: lines of headers, an empty line and a payload."
        raise FormatError(cause, "events") from None


def _encode(text: str, charset: str, key: str) -> bytes:
    if not is_charset(charset):
        raise FormatError("expected a character set, such as 'iso-8859-1'.", "charset")
    try:
        return text.encode(charset)
    except UnicodeEncodeError as error:
        raise FormatError(
            f"character {error.start + 1} cannot be written in {charset}.", key
        ) from None


def _read_base64(stored: object) -> bytes:
    if type(stored) is bytes:
        return stored
    if type(stored) is not str:
        raise wrong_type(stored, "a string", "base64")
    try:
        return a2b_base64("".join(stored.split()), strict_mode=True)
    except ValueError:
        raise FormatError("the text is not valid base64.", "base64") from None


def write_headers(headers: Headers) -> dict[str, Any] | list[list[str]]:
    """Headers as an object, with a list of values for a repeated name."""
    plain = dict(headers)
    if len(plain) == len(headers):
        return plain
    grouped = by_name(headers)
    if [name for name, values in grouped.items() for _ in values] != [name for name, _ in headers]:
        return [list(pair) for pair in headers]  # An object would lose how the names alternate.
    return {name: values if len(values) > 1 else values[0] for name, values in grouped.items()}


def by_name(headers: Headers) -> dict[str, list[str]]:
    """The values of each header, by name."""
    grouped: dict[str, list[str]] = {}
    for name, value in headers:
        grouped.setdefault(name, []).append(value)
    return grouped


def read_headers(message: dict[str, Any], default: Headers = ()) -> Headers:
    """The headers of a stored request or response, from either form that `write_headers` gives."""
    if "headers" not in message:
        return default
    stored = message["headers"]
    if type(stored) is dict:
        try:
            return _read_usual(tuple(stored.items()))
        except TypeError:  # A list of values cannot be hashed.
            return _read_items(tuple(stored.items()))
    if type(stored) is not list:
        raise wrong_type(stored, "an object", "headers")
    for index, pair in enumerate(stored):
        if len(strings(pair, "headers", index)) != 2:
            raise FormatError("expected a name and a value.", "headers", index)
    return _read_items(tuple(stored))


def _read_items(items: tuple[tuple[Any, Any], ...]) -> Headers:
    headers = []
    for name, values in items:
        if type(name) is not str:
            raise wrong_type(name, "a string as a name", "headers")
        if type(values) not in (str, list):
            raise wrong_type(values, "a string", "headers", name)
        for value in [values] if type(values) is str else strings(values, "headers", name):
            headers.append((on_the_wire(name.lower()), on_the_wire(value)))
    return tuple(headers)


# Most interactions of a cassette have the same headers.
_read_usual = lru_cache(maxsize=128)(_read_items)


def on_the_wire(text: str) -> str:
    """A header's text as Latin-1. What a person typed beyond Latin-1 is sent as UTF-8."""
    if text.isascii() or max(text) <= "\xff":
        return text
    return text.encode(errors="backslashreplace").decode("latin-1")


def note(value: Any, table: KeyOrderTable) -> list[Row]:
    """Add the value's key orders to the table, and return those that the body must carry."""
    orders: list[Order] = []
    _collect(value, orders)
    departing = set()
    for order in dict.fromkeys(orders):
        keys = frozenset(order)
        if table.setdefault(keys, order) != order:
            departing.add(keys)
    if not departing:
        return []
    own = [order for order in orders if frozenset(order) in departing]
    # The last order of a set goes on applying, so a set with only one needs it only once.
    distinct = dict.fromkeys(own)
    if len(distinct) == len(departing):
        own = list(distinct)
    return [Row(order) for order in own]


def _collect(value: Any, orders: list[Order]) -> None:
    if type(value) is dict:
        if len(value) > 1:
            orders.append(tuple(value))
        value = value.values()
    for child in value:
        if type(child) is dict or type(child) is list:
            _collect(child, orders)


def write_key_order(table: KeyOrderTable) -> list[Row]:
    """The table of key orders as the document's rows."""
    return [Row(order) for order in table.values()]


def read_key_order(stored: object) -> list[Order]:
    """The key orders in stored rows."""
    rows = expect(stored, list, "key_order")
    return [tuple(dict.fromkeys(strings(row, "key_order", at))) for at, row in enumerate(rows)]


def restore(value: Any, table: KeyOrderTable, own: list[Order]) -> Any:
    """Copy a value with its keys back in order, by the body's `own` list or else the table."""
    waiting: dict[frozenset[str], deque[Order]] = {}
    for order in own:
        waiting.setdefault(frozenset(order), deque()).append(order)

    def visit(node: Any) -> Any:
        if type(node) is list:
            return [visit(child) for child in node]
        if type(node) is not dict:
            return node
        keys = frozenset(node)
        if queue := waiting.get(keys):
            order = queue.popleft() if len(queue) > 1 else queue[0]
        else:
            order = table.get(keys) or tuple(node)
        return {key: visit(node[key]) for key in order}

    return visit(value)
