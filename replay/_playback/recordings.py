"""The recorded interactions of one run: which are played, and which one a request asks for."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from heapq import merge
from typing import Any

from replay._interaction import urls
from replay._interaction.json_body import MessageCache, to_text
from replay._interaction.messages import Interaction, Request
from replay._matching import normalize
from replay._matching.compare import Matcher
from replay._matching.normalize import NormalizedRequest, Normalizer
from replay._matching.wildcards import Wildcards

# Narrows down which recorded requests a live one may match, so that order costs nothing.
#
# Each is filed under as much of itself as a match must share:
#
#     its address, query and body     if nothing in them is excused by a setting, a wildcard or a rule
#     its address                     if that much is exact
#     its method and lane             otherwise
#
# The index only proposes. The matcher decides.


class Index:
    def __init__(self, shapes: Sequence[NormalizedRequest], wildcards: Wildcards) -> None:
        self.shapes, self._wildcards = shapes, wildcards
        # Last first, so that what has been played can be popped off the end.
        self._all: dict[Hashable, list[int]] = {}
        for index in reversed(range(len(shapes))):
            for key in self._filed_under(shapes[index]):
                self._all.setdefault(key, []).append(index)
        self._unplayed = {key: group.copy() for key, group in self._all.items()}

    def unplayed(self, live: NormalizedRequest, played: Sequence[bool]) -> Iterator[int]:
        """In recorded order."""
        groups = [group for key in self._sought_under(live) if (group := self._unplayed.get(key))]
        for group in groups:
            while group and played[group[-1]]:
                group.pop()
        return (index for index in merge(*map(reversed, groups)) if not played[index])

    def last_first(self, live: NormalizedRequest) -> Iterator[int]:
        groups = (self._all.get(key, []) for key in self._sought_under(live))
        return iter(merge(*groups, reverse=True))

    def _filed_under(self, shape: NormalizedRequest) -> list[Hashable]:
        address = f"{shape.origin}{shape.path}"
        if self._wildcards.occur_in(address) or _any_in(shape.ignore_text, address):
            return [_loose(shape)]
        if self._is_exact(shape):
            return [_whole(shape), ("exact", _address(shape))]
        return [("inexact", _address(shape))]

    def _sought_under(self, live: NormalizedRequest) -> list[Hashable]:
        exact = _whole(live) if self._is_exact(live) else ("exact", _address(live))
        return [exact, ("inexact", _address(live)), _loose(live)]

    def _is_exact(self, shape: NormalizedRequest) -> bool:
        if shape.lane == "model" or shape.ignore or shape.ignore_text:
            return False
        text = to_text([shape.query, shape.body])
        return not (
            self._wildcards.occur_in(text)
            or urls.LOOPBACK_PORT.search(text)
            or normalize.is_for_aws(shape.request)
        )


def _any_in(regexes: Sequence[re.Pattern[str]], text: str) -> bool:
    return any(regex.search(text) for regex in regexes)


def _loose(shape: NormalizedRequest) -> Hashable:
    return shape.request.method, shape.lane


def _address(shape: NormalizedRequest) -> Hashable:
    return shape.request.method, shape.origin, shape.path


def _whole(shape: NormalizedRequest) -> Hashable:
    return _address(shape), hash(_frozen([shape.query, shape.body]))


def _frozen(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


# Narrows a search, by the index of an interaction.
Where = Callable[[int], bool]


def _any(index: int) -> bool:
    return True


class Recordings:
    def __init__(
        self,
        interactions: Sequence[Interaction],
        normalizer: Normalizer,
        matcher: Matcher,
        histories: MessageCache,
    ) -> None:
        self.interactions = interactions
        self.played = [False] * len(interactions)
        self._normalizer, self._matcher, self._histories = normalizer, matcher, histories
        self._next = 0

    def next_if_identical(self, request: Request) -> int | None:
        """The usual case, settled without parsing: the very bytes that were recorded next."""
        index, interactions = self._next, self.interactions
        while index < len(interactions) and (self.played[index] or interactions[index].spare):
            index = self._next = index + 1
        if index == len(interactions) or self._matcher.wildcards.kinds:
            return None
        recorded = interactions[index].request
        identical = (
            recorded.method == request.method
            and (recorded.url == request.url or self._same_but_for_port(recorded.url, request.url))
            and self._histories.write(recorded.content) == request.content
            and self._normalizer.headers(recorded) == self._normalizer.headers(request)
        )
        return index if identical else None

    def _same_but_for_port(self, recorded: str, live: str) -> bool:
        a, b = urls.LOOPBACK_PORT.match(recorded, 7), urls.LOOPBACK_PORT.match(live, 7)
        if not (a and b and recorded[: a.end(1)] == live[: b.end(1)]):
            return False
        self._matcher.ports.add(b[2])
        return recorded[a.end() :] == live[b.end() :]

    def find(self, live: NormalizedRequest, where: Where = _any) -> int | None:
        """The earliest unplayed interaction that matches."""
        return self._first_match(live, filter(where, self._index.unplayed(live, self.played)))

    def find_played(self, live: NormalizedRequest, where: Where = _any) -> int | None:
        """The latest played interaction that matches."""
        played = (index for index in self._index.last_first(live) if self.played[index])
        return self._first_match(live, filter(where, played))

    def find_or_repeat(self, live: NormalizedRequest, where: Where = _any) -> int | None:
        index = self.find(live, where)
        return self.find_played(live, where) if index is None else index

    def count(self, live: NormalizedRequest) -> int:
        """How many match, played or not. Spares do not count."""
        return sum(
            not self.interactions[index].spare
            and self._matcher.matches(self.normalized(index), live)
            for index in self._index.last_first(live)
        )

    def normalized(self, index: int) -> NormalizedRequest:
        return self._index.shapes[index]

    @cached_property
    def _index(self) -> Index:
        """Made only if a request is not the very one that was recorded next."""
        for interaction in self.interactions:
            self._note_port(interaction.request)
        shapes = [
            self._normalizer.normalize(interaction.request) for interaction in self.interactions
        ]
        return Index(shapes, self._matcher.wildcards)

    def _first_match(self, live: NormalizedRequest, indexes: Iterable[int]) -> int | None:
        self._note_port(live.request)
        return next((i for i in indexes if self._matcher.matches(self.normalized(i), live)), None)

    def _note_port(self, request: Request) -> None:
        url = urls.split(request.url)
        if url.port and urls.is_loopback(url.host):
            self._matcher.ports.add(url.port)
