"""The state of a frozen world is the writes that have been made to it, in order.

States are numbered so that two are the same if their numbers are, whichever recording they come
from. That is how a read is kept from answering in a world that has moved on, or has not yet.
"""

from collections.abc import Callable, Iterable, Iterator

from replay._interaction import Interaction, Request
from replay._playback import background
from replay._playback.matching import Matcher
from replay._playback.reads import SAFE_METHODS
from replay._playback.shapes import Shape

Writes = tuple[Request, ...]


def may_write(request: Request) -> bool:
    """Whatever `reads` says, since that may change after the cassette is written."""
    return request.method not in SAFE_METHODS and background.kind_of(request) is None


def with_writes_before(interactions: Iterable[Interaction]) -> Iterator[tuple[Interaction, Writes]]:
    """Each interaction with the possible writes that the order of the cassette puts before it."""
    writes: Writes = ()
    for interaction in interactions:
        yield interaction, writes
        if interaction.lane == "world" and not interaction.spare and may_write(interaction.request):
            writes = (*writes, interaction.request)


class States:
    START = 0

    def __init__(
        self,
        matcher: Matcher,
        shape: Callable[[Request], Shape],
        is_write: Callable[[Request], bool],
    ) -> None:
        self._matcher, self._shape, self._is_write = matcher, shape, is_write
        self._ways_on: list[list[tuple[Shape, int]]] = [[]]
        self._known: dict[tuple[int, int], tuple[int, Request]] = {}

    def of(self, writes: Writes) -> int:
        state = self.START
        for write in writes:
            state = self.after(state, write)
        return state

    def after(self, state: int, request: Request) -> int:
        key = state, id(request)
        if key not in self._known:
            self._known[key] = self._move(state, request), request
        return self._known[key][0]

    def _move(self, state: int, request: Request) -> int:
        if not self._is_write(request):
            return state
        write = self._shape(request)
        for known, target in self._ways_on[state]:
            if next(self._matcher.differences(known, write), None) is None:
                return target
        self._ways_on[state].append((write, len(self._ways_on)))
        self._ways_on.append([])
        return len(self._ways_on) - 1
