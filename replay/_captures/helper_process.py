"""The helper process, which does the costly part of saving for all the recorders of a service.

A thread cannot do that unnoticed. One regex or one parse of a large text holds the interpreter
until it is done, and even light work costs an event loop a switch interval at each I/O.

The process is a fresh interpreter that imports only this package. It starts with the first call,
and ends when no queue has a thread left. It keeps nothing from one call to the next, so a new one
can take its place at any time. Where none can be started, the caller's thread does the calls.
"""

import logging
import os
import re
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar, TypeVarTuple

from replay._captures import helper_link
from replay._captures.greenlets import in_a_real_thread, unpatched
from replay._captures.helper_main import EDITION, LINK, Surroundings
from replay._errors import ReplayError

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")

_log = logging.getLogger("replay")

_SECONDS_TO_START = 60.0
_SECONDS_FOR_A_CALL = 300.0
_SECONDS_BETWEEN_FAILED_STARTS = 300.0

# Where Python is embedded, `sys.executable` may be the server, which must not be started again.
_INTERPRETER = re.compile(r"(platform-)?python|pypy", re.IGNORECASE)
# Without `site`, no `sitecustomize` or `.pth` file runs: not ours, nor a tracing tool's.
_OPTIONS = ("-S", "-P", "-Wignore")
_PACKAGE_PARENT = os.path.abspath(os.path.join(__file__, os.pardir, os.pardir, os.pardir))
# It closes what else it has inherited, such as a listening socket, and imports the very package
# that the service has, even if only an import hook could find that.
_PROGRAM = f"""\
import os, sys  # The helper process of replay.Recorder.
os.closerange({LINK + 1}, 2**16)
_, service, package_parent, *path = sys.argv
sys.path.insert(0, package_parent)
import replay
sys.path[:] = path
from replay._captures.helper_main import serve
serve(int(service))
"""


class _Process:
    """One helper process, and the service's end of its socket."""

    def __init__(self) -> None:
        """Start the process, and do not wait for it."""
        self._surroundings = Surroundings.here()
        ours, theirs = socket.socketpair()
        self.link: socket.socket = unpatched("socket", "socket")(fileno=ours.detach())
        try:
            with theirs:
                theirs.set_inheritable(theirs.fileno() == LINK)  # Moving it to itself may not.
                self._pid = _spawn(theirs.fileno(), self._surroundings)
        except BaseException:
            self.link.close()
            raise

    def wait_until_ready(self) -> None:
        """Raise `OSError` or `ReplayError` unless the process comes up with the service's code."""
        self.link.settimeout(_SECONDS_TO_START)
        if in_a_real_thread(partial(helper_link.receive, self.link)) != EDITION:
            raise ReplayError(f"{sys.executable} has another version of Python or of replay")

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Return the call's result and the reason for none. Raise `OSError` if there is neither."""
        surroundings = Surroundings.here()
        changed = None if surroundings == self._surroundings else surroundings
        self._surroundings = surroundings
        self.link.settimeout(_SECONDS_FOR_A_CALL)
        helper_link.send(self.link, (changed, function, arguments))
        return helper_link.receive(self.link)

    def is_running(self) -> bool:
        """Return whether the process runs, and reap it if not. The service may have done that."""
        try:
            return os.waitpid(self._pid, os.WNOHANG)[0] == 0
        except ChildProcessError:
            return False

    def stop(self) -> None:
        """End the process and reap it."""
        with self.link, suppress(ChildProcessError, ProcessLookupError):
            if self.is_running():
                os.kill(self._pid, signal.SIGKILL)
                os.waitpid(self._pid, 0)


def _spawn(link: int, surroundings: Surroundings) -> int:
    """Start the interpreter. Unlike `subprocess` under gevent, this never forks the service."""
    if not hasattr(os, "posix_spawn"):
        raise ReplayError("this platform has no posix_spawn")
    name = os.path.basename(sys.executable or "")
    if getattr(sys, "frozen", False) or not _INTERPRETER.match(name):
        raise ReplayError(f"sys.executable is {sys.executable!r}, which is no plain Python")
    command = [sys.executable, *_OPTIONS]
    if sys.dont_write_bytecode:
        command.append("-B")
    command += ["-c", _PROGRAM, str(os.getpid()), _PACKAGE_PARENT, *surroundings.path]
    silenced = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0) for stream in range(3)]
    pid: int = unpatched("os", "posix_spawn")(
        sys.executable,
        command,
        surroundings.environment,
        file_actions=[(os.POSIX_SPAWN_DUP2, link, LINK), *silenced],
        # The service needs it for the last flush, after a terminal or a supervisor has signalled
        # their whole group. A new session would be scheduled apart, whatever its priority.
        setpgroup=0,
        setsigmask=[signal.SIGINT, signal.SIGTERM],
    )
    return pid


class Helper:
    """The place of a service's helper process, which serves one thread at a time."""

    def __init__(self) -> None:
        self._process: _Process | None = None
        self._next_start = 0.0
        self._has_warned = False
        self._users: set[object] = set()
        self._locks: dict[object, threading.Lock] = {}

    @property
    def _lock(self) -> threading.Lock:
        """The lock on the process. gevent may patch `Lock` after this module is imported."""
        return self._locks.setdefault(threading.Lock, threading.Lock())

    def call(self, function: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
        """Return `function(*arguments)`, worked out in the helper process if there can be one.

        Raise `ReplayError` if the call fails there, or the process dies or hangs in it.
        """
        with self._lock:
            if process := self._running_process():
                result: _Result = self._call_in(process, function, arguments)
                return result
        return function(*arguments)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Mark a thread that may make calls. The process is stopped when the last one leaves."""
        user = object()
        self._users.add(user)
        try:
            yield
        finally:
            self._users.discard(user)
            if not self._users:
                self.stop()

    def stop(self) -> None:
        """Stop the process, unless it is in a call. The next call starts another."""
        lock = self._lock
        if lock.acquire(blocking=False):
            try:
                self._discard()
            finally:
                lock.release()

    def reset_after_fork(self) -> None:
        """Leave the parent's helper process to the parent."""
        if self._process:
            self._process.link.close()
        self._process = None
        self._users = set()
        self._locks = {}

    def _call_in(
        self, process: _Process, function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> Any:
        try:
            result, failure = in_a_real_thread(partial(process.call, function, arguments))
        except TimeoutError:
            self._discard()
            raise ReplayError(
                f"the helper process gave no answer in {_SECONDS_FOR_A_CALL:g} seconds, and is "
                "replaced. Check the regexes in redact_text and personal."
            ) from None
        except OSError:
            self._discard()
            raise ReplayError(
                "the helper process died, and is replaced. Check whether memory ran out."
            ) from None
        except BaseException:  # Half a message may be on its way.
            self._discard()
            raise
        if failure is not None:
            raise ReplayError(failure)
        return result

    def _running_process(self) -> _Process | None:
        if self._process and not self._process.is_running():
            self._discard()
        if self._process is None and time.monotonic() >= self._next_start:
            try:
                self._process = _Process()
                self._process.wait_until_ready()
            except Exception as error:  # An audit hook or a sandbox may raise anything.
                self._discard()
                self._next_start = time.monotonic() + _SECONDS_BETWEEN_FAILED_STARTS
                self._warn_once(error)
        return self._process

    def _discard(self) -> None:
        process = self._process
        self._process = None
        if process:
            process.stop()

    def _warn_once(self, error: Exception) -> None:
        if self._has_warned:
            return
        self._has_warned = True
        reason = str(error)
        if isinstance(error, ConnectionError):
            reason = f"{sys.executable} ended before it had imported replay"
        with suppress(Exception):  # The service's own filters and handlers run here.
            _log.warning(
                "The recorder cannot start its helper process: %s. It redacts in a thread, where "
                "a large capture can pause the service.",
                reason,
            )


HELPER = Helper()
