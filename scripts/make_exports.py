"""Make the exports in tests/imports/exports, with the real instrumentation packages.

Each is one run of an agent from tests/support, against a scripted model and shop on loopback.
Run it from the project's root, in an environment that has the packages which the README.md there
lists:

    python -m scripts.make_exports NAME...

Each export is made by a process of its own, since an instrumentation patches its process.
"""

import base64
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from tests.support import sdk_agents
from tests.support.agent_job import QUESTION, SCRIPT, Job
from tests.support.providers import AnthropicServer, GeminiServer, ResponsesServer
from tests.support.servers import Model, Server, Shop

FOLDER = Path("tests/imports/exports")
SESSION = "ticket-7"
CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
CHAT = (Model, sdk_agents.openai_chat)
RESPONSES = (ResponsesServer, sdk_agents.openai_responses)
ANTHROPIC = (AnthropicServer, sdk_agents.anthropic_messages)
GEMINI = (GeminiServer, sdk_agents.gemini)


def run_agent(server, agent):
    with server(SCRIPT) as model, Shop() as shop:
        agent(Job(model.base_url, shop.url))


def with_hex_ids(value):
    """OTLP's JSON differs from protobuf's own in that its ids are hexadecimal."""
    if isinstance(value, list):
        return list(map(with_hex_ids, value))
    if not isinstance(value, dict):
        return value
    ids = value.keys() & {"traceId", "spanId", "parentSpanId"}
    rest = {key: with_hex_ids(item) for key, item in value.items()}
    return rest | {key: base64.b64decode(value[key]).hex() for key in ids}


def through_opentelemetry(instrument, server, agent):
    """Return one line for each span and one for the logs, as a collector's file exporter does."""
    from google.protobuf.json_format import MessageToDict
    from opentelemetry import _logs, trace
    from opentelemetry.exporter.otlp.proto.common._log_encoder import encode_logs
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk._logs import LoggerProvider
    from opentelemetry.sdk._logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    spans = InMemorySpanExporter()
    tracers = TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    trace.set_tracer_provider(tracers)
    logs = InMemoryLogRecordExporter()
    loggers = LoggerProvider()
    loggers.add_log_record_processor(SimpleLogRecordProcessor(logs))
    _logs.set_logger_provider(loggers)
    instrument()
    with trace.get_tracer("app").start_as_current_span("reply", attributes={"session.id": SESSION}):
        run_agent(server, agent)
    messages = [encode_spans([span]) for span in spans.get_finished_spans()]
    if logs.get_finished_logs():
        messages.append(encode_logs(logs.get_finished_logs()))
    return [with_hex_ids(MessageToDict(each, use_integers_for_enums=True)) for each in messages]


def instrumented(stack, *instrumentors, **environment):
    def instrument():
        from pkgutil import resolve_name

        os.environ.update(environment)
        for name in instrumentors:
            resolve_name(name)().instrument()

    return lambda: through_opentelemetry(instrument, *stack)


def pydantic_ai_agent(job):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    Agent.instrument_all()
    provider = OpenAIProvider(base_url=job.model_url, api_key="test")
    model = OpenAIChatModel("scripted", provider=provider)
    Agent(model, instructions=job.system, tools=job.tools()).run_sync(QUESTION)


def langchain_agent(job):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="scripted", base_url=job.model_url, api_key="test")
    agent = create_agent(model, job.tools(), system_prompt=job.system)
    agent.invoke({"messages": [("user", QUESTION)]}, {"metadata": {"thread_id": SESSION}})


def wrap_openai_client(wrap):
    plain = sdk_agents.openai_client
    sdk_agents.openai_client = lambda url: wrap(plain(url))


def through_langfuse(server, agent):
    """Langfuse's SDK sends OTLP. Only its server makes an export of that."""

    def instrument():
        os.environ.update(
            LANGFUSE_BASE_URL=sink.url, LANGFUSE_PUBLIC_KEY="test", LANGFUSE_SECRET_KEY="test"
        )
        import langfuse.openai  # noqa: F401

    with Server(lambda seen: b"") as sink:
        lines = through_opentelemetry(instrument, server, agent)
        sys.modules["langfuse"].get_client().shutdown()
    return lines


def through_langsmith(server, agent):
    """Return the runs that the SDK sends, each with its later updates."""
    import langsmith
    from langchain_core.tracers.langchain import wait_for_all_tracers
    from langsmith.wrappers import wrap_openai

    wrap_openai_client(wrap_openai)
    with Server(lambda seen: {}) as sink:
        client = langsmith.Client(sink.url, api_key="test", auto_batch_tracing=False, info={})
        with (
            langsmith.tracing_context(client=client, enabled=True),
            langsmith.trace("reply", client=client, metadata={"session_id": SESSION}),
        ):
            run_agent(server, agent)
        wait_for_all_tracers()
    runs = {}
    for sent in (seen.json() for seen in sink.seen if "/runs" in seen.path):
        known = {key: value for key, value in sent.items() if value is not None}
        runs.setdefault(sent["id"], {}).update(known)
    for run in runs.values():
        run.get("extra", {}).pop("runtime", None)  # It describes the machine.
        run.get("extra", {}).get("metadata", {}).pop("revision_id", None)
    return list(runs.values())


OTEL = "opentelemetry.instrumentation.openai_v2:OpenAIInstrumentor"
LLMETRY = "opentelemetry.instrumentation.openai:OpenAIInstrumentor"
INFERENCE = "openinference.instrumentation.openai:OpenAIInstrumentor"
LATEST = {"OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental", CONTENT: "span_only"}
EXPORTS = {
    "otel-no-content": instrumented(CHAT, OTEL),
    "otel": instrumented(CHAT, OTEL, **LATEST),
    "otel-logs": instrumented(CHAT, OTEL, **{CONTENT: "true"}),
    "openllmetry": instrumented(CHAT, LLMETRY),
    "openllmetry-indexed": instrumented(CHAT, LLMETRY),
    "openllmetry-responses": instrumented(RESPONSES, LLMETRY),
    "openllmetry-anthropic": instrumented(
        ANTHROPIC, "opentelemetry.instrumentation.anthropic:AnthropicInstrumentor"
    ),
    "openinference": instrumented(CHAT, INFERENCE),
    "openinference-responses": instrumented(RESPONSES, INFERENCE),
    "openinference-anthropic": instrumented(
        ANTHROPIC, "openinference.instrumentation.anthropic:AnthropicInstrumentor"
    ),
    "openinference-gemini": instrumented(
        GEMINI, "openinference.instrumentation.google_genai:GoogleGenAIInstrumentor"
    ),
    "openinference-langchain": instrumented(
        (Model, langchain_agent), "openinference.instrumentation.langchain:LangChainInstrumentor"
    ),
    "pydantic-ai": instrumented((Model, pydantic_ai_agent)),
    "twice": instrumented((Model, pydantic_ai_agent), INFERENCE),
    "langfuse-sdk": lambda: through_langfuse(*CHAT),
    "langsmith": lambda: through_langsmith(*CHAT),
    "langsmith-langchain": lambda: through_langsmith(Model, langchain_agent),
}


def main(names):
    if len(names) != 1:
        for name in names:
            subprocess.run([sys.executable, "-m", "scripts.make_exports", name], check=True)
        return
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in EXPORTS[names[0]]())
    for private in (os.getcwd(), sys.prefix, f'"{socket.gethostname()}"'):
        if private in text:
            sys.exit(f"{names[0]} holds {private}, so it was not written.")
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / f"{names[0]}.jsonl").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
