"""Names for functions and classes, and the way back from a name to a class.

A name in a cassette is only ever compared with the names of classes that exist already, so a
cassette can import nothing.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args, get_type_hints


def full_name(thing: Any) -> str:
    """`shop.tools.Order`."""
    module = getattr(thing, "__module__", None)
    if module in ("__main__", "__mp_main__"):  # Production runs what a test imports.
        main = sys.modules.get(module)
        spec, file = getattr(main, "__spec__", None), getattr(main, "__file__", None)
        module = spec.name if spec else Path(file).stem if file else module
    return f"{module}.{_inner_name(thing)}" if module else _inner_name(thing)


def short_name(thing: Any) -> str:
    """`tools.Order`. What comes before depends on where the program was started from."""
    words = _inner_name(thing).count(".") + 2
    return ".".join(full_name(thing).split(".")[-words:])


def _inner_name(thing: Any) -> str:
    return str(thing.__qualname__).replace(".<locals>", "")


def find(name: str, is_kind: Callable[[type], bool], function: Callable[..., Any]) -> Any:
    """The class of this name and kind that `function` most likely means, or `ValueError`."""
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
    if isinstance(found := getattr(sys.modules.get(module), "__dict__", {}).get(last), type):
        yield found


def _mentioned(function: Callable[..., Any]) -> Iterator[type]:
    """In its annotations and closure, and in the annotations of those classes in turn."""
    function = inspect.unwrap(function)
    waiting = _annotations(function)
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The cell is still empty.
            waiting += [cell.cell_contents] * isinstance(cell.cell_contents, type)
    seen: dict[int, Any] = {}
    while waiting:
        if id(hint := waiting.pop()) not in seen:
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
