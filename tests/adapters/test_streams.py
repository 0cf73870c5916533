"""Streams, through every client: slow, endless, abandoned and broken."""

import gzip
from dataclasses import replace
from itertools import count, islice

import pytest
import urllib3

import replay
from tests.support.http_clients import CLIENTS, Requests, Urllib
from tests.support.servers import Reply

SSE = {"Content-Type": "text/event-stream"}
EVENTS = [b"data: one\n\n", b"data: two\n\n", b"data: three\n\n"]


def take(client, url, limit=None, **options):
    """The pieces that arrive, and the error that follows them, if any."""
    pieces = []
    with client(**options) as opened, opened.stream(url) as got:
        try:
            pieces.extend(islice(got.pieces, limit))
        except client.errors as error:
            return pieces, type(error), str(error)
    return pieces, None, None


def test_a_live_event_is_passed_on_before_the_next_is_sent(client, server, recording, stall):
    def slowly():
        yield EVENTS[0]
        assert stall.wait(5)
        yield EVENTS[1]

    server.respond = lambda _: Reply(slowly(), headers=SSE)
    with recording(), client() as opened, opened.stream(server.url) as got:
        assert next(got.pieces) == EVENTS[0]
        stall.set()
        assert list(got.pieces) == [EVENTS[1]]


def test_a_stream_replays_event_by_event(client, server, recording, replaying):
    whole = b"".join(EVENTS)
    server.respond = lambda _: Reply(iter([whole[:4], whole[4:]]), headers=SSE)
    with recording():
        take(client, server.url)

    with replaying():
        assert take(client, server.url) == (EVENTS, None, None)


def test_a_compressed_stream_replays_event_by_event(client, server, recording, replaying):
    packed = gzip.compress(b"".join(EVENTS))
    server.respond = lambda _: Reply(iter([packed]), headers={**SSE, "Content-Encoding": "gzip"})
    with recording():
        take(client, server.url)

    with replaying():
        assert take(client, server.url) == (EVENTS, None, None)


def test_an_endless_stream_is_kept_as_far_as_it_was_read(client, server, recording, replaying):
    server.respond = lambda _: Reply((f"data: {n}\n\n" for n in count()), headers=SSE)
    with recording():
        take(client, server.url, limit=3)

    with replaying():
        pieces, _, _ = take(client, server.url, limit=3)
    assert pieces == [b"data: 0\n\n", b"data: 1\n\n", b"data: 2\n\n"]
    assert replay.load("cassette.json").interactions[0].response.abandoned


def test_reading_more_of_a_download_than_was_recorded_is_a_miss(
    client, server, recording, replaying, stall
):
    def unfinished():
        yield EVENTS[0]
        stall.wait()

    server.respond = lambda _: Reply(unfinished())
    with recording():
        take(client, server.url, limit=1)

    with pytest.raises(replay.Mismatch), replaying():
        take(client, server.url)


def test_an_abandoned_download_announces_the_length_that_it_has_stored(
    client, server, recording, replaying
):
    server.respond = lambda _: Reply(b"x" * 10**7)
    with recording(), client() as opened, opened.stream(server.url):
        pass
    cassette = replay.load("cassette.json")
    (recorded,) = cassette.interactions
    response = replace(recorded.response, headers=(("content-length", "10000000"),))
    replace(cassette, interactions=(replace(recorded, response=response),)).save("cassette.json")

    with replaying(), client() as opened, opened.stream(server.url) as got:
        assert got.header("content-length") == ["10000000"]
    with pytest.raises(replay.Mismatch), replaying():
        take(client, server.url)


def breaking(stall):
    yield EVENTS[0]
    stall.wait(5)
    raise ConnectionError


def record_a_break(client, server, recording, stall):
    server.respond = lambda _: Reply(breaking(stall), headers=SSE)
    with recording(), client() as opened, opened.stream(server.url) as got:
        assert next(got.pieces) == EVENTS[0]
        stall.set()
        with pytest.raises(client.errors) as raised:
            next(got.pieces)
    return raised


def test_a_broken_stream_breaks_at_the_same_place_with_the_same_error(
    client, server, recording, replaying, stall
):
    live = record_a_break(client, server, recording, stall)

    with replaying():
        assert take(client, server.url) == ([EVENTS[0]], live.type, str(live.value))


def test_a_broken_stream_breaks_for_every_other_client(client, server, recording, replaying, stall):
    record_a_break(client, server, recording, stall)

    for other in CLIENTS:
        with replaying():
            pieces, error, _ = take(other, server.url)
        assert pieces == [EVENTS[0]]
        assert issubclass(error, other.errors)


def test_a_stream_that_stalls_times_out_again(client, server, twice, stall):
    server.respond = lambda _: Reply(breaking(stall), headers=SSE)

    pieces, error, message = twice(lambda: take(client, server.url, timeout=0.2))

    assert pieces == [EVENTS[0]]
    assert issubclass(error, client.timed_out) or "timed out" in message


def test_a_body_shorter_than_its_length_fails_again(client, raw_server, twice):
    if client is Requests and urllib3.__version__.startswith("1."):
        pytest.skip("requests does not notice on urllib3 1.26")
    url = raw_server(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n12345")

    def read():
        with client() as opened, pytest.raises(client.errors) as raised:
            opened.fetch(url)
        return raised.type, str(raised.value)

    error, _ = twice(read)
    assert client is not Urllib or error.__name__ == "IncompleteRead"


@pytest.mark.parametrize(
    "response",
    [
        b"HTTP/1.0 200 OK\r\n\r\n12345",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
        b"2;a=b\r\n12\r\n3\r\n345\r\n0\r\nX-Sum: 15\r\n\r\n",
    ],
    ids=["ended by closing", "with extensions and a trailer"],
)
def test_framing_is_not_part_of_the_body(client, raw_server, twice, response):
    url = raw_server(response)

    def read():
        with client() as opened:
            return opened.fetch(url).body

    assert twice(read) == b"12345"
