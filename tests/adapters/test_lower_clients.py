"""Clients below the usual ones: `http.client`, httplib2 and httpcore. Also gevent's sockets."""

import asyncio
import enum
import http.client
import io
import socket
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import httpcore
import httpcore2
import httpx
import pytest
import requests

import replay
from tests.support.servers import Reply


def by_http_client(url, body=None):
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc, timeout=5)) as connection:
        connection.request("POST", parts.path, body)
        response = connection.getresponse()
        return response.status, response.read()


def by_httplib2(url, body=None):
    httplib2 = pytest.importorskip("httplib2")
    with closing(httplib2.Http(timeout=5, proxy_info=None)) as client:
        response, content = client.request(url, "POST", body)
        return response.status, content


def by_httpcore(url, body=None, module=httpcore):
    response = module.request("POST", url, content=body)
    return response.status, response.content


def by_httpcore2(url, body=None):
    return by_httpcore(url, body, httpcore2)


def by_async_httpcore(url, body=None):
    async def pieces():
        for piece in body:
            yield piece

    async def work():
        content = body if isinstance(body, bytes | None) else pieces()
        async with httpcore.AsyncConnectionPool() as pool:
            response = await pool.request("POST", url, content=content)
        return response.status, response.content

    return asyncio.run(work())


@pytest.fixture(params=[by_http_client, by_httplib2, by_httpcore, by_httpcore2, by_async_httpcore])
def post(request):
    return request.param


@pytest.fixture
def echo(server):
    server.respond = lambda seen: Reply(iter([b"got ", seen.body + b"."]), status=201)
    return f"{server.url}/orders"


@pytest.mark.parametrize("body", [lambda: b"one two", lambda: iter([b"one ", b"two"])])
def test_a_request_replays_here_and_through_httpx(post, echo, body, twice, replaying):
    assert twice(lambda: post(echo, body())) == (201, b"got one two.")

    with replaying():
        assert httpx.post(echo, content=b"one two", verify=False).content == b"got one two."
    with pytest.raises(replay.Mismatch, match="three"), replaying():
        post(echo, b"three")


def test_a_refused_connection_replays_as_the_same_error(post, twice):
    def work():
        try:
            post(f"http://127.0.0.1:{unused.getsockname()[1]}/")
        except Exception as error:
            return type(error), str(error)

    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert twice(work) is not None


def test_a_capture_copies_an_upload_as_it_leaves(post, echo):
    recorder = replay.Recorder("captures", keep=lambda _: True)
    with recorder.capture("upload"):
        assert post(echo, iter([b"one ", b"two"])) == (201, b"got one two.")
    recorder.flush()

    [path] = Path("captures").rglob("*.msgpack")
    [stored] = replay.load(path).interactions
    assert (stored.request.body, stored.response.body) == (b"one two", b"got one two.")


def test_an_older_cassette_leaves_these_clients_live(post, echo, server, recording):
    with recording():
        post(echo)
    cassette = replay.load("cassette.json")
    origin = replace(cassette.origin, left_live=("more_clients",))
    replace(cassette, interactions=[], origin=origin).save("cassette.json")

    with replay.use("cassette.json") as run:
        assert post(echo, b"live") == (201, b"got live.")

    assert run._engine.result().network.live == {f"HTTP to 127.0.0.1:{server.port}"}


def test_a_connection_is_opened_early_written_in_steps_and_used_again(secure, twice):
    import ssl

    def work():
        context = ssl.create_default_context(cafile=secure.ca)
        with closing(http.client.HTTPSConnection("127.0.0.1", secure.port, context=context)) as c:
            c.connect()
            c.sock.settimeout(5)
            c.putrequest("PUT", "/a")
            c.putheader("Content-Length", 4)
            c.endheaders()
            c.send(b"ab")
            c.send(io.BytesIO(b"cd"))
            first = c.getresponse().read()
            c.request("GET", "/b?x=1")
            return first, c.getresponse().read()

    twice(work)

    stored = [(i.request.url, i.request.body) for i in replay.load("cassette.json").interactions]
    assert stored == [(f"{secure.url}/a", b"abcd"), (f"{secure.url}/b?x=1", b"")]


def test_a_header_that_is_an_enum_is_stored_as_it_is_sent(server, recording):
    region = enum.Enum("Region", {"EU": "eu-west"}, type=str)

    with recording():
        requests.get(server.url, headers={"X-Region": region.EU})

    [stored] = replay.load("cassette.json").interactions
    assert stored.request.header("x-region") == server.seen[0].headers["x-region"] == "eu-west"


@pytest.mark.parametrize("options", ["", "thread=False, select=False"])
def test_greenlets_are_recorded_and_their_sockets_are_guarded(server, options):
    pytest.importorskip("gevent")
    script = f"""
from gevent import monkey; monkey.patch_all({options})
import gevent, os, requests, replay, socket
for record in ("all", "none"):
    with replay.use("cassette.json", record=record):
        jobs = [gevent.spawn(requests.get, "{server.url}/%d" % n) for n in range(3)]
        print([job.get().json()["path"] for job in jobs])
os.environ["ALL_PROXY"] = "{server.url}"  # So the guard refuses this loopback address.
try:
    with replay.use("cassette.json"):
        socket.socket().connect(("127.0.0.1", {server.port}))
except replay.Mismatch:
    print("refused")
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)

    assert printed.splitlines() == ["['/0', '/1', '/2']"] * 2 + ["refused"]
    assert len(server.seen) == 3
