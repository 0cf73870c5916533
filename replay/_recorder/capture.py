"""One capture's traffic as it passes. All of this is on the request's path, so it only appends."""

import os
import time
from typing import Any

from replay._errors import ReplayError
from replay._interaction import Failure, Headers, Request
from replay._recorder.stats import Tally
from replay._run.exchange import Exchange

# About what a request's or a response's headers take.
_OVERHEAD = 1024


class Capture:
    """A `Handler`."""

    passive = True

    def __init__(self, id: str, limit: int, tally: Tally) -> None:
        self.id, self.tally = id, tally
        self.input: Any = None
        self.tags: dict[str, str] = {}
        self.exception: str | None = None
        self.started = time.time()
        self.pid = os.getpid()
        self.exchanges: list[Tapped] = []
        self.size = _OVERHEAD + len(id)
        self.is_in_run = False
        self.gaps: dict[str, None] = {}  # Why it is cut short.
        self._limit = limit
        self._is_full = False

    def begin(self, request: Request) -> "Tapped | None":
        if not self.has_room(len(request.body) + _OVERHEAD):
            return None
        self.exchanges.append(exchange := Tapped(request, self))
        return exchange

    async def abegin(self, request: Request) -> "Tapped | None":
        return self.begin(request)

    def fault(self, error: ReplayError) -> None:
        self.gaps["a call of a frozen function had a value that cannot be recorded"] = None
        self.tally.add("unsupported", str(error))

    def take_room(self, size: int, what: str) -> bool:
        """For what the service says about the capture. The traffic can do without it."""
        if self.size + size > self._limit:
            self.gaps[f"{what} too large"] = None
            return False
        self.size += size
        return True

    def has_room(self, size: int) -> bool:
        """Takes the room if it has. Once full it stays so, which leaves a whole beginning."""
        if self._is_full or self.size + size > self._limit:
            self._is_full = True
            self.gaps[f"it reached max_capture_bytes ({self._limit:,})"] = None
            return False
        self.size += size
        return True

    def seal(self) -> list["Tapped"]:
        """Hands the exchanges over. Those that are still under way hear no more."""
        exchanges, self.exchanges = self.exchanges, []
        for exchange in exchanges:
            exchange.capture = None
        return exchanges


class Tapped(Exchange):
    __slots__ = ("capture", "is_lost", "is_over", "upload")

    def __init__(self, request: Request, capture: Capture) -> None:
        super().__init__(request, "world")
        self.capture: Capture | None = capture
        self.upload: list[bytes] = []
        self.is_over = self.is_lost = False

    def sent(self, chunk: bytes) -> None:
        if self._fits(len(chunk)):
            self.upload.append(bytes(chunk))  # The client may use its buffer again.

    def head(self, status: int, headers: Headers, reason: str) -> None:
        if self._fits(_OVERHEAD):
            super().head(status, headers, reason)

    def chunk(self, data: bytes) -> None:
        if self._fits(len(data)):
            super().chunk(bytes(data))

    def end(self) -> None:
        if self.capture:
            super().end()
            self.is_over = True

    def fail(self, failure: Failure) -> None:
        if self.capture:
            super().fail(failure)
            self.is_over = True

    def _fits(self, size: int) -> bool:
        if (capture := self.capture) is None:
            return False
        if not capture.has_room(size):
            self.is_over = self.is_lost = True
        return not self.is_lost
