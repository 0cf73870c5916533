"""Copies of what the service hands to a capture, at a bounded cost and whatever it is."""

import dataclasses
import math
from collections import deque
from collections.abc import Mapping
from enum import Enum
from typing import Any

from replay._run import classes, scalars

_DEEPEST = 40
_MOST_VALUES = 20_000
_MOST_BITS = 14_000  # Python refuses to write much more in decimal.
_LONGEST_EXCEPTION = 100_000
_BYTES_A_VALUE = 16


class TooLarge(Exception):
    pass


class Snapshot:
    """`value` is plain JSON data. What has no such form is its class's name in angle brackets."""

    def __init__(self, original: Any) -> None:
        self.size = self._count = 0
        self.value = self._copy(original, 0)

    def _copy(self, value: Any, depth: int) -> Any:
        self._count += 1
        self.size += _BYTES_A_VALUE
        if self._count > _MOST_VALUES or depth > _DEEPEST:
            raise TooLarge
        cls = type(value)
        if cls is int and value.bit_length() > _MOST_BITS:
            raise TooLarge
        if value is None or cls in (int, bool) or (cls is float and math.isfinite(value)):
            return value
        if isinstance(value, Enum):
            return self._copy(value.value, depth + 1)
        if isinstance(value, str):
            self.size += len(value)
            return str.__str__(value)
        if scalar := scalars.BY_TYPE.get(cls):
            return self._copy(scalar.write(value), depth)
        if isinstance(value, list | tuple | set | frozenset | deque):
            return [self._copy(item, depth + 1) for item in value]
        if (fields := _fields(value)) is None:
            return f"<{classes.full_name(cls)}>"
        return {str(key): self._copy(item, depth + 1) for key, item in fields.items()}


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(value) if hasattr(type(value), "model_fields") else None


def tags(given: Any) -> dict[str, str]:
    """A tag from a list has an empty value."""
    if isinstance(given, Mapping):
        return {str(name): str(value) for name, value in given.items()}
    return dict.fromkeys(map(str, [given] if isinstance(given, str) else given or ()), "")


def exception(error: BaseException) -> str:
    """Text, since the exception itself would keep every frame of its traceback alive."""
    name = classes.full_name(type(error)).removeprefix("builtins.")
    try:
        message = str(error)
    except Exception:
        message = ""
    # Left out and not cut, because half a secret is not recognised.
    return f"{name}: {message}" if 0 < len(message) <= _LONGEST_EXCEPTION else name
