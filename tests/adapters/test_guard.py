"""The guard, asked about our own server on loopback by a watcher that may refuse even that."""

import asyncio
import multiprocessing
import os
import socket
import subprocess
import sys
from collections import OrderedDict
from contextlib import suppress
from types import SimpleNamespace
from urllib.request import _proxy_bypass_macosx_sysconf, urlopen

import pytest

import replay
from replay._adapters import guard, guard_hooks
from replay._engine.handler import live

HOME = "127.0.0.1"


class Refused(BaseException):
    pass


class Watcher:
    def __init__(self):
        self.refuses, self.asked, self.children = True, [], []

    def connection(self, host, port, caller, *, lookup, deny_reason):
        self.asked.append((host, port, lookup))
        self.caller, self.deny_reason = caller, deny_reason
        if self.refuses:
            raise Refused

    def child_process(self, command):
        self.children.append(command)


@pytest.fixture
def watcher():
    watcher = Watcher()
    guard_hooks.install(lambda: watcher)
    yield watcher
    guard_hooks.install(lambda: None)


@pytest.mark.parametrize("method", ["connect", "connect_ex"])
def test_a_refused_connect_closes_its_socket_and_names_the_line(server, watcher, method):
    sock = socket.socket()
    with pytest.raises(Refused) as raised:
        getattr(sock, method)((HOME, server.port))

    assert sock.fileno() == -1
    assert watcher.asked == [(HOME, server.port, False)]
    assert watcher.caller.startswith(f"{__file__}:{raised.tb.tb_lineno} (")
    assert watcher.deny_reason is None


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
        lambda: socket.getnameinfo(("localhost", 0), 0),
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


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_loops_sock_connect_is_guarded(server, watcher, loop):
    async def connect():
        with socket.socket() as sock:
            sock.setblocking(False)
            await asyncio.get_running_loop().sock_connect(sock, (HOME, server.port))

    watcher.refuses = False
    pytest.importorskip(loop).run(connect())

    assert (HOME, server.port, False) in watcher.asked


@pytest.mark.parametrize("way", ["connected", "by the caller", "by the protocol"])
@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_loops_datagrams_are_guarded(watcher, loop, way):
    class Sender(asyncio.DatagramProtocol):
        def connection_made(self, transport):
            self.transport = transport

    async def send(to):
        where = {"remote_addr": to} if way == "connected" else {"local_addr": (HOME, 0)}
        transport, sender = await asyncio.get_running_loop().create_datagram_endpoint(
            Sender, **where
        )
        assert type(sender) is Sender
        (sender.transport if way == "by the protocol" else transport).sendto(b"x", to)
        transport.close()

    watcher.refuses = False
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind((HOME, 0))
        receiver.settimeout(5)
        pytest.importorskip(loop).run(send(receiver.getsockname()))

        assert receiver.recv(1) == b"x"
        assert watcher.asked == [(*receiver.getsockname(), False)]


def test_a_task_that_outlives_a_live_call_is_not_live(server):
    async def main():
        async def worker():
            await wanted.wait()
            urlopen(server.url, b"refund")

        @replay.frozen
        async def start_worker():
            tasks.append(asyncio.create_task(worker()))

        wanted, tasks = asyncio.Event(), []
        async with replay.use("first.json", record="all"):
            await start_worker()
        async with replay.use("second.json", record="none"):
            wanted.set()
            await tasks[0]

    with pytest.raises(replay.Mismatch):
        asyncio.run(main())

    assert server.seen == []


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
        monkeypatch.setattr(guard.GUARD, "watch", lambda: watcher)
        assert opened.fetch(f"http://localhost:{server.port}").status == 200

    assert watcher.asked == []


def test_an_address_goes_by_the_name_that_it_was_found_under(server, watcher, monkeypatch):
    monkeypatch.setattr(guard, "urls", SimpleNamespace(is_loopback=lambda _: False))
    monkeypatch.setattr(guard.GUARD, "_names", OrderedDict())
    watcher.refuses = False

    with socket.socket() as sock:
        sock.connect((socket.gethostbyname("localhost"), server.port))

    assert watcher.asked == [("localhost", None, True), ("localhost", server.port, False)]


def test_the_guard_forgets_the_address_that_was_looked_up_longest_ago(monkeypatch):
    monkeypatch.setattr(guard, "urls", SimpleNamespace(is_loopback=lambda _: False))
    monkeypatch.setattr(guard, "MAX_NAMES", 2)
    watcher = Watcher()
    watcher.refuses = False
    small = guard.Guard()
    small.watch = lambda: watcher

    small.remember("first", ["127.0.0.1"])
    small.remember("second", ["127.0.0.2"])
    small.remember("first", ["127.0.0.1"])
    small.remember("third", ["127.0.0.3"])
    for address in ("127.0.0.1", "127.0.0.2", "127.0.0.3"):
        small.check(address, None)

    assert [host for host, _, _ in watcher.asked] == ["first", "127.0.0.2", "third"]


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


def test_a_socks_proxy_has_a_default_port_of_its_own(watcher, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://localhost")
    watcher.refuses = False

    guard.GUARD.check(HOME, 1080)

    assert "ALL_PROXY" in watcher.deny_reason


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


def test_curl_cffi_is_reported_with_a_reason_to_deny_it(server, watcher):
    curl_cffi = pytest.importorskip("curl_cffi")

    with pytest.raises(Refused):
        curl_cffi.get(server.url)

    assert watcher.asked == [(HOME, server.port, False)]
    assert "curl_cffi" in watcher.deny_reason
    assert server.seen == []


@pytest.mark.parametrize("setopt", ["setopt", "setopt_string"])
def test_pycurl_is_reported_and_works_if_allowed(server, watcher, setopt):
    curl = pytest.importorskip("pycurl").Curl()
    watcher.refuses = False

    getattr(curl, setopt)(curl.URL, server.url)

    assert b"GET" in curl.perform_rb()
    assert watcher.asked == [(HOME, server.port, False)]
    assert "pycurl" in watcher.deny_reason


@pytest.mark.parametrize("scheme", ["", "dns:///", "ipv4:"])
def test_a_grpc_channel_is_a_connection(server, watcher, scheme):
    grpc = pytest.importorskip("grpc")

    with pytest.raises(Refused):
        grpc.insecure_channel(f"{scheme}{HOME}:{server.port}")

    assert watcher.asked == [(HOME, server.port, False)]


@pytest.mark.parametrize("kind", ["unary_unary", "unary_stream", "stream_unary", "stream_stream"])
@pytest.mark.parametrize("api", ["grpc", "grpc.aio"])
def test_a_call_on_an_older_grpc_channel_is_a_connection(server, watcher, api, kind):
    async def call():
        with live():
            channel = pytest.importorskip(api).insecure_channel(f"{HOME}:{server.port}")
        with pytest.raises(Refused):
            getattr(channel, kind)("/Shop/Refund")(b"" if kind.startswith("unary") else iter([]))

    asyncio.run(call())

    assert watcher.asked == [(HOME, server.port, False)]


def test_a_grpc_call_whose_target_is_hidden_is_flagged(server, watcher):
    with live():
        channel = pytest.importorskip("grpc").insecure_channel(f"{HOME}:{server.port}")
    refund = channel.unary_unary("/Shop/Refund")
    refund._channel, refund._target = None, None  # As with `grpc.aio` in 1.60.

    with channel, pytest.warns(UserWarning, match="Upgrade grpcio"), suppress(Exception):
        refund(b"")
