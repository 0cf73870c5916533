"""A reply written as a provider's response, streamed or not: the reverse of the readers."""

import json
from collections.abc import Callable, Iterator

from replay._interaction import streams, urls
from replay._interaction.json_body import writer
from replay._interaction.messages import Request, Response
from replay._playback.imported.common_form import arguments_text, chat_call
from replay._providers import anthropic, gemini, openai_chat, openai_responses
from replay._providers.base import Provider, Reply
from replay._providers.fields import Object, obj, present

_JSON = (("content-type", "application/json"),)
_EVENTS = (("content-type", streams.SSE),)


def can_write(provider: Provider) -> bool:
    """Whether `write_reply` knows the provider's format."""
    return provider.name in _WRITERS


def write_reply(provider: Provider, request: Request, reply: Reply) -> Response:
    """Answer `request` with a reply that has an id, as has each of its calls."""
    path = urls.split(request.url).path
    model = provider.read_prompt(request.fields, path).model or ""
    return _WRITERS[provider.name](request, reply, model)


def json_response(body: object, status: int = 200) -> Response:
    """Return a response whose body is this JSON value."""
    return Response(status, _JSON, writer("")(body))


def chat_completion(reply: Reply, model: str) -> Object:
    """Return a whole response of chat completions."""
    message: Object = {"role": "assistant", "content": reply.text}
    if reply.calls:
        message["tool_calls"] = list(map(chat_call, reply.calls))
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if reply.hosted_calls:  # Groq's field, the one way in this format to report them.
        message["executed_tools"] = [
            present({"name": call.name, "arguments": arguments_text(call), "output": call.result})
            for call in reply.hosted_calls
        ]
    finish = "tool_calls" if reply.calls else "stop"
    usage = reply.usage
    return {
        **present({"id": reply.id}),
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
        },
    }


def _event_stream(events: list[Object], *, end: str = "") -> Response:
    lines = []
    for event in events:
        if "type" in event:
            lines.append(f"event: {event['type']}\n")
        lines.append(f"data: {json.dumps(event)}\n\n")
    return Response(200, _EVENTS, ("".join(lines) + end).encode())


def _write_chat(request: Request, reply: Reply, model: str) -> Response:
    whole = chat_completion(reply, model)
    if not request.fields.get("stream"):
        return json_response(whole)
    choice = whole.pop("choices")[0]
    usage = whole.pop("usage")
    head = whole | {"object": "chat.completion.chunk"}

    def chunk(delta: Object, finish: str | None = None) -> Object:
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    events = [chunk({"role": "assistant"})]
    if reply.text:
        events.append(chunk({"content": reply.text}))
    for index, call in enumerate(reply.calls):
        opening = chat_call(call) | {"function": {"name": call.name, "arguments": ""}}
        rest = {"function": {"arguments": arguments_text(call)}}
        events += [chunk({"tool_calls": [{"index": index, **part}]}) for part in (opening, rest)]
    events.append(chunk({}, choice["finish_reason"]))
    if obj(request.fields.get("stream_options")).get("include_usage"):
        events.append(head | {"choices": [], "usage": usage})
    else:
        events[-1]["usage"] = usage
    return _event_stream(events, end="data: [DONE]\n\n")


def _write_responses(request: Request, reply: Reply, model: str) -> Response:
    items: list[Object] = []
    if reply.text:
        part = {"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}
        message = {"type": "message", "id": f"msg_{reply.id}", "role": "assistant"}
        items.append(message | {"status": "completed", "content": [part]})
    for number, call in enumerate(reply.calls):
        item = {"type": "function_call", "id": f"fc_{reply.id}{number}", "call_id": call.id}
        items.append(
            item | {"name": call.name, "arguments": arguments_text(call), "status": "completed"}
        )
    usage = reply.usage
    whole = {
        "id": f"resp_{reply.id}",
        "object": "response",
        "created_at": 0,
        "model": model,
        "status": "completed",
        "output": items,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.input_tokens + usage.output_tokens,
        },
    }
    if not request.fields.get("stream"):
        return json_response(whole)
    begun = whole | {"status": "in_progress", "output": [], "usage": None}
    events: list[Object] = [{"type": "response.created", "response": begun}]
    for index, each in enumerate(items):
        events += [event | {"output_index": index} for event in _item_events(each)]
    events.append({"type": "response.completed", "response": whole})
    return _event_stream([event | {"sequence_number": n} for n, event in enumerate(events)])


def _item_events(item: Object) -> Iterator[Object]:
    place: Object = {"item_id": item["id"]}
    begun = item | {"status": "in_progress"}
    if item["type"] == "message":
        part = item["content"][0]
        place["content_index"] = 0
        text: Object = {**place, "logprobs": []}
        yield {"type": "response.output_item.added", "item": begun | {"content": []}}
        yield {"type": "response.content_part.added", **place, "part": part | {"text": ""}}
        yield {"type": "response.output_text.delta", **text, "delta": part["text"]}
        yield {"type": "response.output_text.done", **text, "text": part["text"]}
        yield {"type": "response.content_part.done", **place, "part": part}
    else:
        done = {"name": item["name"], "arguments": item["arguments"]}
        yield {"type": "response.output_item.added", "item": begun | {"arguments": ""}}
        yield {
            "type": "response.function_call_arguments.delta",
            **place,
            "delta": item["arguments"],
        }
        yield {"type": "response.function_call_arguments.done", **place, **done}
    yield {"type": "response.output_item.done", "item": item}


def _write_anthropic(request: Request, reply: Reply, model: str) -> Response:
    blocks: list[Object] = []
    if reply.text:
        blocks.append({"type": "text", "text": reply.text})
    for call in reply.calls:
        blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": call.args})
    stop = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": reply.usage.input_tokens, "output_tokens": reply.usage.output_tokens}
    head = {"id": f"msg_{reply.id}", "type": "message", "role": "assistant", "model": model}
    if not request.fields.get("stream"):
        return json_response({**head, "content": blocks, **stop, "usage": usage})
    begun: Object = {**head, "content": [], **dict.fromkeys(stop)}
    begun["usage"] = usage | {"output_tokens": 0}
    events: list[Object] = [{"type": "message_start", "message": begun}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty = block | {"text": ""}
            delta = {"type": "text_delta", "text": block["text"]}
        else:
            empty = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        events += [
            {"type": "content_block_start", "index": index, "content_block": empty},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return _event_stream(events)


def _write_gemini(request: Request, reply: Reply, model: str) -> Response:
    parts: list[Object] = [
        {"functionCall": {"id": call.id, "name": call.name, "args": obj(call.args)}}
        for call in reply.calls
    ]
    if reply.text or not parts:
        parts.insert(0, {"text": reply.text or ""})
    usage = reply.usage
    whole = {
        "candidates": [
            {"content": {"role": "model", "parts": parts}, "finishReason": "STOP", "index": 0}
        ],
        "usageMetadata": {
            "promptTokenCount": usage.input_tokens,
            "candidatesTokenCount": usage.output_tokens,
            "totalTokenCount": usage.input_tokens + usage.output_tokens,
        },
        "modelVersion": model,
        "responseId": reply.id,
    }
    url = urls.split(request.url)
    if "streamGenerateContent" not in url.path:
        return json_response(whole)
    if "alt=sse" in url.query:
        return _event_stream([whole])
    return json_response([whole])


_WRITERS: dict[str, Callable[[Request, Reply, str], Response]] = {
    openai_chat.PROVIDER.name: _write_chat,
    openai_responses.PROVIDER.name: _write_responses,
    anthropic.PROVIDER.name: _write_anthropic,
    anthropic.CLOUD_PROVIDER.name: _write_anthropic,
    gemini.PROVIDER.name: _write_gemini,
}
