"""Keys for a checkout that has none. SDKs refuse to start without one, and a replay needs none."""

import os
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from replay._errors import ReplayError
from replay._interaction import Request, urls
from replay._playback.background import PLACEHOLDER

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
VARIABLES = tuple(variable for group in _GROUPS for variable in group)

_lock = threading.Lock()
_users: Counter[str] = Counter()
_before: dict[str, str | None] = {}
_were_offered = False


@contextmanager
def offered(but: Collection[str] = ()) -> Iterator[None]:
    """Sets the variables that are unset or empty, and puts them back when the last user leaves."""
    global _were_offered
    with _lock:
        _were_offered = True
        found = {v: os.environ.get(v) for v in VARIABLES if v not in _users}
        mine = [
            variable
            for group in _GROUPS
            if not any(map(found.get, group))
            for variable in group
            if variable not in but
        ]
        for variable in mine:
            if variable not in _users:
                os.environ[variable], _before[variable] = PLACEHOLDER, found[variable]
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
    if os.environ.get(variable) != PLACEHOLDER:
        return
    if (before := _before[variable]) is None:
        del os.environ[variable]
    else:
        os.environ[variable] = before


def were_offered() -> bool:
    return _were_offered


def refusal(request: Request) -> ReplayError | None:
    """The error to raise instead of sending this request live, if it holds a placeholder."""
    content = request.content
    if not (
        PLACEHOLDER in request.url
        or any(PLACEHOLDER in value for _, value in request.headers)
        or (isinstance(content, bytes) and PLACEHOLDER.encode() in content)
    ):
        return None
    return ReplayError(
        f"A request to {urls.split(request.url).host} was not sent, because its key is the "
        "placeholder that a replay uses when the real one is unset. Set the provider's key (such "
        "as OPENAI_API_KEY) in the environment before the client is made."
    )
