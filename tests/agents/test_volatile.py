"""What differs from run to run though the agent does not."""

import asyncio
import gzip
import json
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

import replay
from replay._interaction.messages import Request
from replay._matching import normalize
from tests.support import framework_agents, sdk_agents
from tests.support.agent_job import ANSWER, NO_CERTIFICATES, SCRIPT, Job
from tests.support.providers import AnthropicServer, ConverseServer, GeminiServer, ResponsesServer
from tests.support.servers import Model, Reply, call

pytestmark = pytest.mark.filterwarnings("ignore:Inheritance class AiohttpClientSession")


class Backwards(Job):
    """Its parallel tools finish last first."""

    def results(self, calls):
        return [Job.results(self, [made])[0] for made in reversed(list(calls))][::-1]


class Forwards(Job):
    def results(self, calls):
        return [Job.results(self, [made])[0] for made in calls]


@pytest.mark.parametrize("mode", ["none", "changed"])
def test_parallel_tools_may_finish_in_another_order(model, shop, mode):
    parallel = call("status", order_id="1") + call("refund", order_id="2")
    model.script = [parallel + call("refund", order_id="3"), ANSWER]
    with replay.use("a.json", record="all") as recorded:
        sdk_agents.openai_chat(Forwards(model.base_url, shop.url))

    with replay.use("a.json", record=mode) as run:
        sdk_agents.openai_chat(Backwards(model.base_url, shop.url))

    assert [r.url for r in run.trace.requests] == [r.url for r in recorded.trace.requests][::-1]
    assert run.trace.tool_calls == recorded.trace.tool_calls
    assert (len(model.seen), len(shop.seen)) == (2, 3)


# Each format's agent, and the list that ends with the results in its second request.
RESULTS = [
    ("openai", sdk_agents.openai_chat, Model, lambda body: body["messages"]),
    ("openai", sdk_agents.openai_responses, ResponsesServer, lambda body: body["input"]),
    (
        "anthropic",
        sdk_agents.anthropic_messages,
        AnthropicServer,
        lambda b: b["messages"][-1]["content"],
    ),
    ("boto3", sdk_agents.bedrock_converse, ConverseServer, lambda b: b["messages"][-1]["content"]),
    ("google.genai", sdk_agents.gemini, GeminiServer, lambda body: body["contents"][-1]["parts"]),
]


def send_again(model, seen, body):
    return httpx.post(model.url + seen.path, json=body, verify=NO_CERTIFICATES)


@pytest.mark.parametrize(("package", "agent", "provider", "results"), RESULTS)
def test_results_may_be_sent_in_another_order_but_not_swapped(
    package, agent, provider, results, shop
):
    pytest.importorskip(package)
    script = [call("status", order_id="1") + call("refund", order_id="2"), ANSWER]
    with provider(script) as model, replay.use("a.json", record="all"):
        agent(Job(model.base_url, shop.url))
    seen = model.seen[1]
    reordered = seen.json()
    results(reordered)[-2:] = results(reordered)[-2:][::-1]
    first, second = "order 1 is paid", "order 2 is refunded"
    swapped = second.join(part.replace(second, first) for part in seen.body.decode().split(first))

    with replay.use("a.json", allow_unplayed=True):
        assert ANSWER in send_again(model, seen, reordered).text
    with pytest.raises(replay.Mismatch, match="tool result"), replay.use("a.json"):
        send_again(model, model.seen[0], model.seen[0].json())
        send_again(model, seen, json.loads(swapped))


@pytest.mark.parametrize(
    ("package", "agent", "provider", "generated"),
    [
        ("agents", framework_agents.openai_agents, ResponsesServer, "agents-sdk:run:"),
        ("pydantic_ai", framework_agents.pydantic_ai_gemini, GeminiServer, "pyd_ai_"),
    ],
)
def test_only_a_value_that_the_framework_made_up_is_excused(
    package, agent, provider, generated, shop
):
    pytest.importorskip(package)
    with provider(SCRIPT) as model, replay.use("a.json", record="all"):
        asyncio.run(agent(Job(model.base_url, shop.url)))
    seen = model.seen[-1]
    chosen = json.loads(seen.body.decode().replace(generated, "mine-"))

    with pytest.raises(replay.Mismatch, match="mine-"), replay.use("a.json"):
        send_again(model, seen, chosen)


# Where the token goes: a service, an operation, its other arguments, and the token's name.
OPERATIONS = {
    "json": ("secretsmanager", "create_secret", {"Name": "a"}, "ClientRequestToken"),
    "query string": ("amp", "delete_workspace", {"workspaceId": "a"}, "clientToken"),
    "form": ("ec2", "create_route_table", {"VpcId": "a"}, "ClientToken"),
    "xml": ("s3control", "create_job", {"AccountId": "1"}, "ClientRequestToken"),
    "cbor": ("eventbridgev2", "create_event_bus", {"Name": "a"}, "ClientToken"),
}


@pytest.mark.parametrize("place", OPERATIONS)
def test_an_idempotency_token_counts_only_if_the_caller_chose_it(place, server):
    pytest.importorskip("boto3")
    service, operation, arguments, name = OPERATIONS[place]
    empty = {"form": b"<a></a>", "xml": b"<a></a>", "cbor": b"\xa0"}.get(place, b"{}")
    server.respond = lambda _: Reply(empty)
    client = sdk_agents.aws_client(service, server.url, parameter_validation=False)

    def to_the_server(request, **_):
        """S3 Control puts the account in front of the endpoint's host, which has to be undone."""
        request.url = urlsplit(request.url)._replace(netloc=urlsplit(server.url).netloc).geturl()

    client.meta.events.register_first("request-created", to_the_server)
    send = getattr(client, operation)
    with replay.use("a.json", record="all"):
        send(**arguments)

    with replay.use("a.json"):
        send(**arguments)
    with pytest.raises(replay.Mismatch, match="changed"), replay.use("a.json"):
        send(**arguments, **{name: "chosen-" * 5})
    assert len(server.seen) == 1


def test_a_spare_still_follows_a_write_whose_token_is_new(server):
    pytest.importorskip("boto3")
    client = sdk_agents.aws_client("amp", server.url)
    server.respond = lambda _: {"workspaces": []}

    def act(*aliases):
        client.delete_workspace(workspaceId="a")
        return [client.list_workspaces(alias=alias)["workspaces"] for alias in aliases]

    with replay.use("a.json", record="all"):
        act("north", "south")
    with replay.use("a.json", record="model"):
        act("north")
    with replay.use("a.json", record="model"):
        assert act("south") == [[]]
    assert len(server.seen) == 3


def test_a_token_counts_outside_aws(server):
    def send():
        httpx.post(server.url, json={"ClientToken": str(uuid.uuid4())}, verify=NO_CERTIFICATES)

    with replay.use("a.json", record="all"):
        send()
    with pytest.raises(replay.Mismatch, match="ClientToken"), replay.use("a.json"):
        send()


def token_names(service):
    if b'"idempotencyToken":true' not in service:
        return
    for shape in json.loads(service)["shapes"].values():
        for name, member in shape.get("members", {}).items():
            if member.get("idempotencyToken") and member.get("location") not in ("header", "uri"):
                yield member.get("locationName", name)


def test_the_token_names_are_those_of_botocores_models():
    data = Path(pytest.importorskip("botocore").__file__).with_name("data")
    services = (gzip.decompress(file.read_bytes()) for file in data.glob("*/*/service-2.json.gz"))
    names = {name for service in services for name in token_names(service)}
    signed = Request("POST", "http://127.0.0.1/", (("authorization", "AWS4-HMAC-SHA256 x"),))

    counted = {n for n in names if not normalize.is_generated(signed, n, str(uuid.uuid4()))}

    # In other operations these say what to act on, so two values must not match.
    assert len(names - counted) > 10
    assert counted <= {
        *("CallbackId", "NamedQueryId", "OperationId", "QueryExecutionId", "UpdateToken"),
        *("associatedResourceName", "profileToken", "requestId"),
    }
