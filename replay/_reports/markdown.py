"""A diff for a pull request comment.

All recorded text is in code, since only there does GitHub leave markup, links, emoji and
@mentions alone.
"""

import re
from collections.abc import Iterator, Sequence

from replay._reports import changes
from replay._reports.changes import CassetteDiff
from replay._trace.diff import Cause
from replay._trace.phrases import printable

# GitHub refuses a comment of more than 65,536 characters.
_LONGEST = 60_000


def comment(diffs: Sequence[CassetteDiff]) -> str:
    kept, size = [], 0
    for block in _blocks(diffs):
        if (size := size + len(block) + 2) > _LONGEST:
            kept.append("The rest is too long for a comment. `replay diff` shows it.")
            break
        kept.append(block)
    return "\n\n".join(kept) + "\n"


def _blocks(diffs: Sequence[CassetteDiff]) -> Iterator[str]:
    yield f"### {changes.verdict(diffs).rstrip('.')}"
    for each in diffs:
        findings, more = changes.first(each.comparison.behaviour, changes.MOST_FINDINGS)
        if findings:
            items = [finding.words.format(*map(_code, finding.quoted)) for finding in findings]
            items += [f"and {more:,} more"] if more else []
            yield f"{_code(each.name)}\n\n" + "\n".join(f"- {item}" for item in items)
    causes, more = changes.first(changes.shared_causes(diffs), changes.MOST_CAUSES)
    is_placed = changes.causes_need_a_place(diffs)
    for title, blocks in (
        ("New", [f"- {_code(each.name)}" for each in diffs if each.status == "new"]),
        ("Causes", [_cause(*cause, is_placed) for cause in causes]),
        ("", [f"and {more:,} more"] if more else []),
        ("Answers and tokens", list(_answers(diffs))),
    ):
        yield from [f"#### {title}"] if title and blocks else []
        yield from blocks


def _cause(cause: Cause, names: Sequence[str], is_placed: bool) -> str:
    where = f"in {_code(names[0])}" if len(names) == 1 else changes.where(names)
    title = _code(cause.title) + (f" ({where})" if is_placed else "")
    shown = cause.shown(changes.MOST_LINES)
    return f"{title}\n\n{_fenced(shown)}" if shown else title


def _answers(diffs: Sequence[CassetteDiff]) -> Iterator[str]:
    for each in diffs:
        if details := changes.wording(each):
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
