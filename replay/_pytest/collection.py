"""Test collection: which tests are cases, what their markers say and where their cassettes are."""

import os
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import pytest

from replay._cassette import paths
from replay._errors import ReplayError, did_you_mean
from replay._pytest import sources
from replay._pytest.options import Options
from replay._settings import Config, resolve_config

MARKER = "@pytest.mark.replay"

_UNSAFE = re.compile(r"[^A-Za-z0-9_.,=+@\[\]-]+")
_LONGEST_NAME = 100
_WORKER_OUTPUT_KEY = "replay_cassettes_collected"
# Set on a test or a class whose name differs only in case from that of another beside it.
_HAS_TWIN = pytest.StashKey[bool]()
_TESTS = pytest.StashKey[dict[str, pytest.Item]]()
# With any of these options, tests are left out before they are collected, or are not run.
_PARTIAL_RUN_OPTIONS = (
    "lf",
    "stepwise",
    "replay_trial",
    "collectonly",
    "setuponly",
    "showfixtures",
    "show_fixtures_per_test",
)
_WHOLE_RUN_EXIT_CODES = (
    pytest.ExitCode.OK,
    pytest.ExitCode.TESTS_FAILED,
    pytest.ExitCode.NO_TESTS_COLLECTED,
)


def is_case(item: pytest.Item) -> bool:
    """Whether a test has the `agent_run` fixture or the `replay` marker."""
    uses_fixture = "agent_run" in getattr(item, "fixturenames", ())
    return uses_fixture or item.get_closest_marker("replay") is not None


def marker_arguments(item: pytest.Item) -> dict[str, Any]:
    """Merge the arguments of a test's markers. The test outranks its class, then its module."""
    arguments: dict[str, Any] = {}
    for mark in reversed(list(item.iter_markers("replay"))):
        if len(mark.args) > 1:
            raise ReplayError(f"{MARKER} takes one path, and settings by name.")
        if mark.args:
            arguments["path"] = mark.args[0]
        arguments |= mark.kwargs
    return arguments


def config_of(item: pytest.Item, options: Options) -> Config:
    """Return the settings of a test's case. Raise `ReplayError` if its marker is at fault."""
    arguments = marker_arguments(item)
    arguments.pop("path", None)
    where = f"{MARKER} on {item.nodeid}"
    return resolve_config(arguments, where, flags=options.flags, project=options.project)


def cassette_path(item: pytest.Item, root: Path) -> Path:
    """Return the path in a test's marker, or else the path that is named after the test."""
    path = marker_arguments(item).get("path")
    if path is not None:
        if not isinstance(path, str | os.PathLike):
            raise ReplayError(f"{MARKER} takes the path of a cassette, not {path!r}.")
        return paths.absolute(path, root)
    folder = _cassette_folder(item.path, root)
    chain = item.listchain()
    name = ".".join([*_class_names(chain), item.name])
    has_twin = any(_HAS_TWIN in node.stash for node in chain)
    plain = _existing(folder, _file_stem(name))
    # macOS and Windows would find a twin's file under this name too, so the listing decides.
    if plain and (not has_twin or plain in os.listdir(folder)):
        return folder / plain
    # The file has a hash if the test had a twin when it was recorded.
    hashed = _existing(folder, _file_stem(name, with_hash=True))
    return folder / (hashed or f"{_file_stem(name, with_hash=has_twin)}.json")


def find_base(base: str, item: pytest.Item, root: Path) -> Path:
    """Return the cassette at the path `base`, or that of the test so named in the item's file."""
    from replay._cassette.formats import find_format

    if find_format(base):  # A test's name has a suffix only inside brackets.
        return paths.absolute(base, root)
    tests = _tests_beside(item)
    name, bracket, parameters = base.partition("[")
    name = name.removeprefix(f"{item.nodeid.partition('::')[0]}::").replace(".", "::")
    name += bracket + parameters
    scope = "".join(f"{name}::" for name in _class_names(item.listchain()))
    own_parameters = "".join(item.name.partition("[")[1:])
    for candidate in (scope + name, name, scope + name + own_parameters, name + own_parameters):
        if candidate in tests:
            return cassette_path(tests[candidate], root)
    raise ReplayError(
        f"{MARKER} on {item.nodeid}: base={base!r} is neither a test in that file nor "
        f"the path of a cassette.{did_you_mean(name, tests)}"
    )


def _tests_beside(item: pytest.Item) -> dict[str, pytest.Item]:
    """Return all the tests of the item's file by name, of which the session may hold only one."""
    file = next(node for node in item.listchain() if isinstance(node, pytest.File))
    if _TESTS not in file.stash:
        file.stash[_TESTS] = {test.nodeid.partition("::")[2]: test for test in _collect(file)}
    return file.stash[_TESTS]


def _collect(collector: pytest.Collector) -> Iterator[pytest.Item]:
    for node in collector.collect():
        if isinstance(node, pytest.Item):
            yield node
        else:
            yield from _collect(node)


def folders_run(session: pytest.Session) -> list[Path]:
    """Return the folders whose tests all had their turn. A partial run has no such folders."""
    config = session.config
    if session.exitstatus not in _WHOLE_RUN_EXIT_CODES or session.shouldstop or session.shouldfail:
        return []
    if any(config.getoption(name, False) for name in _PARTIAL_RUN_OPTIONS):
        return []
    folders = [paths.absolute(config.invocation_params.dir / argument) for argument in config.args]
    if not all(folder.is_dir() for folder in folders):
        return []
    return folders


def without_xdist_group(test: str) -> str:
    """Return the id that a test had before xdist's loadgroup added `@group`, or else ""."""
    return test.rpartition("@")[0]


@dataclass(slots=True)
class CollectedTests:
    """The tests that were collected and left out, for the gate and the search for orphans."""

    cassettes: dict[str, str] = field(default_factory=dict)
    """The cassette that each test would use, even one that is deselected or is no case."""
    cases: list[str] = field(default_factory=list)
    deselected: list[str] = field(default_factory=list)
    bugs: dict[str, str] = field(default_factory=dict)
    """The `bug=` of each test whose marker has one."""
    bases: list[str] = field(default_factory=list)
    """The `base=` of each marker that has one, taken as a path."""
    modules: list[str] = field(default_factory=list)
    """The test files that were imported."""
    unread: list[str] = field(default_factory=list)
    """The paths of the files and classes that were skipped or could not be collected."""
    unread_cases: list[str] = field(default_factory=list)
    """The ids of the unread files and classes that may hold cases."""


class CollectionPlugin:
    """Hooks that note what is collected. Under xdist the workers collect, and send it back."""

    def __init__(self, config: pytest.Config, options: Options) -> None:
        self._config = config
        self._root = options.root
        self._is_needed = options.gate or (options.root / paths.CASSETTES_FOLDER).is_dir()
        self._collected = CollectedTests()
        # The tests that are not in `_collected` yet, with the ids that they were collected under.
        self._pending: dict[pytest.Item, str] = {}
        self._selected: set[str] = set()

    @property
    def collected(self) -> CollectedTests:
        """What was collected. A session that never asks does not look for any test's cassette."""
        for item, test in self._pending.items():
            self._add(item, test, is_selected=test in self._selected)
        self._pending.clear()
        return self._collected

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self,
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        # This report holds all of a file's or a class's tests, whichever of them were asked for.
        report = yield
        nodes = [node for node in report.result if isinstance(node, pytest.Class | pytest.Item)]
        spellings = Counter(name.lower() for name in {node.name for node in nodes})
        for node in nodes:
            if spellings[node.name.lower()] > 1:
                node.stash[_HAS_TWIN] = True
        return report

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if self._is_needed:
            self._pending[item] = item.nodeid

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not self._is_needed:
            return
        path = self._root / report.nodeid.partition("::")[0]
        if not report.passed:
            self._collected.unread.append(str(path))
            if report.failed or sources.has_cases(sources.read_source(path)):
                self._collected.unread_cases.append(report.nodeid)
        elif path.suffix == ".py" and "::" not in report.nodeid:
            self._collected.modules.append(str(path))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not self._is_needed:
            return
        for item in session.items:
            self._pending.setdefault(item, item.nodeid)  # Another plugin may have added it.
            self._selected.add(self._pending[item])

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        output = getattr(self._config, "workeroutput", None)
        if output is not None:
            output[_WORKER_OUTPUT_KEY] = asdict(self.collected)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if values := getattr(node, "workeroutput", {}).get(_WORKER_OUTPUT_KEY):
            self._collected = CollectedTests(**values)

    def _add(self, item: pytest.Item, test: str, *, is_selected: bool) -> None:
        collected = self._collected
        if is_case(item):
            collected.cases.append(test)
        with suppress(ReplayError):  # A bad marker is reported when its test runs.
            collected.cassettes[test] = str(cassette_path(item, self._root))
            if not is_selected:
                collected.deselected.append(test)
            arguments = marker_arguments(item)
            if bug := arguments.get("bug"):
                collected.bugs[test] = str(bug)
            if base := arguments.get("base"):
                collected.bases.append(str(paths.absolute(str(base), self._root)))


@lru_cache(maxsize=64)
def _cassette_folder(module: Path, root: Path) -> Path:
    project = paths.project_folder(module, root)
    return project / paths.CASSETTES_FOLDER / module.relative_to(project).with_suffix("")


def _class_names(chain: Iterable[object]) -> list[str]:
    return [node.name for node in chain if isinstance(node, pytest.Class)]


def _existing(folder: Path, stem: str) -> str | None:
    for name in (f"{stem}.json", f"{stem}.msgpack"):
        if os.path.exists(f"{folder}{os.sep}{name}"):
            return name
    return None


def _file_stem(name: str, *, with_hash: bool = False) -> str:
    """Return a name safe on any file system. A name that had to change gets a hash to differ by."""
    safe = _UNSAFE.sub("_", name)[:_LONGEST_NAME]
    if safe == name and not with_hash:
        return name
    from hashlib import sha256  # It loads OpenSSL.

    digest = sha256(name.encode(errors="backslashreplace")).hexdigest()
    return f"{safe}-{digest[:10]}"
