"""What a run leaves behind it, and which must still not reach a live server."""

from typing import TYPE_CHECKING
from weakref import WeakSet

from replay._adapters.contract import Answer, Handler
from replay._interaction import Request
from replay._playback import background
from replay._playback.reads import CALL
from replay._run import placeholders

if TYPE_CHECKING:
    from replay._run.routing import Destination

_disowned: "WeakSet[Destination]" = WeakSet()


class _Leftovers:
    """A client may keep a placeholder, and an exporter may flush a replayed run's traces late."""

    passive = True

    def begin(self, request: Request) -> Answer | None:
        if request.method == CALL:
            return None
        if background.is_vendor_telemetry(request):
            return Answer(background.local_answer("telemetry"))
        if error := placeholders.refusal(request):
            raise error
        return None

    async def abegin(self, request: Request) -> Answer | None:
        return self.begin(request)


_LEFTOVERS = _Leftovers()


def handler() -> Handler | None:
    """For a request that belongs to no run and no capture."""
    return _LEFTOVERS if placeholders.were_offered() else None


def after(run: "Destination") -> "Destination | None":
    """For a task that has outlived its run. A run that is over refuses what it is asked."""
    return run if run.is_frozen and run not in _disowned else None


def disown(run: "Destination") -> None:
    _disowned.add(run)
