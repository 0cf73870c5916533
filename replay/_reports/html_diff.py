"""Two traces, row by row."""

import re
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, zip_longest
from typing import Literal

from replay._align import align, gaps, pair
from replay._diff import behaviour
from replay._diff.behaviour import Finding, FindingKind, Turn, changed_endings, turns_of
from replay._diff.compare import CassetteDiff
from replay._interaction import urls
from replay._reports.html_timeline import Card, TimelineRow, timeline_rows
from replay._trace.steps import Step
from replay._trace.timeline import TimelineEvent

# Which moments a diff's findings are about. What counts as behaviour is never decided here.


_WORDS: dict[FindingKind, str] = {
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

    def of(self, moment: TimelineEvent) -> str | None:
        if moment.kind in ("answer", "output"):
            kind = self._kinds.get(id(moment.step)) if moment.text else None
        elif moment.kind in ("call", "hosted_call", "request"):
            kind = self._kinds.get(id(moment.call or moment.request))
        else:
            return None
        return _WORDS.get(kind, "changed") if kind else None


def _endings(old: list[Turn], new: list[Turn]) -> Iterator[tuple[Turn, FindingKind]]:
    """A finding about answers does not say which, so the question is put for each turn alone."""
    for before in (turn for turn in old if turn.key >= 0):
        after = new[before.key]
        for finding in changed_endings([replace(before, key=0)], [after]):
            yield from ((before, finding.kind), (after, finding.kind))
    if not any(turn.is_answered for turn in new):
        yield from ((turn, "answer_lost") for turn in old)
    if not any(turn.is_answered for turn in old):
        yield from ((turn, "answer_gained") for turn in new)


# Which words of two texts differ.


# Text in pieces, each with whether the other side lacks it.
Pieces = list[tuple[str, bool]]

_WORD = re.compile(r"\w+|\s+|.")


def changed_words(old: str, new: str) -> tuple[Pieces, Pieces]:
    before, after = _WORD.findall(old), _WORD.findall(new)
    matches = align(before, after)
    return _pieces(before, {i for i, _ in matches}), _pieces(after, {j for _, j in matches})


def _pieces(words: list[str], kept: set[int]) -> Pieces:
    def differs(at: int) -> bool:
        # A space that both sides have would cut one changed phrase into many.
        is_inside = words[at].isspace() and not {at - 1, at + 1} & kept
        return at not in kept or is_inside

    runs = groupby(range(len(words)), differs)
    return [("".join(words[at] for at in run), is_new) for is_new, run in runs]


# Equal rows that stay in sight beside a difference, and the fewest that are worth a fold.
_CONTEXT, _LEAST_FOLDED = 2, 3


@dataclass(frozen=True, slots=True, eq=False)
class Cell:
    beat: TimelineRow
    marks: dict[Card, str]
    pieces: dict[Card, Pieces] = field(default_factory=dict)
    # Cards that look as on the other side until they are unfolded.
    differ_inside: Collection[Card] = ()


@dataclass(frozen=True, slots=True)
class Row:
    old: Cell | None
    new: Cell | None
    status: Literal["same", "wording", "behaviour"]
    is_first_divergence: bool = False


@dataclass(frozen=True, slots=True)
class RowGroup:
    rows: Sequence[Row]
    is_folded: bool = False


def row_groups(diff: CassetteDiff) -> list[RowGroup]:
    runs = [list(run) for _, run in groupby(rows(diff), lambda row: row.status == "same")]
    found = []
    for at, run in enumerate(runs):
        start, end = _CONTEXT * (at > 0), len(run) - _CONTEXT * (at < len(runs) - 1)
        if run[0].status == "same" and len(runs) > 1 and end - start >= _LEAST_FOLDED:
            found += [RowGroup(run[:start]), RowGroup(run[start:end], True), RowGroup(run[end:])]
        else:
            found.append(RowGroup(run))
    return [stretch for stretch in found if stretch.rows]


def rows(diff: CassetteDiff) -> list[Row]:
    assert diff.old and diff.new
    before, after = behaviour.in_step(diff.old.trace.steps, diff.new.trace.steps)
    marks = Marks(diff.comparison.behaviour, before, after)
    old = [_cell(beat, marks) for beat in _in_order(timeline_rows(diff.old), before)]
    new = [_cell(beat, marks) for beat in _in_order(timeline_rows(diff.new), after)]
    found = [_row(*both) for both in _paired(old, new, _content, _role)]
    # An edited prompt comes first on the page, but it is the cause and not the divergence.
    for status in ("behaviour", "wording"):
        for at, row in enumerate(found):
            if row.status == status:
                found[at] = replace(row, is_first_divergence=True)
                return found
    return found


def _in_order(found: Iterator[TimelineRow], steps: Sequence[Step]) -> list[TimelineRow]:
    """As the steps were compared, so that conversations which raced do not look different."""
    ranks, rank, ranked = {step: at for at, step in enumerate(steps)}, -1, []
    for beat in found:
        rank = ranks[beat.step] if beat.step else rank
        ranked.append((rank, beat))
    return [beat for _, beat in sorted(ranked, key=lambda both: both[0])]


def _cell(beat: TimelineRow, marks: Marks) -> Cell:
    return Cell(beat, {card: word for card in beat.cards if (word := marks.of(card.moment))})


def _paired(
    old: Sequence[Cell], new: Sequence[Cell], *keys: Callable[[Cell], Hashable]
) -> Iterator[tuple[Cell | None, Cell | None]]:
    """By the first key, then what lies between by the next, and the rest as they come."""
    if not (keys and old and new):
        yield from zip_longest(old, new)
        return
    matches = align(list(map(keys[0], old)), list(map(keys[0], new)))
    for gone, came in gaps(matches, len(old), len(new)):
        yield from _paired(old[gone.start : gone.stop], new[came.start : came.stop], *keys[1:])
        if gone.stop < len(old):
            yield old[gone.stop], new[came.stop]


def _content(cell: Cell) -> Hashable:
    """Sorted, since the requests of parallel calls race."""
    return _role(cell), tuple(sorted(map(_said, cell.beat.cards)))


def _said(card: Card) -> tuple[str, ...]:
    folded = (payload.text for payload in card.payloads if not payload.is_incidental)
    url = card.moment.request.url if card.moment.request else ""
    return card.moment.kind, card.text, urls.without_loopback_port(url), *folded


def _role(cell: Cell) -> Hashable:
    if PARTNERLESS.intersection(cell.marks.values()):
        return cell
    return tuple(sorted(map(_part, cell.beat.model or cell.beat.world)))


def _part(card: Card) -> tuple[str, str]:
    return card.moment.kind, card.moment.call.name if card.moment.call else ""


def _row(old: Cell | None, new: Cell | None) -> Row:
    is_marked = any(cell and cell.marks for cell in (old, new))
    if old and new and not is_marked and _content(old) == _content(new):
        return Row(old, new, "same")
    if old and new and _role(old) == _role(new):
        old, new = _highlighted(old, new)
    return Row(old, new, "behaviour" if is_marked else "wording")


def _highlighted(old: Cell, new: Cell) -> tuple[Cell, Cell]:
    before, after = old.beat.cards, new.beat.cards
    pieces: dict[Card, Pieces] = {}
    inside: set[Card] = set()
    for i, j in pair(before, after, _said, _part).items():
        a, b = before[i], after[j]
        if a.text != b.text:
            pieces[a], pieces[b] = changed_words(a.text, b.text)
        elif _said(a) != _said(b):
            inside |= {a, b}
    return Cell(old.beat, old.marks, pieces, inside), Cell(new.beat, new.marks, pieces, inside)
