"""vcrpy's cassettes, and those of the tools that follow its layout."""

from typing import Any

from replay._cassette.cassette import Cassette
from replay._cassette.damage import Damage
from replay._cassette.provenance import Origin
from replay._cassette.vcr import dialects, importing
from replay._cassette.vcr.dialects import is_vcr

__all__ = ["dumps", "from_document", "is_vcr", "loads"]


def from_document(document: Any, name: str) -> Cassette:
    try:
        interactions = importing.adopt(dialects.read(document))
    except Damage as damage:
        raise damage.refusal(name) from None
    return Cassette(interactions, origin=Origin(source="vcrpy"))


def loads(data: bytes, name: str) -> Cassette:
    """From YAML, gzipped or not."""
    from replay._cassette.vcr import plain_yaml

    try:
        document = plain_yaml.loads(data)
    except Damage as damage:
        raise damage.refusal(name) from None
    return from_document(document, name)


def dumps(cassette: Cassette) -> bytes:
    """Leaves out what vcrpy cannot hold: spares, calls of frozen functions, transport errors."""
    from replay._cassette.vcr import exporting

    return exporting.dumps(cassette.interactions)
