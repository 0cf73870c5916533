"""A model request in the one form that an imported capture holds, whatever the provider was.

That form is a chat completions request with only what every provider can express.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from replay._interaction.json_body import NOT_JSON, parse, to_text
from replay._providers.base import Call, Message
from replay._providers.fields import Object, obj, present, seq, string

# No server has this address, so a stored request can never be sent.
URL = "imported://model/chat/completions"

# The parameters that count, each with its other names.
PARAMETERS = {
    "temperature": (),
    "top_p": (),
    "top_k": (),
    "max_tokens": ("max_completion_tokens", "max_output_tokens"),
    "frequency_penalty": (),
    "presence_penalty": (),
    "seed": (),
    "stop": ("stop_sequences",),
    "tool_choice": (),
    "parallel_tool_calls": (),
    "reasoning_effort": (),
    "response_format": (),
}
_NAMES = {alias: name for name, aliases in PARAMETERS.items() for alias in (name, *aliases)}
_SCHEMA_KEYS = ("parameters", "input_schema", "parameters_json_schema", "parametersJsonSchema")
_EFFORT = re.compile("[a-z]+")


def parsed(value: Any) -> Any:
    """Return the value that a text spells in JSON, or else `value` as it is."""
    if isinstance(value, str) and (found := parse(value)) is not NOT_JSON:
        return found
    return value


def common_parameters(given: Mapping[str, Any]) -> Object:
    """Return the parameters that count, under their common names."""
    flat = dict(given)
    for holder in ("generationConfig", "generation_config", "config"):
        flat |= obj(given.get(holder))
    flat.setdefault("reasoning_effort", obj(given.get("reasoning")).get("effort"))
    found = {}
    for key, value in flat.items():
        name = _NAMES.get(re.sub("(?<=[a-z])(?=[A-Z])", "_", key).lower())
        if name and (common := _common_value(name, value)) is not None:
            found[name] = common
    return found


def _common_value(name: str, value: Any) -> Any:
    """Return a parameter's value, or `None` for what a tracer writes when none was given."""
    if name == "tool_choice":
        choice = obj(obj(value).get("function") or value)
        word = string(choice.get("name") or choice.get("type") or value)
        return {"any": "required"}.get(word, word) or None
    if name == "reasoning_effort":
        return value if _EFFORT.fullmatch(string(value)) else None
    if name == "response_format":
        return obj(value).get("type")
    value = parsed(value)
    if name == "stop":
        return [value] if isinstance(value, str) else seq(value) or None
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return None


def common_tools(given: Any) -> Iterator[Object]:
    """Yield the tools of any provider or tracer as chat completions offers them."""
    given = parsed(given)
    if isinstance(given, list):
        for item in given:
            yield from common_tools(item)
        return
    tool = obj(given)
    for holder in ("function", "function_declarations", "functionDeclarations", "json_schema"):
        if tool.get(holder):
            yield from common_tools(tool[holder])
            return
    schema = next((parsed(tool[key]) for key in _SCHEMA_KEYS if tool.get(key)), None)
    name = string(tool.get("name"))
    if name and (schema or tool.get("type") in (None, "function", "custom")):
        definition = {"name": name, "description": tool.get("description"), "parameters": schema}
        yield {"type": "function", "function": present(definition)}
    elif kind := name or string(tool.get("type")) or next(iter(present(tool)), ""):
        yield {"type": kind}  # The provider runs it.


def chat_messages(messages: Iterable[Message]) -> Iterator[Object]:
    """Yield the messages as chat completions takes them, with one for each tool result."""
    for message in messages:
        for result in message.results:
            link = present({"tool_call_id": result.id, "name": result.name})
            yield {"role": "tool", **link, "content": result.text}
        if message.calls:
            calls = list(map(chat_call, message.calls))
            yield {"role": "assistant", "content": message.text or None, "tool_calls": calls}
        elif message.text or not message.results:
            yield {"role": message.role, "content": message.text}


def chat_call(call: Call) -> Object:
    """Return a call as chat completions writes it."""
    function = {"name": call.name, "arguments": arguments_text(call)}
    return present({"id": call.id, "type": "function", "function": function})


def arguments_text(call: Call) -> str:
    """Return a call's arguments as text. Those that were not valid JSON are text already."""
    if isinstance(call.args, str):
        return call.args
    return to_text(call.args)


def with_whole_replies(messages: Iterable[Message]) -> list[Message]:
    """Join each run of the assistant's messages, which the Responses API splits into items."""
    joined: list[Message] = []
    for message in messages:
        if message.role == "assistant" and joined and joined[-1].role == "assistant":
            last = joined.pop()
            message = Message("assistant", last.text + message.text, last.calls + message.calls)
        joined.append(message)
    return joined
