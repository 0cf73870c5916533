import gzip
import json
import zlib

import brotli
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay._interaction import bodies, streams
from replay._interaction.json_body import NOT_JSON, Json, MessageCache, parse
from replay._interaction.messages import Response
from replay._interaction.urls import Hosts, UrlPattern

VALUES = st.recursive(
    st.sampled_from([None, True, 1, 12, 1.0, "", "é", "]", '",']),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=8,
)
STYLES = st.fixed_dictionaries(
    {
        "ensure_ascii": st.booleans(),
        "separators": st.sampled_from([(",", ":"), (", ", ": "), (" ,", " :")]),
        "indent": st.sampled_from([None, None, 2]),
    }
)


@given(st.lists(st.tuples(st.dictionaries(st.sampled_from("mt"), VALUES), STYLES), max_size=5))
def test_histories_give_back_the_bytes_and_the_value(bodies):
    histories = MessageCache()
    for value, style in bodies:
        body = json.dumps(value, **style).encode()
        content = histories.read(body)
        assert bytes(content) == histories.write(content) == body
        if isinstance(content, Json):
            assert json.dumps(content.value) == json.dumps(value)


def test_a_longer_history_shares_the_items_of_the_shorter():
    histories, messages = MessageCache(), [{"n": 1}, {"n": 2}]
    first, second = (histories.read(json.dumps({"m": messages[:n]}).encode()) for n in (1, 2))
    assert first.value["m"][0] is second.value["m"][0]


@pytest.mark.parametrize("body", [b'{"a":' + b"[" * n + b"]" * n + b"}" for n in (200, 100_000)])
def test_json_that_is_too_deep_is_just_bytes(body):
    assert parse(body) is NOT_JSON
    assert MessageCache().read(body) == body


@given(
    st.lists(st.sampled_from([b"\n", b"\r", b"data: 1", b"\0\0\0\x10", b"\xff"])).map(b"".join),
    st.sampled_from(sorted(streams.STREAMS)),
)
def test_events_join_up_to_the_body(body, media_type):
    assert (
        b"".join(streams.split_stream(Response(200, (("content-type", media_type),), body))) == body
    )


def test_a_frame_with_a_wrong_checksum_is_not_read():
    frame = streams.Frame(b"\x01a\x07\x00\x01b", b"{}")
    assert streams.read_frame(bytes(frame)).headers == {"a": "b"}
    assert streams.read_frame(bytes(frame).replace(b"{}", b"[]")) is None


def test_a_status_has_the_same_phrase_under_every_python():
    assert Response(422).phrase == "Unprocessable Entity"


CODINGS = [
    ("gzip", gzip.compress),
    ("gzip", lambda data: gzip.compress(data[:3]) + gzip.compress(data[3:])),
    ("gzip", lambda data: gzip.compress(data, 0) + gzip.compress(b"") * 2000),
    ("deflate", zlib.compress),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ("br", lambda data: brotli.compress(data, quality=1)),
    ("zstd", zstandard.compress),
]


@pytest.mark.parametrize(("coding", "compress"), CODINGS)
def test_decoding_and_its_limit(coding, compress, monkeypatch):
    headers, data = (("content-encoding", coding),), b"text" * 2**20
    assert bodies.decode_content(headers, compress(data)) == ((), data)
    monkeypatch.setattr(bodies, "MAX_DECODED_BYTES", 2**20)
    with pytest.raises(replay.ReplayError, match="limit of 1 MB"):
        bodies.decode_content(headers, compress(data))


@pytest.mark.parametrize(
    ("pattern", "parts"),
    [
        ("https://shop.test/orders/{id}", {"id": "a b"}),
        ("https://SHOP.test:443/orders/a b", {}),
        ("shop.test/orders/*", {}),
        ("shop.test", {}),
        ("*.test/orders/*", {}),
        ("https://*.test/*", {}),
        ("*/orders/*", {}),
        ("GET /orders/*?page={page}", {"page": "2"}),
        ("http://alias.test/orders/*", None),
        ("http://prod.test/orders/*", {}),
        ("https://shop.test", None),
        ("https://shop.test/{id}", None),
        ("POST /orders/*", None),
        ("/orders/*?page=3", None),
    ],
)
def test_url_patterns(pattern, parts):
    url = "https://shop.test/orders/a%20b?page=2&size=9"
    assert UrlPattern(pattern, Hosts({"prod.test": "shop.test"})).match("GET", url) == parts
