"""Gemini's Interactions, at its own API and on Vertex. Input and output are lists of steps."""

from typing import Any

from replay._providers.base import Call, Message, Prompt, Provider, Reply, Result, Usage
from replay._providers.fields import (
    Object,
    arguments,
    count,
    error_text,
    first,
    obj,
    objs,
    others,
    present,
    result_text,
    string,
    strings,
    text_of,
)
from replay._regex import Regex

PATH = r"/v1(?:alpha|beta1?)?(?:/projects/[^/]+/locations/[^/]+)?/interactions"

_OWN_FIELDS = {"previous_interaction_id", "generation_config", "system_instruction", "agent_config"}
_FIELDS = _OWN_FIELDS | {"model", "input", "tools", "stream", "store", "response_format"}
_GOOGLE_NAME = Regex(r"(?:models/)?(?:gemini|gemma|lyria|deep-research|antigravity)")
_CONTENT = ("text", "image", "audio", "video", "document")
_SENT_BY_AGENT = ("user_input", "system_input", "function_result")
_CLOSING = ("interaction.completed", "interaction.cancelled", "error")
_UNDER_WAY = ("queued", "in_progress")


def matches_request(fields: Object) -> bool:
    """Whether a body sent to this format's path is Gemini's, and not a record for a CRM."""
    name = string(fields.get("model") or fields.get("agent"))
    if not name or fields.keys().isdisjoint(("input", "continuation_token")):
        return False
    is_known = fields.keys() <= _FIELDS or not _OWN_FIELDS.isdisjoint(fields)
    return is_known or bool(_GOOGLE_NAME.compiled.match(name))


def looks_like(fields: Object) -> bool:
    """Whether a model request to an unknown path looks like an interaction."""
    return "input" in fields and not _OWN_FIELDS.isdisjoint(fields)


def input_steps(fields: Object) -> list[Any]:
    """A request's input as steps. It may also be a text, one piece of content, or several."""
    given = fields.get("input")
    if isinstance(given, str):
        given = {"type": "text", "text": given}
    if not isinstance(given, list):
        given = objs([given])
    if first(given).get("type") in _CONTENT:
        return [{"type": "user_input", "content": given}]
    return given


def read_prompt(fields: Object, path: str) -> Prompt:
    """Read a request for an interaction."""
    history = input_steps(fields)
    adding = [step for step in history if type(step) is dict and "added_tools" in step]
    added = [tool for step in adding for tool in objs(step["added_tools"])]
    tools: Object = {}
    hosted: Object = {}
    for tool in objs(fields.get("tools")) + added:
        name = string(tool.get("name") or tool.get("type"))
        if tool.get("type") in ("function", "computer_use"):
            tools[name] = tool
        else:
            hosted[name] = tool
    read = ("model", "input", "tools", "system_instruction", "previous_interaction_id")
    return Prompt(
        model=string(fields.get("model") or fields.get("agent")) or None,
        system=string(fields.get("system_instruction")),
        history=history,
        tools=tools,
        hosted_tools=hosted,
        parameters=others(fields, *read),
        refers_to=strings(fields.get("previous_interaction_id")),
    )


def read_message(item: object) -> Message:
    """Read one step of a request's history."""
    step = obj(item)
    kind = step.get("type")
    if kind == "user_input" or step.get("role") == "user":
        return Message("user", text_of(step.get("content")))
    if kind == "system_input":
        return Message("system", text_of(step.get("content"), "\n"))
    if kind == "function_result":
        id = string(step.get("call_id")) or None
        name = string(step.get("name")) or None
        return Message("tool", results=(Result(result_text(step.get("result")), id, name),))
    return Message("assistant", text_of(step.get("content")), _calls([step]))


def assemble(payloads: list[Object]) -> Reply:
    """Put a reply together from a whole response or from a stream's events."""
    interaction = whole_interaction(payloads)
    steps = interaction["steps"]
    used = obj(interaction.get("usage"))
    sent = count(used.get("total_input_tokens")) + count(used.get("total_tool_use_tokens"))
    made = count(used.get("total_output_tokens")) + count(used.get("total_thought_tokens"))
    errors = [*objs(interaction.get("errors")), *(step.get("error") for step in steps)]
    if interaction.get("status") == "failed":
        errors.append("the interaction failed")
    last = next(reversed(payloads), {})
    thoughts = (text_of(step.get("summary")) for step in steps)
    return Reply(
        text="".join(text_of(step.get("content")) for step in steps) or None,
        calls=_calls(steps),
        hosted_calls=_hosted_calls(steps),
        usage=Usage(sent, made),
        id=string(interaction.get("id")) or None,
        error=next(filter(None, map(error_text, errors)), None),
        finished=any(_is_whole(each) or each.get("event_type") in _CLOSING for each in payloads),
        reasoning="\n\n".join(filter(None, thoughts)) or None,
        pending=_is_whole(last) and last.get("status") in _UNDER_WAY,
    )


def whole_interaction(payloads: list[Object]) -> Object:
    """The interaction as it would have come without streaming, with only the model's steps."""
    interaction = Object()
    events: dict[int, list[Object]] = {}
    for payload in payloads:
        index = count(payload.get("index"))
        if _is_whole(payload):
            interaction = dict(payload)
        elif payload.get("event_type") == "step.start":
            events[index] = [obj(payload.get("step"))]
        elif payload.get("event_type") == "step.delta":
            events.setdefault(index, [{}]).append(obj(payload.get("delta")))
        interaction |= present(payload.get("interaction"))
    steps = objs(interaction.get("steps")) or [_grown(*each) for each in events.values()]
    if not steps:  # Before it had steps, the API gave one list of content and calls.
        steps = [_as_step(output) for output in objs(interaction.get("outputs"))]
    # An interaction that is fetched by its id starts with its input.
    sent = [at + 1 for at, step in enumerate(steps) if step.get("type") == "user_input"]
    made = steps[max(sent, default=0) :]
    while made and made[0].get("type") in _SENT_BY_AGENT:
        del made[0]
    return interaction | {"steps": made}


def _is_whole(payload: Object) -> bool:
    return "status" in payload and "event_type" not in payload


def _as_step(output: Object) -> Object:
    if output.get("type") in _CONTENT:
        return {"type": "model_output", "content": [output]}
    return output


def _grown(start: Object, *deltas: Object) -> Object:
    """A step with its deltas added."""
    step = dict(start)
    content = objs(step.get("content"))
    summary = objs(step.get("summary"))
    pieces = []
    for delta in deltas:
        kind = delta.get("type")
        if kind in _CONTENT:
            content.append(delta)
        elif kind == "thought_summary":
            summary.append(obj(delta.get("content")))
        elif kind == "arguments_delta":
            pieces.append(string(delta.get("arguments")))
        else:
            step |= others(present(delta), "type")
    if pieces:
        step["arguments"] = arguments("".join(pieces))
    return step | present({"content": content or None, "summary": summary or None})


def _calls(steps: list[Object]) -> tuple[Call, ...]:
    return tuple(
        Call(
            string(step.get("name")),
            arguments(step.get("arguments")),
            string(step.get("id")) or None,
        )
        for step in steps
        if step.get("type") == "function_call"
    )


def _hosted_calls(steps: list[Object]) -> tuple[Call, ...]:
    results = {string(s["call_id"]): result_text(s.get("result")) for s in steps if "call_id" in s}
    calls = []
    for step in steps:
        kind = string(step.get("type"))
        if kind.endswith("_call") and kind != "function_call":
            name = string(step.get("name")) or kind.removesuffix("_call")
            id = string(step.get("id"))
            args = arguments(step.get("arguments"))
            server = strings(step.get("server_name"))
            calls.append(Call(name, args, id or None, results.get(id), server))
    return tuple(calls)


PROVIDER = Provider(
    name="gemini-interactions",
    path=Regex(f"{PATH}/?$"),
    matches_request=matches_request,
    looks_like=looks_like,
    read_prompt=read_prompt,
    read_message=read_message,
    reply_keys=("status", "interaction", "step"),
    assemble=assemble,
)
