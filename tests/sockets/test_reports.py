"""A model's socket in a capture, in the diff and in the reports."""

import json
import shutil
from pathlib import Path

import httpx
from websockets.sync.client import connect

import replay
from tests.support.commands import run as command
from tests.support.socket_servers import Realtime, encoded, noise, use


def talk(remote, server, instructions="Be brief.", text=None, speech=b"recorded speech"):
    """Ask one question, aloud unless there is `text`, and return the server's events."""
    events = []
    with connect(f"{remote.url}/v1/realtime?model=m") as socket:

        def send(kind, **fields):
            socket.send(json.dumps({"type": kind, **fields}))

        tools = [{"type": "function", "name": "get_order"}]
        send("session.update", session={"instructions": instructions, "tools": tools})
        if text:
            content = [{"type": "input_text", "text": text}]
            send(
                "conversation.item.create",
                item={"type": "message", "role": "user", "content": content},
            )
        else:
            send("input_audio_buffer.append", audio=encoded(speech))
            send("input_audio_buffer.commit")
        send("response.create")
        for message in socket:
            events.append(json.loads(message))
            if events[-1]["type"] != "response.done":
                continue
            [item] = events[-1]["response"]["output"]
            if item["type"] == "message":
                return events
            httpx.get(f"{server.url}/orders/7", verify=False)
            result = {"type": "function_call_output", "call_id": item["call_id"]}
            send("conversation.item.create", item=result | {"output": "ada.king@gmail.com"})
            send("response.create")
    return None


def test_a_capture_has_the_trace_and_no_audio_or_personal_data(remote, server):
    remote.handler = Realtime
    recorder = replay.Recorder("captures")
    with recorder.capture("call-1"):
        live = talk(remote, server)
    recorder.flush()

    assert (recorder.stats.written, recorder.stats.cut_short) == (1, 0)
    assert live[-2]["delta"] == encoded(noise(48_000, 2))
    [path] = [each for each in Path("captures").rglob("*") if each.suffix in (".json", ".msgpack")]
    capture = replay.load(path)
    stored = capture.interactions[0].response.text
    assert len(stored) < 5000
    assert "sha256" not in stored
    assert "ada.king" not in stored
    trace = str(capture.trace)
    assert trace.index("Where is order 7?") < trace.index("/orders/7") < trace.index("[Be brief.]")

    with replay.use(path, record="none") as run:
        replayed = talk(remote, server, speech=b"any other speech will do")
    assert replayed[-2]["delta"] == encoded(bytes(48_000))
    run.trace.assert_called("get_order")
    assert remote.visits == 1


def test_the_diff_tells_wording_from_behaviour(remote, server):
    remote.handler = Realtime
    with use():
        talk(remote, server, text="Where is 7?")
    shutil.copy("c.json", "old.json")

    with use("model"):
        talk(remote, server, text="Where is 7?")
    assert command("diff", "old.json", "c.json").exit_code == 0

    with use("changed"):
        talk(remote, server, "Be kind.", "Where is 8?")
    result = command("diff", "old.json", "c.json")
    assert result.exit_code == 1
    assert "Be kind." in result.output
    assert "get_order" in result.output


def test_show_and_check_read_a_socket(remote, server):
    remote.handler = Realtime
    with use():
        talk(remote, server)

    shown = command("show", "c.json").output
    assert "Where is order 7?" in shown
    assert "get_order" in shown
    assert len(shown) < 3000
    assert command("check", "c.json").exit_code == 0


def test_a_stub_does_not_move_a_sockets_turns(remote, server):
    remote.handler = Realtime
    with use() as run:
        run.world.stub("GET", "*/orders/7", json={})
        talk(remote, server)
        httpx.get(f"{server.url}/afterwards", verify=False)

    trace = str(replay.load("c.json").trace)
    assert trace.index("[Be brief.]") < trace.index("/afterwards")


def test_show_counts_the_messages_of_a_socket_to_the_world(remote):
    remote.handler = lambda peer: [peer.send(text) for text in (peer.recv(), "more")]
    with replay.use("c.json", record="all"), connect(f"{remote.url}/feed") as socket:
        socket.send("hello")
        assert list(socket) == ["hello", "more"]
    assert "/feed -> 101, 1 message sent and 2 received" in command("show", "c.json").output
