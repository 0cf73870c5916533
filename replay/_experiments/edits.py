"""The edits between a cassette's model requests and today's, and undoing some of them in flight.

Each live request is paired with the recorded one that is set up most like it, and the two are
merged: wherever they differ there is one `Edit`, and the request takes the old side or the new.
An edit is known by its recorded side, so it stays the same edit from step to step and from run to
run, even if its new text holds the time of day.

The conversation is left alone, since the live model writes another one each time. Only what the
run's first request holds, such as worked examples, is known not to come from the model.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any
from urllib.parse import quote

from replay._align import align, gaps, longest_rising
from replay._cassette.cassette import Cassette
from replay._interaction import jsonpath, urls
from replay._interaction.json_body import Json, to_text
from replay._interaction.jsonpath import Paths
from replay._interaction.messages import Request
from replay._matching.json_diff import ABSENT, fingerprint
from replay._matching.normalize import Normalizer, Rules, is_generated
from replay._matching.variables import Pending, Variables
from replay._playback.player import Decision, GoLive, Replay
from replay._providers import registry
from replay._providers.base import Provider
from replay._redaction.rewriter import Rewriter
from replay._settings import Settings

# These say how the answer travels or which state it continues, which the agent's code relies on.
_NEVER_UNDONE = frozenset(
    {"stream", "stream_options", "store", "background", "conversation"}
    | {"previous_response_id", "previous_interaction_id"}
)
_SYSTEM_FIELDS = ("system", "instructions", "systemInstruction", "system_instruction")
_SYSTEM_PROMPT = "system prompt"
# The keys under which the formats put a tool's name and definition.
_TOOL_WRAPPERS = ("function", "custom", "toolSpec")
_WORD = re.compile(r"\w+")
# Two lines that share fewer of their words are not one line reworded.
_ALIKE = 0.15
_MOST_COMPARISONS = 40_000


@dataclass(frozen=True, slots=True)
class Edit:
    """One difference that can be undone on its own. Equal edits are one, wherever they are met."""

    identity: Hashable
    title: str = field(compare=False)
    removed: tuple[str, ...] = field(compare=False)
    added: tuple[str, ...] = field(compare=False)


@dataclass(frozen=True, eq=False)
class _Parts:
    """A model request, taken apart."""

    request: Request
    provider: Provider
    model: str | None
    setup: dict[str, Any]
    history_key: str | None
    system_messages: list[Any]
    dialogue: list[Any]

    @cached_property
    def words(self) -> frozenset[str]:
        return _words([self.setup, self.system_messages])

    @property
    def model_in_path(self) -> str | None:
        """The model's name as the path spells it, if the path has it."""
        if self.model is None:
            return None
        url = self.request.url
        spellings = (self.model, quote(self.model, safe=""))
        return next((name for name in spellings if _as_segment(name).search(url)), None)

    def continues(self, earlier: "_Parts") -> bool:
        return self.dialogue[: len(earlier.dialogue)] == earlier.dialogue


class RecordedPrompts:
    """The model requests of a cassette, as the old side of every edit."""

    def __init__(self, cassette: Cassette, settings: Settings) -> None:
        self.normalizer = Normalizer(settings)
        self.stand_ins = cassette.origin.stand_ins
        sent = (each.request for each in cassette.interactions if each.lane == "model")
        self._steps = list(filter(None, map(_take_apart, sent)))
        self._openers: list[_Parts] = []
        for step in self._steps:
            if not any(map(step.continues, self._openers)):
                self._openers.append(step)

    def partner_of(self, live: _Parts, number: int) -> _Parts | None:
        """Return the request that is set up most like `live`, and nearest to that step's number."""
        ranked = [
            (_likeness(step.words, live.words), -abs(at - number), at)
            for at, step in enumerate(self._steps)
            if step.provider is live.provider
        ]
        return self._steps[max(ranked)[-1]] if ranked else None

    def opener_like(self, live: _Parts) -> _Parts | None:
        """Return the first request of the conversation that starts most like `live`."""
        words = live.words | _words(live.dialogue)
        return max(
            (step for step in self._openers if step.provider is live.provider),
            key=lambda step: _likeness(step.words | _words(step.dialogue), words),
            default=None,
        )


class Undoer:
    """The rewriter of one run's model requests. `undoes` is asked about each edit that is met."""

    def __init__(self, recorded: RecordedPrompts, undoes: Callable[[Edit], bool]) -> None:
        self.has_undone = False
        self._recorded = recorded
        self._undoes = undoes
        self._variables = Variables(recorded.stand_ins)
        self._steps = 0
        self._first: _Parts | None = None
        self._recorded_first: _Parts | None = None

    def vary(self, decision: Decision) -> Decision:
        """Have a live model request sent with the chosen edits undone."""
        match decision:
            case Replay(interaction) if interaction.lane == "model":  # It holds no edit.
                self._count_step(interaction.request)
            case GoLive(request, "model", instead):
                if old := self.rewrite(instead or request):
                    self.has_undone = True
                    return replace(decision, send_instead=old)
        return decision

    def rewrite(self, request: Request) -> Request | None:
        """Return the request with the chosen edits undone, or `None` if it holds none of them."""
        live = self._count_step(request)
        old = self._recorded.partner_of(live, self._steps - 1) if live else None
        if live is None or old is None:
            return None
        both = [self._recorded.normalizer.normalize(side.request) for side in (old, live)]
        rules = Rules.of("model", both, ())
        merge = _Merge(live, rules, self._variables, self._undoes)
        kept = {key: request.fields[key] for key in _NEVER_UNDONE.intersection(request.fields)}
        body = merge.setup(old.setup, live.setup) | kept
        if live.history_key:
            body[live.history_key] = self._history(merge, old, live)
        url = merge.url(old, live)
        if not merge.has_undone:
            return None
        return Request(request.method, url, request.headers, Json(body))

    def _count_step(self, request: Request) -> _Parts | None:
        live = _take_apart(request)
        if live is None:
            return None
        if self._first is None:
            self._first = live
            self._recorded_first = self._recorded.opener_like(live)
        self._steps += 1
        return live

    def _history(self, merge: "_Merge", old: _Parts, live: _Parts) -> list[Any]:
        before = old.system_messages
        after = live.system_messages
        rest = live.dialogue
        if self._first and self._recorded_first and live.continues(self._first):
            before = [*before, *self._recorded_first.dialogue]
            after = [*after, *self._first.dialogue]
            rest = rest[len(self._first.dialogue) :]
        return [*merge.messages(before, after), *rest]


@dataclass(frozen=True, slots=True)
class _Place:
    """Where a value stands: in words, and by what the `ignore` setting names below it."""

    name: str
    ignore: Paths
    # Whether the name covers all that lies below, as "system prompt" covers its blocks.
    is_prose: bool = False
    key: str | None = None

    def field(self, key: str) -> "_Place":
        name = self.name
        if not self.is_prose and key not in _TOOL_WRAPPERS:
            name += key if name.endswith(" ") else f".{key}"
        return _Place(name, jsonpath.follow(self.ignore, key), self.is_prose, key)

    def item(self, index: int, length: int) -> "_Place":
        return replace(self, ignore=jsonpath.follow(self.ignore, index, length))

    @property
    def title(self) -> str:
        return self.name.rstrip(", ")


class _Merge:
    """The merge of one recorded request with one live request."""

    def __init__(
        self, live: _Parts, rules: Rules, variables: Variables, undoes: Callable[[Edit], bool]
    ) -> None:
        self.has_undone = False
        self._live = live
        self._rules = rules
        self._variables = variables
        self._undoes = undoes
        self._seen: Counter[Hashable] = Counter()

    def setup(self, old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
        """Merge the fields other than the history."""
        merged = {}
        for key in new | old:
            place = _Place("parameter ", self._rules.ignore).field(key)
            if key in _SYSTEM_FIELDS:
                place = replace(place, name=_SYSTEM_PROMPT, is_prose=True)
            elif key in ("model", "tools"):
                place = replace(place, name=key)
            merged[key] = self._value(old.get(key, ABSENT), new.get(key, ABSENT), place)
        return _present(merged)

    def url(self, old: _Parts, new: _Parts) -> str:
        """Merge the name of the model, for the formats that have it in the path."""
        url = new.request.url
        was = old.model_in_path
        now = new.model_in_path
        if not (was and now) or old.model == new.model:
            return url
        edit = Edit(("model", old.model, 0), "model", _shown(old.model), _shown(new.model))
        if self._chooses_old(edit):
            return _as_segment(now).sub(lambda _: was, url, count=1)
        return url

    def messages(self, old: list[Any], new: list[Any]) -> list[Any]:
        """Merge the messages that a history starts with."""
        ignore = jsonpath.follow(self._rules.ignore, self._live.history_key or "")
        if () in ignore:
            return new
        read = self._live.provider.read_message

        def kind(item: Any) -> Hashable:
            return read(item).role, len(read(item).calls)

        def place_of(item: Any) -> _Place:
            role = read(item).role
            return _Place(_SYSTEM_PROMPT if role == "system" else f"{role} message", ignore, True)

        return self._items(old, new, kind, place_of)

    def _value(self, old: Any, new: Any, place: _Place) -> Any:
        if () in place.ignore or self._is_same(old, new, place):
            return new
        if isinstance(old, dict) and isinstance(new, dict) and old.get("type") == new.get("type"):
            return _present(
                {
                    key: self._value(old.get(key, ABSENT), new.get(key, ABSENT), place.field(key))
                    for key in new | old
                }
            )
        if isinstance(old, list) and isinstance(new, list):
            items = [*old, *new]
            if all(map(_tool_name, items)):
                return self._tools(old, new, place)
            if all(isinstance(item, dict) for item in items):
                return self._items(old, new, frozenset, lambda item: place)
        if isinstance(old, str) and isinstance(new, str) and (place.is_prose or "\n" in old + new):
            return "\n".join(self._lines(old.split("\n"), new.split("\n"), place))
        edit = self._edit(place.title, "\n".join(_shown(old)), _shown(old), _shown(new))
        restored = self._restored(old, new)
        return restored if self._chooses_old(edit) else new

    def _tools(self, old: list[Any], new: list[Any], place: _Place) -> list[Any]:
        before = {_tool_name(tool): tool for tool in old}
        after = {_tool_name(tool): tool for tool in new}
        merged = {}
        for index, name in enumerate(after | before):
            own = replace(place.item(index, len(new)), name=f"tool {name}, ")
            merged[name] = self._value(before.get(name, ABSENT), after.get(name, ABSENT), own)
        was = [name for name in before if name in after]
        now = [name for name in after if name in before]
        order = [*after, *(name for name in before if name not in after)]
        if was == now and not after.keys() - before.keys():
            order = list(before)
        elif was != now:
            edit = self._edit("order of the tools", "", (", ".join(was),), (", ".join(now),))
            if self._chooses_old(edit):
                order = list(before | after)
        return list(_present({name: merged[name] for name in order}).values())

    def _items(
        self,
        old: list[Any],
        new: list[Any],
        kind: Callable[[Any], Hashable],
        place_of: Callable[[Any], _Place],
    ) -> list[Any]:
        """Merge messages. A run that came or went is one edit, as with a call and result."""
        same = align(list(map(fingerprint, old)), list(map(fingerprint, new)))
        pairs = list(same)
        for gone, came in gaps(same, len(old), len(new)):
            alike = align([kind(old[i]) for i in gone], [kind(new[j]) for j in came])
            pairs += [(gone[i], came[j]) for i, j in alike]
        merged: list[Any] = []
        for gone, came, pair in _stretches(pairs, len(old), len(new)):
            removed = old[gone.start : gone.stop]
            added = new[came.start : came.stop]
            if removed or added:
                title = place_of([*added, *removed][0]).title
                if len(removed) + len(added) > 1:
                    title += " and what follows it"
                anchor = fingerprint(old[max(gone.start - 1, 0) : gone.stop])
                edit = self._edit(title, anchor, _texts(removed), _texts(added))
                merged += self._restored(removed, added) if self._chooses_old(edit) else added
            if pair:
                i, j = pair
                merged.append(self._value(old[i], new[j], place_of(new[j]).item(j, len(new))))
        return merged

    def _lines(self, old: list[str], new: list[str], place: _Place) -> Iterator[str]:
        same = align(list(map(self._rules.text, old)), list(map(self._rules.text, new)))
        pairs = list(same)
        for gone, came in gaps(same, len(old), len(new)):
            reworded = _reworded([old[i] for i in gone], [new[j] for j in came])
            pairs += [(gone[i], came[j]) for i, j in reworded]
        for gone, came, pair in _stretches(pairs, len(old), len(new)):
            for i in gone:
                title = f"{place.title}, old line {i + 1}"
                if self._chooses_old(self._edit(place.title, old[i], (old[i],), (), title)):
                    yield self._restored(old[i], "")
            for j in came:
                anchor = ("after", *old[max(gone.stop - 1, 0) : gone.stop])
                title = f"{place.title}, line {j + 1}"
                if not self._chooses_old(self._edit(place.title, anchor, (), (new[j],), title)):
                    yield new[j]
            if pair:
                yield self._line(old[pair[0]], new[pair[1]], place, pair[1] + 1)

    def _line(self, old: str, new: str, place: _Place, number: int) -> str:
        if self._is_same(old, new, place):
            return new
        edit = self._edit(place.title, old, (old,), (new,), f"{place.title}, line {number}")
        restored: str = self._restored(old, new)
        return restored if self._chooses_old(edit) else new

    def _is_same(self, old: Any, new: Any, place: _Place) -> bool:
        pending: Pending = {}
        if self._variables.fit_value(old, new, pending):
            self._variables.commit(pending)
            return True
        if not (isinstance(old, str) and isinstance(new, str)):
            return False
        if is_generated(self._live.request, place.key, old, new):
            return True
        return self._variables.fit(self._rules.text(old), self._rules.text(new), {})

    def _restored(self, old: Any, new: Any) -> Any:
        """Return a recorded value with this run's values in place of its stand-ins, where known."""
        if old is ABSENT:
            return old
        if isinstance(old, str) and isinstance(new, str):
            self._variables.learn(old, new)
        return Rewriter(self._variables.substitution(to_text(old))).value(old)

    def _edit(
        self,
        subject: str,
        anchor: Hashable,
        removed: tuple[str, ...],
        added: tuple[str, ...],
        title: str | None = None,
    ) -> Edit:
        earlier = self._seen[subject, anchor]
        self._seen[subject, anchor] += 1
        return Edit((subject, anchor, earlier), title or subject, removed, added)

    def _chooses_old(self, edit: Edit) -> bool:
        undoes = self._undoes(edit)
        self.has_undone |= undoes
        return undoes


def _take_apart(request: Request) -> _Parts | None:
    """Return the parts of a request that asks a model for a turn, or else `None`."""
    provider = registry.format_of(request)
    if provider is None:
        return None
    fields = request.fields
    prompt = provider.read_prompt(fields, urls.split(request.url).path)
    history = list(prompt.history)
    key = next((key for key, value in fields.items() if value and value == history), None)
    if key is None and isinstance(fields.get("input"), str):
        key = "input"  # Short for one message of the user's.
    system = list(takewhile(lambda item: provider.read_message(item).role == "system", history))
    setup = {name: fields[name] for name in fields if name != key and name not in _NEVER_UNDONE}
    return _Parts(request, provider, prompt.model, setup, key, system, history[len(system) :])


def _stretches(
    pairs: list[tuple[int, int]], old: int, new: int
) -> Iterator[tuple[range, range, tuple[int, int] | None]]:
    """Yield the unpaired ranges before each pair with that pair, and last those at the end."""
    pairs = sorted(pairs)
    for (gone, came), pair in zip(gaps(pairs, old, new), [*pairs, None], strict=True):
        yield gone, came, pair


def _reworded(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """Pair the lines of a changed stretch: by their words, and what lies between in order."""
    pairs = []
    if old and new and len(old) * len(new) <= _MOST_COMPARISONS:
        before = list(map(_words, old))
        after = list(map(_words, new))
        scored = [
            (-_likeness(a, b), abs(i - j), i, j)
            for i, a in enumerate(before)
            for j, b in enumerate(after)
        ]
        partners: dict[int, int] = {}
        for unlikeness, _, i, j in sorted(scored):
            if -unlikeness >= _ALIKE and i not in partners and j not in partners.values():
                partners[i] = j
        found = sorted(partners.items())
        pairs = [found[at] for at in longest_rising([j for _, j in found])]
    between = list(gaps(pairs, len(old), len(new)))
    for gone, came in between:
        if len(gone) == len(came):
            pairs += zip(gone, came, strict=True)
    return pairs


def _as_segment(name: str) -> re.Pattern[str]:
    return re.compile(f"(?<=[^/]/){re.escape(name)}(?=[/:])")


def _tool_name(item: Any) -> str:
    if not isinstance(item, dict):
        return ""
    for holder in (item, *map(item.get, _TOOL_WRAPPERS)):
        if isinstance(holder, dict) and isinstance(name := holder.get("name"), str):
            return name
    return ""


def _words(value: Any) -> frozenset[str]:
    return frozenset(_WORD.findall(to_text(value)))


def _likeness(a: frozenset[str], b: frozenset[str]) -> float:
    return len(a & b) / max(len(a | b), 1)


def _present(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not ABSENT}


def _shown(value: Any) -> tuple[str, ...]:
    if value is ABSENT:
        return ()
    return (value if isinstance(value, str) else to_text(value),)


def _texts(items: Sequence[Any]) -> tuple[str, ...]:
    return tuple(map(to_text, items))
