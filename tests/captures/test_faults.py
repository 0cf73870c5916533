"""Whatever goes wrong is logged and counted, and the service notices nothing."""

import asyncio
import errno
import gzip
import logging
import os
import threading

import httpx
import pytest

import replay
from replay._interaction import bodies
from tests.support.servers import Reply
from tests.support.stored_captures import PATIENCE, STORE, captures, counts, paths


def converse(recorder, get, id="one", **told):
    with recorder.capture(id, **told):
        assert get("/").status_code == 200


def test_keep_redaction_and_writing_are_off_the_requests_path(get, gate):
    threads = set()

    def keep(trace):
        threads.add(threading.current_thread())
        return gate.wait()

    def personal(text):
        threads.add(threading.current_thread())
        return []

    recorder = replay.Recorder(STORE, sample=0, keep=keep, personal=[personal])
    for _ in range(3):
        converse(recorder, get)
    assert not recorder.flush(0.01) and not STORE.exists()
    gate.set()
    assert counts(recorder) == {"written": 3}
    assert threads and threading.current_thread() not in threads


def test_a_chunk_reaches_the_service_before_the_next_is_sent(recorder, server, gate):
    def chunks():
        yield "first"
        yield "second" if gate.wait(PATIENCE) else "held up"

    server.respond = lambda _: Reply(chunks())
    with recorder.capture("one"), httpx.stream("GET", server.url, verify=False) as response:
        pieces = response.iter_text()
        assert next(pieces) == "first"
        gate.set()
        assert list(pieces) == ["second"]


def test_a_full_queue_drops_captures_until_it_has_room(server, get, gate, caplog):
    server.respond = lambda _: "x" * 30_000
    recorder = replay.Recorder(STORE, sample=0, keep=lambda _: gate.wait(), max_queue_bytes=100_000)
    for _ in range(5):
        converse(recorder, get)
    gate.set()
    assert counts(recorder) == {"written": 3, "dropped": 2}
    [message] = caplog.messages  # Not one for each capture.
    assert "max_queue_bytes (100,000)" in message
    converse(recorder, get)
    assert counts(recorder) == {"written": 4, "dropped": 2}


def test_a_full_disk_is_counted_and_logged(recorder, get, monkeypatch, caplog):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    converse(recorder, get)
    recorder.flush()
    before = set(STORE.rglob("*"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        converse(recorder, get)
        assert counts(recorder) == {"written": 1, "failed": 1}
    assert "No space left on device" in caplog.text
    assert set(STORE.rglob("*")) == before
    converse(recorder, get)
    assert counts(recorder) == {"written": 2, "failed": 1}


def test_a_thread_that_cannot_start_costs_one_capture(recorder, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        with recorder.capture("one"):
            pass
    assert counts(recorder) == {"failed": 1}
    with recorder.capture("two"):
        pass
    assert counts(recorder) == {"failed": 1, "written": 1}


def test_a_store_that_is_no_folder(recorder, get, caplog):
    STORE.touch()
    converse(recorder, get)
    assert counts(recorder) == {"failed": 1}
    assert "captures cannot be written to: Not a directory" in caplog.text


def test_an_oversized_capture_keeps_its_beginning_and_says_so(server, get, caplog):
    server.respond = lambda seen: "x" * (100_000 if seen.path == "/large" else 10)
    recorder = replay.Recorder(STORE, max_capture_bytes=50_000)
    with recorder.capture("one"):
        sizes = [len(get(path).content) for path in ("/first", "/large", "/last")]

    assert sizes == [10, 100_000, 10]
    [capture] = captures(recorder)
    assert paths(capture) == ["/first"]
    assert capture.origin.cut_short == "it reached max_capture_bytes (50,000)"
    assert counts(recorder) == {"written": 1, "cut_short": 1}
    assert ".msgpack is cut short: it reached max_capture_bytes" in caplog.text


def test_a_body_that_unpacks_to_too_much(recorder, server):
    members = gzip.compress(bytes(2**20)) * (bodies.MAX_DECODED_BYTES // 2**20 + 1)
    server.respond = lambda _: Reply(members, 200, {"Content-Encoding": "gzip"})
    with recorder.capture("one"), httpx.stream("GET", server.url, verify=False) as response:
        assert b"".join(response.iter_raw()) == members
    assert captures(recorder)[0].origin.cut_short == "a compressed body was too large to unpack"


def test_a_response_that_is_not_read_to_its_end(recorder, server, gate):
    def chunks():
        yield "first"
        gate.wait()

    server.respond = lambda _: Reply(chunks())
    with recorder.capture("one"), httpx.stream("GET", server.url, verify=False) as response:
        next(response.iter_text())
    [capture] = captures(recorder)
    assert capture.interactions[0].response.text == "first"
    assert capture.origin.cut_short == "a response was not read to its end"


def test_a_cancelled_request(recorder, server, gate):
    arrived = threading.Event()
    server.respond = lambda _: arrived.set() or str(gate.wait())

    async def work():
        async with recorder.capture("one"), httpx.AsyncClient(verify=False) as client:
            await client.get(server.url)

    async def cancel():
        task = asyncio.create_task(work())
        await asyncio.to_thread(arrived.wait)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())
    origin = captures(recorder)[0].origin
    assert origin.exception.endswith("CancelledError") and origin.cut_short


@pytest.mark.parametrize("error", [ValueError, SystemExit])
@pytest.mark.parametrize(
    ("argument", "counted"),
    [("keep", {"keep_errors": 2, "skipped": 2}), ("personal", {"failed": 2})],
)
def test_a_function_of_the_users_that_raises(get, caplog, error, argument, counted):
    def broken(_):
        raise error("ann@mail.test")

    options = {"keep": broken, "sample": 0} if argument == "keep" else {"personal": [broken]}
    recorder = replay.Recorder(STORE, **options)
    converse(recorder, get)
    converse(recorder, get)
    assert counts(recorder) == counted
    assert captures() == []
    assert error.__name__ in caplog.text and "ann@" not in caplog.text


def test_a_frozen_result_that_cannot_be_recorded(recorder, caplog):
    lock = threading.Lock()
    with recorder.capture("one"):
        assert replay.frozen(lambda: lock)() is lock
    assert counts(recorder) == {"written": 1, "cut_short": 1, "unsupported": 1}
    assert "replay.frozen cannot record" in caplog.text


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def endless():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("told", "why"),
    [
        ({"input": endless()}, "its input is too large"),
        ({"input": "x" * 60_000}, "its input is too large"),
        ({"input": [10**5000]}, "its input is too large"),
        ({"input": {Unprintable(): 1}}, "its input could not be read"),
        ({"tags": {"a": "x" * 60_000}}, "its tags are too large"),
        ({"tags": 5}, "its tags could not be read"),
    ],
    ids=range(6),
)
def test_an_odd_input_or_tag_does_not_cost_the_traffic(get, told, why):
    recorder = replay.Recorder(STORE, max_capture_bytes=50_000)
    converse(recorder, get, **told)
    [capture] = captures(recorder)
    assert (paths(capture), capture.origin.cut_short) == (["/"], why)


def test_an_exception_that_cannot_be_printed(recorder):
    with pytest.raises(Unprintable), recorder.capture("one"):
        raise Unprintable
    assert captures(recorder)[0].origin.exception.endswith("Unprintable")


def test_an_id_that_cannot_be_printed_and_logging_that_raises(recorder, get, monkeypatch):
    monkeypatch.setattr(logging.getLogger("replay"), "filters", [lambda record: 1 / 0])
    converse(recorder, get, Unprintable())
    assert counts(recorder) == {"failed": 1}


def test_an_error_that_the_sdk_closes_unread_and_retries_is_no_gap(recorder, server):
    replies = [
        Reply({"type": "error"}, status=429, headers={"retry-after-ms": "1"}),
        Reply('event: message_stop\ndata: {"type": "message_stop"}\n\n'),
    ]
    server.respond = lambda _: replies.pop(0)
    anthropic = pytest.importorskip("anthropic")
    messages = [{"role": "user", "content": "Hi"}]
    with anthropic.Anthropic(base_url=server.url, api_key="k") as client, recorder.capture("one"):
        list(client.messages.create(model="m", max_tokens=9, messages=messages, stream=True))
    [capture] = captures(recorder)
    assert [each.response.status for each in capture.interactions] == [429, 200]
    assert capture.origin.cut_short is None
