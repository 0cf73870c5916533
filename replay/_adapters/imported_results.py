"""A frozen function's result, rebuilt from the text that the model was sent."""

import ast
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass
from decimal import Decimal
from typing import Any, get_args, get_type_hints

from replay._interaction.json_body import NOT_JSON, parse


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
    value = _as_data(text)
    if "pydantic" in sys.modules and _names_class(returns):
        return sys.modules["pydantic"].TypeAdapter(returns).validate_python(value)
    if isinstance(returns, type) and is_dataclass(returns):
        return returns(**value)
    return value


def _as_data(text: str) -> Any:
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
