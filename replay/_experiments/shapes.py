"""The shape of a JSON value, and how one shape differs from another.

A shape has fields and types, and no values. The items of a list share one shape, and so do the
values of an object whose keys are ids. What only the data decides is no drift: a null, an empty
list, or a field that some items had and others lacked.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any

from replay._experiments.endpoints import is_id
from replay._redaction.scanner import MARKER

_TYPES = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "an object",
}
_ITEMS = "[]"
_BY_ID = ".*"
# Two names that are so alike, from 0 to 1, are taken for the old and the new name of one field.
_ALIKE = 0.6


@dataclass(frozen=True, slots=True)
class ShapeChange:
    """One difference in words. One that is not drift is only a note."""

    text: str
    is_drift: bool


@dataclass(slots=True)
class _Shape:
    """All that stood at one path of a value."""

    types: set[str] = field(default_factory=set)
    # The shapes below, each under its step in a path: `.name`, `[]` or `.*`.
    parts: dict[str, "_Shape"] = field(default_factory=dict)
    count: int = 0
    objects: int = 0
    first: Any = None

    def add(self, value: Any) -> None:
        if not self.count:
            self.first = value
        self.count += 1
        if isinstance(value, str) and value.startswith((MARKER, "__BOUND_")):
            return  # A stand-in is a string whatever it stands for.
        self.types.add(_TYPES.get(type(value), "a number"))
        if isinstance(value, list):
            for item in value:
                self._part(_ITEMS).add(item)
        elif isinstance(value, dict):
            self.objects += 1
            is_by_id = all(map(is_id, value))
            for key, item in value.items():
                self._part(_BY_ID if is_by_id else f".{key}").add(item)

    def fields_missing_from(self, other: "_Shape") -> list[str]:
        steps = (step for step in self.parts if step not in (_ITEMS, _BY_ID))
        return [step for step in steps if step not in other.parts]

    def _part(self, step: str) -> "_Shape":
        if step not in self.parts:
            self.parts[step] = _Shape()
        return self.parts[step]


def compare_shapes(recorded: Any, live: Any) -> list[ShapeChange]:
    """Return how the shape of `live` differs from that of `recorded`."""
    old = _Shape()
    old.add(recorded)
    new = _Shape()
    new.add(live)
    return list(_changes(old, new, ""))


def _changes(old: _Shape, new: _Shape, path: str) -> Iterator[ShapeChange]:
    was = old.types - {"null"}
    now = new.types - {"null"}
    if was and now - was:
        text = f"{_shown(path)} was {' or '.join(sorted(was))}, and is now "
        yield ShapeChange(text + " or ".join(sorted(now)), is_drift=True)
    elif was and new.types == {"null"} and "null" not in old.types:
        yield ShapeChange(f"{_shown(path)} is now null", is_drift=not path)
    if old.objects and new.objects:
        yield from _field_changes(old, new, path)
    if _ITEMS in old.parts and now == {"a list"} and _ITEMS not in new.parts:
        yield ShapeChange(f"{_shown(path)} is empty now, so its items were not compared", False)
    for step, part in old.parts.items():
        if step in new.parts:
            yield from _changes(part, new.parts[step], path + step)


def _field_changes(old: _Shape, new: _Shape, path: str) -> Iterator[ShapeChange]:
    added = new.fields_missing_from(old)
    missing = old.fields_missing_from(new)
    is_only_pair = len(added) == len(missing) == 1
    for step in missing:
        name = _shown(path + step)
        part = old.parts[step]
        if part.count < old.objects:
            yield ShapeChange(f"{name}, which only some items had, is in none now", is_drift=False)
            continue
        same_type = [other for other in added if new.parts[other].types == part.types]
        likely = (
            other
            for other in same_type
            if is_only_pair or new.parts[other].first == part.first or _are_alike(step, other)
        )
        if renamed := next(likely, None):
            added.remove(renamed)
            yield ShapeChange(f"{name} is gone, perhaps renamed to {renamed[1:]}", is_drift=True)
        else:
            yield ShapeChange(f"{name} is gone", is_drift=True)
    for step in added:
        yield ShapeChange(f"{_shown(path + step)} is new", is_drift=False)


def _are_alike(old: str, new: str) -> bool:
    return SequenceMatcher(None, old.lower(), new.lower()).ratio() >= _ALIKE


def _shown(path: str) -> str:
    return path.removeprefix(".") or "the body"
