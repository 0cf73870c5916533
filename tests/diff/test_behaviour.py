"""Each kind of change, in the words that the diff has for it."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay._cassette.cassette import Cassette
from replay._interaction.messages import Interaction, Request, Response
from tests.support.scenes import JSON, User, compared, http, scene, tool, traffic
from tests.support.servers import call

STATUS, REFUND, POLICY = (call(name, id=1) for name in ("status", "refund", "policy"))
YES = User("Yes.")
PAY = http("POST", "/pay", {"amount": 45})


def behaviour(old, new, **settings):
    return [str(finding) for finding in compared(old, new, **settings).comparison.behaviour]


def causes(old, new, **settings):
    found = compared(old, new, **settings).comparison.causes
    return [[cause.title, *cause.shown(8)] for cause in found]


CHANGES = {
    "added": ([STATUS], [STATUS, REFUND], "refund(id=1) is now called"),
    "dropped": ([STATUS], [], "status(id=1) is no longer called"),
    "repeated": ([STATUS], [STATUS, STATUS], "status(id=1) is now called twice, not once"),
    "less often": ([STATUS] * 3, [STATUS], "status(id=1) is now called once, not 3 times"),
    "swapped": ([STATUS, REFUND], [REFUND, STATUS], "refund is now called before status"),
    "to the front": (
        [STATUS, POLICY, REFUND],
        [REFUND, STATUS, POLICY],
        "refund is now called before status",
    ),
    "swapped in a step": (
        [STATUS + REFUND],
        [REFUND + STATUS],
        "refund is now called before status, in the same step",
    ),
    "same tool swapped": (
        [STATUS, call("status", id=2)],
        [call("status", id=2), STATUS],
        "status(id=2) is now called before status(id=1)",
    ),
    "parallel": (
        [STATUS, REFUND],
        [STATUS + REFUND],
        "status and refund are now called in parallel",
    ),
    "serial": (
        [STATUS + REFUND],
        [STATUS, REFUND],
        "status and refund are no longer called in parallel",
    ),
    "before the user agrees": (
        ["Sure?", YES, REFUND],
        [REFUND, "Sure?", YES],
        "refund is now called in turn 1 (Where is order 1?), not in turn 2 (Yes.)",
    ),
    "without asking": (
        ["Sure?", YES, REFUND],
        [REFUND],
        "refund is now called in turn 1 (Where is order 1?), not in turn 2 (Yes.)",
    ),
    "argument": (
        [STATUS],
        [call("status", id="1")],
        'status is called with other arguments: id was 1, now "1"',
    ),
    "true is not 1": (
        [STATUS],
        [call("status", id=True)],
        "status is called with other arguments: id was 1, now true",
    ),
    "arguments come and go": (
        [STATUS],
        [call("status", all=None)],
        "status is called with other arguments: id is gone, was 1; all is new, null",
    ),
    "nested argument": (
        [call("order", lines=[{"n": 1}])],
        [call("order", lines=[{"n": 2}])],
        "order is called with other arguments: lines[0].n was 1, now 2",
    ),
    "arguments that are not JSON": (
        [STATUS],
        [[("status", "{id")]],
        'status is called with other arguments: was {"id": 1}, now "{id"',
    ),
    "write gained": ([], [PAY], "the write POST https://shop.test/pay is now sent"),
    "write lost": ([PAY], [], "the write POST https://shop.test/pay is no longer sent"),
    "write repeated": (
        [PAY],
        [PAY, PAY],
        "the write POST https://shop.test/pay is now sent twice, not once",
    ),
    "write changed": (
        [PAY],
        [http("POST", "/pay", {"amount": 450})],
        "the write POST https://shop.test/pay changed: body.amount was 45, now 450",
    ),
    "frozen function": (
        [],
        [Interaction(Request("CALL", "function:shop.pay", (), b"{}"), Response(200))],
        "the write shop.pay() is now sent",
    ),
    "one answer lost": (
        ["Hello.", YES],
        ["", YES],
        "the agent no longer gives an answer in turn 1 (Where is order 1?)",
    ),
}


@pytest.mark.parametrize(("old", "new", "words"), CHANGES.values(), ids=CHANGES)
def test_a_change_of_behaviour_is_one_line(old, new, words):
    old, new = scene(*old, "Done."), scene(*new, "Done.")
    assert behaviour(old, new) == [words]
    assert compared(new, old).behaviour_changed


def test_no_answer_at_all_is_behaviour():
    answered, silent = scene(STATUS, "Paid."), scene(STATUS, "")
    assert behaviour(answered, silent) == ["the agent no longer gives an answer"]
    assert behaviour(silent, answered) == ["the agent now gives an answer"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([call("pay", a=1, b=2.0)], [call("pay", b=2, a=1)]),
        ([http("GET", "/a")], [http("GET", "/b")]),
        ([PAY, http("POST", "/log")], [http("POST", "/log"), PAY]),
        ([], [replace(PAY, spare=True)]),
        ([STATUS, "Sure?", YES, REFUND], [STATUS, "Certain?", User("Do."), REFUND]),
        ([STATUS, REFUND], [STATUS, User("Go on."), REFUND]),
    ],
    ids=["spelling", "reads", "writes that race", "a spare", "other words", "a framework's nudge"],
)
def test_what_is_no_change_of_behaviour(old, new):
    assert compared(scene(*old, "Done."), scene(*new, "Finished.")).status == "wording"


def test_a_turn_put_in_front_moves_no_call():
    greeted = scene("Hello.", User("Where is order 1?"), STATUS, "Paid.", asks="Hi")
    assert behaviour(scene(STATUS, "Paid."), greeted) == []


def test_settings_say_what_counts():
    old, new = (
        scene(call("log", at=f"2026-01-0{n}"), http("POST", "/pay", {"key": n}), "Done.")
        for n in (1, 2)
    )
    assert len(behaviour(old, new)) == 2
    assert behaviour(old, new, ignore=["$.key"], ignore_text=[r"\d{4}-\d\d-\d\d"]) == []
    assert behaviour(scene("Done."), scene(PAY, "Done."), reads=["https://shop.test/pay"]) == []


def test_an_output_tools_arguments_are_the_answer_and_its_name_is_behaviour():
    tools = {"output_tools": ["approve", "reject"]}
    old = scene(call("approve", why="fair"))
    assert compared(old, scene(call("approve", why="just")), **tools).status == "wording"
    assert behaviour(old, scene(call("reject", why="fair")), **tools) == [
        "the answer is now given through reject, not through approve"
    ]
    assert behaviour(old, scene("Fine."), **tools) == [
        "the answer is now given as text, not through approve"
    ]


def test_conversations_that_race_are_no_change():
    one = traffic(STATUS, "Paid.", system="Clerk.")
    two = traffic(POLICY, "30 days.", system="Lawyer.")
    diff = compared(Cassette([*one, *two]), Cassette([two[0], one[0], two[1], one[1]]))
    assert (diff.comparison.behaviour, diff.comparison.causes) == ((), ())


def test_a_call_that_passes_to_another_conversation_is_a_change():
    old = Cassette([*traffic(REFUND, "Done.", asks="Mine"), *traffic("No.", asks="Theirs")])
    new = Cassette([*traffic("No.", asks="Mine"), *traffic(REFUND, "Done.", asks="Theirs")])
    assert behaviour(old, new) == ["refund is now called in turn 2 (Theirs), not in turn 1 (Mine)"]


def test_a_hosted_call_is_a_call():
    def responses(*output):
        request = Request(
            "POST", "https://llm.test/v1/responses", JSON, b'{"model":"m","input":"?"}'
        )
        body = json.dumps({"object": "response", "status": "completed", "output": output})
        return Cassette([Interaction(request, Response(200, JSON, body.encode()), lane="model")])

    (words,) = behaviour(responses(), responses({"type": "web_search_call", "id": "ws_1"}))
    assert words.startswith("the hosted tool web_search")


def test_a_model_in_an_unknown_format_is_not_vouched_for():
    def asked(reply):
        request = Request("POST", "https://llm.test/think", JSON, b'{"ask": "?"}')
        return Cassette([Interaction(request, Response(200, JSON, reply), lane="model")])

    assert compared(asked(b'"status"'), asked(b'"status"')).status == "same"
    assert behaviour(asked(b'"status"'), asked(b'"refund"')) == [
        "the model's traffic changed, in a format whose tool calls cannot be read"
    ]


def example(name):
    made = {"id": "x", **tool(name, arguments="{}")}
    return [
        {"role": "assistant", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "x", "content": "ok"},
    ]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ({"system": "A\nB\nC"}, {"system": "A\nb\nC"}, ["system prompt, line 2", "- B", "+ b"]),
        ({"system": "A"}, {"system": "A "}, ["system prompt, line 1", '- "A"', '+ "A "']),
        ({"model": "m"}, {"model": "n"}, ["model", "- m", "+ n"]),
        ({}, {"temperature": 0.5}, ["parameter temperature", "+ 0.5"]),
        ({"asks": "Hi"}, {"asks": "Hey"}, ["input", "- Hi", "+ Hey"]),
        ({"result": "paid"}, {"result": "due"}, ["result of status(id=1)", "- paid", "+ due"]),
        ({}, {"tools": [tool("a")]}, ["tool a is now offered"]),
        ({"tools": [tool("a")]}, {}, ["tool a is no longer offered"]),
        (
            {"tools": [tool("a"), tool("b")]},
            {"tools": [tool("b"), tool("a")]},
            ["the tools are offered in another order"],
        ),
        (
            {"tools": [tool("a", description="Old")]},
            {"tools": [tool("a", description="New")]},
            ["tool a, description", "- Old", "+ New"],
        ),
        (
            {"before": example("a")},
            {"before": example("b")},
            ["earlier messages", "- assistant: a()", "+ assistant: b()"],
        ),
    ],
)
def test_a_cause_is_given_once_however_many_steps_repeat_it(old, new, cause):
    assert causes(scene(STATUS, "Done.", **old), scene(STATUS, "Done.", **new)) == [cause]


CALLS = st.lists(st.sampled_from([*STATUS, *REFUND, *call("status", id=2)]), min_size=1, max_size=3)
TURNS = st.lists(st.lists(CALLS, max_size=3), min_size=2, max_size=2)


@given(TURNS, st.data())
def test_behaviour_changed_exactly_when_the_calls_differ(old, data):
    first, second = old
    steps = data.draw(st.permutations(first + second))
    at = data.draw(st.integers(0, len(steps)))
    new = data.draw(st.sampled_from([old, [steps[:at], steps[at:]]]) | TURNS)
    before, after = (scene(*one, "Sure?", YES, *two, "Done.") for one, two in (old, new))
    assert compared(before, after).behaviour_changed == (old != new)
