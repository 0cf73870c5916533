"""Alignment of two sequences, in time close to their length however much they repeat themselves.

An agent's trace repeats a few calls many times, which is the case that makes difflib quadratic.
"""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
Match = tuple[int, int]

# The shortest edit costs the square of its length to find. Past this one, a good one will do.
_MOST_EDITS = 300


def align(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[Match]:
    """Return the indexes of equal items, rising on both sides."""
    numbers: dict[Hashable, int] = {}
    left = [numbers.setdefault(item, len(numbers)) for item in a]
    right = [numbers.setdefault(item, len(numbers)) for item in b]
    # An item that only one side has can match nothing, and would only add edits.
    shared = set(left) & set(right)
    at_left = [i for i, number in enumerate(left) if number in shared]
    at_right = [j for j, number in enumerate(right) if number in shared]
    left = [left[i] for i in at_left]
    right = [right[j] for j in at_right]
    matches = _shortest_edit(left, right)
    if matches is None:
        matches = by_occurrence(left, right)
        matches = [matches[at] for at in longest_rising([j for _, j in matches])]
    return [(at_left[i], at_right[j]) for i, j in matches]


def gaps(matches: Sequence[Match], old: int, new: int) -> Iterator[tuple[range, range]]:
    """Yield the unmatched ranges around `matches`, in sequences of lengths `old` and `new`."""
    i = j = 0
    for next_i, next_j in (*matches, (old, new)):
        yield range(i, next_i), range(j, next_j)
        i, j = next_i + 1, next_j + 1


def by_occurrence(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[Match]:
    """Match the nth occurrence of each item in `a` with its nth occurrence in `b`."""
    waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for j, item in enumerate(b):
        waiting[item].append(j)
    return [(i, waiting[item].popleft()) for i, item in enumerate(a) if waiting[item]]


def pair(old: Sequence[T], new: Sequence[T], *keys: Callable[[T], Hashable]) -> dict[int, int]:
    """Map indexes of `old` to indexes of `new` whose items are equal by one of `keys`.

    Earlier keys are tried first, and under each key items that keep their order are preferred.
    """
    partners: dict[int, int] = {}
    for key in keys:
        for match in (align, by_occurrence):
            if len(partners) == min(len(old), len(new)):
                return partners
            taken = set(partners.values())
            # Those with a partner stay in the sequences, as landmarks for the rest.
            a = [partners.get(i, (key(item),)) for i, item in enumerate(old)]
            b = [j if j in taken else (key(item),) for j, item in enumerate(new)]
            partners.update(match(a, b))
    return partners


def longest_rising(values: Sequence[int]) -> list[int]:
    """Return the indexes of a longest subsequence that never falls."""
    ends: list[int] = []
    before: list[int] = []
    for index, value in enumerate(values):
        length = bisect_right(ends, value, key=values.__getitem__)
        before.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [index]
    if not ends:
        return []
    chain = []
    index = ends[-1]
    while index >= 0:
        chain.append(index)
        index = before[index]
    return chain[::-1]


def _shortest_edit(a: list[int], b: list[int]) -> list[Match] | None:
    """Myers's algorithm. Each round holds how far into `a` each diagonal has come."""
    rounds = [{1: 0}]
    for edits in range(_MOST_EDITS + 1):
        reached = {}
        for diagonal in range(-edits, edits + 1, 2):
            x, _ = _start(rounds[-1], diagonal)
            while x < len(a) and x - diagonal < len(b) and a[x] == b[x - diagonal]:
                x += 1
            if x >= len(a) and x - diagonal >= len(b):
                return _retrace(rounds, diagonal, x)
            reached[diagonal] = x
        rounds.append(reached)
    return None


def _start(reached: dict[int, int], diagonal: int) -> tuple[int, int]:
    """Return where one more edit leads on `diagonal`, and the diagonal that it comes from."""
    removing = reached.get(diagonal - 1, -2) + 1
    adding = reached.get(diagonal + 1, -1)
    if adding >= removing:
        return adding, diagonal + 1
    return removing, diagonal - 1


def _retrace(rounds: list[dict[int, int]], diagonal: int, end: int) -> list[Match]:
    matches: list[Match] = []
    for reached in reversed(rounds):
        start, previous = _start(reached, diagonal)
        matches += ((x, x - diagonal) for x in reversed(range(start, end)))
        diagonal = previous
        end = reached[previous]
    return matches[::-1]
