"""The rules for credentials: by name, by shape, by the user's patterns, and from memory."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from replay._errors import ReplayError
from replay._redaction import shapes
from replay._redaction.edits import MARKER, Edit
from replay._redaction.escapes import may_hide_words
from replay._redaction.known import KnownSecrets, as_ascii
from replay._redaction.named import NamedSecrets
from replay._redaction.names import Names
from replay._redaction.prose import Prose
from replay._redaction.scan import Place

_SECRET_VARIABLES = ("_API_KEY", "_ACCESS_KEY", "_SECRET_KEY", "_TOKEN", "_SECRET", "_PASSWORD")


class Credentials:
    def __init__(self, names: Iterable[str], patterns: Iterable[str]) -> None:
        self.names = Names(names)
        self._patterns = [compile_pattern(pattern, "redact_text") for pattern in patterns]
        self._named = NamedSecrets(self.names, lambda secret: self._known.add(secret))
        self._prose = Prose(self.names, self._named)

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
        return shapes.may_be_in(text, ascii_text) or self._known.may_be_in(text, ascii_text)

    def recalls(self, text: str) -> bool:
        return self._known.may_be_in(text, as_ascii(text)) or may_hide_words(text)

    def claims(self, name: str) -> bool:
        return bool(self.names.secrecy(name, "field"))

    def in_text(self, text: str, label: str) -> Iterator[Edit]:
        yield from self._prose.edits(text)
        yield from self.in_binary(text)

    def in_binary(self, text: str) -> Iterator[Edit]:
        for start, end in (*shapes.find(text), *self._matches(text)):
            self._named.learn(text[start:end])
            yield Edit(start, end)
        yield from (Edit(start, end) for start, end in self._known.find(text))

    def in_field(self, name: str, text: str, at: int) -> Iterator[Edit]:
        return self._named.in_field(name, text, at)

    def in_named(self, name: str, value: str, place: Place) -> Iterator[Edit]:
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
