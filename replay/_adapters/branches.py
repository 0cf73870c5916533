"""Which part of a run's parallel work is making a request.

Tasks, or jobs of a thread pool, that one parent starts together are the arms of a fork. Requests in
different arms ran beside each other, and the order that they happened to come in means nothing.
Work that cannot be followed, such as a bare thread, belongs to no fork, and so keeps its order.
"""

import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from typing import Any, Protocol
from weakref import WeakKeyDictionary, ref

from replay._interaction.messages import Branch


class Job(Protocol):
    """A task or a future."""

    def done(self) -> bool:
        """Whether the job has ended."""


@dataclass(slots=True)
class Strand:
    """The work of one task, one job of a thread pool, or one other thread."""

    branch: Branch = ()
    # The fork and the arm of the child that it started last, and the child itself.
    last_arm: tuple[int, int] = (0, 0)
    last_child: Callable[[], Job | None] = lambda: None
    requests_at_last_child: int = 0

    def fork(self, *, is_task: bool) -> "Strand":
        """Return the strand of a new child, in one fork with the last if they start together."""
        last = self.last_child()
        is_together = last is not None and not last.done()
        # A task from before the latest request is a lasting one, such as a connection's reader.
        if is_task and self.requests_at_last_child != _requests:
            is_together = False
        fork, arm = self.last_arm
        self.last_arm = (fork, arm + 1) if is_together else (next(_forks), 1)
        self.requests_at_last_child = _requests
        return Strand((*self.branch[-_DEEPEST:], self.last_arm))

    def started(self, child: Job) -> None:
        """Remember the job that the last `fork` was for."""
        self.last_child = ref(child)


class _ThreadStrands(threading.local):
    """The strands of one thread: its own, and that of the pool's job that it is doing."""

    def __init__(self) -> None:
        self.own = Strand()
        self.job: Strand | None = None


# A task that starts its own successor would otherwise make branches of any length.
_DEEPEST = 64

_forks = count(1)
_requests = 0
_tasks: WeakKeyDictionary[Any, Strand] = WeakKeyDictionary()
_thread = _ThreadStrands()
# anyio's worker threads are no pool that is followed, but run each job in its task's context.
_task_strand: ContextVar[Strand | None] = ContextVar("replay_task_strand", default=None)


def branch_of_request() -> Branch:
    """Return the branch of the caller, who is making a request."""
    global _requests
    _requests += 1
    return current_strand().branch


def current_strand() -> Strand:
    """Return the strand of the running task, or else of the thread."""
    asyncio = sys.modules.get("asyncio")
    loop = asyncio and asyncio.events._get_running_loop()
    if asyncio and loop and (task := asyncio.current_task(loop)) in _tasks:
        return _tasks[task]
    return _thread.job or _task_strand.get() or _thread.own


def run_in(strand: Strand, work: Callable[[], Any]) -> Any:
    """Do a pool's job as `strand`. Frameworks swap contexts, so this is kept by the thread."""
    before = _thread.job
    _thread.job = strand
    try:
        return work()
    finally:
        _thread.job = before


def following_tasks(
    has_open_run: Callable[[], bool], create: Callable[..., Any]
) -> Callable[..., Any]:
    """Wrap a loop's `create_task` so that each task of a run gets a strand."""

    def create_task(*args: Any, **kwargs: Any) -> Any:
        if not has_open_run():
            return create(*args, **kwargs)
        parent = current_strand()
        strand = parent.fork(is_task=True)
        token = _task_strand.set(strand)
        try:
            task = create(*args, **kwargs)
        finally:
            _task_strand.reset(token)
        _tasks[task] = strand
        parent.started(task)
        return task

    return create_task
