"""What the runner does for every experiment, shown with a small one of the tests' own."""

import os
import signal
import subprocess
import sys
import threading

import pytest

from tests.support.servers import call

# It asks the live model three times, and takes a failed run as a finding.
THRICE = """
from replay._experiments.experiment import LIVE_MODEL, Observation, Variation, model_calls
from replay._experiments.report import Report, Section, Table
from replay._experiments.table import EXPERIMENTS, Experiment

EXPERIMENTS.append(Experiment("thrice", __name__, "ask three times"))

def estimate(cassette, settings):
    return 3 * model_calls(cassette)

def investigate(subject):
    for _ in range(3):
        outcome = subject.run(Variation(LIVE_MODEL))
        yield Observation({"said": outcome.trace.final_text or ""}, outcome.failure)

def report(cases):
    sections = [
        Section(case.test, [Table(["said"], [[seen.facts["said"]] for seen in case.observations])])
        for case in cases
    ]
    return Report(f"{sum(len(case.observations) for case in cases)} answers", sections)
"""
TESTS = """
@pytest.fixture(scope="module")
def wide():
    with open("wide.log", "a") as log:
        print("up", file=log)
        yield
        print("down", file=log)

@pytest.mark.parametrize("number", [1, 2])
def test_status(agent_run, wide, number):
    reply()
    agent_run.trace.assert_called("status")
"""


@pytest.fixture
def recorded(project, model, shop):
    project.write("thrice.py", THRICE)
    project.tests(TESTS)
    project.pytest("--replay-record=new").assert_outcomes(passed=2)
    (project.root / "wide.log").unlink()
    model.seen.clear()
    shop.seen.clear()
    return project


def thrice(project, *flags, workers=0):
    arguments = ["--replay-thrice", *flags]
    plugins = []
    if workers:
        arguments.append(f"-n{workers}")
        plugins.append("xdist")
    return project.pytest(*arguments, first=["thrice"], plugins=plugins, subprocess=True)


def files_of(project):
    found = [*project.root.glob("cassettes/**/*.json"), *project.root.glob(".replay/takes/**/*")]
    return {path: path.read_bytes() for path in found if path.is_file()}


def test_says_the_cost_first_and_reports_in_each_medium(recorded, model):
    model.script = [call("status", order_id="1"), "<b>Paid</b> | *in full*"]
    result = thrice(recorded, "--replay-report=report.html")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(
        [
            "--replay-thrice: 2 cases, about 12 model calls (*",
            "--replay-thrice: 1 run, 2 of about 12 model calls so far, at *test_status?1?",
            "*12 live model calls*",
            "6 answers",
            "    <b>Paid</b> | *in full*",
            "as Markdown: .replay/thrice.md",
        ]
    )
    markdown = (recorded.root / ".replay/thrice.md").read_text()
    assert markdown.count(r"| \<b\>Paid\</b\> \| \*in full\* |") == 6
    page = (recorded.root / "report.html").read_text()
    assert page.count("<td>&lt;b&gt;Paid&lt;/b&gt; | *in full*</td>") == 6
    assert (recorded.root / "wide.log").read_text() == "up\ndown\n"


def test_changes_no_file_and_sends_no_write_whatever_the_settings(
    recorded, model, shop, monkeypatch
):
    before = files_of(recorded)
    model.script = [call("refund", order_id="1"), "Refunded."]
    monkeypatch.setenv("REPLAY_RECORD", "all")
    result = thrice(recorded, "--replay-live-world=all")
    result.assert_outcomes(failed=2)
    assert len(model.seen) == 6
    assert shop.seen == []
    assert files_of(recorded) == before


@pytest.mark.parametrize("workers", [0, 2])
def test_stops_at_the_limit_with_what_it_has(recorded, model, workers):
    result = thrice(recorded, "--replay-max-calls=5", workers=workers)
    result.assert_outcomes(skipped=2)
    assert len(model.seen) == 5
    assert result.stdout.str().count("2 cases, about 12 model calls (at most 5)") == 1
    result.stdout.fnmatch_lines(
        ["*5 live model calls*", "[12] answers", "Stopped at --replay-max-calls=5, after *"]
    )


@pytest.mark.parametrize("flags", [[], ["-pxdist", "-n1"]])
def test_stops_at_ctrl_c_with_what_it_has(recorded, model, flags):
    answer = model.script
    ended = threading.Event()

    def script(request):
        if len(model.seen) == 5:
            os.killpg(process.pid, signal.SIGINT)
            ended.wait(60)
        return answer(request)

    model.script = script
    plugins = ["--disable-plugin-autoload", "-pthrice", "-preplay_cassettes"]
    process = subprocess.Popen(
        [sys.executable, "-m", "pytest", *plugins, "--replay-thrice", *flags],
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    output, _ = process.communicate()
    ended.set()
    assert process.returncode == pytest.ExitCode.INTERRUPTED, output
    assert "2 answers\nStopped by Ctrl-C, after 2 whole runs and 5 model calls." in output
    assert len(model.seen) == 5
    assert (recorded.root / "wide.log").read_text() == "up\ndown\n"


def test_samples_that_are_stopped_give_their_rate_and_save_nothing(recorded, model):
    before = files_of(recorded)
    model.script = [call("status", order_id="1"), "Paid, in other words."]
    result = recorded.pytest("--replay-samples=9", "--replay-record=model", "--replay-max-calls=5")
    result.assert_outcomes(skipped=2)
    result.stdout.fnmatch_lines(
        [
            "--replay-samples: 2 cases, about 36 model calls (at most 5)",
            "*: 2/2 passed (*), stopped *",
        ]
    )
    assert files_of(recorded) == before
    assert "2/2 passed" in (recorded.root / ".replay/samples.md").read_text()
