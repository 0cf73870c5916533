"""Test collection: which tests are cases, what their markers say and where their cassettes are."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Generator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import pytest

from replay._cassette import paths
from replay._errors import ReplayError
from replay._pytest import dummy_keys
from replay._pytest.options import Options

MARKER = "@pytest.mark.replay"

_UNSAFE = re.compile(r"[^A-Za-z0-9_.,=+@\[\]-]+")
_LONGEST_NAME = 100
_WORKER_OUTPUT_KEY = "replay_cassettes_collected"
# Set on a test or a class whose name differs only in case from that of another beside it.
_HAS_TWIN = pytest.StashKey[bool]()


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


def cassette_path(item: pytest.Item, root: Path) -> Path:
    """Return the path in a test's marker, or else the path that is named after the test."""
    path = marker_arguments(item).get("path")
    if path is not None:
        if not isinstance(path, str | os.PathLike):
            raise ReplayError(f"{MARKER} takes the path of a cassette, not {path!r}.")
        return paths.absolute(root / path)
    folder = _cassette_folder(item.path, root)
    name = _cassette_name(item)
    hashed = _cassette_name(item, with_hash=True)
    if not any(_HAS_TWIN in node.stash for node in item.listchain()):
        # The file has a hash if the test had a twin when it was recorded.
        return _existing(folder, name) or _existing(folder, hashed) or folder / f"{name}.json"
    # macOS and Windows would find a twin's file under this name too, so the listing decides.
    plain = _existing(folder, name)
    if plain and plain.name in os.listdir(folder):
        return plain
    return _existing(folder, hashed) or folder / f"{hashed}.json"


def command_line_id(item: pytest.Item) -> str:
    """Return a test's id as pytest accepts it from the folder that pytest was started in."""
    names = [node.name for node in item.listchain() if isinstance(node, pytest.Class | pytest.Item)]
    here = item.config.invocation_params.dir
    file = item.path
    if file.is_relative_to(here):
        file = file.relative_to(here)
    return "::".join([file.as_posix(), *names])


def is_named_on_command_line(item: pytest.Item) -> bool:
    """Whether the command line names this very test, and not only its file or its class."""
    name = command_line_id(item).partition("::")[2]
    without_parameters = name.partition("[")[0]
    for argument in item.config.args:
        file, _, test = argument.partition("::")
        in_file = paths.absolute(item.config.invocation_params.dir / file) == item.path
        if in_file and test in (name, without_parameters):
            return True
    return False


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
    """Hooks that fill in `collected`. Under xdist the workers collect, and send it back."""

    def __init__(self, config: pytest.Config, options: Options) -> None:
        self.collected = CollectedTests()
        self._config = config
        self._root = options.root
        self._is_needed = options.gate or (options.root / paths.CASSETTES_FOLDER).is_dir()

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
            self._add(item)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not self._is_needed:
            return
        path = self._root / report.nodeid.partition("::")[0]
        if not report.passed:
            self.collected.unread.append(str(path))
            if report.failed or dummy_keys.has_cases(dummy_keys.read_source(path)):
                self.collected.unread_cases.append(report.nodeid)
        elif path.suffix == ".py" and "::" not in report.nodeid:
            self.collected.modules.append(str(path))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not self._is_needed:
            return
        for item in session.items:
            if item.own_markers:  # A conftest may have marked the test since it was collected.
                self._add(item)
        collected = self.collected
        collected.cases = list(dict.fromkeys(collected.cases))
        selected = {item.nodeid for item in session.items}
        selected |= {without_xdist_group(test) for test in selected}
        collected.deselected = [test for test in collected.cassettes if test not in selected]

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        output = getattr(self._config, "workeroutput", None)
        if output is not None:
            output[_WORKER_OUTPUT_KEY] = asdict(self.collected)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if values := getattr(node, "workeroutput", {}).get(_WORKER_OUTPUT_KEY):
            self.collected = CollectedTests(**values)

    def _add(self, item: pytest.Item) -> None:
        if is_case(item):
            self.collected.cases.append(item.nodeid)
        with suppress(ReplayError):  # A bad marker is reported when its test runs.
            self.collected.cassettes[item.nodeid] = str(cassette_path(item, self._root))
            if bug := marker_arguments(item).get("bug"):
                self.collected.bugs[item.nodeid] = str(bug)
            if base := marker_arguments(item).get("base"):
                self.collected.bases.append(str(paths.absolute(self._root / str(base))))


@lru_cache(maxsize=64)
def _cassette_folder(module: Path, root: Path) -> Path:
    project = paths.project_folder(module, root)
    return project / paths.CASSETTES_FOLDER / module.relative_to(project).with_suffix("")


def _existing(folder: Path, name: str) -> Path | None:
    candidates = (folder / f"{name}{suffix}" for suffix in (".json", ".msgpack"))
    return next(filter(Path.exists, candidates), None)


def _cassette_name(item: pytest.Item, *, with_hash: bool = False) -> str:
    """Return a name safe on any file system. A name that had to change gets a hash to differ by."""
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    name = ".".join([*classes, item.name])
    safe = _UNSAFE.sub("_", name)[:_LONGEST_NAME]
    if safe == name and not with_hash:
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()
    return f"{safe}-{digest[:10]}"
