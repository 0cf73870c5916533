"""The kept samples of format 2, which every later version must open whole and replay.

replay itself wrote them, from scripted servers on loopback and a scripted export of spans. No real
model had a part in them. Never write them again: a later format gets samples of its own.
"""

import hashlib
import json
import shutil
import urllib.request
from base64 import b64encode
from decimal import Decimal
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator, validators

import replay
from replay._cassette import document, encodings, files, growing_text
from replay._interaction import streams, websocket
from tests.support import sample_agents
from tests.support.cassette_traffic import changes

ROOT = Path(__file__).resolve().parents[2]
SAMPLES = ROOT / "tests/samples"
SCHEMA = json.loads((ROOT / "docs/cassette.schema.json").read_bytes())
PAGE = (ROOT / "docs/format.md").read_text(encoding="utf-8")
# A file has one origin, so each kind of origin has a file.
HASHES = {
    "format-2.json": "ca0b434b374b7bd85349b94f8e18d2d2088f8c683ad952a0035638a68da8d9a6",
    "format-2.msgpack": "cf63f88405eb6bebd21a7c29aa9d6aff56a8d10665499eababd2d9b43494f38c",
    "format-2-command.json": "45632754ccf68a3c2cc90ba4a4800b64c7f83a7f6c61e1ee4c5644f4080966c7",
    "format-2-har.json": "cde5b488d11e78c6e61b7db571ae2a67745f7dc23a379ebd6c1e30e1e2c09da1",
    "format-2-imported.msgpack": "5a22302412d777bf603df5a955c2192e5bf6886df304d9f3d5f1456efb9dc751",
    "format-2-vcrpy.json": "6fe7e1c9c9e70705a7879958a602175f1843a1bcf203cd0d071e13d946fb03dc",
}

PAGES = {
    "json": b'{\n  "b": "\\u00e9",\n  "a": 1\n}\n',
    "reordered": b'{"a":1,"b":"\\u003c"}',
    "latin": b"caf\xe9",
    "image": b"\x89PNG\x00\xff",
    "terms": b"No refunds. " * 171,
    "teapot": b"",
    "events": b'data: {"text":"caf"  }\n\ndata: {"text":"\\u00e9" }\n\ndata: cut',
    "crlf-events": b'data: {"text":"a "}\r\n\r\ndata: {"text":"\\u003c b"}\r\n\r\n',
    "lines": b'{"n":1}\n{"n":2}\n',
    "crlf-lines": b'{"n":1}\r\n{"n":2}\r\n',
    "frames": (
        b"\x00\x00\x003\x00\x00\x00\x14\x99y\xc9B"
        b'\x0b:event-type\x07\x00\x05chunk{"text": "Hel"}wh\xaeX'
        b"\x00\x00\x002\x00\x00\x00\x14\xa4\x19\xe0\xf2"
        b'\x0b:event-type\x07\x00\x05chunk{"text": "lo"}]e\xbc\xf2'
    ),
}


def sample(name):
    return replay.load(SAMPLES / name)


def at(cassette, ending):
    return [each for each in cassette.interactions if each.request.url.endswith(ending)]


def last_parts(requests):
    return [request.url.rpartition("/")[2] for request in requests]


@pytest.mark.parametrize("name", HASHES)
def test_a_sample_has_the_bytes_that_it_was_released_with(name):
    assert hashlib.sha256((SAMPLES / name).read_bytes()).hexdigest() == HASHES[name]


@pytest.mark.parametrize("suffix", ["json", "msgpack"])
@pytest.mark.parametrize("name", HASHES)
def test_a_sample_is_saved_again_with_nothing_lost(name, suffix):
    old = sample(name)
    new = files.loads(files.dumps(old, f"new.{suffix}"), f"new.{suffix}")

    assert new == old
    assert [(repr(each.error), each.timing) for each in new.interactions] == [
        (repr(each.error), each.timing) for each in old.interactions
    ]


def test_the_cassette_has_its_origin():
    cassette = sample("format-2.json")
    origin = cassette.origin

    assert (len(cassette.interactions), cassette.revision) == (42, 2)
    assert (origin.source, origin.bug, cassette.output_tools) == ("test", "SHOP-1", ("finish",))
    assert origin.recorded_at.tzinfo and origin.recorded_at < origin.checked_at


def test_the_cassette_has_its_model_requests_whole():
    cassette = sample("format-2.json")
    first, second, third, fourth = (each.request for each in cassette.interactions[:4])
    question = sample_agents.QUESTION

    assert first.json() == {"model": "scripted", "messages": question, "seed": 1}
    assert first.header("authorization") == "Bearer __REDACTED__"
    assert (second.url, second.headers) == (first.url, first.headers)
    assert list(second.json()) == ["stream", "model", "messages"]
    assert second.json()["messages"][:2] == question
    assert third.json() == {"prompt": f"{sample_agents.NOTES}Thought: END"}
    assert fourth.text == f'{{"prompt": "{sample_agents.NOTES}Action: look END"}}'
    assert (fourth.method, fourth.header("x-try")) == ("PUT", "2")
    assert fourth.url.endswith("/v2/llm")

    trace = cassette.trace
    assert [(call.name, call.args, call.result) for call in trace.tool_calls] == [
        ("status", {"order_id": "4821"}, "paid"),
        ("double", {"number": 21}, "42"),
    ]
    assert [step.reply.text for step in trace.steps] == [None, "It is paid."]
    assert len(streams.split_stream(cassette.interactions[1].response)) == 6


def test_the_cassette_has_its_bodies_and_headers():
    cassette = sample("format-2.json")
    [teapot] = (each.response for each in at(cassette, "/teapot"))

    for page, body in PAGES.items():
        assert {each.response.body for each in at(cassette, f"/{page}")} == {body}
    assert len(at(cassette, "/terms")) == 2
    assert (teapot.status, teapot.phrase) == (418, "Brewing")
    assert teapot.headers == (("link", "<a>"), ("x-tea", "green"), ("link", "<b>"))
    assert at(cassette, "/image")[0].response.headers == (("link", "<a>"), ("link", "<b>"))
    assert at(cassette, "/endless")[0].response.abandoned
    assert at(cassette, "/jobs/__BOUND_job__")[0].response.text == "__BOUND_job__ is done"
    assert at(cassette, "/login")[0].request.json() == {"password": "__REDACTED__1__"}


def test_the_cassette_has_its_errors():
    cassette = sample("format-2.json")
    failed = [each for each in cassette.interactions if each.error and not each.cancellation]

    assert [(each.error.kind, each.error.name) for each in failed] == [
        ("refused", "ConnectError"),
        ("connect_timeout", "PoolTimeout"),
        ("timeout", "ReadTimeout"),
        ("broken", "RemoteProtocolError"),
        ("tls", "ConnectError"),
        ("proxy", "ProxyError"),
    ]
    assert (failed[2].error.message, failed[3].response.body) == ("timed out", b"start")


@pytest.mark.parametrize("name", ["format-2.json", "format-2.msgpack"])
def test_a_sample_has_its_cancelled_requests(name):
    cassette = sample(name)
    cancelled = [each for each in cassette.interactions if each.cancellation]

    assert last_parts(each.request for each in cancelled) == ["first-wins", "second-wins", "half"]
    assert [each.error.lost_to for each in cancelled] == ["previous", "another", None]
    assert [each.response and each.response.text for each in cancelled][2] == "data: one\n\n"
    assert 100 < cancelled[0].error.waited_ms < cancelled[1].error.waited_ms


def test_the_cassette_has_its_functions_its_mcp_and_its_socket():
    cassette = sample("format-2.json")
    returned, raised = (each.response.json() for each in at(cassette, "sample_agents.total"))
    [socket] = (each for each in cassette.interactions if each.request.is_websocket)
    frames = websocket.read(socket.response.body)

    assert returned == {"$tuple": [{"$decimal": "45.00"}, 2**70]}
    assert (raised["$exception"], raised["args"]) == ("builtins.KeyError", ["none"])
    messages = at(cassette, "stdio://stdio_shop.py")
    assert [each.response.status for each in messages] == [200, 202, 200]
    assert "order 4821 is paid" in messages[2].response.text
    assert [(each.kind, each.data or each.text) for each in frames[:4]] == [
        ("send", "ping"),
        ("receive", "ping"),
        ("send", b"\x00\xff"),
        ("receive", b"\x00\xff"),
    ]


def test_the_cassette_has_its_spare_its_aside_and_its_order():
    cassette = sample("format-2.json")
    [spare] = (each for each in cassette.interactions if each.spare)
    [aside] = (each for each in cassette.interactions if each.aside)
    writes = at(cassette, "/account")[0].after

    assert (spare.response.text, aside.response.text) == ("stock", "judge")
    assert [write.json() for write in spare.after] == [{"order": "4821"}, {"order": "none"}]
    assert (len(writes), writes[-1].json()) == (7, {"to": "shop"})
    assert at(cassette, "/login")[0].after == writes
    assert at(cassette, "/left")[0].ran_beside(at(cassette, "/right")[0])


def test_the_cassette_replays(server):
    pytest.importorskip("mcp")
    pytest.importorskip("websockets")
    path = shutil.copy(SAMPLES / "format-2.json", ".")
    urls = server.url, server.url.replace("http", "ws"), server.url

    with replay.use(path, record="none", **sample_agents.SETTINGS) as run:
        seen = sample_agents.do_everything(run, *urls, "job-another")

    assert seen == {
        "answer": "It is paid.",
        "pages": PAGES,
        "endless": "data: one\n\n",
        "job": "job-another is done",
        "aside": "judge",
        "errors": [
            *("ConnectError", "PoolTimeout", "ReadTimeout"),
            *("RemoteProtocolError", "ConnectError", "ProxyError"),
        ],
        "cancelled": ([1, 2], "data: one\n\n", ["left", "right"]),
        "total": (Decimal("45.00"), 2**70),
        "double": 42,
        "mcp": "order 4821 is paid",
        "socket": ["ping", b"\x00\xff"],
        "login": "login",
    }
    assert server.seen == sample_agents.calls_made == []
    assert not Path("server.log").exists()


def test_the_capture_opens_whole():
    capture = sample("format-2.msgpack")
    origin = capture.origin
    [(email, kind)] = origin.stand_ins.items()
    starts = [each.timing.start_ms for each in capture.interactions]

    assert (origin.source, origin.id, origin.tags) == ("production", "chat-1", {"plan": "free"})
    assert (origin.input, kind) == ({"email": email}, "email")
    assert origin.exception == "ValueError: no refund of 45.00 with 6 bytes"
    assert origin.cut_short == "a response was not read to its end"
    assert capture.trace.steps[0].messages[0].text == f"I am {email}. Where is 4821?"
    assert at(capture, "/image")[0].response.body == PAGES["image"]
    assert capture.interactions[-1].response.json()["$tuple"][1] == 2**70
    assert len(starts) == 11 and starts == sorted(starts)
    assert at(capture, "/first-wins")[0].timing.duration_ms > 100


def test_the_capture_replays_for_another_customer(server):
    path = shutil.copy(SAMPLES / "format-2.msgpack", ".")

    with (
        replay.use(path, record="none"),
        pytest.raises(ValueError, match=r"no refund of 45\.00 with 6 bytes"),
    ):
        sample_agents.serve_customer(server.url, "bo@shop.test")
    assert server.seen == sample_agents.calls_made == []


@pytest.mark.parametrize("source", ["command", "vcrpy", "har"])
def test_a_cassette_of_another_source_opens_and_replays(server, source):
    path = shutil.copy(SAMPLES / f"format-2-{source}.json", ".")
    origin = replay.load(path).origin

    with replay.use(path, record="none"), urllib.request.urlopen(f"{server.url}/paid") as response:
        assert response.read() == b"paid"
    assert origin.source == source
    left_live = () if source == "command" else ("children", "more_clients", "websockets")
    assert origin.left_live == left_live


def test_the_imported_capture_opens_and_replays(server):
    import httpx

    path = shutil.copy(SAMPLES / "format-2-imported.msgpack", ".")
    asked = {"model": "scripted", "messages": [{"role": "user", "content": "Where is 4821?"}]}

    with replay.use(path, record="none"):
        reply = httpx.post(f"{server.url}/v1/chat/completions", json=asked, verify=False).json()
    assert reply["choices"][0]["message"]["content"] == "It is paid."
    assert replay.load(path).origin.imported.startswith("from OTLP")


def as_json(path):
    if path.suffix == ".json":
        return json.loads(path.read_bytes())
    stored = encodings.load_msgpack(path.read_bytes())
    return json.loads(json.dumps(stored, default=lambda data: b64encode(data).decode()))


def choices_of(keyword, rule):
    """The keys or values that one keyword of the schema allows."""
    return [rule] if keyword == "const" else list(rule)


def test_the_samples_use_every_key_and_value_of_the_schema_in_each_of_its_places():
    used = set()

    def noting(keyword):
        def check(validator, rule, instance, schema):
            found = [instance]
            if keyword == "properties" and isinstance(instance, dict):
                found = list(instance)
            used.update((id(schema), each) for each in choices_of(keyword, rule) if each in found)
            return Draft202012Validator.VALIDATORS[keyword](validator, rule, instance, schema)

        return check

    keywords = ("properties", "enum", "const")
    validator = validators.extend(Draft202012Validator, {each: noting(each) for each in keywords})
    for name in ["format-1.json", *HASHES]:
        validator(SCHEMA).validate(as_json(SAMPLES / name))

    def unused(schema, place):
        if isinstance(schema, list):
            schema = dict(enumerate(schema))
        if not isinstance(schema, dict) or "propertyNames" in place:  # Those only forbid.
            return
        for key, rule in schema.items():
            if key in keywords:
                missing = (each for each in choices_of(key, rule) if (id(schema), each) not in used)
                yield from ((place[-1], each) for each in missing)
            yield from unused(rule, (*place, key))

    # These two are the defaults, which are never written.
    assert list(unused(SCHEMA, ("document",))) == [("escapes", ""), ("terminator", "\n\n")]


def test_the_schema_and_the_page_name_the_keys_that_the_reader_knows():
    tables = [table for name, table in vars(document).items() if name.endswith("_KEYS")]
    known = set().union(*tables, growing_text._KEYS, ["$lines"])
    in_schema = {place[-1] for place, _ in changes(SCHEMA) if place[-2:-1] == ("properties",)}

    assert in_schema == known
    assert [key for key in known if f"`{key}`" not in PAGE] == []
