"""The merging of a sampled case's runs into the one set of reports that pytest logs."""

from collections.abc import Sequence
from dataclasses import dataclass

import pytest

from replay._errors import ReplayError
from replay._experiments.sampling import Samples, count_samples, typical_take
from replay._pytest.case_run import CaseRun, fail_report, pass_report
from replay._pytest.results import CaseResult


@dataclass(frozen=True, slots=True)
class Sample:
    """One run of a sampled case, with the reports of its phases."""

    run: CaseRun
    reports: list[pytest.TestReport]

    @property
    def failed(self) -> bool:
        """Whether any phase failed. A skipped sample has neither passed nor failed."""
        return any(report.failed for report in self.reports)


def merge_samples(samples: Sequence[Sample]) -> tuple[list[pytest.TestReport], CaseResult]:
    """Return the reports that stand for all the samples, and the case's result.

    The typical passing take is saved if the pass rate holds, and the typical failing take is kept.
    """
    passing = [sample for sample in samples if sample.run.passed]
    failing = [sample for sample in samples if sample.failed]
    if not passing and not failing:
        skipped = samples[-1]
        return skipped.reports, _summarize(skipped, samples)

    rate = count_samples(
        [sample.run.tool_path for sample in passing],
        [sample.run.tool_path for sample in failing],
        samples[0].run.case.settings.min_pass_rate,
    )
    shown = _typical(passing if passing and rate.holds else failing)
    _apply_pass_rate(shown.reports, rate)

    result = _summarize(shown, samples)
    result.samples = rate
    teardown = shown.reports[-1]
    try:
        if shown.run.passed and shown.run.may_save:
            shown.run.save_or_keep(result)
        if failing:
            _typical(failing).run.save_or_keep(result)
    except ReplayError as error:
        fail_report(teardown, str(error))
    return shown.reports, result


def _summarize(shown: Sample, samples: Sequence[Sample]) -> CaseResult:
    result = shown.run.summarize()
    for sample in samples:
        if sample is not shown:
            sample.run.add_spending(result)
    return result


def _typical(samples: Sequence[Sample]) -> Sample:
    return samples[typical_take([sample.run.tool_path for sample in samples])]


def _apply_pass_rate(reports: Sequence[pytest.TestReport], rate: Samples) -> None:
    """Make the failed reports pass if the rate holds, or else start them with the rate."""
    for report in reports:
        if not report.failed:
            continue
        if rate.holds:
            pass_report(report)
        else:
            report.longrepr = (
                f"{rate.passed}/{rate.total} passed, below "
                f"min_pass_rate={rate.min_pass_rate:g}. One that failed:\n\n{report.longreprtext}"
            )
