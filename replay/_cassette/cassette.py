"""The stored interactions of one case."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

from replay._interaction.messages import Interaction, without_noise
from replay._matching.normalize import Normalizer
from replay._providers import registry
from replay._providers.base import Usage
from replay._redaction.secrets import Redactor, redactor_for
from replay._settings import Settings
from replay._trace.steps import Entry, Step, WorldRequest, total_usage
from replay._trace.trace import Trace, entries_of, is_in_trace

# Where a cassette came from.


@dataclass(frozen=True, slots=True)
class Origin:
    source: Literal["test", "production", "vcrpy"] = "test"
    # The time that the agent saw, with its offset. `clock=True` goes back to it.
    recorded_at: datetime | None = None
    # When the model last answered live, if that was later.
    checked_at: datetime | None = None
    bug: str | None = None

    # The rest is a capture's.
    id: str | None = None
    input: Any = None
    tags: Mapping[str, str] = field(default_factory=dict)
    exception: str | None = None
    cut_short: str | None = None  # Why some of the traffic is missing.
    # Each stand-in for personal data, with its kind.
    stand_ins: Mapping[str, str] = field(default_factory=dict)

    @property
    def date(self) -> datetime | None:
        """What the cassette's age counts from."""
        return self.checked_at or self.recorded_at


_TOLD = ("bug", "id", "input", "exception", "cut_short")


@dataclass(frozen=True)
class Cassette:
    """What `replay.load` returns."""

    interactions: list[Interaction] = field(default_factory=list, repr=False)
    revision: int = 1
    origin: Origin = field(default_factory=Origin)
    # Stored so that the file's summary, `show` and `diff` read the trace as the test does.
    output_tools: tuple[str, ...] = ()

    __module__ = "replay"

    @cached_property
    def trace(self) -> Trace:
        """What the agent did when it was recorded."""
        return Trace(self.interactions, output_tools=self.output_tools, hide=Redactor().text)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write in the encoding that the suffix names, with credentials removed."""
        from replay._cassette import files

        files.check_suffix(path)
        files.write(redact_cassette(self, Redactor()), path)


def build_cassette(
    interactions: Sequence[Interaction],
    settings: Settings,
    redactor: Redactor,
    origin: Origin | None = None,
    revision: int = 1,
) -> Cassette:
    """Turn traffic into a cassette that is fit to store, without noise and without secrets."""
    redactor.learn(interactions)  # A header that is about to be dropped may name a secret.
    quiet = [without_noise(interaction, settings.match_headers) for interaction in interactions]
    return Cassette(
        redactor.interactions(quiet), revision, origin or Origin(), settings.output_tools
    )


def redact_cassette(cassette: Cassette, redactor: Redactor) -> Cassette:
    origin = cassette.origin
    told = {name: getattr(origin, name) for name in _TOLD} | {"tags": dict(origin.tags)}
    redactor.value(told)  # A secret named here may stand unnamed in the traffic, and the reverse.
    interactions = redactor.interactions(cassette.interactions)
    return replace(
        cassette, interactions=interactions, origin=replace(origin, **redactor.value(told))
    )


# A cassette made fit to show: redacted, and down to what the agent did.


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
            and not (
                registry.is_model(request := interaction.request)
                or registry.provider_by_shape(request)
            )
        ]


def in_lanes(interactions: Sequence[Interaction], settings: Settings) -> list[Interaction]:
    """A file may be older than `model_urls`, and vcrpy's know nothing of it."""
    if not settings.model_urls:
        return list(interactions)
    normalizer = Normalizer(settings)
    return [
        replace(i, lane="model")
        if i.lane == "world" and normalizer.lane(i.request) == "model"
        else i
        for i in interactions
    ]


def with_settings(
    cassette: Cassette, settings: Settings, output_tools: Collection[str] = ()
) -> Cassette:
    """Return the cassette with the lanes and the output tools that these settings add."""
    tools = dict.fromkeys([*cassette.output_tools, *settings.output_tools, *output_tools])
    interactions = in_lanes(cassette.interactions, settings)
    return replace(cassette, interactions=interactions, output_tools=tuple(tools))


def account_of(
    cassette: Cassette,
    settings: Settings,
    redactor: Redactor | None = None,
    output_tools: Collection[str] = (),
) -> Account:
    cassette = redact_cassette(cassette, redactor or redactor_for(settings))
    cassette = with_settings(cassette, settings, output_tools)
    return Account(
        interactions=list(filter(is_in_trace, cassette.interactions)),
        entries=entries_of(cassette.trace),
        origin=cassette.origin,
        revision=cassette.revision,
        spares=sum(interaction.spare for interaction in cassette.interactions),
    )
