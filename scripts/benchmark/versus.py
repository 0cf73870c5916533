"""Against the peers and the floor."""

import subprocess
import sys
from collections import defaultdict
from statistics import median

from benchmark.bench import NoResult, table

REPLAYS = [
    ("agent, 10 turns", "agent", 10),
    ("agent, 50 turns", "agent", 50),
    ("agent, 500 turns", "agent", 500),
    ("1,000 small GETs", "gets", 1000),
    ("a stream of 2,000 events", "stream", 2000),
]
# A peer that has spent this many seconds on a row sits out its remaining rounds.
PEER_SECONDS = 10


def interleaved(bench, tools, measure):
    """Each tool's median multiple of the floor of the same round, and the floor's median."""
    ratios, spent, floors = defaultdict(list), defaultdict(float), []
    for _ in range(bench.rounds):
        floors.append(measure("floor"))
        for tool in tools:
            if tool == "replay" or spent[tool] < PEER_SECONDS:
                try:
                    spent[tool] += (seconds := measure(tool))
                    ratios[tool].append(seconds / floors[-1])
                except NoResult:
                    spent[tool] = PEER_SECONDS
    return {tool: median(each) for tool, each in ratios.items()}, median(floors)


def cells(bench, values, form):
    return [form(values[tool]) if tool in values else bench.excuses[tool] for tool in bench.tools]


def times(ratio):
    return f"{ratio:.2f}×" if ratio < 10 else f"{ratio:.0f}×"


def replays(bench):
    def row(name, workload, size):
        expected, tools = bench.record("floor", workload, size).value, []
        for tool in bench.tools:
            try:
                bench.record(tool, workload, size)
                tools.append(tool)
            except NoResult:
                continue
        ratios, floor = interleaved(
            bench, tools, lambda tool: bench.replay(tool, workload, size, expected).seconds
        )
        return [name, f"{floor * 1000:.1f} ms", *cells(bench, ratios, times)]

    table(["load + replay", "floor", *bench.tools], (row(*each) for each in REPLAYS))


def recording(bench):
    def rows():
        ratios, floor = interleaved(
            bench, bench.tools, lambda tool: bench.record(tool, "agent", 50).seconds
        )
        name = f"record + save, 50 turns (live: {floor * 1000:.0f} ms)"
        yield [name, *cells(bench, ratios, times)]
        memory = {}
        for tool in ("floor", *bench.tools):
            bench.stop(tool)  # The peak of a process never falls, so each starts afresh.
            try:
                before = bench.record(tool, "agent", 2).rss
                memory[tool] = (bench.record(tool, "agent", 500).rss - before) / 1e6
            except NoResult:
                continue
        extra = {tool: max(peak - memory["floor"], 0) for tool, peak in memory.items()}
        shown = cells(bench, extra, "{:.0f} MB".format)
        yield ["extra memory, recording 500 turns", *shown]
        for size in (50, 500):
            paths = {tool: bench.path(tool, f"agent-{size}") for tool in bench.tools}
            sizes = {t: path.stat().st_size / 1e6 for t, path in paths.items() if path.exists()}
            yield [f"file, {size} turns", *cells(bench, sizes, "{:.2f} MB".format)]
        modules = {tool: tool.split()[0].replace("vcrpy", "vcr") for tool in bench.tools}
        imports = {tool: import_time(module, bench.rounds) for tool, module in modules.items()}
        yield ["import", *cells(bench, imports, "{:.1f} ms".format)]
        blank = [""] * (len(bench.tools) - 1)
        first_use = import_time("replay; replay.use", bench.rounds)
        yield ["import, and all that `use` needs", f"{first_use:.0f} ms", *blank]
        path = str(bench.path("replay", "agent-2"))
        opening = f"replay; replay.use({path!r}, record='none').__enter__()"
        first_run = import_time(opening, bench.rounds)
        yield ["the same, and opening the first run", f"{first_run:.0f} ms", *blank]

    table(["", *bench.tools], rows())


def import_time(statement, rounds):
    code = (
        f"import time; t = time.process_time(); import {statement}; print(time.process_time() - t)"
    )
    runs = (subprocess.check_output([sys.executable, "-c", code]) for _ in range(rounds))
    return median(map(float, runs)) * 1000
