"""Bounds on what a file may hold. They apply to writing too, so that a saved file always loads."""

import json
from typing import Any

from replay._cassette.damage import Damage
from replay._interaction.jsonbody import MAX_DEPTH, too_deep

MAX_FILE_BYTES = 512 * 2**20
# A conversation of 5,000 turns, at two messages a turn, takes three quarters of this.
MAX_EXPANSION_BYTES = 256 * 2**20
MAX_REPEATED_BYTES = 2 * 2**30

# What Python needs for each. They are part of the format, so they do not follow the interpreter.
_ITEM_BYTES, _KEY_BYTES = 8, 48
_SMALLER = "Split the case, or stub its largest responses."

_encode = json.JSONEncoder(allow_nan=False, check_circular=False).encode


def check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Damage(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MB.", advice=_SMALLER)


def nested_too_deeply(*place: str | int) -> Damage:
    return Damage(f"values are nested deeper than the limit of {MAX_DEPTH} levels.", *place)


def check_value(value: Any, *place: str | int) -> None:
    """For values that stay parsed: whoever walks or writes one later must not fail."""
    try:
        text = _encode(value)
    except RecursionError:
        raise nested_too_deeply(*place) from None
    except (TypeError, ValueError):
        raise Damage("there is a value that JSON cannot hold.", *place) from None
    if too_deep(value, text):
        raise nested_too_deeply(*place)


class Budget:
    """Counts what a file stands for beyond its own size, before memory is spent on it."""

    def __init__(self) -> None:
        self._spent = self._repeated = 0

    def share(self, items: int = 0, *, keys: int = 0) -> None:
        """For list items and object keys that are taken from an earlier interaction."""
        self._spend(_ITEM_BYTES * items + _KEY_BYTES * keys)

    def indent(self, value: Any, style: str) -> None:
        """Deep in a value, the two bytes of `0,` stand for a line of hundreds."""
        if "indent=" not in style:
            return
        width, margin, level = int(style.partition("indent=")[2][0]), 0, [value]
        while level:
            holders = [node for node in level if isinstance(node, dict | list) and node]
            closings, margin = margin * len(holders), margin + width
            self._spend(closings + max(margin, _ITEM_BYTES) * sum(map(len, holders)))
            level = [
                child
                for node in holders
                for child in (node.values() if isinstance(node, dict) else node)
            ]

    def repeat(self, body: bytes) -> None:
        """A repeated body takes no memory, but redacting or showing goes through each copy."""
        self._repeated += len(body)
        if self._repeated > MAX_REPEATED_BYTES:
            raise Damage(
                f"repeated bodies add up to more than the limit of {MAX_REPEATED_BYTES >> 30} GB.",
                advice=_SMALLER,
            )

    def _spend(self, size: int) -> None:
        self._spent += size
        if self._spent > MAX_EXPANSION_BYTES:
            raise Damage(
                "references and indentation expand to more than the limit of "
                f"{MAX_EXPANSION_BYTES >> 20} MB.",
                advice="Split the case into shorter ones.",
            )
