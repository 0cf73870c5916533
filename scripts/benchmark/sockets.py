"""Replaying one WebSocket with many messages, beside cassetter.

The client sends a question and reads nine JSON messages in answer, again and again. A figure is
the CPU time of all the threads of a new process, from loading the cassette to the end of the run.
"""

import asyncio
import hashlib
import json
import subprocess
import sys
import threading
import time
from statistics import median

import websockets
from websockets.sync.server import serve

from benchmark.bench import table

# cassetter 0.17 cannot load its own recording of the larger size.
SIZES = {"replay": (10_000, 100_000), "cassetter": (10_000,)}
ANSWERS = 9
SUFFIXES = {"replay": ".json", "cassetter": ".yaml"}


def measure(bench):
    visits = []

    def answer(peer):
        visits.append(peer)
        for text in peer:
            number = json.loads(text)["number"]
            for piece in range(ANSWERS):
                delta = {
                    "type": "delta",
                    "event_id": f"e{number}_{piece}",
                    "delta": f"word {piece} ",
                }
                peer.send(json.dumps(delta))

    rows = []
    with serve(answer, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}/feed"
        for tool in (tool for tool in SIZES if tool in bench.tools):
            for size in SIZES[tool]:
                path = bench.folder / f"socket-{size}{SUFFIXES[tool]}"
                recorded = _run(tool, "all", path, url, size)
                before = len(visits)
                replays = [_run(tool, "none", path, url, size) for _ in range(bench.rounds)]
                if len(visits) != before or any(r["heard"] != recorded["heard"] for r in replays):
                    raise SystemExit(f"{tool} did not replay the socket faithfully")
                seconds = median(each["seconds"] for each in replays)
                figures = (recorded["seconds"], seconds, path.stat().st_size / 1e6)
                rows.append([tool, f"{size:,}", *(f"{figure:.2f}" for figure in figures)])
    table(["tool", "messages", "record, s", "replay, s", "file, MB"], rows)


def _run(*arguments):
    command = [sys.executable, "-m", "benchmark.sockets", *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


async def _talk(url, size):
    heard = hashlib.sha256()
    async with websockets.connect(url) as socket:
        for number in range(size // (ANSWERS + 1)):
            await socket.send(json.dumps({"type": "ask", "number": number}))
            for _ in range(ANSWERS):
                heard.update(json.dumps(json.loads(await socket.recv()), sort_keys=True).encode())
    return heard.hexdigest()


def _play(tool, mode, path, url, size):
    if tool == "replay":
        from replay import use

        block = use(path, record=mode)
    else:
        from cassetter import use_cassette

        block = use_cassette(path, record_mode=mode, intercept=["websockets"])
    start = time.process_time()
    with block:
        heard = asyncio.run(_talk(url, int(size)))
    print(json.dumps({"seconds": time.process_time() - start, "heard": heard}))


if __name__ == "__main__":
    _play(*sys.argv[1:])
