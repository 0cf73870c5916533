"""Reads steps and tool calls out of traffic."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from replay._interaction import urls
from replay._interaction.messages import Interaction, Request
from replay._providers import registry
from replay._providers.base import Call, Message, Prompt, Provider, Reply, Result, Usage

# Works out which earlier step each model request continues, and whose results it carries.
#
# Nothing on the wire says so, and one run may hold sub-agents, retries and parallel conversations.
# A request continues, in order of preference, the step
#
# 1. whose response or conversation it names, where the provider keeps the history;
# 2. whose whole history its own history extends;
# 3. whose reply it repeats as the assistant's last turn, as when history is trimmed or summarised.
#
# Otherwise it opens a conversation, and its history is context. That is what keeps a worked example
# in a prompt from passing for a call that the agent made.


@dataclass(eq=False, slots=True)
class StepNode:
    """Where a step stands among the others."""

    prompt: Prompt
    reply: Reply
    system: str
    parent: "StepNode | None"
    conversation: int
    messages: tuple[Message, ...]
    calls: tuple[Call, ...]
    # The run's calls are numbered from 0, and this step's start here.
    first_call: int
    # A bit for each call of the run whose result has reached this conversation.
    informed: int
    results: dict[int, str] = field(default_factory=dict)

    def knows(self, other: "StepNode", index: int) -> bool:
        return bool(self.informed >> (other.first_call + index) & 1)


@dataclass(eq=False, slots=True)
class _History:
    """A node of a trie of histories, which leave out system messages since those may change."""

    before: "_History | None" = None
    message: Message | None = None
    longer: dict[Message, "_History"] = field(default_factory=dict)
    places: list[StepNode] = field(default_factory=list)  # The steps that sent just this history.

    def backwards(self) -> Iterator[tuple[Message, "_History"]]:
        """Each message, last first, with the history before it."""
        node = self
        while node.before and node.message:
            yield node.message, node.before
            node = node.before


class Conversations:
    def __init__(self, output_tools: Collection[str]) -> None:
        self._output_tools = output_tools
        self._places: list[StepNode] = []
        self._by_id: dict[str, StepNode] = {}
        self._context: set[Message] = set()
        self._count = self._calls = 0
        self._empty = _History()
        self._read: dict[int, tuple[Any, Message]] = {}
        self._last: tuple[list[Any], _History, tuple[str, ...]] = [], self._empty, ()

    def add(self, wire: Provider, request: Request, reply: Reply | None) -> StepNode:
        """A request that failed has no `reply`: its results were sent, but nothing follows it."""
        prompt = wire.read_prompt(request.fields, urls.split(request.url).path)
        history, system_texts = self._walk(wire, prompt.history)
        system = "\n\n".join(filter(None, (prompt.system, *system_texts)))
        parent, messages = self._find_parent(prompt, history)
        if parent is None:
            self._context.update(messages)
        elif prompt.refers_to and not system:
            system = parent.system
        calls = tuple(c for c in reply.calls if c.name not in self._output_tools) if reply else ()
        same_agent = parent and (
            parent.system == system or (prompt.tools and parent.prompt.tools == prompt.tools)
        )
        place = StepNode(
            prompt=prompt,
            reply=reply or Reply(),
            system=system,
            parent=parent,
            conversation=parent.conversation if parent and same_agent else self._count + 1,
            messages=tuple(messages),
            calls=calls,
            first_call=self._calls,
            informed=parent.informed if parent else 0,
        )
        if parent:
            _take_results(place)
        if reply:
            self._count = max(self._count, place.conversation)
            self._calls += len(calls)
            self._places.append(place)
            history.places.append(place)
            # A conversation's id leads to its latest step, and a response's id to that response.
            for id in prompt.refers_to:
                if id not in self._by_id or self._by_id[id].reply.id != id:
                    self._by_id[id] = place
            if reply.id:
                self._by_id[reply.id] = place
        return place

    def _walk(self, wire: Provider, items: Sequence[Any]) -> tuple[_History, tuple[str, ...]]:
        items = items if isinstance(items, list) else list(items)
        known, history, system = self._last
        if items[: len(known)] != known:
            known, history, system = [], self._empty, ()
        for item in items[len(known) :]:
            if id(item) not in self._read:
                self._read[id(item)] = item, wire.read_message(item)
            message = self._read[id(item)][1]
            if message.role == "system":
                system += (message.text,)
                continue
            if message not in history.longer:
                history.longer[message] = _History(history, message)
            history = history.longer[message]
        self._last = items, history, system
        return history, system

    def _find_parent(
        self, prompt: Prompt, history: _History
    ) -> tuple[StepNode | None, list[Message]]:
        """The step that this request continues, and the messages that are new since."""
        named = next((self._by_id[id] for id in prompt.refers_to if id in self._by_id), None)
        added: list[Message] = []
        for message, before in history.backwards():
            added.append(message)
            if before.places and not named:
                echoed = (p for p in reversed(before.places) if _repeats(message, p.reply))
                parent = next(echoed, before.places[-1])
                repeated, since = self._repeated(added)
                # A step between the two may have sent a history that has been edited since.
                if repeated and repeated is not parent and _descends(repeated, parent):
                    return repeated, since
                return parent, added[::-1]
        return (named, added[::-1]) if named else self._repeated(added)

    def _repeated(self, last_first: list[Message]) -> tuple[StepNode | None, list[Message]]:
        for index, message in enumerate(last_first):
            if message.role == "assistant" and (message.text or message.calls):
                if message in self._context:
                    break
                place = next(
                    (p for p in reversed(self._places) if _repeats(message, p.reply)), None
                )
                if place is None:
                    break
                while index + 1 < len(last_first) and last_first[index + 1].role == "assistant":
                    index += 1  # Some formats make a message of each call.
                return place, last_first[index::-1]
        return None, last_first[::-1]


def _repeats(message: Message, reply: Reply) -> bool:
    if message.role != "assistant":
        return False
    if message.calls:
        return all(any(_same_call(echo, call) for call in reply.calls) for echo in message.calls)
    return bool(message.text) and message.text.strip() == (reply.text or "").strip()


def _same_call(echo: Call, call: Call) -> bool:
    both_have_ids = echo.id and call.id
    return (echo.name, echo.args) == (call.name, call.args) and (
        not both_have_ids or echo.id == call.id
    )


def _lineage(place: StepNode | None) -> Iterator[StepNode]:
    while place:
        yield place
        place = place.parent


def _descends(place: StepNode, ancestor: StepNode) -> bool:
    return ancestor in _lineage(place)


def _take_results(place: StepNode) -> None:
    echoes = {call.id: call for message in place.messages for call in message.calls if call.id}
    for message in place.messages:
        for result in message.results:
            if owner := _owner(result, echoes.get(result.id or ""), place):
                asker, index = owner
                asker.results.setdefault(index, result.text)
                place.informed |= 1 << (asker.first_call + index)


def _owner(result: Result, echo: Call | None, place: StepNode) -> tuple[StepNode, int] | None:
    """The call that a result answers: by id, or else by name, as ids may be made up or absent."""

    def waiting(asker: StepNode) -> list[tuple[int, Call]]:
        return [(i, call) for i, call in enumerate(asker.calls) if not place.knows(asker, i)]

    name = echo.name if echo else result.name
    for asker in _lineage(place.parent) if result.id else ():
        for index, call in waiting(asker):
            if call.id == result.id and name in (None, call.name):
                return asker, index
    assert place.parent
    for index, call in waiting(place.parent):
        if not (result.id or name):  # Ollama takes such results, in the order of the calls.
            return place.parent, index
        if call.name == name and (echo.args == call.args if echo else not (call.id and result.id)):
            return place.parent, index
    return None


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call that the model asked for. `step` counts from 1, as all output does."""

    name: str
    args: Any
    result: str | None
    id: str | None
    step: int

    __module__ = "replay"


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    """One model request with its response."""

    number: int
    conversation: int
    system: str = field(repr=False)
    prompt: Prompt = field(repr=False)
    reply: Reply = field(repr=False)
    # What the request adds to the conversation. For its first, the whole history.
    messages: tuple[Message, ...] = field(repr=False)
    calls: tuple[ToolCall, ...] = field(repr=False)
    hosted_calls: tuple[ToolCall, ...] = field(repr=False)
    # The arguments of calls to `output_tools`, which are answers.
    outputs: tuple[Any, ...] = field(repr=False)
    place: StepNode = field(repr=False)

    def knows(self, step: "Step", call: ToolCall) -> bool:
        """Whether the result of `call`, made in `step`, had reached this step's conversation."""
        index = next(i for i, made in enumerate(step.calls) if made is call)
        return self.place.knows(step.place, index)


@dataclass(frozen=True, slots=True)
class FailedStep:
    """A model request that got an error. It is shown, and counts for nothing."""

    cause: str


@dataclass(frozen=True, slots=True)
class WorldRequest:
    method: str
    url: str = field(repr=False)
    body: bytes = field(repr=False)
    status: int | None  # `None` if it got a transport error.
    interaction: Interaction = field(repr=False, compare=False)

    def json(self) -> Any:
        return self.interaction.request.json()


Entry = Step | FailedStep | WorldRequest


def read_entries(
    interactions: Iterable[Interaction], output_tools: Collection[str] = ()
) -> list[Entry]:
    """Everything that happened, in the order in which it was asked for."""
    conversations = Conversations(output_tools)
    found = [_read_one(interaction, conversations) for interaction in interactions]
    # Only now are the results known, since each comes in a later request than its call.
    entries: list[Entry] = []
    number = 0
    for item in found:
        if isinstance(item, StepNode):
            number += 1
            entries.append(_step(item, number, output_tools))
        elif item is not None:
            entries.append(item)
    return entries


def total_usage(steps: Collection[Step]) -> Usage:
    return Usage(
        sum(step.reply.usage.input_tokens for step in steps),
        sum(step.reply.usage.output_tokens for step in steps),
    )


def _read_one(
    interaction: Interaction, conversations: Conversations
) -> StepNode | FailedStep | WorldRequest | None:
    request, response = interaction.request, interaction.response
    if interaction.lane == "world":
        status = response.status if response else None
        return WorldRequest(request.method, request.url, request.body, status, interaction)
    wire = registry.provider_of(request) or _wire_by_shape(interaction)
    if wire is None:
        return None
    if response is None:
        failure = FailedStep(interaction.error.kind if interaction.error else "no response")
    elif not 200 <= response.status < 300:
        failure = FailedStep(f"{response.status} {response.phrase}".strip())
    else:
        reply = wire.read_reply(response)
        if not reply.error or reply.text or reply.calls or reply.hosted_calls:
            return conversations.add(wire, request, reply)
        failure = FailedStep(reply.error)
    conversations.add(wire, request, None)
    return failure


def _wire_by_shape(interaction: Interaction) -> Provider | None:
    """For an endpoint that only `model_urls` puts in the model lane."""
    request = interaction.request
    return None if registry.is_model(request) else registry.provider_by_shape(request)


def _step(place: StepNode, number: int, output_tools: Collection[str]) -> Step:
    reply = place.reply
    return Step(
        number=number,
        conversation=place.conversation,
        system=place.system,
        prompt=place.prompt,
        reply=reply,
        messages=place.messages,
        calls=tuple(
            ToolCall(call.name, call.args, place.results.get(index), call.id, number)
            for index, call in enumerate(place.calls)
        ),
        hosted_calls=tuple(
            ToolCall(call.name, call.args, call.result, call.id, number)
            for call in reply.hosted_calls
        ),
        outputs=tuple(call.args for call in reply.calls if call.name in output_tools),
        place=place,
    )
