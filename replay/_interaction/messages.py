"""An interaction and its parts."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import lru_cache
from http import HTTPStatus
from typing import Any, Literal

from replay._interaction.bodies import decode_text, is_charset, read_fields
from replay._interaction.json_body import Json

Lane = Literal["model", "world"]

# Lower-case names, in order, repeats kept apart. Values are the wire's bytes read as Latin-1.
Headers = tuple[tuple[str, str], ...]

# What every client can express; each adapter maps these to and from its own exceptions.
FailureKind = Literal["refused", "connect_timeout", "timeout", "broken", "tls", "proxy"]

# A call of a frozen function is stored as the request `CALL function:module.name`.
CALL = "CALL"
FUNCTION = "function:"

# Python 3.13 reworded these, and a cassette must mean the same under every version.
_PHRASES = {status.value: status.phrase for status in HTTPStatus} | {
    413: "Request Entity Too Large",
    414: "Request-URI Too Long",
    416: "Requested Range Not Satisfiable",
    422: "Unprocessable Entity",
}


class _Message:
    """What requests and responses share. A body is always free of its content encoding."""

    __slots__ = ()
    headers: Headers

    def header(self, name: str) -> str | None:
        name = name.lower()
        for key, value in self.headers:
            if key == name:
                return value
        return None

    @property
    def media_type(self) -> str:
        return (self.header("content-type") or "").partition(";")[0].strip().lower()

    @property
    def charset(self) -> str:
        """The character set that the content type names, or UTF-8 if it names none."""
        parameter = (self.header("content-type") or "").lower().partition("charset=")[2]
        name = parameter.partition(";")[0].strip(" \"'")
        return name if is_charset(name) else "utf-8"


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class Request(_Message):
    method: str
    url: str
    headers: Headers = ()
    # Model requests are held parsed, so that a conversation's requests share their history.
    content: bytes | Json = b""

    @property
    def body(self) -> bytes:
        return bytes(self.content)

    @property
    def text(self) -> str:
        return decode_text(self.body, self.charset)

    def json(self) -> Any:
        """A fresh copy of the parsed body. Raises `ValueError` if it is not JSON."""
        return json.loads(self.body)

    @property
    def fields(self) -> dict[str, Any]:
        """The body's JSON object, or `{}` if it is none. Shared: never change it."""
        kind, value = read_fields(self)
        return value if kind == "JSON" and isinstance(value, dict) else {}

    @classmethod
    def for_function(cls, name: str, arguments: bytes) -> "Request":
        """Build the request that stands for a call of the frozen function `name`."""
        return cls(CALL, FUNCTION + name, (), arguments)

    @property
    def is_function_call(self) -> bool:
        """Whether the request is a call of a frozen function, and not HTTP."""
        return self.method == CALL

    @property
    def function_name(self) -> str:
        """The dotted name of the frozen function, if `is_function_call`."""
        return self.url.removeprefix(FUNCTION)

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
    status: int
    headers: Headers = ()
    body: bytes = b""
    # Only a phrase other than the usual one: clients quote it in errors, which tools pass on.
    reason: str | None = None
    # The caller stopped reading before the end, so `body` is only the start.
    abandoned: bool = False

    @property
    def text(self) -> str:
        return decode_text(self.body, self.charset)

    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def phrase(self) -> str:
        return usual_phrase(self.status) if self.reason is None else self.reason

    def __repr__(self) -> str:
        return f"<Response {self.status}>"


@dataclass(frozen=True, slots=True)
class Failure:
    """A transport error, in no client's terms."""

    kind: FailureKind
    message: str = ""
    # The exception's class name, so that the client that raised it can raise the very same.
    name: str = ""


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


def usual_phrase(status: int) -> str:
    return _PHRASES.get(status, "")


# Which headers matter. Those that differ on every call, or describe the connection, are noise.


# These say what is asked for, as a path does. A GetItem and a DeleteItem differ in nothing else.
ALWAYS_MATCHED = frozenset({"x-amz-target", "soapaction", "x-http-method-override", "range"})

_NOISE = re.compile(
    r"""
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
    """,
    re.VERBOSE,
)
_EXPIRES = re.compile(r";\s*expires=([^;]*)", re.IGNORECASE)


def without_noise(interaction: Interaction, keep: Collection[str] = ()) -> Interaction:
    """`keep` names request headers that are stored regardless, because they are matched."""
    request, response = interaction.request, interaction.response
    if response is not None:
        # The length of a body that was not sent, or not read, cannot be worked out again.
        length = ("content-length",) if request.method == "HEAD" or response.abandoned else ()
        response = replace(response, headers=_quiet(response.headers, length))
    after = interaction.after and tuple(_quiet_request(write, keep) for write in interaction.after)
    return replace(
        interaction, request=_quiet_request(request, keep), response=response, after=after
    )


def _quiet_request(request: Request, keep: Collection[str]) -> Request:
    return Request(request.method, request.url, _quiet(request.headers, keep), request.content)


def _quiet(headers: Headers, keep: Collection[str]) -> Headers:
    return tuple(
        (name, _EXPIRES.sub(_lasting, value) if name == "set-cookie" else value)
        for name, value in headers
        if name in keep or not _is_noise(name)
    )


@lru_cache(maxsize=1024)
def _is_noise(name: str) -> bool:
    return bool(_NOISE.fullmatch(name))


def _lasting(expires: re.Match[str]) -> str:
    """A cookie that was alive when recorded must still be so on the day it is replayed."""
    import time
    from http.cookiejar import http2time  # type: ignore[attr-defined]

    moment = http2time(expires[1])
    return "" if moment is None or moment > time.time() else expires[0]
