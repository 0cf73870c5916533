"""Sets the time, and the zone that it is read in, to a recording's."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta

from replay._errors import missing_extra


def now() -> datetime:
    return datetime.now().astimezone().replace(microsecond=0)


def require() -> None:
    try:
        import time_machine  # noqa: F401
    except ImportError:
        raise missing_extra("clock=True", "time-machine", "clock") from None


@contextmanager
def stopped_at(moment: datetime) -> Iterator[None]:
    """Stopped, or a prompt that holds the second would match only by luck."""
    import time_machine

    with ExitStack() as stack:
        stack.enter_context(time_machine.travel(moment.timestamp(), tick=False))
        offset = moment.utcoffset()
        if offset is not None and offset != now().utcoffset() and hasattr(time, "tzset"):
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
