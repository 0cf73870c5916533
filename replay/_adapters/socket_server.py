"""The server's end of a WebSocket, for every client: one end of a socket pair, or a child's socket.

The client's library speaks the real protocol to it, so its own classes, limits and errors stay as
they are. This end only translates frames, watches the clock, and does what its `SocketPeer` says.
"""

import selectors
import socket
import ssl
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from hashlib import sha1
from typing import TYPE_CHECKING, Any

import h11
from wsproto import events
from wsproto.connection import CLIENT, SERVER, Connection, ConnectionState, ConnectionType

from replay._adapters import routing, stuck_threads, upstream
from replay._adapters.translate import decode_headers, encode_head, encode_headers
from replay._engine.handler import Answer, SocketPeer, SocketTurn, live
from replay._interaction.messages import Headers, Request
from replay._interaction.websocket import NO_CLOSE_CODE, SWITCHING_PROTOCOLS, Message

if TYPE_CHECKING:
    from asyncio import Task

    import httpx

# Sends a handshake to the real server, and yields its response.
Dial = Callable[[Request], AbstractContextManager["httpx.Response"]]

_ACCEPT_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455, section 1.3
_UPGRADE = (("upgrade", "websocket"), ("connection", "Upgrade"))
_MISS = Message.closing("receive", 1008, "replay: a miss, which the run reports at its end")
_TICK_SECONDS = 0.1
# A process that uses more of a core than this is at work, and not waiting.
_BUSY_SHARE = 0.05
# Work may go on for ever beside a stall, so it only slows the count, by this factor.
_BUSY_SLOWDOWN = 8
_CLOSING_SECONDS = 2.0
# How long an agent gets to give up by itself after a miss.
GRACE_SECONDS = 3.0
_SETTLING_SECONDS = 10.0
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_READ_BYTES = 1 << 18
# Past this much unsent data, the other side is not read.
_MAX_BACKLOG = 1 << 24


class _End:
    """One connection that carries frames, read and written without waiting."""

    def __init__(self, sock: socket.socket, side: ConnectionType, unread: bytes) -> None:
        sock.setblocking(False)
        self.socket = sock
        self.outgoing = bytearray()
        self.has_hung_up = False
        self._frames = Connection(side, trailing_data=unread)
        self._fragments: list[Any] = []

    @property
    def is_closed(self) -> bool:
        """Whether close frames have gone both ways."""
        return self._frames.state is ConnectionState.CLOSED

    def read(self) -> None:
        """Take in what has arrived."""
        try:
            data = self.socket.recv(_READ_BYTES)
        except _WOULD_BLOCK:
            return
        except OSError:
            data = b""
        self.has_hung_up = not data
        if data and not self.is_closed:
            self._frames.receive_data(data)

    def messages(self) -> Iterator[Message]:
        """Yield the whole messages among what was read, and answer pings."""
        kind: Any = "receive" if self._frames.client else "send"
        for event in self._frames.events():
            if isinstance(event, events.Message):
                self._fragments.append(event.data)
                if event.message_finished:
                    empty: Any = "" if isinstance(event, events.TextMessage) else b""
                    payload = empty.join(self._fragments)
                    self._fragments = []
                    yield Message.of(kind, payload)
            elif isinstance(event, events.CloseConnection):
                yield Message.closing(kind, int(event.code), event.reason or "")
            elif isinstance(event, events.Ping) and self._frames.state is ConnectionState.OPEN:
                self.outgoing += self._frames.send(event.response())

    def send(self, message: Message) -> None:
        """Queue a message, if the state of the connection still allows it."""
        state = self._frames.state
        if message.form == "close":
            if state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
                fields = message.fields
                reason = None if fields["code"] == NO_CLOSE_CODE else fields.get("reason")
                self.outgoing += self._frames.send(events.CloseConnection(fields["code"], reason))
        elif state is ConnectionState.OPEN:
            self.outgoing += self._frames.send(_as_event(message))
        elif state is ConnectionState.REMOTE_CLOSING:  # RFC 6455 allows this, and wsproto does not.
            self.outgoing += Connection(SERVER).send(_as_event(message))

    def flush(self) -> None:
        """Write as much as the connection takes."""
        try:
            while self.outgoing:
                del self.outgoing[: self.socket.send(self.outgoing[:_READ_BYTES])]
        except _WOULD_BLOCK:
            return
        except OSError:
            self.outgoing.clear()


class SocketServer:
    """The server of one socket.

    `is_waiting` tells whether the client is blocked in a read, where that can be known.
    """

    def __init__(self, client: socket.socket, peer: SocketPeer, dial: Dial) -> None:
        self.is_waiting: Callable[[], bool] = lambda: True
        # More than 1 for a client in another process, whose work cannot be seen from here.
        self.patience_factor = 1
        self.has_missed = False
        self._socket = client
        self._peer = peer
        self._dial = dial
        self._origin: _End | None = None
        self._cleanup = ExitStack()
        self._working = threading.Lock()
        self._deadline: float | None = None
        self._is_breaking = False
        self._is_done = False
        self._waited = 0.0
        self._last_tick = time.monotonic(), time.process_time(), 0
        peer.watch(self._settle)

    def serve(self, key: str, headers: Headers, unread: bytes) -> None:
        """Accept the handshake that had `key`, and serve until the connection ends."""
        self._client = _End(self._socket, SERVER, unread)
        self._client.outgoing += _acceptance(key, headers)
        try:
            with self._cleanup, selectors.DefaultSelector() as selector:
                with self._working:
                    self._carry_out(self._peer.poll())
                    self._pass_on()
                while not self._has_ended():
                    self._step(selector)
        finally:
            self._peer.ended(is_clean=self._client.is_closed)
            self._is_done = True

    def relay_to(self, response: "httpx.Response") -> None:
        """Take the connection to the real server out of the response that accepted it."""
        import httpcore

        stream = response.extensions["network_stream"]
        unread = b""
        with suppress(httpcore.TimeoutException, httpcore.NetworkError):
            unread = stream.read(_READ_BYTES, timeout=0.001)  # What came with the head is held.
        self._origin = _End(stream.get_extra_info("socket"), CLIENT, unread)

    def _ends(self) -> list[_End]:
        return [end for end in (self._client, self._origin) if end]

    def _step(self, selector: selectors.BaseSelector) -> None:
        is_full = self._origin and any(len(end.outgoing) > _MAX_BACKLOG for end in self._ends())
        for end in self._ends():
            wanted = selectors.EVENT_WRITE if end.outgoing else 0
            if not end.has_hung_up and (end.outgoing or not is_full):
                wanted |= selectors.EVENT_READ
            _watch(selector, end, wanted)
        ready = selector.select(_TICK_SECONDS)
        with self._working:
            for key, _ in ready:
                key.data.read()
            if not ready:
                self._carry_out(self._peer.stall() if self._has_stalled() else self._peer.poll())
            self._pass_on()

    def _pass_on(self) -> None:
        for message in self._client.messages():
            self._carry_out(self._peer.from_client(message))
        if self._origin:
            for message in self._origin.messages():
                self._carry_out(self._peer.from_server(message))
        for end in self._ends():
            end.flush()

    def _carry_out(self, turn: SocketTurn) -> None:
        if turn.then == "miss" or (turn.then == "go live" and not self._go_live()):
            turn = SocketTurn(to_client=(_MISS,))
        self._is_breaking |= turn.then == "break"
        for message in turn.to_client:
            self._client.send(message)
        if self._origin:
            for message in turn.to_server:
                self._origin.send(message)
        if _MISS in turn.to_client[:1]:  # A child may not answer, and must not be left waiting.
            self._deadline = time.monotonic() + _CLOSING_SECONDS
            self.has_missed = True

    def _go_live(self) -> bool:
        import httpx

        try:
            response = self._cleanup.enter_context(self._dial(upgrading(self._peer.request)))
        except httpx.TransportError as error:
            self._peer.fail(str(error))
            return False
        if response.status_code != SWITCHING_PROTOCOLS:
            self._peer.fail(f"the server answered {response.status_code} {response.reason_phrase}.")
            return False
        self.relay_to(response)
        return True

    def _has_ended(self) -> bool:
        client = self._client
        if client.has_hung_up or (self._deadline and time.monotonic() > self._deadline):
            return True
        is_broken = self._is_breaking or (self._origin and self._origin.has_hung_up)
        return bool(client.is_closed or is_broken) and not client.outgoing

    def _has_stalled(self) -> bool:
        """Count the time for which the client has waited while nothing else went on in the run."""
        then, worked, progress = self._last_tick
        self._last_tick = time.monotonic(), time.process_time(), self._peer.progress()
        patience = self._peer.patience()
        if patience is None or progress != self._last_tick[2] or self._client.outgoing:
            self._waited = 0
            return False
        if not self.is_waiting():
            return False
        seconds = self._last_tick[0] - then
        is_busy = self._last_tick[1] - worked > seconds * _BUSY_SHARE
        seconds = min(seconds, 2 * _TICK_SECONDS)  # The process may have been held up.
        if is_busy:
            seconds /= _BUSY_SLOWDOWN
        self._waited += seconds / self.patience_factor
        if self._waited >= patience and self._peer.is_run_waiting():
            self._waited = 0
        return self._waited >= patience

    def _settle(self) -> None:
        deadline = time.monotonic() + _SETTLING_SECONDS
        while not self._is_done and time.monotonic() < deadline:
            with self._working, suppress(OSError, ValueError):
                if not _is_readable(self._socket):
                    return
            time.sleep(0.001)


class LocalServer:
    """A server in a thread of this process, which gives one client the answer to its handshake."""

    def __init__(self, answer: Answer, context: ssl.SSLContext | None, proxy: Any = True) -> None:
        """`context` and `proxy` are the client's own, in case the socket has to go live."""
        self.client_end, self._own_end = socket.socketpair()
        self._answer = answer
        self._server = None
        self._task: Task[Any] | None = None
        self._run = routing.current_run()
        stuck_threads.prepare()
        if answer.socket:
            self._server = SocketServer(self._own_end, answer.socket, _dialer(context, proxy))
        threading.Thread(target=self._serve, name="replay WebSocket", daemon=True).start()

    def follow(self, is_waiting: Callable[[], bool]) -> None:
        """Say how to tell that the client is blocked in a read."""
        if self._server:
            self._server.is_waiting = is_waiting

    def cancel_after_miss(self) -> None:
        """Cancel the calling task if its run goes on for long after a miss.

        A miss ends the task that reads the socket, and another may be waiting to hear from that.
        """
        from asyncio import current_task

        self._task = current_task()

    def _cancel_later(self, task: "Task[Any]") -> None:
        def cancel() -> None:
            if self._answer.socket and self._answer.socket.is_run_open():
                task.cancel()

        loop = task.get_loop()
        with suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(loop.call_later, GRACE_SECONDS, cancel)

    def _serve(self) -> None:
        response = self._answer.response
        with live(), self._own_end as sock, suppress(OSError, h11.ProtocolError):
            parser = h11.Connection(h11.SERVER)
            while (head := parser.next_event()) is h11.NEED_DATA:
                parser.receive_data(sock.recv(_READ_BYTES))
            if response and self._server and isinstance(head, h11.Request):
                key = dict(decode_headers(head.headers)).get("sec-websocket-key", "")
                self._server.serve(key, response.headers, parser.trailing_data[0])
            elif response:
                headers = (*response.headers, ("content-length", str(len(response.body))))
                sock.sendall(encode_head(response.status, response.phrase, headers) + response.body)
            hang_up(sock)
        if self._server and self._server.has_missed:
            self._end_waits()

    def _end_waits(self) -> None:
        """Stop whatever goes on waiting for the socket's reader after a miss."""
        if self._task:
            self._cancel_later(self._task)
            time.sleep(GRACE_SECONDS)
        if self._run and self._answer.socket:
            stuck_threads.watch(self._run, self._answer.socket.is_run_open, GRACE_SECONDS)


def hang_up(sock: socket.socket) -> None:
    """End a connection without a reset, which could discard what the client has yet to read."""
    with suppress(OSError):
        sock.shutdown(socket.SHUT_WR)
        sock.settimeout(_CLOSING_SECONDS)
        while sock.recv(_READ_BYTES):
            pass


def upgrading(request: Request) -> Request:
    """Return a stored handshake as the HTTP request that asks for a WebSocket."""
    import secrets

    key = b64encode(secrets.token_bytes(16)).decode()
    own = (("sec-websocket-key", key), ("sec-websocket-version", "13"))
    return Request("GET", request.url.replace("ws", "http", 1), (*request.headers, *_UPGRADE, *own))


def _dialer(context: ssl.SSLContext | None, proxy: Any) -> Dial:
    @contextmanager
    def dial(request: Request) -> Iterator["httpx.Response"]:
        import httpx

        headers = encode_headers(tuple(each for each in request.headers if each[0] != "host"))
        with (
            httpx.Client(
                verify=context or ssl.create_default_context(),
                proxy=proxy if isinstance(proxy, str) else None,
                trust_env=proxy is True,
                timeout=upstream.CONNECT_SECONDS,
            ) as client,
            client.stream("GET", request.url, headers=headers) as response,
        ):
            yield response

    return dial


def _as_event(message: Message) -> events.Event:
    payload = message.payload()
    if isinstance(payload, str):
        return events.TextMessage(payload)
    return events.BytesMessage(payload)


def _acceptance(key: str, headers: Headers) -> bytes:
    accept = b64encode(sha1(key.encode() + _ACCEPT_GUID).digest()).decode()
    kept = (header for header in headers if header[0] != "content-type")
    own = (*_UPGRADE, ("sec-websocket-accept", accept))
    return encode_head(SWITCHING_PROTOCOLS, "Switching Protocols", (*own, *kept))


def _watch(selector: selectors.BaseSelector, end: _End, wanted: int) -> None:
    key = selector.get_map().get(end.socket)
    if key and key.events == wanted:
        return
    if key:
        selector.unregister(end.socket)
    if wanted:
        selector.register(end.socket, wanted, end)


def _is_readable(sock: socket.socket) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(sock, selectors.EVENT_READ)
        return bool(selector.select(0))
