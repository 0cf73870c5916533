"""The proxy for child processes, beside mitmdump and aimock if they are on PATH.

One client sends the same chat requests, each different from the last, over one connection. The
figures are the CPU time of the process that answers. A start is all that comes before the first
answer. replay has two: from the moment at which a run starts its first child, and the whole process
with Python and the cassette, which is how the peers are measured.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from statistics import median

import psutil

from benchmark.bench import table
from replay._proxy.certificates import Authority

REQUESTS = 1000
ANSWER = "The refund was paid."
CLIENT = f"""
import sys, httpx
with httpx.Client() as client:
    for number in range(*map(int, sys.argv[2:])):
        body = {{"model": "gpt", "messages": [{{"role": "user", "content": f"Order {{number}}?"}}]}}
        reply = client.post(sys.argv[1] + "/v1/chat/completions", json=body).json()
        assert reply["choices"][0]["message"]["content"] == {ANSWER!r}
"""
# Prints the CPU seconds that the process spends on each of two children, and its total so far.
RUN = f"""
import subprocess, sys, time, replay
with replay.use(sys.argv[1], record=sys.argv[2]):
    for span in (["0", "1"], ["1", "{REQUESTS + 1}"]):
        before = time.process_time()
        subprocess.run([sys.executable, "-c", {CLIENT!r}, sys.argv[3], *span], check=True)
        print(time.process_time() - before, time.process_time())
"""


class _Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        choice = {"message": {"role": "assistant", "content": ANSWER}, "finish_reason": "stop"}
        body = json.dumps({"object": "chat.completion", "choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def measure(bench):
    authority = Authority()
    roots = authority.bundle(None)
    origin = HTTPServer(("127.0.0.1", 0), _Model)
    origin.socket = authority.context("127.0.0.1").wrap_socket(origin.socket, server_side=True)
    threading.Thread(target=origin.serve_forever, daemon=True).start()
    url = f"https://127.0.0.1:{origin.server_port}"

    tools = {"replay, TLS": partial(_replay, bench.folder, url, roots)}
    has_peers = len(bench.tools) > 1
    if has_peers and shutil.which("mitmdump"):
        tools["mitmdump, TLS"] = partial(_mitmdump, bench.folder, url, roots)
    if has_peers and shutil.which("llmock"):  # aimock's command for a file of fixtures.
        tools["aimock, plain HTTP"] = partial(_aimock, bench.folder)
    for tool in tools.values():
        tool(record=True)
    origin.shutdown()
    origin.server_close()

    rows = []
    for name, tool in tools.items():
        rounds = [tool(record=False) for _ in range(bench.rounds)]
        start, whole_start, rest = (median(column) * 1000 for column in zip(*rounds, strict=True))
        each = rest / REQUESTS
        rows.append([name, f"{start:.0f}", f"{whole_start:.0f}", f"{each:.2f}"])
    table(
        ["replaying to a child", "start, CPU ms", "whole process", "CPU ms a request"],
        rows,
    )


def _environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    return inherited | variables


def _replay(folder, url, roots, *, record):
    command = [sys.executable, "-c", RUN, folder / "proxy.json", "all" if record else "none", url]
    printed = subprocess.check_output(command, env=_environment(SSL_CERT_FILE=roots))
    start, whole_start, rest, _ = map(float, printed.split())
    return start, whole_start, rest


def _mitmdump(folder, url, roots, *, record):
    port = _free_port()
    command = ["mitmdump", "-q", "--listen-host", "127.0.0.1", "-p", str(port)]
    settings = [f"confdir={folder}", f"ssl_verify_upstream_trusted_ca={roots}"]
    settings += ["connection_strategy=lazy", "server_replay_extra=kill"]
    for setting in settings:
        command += ["--set", setting]
    command += ["-w" if record else "-S", folder / "flows"]
    environment = _environment(
        HTTPS_PROXY=f"http://127.0.0.1:{port}", SSL_CERT_FILE=str(folder / "mitmproxy-ca-cert.pem")
    )
    with _serving(command, port) as server:
        return _time_client(server, url, environment)


def _aimock(folder, *, record):
    fixtures = folder / "fixtures.json"
    if record:
        each = [
            {"match": {"userMessage": f"Order {number}?"}, "response": {"content": ANSWER}}
            for number in range(REQUESTS + 1)
        ]
        fixtures.write_text(json.dumps({"fixtures": each}))
        return None
    port = _free_port()
    command = ["llmock", "-p", str(port), "-f", fixtures, "--log-level", "silent"]
    with _serving(command, port) as server:
        return _time_client(server, f"http://127.0.0.1:{port}", _environment())


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def _serving(command, port):
    with subprocess.Popen(command) as process:
        server = psutil.Process(process.pid)
        try:
            while not any(each.laddr.port == port for each in server.net_connections("tcp")):
                if process.poll() is not None:
                    raise SystemExit(f"{command[0]} failed")
                time.sleep(0.05)
            yield server
        finally:
            process.terminate()


def _time_client(server, url, environment):
    totals = []
    for span in (["0", "1"], ["1", str(REQUESTS + 1)]):
        subprocess.run([sys.executable, "-c", CLIENT, url, *span], env=environment, check=True)
        times = server.cpu_times()
        totals.append(times.user + times.system)
    return totals[0], totals[0], totals[1] - totals[0]
