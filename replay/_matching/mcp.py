"""MCP over HTTP: the requests that keep a session going, and the ids in a replayed answer."""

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
_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
_HANDSHAKE = ("initialize", "notifications/initialized")


def opens_or_closes_session(request: Request) -> bool:
    """Whether this opens or closes an MCP session, and so must be live for a call in it to be."""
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
    """Whether a request opens a session's listening stream, or closes the session.

    A GET for OAuth metadata has MCP's headers too, but asks for no stream.
    """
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


def _swapped(value: Any, keys: tuple[str, ...], old: Any, new: Any) -> Any:
    """A copy with `new` at `keys` if `old` is there, or else `value` itself."""
    if None in (old, new) or old == new or _at(value, *keys) != old:
        return value
    if not keys:
        return new
    return {**value, keys[0]: _swapped(value[keys[0]], keys[1:], old, new)}
