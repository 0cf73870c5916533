"""aiohttp's responses: building a replayed one, and watching a live one."""

import asyncio
from collections.abc import Callable, Iterator
from functools import cache
from inspect import signature
from types import SimpleNamespace
from typing import Any

from aiohttp import ClientResponse, HttpVersion11, StreamReader
from multidict import CIMultiDict, CIMultiDictProxy

from replay._adapters import aiohttp_errors, checksums
from replay._adapters.contract import Answer, Tap
from replay._adapters.translation import (
    EVENTS_PER_TURN,
    Download,
    from_wire,
    to_wire,
    wire_bytes,
)

__tracebackhide__ = True

_DECODED = ("gzip", "deflate", "br", "zstd")
_READS = ("read", "readany", "readchunk", "readuntil")


async def replayed(request: Any, answer: Answer, buffer_size: int) -> Any:
    await asyncio.sleep(0)  # As on a network, a loop that polls must not starve other tasks.
    stored, failure = answer.response, answer.error
    error = aiohttp_errors.to_error(failure, request, in_body=bool(stored)) if failure else None
    if stored is None:
        assert error
        raise error
    raw = tuple(to_wire(checksums.mended(request.method, answer)))
    head = SimpleNamespace(
        version=HttpVersion11,
        code=stored.status,
        reason=_text(wire_bytes(stored.phrase)),
        headers=CIMultiDictProxy(CIMultiDict((_text(name), _text(value)) for name, value in raw)),
        raw_headers=raw,
    )
    chunks = answer.chunks(request.method)
    connection = _NoConnection(head, chunks, error, buffer_size)
    if not answer.is_open_ended:
        await connection.body.wait_eof()
    return await _unstarted(request).start(connection)


def _text(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


def _unstarted(request: Any) -> Any:
    return request.response_class(
        request.method,
        request.original_url,
        writer=None,
        continue100=None,
        timer=request._timer,
        request_info=request.request_info,
        traces=request._traces,
        loop=request.loop,
        session=request.session,
        **_newer_arguments(),
    )


@cache
def _newer_arguments() -> dict[str, Any]:
    needed = "stream_writer" in signature(ClientResponse.__init__).parameters  # Since 3.14.
    return {"stream_writer": SimpleNamespace(output_size=0)} if needed else {}


class _NoConnection:
    """Stands in for the connection and its protocol."""

    connected = True
    upgraded = closed = _reading_paused = False
    transport = None

    def __init__(
        self, head: object, chunks: Iterator[bytes], error: Exception | None, buffer_size: int
    ) -> None:
        self._head, self.protocol = head, self
        self.body = _ReplayedBody(self, buffer_size, chunks, error)

    async def read(self) -> tuple[object, StreamReader]:
        return self._head, self.body

    def add_callback(self, on_release: Callable[[], None]) -> None:
        on_release()

    def _do_nothing(self, *_: object, **__: object) -> None:
        pass

    release = close = pause_reading = resume_reading = _do_nothing


class _ReplayedBody(StreamReader):
    """Takes the next event whenever a reader would wait for the network."""

    def __init__(
        self, protocol: Any, limit: int, chunks: Iterator[bytes], error: Exception | None
    ) -> None:
        super().__init__(protocol, limit, loop=asyncio.get_running_loop())
        self._chunks, self._error, self._taken = chunks, error, 0

    async def _wait(self, func_name: str) -> None:
        self._taken += 1
        if self._taken % EVENTS_PER_TURN == 0:
            await asyncio.sleep(0)
        if (chunk := next(self._chunks, None)) is not None:
            self.begin_http_chunk_receiving()
            self.feed_data(chunk)
            self.end_http_chunk_receiving()
        elif self._error:
            self.set_exception(self._error)
            raise self._error
        else:
            self.feed_eof()

    async def wait_eof(self) -> None:
        while not self.is_eof():
            await self._wait("wait_eof")


def watch(response: Any, tap: Tap, *, decompresses: bool) -> None:
    headers = from_wire(response.raw_headers)
    if decompresses and response.headers.get("content-encoding", "").lower() in _DECODED:
        # The parser has undone the encoding before any hook can see the bytes.
        headers = tuple(h for h in headers if h[0] not in ("content-encoding", "content-length"))
    reason = (response.reason or "").encode(errors="surrogateescape").decode("latin-1")
    download = Download(tap, response.method, response.status, headers, reason)
    body = response.content
    if body.at_eof():
        download.end()
    elif not download.over:
        _TappedBody(body, download).attach()


class _TappedBody:
    """Tells of each piece when the caller takes it, and of all the rest once that has arrived."""

    def __init__(self, body: Any, download: Download) -> None:
        self._body, self._download, self._class = body, download, type(body)
        self._taking = False
        self._put_back = 0

    def attach(self) -> None:
        # The parser holds this very object, and its slots leave no room for hooks but in a class.
        hooks = {name: self._reporting(getattr(self._class, name)) for name in _READS}
        hooks |= {"_read_nowait_chunk": self._take, "unread_data": self._unread, "__slots__": ()}
        self._body.__class__ = type(self._class.__name__, (self._class,), hooks)
        self._body.on_eof(self._finish)

    def _reporting(self, read: Callable[..., Any]) -> Any:
        async def reporting(*args: Any, **options: Any) -> Any:
            try:
                return await read(*args, **options)
            except Exception as error:
                failure = aiohttp_errors.to_failure(error)
                # That one is for a caller who reads what it has itself released.
                if failure and failure.message != "Connection closed":
                    self._download.fail(failure)
                raise

        return reporting

    def _take(self, size: int) -> bytes:
        self._taking = True  # Taking may resume the parser, which may reach the end.
        try:
            data: bytes = self._class._read_nowait_chunk(self._body, size)
        finally:
            self._taking = False
        self._tell(data)
        if self._body.is_eof():
            self._finish()
        return data

    def _unread(self, data: bytes) -> None:
        self._put_back += len(data)
        self._class.unread_data(self._body, data)

    def _tell(self, data: bytes) -> None:
        told, self._put_back = self._put_back, max(0, self._put_back - len(data))
        self._download.chunk(data[told:])

    def _finish(self) -> None:
        if not (self._taking or self._download.over):
            self._tell(b"".join(self._body._buffer)[self._body._buffer_offset :])
            self._download.end()
