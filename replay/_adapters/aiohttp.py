"""aiohttp 3.12 and later, as the innermost client middleware: below cookies and redirects."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from inspect import signature
from types import ModuleType
from typing import Any

from aiohttp import BytesPayload

from replay._adapters import aiohttp_errors, aiohttp_responses, websocket
from replay._adapters.contract import Answer, Handler, Route, Tap, is_live, live
from replay._adapters.patches import patch
from replay._adapters.translation import bare_url, from_wire
from replay._interaction import Failure, Request

__tracebackhide__ = True

_Send = Callable[..., Awaitable[Any]]


def install(module: ModuleType, route: Route) -> None:
    if "middlewares" not in signature(module.ClientSession._request).parameters:
        raise TypeError("aiohttp 3.12 or later is needed")
    patch(module.ClientSession, "_request", partial(_hook, route))


def _hook(route: Route, request: _Send) -> _Send:
    async def hooked(session: Any, *args: Any, **options: Any) -> Any:
        if is_live() or (handler := route()) is None:
            return await request(session, *args, **options)

        def setting(name: str) -> Any:
            return getattr(session, f"_{name}") if options.get(name) is None else options[name]

        ours = _Middleware(handler, setting("auto_decompress"), setting("read_bufsize"))
        options["middlewares"] = (*(setting("middlewares") or ()), ours)
        return await request(session, *args, **options)

    return hooked


class _Middleware:
    def __init__(self, handler: Handler, decompresses: bool, buffer_size: int) -> None:
        self._handler, self._decompresses, self._buffer_size = handler, decompresses, buffer_size

    async def __call__(self, request: Any, send: _Send) -> Any:
        payload = request.body
        is_stream = not isinstance(payload, bytes | BytesPayload)
        teed = is_stream and self._handler.passive
        body = b"" if teed else await _serialise(payload)
        seen = _translate(request, body)
        unrecordable = websocket.HANDSHAKE in seen.headers and websocket.admit(self._handler, seen)
        outcome = None if unrecordable else await self._handler.abegin(seen)
        if isinstance(outcome, Answer):
            if outcome.response is not None:
                _mark_as_sent(request, len(body))
            return await aiohttp_responses.replayed(request, outcome, self._buffer_size)
        if not is_stream or (teed and outcome is None):
            return await self._send(request, send, outcome)
        write = _tee(payload, outcome) if teed and outcome is not None else partial(_write, body)
        with _written_by(payload, write):
            return await self._send(request, send, outcome)

    async def _send(self, request: Any, send: _Send, tap: Tap | None) -> Any:
        try:
            with live():
                response = await send(request)
        except BaseException as error:
            if tap is not None and (failure := _to_failure(error, request)):
                tap.fail(failure)
            raise
        if tap is not None and response.status != 101:
            aiohttp_responses.watch(response, tap, decompresses=self._decompresses)
        return response


def _translate(request: Any, body: bytes) -> Request:
    # With `compress`, the body is only encoded on its way out.
    omitted = "content-encoding" if request.compress else None
    headers = from_wire(
        (name.encode(), value.encode(errors="surrogateescape"))
        for name, value in request.headers.items()
        if name.lower() != omitted
    )
    return Request(request.method, bare_url(str(request.url)), headers, body)


def _mark_as_sent(request: Any, size: int) -> None:
    """Since 3.14 a caller may wait on an `UploadTracker`, which would say it was aborted."""
    if (tracker := getattr(request, "_upload_tracker", None)) is not None:
        attempt = tracker._attempt_started()
        tracker._accepted = size
        tracker._attempt_finished(attempt)


def _to_failure(error: BaseException, request: Any) -> Failure | None:
    # The total timeout cancels the task, and turns that into an error only above the middleware.
    if isinstance(error, asyncio.CancelledError) and getattr(request._timer, "_cancelled", False):
        return Failure("connect_timeout", "", "TimeoutError")
    return aiohttp_errors.to_failure(error)


class _Writer:
    """Shows `seen` what a payload writes, and passes it on if there is a real writer."""

    def __init__(self, seen: Callable[[bytes], None], writer: Any = None) -> None:
        self._seen, self._writer = seen, writer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._writer, name)

    async def write(self, chunk: bytes, **options: Any) -> None:
        self._seen(bytes(chunk))
        if self._writer is not None:
            await self._writer.write(chunk, **options)

    async def drain(self) -> None:
        if self._writer is not None:
            await self._writer.drain()


async def _serialise(payload: Any) -> bytes:
    if isinstance(payload, bytes):
        return payload
    pieces: list[bytes] = []
    await payload.write(_Writer(pieces.append))
    return b"".join(pieces)


async def _write(body: bytes, writer: Any, length: int | None) -> None:
    await writer.write(body[:length])


def _tee(payload: Any, tap: Tap) -> _Send:
    write: _Send = payload.write_with_length
    return lambda writer, length: write(_Writer(tap.sent, writer), length)


@contextmanager
def _written_by(payload: Any, write: _Send) -> Iterator[None]:
    """The payload itself stays, since the session closes it, and rewinds it for a redirect."""
    payload.write_with_length = write
    try:
        yield
    finally:
        del payload.write_with_length
