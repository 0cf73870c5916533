"""Puts the steps of two runs in an order in which they can be compared.

A thread is a step that continues no other, with all that follow from it, handoffs included.
Threads may run at once, and then their order in a cassette is an accident of timing.
"""

from collections.abc import Sequence

from replay._trace.diff.align import pair
from replay._trace.reading import Step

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
