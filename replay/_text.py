"""Where two texts differ, cut down to what a person needs to see."""

from collections.abc import Callable
from dataclasses import dataclass
from difflib import SequenceMatcher
from os.path import commonprefix

# Recorded text must not steer a terminal, or reorder the line around it.
_UNPRINTABLE = [*range(0x20), *range(0x7F, 0xA0), *range(0xD800, 0xE000), 0x2028, 0x2029]
_BIDI = [*range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _UNPRINTABLE + _BIDI}


def printable(text: str) -> str:
    """One line, with control characters spelled out."""
    return text if text.isprintable() else text.translate(_ESCAPES)


def shorten(text: str, width: int = 120) -> str:
    return printable(text if len(text) <= width else text[: width - 3] + "...")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


_WIDTH = 140
_LEAD = 40


@dataclass(frozen=True, slots=True)
class Change:
    line: int  # In the new text, from 1.
    removed: tuple[str, ...]
    added: tuple[str, ...]

    def shown(self, most: int) -> list[str]:
        removed, added = list(self.removed[:most]), list(self.added[:most])
        for index in range(max(len(removed), len(added))):
            pair = excerpts(*("".join(side[index : index + 1]) for side in (removed, added)))
            for side, text in zip((removed, added), pair, strict=True):
                side[index : index + 1] = [text] if index < len(side) else []
        lines = []
        for sign, side, whole in (("-", removed, self.removed), ("+", added, self.added)):
            lines += [f"{sign} {text}" for text in side]
            if len(whole) > most:
                lines.append(f"{sign} ... {plural(len(whole) - most, 'more line')}")
        return lines


def changed_lines(old: str, new: str, key: Callable[[str], str] = str) -> list[Change]:
    """Lines are compared by `key`."""
    a, b = old.split("\n"), new.split("\n")
    matcher = SequenceMatcher(None, list(map(key, a)), list(map(key, b)))
    return [
        Change(start_b + 1, tuple(a[start_a:end_a]), tuple(b[start_b:end_b]))
        for tag, start_a, end_a, start_b, end_b in matcher.get_opcodes()
        if tag != "equal"
    ]


def excerpts(old: str, new: str) -> tuple[str, str]:
    """Each as one printable line, which shows their first difference however far in it is."""
    shared = len(commonprefix([old, new]))  # noqa: RUF071 (these are not paths)
    start = shared - _LEAD if max(len(old), len(new)) > _WIDTH and shared > 2 * _LEAD else 0
    # A difference in white space alone would not be seen.
    quote = bool(old and new) and old.split() == new.split()

    def cut(text: str) -> str:
        piece = printable(text[start : start + _WIDTH])
        piece = ("..." if start else "") + piece + ("..." if len(text) > start + _WIDTH else "")
        return f'"{piece}"' if quote else piece

    return cut(old), cut(new)
