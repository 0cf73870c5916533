"""A timeline in rows. A beat is one thing in the model lane, with what followed in the world."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from replay._reports.account import Account
from replay._reports.html import payloads
from replay._reports.html.payloads import Payload
from replay._reports.timeline import Kind, Moment, labelled, moments
from replay._trace.reading import Step

_TOLD: tuple[Kind, ...] = ("system", "context", "input")
# How many characters and lines stand unfolded.
_ROOM: dict[Kind, tuple[int, int]] = {"system": (160, 2), "result": (240, 3)}
_USUAL_ROOM = (900, 10)


@dataclass(frozen=True, slots=True, eq=False)
class Card:
    moment: Moment
    text: str
    payloads: tuple[Payload, ...]
    remark: str
    has_failed: bool


@dataclass(frozen=True, slots=True, eq=False)
class Beat:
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


def beats(account: Account) -> Iterator[Beat]:
    labels, conversation, numbered = labelled(account.steps), 0, 0
    for model, world in _rows(account):
        step = next((moment.step for moment in (*model, *world) if moment.step), None)
        heading, opens_step, setup = "", False, []
        if step and step.conversation != conversation:
            conversation, heading = step.conversation, labels.get(step.conversation, "")
        if step and model and model[0].kind not in _TOLD and step.number != numbered:
            numbered, opens_step, setup = step.number, True, list(_setup(step))
        asked = tuple(_card(moment, () if at else setup) for at, moment in enumerate(model))
        # Beside the only call, a result need not say whose it is.
        answered = tuple(_card(moment, is_named=len(model) != 1) for moment in world)
        yield Beat(asked, answered, step, opens_step, heading)


def _rows(account: Account) -> list[tuple[list[Moment], list[Moment]]]:
    rows: list[tuple[list[Moment], list[Moment]]] = []
    for moment in moments(account.entries):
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


def _is_world(moment: Moment) -> bool:
    """The result of a hosted tool comes from the provider, in the model lane."""
    if moment.kind == "result" and moment.step:
        return not any(moment.call is call for call in moment.step.hosted_calls)
    return moment.kind == "request"


def _card(moment: Moment, setup: Sequence[Payload] = (), *, is_named: bool = True) -> Card:
    text, call, request = moment.text, moment.call, moment.request
    folded: list[Payload] = []
    remark, has_failed = "parallel" if moment.is_parallel else "", moment.kind == "error"
    if request:
        text = " →\xa0".join(text.rsplit(" -> ", 1))  # A line would break inside "->".
        folded += payloads.of_exchange(request.interaction)
        has_failed = bool(request.interaction.error) or (request.status or 0) >= 400
    elif moment.earlier:
        folded.append(Payload("history", "\n".join(moment.earlier)))
    elif call and moment.kind != "result":
        folded.append(payloads.of_value("arguments", call.args))
    else:
        whole, text = text, _opening(text, *_ROOM.get(moment.kind, _USUAL_ROOM))
        folded += [payloads.of_value("in full", whole)] if text != whole else []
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
            shown = payloads.of_value(name.replace("_", " "), dict(value))
            yield Payload(shown.title, shown.text, is_incidental=True)
