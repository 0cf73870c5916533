"""Released formats are kept for good: their samples, their schema and their page."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from jsonschema import Draft202012Validator

import replay
from replay import ReplayError
from replay._cassette import encodings, files, validation
from replay._interaction.bodies import MAX_DECODED_BYTES
from replay._interaction.json_body import MAX_DEPTH
from tests.support import strategies
from tests.support.cassette_traffic import changes, everything, everything_in_format_2

ROOT = Path(__file__).resolve().parents[2]
# Never write these again. A later format gets samples of its own.
AS_JSON, AS_MSGPACK = (ROOT / f"tests/samples/format-1.{name}" for name in ("json", "msgpack"))
SCHEMA = json.loads((ROOT / "docs/cassette.schema.json").read_bytes())
PAGE = (ROOT / "docs/format.md").read_text(encoding="utf-8")
VALIDATOR = Draft202012Validator(SCHEMA)


def every_key():
    return json.loads(files.dumps(everything_in_format_2(), "new.json"))


@pytest.mark.parametrize("sample", [AS_JSON, AS_MSGPACK], ids=lambda path: path.name)
def test_a_sample_holds_exactly_this(sample):
    assert replay.load(sample) == everything()


@pytest.mark.parametrize("name", ["new.json", "new.msgpack"])
@pytest.mark.parametrize("cassette", [replay.load(AS_JSON), everything_in_format_2()])
def test_a_sample_is_saved_in_format_2_with_nothing_lost(cassette, name):
    data = files.dumps(cassette, name)
    load = encodings.load_json if name.endswith(".json") else encodings.load_msgpack
    assert load(data)["format"] == 2
    assert files.loads(data, name) == cassette


def test_the_schema_is_a_valid_one():
    Draft202012Validator.check_schema(SCHEMA)


def test_the_page_states_the_limits():
    sizes = validation.MAX_FILE_BYTES, validation.MAX_EXPANSION_BYTES, MAX_DECODED_BYTES
    stated = [f"{size >> 20} MB" for size in sizes]
    stated += f"{validation.MAX_REPEATED_BYTES >> 30} GB", f"{MAX_DEPTH} levels"
    assert [limit for limit in stated if f"| {limit}" not in PAGE] == []


def test_the_pages_example_loads():
    (example,) = re.findall(r"^```json\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    VALIDATOR.validate(json.loads(example))
    trace = files.loads(example.encode(), "example.json").trace
    trace.assert_called("status", {"order_id": "4821"}, result="paid")
    assert trace.final_text == "It is paid."


@pytest.mark.parametrize(
    "path", [AS_JSON, *sorted(ROOT.glob("cassettes/**/*.json"))], ids=lambda path: path.name
)
def test_the_projects_files_load_and_satisfy_the_schema(path):
    VALIDATOR.validate(json.loads(path.read_bytes()))
    assert replay.load(path).trace.steps


@settings(max_examples=50)
@given(strategies.cassettes())
def test_what_is_written_satisfies_the_schema(cassette):
    VALIDATOR.validate(json.loads(files.dumps(cassette, "case.json")))


@pytest.mark.parametrize("wrong", [None, {"?": 7}], ids=repr)
def test_the_schema_and_the_reader_refuse_the_same_shapes(wrong):
    sample = every_key()
    tried = set()
    for place, put in changes(sample):
        kind = tuple(key for key in place if isinstance(key, str))
        if {"json", "input", "values"} & set(kind) or kind in tried:
            continue
        tried.add(kind)
        document = checked = put(wrong)
        if place[1:]:  # Validating takes a while, so sound interactions are left out.
            changed = [document["interactions"][place[1]]] if place[0] == "interactions" else []
            checked = document | {"interactions": changed}
        assert VALIDATOR.is_valid(checked) == loads(document), place


def loads(document):
    try:
        files.loads(json.dumps(document).encode(), "case.json")
    except ReplayError:
        return False
    return True
