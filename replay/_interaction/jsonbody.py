"""JSON bodies held as values, with enough about their spelling to give back the same bytes.

A style is a string of words; none means compact UTF-8.

    spaced      a space after each comma and colon
    indent=N    one item a line, indented by N
    ascii       other characters as \\u escapes
    html        <, >, & and line separators as \\u escapes, as Go writes them
    newline     a line feed at the end
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NoReturn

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
