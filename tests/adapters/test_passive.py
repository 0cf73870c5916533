"""Under a capture, which only watches, a request is sent just as it would have been."""

from types import SimpleNamespace

import pytest

from replay._adapters import routing
from tests.support.servers import Reply


class Onlooker:
    """A passive handler that is its own tap."""

    passive = True

    def __init__(self):
        self.heard, self.upload, self.download = [], b"", b""

    def begin(self, request):
        self.heard.append(("begin", request.body))
        return self

    async def abegin(self, request):
        return self.begin(request)

    def sent(self, chunk):
        self.upload += chunk

    def head(self, status, headers, reason):
        self.heard.append(("head", status))

    def chunk(self, data):
        self.download += data

    def end(self):
        self.heard.append("end")

    def fail(self, failure):
        self.heard.append(failure)


@pytest.fixture
def onlooker(monkeypatch):
    onlooker = Onlooker()
    captures = SimpleNamespace(current=lambda: onlooker, hand_over=lambda work: work)
    routing.install()
    monkeypatch.setattr(routing._router, "captures", captures)
    return onlooker


def test_a_streamed_upload_is_teed_and_not_read_up_front(client, server, onlooker):
    def upload():
        assert onlooker.heard == [("begin", b"")]
        yield b"one"
        assert onlooker.upload == b"one"
        yield b"two"

    server.respond = lambda _: Reply(iter([b"a", b"b"]))
    with client() as opened:
        assert opened.fetch(server.url, "POST", upload()).body == b"ab"

    assert server.seen[0].body == onlooker.upload == b"onetwo"
    assert onlooker.heard == [("begin", b""), ("head", 200), "end"]
    assert onlooker.download == b"ab"


def test_a_whole_body_comes_with_the_request(client, server, onlooker):
    with client() as opened:
        opened.fetch(server.url, "POST", b"whole")

    assert onlooker.heard == [("begin", b"whole"), ("head", 200), "end"]
    assert onlooker.upload == b""


@pytest.mark.parametrize("streamed", [False, True])
def test_the_server_gets_the_same_request_under_a_capture(client, server, request, streamed):
    def send():
        with client() as opened:
            opened.fetch(server.url, "POST", iter([b"a", b"b"]) if streamed else b"ab")

    send()
    request.getfixturevalue("onlooker")
    send()

    plain, watched = server.seen
    assert (watched.headers.items(), watched.body) == (plain.headers.items(), plain.body)


def test_a_large_body_passes_unaltered(client, server, onlooker):
    body = bytes(range(256)) * 8192
    server.respond = lambda _: Reply(body[at : at + 50_000] for at in range(0, len(body), 50_000))
    with client() as opened:
        assert opened.fetch(server.url).body == onlooker.download == body
