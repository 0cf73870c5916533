# What editors and type checkers read in place of __init__.py, which imports lazily.

from replay._adapters.function import frozen, tool
from replay._captures.recorder import Recorder
from replay._cassette.cassette import Cassette
from replay._cassette.files import load
from replay._engine.run import Run
from replay._errors import Mismatch, ReplayError, ReplayWarning
from replay._run.use import use
from replay._trace.steps import ToolCall
from replay._trace.trace import Trace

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
    "tool",
    "use",
]
