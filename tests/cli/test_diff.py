"""replay diff, of two files and against git."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.commands import commit, git, put, record, run
from tests.support.scenes import scene
from tests.support.servers import call

CHECKS = scene(call("status", id=1), "Paid.")
REWORDED = scene(call("status", id=1), "It is paid.")
INVENTS = scene("Paid.")
DROPPED = "status(id=1) is no longer called"


@pytest.mark.parametrize("form", [[], ["--markdown"], ["--json"]])
@pytest.mark.parametrize(("new", "code"), [(CHECKS, 0), (REWORDED, 0), (INVENTS, 1)])
def test_the_exit_code_is_the_same_in_every_form(form, new, code):
    assert run("diff", put("a.yaml", CHECKS), put("b.msgpack", new), *form).exit_code == code


def test_two_recordings(model, shop):
    status, refund = call("status", order_id="1"), call("refund", order_id="1")
    model.script = [status, "Paid."]
    record("old.json", model, shop)
    record("again.json", model, shop)
    assert run("diff", "old.json", "again.json").stdout == "No change.\n"

    model.script = [status, refund, "Refunded."]
    done = run("diff", "old.json", record("new.json", model, shop, system="Be generous."))
    assert (done.exit_code, done.stdout) == (
        1,
        "Behaviour changed.\n"
        "\n"
        "old.json -> new.json\n"
        '  refund(order_id="1") is now called\n'
        "  the write POST http://127.0.0.1/orders/1/refund is now sent\n"
        "\n"
        "Cause\n"
        "  system prompt, line 1\n"
        "    - Be kind.\n"
        "    + Be generous.\n"
        "\n"
        "Answers and tokens\n"
        "  old.json -> new.json\n"
        "    - Paid.\n"
        "    + Refunded.\n"
        "    tokens: 20 -> 30 in, 10 -> 15 out\n",
    )


def test_outside_a_repository(monkeypatch, tmp_path):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    done = run("diff")
    assert done.exit_code == 2
    assert "replay diff OLD NEW" in done.stderr


def test_without_git(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    done = run("diff")
    assert done.exit_code == 2
    assert "git cannot be run" in done.stderr


def test_before_the_first_commit_everything_is_new():
    git("init")
    put("cassettes/a.json", CHECKS)
    done = run("diff")
    assert (done.exit_code, done.stdout) == (
        0,
        "1 new cassette, and no other change.\n\nNew\n  cassettes/a.json\n",
    )


def statuses(*arguments):
    document = json.loads(run("diff", "--json", *arguments).stdout)
    return {each["name"]: each["status"] for each in document["cassettes"]}


class TestAgainstGit:
    @pytest.fixture(autouse=True)
    def repository(self, scratch_folder):
        git("init", "-b", "main")
        put("cassettes/a.json", CHECKS)
        put("cassettes/more/b.json", scene("Hello.", asks="Hi"))
        commit()

    def test_a_clean_tree(self):
        done = run("diff")
        assert (done.exit_code, done.stdout) == (0, "No change.\n")

    @pytest.mark.parametrize("staged", [False, True])
    def test_changed_new_and_deleted(self, staged):
        put("cassettes/a.json", REWORDED)
        put("cassettes/c.msgpack", scene("Bye.", asks="Bye"))
        Path("cassettes/more/b.json").unlink()
        if staged:
            git("add", ".")
        assert statuses() == {
            "cassettes/a.json": "wording",
            "cassettes/c.msgpack": "new",
            "cassettes/more/b.json": "removed",
        }
        assert run("diff").exit_code == 1

    def test_a_deleted_folder_can_be_named(self):
        shutil.rmtree("cassettes/more")
        assert statuses("cassettes/more") == {"cassettes/more/b.json": "removed"}

    @pytest.mark.parametrize("name", ["renamed.json", "moved/a.json", "a.msgpack"])
    @pytest.mark.parametrize(("new", "status"), [(CHECKS, "same"), (INVENTS, "behaviour")])
    def test_a_renamed_cassette_is_the_same_case(self, name, new, status):
        Path("cassettes/a.json").unlink()
        put(f"cassettes/{name}", new)
        assert statuses() == {f"cassettes/a.json -> cassettes/{name}": status}

    def test_a_doubtful_rename_is_a_removal(self):
        Path("cassettes/a.json").unlink()
        put("cassettes/x.json", REWORDED)
        put("cassettes/y.json", INVENTS)
        assert statuses()["cassettes/a.json"] == "removed"

    def test_another_base(self):
        git("switch", "-c", "shorter")
        put("cassettes/a.json", INVENTS)
        commit()
        assert run("diff").exit_code == 0
        done = run("diff", "--base", "main", "cassettes/a.json", "cassettes/more/b.json")
        assert (done.exit_code, DROPPED in done.stdout) == (1, True)

    def test_from_a_subfolder(self, monkeypatch):
        put("cassettes/a.json", INVENTS)
        put("cassettes/more/b.json", scene("Hey.", asks="Hi"))
        monkeypatch.chdir("cassettes/more")
        assert statuses() == {"../a.json": "behaviour", "b.json": "wording"}
        assert statuses(".") == {"b.json": "wording"}

    @pytest.mark.parametrize("name", ["возврат 返金.json", "test[a*].json", "-x.json", ":a'b.json"])
    def test_odd_names(self, name):
        put(name, CHECKS)
        commit()
        put(name, INVENTS)
        assert statuses() == statuses("--", name) == {name: "behaviour"}

    def test_a_path_in_a_repository_inside_this_one(self):
        git("init", "inner")
        put("inner/cassettes/a.json", CHECKS)
        commit("inner")
        commit()
        put("inner/cassettes/a.json", INVENTS)
        assert statuses("inner/cassettes") == {"inner/cassettes/a.json": "behaviour"}

    def test_other_files_are_passed_over(self):
        Path("package.json").write_text('{"name": "shop"}')
        Path("drugs.json").write_text('{"interactions": [{"a": "x", "b": "y"}]}')
        Path("tsconfig.json").write_text("// comment\n{}")
        Path("chart.yaml").write_text("a: {{ .b }}: [")
        Path("empty.yml").touch()
        assert statuses() == {}

    def test_two_folders_are_not_compared_with_each_other(self):
        assert "not with the other" in run("diff", "cassettes", "cassettes/more").stderr

    @pytest.mark.parametrize(
        ("arguments", "words"),
        [
            (["--base", "nowhere"], "git knows no revision 'nowhere'"),
            (["--base", ""], "git knows no revision ''"),
            (["--base=--cached"], "git knows no revision '--cached'"),
            (["casettes"], "casettes is neither in the working tree nor"),
            (["ignored"], "ignored holds no cassette, or only ones that git ignores"),
            ([".gitignore"], "is not a cassette's name"),
            (["cassettes/a.json", "typo.json"], "typo.json does not exist"),
            (["--json", "--markdown"], "not both"),
        ],
    )
    def test_having_nothing_to_compare_is_an_error(self, arguments, words):
        Path(".gitignore").write_text("ignored\n")
        put("ignored/a.json", CHECKS)
        done = run("diff", *arguments)
        assert (done.exit_code, done.stdout) == (2, "")
        assert words in done.stderr

    def test_a_lost_commit_is_not_an_empty_history(self):
        head = git("rev-parse", "HEAD")
        Path(".git/objects", head[:2], head[2:]).unlink()
        assert run("diff").exit_code == 2

    @pytest.mark.parametrize("content", ["", "{}", '{"name": "shop"}', "<<<<<<< HEAD\n{"])
    def test_a_cassette_that_is_one_no_longer_is_an_error(self, content):
        Path("cassettes/a.json").write_text(content)
        done = run("diff")
        assert done.exit_code == 2
        assert done.stderr.startswith("cassettes/a.json cannot be loaded")


@pytest.mark.parametrize("arguments", [["main"], ["main", "cassettes"], ["main...HEAD"]])
def test_a_revision_in_place_of_a_path_points_to_base(arguments):
    git("init", "-b", "main")
    put("cassettes/a.json", CHECKS)
    commit()
    done = run("diff", *arguments)
    assert done.exit_code == 2
    assert done.stderr.endswith("replay diff --base main\n")


@pytest.mark.parametrize("name", ["a.json", "a.msgpack"])
def test_git_diff_shows_traces(name):
    git("init")
    Path(".gitattributes").write_text("cassettes/** linguist-generated diff=replay\n")
    git(
        "config", "diff.replay.textconv", f"{shlex.quote(sys.executable)} -m replay show --textconv"
    )
    put(f"cassettes/{name}", scene(call("status", id=1), "Paid.", system="Help.\nBe formal."))
    commit()
    put(f"cassettes/{name}", scene(call("status", id=2), "Paid.", system="Help.\nBe brief."))
    assert [line for line in git("diff").splitlines()[4:] if line[0] in "+-"] == [
        "-        Be formal.",
        "+        Be brief.",
        '-call    status {"id": 1}',
        '+call    status {"id": 2}',
    ]


def test_git_gets_the_text_of_a_file_that_is_no_cassette():
    Path("a.json").write_text("<<<<<<< HEAD\n{\n")
    done = run("show", "--textconv", "a.json")
    assert (done.exit_code, done.stdout) == (0, "<<<<<<< HEAD\n{\n")
