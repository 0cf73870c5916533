import json

import pytest

from replay._interaction.messages import Request
from replay._providers import registry

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
VERTEX = "/v1/projects/p/locations/l/publishers"
ARN = "arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Ainference-profile%2Fus.nova"
ID = "0123456789abcdef" * 3


def request(target, body):
    method, _, url = target.rpartition(" ")
    url = url if "://" in url else f"https://host.test{url}"
    return Request(method or "POST", url, content=json.dumps(body).encode())


@pytest.mark.parametrize(
    ("target", "body", "name"),
    [
        ("/openai/deployments/d/chat/completions?api-version=1", CHAT, "openai-chat"),
        ("/v1/responses", {"model": "m", "input": "Hi"}, "openai-responses"),
        ("/v1/responses", {"prompt": {"id": "pmpt_1"}}, "openai-responses"),
        ("/v1/messages?beta=true", CHAT, "anthropic"),
        (f"/model/{ARN}/invoke", {"anthropic_version": "1", "messages": []}, "anthropic"),
        (f"/model/{ARN}/converse-stream", {"messages": []}, "bedrock-converse"),
        ("/v1beta/tunedModels/m%3AgenerateContent", {"contents": []}, "gemini"),
        ("/api/chat", CHAT, "ollama"),
        ("/model/meta.llama3/invoke-with-response-stream", {"prompt": "a"}, "bedrock-text"),
        ("/model/openai.gpt-oss-120b-1%3A0/invoke", CHAT, "openai-chat"),
        (f"{VERTEX}/mistralai/models/m:streamRawPredict", CHAT, "openai-chat"),
        ("/v1/agents/completions", {"agent_id": "ag_1", "messages": []}, "openai-chat"),
        ("/v2/chat", CHAT, "cohere"),
        ("/v1beta/interactions", {"model": "m", "input": "Hi"}, "gemini-interactions"),
    ],
)
def test_a_request_for_a_turn_names_its_provider(target, body, name):
    sent = request(target, body)
    assert registry.provider_of(sent).name == name
    assert registry.may_be_model(sent) and registry.is_model(sent) and not registry.is_pure(sent)


@pytest.mark.parametrize(
    ("target", "body", "pure"),
    [
        ("/v1/embeddings", {"model": "m", "input": "a"}, True),
        ("/openai/deployments/d/embeddings", {"input": "a"}, True),
        ("/api/embed", {"model": "m", "input": "a"}, True),
        ("/api/embeddings", {"model": "m", "prompt": "a"}, True),
        ("/v1beta/models/m:batchEmbedContents", {"requests": []}, True),
        (f"{VERTEX}/google/models/text-embedding-005:predict", {"instances": []}, True),
        ("/model/amazon.titan-embed-text-v2%3A0/invoke", {"inputText": "a"}, True),
        ("/v1/messages/count_tokens", CHAT, True),
        (
            f"{VERTEX}/anthropic/models/count-tokens:rawPredict",
            CHAT | {"anthropic_version": "1"},
            True,
        ),
        ("/v1/responses/input_tokens", {"model": "m", "input": "a"}, True),
        ("/v1beta/models/m:countTokens", {"contents": []}, True),
        ("/model/anthropic.claude/count-tokens", {"input": {}}, True),
        ("/v1/completions", {"model": "m", "prompt": "a"}, False),
        ("/v1/moderations", {"input": "a"}, False),
        ("/api/generate", {"model": "m", "prompt": "a", "stream": False}, False),
        ("/model/stability.sd3/invoke", {"prompt": "a"}, False),
        (f"{VERTEX}/mistralai/models/m:rawPredict", {"prompt": "a", "suffix": "b"}, False),
        ("GET https://generativelanguage.googleapis.com/v1beta/interactions/v1_a", None, False),
        ("https://api.openai.com/v1/conversations", {}, False),
        (f"/v1/conversations/conv_{ID}/items", {"items": []}, False),
        (f"GET /v1/responses/resp_{ID}", None, False),
    ],
)
def test_the_rest_of_the_model_lane(target, body, pure):
    sent = request(target, body)
    assert registry.may_be_model(sent) and registry.is_model(sent)
    assert registry.provider_of(sent) is None
    assert registry.is_pure(sent) is pure


@pytest.mark.parametrize(
    ("target", "body"),
    [
        ("/v1/messages", {"to": "+1555", "text": "Your refund"}),
        ("/v1/messages", {"model": "template", "messages": [{"to": "+1555"}]}),
        ("/surveys/1/responses", {"input": "Great service"}),
        ("/surveys/1/responses", {"model": "XPS 13", "rating": 5}),
        ("/api/chat", CHAT | {"id": "chat-1"}),
        ("/api/generate", {"model": "flux", "prompt": "a cat"}),
        ("/tasks/1/completions", {"prompt": "done"}),
        ("/v1/moderations", {"input": "post-1", "action": "ban"}),
        ("/collections/1/embeddings", {"ids": [1], "input": [[0.1]]}),
        ("/model/17/invoke", {"prompt": "a"}),
        ("/model/17/invoke", CHAT),
        ("/v2/chat", CHAT | {"customer": 7}),
        ("/v1/interactions", {"agent": "Ada", "input": "Called back", "customer": 7}),
        ("DELETE /v1/interactions/7", None),
        ("/v1/conversations", {}),
        (f"/v1/conversations/conv_{ID[:32]}/items", {"items": []}),
        (f"DELETE /v1/responses/resp_{ID[:32]}", None),
        ("PUT /v1/chat/completions", CHAT),
        ("/v1/chat/completions", ["messages"]),
    ],
)
def test_a_shops_own_endpoints_stay_in_the_world_lane(target, body):
    sent = request(target, body)
    assert not registry.is_model(sent) and not registry.is_pure(sent)


def test_may_be_model_does_not_read_the_body(monkeypatch):
    monkeypatch.setattr(Request, "fields", property(lambda _: pytest.fail("parsed")))
    assert registry.may_be_model(request("/v1/messages", CHAT))
    assert not registry.may_be_model(request("/orders", CHAT))
    assert not registry.is_model(request("/orders", CHAT))


def test_an_embedding_at_an_unknown_path_is_not_taken_for_a_turn():
    assert registry.guess_provider(request("/llm", {"model": "m", "input": "a"})) is None
    assert registry.guess_provider(request("GET /llm", CHAT)) is None
    assert registry.guess_provider(request("/llm", CHAT | {"options": {}})).name == "ollama"
