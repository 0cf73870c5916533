"""Finds the personal data that the user's own regexes and functions describe."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from replay._errors import ReplayError
from replay._redaction.credentials import compile_pattern
from replay._redaction.personal import Span
from replay._redaction.regexes import Regex

Pattern = str | re.Pattern[str] | Callable[[str], Iterable[str]]

_WORD = Regex(r"[^\W_]++")
_TAG = Regex(r"(?:\\b|\^)?([A-Z]{1,8}[_-]?)(?=\\d|\[)")


class Custom:
    def __init__(self, patterns: Sequence[Pattern]) -> None:
        self._regexes: list[re.Pattern[str]] = []
        self._functions: list[Callable[[str], Iterable[str]]] = []
        for pattern in patterns:
            if callable(pattern):
                self._functions.append(pattern)
            elif isinstance(getattr(pattern, "pattern", pattern), str):
                self._regexes.append(compile_pattern(pattern, "personal"))
            else:
                raise ReplayError(
                    f"`personal` takes regexes and functions, not {type(pattern).__name__}."
                )
        tags = (_TAG.compiled.match(r.pattern) for r in self._regexes if "|" not in r.pattern)
        self._tags = [tag[1] for tag in tags if tag]
        # By first word: where that word starts in a value, and the value's length.
        self._places: dict[str, set[tuple[int, int]]] = {}
        self._known: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._regexes or self._functions)

    @property
    def learned(self) -> int:
        return len(self._known)

    def tag(self, value: str) -> str:
        """The start that the regex spells out, as in CUS-\\d+, and that is therefore nobody's."""
        return next((tag for tag in self._tags if value.startswith(tag)), "")

    def find(self, text: str) -> Iterator[Span]:
        for start, end in self._matches(text):
            if word := _WORD.compiled.search(value := text[start:end]):
                # A shorter one is too likely to mean something else in another place.
                if len(value) >= (3 if any(map(str.isalpha, value)) else 6):
                    self._known.add(_folded(value))
                    self._places.setdefault(word[0].lower(), set()).add((word.start(), len(value)))
                yield start, end
        for word in _WORD.compiled.finditer(text if self._known else ""):
            for offset, length in self._places.get(word[0].lower(), ()):
                start, end = word.start() - offset, word.start() - offset + length
                if start >= 0 and _folded(text[start:end]) in self._known and _ends(text, end):
                    yield start, min(end, len(text))

    def _matches(self, text: str) -> Iterator[Span]:
        for regex in self._regexes:
            yield from (found.span() for found in regex.finditer(text))
        for function in self._functions:
            for value in _values(function, text):
                at = text.find(value)
                while at >= 0:
                    if _ends(text, at) and _ends(text, at + len(value)):
                        yield at, at + len(value)
                    at = text.find(value, at + len(value))


def _values(function: Callable[[str], Iterable[str]], text: str) -> list[str]:
    name = getattr(function, "__name__", type(function).__name__)
    try:
        found = function(text) or ()
        values = [found] if isinstance(found, str) else list(found)
    except Exception as error:
        # Without its message, which may quote the text.
        raise ReplayError(
            f"The function {name} in `personal` raised {type(error).__name__}. "
            "It must take any text and return the personal values in it."
        ) from None
    if not all(isinstance(value, str) for value in values):
        raise ReplayError(f"The function {name} in `personal` must return strings.")
    return list(dict.fromkeys(filter(None, values)))


def _folded(value: str) -> str:
    """Only its capital tells a short name, such as Will, from a word."""
    return value.lower() if len(value) >= 8 else value


def _ends(text: str, at: int) -> bool:
    """Whether this is not the middle of a word or a number. Some scripts mark no word's end."""
    pair = text[max(at - 1, 0) : at + 1]
    return len(pair) < 2 or not (pair.isdecimal() or all(c.lower() != c.upper() for c in pair))
