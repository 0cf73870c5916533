"""Which moments a diff's findings are about. What counts as behaviour is never decided here."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from replay._reports.timeline import Moment
from replay._trace.diff.findings import Finding, Kind
from replay._trace.diff.user_turns import Turn, changed_endings, turns_of
from replay._trace.reading import Step

_WORDS: dict[Kind, str] = {
    "call_added": "added",
    "call_dropped": "dropped",
    "arguments_changed": "other arguments",
    "order_changed": "reordered",
    "turn_changed": "in another turn",
    "now_parallel": "regrouped",
    "no_longer_parallel": "regrouped",
    "write_gained": "added",
    "write_lost": "dropped",
    "write_changed": "other content",
    "answer_gained": "added",
    "answer_lost": "dropped",
}
# What is so marked has nothing like it at the same place in the other trace.
PARTNERLESS = frozenset({"added", "dropped", "reordered", "in another turn"})


class Marks:
    def __init__(self, findings: Sequence[Finding], old: Sequence[Step], new: Sequence[Step]):
        self._kinds = {id(it): each.kind for each in findings for it in each.about}
        for turn, kind in _endings(*turns_of(old, new)):
            self._kinds.update((id(step), kind) for step in turn.steps)

    def of(self, moment: Moment) -> str | None:
        if moment.kind in ("answer", "output"):
            kind = self._kinds.get(id(moment.step)) if moment.text else None
        elif moment.kind in ("call", "hosted_call", "request"):
            kind = self._kinds.get(id(moment.call or moment.request))
        else:
            return None
        return _WORDS.get(kind, "changed") if kind else None


def _endings(old: list[Turn], new: list[Turn]) -> Iterator[tuple[Turn, Kind]]:
    """A finding about answers does not say which, so the question is put for each turn alone."""
    for before in (turn for turn in old if turn.key >= 0):
        after = new[before.key]
        for finding in changed_endings([replace(before, key=0)], [after]):
            yield from ((before, finding.kind), (after, finding.kind))
    if not any(turn.is_answered for turn in new):
        yield from ((turn, "answer_lost") for turn in old)
    if not any(turn.is_answered for turn in old):
        yield from ((turn, "answer_gained") for turn in new)
