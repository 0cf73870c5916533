"""HAR 1.2, as browsers, Playwright, mitmproxy and Polly.js write it.

An entry is put in vcrpy's layout, whose reader checks it. A body in a HAR file is free of its
content encoding, and a text is free of its charset too. Polly.js alone keeps a compressed body as
it came, as a JSON list of chunks in base64.
"""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any
from urllib.parse import urlencode

from replay._cassette import vcr
from replay._cassette.cassette import Cassette
from replay._cassette.validation import FormatError, expect, read_field
from replay._interaction import bodies
from replay._interaction.messages import Headers, Request, Response

_NO_DATE = "1970-01-01T00:00:00Z"


def read_entries(document: dict[str, Any]) -> Iterator[tuple[Request, Response, vcr.Place]]:
    """Yield each HTTP request with its response and place, in the order in which they began."""
    entries = vcr.within(lambda log: read_field(log, "entries", list), document["log"], "log")
    found = []
    for index, entry in enumerate(entries):
        place = ("log", "entries", index)
        if pair := vcr.within(_entry, entry, *place):
            found.append((*pair, place))
    with suppress(KeyError, TypeError, ValueError):  # Without sound times, the file's order stands.
        found = sorted(found, key=lambda each: _start(entries[each[2][2]]))
    yield from found


def dumps(cassette: Cassette) -> bytes:
    """Write a HAR file, which holds what vcrpy's format does."""
    entries = [_export_entry(*pair) for pair in vcr.exportable(cassette)]
    creator = {"name": "replay", "version": version("replay-cassettes")}
    log = {"version": "1.2", "creator": creator, "entries": entries}
    return json.dumps({"log": log}, indent=2).encode() + b"\n"


def _start(entry: dict[str, Any]) -> datetime:
    return datetime.fromisoformat(entry["startedDateTime"]).astimezone(UTC)


def _entry(entry: dict[str, Any]) -> tuple[Request, Response] | None:
    """Read an entry, unless it is no HTTP request: a data: URL, a WebSocket or a tunnel."""
    request = vcr.within(_request, read_field(entry, "request", dict), "request")
    if request.method == "CONNECT" or _has_other_scheme(request.url):
        return None
    response = vcr.within(_response, read_field(entry, "response", dict), "response")
    if response.status == 101:
        return None
    if request.method == "HEAD":
        response = replace(response, abandoned=False)
    return request, response


def _has_other_scheme(url: str) -> bool:
    scheme, colon, _ = url.partition(":")
    return bool(colon) and scheme.lower() not in ("http", "https")


def _request(stored: dict[str, Any]) -> Request:
    method = read_field(stored, "method", str).upper()
    url = read_field(stored, "url", str).partition("#")[0]
    posted = expect(stored.get("postData") or {}, dict, "postData")
    head = Request(method, url, _headers(stored, posted))
    if posted.get("text") or not posted.get("params"):
        return replace(head, content=_body(posted, head.charset, "postData"))
    if head.media_type != bodies.FORM:
        raise FormatError("the body was not saved, but only the names of its parts.", "postData")
    return replace(head, content=urlencode(_pairs(posted, "params"), errors="replace").encode())


def _response(stored: dict[str, Any]) -> Response:
    status = read_field(stored, "status", int)
    if status <= 0:  # The request failed, or was blocked or cancelled.
        return vcr.NO_RESPONSE
    content = read_field(stored, "content", dict)
    line = {"code": status, "message": stored.get("statusText")}
    head = vcr.read_response({"status": line, "body": None})
    head = replace(head, headers=_headers(stored, content))
    may_have_body = status >= 200 and status != 204 and not 300 <= status < 400
    is_unsaved = may_have_body and content.get("text") is None and bool(content.get("size"))
    return replace(head, body=_body(content, head.charset, "content"), abandoned=is_unsaved)


def _pairs(stored: dict[str, Any], key: str) -> list[tuple[str, str]]:
    def pair(item: dict[str, Any]) -> tuple[str, str]:
        value = item.get("value")
        return read_field(item, "name", str), "" if value is None else str(value)

    items = read_field(stored, key, list, [])
    return [vcr.within(pair, item, key, index) for index, item in enumerate(items)]


def _headers(message: dict[str, Any], content: dict[str, Any]) -> Headers:
    # HTTP/2's pseudo-headers are listed too, and Firefox puts repeats on the lines of one value.
    pairs = [
        (name, line)
        for name, value in _pairs(message, "headers")
        if not name.startswith(":")
        for line in value.split("\n")
    ]
    if not message.get("headers") and content.get("mimeType"):
        pairs.append(("content-type", content["mimeType"]))
    return vcr.read_headers(pairs)


def _body(content: dict[str, Any], charset: str, key: str) -> bytes:
    if "_file" in content or "_sha1" in content:
        raise FormatError(
            "Playwright has put the body in a file of its own.",
            key,
            advice='Record it with record_har_content="embed", or update_content="embed".',
        )
    text = expect(content.get("text") or "", str, key, "text")
    encoding = content.get("encoding")
    try:
        if content.get("_isBinary"):  # Polly.js before version 6
            return b"".join(map(bytes.fromhex, _chunks(text)))
        if encoding == "base64":
            chunks = ("".join(chunk.split()) for chunk in _chunks(text))
            return b"".join(base64.b64decode(chunk, validate=True) for chunk in chunks)
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise FormatError("the text does not have its encoding.", key, "text") from None
    if encoding and str(encoding).lower() not in ("utf8", "utf-8"):
        raise FormatError("expected base64, or no encoding.", key, "encoding")
    try:
        return text.encode(charset, "surrogateescape")
    except UnicodeError:
        raise FormatError("the text does not fit its charset.", key, "text") from None


def _chunks(text: str) -> Any:
    return json.loads(text) if text.startswith("[") else [text]


def _export_entry(request: Request, response: Response) -> dict[str, Any]:
    sent = _export_head(request) | {"method": request.method, "url": request.url, "queryString": []}
    if request.body:
        sent["postData"] = _export_body(request)
    answer = _export_head(response) | {
        "status": response.status,
        "statusText": response.phrase,
        "redirectURL": response.header("location") or "",
        "content": {"size": len(response.body), **_export_body(response)},
    }
    return {
        "startedDateTime": _NO_DATE,
        "time": 0,
        "request": sent,
        "response": answer,
        "cache": {},
        "timings": {"send": 0, "wait": 0, "receive": 0},
    }


def _export_head(message: Request | Response) -> dict[str, Any]:
    return {
        "httpVersion": "HTTP/1.1",
        "headers": [{"name": name, "value": value} for name, value in message.headers],
        "cookies": [],
        "headersSize": -1,
        "bodySize": -1,
    }


def _export_body(message: Request | Response) -> dict[str, str]:
    content = {"mimeType": message.header("content-type") or ""}
    if message.charset == "utf-8" and vcr.is_text(message.body):
        return content | {"text": message.body.decode()}
    return content | {"text": base64.b64encode(message.body).decode(), "encoding": "base64"}
