"""The tools that a run called, in the one order that searches, trials and promotion compare."""

from collections.abc import Collection, Sequence

from replay._interaction.messages import Interaction
from replay._providers import registry
from replay._providers.answers import with_whole_answers
from replay._providers.socket_turns import with_socket_turns
from replay._trace.steps import Step, ToolCall, is_in_trace
from replay._trace.text_calls import read_written
from replay._trace.trace import Trace, callers_of


def calls_of(steps: Sequence[Step]) -> list[ToolCall]:
    """Return the tool calls, hosted ones included. Parallel calls are sorted by name."""
    return [
        call
        for step in steps
        for call in (*step.hosted_calls, *sorted(step.calls, key=lambda call: call.name))
    ]


def names_in_trace(trace: Trace) -> list[str]:
    """Return the names of the trace's calls, in the order of `calls_of`."""
    return [call.name for call in calls_of(callers_of(trace))]


def names_in_traffic(
    interactions: Sequence[Interaction], output_tools: Collection[str]
) -> list[str]:
    """Return what `names_in_trace` would, without reading the prompts unless they have a say.

    They have one where a call is written as text, or was made under `replay.tool`.
    """
    names: list[str] = []
    for sent in with_whole_answers(filter(is_in_trace, with_socket_turns(interactions))):
        if sent.request.is_tool_call:
            return names_in_trace(Trace(interactions, output_tools=output_tools))
        if sent.lane == "world" or sent.response is None or not 200 <= sent.response.status < 300:
            continue
        if provider := registry.format_of(sent.request):
            reply = provider.read_reply(sent.response)
            if reply.text and read_written(reply.text).calls:
                return names_in_trace(Trace(interactions, output_tools=output_tools))
            names += [call.name for call in reply.hosted_calls]
            names += sorted(call.name for call in reply.calls if call.name not in output_tools)
    return names
