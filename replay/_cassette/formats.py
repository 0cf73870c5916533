"""The file formats of a cassette, and the one table that maps a suffix to its format.

The formats also tell a damaged cassette from a file that never was one, such as package.json.
PyYAML, msgpack, gzip and the writers are imported only when a file needs them.
"""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from typing import Any, Literal, NamedTuple

from replay._cassette import encodings
from replay._cassette.cassette import Cassette
from replay._cassette.document import from_document
from replay._cassette.validation import MAX_FILE_BYTES, FormatError
from replay._errors import ReplayError
from replay._regex import Regex

# "unclear" is a file too broken to say what it was.
FileType = Literal["cassette", "other", "unclear"]

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_OUR_KEYS = Regex(r'"interactions"\s*:|"format"\s*:\s*\d+\s*,\s*"revision"')
_OUR_START = Regex(r'\s*\{\s*"format"\s*:')
_TOML_KEYS = Regex(r"^(?:\[\[interactions\]\]|interactions = \[\])", re.MULTILINE)
_VCR_KEYS = Regex(r"^(?:(?:http_)?interactions:|- request:|responses:\s*-)", re.MULTILINE)
# JSON with comments, and templates of YAML, are sound files that no parser of ours reads.
_DIALECT = Regex(r"^\s*(?://|/\*)|\{\{|\{%", re.MULTILINE)


class FileFormat(NamedTuple):
    """How the files with one suffix are read, written and recognised."""

    suffix: str
    encoding: Literal["json", "msgpack", "yaml", "har", "toml"]
    parse: Callable[[bytes], Any]
    dump: Callable[[Cassette], bytes]
    # Whether a parsed document has another recorder's layout and not ours.
    is_vcr: Callable[[Any], bool]
    detect: Callable[[bytes], FileType]
    # The content as text to search, even if the file is damaged.
    text: Callable[[bytes], str]
    is_binary: bool = False

    def load(self, data: bytes) -> Cassette:
        """Decode a cassette, or raise `FormatError`."""
        if _is_blank(data):
            advice = "Restore it, or delete it and record it again."
            raise FormatError("it is empty.", advice=advice)
        if is_lfs_pointer(data):
            advice = "Fetch the content with: git lfs pull"
            raise FormatError("it is a Git LFS pointer.", advice=advice)
        document = self.parse(data)
        if not self.is_vcr(document):
            return from_document(document)
        from replay._cassette import vcr

        return vcr.from_document(document)


def find_format(path: str | os.PathLike[str]) -> FileFormat | None:
    """Return the format that the path's suffix chooses, if any does."""
    name = os.fspath(path).lower()
    for file_format in FORMATS:
        if name.endswith(file_format.suffix):
            return file_format
    return None


def format_of(path: str | os.PathLike[str]) -> FileFormat:
    """Return the format that the path's suffix chooses, or raise `ReplayError`."""
    file_format = find_format(path)
    if file_format is None:
        raise ReplayError(
            f"{os.fspath(path)} is not a cassette's name. End it in .json or .msgpack, "
            "or .yaml for vcrpy's format, .toml for cassetter's, or .har."
        )
    return file_format


def detect_file_type(data: bytes, name: str) -> FileType:
    """Tell whether a file, which may be damaged, is meant to be a cassette."""
    file_format = format_of(name)
    if _is_blank(data) or is_lfs_pointer(data):
        return "unclear"
    return file_format.detect(data)


def is_vcr_file(data: bytes, name: str) -> bool:
    """Whether a file that loads is vcrpy's. The origin cannot tell: conversion keeps it."""
    file_format = format_of(name)
    return file_format.is_vcr(file_format.parse(data))


def is_own_json(data: bytes) -> bool:
    """Whether a file starts as our JSON does. `VcrPersister` writes that under any name."""
    return bool(_OUR_START.compiled.match(_text(data[:256])))


def is_lfs_pointer(data: bytes) -> bool:
    """Whether Git LFS has left a pointer in place of the content."""
    return data.startswith(_LFS_POINTER)


def _is_blank(data: bytes) -> bool:
    # The start is enough to clear a sound file, which spares decoding all of it.
    return not (_text(data[:64]).strip() or _text(data).strip())


def _text(data: bytes) -> str:
    return encodings.decode_text(data, errors="replace")


def _detect_unparsable(text: str) -> FileType:
    return "other" if _DIALECT.compiled.search(text) else "unclear"


def _json_is_vcr(document: Any) -> bool:
    if isinstance(document, dict) and "format" in document:
        return False
    from replay._cassette import vcr

    return vcr.is_vcr(document)


def _dump_json(cassette: Cassette) -> bytes:
    from replay._cassette.document_writer import to_document

    return encodings.dump_json(to_document(cassette))


def _detect_json(data: bytes) -> FileType:
    try:
        document = json.loads(encodings.decode_text(data))
    except (ValueError, RecursionError):
        text = _text(data)
        if _OUR_KEYS.compiled.search(text):
            return "cassette"
        return _detect_unparsable(text)
    if not document or not isinstance(document, dict | list):
        return "unclear"
    if _json_is_vcr(document) or _is_ours(document):
        return "cassette"
    return "other"


def _is_ours(document: Any) -> bool:
    """Other files have interactions too: a Pact contract, a table of drugs."""
    match document:
        case {"format": _, "revision": _} | {"format": int(), "interactions": _}:
            return True
        case {"interactions": [] | [{"request": _}, *_]}:
            return "consumer" not in document
    return False


def _dump_msgpack(cassette: Cassette) -> bytes:
    from replay._cassette.document_writer import to_document

    # JSON has no such list, since an edit by hand would leave it behind.
    is_capture = cassette.origin.source == "production"
    return encodings.dump_msgpack(to_document(cassette, list_tools=is_capture))


def _detect_msgpack(data: bytes) -> FileType:
    import msgpack

    if b"interactions" in data:
        return "cassette"
    try:
        msgpack.unpackb(data, strict_map_key=False)
    except (ValueError, TypeError, msgpack.UnpackException):
        return "unclear"
    return "other"


def _parse_yaml(data: bytes) -> Any:
    if is_own_json(data):
        return encodings.load_json(data)
    from replay._cassette import vcr_yaml

    return vcr_yaml.loads(data)


def _dump_yaml(cassette: Cassette) -> bytes:
    from replay._cassette import vcr

    return vcr.dumps(cassette)


def _dump_gzipped_yaml(cassette: Cassette) -> bytes:
    import gzip

    return gzip.compress(_dump_yaml(cassette), mtime=0)


def _detect_yaml(data: bytes) -> FileType:
    import yaml

    text = _text(data)
    if _VCR_KEYS.compiled.search(text) or (is_own_json(data) and _OUR_KEYS.compiled.search(text)):
        return "cassette"
    try:
        events = yaml.parse(
            encodings.decode_text(data), getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        )
        kinds = {type(event) for event in events}
    except (yaml.YAMLError, UnicodeDecodeError):
        return _detect_unparsable(text)
    has_structure = not kinds.isdisjoint((yaml.MappingStartEvent, yaml.SequenceStartEvent))
    # Bare text, or an empty collection, could be what is left of anything. Comments alone are not.
    if (yaml.ScalarEvent in kinds) != has_structure:
        return "unclear"
    return "other"


def _yaml_text(data: bytes) -> str:
    import gzip
    import zlib

    with suppress(OSError, EOFError, zlib.error), gzip.open(BytesIO(data)) as file:
        data = file.read(MAX_FILE_BYTES)
    return _text(data)


def _parse_har(data: bytes) -> Any:
    document = encodings.load_json(data)
    if not (isinstance(document, dict) and "log" in document and _json_is_vcr(document)):
        raise FormatError("it is not a HAR file: it has no requests under 'log.entries'.")
    return document


def _dump_har(cassette: Cassette) -> bytes:
    from replay._cassette import har

    return har.dumps(cassette)


def _parse_toml(data: bytes) -> Any:
    from replay._cassette import vcr_toml

    document = vcr_toml.loads(data)
    if "interactions" not in document:
        cause = "it is not a cassette of cassetter's: it has no 'interactions'."
        raise FormatError(cause, advice="Check the path.")
    return document


def _dump_toml(cassette: Cassette) -> bytes:
    from replay._cassette import vcr_toml

    return vcr_toml.dumps(cassette)


def _detect_toml(data: bytes) -> FileType:
    return "cassette" if _TOML_KEYS.compiled.search(_text(data)) else "other"


_JSON = FileFormat(
    suffix=".json",
    encoding="json",
    parse=encodings.load_json,
    dump=_dump_json,
    is_vcr=_json_is_vcr,
    detect=_detect_json,
    text=_text,
)
_MSGPACK = FileFormat(
    suffix=".msgpack",
    encoding="msgpack",
    parse=encodings.load_msgpack,
    dump=_dump_msgpack,
    is_vcr=lambda document: False,
    detect=_detect_msgpack,
    text=lambda data: data.decode("latin-1"),  # One character for each byte.
    is_binary=True,
)
_YAML = FileFormat(
    suffix=".yaml",
    encoding="yaml",
    parse=_parse_yaml,
    dump=_dump_yaml,
    is_vcr=lambda document: not (_is_ours(document) and "format" in document),
    detect=_detect_yaml,
    text=_yaml_text,
)
_GZIPPED_YAML = _YAML._replace(
    suffix=".yaml.gz", dump=_dump_gzipped_yaml, detect=lambda data: "unclear", is_binary=True
)
_HAR = FileFormat(
    suffix=".har",
    encoding="har",
    parse=_parse_har,
    dump=_dump_har,
    is_vcr=lambda document: True,
    detect=lambda data: "cassette",
    text=_text,
)
_TOML = _HAR._replace(
    suffix=".toml", encoding="toml", parse=_parse_toml, dump=_dump_toml, detect=_detect_toml
)

FORMATS = (
    _JSON,
    _MSGPACK,
    _YAML,
    _YAML._replace(suffix=".yml"),
    _GZIPPED_YAML,
    _GZIPPED_YAML._replace(suffix=".yml.gz"),
    _HAR,
    _TOML,
)
