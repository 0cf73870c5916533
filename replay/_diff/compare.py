"""Two runs, compared."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from itertools import zip_longest
from typing import Any, Literal

from replay._align import align, gaps
from replay._cassette import files
from replay._cassette.cassette import Account, Cassette, account_of
from replay._diff import causes
from replay._diff.behaviour import (
    Calls,
    ComparedRequest,
    Finding,
    changed_endings,
    changed_writes,
    in_step,
    turns_of,
)
from replay._diff.causes import Cause
from replay._diff.values import Steady, fingerprint, steadied
from replay._interaction import jsonpath, urls
from replay._interaction.json_body import to_text
from replay._interaction.messages import CALL, Interaction, Request
from replay._matching import normalize
from replay._matching.classify import Reads, operation_name
from replay._matching.equivalence import same_traffic
from replay._matching.normalize import IGNORED, Normalizer, without_ignored
from replay._redaction.secrets import redactor_for
from replay._settings import Settings
from replay._text import shorten
from replay._trace.steps import Step, WorldRequest, read_entries
from replay._trace.timeline import last_input

# Finds the cassette that went and the one that came which are the same case.
#
# git's own guess goes by lines in common, and any two cassettes of one agent have most in common.


# A name, with the old cassette and the new.
Versions = tuple[str, Cassette | None, Cassette | None]
_Key = Callable[[str, Cassette], Hashable]


def pair_renamed(versions: Sequence[Versions]) -> list[Versions]:
    gone = {name: old for name, old, new in versions if old and not new}
    came = {name: new for name, old, new in versions if new and not old}
    joined = [each for each in versions if each[1] and each[2]]
    for key in (_stem, _traffic, _case, _opening) if gone and came else ():
        before, after = _grouped(gone, key), _grouped(came, key)
        for shared in before.keys() & after.keys() - {None}:
            # Equal traffic may be paired at will. Otherwise a guess could hide a removal.
            if key is _traffic or len(before[shared]) == len(after[shared]) == 1:
                for old, new in zip(before[shared], after[shared], strict=False):
                    joined.append((f"{old} -> {new}", gone.pop(old), came.pop(new)))
    joined += [(name, old, None) for name, old in gone.items()]
    joined += [(name, None, new) for name, new in came.items()]
    return sorted(joined, key=lambda each: each[0])


def _grouped(cassettes: dict[str, Cassette], key: _Key) -> dict[Hashable, list[str]]:
    groups = defaultdict(list)
    for name, cassette in cassettes.items():
        groups[key(name, cassette)].append(name)
    return groups


def _stem(name: str, cassette: Cassette) -> str:
    return name[: -len(files.check_suffix(name))]


def _traffic(name: str, cassette: Cassette) -> Hashable:
    return cassette.origin.recorded_at, tuple(cassette.interactions)


def _case(name: str, cassette: Cassette) -> Hashable:
    return os.path.basename(_stem(name, cassette)), _opening(name, cassette)


def _opening(name: str, cassette: Cassette) -> str | None:
    steps = (entry for entry in read_entries(cassette.interactions) if isinstance(entry, Step))
    return next(map(last_input, steps), None)


# Leaves out of a diff what a match leaves out: what is ignored, aliased or volatile.


_IGNORED = "<ignored>"


class Steadying:
    def __init__(self, settings: Settings) -> None:
        self._normalizer = Normalizer(settings)
        self._reads = Reads(settings.reads, self._normalizer.hosts)

    def for_model(self, interactions: Iterable[Interaction]) -> Steady:
        heads = {(i.request.method, i.request.url) for i in interactions if i.lane == "model"}
        shapes = [self._normalizer.normalize(Request(*head)) for head in sorted(heads)]
        regexes = tuple(dict.fromkeys(regex for shape in shapes for regex in shape.ignore_text))
        paths = frozenset(path for shape in shapes for path in shape.ignore)

        def fields(given: Mapping[str, Any]) -> Mapping[str, Any]:
            return _pruned(normalize.without_volatile_fields(given, "model"), paths) or {}

        return Steady(partial(_text, regexes=regexes), fields)

    def sent(self, world: WorldRequest) -> ComparedRequest:
        request = world.interaction.request
        shape, named = self._normalizer.normalize(request), operation_name(request.fields) or ""
        text = partial(_text, regexes=shape.ignore_text)
        body = _pruned(shape.body, shape.ignore)
        if isinstance(body, dict):
            body = {
                name: value
                for name, value in body.items()
                if not (isinstance(value, str) and normalize.is_generated(request, name, value))
            }
        query = _pruned(shape.query, shape.ignore)
        content = {"query": query or {}, "header": shape.headers, "body": body}
        url = urls.without_loopback_port(request.url)
        is_call = request.method == CALL
        label = f"{url.removeprefix(urls.FUNCTION)}()" if is_call else f"{request.method} {url}"
        return ComparedRequest(
            request=world,
            is_write=not self._reads.includes(request),
            label=shorten(label + (f" ({named})" if named else ""), 160),
            target=(request.method, shape.origin, text(shape.path), named),
            content=steadied(content, text),
        )


def _text(text: str, regexes: tuple[re.Pattern[str], ...]) -> str:
    text = without_ignored(text, regexes).replace(IGNORED, _IGNORED)
    return urls.LOOPBACK_PORT.sub(r"\1", text)


def _pruned(value: Any, paths: jsonpath.Paths) -> Any:
    if () in paths:
        return None
    if isinstance(value, dict):
        fields = ((name, jsonpath.follow(paths, name)) for name in value)
        return {name: _pruned(value[name], below) for name, below in fields if () not in below}
    if isinstance(value, list):
        items = ((item, jsonpath.follow(paths, at, len(value))) for at, item in enumerate(value))
        return [_pruned(item, below) for item, below in items if () not in below]
    return str(value) if isinstance(value, Decimal) else value


@dataclass(frozen=True, slots=True)
class Side:
    steps: Sequence[Step] = ()
    sent: Sequence[ComparedRequest] = ()


@dataclass(frozen=True, slots=True)
class Comparison:
    behaviour: tuple[Finding, ...] = ()
    causes: tuple[Cause, ...] = ()
    # Old and new, for each answer that changed. A side that gave none has "".
    answers: tuple[tuple[str, str], ...] = ()


def compare_traces(old: Side, new: Side, steady: Steady) -> Comparison:
    before, after = in_step(old.steps, new.steps)
    turns = turns_of(before, after)
    calls = Calls(*turns, steady)
    behaviour = (*calls.findings(), *changed_writes(old.sent, new.sent))
    found = (*causes.in_prompts(before, after, steady), *causes.in_results(calls.pairs, steady))
    return Comparison(
        behaviour=(*behaviour, *changed_endings(*turns)),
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


# "wording" is any change that is not one of behaviour.
Status = Literal["same", "wording", "behaviour", "new", "removed"]
_REMOVED = Comparison((Finding("cassette_removed", "the cassette was removed"),))
_UNREADABLE = Finding(
    "unreadable", "the model's traffic changed, in a format whose tool calls cannot be read"
)


@dataclass(frozen=True, slots=True)
class CassetteDiff:
    name: str
    status: Status
    old: Account | None
    new: Account | None
    comparison: Comparison = field(default_factory=Comparison)

    @property
    def behaviour_changed(self) -> bool:
        return bool(self.comparison.behaviour)


def compare_cassettes(
    name: str, old: Cassette | None, new: Cassette | None, settings: Settings
) -> CassetteDiff:
    before, after = _accounts(old, new, settings)
    if before is None:
        return CassetteDiff(name, "new" if after else "same", None, after)
    if after is None:
        return CassetteDiff(name, "removed", before, None, _REMOVED)
    steadying = Steadying(settings)
    comparison = compare_traces(
        Side(before.steps, list(map(steadying.sent, before.requests))),
        Side(after.steps, list(map(steadying.sent, after.requests))),
        steadying.for_model((*before.interactions, *after.interactions)),
    )
    if not same_traffic(before.unreadable, after.unreadable):
        comparison = replace(comparison, behaviour=(*comparison.behaviour, _UNREADABLE))
    status: Status = "behaviour" if comparison.behaviour else "wording"
    if comparison == Comparison() and same_traffic(before.interactions, after.interactions):
        status = "same"
    return CassetteDiff(name, status, before, after, comparison)


def _accounts(
    old: Cassette | None, new: Cassette | None, settings: Settings
) -> tuple[Account | None, Account | None]:
    """Both are read alike, or the way of reading would show as a change."""
    redactor = redactor_for(settings)
    if old and new:
        redactor.learn(new.interactions)
    tools = [tool for cassette in (old, new) if cassette for tool in cassette.output_tools]
    before, after = (account_of(c, settings, redactor, tools) if c else None for c in (old, new))
    return before, after
