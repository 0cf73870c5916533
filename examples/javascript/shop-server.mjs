// An MCP server over stdio, with one tool that asks the shop. Usage: node shop-server.mjs SHOP_URL
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { z } from "zod";

async function checkRefundStatus({ order_id }) {
  const response = await fetch(`${process.argv[2]}/orders/${encodeURIComponent(order_id)}/refund`);
  const { status, error } = await response.json();
  const text = error ?? `The refund for order ${order_id} was ${status}.`;
  return { content: [{ type: "text", text }] };
}

const server = new McpServer({ name: "shop", version: "1.0.0" });
server.registerTool(
  "check_refund_status",
  {
    description: "Look up the status of the refund for an order.",
    inputSchema: { order_id: z.string() },
  },
  checkRefundStatus,
);
await server.connect(new StdioServerTransport());
