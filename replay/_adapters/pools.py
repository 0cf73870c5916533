"""The hooks that put each job of a process pool in the run that submits it.

A worker joins the run in which it starts. A pool may be older than the run, though, as one that is
made at import or by an earlier test is. Each job for such a pool takes a ticket along.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary, ref

from replay._adapters.children import Ticket, current_launcher
from replay._adapters.guard import GUARD
from replay._adapters.hooks import patch, when_imported

__tracebackhide__ = True

_Function = Callable[..., Any]

# The methods of `multiprocessing.Pool` that take a job. Its `apply` calls `apply_async`.
_POOL_METHODS = (
    *("apply_async", "map", "map_async", "starmap", "starmap_async"),
    *("imap", "imap_unordered"),
)

# The watcher of the run in which each pool was made.
_made_in: WeakKeyDictionary[object, ref[object]] = WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class _Job:
    """A function that runs in a worker, for the run that the ticket names."""

    function: _Function
    ticket: Ticket

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        with self.ticket.visit():
            return self.function(*args, **options)


@cache
def install() -> None:
    """Hook the standard library's two process pools."""

    def hook_pool(module: ModuleType) -> None:
        patch(module.Pool, "__init__", _remember_run)
        for name in _POOL_METHODS:
            patch(module.Pool, name, partial(_hand_over, module.ThreadPool))

    def hook_executor(module: ModuleType) -> None:
        patch(module.ProcessPoolExecutor, "__init__", _remember_run)
        patch(module.ProcessPoolExecutor, "submit", partial(_hand_over, ()))

    when_imported("multiprocessing.pool", hook_pool)
    when_imported("concurrent.futures.process", hook_executor)


def _remember_run(original: _Function) -> _Function:
    def init(pool: object, /, *args: Any, **options: Any) -> None:
        if watcher := GUARD.watcher():
            _made_in[pool] = ref(watcher)
        original(pool, *args, **options)

    return init


def _hand_over(of_threads: type | tuple[()], original: _Function) -> _Function:
    def submit(pool: object, /, *args: Any, **options: Any) -> Any:
        ticket = None if isinstance(pool, of_threads) else _ticket_for(pool)
        if ticket and args:
            args = (_Job(args[0], ticket), *args[1:])
        elif ticket and "func" in options:
            options["func"] = _Job(options["func"], ticket)
        return original(pool, *args, **options)

    return submit


def _ticket_for(pool: object) -> Ticket | None:
    """Return a ticket for the caller's run, unless the pool's workers are in that run already."""
    watcher = GUARD.watcher()
    if watcher is None or (pool in _made_in and _made_in[pool]() is watcher):
        return None
    launcher = current_launcher()
    return launcher.admit_worker("multiprocessing") if launcher else None
