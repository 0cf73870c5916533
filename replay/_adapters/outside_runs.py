"""Watching traffic that belongs to no run, and that a summary must still not deny.

It comes from a block that the test framework observes, such as a module's fixture, or from a
thread or task that has outlived its frozen run and may be serving other work by now.
"""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from replay._adapters.translate import peer_of
from replay._engine.handler import Answer, Handler, Tap
from replay._engine.network_policy import NetworkPolicy, WireProtocol
from replay._errors import Mismatch, ReplayWarning
from replay._interaction.messages import Request

__tracebackhide__ = True

# These pools' threads get the context of each job, so who started the thread says nothing.
_POOLS = ("concurrent.futures.", "anyio.", "trio.")

_observers: list[NetworkPolicy] = []
# The name of the frozen run that started each thread.
_started_by: WeakKeyDictionary[threading.Thread, str] = WeakKeyDictionary()
_late_listeners: list[Callable[[str, str], None]] = []


class Observer(NetworkPolicy):
    """A watcher that notes everything and refuses nothing."""

    def __init__(self) -> None:
        super().__init__(allow_hosts=(), is_frozen=False, refuse=Mismatch)


class LateWork(Observer):
    """The watcher of a thread or task that has outlived the frozen run called `run_name`."""

    def __init__(self, run_name: str) -> None:
        super().__init__()
        self._run_name = run_name

    def live_traffic(self, protocol: WireProtocol, peer: str) -> None:
        """Refuse the traffic if it is surely the run's, and otherwise report it."""
        traffic = f"{protocol} to {peer}"
        origin = f"a thread or task that the run of {self._run_name} started, and that run is over"
        advice = "Wait for the work inside the run."
        if _serves_nobody_else():
            raise Mismatch(f"{traffic} was not sent: it comes from {origin}. {advice}")
        if _late_listeners:
            _late_listeners[-1](self._run_name, traffic)
        else:
            message = f"{traffic} went live. It comes from {origin}. {advice}"
            warnings.warn(message, ReplayWarning, stacklevel=1)


class Observed:
    """A handler that leaves each request to `inner`, and tells `watcher` of those that go live."""

    passive = True

    def __init__(self, inner: Handler | None, watcher: NetworkPolicy) -> None:
        self._inner = inner
        self._watcher = watcher

    def begin(self, request: Request) -> Answer | Tap | None:
        outcome = self._inner.begin(request) if self._inner else None
        if not isinstance(outcome, Answer):
            self._note(request)
        return outcome

    async def abegin(self, request: Request) -> Answer | Tap | None:
        outcome = await self._inner.abegin(request) if self._inner else None
        if not isinstance(outcome, Answer):
            self._note(request)
        return outcome

    def _note(self, request: Request) -> None:
        peer = peer_of(request.url)
        self._watcher.live_traffic("WebSocket" if request.is_websocket else "HTTP", peer)


def current_watcher(outlived: str | None) -> NetworkPolicy | None:
    """Return who watches a caller that has no run. Its context names the run `outlived`."""
    if started_by := _started_by.get(threading.current_thread()):
        return LateWork(started_by)
    if observers := _observers[-1:]:
        return observers[0]
    return LateWork(outlived) if outlived else None


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Tell `observer` of all traffic that belongs to no run, for the length of the block."""
    _observers.append(observer)
    try:
        yield
    finally:
        _observers.remove(observer)


@contextmanager
def reporting_late_work(listener: Callable[[str, str], None]) -> Iterator[None]:
    """Call `listener` with a run's name and its late traffic, in place of a warning."""
    _late_listeners.append(listener)
    try:
        yield
    finally:
        _late_listeners.remove(listener)


def following_threads(
    frozen_run: Callable[[], str | None], start: Callable[..., Any]
) -> Callable[..., Any]:
    """Wrap `Thread.start` to remember the threads that start while `frozen_run` gives a name."""

    def start_and_remember(thread: threading.Thread, /, *args: Any, **options: Any) -> Any:
        name = _started_by.get(threading.current_thread()) or frozen_run()
        if name and not _is_of_a_pool(thread):
            _started_by[thread] = name
        return start(thread, *args, **options)

    return start_and_remember


def _is_of_a_pool(thread: threading.Thread) -> bool:
    work = getattr(thread, "_target", None) or type(thread)
    return str(getattr(work, "__module__", "")).startswith(_POOLS)


def _serves_nobody_else() -> bool:
    """Whether the caller is a timer, which has one job, or is all that keeps its process alive."""
    thread = threading.current_thread()
    if thread not in _started_by:
        return False
    if isinstance(thread, threading.Timer):
        return True
    return not thread.daemon and not threading.main_thread().is_alive()
