"""The world lane while the model may be live, and so may ask for things in another order."""

from dataclasses import replace

from replay._interaction import Interaction, Request
from replay._playback.matching import Matcher
from replay._playback.reads import Reads
from replay._playback.shapes import Shape, Shaper
from replay._playback.shelf import Shelf
from replay._playback.states import States, may_write, with_writes_before
from replay._trace import wires


class FrozenWorld:
    def __init__(self, shelf: Shelf, shaper: Shaper, matcher: Matcher, reads: Reads) -> None:
        self._shelf, self._reads = shelf, reads
        self._states = States(matcher, shaper.shape, lambda request: not reads.includes(request))
        self._writes_before = [
            writes if interaction.after is None else interaction.after
            for interaction, writes in with_writes_before(shelf.interactions)
        ]
        # The recorded states are numbered first, so that their wildcards are on the recorded side.
        distinct = {id(writes): writes for writes in self._writes_before}
        states = {key: self._states.of(writes) for key, writes in distinct.items()}
        self._state_of = [states[id(writes)] for writes in self._writes_before]
        self._now = States.START
        self.writes: list[Request] = []
        self._racing = range(0)

    def find(self, live: Shape) -> int | None:
        shelf = self._shelf
        index = shelf.find(live, self._is_current)
        if index is None:
            index = shelf.find(live, self._racing.__contains__)
        if index is not None:
            return index
        if self._reads.includes(live.request):
            return shelf.find_played(live, self._is_current)
        return shelf.find(live)

    def advance(self, request: Request) -> None:
        """The request was answered, by whatever means."""
        if may_write(request):
            state = self._states.after(self._now, request)
            self.writes += [request] if state != self._now else []
            self._now = state

    def model_was_replayed(self, index: int) -> None:
        """The tools of parallel calls race, so their order in the recording was only chance."""
        interactions = self._shelf.interactions
        step, end = interactions[index], index + 1
        wire = wires.wire_of(step.request)
        if wire is None:
            return
        if step.response and len(wire.read_reply(step.response).calls) > 1:
            while end < len(interactions) and not (
                interactions[end].spare or wires.wire_of(interactions[end].request)
            ):
                end += 1
        self._racing = range(index + 1, end)

    def model_went_live(self) -> None:
        self._racing = range(0)

    def placed(self, index: int) -> Interaction:
        """A recorded interaction that says which writes came before it, and so can be moved."""
        return replace(self._shelf.interactions[index], after=self._writes_before[index])

    def spares(self) -> list[Interaction]:
        """What this run did not use. Production's state cannot be had again."""
        return [
            replace(self.placed(index), spare=True)
            for index, interaction in enumerate(self._shelf.interactions)
            if not self._shelf.played[index]
            and interaction.lane == self._shelf.shape(index).lane == "world"
        ]

    def _is_current(self, index: int) -> bool:
        return self._state_of[index] == self._now
