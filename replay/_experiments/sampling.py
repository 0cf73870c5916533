"""What a pytest run found, as data for its reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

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
