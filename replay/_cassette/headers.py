"""Headers in a document: an object, with a list of values for a repeated name."""

from functools import lru_cache
from typing import Any

from replay._cassette.damage import Damage, strings, wrong_type
from replay._interaction import Headers


def write(headers: Headers) -> dict[str, Any] | list[list[str]]:
    if len(plain := dict(headers)) == len(headers):
        return plain
    grouped = by_name(headers)
    if [name for name, values in grouped.items() for _ in values] != [name for name, _ in headers]:
        return [list(pair) for pair in headers]  # An object would lose how the names alternate.
    return {name: values if len(values) > 1 else values[0] for name, values in grouped.items()}


def by_name(headers: Headers) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for name, value in headers:
        grouped.setdefault(name, []).append(value)
    return grouped


def read(stored: object) -> Headers:
    if type(stored) is dict:
        try:
            return _read_usual(tuple(stored.items()))
        except TypeError:  # A list of values cannot be hashed.
            return _read_items(tuple(stored.items()))
    if type(stored) is not list:
        raise wrong_type(stored, "an object", "headers")
    for index, pair in enumerate(stored):
        if len(strings(pair, "headers", index)) != 2:
            raise Damage("expected a name and a value.", "headers", index)
    return _read_items(tuple(stored))


def _read_items(items: tuple[tuple[Any, Any], ...]) -> Headers:
    headers = []
    for name, values in items:
        if type(name) is not str:
            raise wrong_type(name, "a string as a name", "headers")
        if type(values) not in (str, list):
            raise wrong_type(values, "a string", "headers", name)
        for value in [values] if type(values) is str else strings(values, "headers", name):
            headers.append((on_the_wire(name.lower()), on_the_wire(value)))
    return tuple(headers)


# Most interactions of a cassette have the same headers.
_read_usual = lru_cache(maxsize=128)(_read_items)


def on_the_wire(text: str) -> str:
    """Headers are held as Latin-1. What a person typed beyond that is sent as UTF-8."""
    if text.isascii() or max(text) <= "\xff":
        return text
    return text.encode(errors="backslashreplace").decode("latin-1")
