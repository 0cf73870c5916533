"""Dummy API keys while tests are imported, since agents often make their client at import.

Other tests must not see the keys: a test that is skipped for want of a key would run instead. So
they are set only around code that has to do with cases, and never for a variable that the code
looks after itself. The code is not imported yet, so both are judged from its source.
"""

import os
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import pytest

from replay._errors import ReplayError
from replay._pytest.options import experiments_with_model
from replay._pytest.sources import has_cases, is_in_use, read_source
from replay._settings import resolve_config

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
