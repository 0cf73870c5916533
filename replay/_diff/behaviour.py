"""How the behaviour of two runs differs: their tool calls, their writes and their answers.

Each old item is given a partner among the new. What has none was dropped or added, and where the
partners stand tells what moved. The order of calls counts inside a step too, as it does for
`assert_order`. The order of writes does not count, since parallel tools race.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, islice
from typing import Any, Literal

from replay._align import longest_rising, pair
from replay._diff.fresh_ids import FreshIds
from replay._interaction.json_body import to_text
from replay._matching.json_diff import ABSENT, differences, fingerprint
from replay._matching.normalize import Rules
from replay._text import excerpts, shorten
from replay._trace.steps import Step, ToolCall, WorldRequest
from replay._trace.timeline import TraceFormatter, last_input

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

Steps = Sequence[Step]

_MOST_PARTS = 4


@dataclass(frozen=True, slots=True)
class Finding:
    """A change of behaviour, in one line."""

    kind: FindingKind
    # Our words, with {} for each quotation. Recorded text stays apart so that it can be escaped.
    words: str
    quoted: tuple[str, ...] = ()
    # The calls and requests, of either side, that this is about.
    about: tuple[object, ...] = field(default=(), compare=False, repr=False)
    # The finding without this case's own values, if it has any. Other cases may share that.
    general: "Finding | None" = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return self.words.format(*self.quoted)


@dataclass(frozen=True, eq=False)
class ComparedRequest:
    """A request to the world, without what the settings say does not count."""

    request: WorldRequest
    is_write: bool
    label: str
    # The label without the query, and without the ids in its path.
    general_label: str
    # What it acts on, and what it says there.
    target: tuple[str, ...]
    content: Any

    @cached_property
    def key(self) -> tuple[str, ...]:
        return *self.target, fingerprint(self.content)


@dataclass(frozen=True, slots=True)
class Turn:
    """One input of the user's, with the steps that answer it. Partners are equal.

    The same calls in the same order can still be another behaviour: a refund that is made before
    the customer has said yes, and no longer after.
    """

    key: int
    number: int = field(compare=False)
    input_text: str = field(compare=False)
    steps: Steps = field(compare=False, repr=False)

    def __str__(self) -> str:
        if self.input_text:
            return f"turn {self.number:,} ({shorten(self.input_text, 50)})"
        return f"turn {self.number:,}"

    @property
    def is_answered(self) -> bool:
        """Whether the agent ends the turn with text or through an output tool."""
        return any(step.outputs or (step.reply.text and not step.calls) for step in self.steps)

    @property
    def output_tools(self) -> frozenset[str]:
        """The names of the output tools that the turn calls."""
        return frozenset(
            call.name
            for step in self.steps
            for call in step.reply.calls
            if not any(compared.name == call.name for compared in step.calls)
        )


@dataclass(frozen=True, slots=True, eq=False)
class ComparedCall:
    """A tool call, with its normalized arguments and its place in the run."""

    call: ToolCall
    is_hosted: bool
    args: Any
    key: tuple[bool, str, str]
    # The index of its step, among the steps as they are compared.
    position: int
    turn: Turn
    # The same for steps that make the same calls.
    sibling_calls: frozenset[tuple[bool, str, str]]
    # Whether its step has calls that only `replay.tool` shows, which may have run one by one.
    is_local: bool


Pair = tuple[ComparedCall, ComparedCall]


def order_by_thread(old: Steps, new: Steps) -> tuple[list[Step], list[Step]]:
    """Order both runs' steps thread by thread, with each new thread where its partner stands.

    A thread is a step that continues no other, with all that follow from it, handoffs included.
    Threads may run at once, and then their order in a cassette is an accident of timing.
    """
    before, after = _threads(old), _threads(new)
    partners = partners_of(before, after)
    wanted = [partners[i] for i in sorted(partners)]
    moved = dict(zip(sorted(wanted), wanted, strict=True))
    after = [after[moved.get(slot, slot)] for slot in range(len(after))]
    return [s for thread in before for s in thread], [s for thread in after for s in thread]


def partners_of(old: Sequence[Steps], new: Sequence[Steps]) -> dict[int, int]:
    """Pair threads or conversations by their system prompts, openings and tools."""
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


def changed_writes(
    old: Sequence[ComparedRequest], new: Sequence[ComparedRequest]
) -> Iterator[Finding]:
    """Yield the writes that were lost, gained or changed."""
    old, new = ([write for write in side if write.is_write] for side in (old, new))
    partners = pair(old, new, lambda write: write.key, lambda write: write.target)
    yield from _unpaired(old, set(partners), new, "write_lost")
    yield from _unpaired(new, set(partners.values()), old, "write_gained")
    for before, after in ((old[i], new[partners[i]]) for i in sorted(partners)):
        if before.key != after.key:
            words, quoted = _describe_change(before.content, after.content)
            about = before.request, after.request
            fields, names = _describe_fields(before.content, after.content)
            general = Finding(
                "write_changed", f"the write {{}} changed{fields}", (after.general_label, *names)
            )
            words = f"the write {{}} changed: {words}"
            yield Finding("write_changed", words, (after.label, *quoted), about, general)


def pair_turns(old: Steps, new: Steps) -> tuple[list[Turn], list[Turn]]:
    """Split both runs into turns. An old turn's key is its partner's index, or negative."""
    before, after = _split_turns(old), _split_turns(new)
    partners = pair(
        before,
        after,
        lambda steps: (steps[0].system, _input_text(steps)),
        _input_text,
        lambda steps: steps[0].system,
        lambda steps: None,
    )
    return (
        [Turn(partners.get(i, -1 - i), i + 1, _input_text(s), s) for i, s in enumerate(before)],
        [Turn(j, j + 1, _input_text(s), s) for j, s in enumerate(after)],
    )


def changed_endings(old: list[Turn], new: list[Turn]) -> Iterator[Finding]:
    """Yield the answers that were gained, lost or given another way. Wording does not count."""
    answered, answers = (any(turn.is_answered for turn in side) for side in (old, new))
    if answered != answers:
        yield _answer_finding(answers)
        return
    for before in (turn for turn in old if turn.key >= 0):
        after = new[before.key]
        if before.is_answered != after.is_answered:
            yield _answer_finding(after.is_answered, after)
        elif before.output_tools != after.output_tools:
            was, gone = _describe_answer(before)
            now, came = _describe_answer(after)
            words = f"the answer is now given {now}, not {was}"
            yield Finding("output_tool_changed", words, (*came, *gone))


class Calls:
    """The tool calls of two runs, paired."""

    def __init__(
        self, old: Sequence[Turn], new: Sequence[Turn], rules: Rules, ids: FreshIds
    ) -> None:
        self._old = list(_compared_calls(old, rules, ids))
        self._new = list(_compared_calls(new, rules, ids))
        partners = pair(
            self._old,
            self._new,
            lambda compared: (compared.key, compared.turn, compared.sibling_calls),
            lambda compared: (compared.key, compared.turn),
            lambda compared: compared.key,
            lambda compared: (compared.key[:2], compared.turn),
            lambda compared: compared.key[:2],
        )
        self.pairs = [(self._old[i], self._new[j]) for i, j in sorted(partners.items())]
        self._places = [j for _, j in sorted(partners.items())]
        counts = [
            Counter(compared.call.name for compared in side) for side in (self._old, self._new)
        ]
        self._repeated = {name for count in counts for name in count if count[name] > 1}

    def findings(self) -> Iterator[Finding]:
        """Yield the calls that were dropped, added, moved, regrouped or changed."""
        yield from self._unpaired(self._old, self._new, "call_dropped")
        yield from self._unpaired(self._new, self._old, "call_added")
        yield from self._moved()
        yield from self._in_other_turns()
        yield from self._regrouped(1, "now_parallel", "now")
        yield from self._regrouped(0, "no_longer_parallel", "no longer")
        for old, new in self.pairs:
            if old.key != new.key:
                words, quoted = _describe_change(old.args, new.args)
                fields, names = _describe_fields(old.args, new.args)
                opening = f"{_placeholder(new)} is called with other arguments"
                name = shorten(new.call.name)
                yield Finding(
                    "arguments_changed",
                    f"{opening}: {words}",
                    (name, *quoted),
                    (old.call, new.call),
                    Finding("arguments_changed", opening + fields, (name, *names)),
                )

    def _unpaired(
        self, side: list[ComparedCall], other: list[ComparedCall], kind: FindingKind
    ) -> Iterator[Finding]:
        paired = {compared for both in self.pairs for compared in both}
        here, there = (Counter(compared.key for compared in calls) for calls in (side, other))
        for group in _groups((m for m in side if m not in paired), lambda compared: compared.key):
            first = group[0]
            counts = len(group), here[first.key], there[first.key]
            words = _describe_count("called", *counts, is_gain=kind == "call_added")
            about = tuple(compared.call for compared in group)
            words = f"{_placeholder(first)} {words}"
            general = Finding(kind, words, (f"{shorten(first.call.name)}(...)",))
            yield Finding(kind, words, (in_full(first.call),), about, general)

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
            words = (
                f"{_placeholder(first[1])} is now called before {_placeholder(second[1])}{where}"
            )
            names = shorten(first[1].call.name), shorten(second[1].call.name)
            yield Finding(
                "order_changed",
                words,
                (self._name(first[1]), self._name(second[1])),
                tuple(compared.call for compared in (*first, *second)),
                Finding("order_changed", words, names),
            )

    def _in_other_turns(self) -> Iterator[Finding]:
        for old, new in self.pairs:
            if old.turn != new.turn:
                general = f"{_placeholder(new)} is now called in another turn"
                yield Finding(
                    "turn_changed",
                    f"{_placeholder(new)} is now called in {{}}, not in {{}}",
                    (self._name(new), str(new.turn), str(old.turn)),
                    (old.call, new.call),
                    Finding("turn_changed", general, (shorten(new.call.name),)),
                )

    def _regrouped(self, side: int, kind: FindingKind, when: str) -> Iterator[Finding]:
        """Yield the calls that share a step on `side` (0 is old, 1 is new) and not on the other."""
        for group in _groups(self.pairs, lambda both: both[side].position):
            if len({both[1 - side].position for both in group}) > 1:
                group.sort(key=lambda both: both[1 - side].position)
                words, quoted = _describe_list(self._name(new) for _, new in group)
                is_asked = not any(new.is_hosted or new.is_local for _, new in group)
                how = "in parallel" if is_asked else "in one step"
                about = tuple(compared.call for both in group for compared in both)
                words = f"{words} are {when} called {how}"
                _, names = _describe_list(shorten(new.call.name) for _, new in group)
                yield Finding(kind, words, quoted, about, Finding(kind, words, names))

    def _name(self, compared: ComparedCall) -> str:
        call = compared.call
        return in_full(call) if call.name in self._repeated else shorten(call.name)


def in_full(call: ToolCall) -> str:
    """Return a call with its arguments, as one short line."""
    return TraceFormatter().call(call.name, call.args, 100)


def _placeholder(compared: ComparedCall) -> str:
    return "the hosted tool {}" if compared.is_hosted else "{}"


def _threads(steps: Steps) -> list[list[Step]]:
    threads: list[list[Step]] = []
    homes: dict[int, list[Step]] = {}
    for step in steps:
        thread = homes.get(id(step.node.parent))
        if thread is None:
            thread = []
            threads.append(thread)
        thread.append(step)
        homes[id(step.node)] = thread
    return threads


def _opening(steps: Steps) -> tuple[str, ...]:
    return tuple(message.text for message in steps[0].messages)


def _tools(steps: Steps) -> frozenset[str]:
    return frozenset(steps[0].prompt.tools)


def _unpaired(
    side: Sequence[ComparedRequest],
    paired: set[int],
    other: Sequence[ComparedRequest],
    kind: FindingKind,
) -> Iterator[Finding]:
    here, there = (Counter(write.target for write in requests) for requests in (side, other))
    groups: dict[tuple[str, ...], list[ComparedRequest]] = {}
    for index, write in enumerate(side):
        if index not in paired:
            groups.setdefault(write.target, []).append(write)
    for target, group in groups.items():
        counts = len(group), here[target], there[target]
        words = _describe_count("sent", *counts, is_gain=kind == "write_gained")
        about = tuple(write.request for write in group)
        words = f"the write {{}} {words}"
        general = Finding(kind, words, (group[0].general_label,))
        yield Finding(kind, words, (group[0].label,), about, general)


def _split_turns(steps: Steps) -> list[list[Step]]:
    """Some frameworks put a user's message after each result, and that opens no turn."""
    turns: list[list[Step]] = []
    for step in steps:
        parent = step.node.parent
        if parent is None or (not parent.calls and any(m.is_input for m in step.messages)):
            turns.append([])
        turns[-1].append(step)
    return turns


def _input_text(steps: Steps) -> str:
    return last_input(steps[0]) or ""


def _compared_calls(turns: Sequence[Turn], rules: Rules, ids: FreshIds) -> Iterator[ComparedCall]:
    steps = ((turn, step) for turn in turns for step in turn.steps)
    for position, (turn, step) in enumerate(steps):
        calls = []
        for is_hosted, group in ((True, step.hosted_calls), (False, step.calls)):
            for call in group:
                args = ids.value(rules.value(call.args))
                calls.append((call, is_hosted, args, (is_hosted, call.name, fingerprint(args))))
        sibling_calls = frozenset(key for *_, key in calls)
        for fields in calls:
            yield ComparedCall(*fields, position, turn, sibling_calls, bool(step.node.local_calls))


def _answer_finding(is_gained: bool, turn: Turn | None = None) -> Finding:
    general = Finding("answer_lost", "the agent no longer gives an answer")
    if is_gained:
        general = Finding("answer_gained", "the agent now gives an answer")
    if turn is None:
        return general
    in_a_turn = Finding(general.kind, f"{general.words} in some turn")
    return Finding(general.kind, f"{general.words} in {{}}", (str(turn),), general=in_a_turn)


def _describe_answer(turn: Turn) -> tuple[str, tuple[str, ...]]:
    """Return words and quotations for the way in which a turn is answered."""
    if not turn.output_tools:
        return "as text", ()
    words, quoted = _describe_list(map(shorten, sorted(turn.output_tools)))
    return f"through {words}", quoted


def _describe_list(names: Iterable[str]) -> tuple[str, tuple[str, ...]]:
    """Return words and quotations for "a, b and c"."""
    quoted = tuple(names)
    words = ["{}"] * min(len(quoted), _MOST_PARTS)
    if len(quoted) > _MOST_PARTS:
        words.append(f"{len(quoted) - _MOST_PARTS:,} more")
    *head, last = words
    if head:
        last = f"{', '.join(head)} and {last}"
    return last, quoted[:_MOST_PARTS]


def _describe_change(old: Any, new: Any) -> tuple[str, tuple[str, ...]]:
    """Return words and quotations for how one value became another."""
    found = list(islice(differences(old, new), _MOST_PARTS + 1))
    words = []
    quoted: list[str] = []
    for difference in found[:_MOST_PARTS]:
        path = shorten(difference.path)
        if difference.old is ABSENT:
            words.append("{} is new, {}")
            quoted += [path, excerpts("", to_text(difference.new))[1]]
        elif difference.new is ABSENT:
            words.append("{} is gone, was {}")
            quoted += [path, excerpts(to_text(difference.old), "")[0]]
        elif path:
            words.append("{} was {}, now {}")
            quoted += [path, *excerpts(to_text(difference.old), to_text(difference.new))]
        else:
            words.append("was {}, now {}")
            quoted += excerpts(to_text(difference.old), to_text(difference.new))
    if len(found) > _MOST_PARTS:
        words.append("and more")
    return "; ".join(words), tuple(quoted)


def _describe_fields(old: Any, new: Any) -> tuple[str, tuple[str, ...]]:
    """Return words and quotations for where two values differ, to follow a sentence."""
    found = islice(differences(old, new), _MOST_PARTS)
    paths = [shorten(difference.path) for difference in found if difference.path]
    if not paths:
        return "", ()
    words, quoted = _describe_list(paths)
    return f", in {words}", quoted


def _describe_count(verb: str, unpaired: int, here: int, there: int, *, is_gain: bool) -> str:
    """Return words for items with no partner. `here` and `there` count their like on each side."""
    if there and is_gain:
        return f"is now {verb} {_times(here)}, not {_times(there)}"
    if there:
        return f"is now {verb} {_times(there)}, not {_times(here)}"
    if not is_gain:
        return f"is no longer {verb}"
    if unpaired == 1:
        return f"is now {verb}"
    return f"is now {verb} {_times(here)}"


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def _groups(items: Iterable[Any], key: Callable[[Any], object]) -> Iterable[list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups.values()
