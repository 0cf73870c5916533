from dataclasses import replace
from pathlib import Path

import pytest

import replay
from replay._cassette import files
from tests.support import agent
from tests.support.commands import record, run
from tests.support.servers import call

TAKE = Path(".replay/takes/cassettes/a.json")


@pytest.fixture
def keep(model, shop):
    """Records a cassette, and then fails a re-recording in which the agent skips its tool."""

    def keep(name="cassettes/a.json"):
        model.script = [call("status", order_id="1"), "Paid."]
        record(name, model, shop)
        model.script = ["Paid, I expect."]
        with pytest.raises(AssertionError), replay.use(name, record="changed") as running:
            agent.reply(model.base_url, shop.url, system="Be brief.")
            running.trace.assert_called("status")
        return Path(name)

    return keep


@pytest.mark.parametrize("given", [TAKE, TAKE.parent, ".replay", "."])
def test_an_accepted_take_replays(keep, model, shop, given):
    path = keep()
    done = run("accept", given)
    assert done.exit_code == 0
    assert 'status(order_id="1") is no longer called' in done.stdout
    assert done.stdout.endswith("\nAccepted as cassettes/a.json, revision 2.\n")
    assert not TAKE.exists()

    model.seen.clear()
    with replay.use(path):
        assert agent.reply(model.base_url, shop.url, system="Be brief.") == "Paid, I expect."
    assert model.seen == []


@pytest.mark.parametrize("given", [TAKE, ".replay/takes", ".replay"])
def test_diff_shows_what_accepting_would_change(keep, given):
    keep()
    done = run("diff", given)
    assert done.exit_code == 1
    assert 'cassettes/a.json\n  status(order_id="1") is no longer called' in done.stdout
    assert TAKE.exists()


def test_several_at_once(keep):
    paths = keep(), keep("cassettes/b.msgpack")
    assert run("accept", ".replay", TAKE).stdout.endswith("2 takes accepted.\n")
    assert [replay.load(path).revision for path in paths] == [2, 2]


def test_one_damaged_take_leaves_everything_as_it_was(keep):
    path = keep()
    TAKE.with_name("z.json").write_text("{")
    done = run("accept", ".replay")
    assert (done.exit_code, "z.json cannot be loaded" in done.stderr) == (2, True)
    assert (replay.load(path).revision, TAKE.exists()) == (1, True)


def test_a_take_that_was_cut_short_is_accepted_only_by_its_own_name(keep):
    cut, whole = keep(), keep("cassettes/b.json")
    take = replay.load(TAKE)
    files.write(replace(take, origin=replace(take.origin, cut_short="a miss")), TAKE)

    done = run("accept", ".replay")
    assert (done.exit_code, done.stderr) == (0, f"Skipped {TAKE}: it was cut short (a miss).\n")
    assert [replay.load(path).revision for path in (cut, whole)] == [1, 2]
    assert run("accept", ".replay").exit_code == 2

    assert "It was cut short (a miss)" in run("accept", TAKE).stdout
    assert (replay.load(cut).revision, replay.load(cut).origin.cut_short) == (2, None)


@pytest.mark.parametrize("command", ["accept", "diff"])
def test_the_takes_are_pointed_out_from_a_folder_below_them(keep, monkeypatch, command):
    Path("pyproject.toml").touch()
    keep()
    monkeypatch.chdir("cassettes")
    done = run(command, ".replay/takes")
    assert done.exit_code == 2
    assert f"Did you mean {Path('../.replay/takes')}?" in done.stderr


def test_a_take_that_a_miss_ended_is_marked(model, shop):
    model.script = [call("status", order_id="1"), "Paid."]
    record("cassettes/a.json", model, shop)
    model.script = [call("status", order_id="2"), "Paid."]
    with pytest.raises(replay.Mismatch), replay.use("cassettes/a.json", record="changed"):
        agent.reply(model.base_url, shop.url, system="Be brief.")
    done = run("accept", ".replay")
    assert (done.exit_code, "a miss ended the run" in done.stderr) == (2, True)


def test_a_take_older_than_its_cassette(keep):
    path = keep()
    path.write_text(path.read_text().replace('"revision": 1', '"revision": 5'))
    assert "revision 6.\n  The cassette had changed since" in run("accept", TAKE).stdout


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("cassettes/a.json", f"is a cassette, not a take. Its take is {TAKE}"),
        ("other.json", "other.json is not a kept take"),
        ("cassettes", "cassettes holds no kept take"),
        (TAKE.with_name("typo.json"), "typo.json does not exist"),
    ],
)
def test_what_is_no_take(keep, given, words):
    keep()
    done = run("accept", given)
    assert (done.exit_code, words in done.stderr) == (2, True)
