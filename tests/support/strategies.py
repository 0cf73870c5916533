"""Cassettes drawn at random, leaning towards what the format treats specially."""

import json
from datetime import UTC, timedelta, timezone
from typing import get_args

from hypothesis import strategies as st

from replay._cassette.cassette import Cassette, Origin
from replay._interaction import json_body
from replay._interaction.messages import Failure, FailureKind, Interaction, Request, Response
from tests.support.cassette_traffic import CHAT, JSON, SHOP

texts = st.lists(
    st.sampled_from(["\n", "\r\n", "\n\n", "é", "語", "😀", "\u2028", "\x85", "\0", '"', "\\", "<"])
    | st.text(max_size=4),
    max_size=4,
).map("".join)
keys = st.sampled_from(["a", "b", "c", "", "$lines", "$$lines", "$earlier", "$$earlier", "after"])
values = st.recursive(
    st.sampled_from([None, True, 1, 1.0, -0.0, 2**64, -(2**63) - 1, "all", "\ud83d"])
    | st.floats(allow_nan=False, allow_infinity=False)
    | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=6,
)
styles = st.sampled_from(["", "spaced", "spaced ascii", "indent=2 newline", "html newline"])
LARGE = [b"x" * 3000, b"\xff" * 3000, json.dumps(["x" * 3000]).encode()]
bodies = st.one_of(
    st.builds(lambda value, style: json_body.writer(style)(value), values, styles),
    texts.map(str.encode),
    st.binary(max_size=8),
    st.sampled_from(LARGE),
    st.sampled_from([b'{"a":1,"a":2}', b"[1.10]", b"[1e999]", b"[NaN]", b"[" * 150 + b"]" * 150]),
)
TYPES = [
    "application/json",
    "text/event-stream",
    "application/x-ndjson",
    "text/plain; charset=iso-8859-1",
    "text/plain; charset=utf-16",
    "text/plain; charset=unheard-of",
]
headers = st.lists(
    st.tuples(st.just("content-type"), st.sampled_from(TYPES))
    | st.tuples(st.sampled_from(["link", "x-a", "$lines"]), st.sampled_from(["", "é", "a\r\n b"])),
    max_size=4,
).map(tuple)
requests = st.builds(
    Request, st.sampled_from(["GET", "POST"]), texts.map(f"{SHOP}/".__add__), headers, bodies
)
responses = st.builds(
    Response,
    st.sampled_from([200, 404, 999]),
    headers,
    bodies,
    st.sampled_from([None, "", "Très bien"]),
    st.booleans(),
)
failures = st.builds(Failure, st.sampled_from(get_args(FailureKind)), texts, texts)
outcomes = st.tuples(responses, st.none() | failures) | st.tuples(st.none(), failures)
times = st.none() | st.datetimes(timezones=st.sampled_from([UTC, timezone(timedelta(hours=-5.5))]))
origins = st.builds(
    Origin,
    source=st.sampled_from(["test", "command", "production", "vcrpy"]),
    recorded_at=times,
    checked_at=times,
    bug=st.none() | texts,
    input=values,
    tags=st.dictionaries(keys, texts, max_size=2),
)


@st.composite
def conversations(draw):
    """Model requests made of the same few parts, kept, dropped, repeated and moved."""
    parts = st.sampled_from(draw(st.lists(values, min_size=1, max_size=5)))
    fields = st.dictionaries(
        st.sampled_from(["messages", "tools", "$lines"]), st.lists(parts, max_size=6) | parts
    )
    return [
        Request(
            draw(st.sampled_from(["POST", "PUT"])),
            draw(st.sampled_from([CHAT, f"{CHAT}?v=2"])),
            draw(st.sampled_from([JSON, ()])),
            json_body.writer(draw(styles))(body),
        )
        for body in draw(st.lists(fields, max_size=6))
    ]


@st.composite
def cassettes(draw):
    others = draw(st.lists(requests, min_size=1, max_size=3))
    afters = st.none() | st.lists(st.sampled_from(others), max_size=4).map(tuple)
    lanes = st.sampled_from(["world", "model"])
    interactions = [
        Interaction(request, *draw(outcomes), draw(lanes), draw(st.booleans()), draw(afters))
        for request in draw(st.lists(st.sampled_from(others), max_size=5))
    ]
    interactions += [Interaction(r, Response(200), lane="model") for r in draw(conversations())]
    return Cassette(
        draw(st.permutations(interactions)),
        draw(st.integers(1, 1000)),
        draw(origins),
        draw(st.lists(texts, max_size=2).map(tuple)),
    )
