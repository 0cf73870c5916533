"""Removing secrets from a failed test's report, even where pytest has cut them short.

pytest prints `'correct-hor...ttery-staple'`, in which no rule can recognize a secret. So the whole
values are gathered first, from the traffic and the traceback, and their pieces are removed too.
"""

import json
import os
import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any

import pytest

from replay._errors import ReplayError
from replay._interaction.messages import Interaction
from replay._redaction.scanner import MARKER
from replay._redaction.secrets import redactor_for
from replay._settings import resolve_config
from replay._user_code import is_user_file

_Redact = Callable[[str], str]

_STAND_IN = re.compile(rf"{MARKER}\w*")
_CUT = re.compile(r"\.\.\.")
_PLAIN_DATA = (str, bytes, dict, list, tuple)
_LONGEST_SOURCE = 65536
_SHORTEST_SECRET = 6
# A shorter piece may be a word, unless it stands right beside a cut.
_SHORTEST_PIECE = 10
_SHORTEST_PIECE_AT_CUT = 3


def redact_report(
    report: pytest.TestReport,
    redact: _Redact,
    traffic: Sequence[Interaction],
    errors: Iterable[BaseException],
) -> None:
    """Redact the arguments, compared values and captured output that pytest prints."""
    sources = {*_texts_of_traffic(traffic), *_texts_of_errors(errors), *os.environ.values()}
    sources.add(report.longreprtext)  # One line may have whole what another has cut.
    pieces = _SecretPieces(secret for text in sources for secret in _secrets_in(text, redact))

    def clean(text: str) -> str:
        return redact(pieces.remove_from(text))

    report.sections = [(title, clean(text)) for title, text in report.sections]
    if isinstance(report.longrepr, str):
        report.longrepr = clean(report.longrepr)
    for frames, crash, _ in getattr(report.longrepr, "chain", ()):
        if crash is not None:
            crash.message = clean(crash.message)
        for entry in frames.reprentries:
            _redact_traceback_entry(entry, clean)


def redact_for_page(report: pytest.TestReport, errors: Iterable[BaseException]) -> None:
    """Redact a failure that the HTML report will show, though its test may have had no run."""
    with suppress(ReplayError):  # With bad settings no page is written.
        redact_report(report, redactor_for(resolve_config().settings).text, (), errors)


def _redact_traceback_entry(entry: Any, redact: _Redact) -> None:
    entry.lines = [redact(line) for line in entry.lines]
    if arguments := getattr(entry, "reprfuncargs", None):
        arguments.args = [(name, redact(str(value))) for name, value in arguments.args]
    if variables := getattr(entry, "reprlocals", None):
        variables.lines = [redact(line) for line in variables.lines]


class _SecretPieces:
    """The parts of some secrets by which they can be recognized."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._anywhere: set[str] = set()
        self._starts: set[str] = set()
        self._ends: set[str] = set()
        for secret in set(secrets):
            size = min(len(secret), _SHORTEST_PIECE)
            self._anywhere.update(secret[at : at + size] for at in range(len(secret) - size + 1))
            for length in range(_SHORTEST_PIECE_AT_CUT, size):
                self._starts.add(secret[:length])
                self._ends.add(secret[-length:])
        self._sizes = set(map(len, self._anywhere))

    def remove_from(self, text: str) -> str:
        """Return `text` with a marker in place of each run of pieces."""
        parts: list[str] = []
        copied = 0
        for start, end in sorted(self._spans(text)):
            if start > copied or not parts:
                parts += [text[copied:start], MARKER]
            copied = max(copied, end)
        return "".join([*parts, text[copied:]])

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        for size in self._sizes:
            for at in range(len(text) - size + 1):
                if text[at : at + size] in self._anywhere:
                    yield at, at + size
        for cut in _CUT.finditer(text):
            before, after = cut.span()
            for length in range(_SHORTEST_PIECE_AT_CUT, _SHORTEST_PIECE):
                if length <= before and text[before - length : before] in self._starts:
                    yield before - length, before
                if text[after : after + length] in self._ends:
                    yield after, after + length


def _secrets_in(text: str, redact: _Redact) -> Iterator[str]:
    """Yield what redaction takes out of `text`, in each way that pytest may spell it."""
    text = text[:_LONGEST_SOURCE]
    if MARKER in text:  # A replayed response holds stand-ins, which are no secrets.
        text = _STAND_IN.sub("", text)
    first, *kept = _STAND_IN.split(redact(text))
    start = len(first)
    for following in kept:
        end = text.find(following, start + 1) if following else len(text)
        if end < 0:
            return
        secret = text[start:end]
        start = end + len(following)
        if len(secret) >= _SHORTEST_SECRET:
            yield secret
            with suppress(ValueError):
                unescaped = json.loads(f'"{secret}"')
                yield from (unescaped, repr(unescaped)[1:-1])


def _texts_of_traffic(traffic: Sequence[Interaction]) -> Iterator[str]:
    for interaction in traffic:
        yield interaction.request.url
        for message in (interaction.request, interaction.response):
            if message is None:
                continue
            yield from (json.dumps({name: value}) for name, value in message.headers)
            if interaction.lane == "world":
                yield message.body[:_LONGEST_SOURCE].decode(errors="replace")


def _texts_of_errors(errors: Iterable[BaseException]) -> Iterator[str]:
    frames = {frame for error in errors for frame, _ in traceback.walk_tb(error.__traceback__)}
    for frame in frames:
        for name, value in _printable_variables(frame):
            if isinstance(value, str):
                yield json.dumps({name: value[:_LONGEST_SOURCE]})
                continue
            with suppress(Exception):  # An object that is half made may have no repr.
                yield f"{name}={value!r}"


def _printable_variables(frame: FrameType) -> Iterator[tuple[str, object]]:
    """Yield a frame's arguments, and the data that an assertion in it may have compared."""
    if str(frame.f_globals.get("__name__")).startswith(("_pytest.", "pluggy.", "replay.")):
        return
    code = frame.f_code
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    variables = dict(frame.f_locals)
    if is_user_file(code.co_filename):
        used = {name: frame.f_globals[name] for name in code.co_names if name in frame.f_globals}
        variables = used | variables
    for name, value in variables.items():
        has_fields = hasattr(type(value), "__dataclass_fields__")
        if name in arguments or has_fields or isinstance(value, _PLAIN_DATA):
            yield name, value
