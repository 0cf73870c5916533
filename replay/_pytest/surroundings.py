"""What goes on around cases: `replay.use` blocks, fixtures of wider scope, and late threads.

None of it is part of a case's run, and all of it may reach a server. It is gathered here, and
leaves on the next teardown report under the name of its source. `Results` gives it to the tests
that depend on that source, some of which have been reported by then.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakSet

import pytest

from replay._pytest import collection, dummy_keys
from replay._pytest.results import CaseResult, Escapes, fixture_source, late_source
from replay._run.host import Block

if TYPE_CHECKING:
    from replay._run.case import Case, Saved


class Surroundings:
    """The traffic of one session that is outside its cases' own runs."""

    def __init__(self) -> None:
        # The runs of the `replay.use` blocks that the current test has closed.
        self._cases: list[Case] = []
        self._result = CaseResult("", is_case=False)
        self._item: pytest.Item | None = None
        self._open_blocks: WeakSet[_Block] = WeakSet()
        # The wider fixtures that are being set up, outermost first.
        self._sources: list[str] = []
        # The ids of the nodes that each wider fixture has been set up for.
        self._scopes: dict[str, set[str]] = {}
        self._fixtures_of_cases: set[str] | None = None
        self._files_with_cases: dict[Path, bool] = {}
        self._files_that_ask: dict[Path, bool] = {}
        # The traffic of the current test's fixtures that were set up before it was a case.
        self._early = Escapes()
        self._hears_late_work = False
        self._stack = ExitStack()

    def start_test(self, item: pytest.Item) -> None:
        """Take `item` as the test that is running."""
        self._item = item
        self._early = Escapes()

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
        self._result.other_cassettes.append(str(path))
        block = _Block(self, self._item, next(reversed(self._sources), None))
        self._open_blocks.add(block)
        return block

    def close_block(self, block: "_Block", case: "Case", saved: "Saved") -> None:
        """Count the run of a `replay.use` block."""
        from replay._pytest.case_run import escapes_of, summarize_block

        self._open_blocks.remove(block)
        self._cases.append(case)
        self._result.other_runs.append(summarize_block(case, saved))
        escapes = escapes_of(case.result.network)
        if block.source:
            self._add(block.source, escapes)
        else:
            self._result.escapes.add(escapes)
        self._result.sources.append(late_source(case.name))

    def add_report(
        self, item: pytest.Item, report: pytest.TestReport, raised: BaseException | None
    ) -> None:
        """Tell the open blocks if a test that they were recording failed or was cut short.

        A failure's report also loses the secrets of the blocks that the test has closed.
        """
        if report.failed and self._cases:
            from replay._pytest.case_run import error_chain, redact_failure

            for case in self._cases:
                redact_failure(report, case, list(error_chain(raised)))
        # A case has a run of its own, so its traffic is not in a wider fixture's cassette.
        spoils_wider_blocks = report.failed and not collection.is_case(item)
        for block in list(self._open_blocks):
            if spoils_wider_blocks or (block.source is None and not report.passed):
                block.failed = True
                block.errors.append(raised)

    @contextmanager
    def watching(self, request: pytest.FixtureRequest) -> Iterator[None]:
        """Watch the setup of a wider fixture, and arrange to watch its teardown."""
        name = str(request.fixturename)
        source = fixture_source(name, request.node.nodeid)
        self._scopes.setdefault(name, set()).add(request.node.nodeid)
        with ExitStack() as setup:
            self._sources.append(source)
            setup.callback(self._sources.pop)
            if self._may_serve_a_run(name, request.session):
                _observe_fixture(request, setup, partial(self._add, source))
            yield

    @contextmanager
    def watching_early(self, request: pytest.FixtureRequest) -> Iterator[None]:
        """Watch a function's fixture, since its test may yet become a case by `getfixturevalue`."""
        with ExitStack() as setup:
            if self._may_ask_for_a_run(request.node.path):
                _observe_fixture(request, setup, self._early.add)
            yield

    def add_to(self, result: CaseResult, item: pytest.Item) -> None:
        """Move all that has been gathered into the result of the test that has just ended."""
        gathered = self._result
        self._result = CaseResult("", is_case=False)
        self._cases = []
        result.other_cassettes = gathered.other_cassettes
        result.other_runs = gathered.other_runs
        result.by_source = gathered.by_source
        result.escapes.add(gathered.escapes)
        result.sources += gathered.sources
        if result.is_case:
            result.escapes.add(self._early)
        if result.is_case or result.other_cassettes:
            scopes = {node.nodeid for node in item.listchain()}
            for name in _fixture_names(item):
                used = self._scopes.get(name, set()) & scopes
                result.sources += [fixture_source(name, scope) for scope in sorted(used)]

    def _may_ask_for_a_run(self, path: Path) -> bool:
        if path not in self._files_that_ask:
            source = dummy_keys.read_source(path)
            self._files_that_ask[path] = b"getfixturevalue" in source and b"agent_run" in source
        return self._files_that_ask[path]

    def _may_serve_a_run(self, fixture: str, session: pytest.Session) -> bool:
        """Whether a fixture is worth the hooks, which a project with no cases must not get."""
        if self._fixtures_of_cases is None:
            cases = filter(collection.is_case, session.items)
            self._fixtures_of_cases = {name for case in cases for name in _fixture_names(case)}
        item = self._item
        if fixture in self._fixtures_of_cases or (item and collection.is_case(item)):
            return True
        if item is None:
            return False
        if item.path not in self._files_with_cases:
            source = dummy_keys.read_source(item.path)
            self._files_with_cases[item.path] = dummy_keys.has_cases(source)
        return self._files_with_cases[item.path]

    def _add_late(self, run_name: str, traffic: str) -> None:
        self._add(late_source(run_name), Escapes(live=[traffic]))

    def _add(self, source: str, escapes: Escapes) -> None:
        if escapes:
            self._result.by_source.setdefault(source, Escapes()).add(escapes)


class _Block(Block):
    """A `replay.use` block under pytest. `source` is the wider fixture that opened it, if any."""

    def __init__(
        self, surroundings: Surroundings, item: pytest.Item | None, source: str | None
    ) -> None:
        self.source = source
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
    request: pytest.FixtureRequest, setup: ExitStack, report: Callable[[Escapes], None]
) -> None:
    """Report a fixture's traffic until `setup` closes, and during its teardown."""
    # Finalizers run last first, so these two enclose the fixture's own.
    teardown = ExitStack()
    request.addfinalizer(teardown.close)
    setup.callback(request.addfinalizer, lambda: teardown.enter_context(_observing(report)))
    setup.enter_context(_observing(report))


@contextmanager
def _observing(report: Callable[[Escapes], None]) -> Iterator[None]:
    from replay._adapters import outside_runs, routing
    from replay._pytest.case_run import escapes_of

    routing.install_watchers()
    observer = outside_runs.Observer()
    try:
        with outside_runs.observing(observer):
            yield
    finally:
        report(escapes_of(observer.use()))


def _fixture_names(item: pytest.Item) -> list[str]:
    """Return the fixtures of a test, with those that it has asked for while it ran."""
    request = getattr(item, "_request", None)
    return list(getattr(request or item, "fixturenames", ()))
