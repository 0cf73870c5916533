"""What re-recording, a person and an editor do to a file."""

import json
from pathlib import Path

import httpx
import pytest

import replay
from replay._interaction.messages import Failure, Interaction, Request, Response
from replay._matching.equivalence import same_traffic
from tests.support import agent
from tests.support.cassette_traffic import CHAT, SHOP, get, said, step
from tests.support.servers import Model, Shop, call

FILE = Path("case.json")
SYSTEM = "Be kind.\nSois bref, s'il te plaît."


def record(answer="Payé.", path=FILE, **options):
    """Against new servers, so that the ports and the responses' ids differ each time."""
    with Model([call("status", order_id="1"), answer]) as model, Shop() as shop:
        if path.exists():
            agent.reply(model.base_url, shop.url)  # Uses up the first ids.
        with replay.use(path, record="all"):
            agent.reply(model.base_url, shop.url, **{"system": SYSTEM, **options})
        return model.base_url, shop.url


def play(urls, **options):
    with replay.use(FILE):
        return agent.reply(*urls, **{"system": SYSTEM, **options})


def edit(old, new):
    text = FILE.read_text(encoding="utf-8")
    assert old in text
    FILE.write_text(text.replace(old, new), encoding="utf-8")


@pytest.mark.parametrize("path", [FILE, Path("case.msgpack")], ids=str)
@pytest.mark.parametrize("stream", [False, True])
def test_the_revision_rises_only_with_the_content(path, stream):
    record(path=path, stream=stream)
    before = path.read_bytes()
    record(path=path, stream=stream)
    assert (path.read_bytes(), replay.load(path).revision) == (before, 1)

    record("Paid.", path, stream=stream)
    assert replay.load(path).revision == 2
    record("Paid.", path, stream=stream, system="Be brief.")
    replay.load(path).save("copy.json")
    assert replay.load("copy.json").revision == 3


def test_a_port_that_no_request_went_to_is_content():
    record(system="The database is at localhost:5432.")
    urls = record(system="The database is at localhost:6543.")
    assert play(urls, system="The database is at localhost:6543.") == "Payé."


def reply_of(body):
    return Interaction(Request("POST", CHAT), Response(200, (), body), lane="model")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (get("/a", b'{"id":1}'), get("/a", b'{"id":2}')),
        (get("/a", b'{"a":1,"b":2}'), get("/a", b'{"b":2,"a":1}')),
        (get("/a"), get("/a", spare=True)),
        (get("/a"), get("/a", after=())),
        (get("/a"), get("/a", headers=(("location", "/b"),))),
        (step([said("user", 1)]), step([said("user", True)])),
        (reply_of(b'{"content":[{"id":"a"}]}'), reply_of(b'{"content":[{"id":"b"}]}')),
        [Interaction(Request("GET", SHOP), error=Failure(kind)) for kind in ("timeout", "tls")],
    ],
)
def test_small_differences_are_content(old, new):
    assert same_traffic([old], [old])
    assert not same_traffic([old], [new])


def test_an_edited_answer_is_what_the_agent_gets():
    urls = record()
    edit('"content": "Payé."', '"content": {"$lines": ["Longer,", "and 語."]}')
    assert play(urls) == replay.load(FILE).trace.final_text == "Longer,\nand 語."


def test_an_edited_event_is_what_the_agent_gets():
    urls = record("Paid.", stream=True)
    edit('\\"Paid.\\"', '\\"Not paid.\\"')
    assert play(urls, stream=True) == "Not paid."


def test_a_prompt_is_edited_in_one_place_for_every_step():
    urls = record()
    edit('"Be kind.",', '"Be blunt.",')
    assert play(urls, system=SYSTEM.replace("kind", "blunt")) == "Payé."
    with pytest.raises(replay.Mismatch, match="system prompt, line 1"):
        play(urls)


def test_an_edited_tool_result_reaches_the_model_under_changed(model):
    urls = record()
    edit('"status": "paid"', '"status": "lost"')
    with pytest.raises(replay.Mismatch, match="lost"):
        play(urls)

    model.script = [None, "It is lost."]
    with replay.use(FILE, record="changed") as run:
        agent.reply(model.base_url, urls[1], system=SYSTEM)
    run.trace.assert_called("status", result="lost")


def test_a_file_written_by_hand_needs_little():
    request = {"method": "GET", "url": f"{SHOP}/a"}
    response = {"status": 404, "headers": {"X-Why": "gone"}, "json": {"b": 1, "a": "é"}}
    interaction = {"lane": "world", "request": request, "response": response}
    FILE.write_text(json.dumps({"format": 1, "interactions": [interaction]}))
    with replay.use(FILE):
        got = httpx.get(f"{SHOP}/a")
    assert (got.status_code, got.headers["x-why"], got.text) == (404, "gone", '{"b":1,"a":"é"}')


def test_keys_moved_within_a_body_stay_moved():
    replay.Cassette([get("/a", b'{"a":1,"b":2}')]).save(FILE)
    edit('{"a": 1, "b": 2}', '{"b": 2, "a": 1}')
    assert replay.load(FILE).interactions[0].response.body == b'{"b":2,"a":1}'


def dumped(**options):
    return lambda text: json.dumps(json.loads(text), **options).encode()


def reversed_keys(text):
    return json.dumps(json.loads(text, object_pairs_hook=lambda pairs: dict(pairs[::-1]))).encode()


RESAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "no final newline": lambda text: text.rstrip().encode(),
    "tabs": dumped(indent="\t"),
    "one line": dumped(separators=(",", ":")),
    "sorted keys": dumped(indent=4, sort_keys=True),
    "reversed keys": reversed_keys,
}


@pytest.mark.parametrize("resave", RESAVED.values(), ids=RESAVED)
def test_a_file_that_was_saved_again_replays_the_same(resave):
    urls = record()
    before = [each.response.body for each in replay.load(FILE).interactions]
    FILE.write_bytes(resaved := resave(FILE.read_text(encoding="utf-8")))

    assert play(urls) == "Payé."
    assert [each.response.body for each in replay.load(FILE).interactions] == before
    record()
    assert FILE.read_bytes() == resaved
