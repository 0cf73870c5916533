"""OpenAI's Responses."""

from collections.abc import Iterator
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
    seq,
    string,
    strings,
    text_of,
)
from replay._regex import Regex

# Tools that the agent runs. A shell runs on either side, and others say so in `execution`.
_OWN = ("function", "custom", "custom_tool", "computer", "local_shell", "apply_patch")
_ADDING_TOOLS = ("additional_tools", "tool_search_output")
CLOSING_EVENTS = ("response.completed", "response.incomplete", "response.failed", "error")
# Fields of a built-in tool's call that are its result, and others that are not its arguments.
_OUTCOME = ("output", "outputs", "result", "results", "tools", "error")
_ENVELOPE = ("type", "id", "call_id", "status", "execution", "caller", "created_by", "environment")
_VERSION = Regex(r"(?:_use)?(?:_preview)?(?:_\d{4}_\d\d_\d\d)?$")
# The field of an item that each kind of delta adds to.
_DELTAS = {
    "response.output_text.delta": "content",
    "response.refusal.delta": "content",
    "response.reasoning_text.delta": "content",
    "response.reasoning_summary_text.delta": "summary",
    "response.function_call_arguments.delta": "arguments",
    "response.mcp_call_arguments.delta": "arguments",
    "response.custom_tool_call_input.delta": "input",
}


def matches_request(fields: Object) -> bool:
    """Whether a body sent to this format's path is a Responses request."""
    if string(obj(fields.get("prompt")).get("id")).startswith("pmpt_"):
        return True  # A stored prompt names the model.
    agent = obj(fields.get("agent_reference") or fields.get("agent"))  # So does one of Azure's.
    named = bool(string(fields.get("model"))) or agent.get("type") == "agent_reference"
    return named and (
        isinstance(fields.get("input"), str | list)
        or any(name in fields for name in ("previous_response_id", "conversation"))
    )


def looks_like(fields: Object) -> bool:
    """Whether a model request to an unknown path looks like a Responses request.

    A model and a text for `input` are not enough, since an embedding has them too.
    """
    signs = ("instructions", "tools", "previous_response_id", "max_output_tokens", "stream")
    items = "role" in first(fields.get("input"))
    return "input" in fields and (items or any(name in fields for name in signs))


def read_prompt(fields: Object, path: str) -> Prompt:
    """Read a Responses request."""
    history = seq(fields.get("input"))
    if isinstance(fields.get("input"), str):
        history = [{"role": "user", "content": fields["input"]}]
    adding = [item for item in history if type(item) is dict and "tools" in item]
    holders = [fields, *(item for item in adding if item.get("type") in _ADDING_TOOLS)]
    offered = [tool for holder in holders for tool in objs(holder.get("tools"))]
    offered += [tool for item in adding for tool in _updated_tools(item)]
    offered += [inner for tool in offered for inner in objs(tool.get("tools"))]  # Namespaces
    tools: Object = {}
    hosted: Object = {}
    for tool in offered:
        kind = _VERSION.compiled.sub("", string(tool.get("type")), count=1)
        if kind != "namespace":
            name = string(tool.get("name") or tool.get("server_label")) or kind
            if _agent_runs(kind, tool):
                tools[name] = tool
            else:
                hosted[name] = tool
    read = ("model", "instructions", "input", "tools", "previous_response_id", "conversation")
    return Prompt(
        model=string(fields.get("model")) or None,
        system=text_of(fields.get("instructions"), "\n"),
        history=history,
        tools=tools,
        hosted_tools=hosted,
        parameters=others(fields, *read),
        refers_to=strings(*_references(fields, history)),
    )


def _updated_tools(item: Object) -> list[Object]:
    """The tools that a `configuration_update` defines."""
    update = obj(item["tools"])
    entries = objs(update.get("add")) + objs(update.get("replace"))
    return objs([entry.get("definition") for entry in entries])


def _references(fields: Object, history: list[Any]) -> Iterator[Any]:
    yield fields.get("previous_response_id")
    conversation = fields.get("conversation")
    yield obj(conversation).get("id", conversation)
    # A reference has an id and at most a type, which rules most of the history out quickly.
    short = [item for item in history if type(item) is dict and len(item) <= 2 and "id" in item]
    yield from (item["id"] for item in short if item.get("type") in (None, "item_reference"))


def _agent_runs(kind: str, item: Object) -> bool:
    """Whether the agent runs the tool that `item` defines or calls."""
    if kind == "shell":
        return obj(item.get("environment")).get("type") in (None, "local")
    return kind in _OWN or item.get("execution") == "client"


def read_message(entry: object) -> Message:
    """Read one item of a request's history."""
    item = obj(entry)
    role = item.get("role")
    kind = string(item.get("type"))
    if role in ("system", "developer"):
        return Message("system", text_of(item.get("content"), "\n"))
    if role == "user":
        return Message("user", text_of(item.get("content")))
    if kind.endswith("_output"):
        # A local shell's output has the call's id as its own.
        id = string(item.get("call_id") or item.get("id"))
        name = string(item.get("name"))
        return Message("tool", results=(Result(_outcome(item) or "", id or None, name or None),))
    if kind == "configuration_update":
        return Message("system")
    if kind == "mcp_approval_response":
        return Message("user")
    return Message("assistant", _text([item]), _calls([item])[0])


def assemble(payloads: list[Object]) -> Reply:
    """Put a reply together from a whole response or from a stream's events."""
    response = whole_response(payloads)
    items = response["output"]
    used = obj(response.get("usage"))
    last = next(reversed(payloads), {})
    failures = (payload for payload in payloads if payload.get("type") == "error")
    error = next((error_text(payload.get("error") or payload) for payload in failures), None)
    spoken = (p for p in payloads if p.get("type") == "response.audio.transcript.delta")
    return Reply(
        _text(items) or "".join(string(event.get("delta")) for event in spoken) or None,
        *_calls(items),
        usage=Usage(count(used.get("input_tokens")), count(used.get("output_tokens"))),
        id=string(response.get("id")) or None,
        error=error_text(response.get("error")) or error,
        finished=any(map(_closes, payloads)),
        reasoning=_reasoning(items) or None,
        pending=_is_whole(last) and last.get("status") in ("queued", "in_progress"),
    )


def whole_response(payloads: list[Object]) -> Object:
    """The response as it would have come without streaming, as far as it has come."""
    response = Object()
    stream = _Stream()
    for payload in payloads:
        if _is_whole(payload):
            response = dict(payload)
        response |= present(payload.get("response"))
        stream.add(payload)
    # Some servers leave the items out of the closing event.
    items = objs(response.get("output"))
    if not (items and any(map(_closes, payloads))):
        items = stream.items()
    return response | {"output": items}


def _is_whole(payload: Object) -> bool:
    return "output" in payload and payload.get("type") in (None, "response")


def _closes(payload: Object) -> bool:
    return _is_whole(payload) or payload.get("type") in CLOSING_EVENTS


def _reasoning(items: list[Object]) -> str:
    texts = []
    for item in items:
        if item.get("type") == "reasoning":
            parts = item.get("content") or item.get("summary")
            texts += [string(parts), *(string(part.get("text")) for part in objs(parts))]
    return "\n\n".join(filter(None, texts))


def _text(items: list[Object]) -> str:
    messages = (item for item in items if item.get("type") in ("message", None))
    return "".join(text_of(message.get("content")) for message in messages)


def _calls(items: list[Object]) -> tuple[tuple[Call, ...], tuple[Call, ...]]:
    """The calls for the agent to run, and the calls that the provider ran."""
    outputs = {
        string(item.get("call_id")): _outcome(item)
        for item in items
        if string(item.get("type")).endswith("_output") and item.get("call_id")
    }
    own = []
    hosted = []
    for item in items:
        kind = string(item.get("type"))
        # A call that waits for approval was asked for, which is what `assert_not_called` forbids.
        if not kind.endswith("_call") and kind not in ("program", "mcp_approval_request"):
            continue
        kind = kind.removesuffix("_call")
        name = string(item.get("name")) or kind
        id = string(item.get("call_id") or item.get("id"))
        if _agent_runs(kind, item) and not (kind == "shell" and id in outputs):
            own.append(Call(name, _arguments(item), id or None))
        else:
            result = outputs.get(id, _outcome(item))
            hosted.append(Call(name, _arguments(item), id or None, result, _offered_as(kind, item)))
    return tuple(own), tuple(hosted)


def _offered_as(kind: str, item: Object) -> tuple[str, ...]:
    if kind == "program":
        return ("programmatic_tool_calling",)
    return strings(item.get("server_label"))


def _arguments(item: Object) -> Any:
    for name in ("arguments", "input", "action", "operation"):
        # An image's `action` is a word among its settings.
        if item.get(name) is not None and (name != "action" or obj(item[name])):
            return arguments(item[name])
    return others(present(item), "name", "pending_safety_checks", *_ENVELOPE, *_OUTCOME)


def _outcome(item: Object) -> str | None:
    return next((result_text(item[name]) for name in _OUTCOME if item.get(name) is not None), None)


class _Stream:
    """The output so far, for a stream that does not end with all of it."""

    def __init__(self) -> None:
        self._items: dict[int, Object] = {}
        self._pieces: dict[int, tuple[str, list[str]]] = {}

    def add(self, event: Object) -> None:
        kind = string(event.get("type"))
        index = count(event.get("output_index"))
        if kind in ("response.output_item.added", "response.output_item.done"):
            self._items[index] = obj(event.get("item"))
            self._pieces.pop(index, None)
        elif name := _DELTAS.get(kind):
            self._items.setdefault(index, {})
            self._pieces.setdefault(index, (name, []))[1].append(string(event.get("delta")))

    def items(self) -> list[Object]:
        grown = {index: {name: "".join(pieces)} for index, (name, pieces) in self._pieces.items()}
        return [item | grown.get(index, {}) for index, item in self._items.items()]


PROVIDER = Provider(
    name="openai-responses",
    path=Regex(r"/responses/?$"),
    matches_request=matches_request,
    looks_like=looks_like,
    read_prompt=read_prompt,
    read_message=read_message,
    reply_keys=("output", "response", "output_index"),
    assemble=assemble,
)
