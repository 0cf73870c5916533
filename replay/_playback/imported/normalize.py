"""What counts when a model request is compared with an imported one.

Both are reduced to one form, whatever their wire formats. What the source did not keep is then
ignored, as if the `ignore` setting named it, so the ordinary matcher and its variables do the rest.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from replay._interaction import jsonpath, urls
from replay._interaction.json_body import to_text
from replay._interaction.messages import Request
from replay._matching.normalize import NormalizedRequest, Normalizer
from replay._playback.imported import common_form, reply_writers
from replay._playback.imported.common_form import parsed
from replay._providers import anthropic, gemini, openai_responses, registry
from replay._providers.base import Call, Message, Prompt, Provider, Result
from replay._providers.fields import Object, obj, present, string
from replay._settings import Settings

NEW_MESSAGES = "new_messages"
_EARLIER_MESSAGES = "earlier_messages"
# Some sources keep only the name of the model that answered, which has its date.
_MODEL_NOISE = re.compile(r"^models/|-\d{4}-?\d\d-?\d\d$")
# Gemini takes only an object for a result, so any other is put under one of these keys.
_WRAPPERS = ("output", "result", "return_value")
# The parameters that a format has no field for.
_LACKING = {
    anthropic.PROVIDER.name: ("parallel_tool_calls", "reasoning_effort", "response_format"),
    gemini.PROVIDER.name: (
        "parallel_tool_calls",
        "reasoning_effort",
        "response_format",
        "tool_choice",
    ),
    openai_responses.PROVIDER.name: ("response_format",),
}

_Keys = tuple[jsonpath.Key, ...]


def provider_for(request: Request) -> Provider | None:
    """Return the format of a model request, if an imported reply can be written in it."""
    provider = registry.format_of(request)
    return provider if provider and reply_writers.can_write(provider) else None


def unwrapped(result: Any) -> Any:
    """Return a tool's result without the object that Gemini's format needs around it."""
    if len(obj(result)) == 1 and next(iter(result)) in _WRAPPERS:
        return next(iter(result.values()))
    return result


class ImportedNormalizer(Normalizer):
    """A normalizer that takes the wire format out of model requests."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        # The calls that this run was answered with, for a request that leaves its history out.
        self.calls: dict[str | None, Call] = {}

    def normalize(self, request: Request) -> NormalizedRequest:
        normalized = super().normalize(request)
        provider = provider_for(request) if normalized.lane == "model" else None
        if provider is None:
            return normalized
        prompt = provider.read_prompt(request.fields, urls.split(request.url).path)
        body = _body(provider, prompt, self.calls)
        if request.url == common_form.URL:
            unknown = list(_not_kept(body, request.fields))
        else:
            unknown = list(_not_sent(body, provider, prompt))
        ignore = normalized.ignore | {jsonpath.parse(jsonpath.write(keys)) for keys in unknown}
        path = urls.split(common_form.URL).path
        return replace(normalized, path=path, query={}, headers={}, body=body, ignore=ignore)


def _body(provider: Provider, prompt: Prompt, calls: Mapping[str | None, Call]) -> Object:
    messages = common_form.with_whole_replies(map(provider.read_message, prompt.history))
    system = [prompt.system, *(each.text for each in messages if each.role == "system")]
    items = list(_items([each for each in messages if each.role != "system"], calls))
    replies = (at + 1 for at, item in enumerate(items) if item["role"] == "assistant")
    news = max(replies, default=0)
    tools = (
        obj(tool.get("function")) for tool in common_form.common_tools([*prompt.tools.values()])
    )
    return {
        "model": _MODEL_NOISE.sub("", prompt.model or ""),
        "system": "\n".join(filter(None, system)),
        _EARLIER_MESSAGES: items[:news],
        NEW_MESSAGES: items[news:],
        "tools": {tool["name"]: _tool(tool) for tool in tools if tool},
        **common_form.common_parameters(prompt.parameters),
    }


def _items(messages: Sequence[Message], known: Mapping[str | None, Call]) -> Iterator[Object]:
    """Yield the messages without ids, and with each run of results in an order of their own."""
    open_calls: list[Call] = []
    results: list[Object] = []
    for message in messages:
        results += [_result(result, open_calls, known) for result in message.results]
        if message.results and not message.text:
            continue
        yield from _in_order(results)
        results = []
        if message.role == "assistant":
            open_calls = list(message.calls)
            calls = [{"name": call.name, "arguments": call.args} for call in message.calls]
            yield {"role": "assistant", "text": message.text, "calls": calls}
        else:
            yield {"role": message.role, "text": message.text}
    yield from _in_order(results)


def _in_order(results: Iterable[Object]) -> list[Object]:
    return sorted(results, key=lambda result: to_text(result["of"]))


def _result(result: Result, open_calls: list[Call], known: Mapping[str | None, Call]) -> Object:
    """Tie a result to its call, and take that from `open_calls`."""
    by_id = [call for call in open_calls if result.id and call.id == result.id]
    by_name = [call for call in open_calls if result.name in (None, call.name)]
    call = next(iter(by_id or by_name), None)
    if call:
        open_calls.remove(call)
    call = call or known.get(result.id)
    of = call and [call.name, call.args]
    return {"role": "tool", "of": of, "result": parsed(unwrapped(parsed(result.text)))}


def _tool(definition: Object) -> Object:
    """Reduce a definition to what SDKs leave alone when they fit its schema to a provider."""
    arguments = {}
    for name, schema in obj(obj(definition.get("parameters")).get("properties")).items():
        kind = string(obj(schema).get("type")).lower()
        facts = {"type": kind, **{key: obj(schema).get(key) for key in ("description", "enum")}}
        arguments[name] = {key: fact for key, fact in facts.items() if fact}
    return present({"description": definition.get("description") or None, "arguments": arguments})


def _not_kept(body: Object, stored: Object) -> Iterator[_Keys]:
    yield from (
        (name,) for name in ("model", "tools", *common_form.PARAMETERS) if name not in stored
    )
    for name, tool in body["tools"].items():
        for argument, facts in tool["arguments"].items():
            if "type" not in facts:  # A union, which each provider spells in its own way.
                yield "tools", name, "arguments", argument
    if any(item.get("of", True) is None for item in body[NEW_MESSAGES]):
        yield from ((NEW_MESSAGES, at, "of") for at in range(len(body[NEW_MESSAGES])))


def _not_sent(body: Object, provider: Provider, prompt: Prompt) -> Iterator[_Keys]:
    yield from ((name,) for name in _LACKING.get(provider.name, ()))
    if prompt.refers_to:  # The provider holds the history, which earlier requests have matched.
        yield (_EARLIER_MESSAGES,)
        if not body["system"]:
            yield ("system",)
