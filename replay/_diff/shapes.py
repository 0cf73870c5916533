"""Replies of a backend that have another shape: other fields, or fields of another type."""

from collections.abc import Iterator
from typing import Any

from replay._interaction.json_body import NOT_JSON, parse
from replay._text import shorten

# The types that each path holds. Items of a list share the path `[]`.
_Shape = dict[tuple[str, ...], set[str]]

_ITEM = "[]"
_TYPES = {
    dict: "object",
    list: "list",
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
}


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
    before = _shape(old)
    after = _shape(new)
    return tuple(_only_in(before, after)), tuple(_only_in(after, before))


def _only_in(shape: _Shape, other: _Shape) -> Iterator[str]:
    """A null or an empty list says nothing of what would be there."""
    for path, types in shape.items():
        if path in other:
            differs = bool(types and other[path]) and types.isdisjoint(other[path])
        else:
            differs = path[-1] != _ITEM and "object" in other.get(path[:-1], ())
        if differs:
            name = ".".join(path).replace(f".{_ITEM}", _ITEM) or "the whole reply"
            yield f"{shorten(name)}: {' or '.join(sorted(types)) or 'null'}"


def _shape(value: Any) -> _Shape:
    shape: _Shape = {}

    def add(item: Any, path: tuple[str, ...]) -> None:
        types = shape.setdefault(path, set())
        if item is not None:
            types.add(_TYPES.get(type(item), "number"))
        if isinstance(item, dict):
            for key, field in item.items():
                add(field, (*path, key))
        elif isinstance(item, list):
            for member in item:
                add(member, (*path, _ITEM))

    add(value, ())
    return shape
