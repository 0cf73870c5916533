import pytest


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


@pytest.mark.parametrize("xdist", [False, True])
def test_lists_and_prunes_only_what_no_test_could_use(recorded, xdist):
    before = recorded.cassettes()
    orphans = ["tests/test_a/test_gone.json", "tests/test_removed/test_it.json"]
    flags = ["-k", "not deselected", *["-n2"] * xdist]
    more = {"plugins": ["xdist"], "subprocess": True} if xdist else {}
    recorded.pytest(*flags, **more).stdout.fnmatch_lines(
        ["2 cassettes that no test uses*", *(f"  cassettes/{name}" for name in orphans)]
    )
    assert recorded.cassettes() == before
    recorded.pytest("--replay-prune", *flags, **more)
    assert recorded.cassettes() == [name for name in before if name not in orphans]


@pytest.mark.parametrize(
    "flags", [["tests/test_a.py::test_kept"], ["tests/test_a.py"], ["-x"], ["--collect-only"]]
)
def test_a_partial_run_prunes_nothing(recorded, flags):
    before = recorded.cassettes()
    recorded.pytest("--replay-prune", *flags).stdout.fnmatch_lines(["nothing was pruned*"])
    assert recorded.cassettes() == before


def test_cassettes_opened_by_path(project):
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
