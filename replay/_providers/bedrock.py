"""Bedrock's Converse, and Nova through InvokeModel, which has the same bodies."""

from dataclasses import dataclass, field, replace

from replay._providers.base import Call, Message, Prompt, Provider, Reply, Result, Usage
from replay._providers.fields import (
    Object,
    arguments,
    count,
    first,
    obj,
    objs,
    others,
    result_text,
    seq,
    string,
    text_of,
)
from replay._regex import Regex

# The start of a path that names a model, such as amazon.titan-embed-text-v2:0, or an ARN.
MODEL_PATH = r"/model/(?=arn:aws|[a-z][a-z0-9-]*\.[a-z])"
INVOKE = r"/invoke(?:-with-response-stream)?$"

_MODEL = Regex(r"/model/(.+)/(?:converse|invoke)[a-z-]*$")
_INPUT_TOKENS = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")


def model_in(path: str) -> str | None:
    """The model that a path of Converse or InvokeModel names."""
    if found := _MODEL.compiled.search(path):
        return found[1].replace("%2F", "/")
    return None


def matches_request(fields: Object) -> bool:
    """Whether a body sent to this format's path is a Converse request."""
    return isinstance(fields.get("messages"), list) or "promptVariables" in fields


def looks_like(fields: Object) -> bool:
    """Whether a model request to an unknown path looks like a Converse request."""
    untyped = first(first(fields.get("messages")).get("content")).keys() == {"text"}
    return matches_request(fields) and (
        untyped or "inferenceConfig" in fields or "toolConfig" in fields
    )


def matches_nova_request(fields: Object) -> bool:
    """Whether a body sent to InvokeModel is in this format, whose blocks have no `type`."""
    block = first(first(fields.get("messages")).get("content"))
    return looks_like(fields) or (bool(block) and "type" not in block)


def read_prompt(fields: Object, path: str) -> Prompt:
    """Read a Converse request."""
    config = obj(fields.get("toolConfig"))

    def tools(kind: str) -> Object:
        found = objs([tool.get(kind) for tool in objs(config.get("tools"))])
        return {string(definition.get("name")): definition for definition in found}

    return Prompt(
        model=model_in(path),
        system=_text(objs(fields.get("system")), "\n"),
        history=seq(fields.get("messages")),
        tools=tools("toolSpec"),
        hosted_tools=tools("systemTool"),
        parameters=others(fields, "system", "messages", "toolConfig") | others(config, "tools"),
    )


def read_message(item: object) -> Message:
    """Read one item of a request's history."""
    role = obj(item).get("role")
    blocks = objs(obj(item).get("content"))
    if role == "assistant":
        return Message("assistant", _text(blocks), _calls(blocks, hosted=False))
    if role == "system":
        return Message("system", _text(blocks, "\n"))
    return Message("user", _text(blocks), results=_results(blocks))


def assemble(payloads: list[Object]) -> Reply:
    """Put a reply together from a whole response or from a stream's events."""
    blocks = list[Object]()
    used = Object()
    finished = False
    drafts: dict[int, _Draft] = {}
    for payload in payloads:
        blocks += objs(obj(obj(payload.get("output")).get("message")).get("content"))
        used |= obj(payload.get("usage") or obj(payload.get("metadata")).get("usage"))
        if event := obj(payload.get("contentBlockStart") or payload.get("contentBlockDelta")):
            drafts.setdefault(count(event.get("contentBlockIndex")), _Draft()).add(event)
        finished = finished or "output" in payload or "messageStop" in payload
    blocks += [block for draft in drafts.values() for block in draft.finish()]
    # Through InvokeModel, Nova has "TokenCount" for "Tokens". Converse may give both.
    spellings = ((name, name.replace("Tokens", "TokenCount")) for name in _INPUT_TOKENS)
    sent = sum(count(used.get(name) or used.get(other)) for name, other in spellings)
    return Reply(
        text=_text(blocks) or None,
        calls=_calls(blocks, hosted=False),
        hosted_calls=_calls(blocks, hosted=True),
        usage=Usage(sent, count(used.get("outputTokens"))),
        finished=finished,
        reasoning=_reasoning(blocks) or None,
    )


@dataclass
class _Draft:
    """A content block that a stream's deltas are still adding to."""

    start: Object = field(default_factory=dict)
    deltas: list[Object] = field(default_factory=list)

    def add(self, event: Object) -> None:
        self.start |= obj(event.get("start"))
        self.deltas.append(obj(event.get("delta")))

    def finish(self) -> list[Object]:
        blocks: list[Object] = [{"text": delta["text"]} for delta in self.deltas if "text" in delta]
        blocks += [delta for delta in self.deltas if "reasoningContent" in delta]
        if use := obj(self.start.get("toolUse")):
            pieces = (string(obj(delta.get("toolUse")).get("input")) for delta in self.deltas)
            blocks.append({"toolUse": use | {"input": "".join(pieces)}})
        if result := obj(self.start.get("toolResult")):
            content = [part for delta in self.deltas for part in objs(delta.get("toolResult"))]
            blocks.append({"toolResult": result | {"content": content}})
        return blocks


def _text(blocks: list[Object], separator: str = "") -> str:
    texts = (
        string(block.get("text"))
        or text_of(obj(block.get("citationsContent")).get("content"))
        or string(obj(obj(block.get("guardContent")).get("text")).get("text"))
        for block in blocks
    )
    return separator.join(filter(None, texts))


def _reasoning(blocks: list[Object]) -> str:
    """A whole block has its text one level further down than a stream's delta."""
    thoughts = (obj(block.get("reasoningContent")) for block in blocks)
    return "".join(string(obj(each.get("reasoningText", each)).get("text")) for each in thoughts)


def _calls(blocks: list[Object], *, hosted: bool) -> tuple[Call, ...]:
    results = {result.id: result.text for result in _results(blocks)} if hosted else {}
    calls = []
    for use in objs([block.get("toolUse") for block in blocks]):
        if (use.get("type") == "server_tool_use") == hosted:
            name = string(use.get("name"))
            id = string(use.get("toolUseId")) or None
            calls.append(Call(name, arguments(use.get("input")), id, results.get(id)))
    return tuple(calls)


def _results(blocks: list[Object]) -> tuple[Result, ...]:
    return tuple(
        Result(result_text(result.get("content")), string(result.get("toolUseId")) or None)
        for result in objs([block.get("toolResult") for block in blocks])
    )


PROVIDER = Provider(
    name="bedrock-converse",
    path=Regex(r"/model/.+/converse(?:-stream)?$"),
    matches_request=matches_request,
    looks_like=looks_like,
    read_prompt=read_prompt,
    read_message=read_message,
    reply_keys=("output", "messageStart", "contentBlockStart", "contentBlockDelta", "messageStop"),
    assemble=assemble,
)

INVOKE_PROVIDER = replace(
    PROVIDER, path=Regex(f"{MODEL_PATH}.+{INVOKE}"), matches_request=matches_nova_request
)
