"""A child's WebSocket: replayed from the cassette, or relayed to the real server and recorded."""

import socket
from collections.abc import Callable
from contextlib import AbstractContextManager

import httpx

from replay._adapters import upstream
from replay._adapters.socket_observer import SocketObserver
from replay._adapters.socket_server import SocketServer, hang_up, upgrading
from replay._adapters.translate import decode_headers
from replay._engine.handler import Answer, SocketTurn, Tap
from replay._errors import Mismatch
from replay._interaction.messages import Request, Response
from replay._interaction.websocket import SWITCHING_PROTOCOLS, Message
from replay._proxy.origin import Origins

# The body of a refusal is passed on decoded, and the rest belongs to one connection.
_NOT_PASSED_ON = frozenset(
    {"connection", "content-encoding", "content-length", "transfer-encoding", "upgrade"}
    | {"sec-websocket-accept"}
)


class ChildSocket:
    """A child's connection whose handshake has been read. `key` is the handshake's."""

    def __init__(self, client: socket.socket, key: str, unread: bytes, origins: Origins) -> None:
        self._client = client
        self._key = key
        self._unread = unread
        self._origins = origins

    def replay(self, answer: Answer) -> None:
        """Play the socket that `answer` accepts."""
        assert answer.socket
        assert answer.response
        server = SocketServer(self._client, answer.socket, self._dial)
        server.patience_factor = 2
        server.serve(self._key, answer.response.headers, self._unread)
        hang_up(self._client)

    def relay(self, request: Request, tap: Tap) -> Answer | None:
        """Join the child to the real server, or return the answer of a server that refuses it."""
        observer = SocketObserver(tap, keeps_audio=True)
        try:
            with self._dial(upgrading(request)) as response:
                received = decode_headers(response.headers.raw)
                headers = tuple(header for header in received if header[0] not in _NOT_PASSED_ON)
                status = response.status_code
                if status != SWITCHING_PROTOCOLS:
                    observer.head(status, headers, response.reason_phrase, response.read())
                    return Answer(Response(status, headers, response.content))
                observer.head(status, headers, response.reason_phrase, b"")
                server = SocketServer(self._client, _Relay(request, observer), self._dial)
                server.relay_to(response)
                server.serve(self._key, headers, self._unread)
        except httpx.TransportError as error:
            observer.fail(upstream.failure_of(error))
        hang_up(self._client)
        return None

    def _dial(self, request: Request) -> AbstractContextManager[httpx.Response]:
        path = "/" + request.url.split("/", 3)[3]
        return self._origins.send(request, path.encode())


class _Relay:
    """The `SocketPeer` of a live socket, which passes every message on and reports it."""

    def __init__(self, request: Request, observer: SocketObserver) -> None:
        self.request = request
        self._observer = observer

    def watch(self, settle: Callable[[], None]) -> None:
        """A message that is still on its way when the run ends is not part of it."""

    def poll(self) -> SocketTurn:
        return SocketTurn()

    def from_client(self, message: Message) -> SocketTurn:
        try:
            self._observer.sent(message)
        except Mismatch:
            return SocketTurn(then="miss")
        return SocketTurn(to_server=(message,))

    def from_server(self, message: Message) -> SocketTurn:
        self._observer.received(message)
        return SocketTurn(to_client=(message,))

    def patience(self) -> None:
        """A real server may take as long as it likes."""

    def progress(self) -> int:
        return 0

    def is_run_waiting(self) -> bool:
        return True

    def is_run_open(self) -> bool:
        return True

    def stall(self) -> SocketTurn:
        return SocketTurn()

    def fail(self, reason: str) -> None:
        """It is live from its start."""

    def ended(self, is_clean: bool) -> None:
        self._observer.broke()
