"""The frozen world while the model is live, and so may ask for things in another order.

The state of the world is the list of writes that have been made to it. States are numbered, and
equal lists of writes get one number, whichever recording they come from. A recorded read answers
only in the state that it was recorded in, so it never shows a world that has moved on.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from replay._interaction.messages import Interaction, Request
from replay._matching import classify
from replay._matching.classify import SAFE_METHODS, Reads
from replay._matching.compare import Matcher
from replay._matching.normalize import NormalizedRequest, Normalizer
from replay._playback.recordings import Recordings
from replay._providers import registry

Writes = tuple[Request, ...]


def may_write(request: Request) -> bool:
    """Whether the request may be a write. It ignores `reads`, which can change after recording."""
    if request.is_websocket:
        return True
    if request.method in SAFE_METHODS or request.is_tool_call:
        return False
    return classify.background_kind(request) is None


def with_writes_before(interactions: Iterable[Interaction]) -> Iterator[tuple[Interaction, Writes]]:
    """Yield each interaction with the possible writes that come before it in the cassette."""
    writes: Writes = ()
    for interaction in interactions:
        yield interaction, writes
        if _is_world_write(interaction):
            writes = (*writes, interaction.request)


def _is_world_write(interaction: Interaction) -> bool:
    return interaction.lane == "world" and not interaction.spare and may_write(interaction.request)


class States:
    """A tree of the world's states, in which each edge is a write."""

    START = 0

    def __init__(self, matcher: Matcher, normalizer: Normalizer, reads: Reads) -> None:
        self._matcher = matcher
        self._normalizer = normalizer
        self._reads = reads
        # For each state, the writes that lead on from it and the states that they lead to.
        self._edges: list[list[tuple[NormalizedRequest, int]]] = [[]]
        # Keyed by a state and the id of a request, which is kept so that its id stays its own.
        self._known: dict[tuple[int, int], tuple[int, Request]] = {}

    def of(self, writes: Writes) -> int:
        """Return the state that these writes lead to from the start."""
        state = self.START
        for write in writes:
            state = self.after(state, write)
        return state

    def after(self, state: int, request: Request) -> int:
        """Return the state that `request` leads to from `state`."""
        key = state, id(request)
        if key not in self._known:
            self._known[key] = self._move(state, request), request
        return self._known[key][0]

    def _move(self, state: int, request: Request) -> int:
        if self._reads.includes(request):
            return state
        write = self._normalizer.normalize(request)
        for known, target in self._edges[state]:
            if next(self._matcher.differences(known, write), None) is None:
                return target
        self._edges[state].append((write, len(self._edges)))
        self._edges.append([])
        return len(self._edges) - 1


class FrozenWorld:
    """The recorded world interactions, looked up by the state that this run has reached."""

    def __init__(
        self, recordings: Recordings, normalizer: Normalizer, matcher: Matcher, reads: Reads
    ) -> None:
        self._recordings = recordings
        self._reads = reads
        self._states = States(matcher, normalizer, reads)
        self._writes_before = [
            writes if interaction.after is None else interaction.after
            for interaction, writes in with_writes_before(recordings.interactions)
        ]
        # The recorded states are numbered first, so that their wildcards are on the recorded side.
        distinct = {id(writes): writes for writes in self._writes_before}
        states = {key: self._states.of(writes) for key, writes in distinct.items()}
        self._state_of = [states[id(writes)] for writes in self._writes_before]
        self._recorded_writes = [
            (index, interaction)
            for index, interaction in enumerate(recordings.interactions)
            if _is_world_write(interaction) and not reads.includes(interaction.request)
        ]
        for _, write in self._recorded_writes:
            if write.branch:
                self._identity(write.request)
        self._now = States.START
        self.writes: list[Request] = []
        # The recordings of the tools that the last replayed step called in parallel.
        self._racing = range(0)

    def find(self, live: NormalizedRequest) -> int | None:
        """Return the recording that answers `live` in the current state, if there is one."""
        recordings = self._recordings
        index = recordings.find(live, self._is_current)
        if index is None:
            index = recordings.find(live, self._racing.__contains__)
        if index is None:
            index = recordings.find(live, self._is_current_but_for_races)
        if index is not None:
            return index
        if not self._reads.includes(live.request):
            return recordings.find(live, self._may_write_now)
        index = recordings.find_played(live, self._is_current)
        if index is None:
            index = recordings.find_played(live, self._is_current_but_for_races)
        return index

    def advance(self, request: Request) -> None:
        """Move to the state that follows `request`, which was replayed, stubbed or sent."""
        if may_write(request):
            state = self._states.after(self._now, request)
            if state != self._now:
                self.writes.append(request)
            self._now = state

    def model_was_replayed(self, index: int) -> None:
        """Let the tools of this step's parallel calls come in any order, since they race."""
        interactions = self._recordings.interactions
        step = interactions[index]
        end = index + 1
        provider = registry.provider_of(step.request)
        if provider is None:
            return
        if step.response and len(provider.read_reply(step.response).calls) > 1:
            while end < len(interactions) and not (
                interactions[end].spare or registry.provider_of(interactions[end].request)
            ):
                end += 1
        self._racing = range(index + 1, end)

    def model_went_live(self) -> None:
        """Go by the state alone from here, since the recorded steps no longer apply."""
        self._racing = range(0)

    def placed(self, index: int) -> Interaction:
        """Return a recording that names the writes before it, so that it can be moved."""
        return replace(
            self._recordings.interactions[index], after=self._writes_before[index], branch=()
        )

    def spares(self) -> list[Interaction]:
        """Return the world's unused recordings. Production's state cannot be recorded again."""
        return [
            replace(self.placed(index), spare=True)
            for index, interaction in enumerate(self._recordings.interactions)
            if not self._recordings.played[index]
            and interaction.lane == self._recordings.normalized(index).lane == "world"
        ]

    def _is_current(self, index: int) -> bool:
        return self._state_of[index] == self._now

    def _may_write_now(self, index: int) -> bool:
        """Whether a recorded write may answer outside its own state.

        After a merge, both sides' recordings of one write are kept. The spare one must not answer
        the agent's second try.
        """
        recorded = self._recordings.interactions[index]
        if not recorded.spare:
            return True
        identity = self._identity(recorded.request)
        then = list(map(self._identity, self._writes_before[index])).count(identity)
        return list(map(self._identity, self.writes)).count(identity) <= then

    def _is_current_but_for_races(self, index: int) -> bool:
        """Whether the world differs from the recording's only by the order of parallel work.

        The writes that ran beside the recorded request may have happened or not. Of the others,
        two that ran beside each other may have happened in either order.
        """
        if not any(write.branch for _, write in self._recorded_writes):
            return False
        recorded = self._recordings.interactions[index]
        if recorded.after is not None:  # It has been moved, so its neighbours say nothing.
            return False
        required = []
        optional: Counter[int] = Counter()
        for position, write in self._recorded_writes:
            if write.ran_beside(recorded):
                optional[self._identity(write.request)] += 1
            elif position < index:
                required.append(write)
        for request in self.writes:
            identity = self._identity(request)
            if not self._take_next(required, identity):
                optional[identity] -= 1
        return not required and min(optional.values(), default=0) >= 0

    def _take_next(self, required: list[Interaction], identity: int) -> bool:
        """Remove this write from `required`, if all that stand before it there ran beside it."""
        for position, write in enumerate(required):
            if self._identity(write.request) == identity:
                if not all(write.ran_beside(earlier) for earlier in required[:position]):
                    return False
                del required[position]
                return True
        return False

    def _identity(self, write: Request) -> int:
        """Return a number that only writes which match each other share."""
        return self._states.after(States.START, write)
