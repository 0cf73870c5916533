"""The recorder, `replay find` and the pytest plugin."""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmark import workloads
from benchmark.bench import table
from benchmark.worker import client

TESTS = """
import os
import pytest
from benchmark import workloads, worker

{head}
def test_agent(number{fixture}):
    with worker.client(os.environ["URL"], mock={mock}) as client:
        assert workloads.drive("agent", client, 5) == {expected}
"""
NUMBERED = '@pytest.mark.parametrize("number", range({count}))'
# TOML is cassetter's faster format, and its plugin takes the format from the name in the marker.
CASSETTER = """
@pytest.fixture(scope="module")
def vcr_config():
    return dict(match_on=["method", "uri", "body"])

@pytest.mark.parametrize(
    "number", [pytest.param(n, marks=pytest.mark.vcr(f"{{n}}.toml")) for n in range({count})]
)"""
# Each side's head of the test, its fixture, the flags that load its plugin and those that record.
SIDES = {
    "mock": (NUMBERED, "", [], []),
    "replay": (NUMBERED, ", agent_run", ["-preplay_cassettes"], ["--replay-record=new"]),
    "cassetter": (CASSETTER, "", ["-pcassetter"], ["--record-mode=once"]),
}


def measure(bench):
    table(["", "replay"], (row for rows in (capture, find) for row in rows(bench)))
    tools = [tool for tool in bench.tools if tool in SIDES]
    table(["under pytest", "mock transport", *tools], plugin(bench, tools))


def capture(bench):
    added = {1: [], 0: []}
    for _ in range(bench.rounds * 10):
        plain = bench.run("floor", "capture", store=None, sample=0, size=10).value
        for sample, each in added.items():
            store = bench.folder / "captures"
            spent = bench.run("replay", "capture", store=store, sample=sample, size=10).value
            each.append((spent - plain) / 20 * 1000)
    sampled, unsampled = median(added[1]), median(added[0])
    yield ["a capture adds, a request", f"{sampled:.3f} ms"]
    yield ["the same, not sampled", f"{unsampled:.3f} ms"]


def find(bench, count=10_000):
    import replay

    store = bench.folder / "store"
    recorder = replay.Recorder(store)
    with client(bench.server.url) as live:
        for number in range(count):
            with recorder.capture(f"conversation-{number}", input="Hello"):
                workloads.drive("agent", live, 1 if number % 100 == 0 else 2)
            if number % 100 == 99:
                recorder.flush()
    recorder.flush()
    for flags, lines in (
        (["--not-called", "tool_1"], count // 100),
        (["--id", "conversation-7"], 1),
    ):
        start, command = time.perf_counter(), ["-m", "replay", "find", store, *flags]
        seconds, output = cpu_time(command)
        wall = time.perf_counter() - start
        if output.count("conversation-") < lines or len(output.splitlines()) > lines + 2:
            raise SystemExit(f"replay find printed the wrong captures:\n{output}")
        name = f"`replay find {flags[0]}`, {count:,} two-turn captures"
        yield [name, f"{seconds:.2f} s ({wall:.2f} s elapsed)"]


def plugin(bench, tools, count=1000):
    """Each side has a project of its own, and only its own plugin."""
    expected = bench.record("floor", "agent", 5).value
    environment = {
        **os.environ,
        "URL": bench.server.url,
        "PYTHONPATH": str(Path(__file__).parent.parent),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }

    def pytest(side, *flags):
        project = bench.folder / f"project-{side}"
        seconds, output = cpu_time(["-m", "pytest", "-q", *flags], cwd=project, env=environment)
        if f"{count} passed" not in output:
            raise SystemExit(output)
        return seconds

    loads = {}
    for side in ("mock", *tools):
        head, fixture, loads[side], records = SIDES[side]
        project = bench.folder / f"project-{side}"
        project.mkdir()
        (project / "pytest.ini").touch()
        tests = TESTS.format(
            head=head.format(count=count), fixture=fixture, mock=side == "mock", expected=expected
        )
        (project / "test_agent.py").write_text(tests)
        pytest(side, *loads[side], *records)
    seen = bench.server.seen
    rounds = [
        {side: pytest(side, *flags) for side, flags in loads.items()}
        for _ in range(min(bench.rounds, 5))
    ]
    if bench.server.seen != seen:
        raise SystemExit("the tests reached the server")
    mock = median(seconds["mock"] for seconds in rounds)
    ratios = [median(seconds[tool] / seconds["mock"] for seconds in rounds) for tool in tools]
    yield [f"{count:,} five-turn tests", f"{mock:.1f} s", *(f"{ratio:.2f}×" for ratio in ratios)]


def cpu_time(arguments, **options):
    def spent():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    output = subprocess.check_output([sys.executable, *arguments], text=True, **options)
    return spent() - before, output
