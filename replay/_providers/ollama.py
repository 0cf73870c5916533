"""Ollama's native chat."""

from dataclasses import replace

from replay._providers import openai_chat
from replay._providers.base import Call, Message, Provider, Reply, Usage
from replay._providers.fields import Object, arguments, count, obj, objs, string
from replay._regex import Regex

# Web apps have an /api/chat of their own, often with a model and messages. They add an id or a
# user, so a request is Ollama's only if Ollama knows all its fields.
_COMMON = {"model", "options", "keep_alive", "truncate"}
_SAMPLING = _COMMON | {"stream", "format", "think", "logprobs", "top_logprobs", "shift"}
_CHAT = _SAMPLING | {"messages", "tools"}
_GENERATE = _SAMPLING | {"prompt", "suffix", "system", "template", "context", "raw", "images"}
_EMBED = _COMMON | {"input", "prompt", "dimensions"}


def matches_request(fields: Object) -> bool:
    """Whether a body sent to this format's path is an Ollama chat request."""
    return _fits(fields, _CHAT) and isinstance(fields.get("messages"), list)


def is_generation(fields: Object) -> bool:
    # Image services take just a model and a prompt at the same path, and charge for it.
    return _fits(fields, _GENERATE) and "prompt" in fields and len(fields) > 2


def is_embedding(fields: Object) -> bool:
    return _fits(fields, _EMBED) and ("input" in fields or "prompt" in fields)


def _fits(fields: Object, known: set[str]) -> bool:
    return bool(string(fields.get("model"))) and fields.keys() <= known


def looks_like(fields: Object) -> bool:
    """Whether a model request to an unknown path looks like an Ollama chat request."""
    return matches_request(fields) and not fields.keys().isdisjoint(
        ("options", "keep_alive", "think")
    )


def read_message(item: object) -> Message:
    """Read one item of a request's history."""
    message = openai_chat.read_message(item)
    if name := string(obj(item).get("tool_name")):
        return replace(message, results=tuple(replace(r, name=name) for r in message.results))
    return message


def assemble(payloads: list[Object]) -> Reply:
    """Put a reply together from a whole response or from a stream's events."""
    messages = [obj(payload.get("message")) for payload in payloads]
    content = "".join(string(message.get("content")) for message in messages)
    tagged, text = openai_chat.split_thinking(content)
    thinking = "".join(string(message.get("thinking")) for message in messages)
    last = next((payload for payload in payloads if payload.get("done")), {})
    return Reply(
        text=text or None,
        calls=tuple(_call(call) for m in messages for call in objs(m.get("tool_calls"))),
        usage=Usage(count(last.get("prompt_eval_count")), count(last.get("eval_count"))),
        finished=bool(last),
        reasoning=thinking or tagged or None,
    )


def _call(call: Object) -> Call:
    """A call always comes whole, in a stream too."""
    function = obj(call.get("function"))
    id = string(call.get("id")) or None
    return Call(string(function.get("name")), arguments(function.get("arguments")), id)


PROVIDER = Provider(
    name="ollama",
    path=Regex(r"/api/chat/?$"),
    matches_request=matches_request,
    looks_like=looks_like,
    read_prompt=openai_chat.read_prompt,
    read_message=read_message,
    reply_keys=("message", "done"),
    assemble=assemble,
)
