"""An exception's state, and an exception made from it without calling its own constructor."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

# An exception often holds a live thing, such as a cursor. It is raised again without it.
LEFT_OUT = "<not recorded>"

# What built-in exceptions hold outside `args` and `__dict__`.
_SLOTS = ("filename", "filename2", "name", "path")


def state(error: Exception, encode: Callable[[Any], Any]) -> dict[str, Any]:
    fields = {"message": str(error), "args": [encode(arg) for arg in error.args]}
    if _is_validation_error(type(error)):
        invalid: Any = error
        problems = invalid.errors(include_url=False)
        problems = [{key: encode(value) for key, value in each.items()} for each in problems]
        return {**fields, "title": invalid.title, "errors": problems}
    slots = _slots(error)
    attributes = {name: value for name in slots if (value := getattr(error, name)) is not None}
    attributes = {name: encode(value) for name, value in (attributes | vars(error)).items()}
    return {**fields, "attributes": attributes} if attributes else fields


def rebuild(cls: type[Exception], state: dict[str, Any]) -> Exception:
    if _is_validation_error(cls):
        return _validation_error(cls, state)
    error = _bare(cls, state)
    with suppress(Exception):
        if str(error) == state.get("message", str(error)):
            return error
    # Its message is made from something that was left out.
    namespace = {
        "__str__": lambda _: state["message"],
        "__module__": cls.__module__,
        "__qualname__": cls.__qualname__,
    }
    return _bare(type(cls.__name__, (cls,), namespace), state)


def _bare(cls: type[Exception], state: dict[str, Any]) -> Exception:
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
    """pydantic's can be neither subclassed nor made in the usual way."""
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
