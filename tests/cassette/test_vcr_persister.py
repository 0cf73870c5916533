"""Real vcrpy and pytest-recording, with our persister and with `replay.load` of their cassette."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import replay
from tests.support.servers import Model, Reply, Server, Shop, call

ROOT = Path(__file__).resolve().parents[2]
# `scripts/env` keeps pytest-recording here, where no other run of pytest loads it.
APART = Path(sys.prefix, "apart")
KEY = "Zq7vT2mXc9LpR4sWb8NdK3hY"

# vcrpy runs in a process of its own, since both libraries patch the same clients.
PRELUDE = f"""
import asyncio, pathlib, sys
import aiohttp, httpx, pytest, requests, vcr
import replay
from tests.support import agent, loopback_only

loopback_only.enforce()
KEY = {KEY!r}
Miss = vcr.errors.CannotOverwriteExistingCassetteException
ours = vcr.VCR(match_on=["method", "uri", "body"])
ours.register_persister(replay.VcrPersister)
"""


def python(*arguments, **variables):
    paths = os.pathsep.join(filter(None, (str(ROOT), str(APART), os.environ.get("PYTHONPATH"))))
    environment = os.environ | {"PYTHONPATH": paths, **variables}
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stdout + done.stderr


REDACTED_TRAFFIC = """
url = sys.argv[1]

async def with_aiohttp():
    async with aiohttp.ClientSession() as session:
        async with session.post(url + "/old", data={"password": KEY, "n": 1}) as response:
            return await response.json(content_type=None)

def work(order="1"):
    return [
        httpx.get(url, params={"api_key": KEY, "order": order}).json(),
        requests.get(url + "/empty", headers={"Authorization": f"Bearer {KEY}"}).json(),
        httpx.post(url, json={"client_secret": KEY, "text": "é"}).json(),
        requests.post(url, data=iter([b"a", b"b"])).json(),
        asyncio.run(with_aiohttp()),
    ]

for name in ("a.yaml", "b.json", "c.msgpack", "no_suffix"):
    with ours.use_cassette(name) as cassette:
        live = work()
        cassette.get_metadata("seed", [7])
    saved = pathlib.Path(name).read_bytes()
    assert KEY.encode() not in saved
    with ours.use_cassette(name, record_mode="none") as cassette:
        with pytest.raises(Miss):
            work(order="2")
        assert work() == live
        assert cassette.all_played
        assert cassette.get_metadata("seed", None) == [7]
    with ours.use_cassette(name, record_mode="new_episodes"):
        assert work() == live
    assert pathlib.Path(name).read_bytes() == saved

# A damaged file is an error, and never a reason to go live.
for damaged in (pathlib.Path("a.yaml").read_bytes()[:-40], b"interactions: \\xff"):
    pathlib.Path("cut.yaml").write_bytes(damaged)
    with pytest.raises(replay.ReplayError, match="cut.yaml cannot be loaded"):
        with ours.use_cassette("cut.yaml"):
            work()
    assert pathlib.Path("cut.yaml").read_bytes() == damaged
"""


def test_what_was_redacted_still_replays_and_a_change_still_misses():
    def respond(seen):
        if seen.path == "/old":
            return Reply(status=302, headers={"Location": "/new"})
        body = json.dumps({"number": len(server.seen)}).encode()
        return Reply(gzip.compress(body), headers={"Content-Encoding": "gzip"})

    with Server(respond) as server:
        python("-c", PRELUDE + REDACTED_TRAFFIC, server.url)

    assert len(server.seen) == 4 * 6
    assert json.loads(Path("a.yaml").read_bytes())["format"] == 2
    for name in ("a.yaml", "b.json", "c.msgpack"):
        statuses = [each.response.status for each in replay.load(name).interactions]
        assert statuses == [200, 200, 200, 200, 302, 200]


CONFTEST = """
import os
import replay
from tests.support import loopback_only

loopback_only.enforce()

def pytest_recording_configure(config, vcr):
    if os.environ["PERSISTER"] == "ours":
        vcr.register_persister(replay.VcrPersister)
"""
SUITE = """
import os
import httpx, pytest, replay
from tests.support import agent

@pytest.mark.vcr
def test_status(vcr):
    with pytest.raises(AssertionError):  # The file may hold the call, but this run has not made it.
        replay.load(vcr).trace.assert_called("status")
    assert agent.reply(os.environ["MODEL"], os.environ["SHOP"], stream=True) == "Paid."
    replay.load(vcr).trace.assert_called("status", {"order_id": "1"}, result="paid", times=1)
    if "MORE" in os.environ:
        httpx.get(os.environ["SHOP"] + "/orders/1", params={"api_key": os.environ["MORE"]})
"""


def test_a_pytest_recording_suite_moves_to_our_format_when_it_next_saves():
    if not (APART / "pytest_recording").is_dir():
        pytest.skip("pytest-recording is missing; scripts/test installs it")
    Path("conftest.py").write_text(CONFTEST)
    Path("test_suite.py").write_text(SUITE)
    path = Path("cassettes/test_suite/test_status.yaml")

    def run(mode, persister="ours", **variables):
        before = len(model.seen) + len(shop.seen)
        plugins = ["--disable-plugin-autoload", "-precording", "-preplay_cassettes"]
        variables |= {"MODEL": model.base_url, "SHOP": shop.url, "PERSISTER": persister}
        python("-m", "pytest", *plugins, f"--record-mode={mode}", **variables)
        return len(model.seen) + len(shop.seen) - before

    with Model([call("status", order_id="1"), "Paid."]) as model, Shop() as shop:
        assert run("once", "vcrpy's") == 3
        old = path.read_text()
        assert run("none") == 0
        assert path.read_text() == old

        assert run("new_episodes", MORE=KEY) == 1
        new = path.read_text()
        assert json.loads(new)["format"] == 2
        assert KEY not in new and len(new) < len(old)
        assert run("none", MORE=KEY) == 0
        assert run("rewrite") == 3

    assert list(path.parent.iterdir()) == [path]
    replay.load(path).trace.assert_called("status", {"order_id": "1"})


AIOHTTP = """
import asyncio, warnings
import aiohttp

BODIES = [
    {"data": {"a": "1 2", "n": 1, "many": ["x", "y"]}},
    {"json": {"a": "1 2", "n": 1}},
    {"data": [("a", "1"), ("a", "2")]},
    {"data": {"file": b"\\xff", "note": "hi"}},
    {"json": ["a", "b"]},
    {"json": []},
    {"json": {"type": "text", "content": "hi"}},
    {"json": {"string": "hi"}},
]

async def send(url, bodies=BODIES):
    async with aiohttp.ClientSession() as session:
        for body in bodies:
            with warnings.catch_warnings(action="ignore"):  # Bytes as a file are deprecated.
                async with session.post(url, **body) as response:
                    assert response.status == 200
        async with session.get(url + "/old") as response:
            return await response.json()
"""


def test_we_replay_what_vcrpy_stores_for_aiohttp():
    def respond(seen):
        if seen.path == "/old":
            return Reply(status=302, headers={"Location": "/new"})
        return {"path": seen.path}

    record = "with vcr.use_cassette('old.yaml'): asyncio.run(send(sys.argv[1]))"
    with Server(respond) as server:
        python("-c", PRELUDE + AIOHTTP + record, server.url)
    names = {}
    exec(AIOHTTP, names)
    run = names["asyncio"].run

    for bodies in (names["BODIES"], names["BODIES"][::-1]):
        with replay.use("old.yaml"):
            assert run(names["send"](server.url, bodies)) == {"path": "/new"}
    with pytest.raises(replay.Mismatch), replay.use("old.yaml", allow_unplayed=True):
        run(names["send"](server.url, [{"data": {"a": "1 2", "n": 2}}]))


def test_an_exported_empty_body_passes_vcrpys_body_matcher():
    work = "httpx.get(url), httpx.post(url), urllib.request.urlopen(url).close()"
    imports = "import httpx, urllib.request\n"
    with Server() as server, replay.use("empty.yaml", record="all"):
        exec(imports + work, {"url": server.url + "/a"})

    block = "with vcr.use_cassette('empty.yaml', record_mode='none', match_on=['uri', 'body']): "
    python("-c", f"{PRELUDE}{imports}url = sys.argv[1]\n{block}{work}", server.url + "/a")
