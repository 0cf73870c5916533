"""The hooks that put a run around each case, once or as often as an experiment asks.

Whether a cassette was played to its end is known only after teardown, and yet it is the test that
must fail. So a case's reports are held back until then, and logged together. Where another
plugin runs the test and has logged its call already, the teardown fails instead.
"""

from collections.abc import Callable, Generator
from contextlib import ExitStack
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest
from _pytest import runner as builtin_runner
from _pytest.runner import runtestprotocol

from replay import _errors
from replay._errors import ReplayError
from replay._pytest import collection, dummy_keys
from replay._pytest.options import Options
from replay._pytest.results import is_subtest
from replay._pytest.surroundings import Surroundings
from replay._run import folders
from replay._run.host import Host, registered

if TYPE_CHECKING:
    from replay._engine.run import Run
    from replay._experiments.experiment import Variation
    from replay._pytest.case_result import CaseResult
    from replay._pytest.case_run import CaseRun
    from replay._pytest.experiment_session import ExperimentSession
    from replay._run.case import Case

__tracebackhide__ = True

# The report that carries the result of the last attempt at a test.
_LAST_ATTEMPT = pytest.StashKey[pytest.TestReport]()


class Mismatch(_errors.Mismatch, pytest.fail.Exception):  # type: ignore[misc,name-defined]
    """A miss that is also one of pytest's own failures.

    Any other `BaseException` in a fixture makes pytest skip the teardowns that remain.
    """

    __module__ = "replay"

    def __init__(self, message: str) -> None:
        pytest.fail.Exception.__init__(self, message, pytrace=False)


class RunnerPlugin:
    """Hooks that start and judge each case's run. They come in the order that pytest calls them."""

    def __init__(
        self, config: pytest.Config, options: Options, experiments: "ExperimentSession | None"
    ) -> None:
        self._experiments = experiments
        self._options = options
        self._case_run: CaseRun | None = None
        # The variation of an experiment's current run, and who is to be told of its `CaseRun`.
        self._varied: tuple[Variation, Callable[[CaseRun], None]] | None = None
        # The current test's setup ended in a miss, a bad setting or a damaged cassette.
        self._was_refused = False
        # The current test became a case too late for its reports to be held back.
        self._call_is_logged = False
        self._surroundings = Surroundings(config, options)
        stack = ExitStack()
        suite_command = partial(self._surroundings.command, None)
        host = Host(options.flags, Mismatch, self._surroundings.open_block, suite_command)
        stack.enter_context(registered(host))
        stack.callback(self._surroundings.close)
        config.add_cleanup(stack.close)
        config.add_cleanup(self._close_interrupted_run)

    def current_run(self) -> "Run":
        """Return the current test's run, started."""
        item = self._surroundings.item
        assert item
        # A test that calls `getfixturevalue("agent_run")` was not known to be a case.
        case_run = self._case_run or self._prepare(item)
        case_run.start()
        return case_run.case.run

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        if not self._options.replays_only:
            return (yield)
        with dummy_keys.for_collector(collector, self._options.root):
            return (yield)

    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if not collection.is_case(item):
            return None
        case = self._case_for_experiment(item)
        hook = item.ihook
        if case is None and self._offer_to_other_plugins(hook, item, nextitem):
            return True
        hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        if case is not None:
            reports = self._run_many(item, nextitem, case)
        else:
            reports = self._run_once(item, nextitem)
        for report in reports:
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_runtest_setup")
    def pytest_runtest_setup_afresh(self, item: pytest.Item) -> Generator[None, None, None]:
        self._surroundings.start_test(item)
        self._case_run = None
        self._was_refused = False
        self._call_is_logged = False
        return (yield)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if collection.is_case(item):
            self._prepare(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, Any, Any]:
        if request.scope != "function":
            with self._surroundings.watching(request):
                return (yield)
        if self._case_run:
            self._case_run.start()
            value = yield
        elif self._surroundings.may_become_a_case(request.node):
            with self._surroundings.watching_early(request):
                value = yield
        else:
            value = yield
        if request.fixturename == "tmp_path":
            request.addfinalizer(folders.bind_for_test("tmp_path", str(value)))
        return value

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        if self._case_run:
            self._case_run.start()
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        raised = call.excinfo.value if call.excinfo else None
        if self._case_run:
            self._case_run.add_report(report, raised)
            self._was_refused |= self._case_run.missed_in_setup
        self._surroundings.add_report(item, report, raised)
        if report.failed and self._options.report:
            from replay._pytest.case_run import error_chain
            from replay._pytest.report_secrets import redact_for_page

            redact_for_page(report, list(error_chain(raised)))
        if report.when == "teardown":
            self._finish_test(item, report)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._call_is_logged = report.when == "call" and not is_subtest(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._surroundings.close()

    def _offer_to_other_plugins(
        self, relay: Any, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool:
        """Let a plugin such as pytest-rerunfailures run the test, and return whether one did.

        This plugin stands in for pytest's own protocol alone, so it must come just before that.
        `trylast` would put it after.
        """
        arguments = {"item": item, "nextitem": nextitem}
        hooks = relay.pytest_runtest_protocol.get_hookimpls()  # The last is called first.
        plugins = [hook.plugin for hook in hooks]
        for hook in reversed(hooks[plugins.index(builtin_runner) + 1 : plugins.index(self)]):
            if hook.function(*(arguments[name] for name in hook.argnames)) is not None:
                return True
        return False

    def _run_once(self, item: pytest.Item, nextitem: pytest.Item | None) -> list[pytest.TestReport]:
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
        if self._was_refused:
            # Move the failure to the call, or pytest would count it as a fixture's error.
            setup = reports[0]
            call = copy(setup)
            call.when = "call"
            setup.outcome = "passed"
            setup.longrepr = None
            reports.insert(1, call)
        return reports

    def _case_for_experiment(self, item: pytest.Item) -> "Case | None":
        if self._experiments is None:
            return None
        from replay._pytest.case_run import case_for_experiment

        return case_for_experiment(item, self._options)

    def _run_many(
        self, item: pytest.Item, nextitem: pytest.Item | None, case: "Case"
    ) -> list[pytest.TestReport]:
        from replay._pytest.experiments import CaseRuns, run_experiment, run_samples

        assert self._experiments
        runs = CaseRuns(item, self._experiments, partial(self._run_varied, item))
        if experiment := self._options.experiment:
            reports, result = run_experiment(experiment.load(), runs, case)
        else:
            reports, result = run_samples(runs, self._options.samples)
        reports = runs.finish(reports, nextitem)
        self._attach(result, item, reports[-1])
        return reports

    def _run_varied(
        self,
        item: pytest.Item,
        nextitem: pytest.Item,
        variation: "Variation",
        on_prepared: Callable[["CaseRun"], None],
    ) -> list[pytest.TestReport]:
        self._varied = (variation, on_prepared)
        try:
            return self._run_once(item, nextitem)
        finally:
            self._varied = None
            self._case_run = None

    def _prepare(self, item: pytest.Item) -> "CaseRun":
        from replay._pytest.case_run import CaseRun

        self._surroundings.hear_late_work()
        try:
            if self._varied:
                variation, on_prepared = self._varied
                self._case_run = CaseRun(item, self._options, variation.policy)
                on_prepared(self._case_run)
            else:
                self._case_run = CaseRun(item, self._options)
        except ReplayError as error:
            self._was_refused = True
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        return self._case_run

    def _finish_test(self, item: pytest.Item, teardown: pytest.TestReport) -> None:
        """Judge and save the test's run, if it has one, and attach its result to `teardown`."""
        case_run = self._case_run
        if case_run:
            case_run.close()
            case_run.finalize_outcome(call_is_logged=self._call_is_logged)
        if self._varied:  # One result stands for all the runs, once they are over.
            return
        if case_run:
            self._case_run = None
            self._attach(case_run.save_and_summarize(teardown), item, teardown)
        elif self._surroundings.has_news or collection.is_case(item):
            from replay._pytest.case_result import CaseResult

            self._attach(CaseResult(item.nodeid, collection.is_case(item)), item, teardown)

    def _attach(self, result: "CaseResult", item: pytest.Item, teardown: pytest.TestReport) -> None:
        self._surroundings.add_to(result, item)
        last_attempt = item.stash.get(_LAST_ATTEMPT, None)
        if last_attempt and (earlier := result.from_report(last_attempt)):
            result.add_attempt(earlier)
        item.stash[_LAST_ATTEMPT] = teardown
        result.attach(teardown)

    def _close_interrupted_run(self) -> None:
        if self._case_run:
            self._case_run.close()
