"""What the WebSocket adapters share: the handshake as a request, and observing a live socket."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import replace

from replay._engine.handler import Handler, Tap
from replay._interaction.messages import Failure, Headers, Request
from replay._interaction.websocket import BROKEN, NO_CLOSE_CODE, SWITCHING_PROTOCOLS, Kind, Message

__tracebackhide__ = True

# The opcodes of RFC 6455.
CONTINUATION, TEXT, BINARY, CLOSE = 0, 1, 2, 8

# These set up one connection. Compression is among them, so a replay does without it.
_OWN_HEADERS = frozenset(
    {"connection", "upgrade", "content-length", "transfer-encoding"}
    | {f"sec-websocket-{name}" for name in ("key", "accept", "version", "extensions")}
)
_PROTOCOLS = "sec-websocket-protocol"
# A replay allows for a shorter pause than this without being told.
_NOTED_PAUSE_SECONDS = 1.5


def handshake_request(url: str, headers: Iterable[tuple[str, str]]) -> Request:
    """Return the request that stands for a handshake, spelled alike for every client."""
    kept = []
    for name, value in _lasting(headers):
        if name == _PROTOCOLS:
            value = ", ".join(map(str.strip, value.split(",")))
        kept.append((name, value))
    if url.startswith("http"):
        url = url.replace("http", "ws", 1)
    return Request("GET", url, tuple(kept))


def _lasting(headers: Iterable[tuple[str, str]]) -> Headers:
    lowered = ((name.lower(), value) for name, value in headers)
    return tuple(header for header in lowered if header[0] not in _OWN_HEADERS)


def from_frame(kind: Kind, opcode: int, data: bytes) -> Message:
    """Return the message of a whole text, binary or close frame."""
    if opcode == CLOSE:
        code = int.from_bytes(data[:2]) or NO_CLOSE_CODE
        return Message.closing(kind, code, data[2:].decode(errors="replace"))
    if opcode == TEXT:
        return Message.of(kind, data.decode(errors="replace"))
    return Message.of(kind, data)


def observer_for(handler: Handler, tap: Tap | None) -> "SocketObserver | None":
    """Return the observer for a tap. A capture gets no audio, which could not be redacted."""
    if tap is None:
        return None
    return SocketObserver(tap, keeps_audio=not handler.passive)


class SocketObserver:
    """The reporter of one live socket to a tap. It is safe for several threads.

    A server's message is reported when the client reads it. At a replay the client then never
    knows more, on sending a message, than it did when that was recorded.
    """

    def __init__(self, tap: Tap, *, keeps_audio: bool) -> None:
        self._tap = tap
        self._keeps_audio = keeps_audio
        self._lock = threading.RLock()
        self._unread: deque[Message] = deque()
        self._last_sent = time.monotonic()
        self._has_head = False
        self._is_over = False
        self._is_closing = False
        self._has_sent_late = False

    def head(
        self, status: int, headers: Iterable[tuple[str, str]], reason: str, body: bytes
    ) -> None:
        """Report the answer to the handshake. Only a refusal has a body."""
        self._has_head = True
        self._last_sent = time.monotonic()
        self._tap.head(status, _lasting(headers), reason)
        if status != SWITCHING_PROTOCOLS:
            self._is_over = True
            self._tap.chunk(body)
            self._tap.end()

    def sent(self, message: Message) -> None:
        """Report a message of the client's. A run may raise a miss to keep it from being sent."""
        with self._lock:
            if self._is_over:
                if message.form != "close":
                    self.sent_late()
                return
            now = time.monotonic()
            if now - self._last_sent > _NOTED_PAUSE_SECONDS:
                self._report(Message("pause", str(math.ceil(now - self._last_sent))))
            self._last_sent = now
            self._is_closing |= message.form == "close"
            self._report(message)

    def sent_late(self) -> None:
        """Report that the client tried to send after the server had closed."""
        with self._lock:
            if self._is_over and not (self._has_sent_late or self._is_closing):
                self._has_sent_late = True
                self._report(Message("late"))

    def arrived(self, message: Message) -> None:
        """Note a message of the server's, which the client has yet to read."""
        with self._lock:
            if self._is_over:
                return
            self._unread.append(message)
            if message.form == "close":
                self._finish()
                self._tap.end()

    def was_read(self) -> None:
        """Report the oldest message that has arrived."""
        with self._lock:
            if self._unread:
                self._report(self._unread.popleft())

    def received(self, message: Message) -> None:
        """Report a message of the server's that the client has read."""
        self.arrived(message)
        self.was_read()

    def broke(self) -> None:
        """Report the end of the connection, unless the socket was closed or never accepted."""
        if self._has_head:
            self.fail(BROKEN)

    def fail(self, failure: Failure) -> None:
        """Report a transport error, unless the socket is over already."""
        with self._lock:
            if not self._is_over:
                self._finish()
                self._tap.fail(failure)

    def _finish(self) -> None:
        self._is_over = True
        while self._unread:
            self.was_read()

    def _report(self, message: Message) -> None:
        if message.data and not self._keeps_audio:
            message = replace(message, data=b"")
        self._tap.chunk(message.as_chunk())
