"""A trace as one sequence of events, and as plain words.

`timeline_events` is the only walk over a trace. The outline in assertion messages and in a
cassette's summary is rendered from its events here, and the terminal, JSON and HTML in `_reports`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any, Literal

from replay._interaction import urls, websocket
from replay._interaction.json_body import to_text
from replay._matching import mcp
from replay._providers.base import Message
from replay._text import plural, shorten
from replay._trace.conversations import StepNode
from replay._trace.delegation import Delegation, Maker
from replay._trace.steps import (
    Entry,
    FailedStep,
    LoneCall,
    Step,
    ToolCall,
    WorldRequest,
    failure_cause,
)

Redact = Callable[[str], str]

_NOBODY = Maker()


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

_LABELS: dict[EventKind, str] = {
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


# The kinds of event that an outline shows, in the order that it gives them within a step.
_OUTLINE_ORDER = ("input", "says", "answer", "hosted_call", "call", "output", "error")


@dataclass(frozen=True, slots=True, eq=False)
class TimelineEvent:
    """One thing that happened in a run.

    Attributes:
        kind: What sort of thing happened.
        content: The whole text, for the kinds that are text. `text` covers every kind.
        step: The step that the event belongs to. A world request has its `maker` instead, and a
            model request that failed has none.
        call: The tool call, for a call or its result.
        request: The world request, for that kind.
        maker: Who made the world request, for that kind.
        opens_step: Whether the model's reply starts here, so that the step's number stands here.
        failed: The model request that got no usable reply, for an error outside any step.
    """

    kind: EventKind
    content: str = ""
    step: Step | None = None
    call: ToolCall | None = None
    request: WorldRequest | None = None
    maker: Maker = _NOBODY
    opens_step: bool = False
    failed: FailedStep | None = None

    @property
    def text(self) -> str:
        """The event in words. It is not redacted, so it is only for a redacted cassette."""
        if self.request:
            return TraceFormatter().request(self.request, label="")
        if self.call and self.kind != "result":
            return TraceFormatter().call(self.call.name, self.call.args)
        return self.content

    @property
    def earlier(self) -> tuple[str, ...]:
        """For context, a line for each message that the first request already had."""
        if self.kind == "context" and self.step:
            return tuple(map(describe_message, context_of(self.step)))
        return ()

    @property
    def is_parallel(self) -> bool:
        """Whether the event is one of several calls that the model asked for in one step."""
        if self.kind != "call" or self.step is None:
            return False
        asked = self.step.calls[: len(self.step.node.calls)]
        return len(asked) > 1 and any(call is self.call for call in asked)

    @property
    def remark(self) -> str:
        """What a report adds to the event, where its place alone would mislead."""
        if self.is_parallel:
            return "parallel"
        if self.maker.possible and self.maker.step is None:
            return "by one of several agents"
        return ""

    @property
    def label(self) -> str:
        """The word that stands before the event in a report."""
        if self.request and self.request.interaction.request.is_function_call:
            return "frozen"
        return _LABELS[self.kind]


def timeline_events(entries: Sequence[Entry], delegation: Delegation) -> Iterator[TimelineEvent]:
    """Yield the events of a trace's entries, in the order that a reader expects them."""
    # A result belongs after the requests that its tool made, so it waits for the next step.
    waiting: dict[StepNode | None, Step] = {}
    conversations: set[int] = set()
    previous: StepNode | None = None
    # A request stands under the step that made it, wherever it came in the run.
    made: dict[Step | None, list[TimelineEvent]] = {e: [] for e in entries if isinstance(e, Step)}
    for entry in entries:
        if isinstance(entry, WorldRequest) and (maker := delegation.maker(entry)).step in made:
            made[maker.step].append(TimelineEvent("request", request=entry, maker=maker))
    for entry in entries:
        if isinstance(entry, WorldRequest):
            if (maker := delegation.maker(entry)).step not in made:
                yield TimelineEvent("request", request=entry, maker=maker)
        elif isinstance(entry, FailedStep):
            if len(waiting) == 1:
                yield from _result_events(waiting.popitem()[1])
            yield TimelineEvent("error", entry.cause, failed=entry)
        elif isinstance(entry, LoneCall):
            yield TimelineEvent("call", step=entry, call=entry.calls[0])
            yield from _result_events(entry)
        else:
            yield from _result_events(waiting.pop(entry.node.parent, None))
            # No later step brings any, so do not wait.
            if previous and not (previous.results or previous.local_calls):
                yield from _result_events(waiting.pop(previous, None))
            previous = entry.node
            if entry.system and entry.conversation not in conversations:
                yield TimelineEvent("system", entry.system, entry)
            conversations.add(entry.conversation)
            yield from _prompt_events(entry)
            first, *rest = _with_requests(_reply_events(entry), made[entry])
            yield replace(first, opens_step=True)
            yield from rest
            if entry.calls:
                waiting[entry.node] = entry
    for step in waiting.values():
        yield from _result_events(step)


class TraceFormatter:
    """A writer of short, redacted descriptions of a trace and its parts.

    Text is redacted before it is shortened, since half a secret is not recognised.
    """

    def __init__(self, redact: Redact = str) -> None:
        self._redact = redact

    def text(self, text: str, width: int = 120) -> str:
        """Redact `text` and shorten it to `width`."""
        return shorten(self._redact(text), width)

    def call(self, name: str, args: Any = None, width: int = 160) -> str:
        """Describe a call as `name(key=value)`, with the arguments shortened to `width`."""
        if args is None:
            return self.text(name)
        if isinstance(args, Mapping):
            inside = ", ".join(self._argument(str(key), value) for key, value in args.items())
        elif isinstance(args, str):
            inside = f"not JSON: {self._redact(args)}"
        else:
            inside = self._redact(to_text(args))
        return f"{self.text(name)}({shorten(inside, width)})"

    def request(self, request: WorldRequest, label: str = "frozen ") -> str:
        """Describe a world request as `METHOD url -> outcome`, with what it asks of MCP.

        The call of a frozen function is written as a call, after `label`.
        """
        if request.interaction.request.is_function_call:
            return label + self._frozen_call(request)
        outcome = request.status or failure_cause(request.interaction)
        if request.interaction.cancellation:  # The status of half a response would mislead.
            outcome = "cancelled"
        url = urls.without_loopback_port(request.url)
        line = f"{self.text(request.method)} {self.text(url, 160)}"
        if asked := mcp.describe(request.interaction.request):
            line += f" ({self.text(asked)})"
        line += f" -> {outcome}"
        messages = websocket.messages_of(request.interaction)
        if kinds := [message.kind for message in messages if message.form != "close"]:
            line += f", {plural(kinds.count('send'), 'message')} sent"
            line += f" and {kinds.count('receive')} received"
        return line

    def _frozen_call(self, request: WorldRequest) -> str:
        sent = request.interaction.request
        call = self.call(sent.function_name, sent.fields)
        if request.interaction.cancellation:
            return f"{call} cancelled"
        if request.status is None:
            return f"{call} -> {failure_cause(request.interaction)}"
        return call if request.status == 200 else f"{call} raised"

    def conversation(self, step: Step) -> str:
        """Label the conversation of `step` by its number and the start of its system prompt."""
        label = f"conversation {step.conversation}"
        if step.system:
            return f"{label}: {self.text(step.system, 50)}"
        return label

    def outline(
        self, events: Iterable[TimelineEvent], *, results: bool = True, longest: int | None = None
    ) -> list[str]:
        """Render a timeline in short lines. With `results`, each call's line has its result.

        Past `longest` lines, those before the last are left out, and so are never worded.
        """
        shown = [event for event in events if event.kind != "result"]
        has_several = len({event.step.conversation for event in shown if event.step}) > 1
        lines: list[Callable[[], str]] = []
        conversation = None
        for step, group in groupby(shown, lambda event: event.step):
            if step is None:
                lines += (partial(self._line_outside_steps, event) for event in group)
                continue
            if has_several and step.conversation != conversation:
                conversation = step.conversation
                lines.append(partial(self._heading, step))
            lines += (partial(self._line, event, step, results) for event in _outlined(step, group))
        if longest is None or len(lines) <= longest:
            return [line() for line in lines]
        first = [line() for line in lines[: longest - 2]]
        return [*first, f"... {len(lines) - longest + 1} more", lines[-1]()]

    def _heading(self, step: Step) -> str:
        return f"[{self.conversation(step)}]"

    def _line_outside_steps(self, event: TimelineEvent) -> str:
        if event.request:
            remark = f" ({event.remark})" if event.remark else ""
            return f"  {self.request(event.request)}{remark}"
        return f"model error: {self.text(event.content)}"

    def _line(self, event: TimelineEvent, step: Step, results: bool) -> str:
        label = _outline_label(event, step)
        call = event.call
        if call is None:
            return f"{label}: {self.text(event.content)}"
        line = f"{label}: {self.call(call.name, call.args)}"
        if event.kind == "hosted_call" or not results:
            return line
        if call.result is None:
            return f"{line} -> no result"
        return f"{line} -> {self.text(call.result)}"

    def _argument(self, name: str, value: Any) -> str:
        if not isinstance(value, str | int | float | list | dict | None):
            return self._redact(f"{name}={value!r}")  # A matcher, such as pytest.approx.
        # The value is redacted beside its name, which may be what marks it as a secret.
        member = self._redact(to_text({name: value}))[1:-1]
        quoted_name, _, redacted = member.partition(": ")
        return f"{quoted_name[1:-1]}={redacted}"


def conversation_labels(steps: Sequence[Step]) -> dict[int, str]:
    """Return a label for each conversation by its number, or none if there is only one."""
    labels: dict[int, str] = {}
    for step in steps:
        if step.conversation not in labels:
            labels[step.conversation] = TraceFormatter().conversation(step)
    return labels if len(labels) > 1 else {}


def last_input(step: Step) -> str | None:
    """Return the user's words that led to `step`, or `None` if a tool's result led to it."""
    for message in reversed(step.messages):
        if not message.is_input:
            return None
        if message.text:
            return message.text
    return None


def context_of(step: Step) -> tuple[Message, ...]:
    """Return the history before the user's last words, if `step` continues no other step."""
    if step.node.parent is not None:
        return ()
    end = len(step.messages)
    while end and step.messages[end - 1].is_input:
        end -= 1
    return step.messages[:end]


def describe_message(message: Message) -> str:
    """Describe a message of the context, with its calls and results, as `role: text`."""
    calls = (TraceFormatter().call(call.name, call.args) for call in message.calls)
    parts = (message.text, *calls, *(result.text for result in message.results))
    role = "result" if message.results else message.role
    return f"{role}: {' '.join(filter(None, parts))}"


def _prompt_events(step: Step) -> Iterator[TimelineEvent]:
    earlier = len(context_of(step))
    if earlier:
        yield TimelineEvent("context", plural(earlier, "earlier message"), step)
    for message in step.messages[earlier:]:
        if message.role == "user" and message.text:
            yield TimelineEvent("input", message.text, step)


def _reply_events(step: Step) -> Iterator[TimelineEvent]:
    """Yield the events of a step's reply. Even an empty reply has one."""
    reply = step.reply
    for call in step.hosted_calls:
        yield TimelineEvent("hosted_call", step=step, call=call)
        if call.result is not None:
            yield TimelineEvent("result", call.result, step, call)
    if reply.text and (step.calls or step.outputs):
        yield TimelineEvent("says", reply.text, step)
    elif reply.text:
        yield TimelineEvent("answer", reply.text, step)
    for call in step.calls:
        yield TimelineEvent("call", step=step, call=call)
    for output in step.outputs:
        yield TimelineEvent("output", to_text(output), step)
    if reply.error:
        yield TimelineEvent("error", reply.error, step)
    elif not reply.finished and step.interaction.cancellation:
        yield TimelineEvent("error", "cancelled before the reply ended", step)
    elif not reply.finished:
        yield TimelineEvent("error", "the stream ended before the reply did", step)
    elif not (reply.text or step.calls or step.outputs or step.hosted_calls):
        yield TimelineEvent("answer", "", step)


def _with_requests(
    events: Iterable[TimelineEvent], requests: Sequence[TimelineEvent]
) -> list[TimelineEvent]:
    """Put each request after its call, or all of them last if any one's call is not known."""
    if not all(request.maker.call for request in requests):
        return [*events, *requests]
    by_call: dict[int, list[TimelineEvent]] = {}
    for request in requests:
        by_call.setdefault(id(request.maker.call), []).append(request)
    return [shown for event in events for shown in (event, *by_call.get(id(event.call), ()))]


def _result_events(step: Step | None) -> Iterator[TimelineEvent]:
    if step:
        for call in step.calls:
            yield TimelineEvent("result", call.result or "", step, call)


def _outlined(step: Step, events: Iterable[TimelineEvent]) -> list[TimelineEvent]:
    """Select the events of one step that an outline shows, and put them in its order."""
    by_kind: dict[str, list[TimelineEvent]] = {kind: [] for kind in _LABELS}
    for event in events:
        by_kind[event.kind].append(event)
    # Only the words that led to the step, a reply that has text, and the provider's own error or
    # the caller's cancellation.
    by_kind["input"] = by_kind["input"][-1:] if last_input(step) else []
    if not step.reply.text:
        by_kind["answer"] = []
    if not (step.reply.error or step.interaction.cancellation):
        by_kind["error"] = []
    return [event for kind in _OUTLINE_ORDER for event in by_kind[kind]]


def _outline_label(event: TimelineEvent, step: Step) -> str:
    if event.is_parallel:
        return "parallel call"
    if event.kind == "hosted_call":
        return "hosted call"
    if event.kind == "error":
        return "model error"
    if event.kind == "says" and not step.calls:  # The text stands beside an output.
        return "answer"
    return event.label
