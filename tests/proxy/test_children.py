"""Each way to start a child, and each client in it, recorded and then replayed with no server."""

import asyncio
import json
import multiprocessing
import os
import shlex
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.error import URLError
from urllib.request import urlopen

import anyio
import pytest

import replay
from tests.support.children import curl, node, output, python, record_and_replay, stored_urls
from tests.support.programs import program


def with_asyncio(command, run=asyncio.run):
    async def start():
        await (await asyncio.create_subprocess_exec(*command)).wait()

    run(start())


STARTERS = {
    "subprocess": subprocess.run,
    "own env": lambda command: subprocess.run(command, env={"no_proxy": "*"}),
    "shell": lambda command: subprocess.run(shlex.join(command), shell=True),
    "asyncio": with_asyncio,
    "uvloop": lambda command: with_asyncio(command, pytest.importorskip("uvloop").run),
    "anyio": lambda command: anyio.run(anyio.run_process, command),
    "os.system": lambda command: os.system(shlex.join(command)),
    "os.spawnv": lambda command: os.spawnv(os.P_WAIT, command[0], command),
    "posix_spawn": lambda command: os.waitpid(os.posix_spawn(command[0], command, {}), 0),
    "Python's child": lambda command: python(
        "import subprocess, sys; subprocess.run(sys.argv[1:], env={})", *command
    ),
    "Node's child": lambda command: node(
        "import {spawn} from 'child_process';"
        "spawn(process.argv[1], process.argv.slice(2), {env: {}})",
        *command,
    ),
    "Node's synchronous child": lambda command: node(
        "import {execFileSync} from 'child_process';"
        "execFileSync(process.argv[1], process.argv.slice(2), {env: {}})",
        *command,
    ),
}


@pytest.mark.parametrize("start", STARTERS.values(), ids=STARTERS)
def test_each_way_to_start_a_program(secure, start):
    def act():
        Path("out").unlink(missing_ok=True)
        start([program("curl"), "-sS", "-o", "out", f"{secure.url}/orders?id=1"])
        return json.loads(Path("out").read_text())

    assert record_and_replay(act, secure)["path"] == "/orders?id=1"
    assert stored_urls() == [f"{secure.url}/orders?id=1"]


PYTHON_CLIENTS = """
import asyncio, http.client, os, sys, urllib.request
import aiohttp, httpx, httpx2, requests, urllib3

url = sys.argv[1]
print(urllib.request.urlopen(url + "/urllib").read())
print(requests.post(url + "/requests", data=iter([b"in ", b"chunks"])).text)
print(urllib3.request("GET", url + "/urllib3").data)
print(httpx.get(url + "/httpx").text)
print(httpx2.get(url + "/httpx2", trust_env=False).text)
kind = http.client.HTTPSConnection if "https" in url else http.client.HTTPConnection
connection = kind(url.partition("//")[2])
connection.request("GET", "/http.client")
print(connection.getresponse().read())

async def main():
    async with httpx.AsyncClient(trust_env=False) as client:
        print((await client.get(url + "/async")).text)
    async with aiohttp.ClientSession() as session, session.get(url + "/aiohttp") as response:
        print(await response.text())

asyncio.run(main())
"""

NODE_CLIENTS = """
const url = process.argv[1];
console.log(await (await fetch(`${url}/fetch`, {method: "POST", body: "hi"})).text());
const {get} = await import(url.split(":")[0]);
get(`${url}/get`, (response) => response.pipe(process.stdout));
"""


def test_python_clients_whether_or_not_they_follow_the_proxy_variables(secure):
    record_and_replay(lambda: python(PYTHON_CLIENTS, secure.url), secure)

    assert len(secure.seen) == 8
    assert stored_urls() == [secure.url + seen.path for seen in secure.seen]
    assert secure.seen[1].body == b"in chunks"


@pytest.mark.parametrize("origin", ["server", "secure"])
def test_nodes_own_clients(request, origin):
    origin = request.getfixturevalue(origin)
    record_and_replay(lambda: node(NODE_CLIENTS, origin.url), origin)

    assert stored_urls() == [f"{origin.url}/fetch", f"{origin.url}/get"]


def fetch(url):
    try:
        with urlopen(url) as response:
            return json.load(response)["path"]
    except URLError as error:
        return type(error.reason).__name__


@replay.frozen
def append(path):
    with open(path, "a") as file:
        return file.write("x")


@pytest.fixture
def importable(monkeypatch):
    """A spawned worker imports this module by name."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2])


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.usefixtures("importable")
class TestWorkers:
    @pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
    def test_requests_frozen_functions_and_children(self, server, method):
        def act():
            with multiprocessing.get_context(method).Pool(1) as pool:
                fetched = pool.map(fetch, [f"{server.url}/a", f"{server.url}/b"])
                written = pool.apply(append, [os.path.abspath("calls")])
                return fetched, written, pool.apply(curl, [f"{server.url}/c"])

        assert record_and_replay(act, server)[:2] == (["/a", "/b"], 1)
        assert Path("calls").read_text() == "x"
        assert len(stored_urls()) == 4

    def test_a_transport_error_keeps_its_class(self, server):
        def act():
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return pool.apply(fetch, [server.url])

        server.stop()
        assert record_and_replay(act) == "ConnectionRefusedError"

    def test_a_miss_reaches_the_pools_caller_and_fails_the_run_if_caught(self, server):
        with (
            pytest.raises(replay.Mismatch, match="/refund"),
            replay.use("c.json"),
            multiprocessing.get_context("fork").Pool(1) as pool,
            pytest.raises(replay.Mismatch),
        ):
            pool.apply_async(fetch, [f"{server.url}/refund"]).get(60)

        assert not server.seen

    def test_a_bare_fork(self, server):
        def act():
            if (pid := os.fork()) == 0:
                try:
                    Path("out").write_text(fetch(f"{server.url}/a"))
                finally:
                    os._exit(0)
            os.waitpid(pid, 0)
            return Path("out").read_text()

        assert record_and_replay(act, server) == "/a"
        assert stored_urls() == [f"{server.url}/a"]


def test_a_miss_fails_the_run_though_the_child_exits_well(server):
    with pytest.raises(replay.Mismatch, match="/refund") as raised, replay.use("c.json"):
        body, status = curl("-w", "\n%{http_code}", "-d", "", f"{server.url}/refund").split("\n")

    assert status == "400"
    assert json.loads(body)["error"]["message"] == str(raised.value)
    assert not server.seen


def test_a_stub_answers_a_child(server):
    with replay.use("c.json") as run:
        run.world.stub("GET", "/orders/{id}", handler=lambda request, id: {"id": id})
        assert json.loads(curl(f"{server.url}/orders/7")) == {"id": "7"}


def test_runs_side_by_side_stay_apart(server):
    both_open = threading.Barrier(2, timeout=60)

    def case(name):
        with replay.use(f"{name}.json", record="all"):
            both_open.wait()
            curl(f"{server.url}/{name}")
            both_open.wait()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(case, "ab"))

    assert [stored_urls(f"{name}.json") for name in "ab"] == [
        [f"{server.url}/a"],
        [f"{server.url}/b"],
    ]


def test_a_child_that_outlives_its_run_is_refused_and_stays_out_of_the_next(server):
    line = f"read go; {program('curl')} -s {server.url}/late"
    with replay.use("first.json", record="all"):
        child = subprocess.Popen(line, shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with replay.use("second.json", record="all"):
        printed, _ = child.communicate(b"go\n", timeout=60)

    assert b"that run is over" in printed
    assert not server.seen
    assert not Path("second.json").exists()


def test_a_child_started_aside_is_aside(server):
    with replay.use("c.json", record="all") as run:
        curl(f"{server.url}/agent")
        with run.aside():
            curl(f"{server.url}/judge")

    assert [each.aside for each in replay.load("c.json").interactions] == [False, True]


@pytest.mark.filterwarnings("ignore::replay.ReplayWarning")
def test_an_allowed_program_is_left_alone_as_a_grandchild_too(server):
    command = [program("curl"), "-s", server.url]
    with replay.use("c.json", allow_children=["curl"]):
        output(*command)
        python("import subprocess, sys; subprocess.run(sys.argv[1:])", *command)
        node(f"(await import('child_process')).execSync({shlex.join(command)!r})")

    assert len(server.seen) == 3


def test_a_cassette_from_before_children_were_recorded_leaves_them_live(server):
    Path("c.json").write_text('{"format": 1, "interactions": []}')
    with pytest.warns(replay.ReplayWarning, match="curl"), replay.use("c.json"):
        curl(server.url)

    assert len(server.seen) == 1


@pytest.mark.parametrize(
    ("start", "source"),
    [
        (
            python,
            "import socket; print(socket.create_connection(('127.0.0.1', {})).recv(9))",
        ),
        (node, "(await import('net')).connect({}, '127.0.0.1').pipe(process.stdout)"),
    ],
)
def test_a_connection_that_is_not_http_goes_straight_to_its_server(start, source):
    def greet():
        with database.accept()[0] as connection:
            connection.sendall(b"ready")

    with socket.create_server(("127.0.0.1", 0)) as database:
        threading.Thread(target=greet, daemon=True).start()
        with replay.use("c.json"):
            assert "ready" in start(source.format(database.getsockname()[1]))


def test_the_childs_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'mine'")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    with replay.use("c.json"):
        assert python("import sitecustomize as s; print(s.MARK)", env=environment) == "mine"


def test_nothing_of_the_proxy_loads_until_a_child_starts():
    source = """
import sys, threading, replay
with replay.use("c.json"):
    print([name for name in ("h11", "cryptography", "psutil") if name in sys.modules])
    print(threading.active_count())
"""
    assert python(source).split() == ["[]", "1"]


BACKEND = """
import sys, urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = urllib.request.urlopen(sys.argv[1] + "/while-serving").read()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

urllib.request.urlopen(sys.argv[1] + "/while-starting").read()
backend = HTTPServer(("127.0.0.1", 0), Handler)
print(backend.server_port, flush=True)
backend.serve_forever()
"""


@pytest.mark.parametrize("call", [fetch, lambda url: json.loads(curl(url))["path"]])
def test_a_backend_that_the_test_starts_and_calls(server, call):
    def act():
        command = [sys.executable, "-c", BACKEND, server.url]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as backend:
            try:
                return call(f"http://127.0.0.1:{int(backend.stdout.readline())}/orders")
            finally:
                backend.kill()

    assert record_and_replay(act, server) == "/while-serving"
    assert [url.rpartition("/")[2] for url in stored_urls()] == ["while-starting", "orders"]
    with replay.use("c.json"):  # As when the test ends before its backend has started.
        assert call(f"{server.url}/orders") == "/while-serving"


def test_an_agent_that_calls_a_server_of_its_own_is_no_backend(server):
    source = """
import sys, threading, urllib.request
from http.server import HTTPServer, SimpleHTTPRequestHandler
own = HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler)
threading.Thread(target=own.serve_forever, daemon=True).start()
urllib.request.urlopen(f"http://127.0.0.1:{own.server_port}/").read()
print(urllib.request.urlopen(sys.argv[1] + "/after").read())
"""
    record_and_replay(lambda: python(source, server.url), server)

    assert stored_urls()[1:] == [f"{server.url}/after"]


def test_the_summary_names_each_program_that_could_bypass_the_proxy(project):
    project.write(
        "test_tools.py",
        """
import subprocess, sys, pytest

@pytest.mark.replay(allow_children=["true"])
def test_tools(agent_run):
    starts_two = "from subprocess import run; run(['true']); run(['ls'])"
    subprocess.run([sys.executable, "-c", starts_two])
    subprocess.run([sys.executable, "-I", "-c", ""])
    subprocess.run("git --version && date", shell=True)
""",
    )
    printed = project.pytest().stdout.str()

    assert "child process true: in allow_children" in printed
    assert "child process ls: it could bypass the proxy" in printed
    assert "child process python: under -I" in printed
    assert "child process sh: the programs in its line" in printed
    assert "child process git" not in printed


def test_xdist_workers_stay_apart(project, server):
    project.write(
        "test_tools.py",
        f"""
import subprocess, pytest

@pytest.mark.parametrize("name", "ab")
def test_tool(agent_run, name):
    subprocess.run([{program("curl")!r}, "{server.url}/" + name], check=True)
""",
    )
    project.pytest("--replay-record=new", workers=2).assert_outcomes(passed=2)

    stored = [stored_urls(path) for path in sorted(Path("cassettes").rglob("*.json"))]
    assert stored == [[f"{server.url}/a"], [f"{server.url}/b"]]


@pytest.mark.filterwarnings("ignore::replay.ReplayWarning", "ignore:.*multi-threaded")
@pytest.mark.usefixtures("importable")
def test_a_miss_in_a_forked_pool_does_not_hang_under_an_old_cassette_either(server):
    Path("c.json").write_text('{"format": 1, "interactions": []}')
    with (
        pytest.raises(replay.Mismatch, match="/refund"),
        replay.use("c.json"),
        multiprocessing.get_context("fork").Pool(1) as pool,
    ):
        pool.apply_async(fetch, [f"{server.url}/refund"]).get(60)
