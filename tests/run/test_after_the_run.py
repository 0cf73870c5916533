"""What must not happen as a run ends or afterwards: a spoiled cassette, or a silent live call."""

import subprocess
import sys
import threading
import unittest
from pathlib import Path

import httpx
import pytest

import replay

LATE = """
import sys, threading, httpx, replay
go = threading.Event()
def late():
    {wait}
    httpx.post(sys.argv[1], verify=False)
with replay.use("a.json"):
    thread = threading.Thread(target=late)
    thread.start()
{then}
"""


def get(url):
    return httpx.get(url, verify=False)


@pytest.mark.parametrize("record", ["all", "changed"])
def test_a_recording_with_no_traffic_leaves_the_cassette(server, record, recwarn):
    with replay.use("a.json", record="all"):
        get(server.url)
    before = Path("a.json").read_bytes()
    with replay.use("a.json", record="all"):
        pass
    assert "the run made no request" in str(recwarn.pop(replay.ReplayWarning).message)
    with replay.use("a.json", record=record):
        pass
    assert Path("a.json").read_bytes() == before


@pytest.mark.parametrize("scope", ["test", "class"])
def test_a_failed_unittest_saves_nothing_and_reports_a_miss_once(server, scope):
    def failures(record, *, passes):
        class Test(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                if scope == "class":
                    cls.enterClassContext(replay.use("a.json", record=record))

            def test_x(self):
                if scope == "test":
                    self.enterContext(replay.use("a.json", record=record))
                get(server.url)
                assert passes

        result = unittest.TestSuite([Test("test_x")]).run(unittest.TestResult())
        return len(result.errors + result.failures)

    assert failures("none", passes=True) == 1
    assert failures("new", passes=False) == 1
    assert not Path("a.json").exists()
    assert failures("new", passes=True) == 0
    assert Path("a.json").exists()


def test_a_timer_that_outlives_its_run_is_refused(server):
    go = threading.Event()
    refusals = []

    def late():
        go.wait(30)
        with pytest.raises(replay.Mismatch, match="that run is over") as refusal:
            get(server.url)
        refusals.append(refusal)

    with replay.use("a.json"):
        timer = threading.Timer(0, late)
        timer.start()
    go.set()
    timer.join()
    assert (len(refusals), server.seen) == (1, [])


@pytest.mark.parametrize(
    ("wait", "then", "said", "sent"),
    [
        ("go.wait()", "go.set(); thread.join()", "ReplayWarning: HTTP to", 1),
        ("threading.main_thread().join()", "", "was not sent", 0),
    ],
)
def test_a_scripts_late_thread_is_reported_or_refused(server, wait, then, said, sent):
    script = LATE.format(wait=wait, then=then)
    done = subprocess.run(
        [sys.executable, "-c", script, server.url], capture_output=True, text=True
    )
    assert said in done.stderr
    assert len(server.seen) == sent
