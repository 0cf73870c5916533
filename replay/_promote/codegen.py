"""The source of a promoted test.

There are three layers. `write_test` composes the file, `bind` decides which of the agent's
parameters gets what, and `lines` writes plain data as Python.

All that a capture holds reaches the test through `lines`, so no customer's text can become code.
The layout is what ruff and black would leave: whatever does not fit on a line gets a trailing
comma, which tells a formatter to keep it spread out.
"""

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

INDENT = "    "

_WORDS = re.compile(r"[^ \n]*(?:\n+| +|$)")

# Parameters are recognised by their names.
_HISTORY = re.compile(r"\w*(history|messages|transcript)|conversation|turns|past|previous|earlier")
_INPUT = re.compile(r"(?!system)(\w+_)?(message|msg|text|input|prompt|question|query|request)")
_ID = re.compile(r"(conversation|conv|session|thread|chat)_?id")
_COUNT = re.compile(r"(max|min|num|n|keep|use|with)_\w+")
_UNKNOWN = (Parameter("*", False, is_keyword=False), Parameter("history", False))

# An agent of such a name would be collected as a test, or hide a name that the test uses.
_TAKEN = re.compile(
    r"[Tt]est.*|pytest|asyncio|agent_run|list|converse|instance|_|HISTORY.*|INPUT.*"
)


@dataclass(frozen=True, slots=True)
class Code:
    """Source of our own, which is written without quoting."""

    text: str


@dataclass(frozen=True, slots=True)
class Call:
    """A call to write. Each argument is a keyword, or "" for none, and a value."""

    function: str
    arguments: Sequence[tuple[str, Any]]


@dataclass(frozen=True, slots=True)
class Binding:
    """The arguments of one call of the agent, and what could not be passed."""

    arguments: list[tuple[str, Any]]
    # Required parameters for which the capture holds nothing.
    missing: list[str]
    takes_input: bool
    takes_history: bool


@dataclass(frozen=True, slots=True)
class Draft:
    """Everything that decides the text of a promoted test."""

    name: str
    turns: Sequence[Turn]
    origins: Sequence[Origin]
    agent: Agent | None
    expected: Sequence[str]
    marker: Mapping[str, Any]
    width: int
    # Whether an import sorter will take the agent's package for the project's own.
    is_first_party: bool
    # The user's turn that the assertions are about, if not all of them.
    turn: int | None = None


@dataclass(frozen=True, slots=True)
class Source:
    """The text of a promoted test."""

    text: str
    # What the user has to write before the test can pass.
    blanks: list[str]


def write_test(draft: Draft) -> Source:
    """Return the text of the test's file, and the blanks that are left in it."""
    constants, blanks, calls = _plan_calls(draft)
    body = [line for blank in blanks for line in fill_in(blank, draft.width, INDENT)]
    body += [*calls, ""]
    trace = "agent_run.trace"
    if draft.turn is not None:
        trace += f".turn({draft.turn})"
    for tool in draft.expected:
        check = Call(f"{trace}.assert_called", [("", tool)])
        body += lines(check, draft.width, INDENT)
    if not draft.expected:
        blanks.append("assert what the agent should have done")
        body += [f'{INDENT}# Such as: {trace}.assert_called("tool", {{"name": "value"}})']
        body += fill_in(blanks[-1], draft.width, INDENT)

    head = _imports(draft, uses_pytest=bool(blanks or draft.marker))
    head += [lines(value, draft.width, before=f"{name} = ") for name, value in constants.items()]
    test = []
    if draft.marker:
        test += lines(Call("@pytest.mark.replay", list(draft.marker.items())), draft.width)
    test += lines(Call(f"def {draft.name}", [("", Code("agent_run"))]), draft.width, after=":")
    test += [f'{INDENT}"""{_docstring(draft.origins[0])}"""', *body]
    text = "\n\n".join(map("\n".join, head)) + "\n\n\n" + "\n".join(test) + "\n"
    return Source(text, blanks)


def _plan_calls(draft: Draft) -> tuple[dict[str, Any], list[str], list[str]]:
    """Return the constants, what is left to fill in, and the lines that call the agent."""
    constants, histories = _histories(draft.turns)
    agent = draft.agent
    inputs = [turn.input for turn in draft.turns]
    if len(inputs) > 1:
        input_constant = {"INPUTS": inputs}
        what = "each of INPUTS"
    else:
        input_constant = {"INPUT": inputs[0]}
        what = "INPUT"
    if agent is None:
        blank = f"call the agent with {' and '.join([what, *constants])}"
        return input_constant | constants, [blank], []
    bindings = [
        bind(agent, input, history, draft.origins[0].id)
        for input, history in zip(inputs, histories, strict=True)
    ]
    blanks = []
    if missing := dict.fromkeys(name for binding in bindings for name in binding.missing):
        blanks.append(f"pass {', '.join(missing)} to {agent.function}")
    if histories[0] and not bindings[0].takes_history:
        name = histories[0].text.removesuffix(".copy()")
        blanks.append(f"give {agent.function} the conversation so far, {name}")
    elif not any(binding.takes_history for binding in bindings):
        constants = {}  # The agent remembers the turns that the test plays.
    if not all(binding.takes_input for binding in bindings):
        constants = input_constant | constants
        blanks.append(f"give {agent.function} {what}")
    return constants, blanks, list(_call_lines(draft, agent, bindings))


def _histories(turns: Sequence[Turn]) -> tuple[dict[str, Any], list[Code | None]]:
    """Return the history constants, and each turn's expression: as a rule a slice of HISTORY."""
    longest = max((turn.history for turn in turns), key=len)
    constants: dict[str, Any] = {}
    if longest:
        constants["HISTORY"] = longest
    codes: list[Code | None] = []
    for number, turn in enumerate(turns, 1):
        size = len(turn.history)
        if turn.history != longest[:size]:
            constants[f"HISTORY_{number}"] = turn.history
            codes.append(Code(f"HISTORY_{number}"))
        elif size and (size < len(longest) or len(turns) > 1):
            codes.append(Code(f"HISTORY[:{size}]"))
        elif size:
            # A copy, since an agent may append to it, and a test may run many times over.
            codes.append(Code("HISTORY.copy()"))
        else:
            codes.append(None)
    return constants, codes


def _imported_name(agent: Agent) -> str:
    first = agent.function.partition(".")[0]
    return "agent" if _TAKEN.fullmatch(first) else first


def _imports(draft: Draft, *, uses_pytest: bool) -> list[list[str]]:
    """Return the import statements in an import sorter's groups."""
    standard: list[str] = []
    third_party: list[str] = []
    first_party: list[str] = []
    if uses_pytest:
        third_party.append("import pytest")
    if draft.agent:
        if draft.agent.is_async:
            standard.append("import asyncio")
        group = first_party if draft.is_first_party else third_party
        group += _import_agent(draft.agent, draft.width)
    return [group for group in (standard, third_party, first_party) if group]


def _import_agent(agent: Agent, width: int) -> list[str]:
    start = f"from {agent.module} import "
    name = agent.function.partition(".")[0]
    if _imported_name(agent) != name:
        name += f" as {_imported_name(agent)}"
    if columns(start + name) <= width:
        return [start + name]
    return [f"{start}(", f"{INDENT}{name},", ")"]


def _call_lines(draft: Draft, agent: Agent, bindings: Sequence[Binding]) -> Iterator[str]:
    function = ".".join([_imported_name(agent), *agent.function.split(".")[1:]])
    if agent.needs_instance:
        owner, _, method = function.rpartition(".")
        yield f"{INDENT}instance = {owner}()"
        function = f"instance.{method}"
    # One event loop for all turns, since an async client is tied to the first that uses it.
    in_coroutine = agent.is_async and (agent.is_generator or len(bindings) > 1)
    indent = INDENT
    if in_coroutine:
        yield from ["", f"{INDENT}async def converse():"]
        indent += INDENT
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
        elif agent.is_async:
            yield from lines(Call("asyncio.run", [("", call)]), draft.width, indent)
        elif agent.is_generator:
            yield from lines(Call("list", [("", call)]), draft.width, indent)
        else:
            yield from lines(call, draft.width, indent)
    if in_coroutine:
        yield from ["", f"{INDENT}asyncio.run(converse())"]


def _remarks(origin: Origin) -> Iterator[str]:
    if origin.exception:
        kind = re.match(r"[A-Za-z_][\w.]{0,60}(?=:|\Z)", origin.exception, re.ASCII)
        yield f"In production this raised {kind[0] if kind else 'an exception'}."
    if origin.cut_short:
        yield "The capture of this turn was cut short."


def _docstring(origin: Origin) -> str:
    day = f" on {origin.recorded_at.date()}" if origin.recorded_at else ""
    if origin.imported:
        return f"Imported from a trace of production{day}."
    if origin.source == "production":
        return f"Captured in production{day}."
    return f"Recorded{day}."


def fill_in(blank: str, width: int, indent: str = "") -> list[str]:
    """Write a statement that fails the test until the user has done what `blank` says."""
    message = f"Fill in: {blank}."
    return lines(Call("pytest.fail", [("", message)]), width, indent)


def bind(agent: Agent, input: Any, history: Code | None, id: str | None) -> Binding:
    """Assign a turn's input, history and conversation id to the agent's parameters."""
    parameters = _UNKNOWN if agent.parameters is None else agent.parameters
    names = [parameter.name for parameter in parameters if not _COUNT.fullmatch(parameter.name)]
    required = [parameter.name for parameter in parameters if parameter.is_required]
    ids = list(filter(_ID.fullmatch, names))
    history_names = list(filter(_HISTORY.fullmatch, names))
    plain = [name for name in names if name not in (*ids, *history_names, "**")]
    by_name = _are_keywords(input, parameters)
    takes_history = False
    values: dict[str, Any] = {}
    if by_name:
        values |= input
    elif input is not None and history_names and not set(plain).intersection(required or plain):
        # The agent takes the whole conversation, whose last message is the input.
        if isinstance(input, str):
            input = [{"role": "user", "content": input}]
            if history:
                input.insert(0, Code(f"*{history.text.removesuffix('.copy()')}"))
            takes_history = True
        values[history_names[0]] = input
    elif input is not None and plain:
        values[_for_input(plain, required)] = input
    takes_input = input is None or bool(values)
    if history_name := next((name for name in history_names if name not in values), None):
        takes_history = True
        if history or history_name in required:
            values[history_name] = history or []
    values |= {name: id for name in ids if name in required and name not in values and id}
    missing = [name for name in required if name not in values]
    return Binding(_arguments(parameters, values, by_name), missing, takes_input, takes_history)


def _are_keywords(input: Any, parameters: Sequence[Parameter]) -> bool:
    """Whether the input is a dict of the agent's arguments, and not one argument."""
    if not isinstance(input, dict) or not input:
        return False
    names = {parameter.name for parameter in parameters}
    if not all(
        key.isascii() and key.isidentifier() and not keyword.iskeyword(key) for key in input
    ):
        return False
    is_enough = all(parameter.name in input for parameter in parameters if parameter.is_required)
    return input.keys() <= names or ("**" in names and "*" not in names and is_enough)


def _for_input(plain: list[str], required: list[str]) -> str:
    """Choose the parameter that takes the user's input."""
    needed = [name for name in plain if name in required]
    if len(needed) == 1:
        return needed[0]
    return next(filter(_INPUT.fullmatch, [*needed, *plain]), (needed or plain)[0])


def _arguments(
    parameters: Sequence[Parameter], values: dict[str, Any], by_name: bool
) -> list[tuple[str, Any]]:
    """Pass the first value by position, and the rest by name wherever Python allows it."""
    arguments = []
    rest = dict(values)
    # What comes before a value for *args cannot be named.
    before_star = "*" in values
    for index, parameter in enumerate(parameters):
        if parameter.name in rest:
            is_first = index == 0 and parameter.is_positional and not by_name
            named = parameter.is_keyword and not is_first and not before_star
            arguments.append((parameter.name if named else "", rest.pop(parameter.name)))
        before_star &= parameter.name != "*"
    return [*arguments, *rest.items()]


def lines(value: Any, width: int, indent: str = "", before: str = "", after: str = "") -> list[str]:
    """Write a value as lines of source that fit `width`, between `before` and `after`."""
    whole = f"{indent}{before}{_flat(value)}{after}"
    if columns(whole) <= width or value == "":
        return [whole]
    inner = indent + INDENT
    if isinstance(value, str):
        pieces = [inner + piece for piece in _pieces(value, width - len(inner))]
        return [f"{indent}{before}(", *pieces, f"{indent}){after}"]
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
    """Return the width of a text as a formatter counts it."""
    if text.isascii():
        return len(text)
    spacing = (char for char in text if unicodedata.category(char) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)


def _parts(value: Any) -> tuple[str, list[tuple[str, Any]], str]:
    """Return a container's opening, its items with what precedes each, and its closing."""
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
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, float):
        return repr(value).replace("e+", "e")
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
    """Split a text into literals that fit, ending at its line breaks or else between words."""
    whole = _quoted(text)
    if columns(whole) <= width:
        yield whole
        return
    piece = ""
    for word in _WORDS.findall(text):
        parts = [word]
        if columns(_quoted(word)) > width:
            parts = list(word)
        for part in parts:
            if part and piece and (piece[-1] == "\n" or columns(_quoted(piece + part)) > width):
                yield _quoted(piece)
                piece = ""
            piece += part
    yield _quoted(piece)
