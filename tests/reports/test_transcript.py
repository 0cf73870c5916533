"""A cassette as a timeline."""

import re
from dataclasses import replace

import pytest

from replay._cassette.cassette import Cassette, Origin
from replay._cassette.view import view_of
from replay._interaction.messages import Failure, Interaction, Request, Response
from replay._reports.terminal import plain_lines, transcript
from replay._settings import Settings
from tests.support.pages import conversation, refused
from tests.support.scenes import JSON, http, scene, traffic
from tests.support.servers import call


def shown(cassette):
    lines = plain_lines(transcript("case.json", view_of(cassette, Settings())))
    return lines[lines.index("") + 1 :]


def test_results_follow_the_requests_of_their_tools():
    frozen = Interaction(Request("CALL", "function:db.find", (), b'{"id":1}'), Response(200))
    earlier = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    script = call("a") + call("b", id=1), http("GET", "/a"), frozen, "\nOne\nTwo"
    assert shown(scene(*script, before=earlier)) == [
        "    system  Be kind.",
        "    context 2 earlier messages",
        "            user: Hi",
        "            assistant: Hello",
        "    user    Where is order 1?",
        "  1 call    a()  (parallel)",
        "    call    b(id=1)  (parallel)",
        "    http    GET https://shop.test/a -> 200",
        "    frozen  db.find(id=1)",
        "    result  a: ok",
        "    result  b: ok",
        "  2 answer  One",
        "            Two",
        "",
        "2 steps, 2 tool calls, 2 requests to the world; tokens: 20 in, 10 out",
    ]


def test_conversations_are_labelled_and_a_missing_result_stays_with_its_own():
    cassette = Cassette(
        [*traffic(call("a"), system="One."), *traffic("Hi.", system="Two.", asks="?")]
    )
    assert shown(cassette)[:6] == [
        "[conversation 1: One.]",
        "    system  One.",
        "    user    Where is order 1?",
        "  1 call    a()",
        "    result  a: (no result)",
        "[conversation 2: Two.]",
    ]


def test_a_model_error_is_shown():
    (step,) = traffic("Hi.")
    lines = shown(Cassette([replace(step, response=Response(429)), step]))
    assert lines[0] == "    error   429 Too Many Requests"


def test_what_is_left_out_is_counted():
    request = Request("POST", "https://llm.test/v1/embeddings", JSON, b'{"model":"m","input":"a"}')
    embedding = Interaction(request, Response(200, JSON, b"{}"), lane="model")
    cassette = scene(embedding, replace(http("GET", "/a"), spare=True), "Hi.")
    assert shown(cassette)[-1].endswith("; 1 spare and 1 other model request not shown")


def test_requests_outside_the_trace_are_counted():
    token = Request("POST", "https://oauth2.googleapis.com/token", (), b"grant_type=refresh_token")
    cassette = scene(replace(http("GET", "/a"), aside=True), Interaction(token, Response(200)))
    assert shown(cassette)[-1].endswith("; 1 aside request and 1 background request not shown")


@pytest.mark.parametrize(
    ("body", "media_type", "said"),
    [
        (b'{"error": {"message": "Quota used up."}}', "application/json", ": Quota used up."),
        (b'[{"error": {"message": "Quota used up."}}]', "application/json", ": Quota used up."),
        (b'{"message": "Bad\\u001b[2J"}', "application/json", r": Bad\x1b[2J"),
        (b"upstream is busy\n", "text/plain", ": upstream is busy"),
        (b"<html>busy</html>", "text/html", ""),
    ],
)
def test_a_model_error_has_its_own_message(body, media_type, said):
    (step,) = traffic("Hi.")
    response = Response(429, (("content-type", media_type),), body)
    lines = shown(Cassette([replace(step, response=response)]))
    assert lines[0] == f"    error   429 Too Many Requests{said}"


def test_an_error_whose_body_was_never_read_says_so():
    (step,) = traffic("Hi.")
    lines = shown(Cassette([replace(step, response=Response(429, abandoned=True))]))
    assert lines[0].endswith("Requests: (the client did not read the message)")


def test_a_transport_error_has_its_own_message():
    (step,) = traffic("Hi.")
    failed = replace(step, response=None, error=Failure("tls", "certificate has expired"))
    assert shown(Cassette([failed]))[0] == "    error   tls: certificate has expired"


def test_an_error_that_repeats_the_key_does_not_show_it():
    (step,) = traffic("Hi.")
    key = "Zq81" * 6
    request = replace(step.request, headers=(*JSON, ("authorization", f"Bearer {key}")))
    lines = shown(Cassette([refused(replace(step, request=request), f"{key} is wrong", 401)]))
    assert re.fullmatch(r"    error   401 Unauthorized: __REDACTED__\w* is wrong", lines[0])


def test_each_cut_is_marked_with_its_size():
    earlier = [{"role": role, "content": "m" * 100} for role in ("user", "assistant") * 3]
    long = {"system": "s" * 130, "result": "r" * 250, "asks": "q" * 1001 + "\nline" * 14}
    lines = shown(scene(call("a", text="t" * 300), "Hi.", before=earlier, **long))
    assert [mark for line in lines for mark in re.findall(r"\.\.\. \[(.*)\]$", line)] == [
        "30 more characters",
        "2 older messages",
        *["6 more characters", "11 more characters"] * 2,
        "1 more character",
        "3 more lines",
        "70 more characters",
        "10 more characters",
    ]


def test_reasoning_is_marked_where_it_is_left_out():
    lines = shown(Cassette(list(conversation("Hi.", reasoning="Greet them."))))
    assert lines[2:4] == ["            [11 characters of reasoning not shown]", "  1 answer  Hi."]


def test_a_tag_without_a_value_is_shown_by_its_name():
    cassette = Cassette([], origin=Origin(tags={"prod": "", "region": "eu"}))
    assert "tags: prod, region=eu" in plain_lines(transcript("a", view_of(cassette, Settings())))
