"""The text of the test."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from replay._cassette.provenance import Origin
from replay._cli.promotion import calls, literals
from replay._cli.promotion.agents import Agent
from replay._cli.promotion.literals import INDENT, Call, Code
from replay._cli.promotion.turns import Turn

# An agent of such a name would be collected as a test, or hide a name that the test uses.
_TAKEN = re.compile(
    r"[Tt]est.*|pytest|asyncio|agent_run|list|converse|instance|_|HISTORY.*|INPUT.*"
)


@dataclass(frozen=True, slots=True)
class Draft:
    name: str
    turns: Sequence[Turn]
    origins: Sequence[Origin]
    agent: Agent | None
    expected: Sequence[str]
    marker: Mapping[str, Any]
    width: int
    # Whether an import sorter will take the agent's package for the project's own.
    is_first_party: bool


@dataclass(frozen=True, slots=True)
class Source:
    text: str
    # What the user has to write before the test can pass.
    blanks: list[str]


def write(draft: Draft) -> Source:
    constants, blanks, acting = _playing(draft)
    body = [line for blank in blanks for line in _fail(blank, draft.width)] + acting + [""]
    for tool in draft.expected:
        check = Call("agent_run.trace.assert_called", [("", tool)])
        body += literals.lines(check, draft.width, INDENT)
    if not draft.expected:
        blanks.append("assert what the agent should have done")
        body += [f'{INDENT}# Such as: agent_run.trace.assert_called("tool", {{"name": "value"}})']
        body += _fail(blanks[-1], draft.width)
    head = _imports(draft, uses_pytest=bool(blanks or draft.marker))
    head += [literals.lines(v, draft.width, before=f"{name} = ") for name, v in constants.items()]
    marker = Call("@pytest.mark.replay", list(draft.marker.items()))
    test = literals.lines(marker, draft.width) if draft.marker else []
    test += literals.lines(
        Call(f"def {draft.name}", [("", Code("agent_run"))]), draft.width, after=":"
    )
    test += [f'{INDENT}"""{_docstring(draft.origins[0])}"""', *body]
    return Source("\n\n".join(map("\n".join, head)) + "\n\n\n" + "\n".join(test) + "\n", blanks)


def _playing(draft: Draft) -> tuple[dict[str, Any], list[str], list[str]]:
    """The constants, what is left to fill in, and the lines that call the agent."""
    constants, histories = _histories(draft.turns)
    agent, inputs = draft.agent, [turn.input for turn in draft.turns]
    given = {"INPUTS": inputs} if inputs[1:] else {"INPUT": inputs[0]}
    what = "each of INPUTS" if inputs[1:] else "INPUT"
    if agent is None:
        return given | constants, [f"call the agent with {' and '.join([what, *constants])}"], []
    bindings = [
        calls.bind(agent, each, history, draft.origins[0].id)
        for each, history in zip(inputs, histories, strict=True)
    ]
    blanks = []
    if missing := dict.fromkeys(name for each in bindings for name in each.missing):
        blanks.append(f"pass {', '.join(missing)} to {agent.function}")
    if histories[0] and not bindings[0].takes_history:
        name = histories[0].text.removesuffix(".copy()")
        blanks.append(f"give {agent.function} the conversation so far, {name}")
    elif not any(each.takes_history for each in bindings):
        constants = {}  # The agent remembers the turns that the test plays.
    if not all(each.takes_input for each in bindings):
        constants = given | constants
        blanks.append(f"give {agent.function} {what}")
    return constants, blanks, list(_acting(draft, agent, bindings))


def _histories(turns: Sequence[Turn]) -> tuple[dict[str, Any], list[Code | None]]:
    """An earlier turn's history is as a rule the start of the last one's."""
    longest = max((turn.history for turn in turns), key=len)
    constants: dict[str, Any] = {"HISTORY": longest} if longest else {}
    codes: list[Code | None] = []
    for number, turn in enumerate(turns, 1):
        size = len(turn.history)
        if turn.history != longest[:size]:
            constants[f"HISTORY_{number}"] = turn.history
            codes.append(Code(f"HISTORY_{number}"))
        elif size and (size < len(longest) or len(turns) > 1):
            codes.append(Code(f"HISTORY[:{size}]"))
        else:
            # A copy, since an agent may append to it, and a test may run many times over.
            codes.append(Code("HISTORY.copy()") if size else None)
    return constants, codes


def _imported(agent: Agent) -> str:
    first = agent.function.partition(".")[0]
    return "agent" if _TAKEN.fullmatch(first) else first


def _imports(draft: Draft, *, uses_pytest: bool) -> list[list[str]]:
    agent, outside, own = draft.agent, ["import pytest"] if uses_pytest else [], list[str]()
    if agent:
        first, name = agent.function.partition(".")[0], _imported(agent)
        start, what = (
            f"from {agent.module} import ",
            first if name == first else f"{first} as {name}",
        )
        fits = literals.columns(start + what) <= draft.width
        statement = [start + what] if fits else [f"{start}(", f"{INDENT}{what},", ")"]
        (own if draft.is_first_party else outside).extend(statement)
    standard = ["import asyncio"] if agent and agent.is_async else []
    return [group for group in (standard, outside, own) if group]


def _acting(draft: Draft, agent: Agent, bindings: Sequence[calls.Binding]) -> Iterator[str]:
    function = ".".join([_imported(agent), *agent.function.split(".")[1:]])
    if agent.needs_instance:
        owner, _, method = function.rpartition(".")
        yield f"{INDENT}instance = {owner}()"
        function = f"instance.{method}"
    # One event loop for all turns, since an async client is tied to the first that uses it.
    in_coroutine = agent.is_async and (agent.is_generator or len(bindings) > 1)
    indent = INDENT * 2 if in_coroutine else INDENT
    yield from ["", f"{INDENT}async def converse():"] if in_coroutine else []
    for binding, origin in zip(bindings, draft.origins, strict=True):
        for remark in _remarks(origin):
            wrapped = textwrap.wrap(remark, draft.width - len(indent) - 2)
            yield from (f"{indent}# {line}" for line in wrapped)
        call = Call(function, binding.arguments)
        if in_coroutine and agent.is_generator:
            yield from literals.lines(call, draft.width, indent, "async for _ in ", ":")
            yield f"{indent}{INDENT}pass"
        elif in_coroutine:
            yield from literals.lines(call, draft.width, indent, "await ")
        else:
            outer = "asyncio.run" if agent.is_async else "list" if agent.is_generator else None
            yield from literals.lines(
                Call(outer, [("", call)]) if outer else call, draft.width, indent
            )
    yield from ["", f"{INDENT}asyncio.run(converse())"] if in_coroutine else []


def _remarks(origin: Origin) -> Iterator[str]:
    if origin.exception:
        kind = re.match(r"[A-Za-z_][\w.]{0,60}(?=:|\Z)", origin.exception, re.ASCII)
        yield f"In production this raised {kind[0] if kind else 'an exception'}."
    if origin.cut_short:
        yield "The capture of this turn was cut short."


def _docstring(origin: Origin) -> str:
    day = f" on {origin.recorded_at.date()}" if origin.recorded_at else ""
    return f"Captured in production{day}." if origin.source == "production" else f"Recorded{day}."


def _fail(blank: str, width: int) -> list[str]:
    message = f"Fill in: {blank}."
    return literals.lines(Call("pytest.fail", [("", message)]), width, INDENT)
