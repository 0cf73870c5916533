"""The scanner, which finds what to replace in a text through every layer of JSON and escapes.

A secret is rarely in plain sight. It may be percent-encoded in a URL, in a tool's JSON result,
which is itself a string in the JSON of a model request. The scanner works like this:

1. `scan` peels one layer at a time and calls itself on what is inside. Valid JSON is peeled into
   its strings and numbers. Any other text is peeled by undoing its backslash, percent and XML
   escapes once.
2. The scanner does not know what a secret is. It shows each layer to a `Rules` object: one for
   credentials (`secrets.py`) and one for personal data (`stand_ins.py`). The rules first take a
   cheap look, and most texts go no further.
3. The rules answer with `Edit`s, which are replacements by position. `Unescaped.restore` carries
   each edit one layer outwards, moving its offsets and escaping its text as that layer does.
4. `apply` makes the edits in the original text. Nothing is parsed and written out again, so every
   other character stays as it was, and JSON stays valid.

A body, a string inside a body and a line of a message all pass through `scan`. So a tool's result
is changed in the same way in the world lane as where the agent quotes it to the model, and the
changed cassette still replays.

Scanned text is untrusted and may be large. The regexes of this package use possessive quantifiers
(`*+`, `++`) and bounded repeats so that the time stays linear.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Container, Iterable, Iterator
from typing import Literal, NamedTuple, Protocol

from replay._errors import ReplayError
from replay._redaction.typed_values import without_tags
from replay._regex import Regex as Regex

# Safe in a URL, a header, a cookie and a JSON string, and unlikely to be in anyone's prompt.
MARKER = "__REDACTED__"

# The regex sources of JSON's string and number literals.
JSON_STRING = r'"(?:[^"\\]++|\\.)*+"'
NUMBER = r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?"
LETTERS_AND_DIGITS = Regex(r"[^\W_]++")

# Where a named value stands. Some names, such as `sig`, are secret in a URL but not in a body.
ScanPosition = Literal["header", "query", "field"]
# The start and the end of a slice of a text.
Span = tuple[int, int]


_MAX_LAYERS = 12
_JSON_NUMBER = Regex(NUMBER)
# Group 1 is a string. Group 2 is the colon after it, if the string is a field's name.
_JSON_TOKEN = Regex(rf"({JSON_STRING})(\s*+:\s*+)?|{NUMBER}")

# Each of these three matches the escape of exactly one character.
_HEX = "[0-9a-fA-F]"
_CONTINUATION_BYTE = f"%[89abAB]{_HEX}"
_BACKSLASH = (
    rf"\\u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"  # a surrogate pair
    rf"|\\u{_HEX}{{4}}"
    r"|\\[\"\\/bfnrt]"
)
_PERCENT = (  # UTF-8 of one to four bytes
    f"%[0-7]{_HEX}"
    f"|%[cdCD]{_HEX}{_CONTINUATION_BYTE}"
    f"|%[eE]{_HEX}{_CONTINUATION_BYTE * 2}"
    f"|%[fF][0-4]{_CONTINUATION_BYTE * 3}"
)
_ENTITY = rf"&(?:amp|quot|apos|lt|gt|#[0-9]{{1,5}}|#[xX]{_HEX}{{1,4}});"

_JSON_ESCAPE = Regex(_BACKSLASH)
_ESCAPE = Regex(f"{_BACKSLASH}|{_PERCENT}|{_ENTITY}")
_ESCAPE_OR_PLUS = Regex(rf"{_ESCAPE.source}|\+")
_DISGUISING_ESCAPE = Regex(rf"\\u00[2-7]|\\/|{_PERCENT}|{_ENTITY}")
_QUERY_PARAMETER = Regex(r"(?:^|[?&])[\w.%\[\]-]++=[^\s&\"<>]*+")
_NAMED_ESCAPES = {"&amp;": "&", "&quot;": '"', "&apos;": "'", "&lt;": "<", "&gt;": ">", "+": " "}


class Edit(NamedTuple):
    """The replacement of the characters from `start` to `end` with `text`."""

    start: int
    end: int
    text: str = MARKER


class Rules(Protocol):
    """What to replace, and with what. Rules remember the values that they find."""

    @property
    def learned(self) -> int:
        """The number of remembered values. When it rises, earlier answers may be outdated."""

    def may_match(self, text: str) -> bool:
        """Take a cheap look. Return False only if no layer holds anything to replace."""

    def may_match_seen(self, text: str) -> bool:
        """Take a cheap look. Return False only if no layer holds a remembered value."""

    def owns_field(self, name: str) -> bool:
        """Whether a field of this name must be scanned whole, and not item by item."""

    def in_text(self, text: str, label: str) -> Iterable[Edit]:
        """Find the edits of one layer. `label` names the field that holds the text, if any."""

    def in_binary(self, text: str) -> Iterable[Edit]:
        """Find the edits of binary data: only values too unlikely to be there by chance."""

    def in_field(self, name: str, text: str, at: int) -> Iterable[Edit]:
        """Find the edits that a field's name calls for in its JSON value, which starts at `at`."""

    def in_named(self, name: str, value: str, place: ScanPosition) -> Iterable[Edit]:
        """Find the edits that the name of a header or a parameter calls for in its value."""


def scan(text: str, rules: Rules, label: str = "", layer: int = 0) -> list[Edit]:
    """Find the edits of every layer of `text`, as sorted and disjoint edits of `text` itself.

    `label` names the field or header that holds the text, if any.
    """
    if not text or not rules.may_match(text):
        return []
    if layer < _MAX_LAYERS and _is_json(text):
        return merged(scan_json(text, rules, layer=layer))
    edits = merged(rules.in_text(text, label))
    if layer < _MAX_LAYERS and any(char in text for char in "\\%&+"):
        inner = Unescaped.free_text(text, edits)
        if inner.text != text:
            edits += map(inner.restore, scan(inner.text, rules, label, layer + 1))
    return merged(edits)


def scan_json(text: str, rules: Rules, skip: Container[int] = (), layer: int = 0) -> Iterator[Edit]:
    """Find the edits of a text that is valid JSON. The edited text is valid JSON too.

    `skip` holds the offsets of the string literals that the caller has already scanned.
    """
    name = ""  # The latest field name, which labels the values after it.
    replaced_until = 0  # The end of the latest array or object that is replaced whole.
    text = without_tags(text)
    start = len(text) - len(text.lstrip())
    if text.startswith("[", start):  # A list may hold names and values, though no field holds it.
        yield from rules.in_field("", text, start)
    for token in _JSON_TOKEN.compiled.finditer(text):
        if token.start() < replaced_until:
            continue
        literal, colon = token.groups()
        if not literal:
            if rules.may_match(token[0]):
                yield from shifted(_scan_number(token[0], rules, name), token.start())
            continue
        value = literal[1:-1]
        if "\\" in literal:
            value = json.loads(literal)
        if token.start() not in skip:
            label = "" if colon else name
            if edits := scan(value, rules, label, layer + 1):
                yield from shifted(within_string(literal, edits), token.start())
        if colon:
            name = value
            for edit in rules.in_field(name, text, token.end()):
                yield edit
                if text[edit.start] in "[{" and edit.start == token.end():
                    replaced_until = edit.end


def within_string(literal: str, edits: list[Edit]) -> Iterator[Edit]:
    """Convert edits of a JSON string's value to edits of its quoted literal."""
    if edits:
        yield from shifted(map(Unescaped.json_string(literal[1:-1]).restore, edits), 1)


def shifted(edits: Iterable[Edit], by: int) -> Iterator[Edit]:
    """Move edits to the right, as from a slice to the text that holds the slice."""
    return (Edit(start + by, end + by, text) for start, end, text in edits)


def merged(edits: Iterable[Edit]) -> list[Edit]:
    """Sort edits and join those that overlap. A joined edit has the text of the first."""
    disjoint: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if not disjoint or edit.start >= disjoint[-1].end:
            disjoint.append(edit)
        elif edit.end > disjoint[-1].end:
            disjoint[-1] = disjoint[-1]._replace(end=edit.end)
    return disjoint


def apply(text: str, edits: Iterable[Edit]) -> str:
    """Make the edits in `text`. Return the same object if nothing changes."""
    pieces: list[str] = []
    at = 0
    for edit in merged(edits):
        pieces += text[at : edit.start], edit.text
        at = edit.end
    edited = "".join(pieces) + text[at:]
    return text if edited == text else edited


def compile_pattern(pattern: str | re.Pattern[str], setting: str) -> re.Pattern[str]:
    """Compile a user's regex, or raise a `ReplayError` that names the setting."""
    try:
        return re.compile(pattern)
    except re.error as error:
        raise ReplayError(f"A pattern in `{setting}` is not a valid regex: {error}.") from None


def may_hide_words(text: str) -> bool:
    """Whether `text` has escapes besides those that JSON needs for quotes and line ends."""
    if "%" in text or "&" in text or ("\\" in text and ("\\u00" in text or "\\/" in text)):
        return bool(_DISGUISING_ESCAPE.compiled.search(text))
    return False


def has_escapes(text: str) -> bool:
    """Whether `text` has a backslash, percent or XML escape. A plus does not count."""
    return ("%" in text or "&" in text or "\\" in text) and bool(_ESCAPE.compiled.search(text))


class _Escape(NamedTuple):
    """One escape in a text: its offset, and its spelling, such as `%20`."""

    start: int
    spelling: str


class Unescaped:
    """A text with one layer of escapes undone, and the map from its offsets to the source's."""

    def __init__(self, source: str, escapes: Iterable[_Escape], *, in_json: bool) -> None:
        self._in_json = in_json
        self._offsets: list[int] = []  # Where the character of each escape is in `text`.
        self._spellings: list[str] = []
        self._shrinkage = [0]  # Item n is how much shorter the first n escapes made `text`.
        pieces: list[str] = []
        at = 0
        for start, spelling in escapes:
            pieces += source[at:start], _decode_escape(spelling)
            self._offsets.append(start - self._shrinkage[-1])
            self._spellings.append(spelling)
            self._shrinkage.append(self._shrinkage[-1] + len(spelling) - 1)
            at = start + len(spelling)
        self.text = "".join(pieces) + source[at:]

    @classmethod
    def json_string(cls, source: str) -> "Unescaped":
        """Undo the escapes of a JSON string. `source` is what stands between the quotes."""
        matches = _JSON_ESCAPE.compiled.finditer(source)
        return cls(source, (_Escape(match.start(), match[0]) for match in matches), in_json=True)

    @classmethod
    def free_text(cls, source: str, edits: Iterable[Edit] = ()) -> "Unescaped":
        """Undo the escapes of JSON, URLs and XML alike.

        A plus inside one of `edits` belongs to a value that was already found, so it stays.
        """
        pluses = {at for start, end, _ in edits for at in range(start, end) if source[at] == "+"}
        escapes = (escape for escape in _find_escapes(source) if escape.start not in pluses)
        return cls(source, escapes, in_json=False)

    def restore(self, edit: Edit) -> Edit:
        """Convert an edit of `text` to an edit of the source, escaped as the source is."""
        first = bisect_left(self._offsets, edit.start)
        last = bisect_left(self._offsets, edit.end)
        since = first
        if '"' in edit.text:
            # A marker that replaces a number adds quotes. Spell them as the field's name does.
            since = max(first - 4, 0)
        spellings = {self.text[self._offsets[n]]: self._spellings[n] for n in range(since, last)}
        text = "".join(self._escape(char, spellings) for char in edit.text)
        return Edit(edit.start + self._shrinkage[first], edit.end + self._shrinkage[last], text)

    def _escape(self, char: str, spellings: dict[str, str]) -> str:
        if char.isalnum() or char == "_":
            return char
        if char in spellings:
            return spellings[char]
        if self._in_json:
            return json.dumps(char)[1:-1]
        return char


def _find_escapes(source: str) -> Iterator[_Escape]:
    """Find the escapes of free text. A plus stands for a space only in a query parameter."""
    parameters: Iterator[re.Match[str]] = iter(())
    if "+" in source:
        parameters = _QUERY_PARAMETER.compiled.finditer(source)
    parameter = next(parameters, None)
    for match in _ESCAPE_OR_PLUS.compiled.finditer(source):
        while parameter and parameter.end() <= match.start():
            parameter = next(parameters, None)
        if match[0] != "+" or (parameter and parameter.start() < match.start()):
            yield _Escape(match.start(), match[0])


def _decode_escape(spelling: str) -> str:
    if spelling[0] == "\\":
        return str(json.loads(f'"{spelling}"'))
    if spelling[0] == "%":
        return bytes.fromhex(spelling.replace("%", "")).decode(errors="replace")[0]
    if spelling in _NAMED_ESCAPES:
        return _NAMED_ESCAPES[spelling]
    if spelling.startswith(("&#x", "&#X")):
        return chr(int(spelling[3:-1], 16))
    return chr(int(spelling[2:-1]))


def _scan_number(number: str, rules: Rules, label: str) -> Iterator[Edit]:
    edited = apply(number, rules.in_text(number, label))
    if edited == number:
        return
    if not _JSON_NUMBER.compiled.fullmatch(edited):
        edited = f'"{edited}"'
    yield Edit(0, len(number), edited)


def _is_json(text: str) -> bool:
    text = text.lstrip("\ufeff \t\r\n")
    if not text.startswith(("{", "[", '"')):
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
