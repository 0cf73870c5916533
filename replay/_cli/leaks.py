"""Where a cassette's file holds a credential, in its traffic or in what loading passes over."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from typing import Any

from replay._cassette import files, json_text
from replay._cassette.cassette import Cassette, redacted
from replay._cassette.limits import MAX_FILE_BYTES
from replay._interaction import Interaction, Request, Response
from replay._redaction import Redactor, find_credentials, shapes

_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)


def find(data: bytes, name: str, cassette: Cassette | None, redactor: Redactor) -> list[str]:
    """Places only, never the credential. `cassette` is `None` if the file does not load."""
    places = []
    if cassette is not None:
        places += find_credentials(cassette.interactions, redactor)
        if redacted(replace(cassette, interactions=[]), redactor).origin != cassette.origin:
            places.append("origin")
        places += _beside_traffic(data, name, redactor)
    return list(dict.fromkeys(places or _by_shape(data, name)))


def _beside_traffic(data: bytes, name: str, redactor: Redactor) -> Iterator[str]:
    from replay._cassette.vcr import is_vcr, plain_yaml

    suffix = files.check_suffix(name)
    if suffix == ".msgpack":
        from replay._cassette import packed

        document = packed.loads(data)
    elif suffix == ".json":
        document = json_text.loads(data)
    else:
        document = plain_yaml.loads(data)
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
    from replay._cassette.vcr import dialects, dummies

    heads = [
        Interaction(
            Request(request.method, "", dummies.marked_headers(request.headers)),
            Response(response.status, dummies.marked_headers(response.headers)),
        )
        for request, response, _ in dialects.read(document)
    ]
    return find_credentials(heads, redactor)


def _by_shape(data: bytes, name: str) -> Iterator[str]:
    text = _as_text(data, name)
    for start, _ in shapes.find(text):
        yield f"byte {start:,}" if name.lower().endswith(".msgpack") else _line(text, start)


def _as_text(data: bytes, name: str) -> str:
    if name.lower().endswith(".gz"):
        with suppress(OSError, EOFError, zlib.error), gzip.open(BytesIO(data)) as file:
            data = file.read(MAX_FILE_BYTES)
    return data.decode("latin-1")


def _line(text: str, at: int) -> str:
    number = text.count("\n", 0, at) + 1
    return f"line {number:,}"
