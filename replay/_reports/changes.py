"""How cassettes changed: behaviour first, then the causes, then answers and tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

from replay._cassette.cassette import Cassette
from replay._cassette.sameness import same_traffic
from replay._playback.settings import Settings
from replay._reports.account import Account, account_of, redactor_for
from replay._reports.steadying import Steadying
from replay._reports.styled import Line, line, plain
from replay._trace import diff
from replay._trace.diff import Cause, Comparison, Finding, Side, Steady
from replay._trace.diff.causes import changed_text
from replay._trace.phrases import plural

T = TypeVar("T")

# "wording" is any change that is not one of behaviour.
Status = Literal["same", "wording", "behaviour", "new", "removed"]

MOST_FINDINGS = 20
MOST_CAUSES = 30
MOST_LINES = 8
_MOST_ANSWERS = 3
_REMOVED = Comparison((Finding("cassette_removed", "the cassette was removed"),))
_UNREADABLE = Finding(
    "unreadable", "the model's traffic changed, in a format whose tool calls cannot be read"
)


@dataclass(frozen=True, slots=True)
class CassetteDiff:
    name: str
    status: Status
    old: Account | None
    new: Account | None
    comparison: Comparison = field(default_factory=Comparison)

    @property
    def behaviour_changed(self) -> bool:
        return bool(self.comparison.behaviour)


def compare(
    name: str, old: Cassette | None, new: Cassette | None, settings: Settings
) -> CassetteDiff:
    before, after = _accounts(old, new, settings)
    if before is None:
        return CassetteDiff(name, "new" if after else "same", None, after)
    if after is None:
        return CassetteDiff(name, "removed", before, None, _REMOVED)
    steadying = Steadying(settings)
    comparison = diff.compare(
        Side(before.steps, list(map(steadying.sent, before.requests))),
        Side(after.steps, list(map(steadying.sent, after.requests))),
        steadying.for_model((*before.interactions, *after.interactions)),
    )
    if not same_traffic(before.unreadable, after.unreadable):
        comparison = replace(comparison, behaviour=(*comparison.behaviour, _UNREADABLE))
    status: Status = "behaviour" if comparison.behaviour else "wording"
    if comparison == Comparison() and same_traffic(before.interactions, after.interactions):
        status = "same"
    return CassetteDiff(name, status, before, after, comparison)


def _accounts(
    old: Cassette | None, new: Cassette | None, settings: Settings
) -> tuple[Account | None, Account | None]:
    """Both are read alike, or the way of reading would show as a change."""
    redactor = redactor_for(settings)
    if old and new:
        redactor.learn(new.interactions)
    tools = [tool for cassette in (old, new) if cassette for tool in cassette.output_tools]
    before, after = (account_of(c, settings, redactor, tools) if c else None for c in (old, new))
    return before, after


def lines(diffs: Sequence[CassetteDiff]) -> list[str]:
    return plain(styled_lines(diffs))


def styled_lines(diffs: Sequence[CassetteDiff]) -> Iterator[Line]:
    changed = [each for each in diffs if each.behaviour_changed]
    yield line((verdict(diffs), "bad" if changed else "good"))
    for each in changed:
        findings, more = first(each.comparison.behaviour, MOST_FINDINGS)
        yield from (line(), line((each.name, "strong")))
        yield from (line("  ", (str(finding), "notice")) for finding in findings)
        yield from [line(f"  and {more:,} more")] if more else []
    if new := [each for each in diffs if each.status == "new"]:
        yield from (line(), line(("New", "strong")))
        yield from (line(f"  {each.name}") for each in new)
    yield from _causes(diffs)
    if worded := [(each, details) for each in diffs if (details := wording(each))]:
        yield from (line(), line(("Answers and tokens", "strong")))
        for each, details in worded:
            yield line(f"  {each.name}")
            yield from (_signed("    ", text) for text in details)


def _causes(diffs: Sequence[CassetteDiff]) -> Iterator[Line]:
    causes, more = first(shared_causes(diffs), MOST_CAUSES)
    is_placed = causes_need_a_place(diffs)
    if causes:
        yield from (line(), line(("Cause" if len(causes) == 1 else "Causes", "strong")))
    for cause, names in causes:
        yield line(f"  {cause.title}", (f" ({where(names)})" if is_placed else "", "faint"))
        yield from (_signed("    ", text) for text in cause.shown(MOST_LINES))
    if more:
        yield line(f"  and {more:,} more")


def _signed(indent: str, text: str) -> Line:
    return line(indent, (text, "bad" if text[0] == "-" else "good" if text[0] == "+" else "faint"))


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


def where(names: Sequence[str]) -> str:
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
