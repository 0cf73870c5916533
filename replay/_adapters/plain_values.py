"""Python values as a model sees them: plain JSON or text, with no tags that name their types.

`replay.tool` writes its calls so, since they are never decoded again. An imported trace has only
this form of a frozen function's result, from which the value has to be guessed.
"""

import ast
import json
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from decimal import Decimal
from enum import Enum
from typing import Any, get_args, get_type_hints

from replay._adapters.function_values import SCALARS
from replay._adapters.large_values import BytesAsText, Dialect
from replay._interaction.json_body import NOT_JSON, parse


def as_data(value: Any) -> Any:
    """Return a value as plain data, or else the name of its type."""
    try:
        return _through_json(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _through_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=_plain), parse_constant=str)


def _outline(value: Any) -> Any:
    """Return the outermost level of what `_through_json` gives, as `Dialect` says."""
    if type(value) is bytes:
        return BytesAsText(value)
    if type(value) in (list, dict):
        return value
    if type(value) is tuple:
        return list(value)
    if isinstance(value, list | dict | tuple):
        return None
    return _plain(value)


def _plain(value: Any) -> Any:
    """Return what stands in JSON for a value that JSON lacks. One that is not data is named."""
    if scalar := SCALARS.get(type(value)):
        return scalar.write(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, set | frozenset):  # Its order differs from one process to the next.
        return sorted(map(as_data, value), key=str)
    if isinstance(value, deque):
        return list(value)
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    pydantic = sys.modules.get("pydantic")
    if pydantic and isinstance(value, pydantic.BaseModel):
        return value.model_dump()
    return f"<{type(value).__name__}>"


DIALECT = Dialect(_through_json, _outline)


def read_result(function: Callable[..., Any], text: str) -> Any:
    """Return what `function` is likely to have returned, going by its return annotation.

    A text that spells data, in JSON or as Python prints it, becomes that data unless the function
    returns `str`.
    """
    returns = None
    with suppress(NameError, TypeError):  # An annotation may name what only a type checker imports.
        returns = get_type_hints(function).get("return")
    if returns in (str, str | None):
        return text
    if returns is Decimal:
        return Decimal(text.strip('"'))
    value = _parsed(text)
    if "pydantic" in sys.modules and _names_class(returns):
        return sys.modules["pydantic"].TypeAdapter(returns).validate_python(value)
    if isinstance(returns, type) and is_dataclass(returns):
        return returns(**value)
    return value


def _parsed(text: str) -> Any:
    if (value := parse(text)) is not NOT_JSON:
        return value
    if text.startswith(("{'", "['", "[{'", "[(", "(")) or text in ("None", "True", "False"):
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return ast.literal_eval(text)
    return text


def _names_class(annotation: Any) -> bool:
    """Whether an annotation holds a dataclass or a pydantic model."""
    is_own = is_dataclass(annotation) or hasattr(annotation, "model_validate")
    return is_own or any(map(_names_class, get_args(annotation)))
