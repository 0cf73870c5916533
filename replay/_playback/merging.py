"""One cassette from the two sides of a conflict, for a re-recording to start from.

The side that was recorded last gives the model's traffic. The other side's world joins it as
spares, since a backend's state may not be had again, while the model can always be asked.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from replay._cassette.cassette import Cassette, in_lanes
from replay._interaction.messages import Interaction, Request
from replay._matching.json_diff import fingerprint
from replay._matching.normalize import Normalizer
from replay._playback.world_state import with_writes_before
from replay._settings import Settings


@dataclass(frozen=True, slots=True)
class _Recording:
    """A world interaction as a spare, with its index in its cassette."""

    index: int
    spare: Interaction

    @property
    def answer(self) -> Hashable:
        """What the backend said, without the headers that differ between equal answers."""
        response = self.spare.response
        error = self.spare.error
        return response and (response.status, response.body), error and error.kind


def merge(ours: Cassette, theirs: Cassette, base: Cassette | None, settings: Settings) -> Cassette:
    """Return a cassette with the world of both sides.

    Where both hold one request in one state, an answer that a side recorded anew replaces the
    ancestor's. If both are new, both are kept, and the later side's answers first.
    """
    later, earlier = sorted((ours, theirs), key=_recording_time, reverse=True)
    own = dict(_world(later, settings))
    inherited = {place: each.answer for place, each in _world(base or Cassette(), settings)}
    interactions = list(later.interactions)
    for place, other in _world(earlier, settings):
        rival = own.get(place)
        if rival is None:
            interactions.append(other.spare)
        elif other.answer in (rival.answer, inherited.get(place)):
            continue
        elif rival.answer == inherited.get(place):
            interactions[rival.index] = replace(
                interactions[rival.index], response=other.spare.response, error=other.spare.error
            )
        else:
            interactions.append(other.spare)
    origin = replace(
        later.origin,
        bug=later.origin.bug or earlier.origin.bug,
        stand_ins={**earlier.origin.stand_ins, **later.origin.stand_ins},
        # What either side has recorded is frozen, or its writes would be sent again.
        left_live=tuple(k for k in later.origin.left_live if k in earlier.origin.left_live),
    )
    revision = max(ours.revision, theirs.revision)
    return replace(later, interactions=interactions, revision=revision, origin=origin)


def _recording_time(cassette: Cassette) -> float:
    recorded_at = cassette.origin.recorded_at
    if recorded_at is None:
        return 0
    return recorded_at.timestamp()


def _world(cassette: Cassette, settings: Settings) -> Iterator[tuple[Hashable, _Recording]]:
    """Yield each world recording with its place: the request, the state, and which repeat it is."""
    normalizer = Normalizer(settings)
    keys: dict[int, str] = {}
    repeats: dict[Hashable, int] = {}

    def key(request: Request) -> str:
        if id(request) not in keys:
            normalized = normalizer.normalize(request)
            address = [request.method, normalized.origin, normalized.path, normalized.query]
            keys[id(request)] = fingerprint([*address, normalized.headers, normalized.body])
        return keys[id(request)]

    interactions = in_lanes(cassette.interactions, settings)
    for index, (interaction, writes) in enumerate(with_writes_before(interactions)):
        if interaction.lane != "world" or interaction.request.is_tool_call:
            continue
        if interaction.after is not None:
            writes = interaction.after
        asked = key(interaction.request), tuple(map(key, writes))
        repeats[asked] = repeats.get(asked, 0) + 1
        spare = replace(interaction, spare=True, after=writes, branch=())
        yield (asked, repeats[asked]), _Recording(index, spare)
