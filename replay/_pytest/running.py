"""The hooks that put a run around each case.

Whether a cassette was played to its end is known only after teardown, and yet it is the test that
fails. So a case's reports are held back until then, and logged together.
"""

from collections.abc import Generator
from copy import copy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pytest
from _pytest.runner import runtestprotocol

from replay import _errors
from replay._errors import ReplayError
from replay._pytest import keys, names
from replay._pytest.facts import Facts
from replay._pytest.options import Options
from replay._run import places

if TYPE_CHECKING:
    from replay._pytest.attempt import Attempt
    from replay._run.run import Run

__tracebackhide__ = True


class Mismatch(_errors.Mismatch, pytest.fail.Exception):  # type: ignore[misc,name-defined]
    """Any other `BaseException` in a fixture makes pytest skip the teardowns that remain."""

    __module__ = "replay"

    def __init__(self, message: str) -> None:
        pytest.fail.Exception.__init__(self, message, pytrace=False)


class Running:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        config.add_cleanup(partial(setattr, _errors, "mismatch_class", _errors.mismatch_class))
        _errors.mismatch_class = Mismatch
        self._options = options
        self._attempt: Attempt | None = None
        self._is_sampling = self._was_refused = False
        self._logged_call = False
        self._opened: list[Path] = []
        places.listeners.append(self._opened.append)
        config.add_cleanup(lambda: places.listeners.remove(self._opened.append))
        config.add_cleanup(lambda: self._attempt.close() if self._attempt else None)

    def run_of(self, item: pytest.Item) -> "Run":
        attempt = self._attempt or self._prepare(item)  # `getfixturevalue` comes unannounced.
        attempt.start()
        return attempt.case.run

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        if not self._options.replays_only:
            return (yield)
        with keys.for_collector(collector, self._options.root):
            return (yield)

    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if not names.is_case(item):
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        is_sampled = self._options.samples and not _is_exempt(item)
        reports = self._sample(item, nextitem) if is_sampled else self._run(item, nextitem)
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _run(self, item: pytest.Item, nextitem: pytest.Item | None) -> list[pytest.TestReport]:
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
        if self._was_refused:
            # It is the case that failed, and not a fixture that broke.
            call = copy(reports[0])
            call.when = "call"
            reports[0].outcome, reports[0].longrepr = "passed", None
            reports.insert(1, call)
        return reports

    def _sample(self, item: pytest.Item, nextitem: pytest.Item | None) -> list[pytest.TestReport]:
        from replay._pytest import sampling

        taken, self._is_sampling = [], True
        try:
            for left in reversed(range(self._options.samples)):
                # With its parent for what comes next, only the test's own fixtures are torn down.
                reports = self._run(item, cast("pytest.Item", item.parent) if left else nextitem)
                attempt, self._attempt = self._attempt, None
                taken += [sampling.Sample(attempt, reports)] if attempt else []
                _forget_instance(item)
        finally:
            self._is_sampling = False
        return sampling.conclude(taken) if taken else reports

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if names.is_case(item):
            self._prepare(item)

    def _prepare(self, item: pytest.Item) -> "Attempt":
        from replay._pytest.attempt import Attempt

        try:
            self._attempt = Attempt(item, self._options, is_sample=self._is_sampling)
        except ReplayError as error:
            self._was_refused = True
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        return self._attempt

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_runtest_setup")
    def pytest_runtest_setup_afresh(self) -> Generator[None, None, None]:
        self._attempt, self._was_refused, self._logged_call = None, False, False
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, Any, Any]:
        if self._attempt and request.scope == "function":
            self._attempt.start()
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        if self._attempt:
            self._attempt.start()
        return (yield)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._logged_call = report.when == "call" and not hasattr(report, "context")  # A subtest.

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if attempt := self._attempt:
            attempt.note(report, call.excinfo.value if call.excinfo else None)
            attempt.show_trace(report)
            self._was_refused |= attempt.missed_in_setup
        if report.when == "teardown":
            self._conclude(item, report)
        return report

    def _conclude(self, item: pytest.Item, teardown: pytest.TestReport) -> None:
        attempt, opened = self._attempt, [str(path) for path in self._opened]
        self._opened.clear()
        if attempt:
            attempt.close()
            attempt.judge(call_is_logged=self._logged_call)
            if self._is_sampling:
                return
            self._attempt = None
            facts = attempt.settle(teardown)
        elif (is_case := names.is_case(item)) or opened:
            facts = Facts(item.nodeid, is_case)
        else:
            return
        facts.other_cassettes = opened
        facts.attach(teardown)


def _is_exempt(item: pytest.Item) -> bool:
    """A pinned case has one outcome, and one that is expected to fail has no pass rate."""
    pinned = any(mark.kwargs.get("record") == "none" for mark in item.iter_markers("replay"))
    return pinned or item.get_closest_marker("xfail") is not None


def _forget_instance(item: pytest.Item) -> None:
    """So that what a sample leaves on `self` does not reach the next. pytest has no API for it."""
    if isinstance(item.parent, pytest.Class) and vars(item).pop("_instance", None) is not None:
        vars(item)["_obj"] = None
