"""Streamed bodies: where one event ends and the next begins, and what an event holds.

There are three framings: server-sent events, JSON lines, and AWS's binary event stream, whose
frame is:

    total length (4) | headers' length (4) | CRC of those (4) | headers | payload | CRC of all (4)
"""

import base64
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from replay._interaction.bodies import decode_text
from replay._interaction.messages import Response
from replay._regex import Regex

AWS_EVENT_STREAM = "application/vnd.amazon.eventstream"
SSE = "text/event-stream"
JSON_LINES = frozenset(
    {"application/x-ndjson", "application/ndjson", "application/jsonl", "application/x-jsonlines"}
)
STREAMS = frozenset({SSE, AWS_EVENT_STREAM, *JSON_LINES})

_BLANK_LINE = Regex(rb"(?>\r\n|\n|\r){2}")
_DATA_LINE = Regex(r"((?:^\ufeff?|[\r\n])data(?:: ?|(?![^\r\n])))([^\r\n]*+)")
_EVENT_LINE = Regex(r"(?:^\ufeff?|[\r\n])event(?:: ?|(?![^\r\n]))([^\r\n]*+)")

_PRELUDE = struct.Struct(">III")
_OVERHEAD = _PRELUDE.size + 4
# The size of a frame header's value, by the code of its type.
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
_STRING = 7
# Bedrock's InvokeModel wraps the model's own event in base64, with random padding after it.
_WRAPPED = Regex(r'\{"bytes":"([\w+/=]*)"((?:,"p":"\w*")?\})', re.ASCII)
_UNWRAPPED = Regex(r'\{"bytes":(\{.*\})((?:,"p":"\w*")?\})', re.ASCII | re.DOTALL)


def split_stream(response: Response) -> list[bytes]:
    """The body event by event, or whole if it is no stream. Joined, the pieces are the body."""
    body = response.body
    media_type = response.media_type
    if media_type == SSE:
        return split_sse(body)
    if media_type in JSON_LINES:
        return split_after(body, b"\n")
    if media_type == AWS_EVENT_STREAM:
        return split_frames(body)
    return [body] if body else []


def split_sse(body: bytes) -> list[bytes]:
    """Split server-sent events after each blank line, whichever line ends they have."""
    if b"\r" not in body:
        return split_after(body, b"\n\n")
    ends = [match.end() for match in _BLANK_LINE.compiled.finditer(body)]
    pieces = (body[start:end] for start, end in zip([0, *ends], [*ends, len(body)], strict=True))
    return [piece for piece in pieces if piece]


def split_after(body: bytes, terminator: bytes) -> list[bytes]:
    """Split a stream after each `terminator`. Only the last piece may lack one."""
    *whole, rest = body.split(terminator)
    pieces = [piece + terminator for piece in whole]
    if rest:
        pieces.append(rest)
    return pieces


def event_terminator(body: bytes, media_type: str) -> bytes:
    """What ends an event in this body of server-sent events or JSON lines."""
    lines = 2 if media_type == SSE else 1
    crlf = b"\r\n" * lines
    return crlf if crlf in body else b"\n" * lines


@dataclass(frozen=True, slots=True)
class SseText:
    """Server-sent events cut at their `data` lines, so that data can be replaced in place."""

    # The text before each data line, and after the last.
    framing: list[str]
    # The start of each data line as it was spelled, with the line end before it.
    prefixes: list[str]
    data: list[str]

    @classmethod
    def split(cls, text: str) -> "SseText":
        """Cut `text`, which may hold any number of events. `join` gives the same text again."""
        pieces = _DATA_LINE.compiled.split(text)
        return cls(pieces[::3], pieces[1::3], pieces[2::3])

    def join(self) -> str:
        """Put the pieces together again."""
        lines = zip(self.framing, self.prefixes, self.data, strict=False)
        return "".join(map("".join, lines)) + self.framing[-1]


def read_sse(body: bytes) -> Iterator[tuple[str, str]]:
    """The name and data of each server-sent event that has data."""
    for event in map(decode_text, split_sse(body)):
        if data := SseText.split(event).data:
            names = _EVENT_LINE.compiled.findall(event) or [""]
            yield names[-1], "\n".join(data)


@dataclass(frozen=True, slots=True)
class Frame:
    """One frame of an AWS event stream. `head` is its headers as sent."""

    head: bytes
    payload: bytes

    @property
    def headers(self) -> dict[str, str]:
        """The headers whose values are strings, such as `:event-type`."""
        head = self.head
        found = {}
        at = 0
        while at < len(head):
            kind_at = at + 1 + head[at]
            if kind_at >= len(head):
                break
            name = head[at + 1 : kind_at]
            kind = head[kind_at]
            at = kind_at + 1
            if kind in _FIXED_SIZES:
                at += _FIXED_SIZES[kind]
                continue
            end = at + 2 + int.from_bytes(head[at : at + 2])
            if kind == _STRING:
                found[decode_text(name)] = decode_text(head[at + 2 : end])
            at = end
        return found

    def __bytes__(self) -> bytes:
        lengths = struct.pack(">II", _OVERHEAD + len(self.head) + len(self.payload), len(self.head))
        message = lengths + zlib.crc32(lengths).to_bytes(4) + self.head + self.payload
        return message + zlib.crc32(message).to_bytes(4)


def split_frames(body: bytes) -> list[bytes]:
    """Split an AWS event stream. Whatever is not a whole frame comes last, in one piece."""
    pieces = []
    at = 0
    while _OVERHEAD <= (size := int.from_bytes(body[at : at + 4])) <= len(body) - at:
        pieces.append(body[at : at + size])
        at += size
    if at < len(body):
        pieces.append(body[at:])
    return pieces


def read_frame(piece: bytes) -> Frame | None:
    """The frame, or `None` if its lengths or checksums are wrong."""
    if len(piece) < _OVERHEAD:
        return None
    head_end = _PRELUDE.size + _PRELUDE.unpack_from(piece)[1]
    frame = Frame(piece[_PRELUDE.size : head_end], piece[head_end:-4])
    return frame if bytes(frame) == piece else None


def frames_as_text(body: bytes) -> list[str] | None:
    """Spell each frame of an AWS event stream as text, unless that would lose anything."""
    try:
        texts = [_frame_as_text(piece) for piece in split_frames(body)]
        return texts if b"".join(map(frame_from_text, texts)) == body else None
    except ValueError:
        return None


def _frame_as_text(piece: bytes) -> str:
    frame = read_frame(piece)
    if frame is None:
        raise ValueError("not a frame")
    payload = decode_text(frame.payload)
    if wrapped := _WRAPPED.compiled.fullmatch(payload):
        payload = f'{{"bytes":{decode_text(base64.b64decode(wrapped[1]))}{wrapped[2]}'
    head = "".join(f"{name}: {value}\n" for name, value in frame.headers.items())
    return f"{head}\n{payload}"


def frame_from_text(text: str) -> bytes:
    """Build the frame that `frames_as_text` spelled, or raise `ValueError`."""
    lines, payload = text.split("\n\n", 1)
    head = b""
    for line in lines.split("\n"):
        name, value = line.encode().split(b": ", 1)
        head += bytes([len(name), *name, _STRING, *divmod(len(value), 256)]) + value
    if unwrapped := _UNWRAPPED.compiled.fullmatch(payload):
        encoded = base64.b64encode(unwrapped[1].encode()).decode()
        payload = f'{{"bytes":"{encoded}"{unwrapped[2]}'
    return bytes(Frame(head, payload.encode()))
