"""Each format, streamed and not: what its own SDK reads in a response is what we read."""

import json
from contextlib import contextmanager

import pytest

from replay._interaction.messages import Request, Response
from replay._providers import registry
from replay._providers.base import Usage
from tests.support import providers
from tests.support.servers import Model, Reply, call

SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}}
QUESTION = {"role": "user", "content": "Where?"}
SYSTEM = {"role": "system", "content": "Be kind."}
FUNCTION = {"name": "status", "parameters": SCHEMA}
AWS_KEYS = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}


def chat(server, stream):
    from openai import OpenAI

    with OpenAI(base_url=server.base_url, api_key="test") as client:
        tools = [{"type": "function", "function": {**FUNCTION, "strict": True}}]
        request = {"model": "scripted", "messages": [SYSTEM, QUESTION], "tools": tools}
        if stream:
            with client.chat.completions.stream(**request) as events:
                answer = events.get_final_completion()
        else:
            answer = client.chat.completions.create(**request)
    message, used = answer.choices[0].message, answer.usage
    made = message.tool_calls or []
    calls = [(c.function.name, json.loads(c.function.arguments), c.id) for c in made]
    return message.content, calls, Usage(used.prompt_tokens, used.completion_tokens)


def responses(server, stream):
    from openai import OpenAI

    with OpenAI(base_url=server.base_url, api_key="test") as client:
        request = {"model": "scripted", "instructions": "Be kind.", "input": "Where?"}
        request["tools"] = [{"type": "function", **FUNCTION}]
        if stream:
            with client.responses.stream(**request) as events:
                answer = events.get_final_response()
        else:
            answer = client.responses.create(**request)
    made = [item for item in answer.output if item.type == "function_call"]
    calls = [(item.name, json.loads(item.arguments), item.call_id) for item in made]
    return answer.output_text, calls, Usage(answer.usage.input_tokens, answer.usage.output_tokens)


def anthropic(server, stream, kind="Anthropic", **options):
    sdk = pytest.importorskip("anthropic")
    options = options or {"api_key": "test"}
    with getattr(sdk, kind)(base_url=server.base_url, **options) as client:
        request = {"model": "scripted", "max_tokens": 9, "system": "Be kind."}
        request |= {"messages": [QUESTION], "tools": [{"name": "status", "input_schema": SCHEMA}]}
        if stream:
            with client.messages.stream(**request) as events:
                answer = events.get_final_message()
        else:
            answer = client.messages.create(**request)
    text = "".join(block.text for block in answer.content if block.type == "text")
    calls = [(b.name, b.input, b.id) for b in answer.content if b.type == "tool_use"]
    used = answer.usage
    sent = used.input_tokens + used.cache_read_input_tokens + used.cache_creation_input_tokens
    return text, calls, Usage(sent, used.output_tokens)


def anthropic_on_vertex(server, stream):
    options = {"region": "global", "project_id": "shop", "access_token": "test"}
    return anthropic(server, stream, "AnthropicVertex", **options)


def anthropic_on_bedrock(server, stream):
    pytest.importorskip("botocore")
    keys = {"aws_access_key": "test", "aws_secret_key": "test"}
    return anthropic(server, stream, "AnthropicBedrock", aws_region="us-east-1", **keys)


def gemini(server, stream, **options):
    genai = pytest.importorskip("google.genai")
    http = {"base_url": server.base_url}
    config = {"system_instruction": "Be kind.", "tools": [{"function_declarations": [FUNCTION]}]}
    with genai.Client(api_key="test", http_options=http, **options) as client:
        request = {"model": "scripted", "contents": "Where?", "config": config}
        if stream:
            chunks = list(client.models.generate_content_stream(**request))
        else:
            chunks = [client.models.generate_content(**request)]
    parts = [part for chunk in chunks for part in chunk.parts]
    text = "".join(part.text for part in parts if part.text and not part.thought)
    calls = [(c.name, c.args, c.id) for chunk in chunks for c in chunk.function_calls or []]
    used = chunks[-1].usage_metadata
    made = used.candidates_token_count + used.thoughts_token_count
    return text, calls, Usage(used.prompt_token_count, made)


def gemini_on_vertex(server, stream):
    return gemini(server, stream, vertexai=True)


def converse(server, stream):
    boto3 = pytest.importorskip("boto3")
    client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=server.url, **AWS_KEYS)
    request = {
        "modelId": "scripted",
        "system": [{"text": "Be kind."}],
        "messages": [{"role": "user", "content": [{"text": "Where?"}]}],
        "toolConfig": {
            "tools": [{"toolSpec": {"name": "status", "inputSchema": {"json": SCHEMA}}}]
        },
    }
    if stream:
        text, uses = "", []
        for event in client.converse_stream(**request)["stream"]:
            if start := event.get("contentBlockStart"):
                uses.append({**start["start"]["toolUse"], "input": ""})
            delta = event.get("contentBlockDelta", {}).get("delta", {})
            text += delta.get("text", "")
            if "toolUse" in delta:
                uses[-1]["input"] += delta["toolUse"]["input"]
        uses = [{**use, "input": json.loads(use["input"])} for use in uses]
        used = event["metadata"]["usage"]
    else:
        answer = client.converse(**request)
        blocks, used = answer["output"]["message"]["content"], answer["usage"]
        text = "".join(block.get("text", "") for block in blocks)
        uses = [block["toolUse"] for block in blocks if "toolUse" in block]
    client.close()
    calls = [(use["name"], use["input"], use["toolUseId"]) for use in uses]
    return text, calls, Usage(used["totalTokens"] - used["outputTokens"], used["outputTokens"])


def ollama(server, stream):
    tools = [{"type": "function", "function": FUNCTION}]
    with pytest.importorskip("ollama").Client(server.base_url) as client:
        answer = client.chat("scripted", [SYSTEM, QUESTION], tools=tools, stream=stream)
        chunks = list(answer) if stream else [answer]
    made = [call.function for chunk in chunks for call in chunk.message.tool_calls or []]
    text = "".join(chunk.message.content for chunk in chunks)
    used = Usage(chunks[-1].prompt_eval_count, chunks[-1].eval_count)
    return text, [(function.name, function.arguments, None) for function in made], used


FORMATS = {
    chat: Model,
    responses: providers.ResponsesServer,
    anthropic: providers.AnthropicServer,
    anthropic_on_vertex: providers.AnthropicServer,
    anthropic_on_bedrock: providers.AnthropicServer,
    gemini: providers.GeminiServer,
    gemini_on_vertex: providers.GeminiServer,
    converse: providers.ConverseServer,
    ollama: providers.OllamaServer,
}
CALLS = call("status", order_id="é 1", lines=[1, {"a": None}]) + call("status")
TURNS = pytest.mark.parametrize("turn", ["Déjà\nparti {}.", CALLS], ids=["text", "calls"])
EACH_FORMAT = pytest.mark.parametrize("ask", FORMATS, ids=lambda ask: ask.__name__)


@contextmanager
def tapped(server):
    """Keeps the traffic as the server saw it, and the pieces in which it sent each response."""
    traffic, respond = [], server.respond

    def tap(seen):
        answer = respond(seen)
        streamed = isinstance(answer, Reply)
        pieces = list(answer.body) if streamed else [json.dumps(answer)]
        pieces = [piece.encode() if isinstance(piece, str) else piece for piece in pieces]
        headers = answer.headers if streamed else {"Content-Type": "application/json"}
        sent = tuple((name.lower(), value) for name, value in seen.headers.items())
        request = Request(seen.method, server.url + seen.path, sent, seen.body)
        traffic.append((request, headers["Content-Type"], pieces))
        return Reply(iter(pieces), headers=headers)

    server.respond = tap
    with server:
        yield traffic


def exchange(ask, turn, stream):
    server = FORMATS[ask]([turn])
    server.thinking = "Let me see."
    with tapped(server) as traffic:
        theirs = ask(server, stream)
    return theirs, *traffic[0]


def read(request, media_type, pieces):
    response = Response(200, (("content-type", media_type),), b"".join(pieces))
    return registry.provider_of(request).read_reply(response)


@EACH_FORMAT
@TURNS
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_we_read_what_the_sdk_reads(ask, turn, stream):
    (text, calls, usage), request, media_type, pieces = exchange(ask, turn, stream)

    reply = read(request, media_type, pieces)
    assert (text or [(name, args) for name, args, _ in calls]) == turn
    assert reply.text == (text or None)
    assert [(made.name, made.args, made.id) for made in reply.calls] == calls
    assert reply.usage == usage == Usage(10, 5)
    assert (reply.finished, reply.error, reply.hosted_calls) == (True, None, ())
    assert read(request, "text/plain", pieces) == reply


@EACH_FORMAT
def test_we_read_what_the_sdk_sends(ask):
    _, request, *_ = exchange(ask, "Hello!", stream=True)

    provider = registry.provider_of(request)
    prompt = provider.read_prompt(request.fields, request.url.partition("?")[0])
    *system, question = map(provider.read_message, prompt.history)
    assert (prompt.model, list(prompt.tools)) == ("scripted", ["status"])
    assert (prompt.system or system[0].text) == "Be kind."
    assert (question.role, question.text) == ("user", "Where?")
    if ask is not ollama:  # Without options, its request is also a chat completion.
        elsewhere = Request("POST", "https://gateway.test/llm", request.headers, request.content)
        assert registry.guess_provider(elsewhere).name == provider.name


@EACH_FORMAT
def test_a_stream_cut_anywhere_gives_the_start_and_is_not_finished(ask):
    text = "The order is on its way."
    _, request, media_type, pieces = exchange(ask, text, stream=True)
    body = b"".join(pieces[:-2])

    replies = [read(request, media_type, [body[:end]]) for end in range(0, len(body) + 1, 7)]
    assert not any(reply.finished for reply in replies)
    assert all(text.startswith(reply.text or "") for reply in replies)
    assert len(replies[-1].text) >= 10
