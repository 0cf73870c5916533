"""`replay trial`, on captures that a real recorder made of the scratch project's agent."""

import asyncio
import importlib
import json
import os
import shlex
import signal
import sys
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen

import pytest

import replay
from tests.support.commands import run, spawn
from tests.support.project import usual_script
from tests.support.servers import Reply, call
from tests.support.stored_captures import PATIENCE, STORE

AGENT = "--agent=shop_agent:reply"
ONLY_OUR_PLUGIN = ("--", "--disable-plugin-autoload", "-preplay_cassettes")
QUESTIONS = ["Hi", "My order?", "My order? Quick!", "Refund my order", "Your order, quick"]

CHAT = """
import os
from pathlib import Path

import httpx

client = httpx.AsyncClient(verify=False)
EXAMPLE = [{"role": "user", "content": "Ping"}, {"role": "assistant", "content": "Pong"}]


async def chat(message, history, *, greeting):
    system = {"role": "system", "content": greeting + Path("prompt.txt").read_text()}
    history.append({"role": "user", "content": message})
    body = {"model": "m", "messages": [system, *EXAMPLE, *history]}
    yield await client.post(os.environ["MODEL_URL"] + "/chat/completions", json=body)
"""


@pytest.fixture
def capture(project, model, shop, monkeypatch):
    """Captures a turn for each question, and then forgets the servers' traffic."""
    monkeypatch.syspath_prepend(project.root)

    def capture(*questions):
        agent = importlib.import_module("shop_agent")
        recorder = replay.Recorder(STORE)
        for question in questions:
            with recorder.capture(f"chat-{QUESTIONS.index(question)}", input=question):
                agent.reply(question)
        assert recorder.flush(PATIENCE)
        model.seen.clear()
        shop.seen.clear()

    return capture


def swayed(request):
    """Told to be brief, it skips the check when hurried, and refunds when asked to."""
    system, question, *rest = request["messages"]
    if "brief" in system["content"] and not rest:
        if "quick" in question["content"].lower():
            return "It is surely paid."
        if "Refund" in question["content"]:
            return call("refund", order_id="1")
    return usual_script(request)


@pytest.fixture
def changed(capture, project, model):
    capture(*QUESTIONS)
    project.write("prompt.txt", "You help.\nBe brief.")
    model.script = swayed


def trial(*arguments, then=()):
    done = spawn("trial", str(STORE), *arguments, *ONLY_OUR_PLUGIN, *then)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def trial_json(*arguments, then=()):
    code, out, err = trial("--json", *arguments, then=then)
    assert out, err
    return code, json.loads(out)


def outcomes(document):
    return {group["outcome"]: group["count"] for group in document["groups"]}


def test_with_nothing_changed_nothing_is_live_and_no_other_test_runs(capture, project, model, shop):
    capture(*QUESTIONS)
    recorder = replay.Recorder(STORE)
    with pytest.raises(asyncio.CancelledError), recorder.capture("gone", input="Hi"):
        raise asyncio.CancelledError
    assert recorder.flush(PATIENCE)
    project.tests("def test_other():\n    open('ran', 'w').close()")
    project.write("cassettes/tests/test_gone/test_gone.json", '{"format": 2, "interactions": []}')

    code, out, err = trial(AGENT)

    assert code == 0, out + err
    assert "trial of 6 captures: 5 the same; 1 cut short in production" in out
    assert "no live calls" in out
    assert "orphans" not in out
    assert (model.seen, shop.seen) == ([], [])
    assert not Path("ran").exists()
    assert sorted(os.listdir(".replay")) == [".gitignore", "trial.md"]


def test_outcomes_are_grouped_and_the_printed_command_makes_a_test(changed, project, shop):
    before = {file: file.read_bytes() for file in STORE.glob("*.msgpack")}

    code, out, err = trial(AGENT, "--html=trial.html")

    headline = "trial of 5 captures: 2 the same; 2 now skip status; 1 now call refund"
    assert code == 1, out + err
    assert out.startswith("replay trial: 5 cases, about 9 model calls (--max-calls=N sets")
    for report in (out, Path(".replay/trial.md").read_text(), Path("trial.html").read_text()):
        assert headline in report
    assert "/orders/1/refund was not sent" in out
    assert shop.seen == []
    assert {file: file.read_bytes() for file in STORE.glob("*.msgpack")} == before

    commands = [shlex.split(line) for line in out.splitlines() if "replay promote" in line]
    assert [run(*command[1:]).exit_code for command in commands] == [0, 0, 0]
    [test] = Path("tests").glob("test_skip_status_*.py")
    rerecorded = project.pytest(test, "--replay-record=changed")
    rerecorded.stdout.fnmatch_lines(["*status was never called*"])


def test_the_control_asks_the_old_prompt_and_shows_the_noise(changed, model):
    def noisy(request):
        if request["messages"][-1]["content"] == "My order? Quick!":
            return "It is surely paid."
        return swayed(request)

    model.script = noisy

    code, document = trial_json(AGENT, "--control")

    assert code == 1
    assert outcomes(document) == {"the same": 2, "now skip status": 2, "now call refund": 1}
    assert document["control"]["outcomes"] == {"the same": 4, "now skip status": 1}
    assert document["groups"][1]["example"]["input"] == "Your order, quick"
    assert document["model_calls"] == len(model.seen)
    assert "1 of 5 differ from production, against 3" in Path(".replay/trial.md").read_text()


def test_filters_a_limit_and_a_projects_stubs_apply(changed, project):
    project.write(
        "tests/conftest.py",
        """
        import pytest

        @pytest.fixture(autouse=True)
        def refunds(agent_run):
            agent_run.world.stub("POST", "*/orders/1/refund", json={})
        """,
    )

    code, document = trial_json(AGENT, "--called=status", "--text=^(My|Refund)", "--limit=2")

    assert code == 1
    assert outcomes(document) == {"now skip status": 1, "now skip status and now call refund": 1}


def test_the_limit_on_calls_holds_across_workers(changed, model):
    _, document = trial_json(AGENT, "--max-calls=3", then=["-pxdist", "-n2"])

    assert len(model.seen) == 3
    assert document["stopped"].startswith("Stopped at --max-calls=3")
    assert 1 <= document["same"] + document["changed"] <= 3


def test_ctrl_c_reports_what_was_seen(changed, model):
    reached = threading.Event()
    release = threading.Event()

    def stalling(request):
        if request["messages"][1]["content"] != "Hi":
            reached.set()
            release.wait(PATIENCE)
        return swayed(request)

    model.script = stalling
    command = [sys.executable, "-m", "replay", "trial", STORE, AGENT, *ONLY_OUR_PLUGIN]
    # A job that a shell starts in the background inherits an ignored SIGINT.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    pipes = {"stdout": PIPE, "stderr": PIPE, "text": True}
    with Popen(command, start_new_session=True, preexec_fn=heed, **pipes) as process:
        assert reached.wait(PATIENCE)
        process.send_signal(signal.SIGINT)
        out, _ = process.communicate(timeout=PATIENCE)
    release.set()

    assert process.returncode == 130
    assert "1 the same; 4 not tried\nStopped by Ctrl-C" in out


def test_an_async_agent_gets_its_history_its_stand_ins_and_a_fixture(project, model, monkeypatch):
    project.write("chat_agent.py", CHAT)
    project.write("conftest.py", "import pytest\n@pytest.fixture\ndef greeting(): return 'Hi. '")
    monkeypatch.syspath_prepend(project.root)
    agent = importlib.import_module("chat_agent")
    recorder = replay.Recorder(STORE)

    async def converse():
        history = []
        for message in ("I am ann@mail.example.org", "My password=Zk3vQ9xT7mLp2WcR", "Bye"):
            with recorder.capture("chat", input=message):
                async for _ in agent.chat(message, history, greeting="Hi. "):
                    history.append({"role": "assistant", "content": "Hello!"})
        await agent.client.aclose()

    asyncio.run(converse())
    assert recorder.flush(PATIENCE)
    model.seen.clear()

    code, document = trial_json("--agent=chat_agent:chat")
    assert (code, outcomes(document), model.seen) == (0, {"the same": 3}, [])

    project.write("prompt.txt", "Be brief.")
    code, document = trial_json("--agent=chat_agent:chat")
    assert (code, outcomes(document)) == (0, {"the same": 3})
    assert [len(seen.json()["messages"]) for seen in model.seen] == [4, 6, 8]
    assert not any(b"ann@mail" in seen.body or b"Zk3vQ9" in seen.body for seen in model.seen)


def test_what_the_agent_raises_or_newly_requests_is_a_finding(capture, project):
    capture("Hi", "My order?")
    project.write(
        "new_agent.py",
        """
        import os, httpx, shop_agent

        def reply(question):
            if question == "Hi":
                raise KeyError("name")
            try:
                httpx.get(os.environ["SHOP_URL"] + "/customers/77")
            except BaseException:
                shop_agent.reply("Hi")
        """,
    )

    code, document = trial_json("--agent=new_agent:reply")

    assert code == 1
    assert outcomes(document) == {
        "now raise KeyError": 1,
        "now make a new request, GET /customers/*": 1,
    }
    assert document["model_calls"] == 0


def test_a_store_at_a_url_and_another_host_than_productions(capture, project):
    pytest.importorskip("fsspec")
    capture("My order?")
    with replay.use("cassettes/known.json", record="all"):
        importlib.import_module("shop_agent").reply()
    [file] = STORE.glob("*.msgpack")
    made = replay.load(file)
    moved = [
        replace(each, request=replace(each.request, url="https://shop.test/orders/1"))
        if each.lane == "world"
        else each
        for each in made.interactions
    ]
    replace(made, interactions=moved).save(file)

    done = spawn("trial", f"local://{STORE.resolve()}", AGENT, *ONLY_OUR_PLUGIN)

    assert done.returncode == 0, done.stdout + done.stderr
    assert b"replay promote local://" in done.stdout


def test_a_model_that_is_down_is_an_error_and_no_change(changed, model):
    model.script = lambda request: Reply(b"{}", status=429)

    code, document = trial_json(AGENT, "--limit=1")

    assert (code, document["behaviour_changed"], document["errors"]) == (2, False, 1)
    assert document["groups"][0]["example"]["details"] == ["The model gave an error (429)."]


def test_an_agent_that_cannot_be_imported_is_an_error(capture):
    capture("Hi")

    code, _, err = trial("--agent=nowhere:reply")

    assert code == 2
    assert "No module named 'nowhere'" in err


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "Name the agent"),
        (["--agent=shop_agent"], "module:function"),
        ([AGENT, "--tag=none"], "no capture to try"),
        ([AGENT, "--limit=0"], "--limit"),
    ],
)
def test_bad_input_is_an_error(capture, arguments, complaint):
    capture("Hi")

    done = run("trial", STORE, *arguments)

    assert done.exit_code == 2
    assert complaint in done.stderr
