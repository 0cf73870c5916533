"""Whatever makes a model request miss shows as a cause, and what the model changed does not."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replay._cassette.cassette import Cassette
from replay._interaction.messages import Interaction, Request, Response
from replay._matching.compare import Matcher
from replay._matching.normalize import Normalizer
from replay._matching.variables import Variables
from replay._settings import Settings
from tests.support.scenes import JSON, User, compared, scene, tool
from tests.support.servers import call

CHAT = "/v1/chat/completions"
IMAGE = {"type": "image_url", "image_url": {"url": "https://a.test/cat.png"}}
BODIES = {
    CHAT: {
        "model": "m",
        "temperature": 1,
        "tools": [tool("a", description="A"), tool("b")],
        "messages": [
            {"role": "system", "content": "Use localhost:5432"},
            {"role": "assistant", "tool_calls": [{"id": "x", **tool("a", arguments="{}")}]},
            {"role": "tool", "tool_call_id": "x", "content": "ok"},
            {"role": "user", "name": "ann", "content": [{"type": "text", "text": "Hi"}, IMAGE]},
        ],
    },
    "/v1/messages": {
        "model": "m",
        "max_tokens": 5,
        "system": [{"type": "text", "text": "Help.", "cache_control": {"type": "ephemeral"}}],
        "tools": [{"name": "a", "input_schema": {}}, {"type": "web_search_1", "name": "web"}],
        "messages": [{"role": "user", "content": [{"type": "image", "source": {"data": "AA"}}]}],
    },
    "/v1/responses": {"model": "m", "instructions": "Help.", "input": "Hi", "store": False},
    "/v1beta/models/m:generateContent": {
        "contents": [{"role": "user", "parts": [{"text": "Hi"}, {"inlineData": {"data": "AA"}}]}],
        "tools": [{"functionDeclarations": [{"name": "a"}, {"name": "b"}]}],
    },
    "/v1/embeddings": {"model": "m", "input": ["one", "two"]},
}
# An answer in all of these formats at once.
REPLY = {
    "choices": [{"index": 0, "message": {"content": "Done."}, "finish_reason": "stop"}],
    "type": "message",
    "content": [{"type": "text", "text": "Done."}],
    "output": [],
    "candidates": [{"content": {"parts": [{"text": "Done."}]}}],
}
VALUES = st.sampled_from(
    [None, True, 1, 2.5, "", "user", "Done.", "Use localhost:6543", [], {}, IMAGE]
)


def asked(body, path=CHAT, headers=(), origin="https://llm.test"):
    request = Request("POST", origin + path, (*JSON, *headers), json.dumps(body).encode())
    response = Response(200, JSON, json.dumps(REPLY).encode())
    return Interaction(request, response, lane="model")


def causes(old, new, **options):
    found = compared(Cassette(old), Cassette(new), **options).comparison.causes
    return [[cause.title, *cause.shown(8)] for cause in found]


def places(value):
    """Every container in a JSON value, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def edited(body, data):
    body = copy.deepcopy(body)
    parent, key = data.draw(st.sampled_from(list(places(body))))
    edit = data.draw(st.sampled_from(["set", "remove", "add", "reverse"]))
    if edit == "set":
        parent[key] = data.draw(VALUES)
    elif edit == "remove":
        del parent[key]
    elif isinstance(parent, dict):
        parent["extra"] = data.draw(VALUES)
    elif edit == "add":
        parent.insert(key, parent[key])
    else:
        parent.reverse()
    return body


@settings(max_examples=400)
@given(st.sampled_from(list(BODIES)), st.data())
def test_the_diff_shows_a_cause_if_the_matcher_finds_a_difference(path, data):
    old = asked(BODIES[path], path)
    new = data.draw(
        st.sampled_from(
            [
                asked(BODIES[path], path + "?version=2"),
                asked(BODIES[path], "/proxy" + path),
                asked(BODIES[path], path, [("x-beta", "on")]),
            ]
        )
        if data.draw(st.integers(0, 9)) == 9
        else st.just(asked(edited(BODIES[path], data), path))
    )
    normalize = Normalizer(Settings(match_headers=("x-beta",))).normalize
    if not Matcher(Variables({}, loose=True)).matches(
        normalize(old.request), normalize(new.request)
    ):
        assert causes([old], [new], match_headers=["x-beta"])
        assert causes([new], [old], match_headers=["x-beta"])


def test_a_port_counts_unless_a_request_went_to_it():
    def prompted(port, server):
        body = {"model": "m", "messages": [{"role": "system", "content": f"localhost:{port}"}]}
        return [asked(body, origin=f"http://localhost:{server}")]

    assert causes(prompted(5432, 8001), prompted(6543, 8002)) == [
        ["system prompt, line 1", "- localhost:5432", "+ localhost:6543"]
    ]
    assert causes(prompted(8001, 8001), prompted(8002, 8002)) == []


def test_one_cause_does_not_hide_another():
    body = json.loads(json.dumps(BODIES[CHAT]).replace("cat.png", "dog.png").replace("Hi", "Hey"))
    new = asked(body, CHAT + "?version=2", [("x-beta", "on")])
    assert [
        title for title, *_ in causes([asked(BODIES[CHAT])], [new], match_headers=["x-beta"])
    ] == [
        "input",
        "query field version",
        "header x-beta",
        "request field messages[3].content[1].image_url.url",
    ]


@pytest.mark.parametrize("answer", ["Sure?", "Certain?"])
def test_an_image_in_a_later_turn_is_a_cause_whatever_the_model_said_before(answer):
    other = {"type": "image_url", "image_url": {"url": "dog"}}
    old = scene("Sure?", User([IMAGE]), "Done.").interactions
    new = scene(answer, User([other]), "Done.").interactions
    assert causes(old, new) == [
        ["request field messages[3].content[0].image_url.url", "- https://a.test/cat.png", "+ dog"]
    ]


def test_an_ignored_field_is_no_cause():
    body = json.loads(json.dumps(BODIES[CHAT]).replace("ann", "bob"))
    old, new = [asked(BODIES[CHAT])], [asked(body)]
    assert causes(old, new) == [["request field messages[3].name", "- ann", "+ bob"]]
    assert causes(old, new, ignore=["$.messages[-1].name"]) == []


def test_the_ids_that_the_model_gave_its_calls_are_no_cause():
    def renamed(interaction):
        request, response = interaction.request, interaction.response
        return Interaction(
            Request("POST", request.url, JSON, request.body.replace(b"call_2", b"call_9")),
            Response(200, JSON, response.body.replace(b"call_2", b"call_9")),
            lane="model",
        )

    old = scene(call("status", id=1), "Done.").interactions
    assert b"call_2" in old[1].request.body
    assert causes(old, list(map(renamed, old))) == []


def test_a_model_request_that_only_one_side_makes_is_a_cause():
    step = asked(BODIES[CHAT])
    embedding = asked(BODIES["/v1/embeddings"], "/v1/embeddings")
    assert causes([step], [step, embedding]) == [["a model request to /v1/embeddings is new"]]
    steps = scene(call("status", id=1), "Done.").interactions
    assert causes(steps, steps[:1]) == [["a conversation now has 1 step, not 2"]]
