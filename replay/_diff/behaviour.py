"""How the tool calls of two runs differ.

Each old call is given a partner among the new. What has none was dropped or added, and where the
partners stand tells what moved. Order counts inside a step too, as it does for `assert_order`.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, islice
from typing import Any, Literal

from replay._align import longest_rising, pair
from replay._diff.values import ABSENT, Steady, differences, fingerprint, steadied
from replay._text import shorten
from replay._trace.steps import Step, ToolCall, WorldRequest
from replay._trace.timeline import TraceFormatter, last_input

# A change of behaviour, in one line.


FindingKind = Literal[
    "call_added",
    "call_dropped",
    "arguments_changed",
    "order_changed",
    "turn_changed",
    "now_parallel",
    "no_longer_parallel",
    "write_gained",
    "write_lost",
    "write_changed",
    "answer_gained",
    "answer_lost",
    "output_tool_changed",
    "unreadable",
    "cassette_removed",
]

_MOST_PARTS = 4


@dataclass(frozen=True, slots=True)
class Finding:
    kind: FindingKind
    # Our words, with {} for each quotation. Recorded text stays apart so that it can be escaped.
    words: str
    quoted: tuple[str, ...] = ()
    # The calls and requests, of either side, that this is about.
    about: tuple[object, ...] = field(default=(), compare=False, repr=False)

    def __str__(self) -> str:
        return self.words.format(*self.quoted)


def listed(names: Iterable[str]) -> tuple[str, tuple[str, ...]]:
    """Words and quotations for "a, b and c"."""
    quoted = tuple(names)
    words = ["{}"] * min(len(quoted), _MOST_PARTS)
    if len(quoted) > _MOST_PARTS:
        words.append(f"{len(quoted) - _MOST_PARTS:,} more")
    *head, last = words
    return f"{', '.join(head)} and {last}" if head else last, quoted[:_MOST_PARTS]


def altered(old: Any, new: Any) -> tuple[str, tuple[str, ...]]:
    """Words and quotations for how one value became another."""
    found = list(islice(differences(old, new), _MOST_PARTS + 1))
    words, quoted = [], []
    for difference in found[:_MOST_PARTS]:
        path, (before, after) = shorten(difference.path), difference.texts()
        if difference.old is ABSENT:
            words.append("{} is new, {}")
        elif difference.new is ABSENT:
            words.append("{} is gone, was {}")
        else:
            words.append("{} was {}, now {}" if path else "was {}, now {}")
        is_one_sided = difference.old is ABSENT or difference.new is ABSENT
        quoted += [path] if path or is_one_sided else []
        quoted += filter(None, (before, after))
    if len(found) > _MOST_PARTS:
        words.append("and more")
    return "; ".join(words), tuple(quoted)


def recounted(verb: str, unpaired: int, here: int, there: int, *, is_gain: bool) -> str:
    """Words for what has no partner. `here` and `there` count its like on each side."""
    now, was = map(_times, (here, there) if is_gain else (there, here))
    if there:
        return f"is now {verb} {now}, not {was}"
    if not is_gain:
        return f"is no longer {verb}"
    return f"is now {verb}" if unpaired == 1 else f"is now {verb} {now}"


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


# Puts the steps of two runs in an order in which they can be compared.
#
# A thread is a step that continues no other, with all that follow from it, handoffs included.
# Threads may run at once, and then their order in a cassette is an accident of timing.


Steps = Sequence[Step]


def in_step(old: Steps, new: Steps) -> tuple[list[Step], list[Step]]:
    """Both thread by thread, with the new threads in the order of the old that they resemble."""
    before, after = _threads(old), _threads(new)
    partners = partners_of(before, after)
    wanted = [partners[i] for i in sorted(partners)]
    moved = dict(zip(sorted(wanted), wanted, strict=True))
    after = [after[moved.get(slot, slot)] for slot in range(len(after))]
    return [s for thread in before for s in thread], [s for thread in after for s in thread]


def partners_of(old: Sequence[Steps], new: Sequence[Steps]) -> dict[int, int]:
    return pair(
        old,
        new,
        lambda steps: (steps[0].system, _opening(steps)),
        lambda steps: (_tools(steps), _opening(steps)),
        lambda steps: steps[0].system,
        _opening,
        _tools,
        lambda steps: None,
    )


def _threads(steps: Steps) -> list[list[Step]]:
    threads: list[list[Step]] = []
    homes: dict[int, list[Step]] = {}
    for step in steps:
        thread = homes.get(id(step.place.parent))
        if thread is None:
            threads.append(thread := [])
        thread.append(step)
        homes[id(step.place)] = thread
    return threads


def _opening(steps: Steps) -> tuple[str, ...]:
    return tuple(message.text for message in steps[0].messages)


def _tools(steps: Steps) -> frozenset[str]:
    return frozenset(steps[0].prompt.tools)


# How the writes of two runs differ. Their order does not count: parallel tools race.


@dataclass(frozen=True, eq=False)
class ComparedRequest:
    """A request to the world, without what the settings say does not count."""

    request: WorldRequest
    is_write: bool
    label: str
    # What it acts on, and what it says there.
    target: tuple[str, ...]
    content: Any

    @cached_property
    def key(self) -> tuple[str, ...]:
        return *self.target, fingerprint(self.content)


def changed_writes(
    old: Sequence[ComparedRequest], new: Sequence[ComparedRequest]
) -> Iterator[Finding]:
    old, new = ([sent for sent in side if sent.is_write] for side in (old, new))
    partners = pair(old, new, lambda sent: sent.key, lambda sent: sent.target)
    yield from _alone(old, set(partners), new, "write_lost")
    yield from _alone(new, set(partners.values()), old, "write_gained")
    for before, after in ((old[i], new[partners[i]]) for i in sorted(partners)):
        if before.key != after.key:
            words, quoted = altered(before.content, after.content)
            about = before.request, after.request
            yield Finding(
                "write_changed", f"the write {{}} changed: {words}", (after.label, *quoted), about
            )


def _alone(
    side: Sequence[ComparedRequest],
    paired: set[int],
    other: Sequence[ComparedRequest],
    kind: FindingKind,
) -> Iterator[Finding]:
    here, there = (Counter(sent.target for sent in each) for each in (side, other))
    groups: dict[tuple[str, ...], list[ComparedRequest]] = {}
    for index, sent in enumerate(side):
        if index not in paired:
            groups.setdefault(sent.target, []).append(sent)
    for target, group in groups.items():
        counts = len(group), here[target], there[target]
        words = recounted("sent", *counts, is_gain=kind == "write_gained")
        about = tuple(sent.request for sent in group)
        yield Finding(kind, f"the write {{}} {words}", (group[0].label,), about)


# Which of the user's turns each step answers.
#
# The same calls in the same order can still be another behaviour: a refund that is made before the
# customer has said yes, and no longer after.


@dataclass(frozen=True, slots=True)
class Turn:
    """An old turn and a new one are equal if they are partners."""

    key: int
    number: int = field(compare=False)
    said: str = field(compare=False)
    steps: Steps = field(compare=False, repr=False)

    def __str__(self) -> str:
        return f"turn {self.number:,}" + (f" ({shorten(self.said, 50)})" if self.said else "")

    @property
    def is_answered(self) -> bool:
        return any(step.outputs or (step.reply.text and not step.calls) for step in self.steps)

    @property
    def output_tools(self) -> frozenset[str]:
        return frozenset(
            call.name
            for step in self.steps
            for call in step.reply.calls
            if not any(made.name == call.name for made in step.calls)
        )


def turns_of(old: Steps, new: Steps) -> tuple[list[Turn], list[Turn]]:
    before, after = _split(old), _split(new)
    partners = pair(
        before,
        after,
        lambda steps: (steps[0].system, _said(steps)),
        _said,
        lambda steps: steps[0].system,
        lambda steps: None,
    )
    return (
        [Turn(partners.get(i, -1 - i), i + 1, _said(s), s) for i, s in enumerate(before)],
        [Turn(j, j + 1, _said(s), s) for j, s in enumerate(after)],
    )


def changed_endings(old: list[Turn], new: list[Turn]) -> Iterator[Finding]:
    """Other words are only wording, but no words at all are not, nor is another kind of answer."""
    answered, answers = (any(turn.is_answered for turn in side) for side in (old, new))
    if answered != answers:
        yield _silence(answers)
        return
    for before in (turn for turn in old if turn.key >= 0):
        after = new[before.key]
        if before.is_answered != after.is_answered:
            yield _silence(after.is_answered, after)
        elif before.output_tools != after.output_tools:
            (was, gone), (now, came) = _means(before), _means(after)
            words = f"the answer is now given {now}, not {was}"
            yield Finding("output_tool_changed", words, (*came, *gone))


def _silence(answers: bool, turn: Turn | None = None) -> Finding:
    where, quoted = (" in {}", (str(turn),)) if turn else ("", ())
    if answers:
        return Finding("answer_gained", f"the agent now gives an answer{where}", quoted)
    return Finding("answer_lost", f"the agent no longer gives an answer{where}", quoted)


def _means(turn: Turn) -> tuple[str, tuple[str, ...]]:
    if not turn.output_tools:
        return "as text", ()
    words, quoted = listed(map(shorten, sorted(turn.output_tools)))
    return f"through {words}", quoted


def _split(steps: Steps) -> list[list[Step]]:
    """Some frameworks put a user's message after each result, and that opens no turn."""
    turns: list[list[Step]] = []
    for step in steps:
        parent = step.place.parent
        if parent is None or (not parent.calls and any(m.is_input for m in step.messages)):
            turns.append([])
        turns[-1].append(step)
    return turns


def _said(steps: Steps) -> str:
    return last_input(steps[0]) or ""


@dataclass(frozen=True, slots=True, eq=False)
class ComparedCall:
    call: ToolCall
    is_hosted: bool
    args: Any
    key: tuple[bool, str, str]
    # Of its step, among the steps as they are compared.
    position: int
    turn: Turn
    # The same for steps that make the same calls.
    company: frozenset[tuple[bool, str, str]]


Pair = tuple[ComparedCall, ComparedCall]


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

    def _alone(
        self, side: list[ComparedCall], other: list[ComparedCall], kind: FindingKind
    ) -> Iterator[Finding]:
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

    def _regrouped(self, side: int, kind: FindingKind, when: str) -> Iterator[Finding]:
        """Calls that share a step on this side and not on the other."""
        for group in _groups(self.pairs, lambda both: both[side].position):
            if len({both[1 - side].position for both in group}) > 1:
                group.sort(key=lambda both: both[1 - side].position)
                words, quoted = listed(self._name(new) for _, new in group)
                how = "in one step" if any(new.is_hosted for _, new in group) else "in parallel"
                about = tuple(made.call for both in group for made in both)
                yield Finding(kind, f"{words} are {when} called {how}", quoted, about)

    def _name(self, made: ComparedCall) -> str:
        call = made.call
        return in_full(call) if call.name in self._repeated else shorten(call.name)


def in_full(call: ToolCall) -> str:
    return TraceFormatter().call(call.name, call.args, 100)


def _slot(made: ComparedCall) -> str:
    return "the hosted tool {}" if made.is_hosted else "{}"


def _made(turns: Sequence[Turn], steady: Steady) -> Iterator[ComparedCall]:
    for position, (turn, step) in enumerate((t, step) for t in turns for step in t.steps):
        calls = [
            (call, is_hosted, args, (is_hosted, call.name, fingerprint(args)))
            for is_hosted, group in ((True, step.hosted_calls), (False, step.calls))
            for call in group
            for args in [steadied(call.args, steady.text)]
        ]
        company = frozenset(key for *_, key in calls)
        for each in calls:
            yield ComparedCall(*each, position, turn, company)


def _groups(items: Iterable[Any], key: Callable[[Any], object]) -> Iterable[list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups.values()
