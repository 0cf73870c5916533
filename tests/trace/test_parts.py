"""The parts of a run: its user turns, its agents, and whose each request is."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from threading import Barrier

import anyio.to_thread
import httpx
import pytest

import replay
from replay._interaction.messages import Interaction, Request, Response
from replay._trace.turns import turns_of_model_requests
from tests.support import commands
from tests.support.scenes import JSON, User, http, scene, tool, traffic
from tests.support.servers import Model, call

STATUS = call("status", order="41")
REFUND = call("refund", order="42")
GET = http("GET", "/orders/41")
POST = http("POST", "/orders/42/refund")
TASK = "Find the return policy"
DELEGATE = call("ask_expert", task=TASK)
TOOLS = [tool("status"), tool("refund")]


def paths(trace):
    return [request.url.removeprefix("https://shop.test") for request in trace.requests]


def expert(*script, asks=TASK, system="Expert."):
    script = script or (call("policy"), http("GET", "/policy"), "It is 14 days.")
    return traffic(*script, system=system, asks=asks, result="14 days")


def in_arm(arm, interactions):
    return [replace(sent, branch=((1, arm),)) for sent in interactions]


def interleaved(*agents):
    return list(chain.from_iterable(zip(*agents, strict=True)))


def test_a_turn_has_its_own_calls_requests_and_answer():
    t = scene(STATUS, GET, "Paid.", User("Refund 42."), REFUND, POST, "Done.", tools=TOOLS).trace
    assert (t.turn(1).final_text, paths(t.turn(1))) == ("Paid.", ["/orders/41"])
    assert t.turn(-1) == t.turn(2) != t.turn(-2)
    t.turn(1).assert_not_called("refund")
    t.turn(1).assert_requested("POST", "*", times=0)
    t.turn(2).assert_calls(["refund"])
    t.turn(2).assert_order("refund")
    t.turn(2).assert_grounded("Done", by="status")  # An earlier turn's result still counts.
    assert "Paid." not in str(t.turn(2))


@pytest.mark.parametrize("n", [0, 3, -3, "1", 1.0, True, None])
def test_a_turn_that_does_not_exist_is_an_error(n):
    with pytest.raises(replay.ReplayError, match=r"(?i)turn"):
        scene("Hi.", User("Bye."), "Bye.").trace.turn(n)
    with pytest.raises(replay.ReplayError, match="0 user turns"):
        replay.Trace([GET]).turn(1)


SECOND = "Please refund order 42."
CHAT = traffic("Hello there, Ann.", User(SECOND), "Done.")
FAILED = replace(CHAT[1], response=Response(429))
EMBEDDING = Interaction(
    Request("POST", "https://llm.test/v1/embeddings", JSON, b'{"model": "m", "input": "x"}'),
    Response(200),
    lane="model",
)


def other(system, asks):
    return traffic("Fine.", system=system, asks=asks)


@pytest.mark.parametrize(
    ("interactions", "turns"),
    [
        (traffic(DELEGATE, *expert(), "14 days.", User("So?"), "So."), [1, 1, 1, 1, 1, 2]),
        (traffic(DELEGATE, *expert("A", User("More"), "B"), "So."), [1, 1, 1, 1]),
        (traffic(DELEGATE, *expert("A", system="Be kind."), "So."), [1, 1, 1]),
        (
            [*traffic("One."), *traffic("Two.", asks="And?"), *traffic("Two.", asks="And?")],
            [1, 2, 3],
        ),
        ([*traffic(STATUS, GET), *traffic(STATUS, GET, asks="And?")], [1, 1, 2, 2]),
        ([CHAT[0], FAILED, CHAT[1]], [1, 2, 2]),
        (
            [CHAT[0], *other("Judge.", "Rate it."), CHAT[1], *other("Judge.", "Rate it.")],
            [1, 1, 2, 2],
        ),
        ([*other("Guard.", "Hm"), CHAT[0], *other("Guard.", SECOND), CHAT[1]], [1, 1, 2, 2]),
        ([*traffic("Plan."), *other("Worker.", "One"), *other("Worker.", "Two")], [1, 1, 1]),
        (traffic("Action: x", User("Observation: 4"), "Four."), [1, 1]),
        (traffic("{", User("Validation feedback:\nBad JSON."), "{}"), [1, 1]),
        (traffic(STATUS, User("Here is the image."), "Seen."), [1, 1]),
        ([CHAT[0], http("POST", "/log"), EMBEDDING, http("POST", "/q"), CHAT[1]], [1, 1, 2, 2, 2]),
        ([CHAT[0], http("POST", "/search", {"q": SECOND}), CHAT[1]], [1, 2, 2]),
        (
            [CHAT[0], GET, http("POST", "/log", {"said": "Hello there, Ann."}), CHAT[1]],
            [1, 1, 1, 2],
        ),
        ([CHAT[0], replace(traffic("Me.", asks=SECOND)[0], aside=True), CHAT[1]], [1, 1, 2]),
    ],
)
def test_only_the_users_words_open_a_turn(interactions, turns):
    assert turns_of_model_requests(interactions, ()) == turns


def test_a_request_between_two_turns_is_absent_from_neither():
    t = replay.Trace([CHAT[0], POST, CHAT[1]])
    assert (paths(t.turn(1)), paths(t.turn(2))) == (["/orders/42/refund"], [])
    for n in (1, 2):
        with pytest.raises(AssertionError):
            t.turn(n).assert_requested("POST", "/orders/*", times=0)


def test_unread_traffic_counts_against_each_part_that_it_may_belong_to():
    asked = {"model": "m", "messages": [{"role": "user", "content": "Go"}]}
    script = (http("POST", "/llm", asked), User("Two"), "2", User("Three"), "3")
    t = scene("1", *script, *other("Judge.", "Rate it."), tools=TOOLS).trace
    for part in (t.turn(1), t.turn(2), t.only(system="kind")):
        with pytest.raises(AssertionError, match="could not be read"):
            part.assert_no_tools()
    t.turn(3).assert_no_tools()


def test_a_sub_agents_request_is_not_its_supervisors():
    t = scene(STATUS, GET, DELEGATE, *expert(), http("POST", "/audit"), "So.").trace
    assert paths(t.only(system="kind")) == ["/orders/41", "/audit"]
    assert paths(t.only(system="Expert")) == ["/policy"]
    t.only(system="Expert").assert_requested("POST", "*", times=0)
    t.only(system="kind").assert_requested("GET", "/policy", times=0)
    with pytest.raises(AssertionError, match="selected no model traffic"):
        t.only(system="nobody").assert_requested("POST", "*", times=0)


def test_a_request_that_cannot_be_told_is_absent_for_no_agent_and_proves_nothing():
    one = traffic(call("a"), http("GET", "/x"), "1", system="One.", asks="First")
    two = traffic(call("b"), http("POST", "/y"), "2", system="Two.", asks="Second")
    t = replay.Trace([http("PUT", "/setup"), *interleaved(one, two)])
    assert "POST https://shop.test/y -> 200 (by one of several agents)" in str(t)
    for part in (t.only(system="One"), t.only(system="Two")):
        assert paths(part) == ["/x", "/y"]
        for method, times in (("POST", 0), ("PUT", 0), ("POST", None), ("POST", 1)):
            with pytest.raises(AssertionError, match="perhaps by this agent"):
                part.assert_requested(method, "*", times=times)
    t = replay.Trace(interleaved(in_arm(1, one), in_arm(2, two)))
    assert paths(t.only(system="One")) == ["/x"]
    t.only(system="One").assert_requested("POST", "*", times=0)


def test_a_request_is_printed_under_its_own_call():
    assert str(scene(STATUS + REFUND, POST, GET, "Done.").trace).splitlines()[2:6] == [
        '  parallel call: status(order="41") -> ok',
        "    GET https://shop.test/orders/41 -> 200",
        '  parallel call: refund(order="42") -> ok',
        "    POST https://shop.test/orders/42/refund -> 200",
    ]


def test_agents_in_threads_keep_their_requests_in_the_run_the_file_and_the_report(server):
    together = Barrier(2)

    def script(request):
        return "Done." if len(request["messages"]) > 2 else call("work")

    def agent(name):
        messages = [{"role": "system", "content": name}, {"role": "user", "content": "Go"}]
        url = f"{model.base_url}/chat/completions"
        asked = client.post(url, json={"messages": messages}).json()["choices"][0]["message"]
        together.wait(30)
        client.get(f"{server.url}/{name}")
        together.wait(30)
        result = {"role": "tool", "tool_call_id": asked["tool_calls"][0]["id"], "content": name}
        client.post(url, json={"messages": [*messages, asked, result]})

    server.respond = lambda _: {}
    with (
        Model(script) as model,
        httpx.Client(trust_env=False) as client,
        replay.use("c.json", record="all") as run,
        ThreadPoolExecutor(2) as pool,
    ):
        list(pool.map(agent, ["left", "right"]))

    for name in ("left", "right"):
        for t in (run.trace, replay.load("c.json").trace):
            assert [r.url for r in t.only(system=name).requests] == [f"{server.url}/{name}"]
    events = json.loads(commands.run("show", "c.json", "--json").stdout)["timeline"]
    order = [
        e.get("text") or e["url"].rpartition("/")[2]
        for e in events
        if e["kind"] in ("system", "request")
    ]
    assert order in (["left", "left", "right", "right"], ["right", "right", "left", "left"])


def test_tools_in_anyios_threads_keep_the_branch_of_their_task(server):
    async def both():
        await asyncio.gather(*(anyio.to_thread.run_sync(client.get, server.url) for _ in "ab"))

    with httpx.Client(trust_env=False) as client, replay.use("c.json", record="all") as run:
        asyncio.run(both())

    one, two = (request.interaction for request in run.trace.requests)
    assert one.ran_beside(two)


def test_a_claim_can_rest_on_a_sub_agents_tool_at_any_depth():
    middle = traffic(
        DELEGATE,
        *expert(),
        "Two weeks.",
        system="Lead.",
        asks="Look into it",
        result="It is 14 days.",
    )
    asked = call("ask_lead", task="Look into it")
    t = scene(asked, *middle, "You have 14 days.", result='{"answer": "Two weeks."}').trace
    for part in (t, t.only(system="kind"), t.turn(1)):
        part.assert_grounded("14 days", by="policy", result="14")
    with pytest.raises(AssertionError, match="without having a result"):
        t.assert_grounded("14 days", by="policy", result="30")


@pytest.mark.parametrize(
    "interactions",
    [
        traffic(DELEGATE, *expert(), "You have 14 days.", result="The expert failed."),
        traffic(DELEGATE, *expert("It is 14 days."), "You have 14 days.", result="It is 14 days."),
        traffic(
            "You have 14 days.", User("Sure?"), DELEGATE, *expert(), "Yes.", result="It is 14 days."
        ),
        [*expert(), *traffic(STATUS, "You have 14 days.", result="It is 14 days.")],
        interleaved(
            in_arm(1, traffic(STATUS, GET, GET, "You have 14 days.", result="It is 14 days.")),
            in_arm(2, [GET, *expert()]),
        ),
    ],
)
def test_a_sub_agents_tool_grounds_nothing_that_it_did_not_reach(interactions):
    with pytest.raises(AssertionError, match="without having a result"):
        replay.Trace(interactions).only(system="kind").assert_grounded("14 days", by="policy")


def test_a_sub_agent_may_repeat_what_its_supervisor_found():
    task = "Say that it is 14 days"
    writer = expert("You have 14 days.", asks=task)
    t = scene(call("policy"), call("write", task=task), *writer, "Sent.").trace
    t.assert_grounded("14 days", by="policy")
