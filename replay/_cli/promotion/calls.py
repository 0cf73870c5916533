"""Which of the agent's parameters gets what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from replay._cli.promotion.agents import Agent, Parameter
from replay._cli.promotion.literals import Code

_HISTORY = re.compile(r"\w*(history|messages|turns|transcript)|conversation|past|previous|earlier")
_INPUT = re.compile(r"(\w+_)?(message|msg|text|input|prompt|question|query|request|utterance)")
_ID = re.compile(r"(conversation|conv|session|thread|chat)_?id")
_UNKNOWN = (Parameter("*", True, is_keyword=False), Parameter("history", False))


@dataclass(frozen=True, slots=True)
class Binding:
    arguments: list[tuple[str, Any]]
    # Required parameters for which the capture holds nothing.
    missing: list[str]
    takes_history: bool


def bind(agent: Agent, given: Any, history: Code | None, id: str | None) -> Binding:
    parameters = _UNKNOWN if agent.parameters is None else agent.parameters
    names = [each.name for each in parameters]
    ids = list(filter(_ID.fullmatch, names))
    pasts = list(filter(_HISTORY.fullmatch, names))
    plain = [name for name in names if name not in (*ids, *pasts)]
    required = [each.name for each in parameters if each.is_required]
    values: dict[str, Any] = {}
    takes_history = False
    if isinstance(given, dict) and given and given.keys() <= set(names):
        values |= given
    elif given is not None and pasts and not set(plain).intersection(required or plain):
        # The agent takes the whole conversation, whose last message is the input.
        if isinstance(given, str) and "messages" in pasts[0]:
            earlier = [Code(f"*{history.text}")] if history else []
            given, takes_history = [*earlier, {"role": "user", "content": given}], True
        values[pasts[0]] = given
    elif given is not None and plain:
        likely = [name for name in plain if name in required] or plain
        values[next(filter(_INPUT.fullmatch, likely), likely[0])] = given
    if past := next((name for name in pasts if name not in values), None):
        takes_history = True
        if history or past in required:
            values[past] = history or []
    values |= {name: id for name in ids if name in required and name not in values and id}
    missing = [name.replace("*", "the input") for name in required if name not in values]
    by_name = isinstance(given, dict) and given.keys() <= values.keys()
    return Binding(_arguments(parameters, values, pasts, by_name), missing, takes_history)


def _arguments(
    parameters: Sequence[Parameter], values: dict[str, Any], pasts: list[str], by_name: bool
) -> list[tuple[str, Any]]:
    """The first by position, and the rest by name wherever Python allows it."""
    arguments = []
    for index, each in enumerate(parameters):
        if each.name in values:
            is_first = index == 0 and each.is_positional and not by_name
            is_first &= each.name not in pasts or len(values) == 1
            named = each.is_keyword and not is_first
            arguments.append((each.name if named else "", values[each.name]))
    return arguments
