"""Whatever `replay check` rejects in a fresh recording was warned of when it was saved."""

import random
import socket
import warnings
from contextlib import contextmanager

import httpx
import pytest

import replay
from replay._cassette import files
from tests.support.commands import run
from tests.support.servers import Reply

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
KEY = "sk-proj-" + "Zq7Xw2" * 8

each_format = pytest.mark.parametrize("name", ["a.json", "a.msgpack", "a.yaml"])


def ask(url):
    httpx.post(f"{url}/v1/chat/completions", json=CHAT, verify=False)


@contextmanager
def recording(name, **settings):
    """Records, and yields a list that ends up holding the text of each of replay's warnings."""
    texts = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", replay.ReplayWarning)
        with replay.use(name, record="all", **settings):
            yield texts
    texts += [str(item.message) for item in caught if item.category is replay.ReplayWarning]


def assert_warned_and_rejected(name, warned, words):
    [warning] = warned
    assert words in warning
    done = run("check", name)
    assert done.exit_code == 1
    assert words in done.stdout


@each_format
def test_a_sound_recording_is_neither_warned_of_nor_rejected(server, name):
    server.respond = lambda seen: {"choices": []}
    with recording(name) as warned:
        ask(server.url)
    assert warned == []
    assert run("check", name).exit_code == 0


@each_format
@pytest.mark.parametrize("status", [401, 429, 503])
def test_an_error_status_from_the_model(server, name, status):
    server.respond = lambda seen: Reply(b"{}", status=status)
    with recording(name) as warned:
        ask(server.url)
    assert_warned_and_rejected(name, warned, f"an error from the model ({status})")


@each_format
def test_an_error_inside_a_200(server, name):
    server.respond = lambda seen: {"error": {"message": "Busy"}}
    with recording(name) as warned:
        ask(server.url)
    assert_warned_and_rejected(name, warned, "an error from the model (inside a 200)")


@pytest.mark.parametrize("name", ["a.json", "a.msgpack"])
def test_a_transport_error_on_the_way_to_the_model(name):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # It never listens, so a connection is refused.
        with recording(name) as warned, pytest.raises(httpx.ConnectError):
            ask(f"http://127.0.0.1:{deaf.getsockname()[1]}")
    assert_warned_and_rejected(name, warned, "an error from the model (connection: ")


@pytest.mark.parametrize("name", ["a.json", "a.msgpack", "a.yaml.gz"])
def test_a_large_file(server, name):
    server.respond = lambda seen: Reply(random.Random(0).randbytes(files.LARGE_BYTES + 1))
    with recording(name) as warned:
        httpx.get(server.url, verify=False)
    assert_warned_and_rejected(name, warned, "large (")


def test_a_key_in_the_bug_is_rejected_only_after_a_warning(server):
    with recording("a.json", bug=f"fails with {KEY}") as warned:
        httpx.get(server.url, verify=False)
    assert run("check", "a.json").exit_code == len(warned)
    assert KEY not in "".join(warned)
