"""The adapter for httpcore and httpcore2, where they are used without httpx."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from replay._adapters.hooks import patch
from replay._adapters.translate import decode_headers, encode_headers, encode_text, full_url
from replay._adapters.transports import Errors, ReplayedStream, TransportAdapter
from replay._engine.handler import Answer, Route
from replay._interaction.messages import Headers, Request

_BASE_ERRORS = ("TimeoutException", "NetworkError", "ProtocolError", "ProxyError")


def install(module: ModuleType, route: Route) -> None:
    """Hook the pools, which proxies derive from, and the single connections of `module`."""
    adapter = _Adapter(module, route)
    for owner in (module.ConnectionPool, module.HTTPConnection):
        patch(owner, "handle_request", adapter.hook)
    for owner in (module.AsyncConnectionPool, module.AsyncHTTPConnection):
        patch(owner, "handle_async_request", adapter.async_hook)


class _Adapter(TransportAdapter):
    """The translation of one of the two packages' requests and responses."""

    def __init__(self, httpcore: ModuleType, route: Route) -> None:
        bases = [getattr(httpcore, name) for name in _BASE_ERRORS]
        super().__init__(route, Errors(httpcore, *bases))
        self._httpcore = httpcore
        self._whole = type(httpcore.Request("GET", "http://localhost/").stream)

    def url(self, request: Any) -> str:
        url = request.url
        scheme, host, target = (
            part.decode("latin-1") for part in (url.scheme, url.host, url.target)
        )
        return full_url(scheme, host, url.port, target)

    def translate(self, request: Any) -> Request:
        body = b"".join(request.stream) if self.upload(request) is None else b""
        headers = decode_headers(request.headers)
        return Request(request.method.decode("latin-1"), self.url(request), headers, body)

    def upload(self, request: Any) -> Any:
        if type(request.stream) is self._whole:
            return None
        return request.stream

    def set_upload(self, request: Any, upload: Any) -> None:
        request.stream = self._whole(upload) if isinstance(upload, bytes) else upload

    def build(self, answer: Answer, method: str, body: ReplayedStream, *, is_async: bool) -> Any:
        response = answer.response
        assert response
        return self._httpcore.Response(
            response.status,
            headers=encode_headers(answer.headers(method)),
            content=body,
            extensions={"http_version": b"HTTP/1.1", "reason_phrase": encode_text(response.phrase)},
        )

    def head(self, response: Any) -> tuple[int, Headers, str]:
        reason = response.extensions.get("reason_phrase", b"").decode("latin-1")
        return response.status, decode_headers(response.headers), reason

    def wrap_body(self, response: Any, wrap: Callable[[Any], Any]) -> None:
        response.stream = wrap(response.stream)
