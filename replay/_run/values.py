"""Python values as readable JSON, and back.

What JSON lacks is an object with one of the tags below as a key:

    {"$decimal": "45.00"}   {"$tuple": [1, 2]}   {"$dataclass": "shop.tools.Order", "id": "4821"}

Fields keep their names as keys, so that redaction by name finds them. An instance is put
together from its state, without running its constructor: that has had its effect on the state.
"""

import dataclasses
import math
import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from enum import Enum, Flag
from functools import cached_property
from typing import Any

from replay._interaction.jsonbody import to_text
from replay._redaction import MARKER
from replay._run import classes, exceptions, scalars

_COLLECTIONS = {f"${cls.__name__}": cls for cls in (tuple, set, frozenset, deque)}
_MAPPINGS = {"$dict": dict, "$ordered_dict": OrderedDict, "$counter": Counter}
_TAG_OF: dict[type, str] = {cls: tag for tag, cls in (_COLLECTIONS | _MAPPINGS).items()}


class Unsupported(Exception):
    """The message describes the value, as in "a sqlite3.Row"."""


def _is_pydantic(cls: type, *names: str) -> bool:
    bases = (getattr(sys.modules.get("pydantic"), name, ()) for name in names or ["BaseModel"])
    return issubclass(cls, tuple(bases))


_KINDS: dict[str, Callable[[type], bool]] = {
    "$enum": lambda cls: issubclass(cls, Enum),
    "$exception": lambda cls: issubclass(cls, Exception),
    "$named_tuple": lambda cls: issubclass(cls, tuple) and hasattr(cls, "_fields"),
    "$dataclass": lambda cls: dataclasses.is_dataclass(cls) and not issubclass(cls, dict | list),
    "$pydantic": _is_pydantic,
    "$masked": lambda cls: _is_pydantic(cls, "SecretStr", "SecretBytes"),
}
_TAGS = frozenset({*_COLLECTIONS, *_MAPPINGS, *_KINDS, *scalars.BY_TAG})


class Encoder:
    """Makes plain data that shares nothing mutable with the value."""

    def __init__(self, name: Callable[[type], str] = classes.full_name) -> None:
        self._name = name

    def encode(self, value: Any) -> Any:
        try:
            return self._value(value)
        except RecursionError:
            raise Unsupported("a value that contains itself") from None

    def _value(self, value: Any) -> Any:
        cls = type(value)
        if value is None or cls in (str, int, bool) or (cls is float and math.isfinite(value)):
            return value
        if cls is list:
            return [self._value(item) for item in value]
        if cls is dict and all(type(key) is str for key in value) and _TAGS.isdisjoint(value):
            return self._fields(value)
        if scalar := scalars.BY_TYPE.get(cls):
            return {scalar.tag: scalar.write(value)}
        if tag := _TAG_OF.get(cls):
            return {tag: self._items(value)}
        for tag, is_kind in _KINDS.items():
            if is_kind(cls):
                return {tag: self._name(cls), **self._state(tag, value)}
        raise Unsupported(f"a {classes.full_name(cls).removeprefix('builtins.')}")

    def _fields(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._value(value) for name, value in fields.items()}

    def _items(self, value: Any) -> list[Any]:
        if isinstance(value, dict):
            return [
                {key: self._value(item)} if type(key) is str else self._value([key, item])
                for key, item in value.items()
            ]
        items = [self._value(item) for item in value]
        # A set's order differs from one process to the next.
        return sorted(items, key=to_text) if isinstance(value, set | frozenset) else items

    def _state(self, tag: str, value: Any) -> dict[str, Any]:
        match tag:
            case "$enum":
                return {"value": value.value} if isinstance(value, Flag) else {"name": value.name}
            case "$exception":
                return exceptions.state(value, self._leniently)
            case "$named_tuple":
                return self._fields(value._asdict())
            case "$dataclass":
                return self._dataclass(value)
            case "$pydantic":
                return self._model(value)
        return {}  # What pydantic masks is never written.

    def _leniently(self, value: Any) -> Any:
        try:
            return self._value(value)
        except (Unsupported, RecursionError):
            return exceptions.LEFT_OUT

    def _dataclass(self, value: Any) -> dict[str, Any]:
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        others = {
            name: item
            for name, item in getattr(value, "__dict__", {}).items()
            if name not in fields
            and not name.startswith("__")
            and not isinstance(getattr(type(value), name, None), cached_property)
        }
        return self._fields(fields | ({"$attributes": others} if others else {}))

    def _model(self, model: Any) -> dict[str, Any]:
        fields = {name: getattr(model, name) for name in type(model).model_fields}
        more = {
            "$unset": sorted(fields.keys() - model.model_fields_set),
            "$extra": model.__pydantic_extra__,
            "$private": model.__pydantic_private__,
        }
        try:
            return self._fields(fields | {name: part for name, part in more.items() if part})
        except Unsupported:
            # A field of a type such as a URL, which pydantic itself may be able to read back.
            with suppress(Exception):
                dump = model.model_dump(
                    mode="json", by_alias=True, exclude_unset=True, round_trip=True
                )
                if type(model).model_validate_json(to_text(dump)) == model:
                    return {"$json": dump}
            raise


class Decoder:
    """Data that does not fit the classes as they are now raises `ValueError` or the like."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._classes: dict[tuple[str, str], Any] = {}

    def decode(self, data: Any) -> Any:
        if isinstance(data, list):
            return [self.decode(item) for item in data]
        if not isinstance(data, dict):
            return data
        tag = next((key for key in data if key in _TAGS), None)
        if tag is None:
            return {key: self.decode(item) for key, item in data.items()}
        if data[tag] == MARKER and tag != "$bytes":
            return MARKER
        if tag in scalars.BY_TAG:
            return scalars.BY_TAG[tag].read(data[tag])
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](map(self.decode, data[tag]))
        if tag in _MAPPINGS:
            return _MAPPINGS[tag](dict(map(self._pair, data[tag])))
        if (key := (tag, data[tag])) not in self._classes:
            self._classes[key] = classes.find(data[tag], _KINDS[tag], self._function)
        if tag == "$pydantic" and "$json" in data:
            return self._classes[key].model_validate_json(to_text(data["$json"]))
        state = {name: self.decode(item) for name, item in data.items() if name != tag}
        return _instance(tag, self._classes[key], state)

    def _pair(self, item: Any) -> tuple[Any, Any]:
        key, value = next(iter(item.items())) if isinstance(item, dict) else item
        return self.decode(key), self.decode(value)


def _instance(tag: str, cls: Any, state: dict[str, Any]) -> Any:
    match tag:
        case "$enum":
            return cls[state["name"]] if "name" in state else cls(state["value"])
        case "$exception":
            return exceptions.rebuild(cls, state)
        case "$named_tuple":
            state = cls._field_defaults | state
            _check_fields(cls, cls._fields, state)
            return tuple.__new__(cls, [state[name] for name in cls._fields])
        case "$dataclass":
            return _dataclass(cls, state)
        case "$pydantic":
            return _model(cls, state)
    return cls(MARKER if _is_pydantic(cls, "SecretStr") else MARKER.encode())


def _dataclass(cls: Any, state: dict[str, Any]) -> Any:
    instance, fields = object.__new__(cls), dataclasses.fields(cls)
    if others := state.pop("$attributes", None):
        vars(instance).update(others)
    for field in fields:
        if field.name not in state and field.default_factory is not dataclasses.MISSING:
            state[field.name] = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            state.setdefault(field.name, field.default)
    _check_fields(cls, [field.name for field in fields], state)
    for name, value in state.items():
        object.__setattr__(instance, name, value)
    return instance


def _model(cls: Any, state: dict[str, Any]) -> Any:
    extra, private = state.pop("$extra", {}), state.pop("$private", {})
    unset = set(state.pop("$unset", ()))
    given = {*state, *extra} - unset
    for name, field in cls.model_fields.items():
        if name not in state and not field.is_required():
            state[name] = field.get_default(call_default_factory=True)
    _check_fields(cls, cls.model_fields, state)
    model = object.__new__(cls)
    model.__setstate__(
        {
            "__dict__": state,
            "__pydantic_fields_set__": given,
            "__pydantic_extra__": extra if cls.model_config.get("extra") == "allow" else None,
            "__pydantic_private__": private if cls.__private_attributes__ else None,
        }
    )
    return model


def _check_fields(cls: type, fields: Collection[str], state: Collection[str]) -> None:
    if gone := [name for name in state if name not in fields]:
        raise ValueError(f"{cls.__name__} has no field {gone[0]!r}")
    if new := [name for name in fields if name not in state]:
        raise ValueError(f"it lacks the field {new[0]!r} of {cls.__name__}")
