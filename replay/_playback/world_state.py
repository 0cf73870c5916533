"""The world lane while the model may be live, and so may ask for things in another order."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from replay._interaction.messages import Interaction, Request
from replay._matching import classify
from replay._matching.classify import SAFE_METHODS, Reads
from replay._matching.compare import Matcher
from replay._matching.normalize import NormalizedRequest, Normalizer
from replay._playback.recordings import Recordings
from replay._providers import registry

# The state of a frozen world is the writes that have been made to it, in order.
#
# States are numbered so that two are the same if their numbers are, whichever recording they come
# from. That is how a read is kept from answering in a world that has moved on, or has not yet.


Writes = tuple[Request, ...]


def may_write(request: Request) -> bool:
    """Whatever `reads` says, since that may change after the cassette is written."""
    return request.method not in SAFE_METHODS and classify.background_kind(request) is None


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
        shape: Callable[[Request], NormalizedRequest],
        is_write: Callable[[Request], bool],
    ) -> None:
        self._matcher, self._shape, self._is_write = matcher, shape, is_write
        self._ways_on: list[list[tuple[NormalizedRequest, int]]] = [[]]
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


class FrozenWorld:
    def __init__(
        self, recordings: Recordings, normalizer: Normalizer, matcher: Matcher, reads: Reads
    ) -> None:
        self._recordings, self._reads = recordings, reads
        self._states = States(
            matcher, normalizer.normalize, lambda request: not reads.includes(request)
        )
        self._writes_before = [
            writes if interaction.after is None else interaction.after
            for interaction, writes in with_writes_before(recordings.interactions)
        ]
        # The recorded states are numbered first, so that their wildcards are on the recorded side.
        distinct = {id(writes): writes for writes in self._writes_before}
        states = {key: self._states.of(writes) for key, writes in distinct.items()}
        self._state_of = [states[id(writes)] for writes in self._writes_before]
        self._now = States.START
        self.writes: list[Request] = []
        self._racing = range(0)

    def find(self, live: NormalizedRequest) -> int | None:
        recordings = self._recordings
        index = recordings.find(live, self._is_current)
        if index is None:
            index = recordings.find(live, self._racing.__contains__)
        if index is not None:
            return index
        if self._reads.includes(live.request):
            return recordings.find_played(live, self._is_current)
        return recordings.find(live)

    def advance(self, request: Request) -> None:
        """The request was answered, by whatever means."""
        if may_write(request):
            state = self._states.after(self._now, request)
            self.writes += [request] if state != self._now else []
            self._now = state

    def model_was_replayed(self, index: int) -> None:
        """The tools of parallel calls race, so their order in the recording was only chance."""
        interactions = self._recordings.interactions
        step, end = interactions[index], index + 1
        wire = registry.provider_of(step.request)
        if wire is None:
            return
        if step.response and len(wire.read_reply(step.response).calls) > 1:
            while end < len(interactions) and not (
                interactions[end].spare or registry.provider_of(interactions[end].request)
            ):
                end += 1
        self._racing = range(index + 1, end)

    def model_went_live(self) -> None:
        self._racing = range(0)

    def placed(self, index: int) -> Interaction:
        """A recorded interaction that says which writes came before it, and so can be moved."""
        return replace(self._recordings.interactions[index], after=self._writes_before[index])

    def spares(self) -> list[Interaction]:
        """What this run did not use. Production's state cannot be had again."""
        return [
            replace(self.placed(index), spare=True)
            for index, interaction in enumerate(self._recordings.interactions)
            if not self._recordings.played[index]
            and interaction.lane == self._recordings.normalized(index).lane == "world"
        ]

    def _is_current(self, index: int) -> bool:
        return self._state_of[index] == self._now
