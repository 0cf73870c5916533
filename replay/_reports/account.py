"""A cassette made fit to show: redacted, and down to what the agent did."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from replay._cassette.cassette import Cassette, redacted
from replay._cassette.provenance import Origin
from replay._interaction import Interaction
from replay._playback import background
from replay._playback.settings import Settings
from replay._playback.shapes import Shaper
from replay._redaction import Redactor
from replay._trace import wires
from replay._trace.reading import Entry, Step, WorldRequest, read, total_usage
from replay._trace.turns import Usage


@dataclass(frozen=True, slots=True, eq=False)
class Account:
    interactions: Sequence[Interaction]
    entries: Sequence[Entry]
    origin: Origin
    revision: int
    spares: int

    @property
    def steps(self) -> list[Step]:
        return [entry for entry in self.entries if isinstance(entry, Step)]

    @property
    def requests(self) -> list[WorldRequest]:
        return [entry for entry in self.entries if isinstance(entry, WorldRequest)]

    @property
    def usage(self) -> Usage:
        return total_usage(self.steps)

    @property
    def other_model_requests(self) -> int:
        """How many are no part of the trace: embeddings, counts of tokens, unknown formats."""
        return len(self.interactions) - len(self.entries)

    @property
    def unreadable(self) -> list[Interaction]:
        """What `model_urls` put in the model lane, in a format that no wire reads."""
        return [
            interaction
            for interaction in (self.interactions if self.other_model_requests else ())
            if interaction.lane == "model"
            and not (wires.is_model(request := interaction.request) or wires.wire_by_shape(request))
        ]


def redactor_for(settings: Settings) -> Redactor:
    return Redactor(settings.redact, settings.redact_text)


def in_lanes(interactions: Sequence[Interaction], settings: Settings) -> list[Interaction]:
    """A file may be older than `model_urls`, and vcrpy's know nothing of it."""
    if not settings.model_urls:
        return list(interactions)
    shaper = Shaper(settings)
    return [
        replace(i, lane="model") if i.lane == "world" and shaper.lane(i.request) == "model" else i
        for i in interactions
    ]


def account_of(
    cassette: Cassette,
    settings: Settings,
    redactor: Redactor | None = None,
    output_tools: Collection[str] = (),
) -> Account:
    cassette = redacted(cassette, redactor or redactor_for(settings))
    used = [
        interaction
        for interaction in in_lanes(cassette.interactions, settings)
        if not interaction.spare
        and (interaction.lane == "model" or not background.kind_of(interaction.request))
    ]
    return Account(
        interactions=used,
        entries=read(used, {*cassette.output_tools, *settings.output_tools, *output_tools}),
        origin=cassette.origin,
        revision=cassette.revision,
        spares=sum(interaction.spare for interaction in cassette.interactions),
    )
