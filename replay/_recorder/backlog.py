"""The queue between the service and the store, and the thread that empties it."""

import atexit
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from weakref import WeakSet

from replay._adapters import patches
from replay._adapters.contract import live
from replay._recorder.capture import Capture
from replay._recorder.finishing import is_under_way
from replay._recorder.stats import Tally, whereabouts

# In seconds. A response that outlasts its block is waited for while it keeps coming.
_LONGEST_SILENCE = 10.0
_LONGEST_WAIT = 120.0
_LOOK_AGAIN = 0.2
_IDLE = 30.0
_AT_EXIT = 10.0

_backlogs: "WeakSet[Backlog]" = WeakSet()


@dataclass(slots=True, eq=False)
class _Entry:
    capture: Capture
    number: int
    size: int
    ended: float
    heard: float


class Backlog:
    def __init__(self, save: Callable[[Capture], None], limit: int, tally: Tally) -> None:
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
            self._tally.add("failed", f"A capture was lost to {whereabouts(error)}.")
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
    patches.patch(signal, "raise_signal", _flushing)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_disown)


_watch_the_process()
