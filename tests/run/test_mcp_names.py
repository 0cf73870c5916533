"""How a trace and `replay show` name an MCP call."""

import httpx

import replay
from tests.support import commands


def test_a_call_is_shown_with_its_tools_name(server):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "refund"}}
    with replay.use("c.json", record="all") as run:
        httpx.post(f"{server.url}/mcp", json=message, verify=False)

    assert "/mcp (tools/call refund) -> 200" in str(run.trace)
    assert "/mcp (tools/call refund) -> 200" in commands.run("show", "c.json").output
