"""Messages and replies, read from whichever dialect a span holds them in.

A span may hold a provider's own JSON, the GenAI conventions' parts, LangChain's objects or indexed
attributes, and tracers mix them. So each message and each part is told by its own shape.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from replay._interaction.json_body import to_text
from replay._playback.imported.common_form import parsed, with_whole_replies
from replay._providers import anthropic, gemini, openai_chat, openai_responses
from replay._providers.base import Call, Message, Reply, Result
from replay._providers.fields import (
    Object,
    arguments,
    obj,
    objs,
    present,
    result_text,
    seq,
    string,
)

Role = Literal["system", "user", "assistant", "tool"]

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_MESSAGE_KEYS = {"role", "parts", "tool_calls", "function_call", "message", "kwargs"}
_CALL_TYPES = ("tool_call", "tool_use", "function_call", "tool-call")
_RESULT_TYPES = ("tool_call_response", "tool_result", "tool-result")
_TEXT_TYPES = (None, "text", "input_text", "output_text", "refusal")
_PART_TYPES = (*_CALL_TYPES, *_RESULT_TYPES, "text", "thinking")


def first_of(holder: Object, *names: str) -> Any:
    """Return the first of these fields that is not null, or `None`."""
    return next((holder[name] for name in names if holder.get(name) is not None), None)


def read_messages(value: Any, role: Role = "user") -> list[Message]:
    """Read one message or a list of them. `role` is for those that name none."""
    return with_whole_replies(draft.message() for draft in _drafts(value, role))


def read_reply(value: Any) -> Reply:
    """Read a model's output: a provider's whole response, or its messages."""
    whole = obj(value)
    if "choices" in whole:
        return openai_chat.assemble([whole])
    if "candidates" in whole:
        return gemini.assemble([whole])
    if whole.get("object") == "response":
        return openai_responses.assemble([whole])
    if whole.get("type") == "message" and "stop_reason" in whole and "tool_calls" not in whole:
        return anthropic.assemble([whole])
    for holder in ("generations", "output", "messages"):
        if whole.get(holder) and not whole.keys() & _MESSAGE_KEYS:
            return read_reply(whole[holder])
    drafts = list(_drafts(value, "assistant"))
    return Reply(
        text="".join(text for draft in drafts for text in draft.texts) or None,
        calls=tuple(call for draft in drafts for call in draft.message().calls),
        hosted_calls=tuple(call for draft in drafts for call in draft.hosted),
        reasoning="\n\n".join(text for draft in drafts for text in draft.thoughts if text) or None,
    )


def is_message(value: Any) -> bool:
    """Whether a value has the shape of one message, in any dialect."""
    item = obj(value)
    is_langchain = string(item.get("type")) in _ROLES and bool(item.keys() & {"content", "data"})
    return is_langchain or bool(item.keys() & _MESSAGE_KEYS)


@dataclass
class _Draft:
    """A message whose parts are still being read."""

    role: Role
    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    hosted: list[Call] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)

    def message(self) -> Message:
        separator = "\n" if self.role == "system" else ""
        text = separator.join(self.texts)
        return Message(self.role, text, tuple(self.calls), tuple(self.results))

    def add_part(self, part: Any) -> None:
        if isinstance(part, str):
            self.texts.append(part)
            return
        part = present(obj(part).get("message_content") or part)
        kind = part.get("type")
        if call := first_of(part, "function_call", "functionCall", "toolUse", "tool_call"):
            self.calls.append(_call(call))
        elif kind in _CALL_TYPES:
            self.calls.append(_call(part))
        elif kind in ("server_tool_call", "server_tool_use"):
            self.hosted.append(_call(part))
        elif result := first_of(part, "function_response", "functionResponse", "toolResult"):
            self.results.append(_result(result))
        elif kind in _RESULT_TYPES:
            self.results.append(_result(part))
        elif kind in ("thinking", "reasoning") or part.get("thought"):
            self.thoughts.append(string(first_of(part, "thinking", "content", "text")))
        elif kind in _TEXT_TYPES and (text := first_of(part, "text", "content", "refusal")):
            self.texts.append(result_text(text))


def _drafts(value: Any, role: Role) -> Iterator[_Draft]:
    if isinstance(value, list):
        for item in value:
            yield from _drafts(item, role)
        return
    item = _unwrapped(value)
    kind = string(item.get("type"))
    if "role" not in item and kind.endswith(("_call_output", "_call")) and "call_id" in item:
        read = openai_responses.read_message(item)
        yield _Draft(read.role, calls=list(read.calls), results=list(read.results))
    elif "role" not in item and kind.endswith("_call") and kind not in _CALL_TYPES:
        reply = openai_responses.assemble([{"output": [item]}])
        yield _Draft("assistant", hosted=list(reply.hosted_calls))
    elif kind == "reasoning":
        yield _Draft("assistant")
    elif is_message(item) or item.keys() & {"content", "contents"}:
        yield _read_message(item, role)
    elif kind in _PART_TYPES or isinstance(item.get("text"), str):
        draft = _Draft(role)
        draft.add_part(item)
        yield draft
    elif value is not None:
        yield _Draft(role, texts=[string(value) or to_text(value)])


def _unwrapped(value: Any) -> Object:
    """Take a message out of a choice, a generation or LangChain's serialised form."""
    item = obj(value)
    if isinstance(item.get("message"), dict):
        return _unwrapped(item["message"])
    if "lc" in item and "kwargs" in item:
        class_name = string(next(reversed(seq(item.get("id"))), ""))
        return {"role": class_name.partition("Message")[0], **obj(item["kwargs"])}
    if string(item.get("type")) in _ROLES and isinstance(item.get("data"), dict):
        return {"role": item["type"], **item["data"]}
    return item


def _read_message(item: Object, role: Role) -> _Draft:
    named = string(item.get("role") or item.get("type")).lower().removesuffix("messagechunk")
    draft = _Draft(_ROLES.get(named, role))
    content = first_of(item, "parts", "content", "contents", "refusal")
    if (draft.role == "tool" or item.get("tool_call_id")) and not _holds_results(content):
        draft.role = "tool"
        draft.results.append(_result({**item, "content": content}))
        return draft
    if isinstance(content, dict) and "parts" in content:
        return _read_message(content, draft.role)
    if isinstance(content, dict) and "type" not in content:
        content = to_text(content)
    for part in content if isinstance(content, list) else [content]:
        draft.add_part(part)
    # LangChain lists a call both here and among the parts, and OpenAI's form of it as well.
    listed = seq(parsed(item.get("tool_calls"))) + seq(item.get("invalid_tool_calls"))
    listed = listed or seq(obj(item.get("additional_kwargs")).get("tool_calls"))
    if listed := listed or objs([item.get("function_call")]):
        draft.calls = list(map(_call, listed))
    return draft


def _holds_results(content: Any) -> bool:
    return any(
        part.get("type") in _RESULT_TYPES or part.keys() & {"function_response", "functionResponse"}
        for part in objs(content)
    )


def _call(value: Any) -> Call:
    outer = obj(obj(value).get("tool_call") or value)
    inner = obj(outer.get("function")) or outer
    id = string(first_of(outer, "call_id", "toolUseId", "toolCallId", "id"))
    name = string(first_of(inner, "name", "toolName"))
    return Call(name, arguments(first_of(inner, "arguments", "args", "input")), id or None)


def _result(value: Any) -> Result:
    part = obj(value)
    id = string(first_of(part, "tool_call_id", "tool_use_id", "toolUseId", "toolCallId", "id"))
    name = string(first_of(part, "name", "toolName"))
    content = first_of(part, "response", "result", "content", "output")
    return Result(result_text(content), id or None, name or None)
