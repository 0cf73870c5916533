"""Scripted models for the other wire formats, in the manner of `tests.support.servers.Model`.

`script` is a list of turns, indexed by the model's turns so far, or a function from the request's
JSON to a turn. A turn is text, a `call(...)`, or a `Reply` to send as it is. With `thinking`, each
turn opens with that reasoning. Every turn uses 10 tokens of input and 5 of output. `base_url` is
what the format's SDK takes.
"""

import base64
import json
import struct
import zlib
from itertools import count, groupby

from tests.support.servers import Reply, Server


def sse(events, *, named=True):
    lines = (
        (f"event: {event['type']}\n" if named else "") + f"data: {json.dumps(event)}\n\n"
        for event in events
    )
    return Reply(lines, headers={"Content-Type": "text/event-stream"})


def frame(kind, payload, *, message_type="event"):
    """One message of AWS's binary event stream."""
    headers = {
        f":{message_type}-type": kind,
        ":content-type": "application/json",
        ":message-type": message_type,
    }
    head = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(head) + len(body), len(head))
    message = prelude + zlib.crc32(prelude).to_bytes(4) + head + body
    return message + zlib.crc32(message).to_bytes(4)


def event_stream(frames):
    return Reply(iter(frames), headers={"Content-Type": "application/vnd.amazon.eventstream"})


def _pieces(text):
    return [text[at : at + 5] for at in range(0, len(text), 5)]


def _runs(flags):
    """One turn may be several items in a row."""
    return sum(flag for flag, _ in groupby(flags))


class _Scripted(Server):
    prefix = ""

    def __init__(self, script=("Hello!",), *, thinking=None, **options):
        super().__init__(**options)
        self.script, self.thinking = script, thinking
        self.base_url = self.url + self.prefix
        self._serials = count(1)

    def respond(self, seen):
        request = seen.json()
        number = self.turns_so_far(request)
        turn = self.script(request) if callable(self.script) else self.script[number]
        if isinstance(turn, Reply):
            return turn
        text, calls = (turn, []) if isinstance(turn, str) else (None, turn)
        calls = [(f"{number}_{index}", name, args) for index, (name, args) in enumerate(calls)]
        return self.answer(seen, text, calls, next(self._serials))

    def turns_so_far(self, request):
        return _runs(message["role"] == "assistant" for message in request["messages"])


class ResponsesServer(_Scripted):
    """OpenAI's Responses. It remembers its answers, for `previous_response_id`, `conversation`
    and `item_reference`, and refuses a response's id that it did not give."""

    prefix = "/v1"

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self._turns_after = {}

    def respond(self, seen):
        if seen.path.endswith("/conversations"):
            id = f"conv_{next(self._serials):048x}"
            return {"id": id, "object": "conversation", "created_at": 1700000000, "metadata": {}}
        previous = seen.json().get("previous_response_id")
        if previous and previous not in self._turns_after:
            message = f"Previous response with id '{previous}' not found."
            return Reply({"error": {"message": message, "type": "invalid_request_error"}}, 400)
        return super().respond(seen)

    @staticmethod
    def _conversation(request):
        conversation = request.get("conversation")
        return conversation["id"] if isinstance(conversation, dict) else conversation

    def turns_so_far(self, request):
        earlier = request.get("previous_response_id") or self._conversation(request)
        items = request["input"] if isinstance(request.get("input"), list) else []
        own = ("function_call", "reasoning", "item_reference")
        sent = _runs(item.get("role") == "assistant" or item.get("type") in own for item in items)
        return self._turns_after.get(earlier, 0) + sent

    def answer(self, seen, text, calls, serial):
        request, output = seen.json(), []
        if self.thinking:
            summary = [{"type": "summary_text", "text": self.thinking}]
            output.append({"type": "reasoning", "id": f"rs_{serial}", "summary": summary})
        if text is not None:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            message = {"type": "message", "id": f"msg_{serial}", "role": "assistant"}
            output.append({**message, "status": "completed", "content": content})
        for id, name, args in calls:
            item = {"type": "function_call", "id": f"fc_{id}", "call_id": f"call_{id}"}
            output.append({**item, "name": name, "arguments": json.dumps(args)})
        response = {
            "id": f"resp_{self.port}_{serial}",
            "object": "response",
            "created_at": 1700000000 + serial,
            "model": "scripted",
            "status": "completed",
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": 10,
                "input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 0},
                "output_tokens": 5,
                "output_tokens_details": {"reasoning_tokens": 2},
                "total_tokens": 15,
            },
        }
        number = self.turns_so_far(request) + 1
        for key in filter(None, (response["id"], self._conversation(request))):
            self._turns_after[key] = number
        if not request.get("stream"):
            return response
        events = enumerate(self._events(response))
        return sse({**event, "sequence_number": number} for number, event in events)

    def _events(self, response):
        def event(kind, **fields):
            return {"type": f"response.{kind}", **fields}

        opening = {**response, "status": "in_progress", "output": [], "usage": None}
        yield event("created", response=opening)
        for index, item in enumerate(response["output"]):
            at = {"output_index": index, "item_id": item["id"]}
            empty = {key: type(item[key])() for key in ("content", "arguments") if key in item}
            yield event("output_item.added", output_index=index, item={**item, **empty})
            for part in item.get("content", []):
                at["content_index"] = 0
                yield event("content_part.added", **at, part={**part, "text": ""})
                for piece in _pieces(part["text"]):
                    yield event("output_text.delta", **at, delta=piece, logprobs=[])
                yield event("output_text.done", **at, text=part["text"], logprobs=[])
                yield event("content_part.done", **at, part=part)
            if arguments := item.get("arguments"):
                for piece in _pieces(arguments):
                    yield event("function_call_arguments.delta", **at, delta=piece)
                yield event("function_call_arguments.done", **at, arguments=arguments)
            yield event("output_item.done", output_index=index, item=item)
        yield event("completed", response=response)


class AnthropicServer(_Scripted):
    """Anthropic's Messages, also at Vertex's paths and at Bedrock's."""

    def answer(self, seen, text, calls, serial):
        content = []
        if self.thinking:
            content.append({"type": "thinking", "thinking": self.thinking, "signature": "c2ln"})
        if text is not None:
            content.append({"type": "text", "text": text})
        for id, name, args in calls:
            content.append({"type": "tool_use", "id": f"toolu_{id}", "name": name, "input": args})
        message = {
            "id": f"msg_{serial}",
            "type": "message",
            "role": "assistant",
            "model": "scripted",
            "content": content,
            "stop_reason": "tool_use" if calls else "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": 5,
                "cache_creation_input_tokens": 1,
                "cache_read_input_tokens": 4,
                "output_tokens": 5,
            },
        }
        if seen.path.endswith("/invoke-with-response-stream"):
            texts = (json.dumps(event).encode() for event in self._events(message))
            chunks = ({"bytes": base64.b64encode(text).decode()} for text in texts)
            return event_stream(frame("chunk", chunk) for chunk in chunks)
        return sse(self._events(message)) if seen.json().get("stream") else message

    def _events(self, message):
        usage = {**message["usage"], "output_tokens": 1}
        opening = {**message, "content": [], "stop_reason": None, "usage": usage}
        yield {"type": "message_start", "message": opening}
        for index, block in enumerate(message["content"]):
            if (kind := block["type"]) == "tool_use":
                empty, pieces = {"input": {}}, _pieces(json.dumps(block["input"]))
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            else:
                empty = {kind: ""}
                deltas = [{"type": f"{kind}_delta", kind: piece} for piece in _pieces(block[kind])]
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 5}}
        yield {"type": "message_stop"}


class GeminiServer(_Scripted):
    """Gemini, also at Vertex's paths. Its calls have no ids."""

    def turns_so_far(self, request):
        return _runs(content.get("role") == "model" for content in request["contents"])

    def answer(self, seen, text, calls, serial):
        def chunk(parts, **ending):
            candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **ending}
            usage = {"promptTokenCount": 10, "totalTokenCount": 10}
            if ending:
                usage |= {"candidatesTokenCount": 3, "thoughtsTokenCount": 2, "totalTokenCount": 15}
            head = {"modelVersion": "scripted", "responseId": f"gemini-{serial}"}
            return {"candidates": [candidate], "usageMetadata": usage, **head}

        streamed = ":streamGenerateContent" in seen.path
        parts = [{"text": self.thinking, "thought": True}] if self.thinking else []
        if text is not None:
            parts += [{"text": piece} for piece in (streamed and _pieces(text)) or [text]]
        parts += [{"functionCall": {"name": name, "args": args}} for _, name, args in calls]
        if not streamed:
            return chunk(parts, finishReason="STOP")
        chunks = [*(chunk([part]) for part in parts[:-1]), chunk(parts[-1:], finishReason="STOP")]
        return sse(chunks, named=False) if "alt=sse" in seen.path else chunks


class ConverseServer(_Scripted):
    """Bedrock's Converse. `base_url` is boto3's `endpoint_url`."""

    def answer(self, seen, text, calls, serial):
        content = []
        if self.thinking:
            content.append({"reasoningContent": {"reasoningText": {"text": self.thinking}}})
        if text is not None:
            content.append({"text": text})
        for id, name, args in calls:
            content.append({"toolUse": {"toolUseId": f"tooluse_{id}", "name": name, "input": args}})
        stop = {"stopReason": "tool_use" if calls else "end_turn"}
        usage = {"inputTokens": 6, "cacheReadInputTokens": 4, "outputTokens": 5, "totalTokens": 15}
        metadata = {"usage": usage, "metrics": {"latencyMs": 100 + serial}}
        if seen.path.endswith("/converse"):
            message = {"role": "assistant", "content": content}
            return {"output": {"message": message}, **stop, **metadata}
        events = [
            ("messageStart", {"role": "assistant"}),
            *(event for index, block in enumerate(content) for event in self._events(index, block)),
            ("messageStop", stop),
            ("metadata", metadata),
        ]
        return event_stream(frame(*event) for event in events)

    def _events(self, index, block):
        at = {"contentBlockIndex": index}
        if use := block.get("toolUse"):
            start = {"toolUseId": use["toolUseId"], "name": use["name"]}
            yield "contentBlockStart", {**at, "start": {"toolUse": start}}
            deltas = [{"toolUse": {"input": piece}} for piece in _pieces(json.dumps(use["input"]))]
        elif "text" in block:
            deltas = [{"text": piece} for piece in _pieces(block["text"])]
        else:
            deltas = [{"reasoningContent": {"text": self.thinking}}]
        for delta in deltas:
            yield "contentBlockDelta", {**at, "delta": delta}
        yield "contentBlockStop", at


class OllamaServer(_Scripted):
    """Ollama's native chat, which streams unless told not to. Its calls have no ids."""

    def answer(self, seen, text, calls, serial):
        def line(**message):
            head = {"model": "scripted", "created_at": f"2024-01-01T00:00:00.{serial:06}Z"}
            return {**head, "message": {"role": "assistant", "content": "", **message}}

        thinking = {"thinking": self.thinking} if self.thinking else {}
        made = [{"function": {"name": name, "arguments": args}} for _, name, args in calls]
        end = {"done": True, "done_reason": "stop", "prompt_eval_count": 10, "eval_count": 5}
        if seen.json().get("stream") is False:
            return (
                line(content=text or "", **thinking, **({"tool_calls": made} if made else {})) | end
            )
        lines = [line(**thinking), *(line(content=piece) for piece in _pieces(text or ""))]
        lines += [line(tool_calls=[call]) for call in made]
        lines = [*({**each, "done": False} for each in lines), line() | end]
        chunks = (json.dumps(each) + "\n" for each in lines)
        return Reply(chunks, headers={"Content-Type": "application/x-ndjson"})


class CohereServer(_Scripted):
    """Cohere's v2 chat, not streamed."""

    def answer(self, seen, text, calls, serial):
        message = {"role": "assistant"}
        if text is not None:
            message["content"] = [{"type": "text", "text": text}]
        for id, name, args in calls:
            function = {"name": name, "arguments": json.dumps(args)}
            made = {"id": f"{name}_{id}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(made)
        return {
            "id": f"cohere-{serial}",
            "finish_reason": "TOOL_CALL" if calls else "COMPLETE",
            "message": message,
            "usage": {"tokens": {"input_tokens": 10, "output_tokens": 5}},
        }
