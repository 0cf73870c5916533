"""Which of the user's turns each step answers.

The same calls in the same order can still be another behaviour: a refund that is made before the
customer has said yes, and no longer after.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from replay._trace.diff.align import pair
from replay._trace.diff.findings import Finding, listed
from replay._trace.diff.threads import Steps
from replay._trace.phrases import last_input, shorten
from replay._trace.reading import Step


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
