"""A cassette in memory: its origin, and how it is built from traffic and redacted."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, get_args

from replay._interaction.messages import Interaction, without_noise

if TYPE_CHECKING:  # A plain replay reads no trace and redacts nothing, so it imports neither.
    from replay._redaction.secrets import Redactor
    from replay._settings import Settings
    from replay._trace.trace import Trace

# The traffic of child processes, MCP over stdio included, and of the Python clients in
# "more_clients", such as bare `http.client`. Format 1 and vcrpy's files hold none of these.
LiveKind = Literal["children", "more_clients", "websockets"]
ALL_LIVE_KINDS: tuple[LiveKind, ...] = get_args(LiveKind)

# The fields of an origin that hold users' text, and so may hold a secret.
_FREE_TEXT_FIELDS = ("bug", "id", "input", "exception", "cut_short")


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a cassette came from. `id` to `stand_ins` are set only for a capture.

    Attributes:
        source: What wrote the cassette.
        recorded_at: The time that the agent saw, with its offset. `clock=True` goes back to it.
        checked_at: When the model last answered live, if that was later.
        bug: The bug that the cassette reproduces.
        id: The application's own id for the run.
        input: What the agent was asked.
        tags: The application's labels for the run.
        exception: The exception that ended the run.
        cut_short: Why some of the traffic is missing.
        stand_ins: Each stand-in for personal data, with its kind.
        left_live: The kinds of traffic that the recorder did not record. They stay live until
            everything is recorded again.
        imported: For a capture from `replay import`, its source and what that kept, in words.
    """

    source: Literal["test", "command", "production", "vcrpy", "har"] = "test"
    recorded_at: datetime | None = None
    checked_at: datetime | None = None
    bug: str | None = None
    id: str | None = None
    input: Any = None
    tags: Mapping[str, str] = field(default_factory=dict)
    exception: str | None = None
    cut_short: str | None = None
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    left_live: tuple[LiveKind, ...] = ()
    imported: str | None = None

    @property
    def is_from_format_1(self) -> bool:
        """Whether the recording began in format 1, whose stand-ins bind more loosely."""
        return set(self.left_live) == set(ALL_LIVE_KINDS)

    @property
    def date(self) -> datetime | None:
        """The time that the cassette's age counts from."""
        return self.checked_at or self.recorded_at


@dataclass(frozen=True)
class Cassette:
    """The stored interactions of one case, as `replay.load` returns them.

    Attributes:
        interactions: Each request with its response, in the order of the requests. An
            interaction has `lane`, `spare`, `request` and `response`.
        revision: The number of this recording, which starts at 1 and rises when it is replaced.
        origin: Where and when the cassette was recorded.
        output_tools: That setting as it was when recording, so that the trace reads the same
            without the test.
    """

    interactions: list[Interaction] = field(default_factory=list, repr=False)
    revision: int = 1
    origin: Origin = field(default_factory=Origin)
    output_tools: tuple[str, ...] = ()

    __module__ = "replay"

    @cached_property
    def trace(self) -> "Trace":
        """What the agent did when it was recorded."""
        from replay._redaction.secrets import Redactor
        from replay._trace.trace import Trace

        return Trace(self.interactions, output_tools=self.output_tools, redact=Redactor().text)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the cassette to a file, with credentials removed.

        Args:
            path: The file to write. Its suffix chooses the encoding.
        """
        from replay._cassette import files  # That module imports this one.
        from replay._redaction.secrets import Redactor

        files.check_suffix(path)
        files.write(redact_cassette(self, Redactor()), path)


def build_cassette(
    interactions: Sequence[Interaction],
    settings: "Settings",
    redactor: "Redactor",
    origin: Origin | None = None,
    revision: int = 1,
    *,
    known: Mapping[str, str] | None = None,
    taken: Iterable[str] = (),
) -> Cassette:
    """Turn traffic into a cassette that is fit to store, without noise and without secrets.

    `known` and `taken` are as for `Redactor.with_variables`.
    """
    redactor.learn(interactions)  # A header that is about to be dropped may name a secret.
    quiet = [without_noise(interaction, settings.match_headers) for interaction in interactions]
    empty = Cassette([], revision, origin or Origin(), settings.output_tools)
    redact_cassette(empty, redactor)  # The origin may name one too.
    stored = redactor.with_variables(quiet, known, taken)
    return replace(redact_cassette(empty, redactor), interactions=stored)


def redact_cassette(cassette: Cassette, redactor: "Redactor") -> Cassette:
    """Return the cassette with the secrets removed from its traffic and its origin."""
    metadata = {name: getattr(cassette.origin, name) for name in _FREE_TEXT_FIELDS}
    metadata["tags"] = dict(cassette.origin.tags)
    # A secret that the metadata names may stand unnamed in the traffic, and the reverse. So the
    # redactor sees the metadata both before and after the traffic.
    redactor.value(list(metadata.values()))
    interactions = redactor.interactions(cassette.interactions)
    # The values go alone, since a pattern in `redact_text` may match a field's name.
    values = redactor.value(list(metadata.values()))
    origin = replace(cassette.origin, **dict(zip(metadata, values, strict=True)))
    return replace(cassette, interactions=interactions, origin=origin)


def in_lanes(interactions: Sequence[Interaction], settings: "Settings") -> list[Interaction]:
    """Move the interactions that `model_urls` names into the model lane.

    A file may be older than that setting, and vcrpy's files know nothing of it.
    """
    if not settings.model_urls:
        return list(interactions)
    from replay._matching.normalize import Normalizer

    normalizer = Normalizer(settings)

    def in_lane(interaction: Interaction) -> Interaction:
        if interaction.lane == "world" and normalizer.lane(interaction.request) == "model":
            return replace(interaction, lane="model")
        return interaction

    return list(map(in_lane, interactions))


def with_settings(
    cassette: Cassette, settings: "Settings", output_tools: Collection[str] = ()
) -> Cassette:
    """Return the cassette with the lanes and the output tools that these settings add."""
    tools = dict.fromkeys([*cassette.output_tools, *settings.output_tools, *output_tools])
    interactions = in_lanes(cassette.interactions, settings)
    return replace(cassette, interactions=interactions, output_tools=tuple(tools))
