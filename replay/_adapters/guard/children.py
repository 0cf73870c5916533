"""Shows a watcher each child process that starts. No hook reaches a child's traffic."""

import os
import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from types import ModuleType
from typing import Any

import wrapt

from replay._adapters.contract import live
from replay._adapters.guard import callers, gate
from replay._adapters.patches import patch

__tracebackhide__ = True

# The position of the program among each function's arguments. `spawnl` and its kin call these.
_OS_FUNCTIONS = {
    "system": 0,
    "posix_spawn": 0,
    "posix_spawnp": 0,
    "spawnv": 1,
    "spawnve": 1,
    "spawnvp": 1,
    "spawnvpe": 1,
}
# These ask the system about itself (`uname`, `ldconfig`); SDKs do so to fill in a user agent.
_HARMLESS = ("platform", "ctypes.util", "uuid")
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\$\([^)]*\)|\\ |\S)+""")
_ASSIGNMENT = re.compile(r"\w+=")


def install() -> None:
    def hook(program: Callable[..., str], original: Any, *, execs: bool = True) -> Any:
        def start(*args: Any, **options: Any) -> Any:
            watcher = gate.watcher()
            if watcher is None:
                return original(*args, **options)
            if not any(frame.module in _HARMLESS for frame in callers.stack()):
                watcher.child_process(program(*args, **options))
            # `Popen` may call `posix_spawn`. But a forked child would stay live for good.
            with live() if execs else nullcontext():
                return original(*args, **options)

        return start

    def hook_subprocess(module: ModuleType) -> None:
        patch(module.Popen, "__init__", partial(hook, _popen_program))

    def hook_multiprocessing(module: ModuleType) -> None:
        forking = partial(hook, lambda _: "multiprocessing", execs=False)
        patch(module.BaseProcess, "start", forking)

    def hook_uvloop(module: ModuleType) -> None:
        for name in ("subprocess_exec", "subprocess_shell"):
            patch(module.Loop, name, partial(hook, partial(_program_at, 2)))

    for name, position in _OS_FUNCTIONS.items():
        if hasattr(os, name):
            patch(os, name, partial(hook, partial(_program_at, position)))
    wrapt.register_post_import_hook(hook_subprocess, "subprocess")
    wrapt.register_post_import_hook(hook_multiprocessing, "multiprocessing.process")
    wrapt.register_post_import_hook(hook_uvloop, "uvloop")


def _popen_program(_: Any, args: Any = "", *__: Any, **options: Any) -> str:
    if isinstance(args, list | tuple) and args:
        return _name(args[0], is_line=bool(options.get("shell")))
    return _name(args, is_line=not isinstance(args, os.PathLike))


def _program_at(position: int, *args: Any, **_: Any) -> str:
    return _name(args[position] if len(args) > position else None, is_line=True)


def _name(command: Any, *, is_line: bool) -> str:
    """The program alone: arguments, and a shell's `KEY=value`, may hold a credential."""
    text = os.fsdecode(command) if isinstance(command, str | bytes | os.PathLike) else ""
    if is_line:
        words = (word for word in _WORD.findall(text) if not _ASSIGNMENT.match(word))
        text = next(words, "").strip("\"'")
    return os.path.basename(text) or "a program"
