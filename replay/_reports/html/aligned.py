"""Two traces, row by row."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, zip_longest
from typing import Literal

from replay._interaction import urls
from replay._reports.changes import CassetteDiff
from replay._reports.html.beats import Beat, Card, beats
from replay._reports.html.marks import PARTNERLESS, Marks
from replay._reports.html.words import Pieces, changed_words
from replay._trace.diff import threads
from replay._trace.diff.align import align, gaps, pair
from replay._trace.reading import Step

# Equal rows that stay in sight beside a difference, and the fewest that are worth a fold.
_CONTEXT, _LEAST_FOLDED = 2, 3


@dataclass(frozen=True, slots=True, eq=False)
class Cell:
    beat: Beat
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
class Stretch:
    rows: Sequence[Row]
    is_folded: bool = False


def stretches(diff: CassetteDiff) -> list[Stretch]:
    runs = [list(run) for _, run in groupby(rows(diff), lambda row: row.status == "same")]
    found = []
    for at, run in enumerate(runs):
        start, end = _CONTEXT * (at > 0), len(run) - _CONTEXT * (at < len(runs) - 1)
        if run[0].status == "same" and len(runs) > 1 and end - start >= _LEAST_FOLDED:
            found += [Stretch(run[:start]), Stretch(run[start:end], True), Stretch(run[end:])]
        else:
            found.append(Stretch(run))
    return [stretch for stretch in found if stretch.rows]


def rows(diff: CassetteDiff) -> list[Row]:
    assert diff.old and diff.new
    before, after = threads.in_step(diff.old.steps, diff.new.steps)
    marks = Marks(diff.comparison.behaviour, before, after)
    old = [_cell(beat, marks) for beat in _in_order(beats(diff.old), before)]
    new = [_cell(beat, marks) for beat in _in_order(beats(diff.new), after)]
    found = [_row(*both) for both in _paired(old, new, _content, _role)]
    # An edited prompt comes first on the page, but it is the cause and not the divergence.
    for status in ("behaviour", "wording"):
        for at, row in enumerate(found):
            if row.status == status:
                found[at] = replace(row, is_first_divergence=True)
                return found
    return found


def _in_order(found: Iterator[Beat], steps: Sequence[Step]) -> list[Beat]:
    """As the steps were compared, so that conversations which raced do not look different."""
    ranks, rank, ranked = {step: at for at, step in enumerate(steps)}, -1, []
    for beat in found:
        rank = ranks[beat.step] if beat.step else rank
        ranked.append((rank, beat))
    return [beat for _, beat in sorted(ranked, key=lambda both: both[0])]


def _cell(beat: Beat, marks: Marks) -> Cell:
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
