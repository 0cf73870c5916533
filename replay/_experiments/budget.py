"""The model calls that a session's experiment may make, and its progress through them."""

import threading
import time
from collections.abc import Callable
from typing import Literal, Protocol

from replay._text import plural, printable

StopReason = Literal["max calls", "interrupt"]

_SECONDS_BETWEEN_LINES = 5.0


class Budget(Protocol):
    """What a process that runs cases asks of the session."""

    def announce(self, cases: int, calls: int) -> None:
        """Say about how many model calls the cases will take."""

    def take_call(self) -> bool:
        """Count a model call that is about to be made, or return False if it may not be."""

    def count_run(self, test: str) -> None:
        """Count a run that has ended."""

    def interrupt(self) -> None:
        """Allow nothing more, since the user has pressed Ctrl-C."""

    def stop_reason(self) -> StopReason | None:
        """Return why no more runs may start, if that is so."""


class SessionBudget:
    """The one `Budget` of a session, which xdist's workers share. It is safe for several threads.

    `flag` names the experiment in the lines that go to `say`, and `limit_flag` its limit.
    """

    def __init__(
        self,
        flag: str,
        max_calls: int | None,
        say: Callable[[str], None],
        limit_flag: str = "--replay-max-calls",
    ) -> None:
        self._flag = flag
        self._limit_flag = limit_flag
        self._max_calls = max_calls
        self._say = say
        self._calls = 0
        self._runs = 0
        self._estimate = 0
        self._stop_reason: StopReason | None = None
        self._next_line_at = 0.0
        self._lock = threading.Lock()

    def announce(self, cases: int, calls: int) -> None:
        self._estimate = calls
        cost = f"about {plural(calls, 'model call')}" if calls else "no model calls"
        line = f"{self._flag}: {plural(cases, 'case')}, {cost}"
        if self._max_calls is not None:
            line += f" (at most {self._max_calls:,})"
        elif calls:
            line += f" ({self._limit_flag}=N sets a limit)"
        self._say(line)

    def take_call(self) -> bool:
        with self._lock:
            if self._calls == self._max_calls and self._stop_reason is None:
                self._stop_reason = "max calls"
            if self._stop_reason:
                return False
            self._calls += 1
            return True

    def count_run(self, test: str) -> None:
        with self._lock:
            self._runs += 1
            if time.monotonic() < self._next_line_at:
                return
            self._next_line_at = time.monotonic() + _SECONDS_BETWEEN_LINES
            done = plural(self._runs, "run")
            if self._estimate:
                done += f", {self._calls:,} of about {plural(self._estimate, 'model call')}"
            self._say(f"{self._flag}: {done} so far, at {printable(test)}")

    def interrupt(self) -> None:
        self._stop_reason = "interrupt"  # A signal handler calls this, so it takes no lock.

    def stop_reason(self) -> StopReason | None:
        return self._stop_reason

    def stop_sentence(self) -> str | None:
        """Return what a report says of an early end, or `None` if there was none."""
        if self._stop_reason is None:
            return None
        cause = "by Ctrl-C"
        if self._stop_reason == "max calls":
            cause = f"at {self._limit_flag}={self._max_calls}"
        spent = f"{plural(self._runs, 'whole run')} and {plural(self._calls, 'model call')}"
        return f"Stopped {cause}, after {spent}. The results are incomplete."
