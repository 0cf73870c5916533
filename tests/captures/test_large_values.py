"""A capture writes a function's large values in steps, and gets the bytes that a run gets."""

import asyncio
import enum
from collections import Counter, deque, namedtuple
from dataclasses import dataclass
from datetime import date

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay._adapters import function, large_values, plain_values
from replay._interaction.json_body import writer
from tests.support.stored_captures import captures, counts

Pair = namedtuple("Pair", "left right")
Colour = enum.Enum("Colour", "RED")


@dataclass(slots=True)
class Box:
    content: object


class Page(pydantic.BaseModel):
    rows: object
    title: str = "unset"


class Site(pydantic.BaseModel):
    home: pydantic.HttpUrl
    numbers: list[int]


ROWS = [{"id": number, "due": date(2026, 1, 31), "tags": ("a", "é")} for number in range(1000)]
TAKEN_APART = {
    "text": 'line "é" \ud800\n' * 50_000,
    "text in bytes": "€".encode() * 150_001,
    "binary": bytes(range(256)) * 2001,
    "binary at the end": b"a" * 500_000 + b"\xe2",
    "bytes like base64": b"base64:" * 70_000,
    "rows": ROWS,
    "keys": {f"k{number}": float("nan") for number in range(5000)},
    "nested": {"a": 1, "b": [[], ROWS, 2, tuple(ROWS)], "c": deque(ROWS), "d": Colour.RED},
    "objects": Box(Page(rows=ROWS)),
}
OTHERS = {
    "named tuple": Pair(1, ROWS),
    "number keys": dict(enumerate(ROWS)),
    "a tag for a key": {"$tuple": ROWS},
    "counter": [Counter(map(str, range(3000))), set(range(3000))],
    "a model with a URL": Site(home="http://127.0.0.1/", numbers=list(range(3000))),
}
DIALECTS = [function._LARGE_RESULTS, function._LARGE_ARGUMENTS, plain_values.DIALECT]


@pytest.mark.parametrize("dialect", DIALECTS, ids=["results", "arguments", "tools"])
@pytest.mark.parametrize("name", TAKEN_APART)
def test_no_piece_is_large(name, dialect):
    pieces = large_values.write(TAKEN_APART[name], dialect)
    whole = writer("")(dialect.encode(TAKEN_APART[name]))
    assert b"".join(pieces) == whole
    assert max(map(len, pieces)) < 0.6 * len(whole)


def containers(parts):
    keys = st.text(max_size=2) | st.sampled_from(["$tuple", "$ref", 1, "1"])
    lists = st.lists(parts, max_size=5)
    objects = st.builds(Box, parts) | st.builds(Pair, parts, parts) | st.builds(Page, rows=parts)
    return lists | lists.map(tuple) | st.dictionaries(keys, parts, max_size=5) | objects


@given(st.recursive(st.none() | st.floats() | st.text() | st.binary() | st.dates(), containers))
def test_any_value_gives_the_same_bytes_in_steps(monkeypatch, value):
    for name, size in {"_STEP": 2, "_CHARACTERS_A_VALUE": 3, "_SLICE": 6}.items():
        monkeypatch.setattr(large_values, name, size)
    for dialect in DIALECTS:
        if pieces := large_values.write(value, dialect):
            assert b"".join(pieces) == writer("")(dialect.encode(value))


@pytest.mark.parametrize("name", ["nested", "objects", *OTHERS])
def test_a_capture_holds_what_a_run_records(recorder, name):
    value = (TAKEN_APART | OTHERS)[name]

    async def echo_later(value):
        return value

    def work():
        for decorate in (replay.frozen, replay.tool):
            assert decorate(lambda value: value)(value) is value
        assert asyncio.run(replay.frozen(echo_later)(value)) is value

    def bodies(cassette):
        return [(each.request.body, each.response.body) for each in cassette.interactions]

    with recorder.capture("one"):
        work()
    with replay.use("case.msgpack", record="all"):
        work()
    assert bodies(captures(recorder)[0]) == bodies(replay.load("case.msgpack"))


def test_other_tasks_run_during_a_large_result_and_not_a_small_one(recorder):
    @replay.frozen
    async def fetch(count):
        return ROWS[:count]

    async def others_run(count):
        other = asyncio.create_task(asyncio.sleep(0))
        await fetch(count)
        was_done = other.done()
        await other
        return was_done

    with recorder.capture("one"):
        assert [asyncio.run(others_run(count)) for count in (10, 1000)] == [False, True]


def test_a_large_result_that_cannot_be_recorded_is_still_counted(recorder):
    endless = [0] * 1100
    endless.append(endless)
    with recorder.capture("one"):
        replay.frozen(lambda: [*ROWS, object()])()
        replay.frozen(lambda: endless)()
    assert counts(recorder) == {"written": 1, "cut_short": 1, "unsupported": 2}
