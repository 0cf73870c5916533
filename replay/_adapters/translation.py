"""The parts of translating that are the same for every client."""

import re
import sys
from collections.abc import Iterable, Iterator

from replay._adapters.contract import Tap, is_bodiless
from replay._interaction import Failure, Headers

# An asynchronous replay lets other tasks, and cancellation, in after this many events.
EVENTS_PER_TURN = 16

_ERRNO = re.compile(r"\[Errno (-?\d+)\] (.*)", re.DOTALL)


class Download:
    """Tells a tap about one live response, and about its end exactly once.

    The end is told as soon as the last byte is in, because a caller that knows the length has no
    reason to ask for more.
    """

    __slots__ = ("_left", "_tap", "over")

    def __init__(self, tap: Tap, method: str, status: int, headers: Headers, reason: str) -> None:
        self._tap = tap
        self._left = 0 if is_bodiless(method, status) else _length(headers)
        self.over = False
        tap.head(status, headers, reason)
        if self._left == 0:
            self.end()

    def chunk(self, data: bytes) -> None:
        if self.over or not data:
            return
        self._tap.chunk(data)
        if self._left is not None:
            self._left -= len(data)
            if self._left <= 0:
                self.end()

    def end(self) -> None:
        if not self.over:
            self.over = True
            self._tap.end()

    def fail(self, failure: Failure) -> None:
        if not self.over:
            self.over = True
            self._tap.fail(failure)


def _length(headers: Headers) -> int | None:
    length = None
    for name, value in headers:
        if name == "transfer-encoding":
            return None
        if name == "content-length" and value.isdecimal():
            length = int(value)
    return length


def from_wire(raw: Iterable[tuple[bytes, bytes]]) -> Headers:
    return tuple([(name.lower().decode("latin-1"), value.decode("latin-1")) for name, value in raw])


def to_wire(headers: Headers) -> list[tuple[bytes, bytes]]:
    try:
        return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
    except UnicodeEncodeError:
        return [(wire_bytes(name), wire_bytes(value)) for name, value in headers]


def wire_bytes(text: str) -> bytes:
    try:
        return text.encode("latin-1")
    except UnicodeEncodeError:  # Written by hand, in a cassette or a stub.
        return text.encode()


def bare_url(url: str) -> str:
    """Without userinfo and fragment, which are not sent as part of it."""
    url = url.partition("#")[0]
    if "@" not in url:
        return url
    scheme, separator, rest = url.partition("://")
    authority = rest.partition("/")[0].partition("?")[0]
    return scheme + separator + rest[authority.rfind("@") + 1 :]


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those that it was raised from."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def is_tls(error: BaseException) -> bool:
    ssl = sys.modules.get("ssl")
    if ssl is None:
        return False
    # Asynchronous clients catch these two in the ordinary course of a handshake.
    waiting = (ssl.SSLWantReadError, ssl.SSLWantWriteError)
    return any(isinstance(e, ssl.SSLError) and not isinstance(e, waiting) for e in causes(error))


def os_arguments(message: str) -> tuple[int, str] | tuple[str]:
    """What an `OSError` with this message was made from."""
    found = _ERRNO.fullmatch(message)
    return (int(found[1]), found[2]) if found else (message,)


def tls_error(message: str) -> OSError:
    import ssl

    if "EOF occurred in violation" in message:
        return ssl.SSLEOFError(int(ssl.SSL_ERROR_EOF), message)
    if "connection has been closed (EOF)" in message:
        return ssl.SSLZeroReturnError(int(ssl.SSL_ERROR_ZERO_RETURN), message)
    rejected = "CERTIFICATE_VERIFY_FAILED" in message
    kind = ssl.SSLCertVerificationError if rejected else ssl.SSLError
    return kind(int(ssl.SSL_ERROR_SSL), message)


def error_class(home: object, name: str, base: type[Exception]) -> type[Exception] | None:
    """The client's exception of this name. A cassette can name nothing else."""
    found = getattr(home, name, None)
    return found if isinstance(found, type) and issubclass(found, base) else None
