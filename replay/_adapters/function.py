"""`replay.frozen` and `replay.tool`: adapters for a function.

A call is a `CALL` request whose body is the arguments. The response is the result with status
200, or the exception with status 500.
"""

import inspect
import json
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, TypeVar, cast, overload

from replay._adapters import function_values, large_values, plain_values, routing
from replay._adapters.function_values import Decoder, Encoder, Unsupported
from replay._adapters.large_values import Dialect
from replay._adapters.routing import CallHandler, RunHandler
from replay._adapters.translate import report_live
from replay._engine.cancellation import report_cancellation
from replay._engine.handler import Answer, Tap, is_live, live
from replay._errors import ReplayError, did_you_mean
from replay._interaction.json_body import writer
from replay._interaction.messages import Request, Response, usual_phrase
from replay._playback.imported import RESULT_TYPE
from replay._trace.declared_tools import declare

__tracebackhide__ = True


_Function = TypeVar("_Function", bound=Callable[..., Any])

# In place of the function, where a decorator is given its options first.
_LATER: Any = ...
_RETURNED = 200
_RAISED = 500
_JSON = (("content-type", "application/json"),)
_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)
# Arguments are compared as they are written, so their classes' names must not vary.
_ARGUMENTS = Encoder(function_values.short_name)
_RESULTS = Encoder()
# A capture writes a large value in steps, so that it does not pause its service.
_LARGE_ARGUMENTS = Dialect(_ARGUMENTS.encode, _ARGUMENTS.outline)
_LARGE_RESULTS = Dialect(_RESULTS.encode, _RESULTS.outline)
# What frameworks pass to a tool beside the model's arguments, by top-level package.
_CONTEXT_CLASSES = {
    "agents": {"RunContextWrapper"},
    "autogen_core": {"CancellationToken"},
    "fastmcp": {"Context"},
    "google": {"ReadonlyContext", "ToolContext"},
    "langchain_core": {"BaseCallbackManager", "BaseRunManager"},
    "langgraph": {"BaseStore", "Runtime", "ToolRuntime"},
    "mcp": {"Context"},
    "pydantic_ai": {"RunContext"},
    "strands": {"Agent", "BidiAgent", "ToolContext"},
    "workflows": {"Context"},
}
# LangChain passes plain dicts and strings, and only the annotation tells them from arguments.
_INJECTED = re.compile(r"\b(RunnableConfig|Injected(State|Store|ToolArg|ToolCallId))\b")


@overload
def frozen(function: _Function, *, ignore: Collection[str] = ()) -> _Function: ...
@overload
def frozen(*, ignore: Collection[str] = ()) -> Callable[[_Function], _Function]: ...
def frozen(function: Any = _LATER, *, ignore: Collection[str] = ()) -> Any:
    """Record and replay the calls of a function, as if they were requests in the world lane.

    Use it as a decorator on a tool that speaks no HTTP, such as a database query:

        @replay.frozen
        def find_total(order_id):
            return database.total(order_id)

    The arguments, without `self` or `cls`, are the request. The result or exception is the
    response. A replay does not run the function, and a call with other arguments is a miss.
    While the function does run, its own traffic is neither recorded nor guarded. A call counts as
    a write unless the `reads` setting names the function. Outside a run or a capture it is a plain
    call, except that one from a case's wider fixture, or from work that has outlived its run, is
    reported or refused as a request is.

    Arguments and results may be JSON-like values, tuples, sets, bytes, dates, decimals, UUIDs,
    paths, enums, dataclasses and pydantic models. Nothing is pickled. Any other value fails a run
    with `ReplayError`, and makes a capture leave the call out.

    Args:
        function: A function or method, sync or async. It may be a static or class method.
        ignore: Names of arguments to leave out, such as a connection. The context objects of the
            known frameworks are left out unasked.

    Returns:
        A function with the same signature.

    Raises:
        ReplayError: If `function` is a generator, or is not a function.
    """
    if function is _LATER:
        return partial(frozen, ignore=ignore)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(frozen(function.__func__, ignore=ignore))
    tool = _FrozenFunction(function, ignore)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        run, handler = _route(tool.name)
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
        run, handler = _route(tool.name)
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
        except BaseException as error:
            if outcome:
                report_cancellation(outcome.fail, error)
            raise
        await tool.record_async(handler, outcome, result)
        return result

    return call_async if inspect.iscoroutinefunction(function) else call


@overload
def tool(
    function: _Function, *, name: str | None = None, ignore: Collection[str] = ()
) -> _Function: ...
@overload
def tool(
    *, name: str | None = None, ignore: Collection[str] = ()
) -> Callable[[_Function], _Function]: ...
def tool(function: Any = _LATER, *, name: str | None = None, ignore: Collection[str] = ()) -> Any:
    """Put each call of a function in the trace and the cassette, as a tool call.

    It is for tools that the model's replies do not show, as when an agent writes code that calls
    them. The function really runs in every mode, and its own requests are recorded and replayed as
    usual. A call that the model asked for natively is counted once.

    Args:
        function: A function or method, sync or async. It may be a static or class method.
        name: The tool's name in the trace, if it is not the function's.
        ignore: Names of arguments to leave out, such as a connection. The context objects of the
            known frameworks are left out unasked.

    Returns:
        A function with the same signature and docstring.

    Raises:
        ReplayError: If `function` is a generator, or is not a function.
    """
    if function is _LATER:
        return partial(tool, name=name, ignore=ignore)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(tool(function.__func__, name=name, ignore=ignore))
    arguments = _Arguments(function, ignore, "replay.tool")
    tool_name = name or function.__name__

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with _noting(tool_name, arguments, args, kwargs) as note_result:
            return note_result(function(*args, **kwargs))

    @wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with _noting(tool_name, arguments, args, kwargs) as note_result:
            return note_result(await function(*args, **kwargs))

    wrapper = call_async if inspect.iscoroutinefunction(function) else call
    declare(tool_name, wrapper, is_at_import=_is_importing(function))
    return wrapper


frozen.__module__ = tool.__module__ = "replay"


def _is_importing(function: Any) -> bool:
    """Whether the module of `function` is being imported, so that it is decorated for good."""
    spec = getattr(sys.modules.get(function.__module__), "__spec__", None)
    return bool(getattr(spec, "_initializing", False))


@contextmanager
def _noting(
    name: str, arguments: "_Arguments", args: Any, kwargs: Any
) -> Iterator[Callable[[Any], Any]]:
    """Note one call of a tool. Yield a function that notes its result and returns it."""
    tap = None
    if handler := _route()[1]:
        try:
            given = arguments.bind(args, kwargs, with_defaults=False)
        except TypeError:  # The call itself is about to say so, and it still counts as one.
            given = kwargs
        fields = {key: given[key] for key in given if not arguments.is_injected(key)}
        if pieces := _in_steps(handler, fields, plain_values.DIALECT):
            body = b"".join(pieces)
        else:
            body = writer("")({key: plain_values.as_data(value) for key, value in fields.items()})
        tap = cast("Tap | None", handler.begin(Request.for_tool(name, body)))

    def note(status: int, outcome: Any) -> Any:
        if handler and tap:
            pieces = _in_steps(handler, outcome, plain_values.DIALECT)
            _finish(tap, status, pieces or [writer("")(plain_values.as_data(outcome))])
        return outcome

    try:
        yield partial(note, _RETURNED)
    except BaseException as error:
        note(_RAISED, f"{type(error).__name__}: {error}")
        raise


def _in_steps(handler: CallHandler, value: Any, dialect: Dialect) -> list[bytes] | None:
    """Return the JSON of a value in pieces, if it is large and meant for a capture."""
    if not handler.passive:
        return None
    return large_values.write(value, dialect)


def _finish(tap: Tap, status: int, pieces: list[bytes]) -> None:
    tap.head(status, _JSON, usual_phrase(status))
    for piece in pieces:
        tap.chunk(piece)
    tap.end()


def _route(frozen_name: str | None = None) -> tuple[RunHandler | None, CallHandler | None]:
    """Return the caller's run, and the handler of a call made now: that run, or else a capture.

    With no run, a frozen function is about to go live. Whoever watches the caller, as in a wider
    fixture or in work that has outlived its run, hears of that and may raise to refuse it.
    """
    if is_live():
        return None, None
    if run := routing.current_run():
        return run, run
    if frozen_name:
        report_live("a call", frozen_name)
    return None, routing.current_capture()


class _Arguments:
    """The arguments that count in the calls of one function."""

    def __init__(self, function: Any, ignore: Collection[str], decorator: str) -> None:
        if not (callable(function) and hasattr(function, "__qualname__")):
            raise ReplayError(f"{decorator} decorates a function, not {function!r}.")
        name = function_values.short_name(function)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ReplayError(
                f"{decorator} cannot decorate {name}, a generator, which has no one "
                "result. Decorate a function that returns its items as a list."
            )
        try:
            self.signature = inspect.signature(function)
        except ValueError:  # Some built-in functions have no signature.
            self.signature = _ANY_ARGUMENTS
        parameters = self.signature.parameters
        self._ignored = {ignore} if isinstance(ignore, str) else set(ignore)
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        for unknown in sorted(self._ignored - parameters.keys()):
            if not takes_any:
                raise ReplayError(
                    f"{decorator}: {name} has no argument {unknown!r} to ignore."
                    + did_you_mean(unknown, parameters)
                )
        self._ignored.update({"self", "cls"}.intersection(list(parameters)[:1]))

    def bind(self, args: Any, kwargs: Any, *, with_defaults: bool) -> dict[str, Any]:
        """Return a call's arguments by name, or raise `TypeError` as the function would."""
        bound = self.signature.bind(*args, **kwargs)
        if with_defaults:
            bound.apply_defaults()
        given: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            parameter = self.signature.parameters[name]
            if not self._counts(name, value):
                continue
            if parameter.kind is parameter.VAR_POSITIONAL:
                value = [item for item in value if not _is_context(item)]
            elif parameter.kind is parameter.VAR_KEYWORD:
                value = {key: item for key, item in value.items() if self._counts(key, item)}
                if not with_defaults:
                    given |= value
                    continue
            given[name] = value
        return given

    def is_injected(self, name: str) -> bool:
        """Whether the argument's annotation says that the framework supplies it."""
        parameter = self.signature.parameters.get(name)
        return bool(parameter and _INJECTED.search(str(parameter.annotation)))

    def _counts(self, name: str, value: Any) -> bool:
        return not (name in self._ignored or _is_context(value))


def _is_context(value: Any) -> bool:
    return any(
        cls.__name__ in _CONTEXT_CLASSES.get(cls.__module__.partition(".")[0], ())
        for cls in type(value).__mro__
    )


class _FrozenFunction:
    """A frozen function, with the translation of its calls to requests and responses."""

    def __init__(self, function: Callable[..., Any], ignore: Collection[str]) -> None:
        self._arguments = _Arguments(function, ignore, "replay.frozen")
        self._function = function
        self.name = function_values.short_name(function)

    def request(self, handler: CallHandler, args: Any, kwargs: Any) -> Request | None:
        """Return a call as a request, or `None` if a capture has to leave the call out."""
        try:
            given = self._arguments.bind(args, kwargs, with_defaults=True)
        except TypeError as error:
            if handler.passive:
                return None
            raise TypeError(f"{self._function.__qualname__}() {error}") from None
        if pieces := _in_steps(handler, given, _LARGE_ARGUMENTS):
            return Request.for_function(self.name, b"".join(pieces))
        fields = {}
        for name, value in given.items():
            try:
                fields[name] = _ARGUMENTS.encode(value)
            except Exception as error:
                # A sentinel for a default, or what the framework injects, is just left out.
                default = self._arguments.signature.parameters[name].default
                if value is not default and not self._arguments.is_injected(name):
                    advice = f' Or leave it out, with @replay.frozen(ignore=["{name}"]).'
                    self._refuse(handler, f"its argument {name!r}", error, advice)
                    return None
        try:
            return Request.for_function(self.name, writer("")(fields))
        except (ValueError, RecursionError) as error:
            self._refuse(handler, "an argument", error)
            return None

    def record(self, handler: CallHandler, tap: Tap | None, status: int, outcome: Any) -> None:
        """Give `tap` a live call's result or exception, as a response."""
        if tap is None:
            return
        if pieces := _in_steps(handler, outcome, _LARGE_RESULTS):
            _finish(tap, status, pieces)
            return
        try:
            body = writer("")(_RESULTS.encode(outcome))
            if not handler.passive:  # Better to hear of it now than at the first replay.
                Decoder(self._function).decode(json.loads(body))
        except Exception as error:
            part = "its result" if status == _RETURNED else "its exception"
            self._refuse(handler, part, error)
            return
        _finish(tap, status, [body])

    async def record_async(self, handler: CallHandler, tap: Tap | None, result: Any) -> None:
        """Do as `record` does, and let other tasks run while a capture gets a large result."""
        if tap and handler.passive:
            try:
                pieces = await large_values.write_async(result, _LARGE_RESULTS)
            except BaseException as error:
                report_cancellation(tap.fail, error)
                raise
            if pieces:
                _finish(tap, _RETURNED, pieces)
                return
        self.record(handler, tap, _RETURNED, result)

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
                f"What {run.name} or a stub holds for {self.name} "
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
        elif response.media_type == RESULT_TYPE:
            outcome = plain_values.read_result(self._function, response.text)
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

    def _refuse(self, handler: CallHandler, part: str, error: Exception, advice: str = "") -> None:
        """Report that `part` of a call cannot be encoded."""
        why = f"holds {error}" if isinstance(error, Unsupported) else f"gave {error!r}"
        handler.fault(
            ReplayError(
                f"replay.frozen cannot record the call of {self.name}: {part} {why}. Freeze a "
                "function that takes and returns data: JSON-like values, tuples, sets, bytes, "
                f"dates, decimals, UUIDs, paths, enums, dataclasses or pydantic models.{advice}"
            )
        )
