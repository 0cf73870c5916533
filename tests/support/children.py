"""Starting child processes, and the programs and packages that they need."""

import subprocess
import sys
from pathlib import Path

import replay
from tests.support.programs import program

EXAMPLE = Path(__file__).parents[2] / "examples" / "javascript"


def output(*command, check=True, **options):
    """Run a command to its end, and return what it printed."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done.stdout.strip()


def python(source, *arguments, **options):
    return output(sys.executable, "-c", source, *arguments, **options)


def node(source, *arguments, **options):
    return output(program("node"), "--input-type=module", "-e", source, *arguments, **options)


def curl(*arguments, **options):
    return output(program("curl"), "-sS", *arguments, **options)


def stored_urls(path="c.json"):
    return [interaction.request.url for interaction in replay.load(path).interactions]


def record_and_replay(act, *servers):
    """Record `act`, stop the servers, and return its result, which a replay must repeat."""
    with replay.use("c.json", record="all"):
        live = act()
    for server in servers:
        server.stop()
    with replay.use("c.json"):
        assert act() == live
    return live


def use_npm_packages():
    """Make the example's npm packages importable from the working folder, or skip the test."""
    program(str(EXAMPLE / "node_modules" / ".bin" / "anthropic-ai-sdk"))
    Path("node_modules").symlink_to(EXAMPLE / "node_modules")
