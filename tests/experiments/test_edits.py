"""Finding the edits between a recorded model request and a live one, and undoing each."""

import json
import random

import pytest

from replay._cassette.cassette import Cassette
from replay._experiments.edits import RecordedPrompts, Undoer
from replay._interaction.messages import Interaction, Request, Response
from replay._settings import Settings, validate_settings

CHAT = "http://127.0.0.1/v1/chat/completions"
QUESTION = {"role": "user", "content": "Where is order 1?"}
CALL = {"id": "c", "type": "function", "function": {"name": "status", "arguments": "{}"}}
LOOKUP = [
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "paid"},
]


def post(url, body):
    return Request("POST", url, (("content-type", "application/json"),), json.dumps(body).encode())


def chat(system="Be kind.", *messages, **fields):
    history = [{"role": "system", "content": system}, *(messages or [QUESTION])]
    return post(CHAT, {"model": "m", "messages": history, **fields})


def tool(name, description="Does it.", **properties):
    schema = {"type": "object", "properties": properties}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": schema},
    }


def run(recorded, live, undoes=lambda edit: True, **settings):
    """Return the edits of a run that makes the requests `live`, and the requests that are sent."""
    cassette = Cassette([Interaction(request, Response(200), lane="model") for request in recorded])
    edits = {}

    def note(edit):
        edits[edit] = None
        return undoes(edit)

    undoer = Undoer(RecordedPrompts(cassette, Settings(**validate_settings(settings, ""))), note)
    sent = [undoer.rewrite(request) or request for request in live]
    return list(edits), sent


def anthropic(system, description):
    blocks = [{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}]
    tools = [{"name": "status", "description": description, "input_schema": {"type": "object"}}]
    body = {"model": "m", "max_tokens": 9, "system": blocks, "tools": tools, "messages": [QUESTION]}
    request = post("http://127.0.0.1/v1/messages", body)
    return Request("POST", request.url, (("anthropic-version", "2023-06-01"),), request.body)


def responses(system, description):
    tools = [{"type": "function", "name": "status", "description": description}]
    body = {"model": "m", "instructions": system, "tools": tools, "input": [QUESTION]}
    return post("http://127.0.0.1/v1/responses", body)


def gemini(system, description, model="m"):
    body = {
        "contents": [{"role": "user", "parts": [{"text": "Where is order 1?"}]}],
        "systemInstruction": {"parts": [{"text": system}]},
        "tools": [{"functionDeclarations": [{"name": "status", "description": description}]}],
    }
    return post(f"http://127.0.0.1/v1beta/models/{model}:generateContent", body)


def bedrock(system, description, model="m"):
    body = {
        "messages": [{"role": "user", "content": [{"text": "Where is order 1?"}]}],
        "system": [{"text": system}],
        "toolConfig": {"tools": [{"toolSpec": {"name": "status", "description": description}}]},
    }
    return post(f"http://127.0.0.1/model/{model}/converse", body)


def openai_chat(system, description):
    return chat(system, tools=[tool("status", description)])


@pytest.mark.parametrize("build", [openai_chat, responses, anthropic, gemini, bedrock])
def test_each_line_and_each_description_is_undone_on_its_own(build):
    old = build("Be kind.\nCheck first.\nSign off.", "Looks it up.")
    new = build("Be brief.\nCheck first.\nNever guess.\nSign off.", "Is slow.")
    edits, [sent] = run([old], [new])
    assert sent.json() == old.json()
    assert {edit.title: (edit.removed, edit.added) for edit in edits} == {
        "system prompt, line 1": (("Be kind.",), ("Be brief.",)),
        "system prompt, line 3": ((), ("Never guess.",)),
        "tool status, description": (("Looks it up.",), ("Is slow.",)),
    }
    _, [sent] = run([old], [new], lambda edit: edit.added == ("Never guess.",))
    assert sent.json() == build("Be brief.\nCheck first.\nSign off.", "Is slow.").json()


@pytest.mark.parametrize(("build", "name"), [(gemini, "old-1"), (bedrock, "old-v1%3A0")])
def test_a_model_that_is_named_in_the_path_is_an_edit(build, name):
    old = build("Hi.", "Does it.", name)
    edits, [sent] = run([old], [build("Hi.", "Does it.", "new-2")])
    assert [edit.title for edit in edits] == ["model"]
    assert sent.url == old.url


def test_tools_schemas_the_model_and_parameters_are_edits():
    before = [tool("a", id={"type": "string"}), tool("gone"), tool("b")]
    after = [tool("b"), tool("new"), tool("a", id={"type": "integer"})]
    old = chat(tools=before, temperature=0, seed=1)
    new = chat(tools=after, temperature=1, top_p=0.5, model="n")
    edits, [sent] = run([old], [new])
    assert sent.json() == old.json()
    assert sorted(edit.title for edit in edits) == [
        "model",
        "order of the tools",
        "parameter seed",
        "parameter temperature",
        "parameter top_p",
        "tool a, parameters.properties.id",
        "tool gone",
        "tool new",
    ]


def test_a_worked_example_is_undone_at_every_step_and_the_conversation_is_not():
    example = {"role": "user", "content": "And order 2?"}
    answer = {"role": "assistant", "content": "Paid."}
    opening = [example, *LOOKUP, answer, QUESTION]
    recorded = [chat("Hi.", *opening), chat("Hi.", *opening, *LOOKUP)]
    live = [chat("Hi.", example, answer, QUESTION, *more) for more in ([], [answer, example])]
    edits, sent = run(recorded, live)
    assert len(edits) == 1
    assert sent[1].json() == chat("Hi.", *opening, answer, example).json()


def test_each_agent_is_compared_with_its_own_prompt():
    triage = "You route questions.\nBe kind."
    billing = "You handle refunds and invoices.\nAsk for the order."
    task = {"role": "user", "content": "What the first agent wrote this time."}
    live = [chat(triage), chat(triage), chat(billing + "\nNever refund.", task)]
    edits, sent = run([chat(triage), chat(billing)], live)
    assert [edit.added for edit in edits] == [("Never refund.",)]
    assert sent[2].json() == chat(billing, task).json()


def test_what_matching_ignores_is_no_edit_and_nor_is_streaming():
    old = chat("Today is 2024-01-01.\nBe kind.", user="u1")
    new = chat("Today is 2025-02-02.\nBe brief.", user="u2", stream=True)
    edits, [sent] = run([old], [new], ignore=["$.user"], ignore_text=[r"\d+-\d+-\d+"])
    assert len(edits) == 1
    assert sent.json() == chat("Today is 2025-02-02.\nBe kind.", user="u2", stream=True).json()


def test_an_undone_line_gets_this_runs_value_for_its_variable():
    old = chat("Work in __BOUND_tmp_path__ today.\nSave to __BOUND_tmp_path__ with care.")
    edits, [sent] = run([old], [chat("Work in /t/1 today.\nSave to /t/1 in haste.")])
    assert len(edits) == 1
    assert sent.json() == chat("Work in /t/1 today.\nSave to /t/1 with care.").json()


def test_a_new_line_that_differs_on_each_run_stays_one_edit():
    first, second = (run([chat("Hi.")], [chat(f"Hi.\nIt is {hour}.")])[0] for hour in (9, 10))
    assert first == second


@pytest.mark.parametrize("seed", range(20))
def test_undoing_every_edit_gives_the_old_prompt_and_none_todays(seed):
    chance = random.Random(seed)
    lines = ["", "", "Be kind.", "Be very kind.", "Check first.", "Never guess.", "- a", "- b"]
    old, new = (chat("\n".join(chance.choices(lines, k=chance.randrange(12)))) for _ in "ab")
    assert run([old], [new])[1][0].json() == old.json()
    assert run([old], [new], lambda edit: False)[1] == [new]
