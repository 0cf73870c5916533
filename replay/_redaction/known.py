"""Secrets found in one place, to be recognised in any other."""

import binascii
from collections.abc import Iterator

from replay._redaction.edits import MARKER
from replay._redaction.regexes import Regex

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
