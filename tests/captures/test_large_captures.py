"""Large captures come out whole, and are few objects while the service holds them.

`scripts/bench --only service` measures the pauses themselves.
"""

import gc
import pickle
import socket
import sys
import threading
import time

import httpx
import pytest

from replay._captures import helper_link, write_queue
from replay._captures.capture import Capture, Counters
from replay._captures.exchanges import Exchange
from replay._interaction.messages import Request
from tests.support.servers import Reply
from tests.support.stored_captures import PATIENCE, captures, counts, paths


def begin(capture):
    headers = tuple((f"x-{number}", str(number)) for number in range(10))
    tap = capture.begin(Request("GET", "http://127.0.0.1/", headers))
    tap.head(200, headers, "OK")
    return tap


def test_many_requests_keep_their_order_beside_one_that_is_still_open(recorder, server, get, gate):
    def late():
        yield "early "
        gate.wait()
        yield "late"

    server.respond = lambda seen: Reply(late()) if seen.path == "/open" else seen.path
    sent = [f"/{number}" for number in range(150)]
    with recorder.capture("one"), httpx.stream("GET", f"{server.url}/open", verify=False) as first:
        for path in sent:
            get(path)
        gate.set()
        first.read()
    [capture] = captures(recorder)
    assert paths(capture) == ["/open", *sent]
    assert [each.response.text for each in capture.interactions] == ["early late", *sent]


def test_many_exchanges_leave_the_garbage_collector_little_to_follow():
    capture = Capture("one", 2**25, Counters())
    gc.collect()
    before = len(gc.get_objects()), sys.getallocatedblocks()
    for _ in range(5000):
        tap = begin(capture)
        tap.chunk(b"body")
        tap.end()
    gc.collect()
    assert len(gc.get_objects()) - before[0] < 2500
    assert sys.getallocatedblocks() - before[1] < 5 * 5000
    assert len(capture.traffic()) == 5000


@pytest.mark.parametrize("sizes", [[1], [100], [1, 20_000, 3, 3]])
def test_a_body_in_many_chunks_is_few_pieces(sizes):
    capture = Capture("one", 2**25, Counters())
    tap = begin(capture)
    chunks = [bytes([n % 256]) * size for n in range(10**6 // sum(sizes) // 9) for size in sizes]
    for chunk in chunks:
        tap.chunk(bytearray(chunk))
    [packed] = capture.traffic()
    assert Exchange.unpack(packed).interaction().response.body == b"".join(chunks)
    assert len(packed) < 750


def test_a_long_text_is_never_encoded_at_once():
    plain = "é" * 10**6
    size = sys.getsizeof(plain)
    message = [plain, "a\ud800" * 500_000, b"\0" * 10**6, "short"]
    ours, theirs = socket.socketpair()
    with ours, theirs:
        sender = threading.Thread(target=helper_link.send, args=[ours, message])
        sender.start()
        assert helper_link.receive(theirs) == message
        sender.join()
    # Python keeps a text's UTF-8 with it, once anything has asked for that.
    assert sys.getsizeof(plain) == size
    pickle.dumps(plain)
    assert sys.getsizeof(plain) > size


def test_a_silent_response_is_asked_about_once(recorder, server, gate, monkeypatch):
    def chunks():
        yield "early "
        gate.wait()
        yield "late"

    def is_under_way(capture):
        answers.append(ask(capture))
        return answers[-1]

    answers, ask = [], write_queue.is_under_way
    monkeypatch.setattr(write_queue, "is_under_way", is_under_way)
    monkeypatch.setattr(write_queue, "_LOOK_AGAIN", 0.005)
    server.respond = lambda _: Reply(chunks())
    with httpx.Client(verify=False) as client:
        with recorder.capture("one"):
            response = client.send(client.build_request("GET", server.url), stream=True)
        deadline = time.monotonic() + PATIENCE
        while not answers and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.1)
        assert answers == [True]
        gate.set()
        response.read()
    assert counts(recorder) == {"written": 1}
    assert captures()[0].interactions[0].response.text == "early late"
