"""A save and a load lose nothing, and what is saved is small and reads well."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import example, given

import replay
from replay import Cassette, ReplayError
from replay._cassette import files
from replay._cassette.cassette import Origin
from replay._interaction.messages import Interaction, Request, Response
from tests.support import agent, strategies
from tests.support.cassette_traffic import CHAT, SHOP, everything, get, post, said, step
from tests.support.servers import call

NAMES = ["case.json", "case.msgpack"]
LARGE_LIST = Request("POST", CHAT, (), strategies.LARGE[-1])


def through(cassette, name):
    return files.loads(files.dumps(cassette, name), name)


@given(strategies.cassettes())
@example(everything())
@example(Cassette([Interaction(LARGE_LIST, Response(200), lane="model")] * 2))
def test_nothing_is_lost_in_either_encoding_or_between_them(cassette):
    for name, other in (NAMES, reversed(NAMES)):
        loaded = through(cassette, name)
        assert loaded == cassette
        assert files.dumps(loaded, other) == files.dumps(cassette, other)


@given(strategies.cassettes())
@example(everything())
def test_sorted_keys_change_no_body_but_the_order_in_a_model_request(cassette):
    def essence(each):
        def plain(message, by_value=False):
            body = message.body
            if by_value and (fields := message.fields):
                body = json.dumps(fields, sort_keys=True)
            return sorted(message.headers, key=lambda header: header[0]), body

        request = plain(each.request, each.lane == "model")
        return request, each.response and plain(each.response), list(map(plain, each.after or ()))

    resaved = json.dumps(json.loads(files.dumps(cassette, "case.json")), sort_keys=True)
    loaded = files.loads(resaved.encode(), "case.json")
    assert list(map(essence, loaded.interactions)) == list(map(essence, cassette.interactions))


def growing(turns):
    history = [said("system", "Be brief. " * 200)]
    for turn in range(turns):
        history = [*history, said("user", f"Question {turn:03}. " * 20)]
        yield history
        history = [*history, said("assistant", "Done.")]


def marked_for_caching(history):
    return [*history[:-1], {**history[-1], "cache_control": {"type": "ephemeral"}}]


def two_agents(history):
    return history, [said("system", "Judge it."), *(m | {"name": "judge"} for m in history[1:])]


SHAPES = {
    "growing": lambda history: [history],
    "a sliding window": lambda history: [[history[0], *history[1:][-16:]]],
    "a system prompt that changes": lambda h: [[said("system", f"Turn {len(h)}"), *h[1:]]],
    "a cache mark that moves": lambda history: [marked_for_caching(history)],
    "two agents in turn": two_agents,
    "retries": lambda history: [history, history],
}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_size_is_linear_in_the_conversation(shape, name):
    def size(turns):
        steps = [step(each, tools=agent.TOOLS) for h in growing(turns) for each in shape(h)]
        data = files.dumps(Cassette(steps), name)
        assert files.loads(data, name).interactions == steps
        assert data.count(b"Question 005. " * 20) <= 2
        return len(data)

    assert size(60) < 2.1 * size(30)


def test_size_is_linear_in_the_writes_before_spares():
    def size(count):
        writes = [post(f"/orders/{number:03}") for number in range(count)]
        requests = tuple(write.request for write in writes)
        spares = [get("/orders", spare=True, after=requests[:end]) for end in range(count)]
        return len(files.dumps(Cassette(writes + spares), "case.json"))

    assert size(200) < 2.1 * size(100)


@pytest.mark.parametrize("name", NAMES)
def test_a_repeated_body_is_stored_once(name):
    archive = bytes(range(256)) * 400
    cassette = Cassette([get(f"/archive?{number}", archive, ()) for number in range(10)])
    assert len(files.dumps(cassette, name)) < 1.5 * len(archive)


@pytest.mark.parametrize("stream", [False, True])
def test_the_file_reads_well(model, shop, stream):
    model.script = [call("status", order_id="1"), "Оплачен."]
    with replay.use("case.json", record="all"):
        agent.reply(model.base_url, shop.url, "注文は?", system="Будь добр.\nBrief.", stream=stream)
    text = Path("case.json").read_bytes().decode()
    lines = [line.strip() for line in text.splitlines()]

    assert lines[:9] == [
        "{",
        '"format": 2,',
        '"revision": 1,',
        '"summary": [',
        '"user: 注文は?",',
        '"call: status(order_id=\\"1\\")",',
        '"  GET http://127.0.0.1/orders/1 -> 200",',
        '"answer: Оплачен."',
        "],",
    ]
    assert lines[lines.index('"Будь добр.",') + 1] == '"Brief."'
    assert text.count("Будь добр.") == 1
    assert sum(line.startswith('"data: ') for line in lines) == (9 if stream else 0)
    assert stream or "\\u" not in text
    assert [name for name in ('"date"', "user-agent", "x-stainless", "\r") if name in text] == []


@pytest.mark.parametrize("name", NAMES)
def test_a_captures_input_is_stored_in_jsons_types(name):
    cassette = Cassette(origin=Origin(input={1: ("a", "b")}))
    assert through(cassette, name).origin.input == {"1": ["a", "b"]}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "change",
    [
        {"revision": 0},
        {"origin": Origin(input=float("nan"))},
        {"origin": Origin(tags={"release": 7})},
        {"interactions": [Interaction(Request("GET", SHOP))]},
        {"interactions": [Interaction(Request("GET", SHOP), Response(7))]},
        {"interactions": [get("/", headers=(("link", "a\n\nb"),))]},
    ],
)
def test_what_would_not_load_is_not_saved(change, name):
    with pytest.raises(ReplayError, match=f"^{name} cannot be saved: at "):
        files.write(replace(Cassette(), **change), name)
    assert list(Path().iterdir()) == []
