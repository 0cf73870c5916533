"""What `replay show` prints, and the styled lines that all reports for a terminal are made of.

Each piece of a line has a style that says what it is. The command line chooses the colours.
"""

import sys
from collections.abc import Iterable, Iterator
from typing import Literal

from replay._cassette.view import CassetteView
from replay._interaction.json_body import to_text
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
Pieces = list[str | tuple[str, Style]]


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
        "tags": ", ".join(
            f"{name}={value}" if value else name for name, value in origin.tags.items()
        ),
        "input": input_text(origin.input),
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


def _texts(event: TimelineEvent) -> list[Pieces]:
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


def _cut(text: str, width: int) -> Pieces:
    """Cut text to `width`. The mark has a count, since the text may have dots of its own."""
    if len(text) <= width:
        return [text]
    return [text[:width], (f"... [{plural(len(text) - width, 'more character')}]", "faint")]


def _left_out(count: int, noun: str) -> list[Pieces]:
    if not count:
        return []
    return [[(f"... [{plural(count, noun)}]", "faint")]]


def input_text(value: object) -> str:
    """Return a capture's input as text, or "" if it has none."""
    if isinstance(value, str | None):
        return value or ""
    return to_text(value)
