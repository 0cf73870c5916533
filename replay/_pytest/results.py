"""Each test's outcome and facts, gathered where the reports are logged."""

from dataclasses import dataclass, field

import pytest

from replay._pytest.facts import Facts


@dataclass(slots=True)
class Results:
    # passed, failed, skipped or xfailed, by test.
    outcomes: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    facts: dict[str, Facts] = field(default_factory=dict)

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
        if facts := Facts.of(report):
            self.facts[test] = facts

    @property
    def cases(self) -> list[Facts]:
        """By name, so that the order does not depend on which worker was first."""
        return [facts for _, facts in sorted(self.facts.items()) if facts.is_case]

    def passed(self, test: str) -> bool:
        return self.outcomes.get(test) == "passed"
