"""The queue between the service and the store, and the thread that empties it."""

import atexit
import os
import secrets
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any
from weakref import WeakSet

from replay._adapters import hooks
from replay._captures import stores
from replay._captures.capture import BoundedTap, Capture, Counters, error_location
from replay._captures.stores import Store
from replay._cassette import files
from replay._cassette.cassette import Cassette, Origin, build_cassette
from replay._engine.handler import decode_request, live
from replay._errors import ReplayError
from replay._interaction.json_body import MessageCache
from replay._interaction.messages import CALL, Interaction
from replay._matching import classify
from replay._matching.normalize import Normalizer
from replay._playback import takes
from replay._providers import registry
from replay._redaction.secrets import Redactor
from replay._redaction.stand_ins import StandIns
from replay._settings import Settings
from replay._trace.trace import Trace

# From a capture's raw exchanges to a redacted cassette. None of this is on a request's path.


_NOT_STORED = ("telemetry", "download")


def is_under_way(capture: Capture) -> bool:
    """Whether more may come of a request that was made inside the block."""
    try:
        return any(
            not exchange.is_over and _is_missed(exchange.interaction())
            for exchange in capture.exchanges
        )
    except ReplayError:  # `traffic` will say so.
        return False


def _is_missed(unfinished: Interaction) -> bool:
    request, response = unfinished.request, unfinished.response
    if classify.background_kind(request):
        return False
    if response is None:
        return True
    # SDKs stop reading at a stream's closing event.
    wire = registry.provider_of(request) or registry.provider_by_shape(request)
    is_stream = response.media_type != "application/json"
    return not (wire and is_stream and wire.read_reply(response).finished)


def traffic(capture: Capture, settings: Settings) -> list[Interaction]:
    """Seals the capture, and adds to its gaps."""
    normalizer, histories, found = Normalizer(settings), MessageCache(), []
    for exchange in capture.seal():
        if exchange.is_lost:
            continue
        try:
            interaction = _interaction(exchange, normalizer, histories)
        except ReplayError:
            capture.gaps["a compressed body was too large to unpack"] = None
            continue
        request = interaction.request
        if interaction.lane == "world" and classify.background_kind(request) in _NOT_STORED:
            continue
        if not exchange.is_over and request.method != CALL and _is_missed(interaction):
            capture.gaps["a response was not read to its end"] = None
        elif not exchange.is_over and request.method == CALL:
            capture.gaps["a call of a frozen function has no result"] = None
        found.append(interaction)
    return takes.assemble(found, ())


def _interaction(
    exchange: BoundedTap, normalizer: Normalizer, histories: MessageCache
) -> Interaction:
    request = exchange.request
    if exchange.upload:
        request = replace(request, content=b"".join(exchange.upload))
    request, lane = normalizer.classify(decode_request(request), histories)
    return replace(exchange.interaction(), request=request, lane=lane)


def redacted(
    capture: Capture,
    interactions: Sequence[Interaction],
    settings: Settings,
    personal: Sequence[Any],
    key: bytes,
) -> tuple[str, Cassette]:
    """The file's name and its content."""
    told = {"input": capture.input, "tags": capture.tags, "exception": capture.exception}
    redactor = Redactor(settings.redact, settings.redact_text)
    # A secret that is named in one place may stand unnamed in another.
    redactor.value(told)
    cassette = build_cassette(interactions, settings, redactor)

    # A key for each conversation, so that nobody learns another's stand-ins by having their own.
    stand_ins = StandIns(personal, key=stores.digest(capture.id, key, b"stand-ins"))
    # Each in a list, since a pattern could take a bare `null` or `true` for text.
    told = {name: redactor.value([value])[0] for name, value in told.items()}
    stand_ins.value(told)
    interactions = stand_ins.interactions(cassette.interactions)
    told = {name: stand_ins.value([value])[0] for name, value in told.items()}

    id, mark = stand_ins.text(redactor.text(capture.id)), stores.mark(capture.id)
    if id != capture.id:
        mark = stores.mark(capture.id, key)
        id = f"{id}~{mark}"
    started = datetime.fromtimestamp(capture.started, UTC).astimezone()
    origin = Origin(
        source="production",
        recorded_at=started,
        id=id,
        input=told["input"],
        tags={name: str(value) for name, value in told["tags"].items()},
        exception=told["exception"],
        cut_short="; ".join(capture.gaps.copy()) or None,
        stand_ins=dict(stand_ins.kinds),
    )
    cassette = replace(cassette, interactions=interactions, origin=origin)
    return stores.capture_name(started, mark), cassette


# In seconds. A response that outlasts its block is waited for while it keeps coming.
_LONGEST_SILENCE = 10.0
_LONGEST_WAIT = 120.0
_LOOK_AGAIN = 0.2
_IDLE = 30.0
_AT_EXIT = 10.0

_backlogs: "WeakSet[WriteQueue]" = WeakSet()


@dataclass(slots=True, eq=False)
class _Entry:
    capture: Capture
    number: int
    size: int
    ended: float
    heard: float


class WriteQueue:
    def __init__(self, save: Callable[[Capture], None], limit: int, tally: Counters) -> None:
        self._save, self._limit, self._tally = save, limit, tally
        self._reset()
        _backlogs.add(self)

    def _reset(self) -> None:
        # Its lock is reentrant, and never held during work or I/O.
        self._changed = threading.Condition()
        self._ready: deque[_Entry] = deque()
        self._unsaved: dict[int, None] = {}  # By number, oldest first.
        self._size = self._count = self._hurried = 0
        self._is_running = self._is_abandoned = False

    def add(self, capture: Capture) -> None:
        with self._changed:
            size, now = capture.size, time.monotonic()
            if self._size + size <= self._limit:
                self._start()
                self._count = number = self._count + 1
                self._size += size
                self._unsaved[number] = None
                self._ready.append(_Entry(capture, number, size, now, now))
                self._changed.notify_all()
                return
        capture.seal()
        self._tally.add(
            "dropped",
            f"A capture was dropped: the queue is full at max_queue_bytes ({self._limit:,}). "
            "Check the store, or lower sample.",
        )

    def flush(self, timeout: float | None) -> bool:
        with self._changed:
            self._hurried = last = self._count
            self._changed.notify_all()
            return self._changed.wait_for(
                lambda: next(iter(self._unsaved), last + 1) > last, timeout
            )

    def finish(self, timeout: float) -> None:
        """The process is ending. A store that has used up the time once is not waited for again."""
        if not (self._is_abandoned or self.flush(timeout)):
            self._is_abandoned = True
            self._tally.add(
                "dropped",
                f"The process is ending with {len(self._unsaved)} of its captures unwritten after "
                f"{_AT_EXIT:g} seconds. Check the store, or call recorder.flush(timeout) first.",
                count=len(self._unsaved),
                always=True,
            )

    def _start(self) -> None:
        if not self._is_running:
            # In an empty context, since a thread may inherit its creator's.
            thread = threading.Thread(
                target=Context().run, args=[self._work], name="replay-recorder", daemon=True
            )
            thread.start()
            self._is_running = True

    def _work(self) -> None:
        waiting: list[_Entry] = []
        looked = 0.0
        with live():  # The store's own requests belong to no run and no capture.
            while True:
                with self._changed:
                    if not self._ready and not (waiting and waiting[0].number <= self._hurried):
                        woken = self._changed.wait(_LOOK_AGAIN if waiting else _IDLE)
                        if not (woken or self._ready or waiting):
                            self._is_running = False
                            return
                    due = [self._ready.popleft()] if self._ready else []
                now = time.monotonic()
                if waiting and (now - looked >= _LOOK_AGAIN or waiting[0].number <= self._hurried):
                    due, waiting, looked = waiting + due, [], now
                waiting += [entry for entry in due if not self._settle(entry, now)]

    def _settle(self, entry: _Entry, now: float) -> bool:
        """Saves it, unless it should wait."""
        try:
            if self._should_wait(entry, now):
                return False
            self._save(entry.capture)
        except BaseException as error:  # Nothing may end the thread.
            self._tally.add("failed", f"A capture was lost to {error_location(error)}.")
        with self._changed:
            self._size -= entry.size
            del self._unsaved[entry.number]
            self._changed.notify_all()
        return True

    def _should_wait(self, entry: _Entry, now: float) -> bool:
        with self._changed:
            if grown := entry.capture.size - entry.size:
                self._size += grown
                entry.size, entry.heard = entry.size + grown, now
        return (
            entry.number > self._hurried
            and self._size <= self._limit
            and now - entry.heard < _LONGEST_SILENCE
            and now - entry.ended < _LONGEST_WAIT
            and is_under_way(entry.capture)
        )


def _flush_all() -> None:
    deadline = time.monotonic() + _AT_EXIT
    for backlog in list(_backlogs):
        backlog.finish(max(deadline - time.monotonic(), 0))


def _flushing(raise_signal: Callable[[int], None]) -> Callable[[int], None]:
    """After a graceful shutdown uvicorn ends itself this way, which skips the hooks at exit."""

    def flush_first(number: int, /) -> None:
        if number == signal.SIGTERM and signal.getsignal(number) == signal.SIG_DFL:
            _flush_all()
        raise_signal(number)

    return flush_first


def _disown() -> None:
    """The queue is the parent's to write, and its thread did not come along."""
    for backlog in _backlogs:
        backlog._reset()
        backlog._tally.reset()


def _watch_the_process() -> None:
    import concurrent.futures.thread  # noqa: F401 (its own hook must come first, to run last)

    # This hook runs while thread pools, which stores use, still take work, and it runs in a
    # child of multiprocessing, which skips atexit. The second is for threads that end later.
    with suppress(AttributeError, RuntimeError):
        threading._register_atexit(_flush_all)  # type: ignore[attr-defined]
    atexit.register(_flush_all)
    hooks.patch(signal, "raise_signal", _flushing)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_disown)


_watch_the_process()


# What becomes of a capture that has ended. `save` runs in the queue's thread.


_SECONDS_TO_TRUST_A_KEY = 60
_KEY_BYTES = 32


class Saver:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        sample: float,
        keep: Callable[[Trace], object] | None,
        personal: Sequence[Any],
        tally: Counters,
    ) -> None:
        self._store, self._settings, self._tally = store, settings, tally
        self._sample, self._keep, self._personal = sample, keep, personal
        self._key, self._key_expires = b"", 0.0

    def may_keep(self, capture: Capture) -> bool:
        """Quick enough for a request's path."""
        return self._keep is not None or self._is_wanted(capture)

    def save(self, capture: Capture) -> None:
        interactions = traffic(capture, self._settings)
        if not (self._is_wanted(capture) or self._is_kept(interactions)):
            self._tally.add("skipped")
            return
        try:
            name, cassette = redacted(
                capture, interactions, self._settings, self._personal, self._store_key()
            )
            self._store.write(name, files.dumps(cassette, name))
        except ReplayError as error:
            self._tally.add("failed", f"A capture was lost: {Redactor().text(str(error))}")
            return
        self._tally.add("written")
        if why := cassette.origin.cut_short:
            self._tally.add("cut_short", f"{self._store.address(name)} is cut short: {why}.")

    def _is_wanted(self, capture: Capture) -> bool:
        if capture.exception or self._sample in (0, 1):
            return bool(capture.exception or self._sample)
        return int.from_bytes(stores.digest(capture.id, b"", b"sample")[:6]) < self._sample * 2**48

    def _is_kept(self, interactions: list[Interaction]) -> bool:
        assert self._keep is not None
        trace = Trace(interactions, output_tools=self._settings.output_tools, hide=Redactor().text)
        try:
            return bool(self._keep(trace))
        except BaseException as error:
            message = f"keep raised {error_location(error)}, so a capture was skipped."
            self._tally.add("keep_errors", message)
            return False

    def _store_key(self) -> bytes:
        """Looked up again now and then, and put back if a clean-up of old files has taken it."""
        if time.monotonic() >= self._key_expires:
            if not (keys := self._store.keys()):
                self._store.offer_key(self._key or secrets.token_hex(_KEY_BYTES).encode())
                keys = self._store.keys()
            if not keys or len(keys[0]) < _KEY_BYTES:
                raise ReplayError(f"{self._store.address('.keys')} holds no usable key. Delete it.")
            self._key, self._key_expires = keys[0], time.monotonic() + _SECONDS_TO_TRUST_A_KEY
        return self._key
