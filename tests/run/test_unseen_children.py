"""Children whose traffic could pass a run by: pools that are older than it, and bypasses."""

import multiprocessing
import shlex
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.pool import ThreadPool
from urllib.request import urlopen

import pytest

import replay
from replay._adapters import bypasses
from tests.support import commands
from tests.support.children import curl, node, python, record_and_replay, stored_urls

SPAWN = multiprocessing.get_context("spawn")


def fetch(url):
    with urlopen(url) as response:
        return response.read()


def test_the_jobs_of_a_pool_that_is_older_than_the_run(server):
    def act():
        return [
            pool.apply(fetch, [f"{server.url}/1"]),
            pool.map(func=fetch, iterable=[f"{server.url}/2"]),
            list(pool.imap(fetch, [f"{server.url}/3"])),
            threads.map(lambda url: fetch(url), [f"{server.url}/4"]),
        ]

    with SPAWN.Pool(1) as pool, ThreadPool(1) as threads:
        record_and_replay(act)
        with pytest.raises(replay.Mismatch), replay.use("c.json"):
            pool.apply_async(fetch, [f"{server.url}/other"]).wait(60)
        assert len(server.seen) == 4
        assert b"/outside" in pool.apply(fetch, [f"{server.url}/outside"])

    assert stored_urls() == [f"{server.url}/{number}" for number in (1, 2, 3, 4)]


def test_an_executor_whose_worker_started_in_an_earlier_run(server):
    with ProcessPoolExecutor(1, SPAWN) as pool:
        record_and_replay(lambda: pool.submit(fetch, server.url).result(60), server)

    assert len(server.seen) == 1


def unwatched_by(act):
    block = replay.use("c.json", record="all")
    with block:
        case = block._case
        act()
    return "\n".join(case.result.network.unwatched())


def test_a_childs_connection_that_is_not_led_to_the_proxy_is_named(server):
    def act():
        python(f"import socket; socket.create_connection(('127.0.0.1', {server.port})).close()")
        node(f"(await import('net')).connect({server.port}, '127.0.0.1').end()")

    named = unwatched_by(act).splitlines()

    assert [f"connection to 127.0.0.1:{server.port}" in line for line in named] == [True, True]


def test_a_child_that_follows_the_proxy_is_not_named(server):
    def act():
        python(f"import urllib.request; urllib.request.urlopen('{server.url}/1')")
        python(f"import os; os.execvpe('curl', ['curl', '-s', '{server.url}/2'], {{}})")
        node(f"await fetch('{server.url}/3')")

    assert unwatched_by(act) == ""
    assert len(stored_urls()) == 3


ISOLATED = [sys.executable, "-I", "-c", ""]
BYPASSES = {
    "curl's option": lambda: curl("--noproxy", "*", "--version"),
    "a shell's line": lambda: subprocess.run(shlex.join(ISOLATED), shell=True),
    "a variable": lambda: subprocess.run(f"no_proxy=x {sys.executable} -V", shell=True),
    "another executable": lambda: subprocess.run(["python", "-c", ":"], executable="/bin/sh"),
    "Python's child": lambda: python(f"import subprocess; subprocess.run({ISOLATED})"),
    "Python's os.system": lambda: python("import os; os.system('true')"),
    "Node's child": lambda: node(
        f"const [file, ...args] = {ISOLATED}; (await import('child_process')).spawn(file, args)"
    ),
}


@pytest.mark.parametrize("start", BYPASSES.values(), ids=BYPASSES)
def test_a_command_that_could_bypass_the_proxy_is_named(start):
    assert "could bypass the proxy" in unwatched_by(start)


@pytest.mark.parametrize(
    ("line", "could_bypass"),
    [
        ("python3 -X utf8 -I a.py", True),
        ("python3 a.py -I", False),
        ("python3 -m tool -S", False),
        ("curl -sx proxy.test a.test", True),
        ("curl -sS -X POST a.test", False),
        ("git -c http.proxy=p fetch", True),
        ("git clone git@a.test:b", True),
        ("git clone https://a.test/b", False),
    ],
)
def test_which_arguments_could_bypass_the_proxy(line, could_bypass):
    program, *arguments = line.split()

    assert bool(bypasses.in_arguments(program, arguments)) == could_bypass


def test_replay_run_says_so_if_it_saw_nothing():
    done = commands.run("run", "absent.json", "--", sys.executable, "-c", "")

    assert done.exit_code == 0
    assert "There is no absent.json, and no request" in done.output
