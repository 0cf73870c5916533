"""What an adapter and the run or capture behind it promise each other.

For each request an adapter

1. asks `route()` for a handler, and stays out of the way if there is none;
2. translates the request and calls the handler's `begin` (or awaits `abegin`);
3. given an `Answer`, builds the client's own response or error from it; given a `Tap`, sends the
   request inside `live()` and tells the tap what comes back, as it comes; given `None`, sends it
   inside `live()` and tells nobody.

Adapters decide nothing. Whatever `begin` raises goes to the caller as it is.
"""

from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from typing import Literal, NamedTuple, Protocol

from replay._engine.cancellation import CANCELLED, LiveRequest
from replay._engine.network_policy import WireProtocol
from replay._interaction import bodies, streams, websocket
from replay._interaction.messages import (
    Failure,
    Headers,
    Interaction,
    Lane,
    Request,
    Response,
    usual_phrase,
)
from replay._interaction.websocket import Message

# Not empty while traffic is being let through. See `live`.
LIVE: ContextVar[Sized] = ContextVar("replay.live", default=())
# Not empty inside `run.aside()`. See `aside`.
ASIDE: ContextVar[Sized] = ContextVar("replay.aside", default=())


class SocketTurn(NamedTuple):
    """The messages to pass on over a WebSocket, and what becomes of it.

    "go live" comes before the messages, and asks for a connection to the real server.
    """

    to_client: tuple[Message, ...] = ()
    to_server: tuple[Message, ...] = ()
    then: Literal["go on", "break", "miss", "go live"] = "go on"


class SocketPeer(Protocol):
    """What stands behind the server's end of a WebSocket. No method raises."""

    request: Request

    def watch(self, settle: Callable[[], None]) -> None:
        """`settle` waits until `from_client` has been told all that the client has sent."""

    def poll(self) -> SocketTurn:
        """What is due without a message: call it at the start, and whenever nothing comes."""

    def from_client(self, message: Message) -> SocketTurn: ...

    def from_server(self, message: Message) -> SocketTurn: ...

    def patience(self) -> float | None:
        """The seconds for which both sides may wait, or `None` for any time."""

    def progress(self) -> int:
        """A number that changes whenever the run has any traffic."""

    def is_run_waiting(self) -> bool:
        """Whether a live request of the run is under way."""

    def is_run_open(self) -> bool: ...

    def stall(self) -> SocketTurn: ...

    def fail(self, reason: str) -> None:
        """The socket could not go live."""

    def ended(self, is_clean: bool) -> None: ...


class Answer(NamedTuple):
    """A response to hand over, an error to raise in its place, or an error to raise after it."""

    response: Response | None
    error: Failure | None = None
    # Called if the caller reads to the end of the body. Raises if the recording stopped sooner.
    at_end: Callable[[], None] | None = None
    # Plays the server, if the response accepts a WebSocket.
    socket: SocketPeer | None = None
    # Set if the caller cancelled at the end of this body. It is for `wait_to_be_cancelled`, which
    # the adapter awaits there. Only `abegin` gives such an answer.
    on_tick: Callable[[], None] | None = None

    @property
    def is_open_ended(self) -> bool:
        """Whether the body is a stream, or stops short of the whole."""
        response = self.response
        assert response
        return bool(self.error) or response.abandoned or response.media_type in streams.STREAMS

    def headers(self, method: str) -> Headers:
        """Return the headers, with a length that agrees with the body and none for a stream."""
        response = self.response
        assert response
        unmeasured = self.is_open_ended or is_bodiless(method, response.status)
        if unmeasured or response.header("content-length"):
            return response.headers
        return (*response.headers, ("content-length", str(len(response.body))))

    def chunks(self, method: str) -> Iterator[bytes]:
        """Yield the body event by event. The adapter raises `error`, if any, after the last."""
        assert self.response
        if not is_bodiless(method, self.response.status):
            yield from streams.split_stream(self.response)
            if self.at_end:
                self.at_end()


def is_bodiless(method: str, status: int) -> bool:
    """Whether HTTP forbids a body in this response."""
    return method == "HEAD" or status in (204, 304) or status < 200


class Tap(Protocol):
    """Watches one live exchange. No method raises or waits.

    A response whose tap hears neither `end` nor `fail` was abandoned.
    """

    def sent(self, chunk: bytes) -> None:
        """A piece of a streamed upload, for a handler that is `passive`."""

    def head(self, status: int, headers: Headers, reason: str) -> None: ...

    def chunk(self, data: bytes) -> None:
        """A piece of the body, still in the content encoding that the headers name.

        On a WebSocket it is one `Message`, and a run may raise a miss to keep that from being sent.
        """

    def end(self) -> None: ...

    def fail(self, failure: Failure) -> None:
        """A transport error, or `CANCELLED`, after which the caller may yet read on."""


class Handler(Protocol):
    """What stands behind the adapters: a run, a capture, or the handler for neither."""

    # A passive handler must not change how a request is sent. So a body that is a stream is not
    # read up front: the request comes without it, and its pieces go to `Tap.sent` as they leave.
    passive: bool

    def begin(self, request: Request) -> Answer | Tap | None:
        """The request has the origin's URL, never a proxy's, and its body as it would be sent."""

    async def abegin(self, request: Request) -> Answer | Tap | None: ...


Route = Callable[[], Handler | None]


class Watcher(Protocol):
    """Hears from the guard about what no adapter handled."""

    def connection(
        self, host: str, port: int | None, caller: str, *, lookup: bool, deny_reason: str | None
    ) -> None:
        """Raises to refuse. `deny_reason` is a reason to refuse even a loopback address."""

    def child_process(self, command: str, reason: str | None = None) -> None:
        """`command` is the program's name alone, since arguments may hold a credential."""

    def child_may_bypass(self, command: str, reason: str) -> None:
        """The program was given the proxy, and may not use it."""

    def live_traffic(self, protocol: WireProtocol, peer: str) -> None:
        """Traffic reached `host:port`, a program or a frozen function, and is in no cassette."""


Watch = Callable[[], Watcher | None]


class live:
    """Marks traffic that was let through, which the guard and other adapters then leave alone.

    A task that starts inside the block inherits the mark and may outlive the block, by whole tests.
    So the mark is a list that all copies of the context share, and leaving empties it.
    """

    def __enter__(self) -> None:
        self._mark = [True]
        self._token = LIVE.set(self._mark)

    def __exit__(self, *_: object) -> None:
        self._mark.clear()
        LIVE.reset(self._token)


is_live = LIVE.get


@contextmanager
def aside() -> Iterator[None]:
    """Mark traffic that is no part of the trace. As with `live`, no task keeps the mark after."""
    mark = [True]
    token = ASIDE.set(mark)
    try:
        yield
    finally:
        mark.clear()
        ASIDE.reset(token)


class RecordingTap:
    """A `Tap` that copies a live exchange as it passes. All work waits for `interaction`."""

    __slots__ = ("_chunks", "_done", "_error", "_head", "_whole", "lane", "live", "request")

    def __init__(self, request: Request, lane: Lane) -> None:
        self.request = request
        self.lane = lane
        # A tap without this takes no notice of a cancellation.
        self.live: LiveRequest | None = None
        self._head: tuple[int, Headers, str] | None = None
        self._chunks: list[bytes] = []
        self._whole = False
        self._error: Failure | None = None
        self._done: Interaction | None = None

    @property
    def is_live(self) -> bool:
        """Whether the exchange reached a real server. A replayed WebSocket has a tap too."""
        return True

    def for_take(self) -> Interaction:
        """Return the exchange as it is to be stored."""
        return self.interaction()

    def sent(self, chunk: bytes) -> None:
        """A run reads an upload before it is sent, so it has this already."""

    def head(self, status: int, headers: Headers, reason: str) -> None:
        self._head = status, headers, reason
        if self.live:
            self.live.answer(is_over=status == websocket.SWITCHING_PROTOCOLS)

    def chunk(self, data: bytes) -> None:
        if self._done and self._done.response:  # An MCP server may speak again after its answer.
            self._chunks = [self._done.response.body]
            self._done = None
        self._chunks.append(data)
        if self.live:
            self.live.go_on()

    def end(self) -> None:
        self._whole = True
        if self.live:
            self.live.answer(is_over=True)

    def fail(self, failure: Failure) -> None:
        if failure.kind != "cancelled":
            self._error = failure
            if self.live:
                self.live.answer(is_over=True)
        elif self.live:
            self.live.cancel()

    def as_cancelled(self) -> "RecordingTap":
        """Return a tap for the same request, whose caller has given up without any response."""
        tap = RecordingTap(self.request, self.lane)
        tap.live = copy(self.live)
        tap.fail(CANCELLED)
        return tap

    def relabel(self, request: Request) -> None:
        """Record the exchange under `request`, even if it is over."""
        self.request = request
        if self._done:
            self._done = replace(self._done, request=request)

    def interaction(self) -> Interaction:
        """Return what has passed so far."""
        if self._done:
            return self._done
        is_over = self._whole or bool(self._error)
        response = None
        if self._head:
            status, headers, reason = self._head
            body = b"".join(self._chunks)
            if status == websocket.SWITCHING_PROTOCOLS and self.request.is_websocket:
                headers, body = websocket.stored(headers, websocket.read_chunks(body))
            elif not _keeps_encoding(self.request, status):
                headers, body = bodies.decode_content(headers, body)
            unusual = reason if reason != usual_phrase(status) else None
            response = Response(status, headers, body, unusual, abandoned=not is_over)
        error = self._error
        if self.live and not is_over:
            error = self.live.cancellation
        interaction = Interaction(self.request, response, error, self.lane)
        if is_over and not self.request.is_websocket:  # A note may follow a socket's end.
            self._done = interaction
            self._chunks = []
        return interaction


def _keeps_encoding(request: Request, status: int) -> bool:
    """Whether a response is stored in the content encoding that its headers name."""
    if is_bodiless(request.method, status):  # They describe a body that is not here.
        return True
    if status == 206:  # The range counts encoded bytes, and the caller joins it to others.
        return True
    # S3 serves an object as it was uploaded, and AWS's SDKs hand it over so.
    is_signed = "/s3/aws4_request" in (request.header("authorization") or "")
    is_botocore = "botocore/" in (request.header("user-agent") or "").lower()
    return request.method == "GET" and (is_signed or is_botocore)


def decode_request(request: Request) -> Request:
    """Return the request without its content encoding."""
    if request.header("content-encoding") is None:
        return request
    return Request(
        request.method, request.url, *bodies.decode_content(request.headers, request.body)
    )
