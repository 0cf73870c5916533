"""The end of a pytest run: what was replayed and written, orphans, the gate and the report."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from replay._errors import ReplayError
from replay._pytest import names
from replay._pytest.census import CensusTaker
from replay._pytest.options import Options
from replay._pytest.results import Results
from replay._run import places


class Summary:
    def __init__(self, config: pytest.Config, options: Options, taker: CensusTaker) -> None:
        self._config, self._options, self._taker = config, options, taker
        self._results = Results()
        self._lines: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._results.add(report)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._results.failures[f"{report.nodeid} (not collected)"] = report.longreprtext

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        options = self._options
        asked = options.gate or options.prune or options.report
        if not (self._results.facts or asked or (options.root / names.FOLDER).is_dir()):
            return
        try:
            self._lines += self._conclude(session)
        except (ReplayError, OSError) as error:
            self._lines.append(str(error))
            _fail(session)

    def _conclude(self, session: pytest.Session) -> Iterator[str]:
        from replay._pytest import closing, gate

        options, results = self._options, self._results
        cases = results.cases
        diffs = closing.diffs(cases)
        yield from closing.traffic(cases, diffs)
        yield from self._orphans(session)
        items = gate.check(results, self._taker.census, options.root) if options.gate else []
        if options.gate:
            yield from closing.gate(items, gate.coverage(cases))
            if not all(item.met for item in items):
                _fail(session)
        if options.report:
            stopped = session.exitstatus == pytest.ExitCode.INTERRUPTED
            coverage = gate.coverage(cases)
            closing.write_report(options.report, results, items, coverage, diffs, stopped=stopped)
            yield from ("", f"report: {places.shown(options.report)}")

    def _orphans(self, session: pytest.Session) -> Iterator[str]:
        from replay._pytest import orphans
        from replay._trace.phrases import plural

        folders = orphans.folders_run(session)
        found: list[Path] = orphans.find(self._config, folders, self._results, self._taker.census)
        count = plural(len(found), "cassette")
        if not self._options.prune:
            heading = f"{count} that no test uses (--replay-prune removes such orphans):"
            yield from ("", heading) if found else ()
        elif folders:
            orphans.remove(found, self._options.root)
            yield from ("", f"pruned {count} that no test uses{':' if found else ''}")
        else:
            yield from ("", "nothing was pruned: that takes a whole run, of folders and to its end")
        yield from (f"  {places.shown(path)}" for path in found)

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if text := "\n".join(self._lines).strip("\n"):
            terminalreporter.section("replay")
            for line in text.split("\n"):
                bad, good = "NOT MET" in line[:16], line.startswith(("  met", "gate: passed"))
                terminalreporter.line(line, red=bad or line.startswith("gate: FAILED"), green=good)


def _fail(session: pytest.Session) -> None:
    if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
