"""`run.model.stub`, and the warning for a world stub that matches a model request."""

import openai
import pytest

import replay


def chat(model, questions=("one", "two"), retries=2):
    with openai.OpenAI(base_url=model.base_url, api_key="k", max_retries=retries) as client:
        return [
            client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}])
            .choices[0]
            .message.content
            for text in questions
        ]


@pytest.fixture
def recorded(model):
    model.script = lambda request: request["messages"][-1]["content"].upper()
    with replay.use("c.json", record="all"):
        chat(model)
    model.seen.clear()
    return model


@pytest.mark.parametrize("fault", [{"status": 429}, {"status": 503}, {"error": "timeout"}], ids=str)
@pytest.mark.parametrize("record", ["none", "changed"])
def test_a_retry_gets_the_recording_and_the_file_stays(recorded, tmp_path, fault, record):
    before = (tmp_path / "c.json").read_bytes()
    with replay.use("c.json", record=record) as run:
        run.model.stub(step=2, **fault)
        assert chat(recorded) == ["ONE", "TWO"]
    assert len(run.trace.steps) == 2
    assert str(fault.get("status", "timeout")) in str(run.trace)
    assert recorded.seen == []
    assert (tmp_path / "c.json").read_bytes() == before


def test_each_stub_fails_one_try(recorded):
    with replay.use("c.json", allow_unplayed=True) as run:
        run.model.stub(step=2, status=500)
        run.model.stub(step=2, status=429)
        with pytest.raises(openai.RateLimitError):
            chat(recorded, retries=1)
    assert run.trace.final_text == "ONE"


def test_the_failure_is_neither_sent_nor_recorded(model):
    with replay.use("c.json", record="all") as run:
        run.model.stub(step=1, status=500)
        chat(model, ["one"])
    assert len(model.seen) == len(replay.load("c.json").interactions) == 1


def test_another_sdk_raises_its_own_error(model):
    anthropic = pytest.importorskip("anthropic")
    client = anthropic.Anthropic(base_url=model.url, api_key="k", max_retries=0)
    with client, replay.use("c.json") as run:
        run.model.stub(step=1, status=429)
        with pytest.raises(anthropic.RateLimitError):
            client.messages.create(model="m", max_tokens=1, messages=[])


def test_an_aside_is_no_step(model):
    with replay.use("c.json", record="all") as run:
        run.model.stub(step=1, status=400)
        with run.aside():
            chat(model, ["judge"])
        with pytest.raises(openai.BadRequestError):
            chat(model, ["one"])


def test_a_stub_that_fails_nothing_fails_the_run(recorded):
    message = r"step=3\) failed no request.* 2 steps"
    with pytest.raises(replay.ReplayError, match=message), replay.use("c.json") as run:
        run.model.stub(step=3, status=500)
        chat(recorded)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"step": 0, "status": 500}, "counted from 1"),
        ({"step": 1}, "either status= or error="),
        ({"step": 1, "status": 500, "error": "timeout"}, "either status= or error="),
        ({"step": 1, "status": 200}, "from 400 to 599"),
        ({"step": 1, "error": "timout"}, "Did you mean 'timeout'"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with replay.use("c.json") as run, pytest.raises(replay.ReplayError, match=message):
        run.model.stub(**arguments)


@pytest.mark.parametrize("record", ["none", "all"])
def test_a_world_stub_that_matches_a_model_request_warns(recorded, record):
    message = r"stub for POST \*/chat/completions matches a model request.*model\.stub"
    warns = pytest.warns(replay.ReplayWarning, match=message)
    with warns, replay.use("c.json", record=record) as run:
        run.world.stub("POST", "*/chat/completions", status=500)
        assert chat(recorded) == ["ONE", "TWO"]
