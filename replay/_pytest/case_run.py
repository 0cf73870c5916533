"""One run of a case under pytest, from its first function-scoped fixture to its result.

The run also rewrites the test's reports, so that a failure starts with its cause, shows the trace
and holds no secret. What only a failure, a recording or a flag needs is imported where it is used.
"""

import traceback
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from replay._cassette import paths
from replay._cassette.cassette import build_cassette, redact_cassette
from replay._engine.network_policy import NetworkUse
from replay._errors import Mismatch, ReplayError, shows_trace
from replay._playback.policy import POLICIES, LanePolicy
from replay._pytest import collection, commands, dummy_keys
from replay._pytest.case_result import CaseResult, Escapes, PackedCassette, Review, pack
from replay._pytest.options import Options
from replay._pytest.surroundings import late_source
from replay._run.case import Case, Saved
from replay._text import shorten
from replay._user_code import is_user_file

if TYPE_CHECKING:
    from replay._experiments.sampling import ToolPath
    from replay._trace.steps import Step

_DIFF_SETTINGS = ("reads", "ignore", "ignore_text", "match_headers", "hosts", "model_urls")
_MOST_FRAMES = 4
_UNAUTHORIZED = (401, 407)
_NOTHING_RECORDED = (
    "the case made no request that replay could see, so it has no cassette and replays nothing."
)


class CaseRun:
    """A `Case` tied to the phases of one pytest test.

    The runner calls `start`, `add_report` for each phase, `close`, `finalize_outcome` and then
    `save_and_summarize`. A sample's take is saved by `run_samples` instead. `policy` takes the
    place of the one that the settings ask for.
    """

    def __init__(
        self, item: pytest.Item, options: Options, policy: LanePolicy | None = None
    ) -> None:
        self._item = item
        self._options = options
        config = collection.config_of(item, options)
        if policy is None and options.samples and not config.pinned:
            policy = POLICIES["none"]
        if options.experiment and config.settings.live_world == "all":
            config = replace(config, settings=replace(config.settings, live_world="reads"))
        self.case = Case(
            collection.cassette_path(item, options.root),
            config,
            partial(commands.record_command, item.config, item),
            run_name="agent_run",
            named=config.settings.record == "all" and commands.is_named_on_command_line(item),
            policy=policy,
            find_base=lambda base: collection.find_base(base, item, options.root),
        )
        self.may_save = config.settings.record != "none"
        """Whether the user asked for recording, without which a passing sample is not saved."""
        self.passed = False
        """Whether every phase passed and the run had no problem. `finalize_outcome` sets it."""
        self.missed_in_setup = False
        """Whether the run's problem, and not a fixture's own error, ended the setup."""
        self._has_started = False
        self._reports: dict[str, pytest.TestReport] = {}
        self._errors: list[BaseException] = []
        self._all_phases_passed = True
        self._problem_is_reported = False
        self._stack = ExitStack()
        if self.case.policy.is_offline:  # Fixtures of wider scope are set up before the run.
            self._stack.enter_context(dummy_keys.for_code(options.root))

    def start(self) -> None:
        """Start the run, unless it has started already."""
        if not self._has_started:
            self._has_started = True
            self.case.start(is_test=True)
            # Finalizers run last first, so this follows the teardown of every function fixture.
            self._item.addfinalizer(self.case.stop)

    def add_report(self, report: pytest.TestReport, raised: BaseException | None) -> None:
        """Take in a phase's report, and rewrite the report if the run has a problem."""
        self._reports[report.when] = report
        errors = list(error_chain(raised))
        self._errors += errors
        problem = self._problem(finished=False)
        has_trace = any(map(shows_trace, errors))
        goes_on_to_call = report.when == "setup" and report.passed
        if report.when == "teardown":
            if problem and isinstance(raised, Mismatch):
                pass_report(report)  # `finalize_outcome` fails the test itself instead.
        elif problem and not goes_on_to_call and not self._is_expected(problem):
            fail_report(report, _explain_failure(problem, raised))
            has_trace = shows_trace(problem)
            self._problem_is_reported = True
            self.missed_in_setup = report.when == "setup"
        self._all_phases_passed &= report.passed
        if report.failed and self._has_started:
            if not has_trace:
                self._add_trace(report)
            redact_failure(report, self.case, self._errors)

    def close(self) -> None:
        """End the run, and take the dummy keys away."""
        self.case.stop()  # An error in another finalizer may have kept ours from running.
        self._stack.close()

    def finalize_outcome(self, *, call_is_logged: bool) -> None:
        """Fail the test for a problem that only the run's end shows, such as unplayed traffic."""
        call = self._reports.get("call")
        finished = self._all_phases_passed and call is not None
        problem = self._problem(finished=finished)
        self.passed = finished and problem is None
        if not problem or self._problem_is_reported or self._is_expected(problem):
            return
        report = self._reports["teardown"]
        if call is not None and not call_is_logged:
            report = call
        message = _explain_failure(problem, None)
        if report.failed:  # It shows the trace already.
            message += f"\n\nThe test also failed:\n\n{report.longreprtext}"
        elif not shows_trace(problem):
            self._add_trace(report)
        fail_report(report, message)
        redact_failure(report, self.case, self._errors)

    def save_and_summarize(self, teardown: pytest.TestReport) -> CaseResult:
        """Save or keep the take, and return the result. An error in saving fails `teardown`."""
        result = self.summarize()
        if not self._has_started:
            return result
        try:
            saved = self._save_or_keep()
        except ReplayError as error:
            fail_report(teardown, str(error))
            return result
        self._add_saved(result, saved)
        could_rerecord = self.case.cassette is not None and not self.case.policy.is_offline
        if self.passed and could_rerecord and saved.what == "nothing":
            result.saving.unchanged = True
        if self.passed and self.case.cassette is None and not self.case.result.interactions:
            result.notes.append(f"{self._item.nodeid}: {_NOTHING_RECORDED}")
        return result

    def summarize(self) -> CaseResult:
        """Return the result of the finished run, with nothing about saving in it yet."""
        case = self.case
        result = CaseResult(self._item.nodeid, cassette=str(case.path))
        result.replayed = self._has_started and case.policy.is_offline and case.cassette is not None
        problem = self._problem(finished=self._all_phases_passed)
        result.is_stale = case.cassette is not None and isinstance(problem, Mismatch)
        result.remarks = _remarks(case)
        result.sources.append(late_source(case.name))
        self.add_spending(result)
        if self._options.gate or self._options.report:
            result.review = self._review()
        return result

    def add_spending(self, result: CaseResult) -> None:
        """Add this run's live calls, its tokens and its unrecorded traffic to `result`."""
        _add_live_calls(result, self.case)
        result.escapes.add(escapes_of(self.case.result.network))

    def save_or_keep(self, result: CaseResult) -> None:
        """Save this run's take if it passed or keep the take aside, and note that in `result`."""
        self._add_saved(result, self._save_or_keep())

    @property
    def first_error(self) -> BaseException | None:
        """What the test, or one of its fixtures, raised first."""
        return next(iter(self._errors), None)

    @property
    def tool_path(self) -> "ToolPath":
        """The names of the tools that the finished run called, in order."""
        return tuple(call.name for step in self._final_steps for call in step.calls)

    @cached_property
    def _final_steps(self) -> list["Step"]:
        from replay._trace.trace import callers_of

        return callers_of(self.case.run.trace)

    def _save_or_keep(self) -> Saved:
        case = self.case
        if self.passed and not case.policy.is_offline:
            from replay._pytest.shared_cassettes import SharedCassettes

            shared = SharedCassettes.of(self._item.session, self._options)
            shared.claim(self._item, case.path, replaces=case.would_replace_cassette())
        return case.save_or_keep(passed=self.passed)

    def _problem(self, *, finished: bool) -> BaseException | None:
        if not self._has_started:
            return None
        return self.case.engine.problem(finished=finished)

    def _is_expected(self, problem: BaseException) -> bool:
        """Whether `xfail(raises=...)` names the problem. Plain `xfail` excuses only the agent."""
        for mark in self._item.iter_markers("xfail"):
            raises = mark.kwargs.get("raises")
            if isinstance(raises, type | tuple) and isinstance(problem, raises):
                return True
        return False

    def _add_trace(self, report: pytest.TestReport) -> None:
        report.sections.insert(0, ("replay", str(self.case.run.trace)))

    def _add_saved(self, result: CaseResult, saved: Saved) -> None:
        case = self.case
        versions = result.versions
        result.notes += [note for note in case.notes(saved) if note not in result.notes]
        if saved.redacted:
            result.remarks.append(saved.redacted)
        _add_saving(result, case, saved)
        if saved.what == "written" and case.cassette:
            versions.written = pack(case.take)
        elif saved.what == "kept":
            versions.failed_take = pack(case.take)
        if case.cassette and (versions.written or versions.failed_take):
            # The old cassette may hold what the test has since asked to have redacted.
            versions.before = pack(redact_cassette(case.cassette, case.engine.redactor))
            versions.settings = {name: getattr(case.settings, name) for name in _DIFF_SETTINGS}

    def _review(self) -> Review:
        offered = {name for step in self._final_steps for name in step.prompt.tools}
        review = Review(
            bug=self._bug(),
            trace_uses=sorted(self.case.result.trace_uses),
            offered_tools=sorted(offered.difference(self.case.settings.output_tools)),
            called_tools=sorted(set(self.tool_path)),
            marker_hosts=sorted(collection.marker_arguments(self._item).get("allow_hosts") or ()),
        )
        if self._options.report and self._has_started:
            review.traffic = self._redacted_traffic()
        return review

    def _bug(self) -> str | None:
        if self.case.settings.bug:
            return self.case.settings.bug
        if self.case.cassette is None:
            return None
        origin = self.case.cassette.origin
        if origin.source == "production":
            return origin.bug or "production"
        return origin.bug

    def _redacted_traffic(self) -> PackedCassette | None:
        interactions = self.case.result.interactions
        answered = [
            interaction for interaction in interactions if interaction.response or interaction.error
        ]
        redactor = self.case.engine.redactor
        redactor.learn(interactions)
        return pack(build_cassette(answered, self.case.settings, redactor))


def case_for_experiment(item: pytest.Item, options: Options) -> Case | None:
    """Return a test's case, never started, or `None` if the test is to run as usual.

    A pinned case must not go live, and one that is expected to fail has no pass rate.
    """
    if not collection.is_case(item) or item.get_closest_marker("xfail"):
        return None
    try:
        if collection.config_of(item, options).pinned:
            return None
        run = CaseRun(item, options)
    except ReplayError:  # The usual run reports it.
        return None
    run.close()
    if options.experiment and run.case.cassette is None:
        return None
    return run.case


def summarize_block(case: Case, saved: Saved) -> CaseResult:
    """Return the result of a `replay.use` block's finished run."""
    result = CaseResult(case.name, is_case=False, cassette=str(case.path))
    result.replayed = case.policy.is_offline and case.cassette is not None
    problem = case.engine.problem(finished=False)
    result.is_stale = case.cassette is not None and isinstance(problem, Mismatch)
    result.remarks = _remarks(case)
    _add_live_calls(result, case)
    _add_saving(result, case, saved)
    return result


def escapes_of(network: NetworkUse) -> Escapes:
    """Return what a watcher saw, as it travels on a report."""
    return Escapes(sorted(network.live), sorted(network.allowed), network.unwatched())


def _remarks(case: Case) -> list[str]:
    return [f"{case.name}: {remark}" for remark in case.result.remarks]


def _add_live_calls(result: CaseResult, case: Case) -> None:
    live = case.result.live
    if not live:
        return
    from replay._trace.steps import Step, read_entries, total_usage

    model = [interaction for interaction in live if interaction.lane == "model"]
    usage = total_usage([entry for entry in read_entries(model) if isinstance(entry, Step)])
    result.spending.model_calls += len(model)
    result.spending.world_calls += len(live) - len(model)
    result.spending.tokens += usage.input_tokens + usage.output_tokens


def _add_saving(result: CaseResult, case: Case, saved: Saved) -> None:
    saving = result.saving
    if saved.what == "unchanged":
        saving.unchanged = True
    elif saved.what == "written":
        saving.written = True
    elif saved.what == "kept":
        saving.kept_take = str(saved.path)
        saving.take_has_miss = isinstance(case.engine.problem(finished=False), Mismatch)
        saving.take_error = _live_error(case)


def _live_error(case: Case) -> str | None:
    """Describe a live call that failed for want of a server or a key, and not by the agent."""
    from replay._cassette import lint

    live = case.result.live
    for error in lint.model_errors(live):
        return f"an error from the model ({case.engine.redact(error)})"
    for sent in live:
        if sent.response is None and sent.error and not sent.cancellation:
            return "a request that got no response"
        if sent.response and sent.response.status in _UNAUTHORIZED:
            return f"a response with status {sent.response.status}"
    return None


def redact_failure(report: pytest.TestReport, case: Case, errors: list[BaseException]) -> None:
    """Remove the secrets that a run knows of, or that `errors` hold, from a failed report."""
    from replay._pytest.report_secrets import redact_report

    redact_report(report, case.engine.redact, case.engine.result().interactions, errors)


def fail_report(report: pytest.TestReport, message: str) -> None:
    """Turn a report into a failure with `message` as its text, even under `xfail`."""
    report.outcome = "failed"
    report.longrepr = message
    if hasattr(report, "wasxfail"):
        del report.wasxfail


def pass_report(report: pytest.TestReport) -> None:
    """Turn a failed report into one that passed."""
    report.outcome = "passed"
    report.longrepr = None


def _explain_failure(problem: BaseException, raised: BaseException | None) -> str:
    """Describe the problem, the user's frames on the way to it, and what the test raised next."""
    if isinstance(problem, Mismatch | ReplayError):
        paragraphs = [str(problem)]
    else:
        paragraphs = [f"{type(problem).__name__}: {problem}"]
    frames = _user_frames(problem)
    if not frames and raised is not None:
        frames = _user_frames(raised)
    if frames:
        paragraphs.append("\n".join(frames))
    if raised is not None and str(raised) != str(problem):
        first_line = shorten(str(raised).strip().partition("\n")[0], 2000)
        paragraphs.append(f"After that, the test raised {type(raised).__name__}: {first_line}")
    return "\n\n".join(paragraphs)


def _user_frames(error: BaseException) -> list[str]:
    # Generated code has a name such as "<string>", and no file for the user to open.
    frames = [
        f"{paths.display_path(Path(frame.filename))}:{frame.lineno}: in {frame.name}"
        for frame in traceback.extract_tb(error.__traceback__)
        if is_user_file(frame.filename) and not frame.filename.startswith("<")
    ]
    return frames[-_MOST_FRAMES:]


def error_chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and those that pytest prints with it: its causes, and a group's members."""
    pending = [error]
    seen = set()
    while pending:
        error = pending.pop()
        if error is None or id(error) in seen:
            continue
        seen.add(id(error))
        yield error
        if error.__suppress_context__:
            pending.append(error.__cause__)
        else:
            pending.append(error.__context__)
        if isinstance(error, BaseExceptionGroup):
            pending.extend(error.exceptions)
