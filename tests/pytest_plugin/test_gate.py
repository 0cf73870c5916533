"""The release gate, `--replay-gate`."""

import pytest

from tests.support.project import AGENT

RED = "\x1b[31m"
GREEN = "\x1b[32m"
GOOD = """
def test_status(agent_run):
    reply()
    agent_run.trace.assert_called("status")

def test_hello(agent_run):
    reply("Hi")
    agent_run.trace.assert_no_tools()
"""
CHECKED = "(agent_run):\n    reply()\n    assert agent_run.trace.tool_calls\n"


def gate(project, tests, *flags, **options):
    project.tests(tests)
    project.pytest("--replay-record=new")
    return project.pytest("--replay-gate", *flags, **options)


def unmet(result):
    return [int(line.split()[2][0]) for line in result.outlines if line.startswith("  NOT MET")]


def test_a_sound_suite_passes_and_shows_tool_coverage(project):
    result = gate(project, GOOD)
    assert result.ret == 0
    result.stdout.fnmatch_lines(["gate: passed", "  refund  0 cases*", "  status  1 case"])


@pytest.mark.parametrize(
    ("more", "items"),
    [
        ("@pytest.mark.skip\ndef test_x" + CHECKED, [1]),
        ("@pytest.mark.xfail\ndef test_x" + CHECKED, [1]),
        ("def test_x(agent_run):\n    reply()\n    assert agent_run.trace.final_text", [2]),
        ("@pytest.mark.skip\n@pytest.mark.replay(bug='B-1')\ndef test_x" + CHECKED, [1, 4]),
        ("@pytest.mark.replay(allow_hosts=['db.test'])\ndef test_x" + CHECKED, [5]),
    ],
)
def test_an_unmet_item_names_the_test_at_fault(project, more, items):
    result = gate(project, GOOD + more)
    assert (result.ret, unmet(result)) == (1, items)
    result.stdout.fnmatch_lines(["    * tests/test_a.py::test_x: *"])


@pytest.mark.parametrize(
    "tests",
    [
        GOOD.replace("assert_no_tools()", "assert_not_called('status')"),
        GOOD.replace("def test_status", "@pytest.mark.replay(bug='B-1')\ndef test_status"),
    ],
)
def test_the_gate_needs_a_happy_path_and_a_case_without_tools(project, tests):
    assert unmet(gate(project, tests)) == [3]


def test_a_bug_whose_test_was_deleted_fails_the_gate(project):
    assert gate(project, GOOD + "@pytest.mark.replay(bug='B-1')\ndef test_x" + CHECKED).ret == 0
    result = gate(project, GOOD)
    assert unmet(result) == [4]
    result.stdout.fnmatch_lines(["*test_x.json: no passing test uses it (B-1)"])


def test_leaving_cases_out_does_not_get_round_the_gate(project):
    assert unmet(gate(project, GOOD + "def test_x" + CHECKED, "-k", "not test_x")) == [1]
    project.tests("pytest.importorskip('absent')\ndef test_y" + CHECKED, "tests/test_b.py")
    assert unmet(project.pytest("--replay-gate")) == [1]


def test_a_suite_with_no_cases_fails_the_gate(project):
    assert project.pytest("--replay-gate").ret == 1


def test_the_gate_only_replays_whatever_the_environment_says(project, model, monkeypatch):
    monkeypatch.setenv("REPLAY_RECORD", "all")
    project.tests(GOOD)
    assert project.pytest("--replay-gate").ret == 1
    assert not model.seen


def test_the_gate_lists_loopback_connections(project, shop):
    connect = f"    __import__('socket').create_connection(('127.0.0.1', {shop.port})).close()\n"
    result = gate(project, GOOD + "def test_x" + CHECKED + connect)
    assert result.ret == 0
    result.stdout.fnmatch_lines([f"*test_x: used 127.0.0.1:{shop.port}, unrecorded"])


def test_the_gate_is_the_same_under_xdist(project):
    def closing(result):
        start = next(i for i, line in enumerate(result.outlines) if line.startswith("gate:"))
        return result.ret, [line for line in result.outlines[start:] if line.startswith("  ")]

    tests = GOOD + "@pytest.mark.skip\n@pytest.mark.replay(bug='B-1')\ndef test_x" + CHECKED
    alone = gate(project, tests, "-k", "not hello")
    spread = project.pytest(
        "--replay-gate", "-k", "not hello", "-n2", plugins=["xdist"], subprocess=True
    )
    assert closing(spread) == closing(alone)
    assert unmet(spread) == [1, 3, 4]


def test_the_report_holds_the_gate_and_each_case(project):
    gate(project, GOOD, "--replay-report=out/report.html")
    page = (project.root / "out/report.html").read_text(encoding="utf-8")
    for text in ("every case passes", "test_status", "It is paid.", "refund"):
        assert text in page


def test_only_the_verdicts_are_coloured(project):
    lines = gate(project, GOOD + "@pytest.mark.skip\ndef test_x" + CHECKED, "--color=yes").outlines
    assert f"{RED}gate: FAILED, 1 of 5 items not met\x1b[0m" in lines
    assert f"{RED}  NOT MET  1. every case passes, and none is skipped\x1b[0m" in lines
    assert f"{GREEN}  met      4. every bug has a passing test\x1b[0m" in lines

    project.tests(GOOD)
    project.write("shop_agent.py", AGENT.replace('"refund")]', '"metrics")]'))
    project.pytest("--replay-record=all")
    lines = project.pytest("--replay-gate", "--color=yes").outlines
    assert f"{GREEN}gate: passed\x1b[0m" in lines
    assert "  metrics  0 cases  <- offered, never called" in lines


def test_assertions_that_only_warned_are_no_check(project):
    misspelt = "def test_x(agent_run):\n    reply()\n    agent_run.trace.assert_not_called('refnd')"
    result = gate(project, GOOD + '@pytest.mark.filterwarnings("ignore")\n' + misspelt)
    assert unmet(result) == [2]
    result.stdout.fnmatch_lines(["*::test_x: each of its assertions gave a warning*"])
