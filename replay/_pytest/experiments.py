"""The one runner: many runs of a case under pytest, and the reports that stand for them all.

`CaseRuns` makes the runs, for `--replay-samples` and for each experiment. `_experiments/
experiment.py` says how to add an experiment.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, cast

import pytest

from replay._cassette.cassette import Cassette
from replay._errors import ReplayError
from replay._experiments.experiment import (
    Logic,
    NotApplicable,
    Observation,
    Outcome,
    Stopped,
    Variation,
)
from replay._experiments.sampling import Samples, count_samples, typical_take
from replay._playback.player import Decision, GoLive
from replay._playback.policy import POLICIES
from replay._pytest import commands
from replay._pytest.case_result import CaseResult
from replay._pytest.case_run import CaseRun, fail_report, pass_report
from replay._pytest.experiment_session import ExperimentSession
from replay._run.case import Case
from replay._settings import Settings

Reports = list[pytest.TestReport]

_STOPS = {"max calls": "stopped at --replay-max-calls", "interrupt": "stopped by Ctrl-C"}


@dataclass(frozen=True, slots=True)
class FinishedRun:
    """One whole run of a case, with the reports of its phases."""

    run: CaseRun
    reports: Reports

    @property
    def failed(self) -> bool:
        """Whether any phase failed. A skipped run has neither passed nor failed."""
        return any(report.failed for report in self.reports)


class NoRun(Exception):
    """The test was skipped or refused before it had a run, as `reports` say."""

    def __init__(self, reports: Reports) -> None:
        self.reports = reports


class CaseRuns:
    """The runs of one test. Only its function fixtures are torn down between them.

    `run_test` takes the test through its phases, given the next item and a function that
    prepares its `CaseRun`.
    """

    def __init__(
        self,
        item: pytest.Item,
        session: ExperimentSession,
        run_test: Callable[[pytest.Item, Variation, Callable[[CaseRun], None]], Reports],
    ) -> None:
        self.item = item
        self.spent = CaseResult(item.nodeid)
        """The live calls and the unrecorded traffic of all the runs, whole or not."""
        self._session = session
        self._budget = session.budget
        self._run_test = run_test
        self._was_cut = False

    def run(self, variation: Variation) -> FinishedRun:
        """Run the test once. Raise `Stopped` or `NoRun` if no whole run comes of it."""
        self._raise_if_stopped()
        started: list[CaseRun] = []

        def prepare(run: CaseRun) -> None:
            started.append(run)
            run.case.engine.vary = lambda decision: self._vary(decision, variation, run.case)

        # When its parent is named as the next item, only the test's own fixtures are torn down.
        parent = cast("pytest.Item", self.item.parent)
        try:
            with self._session.interruptible():
                reports = self._run_test(parent, variation, prepare)
        except KeyboardInterrupt:
            self._budget.interrupt()
            reports = []
        finally:
            _start_afresh(self.item)
            for run in started:
                run.close()
                run.add_spending(self.spent)
        # Ctrl-C also reaches the servers that a test started, so such a run proves nothing.
        if self._was_cut or self._budget.stop_reason() == "interrupt":
            self._raise_if_stopped()
        if not started:
            raise NoRun(reports)
        self._budget.count_run(self.item.nodeid)
        return FinishedRun(started[0], reports)

    def finish(self, reports: Reports, nextitem: pytest.Item | None) -> Reports:
        """Tear down what the next test does not need, and return `reports` with any error in it."""
        state = self.item.session._setupstate
        teardown = _report(self.item, "teardown", lambda: state.teardown_exact(nextitem))
        if teardown.failed or reports[-1].when != "teardown":
            return [*(report for report in reports if report.when != "teardown"), teardown]
        return reports

    def reports_of(self, failure: str | None = None, skip: str | None = None) -> Reports:
        """Return the reports of a test that fails with `failure`, is skipped, or else passes."""

        def call() -> None:
            if failure:
                pytest.fail(failure, pytrace=False)
            if skip:
                raise pytest.skip.Exception(skip, _use_item_location=True)

        return [_report(self.item, "setup", lambda: None), _report(self.item, "call", call)]

    def _vary(self, decision: Decision, variation: Variation, case: Case) -> Decision:
        if variation.vary:
            decision = variation.vary(decision)
        calls_model = isinstance(decision, GoLive) and decision.lane == "model"
        if calls_model and not self._budget.take_call():
            self._was_cut = True
            raise case.engine.refuse("The model was not called, since the session is stopping.")
        return decision

    def _raise_if_stopped(self) -> None:
        if reason := self._budget.stop_reason():
            raise Stopped(_STOPS[reason])


class _Subject:
    """A test as an experiment sees it."""

    def __init__(self, runs: CaseRuns, cassette: Cassette, settings: Settings) -> None:
        self.test = commands.test_name(runs.item)
        self.cassette = cassette
        self.settings = settings
        self.function: Callable[..., Any] | None = getattr(runs.item, "function", None)
        self.parameters: Mapping[str, Any] = {}
        if callspec := getattr(runs.item, "callspec", None):
            self.parameters = callspec.params
        self.last: CaseRun | None = None
        self._runs = runs

    def record_command(self, name: str) -> str:
        item = self._runs.item
        return commands.record_command(item.config, item.parent, "new", "none", child=name)

    def run(self, variation: Variation) -> Outcome:
        unsaved = replace(variation.policy, may_save=False)
        finished = self._runs.run(replace(variation, policy=unsaved))
        run = self.last = finished.run
        if not (run.passed or finished.failed):
            raise NoRun(finished.reports)
        failures = (report.longreprtext for report in finished.reports if report.failed)
        return Outcome(
            passed=run.passed,
            failure=next(failures, None),
            error=run.first_error,
            problem=run.case.engine.problem(finished=False),
            trace=run.case.run.trace,
            result=run.case.result,
            as_stored=lambda: run.case.engine.bindings.for_storage(run.case.result.interactions),
            redact=run.case.engine.redact,
        )


def run_experiment(logic: Logic, runs: CaseRuns, case: Case) -> tuple[Reports, CaseResult]:
    """Have an experiment investigate a case. Return the test's reports, and its result."""
    assert case.cassette
    subject = _Subject(runs, case.cassette, case.settings)
    observations: list[Observation] = []
    reports: Reports = []
    skip = None
    stopped = False
    try:
        for observation in logic.investigate(subject):
            redact = (subject.last.case if subject.last else case).engine.redact
            observations.append(Observation(**_redacted(asdict(observation), redact)))
    except Stopped as stop:
        skip = str(stop)
        stopped = True
    except NotApplicable as reason:
        skip = str(reason)
    except NoRun as no_run:
        reports = no_run.reports

    result = CaseResult(runs.item.nodeid, cassette=str(case.path))
    if subject.last:
        result = subject.last.summarize()
    result.spending = runs.spent.spending
    result.escapes = runs.spent.escapes
    result.observations = list(map(asdict, observations))
    result.stopped = stopped
    if failure := _failure_text(observations):
        return runs.reports_of(failure), result
    return reports or runs.reports_of(skip=skip), result


def _failure_text(observations: Sequence[Observation]) -> str:
    return "\n\n".join(filter(None, (observation.failure for observation in observations)))


def _redacted(value: Any, redact: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, dict):
        return {key: _redacted(item, redact) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_redacted(item, redact) for item in value]
    return value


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


def _report(
    item: pytest.Item, when: Literal["setup", "call", "teardown"], phase: Callable[[], None]
) -> pytest.TestReport:
    call = pytest.CallInfo.from_call(phase, when, reraise=KeyboardInterrupt)
    return pytest.TestReport.from_item_and_call(item, call)


def _start_afresh(item: pytest.Item) -> None:
    """Drop the last run's output and its instance of the test's class. pytest has no API for it."""
    item._report_sections.clear()
    if isinstance(item.parent, pytest.Class) and vars(item).pop("_instance", None) is not None:
        vars(item)["_obj"] = None
