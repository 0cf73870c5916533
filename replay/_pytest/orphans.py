"""Finds the cassettes that no test uses. In doubt, a cassette is not one: pruning deletes it."""

from fnmatch import fnmatch
from pathlib import Path

import pytest

from replay._cassette import files, paths
from replay._errors import ReplayError
from replay._pytest import options
from replay._pytest.collection import CollectedTests
from replay._pytest.results import Results

# With any of these, tests are left out before they are collected, or are not run.
_PARTIAL = ("lf", "stepwise", "collectonly", "setuponly", "showfixtures", "show_fixtures_per_test")


def folders_run(session: pytest.Session) -> list[Path]:
    """The folders whose tests all had their turn. None if the run was partial."""
    config = session.config
    here = config.invocation_params.dir
    folders = [paths.absolute(here / argument) for argument in config.args]
    is_whole = (
        session.exitstatus
        in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)
        and not (session.shouldstop or session.shouldfail)
        and not any(config.getoption(flag, False) for flag in _PARTIAL)
        and all(folder.is_dir() for folder in folders)
    )
    return folders if is_whole else []


def find(
    config: pytest.Config, folders: list[Path], results: Results, census: CollectedTests
) -> list[Path]:
    root = config.rootpath
    if not folders or not (root / paths.CASSETTES_FOLDER).is_dir():
        return []
    cases, used = set(census.cases), set[str]()
    # A test that did not pass might have come to use a cassette, under any of its parameters.
    unsure = set()
    for test, cassette in census.cassettes.items():
        if not results.passed(test):
            unsure.add(cassette.partition("[")[0] if "[NOTSET]" in test else cassette)
        if test in cases:
            used.add(cassette)
    for facts in results.facts.values():
        used.update(facts.other_cassettes, [facts.cassette or ""])
    unused = [
        path
        for path in files.find_cassettes([root / paths.CASSETTES_FOLDER])
        if path.suffix in (".json", ".msgpack")
        and str(path) not in used
        and unsure.isdisjoint((str(path), str(path).partition("[")[0]))
    ]
    judge = _Judge(config, folders, census, all_passed=not unsure and not census.unread)
    return [path for path in unused if judge.is_orphan(path)]


def remove(orphans: list[Path], root: Path) -> None:
    for path in orphans:
        path.unlink(missing_ok=True)
        for folder in path.parents:
            if folder == root / paths.CASSETTES_FOLDER or any(folder.iterdir()):
                break
            folder.rmdir()


class _Judge:
    def __init__(
        self,
        config: pytest.Config,
        folders: list[Path],
        census: CollectedTests,
        *,
        all_passed: bool,
    ) -> None:
        self._root, self._folders, self._all_passed = config.rootpath, folders, all_passed
        self._patterns: list[str] = config.getini("python_files")
        self._modules = set(map(Path, census.modules)).difference(map(Path, census.unread))
        self._covers_project = all(
            self._was_run(self._root / path) for path in config.getini("testpaths") or ["."]
        )
        self._code: bytes | None = None

    def is_orphan(self, path: Path) -> bool:
        inside = path.parent.relative_to(self._root / paths.CASSETTES_FOLDER)
        module = self._root / f"{inside}.py"
        if module.exists():
            unclaimed = module in self._modules
        elif any(fnmatch(module.name, pattern) for pattern in self._patterns):
            unclaimed = self._was_run(module)
        else:  # Not named after a test, so any test might open it by its path.
            unclaimed = self._all_passed and self._covers_project
        return unclaimed and not self._is_mentioned(path) and _is_ours(path)

    def _was_run(self, path: Path) -> bool:
        return any(path.is_relative_to(folder) for folder in self._folders)

    def _is_mentioned(self, path: Path) -> bool:
        """As by `replay.load`, or by `replay.use` in a test that was skipped."""
        if self._code is None:
            folders = {f for m in self._modules for f in m.parents if f.is_relative_to(self._root)}
            sources = {
                *self._modules,
                *(file for folder in folders for file in folder.glob("*.py")),
            }
            self._code = b"\n".join(map(options.read_source, sources))
        return path.name.encode(errors="replace") in self._code


def _is_ours(path: Path) -> bool:
    try:
        return files.load(path).origin.source != "vcrpy"
    except ReplayError:
        return False
