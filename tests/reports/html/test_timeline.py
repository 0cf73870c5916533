import json
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay._cli.cassettes import show_command
from replay._interaction.messages import Failure, Response
from replay._reports.html_timeline import laid_out
from tests.support import agent
from tests.support.pages import conversation, exchange, timeline_page
from tests.support.servers import call


def shown(cassette):
    assert CliRunner().invoke(show_command, [cassette, "--html", "out.html"]).exit_code == 0
    return Path("out.html").read_text(encoding="utf-8")


def test_a_call_stands_beside_what_it_did_in_the_world(visit, model, shop):
    model.script = [call("status", order_id="1"), "It is paid."]
    with replay.use("a.json", record="all"):
        agent.reply(model.base_url, shop.url, stream=True)
    page = visit(shown("a.json"))

    labels = page.locator(".label").all_text_contents()
    assert labels == ["system", "user", "call", "http", "result", "answer"]
    asked, sent = (page.locator(f".card.{kind}").bounding_box() for kind in ("call", "request"))
    assert asked["y"] == sent["y"]
    assert asked["x"] + asked["width"] < sent["x"]

    body = page.locator(".request pre").last
    assert not body.is_visible()
    page.locator(".request summary").click()
    assert body.inner_text() == '{\n  "order_id": "1",\n  "status": "paid"\n}'


def test_a_frozen_function_is_in_the_world_lane(visit):
    @replay.frozen
    def find_order(order_id):
        return {"status": "shipped"}

    with replay.use("a.json", record="all"):
        find_order("7")
    card = visit(shown("a.json"), unfolded=True).locator(".card.world")
    for text in ("frozen", "find_order", '"7"', "shipped"):
        assert text in card.text_content()


def test_parallel_calls_share_a_row_and_results_say_whose_they_are(visit):
    both = call("status", order_id="1") + call("refund", order_id="1")
    row = visit(timeline_page(conversation(both, "Done."))).locator("#step-1")
    remarks = row.locator(".remark").all_inner_texts()
    assert remarks == ["parallel", "parallel", "of status", "of refund"]


def test_several_conversations_are_labelled(visit):
    traffic = [*conversation("Hi."), *conversation("Fair.", system="Judge it.", question="Well?")]
    headings = visit(timeline_page(traffic)).locator(".conversation").all_inner_texts()
    assert headings == ["conversation 1: Be kind.", "conversation 2: Judge it."]


def test_failures_stand_out(visit):
    [step] = conversation("Hi.")
    traffic = [
        replace(step, response=Response(429)),
        replace(exchange(b""), response=None, error=Failure("timeout", "no bytes came")),
        replace(exchange(b""), response=Response(503)),
        step,
    ]
    page = visit(timeline_page(traffic))
    assert page.locator(".failed").count() == 3
    assert "timeout: no bytes came" in page.locator(".failed").nth(1).text_content()


def test_an_empty_cassette_says_so():
    assert "There is no step" in timeline_page([])


def test_large_and_binary_bodies_do_not_swell_the_page():
    text = timeline_page([exchange(b"x" * 1_000_000), exchange(bytes(range(256)) * 4000)])
    assert "Cut here: 980,000 more characters." in text
    assert "1,024,000 bytes of binary data" in text
    assert len(text) < 50_000


def test_long_text_is_folded_and_whole(visit):
    answer = "\n" + "\n".join(f"line {number}" for number in range(100))
    page = visit(timeline_page(conversation(answer)))
    assert "line 99" not in page.locator("main").inner_text()
    assert page.locator(".answer pre").first.text_content() == answer


def long_run(turns):
    return conversation(*(call("status", order_id=str(n)) for n in range(turns - 1)), "Done.")


def test_500_turns_take_linear_space_and_can_be_jumped_through(visit):
    empty, short, long = (timeline_page(run) for run in ([], long_run(100), long_run(500)))
    assert len(long) - len(empty) < 5.2 * (len(short) - len(empty))
    assert len(long) < 1_000_000

    page = visit(long)
    assert page.locator(".number b").count() == 500
    page.get_by_role("link", name="450").press("Enter")
    heads, step = (page.locator(it).bounding_box() for it in (".heads", "#step-450"))
    assert heads["y"] == 0
    assert heads["height"] <= step["y"] < 200


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a":45.00,"a":1e400,"b":[]}', '{\n  "a": 45.00,\n  "a": 1e400,\n  "b": []\n}'),
        (r'["\u00e9,{"]', '[\n  "é,{"\n]'),
        ("{not json,}", "{not json,}"),
    ],
)
def test_json_is_laid_out_as_it_was_spelled(text, expected):
    assert laid_out(text) == expected


@given(
    st.recursive(
        st.none() | st.integers() | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=10,
    )
)
def test_laying_json_out_keeps_its_value(value):
    assert json.loads(laid_out(json.dumps(value))) == value
