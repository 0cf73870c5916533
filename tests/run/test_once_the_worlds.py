"""Traffic that format 1 had in the world lane, and that is now a model's or as telemetry."""

import json
from pathlib import Path

import httpx
import pytest

import replay

ANSWER = {"message": {"role": "assistant", "content": []}, "finish_reason": "COMPLETE"}
MESSAGES = [{"role": "user", "content": "Hi"}]
BODIES = {
    "/v2/chat": {"model": "command-a", "messages": MESSAGES},
    "/v1/agents/completions": {"agent_id": "a", "messages": MESSAGES},
}


def ask(server, path="/v2/chat"):
    return httpx.post(server.url + path, json=BODIES[path], verify=False).json()


@pytest.mark.parametrize("path", BODIES)
def test_a_world_stub_answers_in_every_mode(server, path):
    for mode in ("all", "none", "changed", "model"):
        with replay.use("c.json", record=mode) as run:
            run.world.stub("POST", path, json=ANSWER)
            assert ask(server, path) == ANSWER

    assert not server.seen


def test_assert_requested_sees_the_call_if_it_names_it(server):
    server.respond = lambda _: ANSWER
    with replay.use("c.json", record="all") as run:
        ask(server)

    run.trace.assert_requested("POST", "/v2/chat", times=1)
    run.trace.assert_requested("POST", "*", times=0)
    with pytest.raises(AssertionError, match="was requested 1 time"):
        run.trace.assert_requested("POST", "/v2/chat", times=0)


@pytest.mark.parametrize("mode", ["none", "changed"])
def test_telemetry_that_format_1_stored_is_still_played(server, mode):
    url = f"{server.url}/batch/"
    request = {"method": "POST", "url": url, "json": {"sent_at": 1}}
    stored = {"lane": "world", "request": request, "response": {"status": 200, "json": {"ok": 1}}}
    text = json.dumps({"format": 1, "interactions": [stored]})
    Path("c.json").write_text(text)

    with replay.use("c.json", record=mode, ignore=["$.sent_at"]):
        headers = {"user-agent": "posthog-python/6"}
        assert httpx.post(url, json={"sent_at": 2}, headers=headers).json() == {"ok": 1}

    assert Path("c.json").read_text() == text
    assert not server.seen
