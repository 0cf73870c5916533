"""A search gives one answer, whether it reads a capture's list of tools, replies or trace."""

import json
from dataclasses import replace

import msgpack
import pytest

from replay import Cassette, ReplayError
from replay._captures import search, stores
from replay._cassette import files
from replay._cassette.cassette import Origin
from replay._interaction.messages import Interaction, Request, Response
from replay._settings import Settings


def step(*tools, url="https://model.test/v1/chat/completions", **fields):
    calls = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in tools]
    asked = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
    message = {"role": "assistant", "tool_calls": calls}
    answer = {"message": message} if "cohere" in url else {"choices": [{"message": message}]}
    request = Request("POST", url, (), json.dumps(asked).encode())
    response = Response(200, (), json.dumps(answer).encode())
    return Interaction(request, response, **{"lane": "model", **fields})


def stored(*interactions):
    capture = Cassette(list(interactions), origin=Origin("production"))
    return msgpack.unpackb(files.dumps(capture, "a.msgpack"))


def in_format_1(document):
    return {key: document[key] for key in document if key != "tools_called"} | {"format": 1}


def tools_found(folder, document, settings=None, **filters):
    """The newest of two equal captures is read whole, and the other skimmed."""
    for name in "ab":
        (folder / f"{name}.msgpack").write_bytes(msgpack.packb(document))
    query = search.Query(**filters)
    finder = search.Search(stores.open_store(folder), None, query, settings or Settings(), 1)
    return [capture.tools for capture in finder.run(lambda: None)]


@pytest.mark.parametrize("form", [dict, in_format_1])
def test_only_the_calls_of_the_trace_count(tmp_path, form):
    others = step("judge", aside=True), step("old", spare=True)
    document = form(stored(step("status", "refund"), step("mail"), *others))
    tools = ("refund", "status", "mail")
    assert tools_found(tmp_path, document, not_called=["judge", "old"]) == [tools] * 2
    assert tools_found(tmp_path, document, not_called=["mail"]) == []
    today = Settings(output_tools=("mail",))
    assert tools_found(tmp_path, document, today, not_called=["mail"]) == [tools[:2]] * 2


def test_a_model_that_format_1_had_in_the_world_lane_counts(tmp_path):
    document = stored(step("refund", url="https://api.cohere.com/v2/chat", lane="world"))
    assert "tools_called" not in document
    assert tools_found(tmp_path, in_format_1(document), called=["refund"]) == [("refund",)] * 2


def test_only_a_capture_in_messagepack_lists_its_tools():
    assert stored(step("refund"))["tools_called"] == ["refund"]
    capture = Cassette([step("refund")], origin=Origin("production"))
    assert b"tools_called" not in files.dumps(capture, "a.json")
    assert b"tools_called" not in files.dumps(replace(capture, origin=Origin()), "a.msgpack")


def test_a_damaged_list_of_tools_is_not_believed(tmp_path):
    document = stored(step("refund")) | {"tools_called": [1]}
    assert tools_found(tmp_path, document, not_called=["refund"]) == []
    with pytest.raises(ReplayError, match=r"at tools_called\[0\], expected a string"):
        files.load(tmp_path / "a.msgpack")
