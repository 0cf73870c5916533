"""Whether a model request offers a hosted MCP tool, through which the provider could write.

Providers keep adding places for a tool's definition: the list of tools, an item of the history, a
summary of compacted turns, a gateway's extra fields. So the whole request is searched, in whatever
format, and only the places that hold the user's own data are passed over.
"""

from typing import Any

_TOOL_TYPES = (
    "mcp",  # OpenAI's Responses, and chat completions at Groq and LiteLLM
    "mcp_toolset",  # Anthropic
    "mcp_server",  # Gemini's Interactions
    "connector",  # Mistral
)
_SERVER_LISTS = ("mcp_servers", "mcpServers")
# Fields that hold a schema, a call's arguments, a tool's result, or tools to take away.
_NOT_OFFERS = frozenset(
    {"parameters", "input_schema", "inputSchema", "schema", "properties", "metadata"}
    | {"args", "arguments", "response", "result", "json", "data"}
    | {"remove", "removed_tools"}
)


def offers_hosted_mcp(value: Any) -> bool:
    """Whether a request's JSON, or a part of it, defines an MCP server for the provider to call."""
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, list):
            waiting += item
        elif isinstance(item, dict) and not _is_call(item):
            if item.get("type") in _TOOL_TYPES or any(map(item.get, _SERVER_LISTS)):
                return True
            waiting += (inner for name, inner in item.items() if name not in _NOT_OFFERS)
    return False


def _is_call(item: dict[str, Any]) -> bool:
    """Anthropic and Bedrock call arguments `input`, which is a whole history at OpenAI."""
    return item.get("type") == "tool_use" or "toolUseId" in item
