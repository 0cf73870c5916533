"""A WebSocket through httpx cannot be recorded, so it is the guard's, though it is a request."""

import asyncio
from threading import Thread

import httpx2
import pytest
from websockets.sync.server import serve

import replay

HANDSHAKE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Key": "MDEyMzQ1Njc4OWFiY2RlZg==",
    "Sec-WebSocket-Version": "13",
}


@pytest.fixture
def greeter():
    def greet(peer):
        server.visits += 1
        peer.send("hello")

    with serve(greet, "127.0.0.1", 0, close_timeout=0) as server:
        server.visits, server.url = 0, f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
        Thread(target=server.serve_forever, daemon=True).start()
        yield server


async def with_httpx(url):
    with httpx2.stream("GET", url, headers=HANDSHAKE, verify=False) as response:
        return response.extensions["network_stream"].read(7)


async def with_async_httpx(url):
    client = httpx2.AsyncClient(verify=False)
    async with client, client.stream("GET", url, headers=HANDSHAKE) as response:
        return await response.extensions["network_stream"].read(7)


@pytest.fixture(params=[with_httpx, with_async_httpx])
def listen(request, greeter):
    return lambda: asyncio.run(request.param(greeter.url))


def test_a_websocket_passes_untouched_when_live_and_the_run_says_so(listen, recording):
    with pytest.warns(Warning, match="was not recorded"), recording():
        assert listen().endswith(b"hello")


def test_a_websocket_passes_while_frozen_if_its_host_is_allowed(listen):
    with replay.use("cassette.json", record="none", allow_hosts=["127.0.0.1"]) as run:
        assert listen().endswith(b"hello")

    assert not run.trace.requests


@pytest.mark.parametrize(
    "settings", [{"record": "none"}, {"record": "model", "live_world": "reads"}], ids=str
)
def test_a_websocket_is_refused_while_frozen_and_is_no_read(listen, greeter, settings):
    refusal = pytest.raises(replay.Mismatch, match="WebSocket, which cannot be recorded")
    with refusal, replay.use("cassette.json", **settings):
        listen()

    assert greeter.visits == 0
