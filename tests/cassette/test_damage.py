"""A damaged file is refused with its name, the place and the cause."""

import json
from pathlib import Path

import httpx
import msgpack
import pytest

import replay
from replay import ReplayError
from replay._cassette import encodings, files
from tests.support.cassette_traffic import changes, everything

TEXT = files.dumps(everything(), "case.json").decode()
PACKED = files.dumps(everything(), "case.msgpack")
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


def refusal(data, name="case.json"):
    with pytest.raises(ReplayError, match=f"^{name} cannot be loaded: ") as caught:
        files.loads(data.encode() if isinstance(data, str) else data, name)
    _, advice = str(caught.value).splitlines()
    assert advice
    return str(caught.value)


def test_json_cut_short_at_any_byte():
    data = TEXT.encode().rstrip()
    for end in range(1, len(data)):
        assert "it is cut short at line" in refusal(data[:end]), data[:end][-40:]


def test_msgpack_cut_short_at_any_byte():
    for end in range(1, len(PACKED)):
        assert f"it is cut short at byte {end}." in refusal(PACKED[:end], "case.msgpack")


@pytest.mark.parametrize("name", ["case.json", "case.msgpack", "case.yaml", "case.yaml.gz"])
@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "it is empty"), (b"\xef\xbb\xbf\r\n", "it is empty"), (POINTER, "git lfs pull")],
)
def test_a_file_with_no_cassette_in_it(data, cause, name):
    assert cause in refusal(data, name)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_merge_conflict(ending):
    conflict = '<<<<<<< HEAD\n  "revision": 3,\n=======\n  "revision": 4,\n>>>>>>> other'
    text = TEXT.replace('  "revision": 3,', conflict).replace("\n", ending)
    assert "unresolved merge conflict at line 3" in refusal(text)


def test_a_newer_format_asks_for_an_upgrade_whatever_else_it_holds():
    newer = {"format": 3, "tapes": []}
    for message in refusal(json.dumps(newer)), refusal(msgpack.packb(newer), "case.msgpack"):
        assert "it is in format 3" in message
        assert "pip install --upgrade replay-cassettes" in message


EDITS = [
    ('"format": 2,', "", "the key 'format' is missing"),
    ('"format": 2', '"format": "2"', "at format, expected a whole number but found a string"),
    ('"revision": 3', '"revision": -3', "at revision, expected a count"),
    ('"revision": 3', '"revision": 3, "revision": 4', "the key 'revision' appears twice"),
    ('"revision": 3,', '"revision": 3', "line 4, column 3 is not valid JSON: expecting ','"),
    ('["final_answer"]', '["final_answer",]', "a comma comes before the closing bracket"),
    ('"revision": 3,', '"revision": 3, // why', "line 3, column 18 is not valid JSON"),
    ("09:30:00+01:00", "09:30:00", "at origin.recorded_at, expected a time with its offset"),
    ('"lane": "model"', '"lane": "modle"', "at interactions[0].lane, expected one of"),
    ('"status": 200', '"staus": 200', "at interactions[0].response, the key 'staus' is unknown"),
    ('"status": 200', '"status": 2000', "at interactions[0].response.status, expected an HTTP"),
    ('"status": 200', '"status": 200, "text": ""', "there are two bodies, 'text' and 'json'"),
    ('"status": 204', '"status": 204, "charset": "ascii"', "'charset' goes only with 'text'"),
    ('"temperature": 0', '"temperature": NaN', "request.json.temperature, the number is not"),
    ('"Be brief.",', "7,", "messages[0].content.$lines, expected a list of strings"),
    ('"id": "model 1",', "", "at interactions[1].request.extends, no earlier interaction has"),
    ('"id": "model 2"', '"id": "model 1"', "at interactions[1].id, an earlier interaction has"),
    ('"extends": "model 1"', '"extend": "model 1"', "'extends'?"),
    ('"$earlier": "all"', '"$earlier": [0, 9]', "messages[0], the range ends at 9, past the"),
    ('{"$earlier": "all"}', '{"$earlier": "all"}, {"$earlier": "all"}', "starts before the end"),
    ('"style": "spaced', '"style": "indent=2 indent=8', "style, expected words among"),
    ('"charset": "latin-1"', '"charset": "ascii"', "text, character 4 cannot be written in ascii"),
    ('"charset": "latin-1"', '"charset": "zlib"', "charset, expected a character set"),
    ('"base64": "', '"base64": "?', "response.base64, the text is not valid base64"),
    ('"reason": "Fine"', '"reason": "Fine\\n\\nbody"', "response.reason, expected one line"),
    ('"image/png"', '"image/png\\r\\n\\r\\nbody"', "headers.content-type, expected one line"),
    ('"first": 2', '"first": 4', "after[0].first, expected a number from 0 to 3"),
]


@pytest.mark.parametrize(("old", "new", "cause"), EDITS, ids=[cause for *_, cause in EDITS])
def test_a_wrong_edit(old, new, cause):
    assert old in TEXT
    assert cause in refusal(TEXT.replace(old, new, 1))


@pytest.mark.parametrize(
    ("data", "name", "cause"),
    [
        (TEXT.encode("cp1251", "replace"), "case.json", "is not valid UTF-8"),
        (TEXT * 2, "case.json", "extra data"),
        ('{"name": "shop"}', "case.json", "it is not a cassette"),
        ("[]", "case.json", "it is not a cassette"),
        (TEXT, "case.msgpack", "Rename it to end in .json"),
        (PACKED * 2, "case.msgpack", f"not valid MessagePack near byte {len(PACKED)}"),
        (msgpack.packb({"a": msgpack.ExtType(9, b"")}), "case.msgpack", "at a, there is an unkno"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_a_file_of_another_kind(data, name, cause):
    assert cause in refusal(data, name)


def is_free(place):
    """Whether any JSON value may stand there."""
    return not {"json", "input", "values", "at"}.isdisjoint(place)


@pytest.mark.parametrize("wrong", [True, 7, 1.5, "?", [7], {"?": 7}], ids=repr)
def test_the_wrong_type_at_any_field_is_refused_at_that_field(wrong):
    document = encodings.load_json(TEXT.encode())
    for place, put in changes(document):
        old = document
        for key in place:
            old = old[key]
        if not place or is_free(place) or type(old) is type(wrong):
            continue
        if wrong == "?" and "headers" in place[:-1] and isinstance(place[-1], str):
            continue  # A header has one value or a list of them.
        shown = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in place)
        text = json.dumps(put(wrong)).replace('"$lines"', '"$$lines"')
        assert f"at {shown[1:]}" in refusal(text)
        assert f"at {shown[1:]}" in refusal(encodings.dump_msgpack(put(wrong)), "case.msgpack")


@pytest.mark.parametrize("wrong", [b"\xff", float("inf"), msgpack.Timestamp(0), {b"key": 1}])
def test_what_only_msgpack_can_hold_is_refused(wrong):
    for place, put in changes(encodings.load_msgpack(PACKED)):
        if place[-1:] != ("base64",):
            refusal(encodings.dump_msgpack(put(wrong)), "case.msgpack")


@pytest.mark.parametrize("record", ["none", "new", "changed", "model", "all"])
def test_a_damaged_file_starts_no_run_and_stays_as_it_is(record, server):
    Path("case.json").write_bytes(cut := TEXT.encode()[:-20])
    with pytest.raises(ReplayError, match="cut short"), replay.use("case.json", record=record):
        httpx.get(server.url)
    assert (server.seen, Path("case.json").read_bytes()) == ([], cut)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gone.json", "does not exist"), ("folder.json", "not a file"), ("a.txt", "End it in .json")],
)
def test_a_path_that_is_no_cassettes(name, cause):
    Path("folder.json").mkdir()
    Path("a.txt").touch()
    with pytest.raises(ReplayError, match=f"^{name} .*{cause}"):
        replay.load(name)
