"""Runs a case several times against a live model, and judges it by its pass rate."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import pytest

from replay._errors import ReplayError
from replay._pytest import failures
from replay._pytest.attempt import Attempt
from replay._pytest.facts import Facts
from replay._reports.suite import Samples


@dataclass(frozen=True, slots=True)
class Sample:
    attempt: Attempt
    reports: list[pytest.TestReport]

    @property
    def failed(self) -> bool:
        return any(report.failed for report in self.reports)


def conclude(taken: Sequence[Sample]) -> list[pytest.TestReport]:
    """The reports that stand for all the samples, with the facts on the last."""
    passing = [sample for sample in taken if sample.attempt.passed]
    failing = [sample for sample in taken if sample.failed]
    if not passing and not failing:  # Skipped.
        taken[-1].attempt.facts().attach(taken[-1].reports[-1])
        return taken[-1].reports
    samples = _count(passing, failing)
    # The commonest way to pass, and to fail, is the one to keep.
    passed, failed = _typical(passing), _typical(failing)
    shown = passed if passed and samples.holds else failed
    assert shown
    facts = shown.attempt.facts()
    facts.samples = asdict(samples)
    for sample in taken:
        if sample is not shown:
            sample.attempt.add_spending(facts)
    reports = _judged(shown.reports, samples)
    try:
        if passed and samples.holds and passed.attempt.may_save:
            _settle(passed.attempt, facts)
        if failed:
            _settle(failed.attempt, facts)
    except ReplayError as error:
        failures.fail(reports[-1], str(error))
    facts.attach(reports[-1])
    return reports


def _count(passing: list[Sample], failing: list[Sample]) -> Samples:
    passes = Counter(sample.attempt.path_of_calls() for sample in passing)
    takes = passes + Counter(sample.attempt.path_of_calls() for sample in failing)
    return Samples(
        passed=len(passing),
        total=takes.total(),
        min_pass_rate=(passing or failing)[0].attempt.case.settings.min_pass_rate,
        paths=[(path, count, passes[path]) for path, count in takes.most_common()],
    )


def _typical(samples: list[Sample]) -> Sample | None:
    paths = [sample.attempt.path_of_calls() for sample in samples]
    return samples[paths.index(Counter(paths).most_common(1)[0][0])] if samples else None


def _judged(reports: list[pytest.TestReport], samples: Samples) -> list[pytest.TestReport]:
    for report in reports:
        if report.failed and samples.holds:
            report.outcome, report.longrepr = "passed", None
        elif report.failed:
            report.longrepr = (
                f"{samples.passed}/{samples.total} passed, below "
                f"min_pass_rate={samples.min_pass_rate:g}. One that failed:\n\n"
                + report.longreprtext
            )
    return reports


def _settle(attempt: Attempt, facts: Facts) -> None:
    take = attempt.case.take()
    attempt.add_saved(facts, attempt.case.settle(take, passed=attempt.passed), take)
