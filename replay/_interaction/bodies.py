"""Reading a body: its content encoding, its text, and its fields (JSON, form or multipart)."""

from __future__ import annotations

import codecs
import json
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import parse_qsl

from replay._errors import ReplayError
from replay._interaction.json_body import DECODER, NOT_JSON, Json, parse
from replay._regex import Regex

if TYPE_CHECKING:
    from replay._interaction.messages import Headers, Request, Response

BodyKind = Literal["JSON", "multipart", "form", "text"]

FORM = "application/x-www-form-urlencoded"

_BOUNDARY = Regex(r'boundary=(?:"([^"]+)"|([^;\s]+))', re.IGNORECASE)
_MULTIPART_TYPE = Regex(
    rb"^content-type:\s*multipart/.*(?:\n[ \t].*)*", re.IGNORECASE | re.MULTILINE
)
_NAME = Regex(rb'[;\s]name=(?:"([^"]*)"|([^;\s]+))', re.IGNORECASE)
# Python has codecs that are no character sets, and some take quadratic time.
_NOT_CHARSETS = frozenset({"idna", "punycode", "raw-unicode-escape", "unicode-escape", "undefined"})

MAX_DECODED_BYTES = 256 * 2**20
_STEP = 2**20  # The most output that a decompressor gives at once.
_SLICE = 2**14  # The most input that zlib is given at once.


def decode_text(data: bytes, charset: str = "utf-8", errors: str = "replace") -> str:
    """Turn a body, or a piece of one, into text."""
    return data.decode(charset, errors)


@lru_cache(maxsize=64)
def is_charset(name: str) -> bool:
    """Whether `name` is a character set that Python has."""
    try:
        "".encode(name)  # Refuses codecs such as zlib, which are not for text.
    except (LookupError, ValueError):
        return False
    return codecs.lookup(name).name not in _NOT_CHARSETS


def read_fields(request: Request, decoder: json.JSONDecoder = DECODER) -> tuple[BodyKind, Any]:
    """Return the kind of a request's body, and its fields.

    JSON gives its value, which may be shared and must not be changed. Multipart gives a list of
    `Part` for each name, a form gives what `read_query` does, and text gives `None`.
    """
    content = request.content
    if isinstance(content, Json):
        return "JSON", content.value
    if not content:
        return "text", None
    value = parse(content, decoder)
    if isinstance(value, dict | list) or (value is not NOT_JSON and "json" in request.media_type):
        return "JSON", value
    if (parts := read_multipart(request)) is not None:
        by_name: dict[str, list[Part]] = {}
        for part in parts:
            by_name.setdefault(part.name, []).append(part)
        return "multipart", by_name
    if request.media_type == FORM:
        return "form", read_query(decode_text(content, errors="surrogateescape"))
    return "text", None


@dataclass(frozen=True, slots=True)
class Part:
    """One part of a multipart body. `head` is its header lines as sent."""

    head: bytes
    content: bytes
    # What stands between the two. Python's `email`, and so Google's API client, omits the CRs.
    gap: bytes = b"\r\n\r\n"

    @property
    def name(self) -> str:
        """The name of the form field, or an empty string."""
        found = _NAME.compiled.search(self.head)
        if found is None:
            return ""
        return decode_text(found[1] or found[2] or b"")

    def inner_parts(self) -> list[Part] | None:
        """The parts of a part that is itself multipart, or `None`."""
        if (mark := self.inner_boundary()) is None:
            return None
        return _split_multipart(self.content, mark)

    def inner_boundary(self) -> bytes | None:
        """The boundary of a part that is itself multipart, or `None`."""
        found = _MULTIPART_TYPE.compiled.search(self.head)
        if found is None:
            return None
        return _boundary_in(decode_text(found[0], "latin-1"))


def read_query(query: str) -> dict[str, str | list[str]]:
    """Fields by name. A repeated name gives a list, whose order is kept since it may matter."""
    fields: dict[str, list[str]] = {}
    for name, value in parse_qsl(query, keep_blank_values=True, errors="surrogateescape"):
        fields.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}


def boundary(message: Request | Response) -> bytes | None:
    """The boundary of a multipart message, or `None` for any other message."""
    if not message.media_type.startswith("multipart/"):
        return None
    return _boundary_in(message.header("content-type") or "")


def _boundary_in(content_type: str) -> bytes | None:
    found = _BOUNDARY.compiled.search(content_type)
    if found is None:
        return None
    return (found[1] or found[2]).encode("latin-1", "replace")


def read_multipart(message: Request | Response) -> list[Part] | None:
    """The parts, or `None` if the body is not well-formed multipart."""
    if (mark := boundary(message)) is None:
        return None
    return _split_multipart(message.body, mark)


def _split_multipart(body: bytes, mark: bytes) -> list[Part] | None:
    newline = b"\n" if body.startswith(b"--%s\n" % mark) else b"\r\n"
    gap = newline * 2
    before, *pieces = (newline + body).split(newline + b"--" + mark)
    if before.strip() or not pieces or pieces.pop().strip() != b"--":
        return None
    parts = []
    for piece in pieces:
        head, found, content = piece.partition(gap)
        if not found or not piece.startswith(newline):
            return None
        parts.append(Part(head.removeprefix(newline), content, gap))
    return parts


def decode_content(headers: Headers, body: bytes) -> tuple[Headers, bytes]:
    """Headers and body without the content encoding; both unchanged if it cannot be undone.

    A body that was cut short gives as much as it holds.
    """
    codings = [
        coding.strip().lower()
        for name, value in headers
        if name == "content-encoding"
        for coding in value.split(",")
    ]
    if not codings:
        return headers, body
    decoded = body
    for coding in reversed(codings):
        if coding in ("", "identity") or not decoded:
            continue
        try:
            decoded = decompress(coding, decoded)
        except ValueError:
            return headers, body
    return tuple(h for h in headers if h[0] not in ("content-encoding", "content-length")), decoded


def decompress(coding: str, data: bytes) -> bytes:
    """Undo one coding. Raise `ValueError` for bad data, and `ReplayError` past the limit."""
    pieces = []
    size = 0
    try:
        for piece in _DECODERS[coding](data):
            pieces.append(piece)
            size += len(piece)
            if size > MAX_DECODED_BYTES:
                break
    except Exception as error:  # Each library has an error class of its own.
        raise ValueError(f"not valid {coding} data") from error
    if size > MAX_DECODED_BYTES:
        raise ReplayError(f"{coding} data expands past the limit of {MAX_DECODED_BYTES >> 20} MB")
    return b"".join(pieces)


def _inflate(data: bytes, window: int) -> Iterator[bytes]:
    """Decompress in slices, since zlib copies all its unused input at each call."""
    stream = zlib.decompressobj(window)
    at = 0
    while True:
        fed = data[at : at + _SLICE]
        piece = stream.decompress(fed, _STEP)
        yield piece
        at += len(fed) - len(stream.unused_data if stream.eof else stream.unconsumed_tail)
        if stream.eof and data.startswith(b"\x1f\x8b", at):
            stream = zlib.decompressobj(window)  # The next gzip member.
        elif stream.eof or not (piece or fed):
            return


def _gzip(data: bytes) -> Iterator[bytes]:
    return _inflate(data, zlib.MAX_WBITS | 16)


def _deflate(data: bytes) -> Iterator[bytes]:
    # Servers send it both with and without the zlib header that RFC 9110 asks for.
    wrapped = data[0] & 0x0F == 8 and int.from_bytes(data[:2]) % 31 == 0
    return _inflate(data, zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS)


def _brotli(data: bytes) -> Iterator[bytes]:
    stream = _first_installed("brotli", "brotlicffi").Decompressor()
    if hasattr(stream, "can_accept_more_data"):
        while piece := stream.process(data, output_buffer_limit=_STEP):
            yield piece
            data = b""
    else:  # Before 1.2 the only way to bound the output is to feed the input slowly.
        yield from (stream.process(data[at : at + 16]) for at in range(0, len(data), 16))


def _zstd(data: bytes) -> Iterator[bytes]:
    zstd = _first_installed("compression.zstd", "backports.zstd", "zstandard")
    if zstd.__name__ == "zstandard":
        reader = zstd.ZstdDecompressor().stream_reader(data, read_across_frames=True)
        yield from iter(lambda: reader.read(_STEP), b"")
        return
    stream = zstd.ZstdDecompressor()
    while data or not (stream.eof or stream.needs_input):
        yield stream.decompress(data, _STEP)
        data = b""
        if stream.eof:
            data = stream.unused_data
            stream = zstd.ZstdDecompressor()


def _first_installed(*names: str) -> Any:
    """Import the first of `names` that exists. A client asks only for codings it can undo."""
    for name in names[:-1]:
        try:
            return import_module(name)
        except ImportError:
            continue
    return import_module(names[-1])


_DECODERS: dict[str, Callable[[bytes], Iterator[bytes]]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "br": _brotli,
    "zstd": _zstd,
}
