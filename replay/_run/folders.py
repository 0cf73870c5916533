"""The folders that differ from run to run, and are bound with no setting."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # The plugin imports this module in projects that have no cases.
    from replay._playback.bindings import Bindings

_open_runs: list["Bindings"] = []
_test_folders: dict[str, str] = {}


class _AuditedSys:
    """What `tempfile` sees of `sys`, which hears of each folder through the module's audit event.

    Wrapping `mkdtemp` would miss code that has imported it by name, and an audit hook would slow
    every call of `id` and `open` for the rest of the process.
    """

    def __getattr__(self, name: str) -> Any:
        return getattr(sys, name)

    def audit(self, event: str, *arguments: Any) -> None:
        from replay._engine.handler import is_live

        sys.audit(event, *arguments)
        # A frozen function does not run at replay, so the folder that it makes has no twin there.
        if event == "tempfile.mkdtemp" and not is_live():
            for bindings in _open_runs.copy():
                bindings.add_temporary_folder(os.path.abspath(os.fsdecode(arguments[0])))


_AUDITED_SYS = _AuditedSys()


@contextmanager
def bound_folders(bindings: "Bindings", project_root: Path) -> Iterator[None]:
    """Bind the project's root, the test's folders, and those that `tempfile` makes in the block."""
    vars(tempfile)["_sys"] = _AUDITED_SYS
    bindings.bind_folder("project_root", os.path.abspath(project_root))
    for name, path in _test_folders.items():
        bindings.bind_folder(name, path)
    _open_runs.append(bindings)
    try:
        yield
    finally:
        _open_runs.remove(bindings)


def bind_for_test(name: str, path: str) -> Callable[[], object]:
    """Bind a test's folder in the open runs and in later ones. Return the function that ends it."""
    _test_folders[name] = path
    for bindings in _open_runs:
        bindings.bind_folder(name, path)
    return lambda: _test_folders.pop(name, None)
