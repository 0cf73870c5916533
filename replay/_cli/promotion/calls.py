"""Which of the agent's parameters gets what."""

import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from replay._cli.promotion.agents import Agent, Parameter
from replay._cli.promotion.literals import Code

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
