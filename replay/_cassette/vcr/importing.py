"""From traffic as vcrpy stores it to interactions as we would have recorded them."""

import base64
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from replay._cassette.damage import Damage
from replay._cassette.limits import MAX_FILE_BYTES
from replay._cassette.vcr import dummies
from replay._cassette.vcr.dialects import Place
from replay._errors import ReplayError
from replay._interaction import Headers, Interaction, Request, Response, compression, events, frames
from replay._interaction.histories import Histories
from replay._interaction.jsonbody import NOT_JSON, parse
from replay._interaction.noise import without_noise
from replay._trace import wires
from replay._trace.wires import aws_events

_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_GZIP_IN_BASE64 = b"H4sI"
_LIBRARIES = {"br": "brotli", "zstd": "zstandard"}
_CODINGS = ("gzip", "x-gzip", "deflate", *_LIBRARIES)
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")


def adopt(stored: Iterable[tuple[Request, Response, Place]]) -> list[Interaction]:
    histories, interactions, size = Histories(), [], 0
    for request, response, place in stored:
        try:
            request = dummies.marked(_decoded_request(request))
            interaction = _with_lane(request, _decoded_response(response), histories)
        except Damage as damage:
            raise damage.within(*place) from None
        except ReplayError as error:
            raise Damage(f"{error}.", *place) from None
        size += len(request.body) + len(interaction.response.body if interaction.response else b"")
        if size > MAX_FILE_BYTES:
            raise Damage(f"its bodies expand past the limit of {MAX_FILE_BYTES >> 20} MB.", *place)
        interactions.append(without_noise(interaction))
    return interactions


def is_text(body: bytes) -> bool:
    try:
        body.decode()
    except UnicodeDecodeError:
        return False
    return not _CONTROL.search(body)


def _with_lane(request: Request, response: Response, histories: Histories) -> Interaction:
    # Some projects blank the URL too. Such a request can be shown but never matches a live one.
    if dummies.is_dummy(request.url) and wires.wire_by_shape(request):
        shared = replace(request, content=histories.read(request.body))
    else:
        content = histories.read(request.body) if wires.may_be_model(request) else None
        if content is None or not wires.is_model(shared := replace(request, content=content)):
            return Interaction(request, response)
    return Interaction(shared, _as_a_model_sent(response), lane="model")


def _decoded_request(request: Request) -> Request:
    headers, body = _decoded(request.headers, request.body)
    return Request(request.method, request.url, headers, body)


def _decoded_response(response: Response) -> Response:
    headers, body = _decoded(response.headers, response.body)
    return replace(response, headers=headers, body=body)


def _decoded(headers: Headers, body: bytes) -> tuple[Headers, bytes]:
    """vcrpy keeps the content-encoding header whether or not the client had undone it."""
    headers = dummies.marked_headers(headers)
    coding = dict(headers).get("content-encoding", "").lower()
    if coding == "gzip" and body.startswith(_GZIP_IN_BASE64):
        with suppress(ValueError):
            body = base64.b64decode(body)
    bare = tuple(header for header in headers if header[0] != "content-encoding")
    # Text is not tried, because some of it is also the start of a valid deflate or brotli stream.
    if coding in _CODINGS and is_text(body):
        return bare, body
    left, decoded = compression.decode(headers, body)
    if left != headers or coding not in _CODINGS:
        return left, decoded
    _check_library(coding, body)
    return headers if body.startswith((_GZIP, _ZSTD)) else bare, body


def _check_library(coding: str, body: bytes) -> None:
    """The file may come from a machine that had a decompressor which this one lacks."""
    try:
        compression.decompress(coding, body)
    except ValueError as error:
        if isinstance(error.__cause__, ImportError):
            cause = f"a body is compressed with {_LIBRARIES[coding]}, which is not installed."
            raise Damage(
                cause, advice=f"Install it with: pip install {_LIBRARIES[coding]}"
            ) from None


def _as_a_model_sent(response: Response) -> Response:
    """Makes up for filtered headers, and for serializers that cannot hold binary data."""
    body = response.body
    if body.startswith(_GZIP):
        with suppress(ValueError):
            body = compression.decompress("gzip", body)
    stream = aws_events.restore(body)
    headers = response.headers
    if not response.media_type and (kind := frames.MEDIA_TYPE if stream else _media_type(body)):
        headers += (("content-type", kind),)
    return replace(response, headers=headers, body=stream or body)


def _media_type(body: bytes) -> str | None:
    if body.startswith((b"data:", b"event:")):
        return events.SSE
    return None if parse(body) is NOT_JSON else "application/json"
