"""Interactions for the tests of this folder, and a cassette that uses every part of the format."""

import json
from dataclasses import replace
from datetime import datetime

from replay._cassette.cassette import ALL_LIVE_KINDS, Cassette, Origin
from replay._interaction.messages import Failure, Interaction, Request, Response, Timing
from replay._interaction.streams import AWS_EVENT_STREAM, frame_from_text

JSON = (("content-type", "application/json"),)
SSE = (("content-type", "text/event-stream"),)
CHAT = "https://llm.test/v1/chat/completions"
SHOP = "https://shop.test"


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def step(messages, answer="Done.", **fields):
    request = Request("POST", CHAT, JSON, compact({"model": "m", "messages": messages, **fields}))
    reply = {"id": "chatcmpl-1", "choices": [{"index": 0, "message": said("assistant", answer)}]}
    return Interaction(request, Response(200, JSON, compact(reply)), lane="model")


def get(path, body=b"", headers=JSON, **more):
    return Interaction(Request("GET", SHOP + path), Response(200, headers, body), **more)


def post(path, body=b""):
    return Interaction(Request("POST", SHOP + path, JSON, body), Response(204))


def everything():
    """What the samples of format 1 hold."""
    system = said("system", "Be brief.\nAnswer in the customer's language.")
    history = [system, said("user", "Где мой заказ?")]
    longer = [*history, said("assistant", "Номер?"), said("user", "4821")]
    window = [system, *longer[2:], {"$earlier": "a real key"}]
    streamed = Interaction(
        Request(
            "POST",
            f"{CHAT}?v=2",
            (),
            json.dumps({"stream": True, "model": "m", "messages": window}).encode(),
        ),
        Response(
            200, SSE, b'data: {"choices":[{"delta":{"content":"Paid."}}]}\n\ndata: [DONE]\n\n'
        ),
        lane="model",
    )
    writes = [post(f"/orders/{number}/refund", b'{"amount":45.0}') for number in (1, 2, 3)]
    first, second, third = (write.request for write in writes)
    gone = Request("DELETE", f"{SHOP}/orders/9")
    cookies = (("set-cookie", "a=1"), ("set-cookie", "b=2"))
    policy = b"Returns are free. " * 120
    return Cassette(
        [
            step(history, "Номер?", temperature=0),
            step(longer, temperature=0),
            streamed,
            get("/orders/4821", b'{\n  "status": "paid",\n  "note": "caf\\u00e9"\n}\n'),
            get("/reordered", b'{"note":{"$lines":1},"status":[18446744073709551616,"\\ud83d"]}'),
            get("/policy", policy, cookies),
            get("/policy?again", policy, (cookies[0], ("link", "</next>"), cookies[1])),
            get("/menu", b"caf\xe9\nth\xe9", (("content-type", "text/plain; charset=latin-1"),)),
            get("/go", b'{"html":"\\u003cb\\u003e"}\n'),
            get("/rows", b'{"n":1}\n{"n":2}\n', (("content-type", "application/x-ndjson"),)),
            get("/logo", b"\x89PNG\0", (("content-type", "image/png"),)),
            post("/policy", policy),
            post("/policy/copy", policy),
            Interaction(
                Request("CALL", "function:shop.price", (), b'{"order_id":"4821"}'),
                Response(200, JSON, b'{"$decimal":"45.00"}'),
            ),
            *writes,
            get("/orders/1", spare=True, after=(first, second, third)),
            get("/orders/2", spare=True, after=(first, second, gone)),
            get("/orders/3", after=()),
            get("/orders/4", spare=True, after=(first, second, third, gone)),
            Interaction(
                Request("GET", f"{SHOP}/feed"),
                Response(200, SSE, b"event: a\r\ndata: 1\r\n\r\ndata: ", "Fine", abandoned=True),
                Failure("broken"),
            ),
            Interaction(Request("GET", SHOP), error=Failure("timeout", "timed out", "ReadTimeout")),
        ],
        revision=3,
        origin=Origin(
            source="production",
            recorded_at=datetime.fromisoformat("2026-01-31T09:30:00+01:00"),
            checked_at=datetime.fromisoformat("2026-02-01T00:00:00+00:00"),
            bug="invents a status",
            id="conversation-93",
            input={"text": "Где мой заказ?"},
            tags={"release": "7"},
            exception="TimeoutError",
            cut_short="the capture grew too large",
            stand_ins={"person1@example.com": "email"},
            left_live=ALL_LIVE_KINDS,
        ),
        output_tools=("final_answer",),
    )


def everything_in_format_2():
    old = everything()
    more = [
        get("/judge", aside=True),
        get("/slow", timing=Timing(20, 1500)),
        get(
            "/words",
            b"".join(
                b'data: {"id":"a","n":%d,"text":"\\u00e9%d" }\n\n' % (n, n) for n in (1, 2, 3)
            ),
            SSE,
        ),
        get(
            "/frames",
            frame_from_text(':event-type: a\n\n{"text":"Hi"}'),
            (("content-type", AWS_EVENT_STREAM),),
        ),
        step([said("user", "Think. " * 100 + "Go? Answer.")]),
        step([said("user", "Think. " * 100 + "Seen: paid. Answer.")]),
        get("/weather", branch=((1, 1),)),
        get("/tickets", branch=((1, 2), (2, 1))),
    ]
    origin = replace(old.origin, imported="from Langfuse")
    return replace(old, interactions=[*old.interactions, *more], origin=origin)


def changes(value, place=()):
    """Each place in a document, and a function that gives a copy with another value there."""
    yield place, lambda new: new
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            for inner, put in changes(child, (*place, key)):
                yield inner, lambda new, at=key, put=put: _with(value, at, put(new))


def _with(holder, at, new):
    changed = holder.copy()
    changed[at] = new
    return changed
