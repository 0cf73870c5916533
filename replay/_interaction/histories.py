"""Reading and writing model requests at the cost of what is new in them.

Each request of a conversation repeats all before it, so their total size is quadratic. Here a
body is cut into parts (each top-level value, or each item of a top-level list), and a part is
parsed or written once. Equal parts become the same object, which lets every later stage skip what
it has seen by identity.
"""

from typing import Any

from replay._interaction.jsonbody import DECODER, MAX_DEPTH, Json, as_json, too_deep, writer

_FLAT_STYLES = ("", "spaced", "ascii", "spaced ascii")


class _Part:
    __slots__ = ("next", "text", "value")

    def __init__(self, text: str, value: Any) -> None:
        self.text, self.value = text, value
        self.next: _Part | None = None  # What followed last time: the guess for next time.


class Histories:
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
