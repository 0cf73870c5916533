"""What may become of a request."""

from dataclasses import dataclass
from typing import Literal

from replay._interaction import Interaction, Lane, Request, Response
from replay._playback.shapes import Shape
from replay._playback.stubs import Stub


@dataclass(slots=True)
class Replay:
    """`interaction` has this run's request and the recorded outcome."""

    interaction: Interaction


@dataclass(slots=True)
class UseStub:
    request: Request
    stub: Stub
    parts: dict[str, str]
    # What the stub answers in place of, which stays in the cassette.
    shadowed: list[Interaction]


@dataclass(slots=True)
class GoLive:
    request: Request
    lane: Lane


@dataclass(slots=True)
class Aside:
    """Background traffic that is not stored: answered with `response`, or else let through."""

    response: Response | None


@dataclass(slots=True)
class Download:
    """A one-time download, which the run keeps apart from its cassette."""

    may_go_live: bool


@dataclass(slots=True)
class Miss:
    live: Shape
    # "unanswered" is no cassette, used up or changed, which the shelf can tell apart. The others
    # are requests that a live model must not be sent.
    cause: Literal["unanswered", "replayed state", "hosted MCP"] = "unanswered"


Decision = Replay | UseStub | GoLive | Aside | Download | Miss
