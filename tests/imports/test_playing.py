"""An imported capture as a cassette: what answers, what misses, and what re-recording makes."""

import asyncio
import inspect
import json
import sys
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import httpx
import pytest
from pydantic import BaseModel

import replay
from tests.support import commands, framework_agents, sdk_agents, stdio_shop
from tests.support.agent_job import ANSWER, NO_CERTIFICATES, SCRIPT, Job
from tests.support.mcp_shop import connect
from tests.support.providers import AnthropicServer, GeminiServer, ResponsesServer
from tests.support.servers import Model, call
from tests.support.spans import asks, chat, conversation, said, span

NOWHERE = "http://127.0.0.1:9"


@replay.frozen
def status(order_id: str) -> str:
    """Look an order up."""
    raise AssertionError("It ran.")


@replay.frozen
def refund(order_id: str) -> str:
    """Refund an order."""
    raise AssertionError("It ran.")


class FrozenJob(Job):
    def tools(self):
        return [status, refund]


def play(agent, job):
    result = agent(job)
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def ask(*messages, url=NOWHERE, **more):
    body = {"model": "scripted", "messages": [{"role": "user", "content": "Hi"}, *messages], **more}
    answer = httpx.post(f"{url}/v1/chat/completions", json=body, verify=NO_CERTIFICATES)
    return answer.json()["choices"][0]["message"]


def partly(path, **settings):
    return replay.use(path, allow_unplayed=True, **settings)


SDKS = {
    "openai": (sdk_agents.openai_chat, Model),
    "openai.resources": (sdk_agents.openai_responses, ResponsesServer),
    "anthropic": (sdk_agents.anthropic_messages, AnthropicServer),
    "google.genai": (sdk_agents.gemini, GeminiServer),
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("package", SDKS)
def test_each_sdk_is_answered_in_its_own_format_and_then_strictly(package, stream, imported):
    pytest.importorskip(package)
    agent, server = SDKS[package]
    path = imported("openllmetry")
    before = commands.put("before.json", replay.load(path))
    with server(SCRIPT) as model:
        job = FrozenJob(model.base_url, NOWHERE, stream=stream)
        for mode in ("none", "changed", "none"):
            with replay.use(path, record=mode) as run:
                assert agent(job) == ANSWER
            assert [made.name for made in run.trace.tool_calls] == ["status", "status", "refund"]
            assert run.trace.usage.input_tokens == 30
        assert model.seen == []
    cassette = replay.load(path)
    assert cassette.origin.imported is None
    assert cassette.interactions[0].request.url.startswith(model.url)
    assert "is now sent" not in commands.run("diff", before, path).stdout


@pytest.mark.parametrize(
    ("name", "package", "agent"),
    [
        ("otel", "openai", sdk_agents.openai_chat),
        ("otel-logs", "openai", sdk_agents.openai_chat),
        ("langfuse-sdk", "openai", sdk_agents.openai_chat),
        ("langsmith", "openai", sdk_agents.openai_chat),
        ("openllmetry-indexed", "openai", sdk_agents.openai_chat),
        ("openllmetry-responses", "openai", sdk_agents.openai_responses),
        ("openllmetry-anthropic", "anthropic", sdk_agents.anthropic_messages),
        ("openinference", "openai", sdk_agents.openai_chat),
        ("openinference-responses", "openai", sdk_agents.openai_responses),
        ("openinference-anthropic", "anthropic", sdk_agents.anthropic_messages),
        ("openinference-gemini", "google.genai", sdk_agents.gemini),
        ("openinference-langchain", "langgraph", framework_agents.langgraph),
        ("langsmith-langchain", "langgraph", framework_agents.langgraph),
        ("pydantic-ai", "pydantic_ai", framework_agents.pydantic_ai_openai),
        ("twice", "pydantic_ai", framework_agents.pydantic_ai_openai),
    ],
)
def test_an_agent_passes_its_own_export(name, package, agent, imported):
    pytest.importorskip(package)
    with replay.use(imported(name)):
        assert play(agent, FrozenJob(f"{NOWHERE}/v1", NOWHERE)) == ANSWER


def test_the_responses_stream_suits_the_sdks_own_accumulator(imported):
    with replay.use(imported(conversation(("status", {"id": 1}, "paid")))):
        client = sdk_agents.openai_client(f"{NOWHERE}/v1")
        items = [{"role": "user", "content": "Hi"}]
        with client.responses.stream(model="scripted", input=items) as events:
            (made,) = events.get_final_response().output
        items += [made, {"type": "function_call_output", "call_id": made.call_id, "output": "paid"}]
        with client.responses.stream(model="scripted", input=items) as events:
            assert events.get_final_response().output_text == "Done."
        client.close()


@pytest.mark.parametrize("package", SDKS)
def test_a_changed_prompt_misses_and_re_records_on_the_frozen_results(package, imported):
    pytest.importorskip(package)
    agent, server = SDKS[package]
    path = imported("otel")
    old = replay.load(path)
    with server(SCRIPT) as model:
        job = FrozenJob(model.base_url, NOWHERE, system="Be brief.")
        with pytest.raises(replay.Mismatch) as miss, replay.use(path):
            agent(job)
        assert "system prompt\n  - Be kind.\n  + Be brief." in str(miss.value)
        assert "imported from OTLP" in str(miss.value)
        for mode in ("changed", "none"):
            with replay.use(path, record=mode):
                assert agent(job) == ANSWER
        assert len(model.seen) == 3
    before = commands.put("before.json", old)
    causes = json.loads(commands.run("diff", before, path, "--json").stdout)["causes"]
    # The Gemini agent wraps each result in an object, as the exported one did not.
    expected = ["prompt", "shape"] if package == "google.genai" else ["prompt"]
    assert [cause["kind"] for cause in causes] == expected


TOOL = {"type": "function", "function": {"name": "status", "description": "Look."}}
KEPT = {"gen_ai.request.temperature": 0.2, "gen_ai.tool.definitions": [TOOL]}


@pytest.mark.parametrize(
    "change",
    [
        {"temperature": 0.9},
        {"model": "other"},
        {"tools": []},
        {"tools": [{"type": "function", "function": {"name": "status", "description": "See."}}]},
    ],
)
def test_what_the_source_kept_counts_and_the_rest_does_not(change, imported):
    path = imported(conversation(**KEPT))
    same = {"temperature": 0.2, "tools": [TOOL], "seed": 4}
    with replay.use(path):
        assert ask(**same)["content"] == "Done."
    with pytest.raises(replay.Mismatch, match=next(iter(change))), replay.use(path):
        ask(**same | change)


def test_a_result_counts_as_data_and_a_changed_one_misses(imported):
    path = imported(conversation(("status", {}, {"paid": True, "n": 1})))
    with replay.use(path):
        ask(ask(), {"role": "tool", "tool_call_id": "c1", "content": '{"n":1,"paid":true}'})
    with pytest.raises(replay.Mismatch, match="paid"), replay.use(path):
        ask(ask(), {"role": "tool", "tool_call_id": "c1", "content": '{"n":1,"paid":false}'})


def test_the_real_value_of_a_stand_in_is_bound(imported):
    email = "dana@mail.test"
    path = imported(conversation(("status", {"order_id": email}, email), question=email))
    with partly(path):
        reply = httpx.post(
            f"{NOWHERE}/v1/chat/completions",
            json={"model": "scripted", "messages": [{"role": "user", "content": email}]},
            verify=NO_CERTIFICATES,
        )
        assert email in reply.text
        assert status(email) == email


def test_a_failed_call_fails_again_and_is_not_retried(imported):
    openai = pytest.importorskip("openai")
    failed = chat([said("user", "Hi")], None) | {"gen_ai.output.messages": []}
    path = imported([span(1, failed, status={"code": 2, "message": "Error code: 429 - slow"})])
    assert "429" in replay.load(path).origin.exception
    with (
        replay.use(path),
        sdk_agents.openai_client(f"{NOWHERE}/v1") as client,
        pytest.raises(openai.RateLimitError),
    ):
        client.chat.completions.create(
            model="scripted", messages=[{"role": "user", "content": "Hi"}]
        )


class Order(BaseModel):
    total: Decimal


@dataclass
class Row:
    total: int


@pytest.mark.parametrize(
    ("returns", "text", "expected"),
    [
        (str, '{"total": 5}', '{"total": 5}'),
        (dict, '{"total": 5}', {"total": 5}),
        (dict, "{'paid': True}", {"paid": True}),
        (None, "paid", "paid"),
        (Decimal, "45.00", Decimal("45.00")),
        (list[Order], '[{"total": "5.0"}]', [Order(total=5)]),
        (Row, '{"total": 5}', Row(5)),
    ],
)
def test_a_frozen_function_gets_the_type_that_it_returns(returns, text, expected, imported):
    def find(amount, limit=10):
        raise AssertionError("It ran.")

    find.__annotations__["return"] = returns
    with partly(imported(conversation(("find", {"amount": "98.00"}, text)))):
        assert replay.frozen(find)(Decimal(98)) == expected


def test_a_last_result_comes_from_the_tools_own_span(imported):
    asking = span(1, chat([said("user", "Hi")], asks("status", {"order_id": "1"})))
    tool = {"gen_ai.tool.name": "status", "gen_ai.tool.call.id": "c1"}
    path = imported([asking, span(2, tool | {"gen_ai.tool.call.result": "paid"})])
    assert len(replay.load(path).trace.tool_calls) == 1
    with replay.use(path):
        ask()
        assert status("1") == "paid"


def test_a_result_that_the_source_did_not_keep_is_not_made_up(imported):
    tool = {"openinference.span.kind": "TOOL", "tool.name": "status"}
    hello = span(1, chat([said("user", "Hi")], said("assistant", "Hello")))
    path = imported([hello, span(2, tool | {"input.value": {"order_id": "1"}})])
    assert [made.result for made in replay.load(path).trace.tool_calls] == [None]
    with pytest.raises(replay.Mismatch, match="status"), replay.use(path):
        ask()
        status("1")


def test_other_arguments_and_a_second_write_miss(imported):
    path = imported("otel")
    with (
        pytest.raises(replay.Mismatch, match=r'kept results for: refund\(order_id="1"\)'),
        partly(path),
    ):
        refund("2")
    with pytest.raises(replay.Mismatch), partly(path, record="changed"):
        refund("1")
        refund("1")


def test_an_argument_that_a_live_model_adds_is_not_taken_for_a_default(imported):
    @replay.frozen
    def search(text, limit=10):
        raise AssertionError("It ran.")

    path = imported(conversation(("search", {"text": "a"}, "ten rows")))
    with (
        Model([call("search", text="a", limit=1)]) as model,
        pytest.raises(replay.Mismatch),
        replay.use(path, record="model"),
    ):
        ask(url=model.url)
        search("a", limit=1)


def test_a_read_is_repeated_but_never_after_a_write(imported):
    path = imported("otel")
    with pytest.raises(replay.Mismatch), replay.use(path, record="changed", reads=["status"]):
        seen = [status("1"), status("1"), refund("1")]
        status("1")
    assert seen == ["order 1 is paid", "order 1 is paid", "order 1 is refunded"]


async def use_shop(client):
    async with client as shop:
        names = [tool.name for tool in (await shop.list_tools()).tools]
        return names, (await shop.call_tool("status", {"order_id": "2"})).content[0].text


@pytest.mark.parametrize("transport", ["legacy", "auto", "stdio"])
def test_an_mcp_client_needs_no_server(transport, imported):
    mcp = pytest.importorskip("mcp")

    def client():
        if transport != "stdio":
            return connect(f"{NOWHERE}/mcp", transport)
        arguments = [stdio_shop.__file__, str(Path("server.log").absolute())]
        server = mcp.StdioServerParameters(command=sys.executable, args=arguments)
        return mcp.Client(mcp.stdio_client(server, errlog=None))

    path = imported("openllmetry")
    for mode in ("none", "changed", "none"):
        with partly(path, record=mode):
            assert asyncio.run(use_shop(client())) == (["status", "refund"], "order 2 is paid")
    assert not Path("server.log").exists()


def test_the_miss_of_an_http_tool_offers_a_stub_that_works(imported):
    path = imported(conversation(("status", {"order_id": "1"}, {"paid": True})))

    def agent():
        reply = ask()
        found = httpx.get(f"{NOWHERE}/orders/1", verify=NO_CERTIFICATES)
        return ask(reply, {"role": "tool", "tool_call_id": "c1", "content": found.text})

    with pytest.raises(replay.Mismatch) as miss, replay.use(path):
        agent()
    (stub,) = (line.strip() for line in str(miss.value).splitlines() if ".world.stub(" in line)
    assert stub.endswith("json={'paid': True})")
    with replay.use(path) as run:
        exec(stub, {"run": run})
        assert agent()["content"] == "Done."


def test_from_turn_keeps_the_earlier_turns(imported):
    history = [said("user", "Hi"), said("assistant", "Hello"), said("user", "Bye")]
    turns = [chat(history[:1], history[1]), chat(history, said("assistant", "No."))]
    path = imported([span(number, each) for number, each in enumerate(turns, 1)])
    with Model(["Live", "Goodbye"]) as model, replay.use(path, record="changed", from_turn=2):
        first = ask(url=model.url, model="newer")
        second = ask(first, {"role": "user", "content": "Bye"}, url=model.url, model="newer")
    assert (first["content"], second["content"]) == ("Hello", "Goodbye")


AGENT = """
import json, os, httpx, replay
from pathlib import Path

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("status", "refund")]

@replay.frozen
def refund(order_id):
    raise AssertionError("It ran.")

@replay.frozen
def status(order_id):
    raise AssertionError("It ran.")

def reply(question):
    messages = [{"role": "user", "content": question}]
    if Path("prompt").exists():
        messages.insert(0, {"role": "system", "content": "Check first."})
    while True:
        body = {"model": "scripted", "messages": messages, "tools": TOOLS}
        answer = httpx.post(os.environ["MODEL_URL"] + "/chat/completions", json=body, verify=False)
        messages.append(message := answer.json()["choices"][0]["message"])
        if not message.get("tool_calls"):
            return message["content"]
        for made in message["tool_calls"]:
            tool = globals()[made["function"]["name"]]
            result = tool(**json.loads(made["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": made["id"], "content": result})
"""


def test_from_an_export_to_a_red_test_to_a_green_one(project, model, imported):
    project.write("refunder.py", AGENT)
    capture = imported(conversation(("refund", {"order_id": "1"}, "refunded")))
    flags = ["--name", "check", "--agent", "refunder:reply", "--expect-call", "status"]
    assert "imported from OTLP" in commands.run("promote", capture, *flags).stdout

    red = project.pytest("tests/test_check.py")
    red.assert_outcomes(failed=1)
    assert "Mismatch" not in red.stdout.str()
    assert "matches only on what that kept: messages, model" in red.stdout.str()
    assert model.seen == []

    project.write("prompt", "")
    model.script = [call("status", order_id="1"), call("refund", order_id="1"), "Done."]
    test = project.root / "tests/test_check.py"
    stub = '    agent_run.world.stub("CALL", "function:refunder.status", json="paid")\n'
    head, signature, rest = test.read_text().partition("(agent_run):\n")
    test.write_text(head + signature + stub + rest)
    project.pytest(test, "--replay-record=changed").assert_outcomes(passed=1)
    project.pytest(test).assert_outcomes(passed=1)
    assert len(model.seen) == 3
    (cassette,) = project.cassettes()
    assert (
        "imported" not in json.loads((project.root / "cassettes" / cassette).read_text())["origin"]
    )


def test_promote_does_not_take_tools_that_were_not_kept_for_none_offered(project, imported):
    project.write("refunder.py", AGENT)
    capture = imported(conversation(("refund", {"order_id": "1"}, "refunded")))
    flags = ["--name", "check", "--agent", "refunder:reply", "--expect-call", "status"]
    printed = " ".join(commands.run("promote", capture, *flags).stdout.split())
    assert "what that kept: messages, model." in printed
    assert "never offered" not in printed
