"""The layouts in which vcrpy, its custom serializers and cassetter store traffic."""

import json
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from urllib.parse import urlencode

from replay._cassette.damage import Damage, expect, field, wrong_type
from replay._cassette.headers import on_the_wire
from replay._interaction import Headers, Request, Response, forms
from replay._interaction.messages import usual_phrase
from replay._interaction.urls import DEFAULT_PORTS

T = TypeVar("T")
Place = tuple[str | int, ...]


def is_vcr(document: Any) -> bool:
    """Whether a parsed JSON file is vcrpy's and not ours."""
    if isinstance(document, list):
        return bool(document) and isinstance(document[0], dict) and "request" in document[0]
    if not isinstance(document, dict) or "format" in document:
        return False
    stored = document.get("interactions")
    if isinstance(stored, list) and is_vcr(stored) and isinstance(stored[0]["request"], dict):
        return "version" in document or "uri" in stored[0]["request"]
    return {"version", "interactions"} <= document.keys() or (
        {"requests", "responses"} <= document.keys()
    )


def read(document: Any) -> Iterator[tuple[Request, Response, Place]]:
    """Each request with its response, as they were stored, and their place in the document."""
    if isinstance(document, dict) and document.get("version", 1) not in (1, "1"):
        raise Damage("expected 1, the only version of vcrpy's format.", "version")
    if isinstance(document, dict) and {"requests", "responses"} <= document.keys():
        yield from _parallel(field(document, "requests", list), field(document, "responses", list))
    elif isinstance(document, dict) and "interactions" in document:
        yield from _paired(field(document, "interactions", list), "interactions")
    elif isinstance(document, list):  # Before vcrpy 1.0
        yield from _paired(document)
    else:
        raise Damage(
            "it is not a vcrpy cassette: it has no 'interactions'.", advice="Check the path."
        )


def _parallel(
    requests: list[Any], responses: list[Any]
) -> Iterator[tuple[Request, Response, Place]]:
    if len(requests) != len(responses):
        raise Damage(f"it has {len(requests)} requests but {len(responses)} responses.")
    for index, (asked, answered) in enumerate(zip(requests, responses, strict=True)):
        request = _within(_request, asked, "requests", index)
        yield request, _within(_response, answered, "responses", index), ("responses", index)


def _paired(stored: list[Any], *outer: str) -> Iterator[tuple[Request, Response, Place]]:
    for index, pair in enumerate(stored):
        yield *_within(_pair, pair, *outer, index), (*outer, index)


def _pair(stored: dict[str, Any]) -> tuple[Request, Response]:
    request = _within(_request, field(stored, "request", dict), "request")
    return request, _within(_response, field(stored, "response", dict), "response")


def _within(reader: Callable[[dict[str, Any]], T], stored: Any, *place: str | int) -> T:
    try:
        return reader(expect(stored, dict))
    except Damage as damage:
        raise damage.within(*place) from None


def _request(stored: dict[str, Any]) -> Request:
    url = _legacy_url(stored) if "protocol" in stored else field(stored, "uri", str)
    head = Request(field(stored, "method", str).upper(), url, _headers(stored.get("headers")))
    body = stored.get("body")
    if isinstance(body, dict) and head.media_type == forms.FORM and not _is_wrapped(body):
        content = _bytes(urlencode(body, doseq=True, errors="replace"))  # aiohttp's `data=`
    else:
        content = _body(stored)
    return Request(head.method, url, head.headers, content)


def _legacy_url(stored: dict[str, Any]) -> str:
    scheme, port = field(stored, "protocol", str), field(stored, "port", int)
    shown = "" if str(port) == DEFAULT_PORTS.get(scheme) else f":{port}"
    return f"{scheme}://{field(stored, 'host', str)}{shown}{field(stored, 'path', str)}"


def _response(stored: dict[str, Any]) -> Response:
    phrase = None
    if "status_code" in stored:  # vcrpy's first support for httpx
        status = field(stored, "status_code", int)
    elif isinstance(line := stored.get("status"), dict):
        status = _within(lambda line: field(line, "code", int), line, "status")
        phrase = _header_text(line.get("message") or "", "status", "message")
    else:
        status = field(stored, "status", int)
    if not 100 <= status <= 999:
        raise Damage("expected an HTTP status, from 100 to 999.", "status")
    if stored.keys().isdisjoint(("body", "content", "parsed_body")):
        raise Damage("the key 'body' is missing.")
    if isinstance(body := stored.get("body"), dict) and not _is_wrapped(body):
        raise Damage("the key 'string' is missing.", "body")
    reason = phrase if phrase and phrase != usual_phrase(status) else None
    return Response(status, _headers(stored.get("headers")), _body(stored), reason)


def _body(stored: dict[str, Any]) -> bytes:
    if stored.get("parsed_body") is not None:
        return _json(stored["parsed_body"], "parsed_body")
    body = stored.get("body", stored.get("content"))
    if isinstance(body, dict) and _is_wrapped(body):
        kind, body = body.get("type"), body.get("string", body.get("content"))
        if kind == "json":
            return _json(body, "body")
        if kind == "binary" and isinstance(body, str):
            try:
                return bytes.fromhex(body)
            except ValueError:
                raise Damage("expected hexadecimal digits.", "body", "content") from None
    if body is None or isinstance(body, str | bytes):
        return _bytes(body or b"")
    if isinstance(body, list) and body and all(isinstance(chunk, str | bytes) for chunk in body):
        return b"".join(map(_bytes, body))  # The request's body was an iterator.
    return _json(body, "body")


def _is_wrapped(body: dict[str, Any]) -> bool:
    """As vcrpy wraps a response's body, or as cassetter wraps any. Else it is the body itself."""
    typed = body.get("type") in ("none", "json", "text", "binary")
    return ("string" in body and body.keys() <= {"string", "encoding"}) or (
        typed and body.keys() <= {"type", "content"}
    )


def _bytes(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode("utf-8", "backslashreplace")


def _json(value: Any, key: str) -> bytes:
    try:
        return json.dumps(value).encode()
    except (TypeError, ValueError, RecursionError):
        raise Damage("there is a value that JSON cannot hold.", key) from None


def _headers(stored: Any) -> Headers:
    pairs: list[Any]
    if stored is None or isinstance(stored, dict):
        pairs = list((stored or {}).items())
    elif isinstance(stored, list):  # Before vcrpy 1.0: pairs, or lines as they were received.
        pairs = [item.split(":", 1) if isinstance(item, str) else item for item in stored]
    else:
        raise wrong_type(stored, "an object", "headers")
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise Damage("expected a name and a value for each header.", "headers")
    return tuple(
        (_header_text(name, "headers").lower(), _header_text(value, "headers", str(name)[:80]))
        for name, values in pairs
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    )


def _header_text(value: Any, *place: str) -> str:
    """As the wire's bytes read in Latin-1, on one line."""
    if isinstance(value, dict | list):
        raise wrong_type(value, "a string", *place)
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    return on_the_wire(text).replace("\r", "").replace("\n", " ").strip(" \t")
