"""A diff as terminal lines: failed tests, then behaviour, its causes, and answers and tokens.

Markdown is in `markdown.py`, which shares the sentences and the limits that are here.
"""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from replay._cassette.last_run import SuiteStatus
from replay._diff.causes import changed_text
from replay._diff.compare import CassetteDiff, Comparison
from replay._diff.grouping import CauseGroup, SharedFinding, group_causes, group_findings
from replay._matching.normalize import Rules
from replay._reports.terminal import Line, plain_lines, styled_line
from replay._text import Change, plural

T = TypeVar("T")

MOST_FINDINGS = 20
MOST_EXAMPLES = 3
MOST_LINES = 8
_MOST_ANSWERS = 3
# The lines that causes and answers may take. Where no behaviour changed, the report must stay under
# 25 lines with its headings, and with pytest's own lines around it.
_CAUSE_LINES = 40
_ANSWER_LINES = 20
_QUIET_CAUSE_LINES = 9
_QUIET_ANSWER_LINES = 6


_IN_FULL = "replay diff --markdown"


def diff_lines(diffs: Sequence[CassetteDiff], in_full: str = _IN_FULL) -> list[str]:
    """Return the report as plain lines. `in_full` is the command that shows what is cut short."""
    return plain_lines(styled_diff_lines(diffs, in_full=in_full))


def styled_diff_lines(
    diffs: Sequence[CassetteDiff], status: SuiteStatus | None = None, in_full: str = _IN_FULL
) -> Iterator[Line]:
    """Yield the report as lines for a terminal."""
    changed = any(diff.behaviour_changed for diff in diffs)
    if status and status.failed:
        yield styled_line((f"{failure_verdict(status)}.", "bad"))
        yield from _listed([failed.test for failed in status.failed], 2 * MOST_EXAMPLES)
        yield styled_line()
        yield styled_line(verdict_beside_failures(diffs))
    else:
        yield styled_line((verdict(diffs), "bad" if changed else "good"))
    yield from _findings(diffs, in_full)
    if new := [diff.name for diff in diffs if diff.status == "new"]:
        yield from _heading("New")
        yield from _listed(new, MOST_EXAMPLES)
    causes = list(_causes(diffs, in_full))
    yield from causes
    if answers := answer_lines(diffs, is_crowded=len(causes) > _QUIET_CAUSE_LINES):
        yield from _heading("Answers and tokens")
        for depth, text in answers:
            yield _signed(text) if depth else styled_line(f"  {text}")


def verdict(diffs: Sequence[CassetteDiff]) -> str:
    """Return the sentence that opens the report."""
    changed = sum(diff.behaviour_changed for diff in diffs)
    new = sum(diff.status == "new" for diff in diffs)
    differing = plural(_count_changed(diffs), "changed cassette")
    if not _count_changed(diffs):
        if new:
            return f"{plural(new, 'new cassette')}, and no other change."
        return "No change."
    if len(diffs) == 1:
        return "Behaviour changed." if changed else "No change of behaviour."
    if changed:
        return f"Behaviour changed in {changed:,} of {differing}."
    return f"No change of behaviour in {differing}."


def failure_verdict(status: SuiteStatus) -> str:
    """Return the words that open the report when tests fail."""
    words = f"{plural(len(status.failed), 'test')} failed"
    stale = sum(failed.is_stale for failed in status.failed)
    if stale == 1:
        return f"{words}, 1 with a stale cassette"
    if stale:
        return f"{words}, {stale:,} with stale cassettes"
    return words


def verdict_beside_failures(diffs: Sequence[CassetteDiff]) -> str:
    """Return the verdict on the cassettes, in words that do not speak for the failed tests."""
    if any(diff.behaviour_changed for diff in diffs):
        return verdict(diffs)
    if count := _count_changed(diffs):
        return f"A failed test saves nothing. {plural(count, 'cassette')} changed in wording only."
    return "A failed test saves nothing, and no cassette was re-recorded."


def causes_need_a_place(diffs: Sequence[CassetteDiff]) -> bool:
    """Whether causes must name their cassettes: not if the report already names the only one."""
    return len(diffs) > 1 or not any(diff.behaviour_changed or wording(diff) for diff in diffs)


def fit_causes(
    groups: Sequence[CauseGroup], diffs: Sequence[CassetteDiff], frame: int = 0
) -> list[tuple[CauseGroup, int]]:
    """Return the first groups that fit, each with how many lines of each sign it may show.

    `frame` is the number of lines that a report puts around each.
    """
    room = _QUIET_CAUSE_LINES + frame
    if any(diff.behaviour_changed for diff in diffs):
        room = _CAUSE_LINES
    fitted = []
    for group in groups:
        for most in range(MOST_LINES, 0, -1):
            if (size := frame + 1 + len(group.causes[0].shown(most))) <= room:
                fitted.append((group, most))
                room -= size
                break
        else:
            break
    return fitted


def location(group: CauseGroup, name: str) -> str:
    """Say where a cause is. `name` is its first cassette's, as the report writes names."""
    if len(group.names) == 1:
        return f"in {name}"
    where = f"in {plural(len(group.names), 'cassette')}"
    if len(group.causes) > 1:
        where += f"; one of {len(group.causes):,} changes"
    return where


def count_cassettes(finding: SharedFinding) -> str:
    """Say in how many cassettes a shared finding is."""
    return f"in {plural(len({name for name, _ in finding.cases}), 'cassette')}"


def answer_lines(diffs: Sequence[CassetteDiff], *, is_crowded: bool) -> list[tuple[int, str]]:
    """Return each cassette's answers and tokens, or if those are many, totals and an example.

    Each line comes with its depth: 0 for a heading, and 1 for a signed line or a remark. A
    report that `is_crowded` with causes goes without the example.
    """
    worded = [(diff, details) for diff in diffs if (details := wording(diff))]
    lines = []
    for diff, details in worded:
        lines += [(0, diff.name), *((1, text) for text in details)]
    budget = _ANSWER_LINES
    if not any(diff.behaviour_changed for diff in diffs):
        budget = _QUIET_ANSWER_LINES
    if len(lines) <= budget:
        return lines
    lines = [(0, f"tokens: {_tokens([diff for diff, _ in worded])}")]
    if reworded := [diff for diff, _ in worded if diff.comparison.answers]:
        example = reworded[0]
        count = plural(len(reworded), "cassette")
        lines.append((0, f"answers changed in {count}, as in {example.name}"))
        if is_crowded:
            return lines
        for hunk in changed_text(*example.comparison.answers[-1], Rules())[:1]:
            opening = Change(hunk.line, hunk.removed[:1], hunk.added[:1])
            lines += [(1, text) for text in opening.shown(1)]
    return lines


def wording(diff: CassetteDiff) -> list[str]:
    """Return the signed lines of the answers that changed, and then the change in tokens."""
    if diff.status == "same" or not (diff.old and diff.new):
        return []
    answers = diff.comparison.answers
    more = max(len(answers) - _MOST_ANSWERS, 0)
    details = []
    if more:
        details.append(f"{plural(more, 'earlier answer')} changed too")
    for old, new in answers[more:]:
        hunks, hidden = first(changed_text(old, new, Rules()), _MOST_ANSWERS)
        details += [text for hunk in hunks for text in hunk.shown(MOST_LINES)]
        if hidden:
            details.append(f"and {plural(hidden, 'more change')} in this answer")
    if diff.old.trace.usage != diff.new.trace.usage:
        details.append(f"tokens: {_tokens([diff])}")
    if not details and diff.comparison == Comparison():
        details.append("the same answer and tokens; only other traffic differs")
    return details


def first(items: Sequence[T], most: int) -> tuple[Sequence[T], int]:
    """Return the first `most` items, and how many that leaves out."""
    return items[:most], max(len(items) - most, 0)


def _count_changed(diffs: Sequence[CassetteDiff]) -> int:
    return sum(diff.status not in ("same", "new") for diff in diffs)


def _tokens(diffs: Sequence[CassetteDiff]) -> str:
    """Return the old and new counts of tokens, summed, as one line."""
    old = [diff.old.trace.usage for diff in diffs if diff.old]
    new = [diff.new.trace.usage for diff in diffs if diff.new]
    sent = (f"{sum(usage.input_tokens for usage in side):,}" for side in (old, new))
    received = (f"{sum(usage.output_tokens for usage in side):,}" for side in (old, new))
    return f"{' -> '.join(sent)} in, {' -> '.join(received)} out"


def _findings(diffs: Sequence[CassetteDiff], in_full: str) -> Iterator[Line]:
    shared, single = group_findings(diffs)
    for group in shared[:MOST_FINDINGS]:
        yield styled_line()
        yield styled_line((str(group.title), "notice"), (f" ({count_cassettes(group)})", "faint"))
        examples = [
            name if finding == group.title else f"{name}: {finding}"
            for name, finding in group.cases
        ]
        yield from _listed(examples, MOST_EXAMPLES)
    for name, own in single[:MOST_FINDINGS]:
        findings, more = first(own, MOST_FINDINGS)
        yield from _heading(name)
        yield from (styled_line("  ", (str(finding), "notice")) for finding in findings)
        if more:
            yield styled_line(f"  and {more:,} more")
    left_out = len(shared[MOST_FINDINGS:]) + sum(len(own) for _, own in single[MOST_FINDINGS:])
    if left_out:
        yield styled_line()
        yield styled_line(f"and {plural(left_out, 'more finding')}: see {in_full}")


def _causes(diffs: Sequence[CassetteDiff], in_full: str) -> Iterator[Line]:
    groups = group_causes(diffs)
    if not groups:
        return
    yield from _heading("Cause" if len(groups) == 1 else "Causes")
    fitted = fit_causes(groups, diffs)
    is_placed = causes_need_a_place(diffs)
    is_cut = False
    for group, most in fitted:
        cause = group.causes[0]
        where = f" ({location(group, group.names[0])})" if is_placed else ""
        yield styled_line(f"  {group.title}", (where, "faint"))
        yield from map(_signed, cause.shown(most))
        is_cut |= max(len(cause.removed), len(cause.added)) > most
    if more := len(groups) - len(fitted):
        yield styled_line(f"  and {more:,} more: see {in_full}")
    elif is_cut:
        yield styled_line(f"  for every line, see {in_full}")


def _listed(texts: Sequence[str], most: int) -> Iterator[Line]:
    shown, more = first(texts, most)
    yield from (styled_line(f"  {text}") for text in shown)
    if more:
        yield styled_line((f"  and {more:,} more", "faint"))


def _heading(title: str) -> Iterator[Line]:
    yield styled_line()
    yield styled_line((title, "strong"))


def _signed(text: str) -> Line:
    if text.startswith("-"):
        return styled_line("    ", (text, "bad"))
    if text.startswith("+"):
        return styled_line("    ", (text, "good"))
    return styled_line("    ", (text, "faint"))
