"""`--replay-samples`: a case's runs, merged into the one set of reports that pytest logs."""

from collections.abc import Sequence

import pytest

from replay._errors import ReplayError
from replay._experiments.experiment import Stopped, Variation
from replay._experiments.sampling import Samples, count_samples, typical_take
from replay._playback.policy import POLICIES
from replay._pytest.case_run import fail_report, pass_report
from replay._pytest.experiments import CaseRuns, FinishedRun, NoRun, Reports
from replay._pytest.results import CaseResult


def run_samples(runs: CaseRuns, count: int) -> tuple[Reports, CaseResult]:
    """Run a case `count` times. Return the reports that stand for them all, and its result.

    A case that was stopped early saves no cassette, and is skipped unless it has failed so far.
    """
    samples = []
    stop = None
    try:
        for _ in range(count):
            samples.append(runs.run(Variation(POLICIES["model"])))
    except NoRun as no_run:
        return no_run.reports, runs.spent
    except Stopped as stopped:
        stop = f"{stopped}, after {len(samples)} of {count} samples"
    reports: Reports = []
    result = runs.spent
    if samples:
        reports, result = _merge(samples, is_whole=stop is None)
        result.spending = runs.spent.spending
        result.escapes = runs.spent.escapes
    result.stopped = stop is not None
    if stop and not any(report.failed for report in reports):
        reports = runs.reports_of(skip=stop)
    return reports, result


def _merge(samples: Sequence[FinishedRun], *, is_whole: bool) -> tuple[Reports, CaseResult]:
    """Save the typical passing take if the pass rate holds, and keep the typical failing one."""
    passing = [sample for sample in samples if sample.run.passed]
    failing = [sample for sample in samples if sample.failed]
    if not passing and not failing:
        skipped = samples[-1]
        return skipped.reports, skipped.run.summarize()

    rate = count_samples(
        [sample.run.tool_path for sample in passing],
        [sample.run.tool_path for sample in failing],
        samples[0].run.case.settings.min_pass_rate,
    )
    shown = _typical(passing if passing and rate.holds else failing)
    _apply_pass_rate(shown.reports, rate)

    result = shown.run.summarize()
    result.samples = rate
    teardown = shown.reports[-1]
    try:
        if is_whole and shown.run.passed and shown.run.may_save:
            shown.run.save_or_keep(result)
        if failing:
            _typical(failing).run.save_or_keep(result)
    except ReplayError as error:
        fail_report(teardown, str(error))
    return shown.reports, result


def _typical(samples: Sequence[FinishedRun]) -> FinishedRun:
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
