"""The arithmetic of running one case several times: its pass rate, paths and typical take.

A take is known here only by its path, the names of the tools that it called.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import sqrt

from replay._experiments.report import Report, Section, Text, Tone
from replay._text import plural

ToolPath = tuple[str, ...]

_Z = 1.959964  # 95% of a normal distribution lies within so many standard deviations.


@dataclass(frozen=True, slots=True)
class Samples:
    """The outcome of one case over several takes."""

    passed: int
    total: int
    min_pass_rate: float
    paths: Sequence[tuple[ToolPath, int, int]]
    """Each path, how many takes took it and how many of those passed. The commonest is first."""

    @property
    def holds(self) -> bool:
        """Whether the pass rate reaches `min_pass_rate`."""
        return self.passed / self.total >= self.min_pass_rate

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the pass rate."""
        return wilson_interval(self.passed, self.total)


def wilson_interval(passed: int, total: int) -> tuple[float, float]:
    """Return Wilson's 95% score interval, which is sound for few takes and near 0 or 1."""
    rate = passed / total
    spread = _Z**2 / total
    centre = (rate + spread / 2) / (1 + spread)
    half = sqrt(rate * (1 - rate) * spread + spread**2 / 4) / (1 + spread)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def describe_rate(passed: int, total: int) -> str:
    """Return a pass rate with its interval, in words. There must be at least one take."""
    low, high = wilson_interval(passed, total)
    return f"{passed}/{total} passed (95% interval {low:.0%} to {high:.0%})"


def count_samples(
    passing: Sequence[ToolPath], failing: Sequence[ToolPath], min_pass_rate: float
) -> Samples:
    """Count the takes that passed and those that failed, by path. There must be at least one."""
    passes = Counter(passing)
    takes = passes + Counter(failing)
    paths = [(path, count, passes[path]) for path, count in takes.most_common()]
    return Samples(len(passing), takes.total(), min_pass_rate, paths)


def typical_take(paths: Sequence[ToolPath]) -> int:
    """Return the index of the first take on the commonest path. There must be at least one."""
    [(commonest, _)] = Counter(paths).most_common(1)
    return paths.index(commonest)


def pass_rate_report(rates: Mapping[str, Samples], stopped: Collection[str]) -> Report:
    """Return the report of `--replay-samples`, given each test's samples and the unfinished."""
    sections = []
    for test, samples in rates.items():
        heading = f"{test}: {describe_rate(samples.passed, samples.total)}"
        tone: Tone = "good"
        if test in stopped:
            heading += ", stopped before its last sample"
            tone = "notice"
        if not samples.holds:
            tone = "bad"
            heading += f", below min_pass_rate={samples.min_pass_rate:g}"
        lines = [
            Text(f"{count:>3} x {' -> '.join(path) or '(no tool calls)'}  ({passed} passed)")
            for path, count, passed in samples.paths
        ]
        sections.append(Section(heading, lines, tone))
    return Report(f"pass rates of {plural(len(rates), 'case')}", sections)
