"""Listing and pruning the cassettes that no test uses."""

import sys

import pytest

from tests.support.children import output
from tests.support.programs import program


def case(name, body="pass"):
    return f"def test_{name}(agent_run):\n    reply()\n    {body}\n"


@pytest.fixture
def recorded(project):
    project.tests("".join(map(case, ["kept", "gone", "skipped", "failed", "deselected"])))
    for module in ("removed", "unread"):
        project.tests(case("it"), f"tests/test_{module}.py")
    project.pytest("--replay-record=new").assert_outcomes(passed=7)
    skipped = "@pytest.mark.skip\n" + case("skipped")
    project.tests(case("kept") + skipped + case("failed", "assert False") + case("deselected"))
    project.tests("pytest.importorskip('absent')\n" + case("it"), "tests/test_unread.py")
    (project.root / "tests/test_removed.py").unlink()
    project.write("cassettes/tests/test_a/notes.json", "{}")
    return project


@pytest.mark.parametrize("workers", [0, 2])
def test_lists_and_prunes_only_what_no_test_could_use(recorded, workers):
    before = recorded.cassettes()
    orphans = ["tests/test_a/test_gone.json", "tests/test_removed/test_it.json"]
    flags = ["-k", "not deselected"]
    recorded.pytest(*flags, workers=workers).stdout.fnmatch_lines(
        ["2 cassettes that no test uses*", *(f"  cassettes/{name}" for name in orphans)]
    )
    assert recorded.cassettes() == before
    recorded.pytest("--replay-prune", *flags, workers=workers)
    assert recorded.cassettes() == [name for name in before if name not in orphans]


@pytest.mark.parametrize(
    "flags", [["tests/test_a.py::test_kept"], ["tests/test_a.py"], ["-x"], ["--collect-only"]]
)
def test_a_partial_run_prunes_nothing(recorded, flags):
    before = recorded.cassettes()
    recorded.pytest("--replay-prune", *flags).stdout.fnmatch_lines(["nothing was pruned*"])
    assert recorded.cassettes() == before


def test_a_cassette_opened_by_path_is_pruned_only_after_every_test_passed(project):
    tests = """
        @pytest.mark.parametrize("name", {})
        def test_it(name):
            with replay.use(f"cassettes/{{name}}.json"):
                reply()
    """
    project.tests(tests.format(["a", "b"]))
    project.pytest("--replay-record=new")
    project.pytest("--replay-prune", "-k", "not b")
    assert project.cassettes() == ["a.json", "b.json"]
    project.tests(tests.format(["a"]))
    project.pytest("--replay-prune")
    assert project.cassettes() == ["a.json"]


def test_a_cassette_of_replay_run_is_no_orphan(project, shop):
    fetch = [program("curl"), "-s", f"{shop.url}/orders/1"]
    output(sys.executable, "-m", "replay", "run", "cassettes/c.json", "--record=new", "--", *fetch)
    project.tests(case("kept"))
    project.pytest("--replay-record=new", "--replay-prune").assert_outcomes(passed=1)
    assert project.cassettes() == ["c.json", "tests/test_a/test_kept.json"]
