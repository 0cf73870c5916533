"""Values that a stream splits between its events."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replay._redaction.scanner import MARKER
from replay._redaction.secrets import Redactor
from replay._redaction.stand_ins import StandIns
from tests.support.secret_traffic import KEY, STREAMS, after, cut, pieces_of, received, streamed

PROSE = f"Use {KEY} at /a?token=abc, mail ann@mail.test, ring +1 415 555 0132 or 4155550132."
ARGUMENTS = json.dumps({"password": 'é"b', "to": "a\njörg@mail.test", "card": 4111111111111111})
REWRITERS = pytest.mark.parametrize("make", [Redactor, lambda: StandIns(key=b"key")])


def feed(*records):
    return received("\n".join(map(json.dumps, records)), "application/x-ndjson")


def records(interaction):
    return [json.loads(line) for line in interaction.response.text.split("\n")]


@REWRITERS
@pytest.mark.parametrize("kind", STREAMS)
@settings(max_examples=25)
@given(text=st.sampled_from([PROSE, ARGUMENTS]), data=st.data())
def test_a_split_text_ends_up_as_the_whole_would(make, kind, text, data):
    pieces = cut(text, data.draw(st.lists(st.integers(0, len(text)), max_size=30)))
    clean = pieces_of(after(make(), streamed(kind, pieces)))
    assert len(clean) == len(pieces)
    assert "".join(clean) == make().text(text) != text


@REWRITERS
def test_plain_events_and_unknown_fields_are_joined_too(make):
    pieces = cut(PROSE, range(5, len(PROSE), 5))
    plain = received("".join(f"data: {piece}\n\n" for piece in pieces), "text/event-stream")
    joined = after(make(), plain).response.text.replace("data: ", "").replace("\n", "")
    assert joined == make().text(PROSE)
    clean = records(after(make(), feed(*({"v": piece} for piece in pieces))))
    assert "".join(record["v"] for record in clean) == make().text(PROSE)


def test_parallel_calls_that_take_turns():
    pieces = [(0, KEY[:9]), (1, "plain "), (0, KEY[9:]), (1, "words")]
    clean = records(after(Redactor(), feed(*({"index": i, "arguments": p} for i, p in pieces))))
    assert [record["arguments"] for record in clean] == [MARKER, "plain ", "", "words"]


def test_log_probabilities_do_not_spell_a_key_out():
    tokens = [{"token": p, "logprob": 0, "bytes": list(p.encode())} for p in cut(KEY, [4, 15, 25])]
    clean = after(Redactor(), received({"content": tokens})).response.json()["content"]
    assert "".join(each["token"] for each in clean) == MARKER
    assert b"".join(bytes(each["bytes"]) for each in clean) == MARKER.encode()


@REWRITERS
def test_records_do_not_run_into_each_other(make):
    rows = [
        {"a": "x", "b": "ann@mail.test", "phone": "4155550132", "text": "Pay 4111111111111111"},
        {"a": KEY, "b": "n/a", "phone": "12", "text": "2 times"},
        {"a": "y", "b": "none", "phone": "", "text": "."},
    ]
    assert records(after(make(), feed(*rows))) == make().value(rows) != rows


@pytest.mark.parametrize("charset", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_marked_wide_text_is_redacted_though_undeclared(charset):
    clean = after(Redactor(), received(f"\ufeffUse {KEY}".encode(charset), "text/plain"))
    assert clean.response.body == f"\ufeffUse {MARKER}".encode(charset)


def test_binary_data_that_starts_like_wide_text_is_redacted():
    start = b"\xff\xfe\x00\xdc "
    clean = after(Redactor(), received(start + KEY.encode(), "application/octet-stream"))
    assert clean.response.body == start + MARKER.encode()
