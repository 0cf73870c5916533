"""A cassette as a timeline."""

from dataclasses import replace

from replay._cassette.cassette import Cassette, view_of
from replay._interaction.messages import Interaction, Request, Response
from replay._reports.terminal import plain_lines, transcript
from replay._settings import Settings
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
