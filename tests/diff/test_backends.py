"""What a backend or a provider does otherwise: fresh ids, other shapes and another format."""

import json
from dataclasses import replace

import pytest

from replay._cassette.cassette import Cassette, Origin
from replay._interaction.messages import Interaction, Request, Response
from tests.support.scenes import JSON, compared, http, scene, tool
from tests.support.servers import call


def answered(method, path, reply, body=None):
    response = Response(200, JSON, json.dumps(reply).encode())
    return replace(http(method, path, body), response=response)


def passes_on(reply, used, **options):
    return scene(
        call("open_ticket"),
        answered("POST", "/tickets", reply),
        call("comment", ticket_id=used),
        http("POST", f"/tickets/{used}/comments", {"ticket_id": used}),
        "Done.",
        **options,
    )


@pytest.mark.parametrize(
    ("reply", "old", "new"),
    [
        (lambda id: {"id": id}, "tk_81Ab", "tk_99Zx"),
        (lambda id: {"ticket": {"ticketId": id}}, 7, 8),
        (lambda id: {"id": id}, 1041, 1042),
        (lambda id: {"message": f"Opened {id}."}, "TK-20931", "TK-20977"),
        (lambda id: [{"url": f"/t/{id}"}], "5f0c2a9e-11aa-4b", "77d01b3c-90ef-4c"),
    ],
)
def test_a_fresh_id_that_is_passed_on_is_no_change(reply, old, new):
    assert compared(passes_on(reply(old), old), passes_on(reply(new), new)).status == "wording"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (passes_on({"id": "a1"}, "a1"), passes_on({"id": "b2"}, "c3")),
        (passes_on({"ids": ["a1", "b2"]}, "a1"), passes_on({"ids": ["b2", "a1"]}, "b2")),
        (passes_on({"ids": ["a1", "b2"]}, "a1"), passes_on({"ids": ["c3", "d4"]}, "d4")),
        (passes_on({"amount": 4500}, 4500), passes_on({"amount": 9900}, 9900)),
        (passes_on({"id": 7}, 7, asks="7 or 8?"), passes_on({"id": 8}, 8, asks="7 or 8?")),
    ],
    ids=["made up", "reordered", "another item", "an amount", "from the user"],
)
def test_any_other_value_is_a_change(old, new):
    assert compared(old, new).behaviour_changed


def test_a_short_id_does_not_excuse_an_equal_quantity():
    def buys(n):
        return scene(
            answered("POST", "/carts", {"id": n}), call("add", cart_id=n, count=n), "Done."
        )

    [finding] = compared(buys(7), buys(8)).comparison.behaviour
    assert str(finding) == "add is called with other arguments: count was 7, now 8"


def test_a_fresh_id_from_a_tool_that_speaks_no_http():
    def run(id):
        return scene(call("open"), call("close", ticket=id), "Done.", result=f'{{"id": "{id}"}}')

    assert compared(run("tk_81Ab"), run("tk_99Zx")).status == "wording"


def logs_in(given, issued, sent, input=None):
    """A run that gets one secret from its user and two from the backend, and sends one on."""
    given, first, second, sent = (f"__REDACTED__{mark}" for mark in (given, *issued, sent))
    run = scene(
        call("login", key=given),
        answered("POST", "/login", {"token": first, "refresh_token": second}, {"key": given}),
        http("POST", "/pay", {"token": sent}),
        "Done.",
        asks=f"Use {given} now",
    )
    return replace(run, origin=Origin(input=input))


@pytest.mark.parametrize("input", ["Use __REDACTED__ now", {"key": "__REDACTED__"}])
@pytest.mark.parametrize(
    ("sent", "status"), [("1__", "same"), ("2__", "behaviour"), ("", "behaviour")]
)
def test_a_secret_of_the_input_loses_its_number_and_the_others_still_count(input, sent, status):
    capture = logs_in("1__", ["2__", "3__"], "2__", input)
    assert compared(capture, logs_in("", ["1__", "2__"], sent)).status == status


def causes(old, new):
    return [(c.subject, c.removed, c.added) for c in compared(old, new).comparison.causes]


def looks_up(reply):
    request = answered("GET", "/orders/1", reply)
    return scene(call("status"), request, "Paid.", result=json.dumps(reply))


@pytest.mark.parametrize(
    ("old", "new", "removed", "added"),
    [
        ({"total": 5}, {"total": {"cents": 500}}, ("total: number",), ("total: object",)),
        (
            {"a": [{"sku": "x"}]},
            {"a": [{"code": "x"}]},
            ("a[].sku: string",),
            ("a[].code: string",),
        ),
        ([1], {"data": [1]}, ("the whole reply: list",), ("the whole reply: object",)),
    ],
)
def test_a_reply_of_another_shape(old, new, removed, added):
    subject = "the reply to GET https://shop.test/orders/{id} has another shape"
    assert causes(looks_up(old), looks_up(new)) == [(subject, removed, added)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"note": None, "items": []}, {"note": "Late", "items": [{"sku": 1}]}),
        ({"o_17": {"total": 1}}, {"o_18": {"total": 2}}),
    ],
)
def test_a_null_an_empty_list_or_another_id_as_a_key_is_no_other_shape(old, new):
    [(subject, _, _)] = causes(looks_up(old), looks_up(new))
    assert subject == "result of status()"


@pytest.mark.parametrize("description", ["Find it.", "Find it at once."])
def test_a_switch_of_provider_lists_only_what_else_changed(description):
    schema = {"type": "object", "properties": {"description": {"type": "string"}}}
    old = scene("Hi.", tools=[tool("status", description="Find it.", parameters=schema)], n=1)
    asked = {
        "model": "claude",
        "max_tokens": 100,
        "system": "Be kind.",
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Where is order 1?"}]}],
        "tools": [{"name": "status", "description": description, "input_schema": schema}],
    }
    reply = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "Hi."}]}
    headers = (*JSON, ("anthropic-version", "2023-06-01"))
    request = Request("POST", "https://llm.test/v1/messages", headers, json.dumps(asked).encode())
    response = Response(200, JSON, json.dumps(reply).encode())
    found = causes(old, Cassette([Interaction(request, response, lane="model")]))
    expected = {"provider", "model"}
    if description != "Find it.":
        expected.add("tool status, description")
    assert {subject for subject, _, _ in found} == expected
