"""A conversation's captures as one cassette."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from replay._captures import search
from replay._cassette import files
from replay._cassette.cassette import Cassette, redact_cassette
from replay._cassette.lint import _error_statuses
from replay._errors import ReplayError, did_you_mean
from replay._interaction import urls
from replay._interaction.json_body import to_text
from replay._interaction.messages import CALL, Request
from replay._matching import classify
from replay._matching.normalize import Normalizer
from replay._playback import takes
from replay._promote.codegen import Draft
from replay._redaction.scanner import MARKER
from replay._redaction.secrets import Redactor
from replay._settings import Settings
from replay._text import plural, shorten
from replay._trace.steps import Step


def cleaned(parts: Sequence[Cassette], redactor: Redactor) -> list[Cassette]:
    """The project may know of secrets that production did not, and one turn of another's."""
    for part in parts:
        redactor.value({"input": part.origin.input, "tags": dict(part.origin.tags)})
        redactor.learn(part.interactions)
    return [redact_cassette(part, redactor) for part in parts]


def joined(parts: Sequence[Cassette], bug: str | None) -> Cassette:
    first, origins = parts[0], [part.origin for part in parts]
    origin = replace(first.origin, bug=bug or first.origin.bug)
    if len(parts) == 1:
        return replace(first, origin=origin)
    traffic = [interaction for part in parts for interaction in part.interactions]
    gaps = dict.fromkeys(each.cut_short for each in origins if each.cut_short)
    return Cassette(
        # Assembled afresh, since a later turn reads a world that the earlier ones have written to.
        takes.assemble([i for i in traffic if not i.spare], [i for i in traffic if i.spare]),
        origin=replace(
            origin,
            input=[each.input for each in origins],
            tags={name: value for each in origins for name, value in each.tags.items()},
            exception=next((each.exception for each in origins if each.exception), None),
            cut_short="; ".join(gaps) or None,
            stand_ins={text: kind for each in origins for text, kind in each.stand_ins.items()},
        ),
        output_tools=tuple(dict.fromkeys(tool for part in parts for tool in part.output_tools)),
    )


# The settings that a capture needs in order to replay, beyond those of the project.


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


def marker_settings(
    capture: Cassette, aliases: dict[str, str], settings: Settings
) -> dict[str, Any]:
    """Each with what the project sets, since a marker's setting takes the place of that."""
    normalizer = Normalizer(settings)
    unrecognised = (
        urls.split(urls.as_pattern(each.request.url)).path
        for each in capture.interactions
        if each.lane == "model"
        and normalizer.lane(each.request) != "model"
        and not classify.background_kind(each.request)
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
    return request.method != CALL and not classify.background_kind(request)


# What the user should hear about a promoted capture.


_KINDS = {
    "email": "e-mail addresses",
    "phone": "phone numbers",
    "card": "card numbers",
    "iban": "IBANs",
    "custom": "your own patterns",
}
_MOST_LISTED = 5


def redactions(cassette: Cassette) -> list[str]:
    by_kind: dict[str, list[str]] = {}
    for stand_in, kind in cassette.origin.stand_ins.items():
        by_kind.setdefault(_KINDS.get(kind, kind), []).append(stand_in)
    lines = [f"  {kind}, now {_some(values)}" for kind, values in sorted(by_kind.items())]
    if places := list(dict.fromkeys(_marked(cassette))):
        lines.append(f"  credentials, in {_some(places)}")
    return [
        "Redacted:" if lines else "Nothing was redacted.",
        *lines,
        "Names and street addresses are not detected. Read both files before you commit them.",
    ]


def _some(items: Sequence[str]) -> str:
    more = f" and {len(items) - _MOST_LISTED:,} more" if items[_MOST_LISTED:] else ""
    return ", ".join(shorten(item, 60) for item in items[:_MOST_LISTED]) + more


def _marked(cassette: Cassette) -> Iterator[str]:
    origin = cassette.origin
    told = {"input": origin.input, "tags": dict(origin.tags), "exception": origin.exception}
    yield from (f"the {name}" for name, value in told.items() if MARKER in to_text(value))
    for each in cassette.interactions:
        if MARKER in each.request.url:
            yield f"a {each.lane} request's URL"
        for side, message in (("request", each.request), ("response", each.response)):
            if message:
                yield from (f"the header {name}" for name, v in message.headers if MARKER in v)
                if MARKER.encode() in message.body:
                    yield f"a {each.lane} {side}'s body"


def on_agent(draft: Draft, own: int) -> Iterator[str]:
    agent = draft.agent
    if agent and agent.parameters is None:
        yield (
            f"The definition of {agent.module}:{agent.function} was not found, so the test calls "
            "it as a plain function. If it is async, wrap the call in asyncio.run(...)."
        )
    if draft.turns[0].history:
        left_out = (
            f" Its first {plural(own, 'message')} seemed the prompt's own, and were left out."
        )
        yield (
            f"HISTORY is from the request to the model.{left_out if own else ''} "
            "Delete from it anything that the agent adds by itself."
        )
    if id := draft.turns[0].continues:
        yield f"The provider kept the earlier history. Have the agent continue from {shorten(id)}."
    if any(origin.input is None for origin in draft.origins):
        yield "A capture has no input=, so the test uses the user's last message, if there is one."


def on_backends(backends: Backends) -> Iterator[str]:
    for theirs, ours in backends.aliases.items():
        yield f"The test counts {theirs} as {ours}, which your other cassettes ask the same of."
    if backends.unknown:
        yield (
            f"Production called {_some(backends.unknown)}. If tests use another host, set "
            f'hosts = {{ "{backends.unknown[0]}" = "THAT HOST" }} under [tool.replay].'
        )


def on_outcome(draft: Draft, cassette: Cassette, steps: Sequence[Step]) -> Iterator[str]:
    origin = cassette.origin
    if origin.exception:
        yield f"In production it raised {shorten(origin.exception)}"
    if origin.cut_short:
        yield (
            f"It was cut short: {shorten(origin.cut_short, 300)}. The replay will miss where "
            "traffic is lacking; --replay-record=model records it afresh on the same world."
        )
    if statuses := _error_statuses(cassette.interactions):
        yield f"It holds an error from the model ({', '.join(map(str, statuses))})."
    elif not steps:
        yield "It holds no answer from a model, so there is no trace to assert on yet."
    called, offered = [call.name for call in search.calls_of(steps)], search.offered_in(steps)
    for tool in draft.expected:
        if tool in called:
            advice = "Assert on its arguments or its result too"
            if draft.turns[1:]:
                advice = (
                    f"If one more turn should have called it, add times={called.count(tool) + 1}"
                )
            yield f"{tool} was called in production, so that assertion passes as it is. {advice}."
        elif steps and tool not in offered:
            yield f"{tool} was never offered to the model.{did_you_mean(tool, offered)}"
