"""One agent on every SDK and framework, through the life of a cassette."""

import asyncio
import inspect
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

import replay
from tests.support import framework_agents, sdk_agents
from tests.support.agent_job import ANSWER, SCRIPT, Job
from tests.support.mcp_shop import McpShop
from tests.support.providers import AnthropicServer, ConverseServer, GeminiServer, ResponsesServer
from tests.support.servers import Model, Shop, call

pytestmark = pytest.mark.filterwarnings("ignore:Inheritance class AiohttpClientSession")


@dataclass(frozen=True)
class Agent:
    function: object
    model: type
    needs: str
    world: type = Shop
    stream: bool = False

    def __str__(self):
        return self.function.__name__ + "-streamed" * self.stream

    def import_packages(self):
        for package in self.needs.split():
            pytest.importorskip(package)

    def __call__(self, job):
        answer = self.function(replace(job, stream=self.stream))
        return asyncio.run(answer) if inspect.iscoroutine(answer) else answer


OVER_HTTP = [
    Agent(sdk_agents.openai_chat, Model, "openai"),
    Agent(sdk_agents.openai_responses, ResponsesServer, "openai"),
    Agent(sdk_agents.anthropic_messages, AnthropicServer, "anthropic"),
    Agent(sdk_agents.gemini, GeminiServer, "google.genai"),
    Agent(sdk_agents.gemini_async, GeminiServer, "google.genai aiohttp"),
    Agent(sdk_agents.bedrock_converse, ConverseServer, "boto3"),
    Agent(framework_agents.openai_agents, ResponsesServer, "agents"),
    Agent(framework_agents.pydantic_ai_openai, Model, "pydantic_ai"),
    Agent(framework_agents.pydantic_ai_anthropic, AnthropicServer, "pydantic_ai anthropic"),
    Agent(framework_agents.pydantic_ai_gemini, GeminiServer, "pydantic_ai google.genai"),
    Agent(framework_agents.langgraph, Model, "langgraph langchain_openai"),
    Agent(framework_agents.langgraph_async, Model, "langgraph langchain_openai"),
]
OVER_MCP = [
    Agent(framework_agents.mcp_client, Model, "mcp", McpShop),
    Agent(framework_agents.mcp_client_with_session, Model, "mcp", McpShop),
    Agent(framework_agents.openai_agents_mcp, ResponsesServer, "agents mcp", McpShop),
    Agent(framework_agents.pydantic_ai_mcp, Model, "pydantic_ai fastmcp", McpShop),
]
AGENTS = [*OVER_HTTP, *(replace(agent, stream=True) for agent in OVER_HTTP), *OVER_MCP]


@dataclass(frozen=True)
class Recording:
    agent: Agent
    job: Job  # Its servers have stopped.
    path: Path
    trace: replay.Trace


@pytest.fixture(scope="module", params=AGENTS, ids=str)
def recording(request, tmp_path_factory):
    agent, path = request.param, tmp_path_factory.mktemp("recording") / "agent.json"
    agent.import_packages()
    with agent.model(SCRIPT) as model, agent.world() as world:
        job = Job(model.base_url, world.url)
        with replay.use(path, record="all") as run:
            assert agent(job) == ANSWER
    assert world.refunded == {"1"}
    return Recording(agent, job, path, run.trace)


def assert_did_the_job(trace):
    calls = [("status", {"order_id": "1"}), ("status", {"order_id": "2"})]
    trace.assert_calls([*calls, ("refund", {"order_id": "1"})])
    assert [made.step for made in trace.tool_calls] == [1, 1, 2]
    results = ["order 1 is paid", "order 2 is paid", "order 1 is refunded"]
    for made, result in zip(trace.tool_calls, results, strict=True):
        assert result in made.result  # Some formats wrap it in an object.
    trace.assert_order("status", "refund", informed=True)
    trace.assert_grounded("has been refunded", by="refund", result="is refunded")
    assert trace.final_text == ANSWER
    assert (trace.usage.input_tokens, trace.usage.output_tokens) == (30, 15)


def test_it_replays_with_the_servers_stopped(recording):
    with replay.use(recording.path) as run:
        assert recording.agent(recording.job) == ANSWER

    assert_did_the_job(run.trace)
    assert run.trace.tool_calls == recording.trace.tool_calls
    assert run.trace.tool_calls == replay.load(recording.path).trace.tool_calls


def test_a_changed_prompt_is_a_miss_that_names_it(recording):
    with pytest.raises(replay.Mismatch) as miss, replay.use(recording.path):
        recording.agent(replace(recording.job, system="Be brief."))

    difference = "  system prompt\n  - Be kind.\n  + Be brief."
    assert f"model request 1 changed.\n\n{difference}\n\nIf the change" in str(miss.value)


def test_a_changed_prompt_is_recorded_once_with_the_world_frozen(recording):
    agent, path = recording.agent, Path(shutil.copy(recording.path, "."))
    with agent.model(SCRIPT) as model, agent.world() as world:
        job = Job(model.base_url, world.url, system="Be brief.")
        with replay.use(path, record="changed") as run:
            assert agent(job) == ANSWER
        assert_did_the_job(run.trace)
        assert len(model.seen) == 3
        saved = path.read_bytes()
        assert b"Be brief." in saved

        with replay.use(path, record="changed"):
            assert agent(job) == ANSWER

    assert len(model.seen) == 3
    assert world.seen == []
    assert path.read_bytes() == saved


FRAMEWORKS = [a for a in OVER_HTTP if a.function.__module__ == framework_agents.__name__]


@pytest.mark.parametrize("agent", [*FRAMEWORKS, *OVER_MCP], ids=str)
def test_a_miss_in_a_tool_fails_the_run_whatever_the_framework_makes_of_it(agent):
    agent.import_packages()
    with agent.model([call("status", order_id="1"), ANSWER]) as model, agent.world() as world:
        job = Job(model.base_url, world.url)
        with replay.use("agent.json", record="all"):
            agent(job)
        model.script = [call("refund", order_id="1"), ANSWER]

        with (
            pytest.raises(replay.Mismatch, match=r"cannot answer POST .* the world is frozen"),
            replay.use("agent.json", record="model"),
            suppress(BaseException),
        ):
            agent(job)

    assert world.refunded == set()
    assert replay.load("agent.json").revision == 1
