"""The hooks on every way to start a process, which put the child in its parent's run.

The hooks only ask the run's launcher, which `_proxy` provides. A program is given an environment
that leads to the proxy. A worker of `multiprocessing`, or a bare fork, is given a ticket to join
the run with. Where there is a watcher and no launcher, the child is reported as unwatched.
"""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from types import ModuleType
from typing import Any, Protocol

from replay._adapters import bypasses
from replay._adapters.guard import GUARD, stack
from replay._adapters.hooks import patch, when_imported
from replay._engine.handler import Watcher, live
from replay._regex import Regex

__tracebackhide__ = True

_Function = Callable[..., Any]

# These ask the system about itself (`uname`, `ldconfig`); SDKs do so to fill in a user agent.
_HARMLESS = ("platform", "ctypes.util", "uuid")
_WORD = Regex(r"""(?:"[^"]*"|'[^']*'|\$\([^)]*\)|\\ |\S)+""")
_ASSIGNMENT = Regex(r"\w+=")
# The position of `env` among the arguments of `Popen` that follow the command.
_POPEN_ENV = 9


class Ticket(Protocol):
    """What a Python worker needs to join its parent's run."""

    def join(self, is_forked: bool = False) -> None:
        """Give this process's requests to the parent's run, from now on."""

    def visit(self) -> AbstractContextManager[None]:
        """Do what `join` does, for the length of a block."""


class Launcher(Protocol):
    """What admits a new process to a run. Each method returns `None` to leave the process alone."""

    def admit_program(self, name: str, environment: dict[str, str]) -> dict[str, str] | None:
        """Return the environment to start the program `name` with."""

    def admit_worker(self, name: str) -> Ticket | None:
        """Return what a Python worker needs to join the run."""


@dataclass(frozen=True, slots=True)
class _Reporter:
    """A launcher that leaves each process alone, and tells the watcher so."""

    watcher: Watcher

    def admit_program(self, name: str, environment: dict[str, str]) -> None:
        self.watcher.child_process(name)

    def admit_worker(self, name: str) -> None:
        self.watcher.child_process(name)


@dataclass(frozen=True, slots=True)
class _JoinWhenUnpickled:
    """An object whose pickle is a call of the ticket's `join`."""

    ticket: Ticket

    def __reduce__(self) -> tuple[Callable[[], None], tuple[()]]:
        return self.ticket.join, ()


# What returns each run's launcher, by the run's watcher. It is called only when a child starts.
LAUNCHERS: dict[object, Callable[[], Launcher]] = {}
# The ticket for the fork that this thread is about to make, if `multiprocessing` has asked for it.
_forking = threading.local()


def install() -> None:
    """Hook each way to start a process."""

    def hook_subprocess(module: ModuleType) -> None:
        patch(module.Popen, "__init__", _popen)

    def hook_multiprocessing(module: ModuleType) -> None:
        patch(module.BaseProcess, "start", _start_worker)

    def hook_uvloop(module: ModuleType) -> None:
        patch(module.Loop, "subprocess_exec", partial(_uvloop, False))
        patch(module.Loop, "subprocess_shell", partial(_uvloop, True))

    # `spawnl`, `execvp` and their kin call these.
    hooks: dict[str, _Function] = {
        "system": _system,
        "posix_spawn": partial(_with_environment_at, 0),
        "posix_spawnp": partial(_with_environment_at, 0),
        "execve": partial(_with_environment_at, 0),
        "spawnve": partial(_with_environment_at, 1),
        "spawnvpe": partial(_with_environment_at, 1),
        "execv": partial(_inheriting, "execve"),
        "spawnv": partial(_inheriting, "spawnve"),
        "spawnvp": partial(_inheriting, "spawnvpe"),
    }
    for name, hook in hooks.items():
        if hasattr(os, name):
            patch(os, name, hook)
    for name in ("fork", "forkpty"):
        if hasattr(os, name):
            patch(os, name, _fork)
    when_imported("subprocess", hook_subprocess)
    when_imported("multiprocessing.process", hook_multiprocessing)
    when_imported("uvloop", hook_uvloop)


def current_launcher() -> Launcher | None:
    """Return what admits a process that the caller starts, if the caller is being watched."""
    watcher = GUARD.watcher()
    if watcher is None or any(frame.module in _HARMLESS for frame in stack()):
        return None
    if launcher := LAUNCHERS.get(watcher):
        return launcher()
    return _Reporter(watcher)


def _admit(
    launcher: Launcher,
    command: Any,
    environment: Mapping[Any, Any] | None,
    *,
    is_line: bool,
    arguments: Sequence[Any] = (),
) -> Mapping[Any, Any] | None:
    """Return the environment to start `command` with: the given one, if it is left alone."""
    own = os.environ if environment is None else environment
    as_text = {os.fsdecode(name): os.fsdecode(value) for name, value in own.items()}
    name = _program_name(command, is_line=is_line)
    admitted = launcher.admit_program(name, as_text)
    if not admitted:
        return environment
    if is_line:
        line = os.fsdecode(command)
        arguments = [word.strip("\"'") for word in _WORD.compiled.findall(line)]
        _report_bypass("sh", bypasses.in_shell_line(line))
    _report_bypass(name, bypasses.in_arguments(name, map(str, arguments)))
    return admitted


def _report_bypass(name: str, reason: str | None) -> None:
    if reason and (watcher := GUARD.watcher()):
        watcher.child_may_bypass(name, reason)


def _program_name(command: Any, *, is_line: bool) -> str:
    """Return the program alone, since arguments and a shell's `KEY=value` may hold a credential."""
    if not isinstance(command, str | bytes | os.PathLike):
        return "a program"
    text = os.fsdecode(command)
    if is_line:
        words = filterfalse(_ASSIGNMENT.compiled.match, _WORD.compiled.findall(text))
        text = next(words, "").strip("\"'")
    return os.path.basename(text) or "a program"


def _popen(original: _Function) -> _Function:
    def start(process: Any, args: Any, *more: Any, **options: Any) -> Any:
        launcher = current_launcher()
        if launcher is None:
            return original(process, args, *more, **options)
        command = args
        arguments: list[Any] = []
        if isinstance(args, list | tuple) and args:
            command, *arguments = args
        is_line = bool(options.get("shell")) or (os.name == "nt" and isinstance(args, str))
        if not is_line:
            command = options.get("executable") or command
        admit = partial(_admit, launcher, command, is_line=is_line, arguments=arguments)
        if len(more) > _POPEN_ENV:
            environment = admit(more[_POPEN_ENV])
            more = (*more[:_POPEN_ENV], environment, *more[_POPEN_ENV + 1 :])
        else:
            options["env"] = admit(options.get("env"))
        with live():  # `Popen` may call `posix_spawn`, which must not admit the child again.
            return original(process, args, *more, **options)

    return start


def _uvloop(is_line: bool, original: _Function) -> _Function:
    def start(loop: Any, protocol_factory: Any, command: Any, *args: Any, **options: Any) -> Any:
        if launcher := current_launcher():
            own = options.get("env")
            options["env"] = _admit(launcher, command, own, is_line=is_line, arguments=args)
        return original(loop, protocol_factory, command, *args, **options)

    return start


def _with_environment_at(program_at: int, original: _Function) -> _Function:
    """Wrap a function that takes a program, its arguments and its environment, in that order."""
    environment_at = program_at + 2

    def start(*args: Any, **options: Any) -> Any:
        launcher = current_launcher()
        if launcher is None or len(args) <= environment_at:
            return original(*args, **options)
        program, arguments, own = args[program_at : environment_at + 1]
        environment = _admit(launcher, program, own, is_line=False, arguments=arguments)
        with live():  # `spawnve` forks, and then calls `execve`.
            return original(*args[:environment_at], environment, **options)

    return start


def _inheriting(with_environment: str, original: _Function) -> _Function:
    """Wrap a function that takes no environment, to call its twin that takes one."""

    def start(*args: Any, **options: Any) -> Any:
        if options or current_launcher() is None:
            return original(*args, **options)
        return getattr(os, with_environment)(*args, os.environ)

    return start


def _system(original: _Function) -> _Function:
    def system(command: Any) -> Any:
        launcher = current_launcher()
        if launcher is None:
            return original(command)
        environment = _admit(launcher, command, None, is_line=True)
        if environment is None:
            return original(command)
        import subprocess

        with live():
            if os.name == "nt":
                return subprocess.call(command, shell=True, env=environment)
            shell = os.posix_spawn("/bin/sh", ["sh", "-c", command], environment)
        return os.waitpid(shell, 0)[1]

    return system


def _start_worker(original: _Function) -> _Function:
    def start(process: Any) -> Any:
        launcher = current_launcher()
        if launcher is None:
            return original(process)
        ticket = launcher.admit_worker("multiprocessing")
        # Under spawn and forkserver the process is pickled, and unpickling this joins the run.
        process._replay_ticket = ticket and _JoinWhenUnpickled(ticket)
        _forking.admitted = [ticket]
        try:
            return original(process)
        finally:
            _forking.admitted = []
            del process._replay_ticket

    return start


def _fork(original: _Function) -> _Function:
    def fork() -> Any:
        launcher = current_launcher()
        if launcher is None:
            return original()
        admitted = getattr(_forking, "admitted", None) or [launcher.admit_worker("fork")]
        _forking.admitted = []
        parent = os.getpid()
        result = original()
        if os.getpid() != parent and admitted[0]:
            admitted[0].join(is_forked=True)
        return result

    return fork
