"""HAR files and cassetter's TOML, and the recorders whose files are refused by name."""

import base64
import gzip
import json
from importlib.util import find_spec
from pathlib import Path

import httpx
import pytest

import replay
from replay import Cassette, ReplayError
from replay._interaction.messages import Interaction, Request, Response
from tests.support.programs import program
from tests.support.servers import Reply, Server


def pairs(**values):
    return [{"name": name.replace("_", "-"), "value": value} for name, value in values.items()]


def entry(request=(), response=(), **more):
    sent = {"method": "GET", "url": "https://shop.test/a", "headers": [], **dict(request)}
    answer = {"status": 200, "headers": [], "content": {"size": 0}, **dict(response)}
    return {"request": sent, "response": answer, **more}


def load(*entries, name="a.har"):
    Path(name).write_text(json.dumps({"log": {"version": "1.2", "entries": entries}}))
    return replay.load(name).interactions


def in_base64(data):
    return base64.b64encode(data).decode()


PACKED = gzip.compress(b"hello")
GZIP = pairs(content_encoding="gzip")


@pytest.mark.parametrize(
    ("headers", "content", "body"),
    [
        (GZIP, {"text": "hello"}, b"hello"),
        (GZIP, {"text": in_base64(b"\x89PNG\0"), "encoding": "base64"}, b"\x89PNG\0"),
        (pairs(content_type="text/plain; charset=latin-1"), {"text": "é"}, b"\xe9"),
        (GZIP, {"text": json.dumps([PACKED.hex()]), "_isBinary": True}, b"hello"),
        (
            GZIP,
            {
                "text": json.dumps([in_base64(PACKED[:5]), in_base64(PACKED[5:])]),
                "encoding": "base64",
            },
            b"hello",
        ),
    ],
)
def test_layouts_of_a_body(headers, content, body):
    [found] = load(entry(response={"headers": headers, "content": content}))
    assert (found.response.body, found.response.header("content-encoding")) == (body, None)


@pytest.mark.parametrize("name", ["a.har", "A.HAR", "a.json"])
def test_a_browsers_habits(name):
    form = {"mimeType": "application/x-www-form-urlencoded", "params": pairs(q="a b")}
    late, early = load(
        entry(
            {"url": "https://shop.test/a#top", "headers": [{"name": ":path", "value": "/a"}]},
            {"headers": pairs(set_cookie="a=1\nb=2")},
            startedDateTime="2025-01-01T10:00:01.000Z",
        ),
        entry({"url": "data:text/plain,hi"}),
        entry({"url": "wss://shop.test/"}, {"status": 101}),
        entry(
            {"method": "POST", "postData": form},
            {"status": 0},
            startedDateTime="2025-01-01T11:00:00+01:00",
        ),
        name=name,
    )[::-1]
    assert (early.request.body, early.response, early.error.kind) == (b"q=a+b", None, "broken")
    assert replay.load(name).origin.source == "har"
    assert late.request == Request("GET", "https://shop.test/a")
    assert late.response.headers == (("set-cookie", "a=1"), ("set-cookie", "b=2"))


def test_a_body_that_was_not_saved_is_never_replayed_as_empty():
    with Server() as server:
        load(entry({"url": server.url + "/a"}, {"content": {"size": 12}}))
    with pytest.raises(replay.Mismatch), replay.use("a.har"):
        httpx.get(server.url + "/a")


CHAT = {
    "method": "POST",
    "url": "https://llm.test/v1/chat/completions",
    "postData": {"text": '{"model": "m", "messages": [{"role": "user", "content": "Hi"}]}'},
}


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (entry(CHAT, {"content": {"size": 9}}), "the model's answer was not saved"),
        (entry(response={"content": {"_file": "1.json"}}), 'record_har_content="embed"'),
        (entry(response={"content": {"text": "*", "encoding": "base64"}}), "content.text"),
        (entry({"url": None}), "request.url"),
        (entry({"headers": ["a"]}), "request.headers[0]"),
    ],
)
def test_refusals_name_the_entry(stored, cause):
    with pytest.raises(ReplayError, match=r"a\.har cannot be loaded: at log\.entries\[1\]") as got:
        load(entry(), stored)
    assert cause in str(got.value)


def test_we_replay_what_playwright_records():
    playwright = pytest.importorskip("playwright.sync_api")
    with (
        Server(lambda seen: Reply({"said": seen.body.decode()})) as server,
        playwright.sync_playwright() as driver,
    ):
        browser = driver.chromium.launch(executable_path=program("chromium"))
        context = browser.new_context(record_har_path="a.har", record_har_url_filter="**/say")
        page = context.new_page()
        page.goto(server.url)
        page.evaluate("fetch('/say', {method: 'POST', body: 'é'}).then(got => got.text())")
        context.close()
        browser.close()

    with replay.use("a.har"):
        assert httpx.post(server.url + "/say", content="é").json() == {"said": "é"}


TRAFFIC = [
    Interaction(Request("PUT", "https://shop.test/a", (("a", "b"),), body), Response(201, (), body))
    for body in (b"", 'é"\n\x7f'.encode(), b"\xff\0")
]


@pytest.mark.parametrize("name", ["a.har", "a.toml"])
def test_a_saved_file_loads_again(name):
    Cassette(TRAFFIC).save(name)
    assert replay.load(name).interactions == TRAFFIC


@pytest.mark.skipif(not find_spec("cassetter"), reason="cassetter comes with the bench group")
def test_cassetter_and_we_read_each_others_toml():
    from cassetter import _core as core

    Cassette(TRAFFIC).save("ours.toml")
    theirs = core.Cassette.load("ours.toml")
    request = core.HttpRequest("POST", "https://shop.test/", {}, core.Body("json", {"a": None}))
    response = core.HttpResponse(200, {}, core.Body("none"))
    theirs.add_interaction(core.HttpInteraction(request, response, ""))
    theirs.save("theirs.toml")

    *same, added = replay.load("theirs.toml").interactions
    assert (same, added.request.json()) == (TRAFFIC, {"a": None})


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", '{"http_interactions": [], "recorded_with": "betamax/0.9.0"}', "of betamax,"),
        ("a.json", '{"http_interactions": [], "recorded_with": "VCR 6.2.0"}', "of Ruby VCR,"),
        ("a.yml", "http_interactions: []\nrecorded_with: VCR 6.2.0", "of Ruby VCR,"),
        ("a.yml", "---\nhttp_interactions:\n- string: !binary aGk=", "of Ruby VCR,"),
        (
            "a.yaml",
            "version: 2\ninteractions: [{request: {url: u}, response: {code: 1}}]",
            "go-vcr",
        ),
        (
            "a.yaml",
            "version: 1\ninteractions: [{request: {url: u}, response: {code: 1}}]",
            "go-vcr",
        ),
        ("a.toml", "[project]", "not a cassette of cassetter's"),
        ("a.toml", "[[interactions]\n", "line 1"),
        ("a.har", "[]", "not a HAR file"),
    ],
)
def test_other_files_are_refused_by_name(name, text, cause):
    Path(name).write_text(text)
    with pytest.raises(ReplayError, match=cause):
        replay.load(name)
