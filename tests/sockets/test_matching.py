"""What may differ in a socket's messages, what is kept out of the file, and how it is stored."""

import json
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

import replay
from tests.support.socket_servers import encoded, noise, use

KEY = "sk-proj-" + "Zq8v3LmT" * 6


def ask(url, *messages, **options):
    """Send each message and read one answer to it. A miss closes the socket."""
    heard = []
    with connect(url, **options) as socket, suppress(ConnectionClosed):
        for message in messages:
            socket.send(json.dumps(message) if isinstance(message, dict) else message)
            heard.append(socket.recv())
    return heard


OWN_IDS = {
    "realtime event": lambda id: {"type": "session.update", "event_id": id},
    "realtime item": lambda id: {"type": "conversation.item.create", "item": {"id": id}},
    "json-rpc": lambda id: {"jsonrpc": "2.0", "method": "quote", "id": id},
    "graphql": lambda id: {"type": "subscribe", "id": id, "payload": {"query": "{ a }"}},
    "named": lambda id: {"op": "quote", "correlationId": id},
}
WORLD_IDS = {
    "$.order_id": lambda id: {"order_id": id},
    "$.id": lambda id: {"method": "cancel_order", "id": id},
    "$.request_id": lambda id: {"op": "approve_refund", "request_id": id},
    "$.message_id": lambda id: {"op": "delete", "message_id": id},
    "$.client_id": lambda id: {"op": "bill", "client_id": id},
    "$.event_id": lambda id: {"type": "ticket.book", "event_id": id},
    "$.item.id": lambda id: {"op": "add_to_cart", "item": {"id": id}},
    "$.params.id": lambda id: {"jsonrpc": "2.0", "method": "cancel", "params": {"id": id}},
    "$.filter.correlation_id": lambda id: {"filter": {"correlation_id": id}},
}


def check_that_the_id_is_a_variable(remote, message, **settings):
    for record in ("all", "none"):
        id = str(uuid4())
        with use(record=record, **settings):
            heard = ask(remote.url, message(id), {"cancel": id})
        assert list(map(json.loads, heard)) == [message(id), {"cancel": id}]

    with pytest.raises(replay.Mismatch, match="message 2"), use(**settings):
        ask(remote.url, message(str(uuid4())), {"cancel": str(uuid4())})


@pytest.mark.parametrize("kind", OWN_IDS)
def test_an_id_that_the_client_makes_up_is_put_back_into_the_answers(remote, kind):
    check_that_the_id_is_a_variable(remote, OWN_IDS[kind])


@pytest.mark.parametrize("path", WORLD_IDS)
def test_an_id_that_may_name_something_in_the_world_counts_until_it_is_ignored(remote, path):
    message = WORLD_IDS[path]
    with use():
        ask(remote.url, message(str(uuid4())))

    with pytest.raises(replay.Mismatch) as raised, use():
        ask(remote.url, message(str(uuid4())))
    assert f'ignore=["{path}"]' in str(raised.value)

    check_that_the_id_is_a_variable(remote, message, ignore=[path])


def test_an_id_that_a_server_gave_counts(remote):
    remote.handler = lambda peer: (peer.recv(), peer.send(str(uuid4())), peer.send(peer.recv()))
    with use(), connect(remote.url) as socket:
        socket.send("new")
        socket.send(json.dumps({"correlation_id": socket.recv()}))
        socket.recv()

    with pytest.raises(replay.Mismatch, match="correlation_id"), use():
        ask(remote.url, "new", {"correlation_id": str(uuid4())})


def test_a_bound_value_is_filled_into_what_the_server_says_first(remote):
    remote.handler = lambda peer: (peer.send("for acme-one"), peer.send(peer.recv()))
    for record, tenant in (("all", "acme-one"), ("none", "acme-two")):
        with use(record=record) as run:
            run.bind(tenant=tenant)
            assert ask(remote.url, f"watch {tenant}") == [f"for {tenant}"]
    assert "acme" not in Path("c.json").read_text()

    with pytest.raises(replay.Mismatch, match="message 1"), use() as run:
        run.bind(tenant="acme-two")
        ask(remote.url, "watch acme-one")


def test_the_settings_and_bound_values_apply_to_messages(remote):
    for record, folder in (("all", "first-folder"), ("none", "second-folder")):
        with use(record=record, ignore=["$.at"]) as run:
            run.bind(folder=folder)
            [heard] = ask(remote.url, {"at": record, "list": f"{folder}/a"})
        assert json.loads(heard)["list"] == f"{folder}/a"


def test_secrets_stay_out_of_the_file_and_come_back_as_this_runs(remote):
    for record, password in (("all", "h0rse-Battery"), ("none", "an0ther-Staple")):
        with use(record=record):
            heard = ask(
                f"{remote.url}/?api_key={KEY}",
                {"password": password},
                f"AUTH {KEY}",
                "next",
                b"\0\1" + KEY.encode(),
                additional_headers={"Authorization": f"Bearer {KEY}"},
            )
        assert heard[:3] == [json.dumps({"password": password}), f"AUTH {KEY}", "next"]

    stored = Path("c.json").read_text() + replay.load("c.json").interactions[0].response.text
    assert "h0rse" not in stored
    assert KEY[8:24] not in stored
    assert encoded(b"\0\1" + KEY.encode())[8:40] not in stored


def test_a_secret_that_the_server_streams_in_pieces_is_removed(remote):
    pieces = [KEY[:5], KEY[5:15], KEY[15:25], KEY[25:]]
    remote.handler = lambda peer: [peer.send(json.dumps({"delta": each})) for each in pieces]
    with use(), connect(remote.url) as socket:
        list(socket)

    assert "Zq8v3" not in Path("c.json").read_text()


def test_a_miss_shows_no_secret(remote):
    with use():
        ask(remote.url, {"type": "hello"})

    with pytest.raises(replay.Mismatch) as raised, use():
        ask(remote.url, {"type": "login", "password": "h0rse-Battery", "note": KEY})
    assert "h0rse" not in str(raised.value)
    assert KEY[8:24] not in str(raised.value)


def test_sockets_to_one_address_may_open_in_any_order(remote):
    with use():
        ask(remote.url, "hello", "a")
        ask(remote.url, "hello", "b")

    with use(), connect(remote.url) as first, connect(remote.url) as second:
        for socket, text in [(first, "hello"), (second, "hello"), (first, "b"), (second, "a")]:
            socket.send(text)
            assert socket.recv() == text


def test_a_socket_cannot_take_a_recording_in_which_it_heard_something_else(remote):
    remote.handler = lambda peer: [peer.send(f"{text} {remote.visits}") for text in peer]
    with use():
        ask(remote.url, "hello", "a")
        ask(remote.url, "hello", "b")

    with pytest.raises(replay.Mismatch, match="message 2"), use():
        ask(remote.url, "hello", "b")


def test_a_worlds_socket_is_no_read_and_goes_live_only_if_writes_may(remote, shop):
    with use():
        ask(remote.url, "a")

    for url in (remote.url, remote.url + "/other"):
        with pytest.raises(replay.Mismatch), use(record="changed", live_world="reads"):
            ask(url, "b")
    assert remote.visits == 1

    with use(record="changed", live_world="all"):
        assert ask(remote.url, "b") == ["b"]
    with use(record="none") as run:
        assert ask(remote.url, "b") == ["b"]
    assert remote.visits == 2
    assert [request.body for request in run.trace.requests] == [b"b"]


def speak(url, audio, size):
    with connect(url) as socket, suppress(ConnectionClosed):
        for at in range(0, len(audio), size):
            chunk = {"type": "input_audio_buffer.append", "audio": encoded(audio[at : at + size])}
            socket.send(json.dumps(chunk | {"event_id": uuid4().hex}))
        socket.send("done")
        return [json.loads(message) for message in socket]


def answer_with_audio(chunks):
    def answer(peer):
        while peer.recv() != "done":
            pass
        for seed in range(chunks):
            audio = encoded(noise(4800, seed))
            delta = {"type": "response.output_audio.delta", "event_id": uuid4().hex, "delta": audio}
            peer.send(json.dumps(delta))

    return answer


def test_audio_may_be_cut_anywhere_but_must_be_the_same(remote):
    remote.handler = answer_with_audio(2)
    audio = noise(10_000)
    with use():
        live = speak(remote.url, audio, 1000)
    for size in (7, 333, 10_000):
        with use():
            assert speak(remote.url, audio, size) == live

    others = {
        noise(10_000, 1): "not the audio",
        audio[:-5]: "5 more bytes",
        audio * 2: "not the one",
    }
    for other, said in others.items():
        with pytest.raises(replay.Mismatch, match=said), use():
            speak(remote.url, other, 1000)


def test_a_minute_of_audio_each_way_takes_one_line(remote):
    remote.handler = answer_with_audio(600)
    with use():
        live = speak(remote.url, noise(2_880_000), 4800)
    with use():
        assert speak(remote.url, noise(2_880_000), 9600) == live

    lines = Path("c.json").read_text().splitlines()
    assert len(lines) < 60
    assert sum(len(line) > 30_000 for line in lines) == 1


def test_a_broken_edit_names_the_file_and_the_event(remote):
    with use():
        ask(remote.url, "a")
    Path("c.json").write_text(Path("c.json").read_text().replace("event: send", "event: snd", 1))

    with pytest.raises(replay.ReplayError, match=r"c\.json.*event 1 of a WebSocket"):
        replay.load("c.json")


def test_a_socket_replays_beside_http(remote, server):
    for record in ("all", "none"):
        with replay.use("c.msgpack", record=record):
            httpx.get(server.url)
            assert ask(remote.url, b"\0\xff") == [b"\0\xff"]
    assert remote.visits == 1


@pytest.mark.parametrize("mode", ["none", "changed"])
def test_the_miss_of_an_unknown_socket_offers_no_stub(remote, mode):
    with use():
        ask(remote.url + "/known")
    with pytest.raises(replay.Mismatch) as raised, use(mode):
        ask(remote.url + "/a/new/feed")
    assert "world.stub" not in str(raised.value)
    assert "--replay-record=changed --replay-live-world=all" in str(raised.value)


@pytest.mark.parametrize(("path", "said"), [("/new", "a"), ("/known", "b")])
def test_the_miss_of_a_socket_advises_reads_that_let_it_through(remote, path, said):
    with use():
        ask(remote.url + "/known", "a")
    with pytest.raises(replay.Mismatch) as raised, use("changed"):
        ask(remote.url + path, said)
    entry = f"ws://127.0.0.1{path}"
    assert f'reads=["{entry}"]' in str(raised.value)
    with replay.use("c.json", record="changed", live_world="reads", reads=[entry]):
        assert ask(remote.url + path, said) == [said]
