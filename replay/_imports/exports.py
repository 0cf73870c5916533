"""An export's file, read as spans: line by line if it is JSON lines, and otherwise whole."""

import json
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, BinaryIO

from replay._errors import ReplayError
from replay._imports.spans import Span, UnreadableError, read_record
from replay._providers.fields import obj

_LARGEST_RECORD = 512 * 2**20
# The keys under which an API's answer lists its traces, observations or runs.
_LISTS = ("data", "runs", "traces")
_FORMATS = "OTLP as JSON or JSON lines, Jaeger, Tempo, Langfuse and LangSmith"


def read_export(
    path: str, skip: Callable[[str, str], None], advance: Callable[[int], None]
) -> Iterator[tuple[str, Span]]:
    """Yield each span with its record's place, or raise `ReplayError` if no record can be read.

    `skip` is told the place of each bad record and why, and `advance` the bytes that were read.
    """
    is_export = False
    with open(path, "rb") as file:
        for place, text in _texts(file, path, advance):
            try:
                records = _records(place, _parse(text))
            except UnreadableError as error:
                skip(place, str(error))
                continue
            for inner_place, record in records:
                try:
                    spans = _spans(record)
                except UnreadableError as error:
                    skip(inner_place, str(error))
                    continue
                is_export = True
                yield from ((inner_place, span) for span in spans)
    if not is_export:
        raise ReplayError(
            f"{path} holds no traces that can be read, so nothing was imported. "
            f"The formats are {_FORMATS}, uncompressed."
        )


def _texts(
    file: BinaryIO, path: str, advance: Callable[[int], None]
) -> Iterator[tuple[str, bytes]]:
    """Yield the JSON texts of a file, each with its place."""

    def read_line() -> bytes:
        line = file.readline(_LARGEST_RECORD + 1)
        _check_size(len(line), path)
        advance(len(line))
        return line

    lines = ((n, line) for n, line in enumerate(iter(read_line, b""), 1) if line.strip())
    opening = list(islice(lines, 2))
    # Either will do, since a file that was cut from a longer one starts in the middle of a line.
    is_lines = len(opening) == 2 and any(_is_object(line) for _, line in opening)
    if is_lines and opening[0][1].strip() != b"[":
        yield from ((f"{path}, line {number}", line) for number, line in chain(opening, lines))
    elif opening:
        rest = file.read(_LARGEST_RECORD + 1)
        _check_size(len(rest), path)
        advance(len(rest))
        yield path, b"".join([*(line for _, line in opening), rest])


def _check_size(size: int, path: str) -> None:
    if size > _LARGEST_RECORD:
        raise ReplayError(
            f"{path} holds a JSON text of over {_LARGEST_RECORD >> 20} MB, so nothing was "
            "imported. Export it as JSON lines, which may have any size."
        )


def _is_object(line: bytes) -> bool:
    try:
        return isinstance(_parse(line), dict)
    except UnreadableError:
        return False


def _parse(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"it is not valid JSON ({error})") from None


def _records(place: str, value: Any) -> list[tuple[str, Any]]:
    for key in _LISTS:
        if isinstance(obj(value).get(key), list):
            value = value[key]
    if isinstance(value, list):
        return [(f"{place}, record {number}", item) for number, item in enumerate(value, 1)]
    return [(place, value)]


def _spans(record: Any) -> list[Span]:
    try:
        return list(read_record(record))
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise UnreadableError(f"one of its fields is damaged ({error})") from None
