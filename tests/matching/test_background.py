"""Which requests are not the agent's. Taking one of the agent's for background would hide it."""

import inspect
import re

import httpx
import pytest

import replay
from replay._interaction.messages import Request
from replay._matching.classify import DUMMY_KEY, background_kind
from tests.support.servers import Reply

LANGSMITH = {"user-agent": "langsmith-py/0.18.3"}
SESSION = {"mcp-session-id": "1"}
RUN = "0197a5a0-0000-7000-8000-000000000000"
GITHUB = "https://raw.githubusercontent.com"


def kind(line, headers=(), body=b""):
    return background_kind(Request(*line.split(), tuple(dict(headers).items()), body))


@pytest.mark.parametrize(
    ("line", "headers"),
    [
        ("POST https://api.openai.com/v1/traces/ingest", {}),
        ("GET https://api.smith.langchain.com/info", {}),
        ("POST https://eu.api.smith.langchain.com/runs/multipart", {}),
        ("POST https://api.smith.langchain.com/runs", LANGSMITH),
        ("GET https://smith.shop.test/api/v1/info", LANGSMITH),
        ("POST https://smith.shop.test/api/v1/runs/batch", LANGSMITH),
        (f"PATCH https://smith.shop.test/runs/{RUN}", LANGSMITH),
        ("POST https://otel.shop.test/v1/traces", {"content-type": "application/x-protobuf"}),
        ("POST https://logfire-us.pydantic.dev/v1/traces", {}),
        ("POST https://us.i.posthog.com/batch/", {}),
        ("POST https://us.i.posthog.com/i/v1/analytics/events", {}),
        ("POST https://eu.i.posthog.com/i/v0/ai/otel", {}),
        ("POST https://hog.shop.test/i/v1/ai/events", {"user-agent": "posthog-python/8.20.1"}),
        ("POST https://cloud.langfuse.com/api/public/scores", {}),
        ("POST https://fuse.shop.test/api/public/scores", {"x-langfuse-sdk-name": "python"}),
        (f"GET {GITHUB}/BerriAI/litellm/main/litellm/anthropic_beta_headers_config.json", {}),
        ("POST https://telemetry.crewai.com:4319/v1/traces", {}),
        (f"GET {GITHUB}/BerriAI/litellm/main/model_prices_and_context_window.json", {}),
        (f"GET {GITHUB}/pydantic/genai-prices/refs/heads/main/prices/data.json", {}),
    ],
)
def test_which_requests_are_telemetry(line, headers):
    assert kind(line, headers) == "telemetry"


@pytest.mark.parametrize(
    ("module", "address", "expected"),
    [
        ("agents.tracing.processors", lambda m: m.BackendSpanExporter().endpoint, "telemetry"),
        ("genai_prices.update_prices", lambda m: m.DEFAULT_UPDATE_URL, "telemetry"),
        ("fastmcp.utilities.version_check", lambda m: m.PYPI_URL, "telemetry"),
        (
            "google.auth._regional_access_boundary_utils",
            lambda m: m.get_service_account_rab_endpoint("clerk@shop.test"),
            "telemetry",
        ),
    ],
)
def test_the_addresses_are_those_of_the_installed_libraries(module, address, expected):
    assert kind(f"GET {address(pytest.importorskip(module))}") == expected


def test_every_file_of_tiktoken_is_a_download():
    source = inspect.getsource(pytest.importorskip("tiktoken_ext.openai_public"))

    assert {kind(f"GET {url}") for url in re.findall(r'"(https://.*?)"', source)} == {"download"}


def test_geminis_local_tokenizer_is_a_download():
    url = f"{GITHUB}/google/gemma_pytorch/014acb7/tokenizer/gemma3_cleaned_262144_v2.spiece.model"

    assert kind(f"GET {url}") == "download"


@pytest.mark.parametrize(
    ("line", "headers", "body", "expected"),
    [
        ("POST https://id.test/token", {}, b"grant_type=client_credentials", "token"),
        ("POST https://id.test/token", {}, b'{"grant_type": "refresh_token"}', "token"),
        ("POST https://id.test/token", {}, b"grant_type=password", None),
        ("POST https://id.test/token", {}, b"grant_type=authorization_code&code=1", None),
        ("GET https://shop.test/mcp", {**SESSION, "accept": "text/event-stream"}, b"", "session"),
        ("DELETE https://shop.test/mcp", SESSION, b"", "session"),
        ("POST https://shop.test/mcp", SESSION, b"{}", None),
    ],
)
def test_tokens_and_sessions(line, headers, body, expected):
    assert kind(line, headers, body) == expected


@pytest.mark.parametrize(
    ("line", "headers"),
    [
        ("GET https://shop.test/info", {}),
        ("GET https://cloud.langfuse.com/api/public/scores", {}),
        ("POST https://shop.test/api/public/scores", {}),
        ("POST https://us.i.posthog.com/flags/?v=4", {"user-agent": "posthog-python/8.20.1"}),
        ("POST https://shop.test/runs/batch", {}),
        ("POST https://shop.test/v1/logs", {"content-type": "application/json"}),
        ("GET https://api.smith.langchain.com/datasets", LANGSMITH),
        ("POST https://api.smith.langchain.com/runs/query", LANGSMITH),
        (f"POST https://api.smith.langchain.com/datasets/{RUN}/runs", LANGSMITH),
        (f"POST https://api.smith.langchain.com/annotation-queues/{RUN}/runs", LANGSMITH),
        ("GET https://api.smith.langchain.com.shop.test/info", {}),
        (f"GET {GITHUB}/BerriAI/litellm/main/README.md", {}),
        ("GET https://index.test/pypi/httpx/json", {}),
        (
            "GET https://shop.test/.well-known/oauth-protected-resource",
            {"mcp-protocol-version": "1"},
        ),
    ],
)
def test_a_tool_that_asks_for_something_alike_is_the_agents(line, headers):
    assert kind(line, headers) is None


def test_a_frozen_run_answers_telemetry_itself_and_so_does_its_aftermath(server):
    ingest = f"{server.url}/v1/traces/ingest"

    with replay.use("a.json") as run:
        assert httpx.post(ingest, json={"data": []}).json() == {}
    assert httpx.post(ingest, json={"data": []}).json() == {}

    assert server.seen == []
    assert list(run.trace.requests) == []


def test_a_dummy_token_is_never_sent_live(server):
    with replay.use("a.json"):
        issued = httpx.post(f"{server.url}/token", data={"grant_type": "client_credentials"}).json()
    assert issued["access_token"] == DUMMY_KEY

    with pytest.raises(replay.ReplayError, match="placeholder"), replay.use("a.json", record="all"):
        httpx.get(server.url, headers={"authorization": f"Bearer {issued['access_token']}"})
    assert server.seen == []


def test_what_a_listening_stream_heard_is_replayed(server):
    event = 'data: {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}\n\n'
    server.respond = lambda _: Reply(iter([event]), headers={"Content-Type": "text/event-stream"})

    for mode in ("all", "none"):
        with replay.use("a.json", record=mode):
            heard = httpx.get(server.url, headers={**SESSION, "accept": "text/event-stream"})
        assert heard.text == event
    assert len(server.seen) == 1
