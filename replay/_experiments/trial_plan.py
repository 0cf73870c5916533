"""What `replay trial` tells its pytest session, and what the session tells it back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from replay._captures import search
from replay._captures.stores import Store
from replay._cassette.cassette import Cassette
from replay._cassette.paths import CASSETTES_FOLDER
from replay._diff.endpoints import endpoint_name
from replay._errors import ReplayError
from replay._experiments.experiment import model_calls
from replay._interaction.messages import Interaction
from replay._promote import marker
from replay._promote.project import Project
from replay._settings import Settings

# The two files of a trial's temporary folder.
PLAN_FILE = "plan.json"
RESULT_FILE = "result.json"

_MOST_ROUTES = 500
# These end a turn from outside, as when the customer hangs up.
_INTERRUPTIONS = ("CancelledError", "GeneratorExit", "KeyboardInterrupt", "SystemExit")


@dataclass(frozen=True, slots=True)
class Plan:
    """A trial, as JSON values only, since it goes to each of xdist's workers."""

    store: str
    """The store's URL, or its absolute path."""
    shown_store: str
    """The store as the user's commands name it."""
    paths: list[str]
    agent: str
    control: bool
    marker: dict[str, Any]
    """The settings that the captures need beyond the project's."""
    model_calls: int
    """About how many it takes if every first request has changed."""


@dataclass(frozen=True, slots=True)
class Result:
    """The end of a trial's session."""

    document: dict[str, Any]
    """What `--json` prints."""
    faults: list[str]
    """What went wrong outside the runs, such as an agent that cannot be imported."""
    interrupted: bool


def exception_class(exception: str | None) -> str:
    """Return the class's own name, which stays the same if its module moves or is `__main__`."""
    return (exception or "").partition(":")[0].rpartition(".")[2]


def is_incomplete(capture: Cassette) -> bool:
    """Whether the agent would go further than the capture does, even if nothing had changed."""
    origin = capture.origin
    return bool(origin.cut_short) or exception_class(origin.exception) in _INTERRUPTIONS


def survey(
    store: Store, paths: Sequence[str], project: Project, settings: Settings
) -> tuple[dict[str, Any], int]:
    """Return the settings that the captures need, and the number of their model calls."""
    calls = 0
    routes: dict[str, Interaction] = {}
    output_tools: dict[str, None] = {}
    for _, capture in search.read_each(store, paths, search.load_capture):
        if isinstance(capture, ReplayError) or is_incomplete(capture):
            continue  # Its own case reports it.
        calls += model_calls(capture)
        output_tools |= dict.fromkeys(capture.output_tools)
        for interaction in capture.interactions:
            request = interaction.request
            route = f"{interaction.lane} {endpoint_name(request)}"
            if len(routes) < _MOST_ROUTES and route not in routes and not request.is_tool_call:
                routes[route] = replace(interaction, response=None)
    sample = Cassette(list(routes.values()), output_tools=tuple(output_tools))
    known = marker.cassettes_in(project.rootdir / CASSETTES_FOLDER)
    aliases = marker.match_backends(sample, known, settings).aliases
    return marker.marker_settings(sample, aliases, settings, None), calls
