"""A text with one layer of escapes undone, and the way back to where each character came from."""

import json
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from replay._redaction.edits import Edit
from replay._redaction.regexes import Regex

_HEX = "[0-9a-fA-F]"
_BACKSLASH = rf"\\u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}|\\u{_HEX}{{4}}|\\[\"\\/bfnrt]"
_TAIL = f"%[89abAB]{_HEX}"
_PERCENT = (
    f"%[0-7]{_HEX}|%[cdCD]{_HEX}{_TAIL}|%[eE]{_HEX}{_TAIL}{_TAIL}|%[fF][0-4]{_TAIL}{_TAIL}{_TAIL}"
)
_ENTITY = rf"&(?:amp|quot|apos|lt|gt|#[0-9]{{1,5}}|#[xX]{_HEX}{{1,4}});"
_IN_JSON = Regex(_BACKSLASH)
_CERTAIN = Regex(f"{_BACKSLASH}|{_PERCENT}|{_ENTITY}")
_ANYWHERE = Regex(rf"{_CERTAIN.source}|\+")
_QUERY_VALUE = Regex(r"(?:^|[?&])[\w.%\[\]-]++=[^\s&\"<>]*+")
_OF_ASCII = Regex(rf"\\u00[2-7]|\\/|{_PERCENT}|{_ENTITY}")
_NAMED = {"&amp;": "&", "&quot;": '"', "&apos;": "'", "&lt;": "<", "&gt;": ">", "+": " "}


class _Escape(NamedTuple):
    start: int
    spelling: str


def may_hide_words(text: str) -> bool:
    """Whether it has escapes other than those that JSON needs for quotes and line ends."""
    if "%" in text or "&" in text or ("\\" in text and ("\\u00" in text or "\\/" in text)):
        return bool(_OF_ASCII.compiled.search(text))
    return False


def has_escapes(text: str) -> bool:
    """Other than a plus."""
    return ("%" in text or "&" in text or "\\" in text) and bool(_CERTAIN.compiled.search(text))


class Unescaped:
    def __init__(self, source: str, escapes: Iterable[_Escape], *, in_json: bool) -> None:
        self._in_json = in_json
        self._places: list[int] = []  # Of each escape's character in `text`.
        self._spellings: list[str] = []
        self._saved = [0]  # How much shorter `text` is, after so many escapes.
        pieces: list[str] = []
        at = 0
        for start, spelling in escapes:
            pieces += source[at:start], _character(spelling)
            self._places.append(start - self._saved[-1])
            self._spellings.append(spelling)
            self._saved.append(self._saved[-1] + len(spelling) - 1)
            at = start + len(spelling)
        self.text = "".join(pieces) + source[at:]

    @classmethod
    def json_string(cls, source: str) -> "Unescaped":
        """`source` is what stands between the quotes."""
        found = _IN_JSON.compiled.finditer(source)
        return cls(source, (_Escape(each.start(), each[0]) for each in found), in_json=True)

    @classmethod
    def prose(cls, source: str, found: Iterable[Edit] = ()) -> "Unescaped":
        """Undoes the escapes of JSON, URLs and XML alike. A plus within what was `found` stays."""
        plain = {at for start, end, _ in found for at in range(start, end) if source[at] == "+"}
        return cls(source, (e for e in _escapes(source) if e.start not in plain), in_json=False)

    def restore(self, edit: Edit) -> Edit:
        """An edit of `text` as an edit of the source, in the source's own spelling."""
        first, last = bisect_left(self._places, edit.start), bisect_left(self._places, edit.end)
        # Quotes around a marker that replaces a number are spelled like those of the field's name.
        since = max(first - 4, 0) if '"' in edit.text else first
        spelled = {self.text[self._places[n]]: self._spellings[n] for n in range(since, last)}
        text = "".join(self._spell(char, spelled) for char in edit.text)
        return Edit(edit.start + self._saved[first], edit.end + self._saved[last], text)

    def _spell(self, char: str, spelled: dict[str, str]) -> str:
        if char.isalnum() or char == "_":
            return char
        return spelled.get(char) or (json.dumps(char)[1:-1] if self._in_json else char)


def _escapes(source: str) -> Iterator[_Escape]:
    """A plus is a space only in the value of a query."""
    values = _QUERY_VALUE.compiled.finditer(source if "+" in source else "")
    value = next(values, None)
    for found in _ANYWHERE.compiled.finditer(source):
        while value and value.end() <= found.start():
            value = next(values, None)
        if found[0] != "+" or (value and value.start() < found.start()):
            yield _Escape(found.start(), found[0])


def _character(spelling: str) -> str:
    if spelling[0] == "\\":
        return str(json.loads(f'"{spelling}"'))
    if spelling[0] == "%":
        return bytes.fromhex(spelling.replace("%", "")).decode(errors="replace")[0]
    if spelling in _NAMED:
        return _NAMED[spelling]
    return chr(int(spelling[3:-1], 16) if spelling[2] in "xX" else int(spelling[2:-1]))
