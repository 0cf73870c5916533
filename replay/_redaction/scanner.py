"""Looks through a text's layers of JSON and escapes, and asks the rules about each.

A body, a string inside a body and a line of a message all pass through `scan`. So a tool's result
is changed in the same way in the world lane as where the agent quotes it to the model, and the
changed cassette still replays.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Container, Iterable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

# Changes to a text, by position, so that all around them stays exactly as it was.


# Safe in a URL, a header, a cookie and a JSON string, and unlikely to be in anyone's prompt.
MARKER = "__REDACTED__"


class Edit(NamedTuple):
    start: int
    end: int
    text: str = MARKER


def shifted(edits: Iterable[Edit], by: int) -> Iterator[Edit]:
    return (Edit(start + by, end + by, text) for start, end, text in edits)


def merged(edits: Iterable[Edit]) -> list[Edit]:
    """In order and apart. Of those that overlap, the first takes the place of all."""
    apart: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if not apart or edit.start >= apart[-1].end:
            apart.append(edit)
        elif edit.end > apart[-1].end:
            apart[-1] = apart[-1]._replace(end=edit.end)
    return apart


def apply(text: str, edits: Iterable[Edit]) -> str:
    """The very same object if there is nothing to change."""
    pieces: list[str] = []
    at = 0
    for edit in merged(edits):
        pieces += text[at : edit.start], edit.text
        at = edit.end
    edited = "".join(pieces) + text[at:]
    return text if edited == text else edited


# Regexes that are compiled when first used: most runs need few of them, and imports none.


class Regex:
    def __init__(self, source: str) -> None:
        self.source = source

    @cached_property
    def compiled(self) -> re.Pattern[str]:
        return re.compile(self.source)


# A text with one layer of escapes undone, and the way back to where each character came from.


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


ScanPosition = Literal["header", "query", "field"]

STRING = r'"(?:[^"\\]++|\\.)*+"'
NUMBER = r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?"

_MAX_LAYERS = 12
_TOKEN = Regex(rf"({STRING})(\s*+:\s*+)?|{NUMBER}")
_NUMBER = Regex(NUMBER)


class Rules(Protocol):
    """What to replace, and with what. Rules remember the values that they find."""

    @property
    def learned(self) -> int:
        """Rises with each new value, after which earlier answers may be out of date."""

    def suspects(self, text: str) -> bool:
        """A quick look. False only if no layer of the text holds anything to replace."""

    def recalls(self, text: str) -> bool:
        """The same, for remembered values alone."""

    def claims(self, name: str) -> bool:
        """Whether a field of this name is judged as a whole."""

    def in_text(self, text: str, label: str) -> Iterable[Edit]:
        """Edits of one layer. `label` names the field that holds it, if any."""

    def in_binary(self, text: str) -> Iterable[Edit]:
        """Only what is too unlikely to be there by chance."""

    def in_field(self, name: str, text: str, at: int) -> Iterable[Edit]:
        """Edits that its name calls for in the JSON value that starts at `at`."""

    def in_named(self, name: str, value: str, place: ScanPosition) -> Iterable[Edit]:
        """Edits that its name calls for in a plain value."""


def scan(text: str, rules: Rules, label: str = "", layer: int = 0) -> list[Edit]:
    if not text or not rules.suspects(text):
        return []
    if layer < _MAX_LAYERS and _is_json(text):
        return merged(scan_json(text, rules, layer=layer))
    edits = merged(rules.in_text(text, label))
    if layer < _MAX_LAYERS and any(char in text for char in "\\%&+"):
        inner = Unescaped.prose(text, edits)
        if inner.text != text:
            edits += map(inner.restore, scan(inner.text, rules, label, layer + 1))
    return merged(edits)


def scan_json(text: str, rules: Rules, skip: Container[int] = (), layer: int = 0) -> Iterator[Edit]:
    """`text` is valid JSON, and stays so. `skip` holds the offsets of strings dealt with."""
    name, claimed = "", 0
    for token in _TOKEN.compiled.finditer(text):
        if token.start() < claimed:
            continue
        if not token[1]:
            yield from shifted(_in_number(token[0], rules, name), token.start())
            continue
        value = json.loads(token[1]) if "\\" in token[1] else token[1][1:-1]
        if token.start() not in skip:
            edits = scan(value, rules, "" if token[2] else name, layer + 1)
            yield from shifted(within_string(token[1], edits), token.start())
        if token[2]:
            name = value
            for edit in rules.in_field(name, text, token.end()):
                yield edit
                if text[edit.start] in "[{" and edit.start == token.end():
                    claimed = edit.end


def within_string(literal: str, edits: list[Edit]) -> Iterator[Edit]:
    """Edits of a JSON string's value as edits of its literal."""
    if edits:
        yield from shifted(map(Unescaped.json_string(literal[1:-1]).restore, edits), 1)


def _in_number(number: str, rules: Rules, label: str) -> Iterator[Edit]:
    if rules.suspects(number) and (edited := apply(number, rules.in_text(number, label))) != number:
        yield Edit(0, len(number), edited if _NUMBER.compiled.fullmatch(edited) else f'"{edited}"')


def _is_json(text: str) -> bool:
    text = text.lstrip("\ufeff \t\r\n")
    if not text.startswith(("{", "[", '"')):
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
