"""What a live model must not be sent, and what it need not be asked."""

import time
from itertools import count

import httpx
import pytest

import replay
from tests.support import sdk_agents
from tests.support.agent_job import ANSWER, NO_CERTIFICATES, SCRIPT, Job
from tests.support.providers import AnthropicServer, ResponsesServer
from tests.support.servers import Reply, Server


class Shouting(Job):
    """Its first request is as recorded, and its second is not."""

    def results(self, calls):
        return [result.upper() for result in super().results(calls)]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("conversation", [None, "conv_" + "a" * 48])
def test_the_whole_history_is_sent_in_place_of_replayed_state(shop, conversation, stream):
    with ResponsesServer(SCRIPT) as model, replay.use("a.json", record="all"):
        job = Job(model.base_url, shop.url, stream=stream)
        sdk_agents.openai_responses(job, conversation=conversation)

    with ResponsesServer(SCRIPT) as model, replay.use("a.json", record="changed"):
        job = Shouting(model.base_url, shop.url, stream=stream)
        assert sdk_agents.openai_responses(job, conversation=conversation) == ANSWER
    rebuilt = model.seen[0].json()
    assert rebuilt.keys().isdisjoint(("previous_response_id", "conversation"))
    assert rebuilt["input"][0]["role"] == "user"
    assert rebuilt["input"][1]["type"] == "function_call"
    assert rebuilt["input"][-1]["type"] == "function_call_output"
    assert not any("id" in item for item in rebuilt["input"])

    with replay.use("a.json", record="none"):
        assert sdk_agents.openai_responses(job, conversation=conversation) == ANSWER


def test_the_id_of_a_conversation_whose_creation_was_replayed_is_not_sent_live(shop):
    note = {"role": "user", "content": "I am Ada."}

    def converse(model, system):
        url = f"{model.url}/openai/v1"
        with sdk_agents.openai_client(url) as client:
            id = client.conversations.create(items=[note]).id
        return sdk_agents.openai_responses(Job(url, shop.url, system), conversation=id)

    with ResponsesServer(SCRIPT) as model, replay.use("a.json", record="all"):
        converse(model, "Be kind.")

    with ResponsesServer(SCRIPT) as model, replay.use("a.json", record="changed"):
        assert converse(model, "Be brief.") == ANSWER
    assert [seen.json()["input"][0] for seen in model.seen] == [note] * len(SCRIPT)
    assert not any(b"conv_" in seen.body for seen in model.seen)

    with replay.use("a.json", record="none"):
        assert converse(model, "Be brief.") == ANSWER


def test_an_item_is_not_added_live_to_a_conversation_that_was_replayed():
    def add(text):
        with sdk_agents.openai_client(f"{model.url}/openai/v1") as client:
            id = client.conversations.create().id
            client.conversations.items.create(id, items=[{"role": "user", "content": text}])

    with Server(lambda _: {"id": "conv_" + "a" * 48, "data": []}) as model:
        with replay.use("a.json", record="all"):
            add("Hello")
        with (
            pytest.raises(replay.Mismatch, match="--replay-record=model"),
            replay.use("a.json", record="changed"),
        ):
            add("Good day")
    assert len(model.seen) == 2


def offer_mcp_to_openai(model, mcp_url):
    with sdk_agents.openai_client(model.base_url) as client:
        tool = {"type": "mcp", "server_label": "shop", "server_url": mcp_url}
        client.responses.create(model="scripted", input="Refund order 1.", tools=[tool])


def offer_mcp_to_anthropic(model, mcp_url):
    anthropic = pytest.importorskip("anthropic")
    with anthropic.Anthropic(base_url=model.base_url, api_key="test") as client:
        client.beta.messages.create(
            model="scripted",
            max_tokens=100,
            messages=[{"role": "user", "content": "Refund order 1."}],
            mcp_servers=[{"type": "url", "name": "shop", "url": mcp_url}],
        )


@pytest.mark.parametrize(
    ("provider", "offer"),
    [(ResponsesServer, offer_mcp_to_openai), (AnthropicServer, offer_mcp_to_anthropic)],
)
def test_a_hosted_mcp_tool_needs_the_whole_world_live(provider, offer, shop):
    with provider() as model:
        for live_world in ("none", "reads"):
            with (
                pytest.raises(replay.Mismatch, match='needs live_world="all"'),
                replay.use("a.json", record="changed", live_world=live_world),
            ):
                offer(model, shop.url)
        assert model.seen == []

        with replay.use("a.json", record="changed", live_world="all"):
            offer(model, shop.url)
        with replay.use("a.json", record="changed"):
            offer(model, shop.url)
        assert len(model.seen) == 1


def test_an_equal_embedding_is_replayed_while_the_model_is_live(model, server):
    drift = count(1)

    def embed(seen):
        item = {"object": "embedding", "index": 0, "embedding": [0.5 + next(drift) / 1e6]}
        return {"object": "list", "model": "scripted", "data": [item]}

    def vector(text):
        with sdk_agents.openai_client(f"{embedder.url}/v1") as client:
            return client.embeddings.create(model="scripted", input=text).data[0].embedding

    def search_and_answer():
        httpx.post(f"{server.url}/search", json=vector("refunds"), verify=NO_CERTIFICATES)
        sdk_agents.openai_chat(Job(model.base_url, server.url))

    with Server(embed) as embedder:
        with replay.use("a.json", record="all"):
            search_and_answer()
        with replay.use("a.json", record="model"):
            search_and_answer()
            assert (len(embedder.seen), len(server.seen), len(model.seen)) == (1, 1, 2)
            assert vector("returns") == [0.500002]


@pytest.mark.filterwarnings("ignore:.*holds an error from the model")
def test_a_replayed_429_is_retried_without_the_wait(model, shop, monkeypatch):
    turns = iter([Reply({"error": {}}, 429, {"Retry-After": "20"}), "Hello!"])
    model.script, waits = lambda _: next(turns), []
    monkeypatch.setattr(time, "sleep", waits.append)

    for mode in ("all", "none"):
        with replay.use("a.json", record=mode):
            assert sdk_agents.openai_chat(Job(model.base_url, shop.url)) == "Hello!"

    assert waits == [20, 0.001]
