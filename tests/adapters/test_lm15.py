"""lm15, the transport that DSPy carries a copy of."""

import asyncio
import socket

import pytest

import replay
from tests.support.servers import Reply

transports = pytest.importorskip("lm15.transports")


def post(url, body=b"one"):
    request = transports.TransportRequest("POST", url, body=body)
    with transports.StdlibTransport() as transport, transport.stream(request) as response:
        return response.status, list(response.iter_lines())


def post_async(url, body=b"one"):
    async def work():
        request = transports.TransportRequest("POST", url, body=body)
        async with transports.StdlibAsyncTransport() as client, client.stream(request) as response:
            return response.status, [line async for line in response.aiter_lines()]

    return asyncio.run(work())


both = pytest.mark.parametrize("send", [post, post_async])


@both
def test_a_stream_replays_and_another_body_is_a_miss(send, server, twice, replaying):
    server.respond = lambda seen: Reply(iter([b"got\n", seen.body]))

    assert twice(lambda: send(server.url)) == (200, [b"got\n", b"one"])
    with pytest.raises(replay.Mismatch, match="two"), replaying():
        send(server.url, b"two")


@both
def test_a_refused_connection_replays_as_the_same_error(send, twice):
    def work():
        with pytest.raises(transports.ConnectError) as failed:
            send(f"http://127.0.0.1:{unused.getsockname()[1]}/")
        return str(failed.value)

    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        twice(work)
