"""Bedrock's streamed events, also from a recorder that took the binary stream for text."""

import base64
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from replay._interaction import frames
from replay._interaction.jsonbody import parse
from replay._trace.wires.lenient import Object, obj, string

_DISGUISES: tuple[Callable[[bytes], bytes], ...] = (
    lambda body: body,
    lambda body: base64.b64decode(b"".join(body.split()), validate=True),
    lambda body: body.decode().encode("latin-1"),
)
# A header's name, the code for a string, two bytes of length, and the value.
_TYPE_HEADER = re.compile(rb":(event|exception)-type\x07\x00.([A-Za-z]+)", re.DOTALL)
# What follows a payload is a checksum and the next frame's lengths, which may hold braces too.
_MOST_STRAY_BRACES = 8


def restore(body: bytes) -> bytes | None:
    """The event stream as it was sent, if the body is one, as it is or as base64 or Latin-1."""
    for undo in _DISGUISES:
        with suppress(ValueError):
            stream = undo(body)
            if frames.read(stream[: int.from_bytes(stream[:4])]):
                return stream
    return None


def read(body: bytes) -> list[Object]:
    """Each event as `{its type: its payload}`, but a model's own `chunk` unwrapped."""
    stream = restore(body)
    if stream is not None:
        *whole, last = [frames.read(piece) for piece in frames.split(stream)]
        if all(whole) and last:
            return [_from_frame(frame) for frame in (*whole, last) if frame]
    return _salvage(stream or body)


def _from_frame(frame: frames.Frame) -> Object:
    headers = frame.headers
    if headers.get(":message-type") == "error":
        return {"error": headers.get(":error-message") or headers.get(":error-code") or "error"}
    if name := headers.get(":exception-type"):
        return _event(name, parse(frame.payload), failed=True)
    return _event(headers.get(":event-type", ""), parse(frame.payload), failed=False)


def _salvage(body: bytes) -> list[Object]:
    """Lengths and checksums do not survive decoding as UTF-8 or an edit, but the JSON does."""
    pieces = _TYPE_HEADER.split(body)[1:]
    found = zip(pieces[::3], pieces[1::3], map(_object_in, pieces[2::3]), strict=True)
    return [
        _event(name.decode(), payload, failed=kind == b"exception")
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


def _event(name: str, payload: Any, *, failed: bool) -> Object:
    if failed or name.endswith("Exception"):
        message = obj(payload).get("message") or obj(payload).get("Message")
        return {"error": f"{name}: {string(message)}".removesuffix(": ")}
    if name == "chunk":
        with suppress(ValueError):
            return obj(parse(base64.b64decode(string(obj(payload).get("bytes")))))
    return {name: obj(payload)}
