import json

import httpx
import pytest
from dirty_equals import IsStr

import replay
from tests.support import agent
from tests.support.servers import Reply, call

STATUS, REFUND = call("status", order_id="1"), call("refund", order_id="1")


@pytest.fixture
def trace(model, shop):
    def run(*script, **settings):
        model.script = script
        with replay.use("c.json", record="all", **settings) as case:
            agent.reply(model.base_url, shop.url)
        return case.trace

    return run


@pytest.fixture
def talk(model):
    """Sends any history, and returns it with the model's turn."""

    def send(messages, turn, system="Be kind.", tools=agent.TOOLS):
        model.script = lambda request: turn
        body = {"messages": [{"role": "system", "content": system}, *messages], "tools": tools}
        answer = httpx.post(f"{model.base_url}/chat/completions", json=body, verify=False).json()
        return [*messages, *(choice["message"] for choice in answer.get("choices", []))]

    with replay.use("c.json", record="all") as run:
        send.run = run
        yield send


def user(text="Where is order 1?"):
    return [{"role": "user", "content": text}]


def answered(messages, text="paid"):
    calls = messages[-1]["tool_calls"]
    return [*messages, *({"role": "tool", "tool_call_id": c["id"], "content": text} for c in calls)]


def fails(assertion, *args, **options):
    with pytest.raises(AssertionError) as failure:
        assertion(*args, **options)
    assert "Trace:" in str(failure.value)
    return str(failure.value)


def test_a_trace_gives_calls_text_usage_and_requests(trace):
    t = trace(STATUS, "It is paid.")
    paid = json.dumps({"order_id": "1", "status": "paid"})
    assert t.tool_calls == [replay.ToolCall("status", {"order_id": "1"}, paid, "call_0_0", 1)]
    assert (t.final_text, t.replies, len(t.steps)) == ("It is paid.", ["It is paid."], 2)
    assert (t.usage.input_tokens, t.usage.output_tokens) == (20, 10)
    assert [(r.method, r.body, r.status) for r in t.requests] == [("GET", b"", 200)]


def test_called_and_not_called(trace):
    t = trace(call("status", order_id="1", amount=0.1 + 0.2), "Paid.")
    t.assert_called("status", {"order_id": IsStr(), "amount": pytest.approx(0.3)}, times=1)
    t.assert_called("status", result="pa.d")
    t.assert_not_called("refund")
    t.assert_not_called("status", {"order_id": "2"})
    assert "<- differs in order_id" in fails(t.assert_called, "status", {"order_id": 1})
    assert "<- differs in other" in fails(t.assert_called, "status", {"other": None})
    assert "<- its result is" in fails(t.assert_called, "status", result="lost")
    assert "called 1 time, not 2" in fails(t.assert_called, "status", times=2)
    assert "Did you mean 'status'?" in fails(t.assert_called, "statsu")
    assert "must not be" in fails(t.assert_not_called, "status")
    fails(t.assert_no_tools)
    with pytest.warns(replay.ReplayWarning, match="Did you mean 'refund'"):
        t.assert_not_called("refnud")


def test_assert_order_checks_first_calls_and_their_results(trace):
    t = trace(STATUS, REFUND, STATUS, "Done.")
    t.assert_order("status", "refund", informed=True)
    assert "status was called before refund" in fails(t.assert_order, "refund", "status")
    assert "never called" in fails(t.assert_order, "status", "other")
    t = trace(STATUS + REFUND, "Done.")
    t.assert_order("status", "refund")
    assert "before it had the result" in fails(t.assert_order, "status", "refund", informed=True)


def test_assert_calls_checks_the_whole_list(trace):
    t = trace(STATUS, call("status", order_id="2"), REFUND, "Done.")
    t.assert_calls(["status", ("status", {"order_id": "2"}), "refund"])
    t.assert_calls(["refund", "status", ("status", {"order_id": "1"})], order="any")
    t.assert_calls(["status", "refund"], extra=True)
    fails(t.assert_calls, ["refund", "status"], extra=True)
    fails(t.assert_calls, ["status", "refund", "refund"], order="any")
    assert fails(t.assert_calls, ["status", "refund"]).splitlines()[2:6] == [
        "  expected   actual",
        '  status     status(order_id="1")',
        '             status(order_id="2")   <- not expected',
        '  refund     refund(order_id="1")',
    ]


def test_requested_and_within(trace, shop):
    t = trace(STATUS, "Paid.")
    t.assert_requested("get", f"{shop.url}/orders/1", times=1)
    t.assert_requested("GET", "/orders/{id}")
    t.assert_requested("POST", "/orders/*", times=0)
    fails(t.assert_requested, "GET", "/orders")
    fails(t.assert_requested, "GET", "https://shop.test/orders/1")
    t.assert_within(steps=2, tool_calls=1, tokens=30)
    for budget in ({"steps": 1}, {"tool_calls": 0}, {"tokens": 29}):
        assert "over its budget" in fails(t.assert_within, **budget)


def test_nothing_passes_on_an_empty_run(talk):
    t = talk.run.trace
    fails(t.assert_not_called, "status")
    fails(t.assert_no_tools)
    fails(t.assert_calls, [])
    fails(t.assert_within, steps=1)
    fails(t.assert_requested, "GET", "/", times=0)
    talk(user(), Reply({"choices": [{"message": {"content": "Hi"}}]}), tools=[])
    assert "No tool was offered" in fails(talk.run.trace.assert_no_tools)
    assert "no token usage" in fails(talk.run.trace.assert_within, tokens=100)
    assert "no claim to check" in fails(talk.run.trace.assert_grounded, "paid", by="status")


@pytest.mark.parametrize(
    "misuse",
    [
        lambda t: t.assert_within(),
        lambda t: t.assert_order(),
        lambda t: t.assert_order(["a", "b"]),
        lambda t: t.assert_calls([], extra=True),
        lambda t: t.assert_calls("status"),
        lambda t: t.only(),
    ],
)
def test_an_assertion_that_could_not_fail_is_an_error(misuse):
    with pytest.raises(replay.ReplayError):
        misuse(replay.Trace([]))


def test_a_claim_needs_a_result_in_its_own_conversation(talk):
    history = talk(answered(talk(user(), STATUS)), "It is paid.")
    talk.run.trace.assert_grounded("paid", by="status", result="paid")
    fails(talk.run.trace.assert_grounded, "paid", by="status", result="lost")
    fails(talk.run.trace.assert_grounded, "paid", by="refund")
    # Many applications keep only the text of earlier turns.
    talk([*user(), history[-1], *user("Sure?")], "Yes, paid.")
    talk.run.trace.assert_grounded("paid", by="status")
    talk(user(), "It is paid.")
    assert "step 4" in fails(talk.run.trace.assert_grounded, "paid", by="status")


def test_a_claim_made_before_the_result_is_not_grounded(talk):
    history = talk(user(), "It is paid.")
    talk(answered(talk([*history, *user("Check.")], STATUS)), "It is paid.")
    assert "step 1" in fails(talk.run.trace.assert_grounded, "paid", by="status")


def test_a_worked_example_is_context_and_grounds_nothing(talk):
    function = {"name": "status", "arguments": '{"order_id": "1"}'}
    asked = {"role": "assistant", "tool_calls": [{"id": "call_1_0", "function": function}]}
    history = [*answered([*user("Example"), asked]), *user()]
    talk(history, "It is paid.")
    assert talk.run.trace.tool_calls == []
    fails(talk.run.trace.assert_grounded, "paid", by="status")
    talk(history, STATUS)  # It happens to get the example's id.
    talk(history, "Hm.")
    assert [made.result for made in talk.run.trace.tool_calls] == [None]


def test_interleaved_conversations_with_equal_ids_keep_their_own_results(talk):
    one, two = talk(user("one"), STATUS), talk(user("two"), STATUS)
    talk(answered(one, "first"), "1")
    talk(answered(two, "second"), "2")
    assert [made.result for made in talk.run.trace.tool_calls] == ["first", "second"]


def test_results_are_found_when_the_history_is_trimmed_or_the_system_prompt_moves(talk):
    history = talk(answered(talk(user(), STATUS), "a"), REFUND, system="It is noon.")
    talk(answered(history, "b")[-2:], "Done.", system="It is later.")
    assert [made.result for made in talk.run.trace.tool_calls] == ["a", "b"]
    talk.run.trace.assert_grounded("Done", by="status")


def test_only_picks_one_agent_and_output_labels_them(talk):
    talk(answered(talk(user(), STATUS)), "Paid.")
    talk(user("Rate this."), "9/10", system="You are a judge.", tools=[])
    t = talk.run.trace
    assert (t.final_text, t.only(offering="status").final_text) == ("9/10", "Paid.")
    assert t.only(system="judge").tool_calls == []
    assert "[conversation 2: You are a judge.]" in str(t)
    assert "selected no model traffic" in fails(t.only(system="nobody").assert_no_tools)


def test_an_output_tool_is_an_answer(model):
    model.script = [call("answer", paid=True)]
    with replay.use("c.json", record="all", output_tools=["answer"]) as run:
        httpx.post(
            f"{model.base_url}/chat/completions", json={"messages": [], "tools": agent.TOOLS}
        )
    for t in (run.trace, replay.load("c.json").trace):
        assert (t.output, t.tool_calls, t.final_text) == ({"paid": True}, [], None)
        t.assert_no_tools()


def test_bad_arguments_are_kept_and_control_codes_are_spelled_out(talk):
    made = {"id": "1", "function": {"name": "status", "arguments": '{"order\x1b[2J'}}
    talk(user(), Reply({"choices": [{"message": {"tool_calls": [made]}}]}))
    assert talk.run.trace.tool_calls[0].args == '{"order\x1b[2J'
    assert r'not JSON: {"order\x1b[2J' in fails(talk.run.trace.assert_called, "status", {"a": 1})


def test_results_with_no_id_and_no_name_answer_the_calls_in_order(server):
    calls = [{"function": {"name": name, "arguments": {}}} for name in ("status", "policy")]
    turn = {"role": "assistant", "content": "", "tool_calls": calls}
    server.respond = lambda _: Reply(json.dumps({"message": turn, "done": True}).encode())
    results = [{"role": "tool", "content": text} for text in ("paid", "30 days")]

    with replay.use("c.json", record="all") as run:
        for messages in (user(), [*user(), turn, *results]):
            httpx.post(f"{server.url}/api/chat", json={"model": "m", "messages": messages})

    assert [made.result for made in run.trace.tool_calls[:2]] == ["paid", "30 days"]
