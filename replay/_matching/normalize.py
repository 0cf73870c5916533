"""A request reduced to what counts when it is matched."""

import json
import re
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from replay._interaction import bodies, jsonpath, urls
from replay._interaction.json_body import DECODER, NOT_JSON, Json, MessageCache, parse
from replay._interaction.messages import ALWAYS_MATCHED, Lane, Request
from replay._matching.mcp import PER_REQUEST_META
from replay._providers import registry
from replay._settings import Settings

# Fields that SDKs and frameworks make up afresh on every run.
#
# Each rule is as narrow as the generator that it excuses: a value that the user chose still counts.


# pydantic-ai invents ids for the calls of models that give none.
GENERATED_TEXT = re.compile(r"pyd_ai_[0-9a-f]{32}")

# openai-agents makes one up for each run, or hashes the id of its session or conversation.
_CACHE_KEY = re.compile(r"agents-sdk:[a-z]+:[0-9a-f]{32}")

# The members that botocore's service models mark `idempotencyToken`, but for those whose name
# elsewhere picks the thing to act on, such as `requestId`. A test holds this to the models.
_TOKEN_NAME = (
    r"(?i:(?:client-?|clientRequest|idempotency|creation|execute|provision|terminate)Token"
    r"|clientTokenId|callerReference|(?:creator|updater)RequestId)"
)
_UUID4 = r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"
# XML and CBOR are compared as text. `x$` is how CBOR opens a string of 36 bytes.
_TOKEN_IN_TEXT = re.compile(rf"({_TOKEN_NAME}(?:>|x\$)){_UUID4}")


def without_volatile_fields(body: Any, lane: Lane) -> Any:
    if not isinstance(body, dict):
        return body
    if lane == "model":
        generated = _CACHE_KEY.fullmatch(str(body.get("prompt_cache_key")))
        return _without(body, "prompt_cache_key") if generated else body
    if "jsonrpc" not in body or "method" not in body:
        return body
    body = {**body, "id": None} if "id" in body else body
    params = body.get("params", {})
    if not isinstance(params, dict):
        return body
    if body["method"] == "notifications/cancelled":
        params = _without(params, "requestId")
    if isinstance(meta := params.get("_meta"), dict):
        meta = _without(meta, *PER_REQUEST_META)
        params = {**params, "_meta": meta} if meta else _without(params, "_meta")
    return {**body, "params": params} if params else _without(body, "params")


def _without(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in names}


def is_generated(live: Request, key: object, *values: str) -> bool:
    """Whether these differ only in the idempotency tokens that botocore fills in for its caller."""
    if not is_for_aws(live):
        return False
    if key is None:
        return len({_TOKEN_IN_TEXT.sub(r"\1", value) for value in values}) == 1
    return bool(re.fullmatch(_TOKEN_NAME, str(key))) and all(
        re.fullmatch(_UUID4, value) for value in values
    )


def is_for_aws(request: Request) -> bool:
    """Two recorded writes are compared too, so this goes by what a cassette keeps."""
    return (request.header("authorization") or "").startswith("AWS4-")


def result_key(item: Any) -> str | None:
    """What ties an item of a history to its call, if it is a tool's result.

    Parallel tools finish in any order. Where a format has only the tool's name to go by, results of
    one tool have equal keys, and so their order still counts.
    """
    if not isinstance(item, dict):
        return None
    if item.get("role") == "tool":
        return str(item.get("tool_call_id") or item.get("tool_name") or "")
    if item.get("type") == "tool_result":
        return str(item.get("tool_use_id"))
    if str(item.get("type")).endswith("_call_output"):
        return str(item.get("call_id"))
    if isinstance(result := item.get("toolResult"), dict):
        return str(result.get("toolUseId"))
    if isinstance(result := item.get("functionResponse") or item.get("function_response"), dict):
        return f"{result.get('name')} {GENERATED_TEXT.sub('', str(result.get('id')))}"
    return None


_FILENAME = re.compile(rb'filename\*?=(?:"([^"]*)"|([^;\s]+))', re.IGNORECASE)


@dataclass(frozen=True, slots=True, eq=False)
class NormalizedRequest:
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


class Normalizer:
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
        return registry.may_be_model(request) or self._is_named_model(request)

    def classify(self, request: Request, messages: MessageCache) -> tuple[Request, Lane]:
        """Return the request, with its history parsed if it may be a model's, and its lane."""
        if isinstance(request.content, bytes) and self.may_be_model(request):
            request = replace(request, content=messages.read(request.content))
        return request, self.lane(request)

    def lane(self, request: Request) -> Lane:
        is_model = self._is_named_model(request) or (
            registry.may_be_model(request) and registry.is_model(request)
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

    def normalize(self, request: Request) -> NormalizedRequest:
        """Reduce `request` to what counts when it is matched."""
        url, lane = urls.split(request.url), self.lane(request)
        kind, body = _read_body(request)
        return NormalizedRequest(
            request=request,
            lane=lane,
            origin="" if lane == "model" else self.hosts.origin(url),
            path=url.path,
            query=bodies.read_query(url.query) if url.query else {},
            headers=self.headers(request),
            body_kind=kind,
            body=without_volatile_fields(body, lane) if kind == "JSON" else body,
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
    if (parts := bodies.read_multipart(request)) is not None:
        fields: dict[str, list[Any]] = {}
        for part in parts:
            fields.setdefault(part.name, []).append(_read_part(part))
        return "multipart", {name: v[0] if len(v) == 1 else v for name, v in fields.items()}
    text = _as_text(content)
    # urllib calls any body a form, and reading other text as one would lose differences.
    if request.media_type == bodies.FORM and all("=" in field for field in text.split("&")):
        return "form", bodies.read_query(text)
    return "text", text


def _read_part(part: bodies.Part) -> Any:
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


# Put in place of ignored text, so that a date may change but not vanish.
IGNORED = "\ufffc"


def without_ignored(text: str, regexes: tuple[re.Pattern[str], ...]) -> str:
    for regex in regexes:
        text = regex.sub(lambda found: IGNORED if found[0] else "", text)
    return text
