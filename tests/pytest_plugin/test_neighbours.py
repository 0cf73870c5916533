"""The plugin beside other plugins, and in projects that do not use it."""

import pytest

RERUNS = ["rerunfailures"]
SECOND_TIME_LUCKY = """
tries = []
@pytest.mark.flaky(reruns=2)
def test_x(agent_run):
    tries.append(reply("Hi"))
    assert len(tries) == 2
"""


@pytest.mark.parametrize("loaded_first", [False, True])
def test_a_case_is_rerun_and_each_attempt_is_counted(project, loaded_first):
    project.tests(SECOND_TIME_LUCKY)
    if loaded_first:
        result = project.pytest("--replay-record=new", first=RERUNS)
    else:
        result = project.pytest("--replay-record=new", plugins=RERUNS)
    result.stdout.fnmatch_lines(["*1 written; 2 live model calls*", "*1 passed, 1 rerun*"])


def test_an_unplayed_cassette_fails_a_case_that_is_rerun(project):
    project.tests("def test_x(agent_run): reply()")
    project.pytest("--replay-record=new")
    project.tests("def test_x(agent_run): pass")
    project.pytest("--reruns=1", first=RERUNS).stdout.fnmatch_lines(["*1 failed, 1 rerun*"])


def test_a_plugin_that_logs_as_it_goes_cannot_hide_an_unplayed_cassette(project):
    project.tests("def test_x(agent_run): reply()")
    project.pytest("--replay-record=new")
    project.tests("def test_x(agent_run): pass")
    project.write(
        "eager.py",
        """
        from _pytest import runner
        def pytest_runtest_protocol(item, nextitem):
            print("\\neager ran it")
            return runner.pytest_runtest_protocol(item, nextitem)
        """,
    )
    result = project.pytest(first=["eager"])
    assert result.ret == 1
    result.stdout.fnmatch_lines(["eager ran it"])


@pytest.mark.parametrize("has_cases", [False, True])
def test_only_a_project_that_replays_gets_placeholder_keys(project, monkeypatch, has_cases):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    project.write("cassettes/old.yaml", "interactions: []\nversion: 1\n")
    project.write("cassettes/older.json", '{"version": 1, "interactions": []}')
    project.write("conftest.py", "import os\nos.environ['SEEN'] = os.getenv('OPENAI_API_KEY', '')")
    monkeypatch.setenv("SEEN", "")
    expected = "replay-placeholder-not-a-key" if has_cases else ""
    project.tests(f"def test_x():\n    assert (agent_run := os.getenv('SEEN')) == {expected!r}")
    if has_cases:
        project.tests("def test_y(agent_run): pass", "tests/test_b.py")
    assert project.pytest().ret == 0
