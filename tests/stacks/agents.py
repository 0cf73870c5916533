"""The agent on each stack that needs an environment of its own. Each returns its final text."""

import json
from typing import Literal

import replay
from tests.support.agent_job import NAMES, QUESTION, SCHEMA

MODEL = "gpt-4o-mini"  # Several frameworks look up what a model can do by its name.
TOOLS = [{"type": "function", "function": {"name": n, "parameters": SCHEMA}} for n in NAMES]


def _loop(job, ask):
    """Run the tools that `ask(messages)` calls for, in the manner of chat completions."""
    messages = [{"role": "system", "content": job.system}, {"role": "user", "content": QUESTION}]
    while (message := ask(messages)).tool_calls:
        calls = message.tool_calls
        results = job.results([(c.function.name, json.loads(c.function.arguments)) for c in calls])
        messages.append(message)
        for call, result in zip(calls, results, strict=True):
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return message.content


def litellm_loop(job):
    import litellm

    options = {"api_base": job.model_url, "api_key": "test", "tools": TOOLS}
    return _loop(
        job, lambda sent: litellm.completion(f"openai/{MODEL}", sent, **options).choices[0].message
    )


def mistral_loop(job):
    from mistralai.client import Mistral

    with Mistral(api_key="test", server_url=job.model_url.removesuffix("/v1")) as client:
        complete = client.chat.complete
        return _loop(
            job, lambda sent: complete(model="m", messages=sent, tools=TOOLS).choices[0].message
        )


def cohere_loop(job):
    import cohere

    with cohere.ClientV2("test", base_url=job.model_url) as client:
        content = _loop(
            job, lambda sent: client.chat(model="m", messages=sent, tools=TOOLS).message
        )
    return content[0].text


def instructor_loop(job):
    """The model fills in a form, and the application calls the tool that the form names."""
    import instructor
    from openai import OpenAI
    from pydantic import BaseModel

    class Next(BaseModel):
        do: Literal["status", "refund", "answer"]
        text: str

    tools = {tool.__name__: replay.tool(tool) for tool in job.tools()}
    messages = [{"role": "system", "content": job.system}, {"role": "user", "content": QUESTION}]
    with OpenAI(base_url=job.model_url, api_key="test") as openai:
        create = instructor.from_openai(openai).chat.completions.create
        while (step := create(model=MODEL, messages=messages, response_model=Next)).do != "answer":
            messages.append({"role": "assistant", "content": step.model_dump_json()})
            result = tools[step.do](step.text)
            messages.append({"role": "user", "content": f"Observation: {result}"})
    return step.text


def _smolagents(job, kind, functions):
    import smolagents

    def as_tool(function):
        function.__doc__ += "\n\nArgs:\n    order_id: The order."
        return smolagents.tool(function)

    model = smolagents.OpenAIModel(MODEL, api_base=job.model_url, api_key="test")
    tools = list(map(as_tool, functions))
    agent = getattr(smolagents, kind)(tools, model, instructions=job.system, verbosity_level=-1)
    return agent.run(QUESTION)


def smolagents_tool_calling(job):
    return _smolagents(job, "ToolCallingAgent", job.tools())


def smolagents_code(job):
    return _smolagents(job, "CodeAgent", map(replay.tool, job.tools()))


def dspy_react(job, adapter="ChatAdapter"):
    import dspy

    model = dspy.LM(f"openai/{MODEL}", "chat", api_base=job.model_url, api_key="test", cache=False)
    agent = dspy.ReAct(dspy.Signature("question -> answer", job.system), tools=job.tools())
    with dspy.context(lm=model, adapter=getattr(dspy, adapter)()):
        return agent(question=QUESTION).answer


def dspy_react_json(job):
    return dspy_react(job, "JSONAdapter")


async def _llama_index(job, kind):
    from llama_index.core.agent import workflow
    from llama_index.core.workflow import Context
    from llama_index.llms.openai import OpenAI

    status, plain_refund = job.tools()

    @replay.tool
    def refund(ctx: Context, order_id: str) -> str:
        """Refund an order."""
        return plain_refund(order_id)

    model = OpenAI(MODEL, api_base=job.model_url, api_key="test")
    agent = getattr(workflow, kind)(tools=[status, refund], llm=model, system_prompt=job.system)
    return str(await agent.run(QUESTION))


def llama_index_functions(job):
    return _llama_index(job, "FunctionAgent")


def llama_index_react(job):
    return _llama_index(job, "ReActAgent")


def _langchain(job, create, prompt):
    from langchain_classic.agents import AgentExecutor
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    tools = list(map(tool, job.tools()))
    agent = create(ChatOpenAI(model=MODEL, base_url=job.model_url, api_key="test"), tools, prompt)
    return AgentExecutor(agent=agent, tools=tools).invoke({"input": QUESTION})["output"]


def langchain_react(job):
    from langchain_classic.agents import create_react_agent
    from langchain_classic.agents.mrkl.prompt import FORMAT_INSTRUCTIONS, PREFIX, SUFFIX
    from langchain_core.prompts import PromptTemplate

    text = "\n\n".join([job.system, PREFIX, "{tools}", FORMAT_INSTRUCTIONS, SUFFIX])
    return _langchain(job, create_react_agent, PromptTemplate.from_template(text))


def _langchain_json(job, create, *messages):
    from langchain_classic.agents.structured_chat.prompt import FORMAT_INSTRUCTIONS, PREFIX
    from langchain_core.prompts import ChatPromptTemplate

    instructions = FORMAT_INSTRUCTIONS.format(tool_names="{tool_names}")
    system = "\n\n".join([job.system, PREFIX, "{tools}", instructions])
    return _langchain(job, create, ChatPromptTemplate([("system", system), *messages]))


def langchain_structured_chat(job):
    from langchain_classic.agents import create_structured_chat_agent

    asked = ("human", "{input}\n\n{agent_scratchpad}\n(Answer in JSON.)")
    return _langchain_json(job, create_structured_chat_agent, asked)


def langchain_json_chat(job):
    from langchain_classic.agents import create_json_chat_agent
    from langchain_core.prompts import MessagesPlaceholder

    scratchpad = MessagesPlaceholder("agent_scratchpad")
    return _langchain_json(job, create_json_chat_agent, ("human", "{input}"), scratchpad)


def crewai_native(job, *, is_native=True):
    from crewai import LLM, Agent, Crew, Task
    from crewai.tools import tool

    model = LLM(model=f"openai/{MODEL}", base_url=job.model_url, api_key="test")
    if not is_native:
        object.__setattr__(model, "supports_function_calling", lambda: False)
    tools = list(map(tool, job.tools()))
    clerk = Agent(role="Clerk", goal="Help.", backstory=job.system, llm=model, tools=tools)
    task = Task(description=QUESTION, expected_output="A sentence.", agent=clerk)
    return Crew(agents=[clerk], tasks=[task], tracing=False).kickoff().raw


def crewai_react(job):
    return crewai_native(job, is_native=False)


async def google_adk(job):
    from google.adk import Agent
    from google.adk.models import Gemini
    from google.adk.runners import InMemoryRunner

    status, plain_refund = job.tools()

    @replay.tool
    def refund(order_id: str, tool_context) -> str:
        """Refund an order."""
        return plain_refund(order_id)

    model = Gemini(model="gemini-2.5-flash", base_url=job.model_url)
    agent = Agent(name="clerk", model=model, instruction=job.system, tools=[status, refund])
    async with InMemoryRunner(agent) as runner:
        events = await runner.run_debug(QUESTION, quiet=True)
    return events[-1].content.parts[0].text


async def autogen(job):
    from autogen_agentchat.agents import AssistantAgent
    from autogen_core import CancellationToken
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    status, plain_refund = job.tools()

    @replay.tool
    def refund(order_id: str, cancellation_token: CancellationToken) -> str:
        """Refund an order."""
        return plain_refund(order_id)

    model = OpenAIChatCompletionClient(model=MODEL, base_url=job.model_url, api_key="test")
    agent = AssistantAgent(
        "clerk", model, tools=[status, refund], system_message=job.system, max_tool_iterations=5
    )
    result = await agent.run(task=QUESTION)
    await model.close()
    return result.messages[-1].content


def strands_agent(job):
    from strands import Agent, ToolContext, tool
    from strands.models.openai import OpenAIModel

    status, plain_refund = job.tools()

    @tool(name="refund", context=True)
    @replay.tool
    def pay_back(order_id: str, tool_context: ToolContext) -> str:
        """Refund an order."""
        return plain_refund(order_id)

    model = OpenAIModel(client_args={"base_url": job.model_url, "api_key": "test"}, model_id=MODEL)
    tools = [tool(status), pay_back]
    agent = Agent(model, tools=tools, system_prompt=job.system, callback_handler=None)
    return str(agent(QUESTION)).strip()
