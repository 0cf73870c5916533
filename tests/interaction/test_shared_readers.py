"""The readers of events, fields and text that the rest of the package shares."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay._interaction import bodies, streams
from replay._interaction.messages import Request, Response
from replay._providers.payloads import rewrap_chunk, unwrap_chunk


@given(st.lists(st.sampled_from(["data", "event", ":", " ", "\n", "\r", "\ufeff", "é"])))
def test_split_events_join_to_the_same_text(pieces):
    text = "".join(pieces)
    assert streams.SseText.split(text).join() == text


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_events_are_read_with_any_line_end(end):
    text = "\ufeffevent: a\ndata: 1\ndata\ndata:2\n\n: data: no\ndatabase: no\n\ndata: 3"
    events = streams.read_sse(text.replace("\n", end).encode())
    assert list(events) == [("a", "1\n\n2"), ("", "3")]


@pytest.mark.parametrize(
    ("media_type", "body", "expected"),
    [
        (bodies.FORM, b'{"a": 1}', ("JSON", {"a": 1})),
        (bodies.FORM, b"a=1&a=2", ("form", {"a": ["1", "2"]})),
        ("text/plain", b"a=1", ("text", None)),
    ],
)
def test_a_body_is_read_as_fields(media_type, body, expected):
    request = Request("POST", "/", (("content-type", media_type),), body)
    assert bodies.read_fields(request) == expected


@pytest.mark.parametrize("name", ["", "unheard-of", "zlib", "punycode"])
def test_a_name_that_is_no_character_set_declares_none(name):
    response = Response(200, (("content-type", f"text/plain; charset={name}"),), "é".encode())
    assert response.text == "é"


def test_a_bedrock_chunk_keeps_its_padding_when_rewrapped():
    payload = b'{"p": "abc", "bytes": "e30="}'
    assert unwrap_chunk(json.loads(payload)) == b"{}"
    assert rewrap_chunk(payload, b"[]") == b'{"p": "abc", "bytes": "W10="}'


def test_a_function_call_is_a_request():
    request = Request.for_function("shop.pay", b"{}")
    assert (request.method, request.url) == ("CALL", "function:shop.pay")
    assert request.is_function_call
    assert request.function_name == "shop.pay"
