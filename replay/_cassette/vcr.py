"""vcrpy's format, in and out, with the layouts of its custom serializers and of cassetter.

A HAR file takes the same way in, once `har` has read its entries.

Importing has three stages: read each request and response as it was stored, undo compression and
filters, and give each interaction its lane.

vcrpy's filters leave a dummy, such as "REDACTED", where a credential was. Our marker matches any
value in its position, and a dummy only itself. So a dummy becomes the marker, but only under a
credential's name: the word "redacted" in a prompt must still match itself.
"""

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote_plus, urlencode

import yaml

from replay._cassette.bodies import by_name, on_the_wire
from replay._cassette.cassette import ALL_LIVE_KINDS, Cassette, Origin
from replay._cassette.validation import (
    MAX_FILE_BYTES,
    FormatError,
    check_size,
    choice,
    expect,
    read_field,
    wrong_type,
)
from replay._cassette.vcr_yaml import unread_recorder
from replay._errors import ReplayError
from replay._interaction import bodies, streams
from replay._interaction.json_body import NOT_JSON, MessageCache, parse
from replay._interaction.messages import (
    Failure,
    Headers,
    Interaction,
    Request,
    Response,
    usual_phrase,
    without_noise,
)
from replay._interaction.untyped_bodies import JSON_OR_FORM, could_be_form
from replay._interaction.urls import DEFAULT_PORTS
from replay._matching.normalize import Normalizer
from replay._providers import payloads, registry
from replay._redaction.scanner import MARKER, ScanPosition
from replay._redaction.secret_names import Secrecy, SecretNames
from replay._settings import Settings

T = TypeVar("T")
Place = tuple[str | int, ...]

_DUMMY = re.compile(
    r"""
    (?:(?:bearer|basic|token)\ )?
    (?: [*<\[_]* (?:redacted|filtered|scrubbed|censored|masked|sanitized|dummy) [*>\]_]*
      | x{4,} | \*{3,} | [a-z-]{1,40}-xxx )
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Such as fake_api_key or <TOKEN>: too ordinary to be taken for a dummy under any other name.
_DUMMY_CREDENTIAL = re.compile(
    r"""
    (?:(?:bearer|basic|token)\ )?
    (?: (?:dummy|fake|test|mock|<) [\w -]{0,40} (?:key|token|secret|password) >? | xxx )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_NAMES = SecretNames(())
# Loading knows no settings. A run applies its own `model_urls` afterwards.
_NORMALIZER = Normalizer(Settings())

_FIELD = re.compile(r"(?<![^&])([^&=#]{1,60})=([^&#]{1,80})(?![^&#])")
_MEMBER = re.compile(rb'("([\w-]{1,60})"\s{0,8}:\s{0,8}")([^"\\]{1,80})(?=")')

_GZIP = b"\x1f\x8b"
_ZSTD = b"\x28\xb5\x2f\xfd"
_GZIP_IN_BASE64 = b"H4sI"
_LIBRARIES = {"br": "brotli", "zstd": "zstandard"}
_CODINGS = ("gzip", "x-gzip", "deflate", *_LIBRARIES)
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")

ORIGIN = Origin(source="vcrpy", left_live=ALL_LIVE_KINDS)
# What stands for the response of a request that failed, which only a HAR file holds.
NO_RESPONSE = Response(0)

_BODY_TYPES = ("none", "json", "text", "binary")
_BOUNDARY = "replay-boundary"
_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def from_document(document: Any) -> Cassette:
    """Build a cassette from a parsed file of vcrpy's, or raise `FormatError`."""
    interactions = to_interactions(read_interactions(document))
    origin = replace(ORIGIN, source="har") if _is_har(document) else ORIGIN
    return Cassette(list(map(without_noise, interactions)), origin=origin)


def exportable(cassette: Cassette) -> Iterator[tuple[Request, Response]]:
    """Yield what other recorders' formats hold: no spares, frozen calls or transport errors."""
    size = 0
    for interaction in cassette.interactions:
        response = interaction.response
        if not response or interaction.error:
            continue
        if interaction.spare or interaction.request.is_function_call:
            continue
        # Those formats share nothing, so a small cassette of ours can be a huge one there.
        size += len(interaction.request.body) + len(response.body)
        check_size(size)
        yield interaction.request, response


def dumps(cassette: Cassette) -> bytes:
    """Write the YAML that vcrpy replays."""
    stored = [
        {"request": export_request(request), "response": export_response(response)}
        for request, response in exportable(cassette)
    ]
    # In ASCII, because vcrpy opens the file in the locale's encoding.
    text = yaml.dump({"interactions": stored, "version": 1}, Dumper=_Dumper, width=100)
    return text.encode("ascii")


def is_vcr(document: Any) -> bool:
    """Whether a parsed JSON file is another recorder's and not ours."""
    if isinstance(document, list):
        return bool(document) and isinstance(document[0], dict) and "request" in document[0]
    if not isinstance(document, dict) or "format" in document:
        return False
    if _is_har(document) or "http_interactions" in document:
        return True
    stored = document.get("interactions")
    if isinstance(stored, list) and is_vcr(stored) and isinstance(stored[0]["request"], dict):
        return "version" in document or "uri" in stored[0]["request"]
    return {"version", "interactions"} <= document.keys() or (
        {"requests", "responses"} <= document.keys()
    )


def read_interactions(document: Any) -> Iterator[tuple[Request, Response, Place]]:
    """Yield each request and response as they were stored, with their place in the document."""
    _refuse_other_recorders(document)
    if _is_har(document):
        from replay._cassette import har  # That module imports this one.

        yield from har.read_entries(document)
        return
    if isinstance(document, dict) and document.get("version", 1) not in (1, "1"):
        raise FormatError("expected 1, the only version of vcrpy's format.", "version")
    if isinstance(document, dict) and {"requests", "responses"} <= document.keys():
        yield from _parallel(
            read_field(document, "requests", list), read_field(document, "responses", list)
        )
    elif isinstance(document, dict) and "interactions" in document:
        yield from _paired(read_field(document, "interactions", list), "interactions")
    elif isinstance(document, list):  # Before vcrpy 1.0
        yield from _paired(document)
    else:
        raise FormatError(
            "it is not a vcrpy cassette: it has no 'interactions'.", advice="Check the path."
        )


def marked_headers(headers: Headers) -> Headers:
    """Put the marker for each dummy credential, and drop the other headers that hold a dummy.

    Some projects blank every header, and a client would choke on such a content type.
    """
    marked = []
    for name, value in headers:
        if value == MARKER or _stands_for_a_credential(name, value, "header"):
            marked.append((name, MARKER))
        elif not _is_dummy(value):
            marked.append((name, value))
    return tuple(marked)


def _is_har(document: Any) -> bool:
    match document:
        case {"log": {"entries": [] | [{"request": _}, *_]}} | {"log": {"creator": _}}:
            return True
    return False


def _refuse_other_recorders(document: Any) -> None:
    match document:
        case {"http_interactions": _, "recorded_with": str(name)} if "betamax" in name.lower():
            raise unread_recorder("betamax")
        case {"http_interactions": _, "recorded_with": str(name)} if name.startswith("VCR"):
            raise unread_recorder("Ruby VCR")
        case {"http_interactions": _}:
            raise unread_recorder("Ruby VCR or betamax")
        case {"interactions": [{"request": {"url": _}, "response": {"code": _}}, *_]}:
            raise unread_recorder("go-vcr")


def _parallel(
    requests: list[Any], responses: list[Any]
) -> Iterator[tuple[Request, Response, Place]]:
    if len(requests) != len(responses):
        raise FormatError(f"it has {len(requests)} requests but {len(responses)} responses.")
    for index, (stored_request, stored_response) in enumerate(
        zip(requests, responses, strict=True)
    ):
        request = within(read_request, stored_request, "requests", index)
        yield (
            request,
            within(read_response, stored_response, "responses", index),
            ("responses", index),
        )


def _paired(stored: list[Any], *outer: str) -> Iterator[tuple[Request, Response, Place]]:
    for index, pair in enumerate(stored):
        yield *within(_pair, pair, *outer, index), (*outer, index)


def _pair(stored: dict[str, Any]) -> tuple[Request, Response]:
    sent = read_field(stored, "request", dict)
    answer = read_field(stored, "response", dict)
    # cassetter, whose status is a bare number, wraps every body. In vcrpy's own layout, a request's
    # body that looks wrapped is what aiohttp was given.
    reader = partial(read_request, wraps=not isinstance(answer.get("status"), dict))
    return within(reader, sent, "request"), within(read_response, answer, "response")


def within(reader: Callable[[dict[str, Any]], T], stored: Any, *place: str | int) -> T:
    """Read an object, and give its place to any error."""
    try:
        return reader(expect(stored, dict))
    except FormatError as error:
        raise error.within(*place) from None


def read_request(stored: dict[str, Any], *, wraps: bool = False) -> Request:
    """Read a request as it was stored. `wraps` says that the file's writer wraps its bodies."""
    url = _url(stored)
    head = Request(
        read_field(stored, "method", str).upper(), url, read_headers(stored.get("headers"))
    )
    body = stored.get("body")
    if not isinstance(body, dict | list | tuple) or stored.get("parsed_body") is not None:
        return replace(head, content=_body(stored))
    if isinstance(body, dict) and _is_wrapped(body):
        is_wrapper = wraps or ("string" in body and bool(head.media_type))
        if is_wrapper:
            return replace(head, content=_body(stored))
    return _serialized(head, body)


def _serialized(head: Request, body: dict[str, Any] | list[Any] | tuple[Any, ...]) -> Request:
    """Serialize aiohttp's `data=` or `json=`, which vcrpy stores as it is, with no content type.

    A mapping of plain values may have been either, and is marked so.
    """
    items: list[Any] = list(body.items() if isinstance(body, dict) else body)
    if items and all(isinstance(item, bytes) for item in items):
        return replace(head, content=b"".join(items))
    are_fields = all(isinstance(item, tuple) and len(item) == 2 for item in items)
    if are_fields and any(isinstance(value, bytes) for _, value in items):
        if head.media_type != bodies.FORM:
            return _multipart(head, items)
    elif are_fields and items and not isinstance(body, dict) and not head.media_type:
        head = replace(head, headers=(*head.headers, ("content-type", bodies.FORM)))
    if are_fields and head.media_type == bodies.FORM:
        return replace(head, content=_bytes(urlencode(items, doseq=True, errors="replace")))
    if not head.media_type and could_be_form(body):
        head = replace(head, headers=(*head.headers, JSON_OR_FORM))
    return replace(head, content=as_json(body, "body"))


def _multipart(head: Request, fields: list[tuple[Any, Any]]) -> Request:
    """Build the upload of a form that holds files. As for bytes, a file has its field's name."""
    content = bytearray()
    for name, value in fields:
        head_line = f'Content-Disposition: form-data; name="{name}"'
        if isinstance(value, bytes):
            head_line += f'; filename="{name}"'
        else:
            value = _bytes(str(value))
        content += _bytes(f"--{_BOUNDARY}\r\n{head_line}\r\n\r\n") + value + b"\r\n"
    content += f"--{_BOUNDARY}--\r\n".encode()
    kind = ("content-type", f"multipart/form-data; boundary={_BOUNDARY}")
    return replace(head, headers=(*head.headers, kind), content=bytes(content))


def _url(stored: dict[str, Any]) -> str:
    if "protocol" not in stored:
        return read_field(stored, "uri", str)
    scheme = read_field(stored, "protocol", str)  # Before vcrpy 1.0, a URL was stored in parts.
    port = read_field(stored, "port", int)
    host = read_field(stored, "host", str)
    if str(port) != DEFAULT_PORTS.get(scheme):
        host += f":{port}"
    return f"{scheme}://{host}{read_field(stored, 'path', str)}"


def read_response(stored: dict[str, Any]) -> Response:
    """Read a response as it was stored."""
    phrase = None
    if "status_code" in stored:  # vcrpy's first support for httpx
        status = read_field(stored, "status_code", int)
    elif isinstance(stored.get("status"), dict):
        line = stored["status"]
        status = within(lambda line: read_field(line, "code", int), line, "status")
        phrase = _header_text(line.get("message") or "", "status", "message")
    else:
        status = read_field(stored, "status", int)
    if not 100 <= status <= 999:
        raise FormatError("expected an HTTP status, from 100 to 999.", "status")
    if stored.keys().isdisjoint(("body", "content", "parsed_body", "body_type")):
        raise FormatError("the key 'body' is missing.")
    body = stored.get("body")
    if body == {}:  # vcrpy writes this for a redirect that aiohttp has followed.
        stored = stored | {"body": None}
    elif isinstance(body, dict) and not _is_wrapped(body):
        raise FormatError("the key 'string' is missing.", "body")
    reason = phrase if phrase and phrase != usual_phrase(status) else None
    return Response(status, read_headers(stored.get("headers")), _body(stored), reason)


def _body(stored: dict[str, Any]) -> bytes:
    if stored.get("parsed_body") is not None:
        return as_json(stored["parsed_body"], "parsed_body")
    body = stored.get("body", stored.get("content"))
    if "body_type" in stored:  # cassetter's TOML, where JSON is held as its text.
        body = {"type": "text", "content": read_field(stored, "body_content", str, "")}
        if choice(stored, "body_type", _BODY_TYPES) == "binary":
            body["type"] = "binary"
    if isinstance(body, dict) and _is_wrapped(body):
        kind = body.get("type")
        body = body.get("string", body.get("content"))
        if kind == "json":
            return as_json(body, "body")
        if kind == "binary" and isinstance(body, str):
            try:
                return bytes.fromhex(body)
            except ValueError:
                raise FormatError("expected hexadecimal digits.", "body", "content") from None
    if isinstance(body, bytearray | memoryview):
        return bytes(body)
    if body is None or isinstance(body, str | bytes):
        return _bytes(body or b"")
    if isinstance(body, list) and body and all(isinstance(chunk, str | bytes) for chunk in body):
        return b"".join(map(_bytes, body))  # The request's body was an iterator.
    return as_json(body, "body")


def _is_wrapped(body: dict[str, Any]) -> bool:
    """Whether this is vcrpy's or cassetter's wrapper around a body, and not the body itself."""
    typed = body.get("type") in _BODY_TYPES
    return ("string" in body and body.keys() <= {"string", "encoding"}) or (
        typed and body.keys() <= {"type", "content"}
    )


def _bytes(text: str | bytes) -> bytes:
    if isinstance(text, bytes):
        return text
    return text.encode("utf-8", "backslashreplace")


def as_json(value: Any, key: str) -> bytes:
    """Serialize the value that stands under `key`."""
    try:
        return json.dumps(value).encode()
    except (TypeError, ValueError, RecursionError):
        raise FormatError("there is a value that JSON cannot hold.", key) from None


def read_headers(stored: Any) -> Headers:
    """Read headers in any of the layouts that vcrpy has had."""
    pairs: list[Any]
    if stored is None or isinstance(stored, dict):
        pairs = list((stored or {}).items())
    elif isinstance(
        stored, list | tuple
    ):  # Before vcrpy 1.0: pairs, or lines as they were received.
        pairs = [item.split(":", 1) if isinstance(item, str) else item for item in stored]
    else:
        raise wrong_type(stored, "an object", "headers")
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise FormatError("expected a name and a value for each header.", "headers")
    return tuple(
        (_header_text(name, "headers").lower(), _header_text(value, "headers", str(name)[:80]))
        for name, values in pairs
        for value in (values if isinstance(values, list | tuple) else [values])
        if value is not None
    )


def _header_text(value: Any, *place: str) -> str:
    """Return a header's name or value on one line, as its bytes read in Latin-1."""
    if isinstance(value, dict | list | tuple):
        raise wrong_type(value, "a string", *place)
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    return on_the_wire(text).replace("\r", "").replace("\n", " ").strip(" \t")


def _is_dummy(value: str) -> bool:
    return bool(_DUMMY.fullmatch(value))


def _mark_dummies(request: Request) -> Request:
    """Put the marker for each dummy credential in the request's query, form or JSON."""
    start, mark, query = request.url.partition("?")
    body = request.body
    if body.lstrip()[:1] in (b"{", b"["):
        body = _MEMBER.sub(_marked_member, body)
    elif request.media_type in (bodies.FORM, ""):
        body = _FIELD.sub(_marked_field, body.decode("latin-1")).encode("latin-1")
    url = start + mark + _FIELD.sub(_marked_field, query)
    return Request(request.method, url, request.headers, body)


def _stands_for_a_credential(name: str, value: str, place: ScanPosition) -> bool:
    dummy = _is_dummy(value) or bool(_DUMMY_CREDENTIAL.fullmatch(value))
    secrecy = _NAMES.secrecy(name, place)
    if place == "field" and secrecy is Secrecy.IF_GENERATED:  # {"key": "xxx"} is ordinary data.
        return False
    return dummy and secrecy is not Secrecy.NONE


def _marked_field(found: re.Match[str]) -> str:
    if _stands_for_a_credential(unquote_plus(found[1]), unquote_plus(found[2]), "query"):
        return f"{found[1]}={MARKER}"
    return found[0]


def _marked_member(found: re.Match[bytes]) -> bytes:
    if _stands_for_a_credential(found[2].decode(), found[3].decode("latin-1"), "field"):
        return found[1] + MARKER.encode()
    return found[0]


def to_interactions(stored: Iterable[tuple[Request, Response, Place]]) -> list[Interaction]:
    """Turn stored traffic into interactions as we would have recorded them, noise and all."""
    messages = MessageCache()
    interactions = []
    size = 0
    for request, response, place in stored:
        try:
            request = cleaned_request(request)
            interaction = _with_lane(request, _decoded_response(response), messages)
        except FormatError as error:
            raise error.within(*place) from None
        except ReplayError as error:
            raise FormatError(f"{error}.", *place) from None
        size += len(request.body)
        if interaction.response:
            size += len(interaction.response.body)
        if size > MAX_FILE_BYTES:
            raise FormatError(
                f"its bodies expand past the limit of {MAX_FILE_BYTES >> 20} MB.", *place
            )
        interactions.append(interaction)
    return interactions


def is_text(body: bytes) -> bool:
    """Whether a body can be stored as text."""
    try:
        body.decode()
    except UnicodeDecodeError:
        return False
    return not _CONTROL.search(body)


def _with_lane(request: Request, response: Response, messages: MessageCache) -> Interaction:
    parsed, lane = _NORMALIZER.classify(request, messages)
    if response == NO_RESPONSE:
        return Interaction(parsed, error=Failure("broken", "The request failed."), lane=lane)
    if response.abandoned and lane == "model":
        advice = "Export it again, with content."
        raise FormatError("the model's answer was not saved.", advice=advice)
    if lane == "world":
        # Some projects blank the URL too. Such a request can be shown, but matches no live one.
        if not (_is_dummy(request.url) and registry.guess_provider(request)):
            return Interaction(request, response)
        parsed = replace(request, content=messages.read(request.body))
    return Interaction(parsed, _restore_model_response(response), lane="model")


def cleaned_request(request: Request) -> Request:
    """Undo a request's compression, and put the marker for each dummy credential."""
    headers, body = _decoded(request.headers, request.body)
    return _mark_dummies(Request(request.method, request.url, headers, body))


def _decoded_response(response: Response) -> Response:
    headers, body = _decoded(response.headers, response.body)
    return replace(response, headers=headers, body=body)


def _decoded(headers: Headers, body: bytes) -> tuple[Headers, bytes]:
    """Undo compression. vcrpy keeps content-encoding whether or not the client had undone it."""
    headers = marked_headers(headers)
    coding = dict(headers).get("content-encoding", "").lower()
    if coding == "gzip" and body.startswith(_GZIP_IN_BASE64):
        with suppress(ValueError):
            body = base64.b64decode(body)
    bare = tuple(header for header in headers if header[0] != "content-encoding")
    # Text is not tried, because some of it is also the start of a valid deflate or brotli stream.
    if coding in _CODINGS and is_text(body):
        return bare, body
    left, decoded = bodies.decode_content(headers, body)
    if left != headers or coding not in _CODINGS:
        return left, decoded
    _check_library(coding, body)
    if body.startswith((_GZIP, _ZSTD)):
        return headers, body
    return bare, body


def _check_library(coding: str, body: bytes) -> None:
    """Name a missing decompressor, which the machine that recorded the file may have had."""
    try:
        bodies.decompress(coding, body)
    except ValueError as error:
        if isinstance(error.__cause__, ImportError):
            cause = f"a body is compressed with {_LIBRARIES[coding]}, which is not installed."
            raise FormatError(
                cause, advice=f"Install it with: pip install {_LIBRARIES[coding]}"
            ) from None


def _restore_model_response(response: Response) -> Response:
    """Make up for filtered headers, and for serializers that cannot hold binary data."""
    body = response.body
    if body.startswith(_GZIP):
        with suppress(ValueError):
            body = bodies.decompress("gzip", body)
    stream = payloads.restore_aws_event(body)
    headers = response.headers
    if not response.media_type:
        media_type = streams.AWS_EVENT_STREAM if stream else _media_type(body)
        if media_type:
            headers += (("content-type", media_type),)
    return replace(response, headers=headers, body=stream or body)


def _media_type(body: bytes) -> str | None:
    if body.startswith((b"data:", b"event:")):
        return streams.SSE
    if parse(body) is NOT_JSON:
        return None
    return "application/json"


def export_request(request: Request) -> dict[str, Any]:
    """Put a request in vcrpy's layout."""
    # vcrpy's body matcher tells httpx's empty bytes from the `None` of other clients. A cassette
    # does not name its client, but httpx always sends an Accept header.
    empty = "" if request.header("accept") else None
    return {
        "method": _export_text(request.method),
        "uri": _export_text(request.url),
        "headers": _export_headers(request.headers),
        "body": _export_body(request.body) or empty,
    }


def export_response(response: Response) -> dict[str, Any]:
    """Put a response in vcrpy's layout."""
    return {
        "status": {"code": response.status, "message": _export_text(response.phrase)},
        "headers": _export_headers(response.headers),
        "body": {"string": _export_body(response.body)},
    }


def _export_text(text: str) -> str:
    """Spell out an undecodable byte. It is held as half a surrogate pair, which YAML lacks."""
    return text.encode(errors="backslashreplace").decode()


def _export_headers(headers: Headers) -> dict[str, list[str]]:
    return by_name(tuple((_export_text(name), _export_text(value)) for name, value in headers))


def _export_body(body: bytes) -> str | bytes:
    return body.decode() if is_text(body) else body
