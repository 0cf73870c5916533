"""One capture's traffic as it passes. All of this is on the request's path, so it only appends."""

import dataclasses
import logging
import math
import os
import threading
import time
import traceback
from collections import Counter, deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import Any

from replay._adapters import function_values
from replay._engine.handler import RecordingTap
from replay._errors import ReplayError
from replay._interaction.messages import Failure, Headers, Request

# What a recorder has done, and what has gone wrong.


_log = logging.getLogger("replay")
_SECONDS_BETWEEN_WARNINGS = 60


@dataclass(frozen=True, slots=True)
class Stats:
    """Counts for this process. Each capture that has ended is in one of the first four."""

    written: int = 0
    skipped: int = 0  # Not sampled, not kept, and nothing was raised.
    dropped: int = 0  # The queue was full, or the process ended first.
    failed: int = 0  # It could not be redacted or stored.
    cut_short: int = 0  # Written, with some of its traffic missing.
    keep_errors: int = 0
    unsupported: int = 0  # Calls of frozen functions with values that cannot be recorded.
    uncaptured: int = 0  # Requests from a bare thread, or from work that outlived its capture.


def error_location(error: BaseException) -> str:
    """Without its message, which may quote the conversation."""
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    return f"{type(error).__name__} at {frame.f_code.co_filename}:{line}"


class Counters:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # The garbage collector may end a generator's capture while this thread holds the lock.
        self._lock = threading.RLock()
        self._counts = Counter[str]()
        self._warned: dict[str, float] = {}

    def add(self, name: str, warning: str = "", *, count: int = 1, always: bool = False) -> None:
        """A fault tends to hit every capture, so each kind is logged only now and then."""
        with self._lock:
            self._counts[name] += count
            if not warning or (time.monotonic() < self._warned.get(name, 0) and not always):
                return
            self._warned[name] = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
        with suppress(Exception):  # The service's own filters and handlers run here.
            _log.warning("%s (recorder.stats.%s is %d)", warning, name, self._counts[name])

    def stats(self) -> Stats:
        with self._lock:
            return Stats(**self._counts)


# Copies of what the service hands to a capture, at a bounded cost and whatever it is.


_DEEPEST = 40
_MOST_VALUES = 20_000
_MOST_BITS = 14_000  # Python refuses to write much more in decimal.
_LONGEST_EXCEPTION = 100_000
_BYTES_A_VALUE = 16


class TooLarge(Exception):
    pass


class Snapshot:
    """`value` is plain JSON data. What has no such form is its class's name in angle brackets."""

    def __init__(self, original: Any) -> None:
        self.size = self._count = 0
        self.value = self._copy(original, 0)

    def _copy(self, value: Any, depth: int) -> Any:
        self._count += 1
        self.size += _BYTES_A_VALUE
        if self._count > _MOST_VALUES or depth > _DEEPEST:
            raise TooLarge
        cls = type(value)
        if cls is int and value.bit_length() > _MOST_BITS:
            raise TooLarge
        if value is None or cls in (int, bool) or (cls is float and math.isfinite(value)):
            return value
        if isinstance(value, Enum):
            return self._copy(value.value, depth + 1)
        if isinstance(value, str):
            self.size += len(value)
            return str.__str__(value)
        if scalar := function_values.BY_TYPE.get(cls):
            return self._copy(scalar.write(value), depth)
        if isinstance(value, list | tuple | set | frozenset | deque):
            return [self._copy(item, depth + 1) for item in value]
        if (fields := _fields(value)) is None:
            return f"<{function_values.full_name(cls)}>"
        return {str(key): self._copy(item, depth + 1) for key, item in fields.items()}


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(value) if hasattr(type(value), "model_fields") else None


def snapshot_tags(given: Any) -> dict[str, str]:
    """A tag from a list has an empty value."""
    if isinstance(given, Mapping):
        return {str(name): str(value) for name, value in given.items()}
    return dict.fromkeys(map(str, [given] if isinstance(given, str) else given or ()), "")


def exception(error: BaseException) -> str:
    """Text, since the exception itself would keep every frame of its traceback alive."""
    name = function_values.full_name(type(error)).removeprefix("builtins.")
    try:
        message = str(error)
    except Exception:
        message = ""
    # Left out and not cut, because half a secret is not recognised.
    return f"{name}: {message}" if 0 < len(message) <= _LONGEST_EXCEPTION else name


# About what a request's or a response's headers take.
_OVERHEAD = 1024


class Capture:
    """A `Handler`."""

    passive = True

    def __init__(self, id: str, limit: int, tally: Counters) -> None:
        self.id, self.tally = id, tally
        self.input: Any = None
        self.tags: dict[str, str] = {}
        self.exception: str | None = None
        self.started = time.time()
        self.pid = os.getpid()
        self.exchanges: list[BoundedTap] = []
        self.size = _OVERHEAD + len(id)
        self.is_in_run = False
        self.gaps: dict[str, None] = {}  # Why it is cut short.
        self._limit = limit
        self._is_full = False

    def begin(self, request: Request) -> "BoundedTap | None":
        if not self.has_room(len(request.body) + _OVERHEAD):
            return None
        self.exchanges.append(exchange := BoundedTap(request, self))
        return exchange

    async def abegin(self, request: Request) -> "BoundedTap | None":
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

    def seal(self) -> list["BoundedTap"]:
        """Hands the exchanges over. Those that are still under way hear no more."""
        exchanges, self.exchanges = self.exchanges, []
        for exchange in exchanges:
            exchange.capture = None
        return exchanges


class BoundedTap(RecordingTap):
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
