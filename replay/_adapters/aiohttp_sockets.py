"""WebSockets for the aiohttp adapter, whose middleware sees the handshake.

For a replay the connector hands over one end of a socket pair. A live socket is observed through
the reader and the writer of its `ClientWebSocketResponse`.
"""

import asyncio
import ssl
from collections.abc import Callable
from types import ModuleType
from typing import Any

from aiohttp import ClientError, EofStream, WSMsgType
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection

from replay._adapters import stuck_threads, translate
from replay._adapters.hooks import patch
from replay._adapters.socket_observer import BINARY, CLOSE, TEXT, SocketObserver, from_frame
from replay._engine.handler import Answer, Handler, live
from replay._interaction.messages import Request
from replay._interaction.websocket import NO_CLOSE_CODE, Message

__tracebackhide__ = True

_Function = Callable[..., Any]

# The attribute of a request that holds its end of the socket pair.
_SOCKET = "_replay_socket"
# The attribute of a response that holds what to call with its `ClientWebSocketResponse`.
_ON_SOCKET = "_replay_on_socket"


def install(module: ModuleType) -> None:
    """Hook the connectors and the sockets of `module`, which is aiohttp."""
    stuck_threads.prepare()
    patch(module.BaseConnector, "connect", _connect_hook)
    patch(module.ClientWebSocketResponse, "__init__", _socket_hook)


def is_recorded(handler: Handler, request: Request) -> bool:
    """Whether `request` opens a WebSocket that is the handler's business."""
    if translate.WEBSOCKET_HANDSHAKE not in request.headers or request.method != "GET":
        return False
    return not translate.is_left_live(handler, "websockets")


async def replayed(request: Any, send: _Function, answer: Answer) -> Any:
    """Send the handshake to a server that plays `answer`, and return its response."""
    from replay._adapters.socket_server import LocalServer

    candidates = (request.ssl, getattr(request.session.connector, "_ssl", None))
    context = next((each for each in candidates if isinstance(each, ssl.SSLContext)), None)
    server = LocalServer(answer, context, request.proxy and str(request.proxy))
    server.cancel_after_miss()
    setattr(request, _SOCKET, server.client_end)
    with live():
        response = await send(request)
    setattr(response, _ON_SOCKET, lambda socket: server.follow(lambda: socket._waiting))
    return response


def observe(response: Any, observer: SocketObserver) -> None:
    """Report the socket that `response` has accepted."""
    headers = translate.decode_headers(response.raw_headers)
    observer.head(response.status, headers, response.reason or "", b"")

    def attach(socket: Any) -> None:
        send_frame = socket._writer.send_frame

        async def send_observed(message: bytes, opcode: int, *args: Any, **options: Any) -> None:
            if opcode in (TEXT, BINARY, CLOSE):
                observer.sent(from_frame("send", opcode, bytes(message)))
            await send_frame(message, opcode, *args, **options)

        socket._writer.send_frame = send_observed
        socket._reader = _ObservedReader(socket._reader, observer)

    setattr(response, _ON_SOCKET, attach)


def _connect_hook(connect: _Function) -> _Function:
    async def hooked(connector: Any, req: Any, *args: Any, **options: Any) -> Any:
        sock = getattr(req, _SOCKET, None)
        if sock is None:
            return await connect(connector, req, *args, **options)
        loop = asyncio.get_running_loop()
        _, protocol = await loop.create_connection(lambda: ResponseHandler(loop), sock=sock)
        connector._acquired.add(protocol)  # So that closing the session closes it.
        return Connection(connector, req.connection_key, protocol, loop)

    return hooked


def _socket_hook(initialize: _Function) -> _Function:
    def hooked(socket: Any, *args: Any, **options: Any) -> None:
        initialize(socket, *args, **options)
        if on_socket := vars(socket._response).pop(_ON_SOCKET, None):
            on_socket(socket)

    return hooked


class _ObservedReader:
    """A socket's queue of messages, which reports each one that is read."""

    def __init__(self, reader: Any, observer: SocketObserver) -> None:
        self._reader = reader
        self._observer = observer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)

    async def read(self) -> Any:
        try:
            message = await self._reader.read()
        except (EofStream, ClientError):
            self._observer.broke()
            raise
        if message.type is WSMsgType.CLOSE:
            code = message.data or NO_CLOSE_CODE
            self._observer.received(Message.closing("receive", code, message.extra or ""))
        elif message.type is WSMsgType.TEXT and isinstance(message.data, str):
            self._observer.received(Message.of("receive", message.data))
        elif message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
            self._observer.received(from_frame("receive", message.type, bytes(message.data)))
        return message
