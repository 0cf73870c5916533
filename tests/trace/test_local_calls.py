"""A call of `replay.tool` is a tool call of the step that led to it, and is counted once."""

import json
from dataclasses import replace

import pytest

import replay
from replay._captures import search
from replay._interaction.messages import Interaction, Request, Response
from replay._trace.trace import summary
from tests.support import commands
from tests.support.scenes import JSON, User, compared, http, scene, tool, traffic
from tests.support.servers import call

CODE = "<code>\nprint(status(1))\nif late:\n    refund(1)\n</code>"


def ran(name, result="ok", status=200, branch=(), **args):
    request = Request.for_tool(name, json.dumps(args).encode())
    return Interaction(request, Response(status, JSON, json.dumps(result).encode()), branch=branch)


def trace(*script, **options):
    return replay.Trace(traffic(*script, **options))


def calls(found):
    return [(made.name, made.step) for made in found.tool_calls]


def test_a_code_agents_calls_stand_with_their_results_and_requests():
    made = [ran("status", {"is": "late"}, order=1), http("GET", "/1")]
    made += [ran("refund", "sent back", order=1), http("POST", "/1")]
    found = trace(CODE, *made, User("Observation: {'is': 'late'}"), "It is late, and refunded.")
    assert found.tool_calls[0] == replay.ToolCall("status", {"order": 1}, '{"is": "late"}', None, 1)
    assert [request.method for request in found.requests] == ["GET", "POST"]
    assert summary(found)[2:6] == [
        "call: status(order=1)",
        "  GET https://shop.test/1 -> 200",
        "call: refund(order=1)",
        "  POST https://shop.test/1 -> 200",
    ]
    found.assert_calls(["status", "refund"])
    found.assert_grounded("late,", by="status")
    with pytest.raises(AssertionError, match="without having a result of refund"):
        found.assert_grounded("refunded", by="refund")  # The code did not print it.
    with pytest.raises(AssertionError, match="before it had the result"):
        found.assert_order("status", "refund", informed=True)


@pytest.mark.parametrize(
    "running",
    [
        [ran("refund", order=1)],
        [ran("refund", "Error", 500, order=1), ran("refund", order=1)],
        [ran("forward", order=1.0, full=True)],
        [ran("_run", params={"order": "1"})],
    ],
)
def test_a_native_call_is_counted_once_under_any_name(running):
    found = trace(call("refund", order="1"), *running, "Done.", tools=[tool("refund")])
    assert calls(found) == [("refund", 1)]
    assert found.requests == []
    with pytest.raises(AssertionError, match="must not be"):
        found.assert_not_called(running[0].request.function_name)


@pytest.mark.parametrize(
    "more", [ran("charge", "paid out", order=1), ran("charge", order=2), ran("status", order=1)]
)
def test_a_tool_that_a_native_tool_calls_is_a_call_of_its_own(more):
    found = trace(call("refund", order=1), more, "Done.", tools=[tool("refund"), tool("status")])
    assert calls(found) == [("refund", 1), (more.request.function_name, 1)]


def test_a_tool_that_runs_twice_for_one_call_is_there_twice():
    assert len(trace(call("refund"), ran("refund"), ran("refund"), "Done.").tool_calls) == 2


def test_a_call_in_text_is_counted_once_and_gets_the_functions_arguments():
    action = "Action: refund\nAction Input: 1"
    found = trace(action, ran("refund", order="1"), User("Observation: ok"), "Done.")
    assert found.tool_calls == [replay.ToolCall("refund", {"order": "1"}, "ok", None, 1)]


def test_a_call_goes_to_the_step_in_its_own_arm_and_not_to_a_finished_sub_agent():
    def in_arm(arm):
        first = traffic(CODE, system=f"Agent {arm}.")[0]
        return replace(first, branch=((1, arm),))

    parallel = replay.Trace([in_arm(1), in_arm(2), ran("status", branch=((1, 1),))])
    assert calls(parallel) == [("status", 1)]
    assert parallel.only(system="Agent 2").tool_calls == []
    helper = traffic("It is late.", system="Help.")
    nested = trace(CODE, *helper, ran("refund"), User("Observation: ok"), "Done.")
    assert calls(nested) == [("refund", 1)]


def test_parallel_calls_have_one_order_whichever_came_first():
    both = [ran("status", order=arm, branch=((1, arm),)) for arm in (1, 2)]
    assert trace(CODE, *both) == trace(CODE, *reversed(both))


def test_a_call_needs_no_step():
    alone = replay.Trace([ran("refund", order=1)])
    assert (calls(alone), alone.steps, alone.requests) == ([("refund", 0)], [], [])
    alone.assert_called("refund", {"order": 1}, result="ok", times=1)
    for absence in (alone.assert_no_tools, lambda: alone.assert_within(tool_calls=0)):
        with pytest.raises(AssertionError, match=r"refund\(order=1\) -> ok"):
            absence()
    with pytest.raises(AssertionError, match="no model traffic"):
        alone.assert_within(tokens=10)
    first = trace(ran("status", "late"), "It is late.", asks="It is late. Say so.")
    assert (calls(first), len(first.steps)) == ([("status", 0)], 1)
    first.assert_grounded("late", by="status")


def test_a_call_between_turns_is_absent_from_neither():
    found = trace("Want a refund?", ran("refund", "sent"), User("Yes. It was sent."), "Done.")
    assert (calls(found.turn(1)), calls(found.turn(2))) == ([], [("refund", 1)])
    for number in (1, 2):
        with pytest.raises(AssertionError, match="refund"):
            found.turn(number).assert_not_called("refund")


@pytest.mark.parametrize("is_declared", [True, False], ids=["declared", "only in another test"])
def test_a_declared_tool_is_offered_and_code_that_names_it_did_not_run_it(is_declared):
    found = trace(CODE.replace("refund", "repay"), ran("status"), User("Observation: ok"), "Done.")
    if is_declared:
        replay.tool(lambda: None, name="repay")
        found.assert_not_called("repay")
    else:
        with pytest.raises(AssertionError, match=r"(?s)may have run.*@replay\.tool"):
            found.assert_not_called("repay")


@pytest.mark.parametrize("before", [[], [CODE], ["Hello."]])
def test_diff_show_and_find_have_the_call_and_no_write(before):
    old = scene(*before, ran("status", order=1), User("Observation: ok"), "Done.")
    new = scene(*before, ran("refund", order=1), User("Observation: ok"), "Done.")
    assert list(map(str, compared(old, new).comparison.behaviour)) == [
        "status(order=1) is no longer called",
        "refund(order=1) is now called",
    ]
    assert search.tools_called(new) == ["refund"]
    shown = commands.run("show", commands.put("case.json", new)).output
    assert "refund(order=1)" in shown
    assert "1 tool call, 0 requests to the world" in shown
    assert "not shown" not in shown
