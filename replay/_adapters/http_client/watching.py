"""A live response, copied to a tap as the client reads it."""

import http.client
import re
from collections.abc import Callable
from typing import Any

from replay._adapters.contract import Tap
from replay._adapters.http_client.errors import to_failure
from replay._adapters.http_client.sending import translate_headers
from replay._adapters.translation import Download
from replay._interaction import Failure

__tracebackhide__ = True

_CUT_SHORT = "IncompleteRead"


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
