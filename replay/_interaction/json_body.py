r"""JSON bodies held as values, with enough about their spelling to give back the same bytes.

A style is a string of words; none means compact UTF-8.

    spaced      a space after each comma and colon
    indent=N    one item a line, indented by N
    ascii       other characters as \u escapes
    html        <, >, & and line separators as \u escapes, as Go writes them
    newline     a line feed at the end

Each request of a conversation repeats all before it, so their total size is quadratic. A model
request is therefore cut into parts (each top-level value, or each item of a top-level list), and a
part is parsed or written once. Equal parts become the same object, which lets every later stage
skip what it has seen by identity.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from operator import is_
from typing import Any, NoReturn

# The parts of a model request as text, by top-level field.
Texts = dict[str, str | list[str]]


# Deeper bodies are treated as text, so that no walk over a value can exhaust the stack.
MAX_DEPTH = 100

# What `parse` returns for text that is not JSON, since `None` is a JSON value.
NOT_JSON: Any = type("NotJson", (), {"__repr__": lambda _: "NOT_JSON"})()

STYLE = re.compile(r"(?:(?:spaced|indent=[1-8]|ascii|html|newline)(?: |$))*")
_FLAT_STYLES = ("", "spaced", "ascii", "spaced ascii")
_HTML = {ord(char): f"\\u{ord(char):04x}" for char in "<>&\u2028\u2029"}
_INDENT = re.compile(rb"[\[{]\n( {1,8})\S")
_OPENS = re.compile(rb"\s*[\[{]")


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Json:
    """A JSON body as a value and a style. Bodies share parts, so never change `value`."""

    value: Any
    style: str = ""

    def __bytes__(self) -> bytes:
        return writer(self.style)(self.value)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


DECODER = json.JSONDecoder(parse_constant=_refuse)


def parse(source: bytes | str, decoder: json.JSONDecoder = DECODER) -> Any:
    """The value of a JSON text, or `NOT_JSON`."""
    try:
        text = source.decode("utf-8-sig") if isinstance(source, bytes) else source
        value = decoder.decode(text)
    except (ValueError, ArithmeticError, RecursionError):
        return NOT_JSON
    if too_deep(value, text):
        return NOT_JSON
    return value


def too_deep(value: Any, text: str | None = None, limit: int = MAX_DEPTH) -> bool:
    """Whether `value` nests past `limit`. Its `text` spares the walk if it has few brackets."""
    if text is not None and text.count("{") + text.count("[") <= limit:
        return False
    level = [value]
    for _ in range(limit + 1):
        level = [
            child
            for node in level
            if isinstance(node, dict | list)
            for child in (node.values() if isinstance(node, dict) else node)
        ]
        if not level:
            return False
    return True


@lru_cache(maxsize=64)
def writer(style: str) -> Callable[[Any], bytes]:
    """The function that spells a value as bytes in `style`."""
    words = style.split()
    indent = next((int(word[-1]) for word in words if word.startswith("indent=")), None)
    if indent:
        separators = (",", ": ")
    elif "spaced" in words:
        separators = (", ", ": ")
    else:
        separators = (",", ":")
    encode = json.JSONEncoder(
        ensure_ascii="ascii" in words, indent=indent, separators=separators, check_circular=False
    ).encode
    html = "html" in words
    end = b"\n" if "newline" in words else b""

    def write(value: Any) -> bytes:
        text = encode(value)
        if html:
            text = text.translate(_HTML)
        # Half a surrogate pair has no UTF-8, and this spells it as the escape that JSON has for it.
        return text.encode("utf-8", "backslashreplace") + end

    return write


def as_json(body: bytes) -> Json | None:
    """The body as an object or array, if some style writes exactly these bytes again."""
    if not _OPENS.match(body) or (value := parse(body)) is NOT_JSON:
        return None
    for style in _likely_styles(body):
        if writer(style)(value) == body:
            return Json(value, style)
    return None


def _likely_styles(body: bytes) -> Iterator[str]:
    layouts = ["", "spaced"]
    if indented := _INDENT.match(body):
        layouts = [f"indent={len(indented[1])}"]
    escapes = [""]
    if b"\\u" in body:
        escapes = ["ascii", "html", ""]
    end = "newline" if body.endswith(b"\n") else ""
    for layout in layouts:
        for escape in escapes:
            yield " ".join(word for word in (layout, escape, end) if word)


def to_text(value: Any) -> str:
    """A value as JSON text for people and for tool results."""
    return json.dumps(value, ensure_ascii=False, default=repr)


class _Part:
    """One parsed part of a model request, with the text that it came from."""

    __slots__ = ("next", "text", "value")

    def __init__(self, text: str, value: Any) -> None:
        self.text = text
        self.value = value
        self.next: _Part | None = None  # The part that followed last time, and so is predicted.


class _PartWriter:
    """The writer of model requests in one flat style, which spells each part once."""

    def __init__(self, style: str) -> None:
        self._write = writer(style)
        self._comma = b","
        self._colon = b":"
        if "spaced" in style:
            self._comma = b", "
            self._colon = b": "
        self._written: dict[int, bytes] = {}
        self._alive: list[Any] = []  # An id means one object only while that object lives.
        self._names: dict[str, bytes] = {}
        # The list that each field held last, and its items as written. The next tends to extend it.
        self._lists: dict[str, tuple[list[Any], bytearray]] = {}

    def pieces(self, fields: dict[str, Any]) -> list[bytes | bytearray]:
        """Return the body in pieces, which hold only until the next call."""
        pieces: list[bytes | bytearray] = []
        for name, value in fields.items():
            if name not in self._names:
                self._names[name] = self._write(name) + self._colon
            pieces += self._comma, self._names[name]
            if isinstance(value, list):
                pieces += b"[", self._items(name, value), b"]"
            else:
                pieces.append(self._part(value))
        return [b"{", *pieces[1:], b"}"]

    def _items(self, name: str, items: list[Any]) -> bytearray:
        last, written = self._lists.get(name) or ([], bytearray())
        if last is items:
            return written
        if len(last) > len(items) or not all(map(is_, last, items)):
            last = []
            written = bytearray()
        for item in items[len(last) :]:
            if written:
                written += self._comma
            written += self._part(item)
        self._lists[name] = items, written
        return written

    def _part(self, part: Any) -> bytes:
        if id(part) not in self._written:
            self._alive.append(part)
            self._written[id(part)] = self._write(part)
        return self._written[id(part)]


class MessageCache:
    """A cache of the request parts seen in one run. Not safe for several threads at once."""

    def __init__(self) -> None:
        self._parts: dict[str, _Part] = {}
        self._starts: dict[str, _Part] = {}
        self._writers: dict[str, _PartWriter] = {}

    def read(self, body: bytes) -> bytes | Json:
        """The body as a value that shares parts with earlier ones, or as it came."""
        try:
            value, styles = self._split(body.decode())
        except (ValueError, IndexError, RecursionError):
            return as_json(body) or body
        for style in styles:
            shared = Json(value, style)
            if self.spells(shared, body):
                return shared
        return as_json(body) or body

    def write(self, content: bytes | Json) -> bytes:
        """The same as `bytes(content)`."""
        return b"".join(self._pieces(content))

    def spells(self, content: bytes | Json, body: bytes) -> bool:
        """The same as `bytes(content) == body`, without a copy of a long history."""
        if isinstance(content, bytes):
            return content == body
        at = 0
        for piece in self._pieces(content):
            if not body.startswith(piece, at):
                return False
            at += len(piece)
        return at == len(body)

    def _pieces(self, content: bytes | Json) -> list[bytes | bytearray]:
        if isinstance(content, bytes):
            return [content]
        if content.style not in _FLAT_STYLES or not isinstance(content.value, dict):
            return [bytes(content)]
        if content.style not in self._writers:
            self._writers[content.style] = _PartWriter(content.style)
        return self._writers[content.style].pieces(content.value)

    def _split(self, text: str) -> tuple[dict[str, Any], tuple[str, str]]:
        """Return the fields and the likely styles. `read` checks the punctuation afterwards."""
        if not text.startswith('{"'):
            raise ValueError("not a flat object")
        fields: dict[str, Any] = {}
        at = 1
        gap = 1  # The width of a comma or colon, with its space.
        while at < len(text):
            name, at = self._part(text, at)
            if not isinstance(key := name.value, str):
                raise ValueError("not a key")
            gap = 2 if text[at + 1] == " " else 1
            at += gap
            before = self._starts.setdefault(key, _Part("", None))
            if text.startswith("[]", at):
                fields[key] = []
                at += 2
            elif text[at] == "[":
                fields[key], at = self._items(text, at + 1, gap, before)
            else:
                part, at = self._part(text, at)
                fields[key] = part.value
            at += gap
        if gap == 2:
            return fields, ("spaced ascii", "spaced")
        return fields, ("", "ascii")

    def _items(self, text: str, at: int, gap: int, before: _Part) -> tuple[list[Any], int]:
        items = []
        while True:
            part = before.next
            if part is not None and text.startswith(part.text, at):
                at += len(part.text)
            else:
                part, at = self._part(text, at)
                # The prediction is a prefix test, and `1` is a prefix of `12`, so only an item
                # with a closing bracket or quote is predicted.
                before.next = part if part.text[-1] in '}]"' else None
            items.append(part.value)
            if text[at] == "]":
                return items, at + 1
            at += gap
            before = part

    def _part(self, text: str, start: int) -> tuple[_Part, int]:
        value, end = DECODER.raw_decode(text, start)
        source = text[start:end]
        part = self._parts.get(source)
        if part is None:
            if too_deep(value, source, MAX_DEPTH - 2):
                raise ValueError("too deep")
            part = self._parts[source] = _Part(source, value)
        return part, end


class PartTextCache:
    """A cache of the text of each part of a shared history. Equal texts are one object."""

    def __init__(self, write: Callable[[Any], str]) -> None:
        self._write = write
        self._by_identity: dict[int, str] = {}
        self._interned: dict[str, str] = {}
        self._alive: list[Any] = []  # An id means one object only while that object lives.

    def of(self, body: dict[str, Any]) -> Texts:
        """The text of each part of `body`."""
        return {
            name: self._texts(value) if isinstance(value, list) else self._texts([value])[0]
            for name, value in body.items()
        }

    def _texts(self, values: list[Any]) -> list[str]:
        texts: list[Any] = list(map(self._by_identity.get, map(id, values)))
        if not all(texts):
            for at in [at for at, text in enumerate(texts) if text is None]:
                text = self._write(values[at])
                texts[at] = self._interned.setdefault(text, text)
                self._by_identity[id(values[at])] = texts[at]
                self._alive.append(values[at])
        return texts
