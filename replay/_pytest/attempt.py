"""One execution of a case under pytest, from its first function-scoped fixture to its verdict."""

from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property

import pytest

from replay._cassette.cassette import Cassette, redacted
from replay._errors import Mismatch, ReplayError
from replay._interaction.noise import without_noise
from replay._pytest import failures, keys, names
from replay._pytest.facts import Facts, pack
from replay._pytest.options import Options
from replay._run import config
from replay._run.case import Case
from replay._run.saving import Saved
from replay._run.use import pytest_command
from replay._trace.reading import Step, read, total_usage

_FOR_THE_DIFF = ("reads", "ignore", "ignore_text", "match_headers", "hosts", "model_urls")


class Attempt:
    def __init__(self, item: pytest.Item, options: Options, *, is_sample: bool) -> None:
        self._item, self._options = item, options
        arguments = names.marked(item)
        arguments.pop("path", None)
        self._declared_hosts = arguments.get("allow_hosts") or ()
        resolved = config.resolve(arguments, f"{names.MARKER} on {item.nodeid}", options.root)
        self.may_save = resolved.settings.record != "none"
        if options.samples and not resolved.pinned:
            settings = replace(resolved.settings, record="model" if is_sample else "none")
            resolved = replace(resolved, settings=settings)
        self.case = Case(
            names.cassette_of(item, options.root),
            replace(resolved, root=options.root),
            lambda mode, world: pytest_command(names.command_line_id(item), mode, world),
            run_name="agent_run",
            named=resolved.settings.record == "all" and names.is_named(item),
        )
        self.has_started = False
        self.passed = False
        # A problem of ours, and not of a fixture, ended the setup.
        self.missed_in_setup = False
        self._reports: dict[str, pytest.TestReport] = {}
        self._all_passed = True
        self._told: pytest.TestReport | None = None
        self._stack = ExitStack()
        if self.case.mode == "none":  # For wider fixtures, which are set up before the run.
            self._stack.enter_context(keys.for_code(options.root))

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
        problem = self.case.problem(finished=False) if self.has_started else None
        went_on = report.when == "setup" and report.passed
        if problem and not went_on and report.when != "teardown" and not self._expects(problem):
            failures.fail(report, failures.explain(problem, raised))
            self._told, self.missed_in_setup = report, report.when == "setup"
        elif problem and report.when == "teardown" and isinstance(raised, Mismatch):
            report.outcome, report.longrepr = "passed", None  # `judge` fails the test instead.
        self._all_passed &= report.passed

    def judge(self, *, call_is_logged: bool) -> None:
        """After teardown, which may still have played something."""
        call, teardown = self._reports.get("call"), self._reports["teardown"]
        finished = self._all_passed and call is not None
        problem = self.case.problem(finished=finished) if self.has_started else None
        if problem and not self._told and not self._expects(problem):
            report = teardown if call is None or call_is_logged else call
            earlier = f"\n\nThe test also failed:\n\n{report.longreprtext}" if report.failed else ""
            failures.fail(report, failures.explain(problem, None) + earlier)
            self.show_trace(report)
        self.passed = finished and problem is None

    def show_trace(self, report: pytest.TestReport) -> None:
        if report.failed and self.has_started:
            trace = str(self.case.run.trace)
            shown = any(title == "replay" for title, _ in report.sections)
            if not shown and "Trace:" not in report.longreprtext:
                report.sections.insert(0, ("replay", trace))
            failures.redact(report, self.case.traffic.hide)

    def _expects(self, problem: BaseException) -> bool:
        """Plain `xfail` excuses the agent's fault, and not a cassette that has gone stale."""
        return any(
            (raises := mark.kwargs.get("raises"))
            and isinstance(raises, type | tuple)
            and isinstance(problem, raises)
            for mark in self._item.iter_markers("xfail")
        )

    def settle(self, teardown: pytest.TestReport) -> Facts:
        facts = self.facts()
        if not self.has_started:
            return facts
        take, saved = self.case.take(), Saved()
        try:
            saved = self.case.settle(take, passed=self.passed)
        except ReplayError as error:
            failures.fail(teardown, str(error))
        self.add_saved(facts, saved, take)
        facts.unchanged |= (
            self.passed
            and self.case.mode != "none"
            and saved.what == "nothing"
            and self.case.cassette is not None
        )
        return facts

    def add_saved(self, facts: Facts, saved: Saved, take: Cassette | None) -> None:
        facts.notes += [note for note in self.case.notes(saved) if note not in facts.notes]
        facts.written |= saved.what == "written"
        facts.unchanged |= saved.what == "unchanged"
        if saved.what == "written" and self.case.cassette:
            facts.after = pack(take)
        if saved.what == "kept" and saved.path:
            facts.kept_take, facts.failed_take = str(saved.path), pack(take)
            facts.take_has_miss = isinstance(self.case.problem(finished=False), Mismatch)
        if (facts.after or facts.failed_take) and self.case.cassette:
            # The old cassette may hold what the test has since asked to have redacted.
            facts.before = pack(redacted(self.case.cassette, self.case.traffic.redactor))
            facts.settings = {name: getattr(self.case.settings, name) for name in _FOR_THE_DIFF}

    def facts(self) -> Facts:
        case = self.case
        facts = Facts(self._item.nodeid, cassette=str(case.path))
        facts.replayed = self.has_started and case.mode == "none" and case.cassette is not None
        self.add_spending(facts)
        if self._options.gate or self._options.report:
            self._add_review(facts)
        return facts

    def add_spending(self, facts: Facts) -> None:
        live = self.case.traffic.live()
        model = [interaction for interaction in live if interaction.lane == "model"]
        usage = total_usage([entry for entry in read(model) if isinstance(entry, Step)])
        facts.live_model_calls += len(model)
        facts.live_world_calls += len(live) - len(model)
        facts.live_tokens += usage.input_tokens + usage.output_tokens

    @cached_property
    def _steps(self) -> list[Step]:
        """Only for when the run is over."""
        return self.case.run.trace.steps

    def path_of_calls(self) -> tuple[str, ...]:
        return tuple(call.name for step in self._steps for call in step.calls)

    def _add_review(self, facts: Facts) -> None:
        case, traffic = self.case, self.case.traffic
        origin = case.cassette.origin if case.cassette else None
        from_production = "production" if origin and origin.source == "production" else None
        facts.bug = case.settings.bug or (origin and origin.bug) or from_production
        facts.uses = sorted(traffic.trace_uses)
        offered = {name for step in self._steps for name in step.prompt.tools}
        facts.offered = sorted(offered.difference(case.settings.output_tools))
        facts.called = sorted(set(self.path_of_calls()))
        facts.live_hosts = sorted({*traffic.watcher.allowed, *self._declared_hosts})
        facts.unseen = sorted(traffic.watcher.loopback)
        facts.unseen += [f"child process {name}" for name in sorted(traffic.watcher.children)]
        if self._options.report and self.has_started:
            traffic.learn()
            quiet = [without_noise(i) for i in traffic.interactions() if i.response or i.error]
            shown = traffic.redactor.interactions(quiet)
            facts.traffic = pack(Cassette(shown, output_tools=case.settings.output_tools))
