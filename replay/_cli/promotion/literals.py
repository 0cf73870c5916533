"""Plain data as Python source, laid out as ruff and black would leave it.

All that a capture holds reaches a test through here, so no text of a customer's can become code.
What does not fit on a line gets a trailing comma, which tells a formatter to keep it spread out.
"""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

INDENT = "    "

_WORDS = re.compile(r"[^ \n]*(?:\n+| +|$)")


@dataclass(frozen=True, slots=True)
class Code:
    """Source of our own, written as it is."""

    text: str


@dataclass(frozen=True, slots=True)
class Call:
    """Each argument is a keyword, or "" for none, and a value."""

    function: str
    arguments: Sequence[tuple[str, Any]]


def lines(value: Any, width: int, indent: str = "", before: str = "", after: str = "") -> list[str]:
    whole = f"{indent}{before}{_flat(value)}{after}"
    if columns(whole) <= width:
        return [whole]
    inner = indent + INDENT
    if isinstance(value, str):
        pieces = [inner + piece for piece in _pieces(value, width - len(inner))]
        return [f"{indent}{before}(", *pieces, f"{indent}){after}"] if value else [whole]
    opening, items, closing = _parts(value)
    if not items:
        return [whole]
    body = []
    for lead, item in items:
        if isinstance(value, Call) and isinstance(item, str) and not lead:
            body += [inner + piece for piece in _pieces(item, width - len(inner) - 1)]
            body[-1] += ","
        else:
            body += lines(item, width, inner, lead, ",")
    return [f"{indent}{before}{opening}", *body, f"{indent}{closing}{after}"]


def columns(text: str) -> int:
    if text.isascii():
        return len(text)
    spacing = (char for char in text if unicodedata.category(char) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)


def _parts(value: Any) -> tuple[str, list[tuple[str, Any]], str]:
    if isinstance(value, Call):
        named = [(f"{name}=" if name else "", item) for name, item in value.arguments]
        return f"{value.function}(", named, ")"
    if isinstance(value, dict):
        return "{", [(f"{_flat(key)}: ", item) for key, item in value.items()], "}"
    if isinstance(value, list):
        return "[", [("", item) for item in value], "]"
    return "", [], ""


def _flat(value: Any) -> str:
    if isinstance(value, Code):
        return value.text
    if isinstance(value, str):
        return _quoted(value)
    if isinstance(value, float):
        return repr(value).replace("e+", "e") if math.isfinite(value) else f'float("{value}")'
    if value is None or isinstance(value, int):
        return repr(value)
    opening, items, closing = _parts(value)
    assert opening, f"{type(value).__name__} is not plain data"
    return opening + ", ".join(lead + _flat(item) for lead, item in items) + closing


def _quoted(text: str) -> str:
    quote = "'" if text.count('"') > text.count("'") else '"'
    spelled = (c if c.isprintable() and c != "\\" else ascii(c)[1:-1] for c in text)
    return quote + "".join(spelled).replace(quote, f"\\{quote}") + quote


def _pieces(text: str, width: int) -> Iterator[str]:
    """Literals that each fit, and end where a line of the text does, or else a word."""
    if columns(whole := _quoted(text)) <= width:
        yield whole
        return
    piece = ""
    for word in _WORDS.findall(text):
        for part in [word] if columns(_quoted(word)) <= width else word:
            if part and piece and (piece[-1] == "\n" or columns(_quoted(piece + part)) > width):
                yield _quoted(piece)
                piece = ""
            piece += part
    yield _quoted(piece)
