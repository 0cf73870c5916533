"""How the writes of two runs differ. Their order does not count: parallel tools race."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from replay._trace.diff.align import pair
from replay._trace.diff.findings import Finding, Kind, altered, recounted
from replay._trace.diff.values import fingerprint
from replay._trace.reading import WorldRequest


@dataclass(frozen=True, eq=False)
class Sent:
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


def changed_writes(old: Sequence[Sent], new: Sequence[Sent]) -> Iterator[Finding]:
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
    side: Sequence[Sent], paired: set[int], other: Sequence[Sent], kind: Kind
) -> Iterator[Finding]:
    here, there = (Counter(sent.target for sent in each) for each in (side, other))
    groups: dict[tuple[str, ...], list[Sent]] = {}
    for index, sent in enumerate(side):
        if index not in paired:
            groups.setdefault(sent.target, []).append(sent)
    for target, group in groups.items():
        counts = len(group), here[target], there[target]
        words = recounted("sent", *counts, is_gain=kind == "write_gained")
        about = tuple(sent.request for sent in group)
        yield Finding(kind, f"the write {{}} {words}", (group[0].label,), about)
