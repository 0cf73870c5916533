"""Which words of two texts differ."""

import re
from itertools import groupby

from replay._trace.diff.align import align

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
