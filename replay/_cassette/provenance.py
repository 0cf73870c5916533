"""Where a cassette came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Origin:
    source: Literal["test", "production", "vcrpy"] = "test"
    # The time that the agent saw, with its offset. `clock=True` goes back to it.
    recorded_at: datetime | None = None
    # When the model last answered live, if that was later.
    checked_at: datetime | None = None
    bug: str | None = None

    # The rest is a capture's.
    id: str | None = None
    input: Any = None
    tags: Mapping[str, str] = field(default_factory=dict)
    exception: str | None = None
    cut_short: str | None = None  # Why some of the traffic is missing.
    # Each stand-in for personal data, with its kind.
    stand_ins: Mapping[str, str] = field(default_factory=dict)

    @property
    def date(self) -> datetime | None:
        """What the cassette's age counts from."""
        return self.checked_at or self.recorded_at
