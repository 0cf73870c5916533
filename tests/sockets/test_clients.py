"""Every client gets from a replay what it got live, and a miss for whatever it changes."""

import asyncio
import queue
import ssl
import threading
import time
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect as sync_connect

import replay
from tests.support.socket_servers import SocketServer, noise, use

# A step of a script is a message to send, a close code, or this.
READ = object()


def with_threads(url, script, protocols=None):
    heard = []
    try:
        with sync_connect(url, subprotocols=protocols) as socket, suppress(ConnectionClosed):
            for step in script:
                if step is READ:
                    heard.append(socket.recv())
                elif isinstance(step, int):
                    socket.close(step)
                else:
                    socket.send(step)
    except InvalidStatus as error:
        return error.response.status_code
    return heard, socket.close_code, socket.subprotocol


def with_asyncio(url, script, protocols=None):
    async def talk():
        heard = []
        async with connect(url, subprotocols=protocols) as socket:
            assert type(socket) is ClientConnection
            with suppress(ConnectionClosed):
                for step in script:
                    if step is READ:
                        heard.append(await socket.recv())
                    elif isinstance(step, int):
                        await socket.close(step)
                    else:
                        await socket.send(step)
        return heard, socket.close_code, socket.subprotocol

    try:
        return asyncio.run(talk())
    except InvalidStatus as error:
        return error.response.status_code


def with_aiohttp(url, script, protocols=None):
    async def talk():
        heard = []
        options = {"protocols": protocols or ()}
        if url.startswith("wss"):  # aiohttp read its roots when it was imported.
            options["ssl"] = ssl.create_default_context()
        async with aiohttp.ClientSession() as session, session.ws_connect(url, **options) as socket:
            for step in script:
                if step is READ:
                    message = await socket.receive()
                    if socket.closed:
                        break
                    heard.append(message.data)
                elif isinstance(step, int):
                    await socket.close(code=step)
                elif isinstance(step, bytes):
                    await socket.send_bytes(step)
                else:
                    await socket.send_str(step)
        return heard, socket.close_code, socket.protocol

    try:
        return asyncio.run(talk())
    except aiohttp.WSServerHandshakeError as error:
        return error.status


@pytest.fixture(params=[with_threads, with_asyncio, with_aiohttp])
def talk(request):
    return request.param


def record_and_replay(talk, remote, *arguments):
    with use(record="all"):
        live = talk(remote.url, *arguments)
    visits = remote.visits
    with use(record="none"):
        assert talk(remote.url, *arguments) == live
    assert remote.visits == visits
    return live


MESSAGES = [
    *("plain", "", " two\r\nlines\n\nevent: send ", '{"a": "é\\u00e9 ${x}"}', '{\n  "a": 1\n}\n'),
    *("<audio 12>", "\0", "x" * 70_000, b"text in bytes", b"", bytes(64), noise(70_000)),
]


def test_text_and_binary_messages_come_back_as_they_were(talk, remote):
    script = [step for message in MESSAGES for step in (message, READ)]

    assert record_and_replay(talk, remote, script) == (MESSAGES, 1000, None)


def test_a_secure_socket_replays(talk, secure_remote):
    assert record_and_replay(talk, secure_remote, ["hi", READ])[0] == ["hi"]


def test_a_recording_replays_with_any_client(talk, remote):
    with use(record="all"):
        with_threads(remote.url, ["hi", READ])
    with use(record="none"):
        assert talk(remote.url, ["hi", READ])[0] == ["hi"]


def test_the_subprotocol_is_replayed_and_counts(talk):
    with SocketServer(subprotocols=["v2"]) as remote:
        assert record_and_replay(talk, remote, [], ["v1", "v2"])[2] == "v2"
    with pytest.raises(replay.Mismatch, match="sec-websocket-protocol"), use():
        talk(remote.url, [], ["v1"])


def test_a_refused_handshake_is_replayed(talk):
    with SocketServer(process_request=lambda peer, _: peer.respond(403, "No.")) as remote, use():
        assert talk(remote.url, []) == 403
    with use(record="none"):
        assert talk(remote.url, []) == 403


def test_a_refused_connection_is_replayed(talk):
    with SocketServer() as remote:
        pass
    errors = []
    for record in ("all", "none"):
        with use(record=record), pytest.raises(OSError) as raised:
            talk(remote.url, [])
        errors.append((type(raised.value), str(raised.value)))

    assert errors[0] == errors[1]


def test_the_servers_close_code_is_replayed(talk, remote):
    remote.handler = lambda peer: (peer.send(peer.recv()), peer.close(4001, "Enough."))

    assert record_and_replay(talk, remote, ["hi", READ, READ]) == (["hi"], 4001, None)


def test_a_broken_connection_breaks_again_after_its_messages(talk, remote):
    remote.handler = lambda peer: (peer.send(peer.recv()), peer.socket.shutdown(2))

    assert record_and_replay(talk, remote, ["hi", READ, READ])[0] == ["hi"]
    assert replay.load("c.json").interactions[0].error.kind == "broken"


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (['{"n": 2}', READ, "b", READ], r"(?s)message 1 to ws://.* changed.*n\n  - 1\n  \+ 2"),
        (['{"n": 1}', READ, b"b", READ], r"(?s)message 2 .*- b\n  \+ binary b"),
        (['{"n": 1}', READ, "b", READ, "c"], r"(?s)message 3 .* is new.*\+ c"),
        (['{"n": 1}', READ], r"(?s)was never sent.*- b\n"),
        (['{"n": 1}', READ, "b", READ, 4000], r'(?s)- close {"code":1000.*\+ close {"code":4000'),
        (['{"n": 1}', READ, READ], r"(?s)kept waiting .* once the agent has sent:\n\n  b\n"),
        (['{"n": 1}', READ, "b", READ, READ], r"(?s)kept waiting .* has sent:\n\n  close"),
    ],
    ids=["changed", "binary", "extra", "missing", "close code", "stall", "stall at the end"],
)
def test_a_deviation_is_a_miss(talk, remote, script, said, request):
    if script[-2:] == [READ, READ]:
        request.getfixturevalue("impatient")
    with use():
        talk(remote.url, ['{"n": 1}', READ, "b", READ])

    with pytest.raises(replay.Mismatch, match=said), use():
        talk(remote.url, script)
    assert remote.visits == 1


def test_a_format_1_cassette_leaves_sockets_live(talk, remote):
    Path("c.json").write_bytes((Path(__file__).parent / "../samples/format-1.json").read_bytes())

    with use(record="none", allow_unplayed=True, allow_hosts=["127.0.0.1"]):
        assert talk(remote.url, ["hi", READ])[0] == ["hi"]
    assert remote.visits == 1


def test_a_client_that_was_slow_when_recorded_has_not_stalled(remote, impatient, monkeypatch):
    monkeypatch.setattr("replay._adapters.socket_observer._NOTED_PAUSE_SECONDS", 0.1)
    for record in ("all", "none"):
        with use(record=record), sync_connect(remote.url) as socket:
            with pytest.raises(TimeoutError):
                socket.recv(timeout=0.6)
            socket.send("late")
            assert socket.recv() == "late"


def test_a_client_that_is_not_reading_has_not_stalled(remote, impatient):
    for record, seconds in (("all", 0), ("none", 0.6)):
        with use(record=record), sync_connect(remote.url) as socket:
            time.sleep(seconds)
            socket.send("late")
            assert socket.recv() == "late"


def test_waiting_for_a_close_that_cannot_come_is_a_stall(remote, impatient):
    async def wait():
        async with connect(remote.url) as socket:
            await socket.wait_closed()

    with use():
        with_threads(remote.url, ["hi", READ])
    with pytest.raises(replay.Mismatch, match="kept waiting"), use():
        asyncio.run(wait())


def test_a_task_that_waits_for_the_reader_does_not_outlast_a_miss(remote, monkeypatch):
    monkeypatch.setattr("replay._adapters.socket_server.GRACE_SECONDS", 0.1)

    async def read(socket, answers):
        with suppress(ConnectionClosed):
            await answers.put(await socket.recv())

    async def ask(text):
        answers = asyncio.Queue()
        async with connect(remote.url) as socket:
            await socket.send(text)
            await asyncio.gather(read(socket, answers), answers.get())

    with use():
        asyncio.run(ask("hi"))
    with pytest.raises(replay.Mismatch, match="changed"), use():
        asyncio.run(ask("bye"))


@pytest.mark.parametrize("text", ["bye", None], ids=["changed", "stalled"])
def test_a_thread_that_waits_for_the_reader_does_not_outlast_a_miss(
    remote, impatient, monkeypatch, text
):
    monkeypatch.setattr("replay._adapters.socket_server.GRACE_SECONDS", 0.1)

    def read(text, answers):
        with sync_connect(remote.url) as socket, suppress(ConnectionClosed):
            if text:
                socket.send(text)
            answers.put(socket.recv())

    def ask(text):
        answers = queue.Queue()
        reader = threading.Thread(target=read, args=(text, answers))
        reader.start()
        try:
            return answers.get(timeout=30)
        except queue.Empty:
            hung.append(text)
        finally:
            reader.join()

    hung = []
    with use():
        assert ask("hi") == "hi"
    with pytest.raises(replay.Mismatch, match=r"changed\.|kept waiting"), use():
        ask(text)
    assert not hung


def test_a_client_that_polls_can_stall(remote, impatient):
    with use():
        with_threads(remote.url, ["hi", READ])

    stall = pytest.raises(replay.Mismatch, match="kept waiting")
    with stall, use(), sync_connect(remote.url) as socket, suppress(ConnectionClosed):
        for _ in range(200):
            with suppress(TimeoutError):
                socket.recv(timeout=0)
            time.sleep(0.1)


def test_pings_and_fragments_do_not_count(remote):
    with use(), sync_connect(remote.url) as socket:
        socket.send(["in ", "pieces"])
        assert list(socket.recv_streaming()) == ["in pieces"]

    with use(), sync_connect(remote.url) as socket:
        assert socket.ping().wait(30)
        socket.send("in pieces")
        assert socket.recv() == "in pieces"


def test_an_error_of_the_tests_own_is_not_hidden_by_a_miss(remote):
    with use():
        with_threads(remote.url, ["hi", READ])

    with pytest.raises(ZeroDivisionError), use(), sync_connect(remote.url):
        raise ZeroDivisionError
