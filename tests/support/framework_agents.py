"""The agent on each framework. Each returns its final text."""

import asyncio
import json

import httpx2

from tests.support.agent_job import NO_CERTIFICATES, QUESTION
from tests.support.mcp_shop import connect
from tests.support.sdk_agents import async_openai_client, gemini_client


async def openai_agents(job, *, mcp_servers=(), traced=False):
    from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool

    class AsAtOpenAI(OpenAIResponsesModel):
        def _supports_default_prompt_cache_key(self):
            return True  # Otherwise it is sent to OpenAI's own host only.

    async with async_openai_client(job.model_url) as client:
        agent = Agent(
            name="clerk",
            instructions=job.system,
            model=AsAtOpenAI("scripted", client),
            tools=[] if mcp_servers else [function_tool(tool) for tool in job.tools()],
            mcp_servers=list(mcp_servers),
        )
        config = RunConfig(tracing_disabled=not traced)
        if not job.stream:
            return (await Runner.run(agent, QUESTION, run_config=config)).final_output
        result = Runner.run_streamed(agent, QUESTION, run_config=config)
        async for _ in result.stream_events():
            pass
        return result.final_output


async def openai_agents_mcp(job):
    from agents.mcp import MCPServerStreamableHttp

    async with MCPServerStreamableHttp({"url": job.world_url}, name="shop") as server:
        return await openai_agents(job, mcp_servers=[server])


async def _pydantic_ai(job, model, **tools):
    from pydantic_ai import Agent

    async def listen(_, events):
        async for _ in events:
            pass

    agent = Agent(model, instructions=job.system, **(tools or {"tools": job.tools()}))
    return (await agent.run(QUESTION, event_stream_handler=listen if job.stream else None)).output


async def pydantic_ai_openai(job, **tools):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async with async_openai_client(job.model_url) as client:
        model = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client))
        return await _pydantic_ai(job, model, **tools)


async def pydantic_ai_anthropic(job):
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    http = httpx2.AsyncClient(verify=NO_CERTIFICATES)
    async with AsyncAnthropic(base_url=job.model_url, api_key="test", http_client=http) as client:
        model = AnthropicModel("scripted", provider=AnthropicProvider(anthropic_client=client))
        return await _pydantic_ai(job, model)


async def pydantic_ai_gemini(job):
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    client = gemini_client(job.model_url)
    async with client.aio:
        model = GoogleModel("scripted", provider=GoogleProvider(client=client))
        return await _pydantic_ai(job, model)


async def pydantic_ai_mcp(job):
    from pydantic_ai.mcp import MCPToolset

    return await pydantic_ai_openai(job, toolsets=[MCPToolset(job.world_url)])


def _graph(job, tools, **clients):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model = ChatOpenAI(
        model="scripted", base_url=job.model_url, api_key="test", streaming=job.stream, **clients
    ).bind_tools(tools)
    graph = StateGraph(MessagesState)
    prompt = lambda state: [("system", job.system), *state["messages"]]  # noqa: E731
    graph.add_node("model", prompt | model | (lambda message: {"messages": [message]}))
    graph.add_node("tools", ToolNode(tools, handle_tool_errors=True))
    graph.add_edge(START, "model").add_edge("tools", "model")
    return graph.add_conditional_edges("model", tools_condition).compile()


def _clients():
    return {
        "http_client": httpx2.Client(verify=NO_CERTIFICATES),
        "http_async_client": httpx2.AsyncClient(verify=NO_CERTIFICATES),
    }


def langgraph(job, config=None):
    clients = _clients()
    with clients["http_client"]:
        state = _graph(job, job.tools(), **clients).invoke({"messages": [QUESTION]}, config)
    return state["messages"][-1].content


async def langgraph_async(job):
    clients = _clients()
    async with clients["http_async_client"]:
        state = await _graph(job, job.async_tools(), **clients).ainvoke({"messages": [QUESTION]})
    return state["messages"][-1].content


async def mcp_client(job, *, mode="auto"):
    """No framework: a loop on the openai SDK that offers the tools of an MCP server."""
    messages = [{"role": "system", "content": job.system}, {"role": "user", "content": QUESTION}]
    async with connect(job.world_url, mode) as shop, async_openai_client(job.model_url) as client:

        async def answer(call):
            result = await shop.call_tool(call.function.name, json.loads(call.function.arguments))
            return {"role": "tool", "tool_call_id": call.id, "content": result.content[0].text}

        tools = [
            {"type": "function", "function": {"name": tool.name, "parameters": tool.input_schema}}
            for tool in (await shop.list_tools()).tools
        ]
        while True:
            completion = await client.chat.completions.create(
                model="scripted", messages=messages, tools=tools
            )
            if not (message := completion.choices[0].message).tool_calls:
                return message.content
            messages += [message, *await asyncio.gather(*map(answer, message.tool_calls))]


async def mcp_client_with_session(job):
    return await mcp_client(job, mode="legacy")
