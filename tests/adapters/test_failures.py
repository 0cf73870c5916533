"""A transport error comes back as the client's own, in the same words: tools pass those on."""

import re
import socket
from functools import wraps
from http.client import InvalidURL
from pathlib import Path
from socketserver import BaseRequestHandler, TCPServer
from threading import Thread

import pytest

import replay
from tests.support.forward_proxy import Proxy
from tests.support.http_clients import CLIENTS, Requests, Urllib, Urllib3


@pytest.fixture
def closed():
    """The URL of a port that is ours, and on which nobody listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def failure(client, url, **options):
    with client(**options) as opened, pytest.raises(client.errors) as raised:
        opened.fetch(url)
    return raised.type, re.sub(r"0x[0-9a-f]+", "", str(raised.value))


def kinds():
    return {each.error.kind for each in replay.load("cassette.json").interactions}


def test_a_refused_connection_fails_alike_in_a_replay(client, closed, twice):
    error, _ = twice(lambda: failure(client, closed))

    assert issubclass(error, client.refused)
    assert kinds() == {"refused"}


def test_a_timeout_fails_alike_in_a_replay(client, server, twice, stall):
    server.respond = lambda _: stall.wait() and b""

    error, _ = twice(lambda: failure(client, server.url, timeout=0.1))

    assert issubclass(error, client.timed_out)
    assert kinds() == {"timeout"}


def test_an_untrusted_certificate_fails_alike_in_a_replay(client, secure, twice):
    error, _ = twice(lambda: failure(client, secure.url))

    assert issubclass(error, client.untrusted)
    assert kinds() == {"tls"}


def test_a_server_that_hangs_up_fails_alike_in_a_replay(client, raw_server, twice):
    url = raw_server(b"")

    twice(lambda: failure(client, url))

    assert kinds() == {"broken"}


def test_a_server_that_hangs_up_in_the_handshake_fails_alike_in_a_replay(client, twice):
    class HangUp(BaseRequestHandler):
        def handle(self):
            self.request.recv(2**16)

    with TCPServer(("127.0.0.1", 0), HangUp) as listener:
        Thread(target=listener.handle_request, daemon=True).start()
        twice(lambda: failure(client, f"https://127.0.0.1:{listener.server_address[1]}"))


def test_a_server_that_speaks_no_http_fails_alike_in_a_replay(client, raw_server, twice):
    url = raw_server(b"SSH-2.0-OpenSSH\r\n\r\n")

    twice(lambda: failure(client, url))


def test_a_name_that_is_not_found_fails_alike_in_a_replay(client, closed, twice, monkeypatch):
    def not_found(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    with replay.use("cassette.json", record="all"):  # So that the guard has the real one.
        pass
    monkeypatch.setattr(socket, "getaddrinfo", wraps(socket.getaddrinfo)(not_found))

    _, message = twice(lambda: failure(client, closed.replace("127.0.0.1", "localhost")))

    assert "not known" in message


@pytest.mark.parametrize(
    ("client", "rest", "headers"),
    [
        (Urllib, "/New York", {}),
        (Urllib, "/Zürich", {}),
        (Urllib, "x/", {}),
        (Urllib, "/", {"X-Note": "two\nlines"}),
        (Urllib3, "/", {"X-Note": "two\nlines"}),
        (Requests, "/", {"X-Note": "返金"}),
    ],
)
def test_a_request_that_cannot_be_written_fails_as_it_does_without_a_run(
    client, rest, headers, server, twice
):
    def send():
        with client() as opened, pytest.raises((ValueError, InvalidURL)) as raised:
            opened.fetch(server.url + rest, headers=headers)
        return raised.type, str(raised.value)

    assert twice(send) == send()


def test_a_proxy_that_forbids_the_tunnel_fails_alike_in_a_replay(client, secure, twice):
    with Proxy(None) as proxy:
        _, message = twice(lambda: failure(client, secure.url, proxy=proxy.url))

    assert "403" in message
    assert kinds() == {"proxy"}


def test_a_proxy_that_is_down_fails_alike_in_a_replay(client, secure, closed, twice):
    twice(lambda: failure(client, secure.url, proxy=closed))

    assert kinds() <= {"proxy", "refused"}


@pytest.mark.parametrize("expected", ["refused", "timed_out", "untrusted"])
def test_every_other_client_raises_its_own_error(
    client, closed, server, secure, recording, replaying, stall, expected
):
    server.respond = lambda _: stall.wait() and b""
    url = {"refused": closed, "timed_out": server.url, "untrusted": secure.url}[expected]
    with recording():
        failure(client, url, timeout=0.05 if expected == "timed_out" else 5)

    for other in CLIENTS:
        with replaying():
            assert issubclass(failure(other, url)[0], getattr(other, expected))


@pytest.mark.parametrize("name", ["SystemExit", "Client", "__class__", "ServerFingerprintMismatch"])
def test_a_cassette_can_name_only_the_clients_errors(client, closed, recording, replaying, name):
    with recording():
        failure(client, closed)
    cassette = replay.load("cassette.json")
    recorded = cassette.interactions[0].error.name
    path = Path("cassette.json")
    path.write_text(path.read_text("utf-8").replace(f'"{recorded}"', f'"{name}"'), "utf-8")

    with replaying():
        assert issubclass(failure(client, closed)[0], client.refused)
