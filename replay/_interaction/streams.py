"""Streamed bodies: where one event ends and the next begins, and what an event holds."""

import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from replay._interaction.messages import Response

# AWS's binary event stream.
#
# total length (4) | headers' length (4) | CRC of those (4) | headers | payload | CRC of all (4)


AWS_EVENT_STREAM = "application/vnd.amazon.eventstream"

_PRELUDE = struct.Struct(">III")
_OVERHEAD = _PRELUDE.size + 4
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
_STRING = 7


@dataclass(frozen=True, slots=True)
class Frame:
    head: bytes
    payload: bytes

    @property
    def headers(self) -> dict[str, str]:
        """Those that hold strings, such as `:event-type`."""
        head, at, found = self.head, 0, {}
        while at < len(head) and (kind_at := at + 1 + head[at]) < len(head):
            name, kind, at = head[at + 1 : kind_at], head[kind_at], kind_at + 1
            if kind in _FIXED_SIZES:
                at += _FIXED_SIZES[kind]
                continue
            end = at + 2 + int.from_bytes(head[at : at + 2])
            if kind == _STRING:
                found[name.decode(errors="replace")] = head[at + 2 : end].decode(errors="replace")
            at = end
        return found

    def __bytes__(self) -> bytes:
        lengths = struct.pack(">II", _OVERHEAD + len(self.head) + len(self.payload), len(self.head))
        message = lengths + zlib.crc32(lengths).to_bytes(4) + self.head + self.payload
        return message + zlib.crc32(message).to_bytes(4)


def split_frames(body: bytes) -> list[bytes]:
    """Frame by frame; whatever is not a whole frame comes last, in one piece."""
    pieces, at = [], 0
    while _OVERHEAD <= (size := int.from_bytes(body[at : at + 4])) <= len(body) - at:
        pieces.append(body[at : at + size])
        at += size
    return pieces + ([body[at:]] if at < len(body) else [])


def read_frame(piece: bytes) -> Frame | None:
    """The frame, or `None` if its lengths or checksums are wrong."""
    if len(piece) < _OVERHEAD:
        return None
    head_end = _PRELUDE.size + _PRELUDE.unpack_from(piece)[1]
    frame = Frame(piece[_PRELUDE.size : head_end], piece[head_end:-4])
    return frame if bytes(frame) == piece else None


SSE = "text/event-stream"
JSON_LINES = frozenset(
    {"application/x-ndjson", "application/ndjson", "application/jsonl", "application/x-jsonlines"}
)
STREAMS = frozenset({SSE, AWS_EVENT_STREAM, *JSON_LINES})

_BLANK_LINE = re.compile(rb"(?>\r\n|\n|\r){2}")


def split_stream(response: Response) -> list[bytes]:
    """The body event by event, or whole if it is no stream. Joined, the pieces are the body."""
    body, media_type = response.body, response.media_type
    if media_type == SSE:
        return split_sse(body)
    if media_type in JSON_LINES:
        return _split_after(body, b"\n")
    if media_type == AWS_EVENT_STREAM:
        return split_frames(body)
    return [body] if body else []


def split_sse(body: bytes) -> list[bytes]:
    if b"\r" not in body:
        return _split_after(body, b"\n\n")
    ends = [match.end() for match in _BLANK_LINE.finditer(body)]
    pieces = (body[start:end] for start, end in zip([0, *ends], [*ends, len(body)], strict=True))
    return [piece for piece in pieces if piece]


def _split_after(body: bytes, separator: bytes) -> list[bytes]:
    *whole, rest = body.split(separator)
    return [piece + separator for piece in whole] + ([rest] if rest else [])


def read_sse(body: bytes) -> Iterator[tuple[str, str]]:
    """The name and data of each server-sent event that has data."""
    name, data = b"", list[bytes]()
    for line in [*body.removeprefix(b"\xef\xbb\xbf").splitlines(), b""]:
        field, _, value = line.partition(b":")
        if not line:
            if data:
                yield name.decode(errors="replace"), b"\n".join(data).decode(errors="replace")
            name, data = b"", []
        elif field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ")
