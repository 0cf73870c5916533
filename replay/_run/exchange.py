"""A live exchange, copied as it passes."""

from replay._interaction import Failure, Headers, Interaction, Lane, Request, Response, compression
from replay._interaction.messages import usual_phrase


class Exchange:
    """A `Tap`. It only keeps what it is told; all work waits for `interaction`."""

    __slots__ = ("_chunks", "_done", "_error", "_head", "_whole", "lane", "request")

    def __init__(self, request: Request, lane: Lane) -> None:
        self.request, self.lane = request, lane
        self._head: tuple[int, Headers, str] | None = None
        self._chunks: list[bytes] = []
        self._whole = False
        self._error: Failure | None = None
        self._done: Interaction | None = None

    def sent(self, chunk: bytes) -> None:
        """A run reads an upload before it is sent, so it has this already."""

    def head(self, status: int, headers: Headers, reason: str) -> None:
        self._head = status, headers, reason

    def chunk(self, data: bytes) -> None:
        self._chunks.append(data)

    def end(self) -> None:
        self._whole = True

    def fail(self, failure: Failure) -> None:
        self._error = failure

    def interaction(self) -> Interaction:
        """What has passed so far."""
        if self._done:
            return self._done
        is_over, error, response = self._whole or bool(self._error), self._error, None
        if self._head:
            status, headers, reason = self._head
            headers, body = compression.decode(headers, b"".join(self._chunks))
            unusual = reason if reason != usual_phrase(status) else None
            response = Response(status, headers, body, unusual, abandoned=not is_over)
        interaction = Interaction(self.request, response, error, self.lane)
        if is_over:
            self._done = interaction
            self._chunks = []
        return interaction


def decoded(request: Request) -> Request:
    """The request without its content encoding."""
    if request.header("content-encoding") is None:
        return request
    return Request(request.method, request.url, *compression.decode(request.headers, request.body))
