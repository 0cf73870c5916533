"""A document as bytes: JSON that reads well in a pull request, or MessagePack."""

import json
import math
import re
from binascii import b2a_base64
from json.encoder import encode_basestring as _quote
from typing import Any

from replay._cassette.validation import FormatError, locate, nested_too_deeply, repeated_key
from replay._regex import Regex

_WIDTH = 100
# Editors strip these or reorder text around them, and half a surrogate pair has no UTF-8.
_FRAGILE = Regex("[\x80-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]")
_CONFLICT = Regex(r"^(?:<{7}|={7}|>{7})(?:\s|$)", re.MULTILINE)
_MEND_CONFLICT = "To mend it and keep both sides' world, run: pytest --replay-record=changed"
_NUMBERS = frozenset({int, float})
_CONSTANTS = {None: "null", True: "true", False: "false"}

# JSON's integers have no bound, so those past 64 bits are decimal digits in this extension type.
_BIG_INTEGER = 1
# JSON's strings may hold half a surrogate pair.
_UNICODE_ERRORS = "surrogatepass"


class Line(str):
    """A string that stays on one line, even if it has line breaks."""


class OneLine(dict[str, list[int]]):
    """Lists of numbers by name, which nobody reviews, and so share one line."""


class SharedLine(dict[str, Any]):
    """An object whose last `count` entries, which nobody reviews, share one line."""

    count = 0


class Row(list[str]):
    """Strings that go on one line, however many."""


class Column(list[str]):
    """Strings that get one line each, even those with line breaks."""


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Turn a user's file into text. Windows tools may have added a BOM, or written UTF-16."""
    return data.decode(json.detect_encoding(data), errors)


def dump_json(document: dict[str, Any]) -> bytes:
    """Write a document as JSON, with short values on one line and long text line by line."""
    text = _write(document, "\n", _WIDTH) + "\n"
    if not text.isascii():
        text = _FRAGILE.compiled.sub(lambda char: f"\\u{ord(char[0]):04x}", text)
    return text.encode()


def load_json(data: bytes) -> Any:
    """Parse JSON, or raise `FormatError` with the place and the cause."""
    text = _decode_json(data)
    faults: list[FormatError] = []

    def fault(error: FormatError) -> FormatError:
        faults.append(error)
        return error

    def read_object(pairs: list[tuple[str, Any]]) -> Any:
        value = dict(pairs)
        size = len(value)
        if size < len(pairs):
            return fault(repeated_key(pairs))
        if size == 1 and "$" in pairs[0][0]:
            return read_lines(*pairs[0])
        return value

    def read_lines(key: str, lines: Any) -> Any:
        if key != "$lines":
            return {key[1:] if _is_like_lines(key) else key: lines}
        if type(lines) is list:
            try:
                return "\n".join(lines)
            except TypeError:
                pass
        return fault(FormatError("expected a list of strings.", key))

    def read_float(source: str) -> Any:
        number = float(source)
        if not math.isfinite(number):
            return fault(FormatError("the number is not finite."))
        return number

    decoder = json.JSONDecoder(
        object_pairs_hook=read_object, parse_float=read_float, parse_constant=read_float
    )
    try:
        document = decoder.decode(text)
        if faults:
            raise next(locate(document))
    except json.JSONDecodeError as error:
        raise _json_syntax_error(text, error) from None
    except RecursionError:
        raise nested_too_deeply() from None
    except ValueError:
        raise FormatError("a number in it has too many digits.") from None
    return document


def dump_msgpack(document: dict[str, Any]) -> bytes:
    """Write a document as MessagePack."""
    import msgpack

    data: bytes = msgpack.packb(document, default=_write_extension, unicode_errors=_UNICODE_ERRORS)
    return data


def load_msgpack(data: bytes) -> Any:
    """Parse MessagePack, or raise `FormatError` with the place and the cause."""
    import msgpack

    faults: list[FormatError] = []

    def fault(error: FormatError) -> FormatError:
        faults.append(error)
        return error

    def read_map(pairs: Any) -> Any:
        pairs = list(pairs)  # Without its C extension, msgpack passes a generator.
        value = dict(pairs)
        if len(value) < len(pairs):
            return fault(repeated_key(pairs))
        return value

    def read_extension(code: int, digits: bytes) -> Any:
        if code == _BIG_INTEGER and re.fullmatch(rb"-?\d{1,4300}", digits):
            return int(digits)
        return fault(FormatError(f"there is an unknown extension value of type {code}."))

    try:
        # Room for a list is set aside by the length that it claims, so check the claims first.
        _unpacker(data).skip()
        document = msgpack.unpackb(
            data,
            object_pairs_hook=read_map,
            ext_hook=read_extension,
            unicode_errors=_UNICODE_ERRORS,
        )
        if faults:
            raise next(locate(document))
    except (msgpack.StackError, RecursionError):
        raise nested_too_deeply() from None
    except (ValueError, OverflowError, msgpack.UnpackException):
        raise _msgpack_syntax_error(data) from None
    return document


def _is_like_lines(key: str) -> bool:
    return key.startswith("$") and key.lstrip("$") == "lines"


def _write(value: Any, margin: str, taken: int = 0) -> str:
    """`margin` starts a line at this depth, and `taken` is the room that the value's key needs."""
    if isinstance(value, str):
        if "\n" not in value or isinstance(value, Line):
            return _quote(value)
        if value.index("\n") == len(value) - 1 or value.isspace():
            return _quote(value)
        lines = _write_list(Column(value.split("\n")), margin, taken)
        return f'{{"$lines": {lines}}}'
    if type(value) is int:
        return repr(value)
    if isinstance(value, OneLine):
        return json.dumps(value)
    if isinstance(value, dict):
        return _write_object(value, margin, taken)
    if isinstance(value, (list, tuple)):
        return _write_list(value, margin, taken)
    if value is None or isinstance(value, bool):
        return _CONSTANTS[value]
    if isinstance(value, bytes):
        return f'"{b2a_base64(value, newline=False).decode()}"'
    if isinstance(value, int):
        return int.__repr__(value)
    if math.isfinite(value):
        return float.__repr__(value)
    raise ValueError("JSON has no NaN or infinity")


def _write_object(value: dict[str, Any], margin: str, taken: int) -> str:
    if len(value) == 1:
        [key] = value
        if _is_like_lines(key):  # The user's own "$lines" is escaped with one more "$".
            value = {f"${key}": value[key]}
    inner = margin + "  "
    items = [f"{_quote(key)}: {_write(item, inner, len(key) + 4)}" for key, item in value.items()]
    if isinstance(value, SharedLine) and value.count:
        items[-value.count :] = [", ".join(items[-value.count :])]
    return _enclose("{", items, "}", margin, taken)


def _write_list(value: list[Any] | tuple[Any, ...], margin: str, taken: int) -> str:
    if isinstance(value, Row):
        return f"[{', '.join(map(_quote, value))}]"
    if isinstance(value, Column):
        return _enclose("[", list(map(_quote, value)), "]", margin, _WIDTH)
    inner = margin + "  "
    items = [_write(item, inner) for item in value]
    if _NUMBERS.issuperset(map(type, value)):  # Nobody reviews a vector line by line.
        return f"[{', '.join(items)}]"
    return _enclose("[", items, "]", margin, taken)


def _enclose(opening: str, items: list[str], closing: str, margin: str, taken: int) -> str:
    if not items or len(margin) + taken + sum(map(len, items)) + 2 * len(items) <= _WIDTH:
        line = ", ".join(items)
        if "\n" not in line:
            return f"{opening}{line}{closing}"
    inner = margin + "  "
    return f"{opening}{inner}{f',{inner}'.join(items)}{margin}{closing}"


def _decode_json(data: bytes) -> str:
    try:
        return decode_text(data)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        if error.reason in ("unexpected end of data", "truncated data"):
            raise FormatError(f"it is cut short at line {line}.") from None
        raise FormatError(
            f"line {line} is not valid {error.encoding.upper()}.",
            advice="Save the file as UTF-8, or restore it from version control.",
        ) from None


def _json_syntax_error(text: str, error: json.JSONDecodeError) -> FormatError:
    if conflict := _CONFLICT.compiled.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        return FormatError(
            f"it has an unresolved merge conflict at line {line}.",
            advice=_MEND_CONFLICT,
        )
    rest = text[error.pos :].rstrip()
    ran_out = error.msg.startswith("Unterminated") or re.fullmatch(r"[\w.+\\-]*", rest)
    if ran_out and error.msg != "Extra data" and text.lstrip().startswith("{"):
        return FormatError(f"it is cut short at line {error.lineno}.")
    cause = error.msg.removesuffix(" at")
    follows_comma = text[: error.pos].rstrip().endswith(",") and rest.startswith(("]", "}"))
    if follows_comma or "trailing comma" in cause:  # Python says so itself from 3.13.
        cause = "a comma comes before the closing bracket"
    return FormatError(
        f"line {error.lineno}, column {error.colno} is not valid JSON: "
        f"{cause[0].lower()}{cause[1:]}."
    )


def _write_extension(value: object) -> Any:
    import msgpack

    if not isinstance(value, int):
        raise TypeError(f"JSON has no {type(value).__name__}")
    return msgpack.ExtType(_BIG_INTEGER, b"%d" % value)


def _unpacker(data: bytes) -> Any:
    import msgpack

    unpacker = msgpack.Unpacker(max_buffer_size=len(data), unicode_errors=_UNICODE_ERRORS)
    unpacker.feed(data)
    return unpacker


def _msgpack_syntax_error(data: bytes) -> FormatError:
    """Find the cause by reading again with the streaming parser, which tells how far it came."""
    import msgpack

    if re.search(rb"(?m)^<{7} ", data) and b"\n>>>>>>> " in data:
        return FormatError("it has an unresolved merge conflict.", advice=_MEND_CONFLICT)
    if decode_text(data[:4096], errors="replace").lstrip().startswith("{"):
        return FormatError("it holds JSON, not MessagePack.", advice="Rename it to end in .json.")
    for read in (msgpack.Unpacker.skip, msgpack.Unpacker.unpack):
        unpacker = _unpacker(data)
        try:
            read(unpacker)
        except msgpack.OutOfData:
            return FormatError(f"it is cut short at byte {len(data)}.")
        except (ValueError, OverflowError, msgpack.UnpackException):
            break
    return FormatError(f"it is not valid MessagePack near byte {unpacker.tell()}.")
