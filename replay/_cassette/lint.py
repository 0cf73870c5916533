"""Signs that a recording went wrong."""

import gzip
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from typing import Any

from replay._cassette import encodings, files
from replay._cassette.cassette import Cassette, redact_cassette
from replay._cassette.validation import MAX_FILE_BYTES
from replay._interaction.messages import Interaction, Request, Response
from replay._providers import registry
from replay._redaction.key_patterns import find_known_keys
from replay._redaction.secrets import Redactor, find_credentials


def _error_statuses(interactions: Iterable[Interaction]) -> list[int]:
    """The statuses that tell of a bad key, a rate limit or an outage, and not of the request."""
    statuses = {i.response.status for i in interactions if i.lane == "model" and i.response}
    return sorted(status for status in statuses if status in (401, 403, 429) or status >= 500)


# Where a cassette's file holds a credential, in its traffic or in what loading passes over.


_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)


def find_leaks(data: bytes, name: str, cassette: Cassette | None, redactor: Redactor) -> list[str]:
    """Places only, never the credential. `cassette` is `None` if the file does not load."""
    places = []
    if cassette is not None:
        places += find_credentials(cassette.interactions, redactor)
        if redact_cassette(replace(cassette, interactions=[]), redactor).origin != cassette.origin:
            places.append("origin")
        places += _beside_traffic(data, name, redactor)
    return list(dict.fromkeys(places or _by_shape(data, name)))


def _beside_traffic(data: bytes, name: str, redactor: Redactor) -> Iterator[str]:
    from replay._cassette import vcr_yaml
    from replay._cassette.vcr import is_vcr

    suffix = files.check_suffix(name)
    if suffix == ".msgpack":
        document = encodings.load_msgpack(data)
    elif suffix == ".json":
        document = encodings.load_json(data)
    else:
        document = vcr_yaml.loads(data)
        text = _as_text(data, name)
        for comment in _COMMENT.finditer(text):
            if redactor.text(comment[0]) != comment[0]:
                yield _line(text, comment.start())
    if suffix not in (".json", ".msgpack") or is_vcr(document):
        yield from _in_vcr_headers(document, redactor)
    elif redactor.value(summary := document.get("summary")) != summary:
        yield "summary"


def _in_vcr_headers(document: Any, redactor: Redactor) -> list[str]:
    """Loading drops the headers that are noise, but they are in the file."""
    from replay._cassette import vcr

    heads = [
        Interaction(
            Request(request.method, "", vcr.marked_headers(request.headers)),
            Response(response.status, vcr.marked_headers(response.headers)),
        )
        for request, response, _ in vcr.read_interactions(document)
    ]
    return find_credentials(heads, redactor)


def _by_shape(data: bytes, name: str) -> Iterator[str]:
    text = _as_text(data, name)
    for start, _ in find_known_keys(text):
        yield f"byte {start:,}" if name.lower().endswith(".msgpack") else _line(text, start)


def _as_text(data: bytes, name: str) -> str:
    if name.lower().endswith(".gz"):
        with suppress(OSError, EOFError, zlib.error), gzip.open(BytesIO(data)) as file:
            data = file.read(MAX_FILE_BYTES)
    return data.decode("latin-1")


def _line(text: str, at: int) -> str:
    number = text.count("\n", 0, at) + 1
    return f"line {number:,}"


# Errors from a model that a cassette is unlikely to hold on purpose.


def model_errors(interactions: Sequence[Interaction]) -> list[str]:
    """In our words, since a provider's may quote a key."""
    found = list(map(str, _error_statuses(interactions)))
    for interaction in (each for each in interactions if each.lane == "model"):
        response, wire = interaction.response, registry.provider_of(interaction.request)
        if interaction.error:
            found.append(f"connection: {interaction.error.kind}")
        elif wire and response and response.status == 200 and wire.read_reply(response).error:
            found.append("inside a 200")
    return list(dict.fromkeys(found))
