"""The queue between the service and the store, and its flushing when the process ends."""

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
from functools import cache
from weakref import WeakSet

from replay._adapters import hooks
from replay._captures import context
from replay._captures.capture import Capture, Counters, error_location
from replay._captures.helper_process import HELPER
from replay._captures.writer import is_under_way
from replay._engine.handler import live
from replay._errors import ReplayError
from replay._redaction.secrets import Redactor

# In seconds. A response that outlasts its block is waited for while it keeps coming.
_LONGEST_SILENCE = 10.0
_LONGEST_WAIT = 120.0
_LOOK_AGAIN = 0.2
_IDLE = 30.0
_AT_EXIT = 10.0

_queues: "WeakSet[WriteQueue]" = WeakSet()


@dataclass(slots=True, eq=False)
class _Entry:
    """A queued capture, with its place in line, the bytes counted for it, and monotonic times."""

    capture: Capture
    number: int
    size: int
    ended: float
    last_grew: float
    # How many exchanges were unfinished when it was found to be under way, if it has not grown.
    unfinished: int | None = None


class WriteQueue:
    """Ended captures that wait to be saved, up to `limit` bytes, and the thread that saves them.

    The thread starts with the first capture, and ends after it has been idle for a while.
    """

    def __init__(self, save: Callable[[Capture], None], limit: int, counters: Counters) -> None:
        self._save = save
        self._limit = limit
        self._counters = counters
        self._reset()
        _queues.add(self)

    def _reset(self) -> None:
        # The lock is reentrant, and never held during work or I/O.
        self._changed = threading.Condition()
        self._ready: deque[_Entry] = deque()
        self._unsaved: dict[int, None] = {}  # By number, oldest first.
        self._size = 0
        self._count = 0
        self._flush_through = 0  # Entries up to this number wait for no response.
        self._is_running = self._is_abandoned = False

    def add(self, capture: Capture) -> None:
        """Queue a capture without waiting, or drop it if the queue is full."""
        with self._changed:
            size = capture.size
            has_room = self._size + size <= self._limit
            needs_thread = has_room and not self._is_running
            if has_room:
                self._count += 1
                number = self._count
                now = time.monotonic()
                entry = _Entry(capture, number, size, now, now)
                self._size += size
                self._unsaved[entry.number] = None
                self._ready.append(entry)
                self._is_running = True
                self._changed.notify_all()
        # Outside the lock, which does not tell greenlets apart if gevent's patches came after it.
        if needs_thread:
            self._start(entry)
        if has_room:
            return
        capture.discard()
        self._counters.add(
            "dropped",
            f"A capture was dropped: the queue is full at max_queue_bytes ({self._limit:,}). "
            "Check the store, or lower sample.",
        )

    def flush(self, timeout: float | None) -> bool:
        """Wait for the captures queued so far. Return False if the time ran out."""
        with self._changed:
            self._flush_through = last = self._count
            self._changed.notify_all()
            return self._changed.wait_for(
                lambda: next(iter(self._unsaved), last + 1) > last, timeout
            )

    def finish(self, timeout: float) -> None:
        """Flush at the end of the process. A store that timed out once is not waited for again."""
        if not (self._is_abandoned or self.flush(timeout)):
            self._is_abandoned = True
            self._counters.add(
                "dropped",
                f"The process is ending with {len(self._unsaved)} of its captures unwritten after "
                f"{_AT_EXIT:g} seconds. Check the store, or call recorder.flush(timeout) first.",
                count=len(self._unsaved),
                always=True,
            )

    def _start(self, first: _Entry) -> None:
        """Start the thread, or take the entry back and raise."""
        # In an empty context, since a thread may inherit its creator's.
        thread = threading.Thread(
            target=Context().run, args=[self._work], name="replay-recorder", daemon=True
        )
        try:
            thread.start()
        except RuntimeError:
            with self._changed:
                self._is_running = False
                self._ready.remove(first)
                self._remove(first)
            raise

    def _remove(self, entry: _Entry) -> None:
        with self._changed:
            self._size -= entry.size
            del self._unsaved[entry.number]
            self._changed.notify_all()

    def _work(self) -> None:
        """Save captures as they come, setting aside those whose responses are still arriving."""
        waiting: list[_Entry] = []
        looked = 0.0
        # The store's requests and the helper process belong to no run and no capture.
        with live(), HELPER.in_use():
            while True:
                with self._changed:
                    if not self._ready and not self._is_flushing(waiting):
                        woken = self._changed.wait(_LOOK_AGAIN if waiting else _IDLE)
                        if not (woken or self._ready or waiting):
                            self._is_running = False
                            return
                    due = [self._ready.popleft()] if self._ready else []
                now = time.monotonic()
                if (waiting and now - looked >= _LOOK_AGAIN) or self._is_flushing(waiting):
                    due = waiting + due
                    waiting = []
                    looked = now
                waiting += [entry for entry in due if not self._save_or_defer(entry, now)]

    def _is_flushing(self, waiting: list[_Entry]) -> bool:
        return bool(waiting) and waiting[0].number <= self._flush_through

    def _save_or_defer(self, entry: _Entry, now: float) -> bool:
        """Save the entry and return True, or return False if it should wait."""
        try:
            if self._should_wait(entry, now):
                return False
            self._save(entry.capture)
        except ReplayError as error:
            self._counters.add("failed", f"A capture was lost: {Redactor().text(str(error))}")
        except BaseException as error:  # Nothing may end the thread.
            self._counters.add("failed", f"A capture was lost to {error_location(error)}.")
        entry.capture.discard()
        self._remove(entry)
        return True

    def _should_wait(self, entry: _Entry, now: float) -> bool:
        with self._changed:
            if grown := entry.capture.size - entry.size:
                self._size += grown
                entry.size += grown
                entry.last_grew = now
                entry.unfinished = None
        return (
            entry.number > self._flush_through
            and self._size <= self._limit
            and now - entry.last_grew < _LONGEST_SILENCE
            and now - entry.ended < _LONGEST_WAIT
            and _is_still_under_way(entry, has_grown=bool(grown))
        )


def _is_still_under_way(entry: _Entry, *, has_grown: bool) -> bool:
    """Decide as `is_under_way` does, which sends all the traffic, but ask only once in a lull."""
    unfinished = entry.capture.count_unfinished()
    if unfinished and (has_grown or unfinished == entry.unfinished):
        return True
    entry.unfinished = unfinished
    return is_under_way(entry.capture)


@cache
def install_process_hooks() -> None:
    """Arrange, once, for queues to be flushed when the process ends and emptied after a fork."""
    with suppress(AttributeError, RuntimeError):
        # Importing this registers the hook that stops thread pools. Hooks run last to first, so
        # ours then runs while the pools that stores use still take work.
        import concurrent.futures.thread  # noqa: F401

        # Unlike atexit, this also runs in a child of multiprocessing.
        threading._register_atexit(_flush_all)  # type: ignore[attr-defined]
    atexit.register(_flush_all)  # For captures of threads that end after the hook above.
    hooks.patch(signal, "raise_signal", _flushing)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_reset_after_fork)


def _flush_all() -> None:
    deadline = time.monotonic() + _AT_EXIT
    for queue in list(_queues):
        queue.finish(max(deadline - time.monotonic(), 0))
    HELPER.stop()


def _flushing(raise_signal: Callable[[int], None]) -> Callable[[int], None]:
    """Flush before a fatal SIGTERM, by which uvicorn ends itself and skips the exit hooks."""

    def flush_first(number: int, /) -> None:
        if number == signal.SIGTERM and signal.getsignal(number) == signal.SIG_DFL:
            _flush_all()
        raise_signal(number)

    return flush_first


def _reset_after_fork() -> None:
    """Forget the parent's captures in a forked child, which has no queue thread either."""
    for queue in _queues:
        queue._reset()
        queue._counters.reset()
    HELPER.reset_after_fork()
    context.reset_after_fork()
