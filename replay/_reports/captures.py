"""What `replay find` prints: captures, or their sequences of tool calls, as lines or as JSON."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from replay._captures.search import FoundCapture
from replay._redaction.secrets import Redactor
from replay._reports.terminal import Line, Pieces, Style, input_text, styled_line
from replay._text import shorten

_WIDEST_ID = 36
_WIDEST_PATH = 48


def capture_lines(found: Sequence[FoundCapture], redactor: Redactor) -> Iterator[Line]:
    """Yield a line for each capture. The file comes first, for `cut` and for `replay promote`."""
    ids = [_id(capture, redactor) for capture in found]
    paths = [_path(capture.tools) for capture in found]
    id_width = min(max(map(len, ids), default=0), _WIDEST_ID)
    path_width = min(max(map(len, paths), default=0), _WIDEST_PATH)
    for capture, id, path in zip(found, ids, paths, strict=True):
        question = input_text(redactor.value(capture.input))
        pieces: Pieces = [
            (capture.file, "faint"),
            (f"  {id:<{id_width}}  ", "strong"),
            (f"{path:<{path_width}}  ", _path_style(capture)),
            shorten(" ".join(question.split()), 60),
        ]
        if capture.exception:
            pieces.append((f"  [raised {shorten(redactor.text(capture.exception), 80)}]", "bad"))
        if capture.cut_short:
            pieces.append(("  [cut short]", "notice"))
        yield styled_line(*pieces)


def path_lines(found: Sequence[FoundCapture], redactor: Redactor) -> Iterator[Line]:
    """Yield two lines for each sequence of tool calls: how common it is, and an example."""
    width = len(f"{len(found):,}")
    for group in _by_path(found):
        example = _example(group)
        percent = _percent(len(group) / len(found))
        raised = sum(capture.exception is not None for capture in group)
        yield styled_line(
            (f"{len(group):>{width},}  {percent:>4}  ", "strong"),
            (_path(example.tools), _path_style(example)),
            (f"  [{raised:,} raised]" if raised else "", "bad"),
        )
        yield styled_line(" " * (width + 8), (f"{example.file}  {_id(example, redactor)}", "faint"))


def capture_document(found: FoundCapture, redactor: Redactor) -> dict[str, Any]:
    """Describe a capture for `replay find --json`, with the application's own text redacted."""
    document: dict[str, Any] = {
        "file": found.file,
        "id": found.id,
        "recorded_at": found.time and found.time.isoformat(),
        "tags": found.tags,
        "input": found.input,
        "tool_calls": list(found.tools),
        "exception": found.exception,
        "cut_short": found.cut_short,
    }
    for name in ("id", "tags", "input", "exception"):
        if document[name]:
            document[name] = redactor.value(document[name])
    return document


def path_documents(found: Sequence[FoundCapture], redactor: Redactor) -> list[dict[str, Any]]:
    """Describe each sequence of tool calls as JSON, with its count and an example."""
    return [
        {
            "tool_calls": list(group[0].tools),
            "count": len(group),
            "example": capture_document(_example(group), redactor),
        }
        for group in _by_path(found)
    ]


def _percent(share: float) -> str:
    """Round a share to a percentage, without rounding it to 0% or up to 100%."""
    if share < 0.01:
        return "<1%"
    if 0.99 < share < 1:
        return ">99%"
    return f"{share:.0%}"


def _by_path(found: Sequence[FoundCapture]) -> list[list[FoundCapture]]:
    """Group captures by their sequence of tool calls, the commonest first."""
    groups: dict[tuple[str, ...], list[FoundCapture]] = {}
    for capture in found:
        groups.setdefault(capture.tools, []).append(capture)
    return sorted(groups.values(), key=lambda group: (-len(group), group[0].tools))


def _example(group: Sequence[FoundCapture]) -> FoundCapture:
    """Choose the newest whole capture, which is the likeliest to match today's prompt."""
    return next((capture for capture in reversed(group) if not capture.cut_short), group[-1])


def _id(found: FoundCapture, redactor: Redactor) -> str:
    if found.id is None:
        return "-"
    return shorten(redactor.text(found.id), 200)


def _path(tools: Sequence[str]) -> str:
    runs = ((shorten(name, 80), len(list(run))) for name, run in groupby(tools))
    return " > ".join(name if n == 1 else f"{name} x{n}" for name, n in runs) or "(no tools)"


def _path_style(capture: FoundCapture) -> Style:
    return "model" if capture.tools else "notice"
