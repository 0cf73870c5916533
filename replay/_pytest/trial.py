"""The plugin that `replay trial` adds to pytest: one case for each capture, and no other test.

The cases stand in a module that has no file, in the project's folder of tests, so that the
fixtures of its `conftest.py` apply. A capture is read from the store only while its case runs.
"""

import asyncio
import gc
import json
import sys
import tempfile
import traceback
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from functools import cache, cached_property, lru_cache, partial
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from replay._captures import search, stores
from replay._cassette import files, paths
from replay._cassette.cassette import Cassette
from replay._errors import ReplayError
from replay._experiments import trial_report
from replay._experiments.experiment import ObservedCase
from replay._experiments.trial import PARAMETER, AgentRaised, TrialTurn
from replay._experiments.trial_plan import PLAN_FILE, RESULT_FILE, Plan, Result
from replay._promote import calling, history
from replay._promote.project import Agent, agent_folders, describe_agent
from replay._pytest.case_result import CaseResult
from replay._pytest.experiment_session import ExperimentSession
from replay._pytest.summary import observed_cases
from replay._user_code import is_user_file

_MODULE = "replay_trial"
_WORKER_INPUT_KEY = "replay_cassettes_trial"
# A run's traffic is held in reference cycles, which Python looks for less often as the heap grows.
_CASES_BETWEEN_COLLECTIONS = 25


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the flag by which the command hands over its plan."""
    parser.addoption("--replay-trial-folder", type=Path, help="where replay trial keeps its plan")


def pytest_configure(config: pytest.Config) -> None:
    """Register the cases, and in the process that has the terminal, the gathering of results."""
    if worker_input := getattr(config, "workerinput", None):
        plan = Plan(**worker_input[_WORKER_INPUT_KEY])
    else:
        folder = config.option.replay_trial_folder
        plan = Plan(**json.loads((folder / PLAN_FILE).read_bytes()))
        config.pluginmanager.register(_Gatherer(config, plan, folder / RESULT_FILE))
    # The command names the folder of tests first, and the user may have named another since.
    config.args = config.args[-1:]
    tests = paths.absolute(config.invocation_params.dir / config.args[0])
    if not tests.is_dir():
        raise pytest.UsageError(
            f"{config.args[0]} is not a folder. A trial runs none of the project's tests, and "
            "takes only a folder whose conftest.py is to apply."
        )
    config.pluginmanager.register(_Cases(config, plan, tests))


class _TrialModule(pytest.Module):
    """The module of a trial's cases, which `build` makes in place of an import."""

    build: Callable[[], ModuleType]

    def _getobj(self) -> ModuleType:
        return self.build()


class _Cases:
    """Hooks that collect the trial's cases, and put each one's capture in place."""

    def __init__(self, config: pytest.Config, plan: Plan, tests: Path) -> None:
        self._plan = plan
        self._root = config.rootpath
        self._tests = tests
        self._store = stores.open_store(plan.store)
        self._finished = count(1)
        self._stack = ExitStack()
        config.add_cleanup(self._stack.close)
        self._runner = self._stack.enter_context(
            asyncio.Runner(loop_factory=asyncio.new_event_loop)
        )
        self._load = lru_cache(history.MOST_NEIGHBOURS + 2)(
            partial(search.load_capture, self._store)
        )
        self._sources = cache(lambda: list(history.source_texts(self._agent, self._root)))
        # The turn of the case that is running and its conversation's id, or why there is none.
        self._current: tuple[history.Turn, str | None] | ReplayError = ReplayError()

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return collection_path.parent == self._tests or None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Directory) and collector.path == self._tests:
            module = _TrialModule.from_parent(collector, path=self._tests / f"{_MODULE}.py")
            module.build = self._build_module
            report.result = [module]
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Function) -> Generator[None, object, object]:
        turn = item.callspec.params[PARAMETER]
        assert isinstance(turn, TrialTurn)
        try:
            capture = self._load(turn.path)
            others = partial(self._neighbours, turn.path)
            [found], _ = history.read_turns([capture], others, self._sources)
            self._current = found, capture.origin.id
            self._cassette.write_bytes(files.dumps(capture, self._cassette))
        except ReplayError as error:
            self._current = error
        try:
            return (yield)
        finally:
            self._cassette.unlink(missing_ok=True)
            if next(self._finished) % _CASES_BETWEEN_COLLECTIONS == 0:
                gc.collect()

    @cached_property
    def _agent(self) -> Agent:
        sys.path += map(str, agent_folders(self._root, self._tests))
        return describe_agent(self._plan.agent, [])

    @cached_property
    def _cassette(self) -> Path:
        """The private copy of the current capture. The project's downloads serve a path there."""
        hidden = self._root / ".replay"
        hidden.mkdir(exist_ok=True)
        folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory("", "trial-", hidden)))
        paths.ignore_in_git(folder)
        return folder / f"capture{stores.SUFFIX}"

    @cached_property
    def _all_paths(self) -> list[str]:
        return search.list_captures(self._store)

    def _neighbours(self, path: str) -> Iterator[Cassette]:
        return history.neighbours(
            self._store, self._all_paths, [path], lambda _, other: self._load(other)
        )

    def _build_module(self) -> ModuleType:
        self._import_agent()
        plan = self._plan
        turns = [TrialTurn(path, plan) for path in plan.paths]
        settings = {**plan.marker, "live_world": "none", "from_turn": 1}

        @pytest.mark.replay(self._cassette, **settings)
        @pytest.mark.parametrize(PARAMETER, turns, ids=plan.paths)
        def test_turn(trial_turn: TrialTurn, request: pytest.FixtureRequest) -> None:
            self._play_turn(request)

        module = ModuleType(_MODULE)
        module.__file__ = str(self._tests / f"{_MODULE}.py")
        test_turn.__test__ = True  # type: ignore[attr-defined]  # Whatever `python_functions` is.
        vars(module)["test_turn"] = test_turn
        return module

    def _import_agent(self) -> None:
        """Import the agent before any run, as a test's module would."""
        try:
            calling.import_agent(self._agent)
        except ReplayError as error:
            raise pytest.Collector.CollectError(str(error)) from None
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [f for f in frames if is_user_file(f.filename) and f.filename[0] != "<"]
            lines = [*traceback.format_list(own), *traceback.format_exception_only(error)]
            message = f"The agent {self._plan.agent} cannot be imported:\n{''.join(lines)}"
            raise pytest.Collector.CollectError(message.rstrip()) from None

    def _play_turn(self, request: pytest.FixtureRequest) -> None:
        if isinstance(self._current, ReplayError):
            pytest.fail(str(self._current), pytrace=False)

        def fixture(name: str) -> Any:
            try:
                return request.getfixturevalue(name)
            except pytest.FixtureLookupError as error:
                raise ReplayError(
                    f"The capture has nothing for the parameter {name} of {self._agent.function}, "
                    f"and there is no fixture named {error.argname}. Add one to conftest.py."
                ) from None

        call = calling.prepare_call(self._agent, *self._current, fixture)
        try:
            calling.call_to_end(call, self._runner)
        except Exception as error:
            raise AgentRaised from error


class _Gatherer:
    """Hooks that announce the trial, and write its result for the command."""

    def __init__(self, config: pytest.Config, plan: Plan, file: Path) -> None:
        self._config = config
        self._plan = plan
        self._file = file
        self._cases: list[ObservedCase] = []
        self._model_calls = 0
        self._failures: dict[str, str] = {}
        self._faults: list[str] = []

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_WORKER_INPUT_KEY] = asdict(self._plan)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        _experiments(session).budget.announce(len(self._plan.paths), self._plan.model_calls)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._faults.append(report.longreprtext)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            message = crash.message if crash else report.longreprtext
            self._failures.setdefault(report.nodeid, message)
        if result := CaseResult.from_report(report):
            self._cases += observed_cases([result])
            self._model_calls += result.spending.model_calls

    def pytest_runtest_logfinish(self) -> None:
        """Drop the setups and teardowns that passed, which pytest keeps to the session's end."""
        terminal = self._config.pluginmanager.getplugin("terminalreporter")
        if isinstance(terminal, pytest.TerminalReporter):
            terminal.stats.pop("", None)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_report_teststatus(self) -> Generator[None, Any, Any]:
        category, _, word = yield
        return category, "", word  # The budget's lines show the progress.

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        cases = sorted(self._cases, key=lambda case: case.test)
        explained = {c.test for c in cases if any(each.failure for each in c.observations)}
        self._faults += [text for test, text in self._failures.items() if test not in explained]
        experiments = _experiments(session)
        document = {
            "captures": len(self._plan.paths),
            "model_calls": self._model_calls,
            "stopped": experiments.stop_sentence(),
            **trial_report.document(cases),
        }
        interrupted = experiments.budget.stop_reason() == "interrupt"
        result = Result(document, list(dict.fromkeys(self._faults)), interrupted)
        self._file.write_text(json.dumps(asdict(result)), encoding="ascii")


def _experiments(session: pytest.Session) -> ExperimentSession:
    plugin = session.config.pluginmanager.getplugin("replay-cassettes-experiments")
    assert isinstance(plugin, ExperimentSession)
    return plugin
