"""A capture in memory: its traffic, its input and tags, and the recorder's counters.

This code runs on the path of the service's requests, so it only copies and appends, within
limits. Decoding, redaction and writing come later, in `writer.py`. What it holds is a few objects
for each exchange, so that neither the garbage collector nor freeing them pauses the service.
"""

import dataclasses
import logging
import math
import os
import threading
import time
import traceback
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal

from replay._adapters import function_values
from replay._captures.exchanges import Exchange, Packed
from replay._engine.cancellation import LiveTraffic
from replay._errors import ReplayError
from replay._interaction.messages import Failure, Headers, Request, Timing
from replay._interaction.websocket import Message

_log = logging.getLogger("replay")
_SECONDS_BETWEEN_WARNINGS = 60

# The approximate size of a request's or a response's headers, in bytes.
_OVERHEAD = 1024
# A capture's exchanges are packed once this many have followed them. Most captures have fewer.
_UNPACKED_EXCHANGES = 100
# A body's small chunks are joined whenever they make up this many bytes, or this many chunks.
_PIECE_BYTES = 2**14
_LOOSE_CHUNKS = 500

# The limits on what is copied of a capture's input and exception.
_DEEPEST = 40
_MOST_VALUES = 20_000
_MOST_BITS = 14_000  # Python refuses to write much more in decimal.
_LONGEST_EXCEPTION = 100_000
_BYTES_A_VALUE = 16
_COLLECTIONS = (list, tuple, set, frozenset, deque)

StatName = Literal[
    "written",
    "skipped",
    "dropped",
    "failed",
    "cut_short",
    "keep_errors",
    "unsupported",
    "uncaptured",
]


@dataclass(frozen=True, slots=True)
class Stats:
    """A recorder's counts for this process.

    Each capture that has ended is counted in one of `written`, `skipped`, `dropped` and `failed`,
    once the recorder has dealt with it. Call `Recorder.flush` first for final figures.
    """

    written: int = 0
    """Captures that are in the store."""
    skipped: int = 0
    """Captures with no reason to be kept, and those made inside `replay.use` or a test's run."""
    dropped: int = 0
    """Captures that met a full queue, or were still unwritten when the process ended."""
    failed: int = 0
    """Captures that could not be redacted or stored. They are not tried again."""
    cut_short: int = 0
    """Written captures that lack something. Each one's `origin.cut_short` says why."""
    keep_errors: int = 0
    """Times that the `keep` function raised. The capture is then skipped."""
    unsupported: int = 0
    """Calls of frozen functions with a value that cannot be recorded."""
    uncaptured: int = 0
    """Requests that outlived their block, or came from a bare thread while a block was open."""


class Counters:
    """The running counts behind `Stats`, and the warnings that go with them. Thread-safe."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start from zero with a new lock, as a forked child must."""
        # The garbage collector may end a generator's capture while this thread holds the lock.
        self._lock = threading.RLock()
        self._counts = Counter[StatName]()
        self._quiet_until: dict[StatName, float] = {}

    def add(
        self, name: StatName, warning: str = "", *, count: int = 1, always: bool = False
    ) -> None:
        """Add to a count, and log `warning` if there is one.

        A fault tends to hit every capture, so each kind is logged once a minute unless `always`.
        """
        with self._lock:
            self._counts[name] += count
            if not warning or (time.monotonic() < self._quiet_until.get(name, 0) and not always):
                return
            self._quiet_until[name] = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
        with suppress(Exception):  # The service's own filters and handlers run here.
            _log.warning("%s (recorder.stats.%s is %d)", warning, name, self._counts[name])

    def stats(self) -> Stats:
        """Return the counts as they are now."""
        with self._lock:
            counts = self._counts.copy()
        return Stats(
            written=counts["written"],
            skipped=counts["skipped"],
            dropped=counts["dropped"],
            failed=counts["failed"],
            cut_short=counts["cut_short"],
            keep_errors=counts["keep_errors"],
            unsupported=counts["unsupported"],
            uncaptured=counts["uncaptured"],
        )


class Capture:
    """The traffic and metadata of one `recorder.capture` block.

    It is a passive `Handler`: it observes requests and never answers them.
    """

    passive = True

    def __init__(self, id: str, limit: int, counters: Counters) -> None:
        self.id = id
        self.counters = counters
        self.input: Any = None
        self.tags: dict[str, str] = {}
        self.personal: list[tuple[str, str]] = []  # Each value, after the name it was given.
        self.exception: str | None = None
        self.started = time.time()
        self.clock_at_start = time.perf_counter()
        self.pid = os.getpid()
        self.exchanges: list[BoundedTap | Packed] = []
        self.live = LiveTraffic()
        self.size = _OVERHEAD + len(id)
        self.is_in_run = False
        self.is_sealed = False
        self.gaps: dict[str, None] = {}  # Why the capture is cut short, as an ordered set.
        self._limit = limit
        self._is_full = False

    def begin(self, request: Request) -> "BoundedTap | None":
        """Return a tap for the request, or None if the capture is full."""
        if not self.reserve_traffic(len(request.body) + _OVERHEAD):
            return None
        exchange = BoundedTap(request, self)
        exchanges = self.exchanges
        exchanges.append(exchange)
        if (at := len(exchanges) - _UNPACKED_EXCHANGES) >= 0:
            earlier = exchanges[at]
            if isinstance(earlier, BoundedTap) and earlier.is_final:
                exchanges[at] = earlier.pack()
        return exchange

    async def abegin(self, request: Request) -> "BoundedTap | None":
        """Do as `begin` does, for an async client."""
        return self.begin(request)

    def fault(self, error: ReplayError) -> None:
        """Note that a frozen function's call cannot be recorded."""
        self.gaps["a call of a frozen function had a value that cannot be recorded"] = None
        self.counters.add("unsupported", str(error))

    def reserve_metadata(self, size: int, what: str) -> bool:
        """Reserve `size` bytes for the input or tags, or note a gap and return False.

        A refusal here does not stop traffic from being captured.
        """
        if self.size + size > self._limit:
            self.gaps[f"{what} too large"] = None
            return False
        self.size += size
        return True

    def reserve_traffic(self, size: int) -> bool:
        """Reserve `size` bytes for traffic, or note a gap and return False.

        After one refusal all later ones fail too, so a truncated capture has no holes.
        """
        if self._is_full or self.size + size > self._limit:
            self._is_full = True
            self.gaps[f"it reached max_capture_bytes ({self._limit:,})"] = None
            return False
        self.size += size
        return True

    def seal(self) -> None:
        """Have the exchanges that are still in progress record nothing more."""
        self.is_sealed = True

    def discard(self) -> None:
        """Seal the capture and free its traffic, though a response may keep its own tap alive."""
        self.seal()
        self.exchanges = []
        self.input = None

    def count_unfinished(self) -> int:
        """Count the exchanges that have not ended."""
        return sum(isinstance(each, BoundedTap) and not each.is_over for each in self.exchanges)

    def traffic(self) -> list[Packed]:
        """Return the exchanges as they are now, but for any that did not fit."""
        packed = []
        for exchange in self.exchanges.copy():
            if not isinstance(exchange, BoundedTap):
                packed.append(exchange)
            elif not exchange.is_lost:
                packed.append(exchange.pack())
        return packed


class _Body:
    """A body in pieces, which are few however small its chunks. Another thread may read them."""

    __slots__ = ("_loose_bytes", "_loose_from", "pieces")

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self._loose_from = 0
        self._loose_bytes = 0

    def add(self, chunk: bytes) -> None:
        """Append a copy of the chunk, since a client may use its buffer again."""
        pieces = self.pieces
        pieces.append(bytes(chunk))
        self._loose_bytes += len(chunk)
        start = self._loose_from
        if self._loose_bytes >= _PIECE_BYTES or len(pieces) - start >= _LOOSE_CHUNKS:
            if len(chunk) < _PIECE_BYTES:
                end = len(pieces)
                pieces[start:end] = [b"".join(pieces[start:end])]
            self._loose_from = len(pieces)
            self._loose_bytes = 0


class BoundedTap:
    """A `Tap` that records one exchange for as long as its capture is unsealed and has room."""

    __slots__ = (
        "_body",
        "_capture",
        "_exchanges",
        "_failure",
        "_head",
        "_heard_at",
        "_live",
        "_request",
        "_sent_at",
        "_upload",
        "is_lost",
        "is_over",
    )

    def __init__(self, request: Request, capture: Capture) -> None:
        self.is_over = self.is_lost = False
        self._request = request
        self._capture = capture
        self._live = capture.live.add(request)
        self._upload = _Body()
        self._head: tuple[int, Headers, str] | None = None
        self._body = _Body()
        self._failure: Failure | None = None
        self._exchanges = len(capture.exchanges) + 1
        self._sent_at = time.perf_counter()
        # SDKs stop reading at a stream's closing event, so the last piece counts, and not `end`.
        self._heard_at = self._sent_at

    @property
    def is_final(self) -> bool:
        """Whether the exchange is whole, and can hear no more. A note may follow a socket's end."""
        return self.is_over and not (self.is_lost or self._request.is_websocket)

    def pack(self) -> Packed:
        """Return what has passed so far."""
        request = self._request
        is_over = self.is_over  # Read first, so that it never claims a body that is not all here.
        failure = self._failure or self._live.cancellation
        start = self._sent_at - self._capture.clock_at_start
        duration = self._heard_at - self._sent_at
        exchange = Exchange(
            method=request.method,
            url=request.url,
            headers=request.headers,
            upload=self._upload.pieces.copy() or [request.body],
            head=self._head,
            chunks=self._body.pieces.copy(),
            failure=failure,
            is_over=is_over or failure is not None,
            timing=Timing(round(start * 1000), round(duration * 1000)),
        )
        return exchange.pack()

    def sent(self, chunk: bytes) -> None:
        if self._fits(len(chunk)):
            self._upload.add(chunk)

    def head(self, status: int, headers: Headers, reason: str) -> None:
        if self._fits(_OVERHEAD):
            self._head = status, headers, reason
            self._live.answer(is_over=status == 101)
            self._heard_at = time.perf_counter()

    def chunk(self, data: bytes) -> None:
        if self._fits(len(data)):
            self._note_other_requests()
            self._body.add(data)
            self._live.go_on()
            self._heard_at = time.perf_counter()

    def end(self) -> None:
        if not self._capture.is_sealed:
            self._live.answer(is_over=True)
            self.is_over = True

    def fail(self, failure: Failure) -> None:
        if self._capture.is_sealed:
            return
        self._heard_at = time.perf_counter()
        if failure.kind == "cancelled":  # The caller may yet read on.
            self._live.cancel()
        else:
            self._failure = failure
            self.end()

    def _note_other_requests(self) -> None:
        """Mark where in a WebSocket's messages the capture's other requests fall."""
        if self._head and self._head[0] == 101 and self._request.is_websocket:
            others = len(self._capture.exchanges) - self._exchanges
            if others > 0:
                self._body.add(Message("meanwhile", str(others)).as_chunk())
                self._exchanges += others

    def _fits(self, size: int) -> bool:
        if self._capture.is_sealed:
            return False
        if not self._capture.reserve_traffic(size):
            self.is_over = self.is_lost = True
        return not self.is_lost


class TooLarge(Exception):
    """A value that is too big or too deep for a `Snapshot`."""


class Snapshot:
    """A copy of any value as plain JSON data, made at a bounded cost.

    An object with no such form becomes its class's name in angle brackets. Bytes may be many, and
    so stay as they are until `with_bytes_as_text`.
    """

    def __init__(self, original: Any) -> None:
        self.size = self._count = 0
        self.value = self._copy(original, 0)

    def _copy(self, value: Any, depth: int) -> Any:
        self._count += 1
        self.size += _BYTES_A_VALUE
        if self._count > _MOST_VALUES or depth > _DEEPEST:
            raise TooLarge
        cls = type(value)
        if cls is str or cls is bytes:
            self.size += len(value)
            return value
        if cls is dict:
            return self._copy_fields(value, depth)
        if cls is int and value.bit_length() > _MOST_BITS:
            raise TooLarge
        if value is None or cls in (int, bool) or (cls is float and math.isfinite(value)):
            return value
        if isinstance(value, Enum):
            return self._copy(value.value, depth + 1)
        if isinstance(value, str):
            self.size += len(value)
            return str.__str__(value)
        if cls is bytearray:
            return self._copy(bytes(value), depth)
        if scalar := function_values.SCALARS.get(cls):
            return self._copy(scalar.write(value), depth)
        if isinstance(value, _COLLECTIONS):
            return [self._copy(item, depth + 1) for item in value]
        if (fields := _fields(value)) is None:
            return f"<{function_values.full_name(cls)}>"
        return self._copy_fields(fields, depth)

    def _copy_fields(self, fields: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        return {str(key): self._copy(item, depth + 1) for key, item in fields.items()}


def with_bytes_as_text(value: Any) -> Any:
    """Finish a `Snapshot`'s value, by writing its bytes as JSON can hold them."""
    if isinstance(value, bytes):
        return function_values.SCALARS[bytes].write(value)
    if isinstance(value, list):
        return list(map(with_bytes_as_text, value))
    if isinstance(value, dict):
        return {key: with_bytes_as_text(item) for key, item in value.items()}
    return value


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_fields"):  # A pydantic model.
        return dict(value)
    return None


def snapshot_tags(tags: Any) -> dict[str, str]:
    """Copy tags as text. A tag that is only a name gets an empty value."""
    if isinstance(tags, Mapping):
        return {str(name): str(value) for name, value in tags.items()}
    if isinstance(tags, str):
        return {str(tags): ""}
    return dict.fromkeys(map(str, tags or ()), "")


def snapshot_personal(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
    """Copy personal values as text, each after the name of the field that holds it."""
    if depth > _DEEPEST:
        raise ReplayError("its `personal` holds itself")
    if value is None or isinstance(value, bool):
        return
    if isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from snapshot_personal(item, name, depth + 1)
    elif (fields := _fields(value)) is not None:
        for key, item in fields.items():
            yield from snapshot_personal(item, str(key), depth + 1)
    elif isinstance(value, bytes):
        yield name, value.decode().strip()
    elif str(value) != object.__repr__(value):
        yield name, str(value).strip()
    else:
        kind = function_values.full_name(type(value))
        raise ReplayError(f"its `personal` holds a {kind}, where it takes text")


def snapshot_exception(error: BaseException) -> str:
    """Copy an exception as text, since the object would keep its traceback's frames alive."""
    name = function_values.full_name(type(error)).removeprefix("builtins.")
    try:
        message = str(error)
    except Exception:
        message = ""
    # A long message is left out whole, because redaction would not recognise half a secret.
    return f"{name}: {message}" if 0 < len(message) <= _LONGEST_EXCEPTION else name


def error_location(error: BaseException) -> str:
    """Name an error's class and line, without its message, which may quote the conversation."""
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    return f"{type(error).__name__} at {frame.f_code.co_filename}:{line}"
