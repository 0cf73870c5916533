"""Record an LLM agent once, replay it offline, and assert on its trace of tool calls.

These names are the whole public surface. Each is imported when it is first used, and
`__init__.pyi` shows them to editors.
"""

from importlib import import_module as _import_module

__all__ = [
    "Cassette",
    "Mismatch",
    "Recorder",
    "ReplayError",
    "ReplayWarning",
    "Run",
    "ToolCall",
    "Trace",
    "VcrPersister",
    "frozen",
    "load",
    "tool",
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
    "VcrPersister": "_cassette.vcr_persister",
    "frozen": "_adapters.function",
    "load": "_cassette.files",
    "tool": "_adapters.function",
    "use": "_run.use",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'replay' has no attribute {name!r}")
    value = globals()[name] = getattr(_import_module(f"replay.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
