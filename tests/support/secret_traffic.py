"""Interactions to redact, and ways to read what is left of them."""

import base64
import json
from itertools import pairwise

from replay._interaction import streams
from replay._interaction.messages import Interaction, Request, Response
from tests.support.providers import frame

# In two parts, so that no scanner takes this file for a leak.
KEY = "sk-" + "proj-Zq7Lm2Xv9Rt4Bn8Kc1Wd5Hs3"
# Only its place tells that this is a secret.
OPAQUE = "q8Zr2mVx7Lp4Tn9Kb3Wc"
URL = "https://shop.test/orders"
JSON = "application/json"


def sent(body=b"", media_type=JSON, *, url=URL, headers=()):
    """An interaction with this body and these headers in its request."""
    headers = (("content-type", media_type), *headers)
    return Interaction(Request("POST", url, headers, encoded(body)), Response(200))


def received(body=b"", media_type=JSON, *, headers=()):
    """An interaction with this body and these headers in its response."""
    response = Response(200, (("content-type", media_type), *headers), encoded(body))
    return Interaction(Request("GET", URL), response)


def encoded(body):
    if isinstance(body, dict | list):
        body = json.dumps(body)
    return body.encode() if isinstance(body, str) else body


def after(rewriter, interaction):
    """The interaction as a `Redactor` or `StandIns` leaves it."""
    [rewritten] = rewriter.interactions([interaction])
    return rewritten


def cut(text, places):
    """Split the text at these offsets."""
    return [text[a:b] for a, b in pairwise([0, *sorted(places), len(text)])]


def _sse(events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events), "text/event-stream"


def _lines(events):
    return "".join(json.dumps(event) + "\n" for event in events), "application/x-ndjson"


def _array(events):
    return json.dumps(events), JSON


def _frames(events):
    return b"".join(frame("contentBlockDelta", event) for event in events), streams.AWS_EVENT_STREAM


def _wrapped(events):
    return _frames([{"bytes": base64.b64encode(encoded(event)).decode()} for event in events])


def _gemini(piece):
    return {"candidates": [{"content": {"parts": [{"text": piece}]}}]}


# How each format frames its events, and where an event holds its piece.
STREAMS = {
    "chat text": (_sse, lambda p: {"choices": [{"index": 0, "delta": {"content": p}}]}),
    "chat reasoning": (_sse, lambda p: {"choices": [{"delta": {"reasoning_content": p}}]}),
    "chat arguments": (
        _sse,
        lambda p: {"choices": [{"delta": {"tool_calls": [{"function": {"arguments": p}}]}}]},
    ),
    "responses": (_sse, lambda p: {"output_index": 0, "delta": p}),
    "anthropic arguments": (_sse, lambda p: {"index": 1, "delta": {"partial_json": p}}),
    "gemini": (_sse, _gemini),
    "gemini array": (_array, _gemini),
    "ollama": (_lines, lambda p: {"response": p}),
    "converse": (_frames, lambda p: {"contentBlockIndex": 0, "delta": {"text": p}}),
    "invoke model": (_wrapped, lambda p: {"index": 0, "delta": {"text": p}}),
}


def streamed(kind, pieces):
    """An interaction whose response streams the pieces in one of the `STREAMS` formats."""
    framing, event = STREAMS[kind]
    return received(*framing([event(piece) for piece in pieces]))


def pieces_of(interaction):
    """What a client would read from a stream that `streamed` made."""
    response = interaction.response
    if response.media_type == streams.AWS_EVENT_STREAM:
        events = [
            json.loads(streams.read_frame(piece).payload)
            for piece in streams.split_frames(response.body)
        ]
        events = [json.loads(base64.b64decode(e["bytes"])) if "bytes" in e else e for e in events]
    elif response.media_type == JSON:
        events = response.json()
    else:
        lines = filter(None, response.text.split("\n"))
        events = [json.loads(line.removeprefix("data: ")) for line in lines]
    return [_last_leaf(event) for event in events]


def _last_leaf(node):
    while not isinstance(node, str):
        node = list(node.values() if isinstance(node, dict) else node)[-1]
    return node
