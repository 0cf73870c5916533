"""What a capture holds, and which are kept."""

import asyncio
import gzip
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path

import httpx
import pydantic
import pytest

import replay
from tests.support import agent
from tests.support.http_clients import CLIENTS
from tests.support.servers import Reply, call
from tests.support.stored_captures import STORE, captures, counts, paths, run_script


@pytest.mark.parametrize("stream", [False, True])
def test_a_capture_holds_the_conversation(recorder, model, shop, stream):
    model.script = [call("status", order_id="1"), "It is paid."]
    before = datetime.now(UTC)
    with recorder.capture("conversation-93", input="Where is order 1?", tags={"release": 7}):
        assert agent.reply(model.base_url, shop.url, stream=stream) == "It is paid."

    [capture] = captures(recorder)
    origin = capture.origin
    assert (origin.source, origin.id) == ("production", "conversation-93")
    assert (origin.input, origin.tags) == ("Where is order 1?", {"release": "7"})
    assert before <= origin.recorded_at <= datetime.now(UTC)
    assert (origin.exception, origin.cut_short) == (None, None)
    assert [each.lane for each in capture.interactions] == ["model", "world", "model"]
    capture.trace.assert_called("status", {"order_id": "1"}, result="paid")
    assert counts(recorder) == {"written": 1}


@pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.__name__)
def test_each_client_sends_and_gets_what_it_would_without_a_capture(recorder, server, client):
    packed = gzip.compress(b"hello")
    headers = {"Content-Encoding": "gzip", "X-Kind": "greeting"}
    server.respond = lambda _: Reply(iter([packed[:9], packed[9:]]), 201, headers)

    def post():
        got = opened.fetch(f"{server.url}/upload", "POST", iter([b"one ", b"two"]))
        seen = server.seen[-1]
        return got.status, got.header("X-Kind"), got.body, seen.headers.items(), seen.body

    with client() as opened:
        plain = post()
        with recorder.capture("one"):
            assert post() == plain

    [capture] = captures(recorder)
    [interaction] = capture.interactions
    assert (interaction.request.body, interaction.response.body) == (b"one two", b"hello")
    assert capture.origin.cut_short is None


def test_an_exception_passes_through_and_keeps_an_unsampled_capture(get):
    recorder, error = replay.Recorder(STORE, sample=0), KeyError("4821")
    with pytest.raises(KeyError) as raised, recorder.capture("one"):
        get("/before")
        raise error

    assert raised.value is error
    [capture] = captures(recorder)
    assert (capture.origin.exception, paths(capture)) == ("KeyError: '4821'", ["/before"])


def test_a_transport_error_is_captured(recorder, server, get):
    server.stop()
    with recorder.capture("one"), pytest.raises(httpx.ConnectError):
        get("/")
    assert captures(recorder)[0].interactions[0].error.kind == "refused"


def test_frozen_calls_are_captured_and_replay(recorder, get):
    @replay.frozen
    def find(order):
        get("/database")
        return {"order": order, "due": date(2026, 1, 31)}

    @replay.frozen
    async def cancel(order):
        raise LookupError(order)

    def work():
        with pytest.raises(LookupError):
            asyncio.run(cancel("1"))
        return find("1")

    with recorder.capture("one"):
        live = work()
    assert [each.request.method for each in captures(recorder)[0].interactions] == ["CALL"] * 2
    get = None
    with replay.use(next(STORE.glob("*.msgpack"))):
        assert work() == live


def test_keep_sees_the_trace_of_what_is_not_sampled(model, shop):
    recorder = replay.Recorder(STORE, sample=0, keep=lambda trace: not trace.tool_calls)
    for id, model.script in {"asked": [call("status", order_id="1"), "Ok"], "lied": ["Ok"]}.items():
        with recorder.capture(id):
            agent.reply(model.base_url, shop.url)
    assert [capture.origin.id for capture in captures(recorder)] == ["lied"]
    assert counts(recorder) == {"written": 1, "skipped": 1}


@pytest.mark.parametrize("turns", [1, 400])
def test_keep_gets_a_whole_trace_from_the_helper_process(model, shop, turns):
    traces = []
    recorder = replay.Recorder(STORE, sample=0, keep=lambda trace: traces.append(trace) or True)
    key = "sk-" + "aB3dE5gH" * 6
    model.script = [call("status", order_id="1"), f"Your key is {key}."]
    messages = []
    with recorder.capture("one"), httpx.Client(base_url=model.base_url) as client:
        agent.reply(model.base_url, shop.url)
        model.script = lambda _: "Ok"
        for turn in range(turns):
            messages.append(
                {"role": "user", "content": "é" * (300_000 if turn == turns - 1 else 1)}
            )
            reply = client.post("/chat/completions", json={"model": "m", "messages": messages})
            messages.append(reply.json()["choices"][0]["message"])
    [capture] = captures(recorder)
    [trace] = traces
    assert trace.tool_calls == capture.trace.tool_calls != []
    assert len(trace.steps) == turns + 2
    assert trace.steps[-1].messages[-1].text == "é" * 300_000
    trace.assert_called("status")
    assert key in trace.replies[0]
    assert key not in str(trace)


def test_sampling_keeps_a_conversation_whole_across_processes(monkeypatch):
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        run_script("""
            import replay
            recorder = replay.Recorder("captures", sample=0.1)
            for number in range(500):
                with recorder.capture(f"conversation-{number}"):
                    pass
            assert recorder.flush()
        """)
    ids = [capture.origin.id for capture in captures()]
    assert 30 < len(set(ids)) < 70
    assert {ids.count(id) for id in ids} == {2}


def test_nothing_is_queued_or_written_without_a_reason_to_keep_it(get):
    recorder = replay.Recorder(STORE, sample=0)
    with recorder.capture("one"):
        get("/")
    assert recorder.stats.skipped == 1  # At once, so by this thread.
    assert recorder.flush(0) and not STORE.exists()


def test_the_input_is_copied_as_it_was_at_the_start(recorder):
    @dataclass
    class Order:
        placed: date

    class Turn(pydantic.BaseModel):
        text: str
        hidden: pydantic.SecretStr

    history = [Turn(text="Hi", hidden="x"), Order(date(2026, 1, 31)), (1, None), object()]
    with recorder.capture(93, input=history, tags=["beta"]):
        history.clear()

    origin = captures(recorder)[0].origin
    assert (origin.id, origin.tags) == ("93", {"beta": ""})
    assert origin.input == [
        {"text": "Hi", "hidden": "<pydantic.types.SecretStr>"},
        {"placed": "2026-01-31"},
        [1, None],
        "<builtins.object>",
    ]


def test_a_response_may_be_read_after_the_block(recorder, server, gate):
    def chunks():
        yield "early "
        gate.wait()
        yield "late"

    server.respond = lambda _: Reply(chunks())
    with httpx.Client(verify=False) as client:
        with recorder.capture("one"):
            response = client.send(client.build_request("GET", server.url), stream=True)
        gate.set()
        assert response.read() == b"early late"
    [capture] = captures(recorder)
    assert (capture.interactions[0].response.text, capture.origin.cut_short) == ("early late", None)


def test_under_a_run_the_run_answers_and_nothing_is_stored(recorder, server, get):
    def serve(path):
        with recorder.capture("one"):
            return get(path).json()

    with replay.use("case.json", record="all"):
        live = serve("/a")
    with replay.use("case.json"):
        assert serve("/a") == live
    with pytest.raises(replay.Mismatch), replay.use("case.json"):
        serve("/b")
    assert len(server.seen) == 1
    assert counts(recorder) == {"skipped": 3} and not STORE.exists()

    serve("/c")
    assert paths(*captures(recorder)) == ["/c"]


def test_production_imports_no_pytest_and_has_no_guard(server):
    run_script(
        """
        import socket, sys
        import replay
        connect = socket.socket.connect
        recorder = replay.Recorder("captures")
        import requests  # After the recorder.
        with recorder.capture("one"):
            requests.get(sys.argv[1] + "/a")
        assert recorder.flush()
        assert socket.socket.connect is connect
        unwanted = {"pytest", "_pytest", "fsspec", "httpx", "rich", "replay._adapters.guard_hooks"}
        assert not unwanted & set(sys.modules), unwanted & set(sys.modules)
        """,
        server.url,
    )
    assert paths(*captures()) == ["/a"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"store": ""}, "takes a folder or a URL"),
        ({"store": "nowhere://bucket"}, "nowhere://bucket cannot be used"),
        ({"sample": 10}, "sample must be a number from 0 to 1"),
        ({"sample": float("nan")}, "sample must be a number from 0 to 1"),
        ({"keep": True}, "keep must be a plain function"),
        ({"keep": asyncio.sleep}, "keep must be a plain function"),
        ({"personal": "CUST-1"}, "personal must be a list"),
        ({"personal": ["("]}, "not a valid regex"),
        ({"personal": [5]}, "personal"),
        ({"redact": "pin"}, "must be a list"),
        ({"max_queue_bytes": 0}, "max_queue_bytes must be a positive whole number"),
    ],
)
def test_a_wrong_argument_is_refused_at_start_up(arguments, message):
    with pytest.raises(replay.ReplayError, match=re.escape(message)):
        replay.Recorder(**{"store": STORE, **arguments})
    assert list(Path().iterdir()) == []
