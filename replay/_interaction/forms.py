"""Queries, URL-encoded forms and multipart bodies."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl

from replay._interaction.messages import Request, Response

FORM = "application/x-www-form-urlencoded"

_BOUNDARY = re.compile(r'boundary=(?:"([^"]+)"|([^;\s]+))', re.IGNORECASE)
_NAME = re.compile(rb'[;\s]name=(?:"([^"]*)"|([^;\s]+))', re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Part:
    """One part of a multipart body. `head` is its header lines as sent."""

    head: bytes
    content: bytes

    @property
    def name(self) -> str:
        found = _NAME.search(self.head)
        return (found[1] or found[2] or b"").decode(errors="replace") if found else ""


def read_query(query: str) -> dict[str, str | list[str]]:
    """Fields by name. A repeated name gives a list, whose order is kept since it may matter."""
    fields: dict[str, list[str]] = {}
    for name, value in parse_qsl(query, keep_blank_values=True, errors="surrogateescape"):
        fields.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}


def boundary(message: Request | Response) -> bytes | None:
    if not message.media_type.startswith("multipart/"):
        return None
    found = _BOUNDARY.search(message.header("content-type") or "")
    return (found[1] or found[2]).encode("latin-1", "replace") if found else None


def read_multipart(message: Request | Response) -> list[Part] | None:
    """The parts, or `None` if the body is not well-formed multipart."""
    if (mark := boundary(message)) is None:
        return None
    before, *pieces = (b"\r\n" + message.body).split(b"\r\n--" + mark)
    if before.strip() or not pieces or pieces.pop().strip() != b"--":
        return None
    parts = []
    for piece in pieces:
        head, found, content = piece.partition(b"\r\n\r\n")
        if not found or not piece.startswith(b"\r\n"):
            return None
        parts.append(Part(head[2:], content))
    return parts


def write_multipart(parts: list[Part], mark: bytes) -> bytes:
    pieces = (
        b"--%s%s\r\n\r\n%s\r\n" % (mark, b"\r\n" + part.head if part.head else b"", part.content)
        for part in parts
    )
    return b"".join(pieces) + b"--%s--\r\n" % mark
