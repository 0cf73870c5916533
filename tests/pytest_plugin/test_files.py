"""Files that the plugin must not lose, and the files that it gives to tests."""

import pytest

SHARING = """
pytestmark = pytest.mark.replay("cassettes/shared.json")
def test_one(): reply()
def test_two(): reply({})
"""
TWINS = """
@pytest.mark.parametrize("name", {})
def test_x(name, agent_run): reply(name)
"""


@pytest.mark.parametrize("name", ["tests/test_a.py", "index.html"])
def test_a_report_replaces_only_a_report(project, name):
    project.tests("def test_x(): pass")
    project.write("index.html", "<!doctype html>\n<title>Shop</title>")
    before = (project.root / name).read_bytes()
    result = project.pytest("--replay-report", name)
    result.stderr.fnmatch_lines([f"*{name} exists and is not a page that replay wrote*"])
    assert (project.root / name).read_bytes() == before
    assert [project.pytest("--replay-report=out.html").ret for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("prompt_changes", [False, True])
def test_cases_that_would_overwrite_each_other_are_both_named(project, prompt_changes):
    project.tests(SHARING.format(""))
    project.pytest("--replay-record=new").assert_outcomes(passed=2)
    before = (project.root / "cassettes/shared.json").read_bytes()
    project.tests(SHARING.format('"Hi"'))
    if prompt_changes:
        project.write("prompt.txt", "Be brief.")
    result = project.pytest("--replay-record=changed")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*::test_two and *::test_one share cassettes/shared.json*"])
    assert (project.root / "cassettes/shared.json").read_bytes() == before


def test_cases_with_the_same_traffic_may_share_and_re_record(project):
    project.tests(SHARING.format(""))
    project.pytest("--replay-record=new")
    project.write("prompt.txt", "Be brief.")
    project.pytest("--replay-record=changed").assert_outcomes(passed=2)
    project.pytest().assert_outcomes(passed=2)


def test_ids_that_differ_only_in_case_get_files_that_differ_everywhere(project):
    project.tests(TWINS.format(["hi", "HI"]))
    project.pytest("tests/test_a.py::test_x[HI]", "--replay-record=new")
    project.pytest("tests/test_a.py::test_x[hi]", "--replay-record=new")
    assert len({name.lower() for name in project.cassettes()}) == 2
    project.pytest().assert_outcomes(passed=2)
    project.tests(TWINS.format(["HI"]))
    project.pytest().assert_outcomes(passed=1)


def test_a_file_from_before_its_test_had_a_twin_still_loads(project):
    project.tests(TWINS.format(["hi"]))
    project.pytest("--replay-record=new")
    project.tests(TWINS.format(["hi", "HI"]))
    project.pytest("--replay-record=new").stdout.fnmatch_lines(["1 cassette replayed, 1 written*"])
    assert len({name.lower() for name in project.cassettes()}) == 2


def test_pruning_spares_what_a_sampled_case_opens(project):
    project.tests("""
        def test_x(agent_run):
            with replay.use("cassettes/" + "inner" + ".json"):
                reply("Hi")
            reply()
    """)
    project.pytest("--replay-record=new")
    project.pytest("--replay-samples=2", "--replay-prune").assert_outcomes(passed=1)
    assert "inner.json" in project.cassettes()


@pytest.mark.parametrize(
    "test",
    [
        """
        @pytest.fixture
        def recorded():
            with replay.use("cassettes/x.json"):
                yield
        def test_x(recorded):
            assert reply() == "Something else"
        """,
        """
        import unittest
        class TestX(unittest.TestCase):
            def setUp(self):
                self.enterContext(replay.use("cassettes/x.json"))
            def test_x(self):
                assert reply() == "Something else"
        """,
    ],
    ids=["fixture", "unittest"],
)
def test_a_block_around_a_failed_test_saves_nothing_and_reports_a_miss_once(project, test):
    project.tests(test)
    project.pytest("--replay-record=new").assert_outcomes(failed=1)
    assert project.cassettes() == []
    project.pytest().assert_outcomes(failed=1)


def test_blocks_that_overwrite_each_other_are_both_named(project):
    block = "def test_{0}():\n    with replay.use('shared.json'):\n        reply('{0}')\n"
    project.tests(block.format("one") + block.format("two"))
    project.pytest("--replay-record=all").stdout.fnmatch_lines(
        ["warning: *::test_one and *::test_two each wrote shared.json*"]
    )
