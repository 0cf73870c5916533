"""The longest pause that one capture of each shape causes in its process.

A new process makes the traffic, once without a capture and once with one, while a ticker wakes
each millisecond. A pause is the longest time between two ticks, from the block's start until the
capture is written and freed. The client's own work pauses it too, hence the figure without.
"""

import asyncio
import base64
import gzip
import json
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import brotli
import httpx
import websockets
from websockets.sync.server import serve

import replay
from benchmark import workloads
from benchmark.bench import table

SIZE = 30 * 10**6  # Near the default of max_capture_bytes, which is 32 MiB.
CHAT = "/v1/chat/completions"
LINE = "2026-01-01 10:00:00 INFO worker=3 ok\n"
EVENT = b'data: {"choices":[{"index":0,"delta":{"content":"word "}}]}\n\n'


def prose(size):
    """Text that is quick to redact, which shortens the benchmark and changes no pause."""
    return "The order was paid. " * (size // 20)


@cache
def body(name, size):
    """The headers and the body that the server has at a path."""
    if name in ("gzip", "br"):
        compress = {"gzip": gzip.compress, "br": lambda data: brotli.compress(data, quality=1)}
        return {"content-encoding": name}, compress[name](prose(size).encode())
    if name == "json":
        return workloads.JSON, json.dumps([{"text": prose(1000)}] * (size // 1050)).encode()
    if name == "values":
        return workloads.JSON, json.dumps(list(range(size // 30))).encode()
    if name == "events":
        return {"content-type": "text/event-stream"}, EVENT * (size // 300) + b"data: [DONE]\n\n"
    text = {"log": LINE * (size // 3 // len(LINE)), "text": prose(size), "small": "ok"}[name]
    return {"content-type": "text/plain"}, text.encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        name = self.headers["x-body"]
        if name == "reply":
            headers, [content] = workloads.answer(CHAT, "0")
        else:
            headers, content = body(name, int(self.headers["x-size"]))
        self.send_response(200)
        for header, value in {**headers, "content-length": len(content)}.items():
            self.send_header(header, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Shapes:
    """Each method makes its data, and returns the traffic to send and the block's `input`."""

    def __init__(self, client, socket_url, size):
        self.client, self.socket_url, self.size = client, socket_url, size

    async def fetch(self, name, content=None):
        """Read a body as it comes and keep none of it, so that the client itself pauses little."""
        headers = {"x-body": name, "x-size": str(self.size)}
        method, path = ("POST", CHAT) if content else ("GET", "/data")
        async with self.client.stream(method, path, content=content, headers=headers) as response:
            async for _ in response.aiter_raw():
                await asyncio.sleep(0)

    def download(self, name):
        return lambda: self.fetch(name), None

    def ask(self, contents, name="reply"):
        async def send():
            for content in contents:
                await self.fetch(name, content)

        return send, None

    def image(self):
        data = base64.b64encode(random.Random(0).randbytes(self.size * 3 // 4)).decode()
        picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
        return self.ask([chat([[picture]])])

    def stream(self):
        return self.ask([chat(["Talk"])], "events")

    def history(self):
        turns = [workloads.prose(number, self.size // 200_000) for number in range(500)]
        return self.ask([chat(turns[:count]) for count in range(1, 501)])

    def requests(self):
        async def send():
            for _ in range(self.size // 6000):
                await self.fetch("small")

        return send, None

    def socket(self, messages, length):
        text = json.dumps({"type": "note", "text": prose(length)})

        async def talk():
            options = {"max_size": None, "compression": None, "proxy": None}
            async with websockets.connect(self.socket_url, **options) as socket:
                await socket.send(f"{messages} {length}")
                for _ in range(messages):
                    assert len(await socket.recv()) == len(text)
                    await asyncio.sleep(0)

        return talk, None

    def frozen(self, kind):
        if kind == "text":
            result = prose(self.size)
        elif kind == "bytes":
            result = random.Random(0).randbytes(self.size * 3 // 4)
        else:
            result = [{"id": number, "tags": ["a", "b"]} for number in range(self.size // 150)]

        @replay.frozen
        async def query():
            return result

        return query, None

    def input(self, kind):
        message = {"role": "user", "content": "Hello"}
        value = {"text": "é" + prose(self.size), "values": [message] * 6600}[kind]
        return lambda: self.fetch("small"), value


def chat(contents):
    messages = [{"role": "user", "content": content} for content in contents]
    return json.dumps({"model": "m", "messages": messages}).encode()


RULES = {"redact_text": [r"door code \w+"], "personal": [r"CUST-\d+"]}
# It reads the trace and keeps nothing, since the other rows measure saving.
KEEP = {"sample": 0, "keep": lambda trace: len(trace.tool_calls) < 0}
# Each row's method of `Shapes` with its arguments, and the recorder's arguments.
ROWS = {
    "a log of 10 MB": (["download", "log"], {}),
    "one line of 30 MB": (["download", "text"], {}),
    "a JSON body of 30 MB": (["download", "json"], {}),
    "a million JSON values": (["download", "values"], {}),
    "an image of 30 MB in base64": (["image"], {}),
    "30 MB in gzip": (["download", "gzip"], {}),
    "30 MB in Brotli": (["download", "br"], {}),
    "a stream of 100,000 events": (["stream"], {}),
    "a WebSocket, 20,000 messages": (["socket", 20_000, 100], {}),
    "a WebSocket, 25 messages of 1 MB": (["socket", 25, 10**6], {}),
    "a history of 500 turns": (["history"], {}),
    "5,000 small requests": (["requests"], {}),
    "a frozen text of 30 MB": (["frozen", "text"], {}),
    "frozen bytes, 22 MB": (["frozen", "bytes"], {}),
    "a frozen list, a million values": (["frozen", "rows"], {}),
    "an `input` of 30 MB": (["input", "text"], {}),
    "an `input` of 20,000 values": (["input", "values"], {}),
    "the line, with regexes of one's own": (["download", "text"], RULES),
    "the history, with a `personal` function": (["history"], {"personal": [lambda text: []]}),
    "the line, with `keep`": (["download", "text"], KEEP),
    "the history, with `keep`": (["history"], KEEP),
    "the stream, with `keep`": (["stream"], KEEP),
    "the image, with `keep`": (["image"], KEEP),
}


def measure(bench):
    def talk(peer):
        messages, length = map(int, peer.recv().split())
        text = json.dumps({"type": "note", "text": prose(length)})
        for _ in range(messages):
            peer.send(text)
        deque(peer, maxlen=0)

    def row(name):
        command = [sys.executable, "-m", "benchmark.pauses", name, url, socket_url]
        pauses = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        plain, captured = pauses["plain"], pauses["captured"]
        figures = (plain["thread"], captured["thread"], plain["task"], captured["task"])
        return [name, *(f"{each:.0f}" for each in figures)]

    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        serve(talk, "127.0.0.1", 0, compression=None) as sockets,
    ):
        for each in (server, sockets):
            threading.Thread(target=each.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_address[1]}"
        socket_url = f"ws://127.0.0.1:{sockets.socket.getsockname()[1]}"
        head = ["longest pause, ms", "a thread, no capture", "a thread, capture"]
        table([*head, "a task, no capture", "a task, capture"], map(row, ROWS))
        server.shutdown()


class Ticker:
    """The longest time between two ticks."""

    def __init__(self):
        self.longest = 0
        self._last = time.perf_counter()

    def tick(self):
        now = time.perf_counter()
        self.longest = max(self.longest, (now - self._last) * 1000)
        self._last = now


@contextmanager
def ticking():
    """Run one ticker in a thread and one in a task of the loop that makes the traffic."""
    tickers = {"thread": Ticker(), "task": Ticker()}
    is_over = threading.Event()

    def in_thread():
        while not is_over.is_set():
            time.sleep(0.001)
            tickers["thread"].tick()

    async def in_task():
        while True:
            await asyncio.sleep(0.001)
            tickers["task"].tick()

    thread = threading.Thread(target=in_thread)
    thread.start()
    task = asyncio.create_task(in_task())
    try:
        yield tickers
    finally:
        is_over.set()
        task.cancel()
        thread.join()


async def _play(name, url, socket_url):
    (method, *arguments), options = ROWS[name]
    pauses = {}
    with tempfile.TemporaryDirectory() as store:
        recorder = replay.Recorder(store, **options)
        async with httpx.AsyncClient(base_url=url, timeout=60, trust_env=False) as client:
            shapes = Shapes(client, socket_url, SIZE)
            await shapes.fetch("small")  # The client imports much at its first request.
            await shapes.socket(1, 100)[0]()
            send, input = getattr(shapes, method)(*arguments)
            for side in ("plain", "captured"):
                is_captured = side == "captured"
                with ticking() as tickers:
                    with recorder.capture("one", input=input) if is_captured else nullcontext():
                        await send()
                    if not await asyncio.to_thread(recorder.flush, 300):
                        raise SystemExit(f"{name} was not saved in time")
                    await asyncio.sleep(0.02)
                pauses[side] = {where: ticker.longest for where, ticker in tickers.items()}
    counted = {stat: count for stat, count in asdict(recorder.stats).items() if count}
    if counted != {"skipped" if options is KEEP else "written": 1}:
        raise SystemExit(f"{name} went wrong: {counted}")
    print(json.dumps(pauses))


if __name__ == "__main__":
    asyncio.run(_play(*sys.argv[1:]))
