"""What `replay show` and `replay find` print.

Each piece of a line has a style that says what it is. The command line chooses the colours.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, Literal

from replay._captures.search import FoundCapture
from replay._cassette.view import CassetteView
from replay._interaction.json_body import to_text
from replay._redaction.secrets import Redactor
from replay._reports.event_details import (
    changes_system,
    full_text,
    reasoning_of,
    time_taken,
    total_time,
)
from replay._text import plural, printable, shorten
from replay._trace.steps import Step
from replay._trace.timeline import EventKind, TimelineEvent, TraceFormatter, conversation_labels
from replay._trace.trace import entries_of, events_of

Style = Literal["", "strong", "faint", "good", "bad", "notice", "model", "world"]
Line = tuple[tuple[str, Style], ...]
_Pieces = list[str | tuple[str, Style]]


_WIDEST_ID = 36
_WIDEST_PATH = 48
_STYLES: dict[EventKind, Style] = {
    "system": "faint",
    "context": "faint",
    "input": "strong",
    "request": "world",
    "result": "world",
    "answer": "good",
    "output": "good",
    "error": "bad",
}
_GUTTER = 12
_MOST_EARLIER = 4
_MOST_LINES = 12


def styled_line(*pieces: str | tuple[str, Style]) -> Line:
    """Build a line, with control characters spelled out so that it cannot steer a terminal."""
    styled: list[tuple[str, Style]] = []
    for piece in pieces:
        if isinstance(piece, str):
            styled.append((printable(piece), ""))
        else:
            styled.append((printable(piece[0]), piece[1]))
    return tuple(styled)


def plain_lines(lines: Iterable[Line]) -> list[str]:
    """Return the text of each line without its styles."""
    return ["".join(text for text, _ in line).rstrip() for line in lines]


def transcript(name: str, view: CassetteView) -> Iterator[Line]:
    """Yield the lines of `replay show`: the cassette's origin, its timeline and its totals."""
    yield styled_line((name, "strong"))
    for label, text in origin_fields(view):
        yield styled_line((f"{label}: ", "faint"), *_cut(text, 400))
    yield styled_line()
    labels = conversation_labels(view.trace.steps)
    conversation = None
    for event in events_of(view.trace):
        if labels and event.step and event.step.conversation != conversation:
            conversation = event.step.conversation
            yield styled_line((f"[{labels[conversation]}]", "notice"))
        yield from _event_lines(event)
    if entries_of(view.trace):
        yield styled_line()
    yield styled_line((totals(view), "faint"))


def origin_fields(view: CassetteView) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each thing that is known of the cassette's origin."""
    origin = view.origin
    models = dict.fromkeys(step.prompt.model for step in view.trace.steps if step.prompt.model)
    known = {
        "source": origin.source if origin.source != "test" else None,
        "imported": origin.imported,
        "id": origin.id,
        "tags": ", ".join(f"{name}={value}" for name, value in origin.tags.items()),
        "input": _input_text(origin.input),
        "bug": origin.bug,
        "recorded": origin.recorded_at and origin.recorded_at.isoformat(" ", "minutes"),
        "revision": None if origin.source in ("vcrpy", "har") else str(view.revision),
        "model": ", ".join(models),
        "took": total_time(view.interactions),
        "exception": origin.exception,
        "cut short": origin.cut_short,
    }
    return ((label, text) for label, text in known.items() if text)


def totals(view: CassetteView) -> str:
    """Count the cassette's steps, calls, requests and tokens, and what is not shown."""
    trace = view.trace
    usage = trace.usage
    parts = [
        plural(len(trace.steps), "step"),
        plural(len(trace.tool_calls), "tool call"),
        plural(len(trace.requests), "request") + " to the world",
    ]
    if trace.hosted_calls:
        parts.insert(2, plural(len(trace.hosted_calls), "hosted call"))
    text = f"{', '.join(parts)}; tokens: {usage.input_tokens:,} in, {usage.output_tokens:,} out"
    counts = {
        "spare": view.spares,
        "other model request": view.other_model_requests,
        "aside request": view.asides,
        "background request": view.background,
    }
    left_out = " and ".join(plural(count, noun) for noun, count in counts.items() if count)
    if left_out:
        text += f"; {left_out} not shown"
    return text


def capture_lines(found: Sequence[FoundCapture], redactor: Redactor) -> Iterator[Line]:
    """Yield a line for each capture. The file comes first, for `cut` and for `replay promote`."""
    ids = [_id(capture, redactor) for capture in found]
    paths = [_path(capture.tools) for capture in found]
    id_width = min(max(map(len, ids), default=0), _WIDEST_ID)
    path_width = min(max(map(len, paths), default=0), _WIDEST_PATH)
    for capture, id, path in zip(found, ids, paths, strict=True):
        question = _input_text(redactor.value(capture.input))
        pieces: _Pieces = [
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


def _event_lines(event: TimelineEvent) -> Iterator[Line]:
    number = ""
    if event.step and event.opens_step:
        number = str(event.step.number)
        for what in _unshown_parts(event.step, reasoning_of(event)):
            yield styled_line(" " * _GUTTER, (f"[{what} not shown]", "faint"))
    head, *rest = _texts(event)
    label = f"{event.label:<{_GUTTER - 4}}", _STYLES.get(event.kind, "model")
    remarks = ", ".join(filter(None, (event.remark, time_taken(event))))
    if remarks:
        head.append((f"  ({remarks})", "faint"))
    yield styled_line((f"{number:>3} ", "faint"), label, *head)
    for pieces in rest:
        yield styled_line(" " * _GUTTER, *pieces)


def _unshown_parts(step: Step, reasoning: str) -> Iterator[str]:
    """Name the parts of a step that have no line of their own."""
    if changes_system(step):
        yield "changed system prompt"
    if reasoning:
        yield f"{plural(len(reasoning), 'character')} of reasoning"
    if step.reply.alternatives:
        yield plural(len(step.reply.alternatives), "other choice")


def _texts(event: TimelineEvent) -> list[_Pieces]:
    """Return the lines of an event's text, with a mark wherever some is left out."""
    if event.kind == "context":
        earlier = event.earlier
        kept = [_cut(text, 100) for text in earlier[-_MOST_EARLIER:]]
        return [[event.text], *_left_out(len(earlier) - len(kept), "older message"), *kept]
    if event.kind == "system":
        return [_cut(" ".join(event.text.split()), 100)]
    if event.kind == "result" and event.call:
        text = "(no result)" if event.call.result is None else event.text
        return [[f"{shorten(event.call.name)}: ", *_cut(text, 240)]]
    if event.call:
        whole = TraceFormatter().call(event.call.name, event.call.args, sys.maxsize)
        return [_cut(whole, 240)]
    texts = (full_text(event).replace("\r\n", "\n").strip("\n") or "(no text)").split("\n")
    if event.kind not in ("input", "error"):
        return [[text] for text in texts]
    kept = [_cut(text, 1000) for text in texts[:_MOST_LINES]]
    return [*kept, *_left_out(len(texts) - len(kept), "more line")]


def _cut(text: str, width: int) -> _Pieces:
    """Cut text to `width`. The mark has a count, since the text may have dots of its own."""
    if len(text) <= width:
        return [text]
    return [text[:width], (f"... [{plural(len(text) - width, 'more character')}]", "faint")]


def _left_out(count: int, noun: str) -> list[_Pieces]:
    if not count:
        return []
    return [[(f"... [{plural(count, noun)}]", "faint")]]


def _input_text(value: object) -> str:
    if isinstance(value, str | None):
        return value or ""
    return to_text(value)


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
