"""Removes credentials from traffic and from text."""

import binascii
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from replay._errors import ReplayError
from replay._interaction.messages import Interaction, Request, Response
from replay._redaction.key_patterns import (
    find_known_keys,
    may_be_in,
)
from replay._redaction.rewriter import Rewriter
from replay._redaction.scanner import MARKER, Edit, Regex, ScanPosition, may_hide_words
from replay._redaction.secret_fields import FreeTextSecrets, Names, SecretFields
from replay._settings import Settings

# Secrets found in one place, to be recognised in any other.


# A shorter one may be a word: the key `test` must not eat "latest".
MIN_LENGTH = 16

_BLOCK = 8
_URL_SAFE = str.maketrans("+/", "-_")
_BASE64_REST = Regex(r"[A-Za-z0-9]{0,64}={0,2}")
_ESCAPE = Regex(r"%(?:25)*[0-9A-Fa-f]{2}|\\(?:u[0-9A-Fa-f]{4}|[bfnrt])")


class KnownSecrets:
    """A search costs the same however many secrets there are.

    The text is read in blocks of 8 characters. Wherever a secret stands, its last 15 characters
    cover one whole block, so the 8 blocks that they can make are all that is looked up.
    """

    def __init__(self) -> None:
        self._secrets: set[str] = set()
        # For a block: each spelling, how far into it the block starts, and whether it is base64.
        self._blocks: dict[int, list[tuple[str, int, bool]]] = {}
        self._any_escapable = False

    def __len__(self) -> int:
        return len(self._secrets)

    def add(self, secret: str) -> None:
        if len(secret) < MIN_LENGTH or secret in self._secrets or MARKER in secret:
            return
        self._secrets.add(secret)
        plain = secret.isascii() and secret.isprintable() and not {'"', "\\", " "} & set(secret)
        self._any_escapable |= not plain
        for spelling, is_base64 in _spellings(secret).items():
            tail = as_ascii(spelling[1 - 2 * _BLOCK :])
            for shift in range(_BLOCK):
                [block] = _blocks(tail[shift : shift + _BLOCK])
                offset = len(spelling) - len(tail) + shift
                self._blocks.setdefault(block, []).append((spelling, offset, is_base64))

    def may_be_in(self, text: str, ascii_text: bytes) -> bool:
        if self._any_escapable and ("\\" in text or "+" in text):
            return True
        return bool(self._blocks) and not self._blocks.keys().isdisjoint(_blocks(ascii_text))

    def find(self, text: str) -> Iterator[tuple[int, int]]:
        blocks = _blocks(as_ascii(text))
        if self._blocks.keys().isdisjoint(blocks):
            return
        for number, block in enumerate(blocks):
            for spelling, offset, is_base64 in self._blocks.get(block, ()):
                start = number * _BLOCK - offset
                if start >= 0 and text.startswith(spelling, start):
                    end = start + len(spelling)
                    yield _widened(text, start, end) if is_base64 else (start, end)


def as_ascii(text: str) -> bytes:
    """One byte for each character."""
    return text.encode("ascii", "replace")


def _blocks(data: bytes) -> memoryview:
    return memoryview(data)[: len(data) - len(data) % _BLOCK].cast("Q")


def _spellings(secret: str) -> dict[str, bool]:
    """Those that undoing a text's escapes does not reveal."""
    data = secret.encode(errors="replace")
    spellings = {}
    for lead in range(3):  # Base64 has three spellings, by where in the data the secret starts.
        encoded = binascii.b2a_base64(bytes(lead) + data).decode()
        own = encoded[(0, 2, 3)[lead] : (lead + len(data)) * 4 // 3]
        spellings[own] = spellings[own.translate(_URL_SAFE)] = True
    # Headers are read as Latin-1, and a plus that a query left bare is read as a space.
    return spellings | dict.fromkeys(
        (secret, data.decode("latin-1"), secret.replace("+", " ")), False
    )


def _widened(text: str, start: int, end: int) -> tuple[int, int]:
    """The base64 beside a secret holds some of its bits, and shifts with its length."""
    before = _BASE64_REST.compiled.match(text[max(start - 64, 0) : start][::-1])
    after = _BASE64_REST.compiled.match(text, end)
    assert before and after
    first = start - len(before[0].rstrip("="))
    escape = first and _ESCAPE.compiled.match(text, first - 1, start)
    return escape.end() if escape else first, after.end()


# The rules for credentials: by name, by shape, by the user's patterns, and from memory.


_SECRET_VARIABLES = ("_API_KEY", "_ACCESS_KEY", "_SECRET_KEY", "_TOKEN", "_SECRET", "_PASSWORD")


class Credentials:
    def __init__(self, names: Iterable[str], patterns: Iterable[str]) -> None:
        self.names = Names(names)
        self._patterns = [compile_pattern(pattern, "redact_text") for pattern in patterns]
        self._named = SecretFields(self.names, lambda secret: self._known.add(secret))
        self._prose = FreeTextSecrets(self.names, self._named)

    @cached_property
    def _known(self) -> KnownSecrets:
        known = KnownSecrets()
        for name in list(os.environ):
            if name.upper().endswith(_SECRET_VARIABLES):
                known.add(os.environ.get(name, "").strip())
        return known

    @property
    def learned(self) -> int:
        return len(self._known)

    def suspects(self, text: str) -> bool:
        if self._patterns or self.names.may_be_in(text) or may_hide_words(text):
            return True
        if "@" in text and "://" in text:
            return True
        ascii_text = as_ascii(text)
        return may_be_in(text, ascii_text) or self._known.may_be_in(text, ascii_text)

    def recalls(self, text: str) -> bool:
        return self._known.may_be_in(text, as_ascii(text)) or may_hide_words(text)

    def claims(self, name: str) -> bool:
        return bool(self.names.secrecy(name, "field"))

    def in_text(self, text: str, label: str) -> Iterator[Edit]:
        yield from self._prose.edits(text)
        yield from self.in_binary(text)

    def in_binary(self, text: str) -> Iterator[Edit]:
        for start, end in (*find_known_keys(text), *self._matches(text)):
            self._named.learn(text[start:end])
            yield Edit(start, end)
        yield from (Edit(start, end) for start, end in self._known.find(text))

    def in_field(self, name: str, text: str, at: int) -> Iterator[Edit]:
        return self._named.in_field(name, text, at)

    def in_named(self, name: str, value: str, place: ScanPosition) -> Iterator[Edit]:
        return self._named.in_value(name, value, place)

    def _matches(self, text: str) -> Iterator[tuple[int, int]]:
        """A match that cuts into a marker takes all of it, so a second pass changes nothing."""
        for pattern in self._patterns:
            for found in pattern.finditer(text):
                if found[0]:
                    yield _whole(text, found.start(), 0), _whole(text, found.end(), len(MARKER))


def _whole(text: str, at: int, side: int) -> int:
    marker = text.find(MARKER, max(at - len(MARKER) + 1, 0), at + len(MARKER) - 1)
    return at if marker < 0 else marker + side


def compile_pattern(pattern: str | re.Pattern[str], setting: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise ReplayError(f"A pattern in `{setting}` is not a valid regex: {error}.") from None


class Redactor:
    """Whatever needs no change comes back as the very same object. Safe for several threads."""

    def __init__(self, names: Iterable[str] = (), patterns: Iterable[str] = ()) -> None:
        """`names` and `patterns` are the settings `redact` and `redact_text`."""
        self._rewriter = Rewriter(Credentials(names, patterns))

    def learn(self, interactions: Iterable[Interaction]) -> None:
        """Remember the long secrets in this traffic, to remove them wherever else they appear."""
        self._rewriter.learn(interactions)

    def interactions(self, interactions: Sequence[Interaction]) -> list[Interaction]:
        """Learn from all of them, then redact each."""
        return self._rewriter.interactions(interactions)

    def request(self, request: Request) -> Request:
        """Learn from it, then redact it."""
        return self._rewriter.request(request)

    def text(self, text: str) -> str:
        """Redact any text: a string in a body, a URL, a line of a message."""
        return self._rewriter.text(text)

    def value(self, value: Any) -> Any:
        """Redact a JSON-like value. If any of it changes, all comes back as JSON's types."""
        return self._rewriter.value(value)


def find_credentials(interactions: Sequence[Interaction], redactor: Redactor) -> list[str]:
    """The places that still hold a credential, counted from 1. Never the credential itself."""
    pairs = zip(interactions, redactor.interactions(interactions), strict=True)
    return [
        f"interaction {number}, {redactor.text(place)}"
        for number, (old, new) in enumerate(pairs, 1)
        if new is not old
        for place in dict.fromkeys(_changes(old, new))
    ]


def _changes(old: Interaction, new: Interaction) -> Iterator[str]:
    if old.request.url != new.request.url:
        yield "request URL"
    yield from _changed_headers("request", old.request, new.request)
    if old.request.content is not new.request.content:
        yield "request body"
    if old.response and new.response:
        if old.response.reason != new.response.reason:
            yield "response reason"
        yield from _changed_headers("response", old.response, new.response)
        if old.response.body != new.response.body:
            yield "response body"
    if old.error != new.error:
        yield "error message"
    if old.after is not new.after:
        yield "the writes before it"


def _changed_headers(side: str, old: Request | Response, new: Request | Response) -> Iterator[str]:
    for name, value in old.headers:
        if name != "content-length" and (name, value) not in new.headers:
            yield f"{side} header {name}"


def redactor_for(settings: Settings) -> Redactor:
    return Redactor(settings.redact, settings.redact_text)
