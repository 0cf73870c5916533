"""What the client sends and what the server answers. Each answer depends on the request alone."""

import base64
import hashlib
import json
import random
import zlib
from functools import cache
from itertools import cycle

import httpx2

WORDS = (
    "order refund customer status policy return item parcel payment address shop the a of to and "
    "is was will be checked shipped received days before after please always never when because"
)


def prose(seed, size):
    chooser, words = random.Random(seed), WORDS.split()
    lines = (" ".join(chooser.choices(words, k=12)) + "." for _ in range(size // 50))
    return "\n".join(lines)[:size]


SYSTEM = prose("system", 8192)
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": f"tool_{number}",
            "description": prose(number, 150),
            "parameters": {
                "type": "object",
                "properties": {
                    name: {"type": "string", "description": prose(name, 60)}
                    for name in ("order_id", "reason", "note")
                },
                "required": ["order_id"],
            },
        },
    }
    for number in range(8)
]
JSON = {"content-type": "application/json"}


@cache
def answer(path, turn):
    """The headers, and the body in chunks."""
    kind, _, number = path.rpartition("/")
    if kind == "/orders":
        order = {"order_id": number, "status": "paid", "notes": prose(path, 960)}
        return JSON, [json.dumps(order).encode()]
    if kind == "/items":
        return JSON, [json.dumps({"id": int(number), "name": f"item {number}"}).encode()]
    head = {"id": f"chatcmpl-{turn}", "created": 1700000000, "model": "m"}
    if path.startswith("/stream"):
        words = prose("stream", 10 * int(turn)).split()[: int(turn)]
        deltas = ({**head, "choices": [{"index": 0, "delta": {"content": f"{w} "}}]} for w in words)
        events = [f"data: {json.dumps(delta)}\n\n".encode() for delta in deltas]
        return {"content-type": "text/event-stream"}, [*events, b"data: [DONE]\n\n"]
    function = {"name": f"tool_{int(turn) % 8}", "arguments": json.dumps({"order_id": turn})}
    call = {"id": f"call_{turn}", "type": "function", "function": function}
    message = {"role": "assistant", "content": None, "tool_calls": [call]}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
    usage = {"prompt_tokens": 3000, "completion_tokens": 20}
    return JSON, [json.dumps({**head, "choices": [choice], "usage": usage}).encode()]


def mock_transport():
    """The floor: the same answers, ready made, with nothing matched or loaded."""

    def handle(request):
        headers, chunks = answer(request.url.path, request.headers.get("x-turn"))
        content = chunks[0] if len(chunks) == 1 else iter(chunks)
        return httpx2.Response(200, headers=headers, content=content)

    return httpx2.MockTransport(handle)


def agent(client, size, last_word=""):
    """Yields what came back, as each workload does, so that a replay can be checked."""
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": "Hello"}]
    key = "Bearer sk-" + hashlib.sha256(b"benchmark").hexdigest()[:48]
    for turn in range(size):
        if last_word and turn == size - 1:
            messages.append({"role": "user", "content": last_word})
        body = {"model": "m", "messages": messages, "tools": TOOLS}
        headers = {"authorization": key, "x-turn": str(turn)}
        reply = client.post("/v1/chat/completions", json=body, headers=headers).json()
        messages.append(message := reply["choices"][0]["message"])
        call = message["tool_calls"][0]
        order = client.get(f"/orders/{turn}")
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": order.text})
        yield call["id"] + order.json()["notes"]


def gets(client, size):
    for number in range(size):
        yield client.get(f"/items/{number}").json()["name"]


def searches(client, size, backwards=False):
    """One path, told apart by the query and the body."""
    for number in reversed(range(size)) if backwards else range(size):
        yield client.post("/items/0", params={"page": number % 7}, json={"q": number}).text


def stream(client, size):
    body = {"model": "m", "messages": [{"role": "user", "content": "Talk"}], "stream": True}
    headers = {"x-turn": str(size)}
    with client.stream("POST", "/stream/chat/completions", json=body, headers=headers) as response:
        for line in response.iter_lines():
            if line.startswith("data: {"):
                yield json.loads(line[6:])["choices"][0]["delta"]["content"]


def ask(client, content):
    body = {"model": "m", "messages": [{"role": "user", "content": content}]}
    return client.post("/v1/chat/completions", json=body, headers={"x-turn": "0"}).text


def conversations(client, size, backwards=False):
    """Conversations of one turn each, which differ only in their question."""
    for number in reversed(range(size)) if backwards else range(size):
        yield ask(client, f"Question {number}")


def customers(client, size, last_word=""):
    """A prompt full of e-mail addresses, which a capture replaces with stand-ins."""
    addresses = ", ".join(f"customer{number}@corp.io" for number in range(size))
    yield ask(client, f"Write to {addresses} today. {last_word} Copy boss@corp.io.")


def lines(client, size, last_word=""):
    """A long prompt, in which `last_word` changes every other line."""
    endings = cycle(["", last_word])
    yield ask(client, "\n".join(f"row {number} {next(endings)}" for number in range(size)))


def image(client, size, last_word=""):
    """A prompt with an image of `size` bytes as base64, which `last_word` replaces."""
    data = base64.b64encode(random.Random(last_word).randbytes(size * 3 // 4)).decode()
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    yield ask(client, [picture, {"type": "text", "text": f"What is this? {last_word}"}])


WORKLOADS = {
    workload.__name__: workload
    for workload in (agent, gets, searches, stream, conversations, customers, lines, image)
}


def drive(workload, client, size, **options):
    """A checksum of all that came back."""
    return zlib.crc32("".join(WORKLOADS[workload](client, size, **options)).encode())
