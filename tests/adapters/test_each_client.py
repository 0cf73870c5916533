"""What only some clients do."""

import asyncio
import gzip
import io
import json
import zlib
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from email.policy import compat32
from pathlib import Path

import aiohttp
import anyio
import httpx
import httpx2
import pytest
import requests
import urllib3

import replay
from tests.support.servers import Reply

AUDIO = bytes(range(256)) * 20
SSE = {"Content-Type": "text/event-stream"}


def stored():
    return replay.load("cassette.json").interactions


async def get_with_httpx(urls):
    async with httpx2.AsyncClient(verify=False) as client:
        return [r.text for r in await asyncio.gather(*map(client.get, urls))]


async def get_with_aiohttp(urls):
    async def get(url):
        async with session.get(url) as response:
            return await response.text()

    async with aiohttp.ClientSession() as session:
        return await asyncio.gather(*map(get, urls))


@pytest.mark.parametrize("get", [get_with_httpx, get_with_aiohttp])
def test_many_tasks_each_get_their_own_answer(server, twice, get):
    server.respond = lambda seen: seen.path
    paths = [f"/{number}" for number in range(40)]
    urls = [f"http://localhost:{server.port}{path}" for path in paths]

    assert twice(lambda: asyncio.run(get(urls))) == paths
    assert len(server.seen) == 40


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_long_replayed_stream_can_be_cancelled(server, recording, replaying, backend):
    server.respond = lambda _: Reply(b"data: x\n\n" * 500, headers=SSE)
    with recording():
        httpx.get(server.url, verify=False)

    async def count_events():
        count = 0
        async with httpx.AsyncClient(verify=False) as client, client.stream("GET", server.url) as r:
            with anyio.CancelScope() as scope:
                async for _ in r.aiter_raw():
                    count += 1
                    scope.cancel()
        return count

    with replaying():
        assert 0 < anyio.run(count_events, backend=backend) < 500


def upload_with_httpx(url, file):
    return httpx.post(url, data={"model": "m"}, files={"file": file}, verify=False).status_code


def upload_with_requests(url, file):
    return requests.post(url, data={"model": "m"}, files={"file": file}).status_code


def upload_with_aiohttp(url, file):
    async def post():
        async with aiohttp.request("POST", url, data={"model": "m", "file": file}) as response:
            return response.status

    return asyncio.run(post())


@pytest.mark.parametrize("upload", [upload_with_httpx, upload_with_requests, upload_with_aiohttp])
def test_a_file_in_a_form_matches_under_a_new_boundary(server, twice, replaying, upload):
    def send(content):
        Path("audio").write_bytes(content)
        with open("audio", "rb") as file:
            return upload(server.url, file)

    assert twice(lambda: send(AUDIO)) == 200
    assert AUDIO in server.seen[0].body
    with pytest.raises(replay.Mismatch), replaying():
        send(AUDIO[::-1])


@pytest.mark.parametrize("upload", [upload_with_requests, upload_with_aiohttp])
def test_an_upload_is_sent_again_after_a_redirect(server, twice, upload):
    if upload is upload_with_aiohttp and aiohttp.__version__ == "3.12.0":
        pytest.skip("this release closes the file after the first hop")
    server.respond = lambda seen: Reply(b"", 307, {"Location": "/b"}) if seen.path == "/" else b""

    assert twice(lambda: upload(server.url, io.BytesIO(AUDIO))) == 200
    assert [AUDIO in seen.body for seen in server.seen] == [True, True]


def test_httpx_transports_that_use_no_network_are_left_alone(server, twice):
    mock = httpx.MockTransport(lambda _: httpx.Response(200, text="mocked"))

    def get():
        httpx.get(server.url, verify=False)
        return httpx.Client(transport=mock).get(server.url).text

    assert twice(get) == "mocked"
    assert len(stored()) == 1


def test_httpx_hands_over_an_upgraded_connection(raw_server, recording):
    upgrade = {"Connection": "upgrade", "Upgrade": "echo"}
    url = raw_server(b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\nhello")

    with recording(), httpx.stream("GET", url, headers=upgrade, verify=False) as response:
        assert response.extensions["network_stream"].read(5) == b"hello"


def test_urllib3_preloads_and_each_retry_is_an_interaction(server, twice):
    packed = Reply(gzip.compress(b"done"), headers={"Content-Encoding": "gzip"})
    server.respond = lambda _: packed if len(server.seen) > 1 else Reply(b"busy", 503)
    retries = urllib3.Retry(1, status_forcelist=[503])

    assert twice(lambda: urllib3.PoolManager().request("GET", server.url, retries=retries).data)
    assert [each.response.body for each in stored()] == [b"busy", b"done"]


def test_a_replay_gives_the_connection_back_to_the_pool(server, twice):
    def get_thrice():
        options = {"preload_content": False, "pool_timeout": 1}
        with urllib3.HTTPConnectionPool("127.0.0.1", server.port, maxsize=1, block=True) as pool:
            return [pool.request("GET", "/", **options).read() for _ in range(3)]

    assert len(set(twice(get_thrice))) == 3


def test_aiohttp_keeps_the_users_middleware_outside(server, twice):
    async def sign(request, send):
        request.headers["X-Signed"] = "yes"
        return await send(request)

    async def get():
        async with aiohttp.ClientSession(middlewares=[sign]) as session:
            return await (await session.get(server.url)).json()

    twice(lambda: asyncio.run(get()))

    assert stored()[0].request.header("x-signed") == server.seen[0].headers["X-Signed"] == "yes"


def test_aiohttp_compressed_uploads_are_stored_plain(server, twice):
    async def post():
        async with aiohttp.request("POST", server.url, json={"a": 1}, compress=True) as response:
            return response.status

    twice(lambda: asyncio.run(post()))

    assert stored()[0].request.json() == json.loads(zlib.decompress(server.seen[0].body))


@pytest.mark.parametrize("in_body", [False, True])
def test_aiohttp_replays_its_total_timeout(server, twice, stall, in_body):
    def stalling():
        yield b"a"
        stall.wait()

    server.respond = lambda _: Reply(stalling()) if in_body else stall.wait() and b""

    async def get():
        with pytest.raises(TimeoutError) as raised:
            async with aiohttp.request("GET", server.url, timeout=aiohttp.ClientTimeout(0.2)) as r:
                await r.read()
        return raised.type

    assert twice(lambda: asyncio.run(get())) is TimeoutError


def test_aiohttp_reads_a_multipart_response(server, twice):
    parts = [b"--b\r\n\r\none\r\n", b"--b\r\n\r\ntwo\r\n", b"--b--\r\n"]
    headers = {"Content-Type": "multipart/mixed; boundary=b"}
    server.respond = lambda _: Reply(iter(parts), headers=headers)

    async def get():
        async with aiohttp.request("GET", server.url) as response:
            reader = aiohttp.MultipartReader.from_response(response)
            return [await part.read() async for part in reader]

    assert twice(lambda: asyncio.run(get())) == [b"one", b"two"]


def test_aiohttp_without_decompression_is_stored_decoded_all_the_same(server, recording, replaying):
    packed = gzip.compress(b"done")
    server.respond = lambda _: Reply(packed, headers={"Content-Encoding": "gzip"})

    async def get():
        async with aiohttp.request("GET", server.url, auto_decompress=False) as response:
            return response.headers.get("Content-Encoding"), await response.read()

    with recording():
        assert asyncio.run(get()) == ("gzip", packed)
    with replaying():
        assert asyncio.run(get()) == (None, b"done")


@pytest.mark.skipif(not hasattr(aiohttp, "UploadTracker"), reason="new in aiohttp 3.14")
def test_aiohttp_tracks_a_replayed_upload(server, twice):
    async def post():
        tracker = aiohttp.UploadTracker()
        async with aiohttp.request("POST", server.url, data=AUDIO, upload_tracker=tracker):
            await tracker.upload_complete
        return tracker.attempts, tracker.bytes_written

    assert twice(lambda: asyncio.run(post())) == (1, len(AUDIO))


@pytest.mark.parametrize("module", [httpx, httpx2])
def test_httpx_matches_the_body_that_a_hook_put_in(server, twice, replaying, module):
    def post(amount):
        def rewrite(request):
            request.stream = module.ByteStream(amount)

        with module.Client(event_hooks={"request": [rewrite]}, verify=False) as client:
            return client.post(server.url, content=b"00").status_code

    twice(lambda: post(b"45"))

    assert stored()[0].request.body == server.seen[0].body == b"45"
    with pytest.raises(replay.Mismatch), replaying():
        post(b"54")


@pytest.mark.skipif(not hasattr(urllib3.HTTPResponse, "shutdown"), reason="new in urllib3 2.3")
def test_urllib3_can_shut_a_replayed_stream_down(server, twice):
    server.respond = lambda _: Reply(iter([b"data: x\n\n"]), headers=SSE)

    def listen():
        with requests.get(server.url, stream=True) as response:
            events = response.iter_content(None)
            event = next(events)
            response.raw.shutdown()
        return event

    assert twice(listen) == b"data: x\n\n"


def test_text_in_a_chunked_upload_is_sent_as_utf_8(server, twice):
    twice(lambda: requests.post(server.url, data=iter(["Zoë"])).status_code)

    assert stored()[0].request.body == server.seen[0].body == "Zoë".encode()


def test_an_aiohttp_response_class_may_read_its_body_early(server, twice):
    server.respond = lambda _: b"come back later"

    class Eager(aiohttp.ClientResponse):
        async def start(self, connection):
            await super().start(connection)
            self.early = await self.content.readexactly(4)
            return self

    async def get():
        async with aiohttp.ClientSession(response_class=Eager) as s, s.get(server.url) as response:
            return response.early, await response.read()

    assert twice(lambda: asyncio.run(get())) == (b"come", b" back later")


def test_multipart_inside_multipart_is_matched_by_its_parts(server, twice, replaying):
    async def post(change):
        outer = aiohttp.MultipartWriter("mixed")
        inner = aiohttp.MultipartWriter("mixed")
        inner.append(change)
        outer.append(inner)
        async with aiohttp.ClientSession() as session, session.post(server.url, data=outer) as got:
            return await got.read()

    twice(lambda: asyncio.run(post("first")))

    with pytest.raises(replay.Mismatch, match="second"), replaying():
        asyncio.run(post("second"))


@pytest.mark.parametrize("newline", ["\r\n", "\n"])
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_a_mime_message_matches_and_stays_under_new_boundaries(
    server, twice, replaying, newline, depth
):
    def post(change):
        message = MIMEText(f"{change} password=correct-horse-battery-staple")
        for _ in range(depth):
            message = MIMEMultipart("related", _subparts=[MIMEText("preface"), message], start="1")
        whole = message.as_bytes(policy=compat32.clone(linesep=newline))
        body = whole.partition(2 * newline.encode())[2]
        return requests.post(server.url, body, headers={"Content-Type": message["Content-Type"]}).ok

    server.respond = lambda _: "done"
    assert twice(lambda: post("first"))
    recorded = Path("cassette.json").read_bytes()
    assert twice(lambda: post("first"))
    assert Path("cassette.json").read_bytes() == recorded
    assert b"correct-horse" not in stored()[0].request.body

    with pytest.raises(replay.Mismatch, match="second"), replaying():
        post("second")
    assert twice(lambda: post("second"))
