"""A diff as a comment for a pull request: what a reviewer must see first, and the rest folded.

All recorded text is set as code, since only there does GitHub leave markup, links, emoji and
@mentions alone.
"""

import re
from collections.abc import Iterator, Sequence

from replay._cassette.last_run import SuiteStatus
from replay._diff.behaviour import Finding
from replay._diff.causes import Cause
from replay._diff.compare import CassetteDiff
from replay._diff.grouping import SharedFinding, group_causes, group_findings
from replay._reports import diff as words
from replay._reports.diff import MOST_EXAMPLES, MOST_FINDINGS, first
from replay._text import plural, printable

# GitHub refuses a comment of more than 65,536 characters.
_LONGEST = 60_000
_TOO_LONG = "The rest is too long for a comment. `replay diff --json` shows it."
_MOST_TESTS = 15
_MOST_MESSAGE_LINES = 12
# A longer line is cut to the place where it changed, and stands whole in the fold.
_WIDEST = 2000
# A fold's fences are this long at most, so that the comment can end between two of them.
_FENCE_SIZE = 10_000


def markdown_comment(diffs: Sequence[CassetteDiff], status: SuiteStatus | None = None) -> str:
    """Return the report. `status` is `None` where no suite's tests bear on the comparison."""
    findings, folded_findings = _findings(diffs)
    causes, folded_causes = _causes(diffs)
    blocks = [*_opening(diffs, status), *findings]
    if new := [diff.name for diff in diffs if diff.status == "new"]:
        blocks += ["#### New", _bullets(list(map(_code, new)), MOST_EXAMPLES)]
    if causes:
        blocks += ["#### Causes", *causes]
    is_crowded = len(causes) > 1 or bool(folded_causes)
    if answers := words.answer_lines(diffs, is_crowded=is_crowded):
        blocks += ["#### Answers and tokens", fenced([text for _, text in answers])]
    folds = [
        ("Every changed line", folded_causes),
        ("Every finding", folded_findings),
        ("Every failed test", _folded_tests(status)),
    ]
    return "\n\n".join(_within_limit(blocks, folds)) + "\n"


def _within_limit(blocks: list[str], folds: list[tuple[str, list[str]]]) -> Iterator[str]:
    room = _LONGEST
    for title, inside in [("", blocks), *folds]:
        kept = []
        for block in inside:
            room -= len(block) + 2
            if room >= 0:
                kept.append(block)
        if title and kept:
            kept = [f"<details><summary>{title}</summary>", *kept, "</details>"]
        yield from kept
    if room < 0:
        yield _TOO_LONG


def _opening(diffs: Sequence[CassetteDiff], status: SuiteStatus | None) -> Iterator[str]:
    verdict = words.verdict(diffs).rstrip(".")
    if status is None:
        yield f"### {verdict}"
    elif status.failed:
        yield from _failures(status)
        yield words.verdict_beside_failures(diffs)
    elif status.doubt:
        doubt = status.doubt.format(*map(_code, status.quoted))
        if status.unchecked:
            doubt += f" (not {_code(status.unchecked[0])}, for one)"
        yield f"### The tests may be failing: {doubt}"
        yield f"Run `pytest` first. {words.verdict_beside_failures(diffs)}"
    else:
        yield f"### {verdict}; {plural(status.passed, 'case')} passed"


def _failures(status: SuiteStatus) -> Iterator[str]:
    yield f"### {words.failure_verdict(status)}"
    yield _bullets(_test_items(status), _MOST_TESTS)
    if stale := [failed for failed in status.failed if failed.is_stale]:
        yield (
            "A stale cassette no longer matches the agent, so what the agent does now is not "
            "known. To find out, run `pytest --replay-record=changed` and commit the cassettes. "
            "The first of them says:"
        )
        lines, more = first(stale[0].message.split("\n"), _MOST_MESSAGE_LINES)
        if more:
            lines = [*lines, "..."]
        yield fenced(lines, "text")


def _test_items(status: SuiteStatus) -> list[str]:
    """The tests that failed for another cause come first, since re-recording will not mend them."""
    other = [_code(failed.test) for failed in status.failed if not failed.is_stale]
    stale = [f"{_code(failed.test)} (stale)" for failed in status.failed if failed.is_stale]
    return [*other, *stale]


def _folded_tests(status: SuiteStatus | None) -> list[str]:
    if status is None or len(status.failed) <= _MOST_TESTS:
        return []
    return [f"- {item}" for item in _test_items(status)]


def _findings(diffs: Sequence[CassetteDiff]) -> tuple[list[str], list[str]]:
    """Return the blocks to show, and those to fold if the first leave anything out."""
    shared, single = group_findings(diffs)
    lists = [(_shared_title(group), _examples(group), MOST_EXAMPLES) for group in shared]
    lists += [(_code(name), list(map(_finding, own)), MOST_FINDINGS) for name, own in single]
    shown = []
    folded = []
    for number, (title, items, most) in enumerate(lists):
        if number < MOST_FINDINGS:
            shown.append(f"{title}\n\n{_bullets(items, most)}")
        if number >= MOST_FINDINGS or len(items) > most:
            folded.append(f"{title}\n\n{_bullets(items, len(items))}")
    if len(lists) > MOST_FINDINGS:
        shown.append(f"and {len(lists) - MOST_FINDINGS:,} more, folded below")
    return shown, folded


def _shared_title(group: SharedFinding) -> str:
    return f"{_finding(group.title)} ({words.count_cassettes(group)})"


def _examples(group: SharedFinding) -> list[str]:
    if all(finding == group.title for _, finding in group.cases):
        return [_code(name) for name, _ in group.cases]
    return [f"{_code(name)}: {_finding(finding)}" for name, finding in group.cases]


def _finding(finding: Finding) -> str:
    return finding.words.format(*map(_code, finding.quoted))


def _causes(diffs: Sequence[CassetteDiff]) -> tuple[list[str], list[str]]:
    """Return the blocks to show, and fences that hold whole each cause that those cut short."""
    groups = group_causes(diffs)
    fitted = words.fit_causes(groups, diffs, frame=3)
    is_placed = words.causes_need_a_place(diffs)
    shown = []
    whole = set()
    for group, most in fitted:
        cause = group.causes[0]
        title = _code(group.title)
        if is_placed:
            title += f" ({words.location(group, _code(group.names[0]))})"
        lines = cause.shown(most)
        if _can_stand_whole(cause, most):
            lines = _every_line(cause)
            whole.add(cause)
        shown.append("\n".join([title, fenced(lines)]) if lines else title)
    if more := len(groups) - len(fitted):
        shown[-1] += f"\nand {more:,} more, folded below"
    folded = []
    for index, group in enumerate(groups):
        causes = group.causes
        if causes[0].kind == "result":  # The backend's data is no part of the edit under review.
            if index >= len(fitted):
                folded += [f"@@ {group.title} @@", *causes[0].shown(words.MOST_LINES)]
            continue
        for cause in (cause for cause in causes if cause not in whole):
            folded += [f"@@ {cause.title} @@", *_every_line(cause)]
    return shown, list(_fences(folded))


def _can_stand_whole(cause: Cause, most: int) -> bool:
    """A change of white space alone is seen only in the quotation marks of an excerpt."""
    lines = (*cause.removed, *cause.added)
    if cause.kind == "result" or max(map(len, lines), default=0) > _WIDEST:
        return False
    is_spacing = " ".join(cause.removed).split() == " ".join(cause.added).split()
    return max(len(cause.removed), len(cause.added)) <= most and not (lines and is_spacing)


def _every_line(cause: Cause) -> list[str]:
    return [*(f"- {line}" for line in cause.removed), *(f"+ {line}" for line in cause.added)]


def _bullets(items: Sequence[str], most: int) -> str:
    shown, more = first(items, most)
    if more:
        shown = [*shown, f"and {more:,} more"]
    return "\n".join(f"- {item}" for item in shown)


def _code(text: str) -> str:
    text = printable(text) or " "
    ticks = _ticks(text, 1)
    if "`" in text:  # A space on each side is taken away again, and parts its backticks from ours.
        return f"{ticks} {text} {ticks}"
    return f"`{text}`"


def _fences(lines: Sequence[str]) -> Iterator[str]:
    start = 0
    size = 0
    for end, line in enumerate(lines, 1):
        size += len(line)
        if size > _FENCE_SIZE or end == len(lines):
            yield fenced(lines[start:end])
            start = end
            size = 0


def fenced(lines: Sequence[str], language: str = "diff") -> str:
    """Return the lines as a block of code, whose fence none of them can close."""
    text = "\n".join(map(printable, lines))
    ticks = _ticks(text, 3)
    return f"{ticks}{language}\n{text}\n{ticks}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
