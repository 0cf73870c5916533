"""scripts/fuzz tries every parser, and does not overlook a fault."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from replay._providers.registry import PROVIDERS

ROOT = Path(__file__).resolve().parents[2]
WITH_A_FAULT = """
import runpy
from replay._interaction import bodies

bodies._split_multipart = lambda body, mark: 1 / 0
runpy.run_module("fuzzing", run_name="__main__")
"""


@pytest.mark.skipif(os.name != "posix", reason="the fuzzer needs POSIX timers and limits")
def test_one_round_finds_a_planted_fault_and_no_other(tmp_path):
    paths = os.pathsep.join(filter(None, ("scripts", os.environ.get("PYTHONPATH"))))
    done = subprocess.run(
        [sys.executable, "-c", WITH_A_FAULT, "0", "--seed", "1"],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": paths, "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (1, ["Seed 1, faults: 1"]), done
    assert "--case multipart:1:0" in done.stdout
    assert [wire.name for wire in PROVIDERS if f"\n{wire.name} " not in done.stdout] == []
