"""Which tests are cases, what their markers say, and where their cassettes are."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import pytest

from replay._cassette import paths
from replay._cassette.paths import CASSETTES_FOLDER
from replay._errors import ReplayError
from replay._pytest import options
from replay._pytest.options import Options

MARKER = "@pytest.mark.replay"

_UNSAFE = re.compile(r"[^A-Za-z0-9_.,=+@\[\]-]+")
_LONGEST = 100


def is_case(item: pytest.Item) -> bool:
    uses_fixture = "agent_run" in getattr(item, "fixturenames", ())
    return uses_fixture or item.get_closest_marker("replay") is not None


def marker_arguments(item: pytest.Item) -> dict[str, Any]:
    """The markers' arguments. The test's own win over its class's, and those over its module's."""
    arguments: dict[str, Any] = {}
    for mark in reversed(list(item.iter_markers("replay"))):
        if len(mark.args) > 1:
            raise ReplayError(f"{MARKER} takes one path, and settings by name.")
        arguments |= {"path": mark.args[0]} if mark.args else {}
        arguments |= mark.kwargs
    return arguments


def cassette_path(item: pytest.Item, root: Path) -> Path:
    path = marker_arguments(item).get("path")
    if path is not None:
        if not isinstance(path, str | os.PathLike):
            raise ReplayError(f"{MARKER} takes the path of a cassette, not {path!r}.")
        return paths.absolute(root / path)
    folder, name = folder_of(item.path, root), file_name(item)
    if (usual := folder / f"{name}.json").exists():
        return usual
    return packed if (packed := folder / f"{name}.msgpack").exists() else usual


@lru_cache(maxsize=64)
def folder_of(module: Path, root: Path) -> Path:
    home = paths.project_folder(module, root)
    return home / CASSETTES_FOLDER / module.relative_to(home).with_suffix("")


def file_name(item: pytest.Item) -> str:
    """Safe on any file system. A name that had to change gets a hash, to stay distinct."""
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    name = ".".join([*classes, item.name])
    safe = _UNSAFE.sub("_", name)[:_LONGEST]
    if safe == name:
        return name
    return f"{safe}-{hashlib.sha256(name.encode(errors='backslashreplace')).hexdigest()[:10]}"


def command_line_id(item: pytest.Item) -> str:
    """The test's id as pytest takes it from the folder that it was started in."""
    chain = item.listchain()
    names = [node.name for node in chain if isinstance(node, pytest.Class | pytest.Item)]
    here = item.config.invocation_params.dir
    file = item.path.relative_to(here) if item.path.is_relative_to(here) else item.path
    return "::".join([file.as_posix(), *names])


def is_named_on_command_line(item: pytest.Item) -> bool:
    """Whether the command line names this very test, and not only its file or its class."""
    config, wanted = item.config, command_line_id(item).partition("::")[2]
    for argument in config.args:
        file, _, test = argument.partition("::")
        in_file = paths.absolute(config.invocation_params.dir / file) == item.path
        if in_file and test in (wanted, wanted.partition("[")[0]):
            return True
    return False


# What was collected and what was left out. Under xdist only the workers know, and they tell.


_KEY = "replay_cassettes_census"


@dataclass(slots=True)
class CollectedTests:
    # The cassette of each test, selected or not, were it to use one.
    cassettes: dict[str, str] = field(default_factory=dict)
    cases: list[str] = field(default_factory=list)
    deselected: list[str] = field(default_factory=list)
    bugs: dict[str, str] = field(default_factory=dict)
    # Test files that were read whole, and files or classes that were skipped or are broken.
    modules: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    unread_cases: list[str] = field(default_factory=list)


class CollectionPlugin:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self.census = CollectedTests()
        self._config, self._root = config, options.root
        self._is_wanted = options.gate or (options.root / paths.CASSETTES_FOLDER).is_dir()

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
        if is_case(item):
            self.census.cases.append(item.nodeid)
        with suppress(ReplayError):  # The test itself will say what is wrong.
            self.census.cassettes[item.nodeid] = str(cassette_path(item, self._root))
            if bug := marker_arguments(item).get("bug"):
                self.census.bugs[item.nodeid] = str(bug)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        path = self._root / report.nodeid.partition("::")[0]
        if not self._is_wanted:
            return
        if not report.passed:
            self.census.unread.append(str(path))
            if report.failed or options.has_cases(options.read_source(path)):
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
            self.census = CollectedTests(**told)
