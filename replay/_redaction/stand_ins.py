"""The replacement of personal data with stand-ins, in traffic and in text.

A stand-in is a made-up value with the kind and layout of the real one, so an agent can still parse
and validate it at replay. It is derived from the real value with a keyed hash, so a value gets the
same stand-in in every capture made with that key. Any change to the seeds, or to the order in
which random bytes are drawn, would break that promise for the captures that users already have.
"""

import hmac
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from string import ascii_lowercase, digits
from typing import Any

from replay._interaction.messages import Interaction
from replay._redaction.personal_data import (
    SUBSCRIBER_DIGITS,
    CustomFinder,
    Pattern,
    PhoneFinder,
    find_cards,
    find_emails,
    find_ibans,
    iban_check_digits,
    normalize,
    passes_luhn,
)
from replay._redaction.rewriter import Rewriter
from replay._redaction.scanner import MARKER, Edit, Regex, ScanPosition, has_escapes, may_hide_words

# Agents say "ending in 1111", and at replay they work that out from the stand-in.
_KEPT_DIGITS = 4
_MAX_ATTEMPTS = 100
# A stand-in that turns up again is left alone, unless it is so short that a real value may equal
# it by chance.
_MIN_UNMISTAKABLE_LENGTH = 8

# Every phone number, card number and IBAN has seven digits close together.
_SEVEN_DIGITS = Regex(r"[0-9](?:[ \u00a0+.()/-]{0,3}+[0-9]){6}")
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

    def interactions(self, interactions: Sequence[Interaction]) -> list[Interaction]:
        """Replace the personal data in every part of the interactions."""
        return self._rewriter.interactions(interactions)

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
        self._generator = StandInGenerator(key)

    @property
    def learned(self) -> int:
        return self._phones.learned + self._custom.learned

    def may_match(self, text: str) -> bool:
        if self._custom or "@" in text or "\\u00" in text or may_hide_words(text):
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
        found = [(*span, "custom") for span in self._custom.find(text)]
        found += [(*span, "email") for span in find_emails(text)]
        if _SEVEN_DIGITS.compiled.search(text) and not _FRACTION.compiled.fullmatch(text):
            found += [(*span, "iban") for span in find_ibans(text)]
            found += [(*span, "card") for span in find_cards(text, label)]
            found += [(*span, "phone") for span in self._phones.find(text, label)]
        yield from self._edits(text, found)

    def in_binary(self, text: str) -> Iterable[Edit]:
        return ()  # A stand-in of another length would break the format around it.

    def in_field(self, name: str, text: str, at: int) -> Iterable[Edit]:
        return ()

    def in_named(self, name: str, value: str, place: ScanPosition) -> Iterable[Edit]:
        if place == "query" and value[:1].isdigit():
            return self.in_text(value, name)
        return ()

    def _edits(self, text: str, found: list[tuple[int, int, str]]) -> Iterator[Edit]:
        """Turn spans with their kinds into disjoint edits. The earliest, then longest, wins."""
        covered_until = 0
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
            elif MARKER not in text[max(start - len(MARKER) + 1, 0) : end + len(MARKER) - 1]:
                yield from self._custom_edit(start, value)
            else:  # The value overlaps a redacted secret, whose marker must stay whole.
                for piece in value.split(MARKER):
                    if piece not in MARKER:
                        yield from self._custom_edit(start, piece)
                    start += len(piece) + len(MARKER)

    def _custom_edit(self, start: int, value: str) -> Iterator[Edit]:
        if any(map(str.isalnum, value)):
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
                invented = _invent(real, kind, self._random_bytes(f"{kind} {attempt} {real}"))
                if invented != real and (kind, invented) not in self._used:
                    break
            self._cores[kind, real] = invented
            self._used.add((kind, invented))
        return self._cores[kind, real]

    def _random_bytes(self, seed: str) -> Iterator[int]:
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
