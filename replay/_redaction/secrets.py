"""The redaction of credentials from traffic and from text.

`Redactor` is the entry point. A credential is recognised in four ways:

- by the name in front of it (`secret_fields.py`);
- by its format (`key_patterns.py`);
- by a regex in the `redact_text` setting;
- by having been seen before, in one of those ways or in the environment (`SeenSecrets`).

`secret_variables.py` then decides what replaces it.
"""

import binascii
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from replay._interaction.messages import Interaction, Request, Response
from replay._providers import registry
from replay._redaction.clean_cache import CleanCache
from replay._redaction.key_patterns import find_known_keys, may_hold_known_key
from replay._redaction.placeholders import ANY_MARKER
from replay._redaction.rewriter import Place, Rewriter
from replay._redaction.scanner import (
    MARKER,
    Edit,
    ScanPosition,
    Span,
    compile_pattern,
    may_hide_words,
    merged,
)
from replay._redaction.secret_fields import FreeTextSecrets, SecretFields
from replay._redaction.secret_names import Secrecy, SecretNames
from replay._redaction.secret_variables import Found, SecretTable
from replay._regex import Regex
from replay._settings import Settings

_T = TypeVar("_T")

# A shorter secret may also be a word: the key `test` must not be cut out of "latest".
_MIN_SEEN_LENGTH = 16
_BLOCK_SIZE = 8
_MOST_UNSUSPECTED = 10_000
_SECRET_VARIABLES = ("_API_KEY", "_ACCESS_KEY", "_SECRET_KEY", "_TOKEN", "_SECRET", "_PASSWORD")

_TO_URL_SAFE_BASE64 = str.maketrans("+/", "-_")
_BASE64_RUN = Regex(r"[A-Za-z0-9]{0,64}={0,2}")
_ESCAPE = Regex(r"%(?:25)*[0-9A-Fa-f]{2}|\\(?:u[0-9A-Fa-f]{4}|[bfnrt])")

# What stands before a value: its name (group 2), which a URL opens with group 1.
_NAME_BEFORE = Regex(r"""([?&]?)([\w.-]++)[\\"'\s]*+[:=>][\\"'\s]*+\Z""")
_LONGEST_NAME = 60


class Redactor:
    """A remover of credentials, which remembers the long ones that it has seen.

    A value that needs no change comes back as the same object. Threads may share a redactor.
    """

    def __init__(
        self,
        names: Iterable[str] = (),
        patterns: Iterable[str] = (),
        not_secret: Sequence[str] = (),
    ) -> None:
        """The arguments are the settings `redact`, `redact_text` and `not_secret`."""
        self._table = SecretTable(not_secret)
        rules = CredentialRules(names, patterns, not_secret, self._table, self._place)
        self._rewriter: Rewriter = Rewriter(rules, rules.clean)

    def _place(self) -> Place:
        return self._rewriter.place

    @property
    def numbered(self) -> list[str]:
        """The name in front of each secret that `with_variables` has given a new number."""
        return list(self._table.names.values())

    def with_variables(
        self,
        interactions: Sequence[Interaction],
        known: Mapping[str, str] | None = None,
        taken: Iterable[str] = (),
    ) -> list[Interaction]:
        """Redact a recording, with a numbered stand-in for each secret that is a variable.

        Where the traffic comes in part from a cassette, `taken` are that cassette's stand-ins, and
        `known` has the values that they stood for in this run.
        """
        with self._rewriter.lock:
            self._table.start_numbering(known or {}, taken)
            self._rewriter.forget()
            try:
                return self._table.in_order(self._rewriter.interactions(interactions))
            finally:
                self._table.is_numbering = False
                self._rewriter.forget()

    def learn(self, interactions: Iterable[Interaction]) -> None:
        """Remember the long secrets in this traffic, to remove them wherever else they appear."""
        self._rewriter.learn(interactions)

    def interactions(self, interactions: Sequence[Interaction]) -> list[Interaction]:
        """Learn the secrets of all the interactions, then redact each one."""
        return self._rewriter.interactions(interactions)

    def request(self, request: Request) -> Request:
        """Learn a request's secrets, then redact the request."""
        return self._rewriter.request(request)

    def text(self, text: str) -> str:
        """Redact any text: a string in a body, a URL, a line of a message."""
        return self._rewriter.text(text)

    def value(self, value: Any) -> Any:
        """Redact a JSON-like value. If any of it changes, all comes back as JSON's types."""
        return self._rewriter.value(value)


def redactor_for(settings: Settings) -> Redactor:
    """Make a redactor with the names and patterns that the settings list."""
    return Redactor(settings.redact, settings.redact_text, settings.not_secret)


def find_credentials(interactions: Sequence[Interaction], redactor: Redactor) -> list[str]:
    """List the places that still hold a credential, without quoting any credential."""
    pairs = zip(interactions, redactor.interactions(interactions), strict=True)
    return [
        f"interaction {number}, {redactor.text(place)}"
        for number, (old, new) in enumerate(pairs, 1)
        if new is not old
        for place in dict.fromkeys(_changed_places(old, new))
    ]


class CredentialRules:
    """The scanner's `Rules` for credentials. Every edit puts a stand-in in a secret's place."""

    def __init__(
        self,
        names: Iterable[str],
        patterns: Iterable[str],
        not_secret: Iterable[str],
        table: SecretTable,
        place: Callable[[], Place],
    ) -> None:
        self._names = SecretNames(names, not_secret)
        self._table = table
        self._place = place
        # What the finders have asked to remember, until it is known which of it is secret.
        self._proposed: list[str] = []
        self._patterns = [compile_pattern(pattern, "redact_text") for pattern in patterns]
        self._fields = SecretFields(self._names, self._proposed.append)
        self._free_text = FreeTextSecrets(self._names, self._fields)
        self.clean = CleanCache(self._count_remembered)
        # Short texts without a name or a key. The names of fields come again and again.
        self._unsuspected: set[str] = set()

    @cached_property
    def _seen(self) -> "SeenSecrets":
        seen = SeenSecrets()
        for name in list(os.environ):
            if name.upper().endswith(_SECRET_VARIABLES):
                seen.add(os.environ.get(name, "").strip())
        return seen

    @property
    def learned(self) -> int:
        return len(self._seen) + self._table.learned

    def _count_remembered(self) -> int:
        return len(self._seen) + len(self._table.copies)

    def may_match(self, text: str) -> bool:
        ascii_text = _as_ascii(text)
        if text not in self._unsuspected:
            if self._may_hold_new_secret(text, ascii_text):
                return True
            if len(text) <= _LONGEST_NAME and len(self._unsuspected) < _MOST_UNSUSPECTED:
                self._unsuspected.add(text)
        return self._table.copies.may_be_in(text) or self._seen.may_be_in(text, ascii_text)

    def _may_hold_new_secret(self, text: str, ascii_text: bytes) -> bool:
        if self._patterns or self._names.may_be_in(text) or may_hide_words(text):
            return True
        if "@" in text and "://" in text:  # A URL may hold a user and a password.
            return True
        return may_hold_known_key(text, ascii_text)

    def may_match_seen(self, text: str) -> bool:
        if self._table.copies.may_be_in(text):
            return True
        return self._seen.may_be_in(text, _as_ascii(text)) or may_hide_words(text)

    def owns_field(self, name: str) -> bool:
        return bool(self._names.secrecy(name, "field"))

    def in_text(self, text: str, label: str) -> list[Edit]:
        named = self._judged(text, self._free_text.edits(text), label)
        copies = self._sighted(self._table.copies.find(text))
        copied = [Edit(*span) for span in copies if not self._table.is_spared(text[slice(*span)])]
        return self._with_stand_ins(text, [*named, *self._unnamed(text), *copied], label)

    def in_binary(self, text: str) -> list[Edit]:
        # A stand-in in binary data cannot be read back, so it is no variable.
        return [edit for edit in self._unnamed(text) if not _is_replaced(text, edit)]

    def in_field(self, name: str, text: str, at: int) -> list[Edit]:
        edits = self._judged(text, self._fields.in_field(name, text, at), name)
        return self._with_stand_ins(text, edits, name)

    def in_named(self, name: str, value: str, place: ScanPosition) -> list[Edit]:
        edits = self._judged(value, self._fields.in_value(name, value, place), name)
        return self._with_stand_ins(value, edits, name)

    def _sighted(self, found: Iterable[_T]) -> Iterator[_T]:
        """Pass on what a finder sees, and count it. What every finder sees must come this way."""
        for each in found:
            self.clean.sightings += 1
            yield each

    def _unnamed(self, text: str) -> list[Edit]:
        """Find the secrets that need no name: known shapes, `redact_text`, and long repeats."""
        spans = self._sighted((*find_known_keys(text), *self._find_listed_patterns(text)))
        edits = [Edit(*span) for span in spans]
        for edit in edits:
            self._fields.learn(text[edit.start : edit.end])
        self._remember_proposed()
        repeats = self._sighted(self._seen.find(text))
        return edits + [Edit(*at) for at in repeats if not self._table.is_spared(text[slice(*at)])]

    def _judged(self, text: str, found: Iterable[Edit], label: str) -> list[Edit]:
        """Keep those of the values found by their names that are secrets, and remember them."""
        edits = [edit for edit in self._sighted(found) if self._is_secret(text, edit, label)]
        if edits:
            self._remember_proposed()
        self._proposed.clear()
        return edits

    def _is_secret(self, text: str, edit: Edit, label: str) -> bool:
        if _is_replaced(text, edit):
            return False
        place = self._place()
        value = text[edit.start : edit.end]
        if place.is_credential_header:
            for presented in (value, *self._proposed):
                self._table.note_presented(presented)
            return True
        if place.prompt and (place.prompt.is_websocket or registry.provider_of(place.prompt)):
            is_listed = (
                self._names.secrecy(_found(text, edit, label).name, "field") is Secrecy.LISTED
            )
            if not (is_listed or any(find_known_keys(value)) or any(self._seen.find(value))):
                self._table.spare_if_made_up(value, place.prompt)
        return not self._table.is_spared(value)

    def _remember_proposed(self) -> None:
        for secret in self._proposed:
            if not self._table.is_spared(secret):
                self._seen.add(secret)
        self._proposed.clear()

    def _with_stand_ins(self, text: str, edits: list[Edit], label: str) -> list[Edit]:
        if not edits:
            return edits
        replaced = []
        place = self._place()
        for edit in merged(edit for edit in edits if not _is_replaced(text, edit)):
            found = _found(text, edit, place.header or label)
            if place.is_credential_header:
                found = found._replace(name=place.header)
            self._table.keep(found)
            stand_in = self._table.stand_in(found, place)
            replaced.append(edit._replace(text=edit.text.replace(MARKER, stand_in)))
        return replaced

    def _find_listed_patterns(self, text: str) -> Iterator[Span]:
        """Find the matches of `redact_text`.

        A match that cuts into a marker takes the whole marker, so a second pass changes nothing.
        """
        for pattern in self._patterns:
            for match in pattern.finditer(text):
                if match[0]:
                    start, _ = _marker_around(text, match.start())
                    _, end = _marker_around(text, match.end())
                    yield start, end


class SeenSecrets:
    """The secrets found so far, to be recognised in any other place.

    A search costs the same however many secrets there are. The text is read in blocks of 8
    characters. Wherever a secret stands, its last 15 characters cover one whole block, so only
    the 8 blocks that those characters can make are indexed.
    """

    def __init__(self) -> None:
        self._secrets: set[str] = set()
        # For a block: each spelling, how far into it the block starts, and whether it is base64.
        self._index: dict[int, list[tuple[str, int, bool]]] = {}
        # Whether some secret has a character that JSON or a query would escape.
        self._any_escapable = False

    def __len__(self) -> int:
        return len(self._secrets)

    def add(self, secret: str) -> None:
        """Remember a secret, unless it is too short to be told from a word."""
        if len(secret) < _MIN_SEEN_LENGTH or secret in self._secrets or MARKER in secret:
            return
        self._secrets.add(secret)
        if not secret.isascii() or not secret.isprintable() or {'"', "\\", " "} & set(secret):
            self._any_escapable = True
        for spelling, is_base64 in _spellings(secret).items():
            tail = _as_ascii(spelling[-(2 * _BLOCK_SIZE - 1) :])
            for shift in range(_BLOCK_SIZE):
                [block] = _blocks(tail[shift : shift + _BLOCK_SIZE])
                offset = len(spelling) - len(tail) + shift
                self._index.setdefault(block, []).append((spelling, offset, is_base64))

    def may_be_in(self, text: str, ascii_text: bytes) -> bool:
        """Take a cheap look for a remembered secret."""
        if self._any_escapable and ("\\" in text or "+" in text):
            return True
        return bool(self._index) and not self._index.keys().isdisjoint(_blocks(ascii_text))

    def find(self, text: str) -> Iterator[Span]:
        """Find every remembered secret in `text`, plain or in base64."""
        blocks = _blocks(_as_ascii(text))
        if self._index.keys().isdisjoint(blocks):
            return
        for number, block in enumerate(blocks):
            for spelling, offset, is_base64 in self._index.get(block, ()):
                start = number * _BLOCK_SIZE - offset
                if start < 0 or not text.startswith(spelling, start):
                    continue
                end = start + len(spelling)
                if is_base64:
                    start, end = _widen_base64(text, start, end)
                yield start, end


def _as_ascii(text: str) -> bytes:
    """Encode with one byte for each character, so that offsets stay the same."""
    return text.encode("ascii", "replace")


def _blocks(data: bytes) -> memoryview:
    """View each whole block of `data` as one integer."""
    return memoryview(data)[: len(data) - len(data) % _BLOCK_SIZE].cast("Q")


def _spellings(secret: str) -> dict[str, bool]:
    """List the spellings of a secret that no unescaping reveals, and whether each is base64."""
    data = secret.encode(errors="replace")
    spellings = {}
    # Base64 encodes three bytes at a time, so a secret has three spellings, by the number of
    # bytes before it. Only the characters that depend on the secret alone are kept.
    for leading_bytes, start in enumerate((0, 2, 3)):
        encoded = binascii.b2a_base64(bytes(leading_bytes) + data).decode()
        end = (leading_bytes + len(data)) * 4 // 3
        spelling = encoded[start:end]
        spellings[spelling] = True
        spellings[spelling.translate(_TO_URL_SAFE_BASE64)] = True
    spellings[secret] = False
    spellings[data.decode("latin-1")] = False  # Headers are read as Latin-1.
    spellings[secret.replace("+", " ")] = False  # A bare plus in a query is read as a space.
    return spellings


def _widen_base64(text: str, start: int, end: int) -> Span:
    """Take in the base64 beside a secret, which holds some of its bits and shifts with its size."""
    before = _BASE64_RUN.compiled.match(text[max(start - 64, 0) : start][::-1])
    after = _BASE64_RUN.compiled.match(text, end)
    assert before and after
    first = start - len(before[0].rstrip("="))
    # The end of an escape, such as the 20 of %20, looks like base64 but must stay.
    if first and (escape := _ESCAPE.compiled.match(text, first - 1, start)):
        first = escape.end()
    return first, after.end()


def _found(text: str, edit: Edit, label: str) -> Found:
    """Describe the secret that an edit replaces. `label` names the whole of `text`, if anything."""
    value = text[edit.start : edit.end]
    before = _NAME_BEFORE.compiled.search(text, max(edit.start - _LONGEST_NAME, 0), edit.start)
    if before:
        return Found(value, before[2], in_query=bool(before[1]) or before.start() == 0)
    return Found(value, label)


def _is_replaced(text: str, edit: Edit) -> bool:
    """Whether an edit lies within a marker or a placeholder, or has only quotes around one."""
    if _marker_around(text, edit.start + 1)[1] >= max(edit.end, edit.start + 2):
        return True
    return bool(ANY_MARKER.compiled.fullmatch(text[edit.start : edit.end].strip("\"'")))


def _marker_around(text: str, at: int) -> Span:
    """The span of the marker that the offset `at` cuts, or else the empty span at `at`."""
    window = max(at - _LONGEST_NAME, 0), at + _LONGEST_NAME
    for marker in ANY_MARKER.compiled.finditer(text, *window):
        if marker.start() < at < marker.end():
            return marker.span()
    return at, at


def _changed_places(old: Interaction, new: Interaction) -> Iterator[str]:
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
