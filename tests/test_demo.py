"""The demo and the recording script, run as their shell scripts run them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    for part in ("examples", "cassettes"):
        shutil.copytree(
            ROOT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__", "node_modules")
        )
    shutil.copy(ROOT / "pyproject.toml", folder)
    return folder


def python(checkout, *arguments):
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, cwd=checkout, capture_output=True, text=True, timeout=900)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path: path.read_bytes() for path in files}


def test_the_demo_tells_its_stories_and_leaves_the_checkout_alone(checkout, monkeypatch):
    monkeypatch.setenv("REPLAY_RECORD", "all")  # The user's settings must not reach its commands.
    before = contents(checkout)

    demo = python(checkout, "examples.demo")

    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "check_refund_status was never called" in demo.stdout
    assert "$ replay promote" in demo.stdout
    assert "def test_skipped_check(agent_run):" in demo.stdout
    assert demo.stdout.count("# Scripted: ") == 2
    assert "check_return_policy is now called before check_refund_status" in demo.stdout
    assert "trial of 20 captures: 16 the same; 4 now call check_refund_status" in demo.stdout
    assert "1 of 3 edits makes the test fail" in demo.stdout
    assert len(demo.stdout.splitlines()) <= 140
    assert contents(checkout) == before


def test_the_demo_stops_at_a_step_that_goes_otherwise(checkout):
    (checkout / "cassettes/examples/test_refunds/test_greeting.json").unlink()

    demo = python(checkout, "examples.demo")

    assert demo.returncode == 1
    assert "exited with 1, not 0" in demo.stderr
    assert "test_greeting" in demo.stderr


def test_a_case_and_the_bug_can_be_recorded_again(checkout):
    bug = checkout / "cassettes/examples/invented_status.json"
    (checkout / "cassettes/examples/test_refunds/test_greeting.json").unlink()

    recording = python(checkout, "examples.record", "scripted", "greeting", "invented_status")

    assert recording.returncode == 0, recording.stdout + recording.stderr
    assert "invented_status: recorded at try 5" in recording.stdout
    assert "25 May" in json.loads(bug.read_bytes())["summary"][-1]
    replaying = python(checkout, "pytest", "examples", "--replay-gate")
    assert replaying.returncode == 0, replaying.stdout
