"""`replay run`."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import program

RUN = [sys.executable, "-m", "replay", "run"]


def run(*arguments, **options):
    return subprocess.run([*RUN, *arguments], capture_output=True, text=True, **options)


def test_it_records_replays_and_words_a_miss(secure):
    post = ["--", program("curl"), "-sS", "-d", "@-", secure.url]
    live = run("c.json", "--record", "new", *post, input="a=1")
    secure.stop()
    replayed = run("c.json", *post, input="a=1")
    changed = run("c.json", *post, input="a=2")

    assert (live.returncode, live.stderr) == (0, "Recorded c.json\n")
    assert (replayed.returncode, replayed.stdout, replayed.stderr) == (0, live.stdout, "")
    assert changed.returncode == 1
    assert "replay run c.json --record " in changed.stderr


def test_a_command_that_fails_keeps_its_status_and_saves_nothing(server):
    line = f"{program('curl')} -s {server.url}; echo oops >&2; exit 7"
    done = run("c.json", "--record", "all", "--", "sh", "-c", line)

    assert done.returncode == 7
    assert done.stderr.startswith("oops\n")
    assert "sh: it could bypass the proxy" in done.stderr
    assert not Path("c.json").exists()


@pytest.mark.parametrize(("trap", "status"), [("trap 'exit 5' TERM", 5), (":", 143)])
def test_a_signal_is_passed_on(trap, status):
    command = [*RUN, "c.json", "--", "sh", "-c", f"{trap}; echo ready; read never"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)

        assert process.wait(60) == status


def test_a_program_that_does_not_exist_is_an_error():
    done = run("c.json", "--", "no-such-program")

    assert done.returncode == 2
    assert "no-such-program cannot be started" in done.stderr
