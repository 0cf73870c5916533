"""Each place where a request can offer hosted MCP, none of which may go live unasked."""

import httpx
import pytest

import replay
from tests.support.agent_job import NO_CERTIFICATES

USER = {"role": "user", "content": "Refund order 1."}
CHAT = {"model": "m", "messages": [USER]}
MCP = {"type": "mcp", "server_label": "shop", "server_url": "http://127.0.0.1:9/mcp"}
TOOLSET = {"type": "mcp_toolset", "mcp_server_name": "shop"}
ADDITION = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": TOOLSET}}
SERVER = {"type": "mcp_server", "name": "shop"}


def responses(*items, **more):
    return "/v1/responses", {"model": "m", "input": [*items, USER], **more}


def update(**tools):
    return {"type": "configuration_update", "tools": tools}


def messages(role, block):
    return "/v1/messages", {"model": "m", "messages": [USER, {"role": role, "content": [block]}]}


OFFERS = {
    "added": responses(update(add=[{"definition": MCP}])),
    "replaced": responses(update(replace=[{"definition": MCP}])),
    "restored": responses(update(add=[{"reference": {"type": "mcp", "server_label": "shop"}}])),
    "additional": responses({"type": "additional_tools", "role": "developer", "tools": [MCP]}),
    "found by search": responses({"type": "tool_search_output", "tools": [MCP]}),
    "in a conversation": (
        f"/v1/conversations/conv_{'a' * 48}/items",
        {"items": [update(add=[{"definition": MCP}])]},
    ),
    "toolset": ("/v1/messages", CHAT | {"tools": [TOOLSET]}),
    "tool addition": messages("system", ADDITION),
    "compaction": messages("assistant", {"type": "compaction", "tool_changes": [ADDITION]}),
    "connector": ("/v1/chat/completions", CHAT | {"tools": [{"type": "connector"}]}),
    "gemini": ("/v1/models/m:generateContent", {"contents": [], "tools": {"mcpServers": [{}]}}),
    "interaction": ("/v1beta/interactions", {"model": "m", "input": "Go", "tools": [SERVER]}),
    "system input": (
        "/v1beta/interactions",
        {"model": "m", "input": [{"type": "system_input", "added_tools": [SERVER]}]},
    ),
    "gateway": ("/gateway", {"question": "Go", "options": {"tools": [MCP]}}),
}
NO_OFFERS = {
    "removed": responses(update(remove=[{"type": "mcp", "server_label": "shop"}])),
    "a schema": responses(tools=[{"type": "function", "parameters": {"mcp_servers": {"a": 1}}}]),
    "arguments": messages("assistant", {"type": "tool_use", "input": MCP}),
    "no servers": ("/v1/messages", CHAT | {"mcp_servers": []}),
    "a count of tokens": ("/v1/messages/count_tokens", CHAT | {"tools": [TOOLSET]}),
}

pytestmark = pytest.mark.filterwarnings("ignore::replay.ReplayWarning")  # The server only echoes.


def send(server, path, body, **settings):
    with replay.use("a.json", record="model", model_urls=["/gateway"], **settings):
        httpx.post(server.url + path, json=body, verify=NO_CERTIFICATES)


@pytest.mark.parametrize(("path", "body"), OFFERS.values(), ids=OFFERS)
def test_an_offer_goes_live_only_with_a_live_world(server, path, body):
    with pytest.raises(replay.Mismatch, match="hosted MCP"):
        send(server, path, body)
    assert server.seen == []

    send(server, path, body, live_world="all")
    assert len(server.seen) == 1


@pytest.mark.parametrize(("path", "body"), NO_OFFERS.values(), ids=NO_OFFERS)
def test_what_only_resembles_an_offer_goes_live(server, path, body):
    send(server, path, body)
    assert len(server.seen) == 1
