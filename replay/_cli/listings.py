"""What `replay find` prints: a line for each capture, or for each sequence of tool calls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any

from replay._interaction.jsonbody import to_text
from replay._redaction import Redactor
from replay._reports.styled import Line, line
from replay._trace.phrases import shorten

_WIDEST_ID = 36
_WIDEST_PATH = 48


@dataclass(frozen=True, slots=True)
class Found:
    """Not yet redacted by this project's settings, which is done only to what is shown."""

    file: str
    id: str | None
    time: datetime | None
    tags: dict[str, str]
    input: Any
    tools: tuple[str, ...]
    exception: str | None
    cut_short: str | None


def lines(found: Sequence[Found], redactor: Redactor) -> Iterator[Line]:
    """The file comes first, for `cut` and for `replay promote`."""
    ids = [_id(each, redactor) for each in found]
    paths = [_path(each.tools) for each in found]
    id_width = min(max(map(len, ids), default=0), _WIDEST_ID)
    path_width = min(max(map(len, paths), default=0), _WIDEST_PATH)
    for each, id, path in zip(found, ids, paths, strict=True):
        given = redactor.value(each.input)
        asked = "" if given is None else given if isinstance(given, str) else to_text(given)
        raised = shorten(redactor.text(each.exception), 80) if each.exception else ""
        yield line(
            (each.file, "faint"),
            (f"  {id:<{id_width}}  ", "strong"),
            (f"{path:<{path_width}}  ", "model" if each.tools else "notice"),
            shorten(" ".join(asked.split()), 60),
            (f"  [raised {raised}]" if raised else "", "bad"),
            ("  [cut short]" if each.cut_short else "", "notice"),
        )


def path_lines(found: Sequence[Found], redactor: Redactor) -> Iterator[Line]:
    width = len(f"{len(found):,}")
    for group in _by_path(found):
        example, share = _example(group), len(group) / len(found)
        percent = "<1%" if share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"
        raised = sum(each.exception is not None for each in group)
        yield line(
            (f"{len(group):>{width},}  {percent:>4}  ", "strong"),
            (_path(example.tools), "model" if example.tools else "notice"),
            (f"  [{raised:,} raised]" if raised else "", "bad"),
        )
        yield line(" " * (width + 8), (f"{example.file}  {_id(example, redactor)}", "faint"))


def document(found: Found, redactor: Redactor) -> dict[str, Any]:
    told = {
        "id": found.id,
        "recorded_at": found.time and found.time.isoformat(),
        "tags": found.tags,
        "input": found.input,
        "tool_calls": list(found.tools),
        "exception": found.exception,
        "cut_short": found.cut_short,
    }
    said = ("id", "tags", "input", "exception")
    hidden = {name: redactor.value(told[name]) for name in said if told[name]}
    return {"file": found.file, **told, **hidden}


def path_documents(found: Sequence[Found], redactor: Redactor) -> list[dict[str, Any]]:
    return [
        {
            "tool_calls": list(group[0].tools),
            "count": len(group),
            "example": document(_example(group), redactor),
        }
        for group in _by_path(found)
    ]


def _by_path(found: Sequence[Found]) -> list[list[Found]]:
    """The commonest first."""
    groups: dict[tuple[str, ...], list[Found]] = {}
    for each in found:
        groups.setdefault(each.tools, []).append(each)
    return sorted(groups.values(), key=lambda group: (-len(group), group[0].tools))


def _example(group: Sequence[Found]) -> Found:
    """The newest that is whole, which is the likeliest to match today's prompt."""
    return next((each for each in reversed(group) if not each.cut_short), group[-1])


def _id(found: Found, redactor: Redactor) -> str:
    return "-" if found.id is None else shorten(redactor.text(found.id), 200)


def _path(tools: Sequence[str]) -> str:
    runs = ((shorten(name, 80), len(list(run))) for name, run in groupby(tools))
    return " > ".join(name if n == 1 else f"{name} x{n}" for name, n in runs) or "(no tools)"
