"""Rewrites a test's report so that it starts with the cause, and holds no secret."""

import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from replay._errors import Mismatch, ReplayError
from replay._run import places
from replay._trace.phrases import shorten

Hide = Callable[[str], str]

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parent.parent),
)
_MOST_FRAMES = 4


def fail(report: pytest.TestReport, message: str) -> None:
    report.outcome, report.longrepr = "failed", message
    if hasattr(report, "wasxfail"):
        del report.wasxfail


def explain(problem: BaseException, consequence: BaseException | None) -> str:
    """The problem, the user's own frames on the way to it, and what it led to."""
    is_ours = isinstance(problem, Mismatch | ReplayError)
    message = str(problem) if is_ours else f"{type(problem).__name__}: {problem}"
    lines = [message]
    raised = consequence if consequence is not None else problem
    if frames := _own_frames(problem) or _own_frames(raised):
        lines += ["", *frames]
    if consequence is not None and consequence is not problem and str(consequence) != str(problem):
        first = str(consequence).strip().partition("\n")[0]
        lines += [
            "",
            f"After that, the test raised {type(consequence).__name__}: {shorten(first, 2000)}",
        ]
    return "\n".join(lines)


def _own_frames(error: BaseException) -> list[str]:
    frames = [
        f"{places.shown(Path(frame.filename))}:{frame.lineno}: in {frame.name}"
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((*_LIBRARIES, "<"))
        and "site-packages" not in frame.filename
    ]
    return frames[-_MOST_FRAMES:]


def redact(report: pytest.TestReport, hide: Hide) -> None:
    """pytest prints arguments, compared values and captured logs, any of which may hold a key."""
    report.sections = [(title, hide(text)) for title, text in report.sections]
    if isinstance(report.longrepr, str):
        report.longrepr = hide(report.longrepr)
    for frames, crash, _ in getattr(report.longrepr, "chain", ()):
        if crash is not None:
            crash.message = hide(crash.message)
        for entry in frames.reprentries:
            _redact_entry(entry, hide)


def _redact_entry(entry: Any, hide: Hide) -> None:
    entry.lines = [hide(line) for line in entry.lines]
    if arguments := getattr(entry, "reprfuncargs", None):
        arguments.args = [(name, hide(str(value))) for name, value in arguments.args]
    if variables := getattr(entry, "reprlocals", None):
        variables.lines = [hide(line) for line in variables.lines]
