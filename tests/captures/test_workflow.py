"""From a service in production to a green regression test, as docs/production.md tells it."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

import replay
from examples import backend, scripted_model
from tests.support.servers import Reply, Server

pytest.importorskip("fastapi")
pytest.importorskip("uvicorn")

ROOT = Path(__file__).resolve().parents[2]
CONVERSATIONS, AT_A_TIME = 200, 50
TOOL, TEST = "check_refund_status", "tests/test_skipped_check.py"
PATIENCE = 600


def question(number):
    return f"What happened to my refund for order {5000 + number}? I am user{number}@mail.test"


def production_shop(seen):
    if order := re.fullmatch(r"/orders/(\d+)/refund", seen.path):
        return {"status": "processed", "order": order[1]}
    status, body = backend.answer(seen.method, seen.path, None)
    return Reply(body, status)


@contextmanager
def service(**variables):
    """The socket is ours and already listens, so that a request waits for a worker."""
    log = Path("uvicorn.log")
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener, log.open("w") as output:
        fd = listener.fileno()
        command = ["-m", "uvicorn", "examples.service:app", "--workers", "2", "--fd", str(fd)]
        # On a busy machine uvicorn would take a worker that is slow to import for a dead one.
        command += ["--no-access-log", "--timeout-worker-healthcheck", str(PATIENCE)]
        env = os.environ | variables
        process = subprocess.Popen(
            [sys.executable, *command], env=env, pass_fds=[fd], stderr=output
        )
        try:
            deadline = time.monotonic() + PATIENCE
            while log.read_text().count("Application startup complete") < 2:
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.terminate()
            process.wait(PATIENCE)


def python(*arguments, exits=0, **variables):
    env = os.environ | {"REFUND_PROMPT": "loose", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | variables
    command = [sys.executable, "-m", *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == exits, done.stdout + done.stderr
    return done.stdout


def edit(name, old, new):
    text = Path(name).read_text(encoding="utf-8")
    assert old in text
    Path(name).write_text(text.replace(old, new, 1), encoding="utf-8")


def serve_customers():
    """Returns each conversation's reply, by its id."""
    with (
        scripted_model.serving() as model,
        Server(production_shop, host="127.0.0.2") as shop,
        service(
            MODEL_URL=model, SHOP_URL=shop.url, REFUND_PROMPT="loose", CAPTURE_STORE="captures"
        ) as url,
        # A new connection each time, so that both workers get some.
        httpx.Client(base_url=url, timeout=PATIENCE, headers={"connection": "close"}) as client,
        ThreadPoolExecutor(AT_A_TIME) as pool,
    ):

        def ask(number):
            answer = client.post(
                f"/conversations/chat-{number}", json={"message": question(number)}
            )
            return f"chat-{number}", answer.raise_for_status().json()["reply"]

        return dict(pool.map(ask, range(CONVERSATIONS)))


def assert_clean(file, replies):
    """It holds its own conversation, whole, and nothing of another's."""
    capture = replay.load(file)
    origin, trace = capture.origin, capture.trace
    order = str(5000 + int(origin.id.removeprefix("chat-")))
    assert (origin.exception, origin.cut_short) == (None, None)
    assert f"order {order}?" in origin.input
    assert trace.final_text == replies[origin.id]
    paths = [httpx.URL(request.url).path for request in trace.requests]
    assert paths == ["/customer", *(f"/orders/{order}/refund" for _ in trace.tool_calls)]
    assert [step.conversation for step in trace.steps] == [1] * (1 + len(trace.tool_calls))
    assert b"@mail.test" not in file.read_bytes()
    return origin.id


def test_a_bug_in_production_becomes_a_test_that_is_red_and_then_green():
    for part in ("examples", "cassettes"):
        shutil.copytree(
            ROOT / part, part, ignore=shutil.ignore_patterns("__pycache__", "node_modules")
        )
    options = 'pythonpath = ["."]\naddopts = "-p replay_cassettes"\n'
    Path("pyproject.toml").write_text(f"[tool.pytest.ini_options]\n{options}")

    replies = serve_customers()

    captured = [assert_clean(file, replies) for file in Path("captures").glob("*.msgpack")]
    assert sorted(captured) == sorted(replies)
    assert len(captured) == CONVERSATIONS

    invented = {id for id, reply in replies.items() if "was paid" in reply}
    found = json.loads(python("replay", "find", "captures", "--not-called", TOOL, "--json"))
    assert {each["id"] for each in found} == invented
    assert " 40   20%  (no tools)" in python("replay", "find", "captures", "--paths")

    flags = f"--name skipped_check --bug SHOP-2 --agent examples.agent:reply --expect-call {TOOL}"
    told = python("replay", "promote", found[0]["file"], *flags.split())
    assert told.endswith(f"  pytest {TEST}\n")
    assert "e-mail addresses" in told

    red = python("pytest", TEST, exits=1)
    assert f"AssertionError: {TOOL} was never called" in red
    assert "no longer matches" not in red

    example = 'question = "Where is my refund for order 2293?"\n'
    looked_up = f'call = {{ tool = "{TOOL}", order_id = "2293" }}\n'
    edit("examples/prompts/loose.toml", example, example + looked_up)
    with scripted_model.serving() as model:
        rerecord = ("pytest", TEST, "--replay-record=changed")
        asked = python(*rerecord, exits=1, MODEL_URL=model)
        [stub] = set(re.findall(r"agent_run\.world\.stub\(.*\)", asked))
        assert re.search(r'"GET", "http://127\.0\.0\.1/orders/\d+/refund"', stub)

        stub = stub.replace("{...}", '{"status": "rejected"}')
        edit(TEST, "    reply(", f"    {stub}\n    reply(")
        assert "0 live world calls" in python(*rerecord, MODEL_URL=model)

    assert "1 cassette replayed, 0 written; no live calls" in python("pytest", TEST)
