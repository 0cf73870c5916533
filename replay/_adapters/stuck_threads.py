"""The interruption of a main thread that is left waiting after a miss on a WebSocket.

A miss ends the thread that reads the socket, and the test may be waiting to hear from that thread,
as on a queue. Only a signal ends such a wait, and Python handles signals in the main thread alone.
"""

import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, FrameType

from replay._adapters import routing
from replay._errors import Mismatch

__tracebackhide__ = True

# Python ignores this signal from its start, so a handler that returns changes nothing for others.
_SIGNAL: int | None = getattr(signal, "SIGXFSZ", None)
_DEBUGGER_MODULES = ("bdb", "cmd", "pdb")

_Place = tuple[CodeType, int]
# Where the main thread stood some time after each run's miss.
_places: dict[routing.RunHandler, _Place] = {}


def prepare() -> None:
    """Take the signal, if this is the main thread and the program has no use for it."""
    if _SIGNAL and signal.getsignal(_SIGNAL) == signal.SIG_IGN:
        with suppress(ValueError):  # This is another thread.
            signal.signal(_SIGNAL, _interrupt)


def watch(run: routing.RunHandler, is_open: Callable[[], bool], seconds: float) -> None:
    """Until `run` ends, interrupt the main thread whenever it stays in one place for `seconds`."""
    main = threading.main_thread().ident
    if not (main and _SIGNAL and signal.getsignal(_SIGNAL) is _interrupt):
        return
    place = _place_of(sys._current_frames().get(main))
    time.sleep(seconds)
    while is_open():
        if place:
            _places[run] = place
            signal.pthread_kill(main, _SIGNAL)
        place = _place_of(sys._current_frames().get(main))
        time.sleep(seconds)
    _places.pop(run, None)


def _place_of(frame: FrameType | None) -> _Place | None:
    if frame is None or frame.f_globals.get("__name__") in _DEBUGGER_MODULES:
        return None
    return frame.f_code, frame.f_lineno


def _interrupt(_: int, frame: FrameType | None) -> None:
    if not (_places and routing.has_open_run() and routing.has_context()):
        return
    run = routing.current_run()
    place = run and _places.pop(run, None)
    if place and place == _place_of(frame):
        raise Mismatch("The test was still waiting here after a miss on a WebSocket.")
