"""The record of a session's outcome, from which `replay diff` learns whether the tests pass."""

from pathlib import Path

import pytest

from replay._cassette import files, git, last_run, paths
from replay._cassette.last_run import FailedTest, LastRun
from replay._pytest.case_result import CaseResult
from replay._pytest.collection import CollectedTests, folders_run, without_xdist_group
from replay._pytest.results import Results
from replay._redaction.secrets import redactor_for
from replay._settings import resolve_config

_LONGEST_MESSAGE = 4000


def save(
    session: pytest.Session, results: Results, collected: CollectedTests, started_ns: int
) -> None:
    """Record the session, if it bears on cassettes in a git repository."""
    root = session.config.rootpath
    failed = results.failed
    if not (results.by_test or failed) or paths.working_tree(root) is None:
        return
    # A test's parameters may hold a secret.
    redact = redactor_for(resolve_config(start=root).settings).text
    failures = []
    for test in failed:
        result = results.by_test.get(test, CaseResult(test))
        is_stale = any(run.is_stale for run in (result, *result.other_runs))
        message = ""
        if is_stale:
            message = redact(results.failures[test])[:_LONGEST_MESSAGE]
        failures.append(FailedTest(redact(test), is_stale, message))
    checked = {test for test, result in results.by_test.items() if _is_checked(result, results)}
    cases = {*collected.cases, *collected.unread_cases, *results.by_test}
    unchecked = cases.difference(checked, failed, map(without_xdist_group, [*checked, *failed]))
    run = LastRun(
        started_ns=started_ns,
        commit=git.head_commit(root),
        exit_code=int(session.exitstatus),
        passed=len(checked),
        failed=failures,
        unchecked=sorted(map(redact, unchecked)),
        is_partial=_is_partial(session, results),
        written=[run.cassette for run in results.runs if run.cassette and not run.replayed],
    )
    last_run.save(run, root)


def _is_checked(result: CaseResult, results: Results) -> bool:
    """Whether a test passed on its cassette as that now is. A sample passes on a live model."""
    if result.samples and not (result.saving.written or result.saving.unchanged):
        return False
    return results.passed(result.test)


def _is_partial(session: pytest.Session, results: Results) -> bool:
    """Whether the session left out some of the project's folders, and a cassette went unused."""
    config = session.config
    folders = folders_run(session)
    wanted = [config.rootpath / name for name in config.getini("testpaths") or ["."]]
    if all(any(map(path.is_relative_to, folders)) for path in wanted):
        return False
    cassettes = config.rootpath / paths.CASSETTES_FOLDER
    if not cassettes.is_dir():
        return True
    used = {Path(run.cassette) for run in results.runs if run.cassette}
    return not used.issuperset(files.find_cassettes([cassettes]))
