"""The adapter for httpx and httpx2, at their real transports.

Mock, ASGI and WSGI transports use no network, and are left alone.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from replay._adapters import translate
from replay._adapters.hooks import patch
from replay._adapters.translate import (
    ResponseObserver,
    decode_headers,
    encode_headers,
    encode_text,
)
from replay._adapters.transports import Errors, ReplayedStream, TappedStream, next_turn
from replay._engine.handler import Answer, Route, Tap, is_live, live
from replay._interaction.messages import Failure, Request
from replay._interaction.urls import bare_url

__tracebackhide__ = True


def install(module: ModuleType, route: Route) -> None:
    """Hook the sync and async transports of `module`, which is httpx or httpx2."""
    if getattr(module.ByteStream(b"body"), "_stream", None) != b"body":
        raise TypeError("ByteStream keeps its bytes in an unknown place")
    adapter = _Adapter(module, route)
    patch(module.HTTPTransport, "handle_request", adapter.hook)
    patch(module.AsyncHTTPTransport, "handle_async_request", adapter.async_hook)


class _Adapter:
    """The hooks for one of the two packages, built on that package's own classes."""

    def __init__(self, httpx: ModuleType, route: Route) -> None:
        self._httpx = httpx
        self._route = route
        self.errors = Errors(httpx, httpx.TransportError)
        # Each of the two packages insists on streams that derive from its own classes.
        bases = (httpx.SyncByteStream, httpx.AsyncByteStream)
        self._replayed = type("ReplayedStream", (ReplayedStream, *bases), {})
        self._tapped = type("TappedStream", (TappedStream, *bases), {})

    def hook(self, send: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap `HTTPTransport.handle_request`."""

        def handle_request(transport: Any, request: Any) -> Any:
            if is_live() or (handler := self._route()) is None:
                return send(transport, request)
            whole = type(request.stream) is self._httpx.ByteStream
            teed = handler.passive and not whole
            if not (whole or teed):
                self._set_body(request, b"".join(request.stream))
            translated = _translate(request, teed=teed)
            outcome = None
            if not translate.admit_websocket(handler, translated):
                outcome = handler.begin(translated)
            if isinstance(outcome, Answer):
                return self._replay(request, outcome)
            with _Sending(self, request, outcome, teed), live():
                response = send(transport, request)
            return self._watch(request, response, outcome)

        return handle_request

    def async_hook(self, send: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap `AsyncHTTPTransport.handle_async_request`."""

        async def handle_async_request(transport: Any, request: Any) -> Any:
            if is_live() or (handler := self._route()) is None:
                return await send(transport, request)
            whole = type(request.stream) is self._httpx.ByteStream
            teed = handler.passive and not whole
            if not (whole or teed):
                self._set_body(request, b"".join([piece async for piece in request.stream]))
            translated = _translate(request, teed=teed)
            outcome = None
            if not translate.admit_websocket(handler, translated):
                outcome = await handler.abegin(translated)
            if isinstance(outcome, Answer):
                # As on a network, a loop that polls must not starve the task that would stop it.
                await next_turn()
                return self._replay(request, outcome)
            with _Sending(self, request, outcome, teed), live():
                response = await send(transport, request)
            return self._watch(request, response, outcome)

        return handle_async_request

    def _set_body(self, request: Any, body: bytes) -> None:
        """Replace the stream that gets sent. `request.read()` is stale if a hook replaced it."""
        request.stream = self._httpx.ByteStream(body)

    def _replay(self, request: Any, answer: Answer) -> Any:
        response = answer.response
        error = self._error(answer.error, request) if answer.error else None
        if response is None:
            assert error
            raise error
        return self._httpx.Response(
            response.status,
            headers=encode_headers(answer.headers(request.method)),
            stream=self._replayed(answer.chunks(request.method), error, answer.on_tick),
            extensions={"http_version": b"HTTP/1.1", "reason_phrase": encode_text(response.phrase)},
        )

    def _watch(self, request: Any, response: Any, tap: Tap | None) -> Any:
        status = response.status_code
        if tap is None or status == 101:
            return response
        headers = decode_headers(response.headers.raw)
        observer = ResponseObserver(tap, request.method, status, headers, response.reason_phrase)
        on_error = partial(self.errors.report, observer.fail)
        response.stream = self._tapped(response.stream, observer.chunk, observer.end, on_error)
        return response

    def tee(self, upload: Any, tap: Tap) -> Any:
        """Return a stream that copies `upload` to `tap` as it is sent."""
        return self._tapped(upload, tap.sent, lambda: None, lambda _: None)

    def _error(self, failure: Failure, request: Any) -> Exception:
        error: Exception = self.errors.class_of(failure)(failure.message, request=request)
        return error


class _Sending:
    """A context for sending a live request, which tees its upload and reports its failure."""

    def __init__(self, adapter: _Adapter, request: Any, tap: Tap | None, teed: bool) -> None:
        self._adapter = adapter
        self._request = request
        self._tap = tap
        self._teed = teed
        self._upload = request.stream

    def __enter__(self) -> None:
        if self._tap is not None and self._teed:
            self._request.stream = self._adapter.tee(self._upload, self._tap)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._request.stream = self._upload  # A redirect or a retry sends it again.
        if self._tap is not None:
            self._adapter.errors.report(self._tap.fail, error)


def _translate(request: Any, *, teed: bool) -> Request:
    """Return the request as plain data. A teed body is left out: the tap gets it as it leaves."""
    body = b"" if teed else request.stream._stream
    return Request(
        request.method, bare_url(str(request.url)), decode_headers(request.headers.raw), body
    )
