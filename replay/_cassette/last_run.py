"""What the last pytest run found, kept under `.replay/` for `replay diff` to report.

A diff sees only the cassettes that were written. A test that fails writes none, so the diff alone
would call the worst change no change. The record counts only while no file has changed since.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from replay._cassette import files, git, paths
from replay._errors import ReplayError

_FILE = Path(".replay", "last-run.json")
# Files that git does not track and that have these suffixes are a tool's output.
_OUTPUT_SUFFIXES = (".log", ".xml", ".html", ".pyc")


@dataclass(frozen=True, slots=True)
class FailedTest:
    """A test that failed, or a file that could not be collected."""

    test: str
    # It failed because the agent's requests are not those of its cassette.
    is_stale: bool = False
    # Only for a stale one: how the requests differ, redacted.
    message: str = ""


@dataclass(frozen=True, slots=True)
class LastRun:
    """The outcome of one pytest session."""

    started_ns: int
    commit: str | None
    exit_code: int
    passed: int
    failed: Sequence[FailedTest]
    # The cases that did not show their cassettes to be current, and did not fail either.
    unchecked: Sequence[str]
    # Whether there may be cases that the session did not even collect.
    is_partial: bool
    # The cassettes that the session wrote.
    written: Sequence[str]


@dataclass(frozen=True, slots=True)
class SuiteStatus:
    """What is known of the tests, for the files as they are now."""

    passed: int = 0
    failed: Sequence[FailedTest] = ()
    unchecked: Sequence[str] = ()
    # Why the tests cannot be said to pass, though none is known to fail. It has {} for `quoted`.
    doubt: str = ""
    quoted: tuple[str, ...] = ()


def save(run: LastRun, root: Path) -> None:
    """Write the record under the project's root. A read-only project goes without."""
    with suppress(ReplayError, OSError):
        files.write_atomically(root / _FILE, json.dumps(asdict(run)).encode())
        paths.ignore_in_git(root / _FILE)


def suite_status(starts: Sequence[Path]) -> SuiteStatus:
    """Judge the record nearest to the first of `starts` that has one above it."""
    records = (folder / _FILE for start in starts for folder in _upwards(paths.absolute(start)))
    record = next(filter(os.path.isfile, records), None)
    if record is None:
        return SuiteStatus(doubt="pytest has not run here")
    try:
        stored = json.loads(record.read_bytes())
        stored["failed"] = [FailedTest(**failed) for failed in stored["failed"]]
        run = LastRun(**stored)
        changed = next(_changed_since(run, record), None)
    except (ReplayError, OSError, ValueError, TypeError, KeyError):
        return SuiteStatus(doubt="the record of pytest's last run cannot be read")
    if changed:
        name = os.path.relpath(changed)
        return SuiteStatus(doubt="{} has changed since pytest's last run", quoted=(name,))
    return SuiteStatus(run.passed, run.failed, run.unchecked, _doubt(run))


def _upwards(start: Path) -> Iterator[Path]:
    for folder in (start, *start.parents):
        yield folder
        if os.path.exists(folder / ".git"):
            return


def _doubt(run: LastRun) -> str:
    if run.failed:
        return ""
    if run.exit_code:
        return f"pytest's last run ended with exit code {run.exit_code:d}"
    if run.is_partial or run.unchecked:
        return "pytest's last run did not replay every case"
    return ""


def _changed_since(run: LastRun, record: Path) -> Iterator[Path]:
    """Yield the files that may not be as the run's tests saw them."""
    ended_ns = record.stat().st_mtime_ns
    tracked, untracked = git.listed_files(record, run.commit)
    written = set(map(os.path.realpath, run.written))
    for path in tracked:
        limit = run.started_ns
        if str(path) in written or not os.path.lexists(path):
            limit = ended_ns
        if _changed_ns(path) > limit and not path.is_dir():
            yield path
    for path in untracked:
        if _changed_ns(path) > ended_ns and not _is_output(path):
            yield path


def _changed_ns(path: Path) -> int:
    """Return when a file last changed. For one that is gone, its folder tells."""
    status = next(filter(os.path.lexists, (path, *path.parents))).lstat()
    return max(status.st_mtime_ns, status.st_ctime_ns)  # A move or a copy may keep the first.


def _is_output(path: Path) -> bool:
    """Whether the file is a report, or has only just been opened by the shell for one."""
    return path.suffix in _OUTPUT_SUFFIXES or path.lstat().st_size == 0
