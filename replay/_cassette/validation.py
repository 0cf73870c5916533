"""Checks on a stored document: the type of each field, and the limits on size and depth.

The limits apply to writing too, so that a saved file always loads.
"""

import json
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar

from replay._errors import ReplayError, did_you_mean
from replay._interaction.json_body import MAX_DEPTH, too_deep

T = TypeVar("T")

MAX_FILE_BYTES = 512 * 2**20
# A conversation of 5,000 turns, at two messages a turn, takes three quarters of this.
MAX_EXPANSION_BYTES = 256 * 2**20
MAX_REPEATED_BYTES = 2 * 2**30

# The memory that a list item and an object key count for. The format fixes these numbers.
_ITEM_BYTES = 8
_KEY_BYTES = 48
_SHRINK_ADVICE = "Split the case, or stub its largest responses."

_encode = json.JSONEncoder(allow_nan=False, check_circular=False).encode

_TEXT = frozenset({str})
_LARGEST = sys.float_info.max
_KINDS: dict[type, str] = {
    dict: "an object",
    list: "a list",
    str: "a string",
    int: "a whole number",
    float: "a decimal number",
    bool: "true or false",
    bytes: "binary data",
    type(None): "null",
}


class FormatError(Exception):
    """A fault in a stored document, with its place and what to do about it.

    The place is gathered as the error travels up, so reading a sound file never builds one.
    A cause quotes keys and ids but no values, since a value may be a secret.
    """

    def __init__(self, cause: str, *place: str | int, advice: str = "") -> None:
        self.cause = cause
        self.place = place
        self.advice = advice

    def within(self, *place: str | int) -> Self:
        """Put `place` in front of the error's place, and return the error."""
        self.place = (*place, *self.place)
        return self

    def to_replay_error(self, name: str) -> ReplayError:
        """Word the error for the user, as the reason that the file `name` does not load."""
        advice = self.advice or "Mend it, restore it from version control, or record it again."
        return ReplayError(f"{name} cannot be loaded: {self}\n{advice}")

    def __str__(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.place)
        where = "".join(steps).removeprefix(".").encode(errors="backslashreplace").decode()
        if not where:
            return self.cause
        return f"at {where}, {self.cause}"


class NewerFormatError(FormatError):
    """A file that a later version of replay wrote, and that may well be sound."""


def wrong_type(value: object, expected: str, *place: str | int) -> FormatError:
    """Return the error for a value that is not of the `expected` type."""
    found = _KINDS.get(type(value), type(value).__name__)
    return FormatError(f"expected {expected} but found {found}.", *place)


def expect(value: object, kind: type[T], *place: str | int) -> T:
    """Return the value, which must be of exactly this type."""
    if type(value) is not kind:  # Not isinstance: true would pass for a number.
        raise wrong_type(value, _KINDS[kind], *place)
    return value


def check_keys(stored: object, known: frozenset[str]) -> None:
    """Require an object that has only `known` keys."""
    if type(stored) is not dict:
        raise wrong_type(stored, "an object")
    if not known.issuperset(stored):
        key = str(next(key for key in stored if key not in known))[:80]
        hint = did_you_mean(key, known) or f" Known here: {', '.join(sorted(known))}."
        raise FormatError(f"the key {key!r} is unknown.{hint}")


def read_field(stored: Mapping[str, Any], key: str, kind: type[T], default: Any = ...) -> T:
    """Return the value of a key, which is required unless it has a default."""
    value = stored.get(key, default)
    if type(value) is kind:
        return value
    if value is ...:
        raise FormatError(f"the key {key!r} is missing.")
    if value is default:
        return default  # type: ignore[no-any-return]
    raise wrong_type(value, _KINDS[kind], key)


def choice(stored: Mapping[str, Any], key: str, known: Collection[str], default: Any = ...) -> Any:
    """Return the value of a key, which must be one of the `known` strings."""
    value = read_field(stored, key, str, default)
    if value not in known:
        options = ", ".join(map(repr, known))
        raise FormatError(f"expected one of {options}.{did_you_mean(value[:80], known)}", key)
    return value


def strings(value: object, *place: str | int) -> list[str]:
    """Return the value, which must be a list of strings."""
    items = expect(value, list, *place)
    for index, item in enumerate(items):
        if type(item) is not str:
            raise wrong_type(item, "a string", *place, index)
    return items


def repeated_key(pairs: list[tuple[Any, Any]]) -> FormatError:
    """Return the error for an object that has a key twice."""
    keys = [key for key, _ in pairs]
    last = {key: index for index, key in enumerate(keys)}
    key = next(key for index, key in enumerate(keys) if last[key] != index)
    return FormatError(f"the key {str(key)[:80]!r} appears twice.")


def locate(document: Any) -> Iterator[FormatError]:
    """Yield the errors that a parser's hooks left in place of values, each with its place."""
    if isinstance(document, FormatError):
        yield document
    elif isinstance(document, dict | list):
        children = document.items() if isinstance(document, dict) else enumerate(document)
        for step, child in children:
            for error in locate(child):
                yield error.within(step)


def check_size(size: int) -> None:
    """Refuse a file that is past the size limit."""
    if size > MAX_FILE_BYTES:
        raise FormatError(
            f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MB.", advice=_SHRINK_ADVICE
        )


def nested_too_deeply(*place: str | int) -> FormatError:
    """Return the error for a value that is past the depth limit."""
    return FormatError(f"values are nested deeper than the limit of {MAX_DEPTH} levels.", *place)


def check_value(value: Any, *place: str | int) -> None:
    """Require a value that can later be walked and written as JSON."""
    if _is_plain([value], MAX_DEPTH):
        return
    try:
        text = _encode(value)
    except RecursionError:
        raise nested_too_deeply(*place) from None
    except (TypeError, ValueError):
        raise FormatError("there is a value that JSON cannot hold.", *place) from None
    if too_deep(value, text):
        raise nested_too_deeply(*place)


def _is_plain(values: Iterable[Any], room: int) -> bool:
    """Whether values surely pass `check_value`, which spares writing their long texts out."""
    for value in values:
        kind = type(value)
        if kind is str or value is None or kind is bool:
            continue
        if kind is dict:
            is_plain = room > 1 and _TEXT.issuperset(map(type, value))
            is_plain = is_plain and _is_plain(value.values(), room - 1)
        elif kind is list:
            is_plain = room > 1 and _is_plain(value, room - 1)
        else:
            is_plain = (kind is int or kind is float) and -_LARGEST < value < _LARGEST
        if not is_plain:
            return False
    return True


class Budget:
    """A count of what a file expands to, kept so as to refuse it before memory is spent."""

    def __init__(self) -> None:
        self._spent = self._repeated = 0

    def share(self, items: int = 0, *, keys: int = 0) -> None:
        """Count list items and object keys that are taken from an earlier interaction."""
        self._spend(_ITEM_BYTES * items + _KEY_BYTES * keys)

    def indent(self, value: Any, style: str) -> None:
        """Count indentation. Deep in a value, `0,` stands for a line of hundreds of bytes."""
        if "indent=" not in style:
            return
        width = int(style.partition("indent=")[2][0])
        margin = 0
        level = [value]
        while level:
            holders = [node for node in level if isinstance(node, dict | list) and node]
            closings = margin * len(holders)
            margin += width
            self._spend(closings + max(margin, _ITEM_BYTES) * sum(map(len, holders)))
            level = [
                child
                for node in holders
                for child in (node.values() if isinstance(node, dict) else node)
            ]

    def expand(self, times: int, characters: int) -> None:
        """Count texts that are made from a template or from an earlier text."""
        self._spend(times * (characters + _KEY_BYTES))

    def repeat(self, body: bytes) -> None:
        """Count a repeated body. It takes no memory, but redacting or showing reads each copy."""
        self._repeated += len(body)
        if self._repeated > MAX_REPEATED_BYTES:
            raise FormatError(
                f"repeated bodies add up to more than the limit of {MAX_REPEATED_BYTES >> 30} GB.",
                advice=_SHRINK_ADVICE,
            )

    def _spend(self, size: int) -> None:
        self._spent += size
        if self._spent > MAX_EXPANSION_BYTES:
            raise FormatError(
                "references and indentation expand to more than the limit of "
                f"{MAX_EXPANSION_BYTES >> 20} MB.",
                advice="Split the case into shorter ones.",
            )
