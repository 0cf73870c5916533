"""OpenAI's chat completions, and the many servers that imitate them."""

import re
from dataclasses import dataclass, field
from typing import Any

from replay._interaction import Response
from replay._interaction.jsonbody import to_text
from replay._trace.turns import Call, Message, Prompt, Reply, Result, Usage
from replay._trace.wires.lenient import (
    arguments,
    count,
    error_text,
    obj,
    objs,
    others,
    payloads,
    seq,
    string,
)
from replay._trace.wires.wire import Wire


def read_prompt(fields: dict[str, Any], path: str) -> Prompt:
    tools = {string(tool.get("name")): tool for tool in objs(fields.get("functions"))}
    hosted = {}
    for tool in objs(fields.get("tools")):
        if definition := obj(tool.get("function") or tool.get("custom")):
            tools[string(definition.get("name"))] = definition
        else:
            hosted[string(tool.get("type"))] = tool
    return Prompt(
        model=string(fields.get("model")) or None,
        history=seq(fields.get("messages")),
        tools=tools,
        hosted_tools=hosted,
        offers_mcp="mcp" in hosted,
        parameters=others(fields, "model", "messages", "tools", "functions"),
    )


def read_message(item: Any) -> Message:
    message = obj(item)
    role, content = message.get("role"), message.get("content")
    if role in ("tool", "function"):
        text = _text(content) or (to_text(content) if content else "")
        id, name = string(message.get("tool_call_id")), string(message.get("name"))
        return Message("tool", results=(Result(text, id or None, name or None),))
    if role == "assistant":
        calls = _Calls()
        calls.add(message, whole=True)
        return Message("assistant", _text(content), calls.finish())
    return Message("system" if role in ("system", "developer") else "user", _text(content))


def read_reply(response: Response) -> Reply:
    text, calls, usage = [], _Calls(), Usage()
    id, error, finished = "", None, b"data: [DONE]" in response.body[-64:]
    for payload in payloads(response):
        id = id or string(payload.get("id"))
        error = error or error_text(payload.get("error"))
        if used := obj(payload.get("usage") or obj(payload.get("x_groq")).get("usage")):
            usage = Usage(count(used.get("prompt_tokens")), count(used.get("completion_tokens")))
        for choice in objs(payload.get("choices")):
            if count(choice.get("index")) == 0:
                whole = "delta" not in choice
                message = obj(choice.get("message" if whole else "delta"))
                text.append(_text(message.get("content")))
                calls.add(message, whole=whole)
                finished = finished or whole or bool(choice.get("finish_reason"))
                break
    return Reply("".join(text) or None, calls.finish(), (), usage, id or None, error, finished)


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(string(part.get("text")) for part in objs(content) if part.get("type") == "text")


@dataclass
class _Draft:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)


class _Calls:
    """Puts calls together from whole messages or from a stream's deltas."""

    def __init__(self) -> None:
        self._drafts: list[_Draft] = []
        self._by_index: dict[int, _Draft] = {}

    def add(self, message: dict[str, Any], *, whole: bool) -> None:
        legacy = [{"function": call} for call in objs([message.get("function_call")])]
        for delta in objs(message.get("tool_calls")) or legacy:
            function = obj(delta.get("function") or delta.get("custom"))
            id, index = string(delta.get("id")), count(delta.get("index"))
            draft = None if whole else self._by_index.get(index)
            if draft is None or (id and draft.id and id != draft.id):
                draft = self._by_index[index] = _Draft()
                self._drafts.append(draft)
            draft.id = draft.id or id
            draft.name = draft.name or string(function.get("name"))
            if (piece := function.get("arguments", function.get("input"))) is not None:
                draft.pieces.append(piece if isinstance(piece, str) else to_text(piece))

    def finish(self) -> tuple[Call, ...]:
        return tuple(Call(d.name, arguments("".join(d.pieces)), d.id or None) for d in self._drafts)


WIRE = Wire(
    name="openai-chat",
    path=re.compile(r"/chat/completions/?$"),
    claims=lambda fields: "messages" in fields,
    read_prompt=read_prompt,
    read_message=read_message,
    read_reply=read_reply,
)
