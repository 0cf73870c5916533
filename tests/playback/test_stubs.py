import asyncio
from pathlib import Path

import httpx
import pytest

import replay

SHOP = "https://shop.test"


@pytest.fixture
def run():
    with replay.use("c.json") as run:
        yield run


def test_gives_exactly_what_it_was_given(run):
    body = {"access_token": "real-looking-token-value", "amount": 45.0}
    run.world.stub("get", f"{SHOP}/a", json=body, status=201, headers={"X-Request-Id": "7"})
    run.world.stub("GET", f"{SHOP}/b", text="héllo")
    run.world.stub("GET", f"{SHOP}/c", json=None)
    answer = httpx.get(f"{SHOP}/a?page=1")
    assert (answer.json(), answer.status_code, answer.headers["x-request-id"]) == (body, 201, "7")
    assert httpx.get(f"{SHOP}/b").text == "héllo"
    assert httpx.get(f"{SHOP}/c").text == "null"
    run.trace.assert_requested("GET", f"{SHOP}/a", times=1)


def test_when_takes_a_subset_and_the_latest_stub_wins(run):
    run.world.stub("POST", f"{SHOP}/pay", text="usual")
    run.world.stub("POST", f"{SHOP}/pay", text="special", when={"order": {"rush": True}})
    bodies = [{"order": {"rush": True, "id": 1}, "more": 1}, {"order": {"rush": 1}}, {}]
    answers = [httpx.post(f"{SHOP}/pay", json=body).text for body in bodies]
    assert answers == ["special", "usual", "usual"]


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        ("timeout", httpx.ReadTimeout),
        ("refused", httpx.ConnectError),
        (httpx.ConnectTimeout("slow"), httpx.ConnectTimeout),
        (ConnectionRefusedError, httpx.ConnectError),
    ],
)
def test_an_error_is_the_clients_own(run, error, raised):
    run.world.stub("GET", SHOP, error=error)
    with pytest.raises(raised):
        httpx.get(SHOP)
    assert run.trace.requests[0].status is None


@pytest.mark.parametrize("async_handler", [False, True])
@pytest.mark.parametrize("async_client", [False, True])
def test_a_handler_gets_the_named_parts_and_keeps_state(run, async_handler, async_client):
    refunded = []

    def refund(request, order_id):
        if order_id in refunded:
            return 409, "twice"
        refunded.append(order_id)
        return {"id": order_id, **request.json()}

    async def refund_later(request, order_id):
        await asyncio.sleep(0)
        return refund(request, order_id)

    async def post():
        url = f"{SHOP}/orders/a b/refund"
        if not async_client:
            return httpx.post(url, json={"n": 1})
        async with httpx.AsyncClient() as client:
            return await client.post(url, json={"n": 1})

    handler = refund_later if async_handler else refund
    run.world.stub("POST", SHOP + "/orders/{order_id}/refund", handler=handler)
    assert asyncio.run(post()).json() == {"id": "a b", "n": 1}
    assert asyncio.run(post()).status_code == 409


def test_a_fault_in_a_handler_cannot_be_swallowed():
    with pytest.raises(KeyError), replay.use("c.json") as run:
        run.world.stub("GET", SHOP, handler=lambda request: {}["missing"])
        with pytest.raises(KeyError):
            httpx.get(SHOP)


def test_wins_over_the_cassette_and_stays_out_of_it(shop):
    url = f"{shop.url}/orders/1"
    with replay.use("c.json", record="new") as run:
        run.world.stub("GET", f"{SHOP}/secret-plan", json={})
        httpx.get(url), httpx.get(url), httpx.get(f"{SHOP}/secret-plan")
    before = Path("c.json").read_text()
    assert "secret-plan" not in before
    for mode in ("none", "changed"):
        with replay.use("c.json", record=mode) as run:
            run.world.stub("GET", url, json={"status": "lost"})
            assert httpx.get(url).json() == {"status": "lost"}
    assert Path("c.json").read_text() == before
    with pytest.raises(replay.Mismatch, match="unplayed"), replay.use("c.json") as run:
        run.world.stub("GET", url, json={})


@pytest.mark.parametrize(
    "options",
    [
        {"json": {}, "text": ""},
        {"json": object()},
        {"json": {...}},
        {"text": {}},
        {"status": 7},
        {"error": "timout"},
        {"handler": 1},
    ],
)
def test_a_bad_stub_is_refused_where_it_is_written(run, options):
    with pytest.raises(replay.ReplayError):
        run.world.stub("GET", SHOP, **options)
