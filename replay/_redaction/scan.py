"""Looks through a text's layers of JSON and escapes, and asks the rules about each.

A body, a string inside a body and a line of a message all pass through `scan`. So a tool's result
is changed in the same way in the world lane as where the agent quotes it to the model, and the
changed cassette still replays.
"""

import json
from collections.abc import Container, Iterable, Iterator
from typing import Literal, Protocol

from replay._redaction.edits import Edit, apply, merged, shifted
from replay._redaction.escapes import Unescaped
from replay._redaction.regexes import Regex

Place = Literal["header", "query", "field"]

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

    def in_named(self, name: str, value: str, place: Place) -> Iterable[Edit]:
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
