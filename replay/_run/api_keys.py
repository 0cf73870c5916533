"""Dummy API keys. SDKs refuse to start without a key, and a replay needs none."""

import os
import threading
from collections import Counter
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
_users: Counter[str] = Counter()
_before: dict[str, str | None] = {}


@contextmanager
def dummy_api_keys(but: Collection[str] = ()) -> Iterator[None]:
    """Sets the variables that are unset or empty, and puts them back when the last user leaves."""
    routing.check_requests_outside_runs()
    with _lock:
        found = {v: os.environ.get(v) for v in API_KEY_VARIABLES if v not in _users}
        mine = [
            variable
            for group in _GROUPS
            if not any(map(found.get, group))
            for variable in group
            if variable not in but
        ]
        for variable in mine:
            if variable not in _users:
                os.environ[variable], _before[variable] = DUMMY_KEY, found[variable]
        _users.update(mine)
    try:
        yield
    finally:
        with _lock:
            for variable in mine:
                if left := _users.pop(variable) - 1:
                    _users[variable] = left
                else:
                    _take_back(variable)


def _take_back(variable: str) -> None:
    if os.environ.get(variable) != DUMMY_KEY:
        return
    if (before := _before[variable]) is None:
        del os.environ[variable]
    else:
        os.environ[variable] = before
