"""The exceptions of a socket and of `http.client`, to and from failures."""

import builtins
import errno
import http.client
import io
import re
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from replay._adapters import translate
from replay._adapters.translate import (
    ResponseObserver,
    error_class,
    is_tls,
    os_arguments,
    tls_error,
    wire_bytes,
)
from replay._engine.handler import Answer, Tap, is_bodiless
from replay._interaction.messages import Failure, FailureKind, Headers

__tracebackhide__ = True


# These take their whole message as it is.
_WORDED = ("BadStatusLine", "HTTPException", "InvalidURL", "UnknownProtocol")


def to_failure(error: BaseException, otherwise: FailureKind = "broken") -> Failure:
    kind = "timeout" if isinstance(error, TimeoutError) else "tls" if is_tls(error) else otherwise
    return Failure(kind, str(error), type(error).__name__)


def to_error(failure: Failure) -> Exception:
    """As a socket, or `http.client` on top of it, would raise it."""
    if failure.kind == "tls":
        return tls_error(failure.message)
    if failure.name in _WORDED:
        worded: Exception = getattr(http.client, failure.name)(failure.message)
        return worded
    if same := os_error_class(failure.name):
        return same(*os_arguments(failure.message))
    if failure.kind in ("timeout", "connect_timeout"):
        return TimeoutError(failure.message)
    if failure.kind == "broken":
        return http.client.RemoteDisconnected(failure.message)
    return ConnectionRefusedError(errno.ECONNREFUSED, failure.message)


def os_error_class(name: str) -> type[Exception] | None:
    found = (error_class(home, name, OSError) for home in (builtins, socket, http.client))
    return next(filter(None, found), None)


# A request on its way out: its head, and its body in each form that the clients take.


_BLOCK = 2**16


def check_head(method: str, target: str, headers: Mapping[Any, Any]) -> None:
    """Raises as the client would for a request that it cannot write, such as `GET /Zürich`.

    That is no transport error, so nothing records it, and a replay has to come to it again.
    """
    unconnected = http.client.HTTPConnection("localhost")  # It only fills a buffer.
    unconnected.putrequest(method, target, skip_host=True)
    for name, value in headers.items():
        unconnected.putheader(name, value)


def translate_headers(items: Iterable[tuple[Any, Any]]) -> Headers:
    def text(value: Any) -> str:
        return value.decode("latin-1") if isinstance(value, bytes) else str(value)

    return tuple((text(name).lower(), text(value)) for name, value in items)


class Upload:
    """A request's body: what the handler is shown, and what is then sent in its place."""

    def __init__(self, body: Any, *, passive: bool, encoding: str = "latin-1") -> None:
        self._body, self._encoding = body, encoding
        whole = self._whole()
        self._is_stream, self._teed = whole is None, whole is None and passive
        self.content = b"" if self._teed else b"".join(self._pieces()) if whole is None else whole

    def to_send(self, tap: Tap | None) -> Any:
        if self._teed:
            return self._body if tap is None else self._tee(tap)
        # Still an iterable, so that the client frames it as it would have.
        return [self.content] if self._is_stream else self._body

    def _whole(self) -> bytes | None:
        body = self._body
        if body is None or isinstance(body, str | bytes):
            return self._bytes(body or b"")
        try:
            return None if hasattr(body, "read") else bytes(memoryview(body))
        except TypeError:
            return None

    def _pieces(self) -> Iterator[bytes]:
        if hasattr(self._body, "read"):
            while block := self._body.read(_BLOCK):
                yield self._bytes(block)
        else:
            yield from map(self._bytes, self._body)

    def _tee(self, tap: Tap) -> Iterator[bytes]:
        for piece in self._pieces():
            tap.sent(piece)
            yield piece

    def _bytes(self, piece: Any) -> bytes:
        return piece.encode(self._encoding) if isinstance(piece, str) else b"".join([piece])


# A replayed response, written out as a server would have sent it.


_MISSING = re.compile(r"IncompleteRead\(\d+ bytes read, (\d+) more expected\)")
_LINE_BREAK = re.compile(r"[\r\n]+")
_FRAMING = ("content-length", "transfer-encoding")


def replayed(method: str, answer: Answer) -> http.client.HTTPResponse:
    wire = io.BufferedReader(_Wire(_serialise(method, answer)))
    sock: Any = SimpleNamespace(makefile=lambda *_: wire)
    response = http.client.HTTPResponse(sock, method=method)
    response.begin()
    return response


def _serialise(method: str, answer: Answer) -> Iterator[bytes]:
    response, error = answer.response, answer.error
    assert response
    headers = translate.with_checksums(method, answer)
    if is_bodiless(method, response.status):
        yield _head(response.status, response.phrase, headers)
        return
    length = _length(answer)
    chunked = length is None
    framing = ("transfer-encoding", "chunked") if chunked else ("content-length", str(length))
    unframed = (header for header in headers if header[0] not in _FRAMING)
    yield _head(response.status, response.phrase, (*unframed, framing))
    for chunk in answer.chunks(method):
        yield b"%x\r\n%b\r\n" % (len(chunk), chunk) if chunked else chunk
    if error is None:
        yield b"0\r\n\r\n" if chunked else b""
    elif error.kind != "broken" or os_error_class(error.name):
        raise to_error(error)
    # Otherwise the wire just stops, as it did live.


def _length(answer: Answer) -> int | None:
    """The length to announce. That of a body which stopped short is more than it has."""
    assert answer.response
    size = len(answer.response.body)
    if answer.error and (missing := _MISSING.fullmatch(answer.error.message)):
        return size + int(missing[1])
    announced = answer.response.header("content-length") or ""
    if answer.at_end and announced.isdecimal() and int(announced) > size:
        return int(announced)
    return None if answer.is_open_ended else size


def _head(status: int, phrase: str, headers: Headers) -> bytes:
    lines = [f"HTTP/1.1 {status} {phrase}", *(f"{name}: {value}" for name, value in headers), ""]
    return b"".join(wire_bytes(_LINE_BREAK.sub(" ", line)) + b"\r\n" for line in lines)


class _Wire(io.RawIOBase):
    """Gives at most one piece for each read, so that no event is taken before it is asked for."""

    # botocore's `set_socket_timeout` and docker's client reach down to this.
    _sock = SimpleNamespace(settimeout=lambda _: None, gettimeout=lambda: None)

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


# A live response, copied to a tap as the client reads it.


_CUT_SHORT = "IncompleteRead"


def watch(method: str, response: Any, tap: Tap) -> None:
    """Tell the tap about a live response whose body is still unread."""
    if not isinstance(response, http.client.HTTPResponse) or response.status == 101:
        return
    headers = translate_headers(response.headers.items())
    download = ResponseObserver(tap, method, response.status, headers, response.reason)
    if not download.over:
        tapped: Any = _TappedFile(response.fp, download, response.chunked, response.length)
        response.fp = tapped


class _TappedFile:
    def __init__(
        self, file: Any, download: ResponseObserver, chunked: bool, length: int | None
    ) -> None:
        self._file, self._download = file, download
        self._chunks = _Dechunker(download) if chunked else None
        self._length, self._received = length, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int | None = -1) -> bytes:
        data: bytes = self._call(self._file.read, size)
        self._saw(data, at_eof=size is None or size < 0 or len(data) < size)
        return data

    def readinto(self, buffer: Any) -> int:
        size: int = self._call(self._file.readinto, buffer)
        self._saw(bytes(memoryview(buffer)[:size]), at_eof=size < len(buffer))
        return size

    def read1(self, size: int = -1) -> bytes:
        data: bytes = self._call(self._file.read1, size)
        self._saw(data, at_eof=size != 0 and not data)
        return data

    def readline(self, size: int = -1) -> bytes:
        data: bytes = self._call(self._file.readline, size)
        self._saw(data, at_eof=size != 0 and not data)
        return data

    def peek(self, size: int = 0) -> Any:
        return self._call(self._file.peek, size)

    def _call(self, read: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return read(argument)
        except OSError as error:
            self._download.fail(to_failure(error))
            raise

    def _saw(self, data: bytes, *, at_eof: bool) -> None:
        if self._chunks is None:
            self._received += len(data)
            self._download.chunk(data)
        elif not at_eof:  # The client drops a chunk that was cut short.
            self._chunks.feed(data)
        if at_eof:
            self._closed()

    def _closed(self) -> None:
        if self._chunks is not None:
            self._download.fail(Failure("broken", "Response ended prematurely", _CUT_SHORT))
        elif self._length is not None:
            missing = self._length - self._received
            message = f"{_CUT_SHORT}({self._received} bytes read, {missing} more expected)"
            self._download.fail(Failure("broken", message, _CUT_SHORT))
        else:
            self._download.end()


class _Dechunker:
    """Undoes the chunked transfer coding (RFC 9112, section 7.1)."""

    def __init__(self, download: ResponseObserver) -> None:
        self._download = download
        self._line, self._left = b"", 0

    def feed(self, data: bytes) -> None:
        while data and not self._download.over:
            if self._left:
                piece, data = data[: self._left], data[self._left :]
                self._left -= len(piece)
                self._download.chunk(piece)
                continue
            piece, complete, data = data.partition(b"\n")
            self._line += piece
            if complete:
                line, self._line = self._line.partition(b";")[0].strip(), b""
                if line:  # An empty one closes the chunk before.
                    self._start(line)

    def _start(self, size: bytes) -> None:
        if not re.fullmatch(rb"[0-9a-fA-F]+", size):
            self._download.fail(Failure("broken", "Invalid chunk length", _CUT_SHORT))
            return
        self._left = int(size, 16)
        if not self._left:
            self._download.end()
