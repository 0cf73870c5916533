"""Writing a large value as JSON in short steps, for a function's call in a service's capture.

The caller may change a value once it has it, so the value is written before the call returns. Done
at once, that would hold the interpreter, and the copy that it is made from would set off the
garbage collector. Here the value is taken apart, and each run of small parts is written as usual.

The pieces join to the very bytes that writing at once gives. A value that cannot be taken apart,
or written at all, is left to the usual way.
"""

import time
from base64 import b64encode
from codecs import iterdecode
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from replay._adapters.transports import next_turn
from replay._interaction.json_body import writer

# The most that one step writes, in values. So many characters count as one value.
_STEP = 1000
_CHARACTERS_A_VALUE = 192
_SLICE = _STEP * _CHARACTERS_A_VALUE  # A multiple of 3, so that base64 needs no padding between.
_DEEPEST = 20
# A busy event loop lets go of the interpreter so briefly that a waiting thread never gets it, and
# so often that the thread never demands it.
_SECONDS_FOR_THREADS = 0.0001
_ATOMS = frozenset({int, float, bool, type(None)})

_write = writer("")


class Dialect(NamedTuple):
    """A way to turn Python values into plain data."""

    # Returns the data for a value.
    encode: Callable[[Any], Any]
    # Returns the outermost level of that data, as a list or dict whose parts are still Python
    # values, or as `BytesAsText`. It returns None for a value that it does not take apart.
    outline: Callable[[Any], Any]


class BytesAsText(NamedTuple):
    """An outline, or a part of one, that stands for the text of bytes that are many."""

    data: bytes


def write(value: Any, dialect: Dialect) -> list[bytes] | None:
    """Return a large value's JSON in pieces, or None if it is to be written at once."""
    with suppress(Exception):
        if _weigh(value) > _STEP:
            return list(_large(value, dialect, 0))
    return None


async def write_async(value: Any, dialect: Dialect) -> list[bytes] | None:
    """Do as `write` does, and let other tasks run between the steps."""
    with suppress(Exception):
        if _weigh(value) > _STEP:
            pieces = []
            for piece in _large(value, dialect, 0):
                pieces.append(piece)
                time.sleep(_SECONDS_FOR_THREADS)
                await next_turn()
            return pieces
    return None


def _weigh(value: Any) -> int:
    """Estimate the work of writing a value, and stop as soon as that is more than a step."""
    weight = 1
    parts = [value]
    for part in parts:
        cls = type(part)
        if cls in _ATOMS:
            continue
        if cls is str or cls is bytes:
            weight += len(part) // _CHARACTERS_A_VALUE
        else:
            inner = _parts_of(part)
            weight += len(inner)
            if weight <= _STEP:
                parts += inner
        if weight > _STEP:
            break
    return weight


def _parts_of(value: Any) -> Any:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, (list, tuple, deque)):
        return value
    cls = type(value)
    names = getattr(cls, "__dataclass_fields__", None) or getattr(cls, "__pydantic_fields__", ())
    return [getattr(value, name, None) for name in names]


def _large(value: Any, dialect: Dialect, depth: int) -> Iterator[bytes]:
    if depth > _DEEPEST:
        raise RecursionError
    if type(value) is str:
        yield from _text(_slices(value))
        return
    outline = value if type(value) is BytesAsText else dialect.outline(value)
    if type(outline) is BytesAsText:
        yield from _bytes(outline.data)
    elif isinstance(outline, list):
        yield from _members(((None, item) for item in outline), b"[]", dialect, depth)
    elif isinstance(outline, dict):
        yield from _members(outline.items(), b"{}", dialect, depth)
    else:
        yield _write(dialect.encode(value))


def _members(
    members: Iterable[tuple[Any, Any]], brackets: bytes, dialect: Dialect, depth: int
) -> Iterator[bytes]:
    """Yield an array or an object. The members of an array have no key."""
    is_object = brackets == b"{}"
    yield brackets[:1]
    comma = b""
    for keys, values, is_large in _runs(members):
        if is_object and not all(type(key) is str for key in keys):
            raise TypeError("Other keys change how the whole is written.")
        if is_large:
            yield comma
            if is_object:
                yield _write(keys[0]) + b":"
            yield from _large(values[0], dialect, depth + 1)
        else:
            data = dialect.encode(values)
            if is_object:
                data = dict(zip(keys, data, strict=True))
            yield comma + _write(data)[1:-1]
        comma = b","
    yield brackets[1:]


def _runs(members: Iterable[tuple[Any, Any]]) -> Iterator[tuple[list[Any], list[Any], bool]]:
    """Yield the keys and values of each step's small members, and of each large one by itself."""
    keys: list[Any] = []
    values: list[Any] = []
    total = 0
    for key, value in members:
        weight = _weigh(value)
        if keys and total + weight > _STEP:
            yield keys, values, False
            keys = []
            values = []
            total = 0
        if weight > _STEP:
            yield [key], [value], True
        else:
            keys.append(key)
            values.append(value)
            total += weight
    if keys:
        yield keys, values, False


def _bytes(data: bytes) -> Iterator[bytes]:
    """Yield the text that `function_values` has for bytes: themselves if they are text."""
    is_text = not data.startswith(b"base64:")
    try:
        for text in iterdecode(_slices(data), "utf-8"):
            is_text = is_text and "\0" not in text
            yield b""
    except UnicodeDecodeError:
        is_text = False
    if is_text:
        yield from _text(iterdecode(_slices(data), "utf-8"))
        return
    yield b'"base64:'
    yield from map(b64encode, _slices(data))
    yield b'"'


def _text(slices: Iterable[str]) -> Iterator[bytes]:
    yield b'"'
    for text in slices:
        yield _write(text)[1:-1]
    yield b'"'


def _slices(whole: Any) -> Iterator[Any]:
    return (whole[at : at + _SLICE] for at in range(0, len(whole), _SLICE))
