"""An experiment's report as data. `_reports/experiment.py` renders it for each medium.

Every string is plain text, which the renderers keep from being read as markup.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

Tone = Literal["good", "bad", "notice"]


@dataclass(frozen=True, slots=True)
class Text:
    """A paragraph."""

    kind: ClassVar[str] = "text"
    text: str


@dataclass(frozen=True, slots=True)
class Code:
    """Lines to show as they are: a command, a test to paste or a diff."""

    kind: ClassVar[str] = "code"
    lines: Sequence[str]
    language: Literal["", "diff", "python", "sh"] = ""


@dataclass(frozen=True, slots=True)
class Table:
    """Rows of short cells, each row as long as `header`."""

    kind: ClassVar[str] = "table"
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


Block = Text | Code | Table


@dataclass(frozen=True, slots=True)
class Section:
    """One case, or one group of findings."""

    heading: str
    blocks: Sequence[Block] = ()
    tone: Tone = "notice"


@dataclass(frozen=True, slots=True)
class Report:
    """What an experiment found in a session."""

    headline: str
    sections: Sequence[Section] = ()
    stop: str | None = None
    """The runner's sentence on why the session ended early."""
