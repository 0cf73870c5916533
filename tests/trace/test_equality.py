"""A run, its cassette, the file's summary and `replay show --json` all tell of one trace."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import httpx
import pytest

import replay
from replay._interaction.messages import Failure, Response
from tests.support import commands
from tests.support.scenes import http, scene, traffic
from tests.support.servers import Model, Server, call

LOOKUP = call("lookup", order=1, full=True)
SCRIPT = (LOOKUP, http("POST", "/notes", {"a": 1}), "Paid.")


def agent(model, shop, issuer, collector, token_is_for):
    """Fetch an OAuth token, look an order up for the model, and send telemetry on the way."""
    with httpx.Client(trust_env=False) as client:
        grant = {"grant_type": "client_credentials", "client_secret": "secret-" + "s" * 20}
        token = client.post(f"{issuer.url}/token", data=grant).json()["access_token"]
        headers = {token_is_for: {"authorization": f"Bearer {token}"}}
        messages = [{"role": "user", "content": "Where is order 1?"}]

        def ask():
            url = f"{model.base_url}/chat/completions"
            body = {"model": "m", "messages": messages}
            response = client.post(url, json=body, headers=headers.get("model"))
            messages.append(response.json()["choices"][0]["message"])

        ask()
        client.post(f"{collector.url}/v1/traces/ingest", json={"data": []})
        order = client.get(f"{shop.url}/orders/1", headers=headers.get("world"))
        call_id = messages[-1]["tool_calls"][0]["id"]
        messages.append({"role": "tool", "tool_call_id": call_id, "content": order.text})
        ask()


@pytest.mark.parametrize("token_is_for", ["model", "world"])
def test_a_run_its_cassette_and_the_reports_agree(shop, token_is_for):
    token = {"access_token": "issued-token-number-1", "token_type": "Bearer"}
    runs = []
    with (
        Model([LOOKUP, "Paid."]) as model,
        Server(lambda _: token) as issuer,
        Server(lambda _: {}) as collector,
    ):
        for mode in ("all", "none"):
            with replay.use("case.json", record=mode) as run:
                agent(model, shop, issuer, collector, token_is_for)
            runs.append(run)
        assert (len(issuer.seen), len(collector.seen)) == (1, 1)

    cassette = replay.load("case.json")
    assert cassette.interactions[0].lane == token_is_for
    recorded, replayed = (run.trace for run in runs)
    assert recorded == cassette.trace == replayed
    assert len({recorded, cassette.trace, replayed}) == 1

    shown = json.loads(commands.run("show", "case.json", "--json").stdout)
    assert shown["tool_calls"] == [asdict(made) for made in recorded.tool_calls]
    assert shown["final_text"] == recorded.final_text == "Paid."
    assert "other model request" not in commands.run("show", "case.json").stdout
    assert shown["usage"] == asdict(recorded.usage)
    assert [request["url"] for request in shown["requests"]] == [f"{shop.url}/orders/1"]
    assert [request.url for request in recorded.requests] == [f"{shop.url}/orders/1"]

    summary = json.loads(Path("case.json").read_text(encoding="utf-8"))["summary"]
    outline = str(recorded).replace(f" -> {recorded.tool_calls[0].result}", "")
    assert len(summary) == 4
    assert outline == "\n  ".join(["Trace:", *summary])


@pytest.mark.parametrize(
    "other",
    [
        scene(call("lookup", order=2, full=True), *SCRIPT[1:]),
        scene(call("lookup", order=1, full=1), *SCRIPT[1:]),
        scene(call("find", order=1, full=True), *SCRIPT[1:]),
        scene(*SCRIPT[:2], "Refunded."),
        scene(*SCRIPT[:2]),
        scene(SCRIPT[1], LOOKUP, "Paid."),
        scene(LOOKUP, http("POST", "/notes", {"a": 2}), "Paid."),
        scene(LOOKUP, http("PUT", "/notes", {"a": 1}), "Paid."),
        scene(LOOKUP, http("POST", "/notes/2", {"a": 1}), "Paid."),
        scene(LOOKUP, http("POST", "/notes", {"a": 1}, status=500), "Paid."),
        scene(*SCRIPT, replace(SCRIPT[1], response=None, error=Failure("timeout"))),
        scene(*SCRIPT, replace(traffic("Hi.")[0], response=Response(500))),
        scene(*SCRIPT, result="not found"),
        scene(*SCRIPT, system="Be brief."),
        scene(*SCRIPT, asks="Where is order 2?"),
    ],
)
def test_traces_differ_if_the_agent_did_anything_else(other):
    assert scene(*SCRIPT).trace != other.trace


def test_the_order_of_arguments_and_the_models_parameters_do_not_count():
    other = scene(call("lookup", full=True, order=1), *SCRIPT[1:], temperature=1)
    assert {scene(*SCRIPT).trace} == {other.trace}


def test_a_request_in_flight_does_not_count_since_no_cassette_stores_it():
    in_flight = [replace(sent, response=None) for sent in traffic(http("GET", "/slow"), "Hi.")]
    assert scene(*SCRIPT, *in_flight).trace == scene(*SCRIPT).trace


def test_a_part_of_a_trace_is_compared_by_what_it_selected():
    whole = scene(*traffic("Safe.", system="Judge."), *SCRIPT).trace
    assert whole.only(system="Judge|kind") == whole
    assert whole.only(system="kind") != whole
    assert whole != str(whole)
