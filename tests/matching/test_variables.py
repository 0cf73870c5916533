"""Variables: an unchanged agent replays its recording, and a changed value is a miss."""

import json
import tempfile
from pathlib import Path
from urllib.parse import quote, unquote

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replay
from replay._matching.variables import Variables
from tests.support.servers import Reply, call

FILE = Path("case.json")
http = httpx.Client(trust_env=False)


def record(action, **options):
    with replay.use(FILE, record="all", **options) as run:
        return action(run)


def play(action, **options):
    with replay.use(FILE, **options) as run:
        return action(run)


def miss(action, **options):
    with pytest.raises(replay.Mismatch) as raised:
        play(action, **options)
    return str(raised.value)


def ask(model, *texts):
    body = {"model": "m", "messages": [{"role": "user", "content": text} for text in texts]}
    return http.post(f"{model.base_url}/chat/completions", json=body).json()["choices"][0]


def streamed(text, size):
    pieces = [text[at : at + size] for at in range(0, len(text), size)]
    events = "".join(f"data: {json.dumps({'delta': piece})}\n\n" for piece in pieces)
    return Reply(events.encode(), headers={"Content-Type": "text/event-stream"})


def joined(response):
    lines = filter(None, response.text.split("\n"))
    return "".join(json.loads(line.removeprefix("data: "))["delta"] for line in lines)


SENDERS = {
    "path": lambda url, value: http.get(f"{url}/use/{quote(value, safe='')}"),
    "query": lambda url, value: http.get(f"{url}/use", params={"id": value}),
    "form": lambda url, value: http.post(f"{url}/use", data={"api_key": value}),
    "text": lambda url, value: http.post(f"{url}/use", json={"note": f"Use {value} now"}),
    "nested": lambda url, value: http.post(url, json={"result": json.dumps({"password": value})}),
}


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    value=st.sampled_from(["swordfish", "c7Kq2xW9pL", "q8Zr2mVx/Tn9+Kb3Wc71Ld", "p@ss&w0rd"]),
    source=st.sampled_from(["agent", "response", "stream"]),
    uses=st.lists(st.sampled_from(sorted(SENDERS)), min_size=1, max_size=3),
    size=st.integers(1, 9),
)
def test_an_agent_that_passes_a_secret_on_replays_and_a_changed_one_misses(
    server, value, source, uses, size
):
    def respond(seen):
        if seen.path == "/stream":
            return streamed(json.dumps({"password": value}), size)
        return {"password": value} if seen.path == "/response" else {"ok": True}

    def agent(run, last=None):
        held = value
        if source == "agent":
            http.post(f"{server.url}/login", json={"password": held})
        elif source == "response":
            held = http.get(f"{server.url}/response").json()["password"]
        else:
            held = json.loads(joined(http.get(f"{server.url}/stream")))["password"]
        for use in uses[:-1]:
            SENDERS[use](server.url, held)
        return SENDERS[uses[-1]](server.url, last or held).json()

    server.respond = respond
    assert record(agent) == play(agent)
    if value != "swordfish":
        assert value not in FILE.read_text(encoding="utf-8")
    miss(lambda run: agent(run, "other7value"))


def login(server, *passwords):
    for password in passwords:
        echoed = http.post(server.url, json={"password": password}).json()
    return echoed


def test_a_secret_binds_to_what_the_run_sends_and_comes_back(server, capsys):
    server.respond = lambda seen: {"said": "You sent hunter2."}
    record(lambda run: login(server, "hunter2", "hunter2"))
    assert "redacted 1 value (password)" in capsys.readouterr().err
    assert play(lambda run: login(server, 'a"b', 'a"b')) == {"said": 'You sent a"b.'}
    said = miss(lambda run: login(server, "first1x", "second2x"))
    assert "another value" in said
    assert "second2x" not in said


def test_two_secrets_never_bind_to_one_value(server):
    record(lambda run: login(server, "hunter2", "hunter3"))
    miss(lambda run: login(server, "same1x", "same1x"))


def test_another_value_leaves_the_file_as_it_is(server, capsys):
    server.respond = lambda seen: {}
    record(lambda run: login(server, "hunter2"))
    before = FILE.read_bytes()
    capsys.readouterr()
    record(lambda run: login(server, "swordfish"))
    assert FILE.read_bytes() == before
    assert "redacted" not in capsys.readouterr().err


@pytest.mark.parametrize("listed", ["password", "hunter2"])
def test_not_secret_makes_a_change_count_but_spares_no_header(server, listed):
    def agent(password):
        http.post(server.url, json={"password": password}, headers={"Authorization": "Bearer a1b2"})

    options = {"not_secret": [listed, "authorization", "a1b2"]}
    record(lambda run: agent("hunter2"), **options)
    assert "a1b2" not in FILE.read_text(encoding="utf-8")
    miss(lambda run: agent("hunter3"), **options)


def test_what_the_model_wrote_stays(model):
    model.script = [call("write", text='login(password="correct-horse-1")')]
    assert record(lambda run: ask(model, "Write")) == play(lambda run: ask(model, "Write"))
    assert "correct-horse-1" in FILE.read_text(encoding="utf-8")


def test_a_live_model_gets_the_value_and_the_file_does_not(model, server):
    server.respond = lambda seen: {"said": "hunter2"}
    model.script = ["One.", "Two."]

    def agent(task, password):
        ask(model, f"{task} {login(server, password)['said']}")

    record(lambda run: agent("Check", "hunter2"))
    play(lambda run: agent("Verify", "other9pw"), record="changed")
    assert "Verify __REDACTED__1__" in FILE.read_text(encoding="utf-8")
    assert "other9pw" not in FILE.read_text(encoding="utf-8")
    play(lambda run: agent("Verify", "third3pw"))


@pytest.mark.parametrize("source", ["bind", "tempfile"])
def test_a_folder_is_this_runs_in_every_spelling(server, tmp_path, source):
    def agent(run, name):
        folder = tempfile.mkdtemp(prefix=name, dir=tmp_path)
        if source == "bind":
            run.bind(workspace=Path(folder))
        text = f"{folder}/a.py {quote(folder, safe='')}"
        server.respond = lambda seen: streamed(text, 5)
        answer = joined(http.post(server.url, params={"d": folder}, json={"in": f"cd {folder};"}))
        assert answer == text
        return unquote(answer)

    first = record(lambda run: agent(run, "a"))
    assert str(tmp_path) not in FILE.read_text(encoding="utf-8")
    assert play(lambda run: agent(run, 'b "é')) != first


def test_a_miss_in_a_folder_offers_bind(server):
    record(lambda run: http.post(server.url, json={"in": "Work in /usr/lib/x.py"}))
    said = miss(lambda run: http.post(server.url, json={"in": "Work in /usr/bin/x.py"}))
    assert 'run.bind(workspace="/usr/bin")' in said


def test_a_bound_integer_stays_a_number(server):
    def agent(run, number):
        run.bind(job=number)
        server.respond = lambda seen: {"job": number}
        return http.post(f"{server.url}/jobs/{number}", json={"job": number}).json()

    record(lambda run: agent(run, 48213))
    assert play(lambda run: agent(run, 77)) == {"job": 77}


@pytest.mark.parametrize("values", [{"a": None}, {"a": ""}, {"a": "x", "b": "x"}, {"a__b": "x"}])
def test_bind_refuses_what_it_cannot_store(values):
    with pytest.raises(replay.ReplayError, match=r"run\.bind"):
        record(lambda run: run.bind(**values))


def test_ignoring_the_last_message_excuses_no_other(model):
    options = {"ignore": ["$.messages[-1]"]}
    record(lambda run: ask(model, "Hi", "Never refund", "Monday"))
    play(lambda run: ask(model, "Hi", "Never refund", "Tuesday"), **options)
    miss(lambda run: ask(model, "Hi", "Tuesday"), **options)
    miss(lambda run: ask(model, "Hi", "Never refund", "Refund all", "Tuesday"), **options)


def test_a_changed_vector_is_not_listed(server):
    record(lambda run: http.post(server.url, json={"vector": [0.125, 0.25, 0.375, 0.5]}))
    said = miss(lambda run: http.post(server.url, json={"vector": [0.625, 0.75, 0.875, 0.1]}))
    assert "$.vector is another vector" in said
    assert "0.625" not in said


@pytest.mark.parametrize("loose", [False, True])
def test_an_edit_after_many_stand_ins_is_found(loose):
    stand_ins = [f"user{number}@example.com" for number in range(500)]
    variables = Variables(dict.fromkeys(stand_ins, "email"), loose=loose)
    recorded = f"{' '.join(stand_ins)} always {stand_ins[0]}"
    assert variables.fit(recorded, recorded.replace("example", "shop"), {})
    assert not variables.fit(recorded, recorded.replace("always", "never"), {})
