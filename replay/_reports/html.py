"""The HTML pages for a cassette, a diff and a pytest run, and the data that their templates show.

Recorded text stays text, by three guards. Every value is escaped. Every value has its control
characters spelled out. And the page's policy allows no request, and no script or style but ours.
"""

import base64
import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from replay._cassette.view import CassetteView, view_of
from replay._diff.compare import CassetteDiff
from replay._diff.grouping import shared_causes
from replay._reports import diff, terminal
from replay._reports.diff import wording
from replay._reports.html_diff import RowGroup, row_groups
from replay._reports.html_timeline import TimelineRow, opening, timeline_rows
from replay._reports.suite import CaseReport, SuiteReport
from replay._settings import Settings
from replay._text import plural, printable, shorten

_PACKAGE = "replay._reports"
_SHEETS = ("page.css", "traces.css", "suite.css")
_MOST_CAUSE_LINES = 40
_MOST_NAMES = 4
_LONGEST_FIELD = 2_000
# How many characters and lines of a failure's message stand at the top of the page.
_MESSAGE_ROOM = (1_500, 16)
_LONGEST_HEADLINE = 200


@dataclass(frozen=True, slots=True)
class _Timeline:
    """One cassette as a page shows it."""

    rows: Sequence[TimelineRow]
    origin_fields: Sequence[tuple[str, str]]
    totals: str
    steps: int
    # The names of the tools called, in order.
    path: str
    # The same once each, with those that the provider ran.
    tools: frozenset[str]


@dataclass(frozen=True, slots=True)
class _Test:
    """One test of a run, as a page shows it. Only a case has an anchor."""

    report: CaseReport
    anchor: str = ""
    timeline: _Timeline | None = None
    # The numbers of the tools that it called, or 0 for none.
    tools: Sequence[int] = ()

    @property
    def message(self) -> str:
        """The start of the failure's message."""
        return opening((self.report.message or self.report.failure or "").strip(), *_MESSAGE_ROOM)

    @property
    def headline(self) -> str:
        return opening(self.message, _LONGEST_HEADLINE, 1)


@dataclass(frozen=True, slots=True)
class _Changed:
    """One cassette that differs, as a page shows it."""

    anchor: str
    diff: CassetteDiff
    wording: Sequence[str]
    # Two traces, or the only one of a cassette that is new or was removed.
    groups: Sequence[RowGroup]
    timeline: _Timeline | None

    @property
    def totals(self) -> list[str]:
        return [terminal.totals(side) for side in (self.diff.old, self.diff.new) if side]

    @property
    def diverges(self) -> bool:
        return any(row.is_first_divergence for group in self.groups for row in group.rows)


@dataclass(frozen=True, slots=True)
class _Changes:
    """All the cassettes that differ, with the verdict and the causes that they share."""

    verdict: str
    cassettes: Sequence[_Changed]
    # Each with its title, its signed lines, and the cassettes that have it.
    causes: Sequence[tuple[str, Sequence[str], Sequence[str]]]
    compared: int
    # Whether each change says which cassette it is in.
    are_named: bool

    @property
    def behaviour_changed(self) -> bool:
        return any(cassette.diff.behaviour_changed for cassette in self.cassettes)


def cassette_page(name: str, view: CassetteView) -> str:
    """Render the page of one cassette's timeline."""
    return render("cassette.html", name=name, timeline=_timeline(view))


def diff_page(diffs: Sequence[CassetteDiff]) -> str:
    """Render the page that shows each changed cassette before and after."""
    return render("diff.html", changes=_changes(diffs, are_named=len(diffs) > 1))


def suite_page(report: SuiteReport, diffs: Sequence[CassetteDiff]) -> str:
    """Render the page of a pytest run, with the cassettes that it changed."""
    ordered = sorted(report.cases, key=_urgency)
    timelines = list(map(_case_timeline, ordered))
    names = sorted({name for timeline in timelines if timeline for name in timeline.tools})
    numbers = {name: number for number, name in enumerate(names, 1)}
    cases = [
        _Test(case, f"case-{number}", timeline, _tool_numbers(timeline, numbers))
        for number, (case, timeline) in enumerate(zip(ordered, timelines, strict=True), 1)
    ]
    failed = [case for case in cases if case.report.outcome == "failed"]
    return render(
        "suite.html",
        report=report,
        cases=cases,
        failed_tests=[*failed, *map(_Test, report.other_failures)],
        outcomes=Counter(case.outcome for case in ordered),
        tools=list(map(shorten, names)),
        changes=_changes(diffs, are_named=True),
    )


def _tool_numbers(timeline: _Timeline | None, numbers: Mapping[str, int]) -> list[int]:
    if timeline is None:
        return []
    return sorted(numbers[name] for name in timeline.tools) or [0]


def _case_timeline(case: CaseReport) -> _Timeline | None:
    if case.traffic is None:
        return None
    return _timeline(view_of(case.traffic, Settings()))


def _urgency(case: CaseReport) -> int:
    return {"failed": 0, "passed": 2}.get(case.outcome, 1)


def _timeline(view: CassetteView) -> _Timeline:
    names, more = diff.first([call.name for call in view.trace.tool_calls], _MOST_NAMES)
    path = " → ".join(map(shorten, names))
    if more:
        path += f" and {more:,} more"
    fields = terminal.origin_fields(view)
    return _Timeline(
        rows=list(timeline_rows(view)),
        origin_fields=[(label, shorten(text, _LONGEST_FIELD)) for label, text in fields],
        totals=terminal.totals(view),
        steps=len(view.trace.steps),
        path=path or "no tool calls",
        tools=frozenset(call.name for call in (*view.trace.tool_calls, *view.trace.hosted_calls)),
    )


def _changes(diffs: Sequence[CassetteDiff], *, are_named: bool) -> _Changes:
    differing = [cassette for cassette in diffs if cassette.status != "same"]
    differing.sort(key=lambda cassette: not cassette.behaviour_changed)
    causes = [
        (cause.title, cause.shown(_MOST_CAUSE_LINES), names)
        for cause, names in shared_causes(diffs)
    ]
    cassettes = [
        _changed(f"diff-{number}", cassette) for number, cassette in enumerate(differing, 1)
    ]
    return _Changes(diff.verdict(diffs), cassettes, causes, len(diffs), are_named)


def _changed(anchor: str, diff: CassetteDiff) -> _Changed:
    if diff.old and diff.new:
        return _Changed(anchor, diff, wording(diff), row_groups(diff), None)
    only = diff.old or diff.new
    return _Changed(anchor, diff, (), (), _timeline(only) if only else None)


def render(template: str, **values: object) -> str:
    """Fill the template of that name with `values`."""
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
    folder = resources.files(_PACKAGE)
    style = "\n".join((folder / "styles" / name).read_text(encoding="utf-8") for name in _SHEETS)
    script = (folder / "scripts" / "page.js").read_text(encoding="utf-8")
    environment.globals.update(style=Markup(style), style_digest=_digest(style))
    environment.globals.update(script=Markup(script), script_digest=_digest(script))
    environment.filters.update(plural=plural, number="{:,}".format, percent=_percent)
    return environment


def _digest(source: str) -> str:
    """Return the hash by which the page's policy allows `source`."""
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _legible(value: object) -> str:
    """Spell out the control characters of a value, but for tabs and line breaks."""
    if isinstance(value, Markup):  # What a macro gives, whose own values have been through here.
        return value
    lines = str(value).replace("\r\n", "\n").split("\n")
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in lines)


def _percent(share: float, decimals: int = 0) -> str:
    return f"{share:.{decimals}%}"
