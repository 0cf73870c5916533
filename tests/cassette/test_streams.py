"""Streams and growing texts are stored once and whole, and come back byte for byte."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay import Cassette, ReplayError
from replay._cassette import event_templates, files
from replay._cassette.validation import Budget
from replay._interaction.streams import AWS_EVENT_STREAM, Frame
from tests.support.cassette_traffic import SSE, get, said, step
from tests.support.providers import frame

WORDS = ["Your ", "refund ", "of $45 ", "was ", "rejected."]
ANSWER = "".join(WORDS)


def sse(*events, **style):
    return "".join(f"data: {json.dumps(event, **style)}\n\n" for event in events).encode()


def chat(id="c-1", words=WORDS):
    def chunk(**delta):
        return {"id": id, "created": len(id), "choices": [{"index": 0, "delta": delta}]}

    return sse(chunk(role="assistant", content=words[0]), *(chunk(content=w) for w in words[1:]))


def stored(*interactions, name="c.json"):
    cassette = Cassette(list(interactions))
    data = files.dumps(cassette, name)
    assert files.loads(data, name) == cassette
    return data.decode(errors="replace")


def calls(index, text):
    call = {"index": index, "function": {"arguments": text}}
    return {"choices": [{"index": 0, "delta": {"tool_calls": [call]}}]}


def wrapped(event):
    return {"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "abc"}


def frames(kind, events):
    body = b"".join(frame(kind, event) for event in events)
    return get("/", body, (("content-type", AWS_EVENT_STREAM),))


STREAMS = {
    "chat": get("/", chat(), SSE),
    "interleaved calls": get("/", sse(*(calls(n, w[::n]) for w in WORDS for n in (1, -1))), SSE),
    "pings between": get(
        "/", sse(*(e for w in WORDS for e in ({"delta": {"text": w}}, {"type": "ping"}))), SSE
    ),
    "a last event of another shape": get(
        "/", sse({"text": ANSWER[:9]}, {"text": ANSWER[9:], "finishReason": "STOP"}), SSE
    ),
    "the whole again at the end": get(
        "/", sse(*({"delta": w} for w in WORDS), {"item": {"text": ANSWER}}), SSE
    ),
    "json lines": get(
        "/",
        b"".join(json.dumps({"response": w}).encode() + b"\n" for w in WORDS),
        (("content-type", "application/x-ndjson"),),
    ),
    "random padding": get(
        "/", b"".join(sse({"text": w})[:-3] + b" " * len(w) + b"}\n\n" for w in WORDS), SSE
    ),
    "converse": frames("contentBlockDelta", [{"delta": {"text": w}} for w in WORDS]),
}


@pytest.mark.parametrize("name", STREAMS)
def test_a_streamed_text_stands_whole_and_once(name):
    assert stored(STREAMS[name]).count(ANSWER) == 1
    stored(STREAMS[name], name="c.msgpack")


def test_invoke_models_base64_is_decoded():
    payloads = (json.dumps(wrapped({"text": w}), separators=(",", ":")).encode() for w in WORDS)
    body = b"".join(bytes(Frame(b"\x01a\x07\x00\x01b", payload)) for payload in payloads)
    assert ANSWER in stored(get("/", body, (("content-type", AWS_EVENT_STREAM),)))


@pytest.mark.parametrize("new", ["Paid.", "", 'A much longer answer, with a "quote" and\na break.'])
def test_an_edited_text_needs_no_new_lengths(new):
    edited = stored(STREAMS["chat"]).replace(json.dumps(ANSWER), json.dumps(new))
    events = files.loads(edited.encode(), "c.json").interactions[0].response.text.split("\n\n")
    deltas = [json.loads(event[6:])["choices"][0]["delta"] for event in events[:-1]]
    assert "".join(delta["content"] for delta in deltas) == new


def test_another_recording_changes_few_lines():
    old = stored(get("/", chat("c-1", WORDS * 20), SSE)).splitlines()
    new = stored(get("/", chat("c-22", ["a ", "b "] * 50), SSE)).splitlines()
    assert len(set(new) - set(old)) <= 6


SCALARS = st.text(max_size=4) | st.sampled_from(["$", "${a}", "${a+}", "\ud83d", "\ude00", "<é>"])
EVENTS = st.dictionaries(
    st.sampled_from(["text", "id", "index", "a", "a_2", "$"]),
    SCALARS | st.integers() | st.floats() | st.none(),
    max_size=3,
)


@given(st.lists(EVENTS | SCALARS, max_size=8), st.booleans(), st.sampled_from(["}", "  }"]))
def test_templates_give_back_any_events(values, ascii, end):
    events = [
        f"data: {json.dumps(value, ensure_ascii=ascii)}".replace("}", end) for value in values
    ]
    written = json.loads(json.dumps(event_templates.write_events(events)))
    if "values" in written:
        assert event_templates.read_events(written, Budget()) == events
    else:
        assert written == {"events": events}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("2*4", "2*999999999", "expand to more than the limit"),
        ("2*4", "3*4", "expected numbers of events from 1 to 2"),
        ("${id}", "${ids}", r"'values' has nothing for \$\{ids\}"),
    ],
)
def test_a_wrong_edit_of_a_stream_is_refused(old, new, cause):
    with pytest.raises(ReplayError, match=cause):
        files.loads(stored(STREAMS["chat"]).replace(old, new).encode(), "c.json")


RULES = "Follow the rules. " * 60


def scratchpad(turns):
    return "".join(f"Action: look {n}\nObservation: seen-{n}.\n" for n in range(turns))


@pytest.mark.parametrize(
    "request_at",
    [
        lambda n: step([said("user", RULES + scratchpad(n))]),
        lambda n: step([said("user", f"{RULES}{scratchpad(n)}Now answer.")]),
        lambda n: step([said("system", "Hi"), said("user", [{"text": RULES + scratchpad(n)}])]),
        lambda n: step([], prompt=f"{RULES}{scratchpad(n)}Step {n}:"),
    ],
    ids=["at the end", "in the middle", "in a part", "with a changing tail"],
)
def test_a_history_in_one_string_is_stored_once(request_at):
    text = stored(*map(request_at, range(30)))
    assert (text.count(RULES), text.count("seen-3.")) == (1, 1)
    edited = files.loads(text.replace(RULES, "Be brief. " * 9).encode(), "c.json")
    assert edited.interactions[-1].request.text == request_at(29).request.text.replace(
        RULES, "Be brief. " * 9
    )
