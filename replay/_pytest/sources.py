"""What a project's files tell before they are imported: whether it, or one test file, replays."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from replay._cassette import paths

# `agent_run` counts as a parameter or a string. It is also pydantic-ai's usual name for a variable.
_USES_REPLAY = re.compile(
    rb"""\bdef \w+\((?:[^()]|\([^()]*\))*?\bagent_run\b|["']agent_run["']"""
    rb"|mark\.replay\b|\breplay\.use\b"
)
_OWN_JSON = re.compile(rb'"format":\s*\d')
_IS_IN_USE = pytest.StashKey[bool]()


def read_source(path: str | Path) -> bytes:
    """Return a file's bytes, or no bytes if the file cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def has_cases(source: bytes) -> bool:
    """Whether a test file's source mentions the fixture, the marker or `replay.use`."""
    return bool(_USES_REPLAY.search(source))


def is_in_use(config: pytest.Config) -> bool:
    """Whether the project replays. The name of the cassettes' folder is also vcrpy's custom."""
    if _IS_IN_USE not in config.stash:
        root = config.rootpath
        folder = root / paths.CASSETTES_FOLDER
        config.stash[_IS_IN_USE] = folder.is_dir() and (
            any(map(_is_own_cassette, _files_under(folder)))
            or any(map(_is_test_file_with_cases, _files_under(root)))
        )
    return config.stash[_IS_IN_USE]


def _is_own_cassette(path: Path) -> bool:
    if path.suffix == ".json":
        return bool(_OWN_JSON.search(read_source(path), 0, 100))
    return path.suffix == ".msgpack"


def _is_test_file_with_cases(path: Path) -> bool:
    return path.suffix == ".py" and "test" in path.name and has_cases(read_source(path))


def _files_under(top: Path) -> Iterator[Path]:
    """Yield a folder's files, without those of hidden folders and of installed packages."""
    for folder, subfolders, names in os.walk(top):
        if "pyvenv.cfg" in names or "conda-meta" in subfolders:
            subfolders.clear()
        subfolders[:] = [name for name in subfolders if name[0] != "." and name != "node_modules"]
        yield from (Path(folder, name) for name in names)
