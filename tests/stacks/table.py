"""Each stack: its agent, what the scripted model says to it, and its group in `scripts/stacks`."""

import asyncio
import inspect
import json
from dataclasses import dataclass

from tests.stacks import agents
from tests.support import framework_agents
from tests.support.agent_job import ANSWER, SCRIPT
from tests.support.providers import CohereServer, GeminiServer, ResponsesServer
from tests.support.servers import Model, call

CALLS = [("status", "1"), ("status", "2"), ("refund", "1")]

# Each library's switch for its telemetry, its price list or its prompt to sign up.
QUIET = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "GOOGLE_API_KEY": "test",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}


@dataclass(frozen=True)
class Stack:
    """An agent on one framework, with the model that leads it through the job."""

    group: str
    package: str
    agent: object
    script: tuple = SCRIPT
    server: type = Model
    output_tools: tuple = ()

    def __str__(self):
        return self.agent.__name__

    def model(self):
        # Agents in text may hold their whole history in one message, so turns cannot be counted.
        turns = iter(self.script)
        return self.server(lambda request: next(turns))

    def run(self, job):
        answer = self.agent(job)
        return asyncio.run(answer) if inspect.iscoroutine(answer) else answer


def order(number):
    return {"order_id": number}


def react(written, answer):
    actions = (f"Thought: Next.\nAction: {name}\nAction Input: {written(n)}" for name, n in CALLS)
    return (*actions, f"Thought: Done.\n{answer}: {ANSWER}")


def json_actions():
    actions = [*((name, order(number)) for name, number in CALLS), ("Final Answer", ANSWER)]
    blobs = (json.dumps({"action": name, "action_input": args}) for name, args in actions)
    return tuple(f"Action:\n```json\n{blob}\n```" for blob in blobs)


def chat_fields(**fields):
    texts = {name: v if isinstance(v, str) else json.dumps(v) for name, v in fields.items()}
    return "\n\n".join(f"[[ ## {n} ## ]]\n{v}" for n, v in (texts | {"completed": ""}).items())


def json_fields(**fields):
    return json.dumps(fields)


def dspy_calls():
    turns = [*SCRIPT[:-1], call("submit", answer=ANSWER)]
    lists = ([{"name": name, "args": args} for name, args in turn] for turn in turns)
    return tuple(chat_fields(next_thought="Next.", tool_calls={"tool_calls": c}) for c in lists)


def dspy_trajectory(fields):
    actions = [*((name, order(number)) for name, number in CALLS), ("finish", {})]
    turns = (fields(next_thought="Next.", next_tool_name=n, next_tool_args=a) for n, a in actions)
    return (*turns, fields(reasoning="Done.", answer=ANSWER))


def ending_with(tool):
    return {"script": (*SCRIPT[:-1], call(tool, answer=ANSWER)), "output_tools": (tool,)}


REACT_JSON = lambda number: json.dumps(order(number))  # noqa: E731
CODE = (
    'Thought: Look.\n<code>\nfor n in "12":\n    print(status(n))\n</code>',
    'Thought: Refund.\n<code>\nprint(refund(order_id="1"))\n</code>',
    f"Thought: Done.\n<code>\nfinal_answer({ANSWER!r})\n</code>",
)
FORMS = tuple(call("Next", do=do, text=text) for do, text in [*CALLS, ("answer", ANSWER)])

STACKS = [
    Stack("agents", "agents", framework_agents.openai_agents, server=ResponsesServer),
    Stack("agents", "pydantic_ai", framework_agents.pydantic_ai_openai),
    Stack("agents", "langgraph", framework_agents.langgraph),
    Stack("litellm", "litellm", agents.litellm_loop),
    Stack("litellm", "smolagents", agents.smolagents_tool_calling, **ending_with("final_answer")),
    Stack("litellm", "smolagents", agents.smolagents_code, CODE),
    Stack("litellm", "dspy", agents.dspy_react, dspy_calls()),
    Stack("litellm", "dspy", agents.dspy_react_json, **ending_with("submit")),
    Stack("old-dspy", "dspy", agents.dspy_react, dspy_trajectory(chat_fields)),
    Stack("old-dspy", "dspy", agents.dspy_react_json, dspy_trajectory(json_fields)),
    Stack("llama", "llama_index.core", agents.llama_index_functions),
    Stack("llama", "llama_index.core", agents.llama_index_react, react(REACT_JSON, "Answer")),
    Stack("llama", "langchain_classic", agents.langchain_react, react(str, "Final Answer")),
    Stack("llama", "langchain_classic", agents.langchain_structured_chat, json_actions()),
    Stack("llama", "langchain_classic", agents.langchain_json_chat, json_actions()),
    Stack("crewai", "crewai", agents.crewai_native),
    Stack("crewai", "crewai", agents.crewai_react, react(REACT_JSON, "Final Answer")),
    Stack("adk", "google.adk", agents.google_adk, server=GeminiServer),
    Stack("autogen", "autogen_agentchat", agents.autogen),
    Stack("autogen", "strands", agents.strands_agent),
    Stack("sdks", "instructor", agents.instructor_loop, FORMS, output_tools=("Next",)),
    Stack("sdks", "mistralai", agents.mistral_loop),
    Stack("sdks", "cohere", agents.cohere_loop, server=CohereServer),
]
