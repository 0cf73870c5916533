"""YAML as plain data, within limits.

PyYAML's loaders, and so vcrpy's, build values by recursion in C, where deep nesting crashes the
process, and they do not bound what aliases stand for. So only its parser is used, and the values
are built here from the parser's events.
"""

import base64
import gzip
import io
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import yaml

from replay._cassette.encodings import decode_text
from replay._cassette.validation import FormatError
from replay._interaction.bodies import MAX_DECODED_BYTES
from replay._interaction.json_body import MAX_DEPTH

MAX_VALUES = 5_000_000
# A body may be stored as YAML, a few levels down.
MAX_LEVELS = MAX_DEPTH + 10
# Real cassettes shrink to about a tenth, and a bomb to a thousandth.
_MAX_GZIP_RATIO = 200
_ANY_RATIO_BYTES = 8 * 2**20
# Reading a number takes time that is quadratic in its length.
_LONGEST_NUMBER = 400
# Down to an interaction, a repeated key means that traffic would be lost.
_STRICT_LEVELS = 3

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_YAML = "tag:yaml.org,2002:"
_CONFLICT = re.compile(r"^<{7} ", re.MULTILINE)
_RUBY = re.compile(r"^http_interactions:|^- !ruby/struct:VCR", re.MULTILINE)
_NO_KEY: Any = object()
_MERGE: Any = object()
_TOO_DEEP = f"values are nested deeper than the limit of {MAX_LEVELS} levels."


def _as_is(value: Any) -> Any:
    return value


def _argument(value: Any) -> Any:
    return (value["args"] if isinstance(value, dict) else value)[0]


def _buffer(value: Any) -> Any:
    if not value:
        return b""
    return value["state"][0] or b""


def _chunks(value: Any) -> bytes:
    """Join the body that an iterator gave, which a plain list would leave looking like JSON."""
    chunks = _argument(value)
    if all(isinstance(chunk, int) for chunk in chunks):  # An iterator over bytes
        return bytes(chunks)
    return b"".join(chunk.encode() if isinstance(chunk, str) else chunk for chunk in chunks)


def _mapping(value: Any) -> Any:
    """Find the items of a subclass of `dict`."""
    if isinstance(value, dict) and "dictitems" in value:
        return value["dictitems"]
    return dict(_argument(value)) if value else {}


def _header_pairs(value: Any) -> Any:
    """Find the headers in the state of an object of one of the clients' classes for them."""
    if isinstance(value, list) or "args" in value:
        return _argument(value)
    state = value.get("state", value)
    for key in ("_store", "_container", "_data"):  # Each lower-case name has its name and values.
        if key in state:
            return [(name, values) for name, *values in dict(state[key]).values()]
    for key in ("_as_list", "_headers", "headers"):
        if key in state:
            return state[key]
    return value["dictitems"]


def _tags(read: Callable[[Any], Any], *classes: str) -> dict[str, Callable[[Any], Any]]:
    """List the three tags that PyYAML may give an object of each class."""
    kinds = ("object", "object/new", "object/apply")
    return {f"python/{kind}:{name}": read for kind in kinds for name in classes}


# The Python objects that vcrpy has written over the years, each with how to find its data.
_COLLECTION_TAGS: dict[str, Callable[[Any], Any]] = {
    "map": _as_is,
    "seq": _as_is,
    "python/tuple": tuple,
    "python/object:vcr.request.Request": _as_is,
    "python/object/new:_io.BytesIO": _buffer,
    "python/object/apply:builtins.iter": _chunks,
    "python/object/apply:builtins.frozenset": _argument,
    "python/object/apply:__builtin__.frozenset": _argument,
    **_tags(_mapping, "collections.OrderedDict"),
    **_tags(
        _argument,
        "multidict.istr",
        "multidict._istr.istr",
        "multidict._multidict.istr",
        "multidict._multidict.upstr",
        "multidict._multidict_py.istr",
        "aiohttp._multidict.upstr",
        "aiohttp.multidict._upstr",
    ),
    **_tags(
        _header_pairs,
        "vcr.request.HeadersDict",
        "vcr.util.CaseInsensitiveDict",
        "requests.structures.CaseInsensitiveDict",
        "urllib3._collections.HTTPHeaderDict",
        "requests.packages.urllib3._collections.HTTPHeaderDict",
        "tornado.httputil.HTTPHeaders",
        "multidict._multidict.CIMultiDict",
        "multidict._multidict_py.CIMultiDict",
        "http.client.HTTPMessage",
        "httplib.HTTPMessage",
    ),
}
_TEXT_TAGS = ("str", "timestamp", "python/str", "python/unicode")
_BINARY_TAGS = ("binary", "python/bytes")
_TYPED_TAGS = ("null", "bool", "int", "float")


def loads(data: bytes) -> Any:
    """Parse one YAML document, gzipped or not, or raise `FormatError`."""
    if data.startswith(b"\x1f\x8b"):
        data = _gunzip(data)
    try:
        return _Builder(decode_text(data)).build()
    except UnicodeDecodeError as error:
        fault = FormatError(f"at byte {error.start}, it is not valid YAML ({error.reason}).")
    except yaml.YAMLError as error:
        fault = _invalid(error)
    except FormatError as error:
        fault = error
    text = decode_text(data, errors="replace")
    if conflict := _CONFLICT.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        cause = f"at line {line}, there is a merge conflict."
        raise FormatError(cause, advice="Take one side, or record it again.")
    if _RUBY.search(text):  # Its files may hold tags of Ruby's own.
        raise unread_recorder("Ruby VCR")
    raise fault


def unread_recorder(name: str) -> FormatError:
    """Return the refusal of a sound cassette of the recorder `name`."""
    return FormatError(
        f"it is a cassette of {name}, whose format replay does not read.",
        advice="Record the case with replay. It also reads HAR, and vcrpy's and cassetter's files.",
    )


def _gunzip(data: bytes) -> bytes:
    limit = min(_ANY_RATIO_BYTES + _MAX_GZIP_RATIO * len(data), MAX_DECODED_BYTES)
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            text = file.read(limit + 1)
    except (OSError, EOFError, zlib.error):
        raise FormatError("its gzip data is cut short or corrupt.") from None
    if len(text) > limit:
        raise FormatError(
            f"it expands past the limit of {limit >> 20} MB for a gzipped file of its size.",
            advice="If you trust it, unpack it first.",
        )
    return text


def _invalid(error: yaml.YAMLError) -> FormatError:
    """Word a parser's error. PyYAML's own message may quote the line, and so a secret."""
    if isinstance(error, yaml.MarkedYAMLError):
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and has a limit too.
            return _at(error.problem_mark, _TOO_DEEP)
        return _at(error.problem_mark, f"it is not valid YAML ({error.problem}).")
    position = getattr(error, "position", 0)
    reason = getattr(error, "reason", "unreadable")
    return FormatError(f"at byte {position}, it is not valid YAML ({reason}).")


def _at(mark: Any, cause: str, advice: str = "") -> FormatError:
    if mark:
        cause = f"at line {mark.line + 1}, column {mark.column + 1}, {cause}"
    return FormatError(cause, advice=advice)


@dataclass(slots=True)
class _OpenCollection:
    """A list or mapping that is being read, and the totals as they stood when it began."""

    start: Any
    value: Any
    values: int
    characters: int
    height: int = 0
    key: Any = field(default=_NO_KEY)


class _Builder:
    """The building of one document from the parser's events, with a count of what it expands to."""

    def __init__(self, text: str) -> None:
        self._parser: Any = _Parser(text)
        self._open = [_OpenCollection(None, [], 0, 0)]  # The outermost holds the documents.
        # Each anchor's value, with its height and how many values and characters it holds.
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}
        self._values = self._characters = 0
        self._most_characters = len(text) + MAX_DECODED_BYTES

    def build(self) -> Any:
        while event := self._parser.get_event():
            if isinstance(event, yaml.ScalarEvent):
                self._scalar(event)
            elif isinstance(event, yaml.CollectionStartEvent):
                self._begin(event)
            elif isinstance(event, yaml.CollectionEndEvent):
                self._end()
            elif isinstance(event, yaml.AliasEvent):
                self._alias(event)
        documents = self._open[0].value
        if not documents:
            raise FormatError("it is empty.")
        if len(documents) > 1:
            raise FormatError("it holds several YAML documents.")
        return documents[0]

    def _scalar(self, event: Any) -> None:
        self._spend(event, 0, 1, len(event.value))
        value = self._read_scalar(event)
        if event.anchor:
            self._anchors[event.anchor] = value, 0, 1, len(event.value)
        self._add(event, value, 0)

    def _read_scalar(self, event: Any) -> Any:
        text = event.value
        parent = self._open[-1]
        if event.tag:
            tag = _known_tag(event, (*_TEXT_TAGS, *_BINARY_TAGS, *_TYPED_TAGS))
        elif not event.implicit[0] or len(text) > _LONGEST_NUMBER:
            return text
        elif isinstance(parent.value, dict) and parent.key is _NO_KEY:
            return _MERGE if text == "<<" and not event.anchor else text  # JSON's keys are text.
        else:
            tag = self._parser.resolve(yaml.ScalarNode, text, event.implicit).removeprefix(_YAML)
        try:
            if tag in _BINARY_TAGS:
                return base64.b64decode("".join(text.split()), validate=True)
            if tag in _TYPED_TAGS and len(text) <= _LONGEST_NUMBER:
                return getattr(self._parser, f"construct_yaml_{tag}")(yaml.ScalarNode(tag, text))
        except (ValueError, LookupError, ArithmeticError):
            if event.tag:
                raise _at(event.start_mark, f"the value is not a valid !!{tag}.") from None
        return text

    def _begin(self, event: Any) -> None:
        if event.tag:
            _known_tag(event, tuple(_COLLECTION_TAGS))
        value: Any = {} if isinstance(event, yaml.MappingStartEvent) else []
        self._open.append(_OpenCollection(event, value, self._values, self._characters))
        self._spend(event, 0, 1, 0)

    def _end(self) -> None:
        done = self._open.pop()
        event = done.start
        value = done.value
        height = done.height + 1
        if event.tag:
            try:
                value = _COLLECTION_TAGS[event.tag.removeprefix(_YAML)](value)
            except (TypeError, ValueError, LookupError, AttributeError):
                raise _at(event.start_mark, "the value does not fit its tag.") from None
        if event.anchor:
            size = self._values - done.values, self._characters - done.characters
            self._anchors[event.anchor] = value, height, *size
        self._add(event, value, height)

    def _alias(self, event: Any) -> None:
        if event.anchor not in self._anchors:
            raise _at(event.start_mark, "an alias refers to no earlier value, or to itself.")
        value, height, values, characters = self._anchors[event.anchor]
        self._spend(event, height, values, characters)
        self._add(event, value, height)

    def _spend(self, event: Any, height: int, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if len(self._open) + height > MAX_LEVELS:
            raise _at(event.start_mark, _TOO_DEEP)
        if self._values > MAX_VALUES or self._characters > self._most_characters:
            limits = f"{MAX_VALUES:,} values or {MAX_DECODED_BYTES >> 20} MB"
            raise _at(event.start_mark, f"it expands past the limit of {limits}, aliases included.")

    def _add(self, event: Any, value: Any, height: int) -> None:
        parent = self._open[-1]
        parent.height = max(parent.height, height)
        if isinstance(parent.value, list):
            parent.value.append(value)
        elif parent.key is _NO_KEY:
            parent.key = self._key(event, value)
        else:
            key = parent.key
            parent.key = _NO_KEY
            if key is not _MERGE:
                parent.value[key] = value
            else:
                parent.value = _merged(event, value) | parent.value

    def _key(self, event: Any, key: Any) -> Any:
        if isinstance(key, dict | list | tuple):
            raise _at(event.start_mark, "a key is not text.")
        if isinstance(key, bytes):
            key = key.decode("latin-1")
        if len(self._open) <= _STRICT_LEVELS + 1 and key in self._open[-1].value:
            raise _at(event.start_mark, f"the key {str(key)[:80]!r} appears twice.")
        return key


def _merged(event: Any, value: Any) -> dict[Any, Any]:
    sources = value if isinstance(value, list) else [value]
    if not all(isinstance(source, dict) for source in sources):
        raise _at(event.start_mark, "only mappings can be merged with <<.")
    return {key: item for source in reversed(sources) for key, item in source.items()}


def _known_tag(event: Any, known: tuple[str, ...]) -> str:
    tag: str = event.tag.removeprefix(_YAML)
    if tag not in known:
        raise _at(
            event.start_mark,
            f"the tag {event.tag.replace(_YAML, '!!')[:120]!r} is not plain data.",
            "Loading a cassette never builds Python objects. Remove the tag, or record it again.",
        )
    return tag
