"""What happened in a run, moment by moment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from replay._interaction.jsonbody import to_text
from replay._interaction.urls import FUNCTION
from replay._playback.reads import CALL
from replay._trace.diff.context import context_of, recalled
from replay._trace.phrases import Phrases, plural
from replay._trace.reading import Entry, FailedStep, Step, ToolCall, WorldRequest

Kind = Literal[
    "system",
    "context",
    "input",
    "says",
    "call",
    "hosted_call",
    "request",
    "result",
    "output",
    "answer",
    "error",
]

LABELS: dict[Kind, str] = {
    "system": "system",
    "context": "context",
    "input": "user",
    "says": "says",
    "call": "call",
    "hosted_call": "hosted",
    "request": "http",
    "result": "result",
    "output": "output",
    "answer": "answer",
    "error": "error",
}


@dataclass(frozen=True, slots=True, eq=False)
class Moment:
    kind: Kind
    text: str = ""
    # Nothing on the wire ties a request to the world, or one that failed, to a step.
    step: Step | None = None
    call: ToolCall | None = None
    request: WorldRequest | None = None
    # For context: the history that the first request already had.
    earlier: tuple[str, ...] = ()

    @property
    def is_parallel(self) -> bool:
        return self.kind == "call" and self.step is not None and len(self.step.calls) > 1

    @property
    def label(self) -> str:
        is_frozen = self.request is not None and self.request.method == CALL
        return "frozen" if is_frozen else LABELS[self.kind]


def moments(entries: Sequence[Entry]) -> Iterator[Moment]:
    # A result belongs after the requests that its tool made, so it waits for the next step.
    waiting: dict[int, Step] = {}
    conversations: set[int] = set()
    unanswered = 0
    for entry in entries:
        if isinstance(entry, WorldRequest):
            yield Moment("request", _requested(entry), request=entry)
        elif isinstance(entry, FailedStep):
            yield from _results(waiting.popitem()[1] if len(waiting) == 1 else None)
            yield Moment("error", entry.cause)
        else:
            yield from _results(waiting.pop(id(entry.place.parent), None))
            # No later step brings the results of that one, so nothing is gained by waiting.
            yield from _results(waiting.pop(unanswered, None))
            unanswered = 0 if entry.place.results else id(entry.place)
            if entry.system and entry.conversation not in conversations:
                yield Moment("system", entry.system, entry)
            conversations.add(entry.conversation)
            yield from _asked(entry)
            yield from _replied(entry)
            if entry.calls:
                waiting[id(entry.place)] = entry
    for step in waiting.values():
        yield from _results(step)


def _asked(step: Step) -> Iterator[Moment]:
    if earlier := tuple(map(recalled, context_of(step))):
        yield Moment("context", plural(len(earlier), "earlier message"), step, earlier=earlier)
    for message in step.messages[len(earlier) :]:
        if message.role == "user" and message.text:
            yield Moment("input", message.text, step)


def _requested(request: WorldRequest) -> str:
    if request.method != CALL:
        return Phrases().request(request)
    name = request.url.removeprefix(FUNCTION)
    called = Phrases().call(name, request.interaction.request.fields)
    return called if request.status == 200 else f"{called} raised"


def _replied(step: Step) -> Iterator[Moment]:
    for call in step.hosted_calls:
        yield Moment("hosted_call", Phrases().call(call.name, call.args), step, call)
        if call.result is not None:
            yield Moment("result", call.result, step, call)
    if step.reply.text:
        yield Moment("says" if step.calls or step.outputs else "answer", step.reply.text, step)
    for call in step.calls:
        yield Moment("call", Phrases().call(call.name, call.args), step, call)
    for output in step.outputs:
        yield Moment("output", to_text(output), step)
    if step.reply.error:
        yield Moment("error", step.reply.error, step)
    elif not step.reply.finished:
        yield Moment("error", "the stream ended before the reply did", step)
    elif not (step.reply.text or step.calls or step.outputs or step.hosted_calls):
        yield Moment("answer", "", step)


def _results(step: Step | None) -> Iterator[Moment]:
    for call in step.calls if step else ():
        yield Moment("result", call.result or "", step, call)


def labelled(steps: Sequence[Step]) -> dict[int, str]:
    """A label for each conversation, if there are several."""
    labels: dict[int, str] = {}
    for step in steps:
        if step.conversation not in labels:
            labels[step.conversation] = Phrases().conversation(step)
    return labels if len(labels) > 1 else {}
