"""What a pytest run found, as data for its reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from replay._cassette.cassette import Cassette
from replay._experiments.report import Report
from replay._experiments.sampling import Samples


@dataclass(frozen=True, slots=True)
class GateItem:
    """One requirement of the release gate, and whether the suite meets it."""

    title: str
    met: bool
    # The tests or cassettes at fault, each with why, or what is missing.
    faults: Sequence[str] = ()
    # Worth knowing, though the item may be met.
    remarks: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class CaseReport:
    """The outcome of one case, with what the agent did in it."""

    test: str
    outcome: str  # passed, failed, skipped or xfailed
    # What the agent did in this run, redacted. `None` if it did not run.
    traffic: Cassette | None = None
    failure: str | None = None
    samples: Samples | None = None
    # The exception's own words, where `failure` has a traceback around them.
    message: str | None = None


@dataclass(frozen=True, slots=True)
class SuiteReport:
    """Everything that the HTML report of a pytest run shows, but for the diffs."""

    cases: Sequence[CaseReport] = ()
    gate: Sequence[GateItem] = ()
    # Each tool that was offered to the model, with how many cases call it.
    coverage: Mapping[str, int] = field(default_factory=dict)
    # Tests that failed and are not cases, so that a red run never has a green page.
    other_failures: Sequence[CaseReport] = ()
    # The run was interrupted, so there may be cases that it never reached.
    stopped: bool = False
    experiment: Report | None = None
