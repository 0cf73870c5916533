"""`replay.frozen`: an adapter for a function.

A call is a `CALL` request whose body is the arguments. The response is the result with status
200, or the exception with status 500.
"""

import inspect
import json
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from replay._adapters import function_values, routing
from replay._adapters.function_values import Decoder, Encoder, Unsupported
from replay._adapters.routing import CallHandler, RunHandler
from replay._engine.handler import Answer, Tap, is_live, live
from replay._errors import ReplayError
from replay._interaction.json_body import writer
from replay._interaction.messages import Request, Response, usual_phrase

__tracebackhide__ = True


_Function = TypeVar("_Function", bound=Callable[..., Any])

_RETURNED = 200
_RAISED = 500
_JSON = (("content-type", "application/json"),)
_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)
# Arguments are compared as they are written, so their classes' names must not vary.
_ARGUMENTS = Encoder(function_values.short_name)
_RESULTS = Encoder()


def frozen(function: _Function) -> _Function:
    """Record and replay the calls of a function, as if they were requests in the world lane.

    Use it as a decorator on a tool that speaks no HTTP, such as a database query:

        @replay.frozen
        def find_total(order_id):
            return database.total(order_id)

    The arguments, without `self` or `cls`, are the request. The result or exception is the
    response. A replay does not run the function, and a call with other arguments is a miss.
    While the function does run, its own traffic is neither recorded nor guarded. A call counts as
    a write unless the `reads` setting names the function. Outside a run or a capture it is a plain
    call.

    Arguments and results may be JSON-like values, tuples, sets, bytes, dates, decimals, UUIDs,
    paths, enums, dataclasses and pydantic models. Nothing is pickled. Any other value fails a run
    with `ReplayError`, and makes a capture leave the call out.

    Args:
        function: A function or method, sync or async. It may be a static or class method.

    Returns:
        A function with the same signature.

    Raises:
        ReplayError: If `function` is a generator, or is not a function.
    """
    if isinstance(function, staticmethod | classmethod):
        return cast("_Function", type(function)(frozen(function.__func__)))
    tool = _Tool(function)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        run, handler = _route()
        if handler is None:
            return function(*args, **kwargs)
        request = tool.request(handler, args, kwargs)
        if request is None:
            return function(*args, **kwargs)
        outcome = handler.begin(request)
        if isinstance(outcome, Answer):
            assert run  # A capture never answers.
            return tool.replay(run, outcome)
        try:
            with live():
                result = function(*args, **kwargs)
        except Exception as error:
            tool.record(handler, outcome, _RAISED, error)
            raise
        tool.record(handler, outcome, _RETURNED, result)
        return result

    @wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        run, handler = _route()
        if handler is None:
            return await function(*args, **kwargs)
        request = tool.request(handler, args, kwargs)
        if request is None:
            return await function(*args, **kwargs)
        outcome = await handler.abegin(request)
        if isinstance(outcome, Answer):
            assert run  # A capture never answers.
            return tool.replay(run, outcome)
        try:
            with live():
                result = await function(*args, **kwargs)
        except Exception as error:
            tool.record(handler, outcome, _RAISED, error)
            raise
        tool.record(handler, outcome, _RETURNED, result)
        return result

    if inspect.iscoroutinefunction(function):
        return cast("_Function", call_async)
    return cast("_Function", call)


frozen.__module__ = "replay"


def _route() -> tuple[RunHandler | None, CallHandler | None]:
    """Return the caller's run, and the handler of a call made now: that run, or else a capture."""
    if is_live():
        return None, None
    run = routing.current_run()
    return run, run or routing.current_capture()


class _Tool:
    """A frozen function, with the translation of its calls to requests and responses."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not (callable(function) and hasattr(function, "__qualname__")):
            raise ReplayError(f"replay.frozen decorates a function, not {function!r}.")
        self._function = function
        self._name = function_values.short_name(function)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ReplayError(
                f"replay.frozen cannot decorate {self._name}, a generator, which has no one "
                "result. Freeze a function that returns its items as a list."
            )
        try:
            self._signature = inspect.signature(function)
        except ValueError:  # Some built-in functions have no signature.
            self._signature = _ANY_ARGUMENTS
        first = next(iter(self._signature.parameters), None)
        self._receiver = first if first in ("self", "cls") else None

    def request(self, handler: CallHandler, args: Any, kwargs: Any) -> Request | None:
        """Return a call as a request, or `None` if a capture has to leave the call out."""
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            if handler.passive:
                return None
            raise TypeError(f"{self._function.__qualname__}() {error}") from None
        bound.apply_defaults()
        fields = {}
        for name, value in bound.arguments.items():
            if name == self._receiver:
                continue
            parameter = self._signature.parameters[name]
            if parameter.kind is parameter.VAR_POSITIONAL:
                value = list(value)
            try:
                fields[name] = _ARGUMENTS.encode(value)
            except Exception as error:
                # A default that cannot be encoded, such as a sentinel, is just left out.
                if value is not parameter.default:
                    self._refuse(handler, f"its argument {name!r}", error)
                    return None
        try:
            return Request.for_function(self._name, writer("")(fields))
        except (ValueError, RecursionError) as error:
            self._refuse(handler, "an argument", error)
            return None

    def record(self, handler: CallHandler, tap: Tap | None, status: int, outcome: Any) -> None:
        """Give `tap` a live call's result or exception, as a response."""
        if tap is None:
            return
        try:
            body = writer("")(_RESULTS.encode(outcome))
            if not handler.passive:  # Better to hear of it now than at the first replay.
                Decoder(self._function).decode(json.loads(body))
        except Exception as error:
            part = "its result" if status == _RETURNED else "its exception"
            self._refuse(handler, part, error)
            return
        tap.head(status, _JSON, usual_phrase(status))
        tap.chunk(body)
        tap.end()

    def replay(self, run: RunHandler, answer: Answer) -> Any:
        """Return the result that `answer` holds, or raise its exception."""
        if answer.error:
            if answer.error.kind.endswith("timeout"):
                raise TimeoutError(answer.error.message)
            raise ConnectionError(answer.error.message)
        assert answer.response
        try:
            outcome = self._read(answer.response)
        except Exception as error:
            cause = error if type(error) is ValueError else repr(error)
            fault = ReplayError(
                f"What {run.name} or a stub holds for {self._name} "
                f'cannot be used: {cause}. Mend it, or re-record it with record="all".'
            )
            run.fault(fault)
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

    def _refuse(self, handler: CallHandler, part: str, error: Exception) -> None:
        """Report that `part` of a call cannot be encoded."""
        why = f"holds {error}" if isinstance(error, Unsupported) else f"gave {error!r}"
        handler.fault(
            ReplayError(
                f"replay.frozen cannot record the call of {self._name}: {part} {why}. Freeze a "
                "function that takes and returns data: JSON-like values, tuples, sets, bytes, "
                "dates, decimals, UUIDs, paths, enums, dataclasses or pydantic models."
            )
        )
