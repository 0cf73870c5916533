"""Bounds on what a file may hold. They apply to writing too, so that a saved file always loads."""

import json
from typing import Any

from replay._cassette.damage import Damage
from replay._interaction.jsonbody import MAX_DEPTH, too_deep

MAX_FILE_BYTES = 512 * 2**20
# Each costs a pointer. A conversation of 5,000 turns, at two messages a turn, takes half of them.
MAX_SHARED_ITEMS = 50_000_000

_encode = json.JSONEncoder(allow_nan=False, check_circular=False).encode


def check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Damage(
            f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MB.",
            advice="Split the case, or stub its largest responses.",
        )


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
    """Counts the items that references stand for, before memory is spent on them."""

    def __init__(self) -> None:
        self._spent = 0

    def spend(self, items: int) -> None:
        self._spent += items
        if self._spent > MAX_SHARED_ITEMS:
            raise Damage(
                f"references expand to more than the limit of {MAX_SHARED_ITEMS:,} items.",
                advice="Split the case into shorter ones.",
            )
