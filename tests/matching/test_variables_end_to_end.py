"""Variables across whole workflows: captures with names, re-recording, and the diff."""

import json
from pathlib import Path

import httpx
import pytest

import replay
from replay._matching.variables import Variables
from replay._playback.bindings import Bindings
from replay._redaction.secrets import Redactor
from tests.support.commands import run
from tests.support.secret_traffic import sent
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


def record_and_play(first, second):
    for action, mode in ((first, "all"), (second, "none")):
        with replay.use("c.json", record=mode) as live:
            result = action(live)
    return result


@pytest.mark.parametrize("form", ["\x1b[1;32m{}/a.py\x1b[0m", "cc -I{}/include"])
def test_a_folder_is_bound_after_a_colour_code_or_a_flag(model, form):
    def agent(live, folder):
        live.bind(workspace=folder)
        return ask(model, form.format(folder))

    model.script = lambda request: request["messages"][0]["content"]
    said = record_and_play(lambda live: agent(live, "/srv/a"), lambda live: agent(live, "/srv/b"))
    assert said == form.format("/srv/b")


def test_a_root_directly_under_the_slash_is_bound_but_for_routes():
    def stored(text):
        bindings = Bindings(Variables(), [])
        bindings.bind_folder("project_root", "/usr")
        return bindings.for_storage([sent(text, "text/plain")])[0].request.text

    root = "__BOUND_project_root__"
    assert stored("In /usr, /usr/bin/a or /usr/login") == f"In {root}, {root}/bin/a or /usr/login"
    assert stored("Go to /usr or /usr/login") == "Go to /usr or /usr/login"


@pytest.mark.parametrize("token", ["abc", "swordfish", "123456"])
def test_a_word_like_token_from_a_reply_replays_in_a_path(server, token):
    def agent(live, instead=None):
        given = http.get(f"{server.url}/login").json()["access_token"]
        return http.get(f"{server.url}/jobs/{instead or given}").status_code

    server.respond = lambda seen: {"access_token": token}
    assert record_and_play(agent, agent) == 200
    with pytest.raises(replay.Mismatch), replay.use("c.json") as live:
        agent(live, instead="other")


@pytest.mark.parametrize("password", ["p%40ss+w0rd", "a&amp;b-12", "back\\new-12"])
def test_a_password_that_reads_like_an_escape_comes_back_as_it_was(model, password):
    def agent(live):
        return ask(model, "Use " + json.dumps({"password": password}))

    model.script = [json.dumps({"password": password})]
    assert json.loads(record_and_play(agent, agent)) == {"password": password}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"password": "x1y2z3w4"}, {"password": None}),
        ({"code": "SUMMER2024SALE50OFF"}, {"code": "WINTER2024SALE90OFF"}),
    ],
)
def test_a_lost_password_or_another_coupon_is_a_miss(server, old, new):
    with pytest.raises(replay.Mismatch):
        record_and_play(
            lambda live: http.post(server.url, json=old),
            lambda live: http.post(server.url, json=new),
        )


def test_a_name_takes_in_no_further_words(model):
    name = "Ingeborg Quistgaard"
    file = capture(lambda: ask(model, f"I am {name}"), personal={"name": name})
    for other in ("Bob Ray", "Ludwig van der Berg"):
        with replay.use(file):
            assert ask(model, f"I am {other}") == "Hello!"
    with pytest.raises(replay.Mismatch), replay.use(file):
        ask(model, "I am Bob Ray and want a refund")


def test_a_capture_replays_an_input_with_two_secrets(model):
    message = "Change old_password=Hunt3r-22x to new_password=Gath3r-33y today"
    recorder = replay.Recorder(STORE)
    with recorder.capture("c", input=message):
        ask(model, message)
    [stored] = captures(recorder)
    assert "3r-" not in stored.origin.input
    with replay.use(next(STORE.glob("*.msgpack"))):
        assert ask(model, stored.origin.input) == "Hello!"


@pytest.mark.parametrize("password", ["Tmp-Pass123", "correct-horse-battery"])
@pytest.mark.parametrize("source", ["the prompt", "a header", "basic"])
def test_what_the_model_wrote_is_secret_if_it_was_given_or_authenticates(
    server, model, password, source
):
    def agent(live):
        prompt = f"Sign in with {password}" if source == "the prompt" else "Sign in"
        written = json.loads(ask(model, prompt))["password"]
        if source == "a header":
            http.get(server.url, headers={"X-Api-Key": written})
        if source == "basic":
            http.get(server.url, auth=("ann", written))

    model.script = [json.dumps({"password": password})]
    record_and_play(agent, agent)
    assert password not in Path("c.json").read_text()


def test_joined_captures_keep_their_numbers_when_saved_again():
    turns = [sent(f"password=__REDACTED__{turn}t1__", "text/plain") for turn in (1, 2)]
    taken = ["__REDACTED__1t1__", "__REDACTED__2t1__"]
    assert Redactor().with_variables(turns, taken=taken) == turns


def test_pytest_prints_what_was_redacted_as_a_note(project):
    project.tests("""
        def test_login(agent_run):
            url = os.environ["SHOP_URL"] + "/orders/1/refund"
            httpx.post(url, json={"password": "hunter2"}, verify=False)
    """)
    result = project.pytest("--replay-record=new")
    result.stdout.fnmatch_lines(["note: *redacted 1 value (password)*"])
    result.stdout.no_fnmatch_line("warning: *")
