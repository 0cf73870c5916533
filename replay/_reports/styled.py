"""Lines of output that say what each piece is, and leave its colour to the terminal."""

from collections.abc import Iterable
from typing import Literal

from replay._trace.phrases import printable

Style = Literal["", "strong", "faint", "good", "bad", "notice", "model", "world"]
Line = tuple[tuple[str, Style], ...]


def line(*pieces: str | tuple[str, Style]) -> Line:
    """Control characters are spelled out here, so no line can steer a terminal."""
    return tuple(
        (printable(piece), "") if isinstance(piece, str) else (printable(piece[0]), piece[1])
        for piece in pieces
    )


def plain(lines: Iterable[Line]) -> list[str]:
    return ["".join(text for text, _ in each).rstrip() for each in lines]
