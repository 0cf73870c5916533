"""What a recorder has done, and what has gone wrong."""

import logging
import threading
import time
import traceback
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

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


def whereabouts(error: BaseException) -> str:
    """Without its message, which may quote the conversation."""
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    return f"{type(error).__name__} at {frame.f_code.co_filename}:{line}"


class Tally:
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
