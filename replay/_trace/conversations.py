"""Works out which earlier step each model request continues, and whose results it carries.

Nothing on the wire says so, and one run may hold sub-agents, retries and parallel conversations.
A request continues, in order of preference, the step

1. whose response or conversation it names, where the provider keeps the history;
2. whose whole history its own history extends;
3. whose reply it repeats as the assistant's last turn, as when history is trimmed or summarised.

Otherwise it opens a conversation, and its history is context. That is what keeps a worked example
in a prompt from passing for a call that the agent made.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from replay._interaction import Request, urls
from replay._trace.turns import Call, Message, Prompt, Reply, Result
from replay._trace.wires.wire import Wire


@dataclass(eq=False, slots=True)
class Place:
    """Where a step stands among the others."""

    prompt: Prompt
    reply: Reply
    system: str
    parent: "Place | None"
    conversation: int
    messages: tuple[Message, ...]
    calls: tuple[Call, ...]
    # The run's calls are numbered from 0, and this step's start here.
    first_call: int
    # A bit for each call of the run whose result has reached this conversation.
    informed: int
    results: dict[int, str] = field(default_factory=dict)

    def knows(self, other: "Place", index: int) -> bool:
        return bool(self.informed >> (other.first_call + index) & 1)


@dataclass(eq=False, slots=True)
class _History:
    """A node of a trie of histories, which leave out system messages since those may change."""

    before: "_History | None" = None
    message: Message | None = None
    longer: dict[Message, "_History"] = field(default_factory=dict)
    places: list[Place] = field(default_factory=list)  # The steps that sent just this history.

    def backwards(self) -> Iterator[tuple[Message, "_History"]]:
        """Each message, last first, with the history before it."""
        node = self
        while node.before and node.message:
            yield node.message, node.before
            node = node.before


class Conversations:
    def __init__(self, output_tools: Collection[str]) -> None:
        self._output_tools = output_tools
        self._places: list[Place] = []
        self._by_id: dict[str, Place] = {}
        self._context: set[Message] = set()
        self._count = self._calls = 0
        self._empty = _History()
        self._read: dict[int, tuple[Any, Message]] = {}
        self._last: tuple[list[Any], _History, tuple[str, ...]] = [], self._empty, ()

    def add(self, wire: Wire, request: Request, reply: Reply | None) -> Place:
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
        place = Place(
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

    def _walk(self, wire: Wire, items: Sequence[Any]) -> tuple[_History, tuple[str, ...]]:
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

    def _find_parent(self, prompt: Prompt, history: _History) -> tuple[Place | None, list[Message]]:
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

    def _repeated(self, last_first: list[Message]) -> tuple[Place | None, list[Message]]:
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


def _lineage(place: Place | None) -> Iterator[Place]:
    while place:
        yield place
        place = place.parent


def _descends(place: Place, ancestor: Place) -> bool:
    return ancestor in _lineage(place)


def _take_results(place: Place) -> None:
    echoes = {call.id: call for message in place.messages for call in message.calls if call.id}
    for message in place.messages:
        for result in message.results:
            if owner := _owner(result, echoes.get(result.id or ""), place):
                asker, index = owner
                asker.results.setdefault(index, result.text)
                place.informed |= 1 << (asker.first_call + index)


def _owner(result: Result, echo: Call | None, place: Place) -> tuple[Place, int] | None:
    """The call that a result answers: by id, or else by name, as ids may be made up or absent."""

    def waiting(asker: Place) -> list[tuple[int, Call]]:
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
