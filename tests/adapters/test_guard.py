"""The guard, asked about our own server on loopback by a watcher that may refuse even that."""

import asyncio
import multiprocessing
import os
import socket
import subprocess
import sys
from types import SimpleNamespace
from urllib.request import _proxy_bypass_macosx_sysconf, urlopen

import pytest

import replay
from replay._adapters import guard
from replay._adapters.contract import live
from replay._adapters.guard import gate

HOME = "127.0.0.1"


class Refused(BaseException):
    pass


class Watcher:
    def __init__(self):
        self.refuses, self.asked, self.children = True, [], []

    def connection(self, host, port, caller, *, lookup, suspect):
        self.asked.append((host, port, lookup))
        self.caller, self.suspect = caller, suspect
        if self.refuses:
            raise Refused

    def child_process(self, command):
        self.children.append(command)


@pytest.fixture
def watcher():
    watcher = Watcher()
    guard.install(lambda: watcher)
    yield watcher
    guard.install(lambda: None)


@pytest.mark.parametrize("method", ["connect", "connect_ex"])
def test_a_refused_connect_closes_its_socket_and_names_the_line(server, watcher, method):
    sock = socket.socket()
    with pytest.raises(Refused) as raised:
        getattr(sock, method)((HOME, server.port))

    assert sock.fileno() == -1
    assert watcher.asked == [(HOME, server.port, False)]
    assert watcher.caller.startswith(f"{__file__}:{raised.tb.tb_lineno} (")
    assert watcher.suspect is None


@pytest.mark.parametrize(
    "send",
    [
        lambda sock, to: sock.sendto(b"x", to),
        lambda sock, to: sock.sendto(b"x", 0, to),
        lambda sock, to: sock.sendmsg([b"x"], [], 0, to),
    ],
)
def test_datagrams_are_guarded(watcher, send):
    with socket.socket(type=socket.SOCK_DGRAM) as sock, pytest.raises(Refused):
        sock.bind((HOME, 0))
        send(sock, sock.getsockname())


@pytest.mark.parametrize(
    "look_up",
    [
        lambda: socket.getaddrinfo(b"localhost", None),
        lambda: socket.getaddrinfo(host="localhost", port="http"),
        lambda: socket.gethostbyname("localhost"),
        lambda: socket.gethostbyname_ex("localhost"),
        lambda: socket.gethostbyaddr("localhost"),
    ],
)
def test_look_ups_are_guarded(watcher, look_up):
    with pytest.raises(Refused):
        look_up()

    assert watcher.asked == [("localhost", None, True)]


@pytest.mark.parametrize("host", [HOME, "localhost"])
@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_event_loops_are_guarded(server, watcher, loop, host):
    async def connect():
        await asyncio.open_connection(host, server.port)

    with pytest.raises(Refused):
        pytest.importorskip(loop).run(connect())

    assert [asked[:2] for asked in watcher.asked] == [(host, server.port)]
    assert watcher.caller.startswith(__file__)


def test_what_stays_on_this_machine_or_was_let_through_is_left_alone(server, watcher):
    socket.getaddrinfo(None, 0, flags=socket.AI_PASSIVE)
    if hasattr(socket, "AF_UNIX"):
        with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as peer:
            listener.bind("db.sock")
            listener.listen()
            peer.connect("db.sock")
    with live():
        socket.create_connection(("localhost", server.port)).close()

    assert watcher.asked == []


def test_the_look_up_that_chooses_a_proxy_on_macos_is_left_alone(watcher):
    settings = {"exclude_simple": False, "exceptions": ["127.0/16"]}

    assert _proxy_bypass_macosx_sysconf(HOME, settings)
    assert watcher.asked == []


def test_a_live_requests_look_up_is_left_alone_in_whichever_thread(
    client, server, recording, monkeypatch
):
    watcher = Watcher()
    with recording(), client() as opened:
        monkeypatch.setattr(gate, "watch", lambda: watcher)
        assert opened.fetch(f"http://localhost:{server.port}").status == 200

    assert watcher.asked == []


def test_an_address_goes_by_the_name_that_it_was_found_under(server, watcher, monkeypatch):
    monkeypatch.setattr(gate, "urls", SimpleNamespace(is_loopback=lambda _: False))
    monkeypatch.setattr(gate, "_names", {})
    watcher.refuses = False

    with socket.socket() as sock:
        sock.connect((socket.gethostbyname("localhost"), server.port))

    assert watcher.asked == [("localhost", None, True), ("localhost", server.port, False)]


def test_a_frozen_run_leaves_loopback_open_unless_it_is_the_proxy(server, monkeypatch):
    with replay.use("cassette.json", record="all"):
        urlopen(server.url).read()

    def visit():
        with replay.use("cassette.json", record="none"):
            urlopen(server.url).read()
            socket.create_connection((HOME, server.port)).close()

    visit()
    monkeypatch.setenv("HTTPS_PROXY", f"localhost:{server.port}")
    with pytest.raises(replay.Mismatch, match="proxy in HTTPS_PROXY"):
        visit()


def test_each_child_process_is_named_once_and_without_its_arguments(watcher):
    python = os.path.basename(sys.executable)
    subprocess.run([sys.executable, "-Sc", "'secret'"], close_fds=False)  # Uses posix_spawn.
    subprocess.run("exit 0", shell=True)
    os.system("KEY='top secret' echo")
    os.spawnl(os.P_WAIT, sys.executable, sys.executable, "-Sc", "0")
    process = multiprocessing.Process(target=int)
    process.start()
    process.join()

    assert watcher.children == [python, "exit", "echo", python, "multiprocessing"]


def test_curl_cffi_is_suspect(server, watcher):
    curl_cffi = pytest.importorskip("curl_cffi")

    with pytest.raises(Refused):
        curl_cffi.get(server.url)

    assert watcher.asked == [(HOME, server.port, False)]
    assert "curl_cffi" in watcher.suspect
    assert server.seen == []


def test_pycurl_is_suspect_and_works_if_allowed(server, watcher):
    curl = pytest.importorskip("pycurl").Curl()
    watcher.refuses = False

    curl.setopt(curl.URL, server.url)

    assert b"GET" in curl.perform_rb()
    assert watcher.asked == [(HOME, server.port, False)]
    assert "pycurl" in watcher.suspect


@pytest.mark.parametrize("scheme", ["", "dns:///", "ipv4:"])
def test_a_grpc_channel_is_a_connection(server, watcher, scheme):
    grpc = pytest.importorskip("grpc")

    with pytest.raises(Refused):
        grpc.insecure_channel(f"{scheme}{HOME}:{server.port}")

    assert watcher.asked == [(HOME, server.port, False)]
