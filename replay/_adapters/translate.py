"""The parts of translating that are the same for every client."""

import hashlib
import re
import sys
import zlib
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator

from replay._engine.handler import Answer, Handler, Tap, is_bodiless
from replay._interaction.messages import Failure, Headers, Request

__tracebackhide__ = True


# AWS sends a checksum of the body in a header, and botocore rejects a body that differs.
#
# A replayed body does differ once it has been redacted, decompressed or edited by hand.


_S3 = "x-amz-checksum-"
_SUMS: dict[str, Callable[[bytes], str]] = {
    "x-amz-crc32": lambda body: str(zlib.crc32(body)),  # DynamoDB's.
    f"{_S3}crc32": lambda body: b64encode(zlib.crc32(body).to_bytes(4)).decode(),
    f"{_S3}sha1": lambda body: b64encode(hashlib.sha1(body).digest()).decode(),
    f"{_S3}sha256": lambda body: b64encode(hashlib.sha256(body).digest()).decode(),
}


def with_checksums(method: str, answer: Answer) -> Headers:
    """The answer's headers, with each checksum of its body worked out again."""
    response, headers = answer.response, answer.headers(method)
    assert response
    if answer.error or response.abandoned or is_bodiless(method, response.status):
        return headers
    return tuple(
        (name, _SUMS[name](response.body) if _is_of_body(method, name, value) else value)
        for name, value in headers
    )


def _is_of_body(method: str, name: str, value: str) -> bool:
    if name.startswith(_S3):  # The answer to an upload has the upload's; a "-" means of parts.
        return name in _SUMS and method == "GET" and "-" not in value
    return name in _SUMS


# An asynchronous replay lets other tasks, and cancellation, in after this many events.
EVENTS_PER_TURN = 16

_ERRNO = re.compile(r"\[Errno (-?\d+)\] (.*)", re.DOTALL)


class ResponseObserver:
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


# A WebSocket opens with a GET, but it is a connection: nothing that follows can be recorded.
#
# So it is for the guard to refuse or permit. As a request it would pass for a harmless read.


# Every handshake has this header, with this value (RFC 6455, section 4.1).
WEBSOCKET_HANDSHAKE = ("sec-websocket-version", "13")


def admit_websocket(handler: Handler, handshake: Request) -> bool:
    """Whether to send it and tell the handler nothing. Raises if the guard refuses it."""
    if handler.passive:  # It refuses nothing, and production never loads the guard.
        return False
    from replay._adapters import guard

    guard.check_url(handshake.url, "it is a WebSocket, which cannot be recorded")
    return True
