"""The stored interactions of one case."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property

from replay._cassette.provenance import Origin
from replay._interaction import Interaction
from replay._redaction import Redactor
from replay._trace.trace import Trace

_TOLD = ("bug", "id", "input", "exception", "cut_short")


@dataclass(frozen=True)
class Cassette:
    """What `replay.load` returns."""

    interactions: list[Interaction] = field(default_factory=list, repr=False)
    revision: int = 1
    origin: Origin = field(default_factory=Origin)
    # Stored so that the file's summary, `show` and `diff` read the trace as the test does.
    output_tools: tuple[str, ...] = ()

    __module__ = "replay"

    @cached_property
    def trace(self) -> Trace:
        """What the agent did when it was recorded."""
        used = [interaction for interaction in self.interactions if not interaction.spare]
        return Trace(used, output_tools=self.output_tools, hide=Redactor().text)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write in the encoding that the suffix names, with credentials removed."""
        from replay._cassette import files

        files.check_suffix(path)
        files.write(redacted(self, Redactor()), path)


def redacted(cassette: Cassette, redactor: Redactor) -> Cassette:
    origin = cassette.origin
    told = {name: getattr(origin, name) for name in _TOLD} | {"tags": dict(origin.tags)}
    redactor.value(told)  # A secret named here may stand unnamed in the traffic, and the reverse.
    interactions = redactor.interactions(cassette.interactions)
    return replace(
        cassette, interactions=interactions, origin=replace(origin, **redactor.value(told))
    )
