"""Prints the tables of docs/performance.md."""

import argparse
import os
import platform
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmark import growth, pauses, proxy, report, review, service, sockets, versus, workflows
from benchmark.bench import Bench

TABLES = {
    "replay": versus.replays,
    "record": versus.recording,
    "workflows": workflows.measure,
    "pauses": pauses.measure,
    "service": service.measure,
    "growth": growth.measure,
    "proxy": proxy.measure,
    "sockets": sockets.measure,
    "review": review.measure,
    "report": report.measure,
}

parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
parser.add_argument("--only", choices=TABLES, action="append", help="default: every table")
parser.add_argument("--rounds", type=int, default=11, help="each figure is their median")
parser.add_argument("--cap", type=int, default=60, help="seconds that a peer gets for one job")
parser.add_argument("--no-peers", action="store_true", help="only replay and the floor")
given = parser.parse_args()

packages = ", ".join(f"{name} {version(name)}" for name in ("httpx2", "vcrpy", "cassetter"))
print(
    f"Python {platform.python_version()}, {os.cpu_count()} cores, {platform.machine()}; {packages}"
)
with tempfile.TemporaryDirectory() as folder:
    # Every side runs from cached bytecode, as an installed package does.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = os.path.join(folder, "bytecode")
    bench = Bench(Path(folder), rounds=given.rounds, cap=given.cap, peers=not given.no_peers)
    try:
        for name in given.only or TABLES:
            TABLES[name](bench)
    finally:
        bench.stop()
