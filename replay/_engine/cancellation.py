"""Requests that their caller cancelled: how they are noted, and how long their replay waits.

Only an async caller can cancel, and nothing tells us why it did. So a replay withholds what the
recording never got, and the caller cancels again for its own reasons. Two facts are stored for
that, since a replay answers everything else at once.

    waited_ms   A deadline may span earlier requests, whose time a replay spends on this one. So it
                counts from the run's first live request. Well past it, the wait is a miss.
    lost_to     Another request was answered meanwhile, and may now be answered before this one is
                even made. If that is the previous one, as with a hedge, its answer is held back.
"""

import math
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from replay._interaction.messages import Failure, Request, Winner
from replay._matching import classify

__tracebackhide__ = True

# What an adapter tells a tap. The tap's `LiveRequest` adds the facts.
CANCELLED = Failure("cancelled")

_TICK_SECONDS = 0.02
# A live request may be what the caller is waiting for, but it may also never end. So it only slows
# the count, by this factor.
_LIVE_SLOWDOWN = 60


def is_cancellation(error: BaseException | None) -> bool:
    """Whether `error` is how asyncio or trio cancels a task. anyio uses theirs."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_cancellation, error.exceptions))
    asyncio_class = getattr(sys.modules.get("asyncio"), "CancelledError", ())
    trio_class = getattr(sys.modules.get("trio"), "Cancelled", ())
    return isinstance(error, (asyncio_class, trio_class))


def report_cancellation(fail: Callable[[Failure], None], error: BaseException | None) -> None:
    """Tell `fail` that the caller gave up, if that is what `error` means."""
    if error is None:
        return
    # Inside a generator that is being closed, the exception that led to that is out of sight.
    if is_cancellation(error) or (isinstance(error, GeneratorExit) and _is_being_cancelled()):
        fail(CANCELLED)


class LiveTraffic:
    """What the live requests of one run or capture know of each other."""

    __slots__ = ("_latest", "_tasks", "answers", "is_open", "pieces", "started", "was_interrupted")

    def __init__(self) -> None:
        self.started = 0.0
        # How often a response has begun or ended, and how many pieces of bodies have come.
        self.answers = 0
        self.pieces = 0
        self.is_open = True
        self.was_interrupted = False
        self._latest: LiveRequest | None = None
        self._tasks: dict[Any, LiveRequest] = {}  # The latest request of each task of asyncio's.

    def add(self, request: Request) -> "LiveRequest":
        """Follow a request that is about to be sent."""
        previous = self._latest
        if previous is None:
            self.started = time.perf_counter()
        elif previous.is_answered:
            previous = None
        sent = self._latest = LiveRequest(self, request, previous)
        if task := _current_task():
            self._tasks[task] = sent
        return sent

    def is_waiting(self) -> bool:
        """Whether the response to the latest request, or to any task's, has yet to begin."""
        requests = [self._latest, *self._tasks.copy().values()]
        return any(sent and not (sent.is_answered or sent.cancellation) for sent in requests)

    def close(self, error: BaseException | None = None) -> None:
        """End the run, which `error` did if there is one. A later cancellation is not its own."""
        if not self.is_open:
            return
        for task, sent in self._tasks.copy().items():
            # After `task.cancel()` the run may end before the task has had a turn to hear of it.
            if task.cancelling() and not task.done() and task is not _current_task():
                sent.cancel()
        self._tasks.clear()
        self._latest = None
        self.is_open = False
        # What stopped the whole run from outside will not come again in a replay.
        self.was_interrupted = _is_ctrl_c(error) or is_cancellation(error)


class LiveRequest:
    """One live request, as far as its cancellation needs to know."""

    __slots__ = (
        "_answers",
        "_cancellation",
        "_is_over",
        "_previous",
        "_request",
        "_traffic",
        "is_answered",
    )

    def __init__(
        self, traffic: LiveTraffic, request: Request, previous: "LiveRequest | None"
    ) -> None:
        self._traffic = traffic
        self._request = request
        self._previous = previous  # Only if it was unanswered when this one was sent.
        self._answers = traffic.answers  # The earlier ones, and then this request's own.
        self._cancellation: Failure | None = None
        self._is_over = False
        self.is_answered = False

    @property
    def cancellation(self) -> Failure | None:
        """What to store, if the last that happened is that the caller cancelled."""
        if self._traffic.was_interrupted:
            return None
        return self._cancellation

    def answer(self, *, is_over: bool) -> None:
        """Note that the response has begun, or has ended in any way but a cancellation."""
        self._traffic.answers += 1
        self._answers += 1
        self._cancellation = None
        self._is_over = is_over
        self.is_answered = True

    def go_on(self) -> None:
        """Note a piece of the body. With aiohttp, a caller may cancel one read and try another."""
        self._traffic.pieces += 1
        self._cancellation = None

    def cancel(self) -> None:
        """Note that the caller gave up. The agent's path never turns on background traffic."""
        traffic = self._traffic
        if self._is_over or self._cancellation or not traffic.is_open:
            return
        if classify.background_kind(self._request):
            return
        waited_ms = round((time.perf_counter() - traffic.started) * 1000)
        self._cancellation = Failure("cancelled", waited_ms=waited_ms, lost_to=self._winner())

    def _winner(self) -> Winner | None:
        previous = self._previous
        if previous and previous.is_answered and not classify.background_kind(previous._request):
            return "previous"
        if self._traffic.answers > self._answers:
            return "another"
        return None


class Patience:
    """The time that a replay gives its caller to do again what it did when it was recorded.

    It is counted in ticks of the caller's event loop, so a loop that stands still uses none up.
    """

    def __init__(self, cancellation: Failure, traffic: LiveTraffic) -> None:
        self._seconds_left = cancellation.patience
        self._traffic = traffic
        self._progress = traffic.answers + traffic.pieces

    def is_used_up(self) -> bool:
        """Count one tick, and return whether that was the last."""
        traffic = self._traffic
        progress = traffic.answers + traffic.pieces
        if progress != self._progress or traffic.is_waiting():
            self._seconds_left -= _TICK_SECONDS / _LIVE_SLOWDOWN
        else:
            self._seconds_left -= _TICK_SECONDS
        self._progress = progress
        return self._seconds_left <= 0


async def wait_to_be_cancelled(on_tick: Callable[[], None]) -> NoReturn:
    """Wait until the task is cancelled, or `on_tick` raises a miss."""
    while True:
        await tick()
        on_tick()


async def tick() -> None:
    """Sleep for one tick, under trio or asyncio."""
    if trio := running_trio():
        await trio.sleep(_TICK_SECONDS)
    else:
        import asyncio

        await asyncio.sleep(_TICK_SECONDS)


def running_trio() -> ModuleType | None:
    """Return trio, if the caller is one of its tasks."""
    trio = sys.modules.get("trio")
    if trio is None:
        return None
    try:
        trio.lowlevel.current_task()
    except RuntimeError:
        return None
    return trio


def _is_ctrl_c(error: BaseException | None) -> bool:
    if isinstance(error, BaseExceptionGroup):  # As a nursery of trio's raises it.
        return error.subgroup(KeyboardInterrupt) is not None
    return isinstance(error, KeyboardInterrupt)


def _is_being_cancelled() -> bool:
    if trio := running_trio():
        return bool(trio.current_effective_deadline() == -math.inf)
    task = _current_task()
    return bool(task and task.cancelling())


def _current_task() -> Any:
    asyncio = sys.modules.get("asyncio")
    running_loop = getattr(
        asyncio, "_get_running_loop", None
    )  # Another thread may be importing it.
    if asyncio and running_loop and (loop := running_loop()):
        return asyncio.current_task(loop)
    return None
