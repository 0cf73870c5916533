"""The adapter for the asyncio and threading clients of websockets 15 and later.

SDKs subclass `connect` or bind it when they are imported, so the name is never replaced. The hook
is where it opens its connection: a replay gives it one end of a socket pair, and a live socket is
observed through its protocol object.
"""

import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from replay._adapters import stuck_threads, translate
from replay._adapters.hooks import patch
from replay._adapters.socket_observer import (
    BINARY,
    CLOSE,
    CONTINUATION,
    TEXT,
    SocketObserver,
    from_frame,
    handshake_request,
    observer_for,
)
from replay._engine.handler import Answer, Handler, Route, is_live, live
from replay._interaction.messages import Failure, FailureKind, Request
from replay._interaction.websocket import Kind, Message

if TYPE_CHECKING:
    from replay._adapters.socket_server import LocalServer

__tracebackhide__ = True

_Function = Callable[..., Any]
# The arguments of `connect` that shape the handshake.
_OF_PROTOCOL = ("origin", "subprotocols")
# A client whose read timed out this recently is taken to be polling.
_POLLING_SECONDS = 1.5


def install(module: ModuleType, route: Route) -> None:
    """Hook `module`, which is one of the two clients. An older release is left to the guard."""
    if not hasattr(module, "get_proxy"):
        return
    stuck_threads.prepare()
    if module.__name__.endswith("asyncio.client"):
        name = "open_tcp_connection"
        if not hasattr(module.connect, name):
            name = "create_connection"
        patch(module.connect, name, partial(_async_hook, route, module))
    elif hasattr(module, "reconnect"):
        patch(module.reconnect, "open_connection", partial(_sync_hook, route, module))
    elif not hasattr(module, "_replay_connect"):
        _replace_body(module.connect, partial(_function_hook, route, module))


def _handler(route: Route) -> Handler | None:
    if is_live() or (handler := route()) is None:
        return None
    if translate.is_left_live(handler, "websockets"):
        return None
    return handler


def _async_hook(route: Route, module: Any, open_connection: _Function) -> _Function:
    async def hooked(connect: Any) -> Any:
        if (handler := _handler(route)) is None:
            return await open_connection(connect)
        uri = module.parse_uri(connect.uri)
        factory = getattr(connect, "factory", None) or connect.protocol_factory
        connection = factory(uri)
        request = _request(connection.protocol, connect.additional_headers)
        outcome = await handler.abegin(request)
        if not isinstance(outcome, Answer):
            observer = observer_for(handler, outcome)
            with _connecting(observer):
                connection = await open_connection(connect)
            return _observe_async(connection, observer)
        options = getattr(connect, "create_connection_kwargs", None)
        if options is None:
            options = connect.connection_kwargs
        server = _serve(outcome, options.get("sock"), options.get("ssl"), connect.proxy)
        await connection.loop.create_connection(lambda: connection, sock=server.client_end)
        server.cancel_after_miss()
        waiters = _count_waits_for_close(connection)
        server.follow(lambda: bool(waiters) or _is_waiting(connection))
        return connection

    return hooked


def _sync_hook(route: Route, module: Any, open_connection: _Function) -> _Function:
    def hooked(connect: Any, deadline: Any) -> Any:
        if (handler := _handler(route)) is None:
            return open_connection(connect, deadline)

        def open_with(**changes: Any) -> Any:
            changed = object.__new__(type(connect))
            vars(changed).update(vars(connect), **changes)
            return open_connection(changed, deadline)

        options = vars(connect) | connect.protocol_kwargs
        return _open_sync(handler, module, connect.uri, options, open_with)

    return hooked


def _function_hook(route: Route, module: Any, connect: _Function) -> _Function:
    def hooked(uri: str, **options: Any) -> Any:
        if (handler := _handler(route)) is None:
            return connect(uri, **options)

        def open_with(**changes: Any) -> Any:
            if "sock" in changes:  # Only a Unix socket is spared the options of TCP.
                changes |= {"unix": True, "path": None}
            return connect(uri, **options | changes)

        return _open_sync(handler, module, uri, options, open_with)

    return hooked


def _replace_body(function: Any, wrap: Callable[[_Function], _Function]) -> None:
    """Hook a function under every name that it was imported by."""
    original = FunctionType(function.__code__, function.__globals__, function.__name__)
    original.__kwdefaults__ = function.__kwdefaults__

    def body(*args: Any, **options: Any) -> Any:
        return globals()["_replay_connect"](*args, **options)

    function.__globals__["_replay_connect"] = wrap(original)
    function.__wrapped__ = original
    function.__code__ = body.__code__


def _open_sync(
    handler: Handler, module: Any, uri: str, options: dict[str, Any], open_with: _Function
) -> Any:
    """Open a threading client's connection. `open_with` does so with some arguments changed."""
    ws_uri = module.parse_uri(uri)
    protocol = module.ClientProtocol(ws_uri, **{name: options.get(name) for name in _OF_PROTOCOL})
    outcome = handler.begin(_request(protocol, options.get("additional_headers")))
    if isinstance(outcome, Answer):
        server = _serve(
            outcome, options.get("sock"), options.get("ssl"), options.get("proxy", True)
        )
        connection = open_with(sock=server.client_end, ssl=_NoTls() if ws_uri.secure else None)
        is_polling = _notice_polling(connection)
        server.follow(lambda: is_polling() or _is_waiting(connection))
        return connection
    observer = observer_for(handler, outcome)
    create = options.get("create_connection") or module.ClientConnection

    def create_observed(*args: Any, **settings: Any) -> Any:
        return _observe_sync(create(*args, **settings), observer)

    with _connecting(observer):
        return open_with(create_connection=create_observed)


class _NoTls:
    """A stand-in for an SSL context, since a replayed `wss://` socket has no network to cross."""

    def wrap_socket(self, sock: socket.socket, **_: object) -> socket.socket:
        return sock


def _request(protocol: Any, additional_headers: Any) -> Request:
    head = protocol.connect()
    head.headers.update(additional_headers or ())
    uri = getattr(protocol, "uri", None) or protocol.wsuri
    url = translate.full_url("https" if uri.secure else "http", uri.host, uri.port, head.path)
    return handshake_request(url, head.headers.raw_items())


def _serve(answer: Answer, own_socket: Any, context: object, proxy: object) -> "LocalServer":
    """Start the server that gives `answer`, or raise the error that kept the client from one."""
    from replay._adapters.socket_server import LocalServer

    if own_socket:  # The library would have taken it over.
        own_socket.close()
    if answer.response is None and answer.error and answer.error.kind != "broken":
        raise _to_error(answer.error)
    return LocalServer(answer, context if isinstance(context, ssl.SSLContext) else None, proxy)


def _is_waiting(connection: Any) -> bool:
    return bool(connection.recv_messages.get_in_progress)


def _notice_polling(connection: Any) -> Callable[[], bool]:
    """Return a test of whether a threading client waits between reads that time out at once."""
    get = connection.recv_messages.get
    polls_until = 0.0

    def get_noticed(*args: Any, **options: Any) -> Any:
        nonlocal polls_until
        polls_until = 0.0
        try:
            return get(*args, **options)
        except TimeoutError:
            polls_until = time.monotonic() + _POLLING_SECONDS
            raise

    connection.recv_messages.get = get_noticed
    return lambda: time.monotonic() < polls_until


def _count_waits_for_close(connection: Any) -> list[None]:
    """Return a list that has an item for each task in the connection's `wait_closed`."""
    waiters: list[None] = []
    wait = connection.wait_closed

    async def wait_closed() -> None:
        waiters.append(None)
        try:
            await wait()
        finally:
            waiters.pop()

    connection.wait_closed = wait_closed
    return waiters


@contextmanager
def _connecting(observer: SocketObserver | None) -> Iterator[None]:
    """Let a step of a live handshake through, and report its failure."""
    try:
        with live():
            yield
    except BaseException as error:
        if observer and (failure := _to_failure(error)):
            observer.fail(failure)
        raise


def _observe_async(connection: Any, observer: SocketObserver | None) -> Any:
    shake_hands = connection.handshake
    send = connection.send
    get = connection.recv_messages.get

    async def handshake(*args: Any, **options: Any) -> None:
        with _connecting(observer):
            await shake_hands(*args, **options)

    connection.handshake = handshake
    if observer is None:
        return connection

    async def send_observed(*args: Any, **options: Any) -> None:
        observer.sent_late()
        await send(*args, **options)

    async def get_observed(*args: Any, **options: Any) -> Any:
        message = await get(*args, **options)
        observer.was_read()
        return message

    return _observe(connection, observer, send_observed, get_observed)


def _observe_sync(connection: Any, observer: SocketObserver | None) -> Any:
    if observer is None:
        return connection
    send = connection.send
    get = connection.recv_messages.get

    def send_observed(*args: Any, **options: Any) -> None:
        observer.sent_late()
        send(*args, **options)

    def get_observed(*args: Any, **options: Any) -> Any:
        message = get(*args, **options)
        observer.was_read()
        return message

    return _observe(connection, observer, send_observed, get_observed)


def _observe(connection: Any, observer: SocketObserver, send: _Function, get: _Function) -> Any:
    """Report all that passes on a connection, given its hooks for sending and for reading."""
    protocol = connection.protocol
    sent = _Assembler("send", observer.sent)
    received = _Assembler("receive", observer.arrived)

    def on_response(response: Any) -> None:
        headers = response.headers.raw_items()
        body = bytes(response.body or b"")
        observer.head(response.status_code, headers, response.reason_phrase, body)

    def on_streaming(*_: object, **__: object) -> None:
        received.report = observer.received  # The end of such a read is not seen.
        observer.was_read()

    connection.send = send
    connection.recv_messages.get = get
    _call_first(connection.recv_messages, "get_iter", on_streaming)
    _call_first(protocol, "process_response", on_response)
    _call_first(protocol, "send_frame", sent.add)
    _call_first(protocol, "recv_frame", received.add)
    _call_first(protocol, "receive_eof", observer.broke)
    return connection


def _call_first(owner: Any, name: str, hook: _Function) -> None:
    method = getattr(owner, name)

    def hooked(*args: Any, **options: Any) -> Any:
        hook(*args, **options)
        return method(*args, **options)

    setattr(owner, name, hooked)


class _Assembler:
    """The frames of one side, put together as messages. Pings and pongs are left out."""

    def __init__(self, kind: Kind, report: Callable[[Message], None]) -> None:
        self.report = report
        self._kind = kind
        self._opcode = TEXT
        self._fragments: list[bytes] = []

    def add(self, frame: Any) -> None:
        if frame.opcode == CLOSE:
            self.report(from_frame(self._kind, CLOSE, bytes(frame.data)))
        if frame.opcode not in (CONTINUATION, TEXT, BINARY):
            return
        if frame.opcode != CONTINUATION:
            self._opcode = frame.opcode
            self._fragments = []
        self._fragments.append(bytes(frame.data))
        if frame.fin:
            self.report(from_frame(self._kind, self._opcode, b"".join(self._fragments)))


def _to_failure(error: BaseException) -> Failure | None:
    """Return the failure of a handshake, or `None` for an error of the caller's own."""
    name = type(error).__name__
    kind: FailureKind
    if isinstance(error, TimeoutError) or name == "CancelledError":  # How `open_timeout` acts.
        return Failure("connect_timeout", str(error), "TimeoutError")
    if isinstance(error, ssl.SSLError):
        kind = "tls"
    elif "Proxy" in name:
        kind = "proxy"
    elif isinstance(error, OSError):
        kind = "refused"
    elif name in ("InvalidMessage", "ConnectionClosedError"):
        kind = "broken"
    else:
        return None
    return Failure(kind, str(error), name)


def _to_error(failure: Failure) -> Exception:
    from websockets.exceptions import ProxyError

    if failure.kind == "tls":
        return translate.tls_error(failure.message)
    if failure.kind == "proxy":
        return ProxyError(failure.message)
    if failure.kind != "refused":
        return TimeoutError(failure.message)
    usual = OSError if failure.message.startswith("[Errno") else ConnectionRefusedError
    kind = translate.error_class(socket, failure.name, OSError) or usual
    return kind(*translate.os_arguments(failure.message))
