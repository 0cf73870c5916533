"""`replay.frozen`: an adapter for a function.

A call is a `CALL` request whose body is the arguments. The response is the result with status
200, or the exception with status 500.
"""

import inspect
import json
from collections.abc import Callable
from functools import wraps
from typing import Any, Protocol, TypeVar, cast

from replay._adapters import function_values, routing
from replay._adapters.function_values import Decoder, Encoder, Unsupported
from replay._engine.handler import Answer, Handler, Tap, is_live, live
from replay._errors import ReplayError
from replay._interaction.json_body import writer
from replay._interaction.messages import CALL, Request, Response, usual_phrase
from replay._interaction.urls import FUNCTION

__tracebackhide__ = True


_Function = TypeVar("_Function", bound=Callable[..., Any])

_RETURNED, _RAISED = 200, 500
_JSON = (("content-type", "application/json"),)
_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)
# Arguments are compared as they are written, so their classes' names must not vary.
_ARGUMENTS, _RESULTS = Encoder(function_values.short_name), Encoder()


class _Keeper(Handler, Protocol):
    def fault(self, error: ReplayError) -> None:
        """A run raises it, and again at its end. A capture only takes note."""


def frozen(function: _Function) -> _Function:
    """Put a tool that speaks no HTTP in the world lane: its arguments, and what came of them.

    Outside a run or a capture it is a plain call.
    """
    if isinstance(function, staticmethod | classmethod):
        return cast("_Function", type(function)(frozen(function.__func__)))
    tool = _Tool(function)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not (keeper := _keeper()) or not (request := tool.request(keeper, args, kwargs)):
            return function(*args, **kwargs)
        outcome = keeper.begin(request)
        if isinstance(outcome, Answer):
            return tool.replay(keeper, outcome)
        try:
            with live():
                result = function(*args, **kwargs)
        except Exception as error:
            tool.record(keeper, outcome, _RAISED, error)
            raise
        tool.record(keeper, outcome, _RETURNED, result)
        return result

    @wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        if not (keeper := _keeper()) or not (request := tool.request(keeper, args, kwargs)):
            return await function(*args, **kwargs)
        outcome = await keeper.abegin(request)
        if isinstance(outcome, Answer):
            return tool.replay(keeper, outcome)
        try:
            with live():
                result = await function(*args, **kwargs)
        except Exception as error:
            tool.record(keeper, outcome, _RAISED, error)
            raise
        tool.record(keeper, outcome, _RETURNED, result)
        return result

    return cast("_Function", call_async if inspect.iscoroutinefunction(function) else call)


frozen.__module__ = "replay"


def _keeper() -> _Keeper | None:
    handler = None if is_live() else routing.route()
    return cast("_Keeper", handler) if hasattr(handler, "fault") else None


class _Tool:
    def __init__(self, function: Callable[..., Any]) -> None:
        if not (callable(function) and hasattr(function, "__qualname__")):
            raise ReplayError(f"replay.frozen decorates a function, not {function!r}.")
        self._function, self._name = function, function_values.short_name(function)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ReplayError(
                f"replay.frozen cannot decorate {self._name}, a generator, which has no one "
                "result. Freeze a function that returns its items as a list."
            )
        try:
            self._signature = inspect.signature(function)
        except ValueError:  # Some built-in functions do not tell.
            self._signature = _ANY_ARGUMENTS
        first = next(iter(self._signature.parameters), None)
        self._receiver = first if first in ("self", "cls") else None

    def request(self, keeper: _Keeper, args: Any, kwargs: Any) -> Request | None:
        """`None` if a capture has to do without this call."""
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            if keeper.passive:
                return None
            raise TypeError(f"{self._function.__qualname__}() {error}") from None
        bound.apply_defaults()
        fields = {}
        for name, value in bound.arguments.items():
            if name == self._receiver:
                continue
            parameter = self._signature.parameters[name]
            try:
                is_rest = parameter.kind is parameter.VAR_POSITIONAL
                fields[name] = _ARGUMENTS.encode(list(value) if is_rest else value)
            except Exception as error:
                if value is not parameter.default:  # A sentinel says no more than its absence.
                    self._refuse(keeper, f"its argument {name!r}", error)
                    return None
        try:
            return Request(CALL, FUNCTION + self._name, (), writer("")(fields))
        except (ValueError, RecursionError) as error:
            self._refuse(keeper, "an argument", error)
            return None

    def record(self, keeper: _Keeper, tap: Tap | None, status: int, outcome: Any) -> None:
        if tap is None:
            return
        try:
            body = writer("")(_RESULTS.encode(outcome))
            if not keeper.passive:  # Better to hear of it now than at the first replay.
                Decoder(self._function).decode(json.loads(body))
        except Exception as error:
            self._refuse(keeper, "its result" if status == _RETURNED else "its exception", error)
            return
        tap.head(status, _JSON, usual_phrase(status))
        tap.chunk(body)
        tap.end()

    def replay(self, keeper: _Keeper, answer: Answer) -> Any:
        if answer.error:
            timed_out = answer.error.kind.endswith("timeout")
            raise (TimeoutError if timed_out else ConnectionError)(answer.error.message)
        assert answer.response
        try:
            outcome = self._read(answer.response)
        except Exception as error:
            cause = error if type(error) is ValueError else repr(error)
            fault = ReplayError(
                f"What {getattr(keeper, 'name', 'the cassette')} or a stub holds for {self._name} "
                f'cannot be used: {cause}. Mend it, or re-record it with record="all".'
            )
            keeper.fault(fault)
            raise fault from None
        if answer.response.status == _RAISED:
            raise outcome
        return outcome

    def _read(self, response: Response) -> Any:
        if response.media_type == "application/json":
            outcome = Decoder(self._function).decode(response.json())
        elif response.media_type:  # A stub's text, or what its handler returned.
            outcome = response.text
        else:
            outcome = response.body or None
        raised = response.status == _RAISED and isinstance(outcome, Exception)
        if response.status != _RETURNED and not raised:
            raise ValueError(
                f"its status is {response.status}, where a result has 200 and an exception, "
                'such as {"$exception": "builtins.KeyError", "args": ["4821"]}, has 500'
            )
        return outcome

    def _refuse(self, keeper: _Keeper, part: str, error: Exception) -> None:
        why = f"holds {error}" if isinstance(error, Unsupported) else f"gave {error!r}"
        keeper.fault(
            ReplayError(
                f"replay.frozen cannot record the call of {self._name}: {part} {why}. Freeze a "
                "function that takes and returns data: JSON-like values, tuples, sets, bytes, "
                "dates, decimals, UUIDs, paths, enums, dataclasses or pydantic models."
            )
        )
