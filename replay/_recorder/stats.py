"""What a recorder has done, and what has gone wrong."""

import logging
import threading
import time
from collections import Counter
from dataclasses import dataclass

_log = logging.getLogger("replay")
_SECONDS_BETWEEN_WARNINGS = 60


@dataclass(frozen=True, slots=True)
class Stats:
    """Counts for this process. Each capture that has ended is in one of the first four."""

    written: int = 0
    skipped: int = 0  # Not sampled, not kept, and nothing was raised.
    dropped: int = 0  # The queue was full.
    failed: int = 0  # It could not be redacted or stored.
    cut_short: int = 0  # Written, with some of its traffic missing.
    keep_errors: int = 0
    unsupported: int = 0  # Calls of frozen functions with values that cannot be recorded.
    uncaptured: int = 0  # Requests from a bare thread, or from work that outlived its capture.


class Tally:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # The garbage collector may end a generator's capture while this thread holds the lock.
        self._lock = threading.RLock()
        self._counts = Counter[str]()
        self._warned: dict[str, float] = {}

    def add(self, name: str, warning: str = "") -> None:
        """A fault tends to hit every capture, so each kind is logged only now and then."""
        with self._lock:
            self._counts[name] += 1
            if not warning or time.monotonic() < self._warned.get(name, 0):
                return
            self._warned[name] = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
        _log.warning("%s (recorder.stats.%s is %d)", warning, name, self._counts[name])

    def stats(self) -> Stats:
        with self._lock:
            return Stats(**self._counts)
