"""One agent on each stack: recorded, replayed under another hash seed, and re-recorded.

The suite runs the stacks of the `agents` group. `scripts/stacks` runs each other group in an
environment of its own, and names it in STACK_GROUP.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import replay
from tests.stacks.table import CALLS, QUIET, STACKS, order
from tests.support.agent_job import ANSWER, Job
from tests.support.servers import Shop

ROOT = Path(__file__).resolve().parents[2]
GROUP = os.environ.get("STACK_GROUP", "agents")
RESULTS = ["order 1 is paid", "order 2 is paid", "order 1 is refunded"]


def do_the_job(stack, job, mode):
    with replay.use("agent.json", record=mode, output_tools=stack.output_tools) as run:
        assert stack.run(job) == ANSWER
    for trace in (run.trace, replay.load("agent.json").trace):
        trace.assert_calls([(name, order(number)) for name, number in CALLS])
        for made, result in zip(trace.tool_calls, RESULTS, strict=True):
            assert made.result in (result, f'{{"result": "{result}"}}')
        trace.assert_order("status", "refund", informed=True)
        trace.assert_grounded("has been refunded", by="refund", result="is refunded")
        trace.assert_not_called("refund", order("2"))
        assert sorted(request.method for request in trace.requests) == ["GET", "GET", "POST"]
        assert trace.turn(-1) == trace
    for sent in replay.load("agent.json").interactions:
        if sent.request.is_tool_call:  # The framework's context is not among the arguments.
            assert list(sent.request.json()) == ["order_id"]


@pytest.mark.filterwarnings("ignore", "error::replay.ReplayWarning")
@pytest.mark.parametrize("stack", [stack for stack in STACKS if stack.group == GROUP], ids=str)
def test_it_is_recorded_replayed_and_recorded_again(stack, monkeypatch, tmp_path):
    for name, value in (QUIET | {"HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    pytest.importorskip(stack.package)
    with stack.model() as model, Shop() as shop:
        do_the_job(stack, Job(model.base_url, shop.url), "all")
    assert shop.refunded == {"1"}

    monkeypatch.setenv("PYTHONHASHSEED", "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    arguments = [str(STACKS.index(stack)), model.base_url, shop.url]
    command = [sys.executable, "-m", "tests.stacks.test_stacks", *arguments]
    replayed = subprocess.run(command, capture_output=True, text=True)
    assert replayed.returncode == 0, replayed.stderr

    with stack.model() as model, Shop() as shop:
        do_the_job(stack, Job(model.base_url, shop.url, system="Be brief."), "changed")
    assert len(model.seen) == len(stack.script)
    assert shop.seen == []
    assert "Be brief." in Path("agent.json").read_text(encoding="utf-8")


if __name__ == "__main__":  # The replay, whose servers have stopped.
    do_the_job(STACKS[int(sys.argv[1])], Job(*sys.argv[2:]), "none")
