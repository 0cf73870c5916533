"""The recorded interactions of one run: which are played, and which one a request asks for."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from replay._interaction import Interaction, Request, urls
from replay._interaction.histories import Histories
from replay._playback.index import Index
from replay._playback.matching import Matcher
from replay._playback.shapes import Shape, Shaper

# Narrows a search, by the index of an interaction.
Where = Callable[[int], bool]


def _any(index: int) -> bool:
    return True


class Shelf:
    def __init__(
        self,
        interactions: Sequence[Interaction],
        shaper: Shaper,
        matcher: Matcher,
        histories: Histories,
    ) -> None:
        self.interactions = interactions
        self.played = [False] * len(interactions)
        self._shaper, self._matcher, self._histories = shaper, matcher, histories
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
            and self._shaper.headers(recorded) == self._shaper.headers(request)
        )
        return index if identical else None

    def _same_but_for_port(self, recorded: str, live: str) -> bool:
        a, b = urls.LOOPBACK_PORT.match(recorded, 7), urls.LOOPBACK_PORT.match(live, 7)
        if not (a and b and recorded[: a.end(1)] == live[: b.end(1)]):
            return False
        self._matcher.ports.add(b[2])
        return recorded[a.end() :] == live[b.end() :]

    def find(self, live: Shape, where: Where = _any) -> int | None:
        """The earliest unplayed interaction that matches."""
        return self._first_match(live, filter(where, self._index.unplayed(live, self.played)))

    def find_played(self, live: Shape, where: Where = _any) -> int | None:
        """The latest played interaction that matches."""
        played = (index for index in self._index.last_first(live) if self.played[index])
        return self._first_match(live, filter(where, played))

    def find_or_repeat(self, live: Shape, where: Where = _any) -> int | None:
        index = self.find(live, where)
        return self.find_played(live, where) if index is None else index

    def count(self, live: Shape) -> int:
        """How many match, played or not. Spares do not count."""
        return sum(
            not self.interactions[index].spare and self._matcher.matches(self.shape(index), live)
            for index in self._index.last_first(live)
        )

    def shape(self, index: int) -> Shape:
        return self._index.shapes[index]

    @cached_property
    def _index(self) -> Index:
        """Made only if a request is not the very one that was recorded next."""
        for interaction in self.interactions:
            self._note_port(interaction.request)
        shapes = [self._shaper.shape(interaction.request) for interaction in self.interactions]
        return Index(shapes, self._matcher.wildcards)

    def _first_match(self, live: Shape, indexes: Iterable[int]) -> int | None:
        self._note_port(live.request)
        return next((i for i in indexes if self._matcher.matches(self.shape(i), live)), None)

    def _note_port(self, request: Request) -> None:
        url = urls.split(request.url)
        if url.port and urls.is_loopback(url.host):
            self._matcher.ports.add(url.port)
