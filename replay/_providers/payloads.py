"""The JSON objects in a model's response: one, an array of them, one a line, or one an event.

The body decides, since servers and other recorders often give the wrong content type.
"""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from replay._interaction import streams
from replay._interaction.bodies import decode_text
from replay._interaction.json_body import DECODER, NOT_JSON, parse, too_deep
from replay._interaction.messages import Response
from replay._providers.fields import Object, error_text, obj, objs, string
from replay._regex import Regex

# The key of the payload that stands for `data: [DONE]`.
DONE = "[DONE]"

_OPENS = Regex(rb"\s*[\[{]")
_BETWEEN = Regex(r"[\s,\[]*")
_CHUNK_BYTES = Regex(rb'"bytes"\s*:\s*"([^"]*)')

# How a recorder that took Bedrock's binary stream for text may have stored it, and the way back.
_DISGUISES: tuple[Callable[[bytes], bytes], ...] = (
    lambda body: body,
    lambda body: base64.b64decode(b"".join(body.split()), validate=True),
    lambda body: decode_text(body, errors="strict").encode("latin-1"),
)
# A header's name, the code for a string, two bytes of length, and the value.
_TYPE_HEADER = Regex(rb":(event|exception)-type\x07\x00.([A-Za-z]+)", re.DOTALL)
# What follows a payload is a checksum and the next frame's lengths, which may hold braces too.
_MOST_STRAY_BRACES = 8


def read_payloads(response: Response) -> tuple[list[Object], bool]:
    """The payloads, and whether they came as a stream."""
    body = response.body
    declared = response.media_type in streams.STREAMS
    whole = parse(body)
    if isinstance(whole, list):
        return objs(whole), False  # Its closing bracket is its closing event.
    if whole is not NOT_JSON:
        return objs([whole]), declared
    if _OPENS.compiled.match(body):
        return objs(list(_one_after_another(decode_text(body)))), True
    found = objs([_event(name, data) for name, data in streams.read_sse(body)])
    found = found or read_aws_events(body)
    return found, declared or bool(found)


def error_message(response: Response) -> str | None:
    """The provider's own words for an error status, or `None`. They are not redacted."""
    found, _ = read_payloads(response)
    for payload in found:
        for name in ("error", "message", "Message", "detail"):
            if message := error_text(payload.get(name)):
                return message
    if not found and response.media_type in ("text/plain", ""):
        return response.text.strip() or None
    return None


def _event(name: str, data: str) -> Any:
    if data.strip() == DONE:
        return {DONE: True}
    payload = parse(data)
    if name == "error" and not (isinstance(payload, dict) and payload.get("error")):
        if payload is NOT_JSON:
            return {"error": data}
        return {"error": payload}
    return payload


def _one_after_another(text: str) -> Iterator[Any]:
    """JSON lines, or the items of an array that was cut short."""
    at = 0
    while gap := _BETWEEN.compiled.match(text, at):
        try:
            value, at = DECODER.raw_decode(text, gap.end())
        except (ValueError, RecursionError):
            return
        if not too_deep(value, text[gap.end() : at]):
            yield value


def unwrap_chunk(payload: Any) -> bytes | None:
    """The model's own event inside a parsed frame of Bedrock's InvokeModel, or `None`.

    The wrapper is `{"bytes": the event in base64, "p": random padding}`.
    """
    names = [name for name in obj(payload) if name != "p"]
    if names[:1] != ["bytes"] or not isinstance(payload["bytes"], str):
        return None
    try:
        return base64.b64decode(payload["bytes"], validate=True)
    except ValueError:
        return None


def rewrap_chunk(payload: bytes, event: bytes) -> bytes:
    """Put `event` in place of the one that `unwrap_chunk` found, and keep the other bytes."""
    found = _CHUNK_BYTES.compiled.search(payload)
    if found is None:  # The key is spelled with escapes.
        return b'{"bytes":"%s"}' % base64.b64encode(event)
    return payload[: found.start(1)] + base64.b64encode(event) + payload[found.end(1) :]


def restore_aws_event(body: bytes) -> bytes | None:
    """The event stream as it was sent, if the body is one, as it is or as base64 or Latin-1."""
    for undo in _DISGUISES:
        with suppress(ValueError):
            stream = undo(body)
            if streams.read_frame(stream[: int.from_bytes(stream[:4])]):
                return stream
    return None


def read_aws_events(body: bytes) -> list[Object]:
    """Each event as `{its type: its payload}`, but a model's own `chunk` unwrapped."""
    stream = restore_aws_event(body)
    if stream is not None:
        *whole, last = [streams.read_frame(piece) for piece in streams.split_frames(stream)]
        if all(whole) and last:
            return [_from_frame(frame) for frame in (*whole, last) if frame]
    return _salvage(stream or body)


def _from_frame(frame: streams.Frame) -> Object:
    headers = frame.headers
    if headers.get(":message-type") == "error":
        return {"error": headers.get(":error-message") or headers.get(":error-code") or "error"}
    if name := headers.get(":exception-type"):
        return _aws_event(name, parse(frame.payload), failed=True)
    return _aws_event(headers.get(":event-type", ""), parse(frame.payload), failed=False)


def _salvage(body: bytes) -> list[Object]:
    """Read a damaged event stream, whose lengths and checksums are lost but whose JSON is not."""
    pieces = _TYPE_HEADER.compiled.split(body)[1:]
    found = zip(pieces[::3], pieces[1::3], map(_object_in, pieces[2::3]), strict=True)
    return [
        _aws_event(name.decode(), payload, failed=kind == b"exception")
        for kind, name, payload in found
        if payload is not None
    ]


def _object_in(piece: bytes) -> Object | None:
    piece = piece[max(piece.find(b"{"), 0) :]
    for _ in range(_MOST_STRAY_BRACES):
        piece = piece.rpartition(b"}")[0]
        if isinstance(value := parse(piece + b"}"), dict):
            return value
    return None


def _aws_event(name: str, payload: Any, *, failed: bool) -> Object:
    if failed or name.endswith("Exception"):
        message = obj(payload).get("message") or obj(payload).get("Message")
        return {"error": f"{name}: {string(message)}".removesuffix(": ")}
    if name == "chunk" and (event := unwrap_chunk(payload)) is not None:
        return obj(parse(event))
    return {name: obj(payload)}
