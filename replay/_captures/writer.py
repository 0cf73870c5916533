"""The step from an ended capture to a file: sampling, decoding, redaction and writing.

All of it but `Saver.may_keep` runs in the write queue's thread, off the path of any request.
"""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from replay._captures import stores
from replay._captures.capture import BoundedTap, Capture, Counters, error_location
from replay._captures.stores import Store
from replay._cassette import files
from replay._cassette.cassette import Cassette, Origin, build_cassette
from replay._engine.handler import decode_request
from replay._errors import ReplayError
from replay._interaction.json_body import MessageCache
from replay._interaction.messages import Interaction
from replay._matching import classify
from replay._matching.normalize import Normalizer
from replay._playback import takes
from replay._providers import registry
from replay._redaction.personal_fields import Personal, kind_of_given
from replay._redaction.secrets import Redactor
from replay._redaction.stand_ins import StandIns
from replay._settings import Settings
from replay._trace.trace import Trace

_NOT_STORED = ("telemetry", "download")
_SECONDS_TO_TRUST_A_KEY = 60
_KEY_BYTES = 32
_CONVERSATIONS_REMEMBERED = 1000
_VALUES_REMEMBERED = 100


class Saver:
    """A recorder's policy of which captures to keep, and the writing of those to its store."""

    def __init__(
        self,
        store: Store,
        settings: Settings,
        sample: float,
        keep: Callable[[Trace], object] | None,
        personal: Sequence[Any],
        counters: Counters,
    ) -> None:
        self._store = store
        self._settings = settings
        self._sample = sample
        self._keep = keep
        self._personal = personal
        self._counters = counters
        self._key = b""
        self._key_expires = 0.0
        # By id, oldest first. A later turn repeats a name without the field that gave it away.
        self._known: dict[str, list[Personal]] = {}

    def may_keep(self, capture: Capture) -> bool:
        """Return whether the capture is worth queueing. This is quick enough for a request."""
        return self._keep is not None or self._is_wanted(capture)

    def save(self, capture: Capture) -> None:
        """Write the capture if it is to be kept, and count the outcome."""
        interactions = _seal_and_decode(capture, self._settings)
        if not (self._is_wanted(capture) or self._is_kept(interactions)):
            self._counters.add("skipped")
            return
        try:
            name, cassette = self.redact(capture, interactions)
            self._store.write(name, files.dumps(cassette, name))
        except ReplayError as error:
            self._counters.add("failed", f"A capture was lost: {Redactor().text(str(error))}")
            return
        self._counters.add("written")
        if why := cassette.origin.cut_short:
            self._counters.add("cut_short", f"{self._store.address(name)} is cut short: {why}.")

    def redact(self, capture: Capture, interactions: Sequence[Interaction]) -> tuple[str, Cassette]:
        """Return a new file name for the capture, and its cassette as it may be stored."""
        key = self._store_key()
        stand_ins = self._stand_ins_for(capture, key)
        redacted = _build_redacted(capture, interactions, self._settings, stand_ins, key)
        self._remember(capture.id, stand_ins.known)
        return redacted

    def _stand_ins_for(self, capture: Capture, key: bytes) -> StandIns:
        # A key for each conversation, so that nobody learns another's stand-ins from their own.
        stand_ins = StandIns(self._personal, key=stores.digest(capture.id, key, b"stand-ins"))
        stand_ins.add(self._known.get(capture.id, ()))
        given = capture.personal
        stand_ins.add(Personal(value, kind_of_given(name, value)) for name, value in given)
        return stand_ins

    def _remember(self, id: str, values: list[Personal]) -> None:
        self._known.pop(id, None)
        if values:
            self._known[id] = values[:_VALUES_REMEMBERED]
        if len(self._known) > _CONVERSATIONS_REMEMBERED:
            del self._known[next(iter(self._known))]

    def _is_wanted(self, capture: Capture) -> bool:
        """Return whether the capture's block raised or its id is in the sample."""
        if capture.exception or self._sample == 1:
            return True
        if self._sample == 0:
            return False
        # A hash of the id, so that every process samples the same conversations.
        draw = int.from_bytes(stores.digest(capture.id, b"", b"sample")[:6])
        return draw < self._sample * 2**48

    def _is_kept(self, interactions: list[Interaction]) -> bool:
        """Ask the user's `keep` function."""
        assert self._keep is not None
        trace = Trace(
            interactions, output_tools=self._settings.output_tools, redact=Redactor().text
        )
        try:
            return bool(self._keep(trace))
        except BaseException as error:
            message = f"keep raised {error_location(error)}, so a capture was skipped."
            self._counters.add("keep_errors", message)
            return False

    def _store_key(self) -> bytes:
        """Return the store's key, checked once a minute and put back if a clean-up took it."""
        if time.monotonic() >= self._key_expires:
            keys = self._store.keys()
            if not keys:
                self._store.offer_key(self._key or secrets.token_hex(_KEY_BYTES).encode())
                keys = self._store.keys()
            if not keys or len(keys[0]) < _KEY_BYTES:
                raise ReplayError(f"{self._store.address('.keys')} holds no usable key. Delete it.")
            self._key = keys[0]
            self._key_expires = time.monotonic() + _SECONDS_TO_TRUST_A_KEY
        return self._key


def is_under_way(capture: Capture) -> bool:
    """Return whether a response to a request made inside the block may still be arriving."""
    try:
        exchanges = list(capture.exchanges)
        return any(
            not exchange.is_over and _is_incomplete(exchange.interaction(), exchanges[number:])
            for number, exchange in enumerate(exchanges, 1)
        )
    except ReplayError:  # Saving the capture will note this as a gap.
        return False


def _is_incomplete(unfinished: Interaction, later: Sequence[BoundedTap]) -> bool:
    """Return whether an exchange that has not ended lacks something that a replay needs."""
    request = unfinished.request
    response = unfinished.response
    if classify.background_kind(request):
        return False
    if response is None:
        return True
    # An SDK that tries again closes the error's response unread, and does so in a replay too.
    address = (request.method, request.url)
    if response.status >= 400 and any((e.request.method, e.request.url) == address for e in later):
        return False
    # SDKs stop reading at a stream's closing event.
    provider = registry.provider_of(request) or registry.guess_provider(request)
    is_stream = response.media_type != "application/json"
    return not (provider and is_stream and provider.read_reply(response).finished)


def _seal_and_decode(capture: Capture, settings: Settings) -> list[Interaction]:
    """Seal the capture and return its interactions, noting in its gaps what is missing."""
    normalizer = Normalizer(settings)
    cache = MessageCache()
    found = []
    exchanges = capture.seal()
    for number, exchange in enumerate(exchanges, 1):
        if exchange.is_lost:
            continue
        try:
            interaction = _decode(exchange, normalizer, cache)
        except ReplayError:
            capture.gaps["a compressed body was too large to unpack"] = None
            continue
        request = interaction.request
        if interaction.lane == "world" and classify.background_kind(request) in _NOT_STORED:
            continue
        if not exchange.is_over and request.is_function_call:
            capture.gaps["a call of a frozen function has no result"] = None
        elif not exchange.is_over and _is_incomplete(interaction, exchanges[number:]):
            capture.gaps["a response was not read to its end"] = None
        found.append(replace(interaction, timing=exchange.timing(capture.clock_at_start)))
    return takes.assemble(found, ())


def _decode(exchange: BoundedTap, normalizer: Normalizer, cache: MessageCache) -> Interaction:
    request = exchange.request
    if exchange.upload:
        request = replace(request, content=b"".join(exchange.upload))
    request, lane = normalizer.classify(decode_request(request), cache)
    return replace(exchange.interaction(), request=request, lane=lane)


def _build_redacted(
    capture: Capture,
    interactions: Sequence[Interaction],
    settings: Settings,
    stand_ins: StandIns,
    key: bytes,
) -> tuple[str, Cassette]:
    """Return the capture's file name, and its cassette without secrets or personal data."""
    metadata = {"input": capture.input, "tags": capture.tags, "exception": capture.exception}
    redactor = Redactor(settings.redact, settings.redact_text, settings.not_secret)
    # A secret that is named in one place may stand unnamed in another.
    redactor.value(metadata)
    cassette = build_cassette(interactions, settings, redactor)

    # Each value is wrapped in a list, since a pattern could take a bare `null` or `true` for text.
    metadata = {name: redactor.value([value])[0] for name, value in metadata.items()}
    metadata["id"] = redactor.text(capture.id)
    interactions, metadata = stand_ins.capture(cassette.interactions, metadata)

    id = metadata["id"]
    mark = stores.mark(capture.id)
    if id != capture.id:
        mark = stores.mark(capture.id, key)
        id = f"{id}~{mark}"
    started = datetime.fromtimestamp(capture.started, UTC).astimezone()
    origin = Origin(
        source="production",
        recorded_at=started,
        id=id,
        input=metadata["input"],
        tags={name: str(value) for name, value in metadata["tags"].items()},
        exception=metadata["exception"],
        cut_short="; ".join(capture.gaps.copy()) or None,
        stand_ins=dict(stand_ins.kinds),
    )
    cassette = replace(cassette, interactions=interactions, origin=origin)
    return stores.capture_name(started, mark), cassette
