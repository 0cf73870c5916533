"""Dummy API keys while tests are imported, since agents often make their client at import.

Other tests must not see the keys: a test that is skipped for want of a key would run instead. So
they are set only around code that has to do with cases, and never for a variable that the code
looks after itself. The code is not imported yet, so both are judged from its source.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import pytest

from replay._cassette import paths
from replay._errors import ReplayError
from replay._pytest.options import experiments_with_model
from replay._settings import resolve_config

# `agent_run` counts as a parameter or a string. It is also pydantic-ai's usual name for a variable.
_USES_REPLAY = re.compile(
    rb"""\bdef \w+\((?:[^()]|\([^()]*\))*?\bagent_run\b|["']agent_run["']"""
    rb"|mark\.replay\b|\breplay\.use\b"
)
_OWN_JSON = re.compile(rb'"format":\s*\d')
_IS_IN_USE = pytest.StashKey[bool]()
_HANDLES_MISSING_KEYS = re.compile(rb"skip|environ\.setdefault")


def for_conftests(config: pytest.Config) -> AbstractContextManager[None]:
    """Return the keys for the conftest files that pytest imports before it is configured."""
    root = config.rootpath
    arguments = config.known_args_namespace
    if experiments_with_model(arguments) or not is_in_use(config):
        return nullcontext()
    record = getattr(arguments, "replay_record", None)
    try:
        record = record or resolve_config(start=root).settings.record
    except ReplayError:  # A bad setting is reported once pytest is configured.
        return nullcontext()
    if record != "none":
        return nullcontext()
    folders = {root, *root.glob("test*")}
    for argument in arguments.file_or_dir:
        path = Path(argument.partition("::")[0])
        folders.update([path, *path.parents])
    sources = [read_source(folder / "conftest.py") for folder in folders]
    return for_code(root, sources)


def for_collector(collector: pytest.Collector, root: Path) -> AbstractContextManager[None]:
    """Return the keys for importing a test file that has cases, or a folder's conftest file."""
    if isinstance(collector, pytest.Module):
        source = read_source(collector.path)
        if has_cases(source):
            return for_code(root, [source])
    is_folder = isinstance(collector, pytest.Directory | pytest.Session)
    if is_folder and is_in_use(collector.config):
        source = read_source(collector.path / "conftest.py")
        if source:
            return for_code(root, [source])
    return nullcontext()


def for_code(root: Path, sources: Iterable[bytes] = ()) -> AbstractContextManager[None]:
    """Return keys for all variables but those that `sources` or the project's .env look after."""
    from replay._run.api_keys import API_KEY_VARIABLES, dummy_api_keys

    # python-dotenv leaves a variable alone that is already set, so a dummy would hide a real key.
    text = read_source(os.path.join(root, ".env"))
    text += b"".join(source for source in sources if _HANDLES_MISSING_KEYS.search(source))
    if not text:
        return dummy_api_keys()
    return dummy_api_keys(but=[name for name in API_KEY_VARIABLES if name.encode() in text])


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
