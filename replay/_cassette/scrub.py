"""Replacing chosen values in cassettes that are already written."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from replay._cassette import files, formats
from replay._cassette.cassette import Cassette
from replay._errors import ReplayError
from replay._redaction.replacements import Replacement, ReplacementRules
from replay._redaction.rewriter import Rewriter

_SUMMARY_FIELDS = ("bug", "id", "input", "exception", "cut_short")


@dataclass(frozen=True, slots=True)
class Scrubbed:
    """Cassettes after their replacements, and which of the replacements found their value."""

    cassettes: list[Cassette]
    found: frozenset[Replacement]


@dataclass(frozen=True, slots=True)
class ScrubbedFile:
    """What scrubbing makes of one file."""

    path: Path
    # The new content, or None if the file holds none of the values.
    data: bytes | None
    found: frozenset[Replacement]
    # The values that still stand in a binary body, which cannot be rewritten.
    left: list[str]


def scrub(cassettes: Sequence[Cassette], replacements: Sequence[Replacement]) -> Scrubbed:
    """Make the replacements in the traffic and the origins of one conversation's cassettes."""
    if not replacements:
        return Scrubbed(list(cassettes), frozenset())
    rules = ReplacementRules(replacements)
    rewriter = Rewriter(rules)
    rewritten = [_rewrite(cassette, rewriter) for cassette in cassettes]
    # As stand-ins, the replacements match a test that still sends the real values.
    kinds = rules.kinds
    scrubbed = []
    for cassette in rewritten:
        origin = replace(cassette.origin, stand_ins={**cassette.origin.stand_ins, **kinds})
        scrubbed.append(replace(cassette, origin=origin))
    return Scrubbed(scrubbed, frozenset(rules.found))


def scrub_files(paths: Sequence[Path], replacements: Sequence[Replacement]) -> list[ScrubbedFile]:
    """Work out the new content of each cassette at or under `paths`, and write nothing."""
    results = []
    for path in files.find_cassettes(paths):
        data = files.read_file(path)
        cassette = files.load_if_cassette(data, str(path), named=path in paths)
        if cassette is None:
            continue
        scrubbed = scrub([cassette], replacements)
        [clean] = scrubbed.cassettes
        new_data = None
        if scrubbed.found:
            if formats.is_vcr_file(data, str(path)):
                raise ReplayError(
                    f"{path} is in vcrpy's format or another recorder's, so nothing was written. "
                    "Convert it with `replay convert`, and scrub the result."
                )
            # `VcrPersister` keeps our JSON under any name.
            new_data = files.dumps(clean, ".json" if formats.is_own_json(data) else path)
        left = list(_left_in_binary(clean, replacements))
        results.append(ScrubbedFile(path, new_data, scrubbed.found, left))
    return results


def _rewrite(cassette: Cassette, rewriter: Rewriter) -> Cassette:
    origin = cassette.origin
    values = rewriter.value([getattr(origin, name) for name in _SUMMARY_FIELDS])
    origin = replace(
        origin,
        **dict(zip(_SUMMARY_FIELDS, values, strict=True)),
        tags=rewriter.value(dict(origin.tags)),
        stand_ins=rewriter.value(dict(origin.stand_ins)),
    )
    interactions = rewriter.interactions(cassette.interactions)
    return replace(cassette, interactions=interactions, origin=origin)


def _left_in_binary(cassette: Cassette, replacements: Sequence[Replacement]) -> Iterator[str]:
    bodies = [each.response.body for each in cassette.interactions if each.response]
    requests = (each.request.content for each in cassette.interactions)
    bodies += [content for content in requests if isinstance(content, bytes)]
    binary = [body for body in bodies if b"\0" in body]
    for real, _ in replacements:
        if any(real.encode(errors="replace") in body for body in binary):
            yield real
