"""Calling the agent with a capture's turn, as the test that `replay promote` writes would."""

import asyncio
import inspect
from collections.abc import Callable
from contextvars import copy_context
from copy import deepcopy
from functools import partial, reduce
from importlib import import_module
from typing import Any

from replay._errors import ReplayError
from replay._promote.codegen import Code, bind
from replay._promote.history import Turn
from replay._promote.project import Agent
from replay._trace.words import values_in

_HISTORY = Code("HISTORY")
_EACH_OF_HISTORY = Code("*HISTORY")
_CAPTURE_ALL = "Capture all of its arguments, as input={...}."


def import_agent(agent: Agent) -> Any:
    """Return the agent's function, or its class if the function needs an instance."""
    names = agent.function.split(".")
    if agent.needs_instance:
        names.pop()
    return reduce(getattr, names, import_module(agent.module))


def prepare_call(
    agent: Agent, turn: Turn, id: str | None, supply: Callable[[str], Any]
) -> Callable[[], Any]:
    """Return the call of the agent. `supply` gives a required argument that the capture lacks.

    Raise `ReplayError` if the agent cannot be given all that it had in production.
    """
    turn = deepcopy(turn)  # The agent may change its arguments, which are parts of the cassette.
    binding = bind(agent, turn.input, _HISTORY if turn.history else None, id)
    if not binding.takes_input:
        raise ReplayError(f"{agent.function} has no parameter for the input.")
    if turn.history and not binding.takes_history:
        raise ReplayError(f"{agent.function} has no parameter for the history. {_CAPTURE_ALL}")
    if turn.continues and turn.continues not in values_in(turn.input):
        raise ReplayError(f"The provider kept the history of {agent.function}. {_CAPTURE_ALL}")
    arguments = [(name, _filled(value, turn.history)) for name, value in binding.arguments]
    positional = [value for name, value in arguments if not name]
    named = {name: value for name, value in arguments if name}
    named |= {name: supply(name) for name in binding.missing}
    function = import_agent(agent)
    if agent.needs_instance:
        function = getattr(function(), agent.function.rpartition(".")[2])
    return partial(function, *positional, **named)


def call_to_end(call: Callable[[], Any], runner: asyncio.Runner) -> None:
    """Make the call, and await its result or read it to its end.

    One `runner` serves all turns, since an async client is tied to the first loop that uses it.
    """
    result = call()
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        runner.run(_finish(result), context=copy_context())
    elif inspect.isgenerator(result):
        list(result)


async def _finish(result: Any) -> None:
    if inspect.isawaitable(result):
        result = await result
    if inspect.isasyncgen(result):
        async for _ in result:
            pass


def _filled(value: Any, history: list[Any]) -> Any:
    """Put the history where `bind` left its name."""
    if value == _HISTORY:
        return history
    if isinstance(value, list) and value[:1] == [_EACH_OF_HISTORY]:
        return [*history, *value[1:]]
    return value
