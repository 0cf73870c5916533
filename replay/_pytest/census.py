"""What was collected and what was left out. Under xdist only the workers know, and they tell."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import pytest

from replay._errors import ReplayError
from replay._pytest import keys, names
from replay._pytest.options import Options

_KEY = "replay_cassettes_census"


@dataclass(slots=True)
class Census:
    # The cassette of each test, selected or not, were it to use one.
    cassettes: dict[str, str] = field(default_factory=dict)
    cases: list[str] = field(default_factory=list)
    deselected: list[str] = field(default_factory=list)
    bugs: dict[str, str] = field(default_factory=dict)
    # Test files that were read whole, and files or classes that were skipped or are broken.
    modules: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    unread_cases: list[str] = field(default_factory=list)


class CensusTaker:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self.census = Census()
        self._config, self._root = config, options.root
        self._is_wanted = options.gate or (options.root / names.FOLDER).is_dir()

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if self._is_wanted:
            self._count(item)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not self._is_wanted:
            return
        for item in session.items:  # Again, since a conftest may have marked it since.
            if item.own_markers:
                self._count(item)
        selected = {item.nodeid for item in session.items}
        self.census.cases = list(dict.fromkeys(self.census.cases))
        # xdist's loadgroup renames the tests of a group.
        selected |= {test.rpartition("@")[0] for test in selected}
        self.census.deselected = [test for test in self.census.cassettes if test not in selected]

    def _count(self, item: pytest.Item) -> None:
        if names.is_case(item):
            self.census.cases.append(item.nodeid)
        with suppress(ReplayError):  # The test itself will say what is wrong.
            self.census.cassettes[item.nodeid] = str(names.cassette_of(item, self._root))
            if bug := names.marked(item).get("bug"):
                self.census.bugs[item.nodeid] = str(bug)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        path = self._root / report.nodeid.partition("::")[0]
        if not self._is_wanted:
            return
        if not report.passed:
            self.census.unread.append(str(path))
            if report.failed or keys.has_cases(keys.source(path)):
                self.census.unread_cases.append(report.nodeid)
        elif path.suffix == ".py" and "::" not in report.nodeid:
            self.census.modules.append(str(path))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if (output := getattr(self._config, "workeroutput", None)) is not None:
            output[_KEY] = asdict(self.census)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if told := getattr(node, "workeroutput", {}).get(_KEY):
            self.census = Census(**told)
