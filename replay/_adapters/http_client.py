"""What the adapters share whose clients are built on `http.client`, such as urllib and urllib3.

A replayed response is written out as a server would have sent it, for `http.client` itself to
parse. A live one is copied to a tap as the client reads from its socket.
"""

import builtins
import errno
import http.client
import io
import re
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, Protocol

from replay._adapters import translate
from replay._adapters.translate import (
    ResponseObserver,
    encode_head,
    error_class,
    is_tls,
    os_arguments,
    tls_error,
)
from replay._engine.handler import Answer, Tap, is_bodiless, live
from replay._interaction.messages import Failure, FailureKind, Headers
from replay._regex import Regex

__tracebackhide__ = True

# The exceptions of `http.client` whose one argument is their whole message.
_PLAIN_ERRORS = ("BadStatusLine", "HTTPException", "InvalidURL", "UnknownProtocol")

_BLOCK_SIZE = 2**16

# The message of a body that stopped short, from which a replay recovers the announced length.
_MISSING = Regex(r"IncompleteRead\(\d+ bytes read, (\d+) more expected\)")
_FRAMING = ("content-length", "transfer-encoding")

_CUT_SHORT = "IncompleteRead"  # What `http.client` raises for such a body.


def check_head(method: str, target: str, headers: Mapping[Any, Any]) -> None:
    """Raise as the client would for a request that it cannot write, such as `GET /Zürich`.

    That is no transport error, so nothing records it, and a replay has to come to it again.
    """
    unconnected = http.client.HTTPConnection("localhost")  # It only fills a buffer.
    with live():
        unconnected.putrequest(method, target, skip_host=True)
    for name, value in headers.items():
        unconnected.putheader(name, value)


def translate_headers(items: Iterable[tuple[Any, Any]]) -> Headers:
    """Return headers of any type as text, with names in lower case."""
    return tuple((_text(name).lower(), _text(value)) for name, value in items)


class Upload:
    """A request's body: what the handler is shown, and what is then sent in its place."""

    def __init__(self, body: Any, *, passive: bool, encoding: str = "latin-1") -> None:
        self._body = body
        self._encoding = encoding
        whole = self._whole()
        self._is_stream = whole is None
        self._teed = self._is_stream and passive
        if whole is not None:
            self.content = whole
        elif passive:  # The tap gets the pieces as they are sent.
            self.content = b""
        else:
            self.content = b"".join(self.pieces())

    def to_send(self, tap: Tap | None) -> Any:
        """Return the body to give the client for a live request."""
        if self._teed and tap is not None:
            return self._tee(tap)
        if self._is_stream and not self._teed:
            return [self.content]  # Still an iterable, so the client frames it as it would have.
        return self._body

    def _whole(self) -> bytes | None:
        """Return the body's bytes, or `None` if it is a file or an iterable."""
        body = self._body
        if body is None or isinstance(body, str | bytes):
            return self._bytes(body or b"")
        if hasattr(body, "read"):
            return None
        try:
            return bytes(memoryview(body))
        except TypeError:
            return None

    def pieces(self) -> Iterator[bytes]:
        """Yield the body, reading it only as far as it is asked for."""
        if not self._is_stream:
            yield self.content
        elif hasattr(self._body, "read"):
            while block := self._body.read(_BLOCK_SIZE):
                yield self._bytes(block)
        else:
            yield from map(self._bytes, self._body)

    def _tee(self, tap: Tap) -> Iterator[bytes]:
        for piece in self.pieces():
            tap.sent(piece)
            yield piece

    def _bytes(self, piece: Any) -> bytes:
        if isinstance(piece, str):
            return piece.encode(self._encoding)
        return b"".join([piece])  # Unlike `bytes(piece)`, this rejects an integer.


def replayed(method: str, answer: Answer) -> http.client.HTTPResponse:
    """Return a real `HTTPResponse` that reads `answer` in place of a socket."""
    file = io.BufferedReader(_ReplayedFile(_serialise(method, answer)))
    sock: Any = SimpleNamespace(makefile=lambda *_: file)
    response = http.client.HTTPResponse(sock, method=method)
    response.begin()
    return response


def watch(method: str, response: Any, tap: Tap) -> None:
    """Tell the tap about a live response whose body is still unread."""
    if not isinstance(response, http.client.HTTPResponse) or response.status == 101:
        return
    headers = translate_headers(response.headers.items())
    observer = ResponseObserver(tap, method, response.status, headers, response.reason)
    if not observer.over:
        tapped: Any = _TappedFile(response.fp, observer, response.chunked, response.length)
        response.fp = tapped


def to_failure(error: BaseException, otherwise: FailureKind = "broken") -> Failure:
    """Return the failure for an exception of a socket or of `http.client`."""
    kind = otherwise
    if isinstance(error, TimeoutError):
        kind = "timeout"
    elif is_tls(error):
        kind = "tls"
    return Failure(kind, str(error), type(error).__name__)


def to_connection_failure(error: BaseException, is_connecting: bool) -> Failure:
    """Return the failure for an exception that came while connecting, or else later."""
    if not is_connecting:
        return to_failure(error)
    failure = to_failure(error, "refused")
    if failure.kind == "timeout":
        return replace(failure, kind="connect_timeout")
    return failure


def to_error(failure: Failure) -> Exception:
    """Return the exception that a socket, or `http.client` on top of it, would raise."""
    if failure.kind == "tls":
        return tls_error(failure.message)
    if failure.name in _PLAIN_ERRORS:
        error: Exception = getattr(http.client, failure.name)(failure.message)
        return error
    if recorded_class := _os_error_class(failure.name):
        return recorded_class(*os_arguments(failure.message))
    if failure.kind in ("timeout", "connect_timeout"):
        return TimeoutError(failure.message)
    if failure.kind == "broken":
        return http.client.RemoteDisconnected(failure.message)
    return ConnectionRefusedError(errno.ECONNREFUSED, failure.message)


def _os_error_class(name: str) -> type[Exception] | None:
    for module in (builtins, socket, http.client):
        if found := error_class(module, name, OSError):
            return found
    return None


def _text(value: Any) -> str:
    if isinstance(value, bytes | bytearray):
        return value.decode("latin-1")
    if isinstance(value, str):
        return str.__str__(value)  # `str` of an enum's member is its name, which is not sent.
    return str(value)


def _serialise(method: str, answer: Answer) -> Iterator[bytes]:
    """Yield the response as HTTP/1.1, and raise the recorded error where the socket did."""
    response = answer.response
    error = answer.error
    assert response
    headers = translate.with_checksums(method, answer)
    if is_bodiless(method, response.status):
        yield encode_head(response.status, response.phrase, headers)
        return
    length = _length(answer)
    chunked = length is None
    framing = ("transfer-encoding", "chunked") if chunked else ("content-length", str(length))
    unframed = (header for header in headers if header[0] not in _FRAMING)
    yield encode_head(response.status, response.phrase, (*unframed, framing))
    if chunked:
        for chunk in answer.chunks(method):
            yield b"%x\r\n%b\r\n" % (len(chunk), chunk)
    else:
        yield from answer.chunks(method)
    if error is None:
        if chunked:
            yield b"0\r\n\r\n"
    elif error.kind != "broken" or _os_error_class(error.name):
        raise to_error(error)


def _length(answer: Answer) -> int | None:
    """Return the length to announce, which exceeds a body that stopped short. `None` is chunked."""
    assert answer.response
    size = len(answer.response.body)
    if answer.error and (missing := _MISSING.compiled.fullmatch(answer.error.message)):
        return size + int(missing[1])
    announced = answer.response.header("content-length") or ""
    if answer.at_end and announced.isdecimal() and int(announced) > size:
        return int(announced)
    if answer.is_open_ended:
        return None
    return size


class _ReplayedFile(io.RawIOBase):
    """A socket's file that gives one piece for each read, so that no event is taken early."""

    # botocore's `set_socket_timeout` and docker's client reach down to this.
    _sock = SimpleNamespace(settimeout=lambda _: None, gettimeout=lambda: None)

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(rest))
        buffer[:size] = rest[:size]
        self._rest = rest[size:]
        return size


class _TappedFile:
    """A live socket's file, which reports the body as the client reads it."""

    def __init__(
        self, file: Any, observer: ResponseObserver, chunked: bool, length: int | None
    ) -> None:
        self._file = file
        self._observer = observer
        self._chunks = Dechunker(observer) if chunked else None
        self._length = length
        self._received = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int | None = -1) -> bytes:
        data: bytes = self._call(self._file.read, size)
        self._report(data, at_eof=size is None or size < 0 or len(data) < size)
        return data

    def readinto(self, buffer: Any) -> int:
        size: int = self._call(self._file.readinto, buffer)
        self._report(bytes(memoryview(buffer)[:size]), at_eof=size < len(buffer))
        return size

    def read1(self, size: int = -1) -> bytes:
        data: bytes = self._call(self._file.read1, size)
        self._report(data, at_eof=size != 0 and not data)
        return data

    def readline(self, size: int = -1) -> bytes:
        data: bytes = self._call(self._file.readline, size)
        self._report(data, at_eof=size != 0 and not data)
        return data

    def peek(self, size: int = 0) -> Any:
        return self._call(self._file.peek, size)

    def _call(self, read: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return read(argument)
        except OSError as error:
            self._observer.fail(to_failure(error))
            raise

    def _report(self, data: bytes, *, at_eof: bool) -> None:
        if self._chunks is None:
            self._received += len(data)
            self._observer.chunk(data)
        elif not at_eof:  # The client drops a chunk that was cut short.
            self._chunks.feed(data)
        if at_eof:
            self._report_eof()

    def _report_eof(self) -> None:
        if self._chunks is not None:
            self._observer.fail(Failure("broken", "Response ended prematurely", _CUT_SHORT))
        elif self._length is not None:
            missing = self._length - self._received
            message = f"{_CUT_SHORT}({self._received} bytes read, {missing} more expected)"
            self._observer.fail(Failure("broken", message, _CUT_SHORT))
        else:
            self._observer.end()


class BodyObserver(Protocol):
    """Hears a body piece by piece, and then how it ended."""

    over: bool

    def chunk(self, data: bytes) -> None: ...

    def end(self) -> None: ...

    def fail(self, failure: Failure) -> None: ...


class Dechunker:
    """A decoder of the chunked transfer coding (RFC 9112, section 7.1)."""

    def __init__(self, observer: BodyObserver) -> None:
        self._observer = observer
        self._line = b""  # As much of a size line as has come.
        self._left = 0  # The bytes still to come of the current chunk.

    def feed(self, data: bytes) -> None:
        while data and not self._observer.over:
            if self._left:
                piece, data = data[: self._left], data[self._left :]
                self._left -= len(piece)
                self._observer.chunk(piece)
                continue
            piece, complete, data = data.partition(b"\n")
            self._line += piece
            if complete:
                line = self._line.partition(b";")[0].strip()
                self._line = b""
                if line:  # An empty one closes the chunk before.
                    self._start(line)

    def _start(self, size: bytes) -> None:
        if not re.fullmatch(rb"[0-9a-fA-F]+", size):
            self._observer.fail(Failure("broken", "Invalid chunk length", _CUT_SHORT))
            return
        self._left = int(size, 16)
        if not self._left:
            self._observer.end()
