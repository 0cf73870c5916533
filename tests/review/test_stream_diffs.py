"""Which lines of a stored stream change when the same reply is recorded again."""

import json

from replay._cassette import files
from replay._cassette.cassette import Cassette
from replay._interaction.messages import Interaction, Request, Response


def stored_lines(number):
    head = {"id": f"chatcmpl-{number}", "created": 1_790_000_000 + number}
    deltas = [{"tool_calls": [{"id": f"call_{number}"}]}, {"content": "It"}, {"content": " is."}]
    chunks = [head | {"delta": delta} for delta in deltas]
    chunks.append(head | {"usage": {"prompt_tokens": number, "completion_tokens": 2}})
    body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks).encode()
    response = Response(200, (("content-type", "text/event-stream"),), body)
    request = Request("POST", "https://llm.test/v1/chat/completions")
    cassette = Cassette([Interaction(request, response, lane="model")])
    data = files.dumps(cassette, "a.json")
    assert files.loads(data, "a.json").interactions[0].response.body == body
    return data.decode().splitlines()


def test_fresh_ids_times_and_counts_change_one_line():
    pairs = zip(stored_lines(2), stored_lines(3), strict=True)
    assert sum(old != new for old, new in pairs) == 1
