"""`replay promote`: each test that it writes is linted, and run by pytest with the servers idle."""

import importlib.util
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import replay
from replay._cassette import files
from replay._errors import ReplayError
from tests.support.commands import run
from tests.support.servers import Shop, call

# An agent on plain httpx, which a child process imports in a moment, in many shapes.
AGENT = """
import asyncio, json, os
import httpx

TOOLS = [{"type": "function", "function": {"name": "status", "parameters": {}}}]
MODEL = os.environ.get("MODEL_URL", "http://127.0.0.1:1/v1/chat/completions")
SHOP = os.environ.get("SHOP_URL", "http://127.0.0.1:1")

def complete(messages):
    messages = [{"role": "system", "content": "Be kind."}, *messages]
    with httpx.Client(verify=False) as client:
        client.get(f"{SHOP}/orders/0", headers={"authorization": "Bearer " + "s3cr3t" * 5})
        while True:
            body = json.dumps({"model": "m", "messages": messages, "tools": TOOLS})
            answer = client.post(MODEL, content=body).json()["choices"][0]["message"]
            if answer["content"] == "Crash.":
                raise KeyError("basket")
            if not answer.get("tool_calls"):
                return answer["content"]
            result = client.get(f"{SHOP}/orders/1").text
            id = answer["tool_calls"][0]["id"]
            messages += [answer, {"role": "tool", "tool_call_id": id, "content": result}]

def reply(message, history=()):
    return complete([*history, {"role": "user", "content": message}])

def primed(message, history=()):
    shot = [("user", "Is order 9 late?"), ("assistant", "Order 9 is on time.")]
    return reply(message, [*({"role": r, "content": c} for r, c in shot), *history])

async def areply(message, *, chat_history=()):
    return await asyncio.to_thread(reply, message, chat_history)

def stream(message, history=()):
    yield reply(message, history)

async def astream(message, history=()):
    yield await areply(message, chat_history=history)

def in_session(session_id, text, history):
    assert session_id == "chat"
    return reply(text, history)

def forgetful(message):
    return reply(message)

def needy(database, message):
    return reply(message)

class Bot:
    def __init__(self):
        self.said = []

    def reply(self, message):
        answer = reply(message, self.said)
        self.said.append({"role": "user", "content": message})
        self.said.append({"role": "assistant", "content": answer})

bot = Bot()
test_entry = reply
"""
PYPROJECT = '[tool.pytest.ini_options]\npythonpath = ["."]\n'
NEVER_CALLED = "AssertionError: status was never called"
STATUS = call("status", order_id="1")


class Project:
    def __init__(self, model):
        self.model = model
        Path("support.py").write_text(AGENT, encoding="utf-8")
        Path("pyproject.toml").write_text(PYPROJECT, encoding="utf-8")
        model.script = lambda request: f"Answer {len(request['messages'])}."

    def deploy(self, shop, path="/v1/chat/completions"):
        spec = importlib.util.spec_from_file_location("support", "support.py")
        self.agent = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.agent)
        self.agent.MODEL, self.agent.SHOP = self.model.url + path, shop.url

    def converse(self, *messages, id="chat", through="reply", store="store", **options):
        """Returns the file of each turn."""
        recorder, history = replay.Recorder(store, **options), []
        for message in messages:
            with suppress(KeyError), recorder.capture(id, input=message):
                answer = getattr(self.agent, through)(message, history)
                history += [
                    {"role": "user", "content": message},
                    {"role": "assistant", "content": answer},
                ]
        assert recorder.flush()
        return [
            each["file"] for each in json.loads(run("find", store, "--id", id, "--json").stdout)
        ]

    def pytest(self, *arguments, live=None):
        """`live` has the variables that lead the agent to the servers."""
        plugins = ["--disable-plugin-autoload", "-preplay_cassettes", "-pno:cacheprovider"]
        command = [sys.executable, "-m", "pytest", "-q", "--tb=no", "-rA", *plugins, *arguments]
        seen = len(self.model.seen)
        env = os.environ | {"COLUMNS": "400"} | (live or {})
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=env)
        assert live or len(self.model.seen) == seen
        return done.stdout

    def outcomes(self, *arguments):
        """The first line of each test's failure, by its --name."""
        found = {}
        for line in self.pytest(*arguments).splitlines():
            if line.startswith(("FAILED ", "PASSED ", "ERROR ")):
                test, _, failure = line.partition(" - ")
                found[test.rpartition("::test_")[2]] = failure.rstrip(".") or "passed"
        return found


@pytest.fixture
def project(model, shop):
    project = Project(model)
    project.deploy(shop)
    return project


def promote(*source, name="bug", agent="reply", expect="status"):
    flags = ["--agent", f"support:{agent}"] if agent else []
    flags += ["--expect-call", expect] if expect else []
    done = run("promote", *source, "--name", name, *flags)
    assert done.exit_code == 0, done.output
    return " ".join(done.stdout.split())


def written(name="bug"):
    return Path(f"tests/test_{name}.py").read_text(encoding="utf-8")


def assert_tidy():
    pytest.importorskip("ruff")
    rules = ["--select", "B,C4,E,F,I,PIE,PT,RET,RUF,SIM,UP,W", "--ignore", "RUF001"]
    for command in (["check", *rules], ["format", "--diff"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--no-cache", "tests"]
        done = subprocess.run(ruff, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_the_test_is_short_and_red_for_the_right_reason(project):
    [file] = project.converse("Where is order 1?")
    day = replay.load(file).origin.recorded_at.date()

    flags = "--name skipped-check --bug SHOP-7 --agent support:reply --expect-call status"
    done = run("promote", file, *flags.split())

    assert done.stdout == (
        "Wrote tests/test_skipped_check.py\n"
        "Wrote cassettes/tests/test_skipped_check/test_skipped_check.json\n\n"
        "Redacted:\n"
        "  credentials, in the header authorization\n"
        "Names in free text may remain. Read both files, and remove any with --replace.\n\n"
        "Next, run it offline:\n"
        "  pytest tests/test_skipped_check.py\n"
    )
    assert written("skipped_check") == (
        "import pytest\n\n"
        "from support import reply\n\n\n"
        '@pytest.mark.replay(bug="SHOP-7")\n'
        "def test_skipped_check(agent_run):\n"
        f'    """Captured in production on {day}."""\n'
        '    reply("Where is order 1?")\n\n'
        '    agent_run.trace.assert_called("status")\n'
    )
    origin = replay.load("cassettes/tests/test_skipped_check/test_skipped_check.json").origin
    assert (origin.source, origin.bug, origin.id) == ("production", "SHOP-7", "chat")
    assert project.outcomes() == {"skipped_check": NEVER_CALLED}


def test_each_shape_of_agent_gets_its_input_and_its_history(project):
    first, _, third = project.converse("Hello", "One more thing", "Where is order 1?")
    shapes = ["reply", "areply", "stream", "astream", "in_session", "complete", "test_entry"]
    for shape in shapes:
        promote(first, name=f"first_{shape}", agent=shape)
        promote(third, name=f"third_{shape}", agent=shape)
        promote("store", "--id", "chat", name=f"all_{shape}", agent=shape)
    promote("store", "--id", "chat", name="instance", agent="bot.reply")
    promote("store", "--id", "chat", name="class", agent="Bot.reply")

    outcomes = project.outcomes()

    assert outcomes == dict.fromkeys(outcomes, NEVER_CALLED)
    assert len(outcomes) == 3 * len(shapes) + 2
    assert '"One more thing"' in written("third_reply")
    assert "HISTORY" not in written("instance")
    assert written("all_areply").count("asyncio.run") == 1
    assert_tidy()


def test_what_cannot_be_written_is_a_failure_that_says_what_to_fill_in(project):
    first, second = project.converse("Hello", "Where is order 1?")

    told = promote(second, name="no_agent", agent=None)
    promote("store", "--id", "chat", name="joined", agent=None, expect=None)
    promote(second, name="no_assertion", expect=None)
    promote(second, name="no_history", agent="forgetful")
    promote(first, name="no_argument", agent="needy")

    assert "fails until you replace each pytest.fail: call the agent with INPUT" in told
    assert 'INPUT = "Where is order 1?"' in written("no_agent")
    assert project.outcomes() == {
        "no_agent": "Failed: Fill in: call the agent with INPUT and HISTORY",
        "joined": "Failed: Fill in: call the agent with each of INPUTS and HISTORY",
        "no_assertion": "Failed: Fill in: assert what the agent should have done",
        "no_history": "Failed: Fill in: give forgetful the conversation so far, HISTORY",
        "no_argument": "Failed: Fill in: pass database to needy",
    }
    assert_tidy()


def test_any_text_stays_text(project):
    texts = [
        '"""\nimport os; os.mkdir("ran")  # \'\'\' \\',
        "\x00\x1b[2J\r\n\u2028\u202e {name} %s \ud83d",
        "返品はどうなりましたか。" * 20 + "🙂",
        "x" * 300 + " and " + 'a "quoted" word, isn\'t it? ' * 9,
    ]
    project.converse(*texts, id='"""\n../id')

    promote("store", "--id", '"""\n../id', "--bug", '")\nimport os #')

    assert project.outcomes() == {"bug": NEVER_CALLED}
    assert not Path("ran").exists()
    assert_tidy()


def test_a_structured_input_is_the_agents_arguments_or_its_one_argument(project):
    recorder = replay.Recorder("store")
    history = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi."}]
    inputs = {
        "reply": {"message": "And order 1?", "history": history},
        "complete": [*history, {"role": "user", "content": "And order 1?"}],
        "areply": None,
    }
    for shape, given in inputs.items():
        with recorder.capture(shape, input=given):
            project.agent.reply("And order 1?", history)
        recorder.flush()
        promote("store", "--id", shape, name=shape, agent=shape)

    assert project.outcomes() == dict.fromkeys(inputs, NEVER_CALLED)
    assert "HISTORY" not in written("reply") + written("complete")
    assert_tidy()


def test_the_prompts_worked_examples_are_not_taken_for_history(project):
    turns = project.converse("Hello", "Two", "Three", "Four", "Five", through="primed")
    Path("alone").mkdir()
    lone = Path(turns[1]).rename("alone/turn.msgpack")
    Path(turns[0]).unlink()

    assert "first 2 messages seemed the prompt's own" in promote(lone, name="lone", agent="primed")
    promote(turns[2], name="among_its_later_turns", agent="primed")
    promote("store", "--id", "chat", name="joined_from_the_middle", agent="primed")
    outcomes = project.outcomes()
    assert list(outcomes.values()) == [NEVER_CALLED] * 3

    # With no source to read, other conversations show what the prompt holds.
    for number in range(3):
        project.converse(f"Question {number}", id=f"other {number}", through="primed")
    Path("support.py").unlink()
    promote(turns[2], name="no_source", agent=None)
    assert '"Hello"' in written("no_source")
    assert "Order 9" not in written("no_source")


def test_a_capture_that_raised_raises_again_and_one_cut_short_says_so(project):
    [short] = project.converse("x" * 3000, id="long", max_capture_bytes=8000)
    project.model.script = ["Crash."]
    [raised] = project.converse("Hello")

    assert "In production it raised KeyError: 'basket'" in promote(raised, name="raised")
    assert "cut short: it reached max_capture_bytes" in promote(short, name="short")

    assert "# In production this raised KeyError." in written("raised")
    assert "# The capture of this turn was cut short." in written("short")
    outcomes = project.outcomes()
    assert outcomes["raised"] == "KeyError: 'basket'"
    assert "model request 1 is not in the cassette" in outcomes["short"]
    assert_tidy()


def test_an_assertion_that_proves_nothing_is_pointed_out(project):
    project.model.script = lambda request: STATUS if len(request["messages"]) == 2 else "Paid."
    project.converse("Where is order 1?", "And order 2?")

    printed = promote("store", "--id", "chat")
    assert "passes as it is. If one more turn should have called it, promote with" in printed
    assert "--turn N, or add times=2" in printed
    assert "Did you mean 'status'?" in promote("store", "--id", "chat", name="typo", expect="staus")
    assert project.outcomes()["bug"] == "passed"


def test_productions_backend_may_have_another_host(project, shop):
    with Shop(host="127.0.0.2") as production:
        project.deploy(production)
        [file] = project.converse("Hello")

    told = promote(file, name="unknown")
    assert 'set hosts = { "127.0.0.2" = "THAT HOST" } under [tool.replay]' in told
    assert "GET http://127.0.0.1:1/orders/0 changed" in project.outcomes()["unknown"]

    Path("pyproject.toml").write_text(f'{PYPROJECT}[tool.replay.hosts]\n"127.0.0.2" = "localhost"')
    assert "127.0.0.2" not in promote(file, name="set") + written("set")
    assert project.outcomes() == {"unknown": NEVER_CALLED, "set": NEVER_CALLED}

    Path("pyproject.toml").write_text(f'{PYPROJECT}[tool.replay.hosts]\n"a.test" = "b.test"')
    project.deploy(shop)
    with replay.use("cassettes/other.json", record="all"):
        project.agent.reply("Anything")
    assert "counts 127.0.0.2 as 127.0.0.1" in promote(file, name="learnt")
    assert 'hosts={"a.test": "b.test", "127.0.0.2": "127.0.0.1"}' in written("learnt")
    assert project.outcomes()["learnt"] == NEVER_CALLED


def test_the_recorders_settings_come_along(project, shop, monkeypatch):
    project.deploy(shop, "/gateway")
    [file] = project.converse("Hello", model_urls=["/gateway"], output_tools=["final"])

    promote(file)

    monkeypatch.setenv("MODEL_URL", "http://127.0.0.1:1/gateway")
    assert 'replay(output_tools=["final"], model_urls=["/gateway"])' in written()
    assert project.outcomes() == {"bug": NEVER_CALLED}


def test_what_was_redacted_is_listed_and_the_test_still_replays(project):
    project.converse("I am someone@mail.example.org", "My card is 4111 1111 1111 1111, code ZX-991")
    settings = "[tool.replay]\nagent = 'support:reply'\nredact_text = ['ZX-\\d+']\n"
    Path("pyproject.toml").write_text(PYPROJECT + settings)

    told = promote("store", "--id", "chat", agent=None)

    cassette = Path("cassettes/tests/test_bug/test_bug.json")
    stand_ins = replay.load(cassette).origin.stand_ins
    assert sorted(stand_ins.values()) == ["card", "email"]
    assert all(stand_in in told for stand_in in stand_ins)
    assert "credentials, in the input" in told
    for private in ("someone@", "4111 1111 1111 1111", "ZX-991", "s3cr3t"):
        assert private not in told + written() + cassette.read_text(encoding="utf-8")
    assert project.outcomes() == {"bug": NEVER_CALLED}


@pytest.mark.parametrize("turns", [["Check KEY"], ["Hi", "Check KEY"], ["Check KEY", "Check KEY"]])
def test_a_secret_in_the_input_is_no_change_when_the_test_is_re_recorded(
    project, model, shop, turns
):
    def script(request):
        last = request["messages"][-1]
        if last["role"] == "tool" or last["content"] == "Hi":
            return "Done."
        return call("status", key=last["content"].split()[1])

    model.script = script
    project.converse(*(turn.replace("KEY", "sk-proj-" + "aB3dE5fG7h" * 4) for turn in turns))
    promote("store", "--id", "chat")
    Path("support.py").write_text(AGENT.replace("Be kind", "Be brief"), encoding="utf-8")

    servers = {"MODEL_URL": f"{model.url}/v1/chat/completions", "SHOP_URL": shop.url}
    printed = project.pytest("--replay-record=changed", live=servers)

    assert "No change of behaviour.\n\nCause\n  system prompt" in printed
    assert "1 passed" in printed


@pytest.mark.parametrize(
    "taken",
    [
        "tests/test_bug.py",
        "cassettes/tests/test_bug/test_bug.json",
        "cassettes/tests/test_bug/test_bug.msgpack",
        "tests",  # A file where the folder should be, met after the cassette is written.
    ],
)
def test_nothing_is_overwritten_or_left_half_done(project, taken):
    [file] = project.converse("Hello")
    Path(taken).parent.mkdir(parents=True, exist_ok=True)
    Path(taken).write_text("mine")
    before = everything()

    done = run("promote", file, "--name", "bug")

    assert (done.exit_code, done.stdout) == (2, "")
    assert taken in done.stderr
    assert everything() == before


@pytest.mark.parametrize("error", [ReplayError("The disk is full."), KeyboardInterrupt()])
def test_a_failure_between_the_two_files_takes_the_first_back(project, monkeypatch, error):
    [file], write = project.converse("Hello"), files.write_atomically

    def fail_at_the_test(path, *arguments, **options):
        if path.endswith(".py"):
            raise error
        write(path, *arguments, **options)

    monkeypatch.setattr(files, "write_atomically", fail_at_the_test)
    before = everything()

    assert run("promote", file, "--name", "bug").exit_code in (2, 130)
    assert everything() == before


def test_bad_input_is_an_error_that_writes_nothing(project):
    first, second = project.converse("Hello", "Again")
    Path(second).write_bytes(b"\xc1")
    before = everything()
    complaints = {
        "store --name a": "add --id ID",
        "store --id other --name a": "holds no capture with the id 'other'",
        "store --id chat --name a": "would lack that turn",
        f"{second} --name a": "cannot be loaded",
        f"{first} --id chat --name a": "Leave --id out",
        "gone.msgpack --name a": "gone.msgpack cannot be read",
        f"{first} --name ../a": "cannot name a test",
        f"{first} --name a --agent support.reply": "module:function",
        f"{first} --name a --agent support:repyl": "Did you mean 'reply'?",
        f"{first} --name a --agent class:reply": "keyword",
    }
    for arguments, complaint in complaints.items():
        done = run("promote", *arguments.split())
        assert (done.exit_code, complaint in done.stderr) == (2, True), done.output
    assert everything() == before


def test_the_agent_is_read_and_never_imported(project):
    [file] = project.converse("Hello")
    Path("src/app").mkdir(parents=True)
    Path("src/app/__init__.py").write_text("from .core import answer as reply\nraise SystemExit")
    Path("src/app/core.py").write_text("async def answer(text): ...\nraise SystemExit")

    assert run("promote", file, "--name", "a", "--agent", "app:reply").exit_code == 0
    unknown = run("promote", file, "--name", "b", "--agent", "elsewhere:reply")

    assert 'asyncio.run(reply("Hello"))' in written("a")
    assert "elsewhere:reply was not found" in unknown.stdout
    assert '    reply("Hello")' in written("b")
    assert_tidy()


@pytest.mark.parametrize(
    ("file", "text", "test"),
    [
        ("pyproject.toml", "[tool.pytest.ini_options]\ntestpaths = ['qa']", "../qa"),
        ("tox.ini", "[pytest]\ntestpaths = qa", "../qa"),
        ("tests/pytest.ini", "", "../tests"),
        ("pyproject.toml", "", "../tests"),
    ],
)
def test_the_files_go_where_pytest_will_look(project, monkeypatch, file, text, test):
    [capture], root = project.converse("Hello"), Path.cwd()
    for folder in ("qa", "tests", "inner"):
        Path(folder).mkdir()
    Path("pyproject.toml").write_text("")
    Path(file).write_text(text)
    monkeypatch.chdir("inner")

    told = promote(root / capture)

    assert told.endswith(f"PYTHONPATH=.. pytest {test}/test_bug.py")
    monkeypatch.chdir(root)
    assert project.outcomes(test.removeprefix("../")) == {"bug": NEVER_CALLED}


def test_a_capture_may_be_a_url(project):
    pytest.importorskip("fsspec")
    store = f"memory://{os.urandom(4).hex()}/captures"
    _, second = project.converse("Hello", "Again", store=store)

    promote(second, name="one")

    assert "from 2 captures" in promote(store, "--id", "chat", name="both")
    assert project.outcomes() == {"one": NEVER_CALLED, "both": NEVER_CALLED}


def test_a_test_of_one_turn_is_not_met_by_another_turns_call(project):
    answers = iter([STATUS, "On its way.", "It was paid."])
    project.model.script = lambda _: next(answers)
    project.converse("Where is order 1?", "And my refund?")

    assert "passes as it is" in promote("store", "--id", "chat", "--turn", "1", name="first")
    assert "passes as it is" not in promote("store", "--id", "chat", "--turn", "2", name="second")
    beyond = run("promote", "store", "--id", "chat", "--turn", "3", "--name", "third")

    assert "@pytest.mark.replay(from_turn=2)" in written("second")
    assert 'agent_run.trace.turn(2).assert_called("status")' in written("second")
    assert beyond.exit_code == 2 and "no turn 3" in beyond.stderr
    outcomes = project.outcomes()
    assert outcomes.keys() == {"first", "second"} and outcomes["first"] == "passed"
    assert outcomes["second"].startswith(NEVER_CALLED)


def test_a_conversation_with_names_promotes_without_them_and_replays(project, server):
    server.respond = lambda _: {"first_name": "Ngozi", "street": "4 Privet Drive"}
    project.deploy(server)
    answers = iter([STATUS, "Ngozi, it goes to 4 Privet Drive.", "Tell Ms Harker, Ngozi."])
    project.model.script = lambda _: next(answers)
    project.converse("I am Ngozi. Where is it?", "Is it for Mina Harker?")

    told = promote("store", "--id", "chat", "--replace", "Mina Harker=Jo Doe", "--replace=Zed=Al")

    text = written() + Path("cassettes/tests/test_bug/test_bug.json").read_text(encoding="utf-8")
    assert [word for word in ("Ngozi", "Privet", "Mina", "Harker") if word in text] == []
    assert "Is it for Jo Doe?" in written() and "Tell Ms Doe" in text
    assert "addresses, now" in told and "'Zed' was not found" in told
    assert project.outcomes() == {"bug": "passed"}
