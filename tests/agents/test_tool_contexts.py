"""Real frameworks read a decorated tool's signature, rename it, and pass it their context."""

import asyncio

import pytest

import replay
from tests.support.sdk_agents import async_openai_client
from tests.support.servers import call


async def openai_agents(url, decorate):
    agents = pytest.importorskip("agents")

    @agents.function_tool(name_override="refund")
    @decorate
    def pay_back(context: agents.RunContextWrapper, order: int) -> str:
        """Refund an order."""
        return "sent"

    async with async_openai_client(url) as client:
        model = agents.OpenAIChatCompletionsModel("scripted", client)
        agent = agents.Agent(name="clerk", model=model, tools=[pay_back])
        await agents.Runner.run(agent, "Go.", run_config=agents.RunConfig(tracing_disabled=True))


async def pydantic_ai(url, decorate):
    ai = pytest.importorskip("pydantic_ai")
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    @decorate
    def pay_back(context: ai.RunContext, order: int) -> str:
        """Refund an order."""
        return "sent"

    async with async_openai_client(url) as client:
        model = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client))
        await ai.Agent(model, tools=[ai.Tool(pay_back, name="refund")]).run("Go.")


async def langchain(url, decorate):
    chat = pytest.importorskip("langchain_openai")
    from langchain.agents import create_agent
    from langchain.tools import ToolRuntime, tool
    from langchain_core.runnables import RunnableConfig

    @tool("refund")
    @decorate
    def pay_back(order: int, runtime: ToolRuntime, config: RunnableConfig) -> str:
        """Refund an order."""
        return "sent"

    model = chat.ChatOpenAI(model="scripted", base_url=url, api_key="test")
    create_agent(model, [pay_back]).invoke({"messages": ["Go."]})


@pytest.mark.parametrize("decorate", [replay.tool, replay.frozen])
@pytest.mark.parametrize("agent", [openai_agents, pydantic_ai, langchain])
def test_the_call_is_there_once_without_the_context(agent, decorate, model):
    model.script = [call("refund", order="7"), "Done."]
    for mode in ("all", "none"):
        with replay.use("c.json", record=mode) as run:
            asyncio.run(agent(model.base_url, decorate))
        assert [(made.name, made.result) for made in run.trace.tool_calls] == [("refund", "sent")]

    offered = model.seen[0].json()["tools"][0]["function"]
    assert offered["description"] == "Refund an order."
    assert list(offered["parameters"]["properties"]) == ["order"]
    stored = [sent.request for sent in replay.load("c.json").interactions]
    assert [request.json() for request in stored if request.is_function_call] == [{"order": 7}]
