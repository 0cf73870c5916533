"""Cohere's chat, version 2. Its requests are nearly chat completions, and its replies are not."""

from dataclasses import replace
from typing import Any

from replay._providers import openai_chat
from replay._providers.base import Message, Provider, Reply, Result, Usage
from replay._providers.fields import (
    Object,
    error_text,
    first,
    obj,
    objs,
    result_text,
    string,
    text_of,
)
from replay._regex import Regex

_OWN_FIELDS = {"strict_tools", "citation_options", "safety_mode", "k", "p"}
_FIELDS = (
    _OWN_FIELDS
    | {"model", "messages", "tools", "tool_choice", "documents", "response_format", "stream"}
    | {"max_tokens", "stop_sequences", "temperature", "seed", "logprobs", "thinking", "priority"}
    | {"frequency_penalty", "presence_penalty"}
)


def matches_request(fields: Object) -> bool:
    """Whether a body sent to this format's path is Cohere's, and not for a web app's own chat."""
    model = string(fields.get("model"))
    is_known = fields.keys() <= _FIELDS or model.startswith("command")
    return bool(model) and is_known and "role" in first(fields.get("messages"))


def looks_like(fields: Object) -> bool:
    """Whether a model request to an unknown path looks like Cohere's."""
    return matches_request(fields) and not _OWN_FIELDS.isdisjoint(fields)


def read_message(item: object) -> Message:
    """Read one item of a request's history."""
    message = obj(item)
    parts = objs(message.get("content"))
    if message.get("role") != "tool" or not parts:
        return openai_chat.read_message(item)
    texts = (
        text_of([part]) or result_text(obj(part.get("document")).get("data")) for part in parts
    )
    id = string(message.get("tool_call_id")) or None
    return Message("tool", results=(Result("\n".join(texts), id),))


def assemble(payloads: list[Object]) -> Reply:
    """Put a reply together from a whole response or from a stream's events."""
    chunks = []
    closing = Object()
    for payload in payloads:
        # An event has in its `delta` a part of what a whole response has.
        part = obj(payload.get("delta")) or payload
        choice = _as_choice(obj(part.get("message")), payload)
        chunks.append({"id": payload.get("id"), "choices": [choice]})
        if "finish_reason" in part or payload.get("type") == "message-end":
            closing = part
    usage = obj(closing.get("usage"))
    used = obj(usage.get("tokens") or usage.get("billed_units"))
    return replace(
        openai_chat.assemble(chunks),
        usage=Usage(_whole(used.get("input_tokens")), _whole(used.get("output_tokens"))),
        error=error_text(closing.get("error")),
        finished=bool(closing),
    )


def _as_choice(message: Object, payload: Object) -> Object:
    """Spell a message as chat completions would. An event has one item in place of each list."""
    message = message | {"reasoning": message.get("tool_plan")}
    if "type" not in payload:
        return {"message": message}
    if content := obj(message.get("content")):
        message["content"] = content.get("text")
        message["reasoning"] = content.get("thinking")
    if call := obj(message.get("tool_calls")):
        message["tool_calls"] = [call | {"index": payload.get("index")}]
    return {"delta": message}


def _whole(tokens: Any) -> int:
    """Cohere's counts may be written as floats."""
    if type(tokens) is int or (type(tokens) is float and tokens.is_integer()):
        return int(tokens)
    return 0


PROVIDER = Provider(
    name="cohere",
    path=Regex(r"/v2/chat/?$"),
    matches_request=matches_request,
    looks_like=looks_like,
    read_prompt=openai_chat.read_prompt,
    read_message=read_message,
    reply_keys=("message", "delta"),
    assemble=assemble,
)
