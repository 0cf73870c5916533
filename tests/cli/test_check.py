import json
import re
import shlex
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest

import replay
from replay._cassette.cassette import Cassette
from replay._interaction.messages import Failure, Response
from tests.support import agent
from tests.support.commands import put, run
from tests.support.scenes import JSON, http, scene, traffic

KEY = "sk-proj-" + "Zq7Xw2" * 8


def test_sound_cassettes_pass_and_other_files_are_passed_over():
    for name in ("a.json", "b.msgpack", "deep/c.yaml"):
        put(f"cassettes/{name}", scene("Hi."))
    Path("cassettes/orders.json").write_text('{"orders": []}')
    done = run("check")
    assert (done.exit_code, done.stdout) == (0, "3 cassettes checked, none at fault.\n")
    assert run("check", "cassettes/orders.json").exit_code == 1


def test_the_default_folder_is_the_projects(monkeypatch):
    Path("pyproject.toml").touch()
    put("cassettes/deep/a.json", scene("Hi."))
    monkeypatch.chdir("cassettes/deep")
    assert run("check").stdout.startswith("1 cassette checked")


@pytest.mark.parametrize("name", ["a.json", "a b.msgpack"])
def test_a_credential_is_placed_and_the_advice_removes_it(name):
    put(name, scene(http("GET", "/a", headers=(("authorization", f"Bearer {KEY}"),))))
    done = run("check", name)
    assert done.exit_code == 1
    assert "holds a credential (interaction 1, request header authorization)" in done.stdout
    assert run(*shlex.split(re.search("`replay (.*)`", done.stdout)[1])).exit_code == 0
    assert KEY.encode() not in Path(name).read_bytes()
    assert run("check", name).exit_code == 0


def test_a_credential_outside_the_traffic():
    yaml = put("a.yaml", scene("Hi."))
    yaml.write_text(f"# recorded with {KEY}\n{yaml.read_text()}")
    ours = put("a.json", scene("Hi."))
    ours.write_text(json.dumps(json.loads(ours.read_text()) | {"summary": [KEY]}))
    found = run("check", ".").stdout
    assert "a.yaml: holds a credential (line 1). Remove it, and revoke" in found
    assert "a.json: holds a credential (summary)" in found


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_credential_is_found_in_a_file_that_windows_saved(encoding):
    yaml = put("a.yaml", scene("Hi."))
    yaml.write_text(f"# recorded with {KEY}\n{yaml.read_text()}", encoding=encoding)
    Path("b.json").write_text(f'{{"interactions": [\n"{KEY}"', encoding=encoding)
    found = run("check", ".").stdout
    assert "a.yaml: holds a credential (line 1)" in found
    assert "b.json: holds a credential (line 2)" in found


def test_the_projects_own_secrets():
    put("a.json", scene(http("POST", "/a", {"door": "4711"})))
    assert run("check", "a.json").exit_code == 0
    Path("pyproject.toml").write_text('[tool.replay]\nredact = ["door"]')
    assert run("check", "a.json").exit_code == 1


@pytest.mark.parametrize(
    ("outcome", "words"),
    [
        ({"response": Response(401)}, "401"),
        ({"response": Response(429)}, "429"),
        ({"response": Response(503)}, "503"),
        ({"response": Response(200, JSON, b'{"error": {"message": "Busy"}}')}, "inside a 200"),
        ({"response": None, "error": Failure("timeout")}, "connection: timeout"),
    ],
)
def test_a_model_error_though_the_retry_succeeded(outcome, words):
    (step,) = traffic("Hi.")
    done = run("check", put("a.json", Cassette([replace(step, **outcome), step])))
    assert done.exit_code == 1
    assert f"a.json: holds an error from the model ({words})." in done.stdout


def test_errors_that_a_test_may_be_about():
    (step,) = traffic("Hi.")
    cassette = Cassette([replace(step, response=Response(400)), http("GET", "/a", status=500)])
    assert run("check", put("a.json", cassette)).exit_code == 0


def test_a_file_past_the_size_limit_is_at_fault():
    put("a.json", scene("word " * 120_000))
    assert run("check", "a.json").exit_code == 0
    done = run("check", "a.json", "--max-size", "500kB")
    assert (done.exit_code, "is too large" in done.stdout) == (1, True)
    assert run("check", put("b.json", scene("word " * 220_000))).exit_code == 1


def chat(model, server):
    agent.reply(model.base_url, server.url)


def fetch(model, server):
    httpx.get(server.url)


def embed(model, server):
    httpx.post(f"{server.url}/v1/embeddings", json={"model": "m", "input": "a"})


@pytest.mark.parametrize("work", [chat, fetch, embed])
def test_the_advice_cures_old_age_though_the_traffic_is_the_same(model, server, work):
    server.respond = lambda seen: {"data": []}
    with replay.use("a.json", record="all"):
        work(model, server)
    cassette = replay.load("a.json")
    then = datetime.now(UTC) - timedelta(days=40)
    put("a.json", replace(cassette, origin=replace(cassette.origin, recorded_at=then)))
    assert run("check", "a.json").exit_code == run("check", ".", "--max-age=6w").exit_code == 0
    done = run("check", "a.json", "--max-age=30")
    assert done.exit_code == 1
    assert f"is too old (from {then:%Y-%m-%d}, more than 30 days ago)" in done.stdout

    with replay.use("a.json", record=re.search(r"--replay-record=(\w+)", done.stdout)[1]):
        work(model, server)
    assert run("check", "a.json", "--max-age=30").exit_code == 0
    assert replay.load("a.json").revision == 1


def test_an_unknown_age_is_said():
    done = run("check", put("a.yaml", scene("Hi.")), "--max-age=1")
    assert (done.exit_code, "The age of 1 cassette is unknown" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    "arguments",
    [["typo"], [], [".", "--max-age=soon"], [".", "--max-age=0"], [".", "--max-size=0"]],
)
def test_a_bad_path_age_or_size_is_an_error(arguments):
    assert run("check", *arguments).exit_code == 2
