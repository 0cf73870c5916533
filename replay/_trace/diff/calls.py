"""How the tool calls of two runs differ.

Each old call is given a partner among the new. What has none was dropped or added, and where the
partners stand tells what moved. Order counts inside a step too, as it does for `assert_order`.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from replay._trace.diff.align import longest_rising, pair
from replay._trace.diff.findings import Finding, Kind, altered, listed, recounted
from replay._trace.diff.user_turns import Turn
from replay._trace.diff.values import Steady, fingerprint, steadied
from replay._trace.phrases import Phrases, shorten
from replay._trace.reading import ToolCall


@dataclass(frozen=True, slots=True, eq=False)
class Made:
    call: ToolCall
    is_hosted: bool
    args: Any
    key: tuple[bool, str, str]
    # Of its step, among the steps as they are compared.
    position: int
    turn: Turn
    # The same for steps that make the same calls.
    company: frozenset[tuple[bool, str, str]]


Pair = tuple[Made, Made]


class Calls:
    def __init__(self, old: Sequence[Turn], new: Sequence[Turn], steady: Steady) -> None:
        self._old, self._new = list(_made(old, steady)), list(_made(new, steady))
        partners = pair(
            self._old,
            self._new,
            lambda made: (made.key, made.turn, made.company),
            lambda made: (made.key, made.turn),
            lambda made: made.key,
            lambda made: (made.key[:2], made.turn),
            lambda made: made.key[:2],
        )
        self.pairs = [(self._old[i], self._new[j]) for i, j in sorted(partners.items())]
        self._places = [j for _, j in sorted(partners.items())]
        counts = [Counter(made.call.name for made in side) for side in (self._old, self._new)]
        self._repeated = {name for count in counts for name in count if count[name] > 1}

    def findings(self) -> Iterator[Finding]:
        yield from self._alone(self._old, self._new, "call_dropped")
        yield from self._alone(self._new, self._old, "call_added")
        yield from self._moved()
        yield from self._in_other_turns()
        yield from self._regrouped(1, "now_parallel", "now")
        yield from self._regrouped(0, "no_longer_parallel", "no longer")
        for old, new in self.pairs:
            if old.key != new.key:
                words, quoted = altered(old.args, new.args)
                yield Finding(
                    "arguments_changed",
                    f"{_slot(new)} is called with other arguments: {words}",
                    (shorten(new.call.name), *quoted),
                    (old.call, new.call),
                )

    def _alone(self, side: list[Made], other: list[Made], kind: Kind) -> Iterator[Finding]:
        paired = {made for both in self.pairs for made in both}
        here, there = (Counter(made.key for made in each) for each in (side, other))
        for group in _groups((m for m in side if m not in paired), lambda made: made.key):
            first = group[0]
            counts = len(group), here[first.key], there[first.key]
            words = recounted("called", *counts, is_gain=kind == "call_added")
            about = tuple(made.call for made in group)
            yield Finding(kind, f"{_slot(first)} {words}", (in_full(first.call),), about)

    def _moved(self) -> Iterator[Finding]:
        positions = self._places
        stayed = set(longest_rising(positions))
        latest = list(accumulate(positions, max))
        earliest = list(accumulate(reversed(positions), min))[::-1]
        for at, position in enumerate(positions):
            if at in stayed:
                continue
            # The first call that it has overtaken, or else the last that has overtaken it.
            if (overtaken := bisect_right(latest, position)) < at:
                first, second = self.pairs[at], self.pairs[overtaken]
            else:
                first, second = self.pairs[bisect_left(earliest, position) - 1], self.pairs[at]
            together = all(a.position == b.position for a, b in zip(first, second, strict=True))
            where = ", in the same step" if together else ""
            yield Finding(
                "order_changed",
                f"{_slot(first[1])} is now called before {_slot(second[1])}{where}",
                (self._name(first[1]), self._name(second[1])),
                tuple(made.call for made in (*first, *second)),
            )

    def _in_other_turns(self) -> Iterator[Finding]:
        for old, new in self.pairs:
            if old.turn != new.turn:
                yield Finding(
                    "turn_changed",
                    f"{_slot(new)} is now called in {{}}, not in {{}}",
                    (self._name(new), str(new.turn), str(old.turn)),
                    (old.call, new.call),
                )

    def _regrouped(self, side: int, kind: Kind, when: str) -> Iterator[Finding]:
        """Calls that share a step on this side and not on the other."""
        for group in _groups(self.pairs, lambda both: both[side].position):
            if len({both[1 - side].position for both in group}) > 1:
                group.sort(key=lambda both: both[1 - side].position)
                words, quoted = listed(self._name(new) for _, new in group)
                how = "in one step" if any(new.is_hosted for _, new in group) else "in parallel"
                about = tuple(made.call for both in group for made in both)
                yield Finding(kind, f"{words} are {when} called {how}", quoted, about)

    def _name(self, made: Made) -> str:
        call = made.call
        return in_full(call) if call.name in self._repeated else shorten(call.name)


def in_full(call: ToolCall) -> str:
    return Phrases().call(call.name, call.args, 100)


def _slot(made: Made) -> str:
    return "the hosted tool {}" if made.is_hosted else "{}"


def _made(turns: Sequence[Turn], steady: Steady) -> Iterator[Made]:
    for position, (turn, step) in enumerate((t, step) for t in turns for step in t.steps):
        calls = [
            (call, is_hosted, args, (is_hosted, call.name, fingerprint(args)))
            for is_hosted, group in ((True, step.hosted_calls), (False, step.calls))
            for call in group
            for args in [steadied(call.args, steady.text)]
        ]
        company = frozenset(key for *_, key in calls)
        for each in calls:
            yield Made(*each, position, turn, company)


def _groups(items: Iterable[Any], key: Callable[[Any], object]) -> Iterable[list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups.values()
