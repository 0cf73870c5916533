"""The proxy's own properties, seen by a client that has a child's environment."""

import gzip
import json
import os
import socket
import ssl
import threading
from contextlib import closing
from http.client import HTTPResponse
from pathlib import Path

import httpx
import pytest
from websockets.sync.server import serve

import replay
from replay._engine.handler import live
from replay._proxy.connection import MAX_BODY_BYTES, MAX_HEAD_BYTES
from replay._proxy.environment import EXTRA_ROOTS, HANDOVER, ROOT_VARIABLES
from tests.support.children import curl, output, python, record_and_replay, stored_urls
from tests.support.forward_proxy import Proxy
from tests.support.programs import program
from tests.support.servers import Reply, Server


def childs_environment():
    lines = output(program("env")).splitlines()
    return dict(line.partition("=")[::2] for line in lines)


def ask_proxy(data, *, as_child_of=None):
    """Send bytes to the proxy, and return the status and the body of its answer."""
    handover = json.loads(childs_environment()[HANDOVER])
    with live(), socket.create_connection(("127.0.0.1", handover["port"]), 60) as client:
        if as_child_of:
            client.sendall(f"REPLAY {handover['token']} 127.0.0.1:{as_child_of.port}\n".encode())
        client.sendall(data)
        with closing(HTTPResponse(client)) as response:
            response.begin()
            return response.status, response.read()


@pytest.mark.parametrize("credentials", ["", "Proxy-Authorization: Basic cmVwbGF5Om5v\r\n"])
def test_a_client_without_the_token_is_not_served(server, credentials):
    with replay.use("c.json", record="all"):
        status, _ = ask_proxy(
            f"GET {server.url}/ HTTP/1.1\r\nHost: a\r\n{credentials}\r\n".encode()
        )

    assert status == 407
    assert not server.seen


@pytest.mark.parametrize(
    ("header", "expected", "complaint"),
    [
        (f"Content-Length: {MAX_BODY_BYTES + 1}", 413, "a body of over 128 MB"),
        ("Cookie: " + "x" * MAX_HEAD_BYTES, 431, "a head of over 64 kB"),
        ("no colon", 400, "not valid HTTP"),
    ],
    ids=["body", "head", "garbage"],
)
def test_a_bad_request_is_refused_and_fails_the_run(server, header, expected, complaint):
    request = f"POST / HTTP/1.1\r\nHost: a\r\n{header}\r\n\r\n".encode()
    with pytest.raises(replay.ReplayError, match=complaint), replay.use("c.json", record="all"):
        status, _ = ask_proxy(request, as_child_of=server)

    assert status == expected
    assert not server.seen


def test_no_key_is_on_disk_and_the_old_roots_are_handed_over(secure):
    with replay.use("c.json", record="all"):
        curl(secure.url)
        environment = childs_environment()

    old_roots = Path(os.environ["SSL_CERT_FILE"]).read_text()
    for name in (*ROOT_VARIABLES, EXTRA_ROOTS):
        assert old_roots in Path(environment[name]).read_text()
    for file in Path(environment["SSL_CERT_FILE"]).parent.iterdir():
        assert b"PRIVATE KEY" not in file.read_bytes()
    assert "HTTPS_PROXY" not in os.environ


def test_the_token_reaches_neither_the_origin_nor_the_cassette(server):
    with replay.use("c.json", record="all"):
        curl(server.url)

    assert not [name for name in server.seen[0].headers if "proxy" in name.lower()]
    assert "proxy" not in Path("c.json").read_text().lower()


def test_an_origin_that_is_not_trusted_gets_no_request(secure, monkeypatch):
    for name in (*ROOT_VARIABLES, EXTRA_ROOTS):
        monkeypatch.delenv(name)
    with pytest.warns(replay.ReplayWarning) as caught, replay.use("c.json", record="all"):
        assert curl(secure.url, check=False) == ""

    assert "could not be verified" in str(caught[0].message)
    assert not secure.seen
    assert replay.load("c.json").interactions[0].error.kind == "tls"


def test_a_client_with_roots_of_its_own_fails_the_run(secure):
    with pytest.raises(replay.ReplayError, match="allow_children"), replay.use("c.json"):
        curl("--cacert", os.environ["SSL_CERT_FILE"], secure.url, check=False)


def test_a_stream_is_passed_on_as_it_comes(secure):
    first_arrived = threading.Event()

    def events():
        yield "data: 1\n\n"
        yield f"data: {first_arrived.wait(60)}\n\n"

    secure.respond = lambda _: Reply(events(), headers={"Content-Type": "text/event-stream"})
    with replay.use("c.json", record="all"):
        environment = childs_environment()
        roots = ssl.create_default_context(cafile=environment["SSL_CERT_FILE"])
        proxy = environment["https_proxy"]
        with live(), httpx.stream("GET", secure.url, proxy=proxy, verify=roots) as response:
            lines = response.iter_lines()
            assert next(lines) == "data: 1"
            first_arrived.set()
            assert "data: True" in list(lines)


def test_a_compressed_body_is_stored_as_text(server):
    server.respond = lambda _: Reply(gzip.compress(b"plain"), headers={"Content-Encoding": "gzip"})

    assert record_and_replay(lambda: curl("--compressed", server.url), server) == "plain"
    assert replay.load("c.json").interactions[0].response.body == b"plain"


@pytest.mark.parametrize(
    "options",
    [["--head"], ["--http1.0"], ["--http2"], ["-H", "Expect: 100-continue", "-d", "a=1"]],
    ids=lambda options: options[0],
)
def test_other_kinds_of_request(server, options):
    act = lambda: curl("-o", "out", "-w", "%{http_code}", *options, server.url)  # noqa: E731

    assert record_and_replay(act, server) == "200"


def test_the_path_reaches_the_origin_as_it_was_sent(server):
    with replay.use("c.json", record="all"):
        curl("--path-as-is", "--globoff", server.url + "/a/../b%2f?q={x}")

    assert server.seen[0].path == "/a/../b%2f?q={x}"


def test_a_child_that_timed_out_does_so_again(server):
    done = threading.Event()
    server.respond = lambda _: done.wait(60) and "late"

    def act():
        return curl("--max-time", "1", "-w", "%{exitcode}", server.url, check=False)

    try:
        assert record_and_replay(act) == "28"
    finally:
        done.set()


def test_the_users_own_proxy_is_used_upstream_but_for_its_exceptions(tls, secure, monkeypatch):
    with Proxy(secure) as corporate, Server(tls=tls) as inside:
        monkeypatch.setenv("HTTPS_PROXY", corporate.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with replay.use("c.json", record="all"):
            curl("https://shop.localhost/a", inside.url)

    assert corporate.seen == ["CONNECT shop.localhost:443"]
    assert stored_urls() == ["https://shop.localhost/a", f"{inside.url}/"]


@pytest.mark.parametrize("credentials", ["insecure_channel(a)", "secure_channel(a, roots())"])
def test_grpc_is_told_that_http_2_cannot_be_recorded(server, credentials):
    pytest.importorskip("grpc")
    source = f"""
import grpc
a, roots = "127.0.0.1:{server.port}", grpc.ssl_channel_credentials
grpc.{credentials}.unary_unary("/shop.Shop/Refund")(b"", timeout=30)
"""
    with pytest.raises(replay.Mismatch, match="needs HTTP/2") as raised, replay.use("c.json"):
        python(source, check=False)

    assert "allow_children" in str(raised.value)


def test_a_websocket_is_refused_or_tunnelled_if_the_cassette_was_recorded_without_any():
    source = """
import sys
from websockets.sync.client import connect
with connect(sys.argv[1]) as socket:
    socket.send("echo")
    print(socket.recv())
"""
    with serve(lambda socket: socket.send(socket.recv()), "127.0.0.1", 0) as echo:
        threading.Thread(target=echo.serve_forever, daemon=True).start()
        url = f"ws://127.0.0.1:{echo.socket.getsockname()[1]}"
        origin = {"source": "test", "left_live": ["websockets"]}
        Path("c.json").write_text(json.dumps({"format": 2, "origin": origin, "interactions": []}))
        with replay.use("c.json", allow_hosts=["127.0.0.1"]):
            assert python(source, url) == "echo"
        with pytest.raises(replay.Mismatch, match="upgrade of HTTP"), replay.use("c.json"):
            assert python(source, url, check=False) == ""
