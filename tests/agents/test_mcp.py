"""Tools on a real MCP server, with a session ("legacy") and without one ("auto")."""

import asyncio
from dataclasses import replace
from pathlib import Path

import pytest

import replay
from tests.support.mcp_shop import McpShop, connect

pytest.importorskip("mcp")

both_protocols = pytest.mark.parametrize("mode", ["legacy", "auto"])
STATUS, REFUND = ("status", "1"), ("refund", "1")


def use_tools(url, mode, *calls, progress=None, meta=None):
    async def note(done, total, message):
        progress.append((done, total))

    async def work():
        options = {"meta": meta, "progress_callback": None if progress is None else note}
        async with connect(url, mode) as shop:
            await shop.list_tools()
            return [
                (await shop.call_tool(name, {"order_id": order}, **options)).content[0].text
                for name, order in calls
            ]

    return asyncio.run(work())


def record(mode, *calls, server=None, **options):
    with McpShop(**server or {}) as shop, replay.use("mcp.json", record="all"):
        use_tools(shop.url, mode, *calls, **options)
    return shop


@both_protocols
@pytest.mark.parametrize("json_response", [False, True])
def test_answers_carry_the_ids_of_this_run(mode, json_response):
    shop = record(mode, STATUS, ("status", "2"), server={"json_response": json_response})

    with replay.use("mcp.json"):
        answers = use_tools(shop.url, mode, ("status", "2"), STATUS)

    assert answers == ["order 2 is paid", "order 1 is paid"]


@both_protocols
def test_progress_reaches_a_call_whose_id_has_shifted(mode):
    recorded, replayed = [], []
    shop = record(mode, STATUS, REFUND, progress=recorded)

    with replay.use("mcp.json", allow_unplayed=True):
        use_tools(shop.url, mode, REFUND, progress=replayed)

    assert replayed == recorded == [(1, 2)]


def test_trace_context_does_not_count_and_other_metadata_does():
    shop = record("legacy", STATUS, meta={"traceparent": f"00-{'1' * 32}-{'2' * 16}-01"})

    with replay.use("mcp.json"):
        assert use_tools(shop.url, "legacy", STATUS) == ["order 1 is paid"]
    with pytest.raises(replay.Mismatch, match="tenant"), replay.use("mcp.json"):
        use_tools(shop.url, "legacy", STATUS, meta={"tenant": "north"})


def test_the_upkeep_of_a_session_is_neither_required_nor_in_the_trace():
    shop = record("legacy", STATUS)
    assert {"GET", "DELETE"} < set(shop.seen)

    with replay.use("mcp.json") as run:
        use_tools(shop.url, "legacy", STATUS)
    assert {request.method for request in run.trace.requests} == {"POST"}

    cassette = replay.load("mcp.json")
    assert {i.request.method for i in cassette.interactions} == {"POST", "DELETE"}
    posts = [i for i in cassette.interactions if i.request.method == "POST"]
    replace(cassette, interactions=posts).save("mcp.json")
    with replay.use("mcp.json"):
        assert use_tools(shop.url, "legacy", STATUS) == ["order 1 is paid"]


def test_a_new_session_id_leaves_the_file_untouched():
    record("legacy", STATUS)
    saved = Path("mcp.json").read_bytes()

    record("legacy", STATUS)

    assert Path("mcp.json").read_bytes() == saved


@both_protocols
def test_a_tool_may_be_repeated_only_if_it_is_named_a_read(mode):
    shop = record(mode, STATUS, REFUND, STATUS)
    calls = STATUS, STATUS, STATUS, REFUND, STATUS

    with pytest.raises(replay.Mismatch, match="used up"), replay.use("mcp.json", record="model"):
        use_tools(shop.url, mode, *calls)
    with replay.use("mcp.json", record="model", reads=["status"]):
        answers = use_tools(shop.url, mode, *calls)

    assert answers == ["order 1 is paid"] * 3 + ["order 1 is refunded"] * 2


@both_protocols
def test_a_new_read_goes_live_in_a_real_session_and_a_new_write_does_not(mode):
    record(mode, STATUS)
    settings = {"record": "changed", "live_world": "reads", "reads": ["status"]}

    with McpShop() as shop:
        with replay.use("mcp.json", **settings):
            answers = use_tools(shop.url, mode, STATUS, ("status", "2"))
        with pytest.raises(replay.Mismatch, match="refund"), replay.use("mcp.json", **settings):
            use_tools(shop.url, mode, REFUND)

    assert shop.calls == [("status", "2")]
    with replay.use("mcp.json"):
        assert use_tools(shop.url, mode, STATUS, ("status", "2")) == answers


@both_protocols
def test_the_stub_that_a_miss_prints_answers_the_call(mode):
    shop = record(mode, STATUS)
    with pytest.raises(replay.Mismatch) as miss, replay.use("mcp.json", record="changed"):
        use_tools(shop.url, mode, STATUS, REFUND)
    [stub] = [line.strip() for line in str(miss.value).splitlines() if ".stub(" in line]
    result = {
        "resultType": "complete",
        "content": [{"type": "text", "text": "done"}],
        "structuredContent": {"result": "done"},
    }

    with replay.use("mcp.json") as run:
        eval(stub.replace("{...}", repr(result)), {"run": run})
        assert use_tools(shop.url, mode, STATUS, REFUND) == ["order 1 is paid", "done"]
