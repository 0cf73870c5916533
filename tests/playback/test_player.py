"""The player's decisions, and the engine's results, with no server and no file."""

import pytest

from replay._cassette.cassette import Cassette
from replay._engine.engine import Engine
from replay._errors import Mismatch
from replay._interaction.messages import Request, Response
from replay._playback.player import GoLive, Miss, Player, Replay, Unrecorded, UseStub
from replay._playback.policy import POLICIES, RerunHint, policy_for
from replay._playback.stubs import Stub
from replay._settings import Settings
from tests.support.cassette_traffic import SHOP, get, post, said, step

QUESTION = step([said("user", "Where is it?")])
FOLLOW_UP = step([said("user", "And now?")])
READ = get("/orders/1", b"before")
WRITE = post("/orders/1/refund")
READ_AGAIN = get("/orders/1", b"after")
CASSETTE = Cassette([QUESTION, READ, WRITE, READ_AGAIN, FOLLOW_UP])

NEW_QUESTION = step([said("user", "Something else")])
REQUESTS = {
    "recorded question": QUESTION.request,
    "new question": NEW_QUESTION.request,
    "recorded read": READ.request,
    "new read": get("/orders/2").request,
    "recorded write": WRITE.request,
    "new write": post("/orders/2/refund").request,
}
# The decision on each of the requests above, when it is the first of a run.
DECISIONS = {
    ("none", "none"): (Replay, Miss, Replay, Miss, Replay, Miss),
    ("none", "all"): (Replay, Miss, Replay, Miss, Replay, Miss),
    ("changed", "none"): (Replay, GoLive, Replay, Miss, Replay, Miss),
    ("changed", "reads"): (Replay, GoLive, Replay, GoLive, Replay, Miss),
    ("changed", "all"): (Replay, GoLive, Replay, GoLive, Replay, GoLive),
    ("model", "none"): (GoLive, GoLive, Replay, Miss, Replay, Miss),
    ("model", "reads"): (GoLive, GoLive, Replay, GoLive, Replay, Miss),
    ("all", "none"): (GoLive, GoLive, GoLive, GoLive, GoLive, GoLive),
}


def player(mode, **settings):
    return Player(CASSETTE, Settings(**settings), POLICIES[mode])


def decide(player, *interactions):
    return [player.decide(interaction.request) for interaction in interactions]


@pytest.mark.parametrize(("mode", "live_world"), DECISIONS)
def test_the_first_request_of_a_run(mode, live_world):
    decided = {
        name: type(player(mode, live_world=live_world).decide(request))
        for name, request in REQUESTS.items()
    }
    assert decided == dict(zip(REQUESTS, DECISIONS[mode, live_world], strict=True))


def test_new_records_only_where_there_is_no_cassette():
    assert policy_for("new", has_cassette=True) is POLICIES["none"]
    assert policy_for("new", has_cassette=False) is POLICIES["all"]


def test_the_model_stays_live_after_its_first_changed_request():
    assert list(map(type, decide(player("changed"), NEW_QUESTION, FOLLOW_UP))) == [GoLive, GoLive]


def test_a_read_is_answered_by_the_state_of_the_world():
    decisions = decide(player("changed"), READ, READ, WRITE, READ, READ)
    bodies = [decision.interaction.response.body for decision in decisions]
    assert bodies == [b"before", b"before", b"", b"after", b"after"]


@pytest.mark.parametrize("mode", ["none", "changed", "model"])
def test_a_recorded_write_answers_once(mode):
    assert list(map(type, decide(player(mode), WRITE, WRITE))) == [Replay, Miss]


@pytest.mark.parametrize("mode", POLICIES)
def test_a_stub_comes_first_in_every_mode(mode):
    run = engine(mode)
    stubbed = player(mode)
    stubbed.add_stub(Stub("GET", run.url_pattern(f"{SHOP}/orders/*"), None, Response(503), None))
    assert isinstance(stubbed.decide(READ.request), UseStub)


@pytest.mark.parametrize(("mode", "is_answered"), [("none", True), ("model", True), ("all", False)])
def test_telemetry_goes_live_only_when_everything_does(mode, is_answered):
    decision = player(mode).decide(Request("POST", "https://api.openai.com/v1/traces/ingest"))
    assert isinstance(decision, Unrecorded)
    assert (decision.response is not None) == is_answered


def test_what_was_not_asked_for_is_unplayed():
    replaying = player("none")
    decide(replaying, QUESTION, WRITE)
    assert replaying.unplayed() == [1, 3, 4]


def engine(mode):
    hint = RerunHint("case.json", "run", lambda mode, world: f"run it with {mode}")
    return Engine(CASSETTE, Settings(), POLICIES[mode], hint)


def test_an_engine_returns_its_take_as_data():
    run = engine("changed")
    tap = run.begin(NEW_QUESTION.request)
    tap.head(200, NEW_QUESTION.response.headers, "OK")
    tap.chunk(NEW_QUESTION.response.body)
    tap.end()
    assert run.begin(READ.request).response.body == b"before"

    result = run.result()
    assert [live.response for live in result.live] == [NEW_QUESTION.response]
    assert [kept.spare for kept in result.take] == [False, False, True, True]
    assert result.problems == ()


def test_two_engines_share_nothing():
    first, second = engine("none"), engine("none")
    with pytest.raises(Mismatch, match="run it with changed"):
        first.begin(NEW_QUESTION.request)
    assert len(first.result().problems) == 1
    assert second.problem(finished=False) is None
