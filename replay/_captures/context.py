"""Which capture the running code belongs to.

A context variable answers that for a block in a function or a coroutine. It cannot for a block
in a generator, which has no context of its own: it would leak the variable to its consumer and
to other generators, or lose it where each `next` gets a fresh context, as under Starlette. So
such a block sets no variable. Its frame is an *anchor*, and code belongs to it while that frame
is on the stack. Work that leaves the stack, for a task or a pool, is given the variable as it goes.
"""

import inspect
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from types import FrameType
from typing import Any

from replay._adapters import hooks
from replay._captures.capture import Capture

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_ENTERING = ("__enter__", "__aenter__")
# Below these frames is whoever runs the event loop, which serves other tasks too.
_LOOPS = frozenset({"Handle._run", "Runner.run"})
_TOO_LATE = (
    "A request came after its capture's block had ended, and was not captured. If it belongs "
    "there, wait for it in the block; in a streaming endpoint, put the block in the generator."
)

_SCOPE: ContextVar["Scope | None"] = ContextVar("replay.capture", default=None)
_anchors: dict[FrameType, "Scope"] = {}
_open: dict["Scope", Capture] = {}


class Scope:
    """The extent of one `with recorder.capture()`, entered from `frame`."""

    def __init__(self, capture: Capture, frame: FrameType | None) -> None:
        # Contexts outlive the block, and must not keep its traffic in memory.
        self.capture: Capture | None = capture
        self.counters = capture.counters
        self.within = _anchored()
        self.has_warned = False
        self._frame = _generator_frame(frame)
        if self._frame:
            _hook_schedulers()
            self._outer = _anchors.get(self._frame)
            _anchors[self._frame] = self
        else:
            self._token = _SCOPE.set(self)
        _open[self] = capture

    def close(self) -> None:
        """End the scope, and restore the one around it."""
        capture = self.capture
        self.capture = None
        _open.pop(self, None)
        frame = self._frame
        self._frame = None
        if frame is None:
            try:
                _SCOPE.reset(self._token)
            except ValueError:  # As with a FastAPI dependency that is not async.
                if capture and not capture.exchanges:
                    capture.gaps["its block ended in another context than it began in"] = None
        elif self._outer:
            _anchors[frame] = self._outer
        else:
            _anchors.pop(frame, None)


def current() -> Capture | None:
    """Return the capture of the running code, and count a request that just misses one."""
    if scope := _innermost():
        if scope.capture is None:
            warning = "" if scope.has_warned else _TOO_LATE
            scope.counters.add("uncaptured", warning)
            scope.has_warned = True
        return scope.capture
    if _open and threading.current_thread() is not threading.main_thread():
        for counters in {capture.counters for capture in _open.copy().values()}:
            counters.add("uncaptured")
    return None


def hand_over(work: Callable[[], Any]) -> Callable[[], Any]:
    """Wrap `work` so that it belongs to the current capture, in whichever thread it runs."""
    scope = _innermost()
    # The work may enter a context that was copied in a generator, and so lacks the variable.
    anchor = scope if scope is not _SCOPE.get() else None

    def run() -> Any:
        token = _SCOPE.set(scope)
        if anchor:
            _anchors[sys._getframe()] = anchor
        try:
            return work()
        finally:
            if anchor:
                _anchors.pop(sys._getframe(), None)
            _SCOPE.reset(token)

    return run


def reset_after_fork() -> None:
    """Detach a forked child from the captures that were open, which the parent will write."""
    for scope in _open:
        scope.capture = None
        scope.has_warned = True
    _open.clear()


def _generator_frame(frame: FrameType | None) -> FrameType | None:
    """Return the frame of the generator that holds the block, looking past context managers."""

    def wraps(frame: FrameType | None) -> bool:
        return frame is not None and (
            frame.f_code.co_name in _ENTERING or frame.f_globals.get("__name__") == "contextlib"
        )

    while frame:
        is_generator = frame.f_code.co_flags & _GENERATOR
        if not (wraps(frame) or (is_generator and wraps(frame.f_back))):
            return frame if is_generator else None
        frame = frame.f_back
    return None


def _anchored() -> Scope | None:
    """Return the scope of the nearest anchor on the stack."""
    if not _anchors:
        return None
    # `Runner.run` makes its task before the loop runs, and that task is its caller's.
    running_loop = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    floor = _LOOPS if running_loop and running_loop() else ()
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_qualname not in floor:
        if scope := _anchors.get(frame):
            return scope
        frame = frame.f_back
    return None


def _innermost() -> Scope | None:
    """Return the inner of two scopes: the anchor's and the context variable's."""
    anchored = _anchored()
    scope = _SCOPE.get()
    if anchored is None or (scope and scope.within is anchored):
        return scope
    return anchored


def _hook_schedulers() -> None:
    """Carry anchors into tasks and workers. Only a capture in a generator needs these hooks."""
    for module, owner in (("asyncio", "BaseEventLoop"), ("uvloop", "Loop")):
        if loop := getattr(sys.modules.get(module), owner, None):
            hooks.patch(loop, "create_task", _create_task)
            hooks.patch(loop, "call_soon_threadsafe", _call_soon)
    if to_thread := sys.modules.get("anyio.to_thread"):
        hooks.patch(to_thread, "run_sync", _run_sync)


def _create_task(create: Callable[..., Any]) -> Callable[..., Any]:
    def create_task(*args: Any, **kwargs: Any) -> Any:
        if not _anchors or (scope := _innermost()) is _SCOPE.get():
            return create(*args, **kwargs)
        if (context := kwargs.get("context")) is None:
            token = _SCOPE.set(scope)
            try:
                return create(*args, **kwargs)
            finally:
                _SCOPE.reset(token)
        try:
            token = context.run(_SCOPE.set, scope)
        except RuntimeError:  # It is in use, so it is not the new task's alone.
            return create(*args, **kwargs)
        task = create(*args, **kwargs)
        task.add_done_callback(lambda _: _SCOPE.reset(token), context=context)
        return task

    return create_task


def _call_soon(call: Callable[..., Any]) -> Callable[..., Any]:
    """Carry the scope to an event loop in another thread, as for `run_coroutine_threadsafe`."""

    def call_soon_threadsafe(*args: Any, **kwargs: Any) -> Any:
        if not _anchors:
            return call(*args, **kwargs)
        token = _SCOPE.set(_innermost())
        try:
            return call(*args, **kwargs)
        finally:
            _SCOPE.reset(token)

    return call_soon_threadsafe


def _run_sync(run: Callable[..., Any]) -> Callable[..., Any]:
    async def run_sync(func: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if _anchored() is None:
            return await run(func, *args, **options)
        return await run(hand_over(partial(func, *args)), **options)

    return run_sync
