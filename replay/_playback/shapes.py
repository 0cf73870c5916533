"""A request reduced to what counts when it is matched."""

import json
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from replay._interaction import Json, Lane, Request, forms, urls
from replay._interaction.jsonbody import DECODER, NOT_JSON, parse
from replay._interaction.noise import ALWAYS_MATCHED
from replay._playback import jsonpath, volatile
from replay._playback.settings import Settings
from replay._trace import wires

_FILENAME = re.compile(rb'filename\*?=(?:"([^"]*)"|([^;\s]+))', re.IGNORECASE)


@dataclass(frozen=True, slots=True, eq=False)
class Shape:
    request: Request
    lane: Lane
    origin: str
    path: str
    query: dict[str, Any]
    headers: dict[str, str]
    body_kind: str
    body: Any
    ignore: jsonpath.Paths
    ignore_text: tuple[re.Pattern[str], ...]


class Shaper:
    def __init__(self, settings: Settings) -> None:
        self.hosts = hosts = urls.Hosts(settings.hosts)
        self._match_headers = ALWAYS_MATCHED.union(settings.match_headers)
        self._model_urls = [urls.UrlPattern(url, hosts) for url in settings.model_urls]
        self._ignore = [
            (urls.UrlPattern(url, hosts), [jsonpath.parse(path) for path in paths])
            for url, paths in settings.ignore.items()
        ]
        self._ignore_text = [
            (urls.UrlPattern(url, hosts), [re.compile(regex) for regex in regexes])
            for url, regexes in settings.ignore_text.items()
        ]

    def may_be_model(self, request: Request) -> bool:
        return wires.may_be_model(request) or self._is_named_model(request)

    def lane(self, request: Request) -> Lane:
        is_model = self._is_named_model(request) or (
            wires.may_be_model(request) and wires.is_model(request)
        )
        return "model" if is_model else "world"

    def _is_named_model(self, request: Request) -> bool:
        return any(url.match(request.method, request.url) is not None for url in self._model_urls)

    def headers(self, request: Request) -> dict[str, str]:
        found: dict[str, str] = {}
        for name, value in request.headers:
            if name in self._match_headers:
                found[name] = f"{found[name]}, {value}" if name in found else value
        return found

    def shape(self, request: Request) -> Shape:
        url, lane = urls.split(request.url), self.lane(request)
        kind, body = _read_body(request)
        return Shape(
            request=request,
            lane=lane,
            origin="" if lane == "model" else self.hosts.origin(url),
            path=url.path,
            query=forms.read_query(url.query) if url.query else {},
            headers=self.headers(request),
            body_kind=kind,
            body=volatile.without_volatile_fields(body, lane) if kind == "JSON" else body,
            ignore=frozenset(_applying(self._ignore, request)),
            ignore_text=tuple(_applying(self._ignore_text, request)),
        )


def _applying(rules: list[tuple[urls.UrlPattern, list[Any]]], request: Request) -> list[Any]:
    return [
        rule
        for url, listed in rules
        if url.source == "*" or url.match(request.method, request.url) is not None
        for rule in listed
    ]


def _read_body(request: Request) -> tuple[str, Any]:
    content = request.content
    if isinstance(content, Json):
        return "JSON", content.value
    if not content:
        return "text", ""
    value = parse(content, _EXACT)
    if isinstance(value, dict | list) or (value is not NOT_JSON and "json" in request.media_type):
        return "JSON", value
    if (parts := forms.read_multipart(request)) is not None:
        fields: dict[str, list[Any]] = {}
        for part in parts:
            fields.setdefault(part.name, []).append(_read_part(part))
        return "multipart", {name: v[0] if len(v) == 1 else v for name, v in fields.items()}
    text = _as_text(content)
    # urllib calls any body a form, and reading other text as one would lose differences.
    if request.media_type == forms.FORM and all("=" in field for field in text.split("&")):
        return "form", forms.read_query(text)
    return "text", text


def _read_part(part: forms.Part) -> Any:
    if found := _FILENAME.search(part.head):
        return {"filename": _as_text(found[1] or found[2] or b""), "file": _as_text(part.content)}
    return _as_text(part.content)


def _as_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")  # Loses nothing, even of binary data.


def _exact_number(digits: str) -> float | Decimal:
    """Two amounts that differ past a float's precision are still two amounts."""
    number, exact = float(digits), Decimal(digits)
    return number if Decimal(repr(number)) == exact else exact


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("servers disagree on which of two equal keys counts")
    return fields


_EXACT = json.JSONDecoder(
    parse_float=_exact_number, parse_constant=DECODER.parse_constant, object_pairs_hook=_unique_keys
)
