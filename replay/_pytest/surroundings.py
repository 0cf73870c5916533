"""What goes on around cases: `replay.use` blocks, fixtures of wider scope, and late threads.

None of it is part of a case's run, and all of it may reach a server. It is gathered here, and
leaves on the next teardown report under the name of its source. `Results` gives it to the tests
that depend on that source, some of which have been reported by then.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakSet

import pytest

from replay._errors import ReplayError
from replay._pytest import collection, sources
from replay._pytest.options import Options
from replay._run.host import Block, Command
from replay._settings import LiveWorld, Mode

if TYPE_CHECKING:
    from _pytest.nodes import Node

    from replay._cassette.cassette import Cassette
    from replay._pytest.case_result import CaseResult, Escapes
    from replay._run.case import Case, Saved


def late_source(run_name: str) -> str:
    """Name the threads and tasks that outlived a run."""
    return f"work that outlived the run of {run_name}"


def _fixture_source(name: str, scope: str) -> str:
    """Name a wider fixture, as it was set up for the node with the id `scope`."""
    return f"fixture {name} of {scope or 'the session'}"


class Surroundings:
    """The traffic of one session that is outside its cases' own runs."""

    def __init__(self, config: pytest.Config, options: Options) -> None:
        self._config = config
        self._options = options
        self.item: pytest.Item | None = None
        """The test that is running, or that ran last."""
        # The cassettes that `replay.use` has opened during that test, and the runs that it closed.
        self._opened: list[str] = []
        self._closed: list[tuple[Case, CaseResult]] = []
        self._open_blocks: WeakSet[_Block] = WeakSet()
        # Traffic by its source, which is `None` for the test's own. Any thread may add to it.
        self._traffic: deque[tuple[str | None, Escapes]] = deque()
        # The traffic of the test's fixtures that were set up before it was a case.
        self._early: list[Escapes] = []
        # The wider fixtures that are being set up, outermost first, each with its scope's node.
        self._fixtures: list[tuple[str, Node]] = []
        # The ids of the nodes that each wider fixture has been set up for.
        self._scopes: dict[str, set[str]] = {}
        self._cases_by_fixture: dict[str, list[pytest.Item]] | None = None
        self._has_cases = False
        self._files_with_cases: dict[Path, bool] = {}
        self._files_that_ask: dict[Path, bool] = {}
        self._hears_late_work = False
        self._stack = ExitStack()

    @property
    def has_news(self) -> bool:
        """Whether `add_to` has anything for a test that is no case."""
        return bool(self._opened or self._closed or self._traffic)

    def start_test(self, item: pytest.Item) -> None:
        """Take `item` as the test that is running."""
        self.item = item
        self._early = []

    def hear_late_work(self) -> None:
        """Gather the traffic of threads that outlive their runs, until `close`."""
        if not self._hears_late_work:
            from replay._adapters import outside_runs

            self._hears_late_work = True
            self._stack.enter_context(outside_runs.reporting_late_work(self._add_late))

    def close(self) -> None:
        """Leave late traffic to warnings, since no report is left to carry it."""
        self._stack.close()

    def open_block(self, path: Path) -> Block:
        """Note that `replay.use` opens a cassette."""
        self.hear_late_work()
        self._opened.append(str(path))
        source, scope = self._fixtures[-1] if self._fixtures else (None, self.item)
        block = _Block(self, self.item, source, partial(self.command, scope))
        self._open_blocks.add(block)
        return block

    def close_block(self, block: "_Block", case: "Case", saved: "Saved") -> None:
        """Count the run of a `replay.use` block."""
        from replay._pytest.case_run import escapes_of, summarize_block

        self._open_blocks.remove(block)
        self._closed.append((case, summarize_block(case, saved)))
        self._add(block.source, escapes_of(case.result.network))

    def command(self, node: "Node | None", mode: Mode, live_world: LiveWorld) -> str:
        """Return the command that runs the tests of `node` again, or else the whole suite."""
        from replay._pytest.commands import record_command

        return record_command(self._config, node, mode, live_world)

    def add_report(
        self, item: pytest.Item, report: pytest.TestReport, raised: BaseException | None
    ) -> None:
        """Tell the open blocks if a test that they were recording failed or was cut short.

        A failure's report also loses the secrets of the blocks that the test has closed.
        """
        if report.failed and self._closed:
            from replay._pytest.case_run import error_chain, redact_failure

            for case, _ in self._closed:
                redact_failure(report, case, list(error_chain(raised)))
        if report.passed:
            return
        # A case has a run of its own, so its traffic is not in a wider fixture's cassette.
        spoils_wider_blocks = report.failed and not collection.is_case(item)
        for block in list(self._open_blocks):
            if spoils_wider_blocks or block.source is None:
                block.failed = True
                block.errors.append(raised)

    @contextmanager
    def watching(self, request: pytest.FixtureRequest) -> Iterator[None]:
        """Watch the setup of a wider fixture, and arrange to watch its teardown."""
        name = str(request.fixturename)
        source = _fixture_source(name, request.node.nodeid)
        self._scopes.setdefault(name, set()).add(request.node.nodeid)
        cases = self._cases_using(name, request.session)
        with ExitStack() as setup:
            self._fixtures.append((source, request.node))
            setup.callback(self._fixtures.pop)
            if cases or self._may_open_a_run():
                _observe_fixture(request, setup, partial(self._add, source))
            if self._has_cases:
                _offer_cassettes(request, setup, cases, self._options)
            yield

    def may_become_a_case(self, item: pytest.Item) -> bool:
        """Whether a test's file may ask for its run by `getfixturevalue`."""
        if item.path not in self._files_that_ask:
            source = sources.read_source(item.path)
            self._files_that_ask[item.path] = (
                b"getfixturevalue" in source and b"agent_run" in source
            )
        return self._files_that_ask[item.path]

    @contextmanager
    def watching_early(self, request: pytest.FixtureRequest) -> Iterator[None]:
        """Watch a fixture of a test that is no case yet."""
        with ExitStack() as setup:
            _observe_fixture(request, setup, self._early.append)
            yield

    def add_to(self, result: "CaseResult", item: pytest.Item) -> None:
        """Move all that has been gathered into the result of the test that has just ended."""
        result.other_cassettes, self._opened = self._opened, []
        closed, self._closed = self._closed, []
        for case, run in closed:
            result.other_runs.append(run)
            result.sources.append(late_source(case.name))
        while self._traffic:
            result.add_escapes(*self._traffic.popleft())
        if result.is_case:
            for escapes in self._early:
                result.escapes.add(escapes)
        if self._scopes and (result.is_case or result.other_cassettes):
            scopes = {node.nodeid for node in item.listchain()}
            for name in _fixture_names(item):
                used = self._scopes.get(name, set()) & scopes
                result.sources += [_fixture_source(name, scope) for scope in sorted(used)]

    def _cases_using(self, fixture: str, session: pytest.Session) -> list[pytest.Item]:
        if self._cases_by_fixture is None:
            self._cases_by_fixture = {}
            for case in filter(collection.is_case, session.items):
                self._has_cases = True
                for name in _fixture_names(case):
                    self._cases_by_fixture.setdefault(name, []).append(case)
        return self._cases_by_fixture.get(fixture, [])

    def _may_open_a_run(self) -> bool:
        """Whether the test is worth the hooks, which a project with no cases must not get."""
        item = self.item
        if item is None:
            return False
        if item.path not in self._files_with_cases:
            source = sources.read_source(item.path)
            self._files_with_cases[item.path] = sources.has_cases(source)
        return self._files_with_cases[item.path] or collection.is_case(item)

    def _add_late(self, run_name: str, traffic: str) -> None:
        from replay._pytest.case_result import Escapes

        self._add(late_source(run_name), Escapes(live=[traffic]))

    def _add(self, source: str | None, escapes: "Escapes") -> None:
        if escapes:
            self._traffic.append((source, escapes))


class _Block(Block):
    """A `replay.use` block under pytest. `source` is the wider fixture that opened it, if any."""

    def __init__(
        self,
        surroundings: Surroundings,
        item: pytest.Item | None,
        source: str | None,
        command: Command,
    ) -> None:
        self.source = source
        self.command = command
        self.failed = False
        self.errors: list[BaseException | None] = []
        self._surroundings = surroundings
        self._item = item

    def has_failed(self) -> bool:
        # A unittest method's failure waits there until its clean-ups have run.
        return self.failed or (self.source is None and bool(getattr(self._item, "_excinfo", None)))

    def has_reported(self, problem: BaseException) -> bool:
        return any(error is problem for error in self.errors)

    def end(self, case: "Case", saved: "Saved") -> None:
        self._surroundings.close_block(self, case, saved)


def _observe_fixture(
    request: pytest.FixtureRequest, setup: ExitStack, report: Callable[["Escapes"], None]
) -> None:
    """Report a fixture's traffic until `setup` closes, and during its teardown."""
    # Finalizers run last first, so these two enclose the fixture's own.
    teardown = ExitStack()
    request.addfinalizer(teardown.close)
    setup.callback(request.addfinalizer, lambda: teardown.enter_context(_observing(report)))
    setup.enter_context(_observing(report))


@contextmanager
def _observing(report: Callable[["Escapes"], None]) -> Iterator[None]:
    from replay._adapters import outside_runs, routing
    from replay._pytest.case_run import escapes_of

    routing.install_watchers()
    observer = outside_runs.Observer()
    try:
        with outside_runs.observing(observer):
            yield
    finally:
        report(escapes_of(observer.use()))


def _offer_cassettes(
    request: pytest.FixtureRequest, setup: ExitStack, cases: list[pytest.Item], options: Options
) -> None:
    """Let a wider fixture open an MCP session from its cases' cassettes, until `setup` closes."""
    from replay._adapters import mcp_openings, routing

    routing.install()
    served = (case for case in cases if request.node in case.listchain())
    found = cache(lambda: _cassettes_to_replay(served, options))
    setup.enter_context(mcp_openings.answered_from(lambda: _load(found())))


def _cassettes_to_replay(cases: Iterable[pytest.Item], options: Options) -> list[Path]:
    """Return the cassettes of the cases, or none if one of them records afresh."""
    found = []
    for item in cases:
        try:
            path = collection.cassette_path(item, options.root)
            record = collection.config_of(item, options).settings.record
        except ReplayError:  # It is reported when its case runs.
            continue
        if record == "all" or (record != "none" and not path.exists()):
            return []
        found.append(path)
    return found


def _load(paths: list[Path]) -> Iterator["Cassette"]:
    from replay._cassette import files

    for path in paths:
        try:
            yield files.load(path)
        except ReplayError:  # It is reported when its case runs.
            continue


def _fixture_names(item: pytest.Item) -> list[str]:
    """Return the fixtures of a test, with those that it has asked for while it ran."""
    request = getattr(item, "_request", None)
    return list(getattr(request or item, "fixturenames", ()))
