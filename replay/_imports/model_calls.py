"""What one span says of a model call or a tool call, under any of the attribute conventions."""

import re
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Literal

from replay._imports.dialects import first_of, is_message, read_messages, read_reply
from replay._imports.spans import KIND, Span, UnreadableError
from replay._interaction.json_body import NOT_JSON, parse
from replay._playback.imported.common_form import common_parameters, common_tools, parsed
from replay._providers.base import Call, Message, Reply, Usage
from replay._providers.fields import Object, count, obj, objs, result_text, seq, string

_GENERATING = ("chat", "completion", "text_completion", "generate_content", "response")
_INPUTS = ("input.value", "langfuse.observation.input", "gcp.vertex.agent.llm_request")
_OUTPUTS = ("output.value", "langfuse.observation.output", "gcp.vertex.agent.llm_response")
_TOOL_INPUTS = (
    "gen_ai.tool.call.arguments",
    "tool_arguments",
    "gcp.vertex.agent.tool_call_args",
    "traceloop.entity.input",
    *_INPUTS,
)
_TOOL_OUTPUTS = (
    "gen_ai.tool.call.result",
    "tool_response",
    "gcp.vertex.agent.tool_response",
    "traceloop.entity.output",
    *_OUTPUTS,
)
_MODELS = ("llm.request.model_name", "llm.model_name", "langfuse.observation.model.name")
_INPUT_TOKENS = (
    "gen_ai.usage.input_tokens",
    "gen_ai.usage.prompt_tokens",
    "llm.token_count.prompt",
)
_OUTPUT_TOKENS = (
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
)
# Langfuse reports these for a request that did not give them.
_LANGFUSE_DEFAULTS = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
_HIDDEN = "__REDACTED__"  # OpenInference's mark.
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")

_OTEL_ADVICE = (
    "Set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only with "
    "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental, or set it to true and import the "
    "logs with the spans"
)
# By a word in the name of the instrumentation or of the source.
_ADVICE = {
    "openinference": "Set OPENINFERENCE_HIDE_INPUTS=false and OPENINFERENCE_HIDE_OUTPUTS=false",
    "pydantic-ai": "Set include_content=True in pydantic-ai's InstrumentationSettings",
    "LangSmith": "Set LANGSMITH_HIDE_INPUTS=false and LANGSMITH_HIDE_OUTPUTS=false",
    "gcp.vertex.agent": "Set ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true",
}
_OPENLLMETRY_MARKS = {"llm.request.type", "llm.is_streaming", "gen_ai.is_streaming"}


@dataclass(frozen=True, slots=True)
class ModelCall:
    """One request to a model with its reply, as far as a span kept them."""

    span: Span
    messages: list[Message]
    # `None` if the call failed.
    reply: Reply | None
    model: str
    # `None` if the span does not say what was offered.
    tools: list[Object] | None
    parameters: Object
    # The id of the earlier response that holds the start of the history.
    continues: str


def kind_of(span: Span) -> Literal["model", "tool", "other"]:
    """Return what the span reports."""
    attributes = span.attributes
    operation = first_of(attributes, "gen_ai.operation.name", "llm.request.type")
    label = first_of(attributes, KIND, "langfuse.observation.type", "traceloop.span.kind")
    label = string(label).lower()
    if label == "tool" or operation == "execute_tool" or "gen_ai.tool.name" in attributes:
        return "tool"
    # Langfuse's older wrappers report an embedding as a generation.
    if string(operation).startswith("embed") or span.name.endswith("-embedding"):
        return "other"
    if label in ("llm", "generation") or operation in _GENERATING:
        return "model"
    signs = {"gen_ai.request.model", "gen_ai.input.messages", "gen_ai.prompt.0.role"}
    if not operation and label in ("", "span") and signs & attributes.keys():
        return "model"
    return "other"


def read_model_call(span: Span) -> ModelCall:
    """Read a model's span, or raise `UnreadableError` if it lacks the request or the reply."""
    attributes = _with_event_attributes(span)
    sent = parsed(_shown(first_of(attributes, *_INPUTS)))
    request = obj(parsed(attributes.get("llm.invocation_parameters"))) | obj(sent)
    request |= obj(request.get("config"))
    messages, listed_tools = _without_tool_definitions(_history(span, attributes, sent))
    messages = _with_system(read_messages(messages), attributes, request)
    if not any(_has_content(message) for message in messages if message.role != "system"):
        raise UnreadableError(f"holds no messages. {_advice(span)}")
    output = _output(span, attributes)
    if output is None and span.error is None:
        raise UnreadableError(f"holds no reply. {_advice(span)}")
    reply = None
    if output is not None:
        reply = _with_metadata(read_reply(output), attributes)
    if reply and span.error is not None and not (reply.text or reply.calls):
        reply = None
    model = attributes.get("gen_ai.request.model") or first_of(request, "model", "model_name")
    return ModelCall(
        span,
        messages,
        reply,
        model=string(model or first_of(attributes, *_MODELS)),
        tools=_tools(attributes, request, listed_tools, is_whole="model" in obj(sent)),
        parameters=_parameters(attributes, request),
        continues=string(request.get("previous_response_id")),
    )


def read_tool_call(span: Span) -> Call:
    """Read a tool's span. The call's result is `None` if the span holds none."""
    attributes = span.attributes
    name = string(first_of(attributes, "gen_ai.tool.name", "tool.name", "traceloop.entity.name"))
    id = string(first_of(attributes, "gen_ai.tool.call.id", "tool_call.id", "tool.id"))
    args = parsed(first_of(attributes, *_TOOL_INPUTS))
    if "kwargs" in obj(args):  # A decorator's view of a function's call
        args = args["kwargs"]
    call = Call(name or span.name, obj(args), id or None)
    output = first_of(attributes, *_TOOL_OUTPUTS)
    if output in (None, _HIDDEN) or span.error is not None:
        return call
    if span.source == "LangSmith" and obj(output).keys() == {"output"}:
        output = output["output"]
    if is_message(parsed(output)) and (results := read_messages(parsed(output))[0].results):
        return replace(call, id=call.id or results[0].id, result=results[0].text)
    return replace(call, result=result_text(output))


def _shown(value: Any) -> Any:
    return None if value in (_HIDDEN, "{}") else value


def _has_content(message: Message) -> bool:
    texts = [message.text, *(result.text for result in message.results)]
    return any(text not in ("", _HIDDEN) for text in texts)


def _advice(span: Span) -> str:
    if span.attributes.keys() & _OPENLLMETRY_MARKS:
        return "Set TRACELOOP_TRACE_CONTENT=true"
    names = f"{span.scope} {span.source}"
    return next((advice for word, advice in _ADVICE.items() if word in names), _OTEL_ADVICE)


def _with_event_attributes(span: Span) -> Object:
    """Add the attributes that the conventions let an event carry in the span's place."""
    attributes = dict(span.attributes)
    for name, fields in span.events:
        if name.startswith(("gen_ai.client.inference", "gen_ai.content")):
            attributes |= fields
    return attributes


def _json_attribute(attributes: Object, name: str) -> Any:
    value = attributes.get(name)
    if isinstance(value, str) and (value := parse(value)) is NOT_JSON:
        raise UnreadableError(
            f"has no valid JSON in {name}. If it was cut off, raise "
            "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
        )
    return value


def _message_events(span: Span) -> list[tuple[str, Object]]:
    """Return the span's events, with those that pydantic-ai's first version puts in `events`."""
    listed = objs(parsed(span.attributes.get("events")))
    events = [*span.events, *((string(each.get("event.name")), each) for each in listed)]
    return [(name, obj(parsed(each.get("gen_ai.event.content"))) or each) for name, each in events]


def _history(span: Span, attributes: Object, sent: Any) -> Any:
    if found := _json_attribute(attributes, "gen_ai.input.messages"):
        return found
    found = first_of(obj(sent), "messages", "contents", "input", "prompts", "prompt")
    if found or (found := seq(sent)):
        return found
    for prefix in ("gen_ai.prompt", "llm.input_messages"):
        if found := _indexed(attributes, prefix):
            return found
    events = ((_MESSAGE_EVENT.fullmatch(name), each) for name, each in _message_events(span))
    if found := [{"role": named[1], **fields} for named, fields in events if named]:
        return found
    _refuse_cut_off(sent, "input")
    return sent or parsed(attributes.get("gen_ai.prompt"))


def _output(span: Span, attributes: Object) -> Any:
    if found := _json_attribute(attributes, "gen_ai.output.messages"):
        return found
    given = _shown(first_of(attributes, *_OUTPUTS))
    value = parsed(given)
    if _is_structured(value):
        return value
    for prefix in ("gen_ai.completion", "llm.output_messages"):
        if found := _indexed(attributes, prefix):
            return found
    if found := [fields for name, fields in _message_events(span) if name == "gen_ai.choice"]:
        return found
    if attributes.get("output.mime_type") == "application/json":
        _refuse_cut_off(value, "output")
    if given is None:
        return parsed(attributes.get("gen_ai.completion"))
    return given


def _is_structured(output: Any) -> bool:
    """Whether an output is a response or messages, and not a text that happens to be JSON."""
    if isinstance(output, list):
        return any(is_message(item) or "type" in item for item in objs(output))
    holders = {"choices", "candidates", "generations", "output", "messages", "call_id"}
    fields = obj(output)
    return (
        is_message(fields) or bool(fields.keys() & holders) or "parts" in obj(fields.get("content"))
    )


def _refuse_cut_off(value: Any, what: str) -> None:
    if string(value).startswith(('{"', '[{"')):
        raise UnreadableError(
            f"has JSON in its {what} that is cut off. Raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
        )


def _indexed(attributes: Object, prefix: str) -> list[Any]:
    """Rebuild the list that attributes such as `gen_ai.prompt.0.role` spell out."""
    tree: Object = {}
    for name, value in attributes.items():
        if not name.startswith(f"{prefix}."):
            continue
        *path, last = name.removeprefix(f"{prefix}.").split(".")
        if not path or not path[0].isdecimal():
            continue
        node = tree
        for key in path:
            node[key] = obj(node.get(key))
            node = node[key]
        node[last] = _with_parts(value) if last == "content" else value
    if tree and parsed(attributes.get("otel.dropped_attributes_count")):
        raise UnreadableError(
            f"lost some of its attributes, so {prefix} may not be whole. "
            "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"
        )
    return seq(_with_lists(tree))


def _with_parts(content: Any) -> Any:
    """An indexed attribute holds a list of parts as JSON text."""
    parts = seq(parsed(content))
    kinds = {string(obj(part).get("type")) for part in parts}
    if kinds & {"text", "input_text", "output_text", "tool_use", "tool_result", "image_url"}:
        return parts
    return content


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if node and all(key.isdecimal() for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _with_lists(value) for key, value in node.items()}


def _without_tool_definitions(history: Any) -> tuple[Any, list[Any]]:
    """Split off the definitions that Langfuse's LangChain handler lists as tools' messages."""
    messages = []
    definitions = []
    for item in seq(history):
        content = obj(obj(item).get("content"))
        is_definition = content.keys() & {"function", "input_schema"} and "tool_call_id" not in item
        if is_definition and item.get("role") == "tool":
            definitions.append(content)
        else:
            messages.append(item)
    return messages or history, definitions


def _with_system(messages: list[Message], attributes: Object, request: Object) -> list[Message]:
    """Add the system prompt that the span holds apart from the messages."""
    given = parsed(attributes.get("gen_ai.system_instructions"))
    given = given or first_of(request, "system", "instructions", "system_instruction")
    text = "\n".join(message.text for message in read_messages(given, "system"))
    leading = list(takewhile(lambda message: message.role == "system", messages))
    if not text or text in "\n".join(message.text for message in leading):
        return messages
    return [*leading, Message("system", text), *messages[len(leading) :]]


def _with_metadata(reply: Reply, attributes: Object) -> Reply:
    used = obj(parsed(first_of(attributes, "langfuse.observation.usage_details", "usage_metadata")))
    sent = first_of(attributes, *_INPUT_TOKENS) or first_of(
        used, "input_tokens", "prompt_tokens", "input"
    )
    made = first_of(attributes, *_OUTPUT_TOKENS) or first_of(
        used, "output_tokens", "completion_tokens", "output"
    )
    usage = reply.usage
    if usage == Usage():
        usage = Usage(count(parsed(sent)), count(parsed(made)))
    id = reply.id or string(attributes.get("gen_ai.response.id"))
    return replace(reply, usage=usage, id=id or None)


def _tools(
    attributes: Object, request: Object, listed: list[Any], *, is_whole: bool
) -> list[Object] | None:
    own = obj(parsed(attributes.get("model_request_parameters")))  # pydantic-ai's
    given = (
        request.get("tools")
        or request.get("functions")
        or attributes.get("gen_ai.tool.definitions")
        or seq(own.get("function_tools")) + seq(own.get("output_tools"))
        or listed
        or _indexed(attributes, "llm.request.functions")
        or [obj(each).get("tool") for each in _indexed(attributes, "llm.tools")]
    )
    tools = list(common_tools(given))
    if tools or (is_whole and not given and KIND in attributes):
        return tools
    return None


def _parameters(attributes: Object, request: Object) -> Object:
    reported = obj(parsed(attributes.get("langfuse.observation.model.parameters")))
    given = {
        name: value
        for name, value in common_parameters(reported).items()
        if value != _LANGFUSE_DEFAULTS.get(name)
    }
    prefix = "gen_ai.request."
    named = {
        key.removeprefix(prefix): attributes[key] for key in attributes if key.startswith(prefix)
    }
    return given | common_parameters(named) | common_parameters(request)
