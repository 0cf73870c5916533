"""Real vcrpy replays our export, and we replay its recording."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import requests

import replay
from tests.support import agent
from tests.support.servers import Model, Reply, Server, Shop, call

ROOT = Path(__file__).resolve().parents[2]
SCRIPT = [call("status", order_id="1"), "Payé."]
FILE = b"\xff\x00binary"

# In a process of its own, since both libraries patch the same clients.
UNDER_VCRPY = """
import json, sys
import requests, vcr
from tests.support import agent, loopback_only

loopback_only.enforce()
mode, model, shop, files = sys.argv[1:]
# vcrpy's own "body" tells the b"" that httpx sends from the None that requests does.
recorder = vcr.VCR()
recorder.register_matcher("bytes", lambda a, b: (a.body or b"") == (b.body or b""))
with recorder.use_cassette(
    "case.yaml",
    record_mode=mode,
    match_on=["method", "uri", "bytes"],
    filter_query_parameters=[("api_key", "DUMMY")],
    filter_headers=[("authorization", "DUMMY")],
) as cassette:
    answers = [agent.reply(model, shop, stream=stream) for stream in (False, True)]
    params = {"api_key": "one"} if mode == "all" else {}
    answers.append(requests.get(files, params=params).content.hex())
    assert mode == "all" or cassette.all_played
print(json.dumps(answers))
"""
ANSWERS = ["Payé.", "Payé.", FILE.hex()]


def under_vcrpy(mode, *urls):
    paths = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
    command = [sys.executable, "-c", UNDER_VCRPY, mode, *urls]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, timeout=120
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return json.loads(done.stdout)


def work(model, shop, files, **params):
    answers = [agent.reply(model, shop, stream=stream) for stream in (False, True)]
    return [*answers, requests.get(files, params=params).content.hex()]


def download(seen):
    return Reply(gzip.compress(FILE), headers={"Content-Encoding": "gzip"})


def test_vcrpy_replays_our_export():
    with Model(SCRIPT) as model, Shop() as shop, Server(download) as files:
        urls = model.base_url, shop.url, files.url
        with replay.use("case.json", record="all"):
            work(*urls)
    replay.load("case.json").save("case.yaml")

    assert under_vcrpy("none", *urls) == ANSWERS


def test_we_replay_its_recording():
    with Model(SCRIPT) as model, Shop() as shop, Server(download) as files:
        urls = model.base_url, shop.url, files.url
        assert under_vcrpy("all", *urls) == ANSWERS

    with replay.use("case.yaml") as run:
        assert work(*urls, api_key="two") == ANSWERS
    run.trace.assert_called("status", {"order_id": "1"}, result="paid", times=2)

    with pytest.raises(replay.Mismatch, match="Be brief"), replay.use("case.yaml"):
        agent.reply(model.base_url, shop.url, system="Be brief.")
