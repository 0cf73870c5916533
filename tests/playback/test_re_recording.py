"""The model live and the world frozen."""

from itertools import permutations
from pathlib import Path

import httpx
import pytest

import replay
from tests.support import agent
from tests.support.servers import Reply, call

STATUS, REFUND = call("status", order_id="1"), call("refund", order_id="1")


@pytest.fixture
def take(model, shop):
    """Runs the agent, whose model makes these calls, and gives the statuses that it was told."""
    prompts = iter(range(100))

    def run(*turns, system=None, stub=None, **settings):
        model.script = [*turns, "Done."]
        run.system = system or f"Prompt {next(prompts)}"
        with replay.use("c.json", **settings) as case:
            if stub:
                case.world.stub(stub[0], shop.url + stub[1], json={"status": stub[2]})
            agent.reply(model.base_url, shop.url, system=run.system)
        return [made.result.split('"')[-2] for made in case.trace.tool_calls]

    return run


def test_an_unaffected_cassette_costs_nothing_and_keeps_its_bytes(take, model, shop):
    take(STATUS, REFUND, STATUS, record="new")
    before, calls = Path("c.json").read_bytes(), len(model.seen)
    assert take(system=take.system, record="changed") == ["paid", "refunded", "refunded"]
    assert (Path("c.json").read_bytes(), len(model.seen), len(shop.seen)) == (before, calls, 3)


def test_only_the_requests_from_the_first_change_on_are_paid_for(take, model):
    take(STATUS, REFUND, record="new")
    model.seen.clear()
    stub = "POST", "/orders/1/refund", "denied"
    assert take(STATUS, REFUND, system=take.system, record="changed", stub=stub) == [
        "paid",
        "denied",
    ]
    assert len(model.seen) == 1
    assert take(system=take.system, stub=stub) == ["paid", "denied"]
    assert replay.load("c.json").revision == 2


PATHS = [
    ([STATUS, REFUND, STATUS], ["paid", "refunded", "refunded"]),
    ([REFUND, STATUS], ["refunded", "refunded"]),
    ([STATUS, STATUS], ["paid", "paid"]),
]


@pytest.mark.parametrize("paths", list(permutations(PATHS)))
def test_reads_see_the_writes_before_them_across_re_recordings(take, shop, paths):
    take(STATUS, REFUND, STATUS, record="new")
    for turns, statuses in [*paths, ([], []), PATHS[0]]:
        assert take(*turns, record="changed") == statuses
        assert take(system=take.system) == statuses
    assert len(shop.seen) == 3


@pytest.mark.parametrize(
    ("recorded", "now"),
    [([REFUND, STATUS], [STATUS]), ([STATUS, REFUND], [REFUND, STATUS]), ([REFUND], [REFUND] * 2)],
)
def test_state_that_was_never_recorded_is_a_miss_and_the_cassette_stays(take, shop, recorded, now):
    take(*recorded, record="new")
    before = Path("c.json").read_bytes()
    with pytest.raises(
        replay.Mismatch, match=r'run\.world\.stub\("\w+", "http://127.0.0.1/orders/1'
    ):
        take(*now, record="model")
    assert (Path("c.json").read_bytes(), len(shop.seen)) == (before, len(recorded))
    assert replay.load(".replay/takes/c.json").trace.tool_calls


def test_a_stubbed_write_moves_the_world_on_too(take, shop):
    stub = "POST", "/orders/1/refund", "refunded"
    take(STATUS, record="new")
    with pytest.raises(replay.Mismatch, match="other writes"):
        take(REFUND, STATUS, record="changed", stub=stub)
    shop.refunded.add("1")
    assert take(REFUND, STATUS, record="changed", stub=stub, live_world="reads")[1] == "refunded"
    shop.stop()
    assert take(STATUS, record="changed") == ["paid"]
    assert take(REFUND, STATUS, record="changed", stub=stub)[1] == "refunded"


def test_a_spare_neither_answers_nor_counts_as_unplayed_under_none(take, shop):
    take(STATUS, record="new")
    take(record="changed")
    assert take(system=take.system) == []
    with pytest.raises(replay.Mismatch, match="not in the cassette"), replay.use("c.json"):
        httpx.get(f"{shop.url}/orders/1")


def test_live_world_lets_through_no_more_than_it_names(take, shop):
    assert take(STATUS, record="changed", live_world="reads") == ["paid"]
    with pytest.raises(replay.Mismatch, match="--replay-live-world=all"):
        take(STATUS, REFUND, record="changed", live_world="reads")
    assert not shop.refunded
    assert take(STATUS, REFUND, record="changed", live_world="all") == ["paid", "refunded"]
    assert [seen.method for seen in shop.seen] == ["GET", "POST"]


@pytest.mark.parametrize(
    ("read", "body"),
    [
        ("POST /search", {}),
        ("Find", {"query": "query Find { a }"}),
        ("Find", {"operationName": "Find", "query": "query Find { a } mutation Pay { b }"}),
        ("find", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "find"}}),
    ],
)
def test_reads_names_a_post_that_may_be_repeated(server, read, body):
    def search(times, **settings):
        with replay.use("c.json", **settings):
            return [httpx.post(f"{server.url}/search", json=body).json() for _ in range(times)]

    first = search(1, record="new")
    with pytest.raises(replay.Mismatch, match="It is a write"):
        search(2, record="changed", reads=["Pay"])
    assert search(2, record="changed", reads=[read]) == first * 2
    assert search(2) == first * 2


def test_a_shop_endpoint_that_looks_like_a_model_stays_frozen(server):
    with pytest.raises(replay.Mismatch), replay.use("c.json", record="model"):
        httpx.post(f"{server.url}/v1/messages", json={"to": "+1555", "body": "Refunded"})
    assert not server.seen


def test_the_same_traffic_leaves_the_file_alone_until_its_date_is_old(take, shop):
    take(STATUS, record="new")
    path = Path("c.json")
    before = path.read_bytes()
    take(STATUS, system=take.system, record="all")
    assert path.read_bytes() == before
    year = str(replay.load(path).origin.recorded_at.year)
    path.write_text(path.read_text().replace(f'"recorded_at": "{year}', '"recorded_at": "2020'))
    take(STATUS, system=take.system, record="all")
    cassette = replay.load(path)
    assert (cassette.revision, str(cassette.origin.checked_at.year)) == (1, year)


def test_a_saved_model_error_is_pointed_out(model):
    model.script = [Reply({"error": "slow down"}, 429)]
    with pytest.warns(replay.ReplayWarning, match="429"), replay.use("c.json", record="new"):
        httpx.post(f"{model.base_url}/chat/completions", json={"messages": []})
