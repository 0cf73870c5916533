"""From a capture's raw exchanges to a redacted cassette. None of this is on a request's path."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from replay._cassette.cassette import Cassette
from replay._cassette.provenance import Origin
from replay._errors import ReplayError
from replay._interaction import Interaction
from replay._interaction.histories import Histories
from replay._interaction.noise import without_noise
from replay._playback import background, takes
from replay._playback.reads import CALL
from replay._playback.settings import Settings
from replay._playback.shapes import Shaper
from replay._recorder import names
from replay._recorder.capture import Capture, Tapped
from replay._redaction import Redactor, StandIns
from replay._run.exchange import decoded
from replay._trace import wires

_NOT_STORED = ("telemetry", "download")


def is_under_way(capture: Capture) -> bool:
    """Whether more may come of a request that was made inside the block."""
    try:
        return any(
            not exchange.is_over and _is_missed(exchange.interaction())
            for exchange in capture.exchanges
        )
    except ReplayError:  # `traffic` will say so.
        return False


def _is_missed(unfinished: Interaction) -> bool:
    request, response = unfinished.request, unfinished.response
    if background.kind_of(request):
        return False
    if response is None:
        return True
    # SDKs stop reading at a stream's closing event.
    wire = wires.wire_of(request) or wires.wire_by_shape(request)
    is_stream = response.media_type != "application/json"
    return not (wire and is_stream and wire.read_reply(response).finished)


def traffic(capture: Capture, settings: Settings) -> list[Interaction]:
    """Seals the capture, and adds to its gaps."""
    shaper, histories, found = Shaper(settings), Histories(), []
    for exchange in capture.seal():
        if exchange.is_lost:
            continue
        try:
            interaction = _interaction(exchange, shaper, histories)
        except ReplayError:
            capture.gaps["a compressed body was too large to unpack"] = None
            continue
        request = interaction.request
        if interaction.lane == "world" and background.kind_of(request) in _NOT_STORED:
            continue
        if not exchange.is_over and request.method != CALL and _is_missed(interaction):
            capture.gaps["a response was not read to its end"] = None
        elif not exchange.is_over and request.method == CALL:
            capture.gaps["a call of a frozen function has no result"] = None
        found.append(interaction)
    return takes.assemble(found, ())


def _interaction(exchange: Tapped, shaper: Shaper, histories: Histories) -> Interaction:
    request = exchange.request
    if exchange.upload:
        request = replace(request, content=b"".join(exchange.upload))
    request = decoded(request)
    if shaper.may_be_model(request):
        request = replace(request, content=histories.read(request.body))
    return replace(exchange.interaction(), request=request, lane=shaper.lane(request))


def redacted(
    capture: Capture,
    interactions: Sequence[Interaction],
    settings: Settings,
    personal: Sequence[Any],
    key: bytes,
) -> tuple[str, Cassette]:
    """The file's name and its content."""
    told = {"input": capture.input, "tags": capture.tags, "exception": capture.exception}
    redactor = Redactor(settings.redact, settings.redact_text)
    # A secret that is named in one place may stand unnamed in another.
    redactor.value(told)
    redactor.learn(interactions)
    interactions = redactor.interactions([without_noise(each) for each in interactions])

    # A key for each conversation, so that nobody learns another's stand-ins by having their own.
    stand_ins = StandIns(personal, key=names.digest(capture.id, key, b"stand-ins"))
    # Each in a list, since a pattern could take a bare `null` or `true` for text.
    told = {name: redactor.value([value])[0] for name, value in told.items()}
    stand_ins.value(told)
    interactions = stand_ins.interactions(interactions)
    told = {name: stand_ins.value([value])[0] for name, value in told.items()}

    id, mark = stand_ins.text(redactor.text(capture.id)), names.mark(capture.id)
    if id != capture.id:
        mark = names.mark(capture.id, key)
        id = f"{id}~{mark}"
    started = datetime.fromtimestamp(capture.started, UTC).astimezone()
    origin = Origin(
        source="production",
        recorded_at=started,
        id=id,
        input=told["input"],
        tags={name: str(value) for name, value in told["tags"].items()},
        exception=told["exception"],
        cut_short="; ".join(capture.gaps.copy()) or None,
        stand_ins=dict(stand_ins.kinds),
    )
    cassette = Cassette(list(interactions), origin=origin, output_tools=settings.output_tools)
    return names.write(started, mark), cassette
