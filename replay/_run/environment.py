"""What a run changes in its process while it is open: the routing, the API keys and the clock."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta

from replay._adapters import branches, routing
from replay._engine.engine import Caller, Engine
from replay._engine.handler import ASIDE
from replay._errors import missing_extra
from replay._run.api_keys import dummy_api_keys


@contextmanager
def activate(
    engine: Engine, *, dummy_keys: bool, clock: datetime | None, is_test: bool
) -> Iterator[None]:
    """Send this context's requests to `engine` for the length of the block.

    `dummy_keys` fills in the API keys that are unset, and `clock` is the time to stop at.
    """
    with ExitStack() as stack:
        if dummy_keys:
            stack.enter_context(dummy_api_keys())
        if clock:
            stack.enter_context(clock_stopped_at(clock))
        token = routing.enter(engine, is_test=is_test)
        stack.callback(routing.leave, engine, token)
        yield


def find_caller() -> Caller:
    """Return where in its run the caller stands, who is making a request."""
    return Caller(bool(ASIDE.get()), branches.branch_of_request())


def bare_thread_check() -> Callable[[], bool]:
    """Return a function that tells whether its caller is another thread, with no run's context."""
    owner = threading.current_thread()
    pid = os.getpid()

    def is_bare() -> bool:
        if os.getpid() != pid:  # A fork's copy of the run, which a pool must not wait on for ever.
            return True
        return threading.current_thread() is not owner and not routing.has_context()

    return is_bare


def local_now() -> datetime:
    """Return the time to the second, with the local offset."""
    return datetime.now().astimezone().replace(microsecond=0)


def require_clock_extra() -> None:
    """Raise `ReplayError` unless the package that `clock=True` needs is installed."""
    try:
        import time_machine  # noqa: F401
    except ImportError:
        raise missing_extra("clock=True", "time-machine", "clock") from None


@contextmanager
def clock_stopped_at(moment: datetime) -> Iterator[None]:
    """Stop the clock at `moment`, in its time zone.

    If the clock ran, a prompt that holds the second would match only by luck.
    """
    import time_machine

    with ExitStack() as stack:
        stack.enter_context(time_machine.travel(moment.timestamp(), tick=False))
        offset = moment.utcoffset()
        if offset is not None and offset != local_now().utcoffset() and hasattr(time, "tzset"):
            stack.callback(_set_zone, os.environ.get("TZ"))
            _set_zone(_posix_zone(offset))
        yield


def _posix_zone(offset: timedelta) -> str:
    hours, minutes = divmod(abs(offset) // timedelta(minutes=1), 60)
    east, west = "+-" if offset >= timedelta() else "-+"  # POSIX counts westwards.
    return f"<{east}{hours:02}{minutes:02}>{west}{hours}:{minutes:02}"


def _set_zone(zone: str | None) -> None:
    if zone is None:
        os.environ.pop("TZ", None)
    else:
        os.environ["TZ"] = zone
    time.tzset()
