"""The tree of steps: which one each model request continues, and whose results it carries.

Nothing on the wire says so, and one run may hold sub-agents, retries and parallel conversations.
A request continues, in order of preference, the step

1. whose response or conversation it names, where the provider keeps the history;
2. whose last message has grown by that step's reply and a result, as a scratchpad does;
3. whose whole history its own history extends;
4. whose reply it repeats as the assistant's last turn, as when history is trimmed or summarised.

Otherwise it opens a conversation, and its history is context. That is what keeps a worked example
in a prompt from passing for a call that the agent made.
"""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from replay._interaction import urls
from replay._interaction.messages import Interaction, Request
from replay._providers.base import Call, Message, Prompt, Provider, Reply, Result
from replay._regex import Regex
from replay._trace import text_results
from replay._trace.text_calls import (
    Instructions,
    Written,
    echoed_calls,
    read_instructions,
    read_written,
)

# What frameworks send in the user's role: a result of a call in text, or pydantic-ai's retry.
_FEEDBACK = Regex(r"\s*(?:Observation:|Call id:|<tool_(?:response|result)>|Validation feedback:)")
# How many of the latest steps a scratchpad may continue, when agents run side by side.
_SCRATCHPADS = 256


@dataclass(frozen=True, slots=True, eq=False)
class LocalCall:
    """A call that `replay.tool` noted, with how many steps and world requests came before it."""

    name: str
    args: dict[str, Any]
    result: str | None
    interaction: Interaction
    steps_before: int
    requests_before: int


@dataclass(eq=False, slots=True)
class StepNode:
    """A step's node in the tree of steps, whose `parent` is the step that it continues."""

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
    # The text of each result that some later request carried, by the index of its call.
    results: dict[int, str] = field(default_factory=dict)
    # The step's position in the run, counted from 1, or 0 for a request that failed.
    number: int = 0
    # The answers that the reply gives through a tool.
    outputs: tuple[Any, ...] = ()
    # Calls in the reply's text that become `calls` if a later request brings their result.
    unconfirmed: tuple[Call, ...] = ()
    # The reply is in the notation that its prompt teaches, so the rest of its text runs nothing.
    is_in_notation: bool = False
    # The calls of `replay.tool` that the step led to, other than the running of its own `calls`.
    local_calls: list[LocalCall] = field(default_factory=list)
    # The name under `replay.tool` of the function that ran each of `calls`, by the call's index.
    function_names: dict[int, str] = field(default_factory=dict)

    def knows(self, other: "StepNode", index: int) -> bool:
        """Return whether the result of call number `index` of `other` has reached this node."""
        return bool(self.informed >> (other.first_call + index) & 1)


@dataclass(eq=False, slots=True)
class _History:
    """A node of a trie of histories, which leave out system messages since those may change."""

    before: "_History | None" = None
    message: Message | None = None
    longer: dict[Message, "_History"] = field(default_factory=dict)
    nodes: list[StepNode] = field(default_factory=list)  # The steps that sent just this history.
    first_text: str = ""

    def backwards(self) -> Iterator[tuple[Message, "_History"]]:
        """Each message, last first, with the history before it."""
        node = self
        while node.before and node.message:
            yield node.message, node.before
            node = node.before


class Conversations:
    """The tree of a run's steps, which grows as each model request is added in order."""

    def __init__(self, output_tools: Collection[str]) -> None:
        self._output_tools = output_tools
        self._nodes: list[StepNode] = []
        self._by_id: dict[str, StepNode] = {}
        self._context: set[Message] = set()
        self._conversation_count = 0
        self._call_count = 0
        self._empty = _History()
        self._recent: deque[tuple[StepNode, _History]] = deque(maxlen=_SCRATCHPADS)
        # Each item is kept beside its message, so that its id is not used again.
        self._messages_by_id: dict[int, tuple[Any, Message]] = {}
        self._last: tuple[list[Any], _History, tuple[str, ...]] = [], self._empty, ()

    def add(self, provider: Provider, request: Request, reply: Reply | None) -> StepNode:
        """Add a model request, and return its node.

        A request that failed has no `reply`. Its results were sent, but no step continues it.
        """
        prompt = provider.read_prompt(request.fields, urls.split(request.url).path)
        history, system_texts = self._walk(provider, prompt.history)
        system = "\n\n".join(filter(None, (prompt.system, *system_texts)))
        parent, messages = self._grown(history) or self._find_parent(prompt, history, system)
        if parent is None:
            self._context.update(messages)
        elif prompt.continues_thread:
            prompt = prompt.inheriting(parent.prompt)
            system = "\n\n".join(filter(None, (parent.system, system)))
        elif prompt.refers_to and not system:
            system = parent.system
        instructions = Instructions()
        if not prompt.tools:
            instructions = read_instructions(system, history.first_text)
        if instructions.tools:
            prompt = replace(prompt, tools={name: {} for name in instructions.tools})
        node = StepNode(
            prompt=prompt,
            reply=reply or Reply(),
            system=system,
            parent=parent,
            conversation=self._conversation_count + 1,
            messages=tuple(messages),
            calls=(),
            first_call=self._call_count,
            informed=0,
        )
        if parent:
            if parent.system == system or (prompt.tools and parent.prompt.tools == prompt.tools):
                node.conversation = parent.conversation  # The same agent goes on.
            node.informed = parent.informed
            _read_text_results(node, parent)
            _take_results(node)
        if reply:
            self._read_calls(node, instructions)
            self._register(node, history)
        return node

    def _read_calls(self, node: StepNode, instructions: Instructions) -> None:
        """Give `node` the calls and the outputs of its reply, native or written as text."""
        reply = node.reply
        written = Written()
        if reply.text and not reply.calls:
            written = read_written(reply.text)
        node.is_in_notation = instructions.accounts_for(written)
        calls = reply.calls or instructions.tool_calls(written)
        own = tuple(call for call in calls if call.name not in self._output_tools)
        if not (reply.calls or instructions.asks_for(written)):
            node.unconfirmed = own
            return
        node.reply = replace(reply, calls=calls)
        node.calls = own
        outputs = (call.args for call in calls if call.name in self._output_tools)
        node.outputs = (*outputs, *written.outputs)

    def _grown(self, history: _History) -> tuple[StepNode, list[Message]] | None:
        """Find the step whose last message has grown into this history's, and the new result."""
        now = history.message.text if history.message else ""
        if not text_results.may_be_scratchpad(now):
            return None
        for node, sent in reversed(self._recent):
            earlier = sent.message.text if sent.message else ""
            said = node.reply.text or ""
            # DSPy's last request is another predictor's, with its own examples.
            result = text_results.trajectory_result(earlier, said, now)
            if result is None and sent.before is history.before:
                result = text_results.scratchpad_result(earlier, said, now)
            if result is not None:
                _confirm(node)
                return node, [Message("tool", results=(Result(result),) * len(node.calls))]
        return None

    def _register(self, node: StepNode, history: _History) -> None:
        """Make `node` a step that later requests can continue."""
        self._conversation_count = max(self._conversation_count, node.conversation)
        self._call_count += len(node.calls or node.unconfirmed)
        self._nodes.append(node)
        node.number = len(self._nodes)
        self._recent.append((node, history))
        history.nodes.append(node)
        # A conversation's id leads to its latest step, and a response's id to that response.
        for id in node.prompt.refers_to:
            if id not in self._by_id or self._by_id[id].reply.id != id:
                self._by_id[id] = node
        if node.reply.id:
            self._by_id[node.reply.id] = node

    def _walk(self, provider: Provider, items: Sequence[Any]) -> tuple[_History, tuple[str, ...]]:
        """Return the trie's node for a history, and the text of its system messages."""
        if not isinstance(items, list):
            items = list(items)
        known, history, system = self._last
        if items[: len(known)] != known:
            known, history, system = [], self._empty, ()
        for item in items[len(known) :]:
            if id(item) not in self._messages_by_id:
                self._messages_by_id[id(item)] = item, provider.read_message(item)
            message = self._messages_by_id[id(item)][1]
            if message.role == "system":
                system += (message.text,)
                continue
            if message not in history.longer:
                first_text = history.first_text or message.text
                history.longer[message] = _History(history, message, first_text=first_text)
            history = history.longer[message]
        self._last = items, history, system
        return history, system

    def _find_parent(
        self, prompt: Prompt, history: _History, system: str
    ) -> tuple[StepNode | None, list[Message]]:
        """The step that this request continues, and the messages that are new since."""
        named = next((self._by_id[id] for id in prompt.refers_to if id in self._by_id), None)
        added: list[Message] = []
        for message, before in history.backwards():
            added.append(message)
            if before.nodes and not named:
                # Several agents may have been sent one history, and even have replied alike.
                echoed = (p for p in reversed(before.nodes) if _repeats(message, p.reply))
                parent = max(echoed, key=lambda p: p.system == system, default=before.nodes[-1])
                repeated, since = self._repeated(added)
                # A step between the two may have sent a history that has been edited since.
                if repeated and repeated is not parent and _descends(repeated, parent):
                    return repeated, since
                return parent, added[::-1]
        if named:
            return named, added[::-1]
        return self._repeated(added)

    def _repeated(self, last_first: list[Message]) -> tuple[StepNode | None, list[Message]]:
        """Find the step whose reply is the assistant's last turn, and the messages since."""
        for index, message in enumerate(last_first):
            if message.role == "assistant" and (message.text or message.calls):
                if message in self._context:
                    break
                node = next((p for p in reversed(self._nodes) if _repeats(message, p.reply)), None)
                if node is None:
                    break
                while index + 1 < len(last_first) and last_first[index + 1].role == "assistant":
                    index += 1  # Some formats make a message of each call.
                return node, last_first[index::-1]
        return None, last_first[::-1]


def new_input(node: StepNode) -> str:
    """Return the last words in the user's role that `node` brings, or "" if it brings none.

    Text that comes with a tool's result is the framework's, such as a caption or a reminder.
    """
    words = ""
    answer = Message("assistant")
    for message in node.messages:
        if message.role == "assistant":
            words = ""
            answer = message
        elif message.role == "user" and (message.text or not message.results):
            words = message.text or words or "(no text)"
    parent = node.parent
    if parent is None:
        return words
    # The application may have answered for the model, with a tool's result or by itself.
    is_answered = answer.text and not answer.calls and not _repeats(answer, parent.reply)
    if text_results.NEW_TASK in words:
        return words.rpartition(text_results.NEW_TASK)[2]
    if _FEEDBACK.compiled.match(words) or (parent.calls and not is_answered):
        return ""
    if any(message.role == "user" and message.text for message in node.messages):
        return words
    return "" if parent.reply.hosted_calls else words  # An approval of a hosted call has no text.


def _repeats(message: Message, reply: Reply) -> bool:
    if message.role != "assistant":
        return False
    if message.calls:
        return all(any(_same_call(echo, call) for call in reply.calls) for echo in message.calls)
    if message.text and message.text.strip() == (reply.text or "").strip():
        return True
    # Frameworks write calls out again in their own way.
    echoes = echoed_calls(message.text)
    return (
        bool(echoes)
        and len(echoes) == len(reply.calls)
        and all(map(_same_call, echoes, reply.calls))
    )


def _same_call(echo: Call, call: Call) -> bool:
    both_have_ids = echo.id and call.id
    return (echo.name, echo.args) == (call.name, call.args) and (
        not both_have_ids or echo.id == call.id
    )


def lineage(node: StepNode | None) -> Iterator[StepNode]:
    """Yield `node`, the step that it continues, and so on."""
    while node:
        yield node
        node = node.parent


def _descends(node: StepNode, ancestor: StepNode) -> bool:
    return ancestor in lineage(node)


def _confirm(node: StepNode) -> None:
    """Take the calls that a step wrote as calls, now that their result has come."""
    if node.unconfirmed:
        node.calls = node.unconfirmed
        node.reply = replace(node.reply, calls=node.calls)
        node.unconfirmed = ()


def _read_text_results(node: StepNode, parent: StepNode) -> None:
    """Rewrite the messages of `node` that bring the results of its parent's calls as text."""
    calls = parent.reply.calls or parent.unconfirmed
    if not calls:
        return
    if messages := text_results.with_results(node.messages, parent.reply.text or "", calls):
        _confirm(parent)
        node.messages = messages


def _take_results(node: StepNode) -> None:
    """Give each result that `node` carries to the earlier call that it answers."""
    echoes = {call.id: call for message in node.messages for call in message.calls if call.id}
    for message in node.messages:
        for result in message.results:
            if owner := _owner(result, echoes.get(result.id or ""), node):
                asker, index = owner
                asker.results.setdefault(index, result.text)
                node.informed |= 1 << (asker.first_call + index)


def _owner(result: Result, echo: Call | None, node: StepNode) -> tuple[StepNode, int] | None:
    """The call that a result answers: by id, or else by name, as ids may be made up or absent."""

    def waiting(asker: StepNode) -> list[tuple[int, Call]]:
        return [(i, call) for i, call in enumerate(asker.calls) if not node.knows(asker, i)]

    name = echo.name if echo else result.name
    if result.id:
        for asker in lineage(node.parent):
            for index, call in waiting(asker):
                if call.id == result.id and name in (None, call.name):
                    return asker, index
    assert node.parent
    for index, call in waiting(node.parent):
        if not (result.id or name):  # Ollama takes such results, in the order of the calls.
            return node.parent, index
        if call.name != name:
            continue
        if echo and echo.args == call.args:
            return node.parent, index
        if not echo and not (call.id and result.id):
            return node.parent, index
    return None
