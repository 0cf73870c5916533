"""The search for orphans, the cassettes that no test uses.

Pruning deletes orphans, so a cassette that any test might use is not one.
"""

from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

import pytest

from replay._cassette import files, paths
from replay._errors import ReplayError
from replay._pytest.collection import CollectedTests
from replay._pytest.results import Results
from replay._pytest.sources import read_source


def find(
    config: pytest.Config, folders: list[Path], results: Results, collected: CollectedTests
) -> list[Path]:
    """Return the orphans, as far as a whole run of `folders` can tell."""
    cassettes_folder = config.rootpath / paths.CASSETTES_FOLDER
    if not folders or not cassettes_folder.is_dir():
        return []
    search = _OrphanSearch(config, folders, results, collected)
    return [path for path in files.find_cassettes([cassettes_folder]) if search.is_orphan(path)]


def remove(orphans: list[Path], root: Path) -> None:
    """Delete the orphans, and the folders that they leave empty."""
    for path in orphans:
        path.unlink(missing_ok=True)
        for folder in path.parents:
            if folder == root / paths.CASSETTES_FOLDER or any(folder.iterdir()):
                break
            folder.rmdir()


class _OrphanSearch:
    """The evidence of one session about which cassettes are in use."""

    def __init__(
        self,
        config: pytest.Config,
        folders: list[Path],
        results: Results,
        collected: CollectedTests,
    ) -> None:
        self._root = config.rootpath
        self._folders = folders
        self._test_file_patterns: list[str] = config.getini("python_files")
        self._modules = set(map(Path, collected.modules)).difference(map(Path, collected.unread))
        self._used = _used_cassettes(results, collected)
        self._maybe_used = _cassettes_of_tests_not_passed(results, collected)
        test_paths = config.getini("testpaths") or ["."]
        self._whole_project_passed = (
            not self._maybe_used
            and not collected.unread
            and all(self._was_run(self._root / path) for path in test_paths)
        )

    def is_orphan(self, path: Path) -> bool:
        """Whether a cassette is surely unused. The checks that read files come last."""
        name = str(path)
        if name in self._used or path.suffix not in (".json", ".msgpack"):
            return False
        if name in self._maybe_used or _without_parameters(name) in self._maybe_used:
            return False
        if not self._possible_users_ran(path):
            return False
        # `replay.load` may name the file, or `replay.use` in a test that was skipped.
        if path.name.encode(errors="replace") in self._test_sources:
            return False
        return _is_own_cassette(path)

    def _possible_users_ran(self, path: Path) -> bool:
        """Whether the session covered every test that might use the cassette."""
        subfolder = path.parent.relative_to(self._root / paths.CASSETTES_FOLDER)
        module = self._root / f"{subfolder}.py"
        if module.exists():
            return module in self._modules
        if any(fnmatch(module.name, pattern) for pattern in self._test_file_patterns):
            return self._was_run(module)
        # The cassette is not named after a test file, so any test might open it by its path.
        return self._whole_project_passed

    def _was_run(self, path: Path) -> bool:
        return any(path.is_relative_to(folder) for folder in self._folders)

    @cached_property
    def _test_sources(self) -> bytes:
        """The source of the test files, and of the Python files beside and above them."""
        folders = {folder for module in self._modules for folder in module.parents}
        sources = set(self._modules)
        for folder in folders:
            if folder.is_relative_to(self._root):
                sources.update(folder.glob("*.py"))
        return b"\n".join(map(read_source, sources))


def _used_cassettes(results: Results, collected: CollectedTests) -> set[str]:
    cases = set(collected.cases)
    used = {cassette for test, cassette in collected.cassettes.items() if test in cases}
    used.update(collected.bases)
    for result in results.by_test.values():
        used.update(result.other_cassettes)
        if result.cassette:
            used.add(result.cassette)
    return used


def _cassettes_of_tests_not_passed(results: Results, collected: CollectedTests) -> set[str]:
    """Return the cassettes that tests might have come to use, had they run to their end."""
    cassettes = set()
    for test, cassette in collected.cassettes.items():
        if results.passed(test):
            continue
        if "[NOTSET]" in test:  # pytest's id for an empty list of parameters, so any may be meant.
            cassettes.add(_without_parameters(cassette))
        else:
            cassettes.add(cassette)
    return cassettes


def _without_parameters(cassette: str) -> str:
    return cassette.partition("[")[0]


def _is_own_cassette(path: Path) -> bool:
    """Whether a file loads as a cassette, and came from a test or from production."""
    try:
        return files.load(path).origin.source in ("test", "production")
    except ReplayError:
        return False
