"""What many cassettes' comparisons have in common, so that a report says each thing once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

from replay._diff.behaviour import Finding
from replay._diff.causes import Cause, Kind
from replay._diff.compare import CassetteDiff

_RANKS = {kind: rank for rank, kind in enumerate(get_args(Kind))}
# The fewest cassettes whose different changes to one thing are said as one.
_LEAST_ALIKE = 3


@dataclass(frozen=True, slots=True)
class SharedFinding:
    """A finding that several cassettes have, with each one's name and its own wording."""

    title: Finding
    cases: Sequence[tuple[str, Finding]]


@dataclass(frozen=True, slots=True)
class CauseGroup:
    """One cause, or the different changes that several cassettes have to one thing."""

    title: str
    names: Sequence[str]
    # The first stands for the rest.
    causes: Sequence[Cause]


def group_findings(
    diffs: Sequence[CassetteDiff],
) -> tuple[list[SharedFinding], list[tuple[str, list[Finding]]]]:
    """Return the shared findings, commonest first, and then each cassette's own."""
    places: dict[Finding, dict[int, list[Finding]]] = {}
    for index, diff in enumerate(diffs):
        for finding in diff.comparison.behaviour:
            places.setdefault(finding.general or finding, {}).setdefault(index, []).append(finding)
    shared = []
    for general, found in places.items():
        if len(found) > 1:
            cases = [(diffs[index].name, each) for index, own in found.items() for each in own]
            title = general
            if len({finding for _, finding in cases}) == 1:
                title = cases[0][1]
            shared.append(SharedFinding(title, cases))
    shared.sort(key=lambda group: -len(group.cases))
    single = [
        (diff.name, [f for f in diff.comparison.behaviour if len(places[f.general or f]) == 1])
        for diff in diffs
    ]
    return shared, [(name, findings) for name, findings in single if findings]


def shared_causes(diffs: Sequence[CassetteDiff]) -> list[tuple[Cause, list[str]]]:
    """Return each cause once with the cassettes that have it, by kind and then the widest first."""
    found: dict[Cause, list[tuple[str, int | None]]] = {}
    for diff in diffs:
        for cause in diff.comparison.causes:
            found.setdefault(cause, []).append((diff.name, cause.line))
    shared = []
    for cause, places in found.items():
        if len({line for _, line in places}) > 1:
            cause = replace(cause, line=None)
        shared.append((cause, [name for name, _ in places]))
    return sorted(shared, key=lambda item: (_RANKS[item[0].kind], -len(item[1])))


def group_causes(diffs: Sequence[CassetteDiff]) -> list[CauseGroup]:
    """Return the ranked causes, with those joined that differ only by each case's own data."""
    ranked = shared_causes(diffs)
    alike: dict[str, list[tuple[Cause, list[str]]]] = {}
    for cause, names in ranked:
        if topic := _topic(cause, names):
            alike.setdefault(topic, []).append((cause, names))
    for topic, members in list(alike.items()):
        if len(members) == 1 or len(_names(members)) < _LEAST_ALIKE:
            del alike[topic]
    groups = []
    for cause, names in ranked:
        topic = _topic(cause, names)
        if topic not in alike:
            groups.append(CauseGroup(cause.title, names, [cause]))
        elif cause is alike[topic][0][0]:
            causes = [member for member, _ in alike[topic]]
            groups.append(CauseGroup(topic, _names(alike[topic]), causes))
    return groups


def _topic(cause: Cause, names: Sequence[str]) -> str:
    """Return what a cause may be joined with others under. An edit that is shared stands alone."""
    if cause.topic or len(names) > 1:
        return cause.topic
    return cause.subject


def _names(members: Sequence[tuple[Cause, list[str]]]) -> list[str]:
    return list(dict.fromkeys(name for _, names in members for name in names))
