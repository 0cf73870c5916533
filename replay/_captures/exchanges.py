"""A capture's traffic in packed form, and its decoding into interactions.

A packed exchange is a flat tuple of bytes. The garbage collector does not follow such a tuple, it
is freed in a few steps, and it goes to the helper process with no body joined or copied. Decoding
is the costly part, which the helper process does.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Any

from replay._engine.handler import RecordingTap, decode_request
from replay._errors import ReplayError
from replay._interaction.json_body import MessageCache
from replay._interaction.messages import Failure, Headers, Interaction, Request, Timing
from replay._matching import classify
from replay._matching.normalize import Normalizer
from replay._playback import takes
from replay._providers import registry
from replay._redaction.secrets import Redactor
from replay._settings import Settings
from replay._trace.trace import Trace, Use

# A description in JSON, then the pieces of the request's body, then those of the response's.
Packed = tuple[bytes, ...]

_NOT_STORED = ("telemetry", "download")
_describe = json.JSONEncoder(check_circular=False, default=str).encode


@dataclass(frozen=True, slots=True)
class Exchange:
    """All that a tap has heard of one exchange, with the bodies in pieces as they passed."""

    method: str
    url: str
    headers: Headers
    upload: Sequence[bytes]
    head: tuple[int, Headers, str] | None
    chunks: Sequence[bytes]
    failure: Failure | None
    is_over: bool
    timing: Timing

    def pack(self) -> Packed:
        """Return the exchange as a flat tuple of bytes."""
        failure = self.failure
        description = [
            [self.method, self.url, self.headers, len(self.upload)],
            self.head,
            failure and astuple(failure),
            self.is_over,
            [self.timing.start_ms, self.timing.duration_ms],
        ]
        return (_describe(description).encode(), *self.upload, *self.chunks)

    @classmethod
    def unpack(cls, packed: Packed) -> "Exchange":
        """Undo `pack`."""
        description, *pieces = packed
        (method, url, headers, uploaded), head, failure, is_over, timing = json.loads(description)
        return cls(
            method=method,
            url=url,
            headers=_as_headers(headers),
            upload=pieces[:uploaded],
            head=head and (head[0], _as_headers(head[1]), head[2]),
            chunks=pieces[uploaded:],
            failure=failure and Failure(*failure),
            is_over=is_over,
            timing=Timing(*timing),
        )

    def interaction(self) -> Interaction:
        """Join the bodies and undo their encodings. Raise `ReplayError` if one grows too large."""
        request = Request(self.method, self.url, self.headers, b"".join(self.upload))
        tap = RecordingTap(decode_request(request), "world")
        if self.head:
            tap.head(*self.head)
        for chunk in self.chunks:
            tap.chunk(chunk)
        if self.failure and self.failure.kind == "cancelled":
            return replace(tap.interaction(), error=self.failure)
        if self.failure:
            tap.fail(self.failure)
        elif self.is_over:
            tap.end()
        return tap.interaction()


def decode(traffic: Iterable[Packed], settings: Settings) -> tuple[list[Interaction], list[str]]:
    """Return the interactions to store, and the reasons why anything is missing from them."""
    normalizer = Normalizer(settings)
    cache = MessageCache()
    exchanges = list(map(Exchange.unpack, traffic))
    found = []
    gaps = []
    for exchange, is_repeated in zip(exchanges, _are_repeated(exchanges), strict=True):
        try:
            interaction = exchange.interaction()
        except ReplayError:
            gaps.append("a compressed body was too large to unpack")
            continue
        request, lane = normalizer.classify(interaction.request, cache)
        if lane == "world" and classify.background_kind(request) in _NOT_STORED:
            continue
        interaction = replace(interaction, request=request, lane=lane, timing=exchange.timing)
        if not exchange.is_over and request.is_function_call:
            gaps.append("a call of a frozen function has no result")
        elif not exchange.is_over and _is_incomplete(interaction, is_repeated):
            gaps.append("a response was not read to its end")
        found.append(interaction)
    return takes.assemble(found, ()), gaps


def read_trace(traffic: Iterable[Packed], settings: Settings) -> Trace:
    """Return the trace that `keep` is given, which can be pickled to reach the service."""
    interactions, _ = decode(traffic, settings)
    return Trace(
        interactions, output_tools=settings.output_tools, redact=_LateRedactor(), on_use=_ignore
    )


class _LateRedactor:
    """A function that redacts a text, and makes its `Redactor` in the process that calls it."""

    @cached_property
    def _redactor(self) -> Redactor:
        return Redactor()

    def __call__(self, text: str) -> str:
        return self._redactor.text(text)


def _ignore(use: Use) -> None:
    """Take no note of what `keep` does with the trace. A lambda cannot be pickled."""


def lacks_a_response(traffic: Iterable[Packed]) -> bool:
    """Return whether some exchange has yet to get what a replay needs."""
    exchanges = list(map(Exchange.unpack, traffic))
    try:
        return any(
            not exchange.is_over and _is_incomplete(exchange.interaction(), is_repeated)
            for exchange, is_repeated in zip(exchanges, _are_repeated(exchanges), strict=True)
        )
    except ReplayError:  # Decoding will note this as a gap.
        return False


def _are_repeated(exchanges: Sequence[Exchange]) -> list[bool]:
    """Return, for each exchange, whether a later one has the same method and URL."""
    last = {(exchange.method, exchange.url): exchange for exchange in exchanges}
    return [last[exchange.method, exchange.url] is not exchange for exchange in exchanges]


def _is_incomplete(unfinished: Interaction, is_repeated: bool) -> bool:
    """Return whether an exchange that has not ended lacks something that a replay needs."""
    request = unfinished.request
    response = unfinished.response
    if classify.background_kind(request):
        return False
    if response is None:
        return True
    # An SDK that tries again closes the error's response unread, and does so in a replay too.
    if response.status >= 400 and is_repeated:
        return False
    # SDKs stop reading at a stream's closing event.
    provider = registry.format_of(request)
    is_stream = response.media_type != "application/json"
    return not (provider and is_stream and provider.read_reply(response).finished)


def _as_headers(pairs: list[Any]) -> Headers:
    return tuple((name, value) for name, value in pairs)
