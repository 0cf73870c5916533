"""The settings that a promoted test's marker needs, beyond the project's, in order to replay.

The main one is `hosts`. Production calls its own backends, and the project's tests call others.
A production host is paired with a test host when both were sent the same kind of request.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replay._cassette import files
from replay._cassette.cassette import Cassette
from replay._diff.endpoints import without_ids
from replay._errors import ReplayError
from replay._interaction import urls
from replay._interaction.messages import Request
from replay._matching import classify
from replay._matching.normalize import Normalizer
from replay._settings import Settings

_MOST_CASSETTES = 300


@dataclass(frozen=True, slots=True)
class Backends:
    """The hosts that production called, sorted by what the project knows of them."""

    # Production's host, and the one that answers the same requests in the project's cassettes.
    aliases: dict[str, str]
    # Hosts of which the project shows no knowledge.
    unknown: list[str]


def match_backends(capture: Cassette, known: Iterable[Cassette], settings: Settings) -> Backends:
    """Pair the capture's hosts with those of the project's `known` cassettes."""
    hosts = urls.Hosts(settings.hosts)
    named = {
        hosts.origin(urls.split(f"any://{alias.split('://')[-1]}")) for alias in settings.hosts
    }
    production = _routes([capture], hosts)
    if named.issuperset(production):
        return Backends({}, [])
    tested = _routes(known, hosts)
    aliases: dict[str, str] = {}
    unknown = []
    for origin, (host, routes) in production.items():
        if origin in named or origin in tested:
            continue
        # A host that production uses as well is another service, however alike their paths are.
        alike = [
            test_host
            for test_origin, (test_host, served) in tested.items()
            if test_origin not in production and routes & served
        ]
        if len(alike) == 1 and alike[0] not in aliases.values():
            aliases[host] = alike[0]
        elif origin != "localhost":
            unknown.append(host)
    return Backends(aliases, unknown)


def cassettes_in(folder: Path) -> Iterator[Cassette]:
    """Yield the cassettes that tests recorded, which show the hosts that tests use."""
    if not folder.is_dir():
        return
    for path in files.find_cassettes([folder])[:_MOST_CASSETTES]:
        try:
            cassette = files.load(path)
        except ReplayError:
            continue  # Reporting it is the job of `replay check`.
        if cassette.origin.source != "production":
            yield cassette


def marker_settings(
    capture: Cassette, aliases: dict[str, str], settings: Settings, turn: int | None
) -> dict[str, Any]:
    """Return the marker's arguments. Each repeats the project's value, which it replaces."""
    normalizer = Normalizer(settings)
    unrecognised = (
        urls.split(urls.as_pattern(interaction.request.url)).path
        for interaction in capture.interactions
        if interaction.lane == "model"
        and normalizer.lane(interaction.request) != "model"
        and not classify.background_kind(interaction.request)
    )
    found: dict[str, Any] = {}
    if capture.origin.bug:
        found["bug"] = capture.origin.bug
    if turn is not None:
        found["from_turn"] = turn
    if aliases:
        found["hosts"] = {**settings.hosts, **aliases}
    for name, needed in (("output_tools", capture.output_tools), ("model_urls", unrecognised)):
        present = getattr(settings, name)
        if more := [item for item in dict.fromkeys(needed) if item not in present]:
            found[name] = [*present, *more]
    return found


def _routes(
    cassettes: Iterable[Cassette], hosts: urls.Hosts
) -> dict[str, tuple[str, set[tuple[str, str]]]]:
    """Map each origin to its host and to its methods and paths, with ids in paths masked."""
    found: dict[str, tuple[str, set[tuple[str, str]]]] = {}
    for cassette in cassettes:
        for request in (i.request for i in cassette.interactions if i.lane == "world"):
            if _is_for_backend(request):
                url = urls.split(request.url)
                host = f"[{url.host}]" if ":" in url.host else url.host
                _, routes = found.setdefault(hosts.origin(url), (host, set()))
                routes.add((request.method, without_ids(url.path)))
    return found


def _is_for_backend(request: Request) -> bool:
    return not request.is_function_call and not classify.background_kind(request)
