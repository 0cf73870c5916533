"""An interaction, its request and response, and which of their headers are worth storing."""

import json
import re
import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import lru_cache
from http import HTTPStatus
from typing import Any, Literal

from replay._interaction.bodies import decode_text, is_charset, read_fields
from replay._interaction.json_body import Json
from replay._regex import Regex

Lane = Literal["model", "world"]

# Lower-case names, in order, repeats kept apart. Values are the wire's bytes read as Latin-1.
Headers = tuple[tuple[str, str], ...]

# Where in the run's parallel work a request was made. A fork is a group of tasks or threads that
# were started together, and each of them is one of its arms. These are pairs of a fork and an arm.
Branch = tuple[tuple[int, int], ...]

_TOOL = "tool:"

# What every client can express; each adapter maps these to and from its own exceptions.
FailureKind = Literal["refused", "connect_timeout", "timeout", "broken", "tls", "proxy"]
# The request that was answered while a cancelled one waited.
Winner = Literal["previous", "another"]

# A call of a frozen function is stored as the request `CALL function:module.name`.
CALL = "CALL"
FUNCTION = "function:"

# The header that marks a stored request of a backend that the test started. It may go unplayed.
FROM_BACKEND = "x-replay-backend"

# Python 3.13 reworded these, and a cassette must mean the same under every version.
_PHRASES = {status.value: status.phrase for status in HTTPStatus} | {
    413: "Request Entity Too Large",
    414: "Request-URI Too Long",
    416: "Requested Range Not Satisfiable",
    422: "Unprocessable Entity",
}

# Headers that say what is asked for, as a path does. GetItem and DeleteItem differ in nothing else.
ALWAYS_MATCHED = frozenset(
    {"x-amz-target", "soapaction", "x-http-method-override", "range", "sec-websocket-protocol"}
)

# Headers that differ on every call, or describe the connection.
_NOISE = Regex(
    r"""(?x)
    accept-encoding | age | alt-svc | baggage | connection | content-length | date | expect
    | expires | host | keep-alive | nel | proxy-.* | report-to | sentry-trace | server(-timing)?
    | strict-transport-security | te | trace(parent|state|response) | trailer | transfer-encoding
    | user-agent | vary | via | access-control-.* | content-security-policy.*
    | .*(request|requestid|trace|correlation|invocation|transaction|generation)-?id | .*-requestid
    | .*rate-?limit.* | .*idempotency-key | .*(processing|response|service)-(time|ms)
    | .*-(organization|project)(-id)? | cf-.* | amz-sdk-.* | x-amz-(date|id-2|cf-.*|content-sha256)
    | x-amzn-bedrock-invocation-latency | x-b3-.* | x-cache.* | x-cloud-trace-context
    | x-content-type-options | x-datadog-.* | x-envoy-.* | x-frame-options | x-goog-api-client
    | x-powered-by | x-robots-tag | x-runtime | x-served-by | x-stainless-.* | x-timer
    | x-xss-protection
    """
)
_EXPIRES = Regex(r"(?i);\s*expires=([^;]*)")


class _Message:
    """The headers of a request or response."""

    __slots__ = ()
    headers: Headers

    def header(self, name: str) -> str | None:
        """The first value of the header `name`, in any case, or `None`."""
        name = name.lower()
        for key, value in self.headers:
            if key == name:
                return value
        return None

    @property
    def media_type(self) -> str:
        """The content type in lower case, without its parameters."""
        return _read_content_type(self.header("content-type"))[0]

    @property
    def charset(self) -> str:
        """The character set that the content type names, or UTF-8 if it names none."""
        return _read_content_type(self.header("content-type"))[1]


@lru_cache(maxsize=64)
def _read_content_type(value: str | None) -> tuple[str, str]:
    value = (value or "").lower()
    charset = value.partition("charset=")[2].partition(";")[0].strip(" \"'")
    if not is_charset(charset):
        charset = "utf-8"
    return value.partition(";")[0].strip(), charset


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class Request(_Message):
    """An HTTP request, or a call of a frozen function.

    Attributes:
        method: The HTTP method, or "CALL" for a frozen function.
        url: The whole URL, or `function:module.name`.
        headers: Pairs of a lower-case name and a value, in order.
    """

    method: str
    url: str
    headers: Headers = ()
    # Model requests are held parsed, so that a conversation's requests share their history.
    content: bytes | Json = b""

    @property
    def body(self) -> bytes:
        """The body as bytes."""
        if isinstance(self.content, bytes):
            return self.content
        return bytes(self.content)

    @property
    def text(self) -> str:
        """The body as text in its `charset`, with bad bytes replaced."""
        return decode_text(self.body, self.charset)

    def json(self) -> Any:
        """A fresh copy of the parsed body. Raises `ValueError` if it is not JSON."""
        return json.loads(self.body)

    @property
    def fields(self) -> dict[str, Any]:
        """The body's JSON object, or `{}` if it is none. Shared: never change it."""
        kind, value = read_fields(self)
        if kind == "JSON" and isinstance(value, dict):
            return value
        return {}

    @classmethod
    def for_function(cls, name: str, arguments: bytes) -> "Request":
        """Build the request that stands for a call of the frozen function `name`."""
        return cls(CALL, FUNCTION + name, (), arguments)

    @property
    def is_function_call(self) -> bool:
        """Whether the request is a call of a frozen function, and not HTTP."""
        return self.method == CALL

    @classmethod
    def for_tool(cls, name: str, arguments: bytes) -> "Request":
        """Build the request that stands for a call of a function under `replay.tool`."""
        return cls(CALL, _TOOL + name, (), arguments)

    @property
    def is_tool_call(self) -> bool:
        """Whether the request is a call under `replay.tool`, which is noted and never answered."""
        return self.method == CALL and self.url.startswith(_TOOL)

    @property
    def is_websocket(self) -> bool:
        """Whether the request is the handshake of a WebSocket."""
        return self.url.startswith(("ws://", "wss://")) and self.method == "GET"

    @property
    def function_name(self) -> str:
        """The dotted name of the frozen function, if `is_function_call`."""
        return self.url.removeprefix(FUNCTION).removeprefix(_TOOL)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Request)
            and (self.method, self.url, self.headers) == (other.method, other.url, other.headers)
            and (self.content is other.content or self.body == other.body)
        )

    def __hash__(self) -> int:
        return hash((self.method, self.url))

    def __repr__(self) -> str:
        # pytest prints reprs in tracebacks, and the rest of a live request may hold a credential.
        return f"<Request {self.method}>"


@dataclass(frozen=True, slots=True, repr=False)
class Response(_Message):
    """An HTTP response, or the outcome of a frozen function.

    Attributes:
        status: The status code.
        headers: Pairs of a lower-case name and a value, in order.
        body: The body, without its content encoding unless `headers` still names one.
    """

    status: int
    headers: Headers = ()
    body: bytes = b""
    # Only a phrase other than the usual one: clients quote it in errors, which tools pass on.
    reason: str | None = None
    # The caller stopped reading before the end, so `body` is only the start.
    abandoned: bool = False

    @property
    def text(self) -> str:
        """The body as text in its `charset`, with bad bytes replaced."""
        return decode_text(self.body, self.charset)

    def json(self) -> Any:
        """The parsed body. Raises `ValueError` if it is not JSON."""
        return json.loads(self.body)

    @property
    def phrase(self) -> str:
        """The reason phrase of the status line."""
        return usual_phrase(self.status) if self.reason is None else self.reason

    def __repr__(self) -> str:
        return f"<Response {self.status}>"


@dataclass(frozen=True, slots=True)
class Failure:
    """A transport error, in no client's terms, or the caller's cancellation."""

    kind: FailureKind | Literal["cancelled"]
    message: str = ""
    # The exception's class name, so that the client that raised it can raise the very same.
    name: str = ""
    # Only for a cancellation: see `_engine/cancellation.py`. Both vary from run to run.
    waited_ms: int = field(default=0, compare=False)
    lost_to: Winner | None = field(default=None, compare=False)

    @property
    def patience(self) -> float:
        """The seconds that a replay waits for the caller to cancel again."""
        return 2 * self.waited_ms / 1000 + 2


@dataclass(frozen=True, slots=True)
class Timing:
    """When a captured request was sent, from its capture's start, and how long its answer took."""

    start_ms: int
    duration_ms: int

    @property
    def end_ms(self) -> int:
        return self.start_ms + self.duration_ms


@dataclass(frozen=True, slots=True)
class Interaction:
    """A request with its response, its transport error, or both if the body broke off."""

    request: Request
    response: Response | None = None
    error: Failure | None = None
    lane: Lane = "world"
    # Kept from an earlier recording, though the last take did not use it.
    spare: bool = False
    # The possible writes that came first, where the order of the cassette does not tell.
    after: tuple[Request, ...] | None = field(default=None, repr=False)
    # Made inside `run.aside()`, and so no part of the trace.
    aside: bool = False
    branch: Branch = ()
    # Only in a capture. It differs on every run, so no comparison reads it.
    timing: Timing | None = field(default=None, compare=False)

    @property
    def cancellation(self) -> Failure | None:
        """The error, if it is that the caller cancelled the request."""
        if self.error and self.error.kind == "cancelled":
            return self.error
        return None

    def ran_beside(self, other: "Interaction") -> bool:
        """Whether the two were made by parallel tasks or threads, so that their order is chance."""
        own = dict(self.branch)
        return any(own.get(fork, arm) != arm for fork, arm in other.branch)


def usual_phrase(status: int) -> str:
    """The standard reason phrase of `status`, or an empty string."""
    return _PHRASES.get(status, "")


def without_timing(interaction: Interaction) -> Interaction:
    """Drop the timing, which a test's cassette never holds."""
    if interaction.timing is None:
        return interaction
    return replace(interaction, timing=None)


def without_noise(interaction: Interaction, keep: Collection[str] = ()) -> Interaction:
    """Drop the headers that are not stored, but for those named in `keep`."""
    request = interaction.request
    response = interaction.response
    if response is not None:
        # The length of a body that was not sent, or not read, cannot be worked out again.
        kept = [name for name in keep if name != "content-length"]
        if request.method == "HEAD" or response.status == 304 or response.abandoned:
            kept.append("content-length")
        response = replace(response, headers=_headers_without_noise(response.headers, kept))
    after = interaction.after and tuple(
        _request_without_noise(write, keep) for write in interaction.after
    )
    return replace(
        interaction, request=_request_without_noise(request, keep), response=response, after=after
    )


def _request_without_noise(request: Request, keep: Collection[str]) -> Request:
    return Request(
        request.method, request.url, _headers_without_noise(request.headers, keep), request.content
    )


def _headers_without_noise(headers: Headers, keep: Collection[str]) -> Headers:
    kept = []
    for name, value in headers:
        if name == "set-cookie":
            kept.append((name, _EXPIRES.compiled.sub(_without_future_expiry, value)))
        elif name in keep or not _is_noise(name):
            kept.append((name, value))
    return tuple(kept)


@lru_cache(maxsize=1024)
def _is_noise(name: str) -> bool:
    return bool(_NOISE.compiled.fullmatch(name))


def _without_future_expiry(expires: re.Match[str]) -> str:
    """Drop the expiry of a live cookie, which must still be alive on the day of a replay."""
    # Imported here because it is slow to import and seldom needed.
    from http.cookiejar import http2time  # type: ignore[attr-defined]

    expiry = http2time(expires[1])
    if expiry is None or expiry > time.time():
        return ""
    return expires[0]
