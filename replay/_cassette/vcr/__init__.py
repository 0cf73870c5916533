"""vcrpy's cassettes, and those of the tools that follow its layout."""

from typing import Any

from replay._cassette.cassette import Cassette
from replay._cassette.damage import Damage
from replay._cassette.provenance import Origin
from replay._cassette.vcr import dialects, importing
from replay._cassette.vcr.dialects import is_vcr
from replay._errors import ReplayError

__all__ = ["dumps", "from_document", "is_vcr", "loads"]


def from_document(document: Any, name: str) -> Cassette:
    try:
        interactions = importing.adopt(dialects.read(document))
    except Damage as damage:
        raise _refusal(name, damage) from None
    return Cassette(interactions, origin=Origin(source="vcrpy"))


def loads(data: bytes, name: str) -> Cassette:
    """From YAML, gzipped or not."""
    from replay._cassette.vcr import plain_yaml

    try:
        document = plain_yaml.loads(data)
    except Damage as damage:
        raise _refusal(name, damage) from None
    return from_document(document, name)


def dumps(cassette: Cassette) -> bytes:
    """Leaves out what vcrpy cannot hold: spares, calls of frozen functions, transport errors."""
    from replay._cassette.vcr import exporting

    return exporting.dumps(cassette.interactions)


def _refusal(name: str, damage: Damage) -> ReplayError:
    advice = damage.advice or "Mend it, restore it from version control, or record it again."
    return ReplayError(f"{name} cannot be loaded: {damage}\n{advice}")
