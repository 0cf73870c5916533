"""What a miss advises for a request that is a write only because `reads` does not name it."""

import ast
import re

import httpx
import pytest

import replay

TOOL_CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "status"}}


@replay.frozen
def find_employee(query):
    return query


def miss_of(act, **settings):
    with replay.use("c.json", record="all"):
        find_employee("recorded")
    with pytest.raises(replay.Mismatch) as raised, replay.use("c.json", **settings):
        act()
    return str(raised.value)


@pytest.mark.parametrize("record", ["none", "changed"])
@pytest.mark.parametrize(
    ("request_", "entry"),
    [
        (None, "test_reads_advice.find_employee"),
        ({"json": {"query": "Ann"}}, "POST http://127.0.0.1/search"),
        ({"json": {"query": "query planning"}}, "POST http://127.0.0.1/search"),
        ({"json": {"query": "query Staff { name }"}}, "Staff"),
        ({"json": TOOL_CALL}, "status"),
        ({"headers": {"x-amz-target": "DynamoDB_20120810.GetItem"}}, "GetItem"),
    ],
)
def test_the_advised_reads_let_the_request_through(server, record, request_, entry):
    def act():
        if request_ is None:
            return find_employee("Ann")
        return httpx.post(server.url + "/search?page=1", **request_).status_code

    message = miss_of(act, record=record, reads=["earlier"])
    reads = ast.literal_eval(re.findall(r"(?m)^  reads=(.*)", message)[0])
    assert reads == ["earlier", entry]
    assert re.findall(r"--replay-live-world=(\w+)", message) == ["reads", "all"]
    with replay.use("c.json", record="changed", live_world="reads", reads=reads):
        assert act() in ("Ann", 200)


@pytest.mark.parametrize(
    ("method", "body", "live_world"),
    [
        ("GET", None, "reads"),
        ("DELETE", None, "all"),
        ("POST", {"query": "mutation Fire { id }"}, "all"),
    ],
)
def test_a_request_that_says_what_it_is_gets_no_such_advice(server, method, body, live_world):
    message = miss_of(lambda: httpx.request(method, server.url, json=body), record="changed")
    assert "reads=" not in message
    assert re.findall(r"--replay-live-world=(\w+)", message) == [live_world]
