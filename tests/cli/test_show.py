import json

import pytest

import replay
from tests.support import agent
from tests.support.commands import record, run
from tests.support.servers import call


@pytest.fixture(autouse=True)
def script(model):
    model.script = [call("status", order_id="1"), "It is paid."]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", ["a.json", "a.msgpack", "a.yaml"])
def test_a_recording_is_shown_as_a_timeline(model, shop, name, stream):
    done = run("show", record(name, model, shop, stream=stream))
    assert done.exit_code == 0
    assert done.stdout.startswith(f"{name}\n")
    assert done.stdout.endswith(
        "model: scripted\n"
        "\n"
        "    system  Be kind.\n"
        "    user    Where is order 1?\n"
        '  1 call    status(order_id="1")\n'
        "    http    GET http://127.0.0.1/orders/1 -> 200\n"
        '    result  status: {"order_id": "1", "status": "paid"}\n'
        "  2 answer  It is paid.\n"
        "\n"
        "2 steps, 1 tool call, 1 request to the world; tokens: 20 in, 10 out\n"
    )


def test_a_recording_is_shown_as_json(model, shop):
    document = json.loads(run("show", record("a.json", model, shop), "--json").stdout)
    assert document["tool_calls"] == [
        {
            "name": "status",
            "args": {"order_id": "1"},
            "result": '{"order_id": "1", "status": "paid"}',
            "id": "call_0_0",
            "step": 1,
        }
    ]
    assert document["final_text"] == "It is paid."
    assert document["usage"] == {"input_tokens": 20, "output_tokens": 10}
    assert [(sent["method"], sent["status"]) for sent in document["requests"]] == [("GET", 200)]
    kinds = [moment["kind"] for moment in document["timeline"]]
    assert kinds == ["system", "input", "call", "request", "result", "answer"]


def test_a_capture_says_where_it_came_from(model, shop, tmp_path):
    recorder = replay.Recorder(str(tmp_path / "captures"))
    with recorder.capture("conversation-93", input="Where is it?"):
        agent.reply(model.base_url, shop.url)
    recorder.flush()
    (capture,) = tmp_path.rglob("*.msgpack")
    shown = run("show", capture).stdout
    assert "source: production\nid: conversation-93\ninput: Where is it?\n" in shown
    assert "answer  It is paid." in shown


def test_a_page_never_takes_a_cassettes_place(model, shop):
    path = record("a.json", model, shop)
    before = path.read_bytes()
    assert run("diff", "--html", path, path).exit_code == 2
    assert path.read_bytes() == before
