"""The outcomes of a session's tests, and the hooks that gather them and print the summary.

They run in every project, so `case_result` is imported only when a report carries one, and
`summary` only if there is something to say.
"""

import time
from typing import TYPE_CHECKING

import pytest

from replay._cassette import paths
from replay._pytest import sources
from replay._pytest.collection import CollectionPlugin, folders_run
from replay._pytest.options import Options

if TYPE_CHECKING:
    from replay._pytest.case_result import CaseResult, Escapes
    from replay._pytest.experiment_session import ExperimentSession
    from replay._pytest.summary import Line

REPORT_ATTRIBUTE = "replay_cassettes_result"


class Results:
    """The outcomes of a session's tests, each by its id, gathered from their reports."""

    def __init__(self) -> None:
        # One of "passed", "failed", "skipped", "xfailed" and "not run".
        self.outcomes: dict[str, str] = {}
        # The text of each test's first failure.
        self.failures: dict[str, str] = {}
        # The exception's own words in that failure, or "" if it has no exception.
        self.messages: dict[str, str] = {}
        # The result of each test that used cassettes.
        self.by_test: dict[str, CaseResult] = {}

    @property
    def cases(self) -> list["CaseResult"]:
        """The results of the cases, sorted by id so that xdist does not change their order."""
        return [result for _, result in sorted(self.by_test.items()) if result.is_case]

    @property
    def runs(self) -> list["CaseResult"]:
        """The results of all tests that used cassettes, each followed by those of its blocks."""
        tests = (result for _, result in sorted(self.by_test.items()))
        return [run for result in tests for run in (result, *result.other_runs)]

    @property
    def failed(self) -> list[str]:
        """The sorted ids of the tests that failed, but for those that passed when run again."""
        return sorted(test for test in self.failures if not self.passed(test))

    def escapes(self) -> list[tuple[str, str | None, "Escapes"]]:
        """Return each test's unrecorded traffic, with its source unless that is the test itself."""
        from replay._pytest.case_result import Escapes

        by_source: dict[str, Escapes] = {}
        for result in self.by_test.values():
            for source, escapes in result.by_source.items():
                by_source.setdefault(source, Escapes()).add(escapes)
        found: list[tuple[str, str | None, Escapes]] = []
        for test, result in sorted(self.by_test.items()):
            if result.escapes:
                found.append((test, None, result.escapes))
            for source in sorted(by_source.keys() & result.sources):
                found.append((test, source, by_source[source]))
        return found

    def passed(self, test: str) -> bool:
        """Whether a test ran and passed."""
        return self.outcomes.get(test) == "passed"

    def add(self, report: pytest.TestReport) -> None:
        """Take in the report of one phase of a test."""
        self._update_outcome(report)
        if report.failed:
            self.failures.setdefault(report.nodeid, report.longreprtext)
            crash = getattr(report.longrepr, "reprcrash", None)
            self.messages.setdefault(report.nodeid, crash.message if crash else "")
        if hasattr(report, REPORT_ATTRIBUTE):
            from replay._pytest.case_result import CaseResult

            if result := CaseResult.from_report(report):
                self.by_test[report.nodeid] = result

    def _update_outcome(self, report: pytest.TestReport) -> None:
        test = report.nodeid
        outcome: str = report.outcome
        if hasattr(report, "wasxfail"):
            outcome = "xfailed"
        if report.when == "setup":  # A test that is run again starts afresh.
            self.outcomes[test] = "not run" if outcome == "passed" else outcome
        elif outcome == "failed":
            self.outcomes[test] = outcome
        elif report.when == "call" and self.outcomes.get(test) != "failed":
            if is_subtest(report) and not report.failed:
                self.outcomes.setdefault(test, outcome)
            else:
                self.outcomes[test] = outcome


def is_subtest(report: pytest.TestReport) -> bool:
    """Whether a report is a subtest's, which shares its id and its phase with the test's own."""
    return hasattr(report, "context")


class SummaryPlugin:
    """Hooks for the end of a session. Under xdist they run in the controller alone."""

    def __init__(
        self,
        options: Options,
        collection: CollectionPlugin,
        experiments: "ExperimentSession | None",
    ) -> None:
        self._experiments = experiments
        self._options = options
        self._collection = collection
        self._results = Results()
        self._started_ns = time.time_ns()
        self._lines: list[Line] = []

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._results.failures[f"{report.nodeid} (not collected)"] = report.longreprtext

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._results.add(report)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        options = self._options
        results = self._results
        has_flag = options.gate or options.prune or options.report or options.experiment_flag
        if has_flag or results.by_test or _may_have_orphans(session):
            from replay._pytest.summary import Summary

            summary = Summary(session, options, results, self._collection.collected)
            stop = self._experiments.stop_sentence() if self._experiments else None
            self._lines = summary.finish_session(stop)
        has_cassettes = (options.root / paths.CASSETTES_FOLDER).is_dir()
        bears_on_cassettes = results.by_test or (results.failures and (has_flag or has_cassettes))
        # An experiment's outcomes do not say whether the tests pass.
        if bears_on_cassettes and not options.experiment:
            from replay._pytest import run_record

            run_record.save(session, results, self._collection.collected, self._started_ns)

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self._lines:
            terminalreporter.section("replay")
        for line in self._lines:
            terminalreporter.line(line.text, red=line.met is False, green=line.met is True)


def _may_have_orphans(session: pytest.Session) -> bool:
    return sources.is_in_use(session.config) and bool(folders_run(session))
