"""One execution of a case under pytest, from its first function-scoped fixture to its verdict."""

import sysconfig
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from replay._cassette import paths
from replay._cassette.cassette import build_cassette, redact_cassette
from replay._errors import Mismatch, ReplayError
from replay._playback.policy import POLICIES
from replay._pytest import collection
from replay._pytest.options import Options, dummy_keys_for_code
from replay._pytest.results import CaseResult, pack
from replay._run.case import Case, Saved
from replay._run.use import pytest_command
from replay._settings import resolve_config
from replay._text import shorten
from replay._trace.steps import Step, read_entries, total_usage

# Rewrites a test's report so that it starts with the cause, and holds no secret.


Redact = Callable[[str], str]

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parent.parent),
)
_MOST_FRAMES = 4


def fail_report(report: pytest.TestReport, message: str) -> None:
    report.outcome, report.longrepr = "failed", message
    if hasattr(report, "wasxfail"):
        del report.wasxfail


def explain_failure(problem: BaseException, consequence: BaseException | None) -> str:
    """The problem, the user's own frames on the way to it, and what it led to."""
    is_ours = isinstance(problem, Mismatch | ReplayError)
    message = str(problem) if is_ours else f"{type(problem).__name__}: {problem}"
    lines = [message]
    raised = consequence if consequence is not None else problem
    if frames := _own_frames(problem) or _own_frames(raised):
        lines += ["", *frames]
    if consequence is not None and consequence is not problem and str(consequence) != str(problem):
        first = str(consequence).strip().partition("\n")[0]
        lines += [
            "",
            f"After that, the test raised {type(consequence).__name__}: {shorten(first, 2000)}",
        ]
    return "\n".join(lines)


def _own_frames(error: BaseException) -> list[str]:
    frames = [
        f"{paths.display_path(Path(frame.filename))}:{frame.lineno}: in {frame.name}"
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((*_LIBRARIES, "<"))
        and "site-packages" not in frame.filename
    ]
    return frames[-_MOST_FRAMES:]


def redact_report(report: pytest.TestReport, hide: Redact) -> None:
    """pytest prints arguments, compared values and captured logs, any of which may hold a key."""
    report.sections = [(title, hide(text)) for title, text in report.sections]
    if isinstance(report.longrepr, str):
        report.longrepr = hide(report.longrepr)
    for frames, crash, _ in getattr(report.longrepr, "chain", ()):
        if crash is not None:
            crash.message = hide(crash.message)
        for entry in frames.reprentries:
            _redact_entry(entry, hide)


def _redact_entry(entry: Any, hide: Redact) -> None:
    entry.lines = [hide(line) for line in entry.lines]
    if arguments := getattr(entry, "reprfuncargs", None):
        arguments.args = [(name, hide(str(value))) for name, value in arguments.args]
    if variables := getattr(entry, "reprlocals", None):
        variables.lines = [hide(line) for line in variables.lines]


_FOR_THE_DIFF = ("reads", "ignore", "ignore_text", "match_headers", "hosts", "model_urls")


class CaseRun:
    def __init__(self, item: pytest.Item, options: Options, *, is_sample: bool) -> None:
        self._item, self._options = item, options
        arguments = collection.marker_arguments(item)
        arguments.pop("path", None)
        self._declared_hosts = arguments.get("allow_hosts") or ()
        where = f"{collection.MARKER} on {item.nodeid}"
        resolved = resolve_config(arguments, where, options.root, options.flags)
        self.may_save = resolved.settings.record != "none"
        policy = None
        if options.samples and not resolved.pinned:
            policy = POLICIES["model" if is_sample else "none"]
        self.case = Case(
            collection.cassette_path(item, options.root),
            replace(resolved, root=options.root),
            lambda mode, world: pytest_command(collection.command_line_id(item), mode, world),
            run_name="agent_run",
            named=resolved.settings.record == "all" and collection.is_named_on_command_line(item),
            policy=policy,
        )
        self.has_started = False
        self.passed = False
        # A problem of ours, and not of a fixture, ended the setup.
        self.missed_in_setup = False
        self._reports: dict[str, pytest.TestReport] = {}
        self._all_passed = True
        self._told: pytest.TestReport | None = None
        self._stack = ExitStack()
        if self.case.policy.is_offline:  # For wider fixtures, which are set up before the run.
            self._stack.enter_context(dummy_keys_for_code(options.root))

    def start(self) -> None:
        if not self.has_started:
            self.has_started = True
            self.case.start(is_test=True)
            # Finalizers run last first, so this follows the teardown of every function fixture.
            self._item.addfinalizer(self.case.stop)

    def close(self) -> None:
        self.case.stop()  # Should another finalizer have kept ours from running.
        self._stack.close()

    def note(self, report: pytest.TestReport, raised: BaseException | None) -> None:
        """Take in a phase's report, and rewrite it if a miss is behind it."""
        self._reports[report.when] = report
        problem = self.case.engine.problem(finished=False) if self.has_started else None
        went_on = report.when == "setup" and report.passed
        if problem and not went_on and report.when != "teardown" and not self._expects(problem):
            fail_report(report, explain_failure(problem, raised))
            self._told, self.missed_in_setup = report, report.when == "setup"
        elif problem and report.when == "teardown" and isinstance(raised, Mismatch):
            report.outcome, report.longrepr = "passed", None  # `judge` fails the test instead.
        self._all_passed &= report.passed

    def judge(self, *, call_is_logged: bool) -> None:
        """After teardown, which may still have played something."""
        call, teardown = self._reports.get("call"), self._reports["teardown"]
        finished = self._all_passed and call is not None
        problem = self.case.engine.problem(finished=finished) if self.has_started else None
        if problem and not self._told and not self._expects(problem):
            report = teardown if call is None or call_is_logged else call
            earlier = f"\n\nThe test also failed:\n\n{report.longreprtext}" if report.failed else ""
            fail_report(report, explain_failure(problem, None) + earlier)
            self.show_trace(report)
        self.passed = finished and problem is None

    def show_trace(self, report: pytest.TestReport) -> None:
        if report.failed and self.has_started:
            trace = str(self.case.run.trace)
            shown = any(title == "replay" for title, _ in report.sections)
            if not shown and "Trace:" not in report.longreprtext:
                report.sections.insert(0, ("replay", trace))
            redact_report(report, self.case.engine.redact)

    def _expects(self, problem: BaseException) -> bool:
        """Plain `xfail` excuses the agent's fault, and not a cassette that has gone stale."""
        return any(
            (raises := mark.kwargs.get("raises"))
            and isinstance(raises, type | tuple)
            and isinstance(problem, raises)
            for mark in self._item.iter_markers("xfail")
        )

    def settle(self, teardown: pytest.TestReport) -> CaseResult:
        facts = self.facts()
        if not self.has_started:
            return facts
        saved = Saved()
        try:
            saved = self.case.save_or_keep(passed=self.passed)
        except ReplayError as error:
            fail_report(teardown, str(error))
        self.add_saved(facts, saved)
        facts.unchanged |= (
            self.passed
            and not self.case.policy.is_offline
            and saved.what == "nothing"
            and self.case.cassette is not None
        )
        return facts

    def add_saved(self, facts: CaseResult, saved: Saved) -> None:
        take = self.case.take
        facts.notes += [note for note in self.case.notes(saved) if note not in facts.notes]
        facts.written |= saved.what == "written"
        facts.unchanged |= saved.what == "unchanged"
        if saved.what == "written" and self.case.cassette:
            facts.after = pack(take)
        if saved.what == "kept" and saved.path:
            facts.kept_take, facts.failed_take = str(saved.path), pack(take)
            facts.take_has_miss = isinstance(self.case.engine.problem(finished=False), Mismatch)
        if (facts.after or facts.failed_take) and self.case.cassette:
            # The old cassette may hold what the test has since asked to have redacted.
            facts.before = pack(redact_cassette(self.case.cassette, self.case.engine.redactor))
            facts.settings = {name: getattr(self.case.settings, name) for name in _FOR_THE_DIFF}

    def facts(self) -> CaseResult:
        case = self.case
        facts = CaseResult(self._item.nodeid, cassette=str(case.path))
        facts.replayed = self.has_started and case.policy.is_offline and case.cassette is not None
        self.add_spending(facts)
        if self._options.gate or self._options.report:
            self._add_review(facts)
        return facts

    def add_spending(self, facts: CaseResult) -> None:
        live = self.case.result.live
        model = [interaction for interaction in live if interaction.lane == "model"]
        usage = total_usage([entry for entry in read_entries(model) if isinstance(entry, Step)])
        facts.live_model_calls += len(model)
        facts.live_world_calls += len(live) - len(model)
        facts.live_tokens += usage.input_tokens + usage.output_tokens

    @cached_property
    def _steps(self) -> list[Step]:
        """Only for when the run is over."""
        return self.case.run.trace.steps

    def path_of_calls(self) -> tuple[str, ...]:
        return tuple(call.name for step in self._steps for call in step.calls)

    def _add_review(self, facts: CaseResult) -> None:
        case = self.case
        result = case.result
        origin = case.cassette.origin if case.cassette else None
        from_production = "production" if origin and origin.source == "production" else None
        facts.bug = case.settings.bug or (origin and origin.bug) or from_production
        facts.uses = sorted(result.trace_uses)
        offered = {name for step in self._steps for name in step.prompt.tools}
        facts.offered = sorted(offered.difference(case.settings.output_tools))
        facts.called = sorted(set(self.path_of_calls()))
        facts.live_hosts = sorted({*result.network.allowed, *self._declared_hosts})
        facts.unseen = sorted(result.network.loopback)
        facts.unseen += [f"child process {name}" for name in sorted(result.network.children)]
        if self._options.report and self.has_started:
            answered = [each for each in result.interactions if each.response or each.error]
            case.engine.redactor.learn(result.interactions)
            facts.traffic = pack(build_cassette(answered, case.settings, case.engine.redactor))
