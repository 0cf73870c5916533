"""The entries of a trace (steps, failed steps and world requests), and how traffic becomes them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from replay._interaction.json_body import to_text
from replay._interaction.messages import Interaction
from replay._matching import classify
from replay._providers import registry
from replay._providers.answers import with_whole_answers
from replay._providers.base import Message, Prompt, Reply, Usage
from replay._trace.conversations import Conversations, LocalCall, StepNode
from replay._trace.local_calls import LocalCalls, has_reached


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A tool call that the model asked for, or that `replay.tool` noted.

    Attributes:
        name: The tool's name.
        args: The parsed arguments, or the model's own text if that is not valid JSON.
        result: The text that was sent back to the model, or `None` if none was. For a call that
            only `replay.tool` shows, the function's result or exception, as text or JSON.
        id: The provider's id for the call, or `None` in a format that has none.
        step: The number of the step that led to the call, counted from 1, or 0 before any step.
    """

    name: str
    args: Any
    result: str | None
    id: str | None
    step: int

    __module__ = "replay"


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    """One model request with its response.

    Attributes:
        number: The step's position in the run, counted from 1.
        conversation: The number of its conversation, counted from 1. A sub-agent has its own.
        system: The system prompt in force, or "" if there is none.
        prompt: The request in no provider's terms: model, tools, parameters and history.
        reply: The response in no provider's terms: text, calls, usage and error.
        messages: What the request adds to its conversation. For the first, the whole history.
        calls: The calls of the agent's own tools, without those of `output_tools`.
        hosted_calls: The calls of tools that the provider ran.
        outputs: The arguments of each call to one of `output_tools`, which is an answer.
        node: The step's node in the tree of steps, which leads to the step that it continues.
        interaction: The request and the response as they were sent.
    """

    number: int
    conversation: int
    system: str = field(repr=False)
    prompt: Prompt = field(repr=False)
    reply: Reply = field(repr=False)
    messages: tuple[Message, ...] = field(repr=False)
    calls: tuple[ToolCall, ...] = field(repr=False)
    hosted_calls: tuple[ToolCall, ...] = field(repr=False)
    outputs: tuple[Any, ...] = field(repr=False)
    node: StepNode = field(repr=False)
    interaction: Interaction = field(repr=False)

    def knows(self, step: "Step", call: ToolCall) -> bool:
        """Return whether the result of a call had reached this step's conversation.

        Args:
            step: The step that asked for the call.
            call: One of that step's `calls`.
        """
        index = next(i for i, made in enumerate(step.calls) if made is call)
        asked = len(step.node.calls)
        if index < asked:
            return self.node.knows(step.node, index)
        return has_reached(step.node.local_calls[index - asked], step.node, self.node)


@dataclass(frozen=True, slots=True, eq=False)
class LoneCall(Step):
    """A call of `replay.tool` that no reply led to, held as a step with no prompt and no reply.

    It is not among a trace's steps, and has the number of the step before it, or 0.
    """


@dataclass(frozen=True, slots=True)
class FailedStep:
    """A model request that got no usable reply. It is shown, but is not a step.

    Attributes:
        cause: The status, the transport error or the provider's message.
        interaction: The request, and its response or transport error.
        node: The request's node in the tree of steps, which nothing continues.
    """

    cause: str
    interaction: Interaction = field(repr=False, compare=False)
    node: StepNode = field(repr=False, compare=False)

    @property
    def is_under_way(self) -> bool:
        """Whether the request has got neither a response nor an error."""
        return self.interaction.response is None and self.interaction.error is None


@dataclass(frozen=True, slots=True)
class WorldRequest:
    """A request that the agent sent to the world, stubbed or not.

    Attributes:
        method: The HTTP method, or "CALL" for a call of a frozen function.
        url: The whole URL, with its query.
        body: The request's body.
        status: The response's status, or `None` if there was no response.
        interaction: The request with its headers, and its response or transport error.
    """

    method: str
    url: str = field(repr=False)
    body: bytes = field(repr=False)
    status: int | None
    interaction: Interaction = field(repr=False, compare=False)

    def json(self) -> Any:
        """Return the request's body parsed as JSON. Raise `ValueError` if it is not JSON."""
        return self.interaction.request.json()


Entry = Step | FailedStep | WorldRequest


def is_in_trace(interaction: Interaction) -> bool:
    """Return whether a trace reads `interaction`: no spare, and no background request."""
    if interaction.spare or interaction.aside:
        return False
    return not classify.background_kind(interaction.request)


def read_entries(
    interactions: Iterable[Interaction], output_tools: Collection[str] = ()
) -> list[Entry]:
    """Read traffic as steps, failed steps and world requests, in the order of the requests."""
    conversations = Conversations(output_tools)
    found = [(sent, _read_one(sent, conversations)) for sent in with_whole_answers(interactions)]
    # Only now are the results known, since each comes in a later request than its call.
    lone_calls = _place_local_calls(found)
    entries: list[Entry] = []
    last = None
    for position, (interaction, item) in enumerate(found):
        if isinstance(item, StepNode):
            last = item
            entries.append(_step(Step, item, interaction))
        elif position in lone_calls:
            entries.append(_step(LoneCall, _lone_node(lone_calls[position], last), interaction))
        elif item is not None:
            entries.append(item)
    return entries


def replies_of(step: Step) -> list[str]:
    """Return the step's text, if it has any, and each of its outputs as text."""
    outputs = [output if isinstance(output, str) else to_text(output) for output in step.outputs]
    if step.reply.text:
        return [step.reply.text, *step.reply.alternatives, *outputs]
    return [*step.reply.alternatives, *outputs]


def total_usage(steps: Collection[Step]) -> Usage:
    """Add up the tokens of `steps`."""
    return Usage(
        sum(step.reply.usage.input_tokens for step in steps),
        sum(step.reply.usage.output_tokens for step in steps),
    )


def failure_cause(interaction: Interaction) -> str:
    """Say why an interaction has no response."""
    if interaction.error:
        return interaction.error.kind
    return "no response"


def _read_one(
    interaction: Interaction, conversations: Conversations
) -> StepNode | FailedStep | WorldRequest | None:
    request = interaction.request
    response = interaction.response
    if request.is_tool_call:
        return None
    if interaction.lane == "world":
        status = response.status if response else None
        return WorldRequest(request.method, request.url, request.body, status, interaction)
    provider = registry.format_of(request)
    if provider is None:
        return None
    if response is None:
        cause = failure_cause(interaction)
    elif not 200 <= response.status < 300:
        cause = f"{response.status} {response.phrase}".strip()
    else:
        reply = provider.read_reply(response)
        cause = reply.error or ""
        if interaction.cancellation and (reply.error or not reply.finished):
            cause = failure_cause(interaction)
        if not cause or reply.text or reply.calls or reply.hosted_calls:
            return conversations.add(provider, request, reply)
    return FailedStep(cause, interaction, conversations.add(provider, request, None))


def _place_local_calls(found: Sequence[tuple[Interaction, object]]) -> dict[int, LocalCall]:
    """Give the calls of `replay.tool` to their steps, and return the lone ones by position."""
    lone_calls: dict[int, LocalCall] = {}
    if not any(sent.request.is_tool_call for sent, _ in found):
        return lone_calls
    placing = LocalCalls(item for _, item in found if isinstance(item, StepNode))
    requests = 0
    for position, (sent, item) in enumerate(found):
        if isinstance(item, StepNode):
            placing.add_step(item, sent)
        elif isinstance(item, WorldRequest):
            requests += 1
        elif sent.request.is_tool_call and (call := placing.add_call(sent, requests)):
            lone_calls[position] = call
    return lone_calls


def _lone_node(call: LocalCall, last: StepNode | None) -> StepNode:
    node = StepNode(Prompt(), Reply(), "", None, 1, (), (), 0, 0, local_calls=[call])
    if last:
        node.number = last.number
        node.conversation = last.conversation
    return node


def _step(kind: type[Step], node: StepNode, interaction: Interaction) -> Step:
    reply = node.reply
    number = node.number
    asked = (
        ToolCall(call.name, call.args, node.results.get(index), call.id, number)
        for index, call in enumerate(node.calls)
    )
    local = (ToolCall(call.name, call.args, call.result, None, number) for call in node.local_calls)
    return kind(
        number=number,
        conversation=node.conversation,
        system=node.system,
        prompt=node.prompt,
        reply=reply,
        messages=node.messages,
        calls=(*asked, *local),
        hosted_calls=tuple(
            ToolCall(call.name, call.args, call.result, call.id, number)
            for call in reply.hosted_calls
        ),
        outputs=node.outputs,
        node=node,
        interaction=interaction,
    )
