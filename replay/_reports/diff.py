"""A diff as terminal lines or Markdown: behaviour first, then causes, then answers and tokens."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from replay._cassette.cassette import CassetteView
from replay._diff.causes import Cause, changed_text
from replay._diff.compare import CassetteDiff, Comparison
from replay._matching.normalize import Rules
from replay._reports.terminal import Line, plain_lines, styled_line
from replay._text import plural, printable

T = TypeVar("T")

MOST_FINDINGS = 20
MOST_CAUSES = 30
MOST_LINES = 8
_MOST_ANSWERS = 3
# GitHub refuses a comment of more than 65,536 characters.
_LONGEST = 60_000


def diff_lines(diffs: Sequence[CassetteDiff]) -> list[str]:
    """Return the report as plain lines."""
    return plain_lines(styled_diff_lines(diffs))


def styled_diff_lines(diffs: Sequence[CassetteDiff]) -> Iterator[Line]:
    """Yield the report as lines for a terminal."""
    changed = [diff for diff in diffs if diff.behaviour_changed]
    yield styled_line((verdict(diffs), "bad" if changed else "good"))
    for diff in changed:
        findings, more = first(diff.comparison.behaviour, MOST_FINDINGS)
        yield from _heading(diff.name)
        yield from (styled_line("  ", (str(finding), "notice")) for finding in findings)
        if more:
            yield styled_line(f"  and {more:,} more")
    if new := [diff for diff in diffs if diff.status == "new"]:
        yield from _heading("New")
        yield from (styled_line(f"  {diff.name}") for diff in new)
    yield from _causes(diffs)
    if worded := [(diff, details) for diff in diffs if (details := wording(diff))]:
        yield from _heading("Answers and tokens")
        for diff, details in worded:
            yield styled_line(f"  {diff.name}")
            yield from map(_signed, details)


def verdict(diffs: Sequence[CassetteDiff]) -> str:
    """Return the sentence that opens the report."""
    changed = sum(diff.behaviour_changed for diff in diffs)
    new = sum(diff.status == "new" for diff in diffs)
    differing = plural(
        sum(diff.status not in ("same", "new") for diff in diffs), "changed cassette"
    )
    if all(diff.status in ("same", "new") for diff in diffs):
        if new:
            return f"{plural(new, 'new cassette')}, and no other change."
        return "No change."
    if len(diffs) == 1:
        return "Behaviour changed." if changed else "No change of behaviour."
    if changed:
        return f"Behaviour changed in {changed:,} of {differing}."
    return f"No change of behaviour in {differing}."


def shared_causes(diffs: Sequence[CassetteDiff]) -> list[tuple[Cause, list[str]]]:
    """Return each cause once, with the cassettes that have it, the most widely shared first."""
    found: dict[Cause, list[tuple[str, int | None]]] = {}
    for diff in diffs:
        for cause in diff.comparison.causes:
            found.setdefault(cause, []).append((diff.name, cause.line))
    shared = []
    for cause, places in found.items():
        if len({line for _, line in places}) > 1:
            cause = replace(cause, line=None)
        shared.append((cause, [name for name, _ in places]))
    return sorted(shared, key=lambda item: -len(item[1]))


def causes_need_a_place(diffs: Sequence[CassetteDiff]) -> bool:
    """Whether causes must name their cassettes: not if the report already names the only one."""
    return len(diffs) > 1 or not any(diff.behaviour_changed or wording(diff) for diff in diffs)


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
        details.append(f"tokens: {tokens(diff.old, diff.new)}")
    if not details and diff.comparison == Comparison():
        details.append("the same answer and tokens; only other traffic differs")
    return details


def tokens(old: CassetteView, new: CassetteView) -> str:
    """Return the old and new counts of tokens, as one line."""
    a, b = old.trace.usage, new.trace.usage
    sent = f"{a.input_tokens:,} -> {b.input_tokens:,} in"
    return f"{sent}, {a.output_tokens:,} -> {b.output_tokens:,} out"


def first(items: Sequence[T], most: int) -> tuple[Sequence[T], int]:
    """Return the first `most` items, and how many that leaves out."""
    return items[:most], max(len(items) - most, 0)


def markdown_comment(diffs: Sequence[CassetteDiff]) -> str:
    """Return the report as a comment for a pull request.

    All recorded text is set as code, since only there does GitHub leave markup, links, emoji and
    @mentions alone.
    """
    kept = []
    size = 0
    for block in _blocks(diffs):
        size += len(block) + 2
        if size > _LONGEST:
            kept.append("The rest is too long for a comment. `replay diff` shows it.")
            break
        kept.append(block)
    return "\n\n".join(kept) + "\n"


def _causes(diffs: Sequence[CassetteDiff]) -> Iterator[Line]:
    causes, more = first(shared_causes(diffs), MOST_CAUSES)
    is_placed = causes_need_a_place(diffs)
    if causes:
        yield from _heading("Cause" if len(causes) == 1 else "Causes")
    for cause, names in causes:
        where = f" ({_location(names)})" if is_placed else ""
        yield styled_line(f"  {cause.title}", (where, "faint"))
        yield from map(_signed, cause.shown(MOST_LINES))
    if more:
        yield styled_line(f"  and {more:,} more")


def _heading(title: str) -> Iterator[Line]:
    yield styled_line()
    yield styled_line((title, "strong"))


def _signed(text: str) -> Line:
    if text.startswith("-"):
        return styled_line("    ", (text, "bad"))
    if text.startswith("+"):
        return styled_line("    ", (text, "good"))
    return styled_line("    ", (text, "faint"))


def _location(names: Sequence[str]) -> str:
    if len(names) == 1:
        return f"in {names[0]}"
    return f"in {plural(len(names), 'cassette')}"


def _blocks(diffs: Sequence[CassetteDiff]) -> Iterator[str]:
    yield f"### {verdict(diffs).rstrip('.')}"
    for diff in diffs:
        findings, more = first(diff.comparison.behaviour, MOST_FINDINGS)
        if findings:
            items = [finding.words.format(*map(_code, finding.quoted)) for finding in findings]
            if more:
                items.append(f"and {more:,} more")
            yield f"{_code(diff.name)}\n\n" + "\n".join(f"- {item}" for item in items)
    causes, more = first(shared_causes(diffs), MOST_CAUSES)
    is_placed = causes_need_a_place(diffs)
    cause_blocks = [_cause(*cause, is_placed) for cause in causes]
    if more:
        cause_blocks.append(f"and {more:,} more")
    for title, blocks in (
        ("New", [f"- {_code(diff.name)}" for diff in diffs if diff.status == "new"]),
        ("Causes", cause_blocks),
        ("Answers and tokens", list(_answers(diffs))),
    ):
        if blocks:
            yield f"#### {title}"
        yield from blocks


def _cause(cause: Cause, names: Sequence[str], is_placed: bool) -> str:
    block = _code(cause.title)
    if is_placed:
        block += f" ({_location([_code(name) for name in names])})"
    if lines := cause.shown(MOST_LINES):
        block += f"\n\n{_fenced(lines)}"
    return block


def _answers(diffs: Sequence[CassetteDiff]) -> Iterator[str]:
    for diff in diffs:
        if details := wording(diff):
            yield f"{_code(diff.name)}\n\n{_fenced(details)}"


def _code(text: str) -> str:
    text = printable(text) or " "
    ticks = _ticks(text, 1)
    # A space on diff side is taken away again, and parts the text's backticks from ours.
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _fenced(lines: Sequence[str]) -> str:
    text = "\n".join(map(printable, lines))
    ticks = _ticks(text, 3)
    return f"{ticks}diff\n{text}\n{ticks}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
