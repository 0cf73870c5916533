"""A trace in plain words, for assertion messages and for a cassette's summary."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Literal

from replay._interaction import urls
from replay._interaction.json_body import to_text
from replay._interaction.messages import CALL
from replay._interaction.urls import FUNCTION
from replay._providers.base import Message
from replay._text import plural, shorten
from replay._trace.steps import Entry, FailedStep, Step, ToolCall, WorldRequest

Redact = Callable[[str], str]


class TraceFormatter:
    """Secrets are hidden before text is shortened, since half a secret is not recognised."""

    def __init__(self, hide: Redact = str) -> None:
        self._hide = hide

    def text(self, text: str, width: int = 120) -> str:
        return shorten(self._hide(text), width)

    def call(self, name: str, args: Any = None, width: int = 160) -> str:
        if args is None:
            return self.text(name)
        if isinstance(args, Mapping):
            inside = ", ".join(self._argument(str(key), value) for key, value in args.items())
        elif isinstance(args, str):
            inside = f"not JSON: {self._hide(args)}"
        else:
            inside = self._hide(to_text(args))
        return f"{self.text(name)}({shorten(inside, width)})"

    def _argument(self, name: str, value: Any) -> str:
        if not isinstance(value, str | int | float | list | dict | None):
            return self._hide(f"{name}={value!r}")  # A matcher, such as pytest.approx.
        key, _, hidden = self._hide(to_text({name: value}))[1:-1].partition(": ")
        return f"{key[1:-1]}={hidden}"

    def request(self, request: WorldRequest) -> str:
        error = request.interaction.error
        outcome = request.status or (error.kind if error else "no response")
        url = urls.without_loopback_port(request.url)
        return f"{self.text(request.method)} {self.text(url, 160)} -> {outcome}"

    def outline(self, entries: Sequence[Entry], *, results: bool = True) -> list[str]:
        """A line for each thing that happened, labelled if there are several conversations."""
        steps = [entry for entry in entries if isinstance(entry, Step)]
        several = len({step.conversation for step in steps}) > 1
        lines, current = [], None
        for entry in entries:
            if isinstance(entry, WorldRequest):
                lines.append(f"  {self.request(entry)}")
            elif isinstance(entry, FailedStep):
                lines.append(f"model error: {self.text(entry.cause)}")
            else:
                if several and entry.conversation != current:
                    current = entry.conversation
                    lines.append(f"[{self.conversation(entry)}]")
                lines += self._step(entry, results)
        return lines

    def conversation(self, step: Step) -> str:
        label = f"conversation {step.conversation}"
        return f"{label}: {self.text(step.system, 50)}" if step.system else label

    def _step(self, step: Step, results: bool) -> Iterator[str]:
        if question := last_input(step):
            yield f"user: {self.text(question)}"
        if step.reply.text:
            yield f"{'says' if step.calls else 'answer'}: {self.text(step.reply.text)}"
        for call in step.hosted_calls:
            yield f"hosted call: {self.call(call.name, call.args)}"
        for call in step.calls:
            line = f"{'parallel call' if len(step.calls) > 1 else 'call'}: "
            line += self.call(call.name, call.args)
            if results:
                line += " -> " + ("no result" if call.result is None else self.text(call.result))
            yield line
        for output in step.outputs:
            yield f"output: {self.text(to_text(output))}"
        if step.reply.error:
            yield f"model error: {self.text(step.reply.error)}"


def last_input(step: Step) -> str | None:
    """What the user said to bring this step about, unless a tool's result did."""
    for message in reversed(step.messages):
        if not message.is_input:
            return None
        if message.text:
            return message.text
    return None


def side_by_side(expected: Sequence[str], actual: Sequence[str], rows: Sequence[str]) -> list[str]:
    """Two columns under their headings, with a remark after each row."""
    table = [("expected", "actual", ""), *zip_longest(expected, actual, rows, fillvalue="")]
    left, right = (max(len(row[column]) for row in table) for column in (0, 1))
    return [f"{a:<{left}}   {b:<{right}}   {remark}".rstrip() for a, b, remark in table]


# The history that a conversation's first request already had.


def context_of(step: Step) -> tuple[Message, ...]:
    """All that comes before the user's last words. Nothing, for a step that continues another."""
    messages = step.messages if step.place.parent is None else ()
    end = len(messages)
    while end and messages[end - 1].is_input:
        end -= 1
    return messages[:end]


def recalled(message: Message) -> str:
    calls = (TraceFormatter().call(call.name, call.args) for call in message.calls)
    parts = (message.text, *calls, *(result.text for result in message.results))
    return f"{'result' if message.results else message.role}: {' '.join(filter(None, parts))}"


# What happened in a run, moment by moment.


EventKind = Literal[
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

LABELS: dict[EventKind, str] = {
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
class TimelineEvent:
    kind: EventKind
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


def timeline_events(entries: Sequence[Entry]) -> Iterator[TimelineEvent]:
    # A result belongs after the requests that its tool made, so it waits for the next step.
    waiting: dict[int, Step] = {}
    conversations: set[int] = set()
    unanswered = 0
    for entry in entries:
        if isinstance(entry, WorldRequest):
            yield TimelineEvent("request", _requested(entry), request=entry)
        elif isinstance(entry, FailedStep):
            yield from _results(waiting.popitem()[1] if len(waiting) == 1 else None)
            yield TimelineEvent("error", entry.cause)
        else:
            yield from _results(waiting.pop(id(entry.place.parent), None))
            # No later step brings the results of that one, so nothing is gained by waiting.
            yield from _results(waiting.pop(unanswered, None))
            unanswered = 0 if entry.place.results else id(entry.place)
            if entry.system and entry.conversation not in conversations:
                yield TimelineEvent("system", entry.system, entry)
            conversations.add(entry.conversation)
            yield from _asked(entry)
            yield from _replied(entry)
            if entry.calls:
                waiting[id(entry.place)] = entry
    for step in waiting.values():
        yield from _results(step)


def _asked(step: Step) -> Iterator[TimelineEvent]:
    if earlier := tuple(map(recalled, context_of(step))):
        yield TimelineEvent(
            "context", plural(len(earlier), "earlier message"), step, earlier=earlier
        )
    for message in step.messages[len(earlier) :]:
        if message.role == "user" and message.text:
            yield TimelineEvent("input", message.text, step)


def _requested(request: WorldRequest) -> str:
    if request.method != CALL:
        return TraceFormatter().request(request)
    name = request.url.removeprefix(FUNCTION)
    called = TraceFormatter().call(name, request.interaction.request.fields)
    return called if request.status == 200 else f"{called} raised"


def _replied(step: Step) -> Iterator[TimelineEvent]:
    for call in step.hosted_calls:
        yield TimelineEvent("hosted_call", TraceFormatter().call(call.name, call.args), step, call)
        if call.result is not None:
            yield TimelineEvent("result", call.result, step, call)
    if step.reply.text:
        yield TimelineEvent(
            "says" if step.calls or step.outputs else "answer", step.reply.text, step
        )
    for call in step.calls:
        yield TimelineEvent("call", TraceFormatter().call(call.name, call.args), step, call)
    for output in step.outputs:
        yield TimelineEvent("output", to_text(output), step)
    if step.reply.error:
        yield TimelineEvent("error", step.reply.error, step)
    elif not step.reply.finished:
        yield TimelineEvent("error", "the stream ended before the reply did", step)
    elif not (step.reply.text or step.calls or step.outputs or step.hosted_calls):
        yield TimelineEvent("answer", "", step)


def _results(step: Step | None) -> Iterator[TimelineEvent]:
    for call in step.calls if step else ():
        yield TimelineEvent("result", call.result or "", step, call)


def labelled(steps: Sequence[Step]) -> dict[int, str]:
    """A label for each conversation, if there are several."""
    labels: dict[int, str] = {}
    for step in steps:
        if step.conversation not in labels:
            labels[step.conversation] = TraceFormatter().conversation(step)
    return labels if len(labels) > 1 else {}
