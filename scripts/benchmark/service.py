"""What capturing every conversation does to the latency of a service under load.

Three copies of one FastAPI service run under uvicorn, and only one has a recorder. The difference
between the other two is the noise. They take turns under the same load, whose requests leave at
random times, answered or not. A latency counts from the time at which its request was due. The
model and the shop are scripted, on loopback.
"""

import asyncio
import json
import os
import random
import socket
import subprocess
import sys
import time
from collections import deque
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict
from functools import partial
from statistics import median, quantiles

import httpx

from benchmark import workloads
from benchmark.bench import table

# Requests a second, and the seconds that each of a request's two model calls takes.
LOADS = ((20, 0.3), (50, 0.3), (50, 0))
ROUNDS = 30
ROUND_SECONDS = 2
TURNS = 2


def measure(bench):
    head = ["load", "p50, ms", "with capture", "p99, ms", "with capture"]
    rows = (
        asyncio.run(_compare(bench.folder / f"service-{rate}-{delay}", rate, delay))
        for rate, delay in LOADS
    )
    table([*head, "p99 changes by", "in a second copy without"], rows)


async def _compare(store, rate, delay):
    backend = await asyncio.start_server(partial(_answer, delay), "127.0.0.1", 0)
    url = f"http://127.0.0.1:{backend.sockets[0].getsockname()[1]}"
    latencies = {"plain": [], "captured": [], "control": []}
    async with backend:
        with ExitStack() as stack:
            ports = {
                "plain": stack.enter_context(_serving(url, "")),
                "captured": stack.enter_context(_serving(url, store)),
                "control": stack.enter_context(_serving(url, "")),
            }
            for port in ports.values():  # Start-up is not measured, on either side.
                await _ask(port, "/flush")
                await _load(port, -1, rate, seconds=1)
            for number in range(ROUNDS):
                sides = deque(ports)
                sides.rotate(number)
                for side in sides:
                    latencies[side] += await _load(ports[side], number, rate, ROUND_SECONDS)
            stats = await _ask(ports["captured"], "/flush")
    sent = rate + len(latencies["captured"])
    counted = {name: count for name, count in stats.items() if count}
    if counted != {"written": sent} or len(list(store.glob("*.msgpack"))) != sent:
        raise SystemExit(f"Of {sent} captures, not all were written whole: {counted}")
    p50 = [median(each) for each in latencies.values()]
    p99 = [quantiles(each, n=100)[-1] for each in latencies.values()]
    return [
        f"{rate} a second, {delay * 1000:g} ms a model call",
        *(f"{seconds * 1000:.1f}" for seconds in (*p50[:2], *p99[:2])),
        *(f"{seconds / p99[0] - 1:+.1%}" for seconds in p99[1:]),
    ]


async def _load(port, seed, rate, seconds):
    """Return each request's latency. No capture is left to be saved in the other side's turn."""

    async def converse(number, due):
        await asyncio.sleep(due - time.perf_counter())
        if len(await _ask(port, f"/conversations/{seed}-{number}")) != TURNS:
            raise SystemExit("The service gave a wrong answer.")
        return time.perf_counter() - due

    chooser, start = random.Random(seed), time.perf_counter() + 0.02
    times = [start + chooser.uniform(0, seconds) for _ in range(rate * seconds)]
    latencies = await asyncio.gather(*map(converse, range(len(times)), times))
    await _ask(port, "/flush")
    return latencies


async def _ask(port, path):
    """A bare client, which leaves the machine's cores to what is measured."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"POST {path} HTTP/1.1\r\nHost: service\r\nConnection: close\r\n\r\n".encode())
    head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    writer.close()
    if not head.startswith(b"HTTP/1.1 200"):
        raise SystemExit(f"The service failed: {head}")
    return json.loads(body)


async def _answer(delay, reader, writer):
    """Play the model and the shop on one connection."""
    try:
        while True:
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = dict(line.lower().split(": ", 1) for line in lines)
            await reader.readexactly(int(headers.get("content-length", 0)))
            method, path, _ = first.split()
            if method == "POST":
                await asyncio.sleep(delay)
            _, [body] = workloads.answer(path, headers.get("x-turn"))
            head = (
                f"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {len(body)}"
            )
            writer.write(f"{head}\r\n\r\n".encode() + body)
    except (asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
        writer.close()


@contextmanager
def _serving(backend, store):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = listener.getsockname()[1]
        command = [sys.executable, "-m", "uvicorn", "--factory", "benchmark.service:application"]
        command += ["--log-level=warning", f"--fd={listener.fileno()}"]
        environment = {**os.environ, "BACKEND_URL": backend, "CAPTURE_STORE": str(store)}
        process = subprocess.Popen(command, env=environment, pass_fds=[listener.fileno()])
    try:
        yield port
    finally:
        process.terminate()
        process.wait()


def application():
    """The service. Its agent has a system prompt of 8 KB and 8 tools, and makes 4 requests."""
    from fastapi import FastAPI

    import replay

    app = FastAPI()
    store = os.environ["CAPTURE_STORE"]
    recorder = replay.Recorder(store) if store else None
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=None)
    client = httpx.AsyncClient(base_url=os.environ["BACKEND_URL"], limits=limits, trust_env=False)

    @app.post("/conversations/{id}")
    async def converse(id: str):
        question = f"Where is order {id}? Write to ann.lee@mail.test."
        with recorder.capture(id, input=question) if recorder else nullcontext():
            return await _agent(client, question)

    @app.post("/flush")
    def flush():
        return asdict(recorder.stats) if recorder and recorder.flush() else {}

    return app


async def _agent(client, question):
    messages = [
        {"role": "system", "content": workloads.SYSTEM},
        {"role": "user", "content": question},
    ]
    statuses = []
    for turn in range(TURNS):
        body = {"model": "m", "messages": messages, "tools": workloads.TOOLS}
        headers = {"authorization": "Bearer sk-" + "aB3dE5gH" * 6, "x-turn": str(turn)}
        reply = await client.post("/v1/chat/completions", json=body, headers=headers)
        message = reply.json()["choices"][0]["message"]
        order = await client.get(f"/orders/{turn}")
        call_id = message["tool_calls"][0]["id"]
        messages += [message, {"role": "tool", "tool_call_id": call_id, "content": order.text}]
        statuses.append(order.json()["status"])
    return statuses
