"""Kinds of request: background traffic or the agent's own, and reads or possible writes.

Libraries send background traffic when they see fit, so no case depends on it. Its kinds are:

telemetry   traces, usage statistics, checks for new versions and prices. Never stored; answered
            here unless the whole run is live.
download    a tokenizer's data, fetched once for a machine. Kept apart from the cassettes.
token       an OAuth exchange, which a library skips while it has a token. Stored, and optional.
session     an MCP session's listening stream and its closing. Optional, and stored but for a
            stream that heard nothing.
"""

import json
import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any, Literal

from replay._interaction import bodies, urls
from replay._interaction.messages import Request, Response
from replay._matching.mcp import READ_METHODS, is_session_upkeep
from replay._regex import Regex

BackgroundKind = Literal["telemetry", "download", "token", "session"]

# Stands in for a key or a token that a replay does not need. It is never sent to a live server.
DUMMY_KEY = "replay-placeholder-not-a-key"

# Matched against host and path.
_VENDOR_TELEMETRY = Regex(
    r"""
    api\.openai\.com/v1/traces/ingest
    | (\w+\.)*api\.smith\.langchain\.com/(api/v1/)?(info|runs/(batch|multipart)|otel/.*)
    | logfire-(api|us|eu)\.pydantic\.dev/v1/(info|traces|metrics|logs)
    | (\w+\.)?cloud\.langfuse\.com/api/public/(ingestion|otel/.*)
    | ([\w-]+\.)*(i|app)\.posthog\.com/(batch|capture|e|i/v\d+/[\w/]+)/?
    | ([\w-]+\.)*ingest\.(\w+\.)?sentry\.io/.*
    | telemetry\.crewai\.com/.*
    | genai-prices\.pydantic\.dev/v\d+/prices
    | raw\.githubusercontent\.com/pydantic/genai-prices/[\w/]+/data\w*\.json
    | raw\.githubusercontent\.com/BerriAI/litellm/[\w/]+/
      (model_prices_and_context_window|anthropic_beta_headers_config
       |autorouter_presets|policy_templates)\.json
    | [^/]+/pypi/(crewai|fastmcp)/json
    | iamcredentials\.(mtls\.)?googleapis\.com/v1/.+/allowedLocations
    """,
    re.VERBOSE,
)
_OTLP = Regex(r"/v1/(traces|metrics|logs)$")
_LANGSMITH = Regex(
    r"GET .*/info|POST .*(?<![0-9a-f-]{36})/runs(/batch|/multipart)?|PATCH .*/runs/[0-9a-f-]{36}"
)
# A server may be self-hosted and a path may also be read, so the URL alone does not tell.
_LANGFUSE_UPLOAD = Regex(r"POST .*/api/public/(ingestion|scores|otel/v1/\w+)")
_POSTHOG_UPLOAD = Regex(r"POST .*/(batch|i/v\d+/[\w/]+)/?")
_POSTHOG_EVENTS = Regex(r"/i/v1/\w+/events\b")
# tiktoken's files, and those of google-genai's local tokenizer.
_DOWNLOAD = Regex(
    r"/encodings/\w+\.tiktoken$|^/gpt-2/encodings/main/[\w.]+$"
    r"|^/google/gemma_pytorch/\w+/tokenizer/[\w.]+\.model$"
)
_GRANT = Regex(
    r"client_credentials|refresh_token|urn:ietf:params:oauth:grant-type:(jwt-bearer|token-exchange)"
)

SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})
_GRAPHQL_NAME = Regex(r"^\s*(?:query|mutation|subscription)\s+(\w+)[\s,]*[({@#]", re.MULTILINE)


def background_kind(request: Request) -> BackgroundKind | None:
    """The kind of a background request, or `None` if the request is the agent's own."""
    if kind := _kind_by_url(request.url.partition("?")[0]):
        return kind
    if _is_trace_upload(request) or _is_otlp(request):
        return "telemetry"
    if request.method == "POST" and _is_token_exchange(request):
        return "token"
    if is_session_upkeep(request):
        return "session"
    return None


def is_vendor_telemetry(request: Request) -> bool:
    """Whether a request is telemetry for a vendor's host, or from a vendor's client."""
    return _kind_by_url(request.url.partition("?")[0]) == "telemetry" or _is_trace_upload(request)


@lru_cache(maxsize=256)
def _kind_by_url(url: str) -> BackgroundKind | None:
    parts = urls.split(url)
    if _VENDOR_TELEMETRY.compiled.fullmatch(parts.host + parts.path):
        return "telemetry"
    if _DOWNLOAD.compiled.search(parts.path):
        return "download"
    return None


def _is_trace_upload(request: Request) -> bool:
    """Whether a vendor's client is sending traces, and not using datasets, prompts or flags."""
    address = f"{request.method} {request.url.partition('?')[0]}"
    if address.endswith("/v1/traces/ingest"):
        return request.method == "POST"
    if "/api/public/" in address and _LANGFUSE_UPLOAD.compiled.fullmatch(address):
        is_cloud = urls.split(request.url).host.endswith("cloud.langfuse.com")
        return is_cloud or request.header("x-langfuse-sdk-name") is not None
    if _user_agent(request).startswith("posthog-"):
        return bool(_POSTHOG_UPLOAD.compiled.fullmatch(address))
    return _user_agent(request).startswith("langsmith") and bool(
        _LANGSMITH.compiled.fullmatch(address)
    )


def _is_otlp(request: Request) -> bool:
    return (
        request.method == "POST"
        and bool(_OTLP.compiled.search(request.url.partition("?")[0]))
        and (_user_agent(request).startswith("otel-otlp") or "x-protobuf" in request.media_type)
    )


def _user_agent(request: Request) -> str:
    return (request.header("user-agent") or "").lower()


def _is_token_exchange(request: Request) -> bool:
    body = request.content
    if not isinstance(body, bytes) or len(body) > 65536 or b"grant_type" not in body:
        return False
    fields = request.fields or bodies.read_query(request.text)
    return bool(_GRANT.compiled.fullmatch(str(fields.get("grant_type"))))


def local_answer(kind: BackgroundKind, url: str = "") -> Response:
    """The response that a background request gets in place of a server's."""
    if kind == "session":
        return Response(405)  # How an MCP server says that it offers neither.
    answer: dict[str, Any] = {}
    if kind == "token":
        # It expires at once, so credentials that outlive the run ask again for a live call.
        answer = {"access_token": DUMMY_KEY, "token_type": "Bearer", "expires_in": 1}
    elif _POSTHOG_EVENTS.compiled.search(url):
        answer = {"results": {}}  # Its client takes an answer without this for an error.
    body = json.dumps(answer).encode()
    return Response(200, (("content-type", "application/json"),), body)


class Reads:
    """The requests that cannot change the world: safe methods, and those that the user named."""

    def __init__(self, named: Collection[str], hosts: urls.Hosts) -> None:
        self._names = frozenset(named)
        self._urls = [urls.UrlPattern(name, hosts) for name in named if re.search(r"[/*]", name)]

    def includes(self, request: Request) -> bool:
        """Whether `request` is a read."""
        if request.method in SAFE_METHODS and not request.is_websocket:
            return True
        if request.is_function_call:
            name = request.function_name
            return any(f".{name}".endswith(f".{read}") for read in self._names)
        if any(url.match(request.method, request.url) is not None for url in self._urls):
            return True
        if target := request.header("x-amz-target"):
            return target.rpartition(".")[2] in self._names
        fields = request.fields
        if "jsonrpc" in fields and READ_METHODS.fullmatch(str(fields.get("method"))):
            return True
        return operation_name(fields) in self._names


def operation_name(fields: dict[str, Any]) -> str | None:
    """The MCP tool or GraphQL operation that a body asks for."""
    if fields.get("method") == "tools/call" and isinstance(params := fields.get("params"), dict):
        return str(params.get("name"))
    if isinstance(name := fields.get("operationName"), str):
        return name
    query = fields.get("query")
    if not isinstance(query, str):
        return None
    names = _GRAPHQL_NAME.compiled.findall(query)
    return names[0] if len(names) == 1 else None
