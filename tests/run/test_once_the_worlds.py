"""Stubs and assertions that are aimed at a model whose traffic format 1 had in the world lane."""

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
