"""What each page is given to show."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from replay._cassette.cassette import CassetteView, view_of
from replay._diff.compare import CassetteDiff
from replay._reports import diff, terminal
from replay._reports.diff import wording
from replay._reports.html_diff import RowGroup, row_groups
from replay._reports.html_timeline import (
    _LONGEST_FACT,
    _MOST_CAUSE_LINES,
    _MOST_NAMES,
    TimelineRow,
    timeline_rows,
)
from replay._reports.suite import CaseReport, SuiteReport
from replay._settings import Settings
from replay._text import plural, printable, shorten

# Fills a template so that recorded text stays text.
#
# There are three guards. Every value is escaped. Every value has its control characters spelled out.
# And the page's policy allows no script, no request and no style but our own.


_PACKAGE = "replay._reports"
_SHEETS = ("page.css", "traces.css", "suite.css")


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(_PACKAGE),
        autoescape=True,
        finalize=_legible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    folder = resources.files(_PACKAGE) / "styles"
    style = "\n".join((folder / name).read_text(encoding="utf-8") for name in _SHEETS)
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    environment.globals.update(style=Markup(style), style_digest=digest)
    environment.filters.update(plural=plural, number="{:,}".format, percent=_percent)
    return environment


def _legible(value: object) -> str:
    if isinstance(value, Markup):  # What a macro gives, whose own values have been through here.
        return value
    lines = str(value).replace("\r\n", "\n").split("\n")
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in lines)


def _percent(share: float, decimals: int = 0) -> str:
    return f"{share:.{decimals}%}"


@dataclass(frozen=True, slots=True)
class _Timeline:
    beats: Sequence[TimelineRow]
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
    stretches: Sequence[RowGroup]
    timeline: _Timeline | None

    @property
    def totals(self) -> list[str]:
        return [terminal.totals(side) for side in (self.diff.old, self.diff.new) if side]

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


def cassette_page(name: str, view: CassetteView) -> str:
    return render("cassette.html", name=name, timeline=_timeline(view))


def diff_page(diffs: Sequence[CassetteDiff]) -> str:
    return render("diff.html", changes=_changes(diffs, are_named=len(diffs) > 1))


def suite_page(report: SuiteReport, diffs: Sequence[CassetteDiff]) -> str:
    cases = [
        (case, _timeline(view_of(case.traffic, Settings())) if case.traffic else None)
        for case in sorted(report.cases, key=_urgency)
    ]
    return render("suite.html", report=report, cases=cases, changes=_changes(diffs, are_named=True))


def _urgency(case: CaseReport) -> int:
    return {"failed": 0, "passed": 2}.get(case.outcome, 1)


def _timeline(view: CassetteView) -> _Timeline:
    facts = [(label, shorten(text, _LONGEST_FACT)) for label, text in terminal.facts(view)]
    steps = view.trace.steps
    names, more = diff.first([call.name for step in steps for call in step.calls], _MOST_NAMES)
    path = " → ".join(map(shorten, names)) + (f" and {more:,} more" if more else "")
    totals = terminal.totals(view)
    return _Timeline(list(timeline_rows(view)), facts, totals, len(steps), path or "no tool calls")


def _changes(diffs: Sequence[CassetteDiff], *, are_named: bool) -> _Changes:
    differing = [each for each in diffs if each.status != "same"]
    differing.sort(key=lambda each: not each.behaviour_changed)
    causes = [
        (cause.title, cause.shown(_MOST_CAUSE_LINES), names)
        for cause, names in diff.shared_causes(diffs)
    ]
    cassettes = [_changed(f"diff-{number}", each) for number, each in enumerate(differing, 1)]
    return _Changes(diff.verdict(diffs), cassettes, causes, len(diffs), are_named)


def _changed(anchor: str, diff: CassetteDiff) -> _Changed:
    if diff.old and diff.new:
        return _Changed(anchor, diff, wording(diff), row_groups(diff), None)
    only = diff.old or diff.new
    return _Changed(anchor, diff, (), (), _timeline(only) if only else None)
