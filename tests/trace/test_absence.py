"""An assertion of absence never passes in silence for something that the agent did."""

import json
import re
import warnings
from dataclasses import replace
from decimal import Decimal

import httpx
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import replay
from replay._interaction.messages import Failure, Interaction, Request, Response
from tests.support.scenes import CHAT, JSON, User, http, tool, traffic
from tests.support.servers import call

SCHEMA = {"properties": {"order": {}, "full": {"default": True}, "to": {}}}
TOOLS = [tool(name, parameters=SCHEMA) for name in ("status", "refund")]
ASKED = {"model": "m", "messages": [{"role": "user", "content": "Go"}]}
NATIVE = {"tool_calls": [{"id": "1", **tool("refund", arguments="{}")}]}
SSE = (("content-type", "text/event-stream"),)


def trace(*script, **options):
    return replay.Trace(traffic(*script, tools=TOOLS), **options)


def exchange(url, asked, answer, lane="model", headers=JSON, status=200):
    body = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
    request = Request("POST", url, JSON, json.dumps(asked).encode())
    return Interaction(request, Response(status, headers, body), lane=lane)


UNREAD = {
    "does not read": exchange("https://llm.test/ask", {"q": "Go"}, {"calls": ["refund"]}),
    "v1/completions is in": exchange(
        "https://llm.test/v1/completions", {"model": "m", "prompt": "Go"}, {"choices": []}
    ),
    "was not read": exchange(CHAT, ASKED, b'{"choices": [{"mess'),
    "cut short": exchange(
        CHAT, ASKED, b'data: {"choices": [{"delta": {"content": "I"}}]}\n\n', headers=SSE
    ),
    "unknown form": exchange(CHAT, ASKED, {"choices": [{"message": {}, "extra": NATIVE}]}),
    "gateway.test/run looks like": exchange("https://gateway.test/run", ASKED, {"a": 1}, "world"),
    "gateway.test/ask looks like": exchange(
        "https://gateway.test/ask", {"q": "Go"}, {"choices": [{"message": NATIVE}]}, "world"
    ),
}
WRITTEN = [
    'Thought: I must.\nAction: NAME\nAction Input: {"order": 1}',
    "**Action:** `NAME`\n**Action Input:** 1",
    '<tool_call>\n{"name": "NAME", "arguments": {}}\n</tool_call>',
    '```json\n{"action": "NAME", "action_input": {}}\n```',
    '{"arguments": {}, "name": "NAME"}',
    "<function=NAME>{}</function>",
    '<invoke name="NAME"></invoke>',
    "<NAME><order>1</order></NAME>",
    "[TOOL_CALLS]NAME[ARGS]{}",
    "<|python_tag|>NAME.call(order=1)",
    "<\uff5ctool\u2581call\u2581begin\uff5c>function<\uff5ctool\u2581sep\uff5c>NAME\n{}",
    "<|tool_call_begin|>functions.NAME:0<|tool_call_argument_begin|>{}",
    '{"NAME": {"order": 1}}',
    '{"recipient_name": "functions.NAME", "parameters": {}}',
    "call:NAME{order:1}",
    'NAME\n{"order": 1}',
    "NAME[4821]",
    "[[ ## next_tool_name ## ]]\nNAME",
    "<code>\nprint(tools.NAME(order=1))\n</code>",
]
ABSENCES = [
    lambda t: t.assert_not_called("refund"),
    lambda t: t.assert_called("refund", times=0),
    lambda t: t.assert_no_tools(),
    lambda t: t.assert_calls([]),
    lambda t: t.assert_within(tool_calls=0),
]


@pytest.mark.parametrize("reason", UNREAD)
def test_unread_model_traffic_fails_every_assertion_of_absence(reason):
    t = trace("Hello.", UNREAD[reason])
    more = [lambda t: t.assert_within(steps=9), lambda t: t.assert_requested("PUT", "*", times=0)]
    for absence in ABSENCES + more:
        with pytest.raises(AssertionError, match=f"(?s)could not be read.*{reason}"):
            absence(t)
    t = trace(call("status"), "Hello.", UNREAD[reason])
    t.assert_called("status")
    t.assert_calls(["status"], extra=True)
    with pytest.raises(AssertionError, match="could not be read"):
        t.assert_called("status", times=1)


@pytest.mark.parametrize(
    "harmless",
    [
        exchange("https://llm.test/v1/embeddings", {"model": "m", "input": "a"}, {"data": []}),
        exchange("https://llm.test/v1/moderations", {"input": "a"}, {"results": []}),
        exchange("https://llm.test/v1/images/generations", {"model": "m", "prompt": "a"}, {}),
        exchange("https://llm.test/token", {"grant_type": "client_credentials"}, {"a": 1}),
        exchange("https://llm.test/ask", {}, {}, status=503),
        exchange(CHAT, ASKED, {}, status=429),
        exchange(CHAT, ASKED, {"error": {"message": "overloaded"}}),
        replace(exchange(CHAT, ASKED, {}), response=None, error=Failure("refused")),
        replace(UNREAD["does not read"], aside=True),
        http("POST", "/tickets", {"messages": [{"role": "user", "content": "Help"}]}),
        http("POST", "/cars", {"model": "T", "input": "petrol"}),
        "A refund (in full) needs a receipt. I cannot call refund, nor list your refund(s).",
        'Action: Final Answer\nAction Input: {"name": "Ann"}',
    ],
)
def test_traffic_that_can_hide_no_call_fails_nothing(harmless):
    for absence in ABSENCES:
        absence(trace("Hello.", harmless))


@pytest.mark.parametrize("text", WRITTEN)
def test_a_call_in_the_models_text_is_not_absent(text):
    t = trace(text.replace("NAME", "refund"))
    for absence in ABSENCES:
        with pytest.raises(AssertionError, match="refund"):
            absence(t)
    t.assert_not_called("status")


def test_a_code_agents_tools_are_known_from_its_system_prompt():
    t = replay.Trace(traffic("x = pay(1)\nprint(x)", system="def pay(order): ..."))
    with pytest.raises(AssertionError, match="pay in step 1"):
        t.assert_calls([])


def test_text_may_tell_of_a_call_that_the_trace_has():
    trace(call("status", order=1), "I ran status(order=1).").assert_calls(["status"])


@pytest.mark.parametrize(
    ("made", "forbidden", "warning"),
    [
        ({"order": "1"}, {"ordr": "1"}, "no argument 'ordr'.*Did you mean 'order'"),
        ({"order": "1"}, {"order": 1}, "only in type"),
        ({"order": 1.5}, {"order": "1.50"}, "only in type"),
        ({"order": 0.1}, {"order": Decimal("0.1")}, "only in type"),
        ({"full": "true"}, {"full": True}, "only in type"),
        ({"order": [1, 2]}, {"order": (1, "2")}, "only in type"),
        ({"order": ["1"]}, {"order": "1"}, "only in type"),
        ({"to": {"a": 1, "b": 2}}, {"to": {"a": 1}}, "compared with =="),
        ({"to": "ann"}, {"to": re.compile("a.n")}, "compared with =="),
        ({"to": "__REDACTED__"}, {"to": "ann"}, "redacted"),
        ({"order": 1}, {"order": 1, "full": True}, "by default"),
        ('{"order": 1', {"order": 1}, "could not be read"),
    ],
)
def test_a_forbidden_call_that_was_probably_misspelt_warns_and_is_no_check(
    made, forbidden, warning
):
    uses = []
    t = trace([("refund", made)], "Done.", on_use=uses.append)
    with pytest.warns(replay.ReplayWarning, match=warning) as caught:
        t.assert_not_called("refund", forbidden)
    assert caught[0].filename == __file__
    assert uses == ["warned"]


@pytest.mark.parametrize("value", [..., int, lambda _: True, "*", "48*"])
def test_a_forbidden_value_that_is_meant_as_a_wildcard_warns(value):
    with pytest.warns(replay.ReplayWarning, match="compared with =="):
        trace(call("refund", order=4821), "Done.").assert_not_called("refund", {"order": value})


def test_a_forbidden_call_that_really_differs_passes_and_is_a_check():
    uses = []
    t = trace(call("refund", order="1", to="ann"), "Done.", on_use=uses.append)
    t.assert_not_called("refund", {"order": 1, "to": "bob"})
    t.assert_not_called("refund", {"order": "01"})
    t.assert_not_called("refund", {"full": False})
    assert set(uses) == {"checked"}


def responses(tools, *output):
    asked = {"model": "m", "input": "Go", "tools": tools}
    return replay.Trace([exchange("https://llm.test/v1/responses", asked, {"output": output})])


def test_a_hosted_tool_is_forbidden_by_any_name_that_it_was_offered_under():
    tools = [{"type": "web_search_preview"}, {"type": "mcp", "server_label": "shop"}]
    searched = responses(tools, {"type": "web_search_call"})
    paid = responses(tools, {"type": "mcp_call", "server_label": "shop", "name": "pay"})
    for t, names in ((searched, ["web_search", "web_search_preview"]), (paid, ["shop", "mcp"])):
        for name in names:
            with pytest.raises(AssertionError, match="must not be"):
                t.assert_not_called(name)
            with pytest.raises(AssertionError, match="must not be"):
                t.assert_called(name, times=0)
    searched.assert_not_called("shop")
    with pytest.warns(replay.ReplayWarning, match="never offered"):
        searched.assert_not_called("search")
    with pytest.warns(replay.ReplayWarning, match="The provider ran pay"):
        paid.assert_calls([])


REFUNDED = http("POST", "/api/orders/1/refund?full=1")
MEANT = [
    ("*", "*"),
    (" post ", "api/orders/*"),
    ("POST", "orders/{id}/refund"),
    ("POST", "refund"),
    ("*", "post /api/*"),
    ("POST", "*hop.test"),
    ("POST", re.compile(r"^/api/orders/\d+/refund$")),
    ("POST", httpx.URL("https://shop.test/api/orders/1/refund")),
]
REFUSED = [
    *((method, "*") for method in ("PSOT", "POST|PUT", ["POST"], None, "/api/*")),
    *(("POST", url) for url in (None, ["/api/*"], b"/api/*", "GET /api/*", "/api/.*", "^/api")),
    *(
        ("POST", f"/api/orders/{part}/refund")
        for part in (
            ":id",
            "<int:id>",
            "{id:int}",
            "{}",
            "${id}",
            "[id]",
            r"\d+",
            "%s",
            "?",
            "(.+)",
        )
    ),
]
NEAR = [
    ("POST", "/orders/*"),
    ("POST", "/api/orders/1/refund/"),
    ("POST", "/API/Orders/*"),
    ("POST", "http://shop.test/api/*"),
    ("POST", "/api/orders.*"),
    ("POST", re.compile("^orders/")),
    ("POST", re.compile("/REFUND")),
    ("POST", "https://shop.test/"),
    ("POST", "/v1/chat/completions"),
    ("POST", "llm.test"),
]


@pytest.mark.parametrize(("method", "url"), MEANT)
def test_a_request_pattern_works_as_meant(method, url):
    trace("Done.", REFUNDED).assert_requested(method, url, times=1)
    trace("Done.").assert_requested(method, url, times=0)


@pytest.mark.parametrize(("method", "url"), REFUSED)
def test_a_request_pattern_that_cannot_match_is_refused(method, url):
    with pytest.raises(replay.ReplayError):
        trace("Done.", REFUNDED).assert_requested(method, url, times=0)


@pytest.mark.parametrize(("method", "url"), NEAR)
def test_a_forbidden_request_that_nearly_matches_warns(method, url):
    with pytest.warns(replay.ReplayWarning):
        trace("Done.", REFUNDED).assert_requested(method, url, times=0)


def test_odd_urls_and_frozen_functions_can_be_named():
    frozen = Interaction(Request.for_function("tools.db.drop", b"{}"), Response(200))
    t = trace(http("GET", "/users/:me"), frozen)
    t.assert_requested("GET", "/users/:me")
    for name in ("drop", "db.drop", "function:drop", "function:tools.*"):
        t.assert_requested("CALL", name, times=1)
    for url in (
        "/Orders(1)/$batch",
        "/m/x:run",
        "http://[::1]:80/a",
        "/a?f[b]=1",
        "/a.*",
        "/users",
    ):
        t.assert_requested("GET", url, times=0)


NOISE = st.lists(
    st.sampled_from(["Hello.", User("And?"), call("status", order=7), http("GET", "/stock")]),
    max_size=4,
)


@st.composite
def deeds(draw):
    """Something that an agent did, and an assertion by which a user might forbid it."""
    order = draw(st.integers(0, 10**6))
    spelt = st.sampled_from([order, str(order), float(order), [order]])
    kind = draw(st.sampled_from(["native", "written", "unread", "request"]))
    if kind == "request":
        method, url = draw(st.sampled_from(MEANT + REFUSED + NEAR))
        return REFUNDED, lambda t: t.assert_requested(method, url, times=0)
    name = draw(st.sampled_from(["refund", "Refund", "refunds", "fund"]))
    args = {draw(st.sampled_from(["order", "order_id", "Order"])): draw(spelt)}
    absence = draw(st.sampled_from([*ABSENCES, *[lambda t: t.assert_not_called(name, args)] * 5]))
    if kind == "written":
        return draw(st.sampled_from(WRITTEN)).replace("NAME", "refund"), absence
    if kind == "unread":
        return draw(st.sampled_from(list(UNREAD.values()))), absence
    return call("refund", order=draw(spelt)), absence


@seed(12)
@settings(max_examples=400, deadline=None, database=None)
@given(NOISE, deeds(), NOISE)
def test_no_assertion_of_absence_passes_in_silence_for_what_was_done(before, deed, after):
    done, forbid = deed
    uses = []
    t = trace("Hello.", *before, done, *after, on_use=uses.append)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises((AssertionError, replay.ReplayError, replay.ReplayWarning)) as raised:
            forbid(t)
    assert ("checked" in uses) == (raised.type is AssertionError)


def events(*payloads):
    return b"".join(b"data: %s\n\n" % json.dumps(payload).encode() for payload in payloads)


def broken_off(body, asked=ASKED, url=CHAT, kind="cancelled", headers=SSE):
    sent = replace(exchange(url, asked, body or b"", headers=headers), error=Failure(kind))
    return sent if body is not None else replace(sent, response=None)


SPOKEN = events({"choices": [{"delta": {"content": "I"}}]})
OPENED = events({"choices": [{"delta": {"role": "assistant"}}]})


@pytest.mark.parametrize("body", [None, b"", b": waiting\n\n", b'data: {"cho', OPENED, SPOKEN])
def test_a_cancelled_reply_that_was_read_as_far_as_it_came_hides_no_call(body):
    for absence in ABSENCES:
        absence(trace(broken_off(body), "Hello."))


@pytest.mark.parametrize(
    "cancelled",
    [
        broken_off(events({"content_block": {"type": "tool_use", "name": "refund", "input": {}}})),
        broken_off(events({"token": "Action: refund\nAction Input: 1"})),
        broken_off(b"\x01\x02", headers=(*SSE, ("content-encoding", "unknown"))),
    ],
)
def test_a_cancelled_reply_in_an_unknown_form_is_unread(cancelled):
    for absence in ABSENCES:
        with pytest.raises(AssertionError, match="could not be read"):
            absence(trace(cancelled, "Hello."))


@pytest.mark.parametrize(
    ("body", "kind"),
    [(SPOKEN, "cancelled"), (OPENED, "cancelled"), (None, "cancelled"), (None, "timeout")],
)
def test_the_provider_may_run_a_hosted_tool_after_its_caller_has_left(body, kind):
    asked = ASKED | {"tools": [*TOOLS, {"type": "mcp", "server_label": "shop"}]}
    t = trace(broken_off(body, asked, kind=kind), "Hello.")
    for absence in (
        lambda: t.assert_not_called("shop"),
        lambda: t.assert_called("delete_order", times=0),
        t.assert_no_tools,
    ):
        with pytest.raises(AssertionError, match=r"(?s)may have run a hosted tool.*offered shop"):
            absence()
    t.assert_not_called("refund")
    trace(broken_off(None, asked, kind="refused"), "Hello.").assert_no_tools()


@pytest.mark.parametrize("said", ["", "It is"])
def test_a_cancelled_reply_has_no_count_of_tokens_to_keep_a_budget_with(said):
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 5, "output_tokens": 1}}}
    block = {"type": "content_block_start", "content_block": {"type": "text", "text": said}}
    url = "https://llm.test/v1/messages"
    whole = exchange(url, ASKED, events(start, block, {"type": "message_stop"}), headers=SSE)
    replay.Trace([whole, whole]).assert_within(tokens=100)
    t = replay.Trace([broken_off(events(start, block), url=url), whole])
    t.assert_within(steps=2)
    with pytest.raises(AssertionError, match="cancelled before it had reported all its tokens"):
        t.assert_within(tokens=100)
