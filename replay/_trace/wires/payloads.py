"""The JSON objects in a model's response: one, an array of them, one a line, or one an event.

The body decides, since servers and other recorders often give the wrong content type.
"""

import re
from collections.abc import Iterator
from typing import Any

from replay._interaction import Response, events
from replay._interaction.jsonbody import DECODER, NOT_JSON, parse, too_deep
from replay._trace.wires import aws_events
from replay._trace.wires.lenient import Object, objs

# The key of the payload that stands for `data: [DONE]`.
DONE = "[DONE]"

_OPENS = re.compile(rb"\s*[\[{]")
_BETWEEN = re.compile(r"[\s,\[]*")


def read(response: Response) -> tuple[list[Object], bool]:
    """The payloads, and whether they came as a stream."""
    body = response.body
    declared = response.media_type in events.STREAMS
    whole = parse(body)
    if isinstance(whole, list):
        return objs(whole), False  # Its closing bracket is its closing event.
    if whole is not NOT_JSON:
        return objs([whole]), declared
    if _OPENS.match(body):
        return objs(list(_one_after_another(body.decode(errors="replace")))), True
    found = objs([_event(name, data) for name, data in events.read_sse(body)])
    found = found or aws_events.read(body)
    return found, declared or bool(found)


def _event(name: str, data: str) -> Any:
    if data.strip() == DONE:
        return {DONE: True}
    payload = parse(data)
    if name == "error" and not (isinstance(payload, dict) and payload.get("error")):
        return {"error": data if payload is NOT_JSON else payload}
    return payload


def _one_after_another(text: str) -> Iterator[Any]:
    """JSON lines, or the items of an array that was cut short."""
    at = 0
    while gap := _BETWEEN.match(text, at):
        try:
            value, at = DECODER.raw_decode(text, gap.end())
        except (ValueError, RecursionError):
            return
        if not too_deep(value, text[gap.end() : at]):
            yield value
