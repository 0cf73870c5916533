"""A streaming support agent with 60 cases, and the scripted model and shop that it talks to.

`review.py` copies this file into a scratch project, where pytest runs it. Like a real model, the
scripted one words its answers anew each time, streams them a token at a time, and gives fresh ids.
"""

import json
import os
import random
import re
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import httpx
import pytest

CASES = 60
PROMPT = [
    "You are the support agent of an online shop.",
    "Be thorough and formal.",
    *(f"Rule {n}: check the order's record before you speak of policy {n}." for n in range(1, 19)),
]
TOOLS = {"get_order": "GET", "get_policy": "GET", "refund_order": "POST", "open_ticket": "POST"}
# The user's words in each turn, by the tool that the model calls for them.
QUESTIONS = {
    "get_order": "Where is my order {order}?",
    "get_policy": "Can I still return order {order}?",
    "refund_order": "Please refund order {order}.",
    "open_ticket": "Have someone call me about order {order}.",
}
_PROSE = (
    "Thank you for waiting. I have looked at your order and it left our warehouse on Monday. The "
    "carrier expects to deliver within three working days. You may return any item in its original "
    "packaging, and the amount goes back to your card. Let me know if there is anything else."
)


@pytest.mark.parametrize("case", range(CASES))
def test_support(case, agent_run):
    tools = list(TOOLS)[case % 2 :][: 2 + case // 2 % 2]
    messages = [{"role": "system", "content": Path("prompt.txt").read_text()}]
    with httpx.Client(base_url=os.environ["URL"], verify=False) as client:
        for tool in tools:
            messages.append({"role": "user", "content": QUESTIONS[tool].format(order=4800 + case)})
            answer(client, messages)
    agent_run.trace.assert_calls(tools)


def answer(client, messages):
    while calls := ask_model(client, messages):
        for call in calls:
            name = call["function"]["name"]
            order = json.loads(call["function"]["arguments"])["order_id"]
            result = client.request(TOOLS[name], f"/shop/{name}/{order}").text
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def ask_model(client, messages):
    schema = {"type": "object", "properties": {"order_id": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": n, "parameters": schema}} for n in TOOLS]
    body = {"model": "scripted", "messages": messages, "tools": tools, "stream": True}
    text = ""
    calls = []
    with client.stream("POST", "/v1/chat/completions", json=body) as response:
        for line in response.iter_lines():
            if not line.startswith("data: {"):
                continue
            for choice in json.loads(line.removeprefix("data: "))["choices"]:
                text += choice["delta"].get("content") or ""
                for piece in choice["delta"].get("tool_calls", ()):
                    if "id" in piece:
                        calls.append({key: piece[key] for key in ("id", "type", "function")})
                    else:
                        calls[-1]["function"]["arguments"] += piece["function"]["arguments"]
    messages.append({"role": "assistant", "content": text or None})
    if calls:
        messages[-1]["tool_calls"] = calls
    return calls


class Handler(BaseHTTPRequestHandler):
    """The model and the shop. The server has `random`, and counts the shop's `writes`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.path.startswith("/shop/"):
            self.server.writes += self.command == "POST"
            kind = "application/json"
            text = json.dumps({"id": fresh_id(self.server.random), "status": "ok", "total": 45.0})
        else:
            kind = "text/event-stream"
            text = stream(json.loads(body)["messages"], self.server.random)
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", len(text))
        self.end_headers()
        self.wfile.write(text.encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


def fresh_id(chance: random.Random, length=24):
    return "".join(chance.choices("abcdefghijkmnpqrstuvwxyzABCDEFGHJKLMNPQRS0123456789", k=length))


def stream(messages, chance: random.Random):
    """Return a reply in OpenAI's chunks, with the random padding that its API adds to each."""
    head = {
        "id": f"chatcmpl-{fresh_id(chance, 29)}",
        "object": "chat.completion.chunk",
        "created": 1_790_000_000 + chance.randrange(10**6),
        "model": "scripted",
        "service_tier": "default",
        "system_fingerprint": "fp_560af6e559",
    }
    deltas, reason = reply(messages[-1], chance)
    choices = [{"index": 0, "delta": d, "logprobs": None, "finish_reason": None} for d in deltas]
    choices.append({"index": 0, "delta": {}, "logprobs": None, "finish_reason": reason})
    chunks = [{**head, "choices": [choice], "usage": None} for choice in choices]
    usage = {"prompt_tokens": len(json.dumps(messages)) // 4, "completion_tokens": len(deltas)}
    chunks.append({**head, "choices": [], "usage": usage})
    for chunk in chunks:
        chunk["obfuscation"] = fresh_id(chance, chance.randrange(1, 16))
    events = (json.dumps(chunk, separators=(",", ":")) for chunk in chunks)
    return "".join(f"data: {event}\n\n" for event in (*events, "[DONE]"))


def reply(last, chance: random.Random):
    """Call the tool that a question asks for, or answer a result in 30 to 90 tokens."""
    if last["role"] == "tool":
        words = chance.choices(_PROSE.split(), k=chance.randint(30, 90))
        opening = {"role": "assistant", "content": "", "refusal": None}
        return [opening, *({"content": f" {word}"} for word in words)], "stop"
    order = re.search(r"\d+", last["content"])[0]
    [name] = (n for n, text in QUESTIONS.items() if text.format(order=order) == last["content"])
    call = {"index": 0, "id": f"call_{fresh_id(chance)}", "type": "function"}
    deltas = [
        {"role": "assistant", "tool_calls": [{**call, "function": {"name": name, "arguments": ""}}]}
    ]
    for piece in ('{"', "order", "_id", '":"', order[:3], order[3:], '"}'):
        deltas.append({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]})
    return deltas, "tool_calls"
