"""The causes that only the matcher sees.

`causes.py` reads a model request as a prompt, tools and messages. That reading leaves things out:
headers, the query, images, cache marks. So each pair of requests also goes through the matcher, and
each difference that it finds is one of three things:

- an echo of what the model said differently, such as the id of a call, which is no cause;
- a change in the reading, which `causes.py` puts in better words;
- anything else, which is a cause here.

If no cause is found at all, the second kind is shown too, as are changes in the model requests that
are not steps. So whatever makes a miss shows as a cause.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from replay._align import pair
from replay._diff.causes import Cause, Kind, in_value, is_imported, paired_conversations
from replay._diff.shapes import named_leaves
from replay._interaction import jsonpath
from replay._interaction.messages import Interaction
from replay._matching.compare import Matcher
from replay._matching.json_diff import ABSENT, NO_PATHS, Difference, Keys, fingerprint
from replay._matching.normalize import NormalizedRequest, Normalizer, without_paths
from replay._providers import payloads, registry
from replay._providers.base import Provider
from replay._text import plural, shorten
from replay._trace.conversations import StepNode
from replay._trace.steps import Entry, Step, WorldRequest

# The items of a history, by their index in it.
_Items = dict[int, Any]


@dataclass(frozen=True, slots=True)
class _StepRequest:
    """The request of one step, with its history set apart from its other fields."""

    setup: NormalizedRequest
    provider: Provider
    history_key: str
    history: list[Any]


class ModelTraffic:
    """The model lane of one cassette."""

    def __init__(
        self, interactions: Iterable[Interaction], entries: Sequence[Entry], normalizer: Normalizer
    ) -> None:
        self.steps: dict[Step, _StepRequest] = {}
        # The requests that are not steps: embeddings, counts of tokens, failures.
        self.others: list[NormalizedRequest] = []
        # Every string that the model sent back.
        self.issued: set[str] = set()
        outcomes = (entry for entry in entries if not isinstance(entry, WorldRequest))
        for interaction in interactions:
            if interaction.lane != "model":
                continue
            self.issued.update(_issued_strings(interaction))
            request = replace(normalizer.normalize(interaction.request), lane="model", origin="")
            provider = registry.format_of(interaction.request)
            if provider and isinstance(step := next(outcomes), Step):
                self.steps[step] = _split_history(request, provider, step)
            else:
                self.others.append(request)


class RequestDiff:
    """The matcher's comparison of two cassettes' model requests."""

    def __init__(self, old: ModelTraffic, new: ModelTraffic, matcher: Matcher) -> None:
        self._old = old
        self._new = new
        self._matcher = matcher
        self._unread: list[Cause] = []
        self._fallback: list[Cause] = []
        # The pairs of steps up to which the model has given the same replies on both sides.
        self._agreed: set[tuple[StepNode | None, StepNode | None]] = {(None, None)}

    def complete(
        self, causes: Sequence[Cause], old: Sequence[Step], new: Sequence[Step]
    ) -> list[Cause]:
        """Return `causes`, which come from reading these steps, with those that they lack."""
        for before, after in paired_conversations(old, new):
            self._compare_conversation(before, after)
        if causes or self._unread:
            return [*causes, *self._unread]
        self._compare_others()
        return self._fallback

    def _compare_conversation(self, old: Sequence[Step], new: Sequence[Step]) -> None:
        old_seen: list[Any] = []
        new_seen: list[Any] = []
        for old_step, new_step in zip(old, new, strict=False):
            before = self._old.steps[old_step]
            after = self._new.steps[new_step]
            if before.provider is not after.provider:  # Every field would differ.
                continue
            if is_imported(old_step) or is_imported(new_step):
                continue
            self._compare_setup(before, after)

            # What both sides carry over unchanged has been compared already.
            is_carried = _extends(before.history, old_seen) and _extends(after.history, new_seen)
            if not is_carried:
                old_seen = new_seen = []
            old_items = _items_from(before, len(old_seen))
            new_items = _items_from(after, len(new_seen))
            if (old_step.node.parent, new_step.node.parent) not in self._agreed:
                # Other replies make another history. Only the user's part is still comparable.
                old_items = _inputs(old_items, before.provider)
                new_items = _inputs(new_items, after.provider)
                if len(old_items) == len(new_items):
                    self._compare_history(before, after, old_items, new_items)
            else:
                self._compare_history(before, after, old_items, new_items)
                if _reply(old_step) == _reply(new_step):
                    self._agreed.add((old_step.node, new_step.node))
            old_seen = before.history
            new_seen = after.history

        last = min(len(old), len(new)) - 1
        if len(old) != len(new) and (old[last].node, new[last].node) in self._agreed:
            subject = f"a conversation now has {plural(len(new), 'step')}, not {len(old):,}"
            self._fallback.append(Cause("conversation", subject))

    def _compare_setup(self, old: _StepRequest, new: _StepRequest) -> None:
        def read(body: Any, path: str = new.setup.path) -> object:
            prompt = new.provider.read_prompt(body, path)
            messages = [new.provider.read_message(item) for item in prompt.history]
            return replace(prompt, history=messages, refers_to=())

        body = new.setup.body
        for difference in self._matcher.differences(old.setup, new.setup):
            if not isinstance(body, dict):
                is_read = False
            elif difference.part == "path":  # Some formats name the model there.
                is_read = read(body, old.setup.path) != read(body)
            elif difference.part == "body":
                is_read = _changes_reading(body, difference.keys, difference, read)
            else:
                is_read = False
            self._note("parameter", difference, is_read)

    def _compare_history(
        self, old: _StepRequest, new: _StepRequest, old_items: _Items, new_items: _Items
    ) -> None:
        def read(item: Any) -> object:
            return new.provider.read_message(item).without_ids()

        before = list(old_items.values())
        after = list(new_items.values())
        # Items that come and go shift the rest, whose differences would then mislead.
        is_shifted = len(before) != len(after)
        is_reworded = is_shifted and list(map(read, before)) != list(map(read, after))
        indexes = list(old_items if len(before) > len(after) else new_items)
        recorded = replace(new.setup, body=before, ignore=NO_PATHS)
        live = replace(recorded, body=after)
        for difference in self._matcher.differences(recorded, live):
            at, *keys = difference.keys
            is_read = is_reworded
            if not is_shifted:
                is_read = _changes_reading(after[int(at)], tuple(keys), difference, read)
            in_body = (new.history_key, indexes[int(at)], *keys)
            self._note("input", replace(difference, keys=in_body), is_read)

    def _compare_others(self) -> None:
        old = self._old.others
        new = self._new.others
        partners = pair(
            old,
            new,
            lambda request: (request.path, fingerprint(request.body)),
            lambda request: request.path,
            lambda request: None,
        )
        for i, j in sorted(partners.items()):
            for difference in self._matcher.differences(old[i], new[j]):
                if not self._is_echo(difference):
                    subject = f"model request to {new[j].path}, {_subject(difference)}"
                    self._fallback += in_value("input", subject, difference)
        for side, paired, change in (
            (old, set(partners), "gone"),
            (new, set(partners.values()), "new"),
        ):
            for index, request in enumerate(side):
                # A step that failed and was tried again is the provider's doing.
                if index not in paired and not registry.format_of(request.request):
                    subject = f"a model request to {shorten(request.path)} is {change}"
                    self._fallback.append(Cause("input", subject))

    def _note(self, kind: Kind, difference: Difference, is_read: bool) -> None:
        if self._is_echo(difference):
            return
        causes = in_value(kind, _subject(difference), difference)
        if is_read:
            self._fallback += causes
        else:
            self._unread += causes

    def _is_echo(self, difference: Difference) -> bool:
        """Whether each side repeats its own model, in something that the other's did not say."""
        if difference.part != "body":
            return False
        old = {text for _, text in _strings(difference.old)} & self._old.issued
        new = {text for _, text in _strings(difference.new)} & self._new.issued
        for value, echoed in ((difference.old, old), (difference.new, new)):
            if value is not ABSENT and value is not None and not echoed:
                return False
        return bool(old - self._new.issued or new - self._old.issued)


def _split_history(request: NormalizedRequest, provider: Provider, step: Step) -> _StepRequest:
    for key, value in request.request.fields.items():
        if value and value == step.prompt.history and isinstance(request.body, dict):
            setup = replace(request, body={**request.body, key: []})
            return _StepRequest(setup, provider, key, request.body[key])
    return _StepRequest(request, provider, "", [])


def _extends(history: list[Any], earlier: list[Any]) -> bool:
    return history[: len(earlier)] == earlier


def _items_from(request: _StepRequest, start: int) -> _Items:
    """Return the history from index `start` on, without what the `ignore` setting names."""
    ignore = request.setup.ignore
    if () not in ignore:
        ignore = jsonpath.follow(ignore, request.history_key)
    if () in ignore:
        return {}
    items = {}
    for index in range(start, len(request.history)):
        below = jsonpath.follow(ignore, index, len(request.history))
        if () not in below:
            items[index] = without_paths(request.history[index], below)
    return items


def _inputs(items: _Items, provider: Provider) -> _Items:
    return {index: item for index, item in items.items() if provider.read_message(item).is_input}


def _reply(step: Step) -> object:
    return step.reply.text, [(call.name, call.args) for call in step.reply.calls]


def _changes_reading(
    new: Any, keys: Keys, difference: Difference, read: Callable[[Any], object]
) -> bool:
    """Whether `new` reads otherwise once the difference at `keys` is undone."""
    try:
        undone = _undo(new, keys, difference)
    except (LookupError, TypeError):  # The matcher sorts parallel results, which moves their keys.
        return True
    return not isinstance(undone, dict) or read(undone) != read(new)


def _undo(value: Any, keys: Keys, difference: Difference) -> Any:
    if not keys:
        return difference.old
    if not isinstance(value, dict | list):
        raise TypeError("the keys lead past a leaf")
    copy: Any = value.copy()
    key = keys[0]
    if len(keys) > 1:
        copy[key] = _undo(copy[key], keys[1:], difference)
    elif difference.old is ABSENT:
        del copy[key]
    elif difference.new is ABSENT and isinstance(key, int):
        copy.insert(key, difference.old)
    else:
        copy[key] = difference.old
    return copy


def _subject(difference: Difference) -> str:
    names = {"body": "request field", "query": "query field"}
    if not difference.keys:
        return f"request {difference.part}"
    return f"{names.get(difference.part, difference.part)} {difference.path}"


def _issued_strings(interaction: Interaction) -> Iterator[str]:
    """Yield the strings of a response, and those that a stream's pieces add up to."""
    if interaction.response is None:
        return
    pieces: dict[tuple[str, str], list[str]] = defaultdict(list)
    for payload in payloads.read_payloads(interaction.response)[0]:
        block = str(payload.get("index", payload.get("contentBlockIndex")))
        for key, text in _strings(payload):
            pieces[block, key].append(text)
            yield text
    yield from map("".join, pieces.values())


def _strings(value: Any) -> Iterator[tuple[str, str]]:
    return ((name, leaf) for name, leaf in named_leaves(value) if isinstance(leaf, str))
