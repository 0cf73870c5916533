// A support agent whose tool is on an MCP server. It has no line about `replay`.
import { fileURLToPath } from "node:url";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import OpenAI from "openai";

const MAX_STEPS = 5;
const { MODEL_URL = "http://127.0.0.1:8080/v1", SHOP_URL = "http://127.0.0.1:8081" } = process.env;

const model = new OpenAI({ baseURL: MODEL_URL, apiKey: process.env.OPENAI_API_KEY ?? "unused" });
const shop = new Client({ name: "support-agent", version: "1.0.0" });
const server = fileURLToPath(new URL("shop-server.mjs", import.meta.url));
await shop.connect(new StdioClientTransport({ command: process.execPath, args: [server, SHOP_URL] }));

async function reply(question) {
  const tools = (await shop.listTools()).tools.map(({ name, description, inputSchema }) => ({
    type: "function",
    function: { name, description, parameters: inputSchema },
  }));
  const messages = [
    { role: "system", content: "You answer questions about refunds. Check before you answer." },
    { role: "user", content: question },
  ];
  for (let step = 0; step < MAX_STEPS; step++) {
    const { choices } = await model.chat.completions.create({ model: "scripted", messages, tools });
    const { message } = choices[0];
    if (!message.tool_calls?.length) return message.content;
    messages.push(message);
    for (const { id, function: call } of message.tool_calls) {
      const result = await shop.callTool({ name: call.name, arguments: JSON.parse(call.arguments) });
      messages.push({ role: "tool", tool_call_id: id, content: result.content[0].text });
    }
  }
  throw new Error(`The model gave no answer in ${MAX_STEPS} steps.`);
}

try {
  console.log(await reply(process.argv[2]));
} finally {
  await shop.close();
}
