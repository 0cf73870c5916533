"""`replay.tool` runs a function and notes its calls. Both decorators can ignore arguments."""

import asyncio
import inspect
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from enum import Enum
from pathlib import Path

import httpx
import pydantic
import pytest

import replay


def stored_calls():
    return [
        (each.request.function_name, each.request.json(), each.response.json())
        for each in replay.load("c.json").interactions
        if each.request.is_function_call
    ]


def test_a_tool_runs_in_every_mode_and_its_requests_are_replayed(server):
    ran = []

    @replay.tool
    def status(order_id: str, verbose: bool = False) -> str:
        """Look an order up."""
        ran.append(order_id)
        return httpx.get(f"{server.url}/{order_id}").json()["path"]

    for mode in ("all", "none", "changed", "model"):
        with replay.use("c.json", record=mode):
            assert status("7") == "/7"
    assert (ran, len(server.seen)) == (["7"] * 4, 1)
    assert stored_calls() == [("status", {"order_id": "7"}, "/7")]
    assert replay.load("c.json").revision == 1
    assert status.__doc__ == "Look an order up."
    assert str(inspect.signature(status)) == "(order_id: str, verbose: bool = False) -> str"


def test_other_calls_are_saved_by_changed_and_are_no_miss_under_none():
    @replay.tool(name="add")
    async def plus(a, **more):
        return a + more["b"]

    for mode, b in (("all", 1), ("none", 2), ("changed", 3)):
        with replay.use("c.json", record=mode):
            assert asyncio.run(plus(1, b=b)) == 1 + b
    assert stored_calls() == [("add", {"a": 1, "b": 3}, 4)]


def test_values_are_plain_json_as_a_models_arguments_are():
    class Login(pydantic.BaseModel):
        day: date
        word: pydantic.SecretStr

    @dataclass
    class Trip:
        stops: set
        cost: float

    given = [Enum("Money", {"EURO": "eur"}).EURO, (1, object()), Login(day="2030-01-02", word="x")]
    with replay.use("c.json", record="all") as run:
        replay.tool(lambda day, more: Trip({"b", "a"}, float("nan")), name="book")(
            date(2030, 1, 2), given
        )
    more = ["eur", [1, "<object>"], {"day": "2030-01-02", "word": "<SecretStr>"}]
    assert run.trace.tool_calls[0].args == {"day": "2030-01-02", "more": more}
    assert run.trace.tool_calls[0].result == '{"stops": ["a", "b"], "cost": "NaN"}'
    with pytest.warns(replay.ReplayWarning, match="only in type"):
        run.trace.assert_not_called("book", {"day": date(2030, 1, 2)})


def test_an_exception_and_a_value_that_is_not_data_are_named():
    @replay.tool
    def fail(thing):
        raise KeyError("gone")

    with replay.use("c.json", record="all"), pytest.raises(KeyError):
        fail(object())
    assert stored_calls() == [("fail", {"thing": "<object>"}, "KeyError: 'gone'")]


@pytest.mark.parametrize("decorate", [replay.frozen, replay.tool])
def test_a_connection_can_be_left_out(decorate):
    @decorate(ignore=["connection"])
    def double(connection, number):
        return connection.execute("select ? * 2", [number]).fetchone()[0]

    for mode in ("all", "none"):
        with replay.use("c.json", record=mode), closing(sqlite3.connect(":memory:")) as connection:
            assert double(connection, 4) == 8
    assert [call[1:] for call in stored_calls()] == [({"number": 4}, 8)]
    with pytest.raises(replay.ReplayError, match=r"no argument 'conection'.*'connection'"):
        decorate(double, ignore=["conection"])


def test_the_error_for_a_connection_says_how_to_leave_it_out():
    frozen = replay.frozen(lambda connection: 1)
    with pytest.raises(replay.ReplayError, match=r'ignore=\["connection"\]'):  # noqa: SIM117
        with replay.use("c.json", record="all"):
            frozen(object())
    assert not Path("c.json").exists()


@pytest.mark.parametrize("decorate", [replay.frozen, replay.tool])
def test_a_frameworks_context_is_left_out_unasked(decorate):
    agents = pytest.importorskip("agents")

    with replay.use("c.json", record="all"):
        decorate(lambda context, number: number)(agents.RunContextWrapper(object()), 4)
    assert [call[1] for call in stored_calls()] == [{"number": 4}]
