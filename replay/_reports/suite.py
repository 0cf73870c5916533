"""What a pytest run found, as data for its reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import sqrt

from replay._cassette.cassette import Cassette

_Z = 1.959964  # 95% of a normal distribution lies within so many standard deviations.


@dataclass(frozen=True, slots=True)
class Samples:
    """How one case fared over several takes."""

    passed: int
    total: int
    min_pass_rate: float
    # Each path of tool calls with how many takes took it and how many of those passed, most first.
    paths: Sequence[tuple[tuple[str, ...], int, int]]

    @property
    def holds(self) -> bool:
        return self.passed / self.total >= self.min_pass_rate

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's score interval, which stays honest for few samples and for rates near 0 or 1."""
        rate, spread = self.passed / self.total, _Z**2 / self.total
        centre = (rate + spread / 2) / (1 + spread)
        half = sqrt(rate * (1 - rate) * spread + spread**2 / 4) / (1 + spread)
        return max(centre - half, 0.0), min(centre + half, 1.0)


@dataclass(frozen=True, slots=True)
class GateItem:
    title: str
    met: bool
    # The tests or cassettes at fault, each with why, or what is missing.
    faults: Sequence[str] = ()
    # Worth knowing, though the item may be met.
    remarks: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class CaseReport:
    test: str
    outcome: str  # passed, failed, skipped or xfailed
    # What the agent did in this run, redacted. `None` if it did not run.
    traffic: Cassette | None = None
    failure: str | None = None
    samples: Samples | None = None


@dataclass(frozen=True, slots=True)
class SuiteReport:
    cases: Sequence[CaseReport] = ()
    gate: Sequence[GateItem] = ()
    # Each tool that was offered to the model, with how many cases call it.
    coverage: Mapping[str, int] = field(default_factory=dict)
    # Tests that failed and are not cases, so that a red run never has a green page.
    other_failures: Sequence[str] = ()
    # The run was interrupted, so there may be cases that it never reached.
    stopped: bool = False
