"""The search for known values, such as a name or a street, however they are spelled.

A value is held as a phrase: its words, without case or accents. So "José Lee" is also found in
`JOSE LEE` and `/users/jose-lee`, and never inside a longer word. A search costs the same however
many phrases there are.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from replay._redaction.ordinary_words import is_ordinary, is_used_as_name
from replay._redaction.placeholders import ANY_MARKER
from replay._regex import Regex

_T = TypeVar("_T")

# Thai, kana, Han and Hangul put no space after a name, so each character counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Combining accents, and the vowel signs of Indic scripts, which `\w` leaves out.
_MARKS = "\u0300-\u036f\u0900-\u0963\u0971-\u0dff"
WORD = Regex(
    rf"[{_UNSPACED}]"
    r"|[0-9]{2}(?=T[0-9]{2}:)"  # the day in a timestamp
    r"|(?<=[\[;])[0-9]{1,3}m(?=[^\W\d_]{2})"  # the end of a terminal's colour code
    rf"|(?:[^\W_{_UNSPACED}]++|[{_MARKS}])++"
)
# Folding takes a Hangul syllable apart, into letters that start at U+1100.
_UNSPACED_START = Regex(f"[{_UNSPACED}\u1100-\u11ff]")
_ACCENT = Regex("[\u0300-\u036f]")
_GAP = Regex(r"[._+/,'\u2019-]?|,?[\s+]{1,4}")
_FRACTION_POINT = Regex(r"[0-9]\.[0-9]")
# A short name turns up by chance between the + and / of an image in base64.
_BASE64_RUN = Regex(r"(?<![A-Za-z0-9+/_-])[A-Za-z0-9+/_-]{200,}+")
_BASE64_WORD = Regex(r"[A-Za-z0-9]{40}")
# The fields that hold a protocol's own words.
_KEYWORD_FIELDS = frozenset({"model", "role", "type", "object", "finish_reason", "stop_reason"})


class Found(NamedTuple, Generic[_T]):
    """A phrase in a text: its offsets there, and what it was added with."""

    start: int
    end: int
    meaning: _T


class PhraseFinder(Generic[_T]):
    """A finder of phrases, each of which has a meaning for the caller."""

    def __init__(self) -> None:
        self._meanings: dict[tuple[str, ...], _T] = {}
        self._lengths: dict[str, set[int]] = {}  # By first word.
        self._gaps: set[str] = set()  # What stands between the words of the values as given.

    def __len__(self) -> int:
        return len(self._meanings)

    def add(self, value: str, meaning: _T) -> None:
        """Look for `value` from now on. A phrase keeps the first meaning that it is given."""
        if words := tuple(map(fold, words_of(value))):
            self._meanings.setdefault(words, meaning)
            self._lengths.setdefault(words[0], set()).add(len(words))
            self._gaps.update(WORD.compiled.split(value)[1:-1])

    def find(self, text: str, label: str = "", *, is_named: bool = False) -> Iterator[Found[_T]]:
        """Find the phrases in `text`, longest first and without overlaps.

        `label` names the field that holds the text. `is_named` says that the field is a personal
        one, where even an ordinary word is a name.
        """
        if label in _KEYWORD_FIELDS and " " not in text:
            return
        if self._lengths.keys().isdisjoint(folded_words(text)):
            return
        matches = list(WORD.compiled.finditer(_without_base64(without_placeholders(text))))
        words = [fold(match[0]) for match in matches]
        covered_until = 0
        for at, word in enumerate(words):
            if at < covered_until:
                continue
            for length in sorted(self._lengths.get(word, ()), reverse=True):
                phrase = tuple(words[at : at + length])
                run = matches[at : at + length]
                if phrase in self._meanings and (is_named or self._is_meant(text, phrase, run)):
                    yield Found(run[0].start(), run[-1].end(), self._meanings[phrase])
                    covered_until = at + length
                    break

    def _is_meant(self, text: str, phrase: tuple[str, ...], run: list[re.Match[str]]) -> bool:
        """Whether the words of `run` are the value, and not the same words by chance."""
        start = run[0].start()
        end = run[-1].end()
        if len(phrase) > 1:
            gaps = WORD.compiled.split(text[start:end])[1:-1]
            return all(gap in self._gaps or _GAP.compiled.fullmatch(gap) for gap in gaps)
        [word] = phrase
        if word.isdecimal():
            return not _FRACTION_POINT.compiled.search(text, max(start - 2, 0), end + 2)
        if word.isascii() and is_ordinary(word):
            return is_used_as_name(word, text, start, end)
        return True


@lru_cache(maxsize=4096)
def _fold_accented(word: str) -> str:
    return _ACCENT.compiled.sub("", unicodedata.normalize("NFKD", word)).casefold()


def fold(word: str) -> str:
    """Reduce a word to what its spellings share."""
    if word.isascii():
        return word.lower()
    return _fold_accented(word)


def words_of(text: str) -> list[str]:
    """List the words of a text as they are spelled."""
    return WORD.compiled.findall(text)


def folded_words(text: str) -> set[str]:
    """Return the distinct words of a text, folded."""
    return set(map(fold, set(words_of(text))))


def is_unspaced(text: str) -> bool:
    """Whether the text starts in a script that has no spaces between words."""
    return bool(_UNSPACED_START.compiled.match(text))


def respell(spelled: str, words: Sequence[str | None]) -> str:
    """Put `words` in place of those of `spelled`, in their case. `None` keeps a word."""
    replacements = iter(words)

    def replace(match: re.Match[str]) -> str:
        word = next(replacements)
        if word is None:
            return match[0]
        return in_case_of(match[0], word)

    return WORD.compiled.sub(replace, spelled)


def in_case_of(spelled: str, text: str) -> str:
    """Write `text` in lower or upper case, if `spelled` is all in that case."""
    if spelled.islower():
        return text.lower()
    if spelled.isupper():
        return text.upper()
    return text


def without_placeholders(text: str) -> str:
    """Blank out the placeholders with NUL characters, so that offsets stay the same."""
    return ANY_MARKER.compiled.sub(lambda match: "\0" * len(match[0]), text)


def _without_base64(text: str) -> str:
    def blank(run: re.Match[str]) -> str:
        if _BASE64_WORD.compiled.search(run[0]):
            return "\0" * len(run[0])
        return run[0]

    return _BASE64_RUN.compiled.sub(blank, text)
