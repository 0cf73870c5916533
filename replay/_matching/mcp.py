"""The rules of MCP, over HTTP and over stdio: what counts in a message, and what is upkeep.

A message over stdio is stored as it would be over HTTP: a POST, here to `stdio://server`, whose
response is a stream of what the server sent. So one set of rules serves both.
"""

import re
from dataclasses import replace
from typing import Any

from replay._interaction import streams
from replay._interaction.bodies import decode_text
from replay._interaction.json_body import Json, as_json, parse
from replay._interaction.messages import Interaction, Request, Response

# Of MCP's methods, only tools/call can change the world.
READ_METHODS = re.compile(
    r"initialize|ping|server/discover|tools/list|logging/setLevel|completion/complete"
    r"|(notifications|prompts|resources|subscriptions)/[\w/]+"
)

# In MCP's `_meta`: the request's id over again, and OpenTelemetry's context.
PER_REQUEST_META = ("progressToken", "traceparent", "tracestate", "baggage")
# Also in `_meta`: what a client says of itself on every request, which changes with its version.
_CLIENT_META = tuple(
    f"io.modelcontextprotocol/{name}"
    for name in ("clientInfo", "clientCapabilities", "protocolVersion")
)
_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
_HANDSHAKE = ("initialize", "notifications/initialized")

STDIO = "stdio://"
# What a server must have been told before it can take a call from the client.
SETUP_METHODS = (*_HANDSHAKE, "server/discover", "logging/setLevel", "resources/subscribe")
# What a client may ask once and then remember for as long as the session lasts.
LISTING_METHODS = ("tools/list", "prompts/list", "resources/list", "resources/templates/list")
# The header of a message that belongs to a session which is older than the run, and not to the
# run's agent. Which case happens to send such a message is chance.
UPKEEP_HEADER = "x-upkeep"


def without_per_request_fields(message: dict[str, Any]) -> dict[str, Any]:
    """Return a JSON-RPC request without its ids, its trace context and the client's version."""
    if "id" in message:
        message = {**message, "id": None}
    params = message.get("params", {})
    if not isinstance(params, dict):
        return message
    if message["method"] == "notifications/cancelled":
        params = _without(params, "requestId")
    if message["method"] == "initialize":
        params = _without(params, "clientInfo")
    if isinstance(meta := params.get("_meta"), dict):
        meta = _without(meta, *PER_REQUEST_META, *_CLIENT_META)
        params = _with_or_without(params, "_meta", meta)
    return _with_or_without(message, "params", params)


def describe(request: Request) -> str | None:
    """Name a JSON-RPC request's method with its tool or prompt, since all share one URL."""
    fields = request.fields
    method = fields.get("method")
    if "jsonrpc" not in fields or not isinstance(method, str):
        return None
    if method in ("tools/call", "prompts/get"):
        return f"{method} {_at(fields, 'params', 'name')}"
    return method


def messages_in(response: Response) -> list[Any]:
    """Return the JSON-RPC messages of a response, which is one message or a stream of them."""
    if response.media_type == streams.SSE:
        return [parse(data.encode()) for _, data in streams.read_sse(response.body)]
    if response.body:
        return [parse(response.body)]
    return []


def is_about(message: dict[str, Any], request: dict[str, Any]) -> bool:
    """Whether a server's message names `request` as the one that it answers or reports on."""
    if "method" not in message:
        return message.get("id") == request.get("id")
    if (token := _at(message, "params", "progressToken")) is not None:
        return bool(token == _at(request, "params", "_meta", "progressToken"))
    subscription = _at(message, "params", "_meta", _SUBSCRIPTION)
    return subscription is not None and subscription == request.get("id")


def opens_or_closes_session(request: Request) -> bool:
    """Whether this opens or closes an MCP session, and so must be live for a call in it to be.

    Over stdio a replayed handshake will do, since the adapter repeats it to a server that it has to
    start. Only one that the adapter carries over from before the run must be taken afresh.
    """
    if request.url.startswith(STDIO):
        return is_session_upkeep(request) and request.fields.get("method") in SETUP_METHODS
    if request.method == "DELETE":
        return is_session_upkeep(request)
    if request.method != "POST":
        return False
    fields = request.fields
    return "jsonrpc" in fields and fields.get("method") in _HANDSHAKE


def is_silent_stream(interaction: Interaction) -> bool:
    """Whether a listening stream heard nothing. When it opens and ends is only chance."""
    request = interaction.request
    response = interaction.response
    heard = response is not None and b"data:" in response.body
    return request.method == "GET" and not heard and is_session_upkeep(request)


def is_session_upkeep(request: Request) -> bool:
    """Whether a request opens a session's listening stream, closes the session, or is marked.

    A GET for OAuth metadata has MCP's headers too, but asks for no stream.
    """
    if request.url.startswith(STDIO):
        return request.header(UPKEEP_HEADER) is not None
    listens = request.method == "GET" and streams.SSE in (request.header("accept") or "")
    return (listens or request.method == "DELETE") and any(
        name in ("mcp-session-id", "mcp-protocol-version") for name, _ in request.headers
    )


def with_live_ids(response: Response, recorded: Request, live: Request) -> Response:
    """Put the live request's ids in a recorded response, since the client waits for those."""
    if b'"jsonrpc"' not in response.body or "jsonrpc" not in live.fields:
        return response
    old = recorded.fields
    new = live.fields
    old_progress, new_progress = (_at(f, "params", "_meta", "progressToken") for f in (old, new))

    def readdress(data: bytes) -> bytes:
        message = as_json(data) or Json(parse(data))
        value = message.value
        # A request from the server has an id of the server's own.
        if _at(value, "method") is None:
            value = _swapped(value, ("id",), old.get("id"), new.get("id"))
        for part in ("params", "result"):
            value = _swapped(value, (part, "_meta", _SUBSCRIPTION), old.get("id"), new.get("id"))
        value = _swapped(value, ("params", "progressToken"), old_progress, new_progress)
        if value is message.value:
            return data
        return bytes(Json(value, message.style))

    if response.media_type != streams.SSE:
        return replace(response, body=readdress(response.body))
    # Latin-1 has one character for each byte, so bytes pass through it unchanged.
    events = streams.SseText.split(decode_text(response.body, "latin-1"))
    data = [decode_text(readdress(line.encode("latin-1")), "latin-1") for line in events.data]
    return replace(response, body=replace(events, data=data).join().encode("latin-1"))


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def _without(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in names}


def _with_or_without(fields: dict[str, Any], name: str, value: Any) -> dict[str, Any]:
    """Set the field `name` to `value`, or remove it if `value` is empty."""
    if value:
        return {**fields, name: value}
    return _without(fields, name)


def _swapped(value: Any, keys: tuple[str, ...], old: Any, new: Any) -> Any:
    """A copy with `new` at `keys` if `old` is there, or else `value` itself."""
    if None in (old, new) or old == new or _at(value, *keys) != old:
        return value
    if not keys:
        return new
    return {**value, keys[0]: _swapped(value[keys[0]], keys[1:], old, new)}
