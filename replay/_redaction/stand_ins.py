"""The replacement of personal data with stand-ins, in traffic and in text.

A stand-in is a made-up value with the kind and layout of the real one, so an agent can still parse
and validate it at replay. It is derived from the real value with a keyed hash, so a value gets the
same stand-in in every capture made with that key. Any change to the seeds, or to the order in
which random bytes are drawn, would break that promise for the captures that users already have.
"""

import hmac
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from string import ascii_lowercase, digits
from typing import Any

from replay._interaction.messages import Interaction
from replay._redaction import personal_fields
from replay._redaction.known_values import KnownValues
from replay._redaction.personal_data import (
    SUBSCRIBER_DIGITS,
    CardFinder,
    CustomFinder,
    Pattern,
    PhoneFinder,
    find_emails,
    find_ibans,
    iban_check_digits,
    normalize,
    passes_luhn,
)
from replay._redaction.personal_fields import Personal
from replay._redaction.phrases import without_placeholders
from replay._redaction.rewriter import Rewriter
from replay._redaction.scanner import Edit, ScanPosition, apply, has_escapes, may_hide_words
from replay._regex import Regex

# Agents say "ending in 1111", and at replay they work that out from the stand-in.
_KEPT_DIGITS = 4
_MAX_ATTEMPTS = 100
# A stand-in that turns up again is left alone, unless it is so short that a real value may equal
# it by chance.
_MIN_UNMISTAKABLE_LENGTH = 8

# Every phone number, card number and IBAN has seven digits close together.
_SEVEN_DIGITS = Regex(r"[0-9](?:[\s+.()/_\u2010-\u2013-]{0,3}+[0-9]){6}")
# An embedding has thousands of these, so they are ruled out early.
_FRACTION = Regex(r"-?[0-9]\.[0-9]++(?:e-?[0-9]++)?")


class StandIns:
    """A replacer of personal data. A value that needs no change comes back as the same object."""

    def __init__(self, patterns: Sequence[Pattern] = (), *, key: bytes) -> None:
        """`patterns` is the recorder's `personal`. The same key gives the same stand-ins."""
        self._rules = _PersonalDataRules(patterns, key)
        self._rewriter = Rewriter(self._rules)

    @property
    def kinds(self) -> Mapping[str, str]:
        """Each spelling of each stand-in given out so far, with its kind."""
        return self._rules.kinds

    @property
    def known(self) -> list[Personal]:
        """The names, addresses and such that were added, or found under their field's name."""
        return list(self._rules.known.values)

    def add(self, values: Iterable[Personal]) -> None:
        """Replace these values too, wherever they stand."""
        self._rules.add(values)

    def interactions(self, interactions: Sequence[Interaction]) -> list[Interaction]:
        """Replace the personal data in every part of the interactions."""
        return self._rewriter.interactions(interactions)

    def capture(
        self, interactions: Sequence[Interaction], metadata: Mapping[str, Any]
    ) -> tuple[list[Interaction], dict[str, Any]]:
        """Replace the personal data in a capture's traffic and metadata, which teach each other."""
        self.value(list(metadata.values()))
        while True:
            traffic = self.interactions(interactions)
            learned = self._rules.learned
            # In a list, since a pattern could take a bare `null` or `true` for text.
            values = self.value(list(metadata.values()))
            if learned == self._rules.learned:
                return traffic, dict(zip(metadata, values, strict=True))

    def text(self, text: str) -> str:
        """Replace the personal data in a text."""
        return self._rewriter.text(text)

    def value(self, value: Any) -> Any:
        """Replace the personal data in a JSON-like value. A changed one has only JSON's types."""
        return self._rewriter.value(value)


class _PersonalDataRules:
    """The scanner's `Rules` for personal data. Every edit puts a stand-in in a value's place."""

    def __init__(self, patterns: Sequence[Pattern], key: bytes) -> None:
        self.kinds: dict[str, str] = {}
        self._custom = CustomFinder(patterns)
        self._phones = PhoneFinder()
        self._cards = CardFinder()
        self._generator = StandInGenerator(key)
        self.known = KnownValues(
            self._generator.random_bytes,
            lambda code: self._generator.stand_in(code, "custom"),
            self.kinds,
        )
        self._read_json: set[str] = set()

    @property
    def learned(self) -> int:
        finders = (self._phones, self._cards, self._custom, self.known)
        return sum(finder.learned for finder in finders)

    def add(self, values: Iterable[Personal]) -> None:
        for personal in values:
            is_phone = personal.kind == "phone"
            if is_phone and list(self._phones.find(personal.value, "phone")):
                continue
            # A value of a kind with a shape gets that kind's stand-in, which is a valid one.
            whole = (0, len(personal.value))
            if all((start, end) != whole for start, end, _ in self._shaped(personal.value, "")):
                self.known.add(personal)

    def may_match(self, text: str) -> bool:
        if self._custom or self.known.learned or personal_fields.may_hold_fields(text):
            return True
        if "@" in text or "\\u" in text or may_hide_words(text):
            return True
        return bool(_SEVEN_DIGITS.compiled.search(text))

    def may_match_seen(self, text: str) -> bool:
        return self.may_match(text)

    def owns_field(self, name: str) -> bool:
        return False

    def in_text(self, text: str, label: str) -> Iterator[Edit]:
        # Wait for the unescaped layer. In this one, the 20 of %20 would pass for part of a value.
        if has_escapes(text):
            return
        if personal_fields.may_hold_fields(text):
            self.add(personal_fields.in_text(text))
        found = [(*span, "custom") for span in self._custom.find(text)]
        if self._custom or self.known.learned:
            self.known.avoid_words_of(text)
        found += self._shaped(text, label)
        edits = list(self._edits(text, found))
        yield from edits
        yield from self._known_edits(text, label, edits)

    def _shaped(self, text: str, label: str) -> list[tuple[int, int, str]]:
        """Find the values that their shape gives away, as spans with their kinds."""
        found = [(*span, "email") for span in find_emails(text)]
        if _SEVEN_DIGITS.compiled.search(text) and not _FRACTION.compiled.fullmatch(text):
            found += [(*span, "iban") for span in find_ibans(text)]
            found += [(*span, "card") for span in self._cards.find(text, label)]
            found += [(*span, "phone") for span in self._phones.find(text, label)]
        return found

    def _known_edits(self, text: str, label: str, taken: list[Edit]) -> Iterator[Edit]:
        """Find the known values outside the edits in `taken`, as a name is in its e-mail."""
        if not self.known.learned:
            return
        rest = apply(text, (Edit(start, end, "\0" * (end - start)) for start, end, _ in taken))
        is_named = personal_fields.kind_of_field(label) is not None
        for edit, kind in self.known.find(rest, label, is_named=is_named):
            self.known.register(edit.text, kind)
            yield edit

    def in_binary(self, text: str) -> Iterable[Edit]:
        return ()  # A stand-in of another length would break the format around it.

    def in_field(self, name: str, text: str, at: int) -> Iterable[Edit]:
        # A field's neighbours tell what it is, so the whole text is read at its first field.
        if text not in self._read_json:
            self._read_json.add(text)
            with suppress(ValueError, RecursionError):
                self.add(personal_fields.in_json(json.loads(text.lstrip("\ufeff"))))
        return ()

    def in_named(self, name: str, value: str, place: ScanPosition) -> Iterable[Edit]:
        if place != "query":
            return ()
        self.add(personal_fields.in_json({name: value}))
        if value[:1].isdigit() or personal_fields.kind_of_field(name):
            return self.in_text(value, name)
        return ()

    def _edits(self, text: str, found: list[tuple[int, int, str]]) -> Iterator[Edit]:
        """Turn spans with their kinds into disjoint edits. The earliest, then longest, wins."""
        covered_until = 0
        visible = ""
        for start, end, kind in sorted(found, key=lambda span: (span[0], -span[1])):
            if end <= covered_until:
                continue
            if start < covered_until:  # The part that the last value left is still personal.
                start = covered_until
                kind = "custom"
            covered_until = end
            value = text[start:end]
            if value in self.kinds and len(value) >= _MIN_UNMISTAKABLE_LENGTH:
                continue
            if kind != "custom":
                yield self._edit(start, value, kind)
                continue
            # The value may overlap a redacted secret, whose marker must stay whole.
            visible = visible or without_placeholders(text)
            for piece in visible[start:end].split("\0"):
                yield from self._custom_edit(start, piece)
                start += len(piece) + 1

    def _custom_edit(self, start: int, value: str) -> Iterator[Edit]:
        if stand_in := self.known.plausible(value):
            self.kinds[stand_in] = "custom"
            yield Edit(start, start + len(value), stand_in)
        elif any(map(str.isalnum, value)):
            yield self._edit(start, value, "custom", self._custom.literal_prefix(value))

    def _edit(self, start: int, value: str, kind: str, prefix: str = "") -> Edit:
        stand_in = prefix + self._generator.stand_in(value[len(prefix) :], kind)
        self.kinds[stand_in] = kind
        return Edit(start, start + len(value), stand_in)


class StandInGenerator:
    """The source of the stand-ins for one key.

    A value's core is its letters and digits in lower case. Only the core is replaced, so the
    spellings of one value get spellings of one stand-in. Two cores never share a stand-in.
    """

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._cores: dict[tuple[str, str], str] = {}  # By kind and real core.
        self._used: set[tuple[str, str]] = set()

    def stand_in(self, value: str, kind: str) -> str:
        """Return the stand-in for `value`, with the same punctuation and case."""
        if kind == "email":
            return self._replace_core(value.lower(), kind)
        if kind == "phone":
            characters = normalize(value, kind)[-SUBSCRIBER_DIGITS:]
        else:
            characters = "".join(filter(str.isalnum, value))
        # The lower case of a few letters, such as İ, is two characters long.
        core = "".join(char.lower()[0] for char in characters)
        return _spell_like(value, self._replace_core(core, kind))

    def _replace_core(self, real: str, kind: str) -> str:
        if (kind, real) not in self._cores:
            invented = real
            for attempt in range(_MAX_ATTEMPTS):
                invented = _invent(real, kind, self.random_bytes(f"{kind} {attempt} {real}"))
                if invented != real and (kind, invented) not in self._used:
                    break
            self._cores[kind, real] = invented
            self._used.add((kind, invented))
        return self._cores[kind, real]

    def random_bytes(self, seed: str) -> Iterator[int]:
        """Yield an endless stream of bytes that depends only on the key and the seed."""
        secret = hmac.digest(self._key, seed.encode(errors="replace"), "sha256")
        for block in count():
            yield from hmac.digest(secret, block.to_bytes(8), "sha256")


def _invent(real: str, kind: str, random: Iterator[int]) -> str:
    """Make up a core that is valid for its kind."""
    if kind == "email":  # The domain is reserved, so mail from a live run reaches nobody.
        return _scramble("a" * 10, random) + "@example.com"
    if kind == "phone":  # No exchange in North America starts with 0 or 1.
        return digits[2 + next(random) % 8] + _scramble(real[1:], random)
    if kind == "card":  # The first four digits tell the brand. One more is chosen to pass Luhn.
        start = real[:4] + _scramble(real[5:-_KEPT_DIGITS], random)
        end = real[-_KEPT_DIGITS:]
        return next(filter(passes_luhn, (start + digit + end for digit in digits)))
    if kind == "iban":
        country = real[:2]
        account = _scramble(real[4:-_KEPT_DIGITS], random) + real[-_KEPT_DIGITS:]
        return country + iban_check_digits(country, account) + account
    invented = _scramble(real, random)
    if invented.startswith("0"):  # A JSON number cannot start with a zero.
        return digits[1 + next(random) % 9] + invented[1:]
    return invented


def _scramble(text: str, random: Iterator[int]) -> str:
    """Replace each digit with a random digit, and every other character with a random letter."""
    alphabets = (digits if char.isdecimal() else ascii_lowercase for char in text)
    return "".join(alphabet[next(random) % len(alphabet)] for alphabet in alphabets)


def _spell_like(value: str, core: str) -> str:
    """Put `core` in place of the last letters and digits of `value`, in their case."""
    chars = list(value)
    offsets = [at for at, char in enumerate(value) if char.isalnum()]
    for at, char in zip(reversed(offsets), reversed(core), strict=False):
        chars[at] = char.upper() if value[at].isupper() else char
    return "".join(chars)
