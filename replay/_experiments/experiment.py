"""What an experiment is: runs of one case, each with a variation, and a report of what they showed.

To add one, write a module with the three functions of `Logic`, and give it a row in `table.py`:

    def estimate(cassette, settings):
        return model_calls(cassette)

    def investigate(subject):
        outcome = subject.run(Variation(LIVE_MODEL, vary=lambda decision: decision))
        yield Observation({"passed": outcome.passed}, failure=outcome.failure)

    def report(cases):
        return Report("What was found", [Section(case.test, [Text("...")]) for case in cases])

The runner (`_pytest/experiments.py`) does the rest for every experiment: the flag, the estimate,
progress, `--replay-max-calls`, Ctrl-C, xdist, and the terminal, Markdown and HTML. It saves no
cassette and no take, and lets no write reach the backend. When the session must stop,
`Subject.run` raises `Stopped`, and the observations yielded until then are reported.

A case fails if an observation has a `failure`. It is skipped if it was stopped without one, or if
`investigate` raises `NotApplicable`. Otherwise it passes, whatever became of its runs, so an
experiment must yield the failure of a run that had no reason to fail. A case that is pinned, is
expected to fail or has no cassette takes no part, and runs as usual.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from replay._cassette.cassette import Cassette
from replay._engine.engine import RunResult
from replay._experiments.report import Report
from replay._interaction.messages import Interaction
from replay._playback.player import Decision
from replay._playback.policy import POLICIES, LanePolicy
from replay._settings import Settings
from replay._trace.trace import Trace

OFFLINE = POLICIES["none"]
LIVE_FROM_CHANGE = LanePolicy("changed", model="until_miss", world="by_state", may_save=False)
LIVE_MODEL = LanePolicy("model", model="live", world="by_state", may_save=False)


@dataclass(frozen=True, slots=True)
class Variation:
    """How one run differs from a plain replay."""

    policy: LanePolicy
    vary: Callable[[Decision], Decision] | None = None
    """Given each of the player's decisions, it returns the one to carry out.

    It runs under the engine's lock, so it must not wait for the network. A `Replay` may get
    another response, and a `GoLive` a request to `send_instead`.
    """

    def __post_init__(self) -> None:
        assert self.policy.world != "live", "an experiment keeps the world frozen"


@dataclass(frozen=True, slots=True)
class Outcome:
    """What came of one run. Only `failure` is redacted."""

    passed: bool
    failure: str | None
    """The text with which the test would have failed."""
    error: BaseException | None
    """What the test, or one of its fixtures, raised first."""
    problem: BaseException | None
    """The engine's own reason to fail the run, such as a miss."""
    trace: Trace
    result: RunResult
    as_stored: Callable[[], Sequence[Interaction]]
    """Returns the run's traffic with the cassette's stand-ins in place of their values."""
    redact: Callable[[str], str]
    """Removes secrets. Use it before text is shortened, since half a secret is not recognized."""

    @property
    def live_model_calls(self) -> list[Interaction]:
        """The model requests that were sent, and not replayed."""
        return [sent for sent in self.result.live if sent.lane == "model"]


class Subject(Protocol):
    """The case under experiment."""

    test: str
    """What follows the file in the test's id, as the command line takes it."""
    cassette: Cassette
    settings: Settings
    function: Callable[..., Any] | None
    """The test's function, if it is written in Python."""
    parameters: Mapping[str, Any]
    """The test's own, if it is parametrized."""

    def record_command(self, name: str) -> str:
        """Return the command that records a new test of this name beside the case."""

    def run(self, variation: Variation) -> Outcome:
        """Run the test with fresh function fixtures. Raise `Stopped` if it may not, or was cut."""


@dataclass(frozen=True, slots=True)
class Observation:
    """One thing that an experiment saw. The runner redacts its strings."""

    facts: dict[str, Any]
    """JSON values only, since they cross from process to process."""
    failure: str | None = None
    """Why the test must fail, if this is a finding."""


@dataclass(frozen=True, slots=True)
class ObservedCase:
    """All that an experiment saw of one case."""

    test: str
    observations: Sequence[Observation]
    stopped: bool = False
    """Whether the session stopped before the experiment had finished with the case."""


class Stopped(Exception):
    """The session makes no more runs: its model calls are spent, or it was interrupted."""


class NotApplicable(Exception):
    """The experiment can tell nothing of this case. The message is the reason for its skip."""


class Logic(Protocol):
    """The module of an experiment."""

    def estimate(self, cassette: Cassette, settings: Settings) -> int:
        """Return about how many live model calls the case will take."""

    def investigate(self, subject: Subject) -> Iterator[Observation]:
        """Run the case as often as it takes, and yield each observation as soon as it is made."""

    def report(self, cases: Sequence[ObservedCase]) -> Report:
        """Put together the session's cases, which are sorted by test. There may be none."""


def model_calls(cassette: Cassette) -> int:
    """Return how many model calls the recorded run made."""
    return sum(each.lane == "model" and not each.spare for each in cassette.interactions)
