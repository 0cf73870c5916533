"""`from_turn` keeps the replies of earlier turns when the prompt is re-recorded."""

from pathlib import Path

import httpx
import pytest

import replay
from tests.support.servers import call


def talk(model, shop, system, questions=("one", "two", "three")):
    messages = [{"role": "system", "content": system}]
    answers = []
    for question in questions:
        messages.append({"role": "user", "content": question})
        while messages[-1]["role"] != "assistant":
            body = {"model": "m", "messages": messages}
            sent = httpx.post(model.base_url + "/chat/completions", json=body)
            messages.append(reply := sent.json()["choices"][0]["message"])
            for made in reply.get("tool_calls") or ():
                result = httpx.get(shop.url + "/orders/1").text
                messages.append({"role": "tool", "tool_call_id": made["id"], "content": result})
        answers.append(reply["content"])
    return answers


def script(request):
    messages = request["messages"]
    if messages[-1]["content"] == "one":
        return call("status", order_id="1")
    return f"{messages[0]['content']} {len(messages)}"


@pytest.fixture(autouse=True)
def recorded(scratch_folder, model, shop):
    model.script = script
    with replay.use("c.json", record="all"):
        assert talk(model, shop, "old") == ["old 4", "old 6", "old 8"]
    model.seen.clear()


@pytest.mark.parametrize("mode", ["changed", "model"])
def test_earlier_turns_are_kept_and_the_result_replays_strictly(model, shop, mode):
    for record in (mode, "none"):
        with replay.use("c.json", record=record, from_turn=3):
            assert talk(model, shop, "new") == ["old 4", "old 6", "new 8"]
    assert len(model.seen) == 1
    with pytest.raises(replay.Mismatch), replay.use("c.json", from_turn=3):
        talk(model, shop, "newer")


@pytest.mark.parametrize("mode", ["changed", "model"])
@pytest.mark.parametrize("place", ["prompt", "question", "tool result"])
@pytest.mark.parametrize("value", ["password=Fj0rd2291xQ", "a bound value"])
def test_a_kept_request_with_a_variable_gets_the_new_prompt(model, shop, mode, place, value):
    def run(record, system):
        questions = ["one", f"two {value}" if place == "question" else "two", "three"]
        with replay.use("c.json", record=record, from_turn=3) as opened:
            opened.bind(word="a bound value")
            return talk(
                model, shop, f"{system} {value}" if place == "prompt" else system, questions
            )

    if place == "tool result":
        shop.respond = lambda _: f"see {value}"
    run("all", "old")
    answers = run(mode, "new")
    assert [answer.split()[0] for answer in answers] == ["old", "old", "new"]
    assert value not in Path("c.json").read_text()
    assert run("none", "new") == answers
    with pytest.raises(replay.Mismatch):
        run("none", "old")


def test_a_changed_question_is_not_answered_with_an_old_reply(model, shop):
    with replay.use("c.json", record="changed", from_turn=3):
        assert talk(model, shop, "new", ["one", "2", "three"]) == ["old 4", "new 6", "new 8"]


def test_a_turn_that_the_cassette_does_not_reach_is_an_error():
    with pytest.raises(replay.ReplayError, match="from_turn is 5, but the cassette has only 3"):  # noqa: SIM117
        with replay.use("c.json", record="changed", from_turn=5):
            pass


def test_the_summary_says_what_was_kept(project):
    project.tests("""
        @pytest.mark.replay(from_turn=2)
        def test_a():
            reply()
    """)
    project.pytest("--replay-record=new").assert_outcomes(passed=1)
    project.write("prompt.txt", "You help.\nBe brief.")
    result = project.pytest("--replay-record=changed")
    result.stdout.fnmatch_lines(["*from_turn=2 kept 2 earlier model responses as recorded*"])
    project.pytest().assert_outcomes(passed=1)


def test_a_failure_in_one_turn_names_the_turn():
    trace = replay.load("c.json").trace
    with pytest.raises(AssertionError, match=r"^status was never called.* \(turn 3 of 3\)\n"):
        trace.turn(-1).assert_called("status")
