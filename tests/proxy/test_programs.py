"""Real agents and programs, over TLS: recorded, replayed with no server, and re-recorded."""

import asyncio
import os
import shutil
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import pytest

import replay
from replay._engine.handler import live
from tests.support.children import (
    EXAMPLE,
    node,
    output,
    record_and_replay,
    stored_urls,
    use_npm_packages,
)
from tests.support.commands import git
from tests.support.forward_proxy import Proxy
from tests.support.programs import program
from tests.support.providers import AnthropicServer
from tests.support.servers import Model, Reply, Server, Shop, call

PRELUDE = """
const [baseURL, shop, system] = process.argv.slice(1);
const refund = async ({id}) =>
  (await fetch(`${shop}/orders/${id}/refund`, {method: "POST"})).text();
const schema = {type: "object", properties: {id: {type: "string"}}};
const messages = [{role: "user", content: "Refund order 7."}];
"""
OPENAI = """
import OpenAI from "openai";
const tool = {name: "refund", function: refund, parse: JSON.parse, parameters: schema};
const runner = new OpenAI({baseURL, apiKey: "test"}).chat.completions.runTools({
  model: "m", stream: true, tools: [{type: "function", function: tool}],
  messages: [{role: "system", content: system}, ...messages],
});
console.log(await runner.finalContent());
"""
ANTHROPIC = """
import Anthropic from "@anthropic-ai/sdk";
const client = new Anthropic({baseURL, apiKey: "test"});
const tools = [{name: "refund", input_schema: schema}];
const ask = () =>
  client.messages.stream({model: "m", max_tokens: 9, system, messages, tools}).finalMessage();
const {content} = await ask();
const [{id, input}] = content;
const result = {type: "tool_result", tool_use_id: id, content: await refund(input)};
messages.push({role: "assistant", content}, {role: "user", content: [result]});
console.log((await ask()).content[0].text);
"""
AI = """
import {createOpenAI} from "@ai-sdk/openai";
import {jsonSchema, stepCountIs, streamText} from "ai";
const result = streamText({
  model: createOpenAI({baseURL, apiKey: "test"}).chat("m"), system, messages,
  tools: {refund: {inputSchema: jsonSchema(schema), execute: refund}}, stopWhen: stepCountIs(3),
});
console.log(await result.text);
"""


def check_the_three_workflows(agent, model, shop, tool):
    """`agent` takes a system prompt, has the shop refund order 7, and returns its answer."""
    with replay.use("c.json", record="all"):
        assert agent("Be thorough.") == "Refunded."
    assert shop.refunded == {"7"}
    shop.stop()

    model.script = [model.script[0], "Done."]
    with replay.use("c.json", record="changed"):
        assert agent("Be brief.") == "Done."
    model.stop()

    with replay.use("c.json") as run:
        assert agent("Be brief.") == "Done."
    run.trace.assert_called(tool)
    assert "refunded" in str(model.seen[-1].json()["messages"])

    with pytest.raises(replay.Mismatch, match="Be rude"), replay.use("c.json"):
        agent("Be rude.")


@pytest.mark.parametrize(
    ("source", "provider"),
    [(OPENAI, Model), (ANTHROPIC, AnthropicServer), (AI, Model)],
    ids=["openai", "anthropic", "ai"],
)
def test_npm_sdks(tls, source, provider):
    use_npm_packages()
    script = [call("refund", id="7"), "Refunded."]
    with provider(script, tls=tls) as model, Shop(tls=tls) as shop:

        def agent(system):
            return node(PRELUDE + source, model.base_url, shop.url, system, check=False)

        check_the_three_workflows(agent, model, shop, "refund")


def test_claude_agent_sdk(tls, tmp_path, monkeypatch):
    sdk = pytest.importorskip("claude_agent_sdk")
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC", "CLAUDE"))]:
        monkeypatch.delenv(name)
    script = [call("mcp__shop__refund", id="7"), "Refunded."]
    with (
        AnthropicServer(script, tls=tls) as model,
        Shop(tls=tls) as shop,
        Proxy(None) as nowhere,
    ):
        messages = model.respond
        model.respond = lambda seen: messages(seen) if seen.body else Reply(status=404)

        @sdk.tool("refund", "Refund an order.", {"id": str})
        async def refund(arguments):
            url = f"{shop.url}/orders/{arguments['id']}/refund"
            text = httpx.post(url, verify=ssl.create_default_context()).text
            return {"content": [{"type": "text", "text": text}]}

        async def ask(system):
            options = sdk.ClaudeAgentOptions(
                system_prompt=system,
                tools=[],
                mcp_servers={"shop": sdk.create_sdk_mcp_server("shop", tools=[refund])},
                allowed_tools=["mcp__shop__refund"],
                setting_sources=[],
                cwd=tempfile.mkdtemp(dir=tmp_path),  # As on another machine.
                env={
                    "ANTHROPIC_BASE_URL": model.base_url,
                    "ANTHROPIC_API_KEY": "test",
                    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
                    "HOME": str(tmp_path),
                    "HTTPS_PROXY": nowhere.url,
                    "NO_PROXY": "127.0.0.1",
                },
            )
            async with sdk.ClaudeSDKClient(options) as client:
                await client.query("Refund order 7.")
                return [message async for message in client.receive_response()][-1].result

        def agent(system):
            return asyncio.run(ask(system))

        check_the_three_workflows(agent, model, shop, "mcp__shop__refund")


def test_git(tls):
    git("init", "-q", "-b", "main", "origin")
    Path("origin/README").write_text("hello")
    git("-C", "origin", "add", ".")
    git("-C", "origin", "commit", "-m", "Start")

    def serve_repository(seen):
        path, _, query = seen.path.partition("?")
        variables = {
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": seen.headers["Git-Protocol"],
            "REQUEST_METHOD": seen.method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": seen.headers.get("Content-Type", ""),
        }
        command = [program("git"), "http-backend"]
        with live():
            printed = subprocess.check_output(command, input=seen.body, env=variables)
        head, _, body = printed.partition(b"\r\n\r\n")
        return Reply(body, headers=[line.split(": ") for line in head.decode().splitlines()])

    def clone():
        shutil.rmtree("clone", ignore_errors=True)
        git("clone", "-q", f"{host.url}/origin", "clone")
        return Path("clone/README").read_text()

    with Server(serve_repository, tls=tls) as host:
        assert record_and_replay(clone, host) == "hello"


GO = """
package main

import ("io"; "net/http"; "os")

func main() {
	response, err := http.Get(os.Args[1])
	if err != nil { panic(err) }
	io.Copy(os.Stdout, response.Body)
}
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Go reads SSL_CERT_FILE only on Linux")
def test_go(secure, monkeypatch):
    Path("get.go").write_text(GO)
    output(
        program("go"), "build", "-o", "get", "get.go", env={**os.environ, "GOTOOLCHAIN": "local"}
    )
    # Go asks no proxy for `localhost` or a loopback address, so the server needs a name.
    with Proxy(secure) as resolver:
        monkeypatch.setenv("HTTPS_PROXY", resolver.url)
        printed = record_and_replay(lambda: output("./get", "https://shop.localhost/a"), secure)

    assert '"/a"' in printed
    assert stored_urls() == ["https://shop.localhost/a"]


def test_the_javascript_example_replays():
    use_npm_packages()
    with replay.use(EXAMPLE / "refund.json", record="none") as run:
        answer = output(
            program("node"), EXAMPLE / "agent.mjs", "Where is my refund for order 4821?"
        )

    run.trace.assert_called("check_refund_status")
    assert answer == "The refund for order 4821 was rejected."
