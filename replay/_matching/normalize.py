"""The one definition of what does not count when traffic is compared.

Three comparisons are built on it: whether a recording answers a request (`compare.py`), whether a
take is worth saving (`equivalence.py`), and what changed between two cassettes (`_diff`).

Besides what the settings name, it leaves out the values that SDKs and frameworks make up afresh on
every run. Each such rule is as narrow as its generator, so a value that the user chose counts.
"""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Self

from replay._interaction import bodies, jsonpath, urls
from replay._interaction.json_body import DECODER, MessageCache
from replay._interaction.messages import ALWAYS_MATCHED, Interaction, Lane, Request
from replay._matching.mcp import without_per_request_fields
from replay._providers import registry
from replay._providers.conventions import GENERATED_TEXT
from replay._regex import Regex
from replay._settings import Settings

# Put in place of ignored text, so that a date may change but not vanish.
IGNORED = "\ufffc"

# openai-agents makes one up for each run, or hashes the id of its session or conversation.
_CACHE_KEY = Regex(r"agents-sdk:[a-z]+:[0-9a-f]{32}")

# claude-agent-sdk sends its session's ids as `metadata.user_id`, and describes the machine and the
# day in a block of its own.
_CLAUDE_MARKS = ('{"device_id":"', "You have been invoked in the following environment")
_CLAUDE_GENERATED = Regex(
    r'^\{"device_id":"[0-9a-f]{64}",.*'
    r"|^ - (Primary working directory|Is a git repository|Platform|Shell|OS Version): .*"
    r"|^Today's date is [\d-]{10}\.",
    re.MULTILINE,
)

# The members that botocore's service models mark `idempotencyToken`, but for those whose name
# elsewhere picks the thing to act on, such as `requestId`. A test holds this to the models.
_TOKEN_NAME = (
    r"(?i:(?:client-?|clientRequest|idempotency|creation|execute|provision|terminate)Token"
    r"|clientTokenId|callerReference|(?:creator|updater)RequestId)"
)
_UUID4 = r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"
# XML and CBOR are compared as text. `x$` is how CBOR opens a string of 36 bytes.
_TOKEN_IN_TEXT = Regex(rf"({_TOKEN_NAME}(?:>|x\$)){_UUID4}")


# In raw bytes the colon is escaped where a URL is the value of a query or form field.
_ENCODED_PORT = re.compile(r"(localhost|127(?:\.\d{1,3}){3}|\[::1\])(?::|%3[Aa])(\d+)")

DEEPEST_MULTIPART = 8
_FILENAME = Regex(rb'filename\*?=(?:"([^"]*)"|([^;\s]+))', re.IGNORECASE)


@dataclass(frozen=True, slots=True, eq=False)
class NormalizedRequest:
    """A request reduced to what counts, with the `ignore` settings that apply to it."""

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


@dataclass(frozen=True, slots=True)
class Rules:
    """What does not count in the content of the requests that are being compared."""

    lane: Lane = "world"
    ignore: jsonpath.Paths = frozenset()
    ignore_text: tuple[re.Pattern[str], ...] = ()
    ports: Collection[str] = ()

    @classmethod
    def of(cls, lane: Lane, requests: Sequence[NormalizedRequest], ports: Collection[str]) -> Self:
        """Return the rules that apply to any of `requests`."""
        paths = frozenset(path for request in requests for path in request.ignore)
        regexes = dict.fromkeys(regex for request in requests for regex in request.ignore_text)
        return cls(lane, paths, tuple(regexes), ports)

    def text(self, text: str) -> str:
        """Return `text` without what is ignored, generated, or the port of a test's server."""
        text = without_ignored(text, self.ignore_text)
        if self.lane == "model" and "pyd_ai_" in text:
            text = GENERATED_TEXT.sub(IGNORED, text)
        if self.lane == "model" and any(mark in text for mark in _CLAUDE_MARKS):
            text = _CLAUDE_GENERATED.compiled.sub(IGNORED, text)
        if "127." in text or "localhost:" in text or "[::1]" in text:
            text = without_ports(text, self.ports)
        return text

    def value(self, value: Any) -> Any:
        """Return a JSON value with its texts and numbers normalized, in a form fit to show."""
        if isinstance(value, Mapping):
            return {name: self.value(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, float) and value.is_integer():
            return int(value)
        if isinstance(value, str | Decimal):
            return self.text(str(value)).replace(IGNORED, "<ignored>")
        return value


class Normalizer:
    """The settings, compiled to put requests in their lanes and reduce them to what counts."""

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
        """Whether a request could be a model's, judged without reading its body."""
        return registry.may_be_model(request) or self._is_named_model(request)

    def classify(self, request: Request, messages: MessageCache) -> tuple[Request, Lane]:
        """Return the request, with its history parsed if it may be a model's, and its lane."""
        if isinstance(request.content, bytes) and self.may_be_model(request):
            request = replace(request, content=messages.read(request.content))
        return request, self.lane(request)

    def lane(self, request: Request) -> Lane:
        """Return the lane that `request` belongs to."""
        if self._is_named_model(request):
            return "model"
        if registry.may_be_model(request) and registry.is_model(request):
            return "model"
        return "world"

    def _is_named_model(self, request: Request) -> bool:
        return any(url.match(request.method, request.url) is not None for url in self._model_urls)

    def headers(self, request: Request) -> dict[str, str]:
        """Return the headers that count in a match, with repeated ones joined."""
        found: dict[str, str] = {}
        for name, value in request.headers:
            if name in self._match_headers:
                found[name] = f"{found[name]}, {value}" if name in found else value
        return found

    def normalize(self, request: Request) -> NormalizedRequest:
        """Reduce `request` to what counts when it is matched."""
        url = urls.split(request.url)
        lane = self.lane(request)
        kind, body = _read_body(request)
        if kind == "JSON":
            body = without_volatile_fields(body, lane)
        return NormalizedRequest(
            request=request,
            lane=lane,
            origin="" if lane == "model" else self.hosts.origin(url),
            path=url.path,
            query=bodies.read_query(url.query) if url.query else {},
            headers=self.headers(request),
            body_kind=kind,
            body=body,
            ignore=frozenset(_applying(self._ignore, request)),
            ignore_text=tuple(_applying(self._ignore_text, request)),
        )


def loopback_ports(interactions: Iterable[Interaction]) -> set[str]:
    """Return the loopback ports that requests went to."""
    addresses = (urls.split(interaction.request.url) for interaction in interactions)
    return {url.port for url in addresses if urls.is_loopback(url.host)}


def without_ports(text: str, ports: Collection[str], *, is_encoded: bool = False) -> str:
    """Remove `ports` from the loopback addresses in `text`, which may be still URL-encoded.

    A server that a test starts gets another port on every run, and a tool's result may quote it.
    A port that no request went to is content, such as a database's in a prompt.
    """
    pattern = _ENCODED_PORT if is_encoded else urls.LOOPBACK_PORT
    return pattern.sub(lambda found: found[1] if found[2] in ports else found[0], text)


def without_ignored(text: str, regexes: tuple[re.Pattern[str], ...]) -> str:
    """Put `IGNORED` in place of each match of `regexes` that is not empty."""
    for regex in regexes:
        text = regex.sub(lambda found: found[0] and IGNORED, text)
    return text


def without_paths(value: Any, paths: jsonpath.Paths) -> Any:
    """Return a JSON value without the parts at `paths`, or `None` if they name all of it."""
    if not paths:
        return value
    if () in paths:
        return None
    if isinstance(value, dict):
        fields = ((name, jsonpath.follow(paths, name)) for name in value)
        return {
            name: without_paths(value[name], below) for name, below in fields if () not in below
        }
    if isinstance(value, list):
        items = ((item, jsonpath.follow(paths, at, len(value))) for at, item in enumerate(value))
        return [without_paths(item, below) for item, below in items if () not in below]
    return value


def without_volatile_fields(body: Any, lane: Lane) -> Any:
    """Return a JSON body without generated cache keys and JSON-RPC's per-request fields."""
    if not isinstance(body, dict):
        return body
    if lane == "model":
        generated = _CACHE_KEY.compiled.fullmatch(str(body.get("prompt_cache_key")))
        if generated:
            return {name: value for name, value in body.items() if name != "prompt_cache_key"}
        return body
    if "jsonrpc" not in body or "method" not in body:
        return body
    return without_per_request_fields(body)


def is_generated(live: Request, key: object, *values: str) -> bool:
    """Whether `values` differ only in the idempotency tokens that botocore fills in."""
    if not is_for_aws(live):
        return False
    if key is None:
        return len({_TOKEN_IN_TEXT.compiled.sub(r"\1", value) for value in values}) == 1
    return bool(re.fullmatch(_TOKEN_NAME, str(key))) and all(
        re.fullmatch(_UUID4, value) for value in values
    )


def may_hold_generated(text: str) -> bool:
    """Whether `is_generated` could excuse a change in `text`."""
    return bool(re.search(_UUID4, text))


def is_for_aws(request: Request) -> bool:
    """Whether a request is signed for AWS, judged by what a cassette keeps of the header."""
    return (request.header("authorization") or "").startswith("AWS4-")


def _applying(rules: list[tuple[urls.UrlPattern, list[Any]]], request: Request) -> list[Any]:
    return [
        rule
        for url, listed in rules
        if url.source == "*" or url.match(request.method, request.url) is not None
        for rule in listed
    ]


def _read_body(request: Request) -> tuple[str, Any]:
    kind, fields = bodies.read_fields(request, _EXACT)
    if kind == "JSON":
        return kind, fields
    if kind == "multipart":
        parts = {name: list(map(_read_part, named)) for name, named in fields.items()}
        return kind, {name: v[0] if len(v) == 1 else v for name, v in parts.items()}
    # urllib calls any body a form, and reading other text as one would lose differences.
    if kind == "form" and all(b"=" in field for field in request.body.split(b"&")):
        return kind, fields
    return "text", _as_text(request.body)


def _read_part(part: bodies.Part, depth: int = 0) -> Any:
    if depth < DEEPEST_MULTIPART and (inner := part.inner_parts()) is not None:
        return [{"name": each.name, "part": _read_part(each, depth + 1)} for each in inner]
    if found := _FILENAME.compiled.search(part.head):
        return {"filename": _as_text(found[1] or found[2] or b""), "file": _as_text(part.content)}
    return _as_text(part.content)


def _as_text(data: bytes) -> str:
    return bodies.decode_text(data, errors="surrogateescape")  # Loses nothing of binary data.


def _exact_number(digits: str) -> float | Decimal:
    """Parse a number as a float, or as a Decimal if a float would lose digits."""
    number = float(digits)
    exact = Decimal(digits)
    if Decimal(repr(number)) == exact:
        return number
    return exact


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("servers disagree on which of two equal keys counts")
    return fields


_EXACT = json.JSONDecoder(
    parse_float=_exact_number, parse_constant=DECODER.parse_constant, object_pairs_hook=_unique_keys
)
