"""A text that grows from one model request to the next, stored as what was added to it.

Some agents keep their whole history in one string. Places are counted from the end of the earlier
text, where it grows, so that an edit by hand to the prompt at its start needs no other change.
"""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

from replay._cassette.validation import Budget, FormatError, check_keys, expect, read_field

_KEYS = frozenset({"at", "text", "drop", "before"})
# A shorter text is repeated, so that it can be read where it is used.
_SHORTEST = 512
# The most of the earlier text that may be replaced, such as a closing "Thought:".
_MOST_DROPPED = 128

Place = list[str | int]


def find_growth(old: Any, new: Any, place: Place) -> list[dict[str, Any]] | None:
    """Return the insertions that turn `old` into `new`, or `None` if it changed in another way."""
    if type(old) is not type(new):
        return None
    if isinstance(new, str) and new != old:
        insertion = _insertion(old, new)
        return [{"at": place, **insertion}] if insertion else None
    if not isinstance(new, dict | list):
        return [] if repr(old) == repr(new) else None
    if list(_keys(old)) != list(_keys(new)):
        return None
    found = []
    for key in _keys(new):
        below = find_growth(old[key], new[key], [*place, key])
        if below is None:
            return None
        found += below
    return found


def apply_growth(body: dict[str, Any], stored: Any, budget: Budget) -> dict[str, Any]:
    """Return `body` with the stored insertions made. Its parts are shared, so none is changed."""
    for index, insertion in enumerate(expect(stored, list, "grows")):
        try:
            check_keys(insertion, _KEYS)
            body = _inserted(body, read_field(insertion, "at", list), insertion, budget)
        except FormatError as error:
            raise error.within("grows", index) from None
    return body


def _keys(holder: Any) -> Iterator[Any]:
    return iter(holder if isinstance(holder, dict) else range(len(holder)))


def _insertion(old: str, new: str) -> dict[str, Any] | None:
    if not _SHORTEST <= len(old) < len(new):
        return None
    lengths = range(1, len(old) + 1)
    start = bisect_left(lengths, True, key=lambda size: not new.startswith(old[:size]))
    end = bisect_left(lengths[: len(old) - start], True, key=lambda n: not new.endswith(old[-n:]))
    dropped = len(old) - start - end
    if dropped > _MOST_DROPPED:
        return None
    # Whole words, so that the new text reads well and a search finds it.
    while dropped < _MOST_DROPPED and start and not old[start - 1].isspace():
        start -= 1
        dropped += 1
    counts = {name: count for name, count in (("drop", dropped), ("before", end)) if count}
    return {"text": new[start : len(new) - end], **counts}


def _inserted(holder: Any, place: Place, insertion: dict[str, Any], budget: Budget) -> Any:
    if not place and type(holder) is str:
        end = len(holder) - read_field(insertion, "before", int, 0)
        start = end - read_field(insertion, "drop", int, 0)
        if not 0 <= start <= end <= len(holder):
            raise FormatError("'drop' and 'before' reach outside the earlier text.")
        budget.expand(1, len(holder))
        return holder[:start] + read_field(insertion, "text", str) + holder[end:]
    key: Any = place[0] if place else None
    in_object = type(holder) is dict and type(key) is str and key in holder
    if not (in_object or (type(holder) is list and type(key) is int and 0 <= key < len(holder))):
        raise FormatError("the request has no text at this place.", "at")
    budget.share(keys=len(holder))
    copy = holder.copy()
    copy[key] = _inserted(holder[key], place[1:], insertion, budget)
    return copy
