"""Which headers matter. Those that differ on every call, or describe the connection, are noise."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache

from replay._interaction.messages import Headers, Interaction, Request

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
