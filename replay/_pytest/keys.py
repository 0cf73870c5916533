"""Placeholder keys while tests are imported, since agents often make their client at import.

Other tests must not see them: one that is skipped for want of a key would run instead. So they are
set only for code that has to do with cases, and never for a variable that the code looks after
itself.
"""

import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

import pytest

from replay._errors import ReplayError
from replay._run import config as settings
from replay._run import placeholders

_USES_REPLAY = re.compile(rb"\bagent_run\b|mark\.replay\b|\breplay\.use\b")


def source(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def has_cases(code: bytes) -> bool:
    return bool(_USES_REPLAY.search(code))


def for_first_conftests(config: pytest.Config) -> AbstractContextManager[None]:
    """These are imported before the flags are read for good."""
    root, given = config.rootpath, config.known_args_namespace
    record = getattr(given, "replay_record", None)
    if not (root / "cassettes").is_dir() or getattr(given, "replay_samples", None):
        return nullcontext()
    with suppress(ReplayError):  # Reported once pytest is configured.
        if (record or settings.resolve(start=root).settings.record) == "none":
            named = (Path(arg.partition("::")[0]) for arg in given.file_or_dir)
            folders = {root, *root.glob("test*"), *(f for p in named for f in (p, *p.parents))}
            return for_code(root, [source(folder / "conftest.py") for folder in folders])
    return nullcontext()


def for_collector(collector: pytest.Collector, root: Path) -> AbstractContextManager[None]:
    if isinstance(collector, pytest.Module):
        code = source(collector.path)
        return for_code(root, [code]) if has_cases(code) else nullcontext()
    if isinstance(collector, pytest.Directory | pytest.Session) and (root / "cassettes").is_dir():
        code = source(collector.path / "conftest.py")
        return for_code(root, [code]) if code else nullcontext()
    return nullcontext()


def for_code(root: Path, sources: Iterable[bytes] = ()) -> AbstractContextManager[None]:
    # python-dotenv leaves a variable alone that is already set.
    theirs = source(root / ".env") + b"".join(
        code for code in sources if re.search(rb"skip|environ\.setdefault", code)
    )
    return placeholders.offered(but=[v for v in placeholders.VARIABLES if v.encode() in theirs])
