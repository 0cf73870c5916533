"""What must not happen as a run ends or afterwards: a spoiled cassette, or a silent live call."""

import asyncio
import re
import subprocess
import sys
import threading
import unittest
from functools import partial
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


@replay.frozen
def charge(ledger):
    Path(ledger).touch()


@replay.frozen
async def charge_async(ledger):
    Path(ledger).touch()


@replay.tool
def look_up(ledger):
    Path(ledger).touch()


CHARGES = {"sync": charge, "async": lambda ledger: asyncio.run(charge_async(ledger))}


def after_a_run(make_thread, function, record="none"):
    """Call `function` from a thread that a run has started, and return what it raised."""
    go = threading.Event()
    raised = []

    def late():
        go.wait(30)
        try:
            function("ledger")
        except replay.Mismatch as miss:
            raised.append(str(miss))

    with replay.use("a.json", record=record):
        thread = make_thread(late)
        thread.start()
    go.set()
    thread.join()
    return raised


@pytest.mark.parametrize("function", CHARGES.values(), ids=CHARGES)
def test_a_late_timers_frozen_function_is_refused(function):
    [refusal] = after_a_run(partial(threading.Timer, 0), function)
    assert refusal.startswith("a call to test_after_the_run.charge")
    assert "that run is over" in refusal
    assert not Path("ledger").exists()


@pytest.mark.parametrize(("function", "record"), [(charge, "all"), (look_up, "none")])
def test_a_late_timer_may_call_what_would_have_run_inside_the_run(function, record):
    assert after_a_run(partial(threading.Timer, 0), function, record) == []
    assert Path("ledger").exists()


def test_a_scripts_late_thread_is_warned_of_its_frozen_function_and_the_script_is_not():
    script = """
import threading, replay
@replay.frozen
def charge(): print("charged")
@replay.frozen
def plain(): print("plain")
go = threading.Event()
with replay.use("a.json"):
    thread = threading.Thread(target=lambda: go.wait() and charge())
    thread.start()
go.set(); thread.join(); plain()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["charged", "plain"]
    assert re.findall(r"ReplayWarning: a call to \w+\.(\w+) went live", done.stderr) == ["charge"]
