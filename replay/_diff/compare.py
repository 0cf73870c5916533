"""The comparison of two cassettes, and the pairing of cassettes that were renamed."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Literal

from replay._align import align, gaps
from replay._cassette import files
from replay._cassette.cassette import Cassette
from replay._cassette.view import CassetteView, view_of
from replay._diff import causes
from replay._diff.behaviour import (
    Calls,
    ComparedRequest,
    Finding,
    Turn,
    changed_endings,
    changed_writes,
    order_by_thread,
    pair_turns,
)
from replay._diff.causes import Cause
from replay._diff.endpoints import without_ids
from replay._diff.fresh_ids import Exchange, FreshIds
from replay._diff.input_secrets import spell_secrets_alike
from replay._diff.requests import ModelTraffic, RequestDiff
from replay._diff.shapes import as_reply
from replay._interaction import urls
from replay._interaction.json_body import to_text
from replay._interaction.messages import Interaction, Request
from replay._matching.classify import Reads, operation_name
from replay._matching.compare import Matcher
from replay._matching.equivalence import same_traffic
from replay._matching.json_diff import fingerprint
from replay._matching.normalize import (
    Normalizer,
    Rules,
    is_generated,
    loopback_ports,
    without_paths,
)
from replay._matching.variables import Variables
from replay._redaction.secrets import redactor_for
from replay._settings import Settings
from replay._text import shorten
from replay._trace.steps import LoneCall, Step, WorldRequest
from replay._trace.timeline import last_input
from replay._trace.trace import callers_of, entries_of

# A name, with the old cassette and the new.
Versions = tuple[str, Cassette | None, Cassette | None]
_Key = Callable[[str, Cassette], Hashable]

# "wording" is any change that is not one of behaviour.
Status = Literal["same", "wording", "behaviour", "new", "removed"]
_REMOVED = Finding("cassette_removed", "the cassette was removed")
_UNREADABLE = Finding(
    "unreadable", "the model's traffic changed, in a format whose tool calls cannot be read"
)


@dataclass(frozen=True, slots=True)
class Comparison:
    """What differs between two runs: behaviour, its causes, and the answers."""

    behaviour: tuple[Finding, ...] = ()
    causes: tuple[Cause, ...] = ()
    # Old and new, for each answer that changed. A side that gave none has "".
    answers: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, slots=True)
class CassetteDiff:
    """The change in one case's cassette. A side that does not exist is `None`."""

    name: str
    status: Status
    old: CassetteView | None
    new: CassetteView | None
    comparison: Comparison = field(default_factory=Comparison)

    @property
    def behaviour_changed(self) -> bool:
        """Whether the agent acts differently, and not only in other words."""
        return bool(self.comparison.behaviour)


def compare_cassettes(
    name: str, old: Cassette | None, new: Cassette | None, settings: Settings
) -> CassetteDiff:
    """Compare two versions of a cassette, either of which may be missing."""
    before, after = _views(old, new, settings)
    if old is None or before is None:
        return CassetteDiff(name, "new" if after else "same", None, after)
    if new is None or after is None:
        return CassetteDiff(name, "removed", before, None, Comparison((_REMOVED,)))
    ports = loopback_ports((*old.interactions, *new.interactions))
    comparison = _compare(before, after, settings, ports)
    headers = settings.match_headers
    if not same_traffic(before.unreadable, after.unreadable, headers):
        comparison = replace(comparison, behaviour=(*comparison.behaviour, _UNREADABLE))
    status: Status = "wording"
    if comparison.behaviour:
        status = "behaviour"
    elif comparison == Comparison() and same_traffic(
        before.interactions, after.interactions, headers
    ):
        status = "same"
    return CassetteDiff(name, status, before, after, comparison)


def pair_renamed(versions: Sequence[Versions]) -> list[Versions]:
    """Join each cassette that went with the one that came for the same case.

    git's own guess goes by lines in common, and any two cassettes of one agent have most in common.
    """
    gone = {name: old for name, old, new in versions if old and not new}
    came = {name: new for name, old, new in versions if new and not old}
    joined: list[Versions] = [(name, old, new) for name, old, new in versions if old and new]
    for key in (_stem, _traffic, _case, _opening):
        if not (gone and came):
            break
        before, after = _grouped(gone, key), _grouped(came, key)
        for shared in before.keys() & after.keys() - {None}:
            # Equal traffic may be paired at will. Otherwise a guess could hide a removal.
            if key is _traffic or len(before[shared]) == len(after[shared]) == 1:
                for old, new in zip(before[shared], after[shared], strict=False):
                    joined.append((f"{old} -> {new}", gone.pop(old), came.pop(new)))
    joined += [(name, old, None) for name, old in gone.items()]
    joined += [(name, None, new) for name, new in came.items()]
    return sorted(joined, key=lambda version: version[0])


def _views(
    old: Cassette | None, new: Cassette | None, settings: Settings
) -> tuple[CassetteView | None, CassetteView | None]:
    """Read both cassettes alike, since otherwise the way of reading would show as a change."""
    redactor = redactor_for(settings)
    if old and new:
        old, new = spell_secrets_alike(old, new)
        redactor.learn(new.interactions)
    tools = [tool for cassette in (old, new) if cassette for tool in cassette.output_tools]
    before, after = (view_of(c, settings, redactor, tools) if c else None for c in (old, new))
    return before, after


def _compare(
    old: CassetteView, new: CassetteView, settings: Settings, ports: set[str]
) -> Comparison:
    normalizer = Normalizer(settings)
    rules = _model_rules((*old.interactions, *new.interactions), normalizer, ports)
    before, after = order_by_thread(old.trace.steps, new.trace.steps)
    turns = pair_turns(before, after)

    reads = Reads(settings.reads, normalizer.hosts)
    old_requests = [_compared(request, normalizer, reads, ports) for request in old.trace.requests]
    new_requests = [_compared(request, normalizer, reads, ports) for request in new.trace.requests]

    ids = FreshIds()
    given = [text for step in (*before, *after) for text in _given_texts(step)]
    replies = ids.learn(_exchanges(old_requests), _exchanges(new_requests), given)
    replies += ids.learn(_tool_exchanges(before, rules), _tool_exchanges(after, rules), given)
    calls = Calls([_lone_calls(old), *turns[0]], [_lone_calls(new), *turns[1]], rules, ids)
    writes = changed_writes(_renamed(old_requests, ids), _renamed(new_requests, ids))
    if old.origin.imported or new.origin.imported:  # Its writes are unknown, which is not none.
        writes = changed_writes([], [])

    # No run gives the variables values, so a stand-in matches any value of its kind.
    matcher = Matcher(Variables(old.origin.stand_ins, loose=True))
    matcher.ports = ports
    requests = RequestDiff(
        ModelTraffic(old.interactions, entries_of(old.trace), normalizer),
        ModelTraffic(new.interactions, entries_of(new.trace), normalizer),
        matcher,
    )
    found = [
        *causes.in_prompts(before, after, rules),
        *causes.in_shapes(replies),
        *causes.in_results(calls.pairs, rules),
    ]
    return Comparison(
        behaviour=(*calls.findings(), *writes, *changed_endings(*turns)),
        causes=tuple(dict.fromkeys(requests.complete(found, before, after))),
        answers=tuple(_changed_answers(before, after, rules)),
    )


def _lone_calls(view: CassetteView) -> Turn:
    """Gather the calls that no step led to, as a turn whose key no other has."""
    lone = [step for step in callers_of(view.trace) if isinstance(step, LoneCall)]
    return Turn(sys.maxsize, 0, "outside any step", lone)


def _model_rules(
    interactions: Iterable[Interaction], normalizer: Normalizer, ports: set[str]
) -> Rules:
    heads = {(i.request.method, i.request.url) for i in interactions if i.lane == "model"}
    requests = [normalizer.normalize(Request(*head)) for head in sorted(heads)]
    return Rules.of("model", requests, ports)


def _compared(
    world: WorldRequest, normalizer: Normalizer, reads: Reads, ports: set[str]
) -> ComparedRequest:
    request = world.interaction.request
    normalized = normalizer.normalize(request)
    rules = Rules.of("world", [normalized], ports)
    operation = operation_name(request.fields) or ""
    body = without_paths(normalized.body, rules.ignore)
    if isinstance(body, dict):
        body = {
            name: value
            for name, value in body.items()
            if not (isinstance(value, str) and is_generated(request, name, value))
        }
    url = urls.without_loopback_port(request.url)
    query = without_paths(normalized.query, rules.ignore) or {}
    return ComparedRequest(
        request=world,
        is_write=not reads.includes(request),
        label=_label(request, url, operation),
        general_label=_label(request, _general_url(url), operation),
        target=(request.method, normalized.origin, rules.text(normalized.path), operation),
        content=rules.value({"query": query, "header": normalized.headers, "body": body}),
    )


def _given_texts(step: Step) -> Iterator[str]:
    """Yield what a step was told by the application and the user, and not by a tool."""
    if step.node.parent is None:
        yield step.system
    yield from (message.text for message in step.messages if message.is_input)


def _exchanges(requests: Sequence[ComparedRequest]) -> list[Exchange]:
    return [
        Exchange(
            each.target, each.content, as_reply(reply.text), f"the reply to {each.general_label}"
        )
        for each in requests
        if (reply := each.request.interaction.response)
    ]


def _tool_exchanges(steps: Sequence[Step], rules: Rules) -> list[Exchange]:
    """A tool may reach its backend by no HTTP, and then its result is all that there is."""
    return [
        Exchange(
            (call.name,),
            rules.value(call.args),
            rules.value(as_reply(call.result)),
            f"the result of {shorten(call.name)}",
        )
        for step in steps
        for call in step.calls
        if call.result is not None
    ]


def _renamed(requests: Sequence[ComparedRequest], ids: FreshIds) -> list[ComparedRequest]:
    return [
        replace(each, target=ids.target(each.target), content=ids.value(each.content))
        for each in requests
    ]


def _general_url(url: str) -> str:
    scheme, slashes, rest = url.partition("?")[0].partition("//")
    host, slash, path = rest.partition("/")
    return scheme + slashes + host + slash + without_ids(path)


def _label(request: Request, url: str, operation: str) -> str:
    label = f"{request.method} {url}"
    if request.is_function_call:
        label = f"{request.function_name}()"
    if operation:
        label += f" ({operation})"
    return shorten(label, 160)


def _answers(steps: Sequence[Step], rules: Rules) -> Iterator[tuple[str, str]]:
    """Yield each answer as it is compared and as it is shown. Text beside a call is no answer."""
    for step in steps:
        for output in step.outputs:
            yield fingerprint(rules.value(output)), to_text(output)
        if step.reply.text and not (step.calls or step.outputs):
            yield rules.text(step.reply.text), step.reply.text


def _changed_answers(
    old: Sequence[Step], new: Sequence[Step], rules: Rules
) -> Iterator[tuple[str, str]]:
    before, after = list(_answers(old, rules)), list(_answers(new, rules))
    matches = align([key for key, _ in before], [key for key, _ in after])
    for gone, came in gaps(matches, len(before), len(after)):
        yield from zip_longest(
            (before[i][1] for i in gone), (after[j][1] for j in came), fillvalue=""
        )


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
    steps = (entry for entry in entries_of(cassette.trace) if type(entry) is Step)
    return next(map(last_input, steps), None)
