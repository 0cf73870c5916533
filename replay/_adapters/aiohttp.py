"""The adapter for aiohttp 3.12 and later: the innermost middleware, below cookies and redirects.

The middleware comes first, then what it needs for uploads, replayed responses, live responses and
errors, in that order.
"""

import asyncio
import re
import sys
from ast import literal_eval
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from inspect import signature
from types import ModuleType, SimpleNamespace
from typing import Any

import aiohttp
from aiohttp import BytesPayload, ClientResponse, HttpVersion11, StreamReader
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from replay._adapters import aiohttp_sockets, translate
from replay._adapters.hooks import patch
from replay._adapters.socket_observer import handshake_request, observer_for
from replay._adapters.translate import (
    EVENTS_PER_TURN,
    ResponseObserver,
    decode_headers,
    encode_headers,
    encode_text,
    error_class,
    os_arguments,
    tls_error,
)
from replay._engine.cancellation import (
    CANCELLED,
    is_cancellation,
    report_cancellation,
    wait_to_be_cancelled,
)
from replay._engine.handler import Answer, Handler, Route, Tap, is_bodiless, is_live, live
from replay._interaction.messages import Failure, FailureKind, Request
from replay._interaction.urls import bare_url

__tracebackhide__ = True

_Send = Callable[..., Awaitable[Any]]

# aiohttp's exceptions and their kinds of failure. The first that fits decides.
_KINDS: dict[str, FailureKind] = {
    "ConnectionTimeoutError": "connect_timeout",
    "ServerTimeoutError": "timeout",
    "ClientProxyConnectionError": "proxy",
    "ClientHttpProxyError": "proxy",
    "ClientSSLError": "tls",
    "ServerFingerprintMismatch": "tls",
    "ClientConnectorError": "refused",
    "ClientError": "broken",
}
# The exception for each kind, where the recorded one is another client's.
_ERRORS: dict[str, str] = {
    "connect_timeout": "ConnectionTimeoutError",
    "timeout": "SocketTimeoutError",
    "proxy": "ClientProxyConnectionError",
    "tls": "ClientConnectorSSLError",
    "refused": "ClientConnectorError",
    "broken": "ServerDisconnectedError",
}
# These classes word their own messages, so the parts have to be taken out again.
_CANNOT_CONNECT = re.compile(r"Cannot connect to host (.*?):(\d+) ssl:.*? \[(.*)\]", re.DOTALL)
_CERTIFICATE = re.compile(r"""\w+: \(\d+, (['"].*['"])\)""", re.DOTALL)
_BAD_RESPONSE = re.compile(r"""(\d+), message=(['"].*['"]), url='(.*)'""", re.DOTALL)

# The content encodings that aiohttp's parser undoes.
_DECODED = ("gzip", "deflate", "br", "zstd")
# The attribute of a live response that holds what to call when its head has come.
_ON_HEAD = "_replay_on_head"
_READS = ("read", "readany", "readchunk", "readuntil")


def install(module: ModuleType, route: Route) -> None:
    """Hook the `ClientSession` of `module`, which is aiohttp."""
    if "middlewares" not in signature(module.ClientSession._request).parameters:
        raise TypeError("aiohttp 3.12 or later is needed")
    patch(module.ClientSession, "_request", partial(_hook, route))
    patch(module.ClientResponse, "start", _start_hook)
    aiohttp_sockets.install(module)


def _start_hook(start: _Send) -> _Send:
    """Tap a response as soon as it has a head, since a subclass's `start` may go on to read it."""

    async def hooked(response: Any, connection: Any) -> Any:
        started = await start(response, connection)
        if on_head := vars(response).pop(_ON_HEAD, None):
            on_head(response)
        return started

    return hooked


def _hook(route: Route, request: _Send) -> _Send:
    async def hooked(session: Any, *args: Any, **options: Any) -> Any:
        if is_live() or (handler := route()) is None:
            return await request(session, *args, **options)

        def setting(name: str) -> Any:
            if options.get(name) is None:
                return getattr(session, f"_{name}")
            return options[name]

        ours = _Middleware(handler, setting("auto_decompress"), setting("read_bufsize"))
        options["middlewares"] = (*(setting("middlewares") or ()), ours)
        return await request(session, *args, **options)

    return hooked


class _Middleware:
    """The client middleware that takes one request, and each of its redirects, to a handler."""

    def __init__(self, handler: Handler, decompresses: bool, buffer_size: int) -> None:
        self._handler = handler
        self._decompresses = decompresses
        self._buffer_size = buffer_size

    async def __call__(self, request: Any, send: _Send) -> Any:
        payload = request.body
        is_stream = not isinstance(payload, bytes | BytesPayload)
        teed = is_stream and self._handler.passive
        body = b"" if teed else await _serialise(payload)
        translated = _translate(request, body)
        outcome = None
        if aiohttp_sockets.is_recorded(self._handler, translated):
            return await self._open_socket(request, send, translated)
        if not translate.admit_websocket(self._handler, translated):
            outcome = await self._handler.abegin(translated)
        if isinstance(outcome, Answer):
            if outcome.response is not None:
                _mark_as_sent(request, len(body))
            return await _replayed(request, outcome, self._buffer_size)
        if not is_stream or (teed and outcome is None):
            return await self._send(request, send, outcome)
        write: _Send = partial(_write, body)
        if teed and outcome is not None:
            write = _tee(payload, outcome)
        with _written_by(payload, write):
            return await self._send(request, send, outcome)

    async def _open_socket(self, request: Any, send: _Send, translated: Request) -> Any:
        outcome = await self._handler.abegin(handshake_request(translated.url, translated.headers))
        if isinstance(outcome, Answer) and outcome.socket:
            return await aiohttp_sockets.replayed(request, send, outcome)
        if isinstance(outcome, Answer):
            return await _replayed(request, outcome, self._buffer_size)
        response = await self._send(request, send, outcome)
        if response.status == 101 and (observer := observer_for(self._handler, outcome)):
            aiohttp_sockets.observe(response, observer)
        return response

    async def _send(self, request: Any, send: _Send, tap: Tap | None) -> Any:
        response_class = request.response_class

        def tapped_response(*args: Any, **options: Any) -> Any:
            response = response_class(*args, **options)
            setattr(response, _ON_HEAD, partial(self._on_head, tap))
            return response

        request.response_class = tapped_response
        try:
            with live():
                return await send(request)
        except BaseException as error:
            if tap is not None and (failure := _sending_failure(error, request)):
                tap.fail(failure)
            raise
        finally:
            request.response_class = response_class

    def _on_head(self, tap: Tap | None, response: Any) -> None:
        if tap is not None and response.status != 101:
            has_body = not is_bodiless(response.method, response.status)
            _watch(response, tap, decompresses=self._decompresses and has_body)


def _translate(request: Any, body: bytes) -> Request:
    # With `compress`, the body is only encoded on its way out.
    omitted = "content-encoding" if request.compress else None
    headers = decode_headers(
        (name.encode(), _as_sent(value))
        for name, value in request.headers.items()
        if name.lower() != omitted
    )
    return Request(request.method, bare_url(str(request.url)), headers, body)


def _as_sent(value: object) -> bytes:
    """Return a header's value as aiohttp writes it. `str` of some enums' members is their name."""
    if not isinstance(value, str):  # Nothing would record this error, so a replay raises it too.
        raise TypeError(f"Cannot serialize non-str key {value!r}")
    return str(value).encode(errors="surrogateescape")


def _mark_as_sent(request: Any, size: int) -> None:
    """Finish the request's `UploadTracker` (since 3.14), which would say that it was aborted."""
    tracker = getattr(request, "_upload_tracker", None)
    if tracker is not None:
        upload = tracker._attempt_started()
        tracker._accepted = size
        tracker._attempt_finished(upload)


class _Writer:
    """A payload's writer that copies each chunk to `on_chunk`, and to the real writer if any."""

    def __init__(self, on_chunk: Callable[[bytes], None], writer: Any = None) -> None:
        self._on_chunk = on_chunk
        self._writer = writer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._writer, name)

    async def write(self, chunk: bytes, **options: Any) -> None:
        self._on_chunk(bytes(chunk))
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
    """Make `write` send the payload. The object stays, since the session rewinds and closes it."""
    payload.write_with_length = write
    try:
        yield
    finally:
        del payload.write_with_length


async def _replayed(request: Any, answer: Answer, buffer_size: int) -> Any:
    """Return the `ClientResponse` for `answer`, or raise its error."""
    await asyncio.sleep(0)  # As on a network, a loop that polls must not starve other tasks.
    stored = answer.response
    error = None
    if answer.error:
        error = _to_error(answer.error, request, in_body=bool(stored))
    if stored is None:
        assert error
        raise error
    raw = tuple(encode_headers(translate.with_checksums(request.method, answer)))
    head = SimpleNamespace(
        version=HttpVersion11,
        code=stored.status,
        reason=_text(encode_text(stored.phrase)),
        headers=CIMultiDictProxy(CIMultiDict((_text(name), _text(value)) for name, value in raw)),
        raw_headers=raw,
    )
    connection = _NoConnection(head)
    connection.body = _ReplayedBody(connection, buffer_size, answer, request.method, error)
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
    if "stream_writer" in signature(ClientResponse.__init__).parameters:  # Since 3.14.
        return {"stream_writer": SimpleNamespace(output_size=0)}
    return {}


class _NoConnection:
    """A stand-in for a replayed response's connection and its protocol."""

    connected = True
    upgraded = closed = _reading_paused = False
    transport = None
    body: StreamReader

    def __init__(self, head: object) -> None:
        self._head = head
        self.protocol = self

    async def read(self) -> tuple[object, StreamReader]:
        return self._head, self.body

    def add_callback(self, on_release: Callable[[], None]) -> None:
        on_release()

    def _do_nothing(self, *_: object, **__: object) -> None:
        pass

    release = close = pause_reading = resume_reading = _do_nothing


class _ReplayedBody(StreamReader):
    """A recorded body, which takes its next event whenever a reader would wait for the network."""

    def __init__(
        self, protocol: Any, limit: int, answer: Answer, method: str, error: Exception | None
    ) -> None:
        super().__init__(protocol, limit, loop=asyncio.get_running_loop())
        self._chunks = answer.chunks(method)
        self._on_tick = answer.on_tick
        self._error = error
        self._taken = 0

    async def _wait(self, func_name: str) -> None:
        self._taken += 1
        # A caller that was cancelled had all of these events first.
        if self._taken % EVENTS_PER_TURN == 0 and not self._on_tick:
            await asyncio.sleep(0)
        chunk = next(self._chunks, None)
        if chunk is not None:
            self.begin_http_chunk_receiving()
            self.feed_data(chunk)
            self.end_http_chunk_receiving()
        elif self._on_tick:
            await wait_to_be_cancelled(self._on_tick)
        elif self._error:
            self.set_exception(self._error)
            raise self._error
        else:
            self.feed_eof()

    async def wait_eof(self) -> None:
        while not self.is_eof():
            await self._wait("wait_eof")


def _watch(response: Any, tap: Tap, *, decompresses: bool) -> None:
    """Report a live response to `tap` as the caller reads it."""
    headers = decode_headers(response.raw_headers)
    if decompresses and response.headers.get("content-encoding", "").lower() in _DECODED:
        # The parser has undone the encoding before any hook can see the bytes.
        headers = tuple(h for h in headers if h[0] not in ("content-encoding", "content-length"))
    reason = (response.reason or "").encode(errors="surrogateescape").decode("latin-1")
    observer = ResponseObserver(tap, response.method, response.status, headers, reason)
    body = response.content
    if body.at_eof():
        observer.end()
    elif not observer.over:
        _TappedBody(body, observer).attach()


class _TappedBody:
    """Hooks on a live body, which report each piece taken, and the rest once it has arrived."""

    def __init__(self, body: Any, observer: ResponseObserver) -> None:
        self._body = body
        self._observer = observer
        self._class = type(body)
        self._taking = False
        self._has_given_up = False
        self._put_back = 0  # Bytes that were reported and then unread, and so will come again.

    def attach(self) -> None:
        # The parser holds this very object, and its slots leave no room for hooks but in a class.
        hooks = {name: self._reporting(getattr(self._class, name)) for name in _READS}
        hooks |= {"_read_nowait_chunk": self._take, "unread_data": self._unread}
        hooks |= {"set_exception": self._close, "__slots__": ()}
        self._body.__class__ = type(self._class.__name__, (self._class,), hooks)
        self._body.on_eof(self._finish)

    def _reporting(self, read: Callable[..., Any]) -> Any:
        async def reporting(*args: Any, **options: Any) -> Any:
            if self._has_given_up:
                self._resume()
            try:
                return await read(*args, **options)
            except asyncio.CancelledError:
                self._has_given_up = True
                self._observer.fail(CANCELLED)
                raise
            except Exception as error:
                failure = _to_failure(error)
                # aiohttp raises "Connection closed" when the caller reads after `release()`.
                # That is no failure of the network.
                if failure and failure.message != "Connection closed":
                    self._observer.fail(failure)
                raise

        return reporting

    def _resume(self) -> None:
        """Go on after a read that was cancelled. The rest may have arrived meanwhile."""
        self._has_given_up = False
        if self._body.is_eof():
            self._finish()

    def _close(self, *args: Any, **options: Any) -> None:
        """Report a cancellation that came between two reads, and now closes the response."""
        report_cancellation(self._observer.fail, sys.exception())
        self._class.set_exception(self._body, *args, **options)

    def _take(self, size: int) -> bytes:
        self._taking = True  # Taking may resume the parser, which may reach the end.
        try:
            data: bytes = self._class._read_nowait_chunk(self._body, size)
        finally:
            self._taking = False
        self._report(data)
        if self._body.is_eof():
            self._finish()
        return data

    def _unread(self, data: bytes) -> None:
        self._put_back += len(data)
        self._class.unread_data(self._body, data)

    def _report(self, data: bytes) -> None:
        repeated = self._put_back
        self._put_back = max(0, repeated - len(data))
        self._observer.chunk(data[repeated:])

    def _finish(self) -> None:
        if not (self._taking or self._has_given_up or self._observer.over):
            self._report(b"".join(self._body._buffer)[self._body._buffer_offset :])
            self._observer.end()


def _sending_failure(error: BaseException, request: Any) -> Failure | None:
    # The total timeout cancels the task, and turns that into an error only above the middleware.
    if isinstance(error, asyncio.CancelledError) and getattr(request._timer, "_cancelled", False):
        return Failure("connect_timeout", "", "TimeoutError")
    if is_cancellation(error):
        return CANCELLED
    return _to_failure(error)


def _to_failure(error: BaseException) -> Failure | None:
    """Return an exception's failure, or `None` for cancellation and the caller's own error."""
    for name, kind in _KINDS.items():
        if isinstance(error, getattr(aiohttp, name)):
            return Failure(kind, str(error), type(error).__name__)
    if isinstance(error, TimeoutError):
        return Failure("timeout", str(error), "TimeoutError")
    if isinstance(error, OSError):  # The session is about to wrap it in this class.
        return Failure("broken", str(error), "ClientOSError")
    return None


def _to_error(failure: Failure, request: Any, *, in_body: bool) -> Exception:
    """Return the exception that aiohttp would raise for `failure`."""
    # The total timeout is a plain error without words, unlike a socket's of the same name.
    if failure.name == "TimeoutError" and not failure.message:
        return TimeoutError()
    usual = _ERRORS[failure.kind]
    if in_body and failure.kind == "broken":
        usual = "ClientPayloadError"
    recorded_class = error_class(aiohttp, failure.name, aiohttp.ClientError)
    try:
        return _build_error(recorded_class or getattr(aiohttp, usual), failure, request)
    except TypeError:  # It takes more than a message.
        return _build_error(getattr(aiohttp, usual), failure, request)


def _build_error(kind: type[Exception], failure: Failure, request: Any) -> Exception:
    message = failure.message
    if issubclass(kind, aiohttp.ClientConnectorError):
        key = request.connection_key
        if found := _CANNOT_CONNECT.fullmatch(message):
            key = key._replace(host=found[1], port=int(found[2]))
            message = found[3]
        if found := _CERTIFICATE.fullmatch(message):
            message = _unquoted(found[1])
        if failure.kind == "tls":
            return kind(key, tls_error(message))
        return kind(key, OSError(None, message))
    if issubclass(kind, aiohttp.ClientResponseError) and (found := _BAD_RESPONSE.match(message)):
        request_info = request.request_info._replace(real_url=URL(found[3]))
        return kind(request_info, (), status=int(found[1]), message=_unquoted(found[2]))
    if issubclass(kind, OSError):
        return kind(*os_arguments(message))
    return kind(message)


def _unquoted(quoted: str) -> str:
    """Return the text whose `repr` is `quoted`."""
    try:
        return str(literal_eval(quoted))
    except (SyntaxError, TypeError, ValueError, MemoryError, RecursionError):  # Edited by hand.
        return quoted[1:-1]
