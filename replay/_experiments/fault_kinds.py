"""The ways in which a world request is failed, for HTTP, JSON-RPC and frozen functions."""

from dataclasses import dataclass
from typing import Any

from replay._interaction.messages import Failure, Interaction, Request, Response
from replay._matching import classify, mcp
from replay._playback import stubs

_SERVER_ERROR = {"error": "Internal Server Error"}
_EXCEPTION = {"$exception": "builtins.RuntimeError", "args": ["Internal error"]}


@dataclass(frozen=True, slots=True)
class Fault:
    """One way to fail, in the terms of a stub."""

    name: str
    # What a test's name calls it.
    word: str
    status: int = 200
    json: Any = None
    error: str | None = None
    # The fields of a JSON-RPC answer, which gets the id of its request.
    rpc: dict[str, Any] | None = None
    # Whether it passes for a success, with nothing in it.
    is_empty: bool = False

    def outcome(self, request: Request) -> Response | Failure:
        """Return what the request gets."""
        if self.error:
            return stubs.failure(self.error)
        value = self.json
        if self.rpc:
            value = {"jsonrpc": "2.0", "id": request.fields.get("id"), **self.rpc}
        if value is None:
            return stubs.response(self.status, None)
        return stubs.response(self.status, None, value=value)


_TIMEOUT = Fault("a timeout", "timeout", error="timeout")
_HTTP = (
    Fault("a 500", "500", status=500, json=_SERVER_ERROR),
    _TIMEOUT,
    Fault("an empty body", "empty_body", is_empty=True),
)
_FUNCTION = (
    Fault("an exception", "exception", status=500, json=_EXCEPTION),
    _TIMEOUT,
    Fault("None", "none", is_empty=True),
)
# An MCP client waits for ever for a message with its id, so each fault has to be such a message.
_JSON_RPC = (
    Fault("an error", "error", rpc={"error": {"code": -32603, "message": "Internal error"}}),
    Fault("a timeout", "timeout", rpc={"error": {"code": -32001, "message": "Request timed out"}}),
    Fault("an empty result", "empty_result", rpc={"result": {"content": []}}, is_empty=True),
)


def faults_for(recorded: Interaction) -> list[Fault]:
    """Return the faults to try. There are none unless the agent's own request had worked."""
    request = recorded.request
    response = recorded.response
    is_own = not (recorded.aside or request.is_tool_call or classify.background_kind(request))
    if recorded.lane != "world" or not is_own or response is None or response.status >= 500:
        return []
    if recorded.cancellation:
        return []
    faults = _HTTP
    if request.is_function_call:
        faults = _FUNCTION
    elif "jsonrpc" in request.fields:
        is_setup = request.fields.get("method") in (*mcp.SETUP_METHODS, *mcp.LISTING_METHODS)
        if is_setup or not {"id", "method"} <= request.fields.keys():
            return []
        faults = _JSON_RPC
    has_body = response.body not in (b"", b"null")
    return [fault for fault in faults if has_body or not fault.is_empty]
