"""The agents whose traffic the samples of format 2 hold. They must go on sending the same.

No SDK builds their requests, so that no upgrade of one can change them.
"""

import asyncio
import json
import subprocess
import sys
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import httpx

import replay
from tests.support import stdio_shop

SETTINGS = {"model_urls": ["*/llm"], "output_tools": ["finish"]}
QUESTION = [
    {"role": "system", "content": "Be kind.\nBe brief."},
    {"role": "user", "content": "Where is 4821?"},
]
NOTES = "Think before you act. " * 25
PAGES = (
    *("json", "reordered", "latin", "image", "terms", "terms", "teapot"),
    *("events", "crlf-events", "lines", "crlf-lines", "frames"),
)
# What a replay does not run.
calls_made = []


@replay.frozen
def total(order):
    calls_made.append(order)
    if order != "4821":
        raise KeyError(order)
    return Decimal("45.00"), 2**70


@replay.tool
def double(number):
    return 2 * number


def talk(http, url):
    """Hold a conversation with a tool call, and then one whose history grows inside a text."""
    chat = f"{url}/v1/chat/completions"
    key = {"Authorization": "Bearer scripted-key-1234567890"}
    asked = {"model": "scripted", "messages": QUESTION, "seed": 1}
    call = http.post(chat, json=asked, headers=key).json()["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": "call_0_0", "content": "paid"}
    again = {"stream": True, "model": "scripted", "messages": [*QUESTION, call, result]}
    events = http.post(chat, json=again, headers=key).text.split("\n\n")
    deltas = [json.loads(event[6:])["choices"][0]["delta"] for event in events[:-2]]

    http.post(f"{url}/llm", json={"prompt": f"{NOTES}Thought: END"})
    longer = json.dumps({"prompt": f"{NOTES}Action: look END"}).encode()
    http.put(f"{url}/v2/llm", content=longer, headers={"X-Try": "2"})
    return "".join(delta.get("content", "") for delta in deltas)


def fail(url, closed_url):
    """Meet each kind of transport error, and return the exceptions' names."""
    secure = url.replace("http:", "https:")
    attempts = [
        (f"{closed_url}/refused", {}),
        (f"{url}/no-connection", {"limits": httpx.Limits(max_connections=0), "timeout": 0.05}),
        (f"{url}/silent", {"timeout": 0.2}),
        (f"{url}/broken", {}),
        (f"{secure}/tls", {}),
        (f"{secure}/proxy", {"proxy": url}),
    ]
    names = []
    for address, options in attempts:
        try:
            with httpx.Client(verify=False, **options) as http:
                http.get(address)
        except httpx.TransportError as error:
            names.append(type(error).__name__)
    return names


async def hedge(http, url):
    """Ask twice, and return the number of the request that is answered first."""
    tasks = [asyncio.create_task(http.get(url))]
    await asyncio.sleep(0.1)
    tasks.append(asyncio.create_task(http.get(url)))
    [winner], [loser] = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    loser.cancel()
    await asyncio.wait([loser])
    return tasks.index(winner) + 1


async def give_up(url):
    """Hedge two requests, stop waiting for the rest of a stream, and fetch two pages at once."""
    async with httpx.AsyncClient(verify=False) as http:
        winners = [await hedge(http, f"{url}/{name}") for name in ("first-wins", "second-wins")]
        with suppress(TimeoutError):
            async with http.stream("GET", f"{url}/half") as response, asyncio.timeout(None) as end:
                async for heard in response.aiter_text():  # noqa: B007
                    end.reschedule(asyncio.get_running_loop().time() + 0.05)
        both = await asyncio.gather(http.get(f"{url}/left"), http.get(f"{url}/right"))
    return winners, heard, [response.text for response in both]


async def use_mcp():
    from mcp import StdioServerParameters, stdio_client, types
    from mcp.shared.message import SessionMessage

    async def send(**message):
        parsed = types.jsonrpc_message_adapter.validate_python({"jsonrpc": "2.0", **message})
        await to_server.send(SessionMessage(parsed))
        if "id" not in message:
            return None
        return (await from_server.receive()).message.result

    arguments = [stdio_shop.__file__, str(Path("server.log").absolute())]
    server = StdioServerParameters(command=sys.executable, args=arguments)
    async with stdio_client(server, errlog=subprocess.DEVNULL) as (from_server, to_server):
        await send(id=1, method="initialize", params={"protocolVersion": "2025-06-18"})
        await send(method="notifications/initialized")
        asked = {"name": "status", "arguments": {"order_id": "4821"}}
        return (await send(id=2, method="tools/call", params=asked))["content"][0]["text"]


def use_socket(url):
    from websockets.sync.client import connect

    with connect(url, proxy=None) as socket:
        socket.send("ping")
        heard = [socket.recv()]
        socket.send(b"\x00\xff")
        return [*heard, socket.recv()]


def do_everything(run, url, socket_url, closed_url, job, *, wants_spare=False):
    """The agent of `format-2.json`. Return all that it saw."""
    run.bind(job=job)
    run.world.stub("POST", f"{url}/mail", json={"sent": True})
    seen = {}
    with httpx.Client(verify=False) as http:
        seen["answer"] = talk(http, url)
        seen["pages"] = {page: http.get(f"{url}/{page}").content for page in PAGES}
        with http.stream("GET", f"{url}/endless") as endless:
            seen["endless"] = next(endless.iter_text())
        seen["job"] = http.get(f"{url}/jobs/{job}").text
        with run.aside():
            seen["aside"] = http.get(f"{url}/judge").text
        seen["errors"] = fail(url, closed_url)
        seen["cancelled"] = asyncio.run(give_up(url))

        seen["total"] = total("4821")
        with suppress(KeyError):
            seen["total"] = total("none")
        if wants_spare:
            http.get(f"{url}/stock")
        seen["double"] = double(21)
        seen["mcp"] = asyncio.run(use_mcp())
        seen["socket"] = use_socket(socket_url)
        http.post(f"{url}/mail", json={"to": "shop"})
        password = http.get(f"{url}/account").json()["password"]
        seen["login"] = http.post(f"{url}/login", json={"password": password}).text
    return seen


def serve_customer(url, email):
    """The agent of `format-2.msgpack`. It leaves a body unread, and then raises."""
    with httpx.Client(verify=False) as http:
        messages = [{"role": "user", "content": f"I am {email}. Where is 4821?"}]
        http.post(f"{url}/v1/chat/completions", json={"model": "scripted", "messages": messages})
        image = http.get(f"{url}/image").content
        with http.stream("GET", f"{url}/endless") as endless:
            next(endless.iter_text())
    asyncio.run(give_up(url))
    raise ValueError(f"no refund of {total('4821')[0]} with {len(image)} bytes")
