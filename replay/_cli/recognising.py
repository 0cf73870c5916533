"""Tells a damaged cassette from a file that was never one, such as package.json."""

import json
import re
from pathlib import Path
from typing import Any, Literal

from replay._cassette import files, json_text
from replay._cassette.cassette import Cassette
from replay._cassette.limits import MAX_FILE_BYTES
from replay._errors import ReplayError

# "unclear" is a file too broken to say what it was.
Nature = Literal["cassette", "other", "unclear"]

_OUR_KEYS = re.compile(rb'"interactions"\s*:|"format"\s*:\s*\d+\s*,\s*"revision"')
_VCR_KEYS = re.compile(rb"^(?:\xef\xbb\xbf)?(?:interactions:|- request:|responses:\s*-)", re.M)
# JSON with comments, and templates of YAML, are sound files that no parser of ours reads.
_DIALECT = re.compile(rb"^\s*(?://|/\*)|\{\{|\{%", re.MULTILINE)


def read(path: Path) -> bytes:
    try:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            files.load(path)  # It says what is wrong.
        return path.read_bytes()
    except OSError as error:
        raise ReplayError(f"{path} cannot be read: {error.strerror}.") from None


def if_cassette(data: bytes, name: str, *, named: bool) -> Cassette | None:
    """`None` for a sound file of another kind, unless the user `named` it as a cassette."""
    try:
        return files.loads(data, name)
    except ReplayError:
        if not named and nature(data, name) == "other":
            return None
        raise


def is_vcrpys(data: bytes, name: str) -> bool:
    """Of a file that loads. Its origin cannot tell, since a converted file keeps that."""
    from replay._cassette.vcr import is_vcr

    suffix = files.check_suffix(name)
    return is_vcr(json_text.loads(data)) if suffix == ".json" else suffix != ".msgpack"


def nature(data: bytes, name: str) -> Nature:
    suffix = files.check_suffix(name)
    if not data.strip() or data.startswith(b"version https://git-lfs") or suffix.endswith(".gz"):
        return "unclear"
    if suffix == ".msgpack":
        return _of_msgpack(data)
    return _of_json(data) if suffix == ".json" else _of_yaml(data)


def _of_json(data: bytes) -> Nature:
    from replay._cassette.vcr import is_vcr

    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        if _OUR_KEYS.search(data):
            return "cassette"
        return "other" if _DIALECT.search(data) else "unclear"
    if not document or not isinstance(document, dict | list):
        return "unclear"
    return "cassette" if is_vcr(document) or _is_ours(document) else "other"


def _is_ours(document: Any) -> bool:
    """Other files have interactions too: a Pact contract, a table of drugs."""
    match document:
        case {"format": _, "revision": _} | {"format": int(), "interactions": _}:
            return True
        case {"interactions": [] | [{"request": _}, *_]}:
            return "consumer" not in document
    return False


def _of_yaml(data: bytes) -> Nature:
    import yaml

    if _VCR_KEYS.search(data):
        return "cassette"
    try:
        events = yaml.parse(data, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        kinds = {type(event) for event in events}
    except yaml.YAMLError:
        return "other" if _DIALECT.search(data) else "unclear"
    has_structure = not kinds.isdisjoint((yaml.MappingStartEvent, yaml.SequenceStartEvent))
    # Bare text, or an empty collection, could be what is left of anything. Comments alone are not.
    return "unclear" if (yaml.ScalarEvent in kinds) != has_structure else "other"


def _of_msgpack(data: bytes) -> Nature:
    import msgpack

    if b"interactions" in data:
        return "cassette"
    try:
        msgpack.unpackb(data, strict_map_key=False)
    except (ValueError, TypeError, msgpack.UnpackException):
        return "unclear"
    return "other"
