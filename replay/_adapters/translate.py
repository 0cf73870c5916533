"""What all the HTTP adapters share: observing a live response, headers, errors and WebSockets."""

import hashlib
import re
import sys
import zlib
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator

from replay._engine.handler import Answer, Handler, Route, Tap, is_bodiless, is_live
from replay._engine.network_policy import WireProtocol
from replay._interaction import urls
from replay._interaction.messages import Failure, Headers, Request
from replay._regex import Regex

__tracebackhide__ = True

# An asynchronous replay lets other tasks, and cancellation, in after this many events.
EVENTS_PER_TURN = 16

# AWS sends a checksum of the body in a header, and botocore rejects a body that differs. A
# replayed body does differ once it has been redacted, decompressed or edited by hand.
_S3 = "x-amz-checksum-"
_CHECKSUMS: dict[str, Callable[[bytes], str]] = {
    "x-amz-crc32": lambda body: str(zlib.crc32(body)),  # DynamoDB's.
    f"{_S3}crc32": lambda body: b64encode(zlib.crc32(body).to_bytes(4)).decode(),
    f"{_S3}sha1": lambda body: b64encode(hashlib.sha1(body).digest()).decode(),
    f"{_S3}sha256": lambda body: b64encode(hashlib.sha256(body).digest()).decode(),
}

_LINE_BREAK = Regex(r"[\r\n]+")
_ERRNO = Regex(r"\[Errno (-?\d+)\] (.*)", re.DOTALL)

# Every WebSocket handshake has this header, with this value (RFC 6455, section 4.1).
WEBSOCKET_HANDSHAKE = ("sec-websocket-version", "13")


class ResponseObserver:
    """The reporter of one live response to a tap, which hears of its end exactly once.

    The end is reported as soon as the last byte is in, because a caller that knows the length has
    no reason to ask for more.
    """

    __slots__ = ("_left", "_tap", "over")

    def __init__(self, tap: Tap, method: str, status: int, headers: Headers, reason: str) -> None:
        self._tap = tap
        self._left = 0 if is_bodiless(method, status) else _announced_length(headers)
        self.over = False
        tap.head(status, headers, reason)
        if self._left == 0:
            self.end()

    def chunk(self, data: bytes) -> None:
        """Report a piece of the body, and the end if the piece completes the announced length."""
        if self.over or not data:
            return
        self._tap.chunk(data)
        if self._left is not None:
            self._left -= len(data)
            if self._left <= 0:
                self.end()

    def end(self) -> None:
        """Report that the body is whole, unless the response is over already."""
        if not self.over:
            self.over = True
            self._tap.end()

    def fail(self, failure: Failure) -> None:
        """Report a transport error or a cancellation, unless the response is over already."""
        if not self.over:
            self.over = failure.kind != "cancelled"  # The caller may try another read.
            self._tap.fail(failure)


def decode_headers(raw: Iterable[tuple[bytes, bytes]]) -> Headers:
    """Return raw headers as text, with names in lower case."""
    return tuple([(name.lower().decode("latin-1"), value.decode("latin-1")) for name, value in raw])


def encode_headers(headers: Headers) -> list[tuple[bytes, bytes]]:
    """Return headers as the bytes that a server would have sent."""
    try:
        return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
    except UnicodeEncodeError:
        return [(encode_text(name), encode_text(value)) for name, value in headers]


def encode_text(text: str) -> bytes:
    """Return a header or phrase as Latin-1, or as UTF-8 if it does not fit."""
    try:
        return text.encode("latin-1")
    except UnicodeEncodeError:  # Written by hand, in a cassette or a stub.
        return text.encode()


def encode_head(status: int, phrase: str, headers: Headers) -> bytes:
    """Return a response's head as HTTP/1.1. A line break, as a stub may have, becomes a space."""
    lines = [f"HTTP/1.1 {status} {phrase}", *(f"{name}: {value}" for name, value in headers), ""]
    substitute = _LINE_BREAK.compiled.sub
    return b"".join(encode_text(substitute(" ", line)) + b"\r\n" for line in lines)


def with_checksums(method: str, answer: Answer) -> Headers:
    """Return the answer's headers, with each checksum of its body worked out again."""
    headers = answer.headers(method)
    response = answer.response
    assert response
    if answer.error or response.abandoned or is_bodiless(method, response.status):
        return headers
    updated = []
    for name, value in headers:
        if _is_of_body(method, name, value):
            value = _CHECKSUMS[name](response.body)
        updated.append((name, value))
    return tuple(updated)


def is_tls(error: BaseException) -> bool:
    """Whether the error, or one that led to it, is a failure of TLS."""
    ssl = sys.modules.get("ssl")
    if ssl is None:
        return False
    # Asynchronous clients catch these two in the ordinary course of a handshake.
    waiting = (ssl.SSLWantReadError, ssl.SSLWantWriteError)
    return any(isinstance(e, ssl.SSLError) and not isinstance(e, waiting) for e in _causes(error))


def os_arguments(message: str) -> tuple[int, str] | tuple[str]:
    """Return the arguments that make an `OSError` with this message."""
    found = _ERRNO.compiled.fullmatch(message)
    if found:
        return int(found[1]), found[2]
    return (message,)


def tls_error(message: str) -> OSError:
    """Return the `ssl` module's exception for this message."""
    import ssl

    if "EOF occurred in violation" in message:
        return ssl.SSLEOFError(int(ssl.SSL_ERROR_EOF), message)
    if "connection has been closed (EOF)" in message:
        return ssl.SSLZeroReturnError(int(ssl.SSL_ERROR_ZERO_RETURN), message)
    if "CERTIFICATE_VERIFY_FAILED" in message:
        return ssl.SSLCertVerificationError(int(ssl.SSL_ERROR_SSL), message)
    return ssl.SSLError(int(ssl.SSL_ERROR_SSL), message)


def error_class(home: object, name: str, base: type[Exception]) -> type[Exception] | None:
    """Return the subclass of `base` that `home` has as `name`. A cassette can name no other."""
    found = getattr(home, name, None)
    if isinstance(found, type) and issubclass(found, base):
        return found
    return None


def admit_websocket(handler: Handler, request: Request) -> bool:
    """Return whether `request` opens a WebSocket, to be sent without telling the handler.

    A WebSocket opens with a GET, which would pass for a harmless read, but with this client nothing
    that follows is seen. So it counts as a connection, and this raises if the guard refuses it.
    """
    if WEBSOCKET_HANDSHAKE not in request.headers:
        return False
    if handler.passive:  # A capture refuses nothing, and production never loads the guard.
        return False
    from replay._adapters.guard import GUARD

    GUARD.check_url(request.url, "it is a WebSocket, which cannot be recorded from this client")
    report_live("WebSocket", peer_of(request.url))
    return True


def is_left_live(handler: Handler, kind: str) -> bool:
    """Whether the handler's cassette was recorded without this kind of traffic."""
    return kind in getattr(handler, "left_live", ())


def report_live(protocol: WireProtocol, peer: str) -> None:
    """Tell the guard's watcher, if there is one, of traffic that is in no cassette."""
    guard = sys.modules.get("replay._adapters.guard")  # Production never loads it.
    if guard and (watcher := guard.GUARD.watcher()):
        watcher.live_traffic(protocol, peer)


def route_newer_client(route: Route, url: Callable[[], str]) -> Handler | None:
    """Return the handler for a client that format 1 did not record, or `None` to stay out."""
    if is_live() or (handler := route()) is None or leave_newer_client(handler, url):
        return None
    return handler


def leave_newer_client(handler: Handler, url: Callable[[], str]) -> bool:
    """Return whether the cassette is older than a client's adapter, and if so report the request.

    The request is then left to the guard, as it was when the cassette was recorded.
    """
    if not is_left_live(handler, "more_clients"):
        return False
    report_live("HTTP", peer_of(url()))
    return True


def peer_of(url: str) -> str:
    """Return the `host:port` by which live traffic to `url` is reported."""
    parts = urls.split(url)
    port = parts.port or urls.DEFAULT_PORTS.get(parts.scheme)
    return f"{parts.host}:{port}" if port else parts.host


def full_url(scheme: str, host: str, port: int | None, target: str) -> str:
    """Return the URL of a request, given its connection and the target in its first line."""
    if target.lower().startswith(("http://", "https://")):  # As it is sent to a proxy.
        return urls.bare_url(target)
    if ":" in host and not host.startswith("["):
        host = f"[{host}]"
    if port is None or str(port) == urls.DEFAULT_PORTS.get(scheme):
        return f"{scheme}://{host}{target}"
    return f"{scheme}://{host}:{port}{target}"


def _is_of_body(method: str, name: str, value: str) -> bool:
    if name.startswith(_S3):
        # The response to an upload repeats the upload's checksum. One with "-" covers parts.
        return name in _CHECKSUMS and method == "GET" and "-" not in value
    return name in _CHECKSUMS


def _announced_length(headers: Headers) -> int | None:
    length = None
    for name, value in headers:
        if name == "transfer-encoding":
            return None
        if name == "content-length" and value.isdecimal():
            length = int(value)
    return length


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error and those that it was raised from."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
