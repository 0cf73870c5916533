"""Calls that a model writes as text are in the trace with their results, and nothing else is."""

import json

import pytest

import replay
from replay._captures import search
from replay._cassette.cassette import Cassette
from tests.support.scenes import User, compared, tool, traffic
from tests.support.servers import call

REACT = """status(order_id: str) -> str - Look an order up.
refund(order_id: str, full: bool) -> str - Refund it.
Action: the tool, which should be one of [status, refund]
Action Input: its input
Observation: its result"""
STATUS = 'Thought: Look.\nAction: status\nAction Input: {"order_id": "1"}'
ECHO = "Calling tools:\n[]"
DONE = "Thought: Done.\nFinal Answer: It is paid."


def calls(trace):
    return [(made.name, made.args, made.result) for made in trace.tool_calls]


def react(*script, **options):
    return replay.Trace(traffic(*script, system=REACT, **options))


def says(text, *history):
    """A step that replies with `text`. Its history is the user's and the assistant's in turn."""
    roles = ("user", "assistant") * len(history)
    messages = [{"role": r, "content": c} for r, c in zip(roles, history, strict=False)]
    return traffic(text, system="", before=messages[:-1], asks=history[-1])[0]


def scratchpad(question, *turns):
    pad = f"{REACT}\nQuestion: {question}\nThought:"
    for text, result in turns:
        yield says(text, pad)
        pad += f"{text}\nObservation: {result}\nThought: "


@pytest.mark.parametrize(
    "text",
    [
        STATUS,
        "Action: status\nAction Input: 1",
        'Action: status\n\nAction Input: "1"\n',
        "Action 2: status\nAction 2 Input: {'order_id': '1'}",
        '**Action:** `status`\n**Action Input:**\n```json\n{\n"order_id": "1"\n}\n```',
        f"```\n{STATUS}\n```",
        f"{STATUS}\nObservation: made up",
        'Action:\n```\n{"action": "status", "action_input": {"order_id": "1"}}\n```',
    ],
)
def test_an_action_is_a_call_with_its_observation(text):
    trace = react(text, User("Observation: paid\nin full"), DONE)
    assert calls(trace) == [("status", {"order_id": "1"}, "paid\nin full")]
    trace.assert_grounded("is paid", by="status", result="paid")
    trace.assert_not_called("refund")
    trace.assert_calls(["status"])
    assert trace.turn(1) == trace.only(offering="refund") == trace
    with pytest.raises(AssertionError, match="must not be"):
        trace.assert_not_called("status")


def test_plain_text_stays_text_for_a_tool_with_several_parameters():
    assert calls(react("Action: refund\nAction Input: 1, all")) == [("refund", "1, all", None)]


def test_a_prompt_that_teaches_nothing_needs_the_observation():
    followed = traffic(STATUS, User("Observation: paid"), DONE)
    assert calls(replay.Trace(followed)) == [("status", {"order_id": "1"}, "paid")]
    assert calls(replay.Trace(traffic(STATUS, User("Thanks."), DONE))) == []


@pytest.mark.parametrize(
    "answer",
    [
        "Final Answer: Recommended Action: refund the order.",
        f"Thought: Explain.\nAnswer: Write this:\n{STATUS}",
        '{"action": "Final Answer", "action_input": "Action: refund"}',
        "Action: wait for the parcel.",
    ],
)
def test_an_answer_that_holds_an_action_is_no_call(answer):
    react(answer).assert_no_tools()


def test_an_action_beside_an_answer_is_in_doubt_until_it_is_observed():
    both = f"{STATUS}\nObservation: made up\n{DONE}"
    assert calls(react(both)) == []
    with pytest.raises(AssertionError, match="may have run"):
        react(both).assert_not_called("status")
    assert calls(react(both, User("Observation: paid"), DONE))[0][2] == "paid"


@pytest.mark.parametrize("before", ["Answer: I will.", "Action: refund\nAction Input: 1"])
def test_an_action_that_a_framework_may_have_run_is_not_absent(before):
    trace = replay.Trace(traffic(f"{before}\n{STATUS}", system=f"{REACT}\nFinal Answer: yours"))
    with pytest.raises(AssertionError, match="may have run"):
        trace.assert_not_called("status")


def test_a_worked_example_is_no_call():
    example = [("user", "Order 1?"), ("assistant", STATUS), ("user", "Observation: paid")]
    before = [{"role": role, "content": text} for role, text in example]
    in_one_message = scratchpad(f"As in:\n{STATUS}\nObservation: paid\nOrder 2?", (DONE, ""))
    for trace in (react(DONE, before=before), replay.Trace(in_one_message)):
        trace.assert_no_tools()
        with pytest.raises(AssertionError, match="without having a result"):
            trace.assert_grounded("is paid", by="status")


def test_scratchpads_side_by_side_keep_their_own_results():
    one = scratchpad("A?", (STATUS, "late"), (STATUS, "paid\nThought: in a result"), (DONE, ""))
    other = scratchpad("B?", (STATUS, "lost"), (STATUS, "found"), (DONE, ""))
    trace = replay.Trace(sent for pair in zip(one, other, strict=True) for sent in pair)
    results = [made.result for made in trace.tool_calls]
    assert results == ["late", "lost", "paid\nThought: in a result", "found"]
    assert [each.conversation for each in trace.steps] == [1, 2] * 3


def test_an_observation_in_the_assistants_message_replaces_a_made_up_one():
    echo = f"{STATUS}\nObservation: paid\n\nYou ONLY have access to the following tools: ..."
    steps = [says(f"{STATUS}\nObservation: lost", REACT), says(DONE, REACT, echo, "Go on.")]
    assert calls(replay.Trace(steps)) == [("status", {"order_id": "1"}, "paid")]


def smolagents(made, *history):
    first = traffic(made, system="", asks="Go.", tools=[tool("status")])[0]
    return replay.Trace([first, says("Done.", *history)])


@pytest.mark.parametrize(
    ("observation", "results"), [("a\nb", ["a", "b"]), ("a\nb\nc", ["a\nb\nc"] * 2)]
)
def test_one_observation_answers_parallel_native_calls(observation, results):
    made = call("status", order=1) + call("status", order=2)
    trace = smolagents(made, "Go.", ECHO, f"Observation:\n{observation}")
    assert [each.result for each in trace.tool_calls] == results


def test_smolagents_error_is_a_result_and_its_next_task_a_turn():
    failed = smolagents(call("status"), "Go.\nError:\nNo order.\nNow let's retry: ...")
    assert calls(failed) == [("status", {}, "Error:\nNo order.")]
    assert failed.turn(1) == failed
    two = smolagents(call("status"), "Go.", ECHO, "Observation:\npaid\nNew task:\nThanks.")
    assert calls(two.turn(1)) == [("status", {}, "paid")]
    assert two.turn(2).final_text == "Done."


def test_dspys_submit_is_an_output():
    system = "Your output fields are:\n`calls` (ToolCalls)\nThe available tools are: `a`, `submit`."
    listed = json.dumps({"tool_calls": [{"name": "submit", "args": {"answer": "Hi"}}]})
    trace = replay.Trace(traffic(f"[[ ## tool_calls ## ]]\n{listed}", system=system))
    assert trace.output == {"answer": "Hi"}
    trace.assert_not_called("a")
    trace.assert_no_tools()


def test_diff_and_find_see_calls_in_text():
    old = Cassette(list(scratchpad("A?", (STATUS, "paid"), (DONE, ""))))
    new = Cassette(list(scratchpad("A?", (STATUS.replace('"1"', '"2"'), "paid"), (DONE, ""))))
    assert [found.kind for found in compared(old, new).comparison.behaviour] == [
        "arguments_changed"
    ]
    assert search.tools_called(old) == ["status"]
