"""Redaction sees through the tags around a frozen function's typed values."""

import json
from collections import OrderedDict, deque
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay._adapters import function_values
from replay._redaction.typed_values import TAGS, without_tags
from tests.support.stored_captures import STORE

pytestmark = pytest.mark.usefixtures("scratch_folder")

SECRET = "Hx91kkLp02mQ77aaZ"
KEY = UUID("7d444840-9dc0-11d1-b245-5ffdce74fad2")
# Each value, with a part of it that must not be stored.
TEXTS = {
    "bytes": (SECRET.encode(), SECRET),
    "a short word in bytes": (b"hunter2", "hunter2"),
    "binary": (b"\xff\x00\xfe\x01\xfd\x02", "/wD+Af0C"),
    "bytearray": (bytearray(SECRET.encode()), SECRET),
    "tuple": ((SECRET,), SECRET),
    "set": ({SECRET}, SECRET),
    "deque of bytes": (deque([SECRET.encode()]), SECRET),
    "uuid": (KEY, str(KEY)),
    "decimal": (Decimal("4821907.31"), "4821907"),
}
OTHERS = {
    "date": (date(1979, 6, 2), "1979"),
    "tuple of numbers": ((4821907, 2), "4821907"),
    "number keys": ({7: SECRET}, SECRET),
    "ordered dict": (OrderedDict(any=SECRET), SECRET),
}


def record_and_replay(work, **settings):
    """Return the cassette's text, and what `work` returns on replay."""
    with replay.use("c.json", record="all", **settings):
        work()
    with replay.use("c.json", record="none", **settings):
        return Path("c.json").read_text(), work()


@pytest.mark.parametrize("side", ["argument", "result"])
@pytest.mark.parametrize(
    ("kind", "redact"),
    [*((kind, []) for kind in TEXTS), *((kind, ["password"]) for kind in TEXTS | OTHERS)],
)
def test_a_value_under_a_secret_name_is_removed_whatever_its_type(kind, redact, side):
    value, telling = (TEXTS | OTHERS)[kind]

    @replay.frozen
    def log_in(password):
        return {"user": "ann", "password": None if password else value}

    stored, result = record_and_replay(
        lambda: log_in(value if side == "argument" else None), redact=redact
    )
    assert telling not in stored
    assert result["user"] == "ann"


@pytest.mark.parametrize("rows", [list, tuple])
def test_names_and_values_in_tuples_are_removed(rows):
    @replay.frozen
    def query(headers):
        return rows([("api_key", SECRET[::-1]), ("theme", "dark")])

    stored, result = record_and_replay(lambda: query(rows([("X-Api-Key", SECRET)])))
    assert SECRET not in stored
    assert SECRET[::-1] not in stored
    assert result[1] == ("theme", "dark")


def test_a_secret_that_comes_back_has_its_type_and_this_runs_value():
    echo = replay.frozen(lambda api_key: {"api_key": api_key})
    assert record_and_replay(lambda: echo(KEY))[1] == {"api_key": KEY}


def test_a_changed_value_under_another_name_is_still_a_miss():
    find = replay.frozen(lambda order_id: None)
    record_and_replay(lambda: find(KEY))
    with pytest.raises(replay.Mismatch), replay.use("c.json"):
        find(UUID(int=1))


@pytest.mark.parametrize("born", [date(1979, 6, 2), datetime(1979, 6, 2, 4, 30)])
def test_a_date_of_birth_gets_a_stand_in_of_its_type(born):
    @replay.frozen
    def customer():
        return {"date_of_birth": born, "first_names": ("Ingrid",), "since": date(2020, 1, 31)}

    recorder = replay.Recorder(STORE)
    with recorder.capture("one"):
        customer()
    recorder.flush()
    [path] = STORE.glob("*.msgpack")
    with replay.use(path):
        found = customer()
    assert type(found["date_of_birth"]) is type(born)
    assert found["date_of_birth"].timetuple()[:3] != (1979, 6, 2)
    assert found["first_names"] != ("Ingrid",)
    assert found["since"] == date(2020, 1, 31)


def test_every_tag_of_a_wrapper_is_known():
    wrappers = function_values._TAGS - function_values._KINDS.keys()
    assert {f"${tag}" for tag in TAGS.split("|")} == wrappers


KEYS = st.sampled_from(["$tuple", "$date", "$ref", "a", '{"$set":', "}"])


def unwrapped(value):
    if isinstance(value, list):
        return list(map(unwrapped, value))
    if not isinstance(value, dict):
        return value
    if list(value) in (["$tuple"], ["$date"]):
        return unwrapped(*value.values())
    return {key: unwrapped(item) for key, item in value.items()}


@given(
    st.recursive(KEYS, lambda parts: st.lists(parts) | st.dictionaries(KEYS, parts)),
    st.sampled_from([None, 1]),
)
def test_only_wrappers_are_blanked_out(value, indent):
    text = json.dumps(value, indent=indent)
    assert len(without_tags(text)) == len(text)
    assert json.loads(without_tags(text)) == unwrapped(value)
