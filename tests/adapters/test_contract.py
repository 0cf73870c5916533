"""What every client must do, whichever adapter is behind it."""

import gzip
import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Thread

import brotli
import pytest
import zstandard

import replay
from tests.support.forward_proxy import Proxy
from tests.support.http_clients import CLIENTS, Urllib, Urllib3
from tests.support.servers import Reply

EVERY_BYTE = bytes(range(256)) * 300


def fetch(client, url, *args, **options):
    with client(**options) as opened:
        got = opened.fetch(url, *args)
    return got.status, got.reason, got.body


def stored():
    return replay.load("cassette.json").interactions


def test_a_request_is_sent_once_and_then_replayed(client, server, twice):
    status, reason, body = twice(lambda: fetch(client, f"{server.url}/a%20b?q=1#top"))

    assert (status, reason, json.loads(body)["path"]) == (200, "OK", "/a%20b?q=1")
    assert len(server.seen) == 1
    assert [each.request.url for each in stored()] == [f"{server.url}/a%20b?q=1"]


def test_outside_a_run_a_client_is_left_alone(client, server, recording):
    with recording():
        fetch(client, f"{server.url}/inside")
    fetch(client, f"{server.url}/outside")

    assert [seen.path for seen in server.seen] == ["/inside", "/outside"]
    assert len(stored()) == 1


def test_a_changed_body_is_a_miss_even_on_a_connection_that_is_open(
    client, server, recording, replaying
):
    with client() as opened:
        with recording():
            opened.fetch(server.url, "POST", b"refund 45")
        with pytest.raises(replay.Mismatch), replaying():
            opened.fetch(server.url, "POST", b"refund 54")

    assert len(server.seen) == 1


def test_equal_requests_get_their_own_answers_in_order(client, server, twice):
    def poll():
        with client() as opened:
            return [json.loads(opened.fetch(server.url).body)["number"] for _ in range(3)]

    assert twice(poll) == [1, 2, 3]


def test_a_cassette_replays_through_every_other_client(client, server, recording, replaying):
    server.respond = lambda seen: Reply(seen.body[::-1], 201, reason="Made")
    request = (f"{server.url}/a%2Fb/caf%C3%A9?q=a%20b", "PUT", EVERY_BYTE)
    with recording():
        fetch(client, *request)

    for other in CLIENTS:
        with replaying():
            assert fetch(other, *request) == (201, "Made", EVERY_BYTE[::-1])


@pytest.mark.parametrize("phrase", ["No Such Order", ""])
def test_an_error_status_keeps_its_phrase(client, server, twice, phrase):
    server.respond = lambda _: Reply(b"no", 404, reason=phrase)

    assert twice(lambda: fetch(client, server.url)) == (404, phrase, b"no")


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("GET", 204), ("GET", 200)])
def test_a_response_without_a_body_is_whole_though_never_read(
    client, server, recording, replaying, method, status
):
    server.respond = lambda _: Reply(b"12345" if method == "HEAD" else b"", status)
    with recording(), client() as opened, opened.stream(server.url, method):
        pass

    with replaying(), client() as opened:
        got = opened.fetch(server.url, method)
    assert (got.status, got.body) == (status, b"")
    assert method != "HEAD" or got.header("content-length") == ["5"]


def test_no_length_is_made_up_for_a_head_request(client, server, twice):
    server.respond = lambda _: Reply(iter([]))

    def length():
        with client() as opened:
            return opened.fetch(server.url, "HEAD").header("content-length")

    assert twice(length) == []


def test_a_body_is_whole_once_its_last_byte_is_read(client, server, recording):
    server.respond = lambda _: b"12345"
    with recording(), client() as opened, opened.stream(server.url) as got:
        assert next(got.pieces) == b"12345"

    assert not stored()[0].response.abandoned


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    ("coding", "compress"),
    [
        ("gzip", gzip.compress),
        ("deflate", zlib.compress),
        ("br", brotli.compress),
        ("zstd", zstandard.compress),
    ],
    ids=["gzip", "deflate", "br", "zstd"],
)
def test_a_compressed_body_is_stored_and_replayed_decoded(
    client, server, recording, replaying, coding, compress, chunked
):
    text = "Zażółć gęślą jaźń. ".encode() * 50
    packed = compress(text)
    body = iter([packed[:9], packed[9:]]) if chunked else packed
    server.respond = lambda _: Reply(body, headers={"Content-Encoding": coding})
    if coding == "zstd" and not client.reads_zstd:
        pytest.skip("this client needs another package for zstd")
    with recording():
        assert fetch(client, server.url)[2] in (text, packed)

    with replaying(), client() as opened:
        got = opened.fetch(server.url)
    assert got.body == stored()[0].response.body == text
    assert (got.header("content-encoding"), got.header("content-length")) == ([], [str(len(text))])


@pytest.mark.parametrize("charset", ["shift_jis", "utf-16"])
def test_text_keeps_its_charset(client, server, twice, charset):
    body = "返金しました".encode(charset)
    server.respond = lambda _: Reply(
        body, headers={"Content-Type": f"text/plain;charset={charset}"}
    )

    assert twice(lambda: fetch(client, server.url))[2] == body


def test_repeated_and_non_ascii_headers_come_back_as_they_were(client, server, twice):
    headers = [("Link", "<a>"), ("X-Name", "Zoë"), ("Link", "<b>")]
    server.respond = lambda _: Reply(headers=headers)

    def read_headers():
        with client() as opened:
            got = opened.fetch(server.url)
        return got.header("link"), got.header("x-name")

    assert twice(read_headers)[0] == ["<a>", "<b>"]


def test_replayed_cookies_fill_the_jar(client, server, recording, replaying):
    if client is Urllib3:
        pytest.skip("urllib3 has no cookie jar")
    server.respond = lambda _: Reply(headers=[("Set-Cookie", "a=1"), ("Set-Cookie", "b=2; Path=/")])

    def visit():
        with client() as opened:
            opened.fetch(f"{server.url}/login")
            return opened.cookie_names()

    with recording():
        assert visit() == {"a", "b"}
    with replaying():
        assert visit() == {"a", "b"}


def test_redirects_are_followed_hop_by_hop(client, server, twice):
    hops = {"/a": "/b", "/b": f"{server.url}/c"}
    server.respond = lambda seen: (
        Reply(b"moved", 302, {"Location": hops[seen.path]}) if seen.path in hops else b"here"
    )

    assert twice(lambda: fetch(client, f"{server.url}/a"))[2] == b"here"
    assert [each.response.status for each in stored()] == [302, 302, 200]


@pytest.mark.parametrize("source", ["file", "generator"])
def test_a_streamed_upload_is_captured_and_reaches_the_server_whole(client, server, twice, source):
    Path("audio").write_bytes(EVERY_BYTE)

    def upload():
        with open("audio", "rb") as file:
            body = file if source == "file" else (line for line in file)
            return fetch(client, server.url, "POST", body)

    twice(upload)

    assert server.seen[0].body == stored()[0].request.body == EVERY_BYTE


def test_userinfo_is_not_part_of_the_url(client, server, twice):
    if client is Urllib:
        pytest.skip("urllib takes userinfo for part of the host")

    twice(lambda: fetch(client, f"http://ada:pw@127.0.0.1:{server.port}/a@b"))

    assert stored()[0].request.url == f"{server.url}/a@b"


def test_a_request_over_tls_is_recorded_and_replayed(client, secure, twice):
    assert twice(lambda: fetch(client, secure.url, ca=secure.ca))[0] == 200


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_serves_live_calls_only(client, server, secure, recording, replaying, scheme):
    origin = secure if scheme == "https" else server
    with Proxy(origin) as proxy:
        with recording():
            live = fetch(client, f"{origin.url}/a", ca=secure.ca, proxy=proxy.url)
        for through in (proxy.url, None):
            with replaying():
                assert fetch(client, f"{origin.url}/a", ca=secure.ca, proxy=through) == live

    assert len(proxy.seen) == 1
    assert [each.request.url for each in stored()] == [f"{origin.url}/a"]


def test_bare_threads_each_get_their_own_answer(client, server, twice):
    server.respond = lambda seen: seen.path

    def crowd():
        answers = {}

        def work(worker):
            for number in range(5):
                path = f"/{worker}/{number}"
                answers[path] = opened.fetch(server.url + path).body.decode()

        with client() as opened, ThreadPoolExecutor(4) as pool:
            threads = [Thread(target=work, args=(worker,)) for worker in "abcd"]
            for thread in threads:
                thread.start()
            list(pool.map(work, "efgh"))
            for thread in threads:
                thread.join()
        return answers

    answers = twice(crowd)

    assert list(answers) == list(answers.values())
    assert len(answers) == len(server.seen) == len(stored()) == 40
