"""Two runs, compared."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from replay._interaction.jsonbody import to_text
from replay._trace.diff import causes, threads, user_turns
from replay._trace.diff.align import align, gaps
from replay._trace.diff.calls import Calls
from replay._trace.diff.causes import Cause
from replay._trace.diff.findings import Finding
from replay._trace.diff.requests import Sent, changed_writes
from replay._trace.diff.values import Steady, fingerprint, steadied
from replay._trace.reading import Step


@dataclass(frozen=True, slots=True)
class Side:
    steps: Sequence[Step] = ()
    sent: Sequence[Sent] = ()


@dataclass(frozen=True, slots=True)
class Comparison:
    behaviour: tuple[Finding, ...] = ()
    causes: tuple[Cause, ...] = ()
    # Old and new, for each answer that changed. A side that gave none has "".
    answers: tuple[tuple[str, str], ...] = ()


def compare(old: Side, new: Side, steady: Steady) -> Comparison:
    before, after = threads.in_step(old.steps, new.steps)
    turns = user_turns.turns_of(before, after)
    calls = Calls(*turns, steady)
    behaviour = (*calls.findings(), *changed_writes(old.sent, new.sent))
    found = (*causes.in_prompts(before, after, steady), *causes.in_results(calls.pairs, steady))
    return Comparison(
        behaviour=(*behaviour, *user_turns.changed_endings(*turns)),
        causes=tuple(dict.fromkeys(found)),
        answers=tuple(_changed_answers(before, after, steady)),
    )


def _answers(steps: Sequence[Step], steady: Steady) -> Iterator[tuple[str, str]]:
    """Each as it is compared and as it is shown. What is said beside a call is no answer."""
    for step in steps:
        for output in step.outputs:
            yield fingerprint(steadied(output, steady.text)), to_text(output)
        if step.reply.text and not (step.calls or step.outputs):
            yield steady.text(step.reply.text), step.reply.text


def _changed_answers(
    old: Sequence[Step], new: Sequence[Step], steady: Steady
) -> Iterator[tuple[str, str]]:
    before, after = list(_answers(old, steady)), list(_answers(new, steady))
    matches = align([key for key, _ in before], [key for key, _ in after])
    for gone, came in gaps(matches, len(before), len(after)):
        yield from zip_longest(
            (before[i][1] for i in gone), (after[j][1] for j in came), fillvalue=""
        )
