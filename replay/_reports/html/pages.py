"""What each page is given to show."""

from collections.abc import Sequence
from dataclasses import dataclass

from replay._playback.settings import Settings
from replay._reports import changes, transcript
from replay._reports.account import Account, account_of
from replay._reports.changes import CassetteDiff
from replay._reports.html.aligned import Stretch, stretches
from replay._reports.html.beats import Beat, beats
from replay._reports.html.rendering import render
from replay._reports.suite import CaseReport, SuiteReport
from replay._trace.phrases import shorten

_MOST_CAUSE_LINES = 40
_MOST_NAMES = 4
_LONGEST_FACT = 2_000


@dataclass(frozen=True, slots=True)
class _Timeline:
    beats: Sequence[Beat]
    facts: Sequence[tuple[str, str]]
    totals: str
    steps: int
    # The names of the tools called, in order.
    path: str


@dataclass(frozen=True, slots=True)
class _Changed:
    anchor: str
    diff: CassetteDiff
    wording: Sequence[str]
    # Two traces, or the only one of a cassette that is new or was removed.
    stretches: Sequence[Stretch]
    timeline: _Timeline | None

    @property
    def totals(self) -> list[str]:
        return [transcript.totals(side) for side in (self.diff.old, self.diff.new) if side]

    @property
    def diverges(self) -> bool:
        return any(row.is_first_divergence for each in self.stretches for row in each.rows)


@dataclass(frozen=True, slots=True)
class _Changes:
    verdict: str
    cassettes: Sequence[_Changed]
    # Each with its title, its signed lines, and the cassettes that have it.
    causes: Sequence[tuple[str, Sequence[str], Sequence[str]]]
    compared: int
    # Whether each change says which cassette it is in.
    are_named: bool

    @property
    def behaviour_changed(self) -> bool:
        return any(each.diff.behaviour_changed for each in self.cassettes)


def cassette_page(name: str, account: Account) -> str:
    return render("cassette.html", name=name, timeline=_timeline(account))


def diff_page(diffs: Sequence[CassetteDiff]) -> str:
    return render("diff.html", changes=_changes(diffs, are_named=len(diffs) > 1))


def suite_page(report: SuiteReport, diffs: Sequence[CassetteDiff]) -> str:
    cases = [
        (case, _timeline(account_of(case.traffic, Settings())) if case.traffic else None)
        for case in sorted(report.cases, key=_urgency)
    ]
    return render("suite.html", report=report, cases=cases, changes=_changes(diffs, are_named=True))


def _urgency(case: CaseReport) -> int:
    return {"failed": 0, "passed": 2}.get(case.outcome, 1)


def _timeline(account: Account) -> _Timeline:
    facts = [(label, shorten(text, _LONGEST_FACT)) for label, text in transcript.facts(account)]
    steps = account.steps
    names, more = changes.first([call.name for step in steps for call in step.calls], _MOST_NAMES)
    path = " → ".join(map(shorten, names)) + (f" and {more:,} more" if more else "")
    totals = transcript.totals(account)
    return _Timeline(list(beats(account)), facts, totals, len(steps), path or "no tool calls")


def _changes(diffs: Sequence[CassetteDiff], *, are_named: bool) -> _Changes:
    differing = [each for each in diffs if each.status != "same"]
    differing.sort(key=lambda each: not each.behaviour_changed)
    causes = [
        (cause.title, cause.shown(_MOST_CAUSE_LINES), names)
        for cause, names in changes.shared_causes(diffs)
    ]
    cassettes = [_changed(f"diff-{number}", each) for number, each in enumerate(differing, 1)]
    return _Changes(changes.verdict(diffs), cassettes, causes, len(diffs), are_named)


def _changed(anchor: str, diff: CassetteDiff) -> _Changed:
    if diff.old and diff.new:
        return _Changed(anchor, diff, changes.wording(diff), stretches(diff), None)
    only = diff.old or diff.new
    return _Changed(anchor, diff, (), (), _timeline(only) if only else None)
