"""How cassettes changed: behaviour first, then the causes, then answers and tokens."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from replay._cassette.cassette import Account
from replay._diff.causes import Cause, changed_text
from replay._diff.compare import CassetteDiff, Comparison
from replay._diff.values import Steady
from replay._reports.terminal import Line, plain_lines, styled_line
from replay._text import plural, printable

T = TypeVar("T")

MOST_FINDINGS = 20
MOST_CAUSES = 30
MOST_LINES = 8
_MOST_ANSWERS = 3


def diff_lines(diffs: Sequence[CassetteDiff]) -> list[str]:
    return plain_lines(styled_diff_lines(diffs))


def styled_diff_lines(diffs: Sequence[CassetteDiff]) -> Iterator[Line]:
    changed = [each for each in diffs if each.behaviour_changed]
    yield styled_line((verdict(diffs), "bad" if changed else "good"))
    for each in changed:
        findings, more = first(each.comparison.behaviour, MOST_FINDINGS)
        yield from (styled_line(), styled_line((each.name, "strong")))
        yield from (styled_line("  ", (str(finding), "notice")) for finding in findings)
        yield from [styled_line(f"  and {more:,} more")] if more else []
    if new := [each for each in diffs if each.status == "new"]:
        yield from (styled_line(), styled_line(("New", "strong")))
        yield from (styled_line(f"  {each.name}") for each in new)
    yield from _causes(diffs)
    if worded := [(each, details) for each in diffs if (details := wording(each))]:
        yield from (styled_line(), styled_line(("Answers and tokens", "strong")))
        for each, details in worded:
            yield styled_line(f"  {each.name}")
            yield from (_signed("    ", text) for text in details)


def _causes(diffs: Sequence[CassetteDiff]) -> Iterator[Line]:
    causes, more = first(shared_causes(diffs), MOST_CAUSES)
    is_placed = causes_need_a_place(diffs)
    if causes:
        yield from (
            styled_line(),
            styled_line(("Cause" if len(causes) == 1 else "Causes", "strong")),
        )
    for cause, names in causes:
        yield styled_line(
            f"  {cause.title}", (f" ({_location(names)})" if is_placed else "", "faint")
        )
        yield from (_signed("    ", text) for text in cause.shown(MOST_LINES))
    if more:
        yield styled_line(f"  and {more:,} more")


def _signed(indent: str, text: str) -> Line:
    return styled_line(
        indent, (text, "bad" if text[0] == "-" else "good" if text[0] == "+" else "faint")
    )


def verdict(diffs: Sequence[CassetteDiff]) -> str:
    changed = sum(each.behaviour_changed for each in diffs)
    new = sum(each.status == "new" for each in diffs)
    differing = plural(
        sum(each.status not in ("same", "new") for each in diffs), "changed cassette"
    )
    if all(each.status in ("same", "new") for each in diffs):
        return f"{plural(new, 'new cassette')}, and no other change." if new else "No change."
    if len(diffs) == 1:
        return "Behaviour changed." if changed else "No change of behaviour."
    if changed:
        return f"Behaviour changed in {changed:,} of {differing}."
    return f"No change of behaviour in {differing}."


def shared_causes(diffs: Sequence[CassetteDiff]) -> list[tuple[Cause, list[str]]]:
    """Each cause once, with the cassettes that have it, the most widely shared first."""
    found: dict[Cause, list[tuple[str, int | None]]] = {}
    for each in diffs:
        for cause in each.comparison.causes:
            found.setdefault(cause, []).append((each.name, cause.line))
    shared = []
    for cause, places in found.items():
        is_one_line = len({number for _, number in places}) == 1
        shared.append((cause if is_one_line else replace(cause, line=None), [n for n, _ in places]))
    return sorted(shared, key=lambda item: -len(item[1]))


def causes_need_a_place(diffs: Sequence[CassetteDiff]) -> bool:
    """Not when there is one cassette, and the rest of the report names it."""
    return len(diffs) > 1 or not any(each.behaviour_changed or wording(each) for each in diffs)


def _location(names: Sequence[str]) -> str:
    return f"in {names[0] if len(names) == 1 else plural(len(names), 'cassette')}"


def wording(each: CassetteDiff) -> list[str]:
    """The lines of the answers that changed, signed, and then the tokens."""
    if each.status == "same" or not (each.old and each.new):
        return []
    answers = each.comparison.answers
    more = max(len(answers) - _MOST_ANSWERS, 0)
    details = [f"{plural(more, 'earlier answer')} changed too"] if more else []
    for old, new in answers[more:]:
        hunks, hidden = first(list(changed_text(old, new, Steady())), _MOST_ANSWERS)
        details += [text for hunk in hunks for text in hunk.shown(MOST_LINES)]
        details += [f"and {plural(hidden, 'more change')} in this answer"] if hidden else []
    if each.old.usage != each.new.usage:
        details.append(f"tokens: {tokens(each.old, each.new)}")
    if not details and each.comparison == Comparison():
        details.append("the same answer and tokens; only other traffic differs")
    return details


def tokens(old: Account, new: Account) -> str:
    a, b = old.usage, new.usage
    sent = f"{a.input_tokens:,} -> {b.input_tokens:,} in"
    return f"{sent}, {a.output_tokens:,} -> {b.output_tokens:,} out"


def first(items: Sequence[T], most: int) -> tuple[Sequence[T], int]:
    """The first few, and how many that leaves out."""
    return items[:most], max(len(items) - most, 0)


# A diff for a pull request comment.
#
# All recorded text is in code, since only there does GitHub leave markup, links, emoji and
# @mentions alone.


# GitHub refuses a comment of more than 65,536 characters.
_LONGEST = 60_000


def markdown_comment(diffs: Sequence[CassetteDiff]) -> str:
    kept, size = [], 0
    for block in _blocks(diffs):
        if (size := size + len(block) + 2) > _LONGEST:
            kept.append("The rest is too long for a comment. `replay diff` shows it.")
            break
        kept.append(block)
    return "\n\n".join(kept) + "\n"


def _blocks(diffs: Sequence[CassetteDiff]) -> Iterator[str]:
    yield f"### {verdict(diffs).rstrip('.')}"
    for each in diffs:
        findings, more = first(each.comparison.behaviour, MOST_FINDINGS)
        if findings:
            items = [finding.words.format(*map(_code, finding.quoted)) for finding in findings]
            items += [f"and {more:,} more"] if more else []
            yield f"{_code(each.name)}\n\n" + "\n".join(f"- {item}" for item in items)
    causes, more = first(shared_causes(diffs), MOST_CAUSES)
    is_placed = causes_need_a_place(diffs)
    for title, blocks in (
        ("New", [f"- {_code(each.name)}" for each in diffs if each.status == "new"]),
        ("Causes", [_cause(*cause, is_placed) for cause in causes]),
        ("", [f"and {more:,} more"] if more else []),
        ("Answers and tokens", list(_answers(diffs))),
    ):
        yield from [f"#### {title}"] if title and blocks else []
        yield from blocks


def _cause(cause: Cause, names: Sequence[str], is_placed: bool) -> str:
    where = f"in {_code(names[0])}" if len(names) == 1 else _location(names)
    title = _code(cause.title) + (f" ({where})" if is_placed else "")
    shown = cause.shown(MOST_LINES)
    return f"{title}\n\n{_fenced(shown)}" if shown else title


def _answers(diffs: Sequence[CassetteDiff]) -> Iterator[str]:
    for each in diffs:
        if details := wording(each):
            yield f"{_code(each.name)}\n\n{_fenced(details)}"


def _code(text: str) -> str:
    text = printable(text) or " "
    ticks = _ticks(text, 1)
    # A space on each side is taken away again, and parts the text's backticks from ours.
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _fenced(lines: Sequence[str]) -> str:
    text = "\n".join(map(printable, lines))
    ticks = _ticks(text, 3)
    return f"{ticks}diff\n{text}\n{ticks}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
