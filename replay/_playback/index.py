"""Narrows down which recorded requests a live one may match, so that order costs nothing.

Each is filed under as much of itself as a match must share:

    its address, query and body     if nothing in them is excused by a setting, a wildcard or a rule
    its address                     if that much is exact
    its method and lane             otherwise

The index only proposes. The matcher decides.
"""

import re
from collections.abc import Hashable, Iterator, Sequence
from heapq import merge
from typing import Any

from replay._interaction import urls
from replay._interaction.jsonbody import to_text
from replay._playback import volatile
from replay._playback.shapes import Shape
from replay._playback.wildcards import Wildcards


class Index:
    def __init__(self, shapes: Sequence[Shape], wildcards: Wildcards) -> None:
        self.shapes, self._wildcards = shapes, wildcards
        # Last first, so that what has been played can be popped off the end.
        self._all: dict[Hashable, list[int]] = {}
        for index in reversed(range(len(shapes))):
            for key in self._filed_under(shapes[index]):
                self._all.setdefault(key, []).append(index)
        self._unplayed = {key: group.copy() for key, group in self._all.items()}

    def unplayed(self, live: Shape, played: Sequence[bool]) -> Iterator[int]:
        """In recorded order."""
        groups = [group for key in self._sought_under(live) if (group := self._unplayed.get(key))]
        for group in groups:
            while group and played[group[-1]]:
                group.pop()
        return (index for index in merge(*map(reversed, groups)) if not played[index])

    def last_first(self, live: Shape) -> Iterator[int]:
        groups = (self._all.get(key, []) for key in self._sought_under(live))
        return iter(merge(*groups, reverse=True))

    def _filed_under(self, shape: Shape) -> list[Hashable]:
        address = f"{shape.origin}{shape.path}"
        if self._wildcards.occur_in(address) or _any_in(shape.ignore_text, address):
            return [_loose(shape)]
        if self._is_exact(shape):
            return [_whole(shape), ("exact", _address(shape))]
        return [("inexact", _address(shape))]

    def _sought_under(self, live: Shape) -> list[Hashable]:
        exact = _whole(live) if self._is_exact(live) else ("exact", _address(live))
        return [exact, ("inexact", _address(live)), _loose(live)]

    def _is_exact(self, shape: Shape) -> bool:
        if shape.lane == "model" or shape.ignore or shape.ignore_text:
            return False
        text = to_text([shape.query, shape.body])
        return not (
            self._wildcards.occur_in(text)
            or urls.LOOPBACK_PORT.search(text)
            or volatile.is_for_aws(shape.request)
        )


def _any_in(regexes: Sequence[re.Pattern[str]], text: str) -> bool:
    return any(regex.search(text) for regex in regexes)


def _loose(shape: Shape) -> Hashable:
    return shape.request.method, shape.lane


def _address(shape: Shape) -> Hashable:
    return shape.request.method, shape.origin, shape.path


def _whole(shape: Shape) -> Hashable:
    return _address(shape), hash(_frozen([shape.query, shape.body]))


def _frozen(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
