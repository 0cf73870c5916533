"""The entries of a run's log, and the answers that have to wait for the network."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from replay._engine.cancellation import is_cancellation
from replay._engine.handler import Answer, RecordingTap
from replay._interaction.messages import Branch, Interaction
from replay._playback.takes import Stubbed

__tracebackhide__ = True


class Caller(NamedTuple):
    """What the engine needs to know of whoever is making a request."""

    aside: bool = False
    branch: Branch = ()


@dataclass(slots=True)
class Entry:
    """One request in the run's log."""

    traffic: Interaction | RecordingTap | Stubbed
    caller: Caller

    @property
    def is_fresh(self) -> bool:
        """Whether the answer came from a server or a stub, and not from the cassette."""
        if isinstance(self.traffic, RecordingTap):
            return self.traffic.is_live
        return isinstance(self.traffic, Stubbed)

    def so_far(self, *, for_take: bool) -> Interaction | Stubbed:
        """Return the request with what has come of it, marked with its caller's place."""
        if isinstance(self.traffic, Stubbed):
            return replace(self.traffic, interaction=self._marked(self.traffic.interaction))
        if isinstance(self.traffic, RecordingTap):
            tap = self.traffic
            return self._marked(tap.for_take() if for_take else tap.interaction())
        return self._marked(self.traffic)

    def _marked(self, interaction: Interaction) -> Interaction:
        if not (self.caller.aside or self.caller.branch):
            return interaction
        return replace(interaction, aside=self.caller.aside, branch=self.caller.branch)


class Slow(NamedTuple):
    """An answer that waits for the network, and so is made outside the lock and the event loop."""

    answer: Callable[[], Answer]
    # The entry of a request that we send ourselves, and that the caller may not wait for.
    entry: Entry | None = None

    async def in_thread(self) -> Answer:
        """Make the answer in a worker thread."""
        from anyio.to_thread import run_sync

        try:
            return await run_sync(self.answer, abandon_on_cancel=self.entry is not None)
        except BaseException as error:
            entry = self.entry
            if entry and isinstance(entry.traffic, RecordingTap) and is_cancellation(error):
                entry.traffic = entry.traffic.as_cancelled()  # The thread goes on with the old tap.
            raise
