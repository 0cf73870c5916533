"""What a store holds, read as a user would."""

import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from textwrap import dedent
from urllib.parse import urlsplit

import replay

STORE = Path("captures")
PATIENCE = 60  # Seconds. Only a failing test waits this long.


def captures(recorder=None):
    """Oldest first."""
    assert recorder is None or recorder.flush(PATIENCE)
    return [replay.load(file) for file in sorted(STORE.glob("*.msgpack"))]


def paths(capture):
    return [urlsplit(each.request.url).path for each in capture.interactions]


def paths_by_id(recorder=None):
    found = captures(recorder)
    assert len({capture.origin.id for capture in found}) == len(found)
    return {capture.origin.id: paths(capture) for capture in found}


def counts(recorder):
    assert recorder.flush(PATIENCE)
    return {name: count for name, count in asdict(recorder.stats).items() if count}


def run_script(source, *arguments):
    Path("script.py").write_text(dedent(source))
    command = [sys.executable, "script.py", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert done.returncode == 0, done.stderr
    return done
