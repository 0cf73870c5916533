"""Which run, or failing that which capture, a request belongs to.

A context variable follows tasks and the frameworks' workers, and `ThreadPoolExecutor.submit` is
taught to hand it over. A bare thread has none, but its request must not go live for that: it
belongs to the innermost open run, and is refused if there are several side by side.
"""

import threading
from collections.abc import Callable
from contextvars import ContextVar, Token
from functools import cache, partial
from types import ModuleType
from typing import Any, NamedTuple, Protocol
from weakref import WeakSet

from replay._adapters import branches, hooks, outside_runs
from replay._engine import network_policy
from replay._engine.handler import ASIDE, LIVE, Answer, Handler, Watcher
from replay._errors import ReplayError
from replay._interaction.messages import Request
from replay._matching import classify


class CallHandler(Handler, Protocol):
    """A run or a capture: a handler that also takes the calls of frozen functions."""

    def fault(self, error: ReplayError) -> None:
        """Report a call that cannot be recorded or replayed.

        A run raises `error`, and again at its end. A capture only takes note.
        """


class RunHandler(CallHandler, Protocol):
    """The handler of a run, as far as routing needs to know it."""

    name: str

    @property
    def watcher(self) -> Watcher:
        """The judge of the connections that no adapter handled."""

    @property
    def is_frozen(self) -> bool:
        """Whether the run keeps any lane from going live."""

    def refuse(self, message: str) -> BaseException:
        """Return a miss to raise, which also fails the run at its end."""


class RunContext(NamedTuple):
    """The run that the current task or thread works for."""

    run: RunHandler
    # Whether the work is surely the run's, and so is refused if it outlives the run. That is not
    # so where a test framework may copy the context and use it for later tests.
    strict: bool


class CaptureSource(NamedTuple):
    """How the recorder, which is a layer above, takes part in routing."""

    # Returns the capture that the caller is in.
    current: Callable[[], CallHandler | None]
    # Wraps work that another thread will do, so that it stays in the caller's capture.
    hand_over: Callable[[Callable[[], Any]], Callable[[], Any]]


class NoRunHandler:
    """The handler of requests made when no run is open.

    Late telemetry from a replayed run is answered locally, and a request that still carries our
    dummy API key is refused. All else goes on its way.
    """

    passive = True

    def begin(self, request: Request) -> Answer | None:
        if request.is_function_call:
            return None
        if classify.is_vendor_telemetry(request):
            return Answer(classify.local_answer("telemetry", request.url))
        if error := network_policy.dummy_key_error(request):
            raise error
        return None

    async def abegin(self, request: Request) -> Answer | None:
        return self.begin(request)


class _Router:
    """The handlers that this process's hooks choose among."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        # Each open run, with those that it was opened inside. It is replaced and never changed,
        # so that it can be read without the lock.
        self.open: dict[RunHandler, frozenset[RunHandler]] = {}
        self.tests: list[RunHandler] = []
        # Runs that ended in another context than they began in, and so left a stale one behind.
        self.detached: WeakSet[RunHandler] = WeakSet()
        self.captures: CaptureSource | None = None
        self.fallback: Handler | None = None


_RUN_CONTEXT: ContextVar[RunContext | None] = ContextVar("replay.run", default=None)
_router = _Router()


def install() -> None:
    """Hook the HTTP clients and the thread pools. It is safe to call this more than once."""
    from concurrent.futures import ThreadPoolExecutor

    hooks.install(route)
    with _router.lock:
        hooks.patch(ThreadPoolExecutor, "submit", _submit)


def install_watchers() -> None:
    """Hook the HTTP clients, and all else that the guard needs in order to see the rest."""
    from replay._adapters import guard_hooks, pools, sniffing, stuck_threads

    install()
    guard_hooks.install(_watch)
    sniffing.install()
    pools.install()
    stuck_threads.prepare()


def follow_captures(source: CaptureSource | None) -> None:
    """Give `source` the requests that belong to no run."""
    _router.captures = source


def check_requests_outside_runs() -> None:
    """Give `NoRunHandler` the requests that belong to no run and no capture, from now on."""
    _router.fallback = NoRunHandler()


def enter(run: RunHandler, *, is_test: bool) -> Token[RunContext | None]:
    """Open `run` in this context. A test's run takes over from all others, such as a fixture's."""
    install_watchers()
    _follow_tasks()
    _follow_threads()
    with _router.lock:
        around = set(_router.tests)
        if is_test:
            around.update(_router.open)
            _router.tests.append(run)
        elif outer := _run_of_context():
            around.update([outer, *_router.open[outer]])
        _router.open = {**_router.open, run: frozenset(around)}
    return _RUN_CONTEXT.set(RunContext(run, strict=not is_test))


def leave(run: RunHandler, token: Token[RunContext | None]) -> None:
    """Close `run`, given the token that `enter` returned."""
    with _router.lock:
        _router.open = {other: around for other, around in _router.open.items() if other is not run}
        _router.tests = [test for test in _router.tests if test is not run]
    try:
        _RUN_CONTEXT.reset(token)
    except ValueError:  # An async fixture may end in another context than it began in.
        _RUN_CONTEXT.set(None)
        _router.detached.add(run)


def has_open_run() -> bool:
    """Whether any run is open in this process."""
    return bool(_router.open)


def has_context() -> bool:
    """Whether the caller's context names a run."""
    return _RUN_CONTEXT.get() is not None


def route() -> Handler | None:
    """Return the handler of a request made now, or `None` if it is none of our business."""
    __tracebackhide__ = True
    if run := current_run():
        return run
    handler = current_capture() or _router.fallback
    if watcher := _watcher_outside_runs():
        return outside_runs.Observed(handler, watcher)
    return handler


def current_capture() -> CallHandler | None:
    """Return the capture that the caller is in."""
    if _router.captures is None:
        return None
    return _router.captures.current()


def current_run() -> RunHandler | None:
    """Return the run that the caller works for. Raise a miss if it could be one of several."""
    __tracebackhide__ = True
    if not _router.open:
        return _outlived_run()
    if run := _run_of_context():
        return run
    innermost = _innermost()
    if len(innermost) > 1:
        names = " and ".join(run.name for run in innermost)
        message = (
            f"A thread with no context made a request while the runs of {names} were open, and "
            "it could belong to either. Start the thread's work with "
            "contextvars.copy_context().run, or submit it to a ThreadPoolExecutor."
        )
        misses = [run.refuse(message) for run in innermost]  # Each of the runs fails.
        raise misses[0]
    return next(iter(innermost), None)


@cache
def _follow_tasks() -> None:
    def hook(module: ModuleType) -> None:
        wrap = partial(branches.following_tasks, has_open_run)
        hooks.patch(module.BaseEventLoop, "create_task", wrap, "branches")

    hooks.when_imported("asyncio.base_events", hook)


@cache
def _follow_threads() -> None:
    wrap = partial(outside_runs.following_threads, _name_of_frozen_run)
    hooks.patch(threading.Thread, "start", wrap, "outside runs")


def _name_of_frozen_run() -> str | None:
    """Return the name of the open run that the caller works for, if that run is frozen."""
    run = _run_of_context() or next(iter(_innermost()), None)
    return run.name if run and run.is_frozen else None


def _watcher_outside_runs() -> network_policy.NetworkPolicy | None:
    context = _RUN_CONTEXT.get()
    if context and context.run.is_frozen and context.run not in _router.detached:
        return outside_runs.current_watcher(outlived=context.run.name)
    return outside_runs.current_watcher(outlived=None)


def _outlived_run() -> RunHandler | None:
    """Return the frozen run that the caller has outlived, which will refuse its request."""
    context = _RUN_CONTEXT.get()
    if context is None or not context.strict:
        return None
    if context.run.is_frozen and context.run not in _router.detached:
        return context.run
    return None


def _watch() -> Watcher | None:
    __tracebackhide__ = True
    run = current_run()
    return run.watcher if run else _watcher_outside_runs()


def _run_of_context() -> RunHandler | None:
    context = _RUN_CONTEXT.get()
    runs = _router.open
    if context is None or context.run not in runs:
        return None
    # A task that outlives a test may carry a wider fixture's run into the next test.
    for test in _router.tests:
        if context.run in runs.get(test, ()):
            return None
    return context.run


def _innermost() -> list[RunHandler]:
    runs = _router.open
    return [run for run in runs if not any(run in around for around in runs.values())]


def _submit(submit: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `ThreadPoolExecutor.submit` so that the work stays in the caller's run or capture."""

    def hand_over(executor: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        run = _run_of_context()
        is_live = LIVE.get()
        aside = ASIDE.get()
        captures = _router.captures
        if run is None and not is_live and captures is None:
            return submit(executor, function, *args, **kwargs)
        if type(executor).__name__ == "InterpreterPoolExecutor":  # It cannot be sent a closure.
            return submit(executor, function, *args, **kwargs)

        def work() -> Any:
            run_token = _RUN_CONTEXT.set(RunContext(run, strict=True) if run else None)
            live_token = LIVE.set(is_live)
            aside_token = ASIDE.set(aside)
            try:
                return function(*args, **kwargs)
            finally:
                ASIDE.reset(aside_token)
                LIVE.reset(live_token)
                _RUN_CONTEXT.reset(run_token)

        job = captures.hand_over(work) if captures else work
        if run is None:
            return submit(executor, job)
        parent = branches.current_strand()
        future = submit(executor, branches.run_in, parent.fork(is_task=False), job)
        parent.started(future)
        return future

    return hand_over
