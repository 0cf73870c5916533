"""The settings that a capture needs in order to replay, beyond those of the project."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replay._cassette import files
from replay._cassette.cassette import Cassette
from replay._errors import ReplayError
from replay._interaction import Request, urls
from replay._playback import background
from replay._playback.reads import CALL
from replay._playback.settings import Settings
from replay._playback.shapes import Shaper

_MOST_CASSETTES = 300
_VARYING_SEGMENT = re.compile(r"(?<=/)(?!v\d+(?:/|$))[^/]*\d[^/]*")


@dataclass(frozen=True, slots=True)
class Backends:
    # Production's host, and the one that answers the same requests in the project's cassettes.
    aliases: dict[str, str]
    # Hosts of which the project shows no knowledge.
    unknown: list[str]


def backends(capture: Cassette, known: Iterable[Cassette], settings: Settings) -> Backends:
    hosts = urls.Hosts(settings.hosts)
    named = {
        hosts.origin(urls.split(f"any://{alias.split('://')[-1]}")) for alias in settings.hosts
    }
    theirs = _routes([capture], hosts)
    ours = _routes(known, hosts) if theirs.keys() - named else {}
    aliases: dict[str, str] = {}
    unknown = []
    for origin, (host, routes) in theirs.items():
        if origin in named or origin in ours:
            continue
        # A host that production uses as well is another service, however alike their paths are.
        alike = [h for o, (h, served) in ours.items() if o not in theirs and routes & served]
        if len(alike) == 1 and alike[0] not in aliases.values():
            aliases[host] = alike[0]
        elif origin != "localhost":
            unknown.append(host)
    return Backends(aliases, unknown)


def cassettes_in(folder: Path) -> Iterator[Cassette]:
    """Those recorded by tests, which show the hosts that tests use."""
    for path in files.find_cassettes([folder])[:_MOST_CASSETTES] if folder.is_dir() else ():
        try:
            cassette = files.load(path)
        except ReplayError:
            continue  # Reporting it is the job of `replay check`.
        if cassette.origin.source != "production":
            yield cassette


def arguments(capture: Cassette, aliases: dict[str, str], settings: Settings) -> dict[str, Any]:
    """Each with what the project sets, since a marker's setting takes the place of that."""
    shaper = Shaper(settings)
    unrecognised = (
        urls.split(urls.as_pattern(each.request.url)).path
        for each in capture.interactions
        if each.lane == "model"
        and shaper.lane(each.request) != "model"
        and not background.kind_of(each.request)
    )
    found: dict[str, Any] = {"bug": capture.origin.bug} if capture.origin.bug else {}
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
    """By origin, its host and what was asked of it, without the ids in the paths."""
    found: dict[str, tuple[str, set[tuple[str, str]]]] = {}
    for cassette in cassettes:
        for request in (i.request for i in cassette.interactions if i.lane == "world"):
            if _is_for_backend(request):
                url = urls.split(request.url)
                host = f"[{url.host}]" if ":" in url.host else url.host
                _, routes = found.setdefault(hosts.origin(url), (host, set()))
                routes.add((request.method, _VARYING_SEGMENT.sub("*", url.path)))
    return found


def _is_for_backend(request: Request) -> bool:
    return request.method != CALL and not background.kind_of(request)
