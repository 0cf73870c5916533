"""Two timelines side by side: rows paired up, findings marked, and changed words highlighted.

What counts as a change of behaviour is decided in `_diff`. This module only shows where it is.
"""

import re
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, zip_longest
from typing import Literal

from replay._align import align, gaps, pair
from replay._diff import behaviour
from replay._diff.behaviour import Finding, FindingKind, Turn, changed_endings, pair_turns
from replay._diff.compare import CassetteDiff
from replay._interaction import urls
from replay._reports.html_timeline import Card, TimelineRow, timeline_rows
from replay._trace.steps import Step
from replay._trace.timeline import TimelineEvent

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
# A card with one of these marks has nothing like it at the same place in the other trace.
_PARTNERLESS = frozenset({"added", "dropped", "reordered", "in another turn"})


# Text in pieces, each with whether the other side lacks it.
Pieces = list[tuple[str, bool]]

_WORD = re.compile(r"\w+|\s+|.")


# Equal rows that stay in sight beside a difference.
_CONTEXT = 2
# The fewest equal rows that are worth a fold.
_LEAST_FOLDED = 3


class Marks:
    """The word, such as "added", that marks each event that a diff's findings are about."""

    def __init__(self, findings: Sequence[Finding], old: Sequence[Step], new: Sequence[Step]):
        self._kinds = {
            id(subject): finding.kind for finding in findings for subject in finding.about
        }
        for turn, kind in _endings(*pair_turns(old, new)):
            self._kinds.update((id(step), kind) for step in turn.steps)

    def of(self, event: TimelineEvent) -> str | None:
        """Return the mark of `event`, or `None` if no finding is about it."""
        if event.kind in ("answer", "output") and event.text:
            kind = self._kinds.get(id(event.step))
        elif event.kind in ("call", "hosted_call", "request"):
            kind = self._kinds.get(id(event.call or event.request))
        else:
            return None
        if kind is None:
            return None
        return _WORDS.get(kind, "changed")


@dataclass(frozen=True, slots=True, eq=False)
class Cell:
    """One side of a row: a timeline's row, with the marks and changed words of its cards."""

    row: TimelineRow
    marks: dict[Card, str]
    pieces: dict[Card, Pieces] = field(default_factory=dict)
    # Cards that look as on the other side until they are unfolded.
    differ_inside: Collection[Card] = ()


@dataclass(frozen=True, slots=True)
class Row:
    """A row of the old timeline beside its partner in the new one. Either may be missing."""

    old: Cell | None
    new: Cell | None
    status: Literal["same", "wording", "behaviour"]
    is_first_divergence: bool = False


@dataclass(frozen=True, slots=True)
class RowGroup:
    """Neighbouring rows that are shown together, or folded away because they are equal."""

    rows: Sequence[Row]
    is_folded: bool = False


def row_groups(diff: CassetteDiff) -> list[RowGroup]:
    """Group a diff's rows, and fold the long stretches of equal ones."""
    runs = [list(run) for _, run in groupby(rows(diff), lambda row: row.status == "same")]
    groups = []
    for run in runs:
        start = 0 if run is runs[0] else _CONTEXT
        end = len(run) if run is runs[-1] else len(run) - _CONTEXT
        if run[0].status == "same" and len(runs) > 1 and end - start >= _LEAST_FOLDED:
            folded = RowGroup(run[start:end], is_folded=True)
            groups += [RowGroup(run[:start]), folded, RowGroup(run[end:])]
        else:
            groups.append(RowGroup(run))
    return [group for group in groups if group.rows]


def rows(diff: CassetteDiff) -> list[Row]:
    """Pair up the rows of a diff's two timelines, and flag the first that diverges."""
    assert diff.old and diff.new
    before, after = behaviour.order_by_thread(diff.old.trace.steps, diff.new.trace.steps)
    marks = Marks(diff.comparison.behaviour, before, after)
    old = [_cell(row, marks) for row in _in_order(timeline_rows(diff.old), before)]
    new = [_cell(row, marks) for row in _in_order(timeline_rows(diff.new), after)]
    found = [_row(*both) for both in _paired(old, new, _content, _role)]
    # An edited prompt comes first on the page, but it is the cause and not the divergence.
    for status in ("behaviour", "wording"):
        for index, row in enumerate(found):
            if row.status == status:
                found[index] = replace(row, is_first_divergence=True)
                return found
    return found


def _in_order(found: Iterator[TimelineRow], steps: Sequence[Step]) -> list[TimelineRow]:
    """Order rows as their steps were compared, so that conversations that raced look alike."""
    ranks = {step: index for index, step in enumerate(steps)}
    rank = -1
    ranked = []
    for row in found:
        if row.step:  # A row with no step stays behind the row before it.
            rank = ranks[row.step]
        ranked.append((rank, row))
    return [row for _, row in sorted(ranked, key=lambda both: both[0])]


def _cell(row: TimelineRow, marks: Marks) -> Cell:
    return Cell(row, {card: word for card in row.cards if (word := marks.of(card.event))})


def _paired(
    old: Sequence[Cell], new: Sequence[Cell], *keys: Callable[[Cell], Hashable]
) -> Iterator[tuple[Cell | None, Cell | None]]:
    """Pair cells by the first key, those between by the next key, and the rest as they come."""
    if not (keys and old and new):
        yield from zip_longest(old, new)
        return
    matches = align(list(map(keys[0], old)), list(map(keys[0], new)))
    for gone, came in gaps(matches, len(old), len(new)):
        yield from _paired(old[gone.start : gone.stop], new[came.start : came.stop], *keys[1:])
        if gone.stop < len(old):
            yield old[gone.stop], new[came.stop]


def _content(cell: Cell) -> Hashable:
    """Return what a cell shows. The cards are sorted, since parallel calls' requests race."""
    return _role(cell), tuple(sorted(map(_card_content, cell.row.cards)))


def _card_content(card: Card) -> tuple[str, ...]:
    folded = (payload.text for payload in card.payloads if not payload.is_incidental)
    url = card.event.request.url if card.event.request else ""
    return card.event.kind, card.text, urls.without_loopback_port(url), *folded


def _role(cell: Cell) -> Hashable:
    """Return what makes two cells versions of one thing: their kinds of event and tool names."""
    if _PARTNERLESS.intersection(cell.marks.values()):
        return cell
    return tuple(sorted(map(_card_role, cell.row.model or cell.row.world)))


def _card_role(card: Card) -> tuple[str, str]:
    return card.event.kind, card.event.call.name if card.event.call else ""


def _row(old: Cell | None, new: Cell | None) -> Row:
    is_marked = any(cell and cell.marks for cell in (old, new))
    if old and new and not is_marked and _content(old) == _content(new):
        return Row(old, new, "same")
    if old and new and _role(old) == _role(new):
        old, new = _highlighted(old, new)
    return Row(old, new, "behaviour" if is_marked else "wording")


def _highlighted(old: Cell, new: Cell) -> tuple[Cell, Cell]:
    before, after = old.row.cards, new.row.cards
    pieces: dict[Card, Pieces] = {}
    inside: set[Card] = set()
    for i, j in pair(before, after, _card_content, _card_role).items():
        a, b = before[i], after[j]
        if a.text != b.text:
            pieces[a], pieces[b] = changed_words(a.text, b.text)
        elif _card_content(a) != _card_content(b):
            inside |= {a, b}
    return Cell(old.row, old.marks, pieces, inside), Cell(new.row, new.marks, pieces, inside)


def _endings(old: list[Turn], new: list[Turn]) -> Iterator[tuple[Turn, FindingKind]]:
    """Yield each turn whose answer changed. A finding does not name it, so check each alone."""
    for before in (turn for turn in old if turn.key >= 0):
        after = new[before.key]
        for finding in changed_endings([replace(before, key=0)], [after]):
            yield from ((before, finding.kind), (after, finding.kind))
    if not any(turn.is_answered for turn in new):
        yield from ((turn, "answer_lost") for turn in old)
    if not any(turn.is_answered for turn in old):
        yield from ((turn, "answer_gained") for turn in new)


def changed_words(old: str, new: str) -> tuple[Pieces, Pieces]:
    """Cut both texts into pieces, and flag the pieces that the other text lacks."""
    before, after = _WORD.findall(old), _WORD.findall(new)
    matches = align(before, after)
    return _pieces(before, {i for i, _ in matches}), _pieces(after, {j for _, j in matches})


def _pieces(words: list[str], kept: set[int]) -> Pieces:
    def differs(index: int) -> bool:
        # A space that both sides have would cut one changed phrase into many.
        is_inside = words[index].isspace() and not {index - 1, index + 1} & kept
        return index not in kept or is_inside

    runs = groupby(range(len(words)), differs)
    return [("".join(words[index] for index in run), is_new) for is_new, run in runs]
