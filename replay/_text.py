"""Text for people to read: printable, shortened, and compared line by line."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from os.path import commonprefix

from replay._align import align, gaps
from replay._regex import Regex

# Recorded text must not steer a terminal, or reorder the line around it.
_UNPRINTABLE = Regex(r"[\0-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")

# An excerpt's length, and how much of it comes before the first difference.
_WIDTH = 140
_LEAD = 40


def printable(text: str) -> str:
    """Return `text` as one line, with control characters spelled out."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.compiled.sub(lambda found: ascii(found[0])[1:-1], text)


def shorten(text: str, width: int = 120) -> str:
    """Return `text` as one printable line, cut to `width` characters."""
    return printable(text if len(text) <= width else text[: width - 3] + "...")


def plural(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 call" or "2 calls"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


@dataclass(frozen=True, slots=True)
class Change:
    """A run of lines that were removed, and the lines added in their place."""

    line: int  # In the new text, from 1.
    removed: tuple[str, ...]
    added: tuple[str, ...]

    def shown(self, most: int) -> list[str]:
        """Return the signed lines for a message, at most `most` of each sign."""
        removed = list(self.removed[:most])
        added = list(self.added[:most])
        pairs = [excerpts(*pair) for pair in zip_longest(removed, added, fillvalue="")]
        lines = [f"- {old}" for old, _ in pairs[: len(removed)]]
        if len(self.removed) > most:
            lines.append(f"- ... {plural(len(self.removed) - most, 'more line')}")
        lines += [f"+ {new}" for _, new in pairs[: len(added)]]
        if len(self.added) > most:
            lines.append(f"+ ... {plural(len(self.added) - most, 'more line')}")
        return lines


def changed_lines(
    old: Sequence[str], new: Sequence[str], key: Callable[[str], str] = str
) -> list[Change]:
    """Return the runs of lines that differ, comparing lines by `key`."""
    matches = align(list(map(key, old)), list(map(key, new)))
    return [
        Change(added.start + 1, tuple(old[i] for i in removed), tuple(new[j] for j in added))
        for removed, added in gaps(matches, len(old), len(new))
        if removed or added
    ]


def excerpts(old: str, new: str) -> tuple[str, str]:
    """Cut two texts to one printable line each, which shows their first difference."""
    shared = len(commonprefix([old, new]))  # noqa: RUF071 (these are not paths)
    start = 0
    if max(len(old), len(new)) > _WIDTH and shared > 2 * _LEAD:
        start = shared - _LEAD
    # A difference in white space alone would not be seen.
    needs_quotes = bool(old and new) and old.split() == new.split()

    def cut(text: str) -> str:
        piece = printable(text[start : start + _WIDTH])
        if start:
            piece = "..." + piece
        if len(text) > start + _WIDTH:
            piece += "..."
        if needs_quotes:
            piece = f'"{piece}"'
        return piece

    return cut(old), cut(new)
