"""Tells reads from writes."""

import re
from collections.abc import Collection
from typing import Any

from replay._interaction import Request, urls

SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})

# A call of a frozen function is a request with this method.
CALL = "CALL"

# Of MCP's methods, only tools/call can change the world.
_MCP_HOUSEKEEPING = re.compile(
    r"initialize|ping|server/discover|tools/list|logging/setLevel|completion/complete"
    r"|(notifications|prompts|resources|subscriptions)/[\w/]+"
)
_GRAPHQL_NAME = re.compile(r"^\s*(?:query|mutation|subscription)\s+(\w+)", re.MULTILINE)


class Reads:
    def __init__(self, named: Collection[str], hosts: urls.Hosts) -> None:
        self._names = frozenset(named)
        self._urls = [urls.UrlPattern(name, hosts) for name in named if re.search(r"[/*]", name)]

    def includes(self, request: Request) -> bool:
        if request.method in SAFE_METHODS:
            return True
        if request.method == CALL:
            name = request.url.removeprefix(urls.FUNCTION)
            return any(f".{name}".endswith(f".{read}") for read in self._names)
        if any(url.match(request.method, request.url) is not None for url in self._urls):
            return True
        if target := request.header("x-amz-target"):
            return target.rpartition(".")[2] in self._names
        fields = request.fields
        if "jsonrpc" in fields and _MCP_HOUSEKEEPING.fullmatch(str(fields.get("method"))):
            return True
        return operation(fields) in self._names


def operation(fields: dict[str, Any]) -> str | None:
    """The MCP tool or GraphQL operation that a body asks for."""
    if fields.get("method") == "tools/call" and isinstance(params := fields.get("params"), dict):
        return str(params.get("name"))
    if isinstance(name := fields.get("operationName"), str):
        return name
    query = fields.get("query")
    names = _GRAPHQL_NAME.findall(query) if isinstance(query, str) else []
    return names[0] if len(names) == 1 else None
