"""The names of the functions under `replay.tool`, since one that is never called leaves no traffic.

A name that one test declares says nothing about the next, which may use the bare function.
"""

import os
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

_everywhere: set[str] = set()
_by_test: dict[str, set[str]] = {}
# A fixture may outlive the test that it was set up for.
_in_fixtures: WeakKeyDictionary[Callable[..., Any], str] = WeakKeyDictionary()


def declare(name: str, function: Callable[..., Any], *, is_at_import: bool) -> None:
    """Note that `function` now reports the calls of the tool `name`."""
    test, phase = _current_test()
    if is_at_import or not test:
        _everywhere.add(name)
        return
    _by_test.setdefault(test, set()).add(name)
    if phase == "(setup)":
        _in_fixtures[function] = name


def watched_names() -> set[str]:
    """Return the tools whose calls are sure to be reported in this test."""
    return _everywhere | _by_test.get(_current_test()[0], set())


def declared_names() -> set[str]:
    """Return the tools that count as offered in this test."""
    return watched_names().union(_in_fixtures.values())


def _current_test() -> tuple[str, str]:
    test, _, phase = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")
    return test, phase
