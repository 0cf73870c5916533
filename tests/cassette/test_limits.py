"""Input past a limit is refused by a process that has little memory and little time to spend."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from replay import Cassette, ReplayError
from replay._cassette import files, validation
from replay._interaction.json_body import MAX_DEPTH, Json
from replay._interaction.messages import Interaction, Request, Response
from tests.support.cassette_traffic import CHAT, get, said, step

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (512 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
import replay
try:
    replay.load(sys.argv[1])
except replay.ReplayError as error:
    print(error)
"""
GET = {"method": "GET", "url": CHAT}


def stored(request=GET, lane="world", **response):
    return {"lane": lane, "request": request, "response": {"status": 200, **response}}


def file_of(first, *rest):
    return json.dumps({"format": 1, "interactions": [{"id": "a", **first}, *rest]}).encode()


def extended(body, times, **more):
    later = stored({"extends": "a", **more}, "model")
    return file_of(stored({**GET, "json": body}, "model"), *[later] * times)


def nested(value, levels):
    for _ in range(levels):
        value = [value]
    return value


def compressed_body():
    body = {"string": gzip.compress(bytes(2**20)) * 2000}
    response = {"status": 200, "headers": {"content-encoding": ["gzip"]}, "body": body}
    pair = {"request": {"method": "GET", "uri": CHAT}, "response": response}
    return yaml.safe_dump({"interactions": [pair]}).encode()


DEEP, EXPANDS = "nested deeper than the limit of 1", "expand to more than the limit of 256 MB"
WIDE = {"a": nested([0] * 500_000, 95)}
PAST = {
    "deep.json": (lambda: b"[" * 1_000_000, DEEP),
    "deep.msgpack": (lambda: b"\x91" * 1_000_000, DEEP),
    "deep-body.json": (lambda: file_of(stored(json=nested(0, 101))), DEEP),
    "deep-request.json": (lambda: extended({}, 1, json={"a": nested(0, 101)}), DEEP),
    "digits.json": (lambda: b"1" * 5_000_000, "too many digits"),
    "claims.msgpack": (lambda: b"\xdd\x00\x0f\x00\x00" * 500 + bytes(2**20), "cut short"),
    "items.json": (
        lambda: extended({"a": [0] * 100_000}, 5000, json={"a": [{"$earlier": "all"}]}),
        EXPANDS,
    ),
    "keys.json": (lambda: extended(dict.fromkeys(range(50_000), 0), 5000), EXPANDS),
    "writes.json": (
        lambda: file_of(
            stored() | {"after": ["a"] * 100_000}, *[stored() | {"after": [{"after": "a"}]}] * 5000
        ),
        EXPANDS,
    ),
    "indent.json": (lambda: file_of(stored(json=WIDE, style="indent=8")), EXPANDS),
    "indent-later.json": (lambda: extended(WIDE, 1, style="indent=8"), EXPANDS),
    "repeats.json": (
        lambda: file_of(stored(text="x" * 2**20), *[stored(same_as="a")] * 5000),
        "repeated bodies add up to more than the limit of 2 GB",
    ),
    "gzip.yaml.gz": (lambda: gzip.compress(b" " * 2**20) * 200, "expands past the limit"),
    "body.yaml": (compressed_body, "expands past the limit of 256 MB"),
}

capped = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on memory")


def load_capped(name):
    done = subprocess.run([sys.executable, "-c", CAPPED, name], capture_output=True, text=True)
    assert done.stdout.startswith(f"{name} cannot be loaded: "), done.stderr
    return done.stdout


@capped
@pytest.mark.parametrize("name", PAST)
def test_a_file_past_a_limit_is_refused(name):
    make, cause = PAST[name]
    Path(name).write_bytes(make())
    assert cause in load_capped(name)


@capped
@pytest.mark.parametrize(
    ("over", "cause"), [(1, "larger than the limit of 512 MB"), (0, "needs more memory")]
)
def test_a_huge_file_is_refused(over, cause):
    with open("huge.json", "wb") as file:
        file.truncate(validation.MAX_FILE_BYTES + over)
    assert cause in load_capped("huge.json")


@pytest.mark.parametrize("name", ["case.json", "case.msgpack"])
@pytest.mark.parametrize("levels", [98, 99, 100, 101, 900])
def test_traffic_of_any_depth_is_kept(levels, name):
    body = b'{"a":%s0%s}' % (b"[" * levels, b"]" * levels)
    each = Interaction(Request("POST", CHAT, (), body), Response(200, (), body), lane="model")
    assert files.loads(files.dumps(Cassette([each] * 2), name), name).interactions == [each] * 2


def test_what_is_saved_at_any_limit_loads(monkeypatch):
    history = [said("user", str(number)) for number in range(6)]
    steps = [step(history[:end]) for end in range(1, 7)]
    indented = [
        Request("POST", CHAT, (), Json(each.request.json(), f"indent={width}"))
        for each, width in zip(steps, (2, 2, 4, 4, 2, 2), strict=True)
    ]
    interactions = [Interaction(request, Response(200), lane="model") for request in indented]
    cassette = Cassette([*interactions, *steps, get("/a", b"[\n 1\n]")])
    data, outcomes = files.dumps(cassette, "case.json"), set()

    def works(action, subject):
        try:
            return bool(action(subject, "case.json"))
        except ReplayError:
            return False

    for limit in range(0, 4000, 16):
        monkeypatch.setattr(validation, "MAX_EXPANSION_BYTES", limit)
        outcomes.add((works(files.dumps, cassette), works(files.loads, data)))
    assert outcomes == {(False, False), (True, True)}


@pytest.mark.parametrize("name", ["case.json", "case.msgpack", "case.yaml"])
def test_a_file_that_would_be_too_large_is_not_written(name, monkeypatch):
    monkeypatch.setattr(validation, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(ReplayError, match=f"^{name} cannot be saved: it is larger than the limit"):
        files.write(Cassette([get("/a", b"x" * 2**21)]), name)
    assert not Path(name).exists()


def passes_check(value):
    try:
        validation.check_value(value)
    except validation.FormatError:
        return False
    return True


@pytest.mark.parametrize("wrap", [lambda inner: [inner], lambda inner: {"a": inner}])
@pytest.mark.parametrize("depth", [0, 1, *range(MAX_DEPTH - 2, MAX_DEPTH + 3)])
def test_the_quick_check_of_a_value_agrees_with_the_full_one(wrap, depth, monkeypatch):
    numbers = [1, 1.5, 2**2000, 10**5000, float("nan"), float("inf"), float("-inf")]
    values = [*numbers, "a", None, True, b"a", [], {}, (1,), {1: 1}, {b"a": 1}, {1}]
    for _ in range(depth):
        values = list(map(wrap, values))
    quick = list(map(passes_check, values))
    monkeypatch.setattr(validation, "_is_plain", lambda values, room: False)
    assert quick == list(map(passes_check, values))
    assert quick[0] == (depth <= MAX_DEPTH)
