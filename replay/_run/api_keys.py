"""Dummy API keys. SDKs refuse to start without a key, and a replay needs none."""

import os
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from replay._adapters import routing
from replay._matching.classify import DUMMY_KEY

# A group is filled only if none of it is set, since SDKs object to a mixture.
_GROUPS = (
    ("OPENAI_API_KEY",),
    ("AZURE_OPENAI_API_KEY",),
    ("ANTHROPIC_API_KEY",),
    ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    ("CEREBRAS_API_KEY",),
    ("CO_API_KEY", "COHERE_API_KEY"),
    ("DEEPSEEK_API_KEY",),
    ("FIREWORKS_API_KEY",),
    ("GROQ_API_KEY",),
    ("MISTRAL_API_KEY",),
    ("OPENROUTER_API_KEY",),
    ("TOGETHER_API_KEY",),
    ("XAI_API_KEY",),
)
API_KEY_VARIABLES = tuple(variable for group in _GROUPS for variable in group)

_lock = threading.Lock()
# How many open blocks need each dummy, and what the variable held before: nothing, or "".
_users = dict.fromkeys(API_KEY_VARIABLES, 0)
_before: dict[str, str | None] = {}


@contextmanager
def dummy_api_keys(but: Collection[str] = ()) -> Iterator[None]:
    """Fill in the key variables that are unset or empty, except those in `but`.

    Blocks may overlap. Each variable is put back when the last block that needs it ends.
    """
    routing.check_requests_outside_runs()
    with _lock:
        needed = _fill(but)
    try:
        yield
    finally:
        with _lock:
            for variable in needed:
                _users[variable] -= 1
                if not _users[variable]:
                    _restore(variable)


def _fill(but: Collection[str]) -> list[str]:
    """Give each variable that needs a dummy one more user, and return those variables."""
    needed = []
    for group in _GROUPS:
        found = {name: os.environ.get(name) for name in group if not _users[name]}
        if any(found.values()):
            continue
        for variable in group:
            if variable in but:
                continue
            if variable in found:
                _before[variable] = found[variable]
                os.environ[variable] = DUMMY_KEY
            _users[variable] += 1
            needed.append(variable)
    return needed


def _restore(variable: str) -> None:
    if os.environ.get(variable) != DUMMY_KEY:  # The test has set a key of its own.
        return
    before = _before[variable]
    if before is None:
        del os.environ[variable]
    else:
        os.environ[variable] = before
