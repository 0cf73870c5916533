"""`--replay-bisect` from the command line, against a scripted model."""

import random

import pytest

from tests.support.servers import Reply, call

TEST = """
def test_status(agent_run):
    reply()
    agent_run.trace.assert_called("status")
"""
OLD = [f"Rule {number}: be careful." for number in range(1, 31)]
TODAY = [f"Rule {number}: be quick." for number in range(1, 31)]


@pytest.fixture
def recorded(project, shop, model, monkeypatch, tmp_path):
    # Loading the usual certificates for each varied request would take most of these tests' time.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    project.write("prompt.txt", "\n".join(OLD))
    project.tests(TEST)
    project.pytest("--replay-record=new").assert_outcomes(passed=1)
    shop.stop()
    model.seen.clear()
    return project


@pytest.fixture
def edited(recorded):
    recorded.write("prompt.txt", "\n".join(TODAY))
    return recorded


def swayed_by(*lines, good=1.0, bad=0.0):
    """Return a script that looks the order up less often if its prompt has all of `lines`."""
    chance = random.Random(0)

    def script(request):
        if request["messages"][-1]["role"] == "tool":
            return "It is paid."
        prompt = request["messages"][0]["content"].split("\n")
        rate = bad if set(lines) <= set(prompt) else good
        return call("status", order_id="1") if chance.random() < rate else "Paid, I guess."

    return script


def test_names_the_line_under_noise_and_changes_no_file(edited, model):
    [cassette] = edited.root.glob("cassettes/**/*.json")
    before = cassette.read_bytes()
    model.script = swayed_by(TODAY[16], good=0.9, bad=0.3)
    result = edited.pytest("--replay-bisect")
    assert result.ret == 1
    result.stdout.fnmatch_lines(
        [
            "--replay-bisect: 1 case, about 200 model calls*",
            "bisect: a culprit found in 1 of 1 case",
            "*test_status: 1 of 30 edits makes the test fail",
            "    system prompt, line 17",
            "    - Rule 17: be careful.",
            "    + Rule 17: be quick.",
            "    the old prompt with the culprit * passed (95% interval*",
            "    today's prompt without the culprit * passed (95% interval*",
            "  A run failed with: AssertionError: status was never called*",
            f"  It took * runs and {len(model.seen)} model calls.",
        ]
    )
    assert "```diff\nsystem prompt, line 17\n" in (edited.root / ".replay/bisect.md").read_text()
    assert cassette.read_bytes() == before
    assert not (edited.root / ".replay/takes").exists()


def test_names_two_lines_that_only_fail_together(edited, model):
    model.script = swayed_by(TODAY[3], TODAY[25])
    edited.pytest("--replay-bisect").stdout.fnmatch_lines(
        [
            "*test_status: 2 of 30 edits together make the test fail",
            "    system prompt, line 4",
            "    system prompt, line 26",
        ]
    )


@pytest.mark.parametrize(
    ("script", "exits", "words"),
    [
        (swayed_by(), 1, "the old prompt fails too*"),
        (swayed_by("no such line"), 0, "the test passed every time with today's prompt*"),
        (lambda request: Reply({}, 429), 1, "the model could not be asked*"),
    ],
)
def test_says_why_it_names_no_culprit(edited, model, script, exits, words):
    model.script = script
    result = edited.pytest("--replay-bisect")
    assert result.ret == exits
    result.stdout.fnmatch_lines(["*culprit found in 0 of 1 case", f"*test_status: {words}"])


def test_calls_no_model_if_nothing_was_edited(recorded, model):
    result = recorded.pytest("--replay-bisect")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*; 1 passed with no prompt changed"])

    recorded.tests(TEST.replace('"status"', '"refund"'))
    result = recorded.pytest("--replay-bisect")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*test_status: the test fails, but its prompts*"])
    assert model.seen == []


def test_a_stop_gives_the_rates_and_the_suspect_so_far(edited, model):
    model.script = swayed_by(TODAY[16])
    result = edited.pytest("--replay-bisect", "--replay-max-calls=32")
    result.assert_outcomes(skipped=1)
    assert len(model.seen) == 32
    result.stdout.fnmatch_lines(
        [
            "Stopped at --replay-max-calls=32*",
            "*test_status: stopped before the evidence was enough",
            "  The suspect, which is not confirmed:",
            "    the old prompt *5/5 passed*",
        ]
    )


def test_a_secret_in_the_culprit_is_not_shown(recorded, model):
    key = "sk-proj-" + "aB3dE5gH7j" * 20
    line = f"Sign in with {key}"
    recorded.write("prompt.txt", "\n".join([*OLD, line]))
    model.script = swayed_by(line)
    result = recorded.pytest("--replay-bisect", "--replay-report=report.html")
    result.stdout.fnmatch_lines(["    + Sign in with *REDACTED*"])
    written = [(recorded.root / name).read_text() for name in ("report.html", ".replay/bisect.md")]
    assert all(key[:20] not in text for text in (result.stdout.str(), *written))


@pytest.mark.parametrize(
    "flags",
    [
        ["--replay-bisect", "--replay-record=changed"],
        ["--replay-bisect", "--replay-samples=2"],
        ["--replay-bisect", "--replay-gate"],
        ["--replay-bisect", "--replay-max-calls=-1"],
        ["--replay-max-calls=5", "--replay-record=all"],
    ],
)
def test_flags_that_contradict_each_other_are_refused(project, flags):
    assert project.pytest(*flags).ret == pytest.ExitCode.USAGE_ERROR


STREAMING = """
import asyncio, json, openai

async def ask(description, folder):
    tools = [{"type": "function", "function": {"name": "status", "description": description}}]
    messages = [
        {"role": "system", "content": f"Keep notes in {folder}.\\n{os.environ['TONE']}"},
        {"role": "user", "content": "Where is order 1?"},
    ]
    async with openai.AsyncOpenAI(base_url=os.environ["MODEL_URL"], api_key="k") as client:
        stream = await client.chat.completions.create(
            model="m", messages=messages, tools=tools, stream=True
        )
        return [chunk async for chunk in stream]

def test_status(agent_run, tmp_path):
    asyncio.run(ask(os.environ["DESCRIPTION"], tmp_path))
    agent_run.trace.assert_called("status")
"""


def test_names_a_tools_description_in_an_async_sdks_stream(recorded, model, monkeypatch):
    def script(request):
        is_slow = "slow" in request["tools"][0]["function"]["description"]
        return "Paid, I guess." if is_slow else call("status", order_id="1")

    model.script = script
    recorded.tests(STREAMING, "tests/test_b.py")
    monkeypatch.setenv("TONE", "Be kind.")
    monkeypatch.setenv("DESCRIPTION", "Looks up an order.")
    recorded.pytest("tests/test_b.py", "--replay-record=new").assert_outcomes(passed=1)
    monkeypatch.setenv("TONE", "Be warm.")
    monkeypatch.setenv("DESCRIPTION", "Is slow.")
    recorded.pytest("tests/test_b.py", "--replay-bisect").stdout.fnmatch_lines(
        ["*: 1 of 2 edits makes the test fail", "    tool status, description", "    - Looks up*"]
    )
    assert not any(b"__BOUND" in seen.body for seen in model.seen)


def test_a_pinned_case_is_only_replayed(edited, model):
    edited.tests('@pytest.mark.replay(record="none")' + TEST)
    result = edited.pytest("--replay-bisect")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*no longer matches*", "bisect: no case took part.*"])
    assert model.seen == []
