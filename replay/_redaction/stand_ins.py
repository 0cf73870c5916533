"""Replaces personal data with stand-ins, in traffic and in text."""

import hmac
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from string import ascii_lowercase, digits
from typing import Any

from replay._interaction.messages import Interaction
from replay._redaction import personal_data
from replay._redaction.personal_data import (
    SUBSCRIBER,
    Custom,
    Pattern,
    Phones,
    check_digits,
    normalised,
    passes_luhn,
)
from replay._redaction.rewriter import Rewriter
from replay._redaction.scanner import MARKER, Edit, Regex, ScanPosition, has_escapes, may_hide_words

# Makes up a value of the same kind and shape as a real one.


# Agents say "ending in 1111", and at replay they work that out from the stand-in.
_SHOWN = 4
_ATTEMPTS = 100


class StandInGenerator:
    """Spellings of one value get spellings of one stand-in, and two values never share one."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._made: dict[tuple[str, str], str] = {}
        self._taken: set[tuple[str, str]] = set()

    def stand_in(self, value: str, kind: str) -> str:
        if kind == "email":
            return self._core(value.lower(), kind)
        core = "".join(filter(str.isalnum, value))
        if kind == "phone":
            core = normalised(value, kind)[-SUBSCRIBER:]
        return _spelled_like(value, self._core("".join(c.lower()[0] for c in core), kind))

    def _core(self, real: str, kind: str) -> str:
        if (kind, real) not in self._made:
            made = real
            for attempt in range(_ATTEMPTS):
                made = _invent(real, kind, self._numbers(f"{kind} {attempt} {real}"))
                if made != real and (kind, made) not in self._taken:
                    break
            self._made[kind, real] = made
            self._taken.add((kind, made))
        return self._made[kind, real]

    def _numbers(self, seed: str) -> Iterator[int]:
        secret = hmac.digest(self._key, seed.encode(errors="replace"), "sha256")
        for block in count():
            yield from hmac.digest(secret, block.to_bytes(8), "sha256")


def _invent(real: str, kind: str, numbers: Iterator[int]) -> str:
    if kind == "email":  # The domain is reserved, so mail from a live run reaches nobody.
        return _scrambled("a" * 10, numbers) + "@example.com"
    if kind == "phone":  # No exchange in North America starts with 0 or 1.
        return digits[2 + next(numbers) % 8] + _scrambled(real[1:], numbers)
    if kind == "card":  # The first four tell the brand.
        start, end = real[:4] + _scrambled(real[5:-_SHOWN], numbers), real[-_SHOWN:]
        return next(filter(passes_luhn, (start + digit + end for digit in digits)))
    if kind == "iban":
        account = _scrambled(real[4:-_SHOWN], numbers) + real[-_SHOWN:]
        return real[:2] + check_digits(real[:2], account) + account
    made = _scrambled(real, numbers)
    # A JSON number cannot start with a zero.
    return digits[1 + next(numbers) % 9] + made[1:] if made.startswith("0") else made


def _scrambled(text: str, numbers: Iterator[int]) -> str:
    alphabets = (digits if char.isdecimal() else ascii_lowercase for char in text)
    return "".join(alphabet[next(numbers) % len(alphabet)] for alphabet in alphabets)


def _spelled_like(value: str, core: str) -> str:
    """`core` in place of the last letters and digits of `value`, in their case."""
    chars = list(value)
    places = [at for at, char in enumerate(value) if char.isalnum()]
    for at, char in zip(reversed(places), reversed(core), strict=False):
        chars[at] = char.upper() if value[at].isupper() else char
    return "".join(chars)


_DIGITS = Regex(r"[0-9](?:[ \u00a0+.()/-]{0,3}+[0-9]){6}")
# An embedding has thousands.
_FRACTION = Regex(r"-?[0-9]\.[0-9]++(?:e-?[0-9]++)?")
# A real value may equal a shorter stand-in by chance.
_UNMISTAKABLE = 8


class StandIns:
    """Whatever needs no change comes back as the very same object."""

    def __init__(self, patterns: Sequence[Pattern] = (), *, key: bytes) -> None:
        """`patterns` is the recorder's `personal`. The same key gives the same stand-ins."""
        self._rules = _PersonalData(patterns, key)
        self._rewriter = Rewriter(self._rules)

    @property
    def kinds(self) -> Mapping[str, str]:
        """Each spelling of each stand-in given out so far, with its kind."""
        return self._rules.kinds

    def interactions(self, interactions: Sequence[Interaction]) -> list[Interaction]:
        return self._rewriter.interactions(interactions)

    def text(self, text: str) -> str:
        return self._rewriter.text(text)

    def value(self, value: Any) -> Any:
        """If anything in this JSON-like value changes, all of it comes back as JSON's types."""
        return self._rewriter.value(value)


class _PersonalData:
    def __init__(self, patterns: Sequence[Pattern], key: bytes) -> None:
        self.kinds: dict[str, str] = {}
        self._custom, self._phones, self._inventor = (
            Custom(patterns),
            Phones(),
            StandInGenerator(key),
        )

    @property
    def learned(self) -> int:
        return self._phones.learned + self._custom.learned

    def suspects(self, text: str) -> bool:
        if self._custom or "@" in text or "\\u00" in text or may_hide_words(text):
            return True
        return bool(_DIGITS.compiled.search(text))

    def recalls(self, text: str) -> bool:
        return self.suspects(text)

    def claims(self, name: str) -> bool:
        return False

    def in_text(self, text: str, label: str) -> Iterator[Edit]:
        # The next layer has it plain. Here the end of an escape would pass for a part of a value.
        if has_escapes(text):
            return
        found = [(*span, "custom") for span in self._custom.find(text)]
        found += [(*span, "email") for span in personal_data.emails(text)]
        if _DIGITS.compiled.search(text) and not _FRACTION.compiled.fullmatch(text):
            found += [(*span, "iban") for span in personal_data.ibans(text)]
            found += [(*span, "card") for span in personal_data.cards(text, label)]
            found += [(*span, "phone") for span in self._phones.find(text, label)]
        yield from self._edits(text, found)

    def in_binary(self, text: str) -> Iterable[Edit]:
        return ()  # A stand-in of another length would break the format around it.

    def in_field(self, name: str, text: str, at: int) -> Iterable[Edit]:
        return ()

    def in_named(self, name: str, value: str, place: ScanPosition) -> Iterable[Edit]:
        return self.in_text(value, name) if place == "query" and value[:1].isdigit() else ()

    def _edits(self, text: str, found: list[tuple[int, int, str]]) -> Iterator[Edit]:
        done = 0
        for start, end, kind in sorted(found, key=lambda each: (each[0], -each[1])):
            if end <= done:
                continue
            if start < done:  # What sticks out from under another value is still personal.
                start, kind = done, "custom"
            done, value = end, text[start:end]
            if value in self.kinds and len(value) >= _UNMISTAKABLE:
                continue
            if kind != "custom":
                yield self._edit(start, value, kind)
            elif MARKER not in text[max(start - len(MARKER) + 1, 0) : end + len(MARKER) - 1]:
                yield from self._custom_edit(start, value)
            else:
                for piece in value.split(MARKER):
                    if piece not in MARKER:
                        yield from self._custom_edit(start, piece)
                    start += len(piece) + len(MARKER)

    def _custom_edit(self, start: int, value: str) -> Iterator[Edit]:
        if any(map(str.isalnum, value)):
            yield self._edit(start, value, "custom", self._custom.tag(value))

    def _edit(self, start: int, value: str, kind: str, tag: str = "") -> Edit:
        stand_in = tag + self._inventor.stand_in(value[len(tag) :], kind)
        self.kinds[stand_in] = kind
        return Edit(start, start + len(value), stand_in)
