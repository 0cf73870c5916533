"""Reading vcrpy's dialects, and refusing what is damaged or hostile."""

import base64
import gzip
import json
import sys
import zlib

import brotli
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay import Cassette, ReplayError
from replay._cassette import files, vcr
from replay._interaction import streams
from replay._interaction.messages import Failure, Interaction, Request, Response
from replay._redaction.scanner import MARKER
from tests.support.providers import frame

GET = {"method": "get", "uri": "https://shop.test/a", "body": None, "headers": {}}
OK = {"code": 200, "message": "OK"}
CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
BODY = b'{"a": 1}'


def stored(request=(), response=()):
    answer = {"status": OK, "headers": {}, "body": {"string": ""}, **dict(response)}
    return {"interactions": [{"request": GET | dict(request), "response": answer}], "version": 1}


def load(document):
    text = document if isinstance(document, str) else yaml.safe_dump(document)
    return files.loads(text.encode(), "old.yaml").interactions


def refusal(data):
    with pytest.raises(ReplayError, match=r"^old\.yaml cannot be loaded: ") as caught:
        files.loads(data if isinstance(data, bytes) else data.encode(), "old.yaml")
    return str(caught.value)


@pytest.mark.parametrize(
    "response",
    [
        {"status": OK, "body": {"string": BODY.decode()}},
        {"status": OK, "body": {"string": BODY}},
        {"status": OK, "parsed_body": {"a": 1}},
        {"status_code": 200, "content": BODY.decode()},
        {"status": 200, "body": {"type": "json", "content": {"a": 1}}},
        {"status": 200, "body": {"type": "binary", "content": BODY.hex()}},
    ],
)
def test_layouts_of_a_response(response):
    for document in (
        {"interactions": [{"request": GET, "response": response}]},
        {"requests": [GET], "responses": [response]},
    ):
        request = Request("GET", "https://shop.test/a")
        assert load(document) == [Interaction(request, Response(200, (), BODY))]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("!!python/unicode é", "é".encode()),
        ("!!python/object/new:_io.BytesIO {state: !!python/tuple [!!binary /w==, 0]}", b"\xff"),
        ("!!python/object/apply:builtins.iter {args: [[a, !!binary Yg==]], state: 0}", b"ab"),
        ("{day: 2024-01-02, 1: no, n: 1.5}", b'{"day": "2024-01-02", "1": false, "n": 1.5}'),
        (
            "{a: &a {x: 1, y: 1}, b: {<<: *a, y: 2}}",
            b'{"a": {"x": 1, "y": 1}, "b": {"x": 1, "y": 2}}',
        ),
    ],
)
def test_layouts_of_a_request_body(body, expected):
    text = yaml.safe_dump(stored({"body": "HERE"})).replace("HERE", body)
    assert load(text)[0].request.body == expected


def test_headers_are_lower_case_repeats_stay_and_noise_goes():
    headers = {
        "Set-Cookie": ["a=1", "b=2"],
        "Content-Type": [b"text/plain"],
        "X-Count": 3,
        "X-Name": ["中"],
        "Content-Length": ["999"],
        "Date": ["today"],
        "ETag": "**REDACTED**",
    }
    response = load(stored(response={"headers": headers, "status": OK | {"message": "Fine"}}))[
        0
    ].response
    assert response.reason == "Fine"
    assert response.headers == (
        ("content-type", "text/plain"),
        ("set-cookie", "a=1"),
        ("set-cookie", "b=2"),
        ("x-count", "3"),
        ("x-name", "中".encode().decode("latin-1")),
    )


def encoded(coding, body):
    return stored(response={"headers": {"Content-Encoding": [coding]}, "body": {"string": body}})


@pytest.mark.parametrize(
    ("coding", "body", "expected"),
    [
        ("gzip", gzip.compress(BODY), BODY),
        ("gzip", base64.b64encode(gzip.compress(BODY)).decode(), BODY),
        ("deflate", zlib.compress(BODY), BODY),
        ("br", brotli.compress(BODY), BODY),
        *((coding, BODY, BODY) for coding in ("gzip", "deflate", "br", "zstd")),
        ("gzip", b"\x89PNG\x00", b"\x89PNG\x00"),
    ],
    ids=lambda value: value if value in ("gzip", "deflate", "br", "zstd") else "",
)
def test_a_body_loses_its_encoding_even_if_only_the_header_was_left(coding, body, expected):
    assert load(encoded(coding, body))[0].response == Response(200, (), expected)


def test_a_missing_decompressor_is_named(monkeypatch):
    text = yaml.safe_dump(encoded("br", brotli.compress(BODY)))
    for name in ("brotli", "brotlicffi"):
        monkeypatch.setitem(sys.modules, name, None)
    assert "pip install brotli" in refusal(text)


@pytest.mark.parametrize("uri", ["https://llm.test/v1/chat/completions", "**REDACTED**"])
def test_model_requests_are_in_their_lane_and_share_their_history(uri):
    longer = CHAT | {"messages": CHAT["messages"] * 2}
    asked = [{"method": "POST", "uri": uri, "body": json.dumps(body)} for body in (CHAT, longer)]
    first, second = load([stored(request)["interactions"][0] for request in asked])

    assert (first.lane, second.lane) == ("model", "model")
    assert first.request.fields["messages"][0] is second.request.fields["messages"][0]


def test_an_event_stream_in_base64_is_restored():
    stream = frame("messageStop", {})
    request = {"method": "POST", "uri": "https://aws.test/model/m/converse-stream", "body": CHAT}
    [found] = load(stored(request, {"body": {"string": base64.b64encode(stream).decode()}}))
    assert (found.response.body, found.response.media_type) == (stream, streams.AWS_EVENT_STREAM)


def test_dummies_become_the_marker_only_where_a_credential_was():
    body = {"auth": {"password": "[FILTERED]"}, "note": "REDACTED", "key": "DUMMY"}
    request = {
        "uri": "https://shop.test/a?key=fake_api_key&token=%2A%2A%2A&q=DUMMY&code=test",
        "headers": {"Authorization": ["AUTHORIZATION-XXX"]},
        "body": json.dumps(body),
    }
    found = load(stored(request))[0].request
    assert found.url == f"https://shop.test/a?key={MARKER}&token={MARKER}&q=DUMMY&code=test"
    assert found.headers == (("authorization", MARKER),)
    assert found.json() == body | {"auth": {"password": MARKER}}
    form = load(stored({"body": "client_secret=scrubbed&scope=scrubbed"}))[0].request
    assert form.text == f"client_secret={MARKER}&scope=scrubbed"


def test_vcrpys_json_is_told_from_ours():
    assert vcr.is_vcr(stored()) and vcr.is_vcr(stored()["interactions"])
    assert vcr.is_vcr({"version": 1, "interactions": []})
    ours = {"interactions": [{"lane": "world", "request": {"url": "/"}}]}
    assert not any(map(vcr.is_vcr, (ours, {"format": 1, **stored()}, [], [1], None)))


def test_json_from_before_vcrpy_1_is_read(tmp_path):
    (tmp_path / "old.json").write_text(json.dumps(stored()["interactions"]))
    assert replay.load("old.json").interactions == load(stored())


def test_a_python_tag_is_refused_and_not_run(tmp_path):
    message = refusal("interactions:\n- !!python/object/apply:os.mkdir [made]\n")
    assert "line 2" in message and "'!!python/object/apply:os.mkdir' is not plain data" in message
    assert not (tmp_path / "made").exists()


def aliases(first, each):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n}: &a{n} {each.replace('*', f'*a{n - 1}')}\n" for n in range(1, 200)
    )


SOUND = yaml.safe_dump(stored(response={"body": {"string": "a body"}}))
REFUSED = {
    "alias bomb": (aliases("[x]", "[*, *, *]"), "aliases included"),
    "text bomb": (f"a: &a {'x' * 2**20}\nb: [{'*a, ' * 300}]", "aliases included"),
    "deep aliases": (aliases("[x]", "[*]"), "nested deeper"),
    "cycle": ("&a [*a]", "to itself"),
    "deep": ("[" * 200_000, "nested deeper"),
    "deep blocks": ("- " * 200_000, "nested deeper"),
    "gzip bomb": (gzip.compress(b" " * 2**20) * 2000, "expands past the limit"),
    "cut gzip": (gzip.compress(SOUND.encode())[:-9], "cut short"),
    "conflict": (f"{SOUND}<<<<<<< HEAD\na: 1\n=======\n", "merge conflict"),
    "syntax": ("interactions:\n- a\n- ]\n", "line 3"),
    "not UTF-8": (b"a: \xff", "at byte 3"),
    "empty": ("# nothing\n", "it is empty"),
    "other YAML": ("name: CI\n", "not a vcrpy cassette"),
    "two documents": (f"{SOUND}---\n{SOUND}", "several YAML documents"),
    "newer": (SOUND.replace("version: 1", "version: 2"), "at version"),
    "lost dash": (SOUND.replace("version: 1", "  request: {}"), "'request' appears twice"),
    "bad binary": (SOUND.replace("a body", "!!binary a*"), "not a valid !!binary"),
    "no uri": (SOUND.replace("uri", "url"), "at interactions[0].request, the key 'uri' is missing"),
    "bad status": (SOUND.replace("200", "OK"), "at interactions[0].response.status.code"),
    "misspelt body": (SOUND.replace("string", "strong"), "response.body, the key 'string'"),
    "unpaired": ("requests: [{}]\nresponses: []", "1 requests but 0 responses"),
}


@pytest.mark.parametrize(("data", "cause"), REFUSED.values(), ids=REFUSED)
def test_refusals_name_the_cause(data, cause):
    assert cause in refusal(data)


def test_bodies_are_limited_all_together(monkeypatch):
    monkeypatch.setattr(vcr, "MAX_FILE_BYTES", 2**20)
    document = encoded("gzip", gzip.compress(b" " * 400_000))
    document["interactions"] *= 5
    assert "at interactions[2], its bodies expand" in refusal(yaml.safe_dump(document))


def test_a_file_cut_at_any_byte_never_gives_a_wrong_body():
    for end in range(len(SOUND)):
        try:
            found = load(SOUND[:end])
        except ReplayError:
            continue
        assert [(each.response.status, each.response.body) for each in found] == [(200, b"a body")]


def test_a_file_that_windows_saved_again_is_the_same():
    assert load("\ufeff" + SOUND.replace("\n", "\r\n")) == load(SOUND)


def test_a_file_that_powershell_saved_as_utf_16_is_the_same():
    assert files.loads(SOUND.encode("utf-16"), "old.yaml").interactions == load(SOUND)


@pytest.mark.parametrize("wrong", [None, True, 1.5, "", b"\xff", [], [[]], [{}], {}, {"a": [{}]}])
def test_any_value_in_any_place_loads_or_is_refused(wrong):
    headers = {"content-type": ["application/x-www-form-urlencoded"], "content-encoding": ["br"]}
    document = stored({"headers": headers}, {"headers": dict(headers)})

    def variants(value):
        yield wrong
        if isinstance(value, dict):
            yield from (value | {key: new} for key in value for new in variants(value[key]))
        elif isinstance(value, list):
            yield from ([new] for new in variants(value[0]))

    for variant in variants(document):
        try:
            cassette = files.loads(yaml.safe_dump(variant).encode(), "old.yaml")
        except ReplayError as error:
            assert str(error).startswith("old.yaml")
        else:
            assert vcr.dumps(cassette)


@given(st.binary(max_size=30) | st.text(max_size=30).map(str.encode))
def test_bodies_survive_export(body):
    request, response = Request("PUT", "https://shop.test/é", (), body), Response(418, (), body)
    data = vcr.dumps(Cassette([Interaction(request, response)]))
    assert data.isascii()
    assert files.loads(data, "old.yaml").interactions == [Interaction(request, response)]


def test_export_leaves_out_what_vcrpy_cannot_hold():
    request, response = Request("GET", "https://shop.test/"), Response(200)
    kept = Interaction(request, response)
    cassette = Cassette(
        [
            Interaction(request, response, spare=True),
            Interaction(Request("CALL", "find_order"), response),
            Interaction(request, error=Failure("timeout")),
            Interaction(request, response, Failure("broken")),
            kept,
        ]
    )
    exported = files.loads(vcr.dumps(cassette), "old.yaml")
    assert (exported.interactions, exported.origin.source) == ([kept], "vcrpy")


STORE = "{x-a: !!python/tuple [X-A, b]}"


@pytest.mark.parametrize(
    "headers",
    [
        f"!!python/object:requests.structures.CaseInsensitiveDict {{_store: {STORE}}}",
        f"!!python/object/new:vcr.request.HeadersDict {{state: {{_store: {STORE}}}}}",
        "!!python/object:vcr.util.CaseInsensitiveDict {_store: "
        "!!python/object/apply:collections.OrderedDict [[[x-a, !!python/tuple [X-A, b]]]]}",
        "!!python/object/new:tornado.httputil.HTTPHeaders {state: {_as_list: {X-A: [b]}}}",
        "!!python/object/apply:multidict._multidict.CIMultiDict [[!!python/tuple [X-A, b]]]",
        "{? !!python/object/new:multidict._istr.istr [X-A] : b}",
        "!!python/object:http.client.HTTPMessage {_headers: [!!python/tuple [X-A, b]]}",
    ],
)
def test_the_header_classes_that_vcrpy_once_wrote(headers):
    text = yaml.safe_dump(stored({"headers": "HERE"})).replace("HERE", headers)
    assert load(text)[0].request.headers == (("x-a", "b"),)


def test_half_a_surrogate_pair_is_spelled_out_wherever_it_stands():
    half = "\ud83d"
    headers = (("x-note", half),)
    request = Request("GET", f"http://127.0.0.1/{half}", headers)
    cassette = Cassette([Interaction(request, Response(200, headers, b"", half))])
    [read] = files.loads(files.dumps(cassette, "c.yaml"), "c.yaml").interactions
    texts = [read.request.url, read.request.header("x-note"), read.response.header("x-note")]
    assert all(text.endswith("\\ud83d") for text in [*texts, read.response.reason])
