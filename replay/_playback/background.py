"""Traffic that is not the agent's: libraries send it when they see fit, so no case depends on it.

telemetry   traces, usage statistics, checks for new versions and prices. Never stored; answered
            here unless the whole run is live.
download    a tokenizer's data, fetched once for a machine. Kept apart from the cassettes.
token       an OAuth exchange, which a library skips while it has a token. Stored, and optional.
session     an MCP session's listening stream and its closing. Stored, and optional.
"""

import json
import re
from functools import lru_cache
from typing import Literal

from replay._interaction import Request, Response, forms, urls

Kind = Literal["telemetry", "download", "token", "session"]

# Stands in for a key or a token that a replay does not need. It is never sent to a live server.
PLACEHOLDER = "replay-placeholder-not-a-key"

# Matched against host and path.
_VENDOR_TELEMETRY = re.compile(
    r"""
    api\.openai\.com/v1/traces/ingest
    | (\w+\.)*api\.smith\.langchain\.com/(api/v1/)?(info|runs/(batch|multipart)|otel/.*)
    | logfire-(api|us|eu)\.pydantic\.dev/v1/(info|traces|metrics|logs)
    | (\w+\.)?cloud\.langfuse\.com/api/public/(ingestion|otel/.*)
    | ([\w-]+\.)*(i|app)\.posthog\.com/(batch|capture|e|i/v0/e)/?
    | ([\w-]+\.)*ingest\.(\w+\.)?sentry\.io/.*
    | telemetry\.crewai\.com/.*
    | raw\.githubusercontent\.com/(BerriAI/litellm|pydantic/genai-prices)/.*
    | pypi\.org/pypi/(crewai|fastmcp|pydantic-ai(-slim)?)/json
    """,
    re.VERBOSE,
)
_OTLP = re.compile(r"/v1/(traces|metrics|logs)$")
_DOWNLOAD = re.compile(r"/encodings/\w+\.tiktoken$|^/gpt-2/encodings/main/[\w.]+$")
_GRANT = re.compile(
    r"client_credentials|refresh_token|urn:ietf:params:oauth:grant-type:(jwt-bearer|token-exchange)"
)


def kind_of(request: Request) -> Kind | None:
    if kind := _kind_by_url(request.url.partition("?")[0]):
        return kind
    if request.method == "POST":
        if _is_exporter(request):
            return "telemetry"
        return "token" if _is_token_exchange(request) else None
    return "session" if _is_session_upkeep(request) else None


def is_vendor_telemetry(request: Request) -> bool:
    return _kind_by_url(request.url.partition("?")[0]) == "telemetry"


@lru_cache(maxsize=256)
def _kind_by_url(url: str) -> Kind | None:
    parts = urls.split(url)
    if _VENDOR_TELEMETRY.fullmatch(parts.host + parts.path):
        return "telemetry"
    return "download" if _DOWNLOAD.search(parts.path) else None


def _is_exporter(request: Request) -> bool:
    """Telemetry to a host of the user's own, known by its path and by who sends it."""
    path, agent = urls.split(request.url).path, (request.header("user-agent") or "").lower()
    if path.endswith("/v1/traces/ingest"):
        return True
    if _OTLP.search(path):
        return agent.startswith("otel-otlp") or request.media_type == "application/x-protobuf"
    return agent.startswith("langsmith") and path.endswith(("/runs/batch", "/runs/multipart"))


def _is_token_exchange(request: Request) -> bool:
    body = request.content
    if not isinstance(body, bytes) or len(body) > 65536 or b"grant_type" not in body:
        return False
    fields = request.fields or forms.read_query(request.text)
    return bool(_GRANT.fullmatch(str(fields.get("grant_type"))))


def _is_session_upkeep(request: Request) -> bool:
    return request.method in ("GET", "DELETE") and any(
        name in ("mcp-session-id", "mcp-protocol-version") for name, _ in request.headers
    )


def local_answer(kind: Kind) -> Response:
    if kind == "session":
        return Response(405)  # How an MCP server says that it offers neither.
    token = {"access_token": PLACEHOLDER, "token_type": "Bearer", "expires_in": 3600}
    body = json.dumps(token if kind == "token" else {}).encode()
    return Response(200, (("content-type", "application/json"),), body)
