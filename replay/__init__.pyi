# What editors and type checkers read in place of __init__.py, which imports lazily.
# Jedi takes a name in a stub for public only if it is imported `as` itself.

from replay._adapters.function import frozen as frozen
from replay._adapters.function import tool as tool
from replay._captures.recorder import Recorder as Recorder
from replay._cassette.cassette import Cassette as Cassette
from replay._cassette.files import load as load
from replay._cassette.vcr_persister import VcrPersister as VcrPersister
from replay._engine.run import Run as Run
from replay._errors import Mismatch as Mismatch
from replay._errors import ReplayError as ReplayError
from replay._errors import ReplayWarning as ReplayWarning
from replay._run.use import use as use
from replay._trace.steps import ToolCall as ToolCall
from replay._trace.trace import Trace as Trace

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
