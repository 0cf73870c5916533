"""The words of the closing summary."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from replay._cassette import paths
from replay._errors import ReplayError
from replay._experiments.sampling import Samples
from replay._pytest.collection import CollectionPlugin
from replay._pytest.options import Options
from replay._pytest.results import CaseResult, Results, unpack
from replay._reports.suite import CaseReport, GateItem, SuiteReport
from replay._settings import Settings, resolve_config
from replay._text import plural, printable

if TYPE_CHECKING:
    from replay._diff.compare import CassetteDiff

# Under --color=yes pytest colours the comparison inside a failure's own text.
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def cassette_diffs(cases: Sequence[CaseResult]) -> list["CassetteDiff"]:
    found = []
    for case in cases:
        failed = " (failed take, cut short by a miss)" if case.take_has_miss else " (failed take)"
        for take, label in ((case.after, ""), (case.failed_take, failed)):
            if take and case.before:
                from replay._diff.compare import compare_cassettes

                settings = Settings(**case.settings)
                name = _shown(case.cassette) + label
                found.append(compare_cassettes(name, unpack(case.before), unpack(take), settings))
    return found


def traffic_lines(cases: Sequence[CaseResult], changes: Sequence["CassetteDiff"]) -> Iterator[str]:
    if not cases:
        return
    written = [case for case in cases if case.written]
    kept = [case for case in cases if case.kept_take]
    counts = [f"{plural(sum(case.replayed for case in cases), 'cassette')} replayed"]
    counts.append(f"{len(written)} written")
    if unchanged := sum(case.unchanged for case in cases):
        counts.append(f"{unchanged} unchanged")
    if kept:
        counts.append(f"{plural(len(kept), 'failed take')} kept")
    yield f"{', '.join(counts)}; {_spending(cases)}"
    yield from (f"  wrote {_shown(case.cassette)}" for case in written)
    yield from (f"  kept {_shown(case.kept_take)}" for case in kept)
    if changes:
        from replay._reports.diff import diff_lines

        yield from ("", *diff_lines(changes))
    for case in cases:
        if samples := _samples_of(case):
            yield from ("", *_sampled(case.test, samples))
    if whole := [case for case in kept if not case.take_has_miss]:
        yield from ("", "If a failed take is the intended behaviour, accept it and mend the test:")
        yield f"  replay accept {shlex.quote(_shown(whole[0].kept_take))}"
    if notes := [f"warning: {note}" for case in cases for note in case.notes]:
        yield from ("", *notes)


def gate_lines(items: Sequence[GateItem], coverage: Mapping[str, int]) -> Iterator[str]:
    yield ""
    unmet = sum(not item.met for item in items)
    yield f"gate: FAILED, {unmet} of {len(items)} items not met" if unmet else "gate: passed"
    for number, item in enumerate(items, 1):
        yield f"  {'met    ' if item.met else 'NOT MET'}  {number}. {item.title}"
        yield from (f"{'':14}{printable(line)}" for line in (*item.faults, *item.remarks))
    if coverage:
        yield from ("", "tool coverage:")
        width = max(map(len, coverage))
        for name, count in coverage.items():
            never = "  <- offered, never called" if not count else ""
            yield f"  {printable(name):<{width}}  {plural(count, 'case')}{never}"


def write_report(
    path: Path,
    results: Results,
    items: Sequence[GateItem],
    coverage: Mapping[str, int],
    changes: Sequence["CassetteDiff"],
    *,
    stopped: bool,
) -> None:
    from replay._cassette import files
    from replay._redaction.secrets import redactor_for
    from replay._reports.html import suite_page

    if path.name.lower().endswith(files.SUFFIXES):
        raise ReplayError(
            f"--replay-report: {paths.display_path(path)} is a cassette's name, so no page was written. "
            "Name the page, as in report.html."
        )
    # Traffic comes redacted. A test's parameters do not, nor does a failure before its run.
    hide = redactor_for(resolve_config().settings).text
    failures = {
        test: _COLOUR.sub("", text)
        for test, text in results.failures.items()
        if not results.passed(test)
    }
    cases = [
        CaseReport(
            hide(case.test),
            results.outcomes[case.test],
            unpack(case.traffic),
            hide(failures.pop(case.test, "")) or None,
            _samples_of(case),
        )
        for case in results.cases
    ]
    items = [
        replace(item, faults=list(map(hide, item.faults)), remarks=list(map(hide, item.remarks)))
        for item in items
    ]
    report = SuiteReport(cases, items, coverage, sorted(map(hide, failures)), stopped)
    page = suite_page(report, [replace(each, name=hide(each.name)) for each in changes])
    files.write_atomically(path, page.encode())


def _spending(cases: Sequence[CaseResult]) -> str:
    model = sum(case.live_model_calls for case in cases)
    world = sum(case.live_world_calls for case in cases)
    if not model + world:
        return "no live calls"
    tokens = plural(sum(case.live_tokens for case in cases), "token")
    return f"{plural(model, 'live model call')} ({tokens}), {plural(world, 'live world call')}"


def _samples_of(case: CaseResult) -> Samples | None:
    return Samples(**case.samples) if case.samples else None


def _sampled(test: str, samples: Samples) -> Iterator[str]:
    low, high = samples.interval
    below = "" if samples.holds else f", below min_pass_rate={samples.min_pass_rate:g}"
    interval = f"95% interval {low:.0%} to {high:.0%}"
    yield f"{test}: {samples.passed}/{samples.total} passed ({interval}){below}"
    for path, count, passed in samples.paths:
        calls = printable(" -> ".join(path)) or "(no tool calls)"
        yield f"  {count:>3} x {calls}  ({passed} passed)"


def _shown(path: str | None) -> str:
    return paths.display_path(Path(path or ""))


# The end of a pytest run: what was replayed and written, orphans, the gate and the report.


class SummaryPlugin:
    def __init__(self, config: pytest.Config, options: Options, taker: CollectionPlugin) -> None:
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
        if not (self._results.facts or asked or (options.root / paths.CASSETTES_FOLDER).is_dir()):
            return
        try:
            self._lines += self._conclude(session)
        except (ReplayError, OSError) as error:
            self._lines.append(str(error))
            _fail(session)

    def _conclude(self, session: pytest.Session) -> Iterator[str]:
        from replay._pytest import release_gate

        options, results = self._options, self._results
        cases = results.cases
        diffs = cassette_diffs(cases)
        yield from traffic_lines(cases, diffs)
        yield from self._orphans(session)
        items = (
            release_gate.check(results, self._taker.census, options.root) if options.gate else []
        )
        if options.gate:
            yield from gate_lines(items, release_gate.coverage(cases))
            if not all(item.met for item in items):
                _fail(session)
        if options.report:
            stopped = session.exitstatus == pytest.ExitCode.INTERRUPTED
            coverage = release_gate.coverage(cases)
            write_report(options.report, results, items, coverage, diffs, stopped=stopped)
            yield from ("", f"report: {paths.display_path(options.report)}")

    def _orphans(self, session: pytest.Session) -> Iterator[str]:
        from replay._pytest import orphans
        from replay._text import plural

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
        yield from (f"  {paths.display_path(path)}" for path in found)

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if text := "\n".join(self._lines).strip("\n"):
            terminalreporter.section("replay")
            for line in text.split("\n"):
                bad, good = "NOT MET" in line[:16], line.startswith(("  met", "gate: passed"))
                terminalreporter.line(line, red=bad or line.startswith("gate: FAILED"), green=good)


def _fail(session: pytest.Session) -> None:
    if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
