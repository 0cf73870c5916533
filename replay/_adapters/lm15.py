"""The adapter for lm15, DSPy's default transport, which speaks HTTP on sockets of its own."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from replay._adapters.hooks import patch
from replay._adapters.transports import Errors, ReplayedStream, TransportAdapter
from replay._engine.handler import Answer, Route
from replay._interaction.messages import Headers, Request
from replay._interaction.urls import bare_url


def install(module: ModuleType, route: Route) -> None:
    """Hook `module`, which is `lm15.transports` or the copy of it inside DSPy."""
    adapter = _Adapter(module, route)
    patch(module.StdlibTransport, "stream", adapter.hook)
    patch(module.StdlibAsyncTransport, "_do_stream", adapter.async_hook)


class _Adapter(TransportAdapter):
    """The translation of lm15's requests and responses."""

    def __init__(self, transports: ModuleType, route: Route) -> None:
        super().__init__(route, Errors(transports, transports.TransportError))
        self._transports = transports

    def url(self, request: Any) -> str:
        return bare_url(request.url)

    def translate(self, request: Any) -> Request:
        return Request(request.method, self.url(request), _lower(request.headers), request.body)

    def build(self, answer: Answer, method: str, body: ReplayedStream, *, is_async: bool) -> Any:
        async def release_async(_: bool) -> None:
            """A replay has no connection to give back."""

        assert answer.response
        head = {
            "status": answer.response.status,
            "reason": answer.response.phrase,
            "headers": list(answer.headers(method)),
            "http_version": "HTTP/1.1",
        }
        if is_async:
            build = self._transports.AsyncTransportResponse
            return build(**head, chunks=body, release=release_async)
        return self._transports.TransportResponse(**head, chunks=body, release=lambda _: None)

    def head(self, response: Any) -> tuple[int, Headers, str]:
        return response.status, _lower(response.headers), response.reason

    def wrap_body(self, response: Any, wrap: Callable[[Any], Any]) -> None:
        body = response._chunks = wrap(response._chunks)
        release = response._release

        def noting_release(is_consumed: bool) -> Any:
            body.note_closing()  # A response closes its connection, and not its stream.
            return release(is_consumed)

        response._release = noting_release


def _lower(headers: list[tuple[str, str]]) -> Headers:
    return tuple((_as_sent(name).lower(), _as_sent(value)) for name, value in headers)


def _as_sent(text: str) -> str:
    text.encode(errors="replace")  # This raises what lm15 does for anything but text.
    return format(text)
