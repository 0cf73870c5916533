"""Sound input to start from: the project's cassettes, and a tool call in every wire format."""

import json
from collections import defaultdict

from replay._cassette import files
from replay._cassette.cassette import Cassette
from replay._interaction.messages import Interaction, Request, Response
from replay._providers import registry
from tests.support import providers
from tests.support.servers import Model, Reply, Seen, call

_LARGEST = 40_000
_ARGS = {"order_id": "1"}
_USER = {"role": "user", "content": "Where is it?"}
_FUNCTION = {"name": "status", "parameters": {"type": "object"}}
_CALL = {"name": "status", "arguments": json.dumps(_ARGS)}

# Each format's history after one call, and its other fields.
_CHAT = (
    "messages",
    [
        _USER,
        {"role": "assistant", "tool_calls": [{"id": "call_0_0", "function": _CALL}]},
        {"role": "tool", "tool_call_id": "call_0_0", "content": "paid"},
    ],
    {"model": "m", "tools": [{"type": "function", "function": _FUNCTION}]},
)
_RESPONSES = (
    "input",
    [
        _USER,
        {"type": "function_call", "call_id": "call_0_0", **_CALL},
        {"type": "function_call_output", "call_id": "call_0_0", "output": "paid"},
    ],
    {"model": "m", "instructions": "Be brief.", "tools": [{"type": "function", **_FUNCTION}]},
)
_USE = {"name": "status", "input": _ARGS}
_ANTHROPIC = (
    "messages",
    [
        _USER,
        {"role": "assistant", "content": [{"type": "tool_use", "id": "toolu_0_0", **_USE}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_0_0"}]},
    ],
    {"model": "m", "anthropic_version": "1", "system": "Be brief.", "tools": [{"name": "status"}]},
)
_GEMINI = (
    "contents",
    [
        {"role": "user", "parts": [{"text": "Where is it?"}]},
        {"role": "model", "parts": [{"functionCall": {"name": "status", "args": _ARGS}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "status", "response": _ARGS}}]},
    ],
    {"tools": [{"functionDeclarations": [_FUNCTION]}, {"googleSearch": {}}]},
)
_RESULT = {"toolUseId": "tooluse_0_0", "content": [{"json": _ARGS}]}
_CONVERSE = (
    "messages",
    [
        {"role": "user", "content": [{"text": "Where is it?"}]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "tooluse_0_0", **_USE}}]},
        {"role": "user", "content": [{"toolResult": _RESULT}]},
    ],
    {"system": [{"text": "Be brief."}], "toolConfig": {"tools": [{"toolSpec": _FUNCTION}]}},
)
_BEDROCK = "/model/anthropic.claude"
_GOOGLE = "/v1beta/models/m"
_FORMATS = [
    (Model, _CHAT, "/v1/chat/completions", ""),
    (providers.OllamaServer, _CHAT, "/api/chat", ""),
    (providers.ResponsesServer, _RESPONSES, "/v1/responses", ""),
    (providers.AnthropicServer, _ANTHROPIC, "/v1/messages", ""),
    (providers.AnthropicServer, _ANTHROPIC, f"{_BEDROCK}/invoke", "-with-response-stream"),
    (providers.GeminiServer, _GEMINI, f"{_GOOGLE}:generateContent", ""),
    (providers.GeminiServer, _GEMINI, f"{_GOOGLE}:streamGenerateContent", "?alt=sse"),
    (providers.ConverseServer, _CONVERSE, f"{_BEDROCK}/converse", "-stream"),
]
# Formats with no scripted server: a path, a request and its reply.
_STEP = {"type": "function_call", "id": "c1", "name": "status", "arguments": _ARGS}
_WRITTEN = [
    (
        "/v2/chat",
        {"messages": _CHAT[1], **_CHAT[2]},
        {"message": _CHAT[1][1], "finish_reason": "TOOL_CALL", "usage": {"tokens": {}}},
    ),
    (
        "/v1beta/interactions",
        {"model": "m", "input": [_STEP, {"type": "function_result", "call_id": "c1"}]},
        {"id": "v1_a", "status": "completed", "steps": [_STEP, {"type": "google_search_call"}]},
    ),
    (
        "/model/cohere.command-r/invoke",
        {"message": "Where?", "chat_history": [{"role": "CHATBOT"}], "tools": [_FUNCTION]},
        {"text": "Wait.", "tool_calls": [{"name": "status", "parameters": _ARGS}]},
    ),
]


class Seeds:
    def __init__(self, also):
        paths = files.find_cassettes(["cassettes", "tests/samples", *filter(None, [also])])
        small = [path for path in paths if path.stat().st_size <= _LARGEST]
        self.cassettes = [*map(files.load, small), *_scripted(), *_written()]
        self.yaml_files = [path.read_bytes() for path in small if path.suffix == ".yaml"]
        self.by_wire, self.by_type = defaultdict(list), defaultdict(list)
        for cassette in self.cassettes:
            for each in cassette.interactions:
                if each.response:
                    self.by_type[each.response.media_type].append(each.response)
            for name in {
                w.name for i in cassette.interactions if (w := registry.provider_of(i.request))
            }:
                self.by_wire[name].append(cassette)


def _scripted():
    for kind, (key, history, fields), path, if_streamed in _FORMATS:
        with kind([call("status", **_ARGS), "It is paid."]) as server:
            for stream in (False, True):
                url = f"https://llm.test{path}{if_streamed * stream}"
                bodies = ({**fields, "stream": stream, key: history[:end]} for end in (1, 3))
                yield Cassette([_exchange(server, url, body) for body in bodies])


def _written():
    for path, asked, answered in _WRITTEN:
        request = Request("POST", f"https://llm.test{path}", (), json.dumps(asked).encode())
        headers = (("content-type", "application/json"),)
        response = Response(200, headers, json.dumps(answered).encode())
        yield Cassette([Interaction(request, response, lane="model")])


def _exchange(server, url, fields):
    """The server is asked directly, with no connection."""
    body = json.dumps(fields).encode()
    reply = server.respond(Seen("POST", url, {}, body))
    if not isinstance(reply, Reply):
        reply = Reply([json.dumps(reply)], headers={"Content-Type": "application/json"})
    chunks = (chunk.encode() if isinstance(chunk, str) else chunk for chunk in reply.body)
    response = Response(200, (("content-type", reply.headers["Content-Type"]),), b"".join(chunks))
    return Interaction(Request("POST", url, (), body), response, lane="model")
