"""Reads steps and tool calls out of traffic."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from replay._interaction import Interaction
from replay._trace import wires
from replay._trace.conversations import Conversations, Place
from replay._trace.turns import Message, Prompt, Reply, Usage
from replay._trace.wires.wire import Wire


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
    place: Place = field(repr=False)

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


def read(interactions: Iterable[Interaction], output_tools: Collection[str] = ()) -> list[Entry]:
    """Everything that happened, in the order in which it was asked for."""
    conversations = Conversations(output_tools)
    found = [_read_one(interaction, conversations) for interaction in interactions]
    # Only now are the results known, since each comes in a later request than its call.
    entries: list[Entry] = []
    number = 0
    for item in found:
        if isinstance(item, Place):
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
) -> Place | FailedStep | WorldRequest | None:
    request, response = interaction.request, interaction.response
    if interaction.lane == "world":
        status = response.status if response else None
        return WorldRequest(request.method, request.url, request.body, status, interaction)
    wire = wires.wire_of(request) or _wire_by_shape(interaction)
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


def _wire_by_shape(interaction: Interaction) -> Wire | None:
    """For an endpoint that only `model_urls` puts in the model lane."""
    request = interaction.request
    return None if wires.is_model(request) else wires.wire_by_shape(request)


def _step(place: Place, number: int, output_tools: Collection[str]) -> Step:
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
