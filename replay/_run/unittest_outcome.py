"""The outcome of the unittest test that a `replay.use` block was opened in.

`enterContext` and `addCleanup` close a block as if nothing had gone wrong, so the block has to ask
the test's result. unittest offers no way to reach that but the stack.
"""

import sys
import traceback
from typing import Any

_FAILURES = ("failures", "errors")
# The `run` methods that hold the result, each with its lists that spoil a recording. A skipped test
# is cut short, but one skipped test does not spoil what its whole class records.
_RUNNERS = {"unittest.case": (*_FAILURES, "skipped"), "unittest.suite": _FAILURES}


class UnittestOutcome:
    """The failures that unittest has counted since this object was made, if it runs the caller."""

    def __init__(self) -> None:
        self._lists = _result_lists()
        self._count_at_start = self._count()

    def has_failed(self) -> bool:
        """Whether a test has failed since then."""
        return self._count() > self._count_at_start

    def _count(self) -> int:
        return sum(map(len, self._lists))


def was_caught_by_unittest(error: BaseException) -> bool:
    """Whether `error` has ended a test or a part of one, so that unittest reports it already."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code.co_name == "testPartExecutor" for frame, _ in frames)


def _result_lists() -> list[list[Any]]:
    if "unittest" not in sys.modules:
        return []
    for frame, _ in traceback.walk_stack(sys._getframe()):
        names = _RUNNERS.get(frame.f_globals.get("__name__", ""))
        if names and frame.f_code.co_name == "run":
            result = frame.f_locals.get("result")
            return [found for name in names if isinstance(found := getattr(result, name, 0), list)]
    return []
