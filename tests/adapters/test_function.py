import asyncio
import enum
import json
import runpy
import sqlite3
import subprocess
import sys
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path, PureWindowsPath
from typing import Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import httpx
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay._adapters.function_values import Decoder, Encoder

T = TypeVar("T")


class Status(enum.StrEnum):
    PAID = "paid"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: int = 0


@dataclass(frozen=True, slots=True)
class Line:
    price: Decimal
    tags: list = field(default_factory=list)


@dataclass
class Price:
    cents: int

    def __post_init__(self):
        self.cents *= 100
        self.label = f"{self.cents} cents"


class Order(pydantic.BaseModel, extra="allow"):
    id: str = pydantic.Field(alias="orderId")
    lines: list[Line] = []
    _seen: int = 3


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


class Link(pydantic.BaseModel):
    url: pydantic.HttpUrl


class Login(pydantic.BaseModel):
    phrase: pydantic.SecretStr


class Declined(Exception):
    def __init__(self, order, *, code):
        super().__init__(f"order {order} was declined")
        self.code = code


def recording(**settings):
    return replay.use("case.json", record="all", **settings)


def replaying(**settings):
    return replay.use("case.json", **settings)


def edit(old, new):
    text = Path("case.json").read_text("utf-8")
    assert old in text
    Path("case.json").write_text(text.replace(old, new), "utf-8")


@pytest.mark.parametrize(
    "value",
    [
        None,
        "café",
        {"a": [1, 2.5, True, None], "$ref": "x"},
        {"$date": "not one"},
        {1: "a", (2, 3): "b", "c": None},
        ((), {1, "a"}, frozenset({2}), deque([1]), OrderedDict(a=1), Counter("a")),
        [b"text", b"\xff\0", b"base64:x", bytearray(b"a"), float("inf"), 2**80],
        [date(2026, 1, 2), time(3, 4), timedelta(-1, 5, 7), datetime(2026, 1, 2, tzinfo=UTC)],
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        [Decimal("45.00"), UUID(int=7), Path("a/b"), PureWindowsPath("C:/a")],
        [Status.PAID, Access.READ | Access.WRITE, Point(1, 2), Price(3)],
        Order(orderId="1", lines=[Line(Decimal(1), ["x"])], note="extra"),
        Page[Point](items=[Point(1)]),
        pydantic.RootModel[list[int]]([1]),
        Link(url="https://shop.test/a"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_as_it_was_without_a_call(value):
    calls = []

    @replay.frozen
    def echo(value):
        calls.append(value)
        return value

    with recording():
        assert echo(value) is value
    with replaying():
        replayed = echo(value)

    assert (replayed, type(replayed), len(calls)) == (value, type(value), 1)
    assert repr(replayed) == repr(value) or isinstance(value, tuple)


hashable = st.one_of(
    st.none(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(),
    st.sampled_from(["$tuple", "$dict", "$dataclass"]),
    st.binary(),
    st.datetimes(),
    st.timedeltas(),
    st.decimals(allow_nan=False),
)


@given(
    st.recursive(
        hashable | st.sets(hashable, max_size=3),
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(hashable, inner),
        max_leaves=8,
    )
)
def test_any_nesting_survives_json(value):
    text = json.dumps(Encoder().encode(value), allow_nan=False)

    assert Decoder(print).decode(json.loads(text)) == value


def test_the_file_is_readable_and_holds_no_secret():
    secret = "hunter2" + "-swordfish"

    @replay.frozen
    def find(order_id, limit=5):
        return [Line(Decimal("4.50")), Login(phrase=secret), {1: 2, "password": secret}]

    with recording():
        find("4821")
    [call] = replay.load("case.json").interactions

    assert call.request.url.startswith("function:test_function.test_the_file")
    assert call.request.json() == {"order_id": "4821", "limit": 5}
    assert call.response.json()[0]["price"] == {"$decimal": "4.50"}
    assert secret not in Path("case.json").read_text("utf-8")
    with replaying():
        assert isinstance(find(limit=5, order_id="4821")[1].phrase, pydantic.SecretStr)


def test_other_arguments_are_a_miss():
    double = replay.frozen(lambda number: 2 * number)
    with recording():
        double(1)

    with pytest.raises(replay.Mismatch, match="number"), replaying():
        double(2)


def test_outside_a_run_it_is_a_plain_call():
    anything = object()

    assert replay.frozen(lambda value: value)(anything) is anything


def test_methods_and_coroutines_can_be_frozen():
    class Orders:
        state = "paid"

        @replay.frozen
        async def status(self, order_id):
            return self.state

        @replay.frozen
        @classmethod
        def count(cls, *ids, missing=object(), **filters):  # noqa: B008
            return cls.state

    with recording():
        asyncio.run(Orders().status("1")), Orders.count(1, 2, open=True)
    Orders.state = "changed"

    with replaying() as run:
        assert (asyncio.run(Orders().status("1")), Orders.count(1, 2, open=True)) == ("paid",) * 2
    assert len(run.trace.requests) == 2


def test_a_script_and_its_import_name_a_function_alike():
    Path("tools.py").write_text(
        "import os, replay\n"
        "pid = replay.frozen(lambda: os.getpid())\n"
        "if __name__ == '__main__':\n"
        "    with replay.use('case.json', record='all'): print(pid())\n"
    )
    printed = subprocess.check_output([sys.executable, "tools.py"])

    pid = runpy.run_path("tools.py", run_name="shop.tools")["pid"]
    with replaying():
        assert pid() == int(printed)


def test_its_own_traffic_and_inner_calls_are_not_recorded(server):
    inner = replay.frozen(lambda: httpx.get(server.url).json())

    @replay.frozen
    def outer():
        return inner()

    with recording():
        outer()

    assert [each.request.method for each in replay.load("case.json").interactions] == ["CALL"]


def test_later_changes_do_not_reach_the_recording():
    @replay.frozen
    def take(items):
        return [items.pop()]

    with recording():
        take([1, 2]).append("later")

    with replaying():
        assert take([1, 2]) == [2]


def invalid_order():
    try:
        Order(orderId=1)
    except pydantic.ValidationError as error:
        return error


@pytest.mark.parametrize(
    "error",
    [
        KeyError("4821"),
        Declined("4821", code=51),
        FileNotFoundError(2, "No such file", "orders.db"),
        sqlite3.OperationalError("database is locked"),
        json.JSONDecodeError("Expecting value", "x", 0),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid start byte"),
        subprocess.CalledProcessError(1, ["ls"]),
        ExceptionGroup("several", [ValueError(1)]),
        invalid_order(),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_is_raised_again(error):
    @replay.frozen
    def fail():
        raise error

    with recording(), pytest.raises(type(error)):
        fail()
    with replaying(), pytest.raises(type(error)) as caught:
        fail()

    again = caught.value
    assert again is not error
    assert (type(again), str(again), vars(again)) == (type(error), str(error), vars(error))
    assert repr(again) == repr(error)


def test_an_exception_that_holds_a_live_thing_keeps_its_message(request):
    class Busy(Exception):
        def __str__(self):
            return f"busy: {self.args[0].total_changes}"

    @replay.frozen
    def fail():
        connection = sqlite3.connect(":memory:")
        request.addfinalizer(connection.close)
        raise Busy(connection)

    with recording(), pytest.raises(Busy):
        fail()
    with replaying(), pytest.raises(Busy, match="busy: 0"):
        fail()


def test_a_local_class_is_the_one_of_this_call():
    def case(record):
        @dataclass
        class Row:
            id: int

        @replay.frozen
        def rows():
            return [Row(1)]

        with replay.use("case.json", record=record):
            assert rows() == [Row(1)]

    case("all")
    case("none")


@pytest.mark.parametrize(
    ("argument", "result", "message"),
    [(object(), 1, "argument 'value' holds a object"), (1, [iter(())], "result holds a tuple_it")],
)
def test_an_unsupported_value_fails_the_run_even_if_caught(argument, result, message):
    tool = replay.frozen(lambda value: result)

    with pytest.raises(replay.ReplayError, match=message), recording():  # noqa: SIM117
        with pytest.raises(Exception, match="cannot record"):
            tool(argument)
    assert not Path("case.json").exists()


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)

    with pytest.raises(replay.ReplayError, match="contains itself"), recording():
        replay.frozen(lambda: loop)()


def test_a_generator_is_refused():
    with pytest.raises(replay.ReplayError, match="generator"):
        replay.frozen(lambda: (yield))


@pytest.mark.parametrize("name", ["subprocess.Popen", "os.system", "this.Line"])
def test_a_cassette_can_neither_import_nor_call(name):
    line = replay.frozen(lambda: Line(Decimal(1)))
    with recording():
        line()
    edit(f"{__name__}.Line", name)

    with pytest.raises(replay.ReplayError, match="no class of that kind"), replaying():
        line()
    assert "this" not in sys.modules


def test_a_class_that_has_changed_says_how():
    def case(record, *fields):
        row = make_dataclass("Row", fields)
        with replay.use("case.json", record=record):
            return replay.frozen(lambda: row(1))()

    case("all", "id")

    assert case("none", "id", ("note", str, "")).note == ""
    with pytest.raises(replay.ReplayError, match="Row has no field 'id'"):
        case("none", "number")


@replay.frozen
def find_order(order_id):
    raise AssertionError("called")


def test_a_stub_answers_a_frozen_function():
    url = "function:test_function.find_order"
    with replaying() as run:
        run.world.stub("CALL", url, json={"due": {"$date": "2026-01-02"}})
        run.world.stub("CALL", url, when={"order_id": 2}, error="timeout")
        run.world.stub("CALL", url, when={"order_id": 3}, error="refused")
        run.world.stub("CALL", url, when={"order_id": 4}, handler=lambda request: "text")

        assert find_order(1) == {"due": date(2026, 1, 2)}
        with pytest.raises(TimeoutError):
            find_order(2)
        with pytest.raises(ConnectionError):
            find_order(3)
        assert find_order(4) == "text"


def test_the_stub_that_a_miss_prints_answers_the_call():
    with pytest.raises(replay.Mismatch) as miss, replay.use("case.json", record="changed"):
        find_order(7)
    [stub] = [line.strip() for line in str(miss.value).splitlines() if ".stub(" in line]

    with replaying() as run:
        eval(stub.replace("{...}", "{'total': 45}"), {"run": run})
        assert find_order(7) == {"total": 45}
    run.trace.assert_requested("CALL", "function:*.find_order", times=1)
