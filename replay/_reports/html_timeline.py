"""A timeline as rows of cards, with the bodies and long text that fold behind them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from replay._cassette.view import CassetteView
from replay._interaction.json_body import NOT_JSON, parse, to_text
from replay._interaction.messages import Interaction, Request, Response
from replay._reports.event_details import changes_system, full_text, reasoning_of, time_taken
from replay._text import plural
from replay._trace.steps import Step
from replay._trace.timeline import EventKind, TimelineEvent, TraceFormatter, conversation_labels
from replay._trace.trace import events_of

# One download must not make the page too large to open.
_LONGEST = 20_000
_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}\[\],:]|[^\s"{}\[\],:]+')
# How many characters and lines stand unfolded.
_ROOM: dict[EventKind, tuple[int, int]] = {"system": (160, 2), "result": (240, 3)}
_USUAL_ROOM = (900, 10)


@dataclass(frozen=True, slots=True)
class Payload:
    """A titled block of text that is folded behind a card."""

    title: str
    # All of it, since a diff must see a change that lies past what is shown.
    text: str
    # Headers and ids, which differ between two recordings of the same thing.
    is_incidental: bool = False

    @property
    def shown(self) -> str:
        return self.text[:_LONGEST]

    @property
    def left_out(self) -> int:
        return max(len(self.text) - _LONGEST, 0)


@dataclass(frozen=True, slots=True, eq=False)
class Card:
    """One event as a page shows it: a short text, and the payloads folded behind it."""

    event: TimelineEvent
    text: str
    payloads: tuple[Payload, ...]
    remark: str
    has_failed: bool
    # How long the exchange took, or "" outside a capture.
    took: str


@dataclass(frozen=True, slots=True, eq=False)
class TimelineRow:
    """One event or group of parallel calls in the model lane, with what followed in the world."""

    model: tuple[Card, ...]
    world: tuple[Card, ...]
    step: Step | None
    # The model's reply starts here, so this row bears the step's number.
    opens_step: bool
    # The conversation's label, where there are several and it has just changed.
    heading: str
    # What the model thought before the reply that starts here. A diff does not compare it.
    reasoning: Payload | None

    @property
    def cards(self) -> tuple[Card, ...]:
        return self.model + self.world


class _Lanes(NamedTuple):
    """The events of one row, by lane."""

    model: list[TimelineEvent]
    world: list[TimelineEvent]


def timeline_rows(view: CassetteView) -> Iterator[TimelineRow]:
    """Render the events of a cassette's timeline as rows of cards."""
    labels = conversation_labels(view.trace.steps)
    conversation = None
    for model, world in _group_events(events_of(view.trace)):
        step = next((event.step for event in (*model, *world) if event.step), None)
        heading = ""
        if step and step.conversation != conversation:
            conversation = step.conversation
            heading = labels.get(conversation, "")
        # Beside the only call, a result need not name its tool.
        is_named = len(model) != 1
        yield TimelineRow(
            model=tuple(map(_card, model)),
            world=tuple(_card(event, is_named=is_named) for event in world),
            step=step,
            opens_step=any(event.opens_step for event in model),
            heading=heading,
            reasoning=_reasoning(model),
        )


def laid_out(text: str) -> str:
    """Indent JSON text to one item a line, and return any other text as it is.

    This works on tokens, since parsing and writing the value anew would turn 45.00 into 45.0.
    """
    if not text.lstrip().startswith(("{", "[")) or parse(text) is NOT_JSON:
        return text
    pieces: list[str] = []
    depth = size = 0
    for found in _TOKEN.finditer(text):
        if size > _LONGEST:
            return "".join(pieces) + text[found.start() :]
        token = found[0]
        if token in ("{", "["):
            depth += 1
        elif token in ("}", "]"):
            depth -= 1
        if token in ("{", "[", ","):
            token += "\n" + "  " * depth
        elif token in ("}", "]"):
            token = "\n" + "  " * depth + token
        elif token == ":":
            token = ": "
        elif "\\u" in token:
            token = to_text(parse(token))
        pieces.append(token)
        size += len(token)
    return "".join(pieces)


def _reasoning(events: Iterable[TimelineEvent]) -> Payload | None:
    for text in filter(None, map(reasoning_of, events)):
        return Payload("reasoning", text)
    return None


def _group_events(events: Iterable[TimelineEvent]) -> list[_Lanes]:
    """Put a step's calls in one row with their requests and results, and all else in its own."""
    rows: list[_Lanes] = []
    caller = None  # The step whose calls are in the last row.
    for event in events:
        if _is_world(event):
            if not (caller and event.step in (None, caller)):
                rows.append(_Lanes([], []))
                caller = None
            rows[-1].world.append(event)
        elif event.kind == "call" and event.step is caller:
            rows[-1].model.append(event)
        else:
            rows.append(_Lanes([event], []))
            caller = event.step if event.kind == "call" else None
    return rows


def _is_world(event: TimelineEvent) -> bool:
    """The result of a hosted tool comes from the provider, in the model lane."""
    if event.kind == "result" and event.step:
        return not any(event.call is call for call in event.step.hosted_calls)
    return event.kind == "request"


def _card(event: TimelineEvent, *, is_named: bool = True) -> Card:
    whole = full_text(event)
    text = whole
    call = event.call
    payloads: list[Payload] = []
    remark = event.remark
    has_failed = event.kind == "error"
    if event.request:
        interaction = event.request.interaction
        text = " →\xa0".join(text.rsplit(" -> ", 1))  # A line would break inside "->".
        payloads += _interaction_payloads(interaction)
        if event.maker.call and is_named:
            remark = f"by {TraceFormatter().call(event.maker.call.name, event.maker.call.args, 40)}"
        has_failed = bool(interaction.error) or (event.request.status or 0) >= 400
    elif event.kind == "context":
        payloads.append(Payload("history", "\n".join(event.earlier)))
    elif call and event.kind != "result":
        payloads.append(_value_payload("arguments", call.args))
    else:
        text = opening(text, *_ROOM.get(event.kind, _USUAL_ROOM))
        if text != whole:
            payloads.append(_value_payload("in full", whole))
        if call and is_named:
            remark = f"of {call.name}"
        if call and call.result is None:
            text = "(no result)"
    if event.step and event.opens_step:
        payloads += _setup(event.step)
    if event.failed:  # Its body may hold the id of the request.
        outcome = _outcome_payloads(event.failed.interaction)
        payloads += (replace(payload, is_incidental=True) for payload in outcome)
    return Card(event, text or "(no text)", tuple(payloads), remark, has_failed, time_taken(event))


def opening(text: str, characters: int, lines: int) -> str:
    """Cut text to so many characters and lines, and mark the cut."""
    kept = "\n".join(text[:characters].split("\n")[:lines])
    if kept == text:
        return text
    return kept.rstrip() + "…"


def _setup(step: Step) -> Iterator[Payload]:
    """Yield a step's model and tokens, and what its request changes from the step before."""
    prompt = step.prompt
    usage = step.reply.usage
    parent = step.node.parent
    tokens = f"tokens: {usage.input_tokens:,} in, {usage.output_tokens:,} out"
    yield Payload(f"step {step.number}", "; ".join(filter(None, (prompt.model, tokens))), True)
    if changes_system(step):
        yield Payload("system prompt, changed", step.system, is_incidental=True)
    for name in ("parameters", "tools", "hosted_tools"):
        value: Any = getattr(prompt, name)
        if value != (getattr(parent.prompt, name) if parent else {}):
            shown = _value_payload(name.replace("_", " "), dict(value))
            yield Payload(shown.title, shown.text, is_incidental=True)


def _value_payload(title: str, value: object) -> Payload:
    text = value if isinstance(value, str) else to_text(value)
    return Payload(title, laid_out(text))


def _interaction_payloads(interaction: Interaction) -> Iterator[Payload]:
    request = interaction.request
    yield from _message_payloads("request", f"{request.method} {request.url}", request)
    yield from _outcome_payloads(interaction)


def _outcome_payloads(interaction: Interaction) -> Iterator[Payload]:
    if response := interaction.response:
        yield from _message_payloads("response", f"{response.status} {response.phrase}", response)
    if error := interaction.error:
        yield Payload("error", ": ".join(filter(None, (error.name or error.kind, error.message))))


def _message_payloads(side: str, first_line: str, message: Request | Response) -> Iterator[Payload]:
    head = (first_line, *(f"{name}: {value}" for name, value in message.headers))
    yield Payload(side, "\n".join(head), is_incidental=True)
    body = message.body
    if not body:
        return
    title = f"{side} body"
    if isinstance(message, Response) and message.abandoned:
        title += ", as far as it was read"
    text = message.text
    if b"\0" in body or text.count("\ufffd") * 20 > len(text):
        yield Payload(title, f"({plural(len(body), 'byte')} of binary data)")
    else:
        yield Payload(title, laid_out(text))
