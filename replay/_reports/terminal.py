"""Lines of output that say what each piece is, and leave its colour to the terminal."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, Literal

from replay._captures.search import FoundCapture
from replay._cassette.cassette import CassetteView
from replay._interaction.json_body import to_text
from replay._redaction.secrets import Redactor
from replay._text import plural, printable, shorten
from replay._trace.timeline import EventKind, TimelineEvent, conversation_labels
from replay._trace.trace import entries_of, events_of

Style = Literal["", "strong", "faint", "good", "bad", "notice", "model", "world"]
Line = tuple[tuple[str, Style], ...]


def styled_line(*pieces: str | tuple[str, Style]) -> Line:
    """Control characters are spelled out here, so no line can steer a terminal."""
    return tuple(
        (printable(piece), "") if isinstance(piece, str) else (printable(piece[0]), piece[1])
        for piece in pieces
    )


def plain_lines(lines: Iterable[Line]) -> list[str]:
    return ["".join(text for text, _ in each).rstrip() for each in lines]


# What `replay find` prints: a line for each capture, or for each sequence of tool calls.


_WIDEST_ID = 36
_WIDEST_PATH = 48


def capture_lines(found: Sequence[FoundCapture], redactor: Redactor) -> Iterator[Line]:
    """The file comes first, for `cut` and for `replay promote`."""
    ids = [_id(each, redactor) for each in found]
    paths = [_path(each.tools) for each in found]
    id_width = min(max(map(len, ids), default=0), _WIDEST_ID)
    path_width = min(max(map(len, paths), default=0), _WIDEST_PATH)
    for each, id, path in zip(found, ids, paths, strict=True):
        given = redactor.value(each.input)
        asked = "" if given is None else given if isinstance(given, str) else to_text(given)
        raised = shorten(redactor.text(each.exception), 80) if each.exception else ""
        yield styled_line(
            (each.file, "faint"),
            (f"  {id:<{id_width}}  ", "strong"),
            (f"{path:<{path_width}}  ", "model" if each.tools else "notice"),
            shorten(" ".join(asked.split()), 60),
            (f"  [raised {raised}]" if raised else "", "bad"),
            ("  [cut short]" if each.cut_short else "", "notice"),
        )


def path_lines(found: Sequence[FoundCapture], redactor: Redactor) -> Iterator[Line]:
    width = len(f"{len(found):,}")
    for group in _by_path(found):
        example, share = _example(group), len(group) / len(found)
        percent = "<1%" if share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"
        raised = sum(each.exception is not None for each in group)
        yield styled_line(
            (f"{len(group):>{width},}  {percent:>4}  ", "strong"),
            (_path(example.tools), "model" if example.tools else "notice"),
            (f"  [{raised:,} raised]" if raised else "", "bad"),
        )
        yield styled_line(" " * (width + 8), (f"{example.file}  {_id(example, redactor)}", "faint"))


def capture_document(found: FoundCapture, redactor: Redactor) -> dict[str, Any]:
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


def path_documents(found: Sequence[FoundCapture], redactor: Redactor) -> list[dict[str, Any]]:
    return [
        {
            "tool_calls": list(group[0].tools),
            "count": len(group),
            "example": capture_document(_example(group), redactor),
        }
        for group in _by_path(found)
    ]


def _by_path(found: Sequence[FoundCapture]) -> list[list[FoundCapture]]:
    """The commonest first."""
    groups: dict[tuple[str, ...], list[FoundCapture]] = {}
    for each in found:
        groups.setdefault(each.tools, []).append(each)
    return sorted(groups.values(), key=lambda group: (-len(group), group[0].tools))


def _example(group: Sequence[FoundCapture]) -> FoundCapture:
    """The newest that is whole, which is the likeliest to match today's prompt."""
    return next((each for each in reversed(group) if not each.cut_short), group[-1])


def _id(found: FoundCapture, redactor: Redactor) -> str:
    return "-" if found.id is None else shorten(redactor.text(found.id), 200)


def _path(tools: Sequence[str]) -> str:
    runs = ((shorten(name, 80), len(list(run))) for name, run in groupby(tools))
    return " > ".join(name if n == 1 else f"{name} x{n}" for name, n in runs) or "(no tools)"


# A cassette as a timeline for the terminal.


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
_MOST_INPUT_LINES = 12


def transcript(name: str, view: CassetteView) -> Iterator[Line]:
    yield styled_line((name, "strong"))
    yield from (
        styled_line((f"{label}: ", "faint"), shorten(text, 400)) for label, text in facts(view)
    )
    yield styled_line()
    labels, conversation, numbered = conversation_labels(view.trace.steps), None, 0
    for moment in events_of(view.trace):
        step = moment.step
        if labels and step and step.conversation != conversation:
            conversation = step.conversation
            yield styled_line((f"[{labels[conversation]}]", "notice"))
        is_reply = moment.kind not in ("system", "context", "input", "result")
        number = ""
        if step and is_reply and step.number != numbered:
            number = str(numbered := step.number)
        head, *rest = _texts(moment)
        label = f"{moment.label:<{_GUTTER - 4}}", _STYLES.get(moment.kind, "model")
        remark = "  (parallel)" if moment.is_parallel else ""
        yield styled_line((f"{number:>3} ", "faint"), label, head, (remark, "faint"))
        yield from (styled_line(" " * _GUTTER, text) for text in rest)
    yield from [styled_line()] if entries_of(view.trace) else []
    yield styled_line((totals(view), "faint"))


def _texts(moment: TimelineEvent) -> list[str]:
    if moment.kind == "context":
        return [moment.text, *(shorten(text, 100) for text in moment.earlier[-_MOST_EARLIER:])]
    if moment.kind == "system":
        return [shorten(" ".join(moment.text.split()), 100)]
    if moment.kind == "result" and moment.call:
        text = "(no result)" if moment.call.result is None else shorten(moment.text, 240)
        return [f"{shorten(moment.call.name)}: {text}"]
    texts = (moment.text.replace("\r\n", "\n").strip("\n") or "(no text)").split("\n")
    if moment.kind != "input":
        return texts
    more = len(texts) - _MOST_INPUT_LINES
    kept = [shorten(text, 1000) for text in texts[:_MOST_INPUT_LINES]]
    return [*kept, f"... {plural(more, 'more line')}"] if more > 0 else kept


def facts(view: CassetteView) -> Iterator[tuple[str, str]]:
    """Where the cassette came from."""
    origin = view.origin
    given = origin.input if isinstance(origin.input, str | None) else to_text(origin.input)
    models = dict.fromkeys(step.prompt.model for step in view.trace.steps if step.prompt.model)
    known = {
        "source": origin.source if origin.source != "test" else None,
        "id": origin.id,
        "tags": ", ".join(f"{name}={value}" for name, value in origin.tags.items()),
        "input": given,
        "bug": origin.bug,
        "recorded": origin.recorded_at and origin.recorded_at.isoformat(" ", "minutes"),
        "revision": str(view.revision) if origin.source != "vcrpy" else None,
        "model": ", ".join(models),
        "exception": origin.exception,
        "cut short": origin.cut_short,
    }
    return ((label, text) for label, text in known.items() if text)


def totals(view: CassetteView) -> str:
    steps, usage = view.trace.steps, view.trace.usage
    parts = [
        plural(len(steps), "step"),
        plural(sum(len(step.calls) for step in steps), "tool call"),
        plural(len(view.trace.requests), "request") + " to the world",
    ]
    if hosted := sum(len(step.hosted_calls) for step in steps):
        parts.insert(2, plural(hosted, "hosted call"))
    text = f"{', '.join(parts)}; tokens: {usage.input_tokens:,} in, {usage.output_tokens:,} out"
    counts = {"spare": view.spares, "other model request": view.other_model_requests}
    hidden = " and ".join(plural(count, noun) for noun, count in counts.items() if count)
    return f"{text}; {hidden} not shown" if hidden else text
