"""The fitting of a live text to a recorded one that has gaps, in time linear in the text.

The recorded text is literal pieces with a gap between each two. The live text is read once, from
left to right. Each gap offers the places where it could end, and only the likeliest few are
followed, so nothing is ever tried again.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice

# Given a gap's number and where it starts, and the places that the next piece allows it to end at,
# yields the ends that suit the gap, likeliest first.
Ends = Callable[[int, int, Iterator[int]], Iterable[int]]
# The gaps filled so far, last first: a value, and those before it.
_Filled = tuple[str, "_Filled"] | None

_FOLLOWED = 4
_ENDS_OFFERED = 64
# The most characters that a gap may take, unless it is the text's last.
_LONGEST_GAP = 8192


def fill_gaps(pieces: Sequence[str], live: str, ends: Ends) -> list[str] | None:
    """Return what `live` holds between the literal `pieces`, or `None` if it does not fit them."""
    if not (live.startswith(pieces[0]) and live.endswith(pieces[-1])):
        return None
    reached: dict[int, _Filled] = {len(pieces[0]): None}
    for gap, piece in enumerate(pieces[1:]):
        further: dict[int, _Filled] = {}
        for start, filled in islice(reached.items(), _FOLLOWED):
            allowed = _starts_of(piece, live, start, is_last=gap == len(pieces) - 2)
            for end in islice(ends(gap, start, allowed), _FOLLOWED):
                if live.startswith(piece, end):
                    further.setdefault(end + len(piece), (live[start:end], filled))
        if not further:
            return None
        reached = further
    if len(live) not in reached:
        return None
    values = []
    filled = reached[len(live)]
    while filled:
        value, filled = filled
        values.append(value)
    return values[::-1]


def _starts_of(piece: str, live: str, after: int, *, is_last: bool) -> Iterator[int]:
    if is_last:
        if len(live) - len(piece) > after:
            yield len(live) - len(piece)
        return
    limit = after + _LONGEST_GAP + len(piece)
    for _ in range(_ENDS_OFFERED):
        after = live.find(piece, after + 1, limit)
        if after < 0:
            return
        yield after


def any_of(texts: Iterable[str]) -> str:
    """Return a regex for the longest of `texts`, as a tree, so that their number costs nothing."""
    texts = sorted(set(texts))
    branches = []
    for first, group in groupby(filter(None, texts), lambda text: text[0]):
        alike = list(group)
        shared = os.path.commonprefix(alike) or first  # noqa: RUF071 (texts, and no paths)
        rest = any_of(text[len(shared) :] for text in alike) if len(alike) > 1 else ""
        branches.append(re.escape(shared) + rest)
    optional = "?" if "" in texts else ""
    return f"(?:{'|'.join(branches)}){optional}"
