"""The recorder, `replay find` and the pytest plugin, which the peers have no match for."""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmark import workloads
from benchmark.bench import table, verdict
from benchmark.worker import client

TESTS = """
import os
import pytest
from benchmark import workloads, worker

@pytest.mark.parametrize("number", range({count}))
def test_agent(number{fixture}):
    with worker.client(os.environ["URL"], mock={mock}) as client:
        assert workloads.drive("agent", client, 5) == {expected}
"""


def measure(bench):
    table(
        ["", "replay", "target"], (row for rows in (capture, find, plugin) for row in rows(bench))
    )


def capture(bench):
    added = {1: [], 0: []}
    for _ in range(bench.rounds * 10):
        plain = bench.run("floor", "capture", store=None, sample=0, size=10).value
        for sample, each in added.items():
            store = bench.folder / "captures"
            spent = bench.run("replay", "capture", store=store, sample=sample, size=10).value
            each.append((spent - plain) / 20 * 1000)
    sampled, unsampled = median(added[1]), median(added[0])
    yield ["a capture adds, a request", f"{sampled:.3f} ms", verdict(sampled, 0.2, " ms")]
    yield ["the same, not sampled", f"{unsampled:.3f} ms", "next to nothing"]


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
    for flags, lines, target in (
        (["--not-called", "tool_1"], count // 100, 5),
        (["--id", "conversation-7"], 1, None),
    ):
        start, command = time.perf_counter(), ["-m", "replay", "find", store, *flags]
        seconds, output = cpu_time(command)
        wall = time.perf_counter() - start
        if output.count("conversation-") < lines or len(output.splitlines()) > lines + 2:
            raise SystemExit(f"replay find printed the wrong captures:\n{output}")
        name = f"`replay find {flags[0]}`, {count:,} two-turn captures"
        shown = f"{seconds:.2f} s ({wall:.2f} s elapsed)"
        yield [name, shown, verdict(seconds, target, " s") if target else "does not read them all"]


def plugin(bench, count=1000):
    project = bench.folder / "project"
    project.mkdir()
    (project / "pytest.ini").touch()
    expected = bench.record("floor", "agent", 5).value
    for name, fixture in (("mock", ""), ("replay", ", agent_run")):
        tests = TESTS.format(count=count, fixture=fixture, mock=not fixture, expected=expected)
        (project / f"test_{name}.py").write_text(tests)
    environment = {
        **os.environ,
        "URL": bench.server.url,
        "PYTHONPATH": str(Path(__file__).parent.parent),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }

    def pytest(*arguments):
        seconds, output = cpu_time(["-m", "pytest", "-q", *arguments], cwd=project, env=environment)
        if f"{count} passed" not in output:
            raise SystemExit(output)
        return seconds

    ours = ("-preplay_cassettes", "test_replay.py")
    pytest(*ours, "--replay-record=new")
    seen = bench.server.seen
    pairs = [(pytest("test_mock.py"), pytest(*ours)) for _ in range(min(bench.rounds, 5))]
    if bench.server.seen != seen:
        raise SystemExit("the tests reached the server")
    ratio, mock = median(b / a for a, b in pairs), median(a for a, _ in pairs)
    name = f"{count:,} five-turn tests under pytest (on a mock transport: {mock:.1f} s)"
    yield [name, f"{ratio:.2f}×", verdict(ratio, 1.3, "×")]


def cpu_time(arguments, **options):
    def spent():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    output = subprocess.check_output([sys.executable, *arguments], text=True, **options)
    return spent() - before, output
