"""Makes up a value of the same kind and shape as a real one."""

import hmac
from collections.abc import Iterator
from itertools import count
from string import ascii_lowercase, digits

from replay._redaction.kinds import normalised
from replay._redaction.personal import check_digits, passes_luhn
from replay._redaction.phones import SUBSCRIBER

# Agents say "ending in 1111", and at replay they work that out from the stand-in.
_SHOWN = 4
_ATTEMPTS = 100


class Inventor:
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
