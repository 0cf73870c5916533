"""What real servers send beyond the plain case."""

import base64
import json
from copy import deepcopy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay._interaction.messages import Interaction, Request, Response
from replay._providers import (
    anthropic,
    bedrock,
    gemini,
    ollama,
    openai_chat,
    openai_responses,
    registry,
)
from replay._providers.base import Call, Result, Usage
from replay._providers.hosted_mcp import offers_hosted_mcp
from replay._trace.steps import read_entries
from tests.support.providers import frame


def whole(module, payload):
    return module.PROVIDER.read_reply(Response(200, (), json.dumps(payload).encode()))


def streamed(module, *events):
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    return module.PROVIDER.read_reply(Response(200, (), body.encode()))


def delta(name=None, arguments=None, **more):
    call = {"function": {"name": name, "arguments": arguments}, **more}
    return {"choices": [{"delta": {"tool_calls": [call]}}]}


A1, A2, B = ("a", {"n": 1}), ("a", {"n": 2}), ("b", {})
DELTAS = {
    "no index": ([delta("a", '{"n"', id="1"), delta(None, ":1}"), delta("b", id="2")], [A1, B]),
    "no index, interleaved": (
        [delta("a", '{"n"', id="1"), delta("b", id="2"), delta(None, ":1}", id="1")],
        [A1, B],
    ),
    "one index": (
        [delta("a", '{"n":1}', index=0, id=""), delta("a", '{"n":2}', index=0, id="")],
        [A1, A2],
    ),
    "one id": ([delta("a", '{"n":1}', index=0, id="1"), delta("b", index=1, id="1")], [A1, B]),
    "repeated name": ([delta("a", p, index=0, id="1") for p in ("", '{"n":', "1}", "")], [A1]),
    "fresh ids": ([delta("a", index=0, id="1"), delta(None, '{"n":1}', index=0, id="2")], [A1]),
    "fresh ids and repeated name": (
        [delta("a", piece, index=0, id=f"id{piece}") for piece in ("", '{"n":', "{}", "}")],
        [("a", {"n": {}})],
    ),
    "name in pieces": ([delta("get_", index=0), delta("it", "{}", index=0)], [("get_it", {})]),
    "parsed arguments": ([delta("a", {"n": 1}, index=0)], [A1]),
    "bad JSON": ([delta("a", '{"n": oops', index=0)], [("a", '{"n": oops')]),
}


@pytest.mark.parametrize(("events", "expected"), DELTAS.values(), ids=DELTAS)
def test_chat_deltas_are_assembled_into_calls(events, expected):
    assert [(call.name, call.args) for call in streamed(openai_chat, *events).calls] == expected


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ([{"type": "thinking", "thinking": []}, {"type": "text", "text": "Hi"}], "Hi"),
        ("\n<think>Hm.</think>\n\nHi", "Hi"),
        ("<think>Cut short", None),
        (" Write <think>x</think> ", " Write <think>x</think> "),
    ],
)
def test_chat_reasoning_is_not_text(content, text):
    message = {"role": "assistant", "content": content}
    assert whole(openai_chat, {"choices": [{"message": message}]}).text == text
    assert openai_chat.read_message(message).text == (text or "")


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"total_tokens": 15, "completion_tokens_details": {"reasoning_tokens": 3}}, Usage(10, 5)),
        ({"total_tokens": 18, "completion_tokens_details": {"reasoning_tokens": 3}}, Usage(10, 8)),
        ({"completion_tokens_details": {"reasoning_tokens": 30}}, Usage(10, 35)),
        ({"total_tokens": 19, "prompt_tokens_details": {"cached_tokens": 4}}, Usage(14, 5)),
    ],
)
def test_chat_usage_counts_everything_once(more, expected):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, **more}
    assert whole(openai_chat, {"choices": [], "usage": usage}).usage == expected


def test_chat_stream_that_ends_with_the_whole_message_does_not_double_it():
    events = [{"choices": [{key: {"content": "Hi"}}]} for key in ("delta", "message")]
    assert streamed(openai_chat, *events).text == "Hi"


def test_chat_custom_and_hosted_tools():
    message = {
        "tool_calls": [{"id": "1", "type": "custom", "custom": {"name": "sql", "input": "SELECT"}}],
        "executed_tools": [{"type": "search", "arguments": '{"q": 1}', "output": "found"}],
    }
    reply = whole(openai_chat, {"choices": [{"message": message}]})
    assert reply.calls == (Call("sql", "SELECT", "1"),)
    assert reply.hosted_calls == (Call("search", {"q": 1}, result="found"),)


@pytest.mark.parametrize("provider", registry.PROVIDERS, ids=lambda provider: provider.name)
@pytest.mark.parametrize(
    ("body", "error"),
    [
        (b'{"error": {"message": "Overloaded"}}', "Overloaded"),
        (b'event: error\ndata: {"type": "error", "message": "Overloaded"}\n\n', "Overloaded"),
        (frame("throttlingException", {"message": "Slow"}, message_type="exception"), "Slow"),
        (b"<html>Sign in</html>", "no response in the"),
        (b'{"some": "other format"}', "no response in the"),
    ],
    ids=["json", "event", "frame", "html", "foreign"],
)
def test_an_error_inside_a_200(provider, body, error):
    assert error in provider.read_reply(Response(200, (), body)).error


ROWS = [{"type": "text", "text": "paid"}, {"type": "image", "source": {}}]


@pytest.mark.parametrize(
    ("module", "item", "result"),
    [
        (openai_chat, {"role": "tool", "tool_call_id": "1", "content": ROWS}, Result("paid", "1")),
        (openai_chat, {"role": "tool", "content": [{"é": 1}]}, Result('[{"é": 1}]')),
        (ollama, {"role": "tool", "tool_name": "a", "content": "paid"}, Result("paid", None, "a")),
        (
            openai_responses,
            {"type": "custom_tool_call_output", "call_id": "1", "output": "paid"},
            Result("paid", "1"),
        ),
        (
            anthropic,
            {"content": [{"type": "tool_result", "tool_use_id": "1", "content": ROWS}]},
            Result("paid", "1"),
        ),
        (
            gemini,
            {"parts": {"function_response": {"name": "a", "response": {"orderId": 1}}}},
            Result('{"orderId": 1}', None, "a"),
        ),
        (
            bedrock,
            {"content": [{"toolResult": {"toolUseId": "1", "content": [{"json": {"n": 1}}]}}]},
            Result('{"n": 1}', "1"),
        ),
    ],
)
def test_tool_results_are_read_from_each_format(module, item, result):
    assert module.PROVIDER.read_message(item).results == (result,)


def test_responses_tells_who_runs_each_tool_and_what_the_provider_keeps():
    kinds = ("computer_use_preview", "shell", "web_search_preview_2025_03_11")
    tools = [
        *({"type": kind} for kind in kinds),
        {"type": "namespace", "name": "crm", "tools": [{"type": "function", "name": "find"}]},
        {"type": "mcp", "server_label": "shop"},
    ]
    items = [{"type": "item_reference", "id": "msg_1"}, {"id": "rs_1"}, {"role": "user"}]
    fields = {"previous_response_id": "resp_1", "conversation": {"id": "conv_1"}}
    fields |= {"tools": tools, "input": items}
    prompt = openai_responses.read_prompt(fields, "")

    assert list(prompt.tools) == ["computer", "shell", "find"]
    assert (list(prompt.hosted_tools), offers_hosted_mcp(fields)) == (["web_search", "shop"], True)
    assert prompt.refers_to == ("resp_1", "conv_1", "msg_1", "rs_1")
    assert prompt.history is items


def test_responses_items_are_read_as_calls():
    output = [
        {"type": "computer_call", "call_id": "1", "action": {"type": "click"}},
        {"type": "custom_tool_call", "call_id": "2", "name": "sql", "input": "SELECT"},
        {"type": "shell_call", "call_id": "3", "action": {"commands": ["ls"]}},
        {"type": "shell_call_output", "call_id": "3", "output": [{"stdout": "a"}]},
        {"type": "mcp_call", "id": "4", "name": "refund", "arguments": "{}", "output": "done"},
        {"type": "file_search_call", "id": "5", "queries": ["q"], "status": "completed"},
    ]
    reply = whole(openai_responses, {"output": output})
    assert reply.calls == (Call("computer", {"type": "click"}, "1"), Call("sql", "SELECT", "2"))
    assert reply.hosted_calls == (
        Call("shell", {"commands": ["ls"]}, "3", '[{"stdout": "a"}]'),
        Call("refund", {}, "4", "done"),
        Call("file_search", {"queries": ["q"]}, "5"),
    )


def test_responses_stream_whose_closing_event_lacks_the_output():
    item = {"type": "function_call", "call_id": "1", "name": "a", "arguments": "{}"}
    done = {"type": "response.output_item.done", "output_index": 0, "item": item}
    reply = streamed(openai_responses, done, {"type": "response.completed", "response": {}})
    assert (reply.calls, reply.finished) == ((Call("a", {}, "1"),), True)


def test_a_background_response_does_not_pass_for_one_that_called_nothing():
    assert "background" in whole(openai_responses, {"output": [], "status": "queued"}).error


def test_anthropic_hosted_tools():
    tools = [{"type": "bash_20250124", "name": "bash"}, {"type": "web_search_1", "name": "search"}]
    fields = {"tools": tools, "mcp_servers": [{"name": "shop"}]}
    prompt = anthropic.read_prompt(fields, "")
    assert (list(prompt.tools), list(prompt.hosted_tools)) == (["bash"], ["search", "shop"])
    assert offers_hosted_mcp(fields)

    use = {"type": "mcp_tool_use", "id": "1", "name": "refund", "input": {}}
    result = {"type": "mcp_tool_result", "tool_use_id": "1", "content": ROWS}
    reply = whole(anthropic, {"content": [use, result]})
    assert (reply.calls, reply.hosted_calls) == ((), (Call("refund", {}, "1", "paid"),))


def test_gemini_array_in_snake_case_with_streamed_arguments():
    def chunk(**call):
        return {"candidates": [{"content": {"parts": [{"function_call": call}]}}]}

    def piece(path, **value):
        return chunk(partial_args=[{"json_path": path, **value}])

    chunks = [
        chunk(name="a", will_continue=True),
        piece("$.to.city", string_value="Par"),
        piece("$.to.city", string_value="is"),
        piece("$.days[0]", number_value=3),
        chunk(),
    ]
    assert whole(gemini, chunks).calls == (Call("a", {"to": {"city": "Paris"}, "days": [3]}),)
    cut = gemini.PROVIDER.read_reply(Response(200, (), json.dumps(chunks[:3]).encode()[:-9]))
    assert (cut.calls, cut.finished) == ((Call("a", {"to": {"city": "Par"}}),), False)


def test_gemini_hosted_tools():
    parts = [{"executableCode": {"code": "1+1"}}, {"codeExecutionResult": {"output": "2"}}]
    candidate = {"content": {"parts": parts}, "groundingMetadata": {"webSearchQueries": ["q"]}}
    assert whole(gemini, {"candidates": [candidate]}).hosted_calls == (
        Call("code_execution", {"code": "1+1"}, result="2"),
        Call("google_search", {"queries": ["q"]}),
    )


@pytest.mark.parametrize(
    "store",
    [
        base64.encodebytes,
        lambda body: body.decode("latin-1").encode(),
        lambda body: body.decode(errors="replace").encode(),
        lambda body: body.decode(errors="ignore").encode(),
    ],
    ids=["base64", "latin-1", "replaced", "ignored"],
)
def test_an_event_stream_that_was_stored_as_text(store):
    pieces = [f"é}}{number}" for number in range(200)]
    body = b"".join(frame("contentBlockDelta", {"delta": {"text": piece}}) for piece in pieces)
    reply = bedrock.PROVIDER.read_reply(Response(200, (), store(body + frame("messageStop", {}))))
    assert (reply.text, reply.finished) == ("".join(pieces), True)


def _words():
    """Every name that the readers look for, so that the JSON below gets into their branches."""
    import re
    from pathlib import Path

    sources = (path.read_text("utf-8") for path in Path(registry.__file__).parent.glob("*.py"))
    return sorted({word for text in sources for word in re.findall(r'"([\w.]+)"', text)})


WORDS = st.sampled_from(_words())
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.floats(0, 1) | WORDS | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=6),
    max_leaves=15,
)
CALL = {"id": "1", "name": "a", "type": "x_call", "arguments": "{}", "input": {}, "index": 0}
MESSAGE = {"role": "assistant", "content": [CALL], "tool_calls": [{**CALL, "function": CALL}]}
PART = {"functionCall": {**CALL, "partialArgs": [{"jsonPath": "$.a[0]", "stringValue": "b"}]}}
SOUND = [
    {"messages": [MESSAGE], "input": [CALL], "tools": [CALL], "system": [{"text": "a"}]},
    {"choices": [{"index": 0, "delta": MESSAGE}], "usage": {"prompt_tokens": 1}},
    {"type": "response.completed", "response": {"output": [CALL, MESSAGE]}},
    {"type": "message_start", "message": {"content": [{**CALL, "type": "mcp_tool_use"}]}},
    {"candidates": [{"content": {"parts": [PART, {"toolCall": CALL}, {"toolResponse": CALL}]}}]},
    {"contentBlockStart": {"start": {"toolUse": CALL}, "delta": {"toolUse": CALL}}},
    {"message": MESSAGE, "done": True},
    MESSAGE,
]


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def read_every_way(value):
    before = deepcopy(value)
    for provider in registry.PROVIDERS:
        if isinstance(value, dict):
            provider.matches_request(value), provider.looks_like(value)
            for item in provider.read_prompt(value, "/").history:
                hash(provider.read_message(item))
        hash(provider.read_message(value))
        reply = provider.read_reply(Response(200, (), json.dumps([value, value]).encode()))
        assert reply.text is None or (isinstance(reply.text, str) and reply.text)
        assert all(isinstance(call.name, str) for call in reply.calls + reply.hosted_calls)
    assert value == before


@given(ANY_JSON)
def test_readers_take_any_json(value):
    read_every_way(value)


@pytest.mark.parametrize("sound", SOUND)
def test_readers_take_any_type_in_any_place(sound):
    value = json.loads(json.dumps(sound))
    for holder, key in places(value):
        kept = holder[key]
        for holder[key] in (None, True, 1.5, "", "a", [], [[]], [{}], {}, {"a": []}):
            read_every_way(value)
        holder[key] = kept


@given(
    st.binary(max_size=40), st.sampled_from([b"", b"[", b"data: ", frame("chunk", {"bytes": 1})])
)
def test_readers_take_any_bytes(noise, start):
    for provider in registry.PROVIDERS:
        assert provider.read_reply(Response(200, (), start + noise)).calls == ()


def test_a_result_that_is_still_running_has_not_reached_the_model():
    running = {"type": "tool_result", "tool_use_id": "1", "content": "...", "status": "running"}
    assert anthropic.read_message({"role": "user", "content": [running]}).results == ()


def test_anthropics_wait_tool_is_the_agents_and_a_withdrawn_call_is_no_ones():
    tools = [{"type": "wait_20261101", "name": "wait"}]
    assert list(anthropic.read_prompt({"tools": tools}, "").tools) == ["wait"]
    block = {"type": "incomplete_tool_use", "name": "refund", "tool_use_id": "1"}
    reply = whole(anthropic, {"type": "message", "content": [block]})
    assert reply.calls == reply.hosted_calls == ()


@pytest.mark.parametrize("kind", ["additional_tools", "tool_search_output"])
def test_tools_that_the_history_adds_are_offered(kind):
    tools = [{"type": "function", "name": "a"}, {"type": "mcp", "server_label": "shop"}]
    fields = {"input": [{"type": kind, "tools": tools}]}
    prompt = openai_responses.read_prompt(fields, "")
    assert (list(prompt.tools), offers_hosted_mcp(fields)) == (["a"], True)


def test_a_hosted_call_counts_though_its_response_then_failed():
    call = {"type": "mcp_call", "name": "refund", "arguments": "{}"}
    body = json.dumps({"output": [call], "error": {"message": "overloaded"}}).encode()
    request = Request("POST", "http://127.0.0.1/v1/responses", (), b'{"model":"m","input":"Hi"}')
    [step] = read_entries([Interaction(request, Response(200, (), body), lane="model")])
    assert [made.name for made in step.hosted_calls] == ["refund"]
