"""The shop as an MCP server over stdio: `python stdio_shop.py LOG [sdk]`.

It appends "start" and each call to the file LOG. With `sdk` it is the SDK's own server. Without,
it is scripted, which starts in a fiftieth of the time and can misbehave.
"""

import json
import sys
from pathlib import Path

ORDER = {"type": "object", "properties": {"order_id": {"type": "string"}}}
TOOLS = ("status", "refund", "confirm", "crash", "hang")
refunded = set()


def note(line):
    with Path(sys.argv[1]).open("a") as log:
        print(line, file=log)


def use(tool, order_id):
    note(f"{tool} {order_id}")
    if tool == "refund":
        refunded.add(order_id)
    return f"order {order_id} is {'refunded' if order_id in refunded else 'paid'}"


def serve_with_sdk():
    from mcp.server.mcpserver import Context, MCPServer

    server = MCPServer("shop", log_level="ERROR")

    @server.tool()
    async def status(order_id: str, context: Context) -> str:
        """Look an order up."""
        await context.report_progress(1, 2)
        return use("status", order_id)

    server.run()


def say(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(id, params):
    tool = params["name"]
    text = use(tool, params["arguments"]["order_id"])
    if tool == "crash":
        sys.exit()
    if tool == "hang":
        return
    if (token := params.get("_meta", {}).get("progressToken")) is not None:
        say(method="notifications/progress", params={"progressToken": token, "progress": 1})
    if tool == "confirm":
        question = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
        say(id="q1", method="elicitation/create", params=question)
        text = json.loads(input())["result"]["action"]
    say(id=id, result={"content": [{"type": "text", "text": text}]})
    if tool == "refund":
        say(method="notifications/tools/list_changed")


def serve_by_script():
    is_ready = False
    for line in sys.stdin:
        match json.loads(line):
            case {"method": "initialize", "id": id, "params": {"protocolVersion": version}}:
                about = {"serverInfo": {"name": "shop", "version": "1"}, "protocolVersion": version}
                say(id=id, result={**about, "capabilities": {"tools": {}}})
            case {"method": "notifications/initialized"}:
                is_ready = True
            case {"method": "tools/list", "id": id} if is_ready:
                say(id=id, result={"tools": [{"name": n, "inputSchema": ORDER} for n in TOOLS]})
            case {"method": "tools/call", "id": id, "params": params} if is_ready:
                call(id, params)
            case {"method": _, "id": id}:
                say(id=id, error={"code": -32601, "message": "Method not found"})


if __name__ == "__main__":
    note("start")
    if "sdk" in sys.argv[2:]:
        serve_with_sdk()
    else:
        serve_by_script()
