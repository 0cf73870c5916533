"""The adapter for httpx and httpx2, at their real transports.

Mock, ASGI and WSGI transports use no network, and are left alone.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from replay._adapters.hooks import patch
from replay._adapters.translate import decode_headers, encode_headers, encode_text
from replay._adapters.transports import Errors, ReplayedStream, TappedStream, TransportAdapter
from replay._engine.handler import Answer, Route
from replay._interaction.messages import Failure, Headers, Request
from replay._interaction.urls import bare_url


def install(module: ModuleType, route: Route) -> None:
    """Hook the sync and async transports of `module`, which is httpx or httpx2."""
    if getattr(module.ByteStream(b"body"), "_stream", None) != b"body":
        raise TypeError("ByteStream keeps its bytes in an unknown place")
    adapter = _Adapter(module, route)
    patch(module.HTTPTransport, "handle_request", adapter.hook)
    patch(module.AsyncHTTPTransport, "handle_async_request", adapter.async_hook)


class _Adapter(TransportAdapter):
    """The translation of one of the two packages' requests and responses."""

    is_in_format_1 = True

    def __init__(self, httpx: ModuleType, route: Route) -> None:
        super().__init__(route, Errors(httpx, httpx.TransportError))
        self._httpx = httpx
        # Each of the two packages insists on streams that derive from its own classes.
        bases = (httpx.SyncByteStream, httpx.AsyncByteStream)
        self.replayed_stream = type("ReplayedStream", (ReplayedStream, *bases), {})
        self.tapped_stream = type("TappedStream", (TappedStream, *bases), {})

    def url(self, request: Any) -> str:
        return bare_url(str(request.url))

    def translate(self, request: Any) -> Request:
        stream = request.stream
        body = stream._stream if type(stream) is self._httpx.ByteStream else b""
        return Request(request.method, self.url(request), decode_headers(request.headers.raw), body)

    def upload(self, request: Any) -> Any:
        if type(request.stream) is self._httpx.ByteStream:
            return None
        return request.stream

    def set_upload(self, request: Any, upload: Any) -> None:
        # Not `request.read()`, which is stale if a hook has replaced the stream.
        request.stream = self._httpx.ByteStream(upload) if isinstance(upload, bytes) else upload

    def build(self, answer: Answer, method: str, body: ReplayedStream, *, is_async: bool) -> Any:
        response = answer.response
        assert response
        return self._httpx.Response(
            response.status,
            headers=encode_headers(answer.headers(method)),
            stream=body,
            extensions={"http_version": b"HTTP/1.1", "reason_phrase": encode_text(response.phrase)},
        )

    def build_error(self, failure: Failure, request: Any) -> Exception:
        error: Exception = self.errors.class_of(failure)(failure.message, request=request)
        return error

    def head(self, response: Any) -> tuple[int, Headers, str]:
        return response.status_code, decode_headers(response.headers.raw), response.reason_phrase

    def wrap_body(self, response: Any, wrap: Callable[[Any], Any]) -> None:
        response.stream = wrap(response.stream)
