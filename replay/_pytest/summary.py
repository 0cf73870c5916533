"""The end of a pytest session: what was replayed and written, orphans, the gate and the report.

What only a change or a flag needs is slow to import, so it is imported where it is used.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from replay._cassette import files, paths
from replay._errors import ReplayError
from replay._pytest import commands, orphans
from replay._pytest.case_result import CaseResult, Escapes, Saving, unpack
from replay._pytest.collection import CollectedTests, folders_run
from replay._pytest.options import Options
from replay._pytest.results import Results
from replay._settings import Settings, resolve_config
from replay._text import plural, printable

if TYPE_CHECKING:
    from replay._diff.compare import CassetteDiff
    from replay._experiments.experiment import ObservedCase
    from replay._experiments.report import Report
    from replay._reports.suite import GateItem

# Under --color=yes pytest colours the comparison inside a failure's own text.
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_FAULT_INDENT = " " * 14
_MOST_TESTS_NAMED = 3


@dataclass(frozen=True, slots=True)
class Line:
    """One line of the closing summary."""

    text: str
    met: bool | None = None
    """The verdict that the line gives on the gate or one of its items, which picks its colour."""


class Summary:
    """The work that follows a session's last test, and the lines that describe it."""

    def __init__(
        self, session: pytest.Session, options: Options, results: Results, collected: CollectedTests
    ) -> None:
        self._session = session
        self._options = options
        self._results = results
        self._collected = collected
        self._lines: list[Line] = []

    def finish_session(self, stop: str | None) -> list[Line]:
        """Prune, check the gate and write the report as the flags ask. Return the lines to print.

        An unmet gate fails the session. So does an error, whose message becomes the last line.
        `stop` says why an experiment ended early.
        """
        try:
            cases = self._results.cases
            diffs = _cassette_diffs(cases)
            self._add(_run_lines(self._results, diffs, self._options.root))
            experiment = self._report_experiment(stop)
            self._list_or_prune_orphans()
            gate = []
            if self._options.gate:
                gate = self._check_gate()
            if self._options.report:
                self._write_report(self._options.report, gate, diffs, experiment)
        except (ReplayError, OSError) as error:
            self._add([str(error)])
            self._fail_session()
        # Each part starts with an empty line, which the first part does not need.
        return list(dropwhile(lambda line: not line.text, self._lines))

    def _report_experiment(self, stop: str | None) -> "Report | None":
        """Print the report of the session's experiment or samples, and write it as Markdown."""
        options = self._options
        if not options.experiment_flag or self._session.config.option.collectonly:
            return None
        from replay._experiments.sampling import pass_rate_report
        from replay._reports.experiment import markdown, terminal_lines

        cases = self._results.cases
        if options.experiment:
            report = options.experiment.load().report(observed_cases(cases))
        else:
            rates = {case.test: case.samples for case in cases if case.samples}
            report = pass_rate_report(rates, {case.test for case in cases if case.stopped})
        if stop and (unfinished := sum(case.stopped for case in cases)):
            stop += f" This is no pass for the {plural(unfinished, 'case')} that did not finish."
        report = replace(report, stop=stop)
        self._add(["", *terminal_lines(report)])
        path = options.root / ".replay" / f"{options.experiment_flag.removeprefix('--replay-')}.md"
        files.write_atomically(path, markdown(report).encode())
        paths.ignore_in_git(path)
        self._add(["", f"as Markdown: {paths.display_path(path)}"])
        return report

    def _list_or_prune_orphans(self) -> None:
        folders = folders_run(self._session)
        found = orphans.find(self._session.config, folders, self._results, self._collected)
        count = plural(len(found), "cassette")
        if not self._options.prune:
            if not found:
                return
            heading = f"{count} that no test uses (--replay-prune removes such orphans):"
        elif folders:
            orphans.remove(found, self._options.root)
            heading = f"pruned {count} that no test uses"
            if found:
                heading += ":"
        else:
            heading = "nothing was pruned: that takes a whole run, of folders and to its end"
        self._add(["", heading])
        self._add(f"  {paths.display_path(path)}" for path in found)

    def _check_gate(self) -> list["GateItem"]:
        from replay._pytest import release_gate

        items = release_gate.check(self._results, self._collected, self._options.root)
        self._lines += _gate_lines(items)
        self._add(_coverage_lines(release_gate.coverage(self._results.cases)))
        if not all(item.met for item in items):
            self._fail_session()
        return items

    def _write_report(
        self,
        path: Path,
        gate: Sequence["GateItem"],
        diffs: Sequence["CassetteDiff"],
        experiment: "Report | None",
    ) -> None:
        from replay._reports import page_file

        stopped = self._session.exitstatus == pytest.ExitCode.INTERRUPTED
        if experiment and experiment.stop:
            stopped = True
        if self._options.samples:  # The page has a chart of its own for pass rates.
            experiment = None
        page = _report_page(
            self._results, gate, diffs, experiment, self._options.root, stopped=stopped
        )
        page_file.write_page(path, page, "--replay-report")
        self._add(["", f"report: {paths.display_path(path)}"])

    def _add(self, texts: Iterable[str]) -> None:
        self._lines.extend(map(Line, texts))

    def _fail_session(self) -> None:
        if self._session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            self._session.exitstatus = pytest.ExitCode.TESTS_FAILED


def _cassette_diffs(cases: Sequence[CaseResult]) -> list["CassetteDiff"]:
    """Compare each cassette with the take that replaced it, and with its failed take."""
    changed = [case for case in cases if case.versions.before]
    if not changed:
        return []
    from replay._diff.compare import compare_cassettes

    diffs = []
    for case in changed:
        versions = case.versions
        settings = Settings(**versions.settings)
        failed_label = " (failed take)"
        if case.saving.take_has_miss:
            failed_label = " (failed take, cut short by a miss)"
        for take, label in ((versions.written, ""), (versions.failed_take, failed_label)):
            if take:
                name = _display(case.cassette) + label
                before = unpack(versions.before)
                diffs.append(compare_cassettes(name, before, unpack(take), settings))
    return diffs


def _run_lines(results: Results, diffs: Sequence["CassetteDiff"], root: Path) -> Iterator[str]:
    runs = results.runs
    if not any(run.is_case or run.other_runs for run in runs):
        return
    cases = results.cases
    escapes = results.escapes()
    yield f"{_counts(runs)}; {_spending(runs, [seen for _, _, seen in escapes])}"
    # A block's cassette outside the project is a temporary one, which nobody will look for.
    listed = [run for run in runs if run.is_case or Path(run.cassette or "").is_relative_to(root)]
    kept = [run.saving for run in listed if run.saving.kept_take]
    yield from _written_lines([run.cassette for run in listed if run.saving.written])
    yield from (f"  kept {_display(saving.kept_take)}{_flaw(saving)}" for saving in kept)
    yield from _escape_lines(escapes)
    if diffs:
        from replay._reports.diff import diff_lines

        yield ""
        yield from diff_lines(diffs, _whole_diff_command(cases, root))
    acceptable = [take for take in kept if not (take.take_has_miss or take.take_error)]
    if acceptable:
        yield ""
        yield "If a failed take is the intended behaviour, accept it and mend the test:"
        yield f"  replay accept {commands.path_argument(str(acceptable[0].kept_take))}"
    warnings = [f"warning: {note}" for case in cases for note in case.notes]
    warnings += _overwritten(results, root)
    warnings += [f"note: {remark}" for run in listed for remark in run.remarks]
    if warnings:
        yield ""
        yield from warnings


def _whole_diff_command(cases: Sequence[CaseResult], root: Path) -> str:
    """Return the command that shows in full what the summary's diff may cut short."""
    lines = []
    if any(case.versions.written for case in cases):
        place = "" if Path.cwd().is_relative_to(root) else commands.path_argument(root)
        lines.append(f"replay diff --markdown {place}".rstrip())
    if any(case.versions.failed_take for case in cases):
        takes = paths.failed_take_path(root / "any", root).parent
        lines.append(f"replay diff --markdown {commands.path_argument(takes)}")
    return "; ".join(lines)


def _overwritten(results: Results, root: Path) -> Iterator[str]:
    """Name the tests that wrote one cassette in turn, as their `replay.use` blocks can."""
    writers: dict[str, set[str]] = {}
    for test, result in results.by_test.items():
        for run in (result, *result.other_runs):
            if run.cassette and run.saving.written and Path(run.cassette).is_relative_to(root):
                writers.setdefault(run.cassette, set()).add(test)
    for cassette, tests in sorted(writers.items()):
        if len(tests) > 1:
            yield (
                f"warning: {' and '.join(sorted(tests))} each wrote {_display(cassette)}, so only "
                "the last recording is left. Give each a cassette of its own."
            )


def _written_lines(cassettes: Sequence[str | None]) -> Iterator[str]:
    named = cassettes
    if len(cassettes) > _MOST_TESTS_NAMED + 1:
        named = cassettes[:_MOST_TESTS_NAMED]
    yield from (f"  wrote {_display(cassette)}" for cassette in named)
    if len(named) < len(cassettes):
        yield f"  and {len(cassettes) - len(named):,} more"


def _flaw(saving: Saving) -> str:
    return f", which holds {saving.take_error}" if saving.take_error else ""


def _escape_lines(escapes: Sequence[tuple[str, str | None, Escapes]]) -> Iterator[str]:
    """Yield a line for each piece of unrecorded traffic, with the tests that it counts against."""
    tests: dict[str, list[str]] = {}
    for test, source, seen in escapes:
        origin = f", from {source}" if source else ""
        headings = [
            *(f"live: {traffic}" for traffic in seen.live),
            *(f"not watched: {host} (allow_hosts)" for host in seen.allowed_hosts),
            *(f"not watched: {what}" for what in seen.unwatched),
        ]
        for heading in headings:
            tests.setdefault(heading + origin, []).append(test)
    for heading, affected in sorted(tests.items()):
        names = ", ".join(affected[:_MOST_TESTS_NAMED])
        if len(affected) > _MOST_TESTS_NAMED:
            names += f" and {len(affected) - _MOST_TESTS_NAMED} more"
        yield printable(f"  {heading}, in {names}")


def _counts(cases: Sequence[CaseResult]) -> str:
    replayed = sum(case.replayed for case in cases)
    written = sum(case.saving.written for case in cases)
    unchanged = sum(case.saving.unchanged for case in cases)
    kept = sum(case.saving.kept_take is not None for case in cases)
    counts = [f"{plural(replayed, 'cassette')} replayed", f"{written} written"]
    if unchanged:
        counts.append(f"{unchanged} unchanged")
    if kept:
        counts.append(f"{plural(kept, 'failed take')} kept")
    return ", ".join(counts)


def _spending(runs: Sequence[CaseResult], escapes: Sequence[Escapes]) -> str:
    model = sum(run.spending.model_calls for run in runs)
    world = sum(run.spending.world_calls for run in runs)
    parts = []
    if model or world:
        tokens = plural(sum(run.spending.tokens for run in runs), "token")
        parts.append(f"{plural(model, 'live model call')} ({tokens})")
        parts.append(plural(world, "live world call"))
    if any(seen.live for seen in escapes):
        parts.append("live traffic outside the cassettes")
    elif escapes:
        parts.append("some traffic was not watched")
    return ", ".join(parts) or "no live calls"


def observed_cases(cases: Sequence[CaseResult]) -> list["ObservedCase"]:
    """Return the cases that took part in the session's experiment."""
    from replay._experiments.experiment import Observation, ObservedCase

    return [
        ObservedCase(case.test, [Observation(**each) for each in case.observations], case.stopped)
        for case in cases
        if case.observations is not None
    ]


def _gate_lines(items: Sequence["GateItem"]) -> Iterator[Line]:
    yield Line("")
    unmet = sum(not item.met for item in items)
    if unmet:
        yield Line(f"gate: FAILED, {unmet} of {len(items)} items not met", met=False)
    else:
        yield Line("gate: passed", met=True)
    for number, item in enumerate(items, 1):
        verdict = "met" if item.met else "NOT MET"
        yield Line(f"  {verdict:<7}  {number}. {item.title}", met=item.met)
        for detail in (*item.faults, *item.remarks):
            yield Line(_FAULT_INDENT + printable(detail))


def _coverage_lines(coverage: Mapping[str, int]) -> Iterator[str]:
    if not coverage:
        return
    yield ""
    yield "tool coverage:"
    width = max(map(len, coverage))
    for name, count in coverage.items():
        line = f"  {printable(name):<{width}}  {plural(count, 'case')}"
        if not count:
            line += "  <- offered, never called"
        yield line


def _report_page(
    results: Results,
    gate: Sequence["GateItem"],
    diffs: Sequence["CassetteDiff"],
    experiment: "Report | None",
    root: Path,
    *,
    stopped: bool,
) -> str:
    from replay._pytest import release_gate
    from replay._redaction.secrets import redactor_for
    from replay._reports.html import suite_page
    from replay._reports.suite import CaseReport, SuiteReport

    redactor = redactor_for(resolve_config().settings)

    def redact(text: str) -> str:
        """Traffic comes redacted. A test's parameters do not, nor does a failure before its run.

        The page is passed on, so its paths start at the project and not in the user's home.
        """
        if root != root.parent:
            text = text.replace(f"{root}{os.sep}", "")
        return redactor.text(text)

    failed = set(results.failed)

    def outcome_of(test: str, outcome: str) -> CaseReport:
        if test not in failed:
            return CaseReport(redact(test), outcome)
        failure = redact(_COLOUR_CODE.sub("", results.failures[test]))
        message = redact(_COLOUR_CODE.sub("", results.messages.get(test, "")))
        return CaseReport(redact(test), outcome, failure=failure, message=message)

    cases = []
    for case in results.cases:
        found = outcome_of(case.test, results.outcomes[case.test])
        cases.append(replace(found, traffic=unpack(case.review.traffic), samples=case.samples))
    others = failed - {case.test for case in results.cases}
    other_failures = [outcome_of(test, "failed") for test in sorted(others)]
    gate = [
        replace(item, faults=[*map(redact, item.faults)], remarks=[*map(redact, item.remarks)])
        for item in gate
    ]
    coverage = release_gate.coverage(results.cases)
    report = SuiteReport(cases, gate, coverage, other_failures, stopped, experiment)
    return suite_page(report, [replace(diff, name=redact(diff.name)) for diff in diffs])


def _display(path: str | None) -> str:
    return paths.display_path(Path(path or ""))
