"""Which run, or failing that which capture, a request belongs to.

A context variable follows tasks and the frameworks' workers, and `ThreadPoolExecutor.submit` is
taught to hand it over. A bare thread has none, but its request must not go live for that: it
belongs to the innermost open run, and is refused if there are several side by side.
"""

import threading
from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import Any, NamedTuple, Protocol

from replay import _adapters
from replay._adapters import patches
from replay._adapters.contract import LIVE, Handler, Watcher
from replay._run import outside


class Destination(Handler, Protocol):
    name: str

    @property
    def watcher(self) -> Watcher: ...

    @property
    def is_frozen(self) -> bool: ...

    def refuse(self, message: str) -> BaseException: ...


class Claim(NamedTuple):
    run: Destination
    # Whether work under this claim is surely the run's, and so is refused if it outlives the run.
    # Not so where a test framework may copy the context and use it for later tests.
    lasting: bool


class Captures(Protocol):
    """How the recorder, which is a layer above, takes part."""

    def current(self) -> Handler | None: ...

    def hand_over(self, work: Callable[[], Any]) -> Callable[[], Any]:
        """`work`, made to run in another thread as part of the current capture, if any."""


captures: Captures | None = None

_CLAIM: ContextVar[Claim | None] = ContextVar("replay.run", default=None)
_lock = threading.Lock()
# Each open run, with those that it was opened inside. Replaced and never changed, for readers.
_open: dict[Destination, frozenset[Destination]] = {}
_tests: list[Destination] = []


def install() -> None:
    from concurrent.futures import ThreadPoolExecutor

    _adapters.install(route)
    with _lock:
        patches.patch(ThreadPoolExecutor, "submit", _submit)


def enter(run: Destination, *, is_test: bool) -> Token[Claim | None]:
    """A test's run takes over from all that are open, such as that of a wider fixture."""
    from replay._adapters import guard

    global _open
    install()
    guard.install(_watch)
    with _lock:
        outer = _claimed()
        around = set(_open) if is_test else {outer, *_open[outer]} if outer else set()
        _open = {**_open, run: frozenset({*around, *(t for t in _tests if t in _open)})}
        _tests.extend([run] * is_test)
    return _CLAIM.set(Claim(run, lasting=not is_test))


def leave(run: Destination, token: Token[Claim | None]) -> None:
    global _open
    with _lock:
        _open = {other: around for other, around in _open.items() if other is not run}
        _tests[:] = [test for test in _tests if test is not run]
    try:
        _CLAIM.reset(token)
    except ValueError:  # An async fixture may end in another context than it began in.
        _CLAIM.set(None)
        outside.disown(run)


def has_open_run() -> bool:
    return bool(_open)


def has_context() -> bool:
    return _CLAIM.get() is not None


def route() -> Handler | None:
    __tracebackhide__ = True
    return current_run() or (captures and captures.current()) or outside.handler()


def current_run() -> Destination | None:
    __tracebackhide__ = True
    if not _open:
        claim = _CLAIM.get()
        return outside.after(claim.run) if claim and claim.lasting else None
    if run := _claimed():
        return run
    innermost = _innermost()
    if len(innermost) > 1:
        names = " and ".join(run.name for run in innermost)
        message = (
            f"A thread with no context made a request while the runs of {names} were open, and "
            "it could belong to either. Start the thread's work with "
            "contextvars.copy_context().run, or submit it to a ThreadPoolExecutor."
        )
        raise [run.refuse(message) for run in innermost][0]  # noqa: RUF015 (each one fails)
    return innermost[0] if innermost else None


def _watch() -> Watcher | None:
    __tracebackhide__ = True
    run = current_run()
    return run.watcher if run else None


def _claimed() -> Destination | None:
    claim, runs = _CLAIM.get(), _open
    if claim is None or claim.run not in runs:
        return None
    # A task that outlives a test may carry a wider fixture's run into the next one.
    return None if any(claim.run in runs.get(test, ()) for test in _tests) else claim.run


def _innermost() -> list[Destination]:
    runs = _open
    return [run for run in runs if not any(run in around for around in runs.values())]


def _submit(submit: Callable[..., Any]) -> Callable[..., Any]:
    def hand_over(executor: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        run, is_live = _claimed(), LIVE.get()
        if run is None and not is_live and captures is None:
            return submit(executor, function, *args, **kwargs)

        def work() -> Any:
            claimed = _CLAIM.set(Claim(run, lasting=True) if run else None)
            marked = LIVE.set(is_live)
            try:
                return function(*args, **kwargs)
            finally:
                LIVE.reset(marked)
                _CLAIM.reset(claimed)

        if type(executor).__name__ == "InterpreterPoolExecutor":  # It cannot be sent a closure.
            return submit(executor, function, *args, **kwargs)
        return submit(executor, captures.hand_over(work) if captures else work)

    return hand_over
