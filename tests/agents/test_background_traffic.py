"""Real libraries that trace, fetch tokens and download, each pointed at a loopback server."""

import asyncio
import base64
import os
from itertools import count
from pathlib import Path

import pytest

import replay
from replay._matching.classify import DUMMY_KEY
from tests.support import framework_agents, sdk_agents
from tests.support.agent_job import ANSWER, SCRIPT, Job
from tests.support.providers import GeminiServer, ResponsesServer
from tests.support.servers import Model, Reply, Server


@pytest.fixture
def collector():
    with Server(lambda _: {}) as running:
        yield running


@pytest.fixture
def openai_tracing(collector):
    """Gives the model's kind, the traced agent, and what sends the traces that are waiting."""
    agents = pytest.importorskip("agents")
    from agents.tracing.processors import BackendSpanExporter, BatchTraceProcessor

    exporter = BackendSpanExporter(api_key="test", endpoint=f"{collector.url}/v1/traces/ingest")
    processor = BatchTraceProcessor(exporter, schedule_delay=600)
    agents.set_trace_processors([processor])

    def agent(job):
        return asyncio.run(framework_agents.openai_agents(job, traced=True))

    yield ResponsesServer, agent, processor.force_flush
    agents.set_trace_processors([])
    processor.shutdown()


@pytest.fixture
def langsmith_tracing(collector):
    langsmith = pytest.importorskip("langsmith")
    pytest.importorskip("langgraph")
    clients = []

    def agent(job):
        clients.append(langsmith.Client(api_url=collector.url, api_key="test"))
        with langsmith.tracing_context(enabled=True, client=clients[-1]):
            return framework_agents.langgraph(job)

    yield Model, agent, lambda: clients[-1].flush()
    for client in clients:
        client.cleanup()


@pytest.mark.filterwarnings("ignore:.*started a child process")  # LangSmith runs git.
@pytest.mark.parametrize("tracing", ["openai_tracing", "langsmith_tracing"])
def test_traces_are_sent_only_by_a_run_that_is_all_live(tracing, request, collector, shop):
    provider, agent, flush = request.getfixturevalue(tracing)
    with provider(SCRIPT) as model:
        job = Job(model.base_url, shop.url)
        with replay.use("a.json", record="all"):
            agent(job)
            flush()
        assert "POST" in {seen.method for seen in collector.seen}
        assert len(replay.load("a.json").interactions) == 6
        collector.seen.clear()

        for mode in ("none", "model"):
            with replay.use("a.json", record=mode) as run:
                assert agent(job) == ANSWER
                flush()
            assert len(run.trace.requests) == 3

        with replay.use("a.json"):
            agent(job)
        flush()

    assert collector.seen == []


class Issuer(Server):
    def __init__(self):
        super().__init__()
        self._serials = count(1)

    def respond(self, seen):
        self.token = f"issued-token-number-{next(self._serials)}"
        return {"access_token": self.token, "token_type": "Bearer", "expires_in": 3600}


def user_credentials(token_uri):
    from google.oauth2.credentials import Credentials

    secrets = {"refresh_token": "refresh-" + "r" * 20, "client_secret": "secret-" + "s" * 20}
    return Credentials(None, client_id="test", token_uri=token_uri, **secrets)


def service_account(token_uri):
    from google.auth.crypt import Signer
    from google.oauth2.service_account import Credentials

    class Unrepeatable(Signer):
        key_id = "test"

        def sign(self, message):
            return os.urandom(32)

    return Credentials(Unrepeatable(), "clerk@shop.test", token_uri, scopes=["test"])


class Vertex:
    def __init__(self, issuer, model, credentials):
        self.issuer, self.model = issuer, model
        self.log_in = lambda: credentials(f"{issuer.url}/token")

    def ask(self, credentials, system="Be kind."):
        place = {"vertexai": True, "project": "shop", "location": "us-central1"}
        job = Job(self.model.base_url, "", system)
        assert sdk_agents.gemini(job, credentials=credentials, **place) == "Hello!"

    def assert_model_got_a_fresh_token(self):
        assert self.model.seen[-1].headers["authorization"] == f"Bearer {self.issuer.token}"


@pytest.fixture(params=[user_credentials, service_account])
def vertex(request):
    """Two cassettes recorded with one login, so that only `first.json` saw the exchange."""
    pytest.importorskip("google.genai")
    with Issuer() as issuer, GeminiServer() as model:
        vertex = Vertex(issuer, model, request.param)
        credentials = vertex.log_in()
        for path in ("first.json", "second.json"):
            with replay.use(path, record="all"):
                vertex.ask(credentials)
        assert len(issuer.seen) == 1
        assert issuer.token not in Path("first.json").read_text(encoding="utf-8")
        yield vertex


@pytest.mark.parametrize("order", [("first", "second"), ("second", "first")])
def test_a_replay_needs_no_real_token_whichever_test_comes_first(vertex, order):
    credentials = vertex.log_in()
    for name in order:
        with replay.use(f"{name}.json"):
            vertex.ask(credentials)

    assert credentials.token == DUMMY_KEY
    assert (len(vertex.issuer.seen), len(vertex.model.seen)) == (1, 2)


@pytest.mark.parametrize("name", ["first", "second"])
def test_a_model_that_may_go_live_gets_a_real_token_even_after_a_replay(vertex, name):
    credentials = vertex.log_in()
    with replay.use("first.json"):
        vertex.ask(credentials)

    with replay.use(f"{name}.json", record="changed"):
        vertex.ask(credentials, "Be brief.")

    assert (len(vertex.issuer.seen), len(vertex.model.seen)) == (2, 3)
    vertex.assert_model_got_a_fresh_token()


@pytest.mark.parametrize("name", ["first", "second"])
def test_a_new_token_alone_leaves_the_file_untouched(vertex, name):
    path = Path(f"{name}.json")
    saved = path.read_bytes()

    with replay.use(path, record="changed"):
        vertex.ask(vertex.log_in())

    assert len(vertex.model.seen) == 2
    assert path.read_bytes() == saved


def test_a_tokenizer_with_a_cold_cache_works_in_whichever_test_comes_first(
    server, model, monkeypatch
):
    load = pytest.importorskip("tiktoken.load")
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    server.respond = lambda _: Reply(base64.b64encode(b"refund") + b" 7\n")
    job = Job(model.base_url, "")

    def tokenize_and_ask():
        ranks = load.load_tiktoken_bpe(f"{server.url}/encodings/tiny_base.tiktoken")
        assert ranks == {b"refund": 7}
        sdk_agents.openai_chat(job)

    with replay.use("warm.json", record="all"):
        sdk_agents.openai_chat(job)
    with pytest.raises(replay.Mismatch, match="A tokenizer tried"), replay.use("warm.json"):
        tokenize_and_ask()
    with replay.use("cold.json", record="all"):
        tokenize_and_ask()
    with replay.use("warm.json"):
        tokenize_and_ask()
    with replay.use("cold.json"):
        sdk_agents.openai_chat(job)

    assert len(server.seen) == 1
    assert len(replay.load("cold.json").interactions) == 1
