"""What became of one test. It rides on its last report as plain data, to cross xdist."""

import base64
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from replay._cassette.cassette import Cassette

_ATTRIBUTE = "replay_cassettes_facts"


@dataclass(slots=True)
class CaseResult:
    test: str
    # False for a test that only opens cassettes of its own with `replay.use`.
    is_case: bool = True
    cassette: str | None = None
    other_cassettes: list[str] = field(default_factory=list)

    replayed: bool = False
    written: bool = False
    unchanged: bool = False
    kept_take: str | None = None
    # The kept take lacks whatever the agent would have done after a miss.
    take_has_miss: bool = False
    live_model_calls: int = 0
    live_world_calls: int = 0
    live_tokens: int = 0
    notes: list[str] = field(default_factory=list)
    # For the diff: the cassette as it was, and the takes, each as `pack` gives it.
    before: str | None = None
    after: str | None = None
    failed_take: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    # The fields of `Samples`.
    samples: dict[str, Any] | None = None

    # For the gate and the report, and gathered only for them.
    bug: str | None = None
    uses: list[str] = field(default_factory=list)
    offered: list[str] = field(default_factory=list)
    called: list[str] = field(default_factory=list)
    live_hosts: list[str] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)
    traffic: str | None = None

    def attach(self, report: pytest.TestReport) -> None:
        values = ((name, getattr(self, name)) for name in self.__slots__)
        setattr(report, _ATTRIBUTE, {n: v for n, v in values if v or n == "is_case"})

    @classmethod
    def of(cls, report: pytest.TestReport) -> "CaseResult | None":
        values = getattr(report, _ATTRIBUTE, None)
        return cls(**values) if values else None


def pack(cassette: "Cassette | None") -> str | None:
    from replay._cassette import files

    return base64.b64encode(files.dumps(cassette, "take.msgpack")).decode() if cassette else None


def unpack(packed: str | None) -> "Cassette | None":
    from replay._cassette import files

    return files.loads(base64.b64decode(packed), "take.msgpack") if packed else None


# Each test's outcome and facts, gathered where the reports are logged.


@dataclass(slots=True)
class Results:
    # passed, failed, skipped or xfailed, by test.
    outcomes: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    facts: dict[str, CaseResult] = field(default_factory=dict)

    def add(self, report: pytest.TestReport) -> None:
        test = report.nodeid
        outcome = "xfailed" if hasattr(report, "wasxfail") else report.outcome
        if report.when == "setup":  # A test that is run again starts afresh.
            self.outcomes[test] = "not run" if outcome == "passed" else outcome
        elif outcome == "failed" or (report.when == "call" and self.outcomes.get(test) != "failed"):
            is_subtest = hasattr(report, "context")
            self.outcomes[test] = (
                self.outcomes.get(test, outcome) if is_subtest and not report.failed else outcome
            )
        if report.failed:
            self.failures.setdefault(test, report.longreprtext)
        if facts := CaseResult.of(report):
            self.facts[test] = facts

    @property
    def cases(self) -> list[CaseResult]:
        """By name, so that the order does not depend on which worker was first."""
        return [facts for _, facts in sorted(self.facts.items()) if facts.is_case]

    def passed(self, test: str) -> bool:
        return self.outcomes.get(test) == "passed"
