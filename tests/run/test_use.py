import asyncio
import os
import random
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from multiprocessing.pool import ThreadPool
from pathlib import Path

import httpx
import pytest
import time_machine

import replay
from replay._cassette import files
from tests.support import agent
from tests.support.servers import Reply, call


def get(url):
    return httpx.get(url, verify=False).json()


@pytest.mark.parametrize("suffix", [".json", ".msgpack"])
@pytest.mark.parametrize("stream", [False, True])
def test_records_an_agent_and_replays_it_with_the_servers_stopped(model, shop, suffix, stream):
    model.script = [call("status", order_id="1"), "It is paid."]
    for _ in range(2):
        with replay.use(f"c{suffix}", record="new") as run:
            assert agent.reply(model.base_url, shop.url, stream=stream) == "It is paid."
        run.trace.assert_called("status", {"order_id": "1"}, result="paid")
        assert run.trace.tool_calls == replay.load(f"c{suffix}").trace.tool_calls
        model.stop()
        shop.stop()


def test_as_async_block_and_as_decorators(server):
    async def fetch():
        async with httpx.AsyncClient() as client:
            return (await client.get(server.url)).json()

    async def block():
        async with replay.use("c.json", record="new"):
            return await fetch()

    first = asyncio.run(block())
    decorated = replay.use("c.json")(get)
    assert decorated(server.url) == decorated(server.url) == first
    assert asyncio.run(replay.use("c.json")(fetch)()) == first
    assert len(server.seen) == 1
    assert get(server.url)["number"] == 2


def test_a_generator_cannot_be_decorated():
    with pytest.raises(replay.ReplayError, match="after the run"):
        replay.use("c.json")(lambda: (yield))


def test_a_miss_gets_past_except_exception_and_is_raised_again_first_cause_first(server):
    with pytest.raises(replay.Mismatch, match="/first") as raised, replay.use("c.json"):
        for path in ("/first", "/second"):
            with pytest.raises(replay.Mismatch), suppress(Exception):
                get(server.url + path)
        raise ValueError("what the miss led to")
    assert isinstance(raised.value.__context__, ValueError)
    assert not server.seen and not Path("c.json").exists()


def test_a_miss_does_not_hang_a_thread_pool(server):
    with pytest.raises(replay.Mismatch), replay.use("c.json"), ThreadPool(1) as pool:
        result = pool.apply_async(get, [server.url])
        result.wait(10)
    assert result.ready()


def test_a_failed_run_does_not_replace_its_cassette(server):
    with replay.use("c.json", record="new"):
        get(f"{server.url}/old")
    before = Path("c.json").read_bytes()
    with pytest.raises(ZeroDivisionError), replay.use("c.json", record="all"):
        get(f"{server.url}/new")
        raise ZeroDivisionError
    assert Path("c.json").read_bytes() == before
    assert replay.load(".replay/takes/c.json").trace.requests[0].url.endswith("/new")
    with replay.use("c.json", record="all"):
        get(f"{server.url}/newer")
    assert not Path(".replay/takes/c.json").exists()
    assert replay.load("c.json").revision == 2


def test_the_trace_is_what_this_run_sent(server):
    with replay.use("c.json", record="new"):
        httpx.post(server.url, json={"n": 1})
    with replay.use("c.json", ignore=["$.n"]) as run:
        assert run.trace.requests == []
        httpx.post(server.url, json={"n": 2})
    assert run.trace.requests[0].json() == {"n": 2}


def test_the_live_caller_gets_the_secret_and_the_file_and_messages_do_not(server):
    token = "tok" + "x9Y8" * 6
    server.respond = lambda seen: {"access_token": token, "pin": "4711"}
    with replay.use("c.json", record="new", redact=["pin"]) as run:
        assert get(server.url) == {"access_token": token, "pin": "4711"}
        get(f"{server.url}/{token}")
    with pytest.raises(AssertionError) as failure:
        run.trace.assert_requested("POST", "/")
    assert token not in Path("c.json").read_text() + str(failure.value)
    assert '"4711"' not in Path("c.json").read_text()
    with replay.use("c.json", redact=["pin"]):
        get(f"{server.url}/{get(server.url)['access_token']}")


def test_runs_side_by_side_keep_apart_and_refuse_a_thread_of_neither(server):
    both_open, tried = threading.Barrier(3), threading.Barrier(3)

    def case(name):
        with replay.use(f"{name}.json", record="new") as run:
            both_open.wait(10)
            get(f"{server.url}/{name}")
            tried.wait(10)
            assert [request.url for request in run.trace.requests] == [f"{server.url}/{name}"]

    with ThreadPoolExecutor(2) as pool:
        cases = [pool.submit(case, name) for name in "ab"]
        both_open.wait(10)
        with pytest.raises(replay.Mismatch, match="could belong to either"):
            get(f"{server.url}/neither")
        tried.wait(10)
    assert all(isinstance(future.exception(), replay.Mismatch) for future in cases)
    assert sorted(seen.path for seen in server.seen) == ["/a", "/b"]


def test_work_that_outlives_a_frozen_run_does_not_go_live(server):
    over = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with replay.use("c.json"):
            late = pool.submit(lambda: over.wait(10) and get(server.url))
        over.set()
        assert "that run is over" in str(late.exception())
        assert not server.seen
        assert pool.submit(get, server.url).result()["number"] == 1


def test_reading_past_where_the_recording_stopped_is_a_miss(server):
    server.respond = lambda seen: Reply(iter([b"one", b"two"]))
    with replay.use("c.json", record="new"), httpx.stream("GET", server.url):
        pass
    with pytest.raises(replay.Mismatch, match="read further"), replay.use("c.json"):
        httpx.get(server.url)


def test_placeholders_are_for_replays_and_never_go_live(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "mine")
    with replay.use("c.json"):
        key = os.environ["OPENAI_API_KEY"]
        assert os.environ["ANTHROPIC_API_KEY"] == "mine"
    with pytest.raises(replay.ReplayError, match="placeholder"), replay.use("c.json", record="all"):
        assert "OPENAI_API_KEY" not in os.environ
        with suppress(Exception):
            httpx.get(server.url, headers={"x-api-key": key})
    assert not server.seen


def test_the_guard_refuses_what_allow_hosts_does_not_name():
    with pytest.raises(replay.Mismatch, match=r'allow_hosts=\["db.test"\]'), replay.use("c.json"):
        socket.getaddrinfo("db.test", 5432)
    with replay.use("c.json", allow_hosts=["*.test"]), pytest.raises(OSError, match="test suite"):
        socket.getaddrinfo("db.test", 5432)


def test_a_child_process_that_an_old_cassette_lacks_is_warned_of_once(tmp_path):
    (tmp_path / "c.json").write_text('{"format": 1, "interactions": []}')
    with pytest.warns(replay.ReplayWarning, match="child process") as caught, replay.use("c.json"):
        for _ in range(2):
            subprocess.run([sys.executable, "-c", ""], check=True)
    assert len(caught) == 1


def test_the_clock_goes_back_to_the_recording_in_its_zone(server):
    def ask():
        return get(f"{server.url}/?now={datetime.now().isoformat()}")

    with replay.use("c.json", record="new", clock=True):
        ask()
    with time_machine.travel(datetime.now(UTC) + timedelta(days=40)):
        for mode in ("none", "changed"):
            with replay.use("c.json", record=mode, clock=True):
                ask()
        with pytest.raises(replay.Mismatch, match="clock=True"), replay.use("c.json"):
            ask()
    path, recorded = Path("c.json"), replay.load("c.json").origin.recorded_at.isoformat()
    path.write_text(path.read_text().replace(recorded, "2020-01-01T23:30:00-03:30"))
    with replay.use(path, clock=True, allow_unplayed=True):
        assert str(datetime.now()) == "2020-01-01 23:30:00"
    assert datetime.now().year > 2020


def test_a_large_download_is_stored_once_and_points_to_msgpack(server):
    archive = random.Random(0).randbytes(files.LARGE_BYTES)
    server.respond = lambda _: Reply(archive)
    warning = pytest.warns(replay.ReplayWarning, match=r"is large .*\.msgpack")
    with warning, replay.use("c.json", record="all"):
        for mirror in "abc":
            httpx.get(f"{server.url}/{mirror}.zip", verify=False)

    assert Path("c.json").stat().st_size < 1.5 * len(archive)
    with replay.use("c.json"):
        for mirror in "abc":
            assert httpx.get(f"{server.url}/{mirror}.zip", verify=False).content == archive


@pytest.mark.parametrize("mode", ["none", "new", "changed"])
def test_old_age_alone_sends_nothing_live(model, shop, mode):
    with time_machine.travel(datetime(2001, 1, 1, tzinfo=UTC)), replay.use("c.json", record="all"):
        agent.reply(model.base_url, shop.url)
    saved = Path("c.json").read_bytes()
    assert b"2001-01-01" in saved

    with replay.use("c.json", record=mode):
        assert agent.reply(model.base_url, shop.url) == "Hello!"
    assert (Path("c.json").read_bytes(), len(model.seen)) == (saved, 1)
