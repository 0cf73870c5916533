"""The words of the closing summary."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from replay._errors import ReplayError
from replay._playback.settings import Settings
from replay._pytest.facts import Facts, unpack
from replay._pytest.results import Results
from replay._reports.suite import CaseReport, GateItem, Samples, SuiteReport
from replay._run import config, places
from replay._trace.phrases import plural, printable

if TYPE_CHECKING:
    from replay._reports.changes import CassetteDiff

# Under --color=yes pytest colours the comparison inside a failure's own text.
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def diffs(cases: Sequence[Facts]) -> list["CassetteDiff"]:
    found = []
    for case in cases:
        failed = " (failed take, cut short by a miss)" if case.take_has_miss else " (failed take)"
        for take, label in ((case.after, ""), (case.failed_take, failed)):
            if take and case.before:
                from replay._reports.changes import compare

                settings = Settings(**case.settings)
                name = _shown(case.cassette) + label
                found.append(compare(name, unpack(case.before), unpack(take), settings))
    return found


def traffic(cases: Sequence[Facts], changes: Sequence["CassetteDiff"]) -> Iterator[str]:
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
        from replay._reports.changes import lines

        yield from ("", *lines(changes))
    for case in cases:
        if samples := _samples_of(case):
            yield from ("", *_sampled(case.test, samples))
    if whole := [case for case in kept if not case.take_has_miss]:
        yield from ("", "If a failed take is the intended behaviour, accept it and mend the test:")
        yield f"  replay accept {shlex.quote(_shown(whole[0].kept_take))}"
    if notes := [f"warning: {note}" for case in cases for note in case.notes]:
        yield from ("", *notes)


def gate(items: Sequence[GateItem], coverage: Mapping[str, int]) -> Iterator[str]:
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
    from replay._reports.account import redactor_for
    from replay._reports.html import suite_page

    if path.name.lower().endswith(files.SUFFIXES):
        raise ReplayError(
            f"--replay-report: {places.shown(path)} is a cassette's name, so no page was written. "
            "Name the page, as in report.html."
        )
    # Traffic comes redacted. A test's parameters do not, nor does a failure before its run.
    hide = redactor_for(config.resolve().settings).text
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


def _spending(cases: Sequence[Facts]) -> str:
    model = sum(case.live_model_calls for case in cases)
    world = sum(case.live_world_calls for case in cases)
    if not model + world:
        return "no live calls"
    tokens = plural(sum(case.live_tokens for case in cases), "token")
    return f"{plural(model, 'live model call')} ({tokens}), {plural(world, 'live world call')}"


def _samples_of(case: Facts) -> Samples | None:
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
    return places.shown(Path(path or ""))
