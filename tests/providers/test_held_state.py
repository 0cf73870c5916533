"""Histories and answers that the provider keeps: in the trace, and when `changed` goes live."""

import json
from dataclasses import replace
from itertools import count

import httpx
import pytest

import replay
from tests.support import sdk_agents
from tests.support.agent_job import NO_CERTIFICATES
from tests.support.providers import AnthropicServer, sse
from tests.support.servers import Reply, Server, call

SCRIPT = [call("status", order="1"), call("refund", order="1"), "Done."]
RESPONSE_ID = "resp_" + "a" * 48
REFUND = {"type": "function_call", "name": "refund", "call_id": "1", "arguments": "{}"}


class ThreadServer(AnthropicServer):
    """It refuses a thread that it does not hold."""

    def __init__(self, first_serial):
        super().__init__(SCRIPT, thinking="Let me see.")
        self._serials, self._turns = count(first_serial), {}

    def turns_so_far(self, request):
        previous = request["thread"].get("previous_message_id")
        return (self._turns[previous] if previous else 0) + super().turns_so_far(request)

    def answer(self, seen, text, calls, serial):
        self._turns[f"msg_{serial}"] = self.turns_so_far(seen.json()) + 1
        return super().answer(seen, text, calls, serial)


def run_tools(url, state, stream):
    anthropic = pytest.importorskip("anthropic")

    @anthropic.beta_tool
    def status(order: str) -> str:
        """Look an order up."""
        return state

    @anthropic.beta_tool
    def refund(order: str) -> str:
        """Refund an order."""
        return "paid"

    with anthropic.Anthropic(base_url=url, api_key="test", max_retries=0) as client:
        runner = client.beta.messages.tool_runner(
            model="scripted",
            max_tokens=99,
            system="You are support.",
            tools=[status, refund],
            messages=[{"role": "user", "content": "Refund order 1."}],
            stream=stream,
        )
        return runner.until_done().content[-1].text


@pytest.mark.parametrize("stream", [False, True])
def test_a_thread_is_one_conversation_and_goes_on_live_after_a_change(stream):
    with ThreadServer(1) as model, replay.use("a.json", record="all") as run:
        run_tools(model.url, "open", stream)
    assert "system" not in model.seen[1].json()
    for trace in (run.trace.only(system="support"), run.trace.only(offering="refund")):
        assert [(c.name, c.result) for c in trace.tool_calls] == [
            ("status", "open"),
            ("refund", "paid"),
        ]

    with ThreadServer(100) as model, replay.use("a.json", record="changed"):
        assert run_tools(model.url, "late", stream) == "Done."
    rebuilt, following = (seen.json() for seen in model.seen)
    assert (rebuilt["thread"], rebuilt["system"]) == ({"type": "create"}, "You are support.")
    assert len(rebuilt["tools"]) == 2
    assert [message["role"] for message in rebuilt["messages"]] == ["user", "assistant", "user"]
    assert rebuilt["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "Let me see.", "signature": "c2ln"},
        {"type": "tool_use", "id": "toolu_0_0", "name": "status", "input": {"order": "1"}},
    ]
    assert following["thread"]["previous_message_id"] == "msg_100"

    with replay.use("a.json", record="none") as run:
        assert run_tools(model.url, "late", stream) == "Done."
    assert [call.result for call in run.trace.tool_calls] == ["late", "paid"]


def interaction(seen):
    """Ask for a status, and answer once there is one."""
    request = seen.json()
    step = {"type": "function_call", "id": "c1", "name": "status", "arguments": {"order": "1"}}
    start, delta = (
        step | {"arguments": {}},
        {"type": "arguments_delta", "arguments": '{"order":"1"}'},
    )
    if "function_result" in seen.body.decode():
        delta = {"type": "text", "text": "Done."}
        start, step = {"type": "model_output"}, {"type": "model_output", "content": [delta]}
    usage = {"total_input_tokens": 7, "total_output_tokens": 2, "total_thought_tokens": 1}
    whole = {"id": f"v1_{step['type']}", "status": "completed", "usage": usage}
    if not request.get("stream"):
        return whole | {"steps": [step]}
    events = [
        {"event_type": "step.start", "index": 0, "step": start},
        {"event_type": "step.delta", "index": 0, "delta": delta},
        {"event_type": "interaction.completed", "interaction": whole},
    ]
    return sse(events, named=False)


def interact(url, state, stream):
    genai = pytest.importorskip("google.genai")
    tools = [{"type": "function", "name": "status"}]
    with genai.Client(api_key="test", http_options={"base_url": url}) as client:

        def create(**fields):
            made = client.interactions.create(model="m", tools=tools, stream=stream, **fields)
            return list(made)[-1].interaction if stream else made

        first = create(input="Where is order 1?")
        result = {"type": "function_result", "call_id": "c1", "result": state}
        create(input=[result], previous_interaction_id=first.id)


@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize("stream", [False, True])
def test_gemini_interactions_are_read_and_rebuilt(stream):
    with Server(interaction) as model:
        with replay.use("a.json", record="all"):
            interact(model.url, "open", stream)
        with replay.use("a.json", record="changed"):
            interact(model.url, "late", stream)
    [rebuilt] = (seen.json() for seen in model.seen[2:])
    assert "previous_interaction_id" not in rebuilt
    kinds = [step["type"] for step in rebuilt["input"]]
    assert kinds == ["user_input", "function_call", "function_result"]

    with replay.use("a.json", record="none") as run:
        interact(model.url, "late", stream)
    [made] = run.trace.tool_calls
    assert (made.name, made.args, made.result) == ("status", {"order": "1"}, "late")
    assert (run.trace.final_text, run.trace.usage.output_tokens) == ("Done.", 6)


def test_a_background_response_is_one_step_with_the_polled_answer():
    states = [("queued", []), ("in_progress", []), ("completed", [REFUND])]
    answers = ({"id": RESPONSE_ID, "status": s, "output": output} for s, output in states)
    with (
        Server(lambda _: next(answers)) as model,
        replay.use("a.json", record="all") as run,
        sdk_agents.openai_client(f"{model.url}/v1") as client,
    ):
        response = client.responses.create(model="m", input="Go", background=True)
        while response.status != "completed":
            response = client.responses.retrieve(response.id)
    for trace in (run.trace, replay.load("a.json").trace):
        assert len(trace.steps) == 1
        assert [call.name for call in trace.tool_calls] == ["refund"]


def test_a_background_response_that_was_never_fetched_proves_no_absence():
    queued = {"id": RESPONSE_ID, "status": "in_progress", "output": [REFUND | {"name": "status"}]}
    body = {"model": "m", "input": "Go", "background": True}
    body["tools"] = [{"type": "function", "name": "refund"}]
    with Server(lambda _: queued) as model, replay.use("a.json", record="all") as run:
        httpx.post(f"{model.url}/v1/responses", json=body, verify=NO_CERTIFICATES)
    with pytest.raises(AssertionError, match="cut short"):
        run.trace.assert_not_called("refund")


def test_geminis_continuations_are_one_reply():
    genai = pytest.importorskip("google.genai")

    def respond(seen):
        text, end = "It was ", {"finishReason": "CONTINUATION", "continuationToken": "+/+/"}
        if b"continuationToken" in seen.body:
            text, end = "rejected.", {"finishReason": "STOP"}
        candidate = {"content": {"role": "model", "parts": [{"text": text}]}, **end}
        return {"candidates": [candidate], "usageMetadata": {"candidatesTokenCount": 3}}

    with (
        Server(respond) as model,
        replay.use("a.json", record="all") as run,
        genai.Client(api_key="test", http_options={"base_url": model.url}) as client,
    ):
        client.models.generate_content(model="m", contents="Go")
    for trace in (run.trace, replay.load("a.json").trace):
        assert (trace.replies, trace.usage.output_tokens) == (["It was rejected."], 6)


def test_a_thread_that_was_created_with_hosted_mcp_is_not_rebuilt_unasked():
    def converse(url, question):
        create = {"thread": {"type": "create"}, "tools": [{"type": "mcp_toolset"}]}
        resume = {"thread": {"type": "continue", "previous_message_id": "msg_1"}}
        for fields, text in ((create, "Hello"), (resume, question)):
            body = {"model": "m", "messages": [{"role": "user", "content": text}], **fields}
            httpx.post(f"{url}/v1/messages", json=body, verify=NO_CERTIFICATES)

    with AnthropicServer() as model:
        with replay.use("a.json", record="all"):
            converse(model.url, "Where is order 1?")
        with pytest.raises(replay.Mismatch, match="MCP"), replay.use("a.json", record="changed"):
            converse(model.url, "Refund order 1.")
    assert len(model.seen) == 2


def test_a_cassette_with_cohere_in_the_world_lane_replays_and_re_records(server):
    def agent(question):
        body = {"model": "command-a", "messages": [{"role": "user", "content": question}]}
        httpx.post(f"{model.url}/v2/chat", json=body, verify=NO_CERTIFICATES)
        httpx.get(f"{server.url}/orders/1", verify=NO_CERTIFICATES)

    answer = {"finish_reason": "COMPLETE", "message": {"content": [{"type": "text", "text": "Hi"}]}}
    with Server(lambda _: Reply(json.dumps(answer))) as model:
        with replay.use("a.json", record="all"):
            agent("Hello")
        cassette = replay.load("a.json")
        old = [replace(each, lane="world") for each in cassette.interactions]
        replace(cassette, interactions=old).save("a.json")

        with replay.use("a.json", record="none") as run:
            agent("Hello")
        assert run.trace.replies == ["Hi"]
        with replay.use("a.json", record="changed"):
            agent("Good day")
    assert (len(model.seen), len(server.seen)) == (2, 1)
