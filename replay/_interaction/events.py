"""Streamed bodies: where one event ends and the next begins, and what an event holds."""

import re
from collections.abc import Iterator

from replay._interaction import frames
from replay._interaction.messages import Response

SSE = "text/event-stream"
JSON_LINES = frozenset(
    {"application/x-ndjson", "application/ndjson", "application/jsonl", "application/x-jsonlines"}
)
STREAMS = frozenset({SSE, frames.MEDIA_TYPE, *JSON_LINES})

_BLANK_LINE = re.compile(rb"(?>\r\n|\n|\r){2}")


def split(response: Response) -> list[bytes]:
    """The body event by event, or whole if it is no stream. Joined, the pieces are the body."""
    body, media_type = response.body, response.media_type
    if media_type == SSE:
        return split_sse(body)
    if media_type in JSON_LINES:
        return _split_after(body, b"\n")
    if media_type == frames.MEDIA_TYPE:
        return frames.split(body)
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
