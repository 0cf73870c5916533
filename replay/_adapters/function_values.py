"""Python values as readable JSON, and back.

What JSON lacks is an object with one of the tags below as a key:

    {"$decimal": "45.00"}   {"$tuple": [1, 2]}   {"$dataclass": "shop.tools.Order", "id": "4821"}

Fields keep their names as keys, so that redaction by name finds them. An instance is put
together from its state, without running its constructor: that has had its effect on the state.

A name in a cassette is only ever compared with the names of classes that exist already, so a
cassette can import nothing.
"""

import dataclasses
import inspect
import math
import sys
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from fractions import Fraction
from functools import cached_property
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple, get_args, get_type_hints
from uuid import UUID
from zoneinfo import ZoneInfo

from replay._adapters.large_values import BytesAsText
from replay._interaction.json_body import to_text
from replay._redaction.scanner import MARKER

# An exception often holds a live thing, such as a cursor. It is raised again without it.
_LEFT_OUT = "<not recorded>"

# What built-in exceptions hold outside `args` and `__dict__`.
_SLOTS = ("filename", "filename2", "name", "path")

_COLLECTIONS = {f"${cls.__name__}": cls for cls in (tuple, set, frozenset, deque)}
_MAPPINGS = {"$dict": dict, "$ordered_dict": OrderedDict, "$counter": Counter}
_TAG_OF: dict[type, str] = {cls: tag for tag, cls in (_COLLECTIONS | _MAPPINGS).items()}

# The tags whose value names a class, each with the test for a class of that kind.
_KINDS: dict[str, Callable[[type], bool]] = {
    "$enum": lambda cls: issubclass(cls, Enum),
    "$exception": lambda cls: issubclass(cls, Exception),
    "$named_tuple": lambda cls: issubclass(cls, tuple) and hasattr(cls, "_fields"),
    "$dataclass": lambda cls: dataclasses.is_dataclass(cls) and not issubclass(cls, dict | list),
    "$pydantic": lambda cls: _is_pydantic(cls, "BaseModel"),
    "$masked": lambda cls: _is_pydantic(cls, "SecretStr", "SecretBytes"),
}


class Scalar(NamedTuple):
    """How one type is written as a string under a tag, and read back."""

    tag: str
    read: Callable[[str], Any]
    write: Callable[[Any], str] = str


def _write_with_zone(value: datetime | time) -> str:
    """Add the zone's name in brackets, as in RFC 9557, since an offset knows no summer time."""
    if isinstance(value.tzinfo, ZoneInfo) and value.tzinfo.key:
        return f"{value.isoformat()}[{value.tzinfo.key}]"
    return value.isoformat()


def _read_datetime(text: str) -> datetime:
    stamp, _, zone = text.removesuffix("]").partition("[")
    value = datetime.fromisoformat(stamp)
    if not zone:
        return value
    zoned = value.replace(tzinfo=ZoneInfo(zone))
    if zoned.utcoffset() == value.utcoffset():
        return zoned
    return zoned.replace(fold=1)  # The hour that comes twice when summer time ends.


def _read_time(text: str) -> time:
    stamp, _, zone = text.removesuffix("]").partition("[")
    value = time.fromisoformat(stamp)
    if not zone:
        return value
    return value.replace(tzinfo=ZoneInfo(zone))


def _read_timedelta(text: str) -> timedelta:
    days, _, clock = text.rpartition(", ")
    hours, minutes, seconds = map(float, clock.split(":"))
    return timedelta(int(days.partition(" ")[0] or 0), seconds, hours=hours, minutes=minutes)


def _write_bytes(data: bytes) -> str:
    """Keep text as text, where people and redaction can read it, and write the rest as base64."""
    try:
        if b"\0" not in data and not data.startswith(b"base64:"):
            return data.decode()
    except UnicodeDecodeError:
        pass
    return f"base64:{b64encode(data).decode()}"


def _read_bytes(text: str) -> bytes:
    if text.startswith("base64:"):
        return b64decode(text.removeprefix("base64:"), validate=True)
    return text.encode()


# The values that JSON lacks and that can be written as one string.
SCALARS: dict[type, Scalar] = {
    float: Scalar("$float", float),  # NaN and the infinities.
    complex: Scalar("$complex", complex),
    Decimal: Scalar("$decimal", Decimal),
    Fraction: Scalar("$fraction", Fraction),
    bytes: Scalar("$bytes", _read_bytes, _write_bytes),
    bytearray: Scalar("$bytearray", lambda text: bytearray(_read_bytes(text)), _write_bytes),
    date: Scalar("$date", date.fromisoformat),
    datetime: Scalar("$datetime", _read_datetime, _write_with_zone),
    time: Scalar("$time", _read_time, _write_with_zone),
    timedelta: Scalar("$timedelta", _read_timedelta),
    UUID: Scalar("$uuid", UUID),
    type(Path()): Scalar("$path", Path, PurePath.as_posix),
    PurePosixPath: Scalar("$posix_path", PurePosixPath),
    PureWindowsPath: Scalar("$windows_path", PureWindowsPath),
}
_BY_TAG = {scalar.tag: scalar for scalar in SCALARS.values()}
_TAGS = frozenset({*_COLLECTIONS, *_MAPPINGS, *_KINDS, *_BY_TAG})


def full_name(thing: Any) -> str:
    """Return the dotted name of a class or function, such as `shop.tools.Order`."""
    module = getattr(thing, "__module__", None)
    if module in ("__main__", "__mp_main__"):  # Production runs what a test imports.
        module = _importable_name(module)
    if not module:
        return _inner_name(thing)
    return f"{module}.{_inner_name(thing)}"


def short_name(thing: Any) -> str:
    """Return the name with only its last module, such as `tools.Order`.

    The packages before that depend on where the program was started from.
    """
    words = _inner_name(thing).count(".") + 2
    return ".".join(full_name(thing).split(".")[-words:])


class Unsupported(Exception):
    """A value that cannot be encoded. The message describes it, as in "a sqlite3.Row"."""


class Encoder:
    """A converter of Python values to plain data. `name` says how a class is named."""

    def __init__(self, name: Callable[[type], str] = full_name) -> None:
        self._name = name

    def encode(self, value: Any) -> Any:
        """Return data that shares nothing mutable with `value`, or raise `Unsupported`."""
        try:
            return self._value(value)
        except RecursionError:
            raise Unsupported("a value that contains itself") from None

    def outline(self, value: Any) -> Any:
        """Return the outermost level of a large value's data, as `large_values.Dialect` says."""
        cls = type(value)
        if cls is list or (cls is dict and value.keys().isdisjoint(_TAGS)):
            return value
        if cls is bytes:
            return {SCALARS[bytes].tag: BytesAsText(value)}
        if cls in (tuple, deque):
            return {_TAG_OF[cls]: list(value)}
        tag = next((tag for tag, is_kind in _KINDS.items() if is_kind(cls)), None)
        if tag in ("$named_tuple", "$dataclass", "$pydantic"):
            return {tag: self._name(cls), **_Shallow()._state(tag, value)}
        return None

    def _value(self, value: Any) -> Any:
        cls = type(value)
        if value is None or cls in (str, int, bool) or (cls is float and math.isfinite(value)):
            return value
        if cls is list:
            return [self._value(item) for item in value]
        if cls is dict and all(type(key) is str for key in value) and _TAGS.isdisjoint(value):
            return self._fields(value)
        if scalar := SCALARS.get(cls):
            return {scalar.tag: scalar.write(value)}
        if tag := _TAG_OF.get(cls):
            return {tag: self._items(value)}
        for tag, is_kind in _KINDS.items():
            if is_kind(cls):
                return {tag: self._name(cls), **self._state(tag, value)}
        raise Unsupported(f"a {full_name(cls).removeprefix('builtins.')}")

    def _fields(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._value(value) for name, value in fields.items()}

    def _items(self, value: Any) -> list[Any]:
        if isinstance(value, dict):
            return [self._pair(key, item) for key, item in value.items()]
        items = [self._value(item) for item in value]
        if isinstance(value, set | frozenset):  # Its order differs from one process to the next.
            items.sort(key=to_text)
        return items

    def _pair(self, key: Any, item: Any) -> Any:
        if type(key) is str:  # It stays a key, so that redaction by name finds it.
            return {key: self._value(item)}
        return self._value([key, item])

    def _state(self, tag: str, value: Any) -> dict[str, Any]:
        match tag:
            case "$enum" if isinstance(value, Flag):
                return {"value": value.value}
            case "$enum":
                return {"name": value.name}
            case "$exception":
                return _exception_state(value, self._leniently)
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
            return _LEFT_OUT

    def _dataclass(self, value: Any) -> dict[str, Any]:
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        others = {
            name: item
            for name, item in getattr(value, "__dict__", {}).items()
            if name not in fields
            and not name.startswith("__")
            and not isinstance(getattr(type(value), name, None), cached_property)
        }
        if others:
            fields["$attributes"] = others
        return self._fields(fields)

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


class _Shallow(Encoder):
    """An encoder that leaves the fields of an instance as they are."""

    def _value(self, value: Any) -> Any:
        return value


class Decoder:
    """A converter of plain data to Python values, with the classes that `function` would use."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._classes: dict[tuple[str, str], Any] = {}

    def decode(self, data: Any) -> Any:
        """Return the value. Raise `ValueError` or the like if `data` no longer fits its class."""
        if isinstance(data, list):
            return [self.decode(item) for item in data]
        if not isinstance(data, dict):
            return data
        tag = next((key for key in data if key in _TAGS), None)
        if tag is None:
            return {key: self.decode(item) for key, item in data.items()}
        if str(data[tag]).startswith(MARKER) and tag != "$bytes":
            return data[tag]
        if tag in _BY_TAG:
            return _BY_TAG[tag].read(data[tag])
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](map(self.decode, data[tag]))
        if tag in _MAPPINGS:
            return _MAPPINGS[tag](dict(map(self._pair, data[tag])))
        key = (tag, data[tag])
        if key not in self._classes:
            self._classes[key] = _find_class(data[tag], _KINDS[tag], self._function)
        if tag == "$pydantic" and "$json" in data:
            return self._classes[key].model_validate_json(to_text(data["$json"]))
        state = {name: self.decode(item) for name, item in data.items() if name != tag}
        return _instance(tag, self._classes[key], state)

    def _pair(self, item: Any) -> tuple[Any, Any]:
        if isinstance(item, dict):
            item = next(iter(item.items()))
        key, value = item
        return self.decode(key), self.decode(value)


def _importable_name(main: str) -> str:
    """Return the name that the running script would have if it were imported."""
    script = sys.modules.get(main)
    if spec := getattr(script, "__spec__", None):
        return str(spec.name)
    if file := getattr(script, "__file__", None):
        return Path(file).stem
    return main


def _inner_name(thing: Any) -> str:
    return str(thing.__qualname__).replace(".<locals>", "")


def _find_class(name: str, is_kind: Callable[[type], bool], function: Callable[..., Any]) -> Any:
    """Return the class of this name and kind that `function` most likely means."""
    last = name.rpartition(".")[2]
    for source in (_in_module(name), _mentioned(function), _every_class()):
        fitting = [
            cls
            for cls in source
            if cls.__qualname__.endswith(last)
            and f".{name}".endswith(f".{short_name(cls)}")
            and is_kind(cls)
        ]
        fitting = [cls for cls in fitting if full_name(cls) == name] or fitting
        if len(set(map(full_name, fitting))) == 1:
            return fitting[-1]  # A class defined in a function exists once for each call.
    raise ValueError(
        f"no class of that kind is loaded as {name}. If it still exists, import it in the test"
    )


def _in_module(name: str) -> Iterator[type]:
    module, _, last = name.rpartition(".")
    # Not getattr, with which a lazy module would import something.
    found = getattr(sys.modules.get(module), "__dict__", {}).get(last)
    if isinstance(found, type):
        yield found


def _mentioned(function: Callable[..., Any]) -> Iterator[type]:
    """Yield the classes in a function's annotations and closure, and in theirs in turn."""
    function = inspect.unwrap(function)
    waiting = _annotations(function)
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The cell is still empty.
            if isinstance(cell.cell_contents, type):
                waiting.append(cell.cell_contents)
    seen: dict[int, Any] = {}  # By id, since a hint may be unhashable.
    while waiting:
        hint = waiting.pop()
        if id(hint) in seen:
            continue
        seen[id(hint)] = hint
        waiting += get_args(hint)
        if isinstance(hint, type):
            yield hint
            waiting += _annotations(hint)


def _annotations(thing: Any) -> list[Any]:
    for read in (get_type_hints, inspect.get_annotations):
        with suppress(Exception):  # An annotation may name what only a type checker imports.
            return list(read(thing).values())
    return []


def _every_class() -> Iterator[type]:
    classes: list[type] = [object]
    seen = set()
    for cls in classes:
        subclasses: list[type] = type.__subclasses__(cls)
        for subclass in subclasses:
            if id(subclass) not in seen:
                seen.add(id(subclass))
                classes.append(subclass)
                yield subclass


def _is_pydantic(cls: type, *names: str) -> bool:
    """Whether `cls` derives from one of pydantic's classes `names`. It imports nothing."""
    pydantic = sys.modules.get("pydantic")
    return issubclass(cls, tuple(getattr(pydantic, name, ()) for name in names))


def _instance(tag: str, cls: Any, state: dict[str, Any]) -> Any:
    match tag:
        case "$enum" if "name" in state:
            return cls[state["name"]]
        case "$enum":
            return cls(state["value"])
        case "$exception":
            return _rebuild_exception(cls, state)
        case "$named_tuple":
            state = cls._field_defaults | state
            _check_fields(cls, cls._fields, state)
            return tuple.__new__(cls, [state[name] for name in cls._fields])
        case "$dataclass":
            return _rebuild_dataclass(cls, state)
        case "$pydantic":
            return _rebuild_model(cls, state)
    if _is_pydantic(cls, "SecretStr"):
        return cls(MARKER)
    return cls(MARKER.encode())


def _rebuild_dataclass(cls: Any, state: dict[str, Any]) -> Any:
    instance = object.__new__(cls)
    fields = dataclasses.fields(cls)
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


def _rebuild_model(cls: Any, state: dict[str, Any]) -> Any:
    extra = state.pop("$extra", {})
    private = state.pop("$private", {})
    unset = set(state.pop("$unset", ()))
    fields_set = {*state, *extra} - unset
    for name, field in cls.model_fields.items():
        if name not in state and not field.is_required():
            state[name] = field.get_default(call_default_factory=True)
    _check_fields(cls, cls.model_fields, state)
    model = object.__new__(cls)
    model.__setstate__(
        {
            "__dict__": state,
            "__pydantic_fields_set__": fields_set,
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


def _exception_state(error: Exception, encode: Callable[[Any], Any]) -> dict[str, Any]:
    """Return an exception's message, arguments and attributes as plain data."""
    fields: dict[str, Any] = {"message": str(error), "args": [encode(arg) for arg in error.args]}
    if _is_validation_error(type(error)):
        invalid: Any = error
        problems = [
            {key: encode(value) for key, value in problem.items()}
            for problem in invalid.errors(include_url=False)
        ]
        return {**fields, "title": invalid.title, "errors": problems}
    slots = {name: getattr(error, name) for name in _slots(error)}
    attributes = {name: value for name, value in slots.items() if value is not None}
    attributes.update(vars(error))
    if attributes:
        fields["attributes"] = {name: encode(value) for name, value in attributes.items()}
    return fields


def _rebuild_exception(cls: type[Exception], state: dict[str, Any]) -> Exception:
    """Make an exception from its state, without calling its own constructor."""
    if _is_validation_error(cls):
        return _validation_error(cls, state)
    error = _bare_exception(cls, state)
    with suppress(Exception):
        if str(error) == state.get("message", str(error)):
            return error
    # Its message is made from something that was left out.
    namespace = {
        "__str__": lambda _: state["message"],
        "__module__": cls.__module__,
        "__qualname__": cls.__qualname__,
    }
    return _bare_exception(type(cls.__name__, (cls,), namespace), state)


def _bare_exception(cls: type[Exception], state: dict[str, Any]) -> Exception:
    """Make an exception with only the constructor of its built-in base."""
    args = tuple(state["args"] if "args" in state else [state["message"]])
    built_in: Any = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    error: Exception
    try:
        error = built_in.__new__(cls, *args)
    except TypeError:  # A class written in C, or one with two built-in bases.
        error = cls.__new__(cls, *args)
    with suppress(TypeError):
        built_in.__init__(error, *args)
    error.args = args
    for name, value in state.get("attributes", {}).items():
        if name in _slots(error):
            object.__setattr__(error, name, value)
        else:
            vars(error)[name] = value
    return error


def _slots(error: Exception) -> list[str]:
    bases = [base for base in type(error).__mro__ if base.__module__ == "builtins"]
    return [name for name in _SLOTS if any(name in vars(base) for base in bases)]


def _is_validation_error(cls: type) -> bool:
    """Whether `cls` is pydantic's error, which can be neither subclassed nor made as usual."""
    return cls.__name__ == "ValidationError" and cls.__module__.startswith("pydantic_core")


def _validation_error(cls: Any, state: dict[str, Any]) -> Exception:
    from pydantic_core import PydanticCustomError

    def line(problem: dict[str, Any]) -> dict[str, Any]:
        try:
            cls.from_exception_data("", [problem])
        except (KeyError, TypeError):
            custom = PydanticCustomError(problem["type"], problem["msg"], problem.get("ctx"))
            return {**problem, "type": custom}
        return problem

    error: Exception = cls.from_exception_data(state["title"], list(map(line, state["errors"])))
    return error
