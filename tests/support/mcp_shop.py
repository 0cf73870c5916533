"""The shop as a real MCP server, over streamable HTTP."""

import asyncio
import socket
import threading
from contextlib import asynccontextmanager

import httpx2

from tests.support.agent_job import NO_CERTIFICATES


class McpShop:
    """`seen` has the HTTP method of each request, and `calls` each call of a tool."""

    def __init__(self, **options):
        self.seen, self.calls, self.refunded = [], [], set()
        self._app = self._tools().streamable_http_app(**options)
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/mcp"

    def _tools(self):
        from mcp.server.mcpserver import Context, MCPServer

        server = MCPServer("shop", log_level="ERROR")

        @server.tool()
        async def status(order_id: str) -> str:
            """Look an order up."""
            self.calls.append(("status", order_id))
            return f"order {order_id} is {'refunded' if order_id in self.refunded else 'paid'}"

        @server.tool()
        async def refund(order_id: str, context: Context) -> str:
            """Refund an order."""
            self.calls.append(("refund", order_id))
            self.refunded.add(order_id)
            await context.report_progress(1, 2)
            return f"order {order_id} is refunded"

        return server

    async def _serve(self, scope, receive, send):
        self.seen += [scope["method"]] if scope["type"] == "http" else []
        await self._app(scope, receive, send)

    def __enter__(self):
        import uvicorn

        stopped = self._stopped = threading.Event()

        class Server(uvicorn.Server):
            async def main_loop(self):
                # Not `should_exit`, which sse-starlette takes for the end of the whole process.
                await asyncio.to_thread(stopped.wait)

        options = {"interface": "asgi3", "log_config": None, "ws": "none"}
        server = Server(uvicorn.Config(self._serve, timeout_graceful_shutdown=1, **options))
        self._thread = threading.Thread(target=server.run, args=([self._socket],), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()


@asynccontextmanager
async def connect(url, mode):
    """`mode` is "legacy" for a session with a handshake, or "auto" for the newest protocol."""
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    async with (
        httpx2.AsyncClient(verify=NO_CERTIFICATES) as http,
        Client(
            streamable_http_client(url, http_client=http), mode=mode, read_timeout_seconds=5
        ) as client,
    ):
        yield client
