"""Runs a case several times against a live model, and judges it by its pass rate."""

from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pytest
from _pytest.runner import runtestprotocol

from replay import _errors
from replay._errors import ReplayError
from replay._experiments.sampling import Samples
from replay._pytest import collection, options
from replay._pytest.options import Options
from replay._pytest.results import CaseResult
from replay._run.host import Host, registered

__tracebackhide__ = True


# The hooks that put a run around each case.
#
# Whether a cassette was played to its end is known only after teardown, and yet it is the test that
# fails. So a case's reports are held back until then, and logged together.


if TYPE_CHECKING:
    from replay._engine.run import Run
    from replay._pytest.case_run import CaseRun


class Mismatch(_errors.Mismatch, pytest.fail.Exception):  # type: ignore[misc,name-defined]
    """Any other `BaseException` in a fixture makes pytest skip the teardowns that remain."""

    __module__ = "replay"

    def __init__(self, message: str) -> None:
        pytest.fail.Exception.__init__(self, message, pytrace=False)


class RunnerPlugin:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self._options = options
        self._attempt: CaseRun | None = None
        self._is_sampling = self._was_refused = False
        self._logged_call = False
        self._opened: list[Path] = []
        stack = ExitStack()
        stack.enter_context(registered(Host(options.flags, Mismatch, self._opened.append)))
        config.add_cleanup(stack.close)
        config.add_cleanup(lambda: self._attempt.close() if self._attempt else None)

    def run_of(self, item: pytest.Item) -> "Run":
        attempt = self._attempt or self._prepare(item)  # `getfixturevalue` comes unannounced.
        attempt.start()
        return attempt.case.run

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        if not self._options.replays_only:
            return (yield)
        with options.dummy_keys_for_collector(collector, self._options.root):
            return (yield)

    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if not collection.is_case(item):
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

        taken, self._is_sampling = [], True
        try:
            for left in reversed(range(self._options.samples)):
                # With its parent for what comes next, only the test's own fixtures are torn down.
                reports = self._run(item, cast("pytest.Item", item.parent) if left else nextitem)
                attempt, self._attempt = self._attempt, None
                taken += [Sample(attempt, reports)] if attempt else []
                _forget_instance(item)
        finally:
            self._is_sampling = False
        return summarize_samples(taken) if taken else reports

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if collection.is_case(item):
            self._prepare(item)

    def _prepare(self, item: pytest.Item) -> "CaseRun":
        from replay._pytest.case_run import CaseRun

        try:
            self._attempt = CaseRun(item, self._options, is_sample=self._is_sampling)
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
        elif (is_case := collection.is_case(item)) or opened:
            facts = CaseResult(item.nodeid, is_case)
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


@dataclass(frozen=True, slots=True)
class Sample:
    attempt: "CaseRun"
    reports: list[pytest.TestReport]

    @property
    def failed(self) -> bool:
        return any(report.failed for report in self.reports)


def summarize_samples(taken: Sequence[Sample]) -> list[pytest.TestReport]:
    """The reports that stand for all the samples, with the facts on the last."""
    passing = [sample for sample in taken if sample.attempt.passed]
    failing = [sample for sample in taken if sample.failed]
    if not passing and not failing:  # Skipped.
        taken[-1].attempt.facts().attach(taken[-1].reports[-1])
        return taken[-1].reports
    samples = _count(passing, failing)
    # The commonest way to pass, and to fail, is the one to keep.
    passed, failed = _typical(passing), _typical(failing)
    shown = passed if passed and samples.holds else failed
    assert shown
    facts = shown.attempt.facts()
    facts.samples = asdict(samples)
    for sample in taken:
        if sample is not shown:
            sample.attempt.add_spending(facts)
    reports = _judged(shown.reports, samples)
    try:
        if passed and samples.holds and passed.attempt.may_save:
            _settle(passed.attempt, facts)
        if failed:
            _settle(failed.attempt, facts)
    except ReplayError as error:
        from replay._pytest.case_run import fail_report

        fail_report(reports[-1], str(error))
    facts.attach(reports[-1])
    return reports


def _count(passing: list[Sample], failing: list[Sample]) -> Samples:
    passes = Counter(sample.attempt.path_of_calls() for sample in passing)
    takes = passes + Counter(sample.attempt.path_of_calls() for sample in failing)
    return Samples(
        passed=len(passing),
        total=takes.total(),
        min_pass_rate=(passing or failing)[0].attempt.case.settings.min_pass_rate,
        paths=[(path, count, passes[path]) for path, count in takes.most_common()],
    )


def _typical(samples: list[Sample]) -> Sample | None:
    paths = [sample.attempt.path_of_calls() for sample in samples]
    return samples[paths.index(Counter(paths).most_common(1)[0][0])] if samples else None


def _judged(reports: list[pytest.TestReport], samples: Samples) -> list[pytest.TestReport]:
    for report in reports:
        if report.failed and samples.holds:
            report.outcome, report.longrepr = "passed", None
        elif report.failed:
            report.longrepr = (
                f"{samples.passed}/{samples.total} passed, below "
                f"min_pass_rate={samples.min_pass_rate:g}. One that failed:\n\n"
                + report.longreprtext
            )
    return reports


def _settle(attempt: "CaseRun", facts: CaseResult) -> None:
    attempt.add_saved(facts, attempt.case.save_or_keep(passed=attempt.passed))
