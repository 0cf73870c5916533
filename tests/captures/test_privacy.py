"""Credentials and personal data stay out of a capture, which still replays."""

import json
import re

import pytest

import replay
from tests.support import agent
from tests.support.servers import call
from tests.support.stored_captures import STORE, captures

PERSONAL = {
    "email": "ann.lee@mail.test",
    "phone": "+44 20 7946 0958",
    "card": "4111 1111 1111 1111",
    "iban": "DE89 3704 0044 0532 0130 00",
}
EMAIL = PERSONAL["email"]
DETAILS = ", ".join(PERSONAL.values())
HARMLESS = "order 4821, 112-4567890-1234567, $1,045.00, 2026-01-31"


def everything():
    """The store's names and bytes, and each reply with its events joined."""
    files = [file for file in STORE.rglob("*") if file.is_file()]
    raw = [f"{file} {file.read_bytes().decode(errors='replace')}" for file in files]
    joined = [repr((c.trace.replies, c.trace.tool_calls)) for c in captures()]
    return "\n".join(raw + joined)


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def ask(request, model, server):
    """The details go from the user to the model, to a tool, to the world, and all the way back."""

    def script(request):
        last = request["messages"][-1]
        if last["role"] == "user":
            return call("status", order_id=re.search(r"\S+@[\w.]+", last["content"])[0])
        return f"Noted: {json.loads(last['content'])['details']}"

    model.script = script
    server.respond = lambda _: {"details": f"{DETAILS}; {HARMLESS}"}
    options = {"system": "Refer people to help@shop.test.", "stream": request.param}
    return lambda question: agent.reply(model.base_url, server.url, question, **options)


def test_stand_ins_are_the_same_in_every_lane_and_turn(ask):
    question = f"{DETAILS}; {HARMLESS}"
    for _ in range(2):
        worker = replay.Recorder(STORE)
        with worker.capture("one", input=question):
            assert ask(question) == f"Noted: {question}"
        worker.flush()

    assert [value for value in PERSONAL.values() if value in everything()] == []
    first, second = captures()
    told = first.origin.input
    assert told == second.origin.input and told.endswith(HARMLESS)
    stand_ins = told.partition(";")[0].split(", ")
    assert [first.origin.stand_ins[each] for each in stand_ins] == list(PERSONAL)
    for real, stand_in in list(zip(PERSONAL.values(), stand_ins, strict=True))[1:]:
        assert re.sub(r"\d", "0", real) == re.sub(r"\d", "0", stand_in)
    assert first.trace.final_text == f"Noted: {told}"
    first.trace.assert_called("status", {"order_id": stand_ins[0]})
    assert first.trace.requests[0].url.endswith(f"/orders/{stand_ins[0]}")


def test_a_redacted_capture_replays_strictly(recorder, ask, model, server):
    question = f"{DETAILS}; {HARMLESS}"
    with recorder.capture("one", input=question):
        ask(question)
    [capture], [file] = captures(recorder), STORE.glob("*.msgpack")
    model.stop()
    server.stop()

    told = capture.origin.input
    with replay.use(file):
        assert ask(told) == f"Noted: {told}"
    with pytest.raises(replay.Mismatch), replay.use(file):
        ask(told.replace("4821", "4822"))


def test_another_conversation_gets_other_stand_ins(recorder):
    for id in "ab":
        with recorder.capture(id, input=EMAIL):
            pass
    assert len({EMAIL, *(capture.origin.input for capture in captures(recorder))}) == 3


def test_the_id_tags_and_exception_are_redacted_too(recorder, get):
    key = "sk-proj-" + "aB3dE5gH7j" * 4
    tags = {"user": EMAIL, "api_key": "hunter2hunter2", PERSONAL["phone"]: "caller"}
    block = recorder.capture(EMAIL, input={EMAIL: key}, tags=tags)
    with pytest.raises(ValueError), block:
        get("/", headers={"Authorization": "Bearer opaque-0123456789-token", "From": EMAIL})
        raise ValueError(f"{EMAIL} was refused with opaque-0123456789-token")

    assert captures(recorder)[0].origin.exception.startswith("ValueError: ")
    hidden = [EMAIL, PERSONAL["phone"], key, "hunter2", "opaque-0123456789"]
    assert [value for value in hidden if value in everything()] == []


def test_the_users_own_rules(model, shop):
    recorder = replay.Recorder(
        STORE,
        personal=[r"CUST-\d+", lambda text: re.findall("Ann Lee", text)],
        redact=["pin"],
        redact_text=[re.compile(r"door code \w+")],
    )
    model.script = ["Hello Ann Lee, or CUST-204817."]
    question = "I am Ann Lee, CUST-204817, door code q7x."
    with recorder.capture("one", input={"text": question, "pin": "zq91x"}):
        agent.reply(model.base_url, shop.url, question, stream=True)

    [capture] = captures(recorder)
    assert [text for text in ("Ann Lee", "204817", "q7x", "zq91x") if text in everything()] == []
    name, number = re.fullmatch(
        r"Hello (\w+ \w+), or (\w+-\d{6})\.", capture.trace.final_text
    ).groups()
    assert capture.origin.input["text"].startswith(f"I am {name}, {number}, ")


@pytest.mark.parametrize("argument", ["personal", "redact_text"])
def test_a_pattern_that_matches_jsons_own_words_loses_no_capture(argument):
    recorder = replay.Recorder(STORE, **{argument: [r"\b[a-z]{4}\b"]})
    with recorder.capture("one", input=True):
        pass
    [capture] = captures(recorder)
    assert (capture.origin.input, capture.origin.exception) == (True, None)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_given_values_and_named_fields_stay_out_of_a_capture_that_replays(
    recorder, model, server, stream
):
    answer = "Will, it goes to Ngozi Okafor at 4 Privet Drive. Will that do?"
    model.script = [call("status", order_id="1"), answer]
    server.respond = lambda _: {"recipient": {"name": "Ngozi Okafor"}, "item": {"name": "Kettle"}}

    def ask(question):
        return agent.reply(model.base_url, server.url, question, stream=stream)

    question = "I am Will Harker of 4 Privet Drive. Will you find my order?"
    personal = {"name": "Will Harker", "address": "4 Privet Drive, Whinging", "title": None}
    with recorder.capture("one", input=question, personal=personal):
        assert ask(question) == answer
    [capture], [file] = captures(recorder), STORE.glob("*.msgpack")

    assert not re.search("Harker|Privet|Ngozi|Okafor|Will,", everything())
    assert "Kettle" in everything()
    told = capture.origin.input
    first, street = re.fullmatch(
        r"I am (\w+) \w+ of (.+)\. Will you find my order\?", told
    ).groups()
    model.stop()
    server.stop()
    with replay.use(file):
        assert re.fullmatch(rf"{first}, it goes to \w+ \w+ at {street}\. Will that do\?", ask(told))


def test_a_later_turn_loses_the_name_that_an_earlier_one_found(recorder):
    for input in ({"first_name": "Ngozi"}, "Thanks, Ngozi"):
        with recorder.capture("one", input=input):
            pass
    first, second = (capture.origin.input for capture in captures(recorder))
    assert second == f"Thanks, {first['first_name']}" != "Thanks, Ngozi"


def test_a_personal_value_that_cannot_be_read_costs_the_capture_and_not_the_request(
    recorder, caplog
):
    with recorder.capture("one", personal={"address": object()}):
        pass
    assert (captures(recorder), recorder.stats.failed) == ([], 1)
    assert "`personal` holds a builtins.object" in caplog.text
