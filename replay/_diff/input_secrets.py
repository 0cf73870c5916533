"""The secrets in a capture's input, which the capture and a later run of it spell differently.

A capture's traffic numbers each secret, but its input holds the bare marker. A promoted test or a
trial gives the agent that input, so its traffic has the bare marker too, and lower numbers for all
other secrets. Before two such runs are compared, both are spelled the later one's way. The other
secrets keep a number each, so an agent that sends another of them still shows.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from replay._cassette.cassette import Cassette
from replay._redaction.placeholders import (
    ANY_MARKER,
    SECRET,
    Substitution,
    spelled,
    split_spelling,
)
from replay._redaction.rewriter import Rewriter
from replay._redaction.scanner import MARKER
from replay._trace.words import values_in


def spell_secrets_alike(old: Cassette, new: Cassette) -> tuple[Cassette, Cassette]:
    """Return both cassettes with the bare marker for each secret of their input."""
    inputs = {text for text in values_in([old.origin.input, new.origin.input]) if MARKER in text}
    if not inputs:
        return old, new
    patterns = [re.compile(_pattern(text)) for text in inputs]
    return _respell(old, patterns), _respell(new, patterns)


def _pattern(text: str) -> str:
    """Return a regex for a text of the input, with a group for each secret in it."""
    return f"({ANY_MARKER.source})".join(map(re.escape, ANY_MARKER.compiled.split(text.strip())))


def _respell(cassette: Cassette, inputs: Sequence[re.Pattern[str]]) -> Cassette:
    given = set(_given_secrets(cassette, inputs))
    numbers: dict[str, int] = {}

    def rename(placeholder: str) -> str | None:
        if not SECRET.compiled.fullmatch(placeholder):
            return None
        secret, spelling = split_spelling(placeholder)
        if secret in given:
            return MARKER
        number = numbers.setdefault(secret, len(numbers) + 1)
        return spelled(f"{MARKER}{number}__", spelling)

    rewriter = Rewriter(Substitution(for_placeholder=rename))
    return replace(cassette, interactions=rewriter.interactions(cassette.interactions))


def _given_secrets(cassette: Cassette, inputs: Sequence[re.Pattern[str]]) -> Iterator[str]:
    """Yield the secrets that stand where a request repeats the input, and that no reply issued."""
    issued: set[str] = set()
    for interaction in cassette.interactions:
        request = interaction.request
        texts = [request.url, *values_in(request.fields or request.text)]
        repeats = (found for text in texts for input in inputs for found in input.finditer(text))
        secrets = {split_spelling(each)[0] for found in repeats for each in found.groups()}
        yield from secrets - issued
        if interaction.response:
            in_reply = SECRET.compiled.findall(interaction.response.text)
            issued.update(split_spelling(each)[0] for each in in_reply)
