"""The adapter for `http.client`, where it is used directly.

Its caller may write a request in any number of steps. So the adapter reads the bytes that the
connection is asked to send, and holds them back until they are a whole request.
"""

import http.client
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

from replay._adapters import http_client, translate
from replay._adapters.hooks import patch
from replay._engine.handler import Answer, Handler, Route, Tap, is_live, live
from replay._interaction.messages import Failure, Request

__tracebackhide__ = True

_Function = Callable[..., Any]

# The attribute of a connection that holds its current exchange.
_EXCHANGE = "_replay_exchange"
# The failures that come before a request is out.
_EARLY = ("refused", "connect_timeout", "tls", "proxy")
# The socket of a connection that was asked to connect before it was known to go live.
_UNCONNECTED = SimpleNamespace(
    **dict.fromkeys(("settimeout", "setsockopt", "setblocking", "close"), lambda *_: None)
)


def install(module: ModuleType, route: Route) -> None:
    """Hook `module`, which is `http.client`."""
    connection = module.HTTPConnection
    patch(connection, "putrequest", partial(_putrequest, route))
    patch(connection, "send", _send)
    patch(connection, "getresponse", _getresponse)
    patch(connection, "close", _close)
    patch(connection, "connect", partial(_connect, route))
    if hasattr(module, "HTTPSConnection"):  # Python may be built without TLS.
        patch(module.HTTPSConnection, "connect", partial(_connect, route))


def url_of(connection: Any, target: str) -> str:
    """Return the origin's URL for a request on `connection`, which may lead to a proxy."""
    scheme = "https" if connection.default_port == http.client.HTTPS_PORT else "http"
    target = target or "/"
    if connection._tunnel_host:
        return translate.full_url(scheme, connection._tunnel_host, connection._tunnel_port, target)
    return translate.full_url(scheme, connection.host, connection.port, target)


def _connect(route: Route, connect: _Function) -> _Function:
    def hooked(connection: Any) -> None:
        handler = None if is_live() else route()
        if handler is None or handler.passive or translate.is_left_live(handler, "more_clients"):
            connect(connection)
        elif not getattr(handler, "is_frozen", True):
            with live():
                connect(connection)
        elif hasattr(type(connection).connect, "__replay_hook__"):
            connection.sock = _UNCONNECTED
        else:  # A subclass has more to do with the socket.
            connect(connection)

    return hooked


def _putrequest(route: Route, putrequest: _Function) -> _Function:
    def hooked(connection: Any, method: str, url: str, *args: Any, **options: Any) -> None:
        putrequest(connection, method, url, *args, **options)
        vars(connection).pop(_EXCHANGE, None)
        if method == "CONNECT":
            return
        address = partial(url_of, connection, url)
        if handler := translate.route_newer_client(route, address):
            setattr(connection, _EXCHANGE, _Exchange(handler, connection, method, address()))

    return hooked


def _send(send: _Function) -> _Function:
    def hooked(connection: Any, data: Any) -> None:
        if connection.sock is _UNCONNECTED:
            connection.sock = None
        exchange = getattr(connection, _EXCHANGE, None)
        if exchange is None or is_live():
            send(connection, data)
            return
        for piece in http_client.Upload(data, passive=True).pieces():
            exchange.write(piece, partial(send, connection))

    return hooked


def _getresponse(getresponse: _Function) -> _Function:
    def hooked(connection: Any) -> Any:
        exchange = vars(connection).pop(_EXCHANGE, None)
        if exchange is None:
            return getresponse(connection)
        return exchange.response(partial(getresponse, connection))

    return hooked


def _close(close: _Function) -> _Function:
    def hooked(connection: Any) -> None:
        vars(connection).pop(_EXCHANGE, None)
        close(connection)

    return hooked


class _Exchange:
    """One request as it is written, and what becomes of it. It is its own body's observer."""

    def __init__(self, handler: Handler, connection: Any, method: str, url: str) -> None:
        self.over = False
        self._handler = handler
        self._connection = connection
        self._request = Request(method, url)
        self._has_head = False
        self._has_begun = False
        self._outcome: Answer | Tap | None = None
        self._held: list[bytes] = []
        self._body: list[bytes] = []
        self._feed: Callable[[bytes], None] = self._count
        self._left = 0
        self._send: Callable[[bytes], None] | None = None

    def write(self, data: bytes, send: Callable[[bytes], None]) -> None:
        """Take bytes that the connection would send. The head comes whole, in the first."""
        self._send = send
        self._held.append(data)
        if not self._has_head:
            head, _, data = data.partition(b"\r\n\r\n")
            self._read_head(head)
            if self._handler.passive:
                self._begin()
        self._feed(data)
        if self.over and not self._has_begun:
            self._begin()
        if self._has_begun:
            self._flush()

    def response(self, getresponse: Callable[[], Any]) -> Any:
        """Return the replayed response, or the live one with a tap on it."""
        if not self._has_head:
            return getresponse()  # It raises, as the request is not out.
        if not self._has_begun:  # The body is shorter than was announced.
            self._begin()
            self._flush()
        outcome = self._outcome
        method = self._request.method
        if isinstance(outcome, Answer):
            self._connection._HTTPConnection__state = "Idle"
            if outcome.response is None:
                assert outcome.error
                raise http_client.to_error(outcome.error)
            return http_client.replayed(method, outcome)
        with self._live():
            response = getresponse()
        if outcome is not None:
            http_client.watch(method, response, outcome)
        return response

    def chunk(self, data: bytes) -> None:
        if not self._has_begun:
            self._body.append(data)
        elif self._outcome is not None and not isinstance(self._outcome, Answer):
            self._outcome.sent(data)

    def end(self) -> None:
        self.over = True

    def fail(self, failure: Failure) -> None:
        self.over = True

    def _read_head(self, head: bytes) -> None:
        self._has_head = True
        fields = (line.partition(b":") for line in head.split(b"\r\n")[1:])
        headers = translate.decode_headers((name, value.strip()) for name, _, value in fields)
        request = self._request = Request(self._request.method, self._request.url, headers)
        length = request.header("content-length") or ""
        if "chunked" in (request.header("transfer-encoding") or "").lower():
            self._feed = http_client.Dechunker(self).feed
        elif length.isdecimal():
            self._left = int(length)

    def _count(self, data: bytes) -> None:
        self._left -= len(data)
        self.chunk(data)
        self.over = self._left <= 0

    def _begin(self) -> None:
        self._has_begun = True
        request = self._request
        request = Request(request.method, request.url, request.headers, b"".join(self._body))
        if translate.admit_websocket(self._handler, request):
            return
        try:
            outcome = self._outcome = self._handler.begin(request)
        except BaseException:
            self._connection.close()  # What was held back must never be sent.
            raise
        if isinstance(outcome, Answer) and outcome.response is None:
            assert outcome.error
            if outcome.error.kind in _EARLY:
                raise http_client.to_error(outcome.error)

    def _flush(self) -> None:
        assert self._send
        held = b"".join(self._held)
        self._held.clear()
        if not isinstance(self._outcome, Answer):
            with self._live():
                self._send(held)

    @contextmanager
    def _live(self) -> Iterator[None]:
        is_connecting = self._connection.sock is None
        try:
            with live():
                yield
        except (OSError, http.client.HTTPException) as error:
            if self._outcome is not None and not isinstance(self._outcome, Answer):
                self._outcome.fail(http_client.to_connection_failure(error, is_connecting))
            raise
