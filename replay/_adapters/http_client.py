"""Responses, uploads and errors of `http.client`, on which urllib and urllib3 both stand.

Both read a body from the response's `fp`, framing and all. So a live body is watched there, and a
replayed one is put there, where the client's own parser reads it and raises its own errors.
"""

import builtins
import errno
import http.client
import io
import re
import socket
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any

from replay._adapters.contract import Answer, Tap
from replay._adapters.translation import (
    Download,
    error_class,
    is_bodiless,
    is_tls,
    os_arguments,
    tls_error,
    wire_bytes,
)
from replay._interaction import Failure, FailureKind, Headers, events

__tracebackhide__ = True

_BLOCK = 2**16
_CUT_SHORT = "IncompleteRead"
_MISSING = re.compile(r"IncompleteRead\(\d+ bytes read, (\d+) more expected\)")
_LINE_BREAK = re.compile(r"[\r\n]+")
_FRAMING = ("content-length", "transfer-encoding")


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


def to_failure(error: BaseException, otherwise: FailureKind = "broken") -> Failure:
    kind = "timeout" if isinstance(error, TimeoutError) else "tls" if is_tls(error) else otherwise
    return Failure(kind, str(error), type(error).__name__)


def to_error(failure: Failure) -> Exception:
    """As a socket, or `http.client` on top of it, would raise it."""
    if failure.kind == "tls":
        return tls_error(failure.message)
    if failure.name == "BadStatusLine":
        return http.client.BadStatusLine(failure.message)
    if same := _os_error_class(failure.name):
        return same(*os_arguments(failure.message))
    if failure.kind in ("timeout", "connect_timeout"):
        return TimeoutError(failure.message)
    if failure.kind == "broken":
        return http.client.RemoteDisconnected(failure.message)
    return ConnectionRefusedError(errno.ECONNREFUSED, failure.message)


def _os_error_class(name: str) -> type[Exception] | None:
    found = (error_class(home, name, OSError) for home in (builtins, socket, http.client))
    return next(filter(None, found), None)


def replayed(method: str, answer: Answer) -> http.client.HTTPResponse:
    wire = io.BufferedReader(_Wire(_serialise(method, answer)))
    sock: Any = SimpleNamespace(makefile=lambda *_: wire)
    response = http.client.HTTPResponse(sock, method=method)
    response.begin()
    return response


def _serialise(method: str, answer: Answer) -> Iterator[bytes]:
    response, error = answer.response, answer.error
    assert response
    if is_bodiless(method, response.status):
        yield _head(response.status, response.phrase, answer.headers)
        return
    missing = _MISSING.fullmatch(error.message) if error else None
    open_ended = error or response.abandoned or response.media_type in events.STREAMS
    chunked = open_ended and not missing
    length = len(response.body) + (int(missing[1]) if missing else 0)
    framing = ("transfer-encoding", "chunked") if chunked else ("content-length", str(length))
    headers = (header for header in response.headers if header[0] not in _FRAMING)
    yield _head(response.status, response.phrase, (*headers, framing))
    for chunk in answer.chunks():
        yield b"%x\r\n%b\r\n" % (len(chunk), chunk) if chunked else chunk
    if error is None:
        yield b"0\r\n\r\n" if chunked else b""
    elif error.kind != "broken" or _os_error_class(error.name):
        raise to_error(error)
    # Otherwise the wire just stops, as it did live.


def _head(status: int, phrase: str, headers: Headers) -> bytes:
    lines = [f"HTTP/1.1 {status} {phrase}", *(f"{name}: {value}" for name, value in headers), ""]
    return b"".join(wire_bytes(_LINE_BREAK.sub(" ", line)) + b"\r\n" for line in lines)


class _Wire(io.RawIOBase):
    """Gives at most one piece for each read, so that no event is taken before it is asked for."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


def watch(method: str, response: Any, tap: Tap) -> None:
    """Tell the tap about a live response whose body is still unread."""
    if not isinstance(response, http.client.HTTPResponse) or response.status == 101:
        return
    headers = translate_headers(response.headers.items())
    download = Download(tap, method, response.status, headers, response.reason)
    if not download.over:
        tapped: Any = _TappedFile(response.fp, download, response.chunked, response.length)
        response.fp = tapped


class _TappedFile:
    def __init__(self, file: Any, download: Download, chunked: bool, length: int | None) -> None:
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

    def __init__(self, download: Download) -> None:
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
