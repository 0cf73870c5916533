"""The text of the test."""

import keyword
import math
import re
import textwrap
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from replay._cassette.cassette import Origin
from replay._promote.history import Turn
from replay._promote.project import Agent, Parameter

# Plain data as Python source, laid out as ruff and black would leave it.
#
# All that a capture holds reaches a test through here, so no text of a customer's can become code.
# What does not fit on a line gets a trailing comma, which tells a formatter to keep it spread out.


INDENT = "    "

_WORDS = re.compile(r"[^ \n]*(?:\n+| +|$)")


@dataclass(frozen=True, slots=True)
class Code:
    """Source of our own, written as it is."""

    text: str


@dataclass(frozen=True, slots=True)
class Call:
    """Each argument is a keyword, or "" for none, and a value."""

    function: str
    arguments: Sequence[tuple[str, Any]]


def lines(value: Any, width: int, indent: str = "", before: str = "", after: str = "") -> list[str]:
    whole = f"{indent}{before}{_flat(value)}{after}"
    if columns(whole) <= width:
        return [whole]
    inner = indent + INDENT
    if isinstance(value, str):
        pieces = [inner + piece for piece in _pieces(value, width - len(inner))]
        return [f"{indent}{before}(", *pieces, f"{indent}){after}"] if value else [whole]
    opening, items, closing = _parts(value)
    if not items:
        return [whole]
    body = []
    for lead, item in items:
        if isinstance(value, Call) and isinstance(item, str) and not lead:
            body += [inner + piece for piece in _pieces(item, width - len(inner) - 1)]
            body[-1] += ","
        else:
            body += lines(item, width, inner, lead, ",")
    return [f"{indent}{before}{opening}", *body, f"{indent}{closing}{after}"]


def columns(text: str) -> int:
    if text.isascii():
        return len(text)
    spacing = (char for char in text if unicodedata.category(char) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)


def _parts(value: Any) -> tuple[str, list[tuple[str, Any]], str]:
    if isinstance(value, Call):
        named = [(f"{name}=" if name else "", item) for name, item in value.arguments]
        return f"{value.function}(", named, ")"
    if isinstance(value, dict):
        return "{", [(f"{_flat(key)}: ", item) for key, item in value.items()], "}"
    if isinstance(value, list):
        return "[", [("", item) for item in value], "]"
    return "", [], ""


def _flat(value: Any) -> str:
    if isinstance(value, Code):
        return value.text
    if isinstance(value, str):
        return _quoted(value)
    if isinstance(value, float):
        return repr(value).replace("e+", "e") if math.isfinite(value) else f'float("{value}")'
    if value is None or isinstance(value, int):
        return repr(value)
    opening, items, closing = _parts(value)
    assert opening, f"{type(value).__name__} is not plain data"
    return opening + ", ".join(lead + _flat(item) for lead, item in items) + closing


def _quoted(text: str) -> str:
    quote = "'" if text.count('"') > text.count("'") else '"'
    spelled = (c if c.isprintable() and c != "\\" else ascii(c)[1:-1] for c in text)
    return quote + "".join(spelled).replace(quote, f"\\{quote}") + quote


def _pieces(text: str, width: int) -> Iterator[str]:
    """Literals that each fit, and end where a line of the text does, or else a word."""
    if columns(whole := _quoted(text)) <= width:
        yield whole
        return
    piece = ""
    for word in _WORDS.findall(text):
        for part in [word] if columns(_quoted(word)) <= width else word:
            if part and piece and (piece[-1] == "\n" or columns(_quoted(piece + part)) > width):
                yield _quoted(piece)
                piece = ""
            piece += part
    yield _quoted(piece)


# Which of the agent's parameters gets what.


_HISTORY = re.compile(r"\w*(history|messages|transcript)|conversation|turns|past|previous|earlier")
_INPUT = re.compile(r"(?!system)(\w+_)?(message|msg|text|input|prompt|question|query|request)")
_ID = re.compile(r"(conversation|conv|session|thread|chat)_?id")
_COUNT = re.compile(r"(max|min|num|n|keep|use|with)_\w+")
_UNKNOWN = (Parameter("*", False, is_keyword=False), Parameter("history", False))


@dataclass(frozen=True, slots=True)
class Binding:
    arguments: list[tuple[str, Any]]
    # Required parameters for which the capture holds nothing.
    missing: list[str]
    takes_input: bool
    takes_history: bool


def bind(agent: Agent, given: Any, history: Code | None, id: str | None) -> Binding:
    parameters = _UNKNOWN if agent.parameters is None else agent.parameters
    names = [each.name for each in parameters if not _COUNT.fullmatch(each.name)]
    required = [each.name for each in parameters if each.is_required]
    ids, pasts = list(filter(_ID.fullmatch, names)), list(filter(_HISTORY.fullmatch, names))
    plain = [name for name in names if name not in (*ids, *pasts, "**")]
    by_name, takes_history = _are_keywords(given, parameters), False
    values: dict[str, Any] = {}
    if by_name:
        values |= given
    elif given is not None and pasts and not set(plain).intersection(required or plain):
        # The agent takes the whole conversation, whose last message is the input.
        if isinstance(given, str):
            earlier = [Code(f"*{history.text.removesuffix('.copy()')}")] if history else []
            given, takes_history = [*earlier, {"role": "user", "content": given}], True
        values[pasts[0]] = given
    elif given is not None and plain:
        values[_for_input(plain, required)] = given
    takes_input = given is None or bool(values)
    if past := next((name for name in pasts if name not in values), None):
        takes_history = True
        if history or past in required:
            values[past] = history or []
    values |= {name: id for name in ids if name in required and name not in values and id}
    missing = [name for name in required if name not in values]
    return Binding(_arguments(parameters, values, by_name), missing, takes_input, takes_history)


def _are_keywords(given: Any, parameters: Sequence[Parameter]) -> bool:
    """Whether the input is a dict of the agent's arguments, and not one argument."""
    if not isinstance(given, dict) or not given:
        return False
    names = {each.name for each in parameters}
    if not all(
        key.isascii() and key.isidentifier() and not keyword.iskeyword(key) for key in given
    ):
        return False
    is_enough = all(each.name in given for each in parameters if each.is_required)
    return given.keys() <= names or ("**" in names and "*" not in names and is_enough)


def _for_input(plain: list[str], required: list[str]) -> str:
    needed = [name for name in plain if name in required]
    if len(needed) == 1:
        return needed[0]
    return next(filter(_INPUT.fullmatch, [*needed, *plain]), (needed or plain)[0])


def _arguments(
    parameters: Sequence[Parameter], values: dict[str, Any], by_name: bool
) -> list[tuple[str, Any]]:
    """The first by position, and the rest by name wherever Python allows it."""
    arguments, rest = [], dict(values)
    # What comes before a value for *args cannot be named.
    before_star = "*" in values
    for index, each in enumerate(parameters):
        if each.name in rest:
            is_first = index == 0 and each.is_positional and not by_name
            named = each.is_keyword and not is_first and not before_star
            arguments.append((each.name if named else "", rest.pop(each.name)))
        before_star &= each.name != "*"
    return [*arguments, *rest.items()]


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


def write_test(draft: Draft) -> Source:
    constants, blanks, acting = _playing(draft)
    body = [line for blank in blanks for line in _fail(blank, draft.width)] + acting + [""]
    for tool in draft.expected:
        check = Call("agent_run.trace.assert_called", [("", tool)])
        body += lines(check, draft.width, INDENT)
    if not draft.expected:
        blanks.append("assert what the agent should have done")
        body += [f'{INDENT}# Such as: agent_run.trace.assert_called("tool", {{"name": "value"}})']
        body += _fail(blanks[-1], draft.width)
    head = _imports(draft, uses_pytest=bool(blanks or draft.marker))
    head += [lines(v, draft.width, before=f"{name} = ") for name, v in constants.items()]
    marker = Call("@pytest.mark.replay", list(draft.marker.items()))
    test = lines(marker, draft.width) if draft.marker else []
    test += lines(Call(f"def {draft.name}", [("", Code("agent_run"))]), draft.width, after=":")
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
        bind(agent, each, history, draft.origins[0].id)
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
        fits = columns(start + what) <= draft.width
        statement = [start + what] if fits else [f"{start}(", f"{INDENT}{what},", ")"]
        (own if draft.is_first_party else outside).extend(statement)
    standard = ["import asyncio"] if agent and agent.is_async else []
    return [group for group in (standard, outside, own) if group]


def _acting(draft: Draft, agent: Agent, bindings: Sequence[Binding]) -> Iterator[str]:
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
            yield from lines(call, draft.width, indent, "async for _ in ", ":")
            yield f"{indent}{INDENT}pass"
        elif in_coroutine:
            yield from lines(call, draft.width, indent, "await ")
        else:
            outer = "asyncio.run" if agent.is_async else "list" if agent.is_generator else None
            yield from lines(Call(outer, [("", call)]) if outer else call, draft.width, indent)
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
    return lines(Call("pytest.fail", [("", message)]), width, INDENT)
