"""What the helper process runs: it does the calls that the service sends, until the service ends.

`helper_process.py` is the service's side.
"""

import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from replay._captures import capture_file, helper_link
from replay._captures.capture import error_location
from replay._errors import ReplayError

# The file descriptor at which the helper process finds its socket.
LINK = 3

# At the lowest priority, a machine that is always busy would never get its captures written.
_NICENESS = 5
_SECONDS_BETWEEN_CHECKS = 0.5
_SECONDS_BETWEEN_CHECKS_AT_WORK = 0.0004


def _edition() -> tuple[str, float | None]:
    try:
        return sys.version, os.path.getmtime(capture_file.__file__)
    except OSError:  # It is in a zip file.
        return sys.version, None


# Both sides must run the same code, and a deployment may replace the files of a running service.
EDITION = _edition()


class Surroundings(NamedTuple):
    """The state of the service's process that a call depends on."""

    path: list[str]  # Decompressors are imported when a body needs them.
    environment: dict[str, str]  # Redaction removes the secrets that it holds.

    @classmethod
    def here(cls) -> "Surroundings":
        """Return this process's, as they are now."""
        path = [entry for entry in sys.path if isinstance(entry, str)]
        # Another thread may remove a variable meanwhile.
        return cls(path, {name: os.environ.get(name, "") for name in list(os.environ)})

    def adopt(self) -> None:
        """Make these this process's."""
        sys.path[:] = self.path
        os.environ.clear()
        os.environ.update(self.environment)


def serve(service: int) -> None:
    """Answer the calls of the process `service`, each with a result or the reason for none."""
    checks = _Checks(service)
    _keep_out_of_the_way()
    link = socket.socket(fileno=LINK)
    link.setblocking(True)
    with link, suppress(OSError):
        helper_link.send(link, EDITION)
        while True:
            checks.every(_SECONDS_BETWEEN_CHECKS)
            call = helper_link.receive(link)
            checks.every(_SECONDS_BETWEEN_CHECKS_AT_WORK)
            helper_link.send(link, _outcome(*call))
            del call  # It may be large, and the next one is long in coming.


def _outcome(
    surroundings: Surroundings | None, function: Callable[..., Any], arguments: tuple[Any, ...]
) -> tuple[Any, str | None]:
    try:
        if surroundings:
            surroundings.adopt()
        return function(*arguments), None
    except ReplayError as error:
        return None, str(error)
    except Exception as error:
        return None, f"the helper process met {error_location(error)}."


class _Checks:
    """A timer that interrupts the work, even in a regex that never ends, where no thread would run.

    It exits if the service has ended. It also offers the core to others: whatever the priorities,
    Linux lets a process finish its turn of some milliseconds while the service waits for that core.
    """

    def __init__(self, service: int) -> None:
        self._service = service
        self._seconds = 0.0
        signal.signal(signal.SIGALRM, self._check)

    def every(self, seconds: float) -> None:
        """Set the time from one check to the next."""
        self._seconds = seconds
        signal.setitimer(signal.ITIMER_REAL, seconds)

    def _check(self, *_: object) -> None:
        if os.getppid() != self._service:
            os._exit(0)
        os.sched_yield()
        # A timer that repeats by itself could fire in each yield, and no work would be done.
        self.every(self._seconds)


def _keep_out_of_the_way() -> None:
    """Leave the processor to the service, and no core dump of unredacted traffic on its disk."""
    import resource  # Windows lacks it, and the service imports this module too.

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        os.nice(_NICENESS)
        if sys.platform == "linux":  # On waking, it then never takes a core from another process.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
