"""A cassette as a timeline for the terminal."""

from collections.abc import Iterator

from replay._interaction.jsonbody import to_text
from replay._reports.account import Account
from replay._reports.styled import Line, Style, line
from replay._reports.timeline import Kind, Moment, labelled, moments
from replay._trace.phrases import plural, shorten

_STYLES: dict[Kind, Style] = {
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


def transcript(name: str, account: Account) -> Iterator[Line]:
    yield line((name, "strong"))
    yield from (line((f"{label}: ", "faint"), shorten(text, 400)) for label, text in facts(account))
    yield line()
    labels, conversation, numbered = labelled(account.steps), None, 0
    for moment in moments(account.entries):
        step = moment.step
        if labels and step and step.conversation != conversation:
            conversation = step.conversation
            yield line((f"[{labels[conversation]}]", "notice"))
        is_reply = moment.kind not in ("system", "context", "input", "result")
        number = ""
        if step and is_reply and step.number != numbered:
            number = str(numbered := step.number)
        head, *rest = _texts(moment)
        label = f"{moment.label:<{_GUTTER - 4}}", _STYLES.get(moment.kind, "model")
        remark = "  (parallel)" if moment.is_parallel else ""
        yield line((f"{number:>3} ", "faint"), label, head, (remark, "faint"))
        yield from (line(" " * _GUTTER, text) for text in rest)
    yield from [line()] if account.entries else []
    yield line((totals(account), "faint"))


def _texts(moment: Moment) -> list[str]:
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


def facts(account: Account) -> Iterator[tuple[str, str]]:
    """Where the cassette came from."""
    origin = account.origin
    given = origin.input if isinstance(origin.input, str | None) else to_text(origin.input)
    models = dict.fromkeys(step.prompt.model for step in account.steps if step.prompt.model)
    known = {
        "source": origin.source if origin.source != "test" else None,
        "id": origin.id,
        "tags": ", ".join(f"{name}={value}" for name, value in origin.tags.items()),
        "input": given,
        "bug": origin.bug,
        "recorded": origin.recorded_at and origin.recorded_at.isoformat(" ", "minutes"),
        "revision": str(account.revision) if origin.source != "vcrpy" else None,
        "model": ", ".join(models),
        "exception": origin.exception,
        "cut short": origin.cut_short,
    }
    return ((label, text) for label, text in known.items() if text)


def totals(account: Account) -> str:
    steps, usage = account.steps, account.usage
    parts = [
        plural(len(steps), "step"),
        plural(sum(len(step.calls) for step in steps), "tool call"),
        plural(len(account.requests), "request") + " to the world",
    ]
    if hosted := sum(len(step.hosted_calls) for step in steps):
        parts.insert(2, plural(hosted, "hosted call"))
    text = f"{', '.join(parts)}; tokens: {usage.input_tokens:,} in, {usage.output_tokens:,} out"
    counts = {"spare": account.spares, "other model request": account.other_model_requests}
    hidden = " and ".join(plural(count, noun) for noun, count in counts.items() if count)
    return f"{text}; {hidden} not shown" if hidden else text
