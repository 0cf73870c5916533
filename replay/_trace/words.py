"""Finding a value in a text, however the text quoted it."""

import re
from collections.abc import Iterator
from typing import Any


def spelling(text: str) -> str:
    """Reduce text to its words between spaces, so that it is found however it was quoted."""
    unescaped = re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), text)
    words = re.findall(r"[^\W_]+", re.sub(r"\\+[nrt]", " ", unescaped))
    return f" {' '.join(words).lower()} "


def values_in(data: Any, *, with_booleans: bool = False) -> Iterator[str]:
    """Yield the strings and numbers in parsed JSON, such as a call's arguments."""
    if isinstance(data, dict):
        data = list(data.values())
    if isinstance(data, list):
        for item in data:
            yield from values_in(item, with_booleans=with_booleans)
    elif data is not None and (with_booleans or not isinstance(data, bool)):
        yield str(data)


def bare_name(name: str) -> str:
    """Drop a tool's case, punctuation and namespace, as in `functions.Refund`."""
    return re.sub(r"[\W_]", "", name.rpartition(".")[2]).lower()
