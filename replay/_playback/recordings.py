"""The recorded interactions of one run: which are played, and which one a request asks for."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from replay._interaction import urls
from replay._interaction.json_body import MessageCache
from replay._interaction.messages import Interaction, Request
from replay._matching.compare import Matcher
from replay._matching.normalize import NormalizedRequest, Normalizer

if TYPE_CHECKING:
    from replay._playback.index import Index

# A condition on the index of an interaction, which narrows a search.
Where = Callable[[int], bool]

_HOST_START = len("http://")


def _any(index: int) -> bool:
    return True


class Recordings:
    """The cassette's interactions during one run, with a mark on each that has been played."""

    def __init__(
        self,
        interactions: Sequence[Interaction],
        normalizer: Normalizer,
        matcher: Matcher,
        messages: MessageCache,
    ) -> None:
        self.interactions = interactions
        self.played = [False] * len(interactions)
        self._normalizer = normalizer
        self._matcher = matcher
        self._messages = messages
        self._next = 0

    def next_if_identical(self, request: Request) -> int | None:
        """Return the next recording if it has the request's very bytes. That needs no parsing."""
        interactions = self.interactions
        index = self._next
        while index < len(interactions) and (self.played[index] or interactions[index].spare):
            index = self._next = index + 1
        if index == len(interactions) or self._matcher.variables.kinds:
            return None
        recorded = interactions[index].request
        identical = (
            recorded.method == request.method
            and (recorded.url == request.url or self._same_but_for_port(recorded.url, request.url))
            and self._messages.spells(recorded.content, request.body)
            and self._normalizer.headers(recorded) == self._normalizer.headers(request)
        )
        return index if identical else None

    def _same_but_for_port(self, recorded: str, live: str) -> bool:
        old = urls.LOOPBACK_PORT.match(recorded, _HOST_START)
        new = urls.LOOPBACK_PORT.match(live, _HOST_START)
        if not (old and new and recorded[: old.end(1)] == live[: new.end(1)]):
            return False
        self._matcher.ports.add(new[2])
        return recorded[old.end() :] == live[new.end() :]

    def find(self, live: NormalizedRequest, where: Where = _any) -> int | None:
        """Return the earliest unplayed interaction that matches."""
        return self._first_match(live, filter(where, self._index.unplayed(live, self.played)))

    def find_played(self, live: NormalizedRequest, where: Where = _any) -> int | None:
        """Return the latest played interaction that matches."""
        played = (index for index in self._index.last_first(live) if self.played[index])
        return self._first_match(live, filter(where, played))

    def find_or_repeat(self, live: NormalizedRequest, where: Where = _any) -> int | None:
        """Return an unplayed interaction that matches, or failing that a played one."""
        index = self.find(live, where)
        return self.find_played(live, where) if index is None else index

    def count(self, live: NormalizedRequest) -> int:
        """Count the interactions that match, played or not, but for spares."""
        return sum(
            not self.interactions[index].spare
            and self._matcher.matches(self.normalized(index), live)
            for index in self._index.last_first(live)
        )

    def losers(self) -> dict[int, int]:
        """Return the index of each recording that lost to the previous one, by that one's id."""
        return {
            id(self.interactions[index - 1]): index
            for index, each in enumerate(self.interactions)
            if each.error and each.error.lost_to == "previous" and index and not each.spare
        }

    def normalized(self, index: int) -> NormalizedRequest:
        """Return a recorded request as it is matched."""
        return self._index.requests[index]

    @cached_property
    def _index(self) -> "Index":
        """The index, which is built only if a request is not the one that was recorded next."""
        from replay._playback.index import Index

        for interaction in self.interactions:
            self._note_port(interaction.request)
        requests = [
            self._normalizer.normalize(interaction.request) for interaction in self.interactions
        ]
        return Index(requests, self._matcher.variables)

    def _first_match(self, live: NormalizedRequest, indexes: Iterable[int]) -> int | None:
        self._note_port(live.request)
        return next((i for i in indexes if self._matcher.matches(self.normalized(i), live)), None)

    def _note_port(self, request: Request) -> None:
        url = urls.split(request.url)
        if url.port and urls.is_loopback(url.host):
            self._matcher.ports.add(url.port)
