"""Record an LLM agent once, replay it offline, and assert on its trace of tool calls.

These names are the whole public surface. Each is imported when it is first used.
"""

import typing as _typing
from importlib import import_module as _import_module

if _typing.TYPE_CHECKING:
    from replay._adapters.function import frozen
    from replay._captures.recorder import Recorder
    from replay._cassette.cassette import Cassette
    from replay._cassette.files import load
    from replay._engine.run import Run
    from replay._errors import Mismatch, ReplayError, ReplayWarning
    from replay._run.use import use
    from replay._trace.steps import ToolCall
    from replay._trace.trace import Trace
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'replay' has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(f"replay.{_HOMES[name]}"), name)
        return value

    def __dir__():
        return __all__


__all__ = [
    "Cassette",
    "Mismatch",
    "Recorder",
    "ReplayError",
    "ReplayWarning",
    "Run",
    "ToolCall",
    "Trace",
    "frozen",
    "load",
    "use",
]

_HOMES = {
    "Cassette": "_cassette.cassette",
    "Mismatch": "_errors",
    "Recorder": "_captures.recorder",
    "ReplayError": "_errors",
    "ReplayWarning": "_errors",
    "Run": "_engine.run",
    "ToolCall": "_trace.steps",
    "Trace": "_trace.trace",
    "frozen": "_adapters.function",
    "load": "_cassette.files",
    "use": "_run.use",
}
