"""All that a reply holds beside its first text: reasoning, refusals, choices and hidden tokens."""

import base64
import json

import pytest

from replay._interaction.messages import Interaction, Request, Response
from replay._providers import payloads, registry
from replay._providers.base import Usage
from replay._trace.trace import Trace
from tests.support.providers import frame

USER = {"role": "user", "content": "Go"}
CHAT = {"model": "m", "messages": [USER]}
CALL = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": '{"n": 1}'}}
REQUESTS = {
    "chat": ("/v1/chat/completions", CHAT),
    "responses": ("/v1/responses", {"model": "m", "input": "Go"}),
    "anthropic": ("/v1/messages", CHAT),
    "gemini": ("/v1/models/m:generateContent", {"contents": []}),
    "interactions": ("/v1beta/interactions", {"model": "m", "input": "Go"}),
    "converse": ("/model/a.b/converse", {"messages": []}),
    "nova": ("/model/amazon.nova/invoke", {"messages": [USER | {"content": [{"text": "Go"}]}]}),
    "gpt-oss": ("/model/openai.gpt-oss/invoke", {"messages": [USER]}),
    "llama": ("/model/meta.llama3/invoke", {"prompt": "Go"}),
    "titan": ("/model/amazon.titan-text/invoke", {"inputText": "Go"}),
    "command-r": ("/model/cohere.command-r/invoke", {"message": "Go"}),
    "ollama": ("/api/chat", CHAT),
    "cohere": ("/v2/chat", CHAT),
}


def exchange(name, *events, **fields):
    path, body = REQUESTS[name]
    request = Request("POST", f"https://host.test{path}", (), json.dumps(body | fields).encode())
    texts = [json.dumps(event).encode() for event in events]
    if len(texts) > 1 and "invoke" in path:
        texts = [frame("chunk", {"bytes": base64.b64encode(text).decode()}) for text in texts]
    elif len(texts) > 1:
        texts = [b"data: %s\n\n" % text for text in texts]
    return Interaction(request, Response(200, (), b"".join(texts)), lane="model")


def read(name, *events):
    sent = exchange(name, *events)
    return registry.provider_of(sent.request).read_reply(sent.response)


def chat(**message):
    return {"choices": [{"message": message}]}


def chunk(index=0, **delta):
    return {"choices": [{"index": index, "delta": delta}]}


def gemini(*parts):
    return {"content": {"parts": list(parts)}}


def converse(*blocks):
    return {"output": {"message": {"content": list(blocks)}}}


def cohere(kind, **message):
    return {"type": kind, "index": 0, "delta": {"message": message}}


HI = {"type": "text", "text": "Hi"}
HM = {"type": "text", "text": "Hm"}
SAID = {"type": "message", "content": [HI]}
THINKING = {"type": "thinking", "thinking": "Hm"}
STEPS = [{"type": "thought", "summary": [HM]}, {"type": "model_output", "content": [HI]}]


@pytest.mark.parametrize(
    ("name", "events"),
    [
        ("chat", [chat(content="Hi", reasoning_content="Hm")]),
        ("chat", [chat(content="Hi", reasoning="Hm", reasoning_details=[{"text": "Hm"}])]),
        ("chat", [chat(content=[THINKING | {"thinking": [HM]}, HI])]),
        ("chat", [chunk(content="<think>H"), chunk(content="m</think> Hi")]),
        ("gpt-oss", [chat(content="<reasoning>Hm</reasoning>Hi")]),
        ("responses", [{"output": [{"type": "reasoning", "summary": [HM]}, SAID]}]),
        ("anthropic", [{"content": [THINKING, HI]}]),
        ("gemini", [{"candidates": [gemini({"text": "Hm", "thought": True}, {"text": "Hi"})]}]),
        ("interactions", [{"status": "completed", "steps": STEPS}]),
        ("converse", [converse({"reasoningContent": {"reasoningText": HM}}, {"text": "Hi"})]),
        ("ollama", [{"message": {"thinking": "Hm", "content": "Hi"}}]),
        ("cohere", [{"message": {"content": [THINKING, HI]}}]),
        (
            "cohere",
            [cohere("tool-plan-delta", tool_plan="Hm"), cohere("content-delta", content=HI)],
        ),
    ],
)
def test_reasoning_is_kept_apart_from_the_text(name, events):
    reply = read(name, *events)
    assert (reply.reasoning, reply.text) == ("Hm", "Hi")


@pytest.mark.parametrize(
    ("name", "events"),
    [
        ("chat", [chat(content=None, refusal="No.")]),
        ("chat", [chunk(refusal="N"), chunk(refusal="o.")]),
        ("chat", [chunk(audio={"transcript": "N"}), chunk(audio={"transcript": "o."})]),
        ("responses", [{"output": [SAID | {"content": [{"type": "refusal", "refusal": "No."}]}]}]),
        ("gemini", [{"candidates": [gemini({"audioTranscription": {"text": "No."}})]}]),
        ("llama", [{"generation": "N"}, {"generation": "o.", "stop_reason": "stop"}]),
        ("titan", [{"results": [{"outputText": "No."}]}]),
        ("command-r", [{"text": "N"}, {"text": "o."}, {"response": {"text": "No."}}]),
    ],
)
def test_text_in_any_field_is_the_replys_text(name, events):
    reply = read(name, *events)
    assert (reply.text, reply.error) == ("No.", None)


USE = {"toolUseId": "1", "name": "refund"}


@pytest.mark.parametrize(
    ("name", "events"),
    [
        ("nova", [converse({"toolUse": USE | {"input": {"n": 1}}})]),
        (
            "nova",
            [
                {"contentBlockStart": {"start": {"toolUse": USE}}},
                {"contentBlockDelta": {"delta": {"toolUse": {"input": '{"n": 1}'}}}},
            ],
        ),
        ("gpt-oss", [chunk(role="assistant"), chunk(tool_calls=[CALL])]),
        ("command-r", [{"text": "", "tool_calls": [{"name": "refund", "parameters": {"n": 1}}]}]),
        ("cohere", [{"message": {"tool_calls": [CALL]}}]),
        (
            "cohere",
            [
                cohere("tool-call-start", tool_calls=CALL | {"function": {"name": "refund"}}),
                cohere("tool-call-delta", tool_calls={"function": {"arguments": '{"n": 1}'}}),
            ],
        ),
        ("chat", [chunk(0, content="Hi"), chunk(1, tool_calls=[CALL])]),
        ("gemini", [{"candidates": [{}, gemini({"functionCall": USE | {"args": {"n": 1}}})]}]),
    ],
)
def test_a_call_is_read_in_every_format_and_choice(name, events):
    assert [(call.name, call.args) for call in read(name, *events).calls] == [("refund", {"n": 1})]


def test_each_choice_is_a_reply_and_the_first_is_the_answer():
    trace = Trace(
        [exchange("chat", chunk(1, content="B"), chunk(content="A"), chunk(1, content="b"))]
    )
    assert (trace.replies, trace.final_text) == (["A", "Bb"], "A")


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_that_mistral_answered_itself_is_hosted(stream):
    result = {"role": "tool", "tool_call_id": "1", "content": "paid"}
    messages = [{"tool_calls": [CALL]}, result, {"content": "Done."}]
    events = [chunk(**m) for m in messages] if stream else [{"choices": [{"messages": messages}]}]
    reply = read("chat", *events)
    assert (reply.text, reply.calls) == ("Done.", ())
    assert [(call.name, call.result) for call in reply.hosted_calls] == [("refund", "paid")]


def test_the_tokens_of_a_compaction_count():
    top = {"input_tokens": 9, "output_tokens": 5}
    compaction = {"type": "compaction", "input_tokens": 1000, "output_tokens": 30}
    usage = top | {"iterations": [compaction, top | {"type": "message"}]}
    assert read("anthropic", {"content": [HI], "usage": usage}).usage == Usage(1009, 35)


def test_tools_that_a_history_adds_are_offered():
    definition = {"definition": {"name": "refund"}}
    addition = {"role": "system", "content": [{"type": "tool_addition", "tool": definition}]}
    function = {"definition": {"type": "function", "name": "refund"}}
    update = {"type": "configuration_update", "tools": {"add": [function]}}
    for sent in (
        exchange("anthropic", {"content": [HI]}, messages=[USER, addition]),
        exchange("responses", {"output": [SAID]}, input=[USER, update]),
    ):
        assert list(Trace([sent]).steps[0].prompt.tools) == ["refund"]


def test_another_formats_message_is_no_empty_anthropic_turn():
    assert read("anthropic", {"message": {"tool_calls": [CALL]}}).error


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b'{"error": {"message": "No credit."}}', "No credit."),
        (b'[{"error": {"code": 429, "message": "No credit."}}]', "No credit."),
        (b'{"error": "No credit."}', "No credit."),
        (b'{"Message": "No credit."}', "No credit."),
        (b'{"detail": "No credit."}', "No credit."),
        (b"No credit.\n", "No credit."),
        (b"{}", None),
        (b"", None),
    ],
)
def test_the_message_of_an_error_status(body, message):
    assert payloads.error_message(Response(429, (), body)) == message
