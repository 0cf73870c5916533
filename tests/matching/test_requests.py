import json
from pathlib import Path

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay._interaction.messages import Request
from replay._matching.compare import Matcher
from replay._matching.normalize import Normalizer
from replay._matching.variables import Variables
from replay._settings import Settings
from tests.support import agent
from tests.support.servers import call

KEY = "sk-proj-" + "a1B2" * 10


@pytest.fixture
def replays(server):
    """Records one request, and tells whether another is answered by it."""

    def send(options):
        options = dict(options)
        url = options.pop("url", server.url) + options.pop("path", "/x")
        with httpx.Client(verify=False) as client:
            return client.request(options.pop("method", "POST"), url, **options)

    def check(recorded, live, **settings):
        with replay.use("c.json", record="all", **settings):
            send(recorded)
        try:
            with replay.use("c.json", **settings):
                assert send(live).json()["number"] == 1
        except replay.Mismatch as miss:
            check.message = str(miss)
            return False
        finally:
            assert len(server.seen) == 1
        return True

    return check


@pytest.mark.parametrize(
    ("recorded", "live"),
    [
        ({"content": '{"a": 1, "b": [1, 2]}'}, {"content": '{"b":[1,2],\n"a":1.0}'}),
        ({"path": "/x?a=1&b=2"}, {"path": "/x?b=2&a=%31"}),
        ({"path": "/a@b"}, {"path": "/a%40b"}),
        ({"data": {"a": "1", "b": "2"}}, {"data": {"b": "2", "a": "1"}}),
        ({"files": {"f": ("a.bin", b"\xff\0")}}, {"files": {"f": ("a.bin", b"\xff\0")}}),
        ({"headers": {"x-tenant": "a"}}, {"headers": {"x-tenant": "b"}}),
        ({}, {"url": "http://localhost:1"}),
        ({"path": f"/x?api_key={KEY}"}, {"path": "/x?api_key=other"}),
        ({"json": {"password": "one two"}}, {"json": {"password": "three four"}}),
        ({"json": {"note": f"use {KEY} now"}}, {"json": {"note": "use dummy now"}}),
    ],
)
def test_requests_that_differ_only_in_what_does_not_count_match(replays, recorded, live):
    assert replays(recorded, live)


@pytest.mark.parametrize(
    ("recorded", "live"),
    [
        ({"json": {"a": True}}, {"json": {"a": 1}}),
        ({"json": {"a": 1}}, {"json": {"a": "1"}}),
        ({"json": {"a": None}}, {"json": {}}),
        ({"json": [1, 2]}, {"json": [2, 1]}),
        ({"content": '{"a": 1234567890123456.781}'}, {"content": '{"a": 1234567890123456.782}'}),
        ({"content": '{"a": 1, "a": 2}'}, {"content": '{"a": 3, "a": 2}'}),
        ({"json": {"a": "1"}}, {"data": {"a": "1"}}),
        ({"path": "/x?a=1&a=2"}, {"path": "/x?a=2&a=1"}),
        ({"path": "/x?a="}, {"path": "/x"}),
        ({"path": "/a%2Fb"}, {"path": "/a/b"}),
        ({"method": "PUT"}, {}),
        ({}, {"url": "http://127.0.0.2:1"}),
        ({"files": {"f": ("a.bin", b"\xff")}}, {"files": {"f": ("a.bin", b"\xfe")}}),
        ({"content": b"\xff"}, {"content": b"\xfe"}),
        ({"json": {"day": "2026-01-01"}}, {"json": {"day": "2026-01-02"}}),
        ({"json": {"note": f"use {KEY}"}}, {"json": {"note": f"use {KEY} and be rude"}}),
        ({"json": {"note": "see localhost:80"}}, {"json": {"note": "see localhost:81"}}),
        ({"json": {"password": "x"}}, {"json": {}}),
    ],
)
def test_requests_that_differ_in_what_counts_miss(replays, recorded, live):
    assert not replays(recorded, live)
    assert KEY not in replays.message


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"ignore": ["$.meta.id", "$.rows[*].at", "$.n"]}, True),
        ({"ignore": ["$..id", "$['rows'][-1].at", "$.n"]}, True),
        ({"ignore": {"/x": ["$.meta", "$..at", "$.n"]}}, True),
        ({"ignore": {"/y": ["$.meta", "$..at", "$.n"]}}, False),
        ({"ignore": ["$.meta.id", "$.rows[0].at", "$.n"]}, False),
        ({"ignore": ["$.id", "$.at", "$.n"]}, False),
    ],
)
def test_ignore_names_what_does_not_count(replays, settings, expected):
    recorded = {"path": "/x?n=1", "json": {"meta": {"id": 1}, "rows": [{}, {"at": 1}]}}
    live = {"path": "/x", "json": {"meta": {}, "rows": [{}, {"at": 2}]}}
    assert replays(recorded, live, **settings) == expected


@pytest.mark.parametrize(("text", "expected"), [("at 22", True), ("at ", False), ("on 2", False)])
def test_ignore_text_lets_the_text_change_and_nothing_else(replays, text, expected):
    recorded, live = {"path": "/r/1", "json": ["at 1"]}, {"path": "/r/2", "json": [text]}
    assert replays(recorded, live, ignore_text=[r"\d+"]) == expected


def test_match_headers_makes_a_header_count(replays):
    recorded, live = {"headers": {"User-Agent": "a"}}, {"headers": {"User-Agent": "b"}}
    assert not replays(recorded, live, match_headers=["User-Agent"])
    assert "header user-agent\n  - a\n  + b" in replays.message


def test_another_host_misses_and_the_message_gives_the_alias(replays):
    assert not replays({}, {"url": "https://shop.test"})
    assert 'hosts={"127.0.0.1": "shop.test"}' in replays.message
    with replay.use("c.json", hosts={"127.0.0.1": "shop.test"}):
        assert httpx.post("https://shop.test/x").status_code == 200


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Today is 2026-01-01.", "Today is 2026-03-04."),
        ("at 2026-01-01T10:00:00Z ok", "at 2026-01-02T11:30:05.123+01:00 ok"),
        ("It is Monday, January 5, 2026", "It is Friday, March 6, 2026"),
        ("id 0b9e4f6a-1111-4222-8333-444455556666", "id 7c1d2e3f-aaaa-4bbb-8ccc-ddddeeeeffff"),
        ("req_a1B2c3D4e5", "req_z9Y8x7W6v5"),
        (1767225600, 1767229200),
    ],
)
def test_the_suggested_setting_makes_a_date_or_an_id_match(replays, server, old, new):
    assert not replays({"json": {"v": old}}, {"json": {"v": new}})
    setting = next(s for s in replays.message.splitlines() if s.startswith("  ignore"))
    with replay.use("c.json", **eval(f"dict({setting})")):
        assert httpx.post(f"{server.url}/x", json={"v": new}).status_code == 200


def test_an_order_number_is_not_taken_for_an_id(replays):
    assert not replays({"json": {"v": "order 4821"}}, {"json": {"v": "order 4822"}})
    assert "ignore" not in replays.message


def test_equal_requests_come_in_order_and_others_in_any(server):
    def numbers(*paths):
        return [httpx.get(server.url + path, verify=False).json()["number"] for path in paths]

    with replay.use("c.json", record="new"):
        assert numbers("/a?t=1", "/b", "/a?t=2") == [1, 2, 3]
    with replay.use("c.json", ignore=["$.t"]):
        assert numbers("/b", "/a?t=2", "/a?t=1") == [2, 1, 3]
    with pytest.raises(replay.Mismatch, match="used up") as miss, replay.use("c.json"):
        numbers("/b", "/b")
    assert "recorded 1 time and requested 2 times" in str(miss.value)


def test_a_model_is_known_by_its_format_and_not_its_host(model, shop):
    model.script = [call("status", order_id="1"), "Paid."]
    with replay.use("c.json", record="new"):
        agent.reply(model.base_url, shop.url)
    with replay.use("c.json"):
        assert agent.reply("https://llm.test/v1", shop.url) == "Paid."


def test_a_hand_edit_takes_effect_and_the_miss_names_the_result(model, shop):
    model.script = [call("status", order_id="1"), "Paid."]
    with replay.use("c.json", record="new"):
        agent.reply(model.base_url, shop.url)
    path = Path("c.json")
    path.write_text(path.read_text().replace('"status": "paid"', '"status": "lost"'))
    with pytest.raises(replay.Mismatch) as miss, replay.use(path):
        agent.reply(model.base_url, shop.url)
    assert "model request 2 changed" in str(miss.value)
    assert "tool result ($.messages[3].content)" in str(miss.value)


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (["a@x.org", "b@x.org", "a@x.org"], True),
        (["u1@example.com", "u2@example.com", "u1@example.com"], True),
        (["a@x.org", "b@x.org", "c@x.org"], False),
        (["a@x.org", "a@x.org", "a@x.org"], False),
        (["u1@example.com", "u1@example.com", "u1@example.com"], False),
        (["u1@example.com", "b@x.org", "a@x.org"], False),
        (["nobody", "b@x.org", "nobody"], False),
    ],
)
def test_a_stand_in_is_one_value_of_its_kind_throughout(sent, expected):
    recorded = ["u1@example.com", "u2@example.com", "u1@example.com"]
    matcher = Matcher(Variables(dict.fromkeys(recorded, "email"), loose=True))
    pairs = zip(recorded, sent, strict=True)
    assert (
        all(matcher.matches(shape([f"to {a}"]), shape([f"to {b}"])) for a, b in pairs) == expected
    )


def shape(value, url="http://shop.test/", **options):
    return Normalizer(Settings()).normalize(
        Request("POST", url, (), json.dumps(value, **options).encode())
    )


VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.5, "", "0", "1", "true", "a", "a ", "é"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


@given(VALUES, VALUES, st.sampled_from(["http://a.test/", "http://a.test/chat/completions"]))
def test_matching_never_equates_different_requests(a, b, url):
    matcher = Matcher(Variables({}, loose=True))
    a, b = {"messages": [a, b]}, {"messages": [b, a]}
    same = json.dumps(a, sort_keys=True) == json.dumps(b, sort_keys=True)
    assert matcher.matches(shape(a, url), shape(b, url)) == same
    assert matcher.matches(shape(a, url), shape(a, url, sort_keys=True, indent=1))


@pytest.mark.parametrize("name", ["X-Amz-Target", "SOAPAction", "X-HTTP-Method-Override", "Range"])
def test_a_header_that_says_what_is_asked_for_counts(replays, name):
    assert not replays({"headers": {name: "GetItem"}}, {"headers": {name: "DeleteItem"}})
    assert f"header {name.lower()}" in replays.message


def test_an_aws_operation_can_be_named_a_read(server):
    def send(operation):
        httpx.post(server.url, json={}, headers={"X-Amz-Target": f"DynamoDB_20120810.{operation}"})

    settings = {"record": "changed", "live_world": "reads", "reads": ["GetItem"]}
    with pytest.raises(replay.Mismatch), replay.use("c.json", **settings):
        send("GetItem")
        send("DeleteItem")
    assert len(server.seen) == 1


def test_re_recording_another_operation_rewrites_the_file(shop):
    for operation in ("GetItem", "DeleteItem"):
        with replay.use("c.json", record="all"):
            httpx.get(f"{shop.url}/orders/1", headers={"X-Amz-Target": operation})
    assert replay.load("c.json").revision == 2


def test_a_field_that_an_sdk_adds_is_named_and_can_be_ignored_without_re_recording(model):
    def ask(**more):
        messages = [{"role": "user", "content": [{"type": "text", "text": "Hi", **more}]}]
        body = {"model": "scripted", "messages": messages}
        return httpx.post(f"{model.base_url}/chat/completions", json=body, verify=False).json()

    with replay.use("c.json", record="all"):
        recorded = ask()
    saved = Path("c.json").read_bytes()

    with pytest.raises(replay.Mismatch, match="cache_control"), replay.use("c.json"):
        ask(cache_control={"type": "ephemeral"})
    with replay.use("c.json", ignore=["$..cache_control"]):
        assert ask(cache_control={"type": "ephemeral"}) == recorded
    assert (Path("c.json").read_bytes(), len(model.seen)) == (saved, 1)
