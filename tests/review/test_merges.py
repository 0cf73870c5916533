"""Two branches re-record one case, real git merges them, and `changed` mends the conflict."""

import re
import subprocess

import pytest

import replay
from tests.support.commands import commit, git, run
from tests.support.servers import call

TESTS = """
@pytest.mark.replay("cassettes/a{suffix}")
def test_order(agent_run):
    reply()
"""
MEND = "--replay-record=changed"


def does(*calls):
    """Script a model that makes these calls, one in each step, and then answers."""

    def script(request):
        done = sum(message["role"] == "tool" for message in request["messages"])
        if done == len(calls):
            return "Done."
        name, order = calls[done]
        return call(name, order_id=order)

    return script


def world(path):
    """List a cassette's requests to the shop, and whether each is a spare."""
    return [
        (each.request.method, each.request.url.partition("/orders/")[2], each.spare)
        for each in replay.load(path).interactions
        if each.lane == "world"
    ]


@pytest.fixture
def branches(project, model):
    """Return a function that records on `main` and `other`, each with a prompt edit of its own."""

    def record(prompt, calls):
        project.write("prompt.txt", prompt)
        model.script = does(*calls)
        project.pytest("--replay-record=all").assert_outcomes(passed=1)
        commit()

    def make(suffix=".json", ours=(("refund", "2"),), theirs=(("refund", "3"), ("status", "3"))):
        git("init", "-b", "main")
        project.write(".gitignore", "__pycache__\n")
        project.tests(TESTS.format(suffix=suffix))
        record("A\n.\n.\n.\nB", [("status", "1")])
        git("switch", "-c", "other")
        record("A\n.\n.\n.\nB, edited", theirs)
        git("switch", "main")
        record("A, edited\n.\n.\n.\nB", ours)
        return project.root / f"cassettes/a{suffix}"

    return make


def conflict(command="merge", style="merge"):
    with pytest.raises(subprocess.CalledProcessError):
        git("-c", f"merge.conflictStyle={style}", command, "other")


@pytest.mark.parametrize(
    ("command", "style", "suffix"),
    [
        ("merge", "merge", ".json"),
        ("merge", "zdiff3", ".json"),
        ("rebase", "diff3", ".json"),
        ("merge", "merge", ".msgpack"),
        ("rebase", "merge", ".msgpack"),
    ],
)
def test_changed_keeps_both_worlds_and_asks_only_the_model(
    project, model, shop, branches, command, style, suffix
):
    path = branches(suffix)
    conflict(command, style)
    refused = project.pytest()
    refused.assert_outcomes(failed=1)
    refused.stdout.fnmatch_lines(["*unresolved merge conflict*", f"  pytest {MEND}"])

    sent = len(shop.seen)
    model.script = does(("refund", "3"), ("status", "3"))
    project.pytest(MEND).assert_outcomes(passed=1)

    assert len(shop.seen) == sent
    assert world(path) == [
        ("POST", "3/refund", False),
        ("GET", "3", False),
        ("POST", "2/refund", True),
    ]
    project.pytest().assert_outcomes(passed=1)


@pytest.mark.parametrize("style", ["merge", "diff3", "zdiff3"])
@pytest.mark.parametrize("is_in_git", [True, False])
def test_a_conflict_that_was_committed(project, model, branches, style, is_in_git):
    path = branches(theirs=[("refund", "3")])
    conflict(style=style)
    commit()
    if not is_in_git:
        (project.root / ".git").rename(project.root / ".gone")
    project.pytest(MEND).assert_outcomes(passed=1)
    assert world(path) == [("POST", "2/refund", False), ("POST", "3/refund", True)]


@pytest.mark.parametrize(
    ("marker", "edited"), [(">>>>>>>.*\n", ""), ("=======\n", "=======\n{{\n")]
)
def test_a_conflict_that_was_half_edited_is_not_sent_to_changed(project, branches, marker, edited):
    path = branches()
    conflict()
    commit()
    (project.root / ".git").rename(project.root / ".gone")
    path.write_text(re.sub(marker, edited, path.read_text()))
    result = project.pytest(MEND)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*Restore it from one branch*, and run the test again."])


@pytest.mark.parametrize("side", ["HEAD", "other"])
def test_the_file_is_mended_even_if_one_side_still_replays(project, model, branches, side):
    path = branches(".msgpack", theirs=[("refund", "3")])
    conflict()
    git("checkout", side, "--", "prompt.txt")
    project.pytest(MEND).assert_outcomes(passed=1)
    assert {order for _, order, _ in world(path)} == {"2/refund", "3/refund"}
    project.pytest().assert_outcomes(passed=1)


def test_a_side_that_the_user_took_is_replayed(project, branches):
    path = branches()
    conflict()
    git("checkout", "--theirs", path)
    git("checkout", "other", "--", "prompt.txt")
    project.pytest().assert_outcomes(passed=1)


def test_a_write_that_neither_side_has_is_not_sent(project, model, shop, branches):
    path = branches()
    conflict()
    before = path.read_bytes(), len(shop.seen)
    model.script = does(("refund", "4"))
    project.pytest(MEND).assert_outcomes(failed=1)
    assert (path.read_bytes(), len(shop.seen)) == before


def test_a_write_that_both_sides_have_answers_once(project, model, branches):
    branches(ours=[("refund", "2")], theirs=[("refund", "3"), ("refund", "2")])
    conflict()
    model.script = does(("refund", "2"), ("refund", "2"))
    project.pytest(MEND).assert_outcomes(failed=1)


def test_a_failed_take_replaces_the_conflict_with_both_worlds(project, branches):
    path = branches()
    conflict()
    project.tests(TESTS.format(suffix=".json") + "    assert False\n")
    project.pytest(MEND).assert_outcomes(failed=1)
    assert run("accept", ".replay/takes").exit_code == 0
    assert {order for _, order, _ in world(path)} == {"2/refund", "3/refund", "3"}
