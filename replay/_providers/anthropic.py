"""Anthropic's Messages, at its own API, on Vertex and on Bedrock."""

from dataclasses import dataclass, field, replace
from typing import Any

from replay._providers.base import Call, Message, Prompt, Provider, Reply, Result, Usage
from replay._providers.fields import (
    Object,
    arguments,
    count,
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
    thinking_of,
)
from replay._regex import Regex

# Types of tool that Anthropic defines and the agent runs.
_OWN = ("custom", "bash_", "browser_", "computer_", "memory_", "text_editor_", "wait_")
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
# Iterations whose tokens the top level of `usage` leaves out.
_COUNTED_APART = ("compaction", "advisor_message")
_CLOUD_PATH = Regex(
    r"/publishers/anthropic/models/(?!count-tokens:)([^/]+):(?:rawPredict|streamRawPredict)$"
    r"|/model/(.+)/invoke(?:-with-response-stream)?$"
)


def matches_request(fields: Object) -> bool:
    """Whether a body sent to this format's path is a Messages request."""
    messages = fields.get("messages")
    is_chat = "role" in first(messages) or (messages == [] and "max_tokens" in fields)
    return is_chat and bool(string(fields.get("model")))


def matches_cloud_request(fields: Object) -> bool:
    """Whether a body is a Messages request to Vertex or Bedrock."""
    return "anthropic_version" in fields and isinstance(fields.get("messages"), list)


def looks_like(fields: Object) -> bool:
    """Whether a model request to an unknown path looks like a Messages request."""
    own_fields = not fields.keys().isdisjoint(("system", "stop_sequences"))
    own_tools = "input_schema" in first(fields.get("tools"))
    return "messages" in fields and "max_tokens" in fields and (own_fields or own_tools)


def read_prompt(fields: Object, path: str) -> Prompt:
    """Read a Messages request."""
    tools: Object = {}
    hosted: Object = {}
    history = seq(fields.get("messages"))
    for tool in objs(fields.get("tools")) + _added_tools(history):
        kind = string(tool.get("type")) or "custom"
        name = string(tool.get("name") or tool.get("mcp_server_name")) or kind
        if kind.startswith(_OWN):
            tools[name] = tool
        else:
            hosted[name] = tool
    for server in objs(fields.get("mcp_servers")):
        hosted.setdefault(string(server.get("name")), server)
    model = string(fields.get("model")) or None
    if model is None and (in_path := _CLOUD_PATH.compiled.search(path)):
        model = in_path[1] or in_path[2]
    previous = string(obj(fields.get("thread")).get("previous_message_id"))
    return Prompt(
        model=model,
        system=text_of(fields.get("system"), "\n"),
        history=history,
        tools=tools,
        hosted_tools=hosted,
        parameters=others(fields, "model", "system", "messages", "tools", "thread"),
        refers_to=strings(previous),
        continues_thread=bool(previous),
    )


def _added_tools(history: list[Any]) -> list[Object]:
    """The tools that blocks of the history define. A compaction keeps those that it replaces."""
    blocks = [
        block
        for message in history
        if type(message) is dict and type(message.get("content")) is list
        for block in message["content"]
        if type(block) is dict and ("tool" in block or "tool_changes" in block)
    ]
    blocks += [change for block in blocks for change in objs(block.get("tool_changes"))]
    added = (block for block in blocks if block.get("type") == "tool_addition")
    return objs([obj(block.get("tool")).get("definition") for block in added])


def read_message(item: object) -> Message:
    """Read one item of a request's history."""
    role = obj(item).get("role")
    content = obj(item).get("content")
    if role == "assistant":
        return Message("assistant", text_of(content), _calls(objs(content)))
    if role == "system":
        return Message("system", text_of(content, "\n"))
    results = tuple(
        Result(result_text(block.get("content")), string(block.get("tool_use_id")) or None)
        for block in objs(content)
        # A result that is still running only holds the place of a result that comes later.
        if block.get("type") == "tool_result" and block.get("status") != "running"
    )
    return Message("user", text_of(content), results=results)


def assemble(payloads: list[Object]) -> Reply:
    """Put a reply together from a whole response or from a stream's events."""
    message = whole_message(payloads)
    blocks = message["content"]
    kinds = [event.get("type") for event in payloads]
    error = None
    # Other formats have a `message` too, and would pass for a turn in which nothing was called.
    if "message_start" not in kinds and any("message" in event for event in payloads):
        error = "the body holds no response in the anthropic format"
    return Reply(
        text=text_of(blocks) or None,
        calls=_calls(blocks),
        hosted_calls=_hosted_calls(blocks),
        usage=_usage(message["usage"]),
        id=string(message.get("id")) or None,
        error=error,
        finished="message" in kinds or "message_stop" in kinds,
        reasoning=thinking_of(blocks, "\n\n") or None,
    )


def _usage(used: Object) -> Usage:
    apart = [part for part in objs(used.get("iterations")) if part.get("type") in _COUNTED_APART]
    parts = [used, *apart]
    sent = sum(count(part.get(name)) for part in parts for name in _INPUT_TOKENS)
    return Usage(sent, sum(count(part.get("output_tokens")) for part in parts))


def whole_message(payloads: list[Object]) -> Object:
    """The message as it would have come without streaming, but for citations."""
    message = Object()
    used = Object()
    drafts: dict[int, _Draft] = {}
    for event in payloads:
        kind = event.get("type")
        index = count(event.get("index"))
        if kind == "message_start" or "content" in event:
            message = obj(event.get("message")) or event
            drafts = dict(enumerate(map(_Draft, objs(message.get("content")))))
            used = present(message.get("usage"))
        elif kind == "content_block_start":
            drafts[index] = _Draft(obj(event.get("content_block")))
        elif kind == "content_block_delta" and index in drafts:
            drafts[index].add(obj(event.get("delta")))
        elif kind == "content_block_stop" and event.get("incomplete"):
            drafts.pop(index, None)  # The API withdraws the block, and the SDK drops it.
        used |= present(event.get("usage"))
    blocks = [draft.finish() for draft in drafts.values() if not draft.is_withdrawn]
    return message | {"content": blocks, "usage": used}


@dataclass
class _Draft:
    """A content block that a stream's deltas are still adding to."""

    block: Object
    pieces: dict[str, list[str]] = field(default_factory=dict)

    @property
    def is_withdrawn(self) -> bool:
        return string(self.block.get("type")).startswith("incomplete_")

    def add(self, delta: Object) -> None:
        for name, piece in others(delta, "type").items():
            if piece and isinstance(piece, str):
                self.pieces.setdefault(name, []).append(piece)

    def finish(self) -> Object:
        block = dict(self.block)
        for name, pieces in self.pieces.items():
            added = "".join(pieces)
            if name == "partial_json":
                block["input"] = arguments(added)
            elif name in ("text", "thinking"):
                block[name] = string(block.get(name)) + added
            else:
                block[name] = added
        return block


def _call(block: Object) -> Call:
    id = string(block.get("id")) or None
    name = string(block.get("name"))
    offered_as = strings(block.get("server_name"))
    if block.get("type") == "server_tool_use" and name.endswith("_code_execution"):
        offered_as = ("code_execution",)  # One tool, which calls bash and a text editor.
    return Call(name, arguments(block.get("input")), id, None, offered_as)


def _calls(blocks: list[Object]) -> tuple[Call, ...]:
    return tuple(_call(block) for block in blocks if block.get("type") == "tool_use")


def _hosted_calls(blocks: list[Object]) -> tuple[Call, ...]:
    results = {string(b["tool_use_id"]): b.get("content") for b in blocks if "tool_use_id" in b}
    calls = (_call(block) for block in blocks if string(block.get("type")).endswith("_tool_use"))
    return tuple(
        replace(call, result=result_text(results[call.id])) if call.id in results else call
        for call in calls
    )


PROVIDER = Provider(
    name="anthropic",
    path=Regex(r"/v1/messages/?$"),
    matches_request=matches_request,
    looks_like=looks_like,
    read_prompt=read_prompt,
    read_message=read_message,
    reply_keys=("content", "message", "content_block"),
    assemble=assemble,
)

# On Vertex and Bedrock the model is in the path, and other vendors' models share the path's shape.
CLOUD_PROVIDER = replace(
    PROVIDER,
    path=_CLOUD_PATH,
    matches_request=matches_cloud_request,
    looks_like=matches_cloud_request,
)
