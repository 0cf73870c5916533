"""A timeline as rows of cards, with the bodies and long text that fold behind them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from replay._cassette.cassette import CassetteView
from replay._interaction.json_body import NOT_JSON, parse, to_text
from replay._interaction.messages import Interaction, Request, Response
from replay._text import plural
from replay._trace.steps import Step
from replay._trace.timeline import EventKind, TimelineEvent, conversation_labels
from replay._trace.trace import events_of

# One download must not make the page too large to open.
_LONGEST = 20_000
_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}\[\],:]|[^\s"{}\[\],:]+')


@dataclass(frozen=True, slots=True)
class Payload:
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


def of_value(title: str, value: object) -> Payload:
    return Payload(title, laid_out(value if isinstance(value, str) else to_text(value)))


def of_exchange(interaction: Interaction) -> Iterator[Payload]:
    request, response, error = interaction.request, interaction.response, interaction.error
    yield from _message("request", f"{request.method} {request.url}", request)
    if response:
        yield from _message("response", f"{response.status} {response.phrase}", response)
    if error:
        yield Payload("error", ": ".join(filter(None, (error.name or error.kind, error.message))))


def _message(side: str, first_line: str, message: Request | Response) -> Iterator[Payload]:
    head = (first_line, *(f"{name}: {value}" for name, value in message.headers))
    yield Payload(side, "\n".join(head), is_incidental=True)
    if body := message.body:
        text = message.text
        is_binary = b"\0" in body or text.count("\ufffd") * 20 > len(text)
        shown = f"({plural(len(body), 'byte')} of binary data)" if is_binary else laid_out(text)
        is_partial = isinstance(message, Response) and message.abandoned
        yield Payload(f"{side} body{', as far as it was read' if is_partial else ''}", shown)


def laid_out(text: str) -> str:
    """JSON with one item a line. Writing its value anew would turn 45.00 into 45.0."""
    if not text.lstrip().startswith(("{", "[")) or parse(text) is NOT_JSON:
        return text
    pieces: list[str] = []
    depth = size = 0
    for found in _TOKEN.finditer(text):
        if size > _LONGEST:
            return "".join(pieces) + text[found.start() :]
        token = found[0]
        depth += (token in ("{", "[")) - (token in ("}", "]"))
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


# A timeline in rows. A beat is one thing in the model lane, with what followed in the world.


_TOLD: tuple[EventKind, ...] = ("system", "context", "input")
# How many characters and lines stand unfolded.
_ROOM: dict[EventKind, tuple[int, int]] = {"system": (160, 2), "result": (240, 3)}
_USUAL_ROOM = (900, 10)


@dataclass(frozen=True, slots=True, eq=False)
class Card:
    moment: TimelineEvent
    text: str
    payloads: tuple[Payload, ...]
    remark: str
    has_failed: bool


@dataclass(frozen=True, slots=True, eq=False)
class TimelineRow:
    model: tuple[Card, ...]
    world: tuple[Card, ...]
    step: Step | None
    # The model's reply starts here, so this beat bears the step's number.
    opens_step: bool
    # The conversation's label, where there are several and it has just changed.
    heading: str

    @property
    def cards(self) -> tuple[Card, ...]:
        return self.model + self.world


def timeline_rows(view: CassetteView) -> Iterator[TimelineRow]:
    labels, conversation, numbered = conversation_labels(view.trace.steps), 0, 0
    for model, world in _rows(view):
        step = next((moment.step for moment in (*model, *world) if moment.step), None)
        heading, opens_step, setup = "", False, []
        if step and step.conversation != conversation:
            conversation, heading = step.conversation, labels.get(step.conversation, "")
        if step and model and model[0].kind not in _TOLD and step.number != numbered:
            numbered, opens_step, setup = step.number, True, list(_setup(step))
        asked = tuple(_card(moment, () if at else setup) for at, moment in enumerate(model))
        # Beside the only call, a result need not say whose it is.
        answered = tuple(_card(moment, is_named=len(model) != 1) for moment in world)
        yield TimelineRow(asked, answered, step, opens_step, heading)


def _rows(view: CassetteView) -> list[tuple[list[TimelineEvent], list[TimelineEvent]]]:
    rows: list[tuple[list[TimelineEvent], list[TimelineEvent]]] = []
    for moment in events_of(view.trace):
        model, world = rows[-1] if rows else ([], [])
        caller = model[-1].step if model and model[-1].kind == "call" else None
        if _is_world(moment):
            if not (caller and moment.step in (None, caller)):
                rows.append(([], []))
            rows[-1][1].append(moment)
        elif moment.kind == "call" and moment.step is caller and not world:
            model.append(moment)
        else:
            rows.append(([moment], []))
    return rows


def _is_world(moment: TimelineEvent) -> bool:
    """The result of a hosted tool comes from the provider, in the model lane."""
    if moment.kind == "result" and moment.step:
        return not any(moment.call is call for call in moment.step.hosted_calls)
    return moment.kind == "request"


def _card(moment: TimelineEvent, setup: Sequence[Payload] = (), *, is_named: bool = True) -> Card:
    text, call, request = moment.text, moment.call, moment.request
    folded: list[Payload] = []
    remark, has_failed = "parallel" if moment.is_parallel else "", moment.kind == "error"
    if request:
        text = " →\xa0".join(text.rsplit(" -> ", 1))  # A line would break inside "->".
        folded += of_exchange(request.interaction)
        has_failed = bool(request.interaction.error) or (request.status or 0) >= 400
    elif moment.earlier:
        folded.append(Payload("history", "\n".join(moment.earlier)))
    elif call and moment.kind != "result":
        folded.append(of_value("arguments", call.args))
    else:
        whole, text = text, _opening(text, *_ROOM.get(moment.kind, _USUAL_ROOM))
        folded += [of_value("in full", whole)] if text != whole else []
        if call:
            remark = f"of {call.name}" if is_named else ""
            text = "(no result)" if call.result is None else text
    return Card(moment, text or "(no text)", (*folded, *setup), remark, has_failed)


def _opening(text: str, characters: int, lines: int) -> str:
    kept = "\n".join(text[:characters].split("\n")[:lines])
    return text if kept == text else kept.rstrip() + "…"


def _setup(step: Step) -> Iterator[Payload]:
    """Only what differs from the step before, as each request repeats the rest."""
    prompt, usage, parent = step.prompt, step.reply.usage, step.place.parent
    tokens = f"tokens: {usage.input_tokens:,} in, {usage.output_tokens:,} out"
    yield Payload(f"step {step.number}", "; ".join(filter(None, (prompt.model, tokens))), True)
    if parent and parent.conversation == step.conversation and parent.system != step.system:
        yield Payload("system prompt, changed", step.system, is_incidental=True)
    for name in ("parameters", "tools", "hosted_tools"):
        value: Any = getattr(prompt, name)
        if value != (getattr(parent.prompt, name) if parent else {}):
            shown = of_value(name.replace("_", " "), dict(value))
            yield Payload(shown.title, shown.text, is_incidental=True)


_MOST_CAUSE_LINES = 40
_MOST_NAMES = 4
_LONGEST_FACT = 2_000
