"""A body in a document, in the most readable form that gives back the same bytes."""

import codecs
from binascii import a2b_base64
from functools import lru_cache
from typing import Any

from replay._cassette import key_order
from replay._cassette.damage import Damage, choice, field, strings, wrong_type
from replay._cassette.json_text import Column
from replay._cassette.limits import Budget, check_value, nested_too_deeply
from replay._interaction import Request, Response, events
from replay._interaction.jsonbody import MAX_DEPTH, STYLE, as_json, too_deep, writer

# Each form, with the keys that may go with it.
_FORMS = {
    "json": ("style", "key_order"),
    "events": ("terminator", "rest"),
    "text": ("charset",),
    "base64": (),
    "same_as": (),
}
KEYS = frozenset(_FORMS).union(*_FORMS.values())

_TERMINATORS = ("\n\n", "\r\n\r\n", "\n", "\r\n")
# Python has codecs that are no character sets, and some take quadratic time.
_NOT_CHARSETS = frozenset({"idna", "punycode", "raw-unicode-escape", "unicode-escape", "undefined"})


def write(
    message: Request | Response, body: bytes, orders: key_order.Table, budget: Budget
) -> dict[str, Any]:
    if not body:
        return {}
    media_type = message.media_type
    if media_type not in events.STREAMS and (parsed := as_json(body)):
        budget.indent(parsed.value, parsed.style)
        stored = {"json": parsed.value}
        if parsed.style:
            stored["style"] = parsed.style
        if own := key_order.note(parsed.value, orders):
            stored["key_order"] = own
        return stored
    if (text := _decode(body, "utf-8")) is not None:
        if media_type == events.SSE:
            return _write_events(text, "\r\n\r\n" if "\r\n\r\n" in text else "\n\n")
        if media_type in events.JSON_LINES:
            return _write_events(text, "\r\n" if "\r\n" in text else "\n")
        return {"text": text}
    if (text := _decode(body, message.charset)) is not None:
        return {"text": text, "charset": message.charset}
    return {"base64": body}


def _decode(body: bytes, charset: str) -> str | None:
    """The body as text, if it is text and can be had back from it."""
    try:
        text = body.decode(_known(charset))
        return text if "\0" not in text and text.encode(charset) == body else None
    except (LookupError, ValueError):
        return None


def _known(charset: str) -> str:
    if codecs.lookup(charset).name in _NOT_CHARSETS:
        raise LookupError(charset)
    return charset


def _write_events(text: str, terminator: str) -> dict[str, Any]:
    *whole, rest = text.split(terminator)
    stored: dict[str, Any] = {"events": Column(whole)}
    if terminator != _TERMINATORS[0]:
        stored["terminator"] = terminator
    if rest:
        stored["rest"] = rest
    return stored


def form(stored: dict[str, Any]) -> str | None:
    """The key that holds the body of this stored request or response, if it has one."""
    return _form(tuple(stored))


@lru_cache(maxsize=128)
def _form(keys: tuple[str, ...]) -> str | None:
    found = [key for key in keys if key in _FORMS]
    if len(found) > 1:
        raise Damage(f"there are two bodies, {found[0]!r} and {found[1]!r}. Keep one.")
    for owner, companions in _FORMS.items():
        for key in companions:
            if key in keys and owner not in found:
                raise Damage(f"the key {key!r} goes only with {owner!r}.")
    return found[0] if found else None


def read(
    stored: dict[str, Any], key: str | None, orders: key_order.Table | None, budget: Budget
) -> bytes:
    """`key` is the body's form, and `orders` is `None` unless the file's keys were sorted."""
    if key == "json":
        return _read_json(stored, orders, budget)
    if key == "events":
        return _read_events(stored)
    if key == "text":
        return _encode(field(stored, key, str), field(stored, "charset", str, "utf-8"), key)
    return _read_base64(stored[key]) if key == "base64" else b""


def read_style(stored: dict[str, Any], default: str = "") -> str:
    style = field(stored, "style", str, default)
    if style and not (STYLE.fullmatch(style) and style.count("indent=") <= 1):
        words = "spaced, indent=N (one, from 1 to 8), ascii, html, newline"
        raise Damage(f"expected words among: {words}.", "style")
    return style


def _read_json(stored: dict[str, Any], orders: key_order.Table | None, budget: Budget) -> bytes:
    value, style = stored["json"], read_style(stored)
    budget.indent(value, style)
    own = key_order.read(stored["key_order"]) if "key_order" in stored else []
    try:
        if orders is not None:
            value = key_order.restore(value, orders, own)
        body = writer(style)(value)
    except RecursionError:
        raise nested_too_deeply("json") from None
    except TypeError:
        raise Damage("there is a value that JSON cannot hold.", "json") from None
    if len(body) > 2 * MAX_DEPTH and too_deep(value, body.decode()):
        raise nested_too_deeply("json")
    if body.find(b"NaN") >= 0 or body.find(b"Infinity") >= 0:  # MessagePack can hold these.
        check_value(value, "json")
    return body


def _read_events(stored: dict[str, Any]) -> bytes:
    terminator = choice(stored, "terminator", _TERMINATORS, _TERMINATORS[0])
    pieces = [*field(stored, "events", list), field(stored, "rest", str, "")]
    try:
        return _encode(terminator.join(pieces), "utf-8", "events")
    except TypeError:
        strings(pieces, "events")  # Finds the item at fault.
        raise


def _encode(text: str, charset: str, key: str) -> bytes:
    try:
        return text.encode(_known(charset))
    except UnicodeEncodeError as error:
        raise Damage(f"character {error.start + 1} cannot be written in {charset}.", key) from None
    except (LookupError, ValueError):
        raise Damage("expected a character set, such as 'iso-8859-1'.", "charset") from None


def _read_base64(stored: object) -> bytes:
    if type(stored) is bytes:
        return stored
    if type(stored) is not str:
        raise wrong_type(stored, "a string", "base64")
    try:
        return a2b_base64("".join(stored.split()), strict_mode=True)
    except ValueError:
        raise Damage("the text is not valid base64.", "base64") from None
