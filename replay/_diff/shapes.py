"""The shape of a JSON value, and how one shape differs from another, for the diff and for drift.

A shape has fields and types, and no values. The items of a list share one shape, and so do the
values of an object whose keys are ids. What only the data decides is no drift: a null, an empty
list, or a field that some items had and others lacked.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any

from replay._diff.endpoints import is_id
from replay._interaction.json_body import NOT_JSON, parse
from replay._redaction.placeholders import BOUND
from replay._redaction.scanner import MARKER
from replay._text import shorten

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

    @classmethod
    def of(cls, value: Any) -> "_Shape":
        shape = cls()
        shape.add(value)
        return shape

    def add(self, value: Any) -> None:
        if not self.count:
            self.first = value
        self.count += 1
        if isinstance(value, str) and value.startswith((MARKER, BOUND)):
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


def as_reply(text: str) -> Any:
    """Return a reply's JSON value, or its text if it is not JSON."""
    value = parse(text.encode(errors="replace"))
    if value is NOT_JSON:
        return text
    return value


def named_leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf of a JSON value, after the name of the field that holds it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from named_leaves(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from named_leaves(item, name)
    else:
        yield name, value


def changed_shape(old: Any, new: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the fields that only the old value has, and those that only the new one has."""
    if old == new or not any(isinstance(value, dict | list) for value in (old, new)):
        return (), ()
    before = _Shape.of(old)
    after = _Shape.of(new)
    return tuple(_only_in(before, after, "")), tuple(_only_in(after, before, ""))


def compare_shapes(recorded: Any, live: Any) -> list[ShapeChange]:
    """Return how the shape of `live` differs from that of `recorded`."""
    return list(_changes(_Shape.of(recorded), _Shape.of(live), ""))


def _only_in(shape: _Shape, other: _Shape, path: str) -> Iterator[str]:
    types = shape.types - {"null"}
    others = other.types - {"null"}
    if types and others and types.isdisjoint(others):
        yield _with_types(path, shape)
    missing = shape.fields_missing_from(other)
    for step, part in shape.parts.items():
        if step in other.parts:
            yield from _only_in(part, other.parts[step], path + step)
        elif other.objects and step in missing:
            yield _with_types(path + step, part)


def _with_types(path: str, shape: _Shape) -> str:
    types = sorted(name.rpartition(" ")[2] for name in shape.types - {"null"})
    name = path.removeprefix(".") or "the whole reply"
    return f"{shorten(name)}: {' or '.join(types) or 'null'}"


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
