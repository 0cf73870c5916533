"""Variables across whole workflows: captures with names, re-recording, and the diff."""

import json
from pathlib import Path

import httpx
import pytest

import replay
from tests.support.commands import run
from tests.support.stored_captures import STORE, captures

http = httpx.Client(trust_env=False)
CUSTOMER = {"first_name": "Ingeborg", "last_name": "Quistgaard", "street": "14 Tollbodgata"}


def ask(model, *texts):
    body = {"model": "m", "messages": [{"role": "user", "content": text} for text in texts]}
    reply = http.post(f"{model.base_url}/chat/completions", json=body).json()
    return reply["choices"][0]["message"]["content"]


def capture(action, personal=None, **options):
    recorder = replay.Recorder(STORE, **options)
    with recorder.capture("c", personal=personal):
        action()
    assert captures(recorder)
    return next(STORE.glob("*.msgpack"))


def test_a_name_from_the_backend_must_come_back_as_it_was_given(server):
    server.respond = lambda seen: CUSTOMER

    def agent(to=None):
        customer = http.get(f"{server.url}/customer").json()
        label = f"{to or customer['first_name']} {customer['last_name']}, {customer['street']}"
        http.post(f"{server.url}/ship", json={"label": label})

    file = capture(agent)
    assert not any(value.encode() in file.read_bytes() for value in CUSTOMER.values())
    with replay.use(file):
        agent()
    with pytest.raises(replay.Mismatch), replay.use(file):
        agent(to="Mallory")


def test_a_name_that_the_caller_gives_binds_and_is_put_back(model):
    model.script = lambda request: "Hello, Ingeborg!"
    file = capture(lambda: ask(model, "I am Ingeborg."), personal={"name": "Ingeborg"})
    assert b"Ingeborg" not in file.read_bytes()
    with replay.use(file):
        assert ask(model, "I am Tester.") == "Hello, Tester!"


def test_a_custom_stand_in_matches_any_value_of_its_kind(model):
    model.script = lambda request: "Found."
    recorder = replay.Recorder(STORE, personal=[r"CUS-\d+"])
    with recorder.capture("c"):
        ask(model, "Look up CUS-1234, please.")
    assert captures(recorder)
    with replay.use(next(STORE.glob("*.msgpack"))):
        assert ask(model, "Look up CUS-98765432, please.") == "Found."


def test_the_recorder_takes_not_secret(server):
    def agent():
        http.post(server.url, json={"password": "demo-password-1"})

    assert b"demo-password-1" in capture(agent, not_secret=["demo-password-1"]).read_bytes()


def test_another_value_of_a_variable_is_no_change(server):
    server.respond = lambda seen: {"ok": True}
    for name, password in (("a.json", "first-Secret-91"), ("b.json", "other-Secret-27")):
        with replay.use(name, record="all") as live:
            live.bind(job=f"job-{name}")
            http.post(server.url, json={"password": password, "job": f"job-{name}"})
    assert "No change." in run("diff", "a.json", "b.json").stdout


def test_a_live_model_gets_this_runs_folder_and_no_stand_in(server, model, tmp_path):
    model.script = lambda request: "Done."

    def agent(folder, prompt, mode):
        server.respond = lambda seen: {"file": f"{folder}/notes.txt"}
        with replay.use("c.json", record=mode) as live:
            live.bind(workspace=folder)
            ask(model, prompt, http.get(f"{server.url}/list").text)

    agent("/srv/work/a", "Tidy up.", "all")
    agent("/srv/work/b", "Tidy up, briefly.", "changed")
    sent = json.loads(model.seen[-1].json()["messages"][1]["content"])
    assert (sent, len(server.seen)) == ({"file": "/srv/work/b/notes.txt"}, 1)
    assert "/srv/work" not in Path("c.json").read_text()
    agent("/srv/work/c", "Tidy up, briefly.", "none")
