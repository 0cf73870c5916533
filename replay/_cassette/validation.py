"""What is wrong with a document, and where in it."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Self, TypeVar

from replay._errors import ReplayError, did_you_mean
from replay._interaction.json_body import MAX_DEPTH, too_deep

T = TypeVar("T")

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
    """Gathers its place on the way out, so that reading a sound file never builds one.

    A cause quotes keys and ids but no values, since a value may be a secret.
    """

    def __init__(self, cause: str, *place: str | int, advice: str = "") -> None:
        self.cause, self.place, self.advice = cause, place, advice

    def within(self, *place: str | int) -> Self:
        self.place = (*place, *self.place)
        return self

    def refusal(self, name: str) -> ReplayError:
        advice = self.advice or "Mend it, restore it from version control, or record it again."
        return ReplayError(f"{name} cannot be loaded: {self}\n{advice}")

    def __str__(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.place)
        where = "".join(steps).removeprefix(".").encode(errors="backslashreplace").decode()
        return f"at {where}, {self.cause}" if where else self.cause


def wrong_type(value: object, expected: str, *place: str | int) -> FormatError:
    found = _KINDS.get(type(value), type(value).__name__)
    return FormatError(f"expected {expected} but found {found}.", *place)


def expect(value: object, kind: type[T], *place: str | int) -> T:
    if type(value) is not kind:  # Not isinstance: true would pass for a number.
        raise wrong_type(value, _KINDS[kind], *place)
    return value


def check_keys(stored: object, known: frozenset[str]) -> None:
    if type(stored) is not dict:
        raise wrong_type(stored, "an object")
    if not known.issuperset(stored):
        key = str(next(key for key in stored if key not in known))[:80]
        hint = did_you_mean(key, known) or f" Known here: {', '.join(sorted(known))}."
        raise FormatError(f"the key {key!r} is unknown.{hint}")


def read_field(stored: Mapping[str, Any], key: str, kind: type[T], default: Any = ...) -> T:
    """The value of a key, which is required unless it has a default."""
    value = stored.get(key, default)
    if type(value) is kind:
        return value
    if value is ...:
        raise FormatError(f"the key {key!r} is missing.")
    if value is default:
        return default  # type: ignore[no-any-return]
    raise wrong_type(value, _KINDS[kind], key)


def choice(stored: Mapping[str, Any], key: str, known: Collection[str], default: Any = ...) -> Any:
    value = read_field(stored, key, str, default)
    if value not in known:
        options = ", ".join(map(repr, known))
        raise FormatError(f"expected one of {options}.{did_you_mean(value[:80], known)}", key)
    return value


def strings(value: object, *place: str | int) -> list[str]:
    items = expect(value, list, *place)
    for index, item in enumerate(items):
        if type(item) is not str:
            raise wrong_type(item, "a string", *place, index)
    return items


def repeated_key(pairs: list[tuple[Any, Any]]) -> FormatError:
    keys = [key for key, _ in pairs]
    last = {key: index for index, key in enumerate(keys)}
    key = next(key for index, key in enumerate(keys) if last[key] != index)
    return FormatError(f"the key {str(key)[:80]!r} appears twice.")


def locate(document: Any) -> Iterator[FormatError]:
    """A parser's hook cannot know its place, so it leaves its `Damage` where the value would be."""
    if isinstance(document, FormatError):
        yield document
    elif isinstance(document, dict | list):
        for step, child in document.items() if isinstance(document, dict) else enumerate(document):
            for damage in locate(child):
                yield damage.within(step)


# Bounds on what a file may hold. They apply to writing too, so that a saved file always loads.


MAX_FILE_BYTES = 512 * 2**20
# A conversation of 5,000 turns, at two messages a turn, takes three quarters of this.
MAX_EXPANSION_BYTES = 256 * 2**20
MAX_REPEATED_BYTES = 2 * 2**30

# What Python needs for each. They are part of the format, so they do not follow the interpreter.
_ITEM_BYTES, _KEY_BYTES = 8, 48
_SMALLER = "Split the case, or stub its largest responses."

_encode = json.JSONEncoder(allow_nan=False, check_circular=False).encode


def check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise FormatError(
            f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MB.", advice=_SMALLER
        )


def nested_too_deeply(*place: str | int) -> FormatError:
    return FormatError(f"values are nested deeper than the limit of {MAX_DEPTH} levels.", *place)


def check_value(value: Any, *place: str | int) -> None:
    """For values that stay parsed: whoever walks or writes one later must not fail."""
    try:
        text = _encode(value)
    except RecursionError:
        raise nested_too_deeply(*place) from None
    except (TypeError, ValueError):
        raise FormatError("there is a value that JSON cannot hold.", *place) from None
    if too_deep(value, text):
        raise nested_too_deeply(*place)


class Budget:
    """Counts what a file stands for beyond its own size, before memory is spent on it."""

    def __init__(self) -> None:
        self._spent = self._repeated = 0

    def share(self, items: int = 0, *, keys: int = 0) -> None:
        """For list items and object keys that are taken from an earlier interaction."""
        self._spend(_ITEM_BYTES * items + _KEY_BYTES * keys)

    def indent(self, value: Any, style: str) -> None:
        """Deep in a value, the two bytes of `0,` stand for a line of hundreds."""
        if "indent=" not in style:
            return
        width, margin, level = int(style.partition("indent=")[2][0]), 0, [value]
        while level:
            holders = [node for node in level if isinstance(node, dict | list) and node]
            closings, margin = margin * len(holders), margin + width
            self._spend(closings + max(margin, _ITEM_BYTES) * sum(map(len, holders)))
            level = [
                child
                for node in holders
                for child in (node.values() if isinstance(node, dict) else node)
            ]

    def repeat(self, body: bytes) -> None:
        """A repeated body takes no memory, but redacting or showing goes through each copy."""
        self._repeated += len(body)
        if self._repeated > MAX_REPEATED_BYTES:
            raise FormatError(
                f"repeated bodies add up to more than the limit of {MAX_REPEATED_BYTES >> 30} GB.",
                advice=_SMALLER,
            )

    def _spend(self, size: int) -> None:
        self._spent += size
        if self._spent > MAX_EXPANSION_BYTES:
            raise FormatError(
                "references and indentation expand to more than the limit of "
                f"{MAX_EXPANSION_BYTES >> 20} MB.",
                advice="Split the case into shorter ones.",
            )
