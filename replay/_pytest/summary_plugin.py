"""The hooks that gather a session's results and print its closing summary.

They run in every project, so `summary` is imported only if there is something to say.
"""

import time
from typing import TYPE_CHECKING

import pytest

from replay._cassette import paths
from replay._pytest.collection import CollectionPlugin
from replay._pytest.options import Options
from replay._pytest.results import Results

if TYPE_CHECKING:
    from replay._pytest.experiment_session import ExperimentSession
    from replay._pytest.summary import Line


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
        has_flag = options.gate or options.prune or options.report or options.experiment
        has_cassettes = (options.root / paths.CASSETTES_FOLDER).is_dir()
        if has_flag or has_cassettes or self._results.by_test:
            from replay._pytest import run_record
            from replay._pytest.summary import Summary

            collected = self._collection.collected
            summary = Summary(session, options, self._results, collected)
            stop = self._experiments.stop_sentence() if self._experiments else None
            self._lines = summary.finish_session(stop)
            if not options.experiment:  # Its outcomes do not say whether the tests pass.
                run_record.save(session, self._results, collected, self._started_ns)

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self._lines:
            terminalreporter.section("replay")
        for line in self._lines:
            terminalreporter.line(line.text, red=line.met is False, green=line.met is True)
