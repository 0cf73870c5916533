r"""JSON bodies held as values, with enough about their spelling to give back the same bytes.

A style is a string of words; none means compact UTF-8.

    spaced      a space after each comma and colon
    indent=N    one item a line, indented by N
    ascii       other characters as \u escapes
    html        <, >, & and line separators as \u escapes, as Go writes them
    newline     a line feed at the end
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NoReturn

# The parts of a model request as text: each top-level value, or item of a top-level list.


Texts = dict[str, str | list[str]]


class PartTexts:
    """Writes each part of a shared history once. Equal texts are one object."""

    def __init__(self, write: Callable[[Any], str]) -> None:
        self._write = write
        self._by_identity: dict[int, str] = {}
        self._interned: dict[str, str] = {}
        self._alive: list[Any] = []  # An id means one object only while that object lives.

    def of(self, body: dict[str, Any]) -> Texts:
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


# Deeper bodies are treated as text, so that no walk over a value can exhaust the stack.
MAX_DEPTH = 100

NOT_JSON: Any = type("NotJson", (), {"__repr__": lambda _: "NOT_JSON"})()

STYLE = re.compile(r"(?:(?:spaced|indent=[1-8]|ascii|html|newline)(?: |$))*")
_HTML = {ord(char): f"\\u{ord(char):04x}" for char in "<>&\u2028\u2029"}
_INDENT = re.compile(rb"[\[{]\n( {1,8})\S")
_OPENS = re.compile(rb"\s*[\[{]")


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Json:
    """Parts of `value` may be shared with other bodies, so it is never changed in place."""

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
    return NOT_JSON if too_deep(value, text) else value


def too_deep(value: Any, text: str | None = None, limit: int = MAX_DEPTH) -> bool:
    """`text`, if the value came from one, spares the walk when it has too few brackets."""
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
    words = style.split()
    indent = next((int(word[-1]) for word in words if word.startswith("indent=")), None)
    separators = (",", ": ") if indent else (", ", ": ") if "spaced" in words else (",", ":")
    encode = json.JSONEncoder(
        ensure_ascii="ascii" in words, indent=indent, separators=separators, check_circular=False
    ).encode
    html, end = "html" in words, b"\n" if "newline" in words else b""

    def write(value: Any) -> bytes:
        text = encode(value).translate(_HTML) if html else encode(value)
        # Half a surrogate pair has no UTF-8, and this spells it as the escape that JSON has for it.
        return text.encode("utf-8", "backslashreplace") + end

    return write


def as_json(body: bytes) -> Json | None:
    """The body as an object or array, if some style writes exactly these bytes again."""
    if not _OPENS.match(body) or (value := parse(body)) is NOT_JSON:
        return None
    return next((Json(value, s) for s in _likely_styles(body) if writer(s)(value) == body), None)


def _likely_styles(body: bytes) -> Iterator[str]:
    indented = _INDENT.match(body)
    layouts = [f"indent={len(indented[1])}"] if indented else ["", "spaced"]
    escapes = ["ascii", "html", ""] if b"\\u" in body else [""]
    end = "newline" if body.endswith(b"\n") else ""
    for layout in layouts:
        for escape in escapes:
            yield " ".join(word for word in (layout, escape, end) if word)


def to_text(value: Any) -> str:
    """A value as JSON text for people and for tool results."""
    return json.dumps(value, ensure_ascii=False, default=repr)


# Reading and writing model requests at the cost of what is new in them.
#
# Each request of a conversation repeats all before it, so their total size is quadratic. Here a
# body is cut into parts (each top-level value, or each item of a top-level list), and a part is
# parsed or written once. Equal parts become the same object, which lets every later stage skip what
# it has seen by identity.


_FLAT_STYLES = ("", "spaced", "ascii", "spaced ascii")


class _Part:
    __slots__ = ("next", "text", "value")

    def __init__(self, text: str, value: Any) -> None:
        self.text, self.value = text, value
        self.next: _Part | None = None  # What followed last time: the guess for next time.


class MessageCache:
    """The parts seen in one run. Not safe for several threads at once."""

    def __init__(self) -> None:
        self._parts: dict[str, _Part] = {}
        self._starts: dict[str, _Part] = {}
        self._written: dict[str, dict[int, bytes]] = {}
        self._alive: list[Any] = []  # An id means one object only while that object lives.

    def read(self, body: bytes) -> bytes | Json:
        """The body as a value that shares parts with earlier ones, or as it came."""
        try:
            value, spaced = self._split(body.decode())
        except (ValueError, IndexError, RecursionError):
            return as_json(body) or body
        for style in ("spaced ascii", "spaced") if spaced else ("", "ascii"):
            if self.write(shared := Json(value, style)) == body:
                return shared
        return as_json(body) or body

    def write(self, content: bytes | Json) -> bytes:
        """The same as `bytes(content)`."""
        if isinstance(content, bytes):
            return content
        if content.style not in _FLAT_STYLES or not isinstance(content.value, dict):
            return bytes(content)
        comma, colon = (b", ", b": ") if "spaced" in content.style else (b",", b":")
        written, write = self._written.setdefault(content.style, {}), writer(content.style)
        known = written.get

        def new(part: Any) -> bytes:
            self._alive.append(part)
            return written.setdefault(id(part), write(part))

        pieces = [b"{"]
        for key, value in content.value.items():
            if len(pieces) > 1:
                pieces.append(comma)
            pieces += known(id(key)) or new(key), colon
            if isinstance(value, list):
                pieces += b"[", comma.join([known(id(v)) or new(v) for v in value]), b"]"
            else:
                pieces.append(known(id(value)) or new(value))
        pieces.append(b"}")
        return b"".join(pieces)

    def _split(self, text: str) -> tuple[dict[str, Any], bool]:
        """Takes the punctuation on trust, since `read` checks the result against the bytes."""
        if not text.startswith('{"'):
            raise ValueError("not a flat object")
        fields: dict[str, Any] = {}
        at, gap = 1, 1
        while at < len(text):
            name, at = self._part(text, at)
            if not isinstance(key := name.value, str):
                raise ValueError("not a key")
            gap = 2 if text[at + 1] == " " else 1
            at += gap
            before = self._starts.setdefault(key, _Part("", None))
            if text.startswith("[]", at):
                fields[key], at = [], at + 2
            elif text[at] == "[":
                fields[key], at = self._items(text, at + 1, gap, before)
            else:
                part, at = self._part(text, at)
                fields[key] = part.value
            at += gap
        return fields, gap == 2

    def _items(self, text: str, at: int, gap: int, before: _Part) -> tuple[list[Any], int]:
        items = []
        while True:
            part = before.next
            if part is not None and text.startswith(part.text, at):
                at += len(part.text)
            else:
                part, at = self._part(text, at)
                # A number is no guess: 1 is also how 12 starts.
                before.next = part if part.text[-1] in '}]"' else None
            items.append(part.value)
            if text[at] == "]":
                return items, at + 1
            at, before = at + gap, part

    def _part(self, text: str, start: int) -> tuple[_Part, int]:
        value, end = DECODER.raw_decode(text, start)
        source = text[start:end]
        part = self._parts.get(source)
        if part is None:
            if too_deep(value, source, MAX_DEPTH - 2):
                raise ValueError("too deep")
            part = self._parts[source] = _Part(source, value)
        return part, end
