"""The summary for a pull request, after the pytest run that CI makes before it."""

import json

import pytest

from tests.support.commands import commit, git, run

TESTS = """
def test_order(agent_run):
    reply()

def test_greeting(agent_run):
    assert reply("Hi") == os.environ.get("GREETING", "Hello!")
"""


@pytest.fixture(autouse=True)
def recorded(project):
    git("init", "-b", "main")
    project.write(".gitignore", "__pycache__\n")
    project.tests(TESTS)
    project.pytest("--replay-record=new").assert_outcomes(passed=2)
    commit()


def heading():
    return run("diff", "--base", "main", "--markdown").stdout.partition("\n")[0]


def test_failed_and_stale_cases_come_first(project, monkeypatch):
    project.write("prompt.txt", "You help.\nBe brief.")
    project.pytest("--replay-record=changed", "-k", "greeting")
    monkeypatch.setenv("GREETING", "Good day.")
    project.pytest().assert_outcomes(failed=2)

    comment = run("diff", "--markdown").stdout
    assert comment.startswith(
        "### 2 tests failed, 1 with a stale cassette\n\n"
        "- `tests/test_a.py::test_greeting`\n"
        "- `tests/test_a.py::test_order` (stale)\n"
    )
    assert "+ Be brief." in comment.partition("#### Causes")[0]
    assert "No change" not in comment
    assert run("diff").stdout.startswith("2 tests failed")
    assert json.loads(run("diff", "--json").stdout)["tests"]["known_to_pass"] is False


def test_only_a_whole_run_on_these_very_files_gives_comfort(project):
    project.write("prompt.txt", "You help.\nBe brief.")
    doubt = "### The tests may be failing: "
    assert heading() == doubt + "`prompt.txt` has changed since pytest's last run"

    project.pytest("--replay-samples=1").assert_outcomes(passed=2)
    assert heading().startswith(doubt + "pytest's last run did not replay every case")

    project.pytest("--replay-record=changed").assert_outcomes(passed=2)
    git("switch", "-c", "brief")
    commit()
    project.write("summary.md", "")
    assert heading() == "### No change of behaviour in 2 changed cassettes; 2 cases passed"

    project.pytest("tests/test_a.py::test_order").assert_outcomes(passed=1)
    assert heading() == doubt + "pytest's last run did not replay every case"


def test_a_new_file_a_deleted_file_and_a_lost_record(project):
    assert heading() == "### No change; 2 cases passed"
    project.write("tests/test_b.py", "raise SystemError")
    assert "`tests/test_b.py` has changed" in heading()
    project.pytest()
    assert heading() == "### 1 test failed"
    git("rm", "prompt.txt")
    commit()
    assert "`prompt.txt` has changed" in heading()
    project.write(".replay/last-run.json", "{")
    assert heading().endswith("cannot be read")
    (project.root / ".replay/last-run.json").unlink()
    assert heading().endswith("pytest has not run here")
