"""Against the peers and the floor."""

import subprocess
import sys
from collections import defaultdict
from statistics import median

from benchmark.bench import NoResult, table, verdict

REPLAYS = [
    ("agent, 10 turns", "agent", 10, 2),
    ("agent, 50 turns", "agent", 50, 1.5),
    ("agent, 500 turns", "agent", 500, 1.5),
    ("1,000 small GETs", "gets", 1000, 1.5),
    ("a stream of 2,000 events", "stream", 2000, 2.5),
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
    def row(name, workload, size, target):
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
        row = cells(bench, ratios, times)
        return [name, f"{floor * 1000:.1f} ms", *row, verdict(ratios["replay"], target, "×")]

    table(["load + replay", "floor", *bench.tools, "target"], (row(*each) for each in REPLAYS))


def recording(bench):
    def rows():
        ratios, floor = interleaved(
            bench, bench.tools, lambda tool: bench.record(tool, "agent", 50).seconds
        )
        name = f"record + save, 50 turns (live: {floor * 1000:.0f} ms)"
        yield [name, *cells(bench, ratios, times), verdict(ratios["replay"], 2.5, "×")]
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
        yield ["extra memory, recording 500 turns", *shown, verdict(extra["replay"], 40, " MB")]
        # The targets are an eighth of 2.4 MB and a sixtieth of 183 MB, should no peer finish.
        for size, factor, otherwise in ((50, 8, 2.4), (500, 60, 183)):
            paths = {tool: bench.path(tool, f"agent-{size}") for tool in bench.tools}
            sizes = {t: path.stat().st_size / 1e6 for t, path in paths.items() if path.exists()}
            best = min((mb for tool, mb in sizes.items() if tool != "replay"), default=otherwise)
            target = verdict(sizes["replay"], round(best / factor, 2), " MB")
            yield [f"file, {size} turns", *cells(bench, sizes, "{:.2f} MB".format), target]
        modules = {tool: tool.split()[0].replace("vcrpy", "vcr") for tool in bench.tools}
        imports = {tool: import_time(module, bench.rounds) for tool, module in modules.items()}
        shown = cells(bench, imports, "{:.1f} ms".format)
        yield ["import", *shown, verdict(imports["replay"], 30, " ms")]
        first_use = import_time("replay; replay.use", bench.rounds)
        yield ["import, and all that `use` needs", f"{first_use:.0f} ms", *[""] * len(bench.tools)]

    table(["", *bench.tools, "target"], rows())


def import_time(statement, rounds):
    code = (
        f"import time; t = time.process_time(); import {statement}; print(time.process_time() - t)"
    )
    runs = (subprocess.check_output([sys.executable, "-c", code]) for _ in range(rounds))
    return median(map(float, runs)) * 1000
