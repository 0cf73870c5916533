"""The stand-ins that are known by their form, and the replacement of known values in any spelling.

    __REDACTED__            a credential that authenticates, which is no variable
    __REDACTED__3__         the cassette's third secret
    __REDACTED__3w__        a secret so like a word that its unnamed copies were left in requests
    __REDACTED__2t3__       the third secret of the second of several captures that were joined
    __BOUND_workspace__     the value that `run.bind` gave this name

A suffix, as in `__BOUND_workspace-url__`, says how the value was spelled in that place.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from urllib.parse import quote, quote_plus

from replay._redaction.scanner import (
    LETTERS_AND_DIGITS,
    MARKER,
    Edit,
    ScanPosition,
    Unescaped,
    has_escapes,
    may_hide_words,
)
from replay._regex import Regex

BOUND = "__BOUND_"
NAME = r"[A-Za-z0-9]++(?:_[A-Za-z0-9]++)*+"

SPELLINGS: dict[str, Callable[[str], str]] = {
    "": str,
    "json": lambda value: json.dumps(value)[1:-1],
    "url": lambda value: quote(value, safe="", errors="replace"),
    "path": lambda value: quote(value, errors="replace"),
    "form": lambda value: quote_plus(value, errors="replace"),
    "slashes": lambda value: json.dumps(value)[1:-1].replace("/", r"\/"),
    "number": str,
}

_SPELLING = f"(?:-(?:{'|'.join(filter(None, SPELLINGS))}))?__"
SECRET = Regex(rf"{MARKER}(?:[0-9]{{1,6}}t)?[0-9]{{1,9}}w?{_SPELLING}")
PLACEHOLDER = Regex(f"{SECRET.source}|{BOUND}{NAME}{_SPELLING}")
# What stands in a secret's or a bound value's place, and must stay whole.
ANY_MARKER = Regex(f"{PLACEHOLDER.source}|{MARKER}")

_IN_BYTES = Regex(f"__(?:REDACTED__[0-9]|{BOUND[2:]})".encode())
# These touch a value without being a part of its word, as the flag does in -I/usr/include.
_COLOUR_CODE = Regex(r"\x1b\[[0-9;]{0,40}+[mK]")
_FLAG_AT_END = Regex(r"(?<![\w-])-[A-Za-z]\Z")
_INTEGER = Regex(r"-?[1-9][0-9]*+(?![.eE])")
_MOST_LAYERS = 4
# Looking for each of this many texts is quicker than reading word by word.
_FEW_TEXTS = 16


def may_hold_placeholder(data: bytes) -> bool:
    """Take a cheap look for a placeholder in a body."""
    return b"__" in data and bool(_IN_BYTES.compiled.search(data))


def spelled(placeholder: str, spelling: str) -> str:
    """Return the placeholder for a value in one of `SPELLINGS`."""
    if not spelling:
        return placeholder
    return f"{placeholder[:-2]}-{spelling}__"


def split_spelling(placeholder: str) -> tuple[str, str]:
    """Return the placeholder without its suffix, and the spelling that the suffix names."""
    stem, _, spelling = placeholder[:-2].partition("-")
    return f"{stem}__", spelling


def with_bare_markers(text: str) -> str:
    """Put the bare marker in place of each numbered secret."""
    return SECRET.compiled.sub(MARKER, text)


def unescaped(value: str) -> str:
    """Reduce a value to what its spellings in JSON, URLs and XML share."""
    for _ in range(_MOST_LAYERS):
        if not has_escapes(value):
            break
        value = Unescaped.free_text(value).text
    return value.replace("+", " ")


class ExactTexts:
    """Texts to find as whole words. A search costs the same however many there are.

    Each is filed under the rarest of its words, and a text is read word by word. A password or a
    path is another value once its case or punctuation differs, so every character counts here.
    `PhraseFinder` is for names and addresses, where none of that does.
    """

    def __init__(self) -> None:
        self._exact: set[str] = set()
        self._by_word: dict[str, list[tuple[str, int]]] = {}
        # The ASCII words of each text, which only a disguising escape can hide. The longest is
        # first, as the least likely to be in another text.
        self._plain_words: set[tuple[str, ...]] = set()

    def __len__(self) -> int:
        return len(self._exact)

    def add(self, exact: str) -> None:
        """Remember a text, unless it has no letter or digit."""
        words = list(LETTERS_AND_DIGITS.compiled.finditer(exact))
        if exact in self._exact or not words:
            return
        self._exact.add(exact)
        plain = [word[0] for word in words if word[0].isascii()]
        self._plain_words.add(tuple(sorted(plain, key=len, reverse=True)))
        word = min(words, key=lambda word: (len(self._by_word.get(word[0], ())), -len(word[0])))
        self._by_word.setdefault(word[0], []).append((exact, word.start()))

    def may_be_in(self, text: str) -> bool:
        """Take a cheap look, which holds for every layer of escapes."""
        if not self._exact:
            return False
        is_few = len(self._exact) <= _FEW_TEXTS
        if is_few and not (self._has_plain_words(text) or may_hide_words(text)):
            return False
        if has_escapes(text) or "\x1b" in text:
            return True
        return not self._by_word.keys().isdisjoint(LETTERS_AND_DIGITS.compiled.findall(text))

    def _has_plain_words(self, text: str) -> bool:
        has = text.__contains__
        return any(all(map(has, words)) for words in self._plain_words)

    def find(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the span of each remembered text in `text`. Spans may overlap."""
        if not self._exact:
            return
        apart = _COLOUR_CODE.compiled.sub(lambda code: " " * len(code[0]), text)
        for word in LETTERS_AND_DIGITS.compiled.finditer(apart):
            for exact, offset in self._by_word.get(word[0], ()):
                start = word.start() - offset
                end = start + len(exact)
                if start >= 0 and text.startswith(exact, start) and _is_whole(apart, start, end):
                    yield start, end


def _is_whole(text: str, start: int, end: int) -> bool:
    """Whether a span is no part of a longer word, number, or name of a folder."""
    before = text[max(start - 2, 0) : start]
    after = text[end : end + 2]
    if text[end - 1].isalnum() and after[:1].isalnum():
        return False
    if text[start] == "/":
        continues = after[:1] in ("-", "_", ".") and after[1:].isalnum()
        if continues and text[end - 1] != "/":
            return False
        follows_flag = _FLAG_AT_END.compiled.search(text, max(start - 2, 0), start)
        return bool(follows_flag) or not before[-1:].isalnum()
    if text[start:end].isdigit():
        is_fraction = before[-1:] == "." and before[:1].isdigit()
        if is_fraction or (after[:1] == "." and after[1:].isdigit()):
            return False
    return not (text[start].isalnum() and before[-1:].isalnum())


class Substitution:
    """The scanner's `Rules` that replace given texts, and placeholders, wherever they stand.

    `for_placeholder` gives what replaces a placeholder, or `None` to leave it.
    """

    learned = 0

    def __init__(
        self,
        texts: Mapping[str, str] | None = None,
        for_placeholder: Callable[[str], str | None] | None = None,
    ) -> None:
        self._for_placeholder = for_placeholder
        self._exact = ExactTexts()
        self._replacements: dict[str, str] = {}
        self._numbers: dict[str, str] = {}
        # The replacements that have been made.
        self.used: set[str] = set()
        for text, replacement in (texts or {}).items():
            self.add(text, replacement)

    def add(self, text: str, replacement: str) -> None:
        """Replace `text` too. A placeholder replaces it in every spelling, and says which."""
        self._replacements[text] = replacement
        self._exact.add(text)
        if not PLACEHOLDER.compiled.fullmatch(replacement):
            return
        if _INTEGER.compiled.fullmatch(text):
            self._numbers[text] = spelled(replacement, "number")
        for spelling, spell in SPELLINGS.items():
            self._replacements.setdefault(spell(text), spelled(replacement, spelling))
            self._exact.add(spell(text))

    def may_match(self, text: str) -> bool:
        return bool(self._for_placeholder and "__" in text) or self._exact.may_be_in(text)

    def may_match_seen(self, text: str) -> bool:
        return self.may_match(text)

    def owns_field(self, name: str) -> bool:
        return False

    def in_text(self, text: str, label: str) -> Iterable[Edit]:
        placeholders = list(PLACEHOLDER.compiled.finditer(text))
        taken = {at for found in placeholders for at in range(*found.span())}
        for start, end in self._exact.find(text):
            if start not in taken:
                replacement = self._replacements[text[start:end]]
                self.used.add(replacement)
                yield Edit(start, end, replacement)
        if self._for_placeholder:
            for found in placeholders:
                if (value := self._for_placeholder(found[0])) is not None:
                    yield Edit(*found.span(), value)

    def in_binary(self, text: str) -> Iterable[Edit]:
        return ()  # A value of another length would break the format around it.

    def in_field(self, name: str, text: str, at: int) -> Iterator[Edit]:
        """Keep a JSON number a number, on its way into the file and out of it."""
        if self._numbers and (number := _INTEGER.compiled.match(text, at)):
            if placeholder := self._numbers.get(number[0]):
                yield Edit(at, number.end(), f'"{placeholder}"')
            return
        found = PLACEHOLDER.compiled.match(text, at + 1)
        if self._for_placeholder and found and found[0].endswith("-number__"):
            value = self._for_placeholder(found[0]) or ""
            if _INTEGER.compiled.fullmatch(value) and text.startswith('"', found.end()):
                yield Edit(at, found.end() + 1, value)

    def in_named(self, name: str, value: str, place: ScanPosition) -> Iterable[Edit]:
        return ()
