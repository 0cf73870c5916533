"""The record modes, as one table that says how each lane is answered.

No other module compares a mode's name. A new way to run is a new row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from replay._settings import LiveWorld, Mode

# "replay": each recording answers once, and anything else is a miss.
# "until_miss": recordings answer until a request differs, and the model is live from there.
ModelPolicy = Literal["replay", "until_miss", "live"]

# "in_order": each recording answers once, and anything else is a miss.
# "by_state": a read is answered by a recording made after the same writes, any number of times.
# What the cassette lacks goes live only as far as the setting `live_world` allows.
WorldPolicy = Literal["in_order", "by_state", "live"]


@dataclass(frozen=True, slots=True)
class LanePolicy:
    """How one run answers each lane. In every policy a stub comes first."""

    # The value of `record=` that selects this policy, for the commands that messages suggest.
    mode: Mode
    model: ModelPolicy
    world: WorldPolicy
    may_save: bool

    @property
    def is_offline(self) -> bool:
        """Whether nothing may go live, so that the cassette must be played as it stands."""
        return self.model == "replay" and self.world == "in_order"

    @property
    def is_all_live(self) -> bool:
        """Whether nothing is frozen, so that the old cassette answers nothing."""
        return self.model == "live" and self.world == "live"


POLICIES: dict[Mode, LanePolicy] = {
    "none": LanePolicy("none", model="replay", world="in_order", may_save=False),
    "changed": LanePolicy("changed", model="until_miss", world="by_state", may_save=True),
    "model": LanePolicy("model", model="live", world="by_state", may_save=True),
    "all": LanePolicy("all", model="live", world="live", may_save=True),
}


class RerunHint(NamedTuple):
    """What a miss needs in order to tell the user how to run the case again."""

    cassette: str
    # What the test calls its run.
    run: str
    # The command that runs the case again with these settings.
    command: Callable[[Mode, LiveWorld], str]
    pinned: bool = False


def policy_for(record: Mode, *, has_cassette: bool) -> LanePolicy:
    """Return the policy for a value of `record=`. `new` records only where there is no cassette."""
    if record != "new":
        return POLICIES[record]
    if has_cassette:
        return POLICIES["none"]
    return POLICIES["all"]
