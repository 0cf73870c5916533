"""Format 1 is kept for good: its samples, its schema and its page."""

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
from tests.support.cassette_traffic import changes, everything

ROOT = Path(__file__).resolve().parents[2]
# Never write these again. A later format gets samples of its own.
AS_JSON, AS_MSGPACK = (ROOT / f"tests/samples/format-1.{name}" for name in ("json", "msgpack"))
SCHEMA = json.loads((ROOT / "docs/cassette.schema.json").read_bytes())
PAGE = (ROOT / "docs/format.md").read_text(encoding="utf-8")
VALIDATOR = Draft202012Validator(SCHEMA)


def keys_in(document):
    return {place[-1] for place, _ in changes(document) if place}


@pytest.mark.parametrize("sample", [AS_JSON, AS_MSGPACK], ids=lambda path: path.name)
def test_a_sample_holds_exactly_this(sample):
    assert replay.load(sample) == everything()


def test_the_samples_are_still_what_is_written():
    """But for the summary, whose wording is no part of the format."""

    def lines(data):
        return re.sub(r'(?s)"summary": \[.*?\n  \]', "", data.decode()).splitlines()

    assert lines(files.dumps(everything(), "new.json")) == lines(AS_JSON.read_bytes())
    old, new = map(
        encodings.load_msgpack, (AS_MSGPACK.read_bytes(), files.dumps(everything(), "n.msgpack"))
    )
    assert repr(new | {"summary": []}) == repr(old | {"summary": []})


def test_every_key_of_the_schema_is_in_the_sample_and_on_the_page():
    Draft202012Validator.check_schema(SCHEMA)
    keys = {place[-1] for place, _ in changes(SCHEMA) if place[-2:-1] == ("properties",)}
    assert keys - keys_in(json.loads(AS_JSON.read_bytes())) == set()
    assert [key for key in keys if f"`{key}`" not in PAGE] == []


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
    sample = json.loads(AS_JSON.read_bytes())
    tried = set()
    for place, put in changes(sample):
        kind = tuple(key for key in place if isinstance(key, str))
        if {"json", "input"} & set(kind) or kind in tried:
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
