"""`Run`, with its `World` and its `Model`, which a test holds while its agent runs."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from os import PathLike
from typing import TYPE_CHECKING, Any
from uuid import UUID

from replay._engine.engine import Engine
from replay._engine.handler import aside
from replay._errors import ReplayError
from replay._interaction.messages import Failure, Response
from replay._playback import stubs
from replay._playback.model_stubs import ModelStub, error_response
from replay._playback.stubs import UNSET, Stub

if TYPE_CHECKING:
    from replay._trace.trace import Trace


class World:
    """The world lane, as far as the test writes it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def stub(
        self,
        method: str,
        url: str,
        *,
        json: Any = UNSET,
        text: str | None = None,
        status: int = 200,
        headers: Mapping[str, str] | None = None,
        when: Mapping[str, Any] | None = None,
        error: str | BaseException | type[BaseException] | None = None,
        handler: Callable[..., Any] | None = None,
    ) -> None:
        """Answer requests to the world ahead of the cassette and of older stubs.

        Args:
            method: The HTTP method, or "CALL" for a frozen function.
            url: The URL, which may be a pattern with `*` and `{named}` parts.
            json: The body of the answer, as a JSON value.
            text: The body of the answer, as text.
            status: The status of the answer.
            headers: The headers of the answer.
            when: A subset that the request's body must hold for the stub to answer it.
            error: "timeout", "refused" or such an exception, to fail the request with.
            handler: A function of the request and the URL's named parts, which returns a body,
                `(status, body)` or `(status, body, headers)`. It may be async.
        """
        __tracebackhide__ = True
        given = [json is not UNSET, text is not None, error is not None, handler is not None]
        if sum(given) > 1:
            raise ReplayError("A stub takes only one of json=, text=, error= and handler=.")
        if not (isinstance(method, str) and method.isalpha()):
            raise ReplayError(f'A stub starts with a method, such as "GET", not {method!r}.')
        if handler is not None and not callable(handler):
            raise ReplayError(f"A stub's handler must be a function, not {handler!r}.")
        if when is not None and not isinstance(when, Mapping):
            raise ReplayError(f"A stub's when= must be a dict, not {when!r}.")
        if json == {...}:
            raise ReplayError("Put the body that the world should answer with in place of {...}.")
        outcome: Response | Failure
        if error is None:
            outcome = stubs.response(status, headers, value=json, text=text)
        else:
            outcome = stubs.failure(error)
        pattern = self._engine.url_pattern(str(url))
        self._engine.add_stub(Stub(method.upper(), pattern, when, outcome, handler))


class Model:
    """The model lane, as far as the test writes it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def stub(
        self,
        *,
        step: int,
        status: int | None = None,
        error: str | BaseException | type[BaseException] | None = None,
    ) -> None:
        """Fail one model request, once. A retry gets the recording, or the live model.

        A second stub for the same step fails the retry too. A stub that fails no request fails
        the run.

        Args:
            step: The number of the step whose request fails, counted from 1 as in the trace.
            status: The status to fail it with, from 400 to 599.
            error: "timeout", "refused" or such an exception, to fail it with.
        """
        __tracebackhide__ = True
        if type(step) is not int or step < 1:
            raise ReplayError(f"A model stub's step is counted from 1, and cannot be {step!r}.")
        outcome: Response | Failure
        if status is not None and error is None:
            outcome = error_response(status)
        elif error is not None and status is None:
            outcome = stubs.failure(error)
        else:
            raise ReplayError("A model stub takes either status= or error=.")
        self._engine.model_stubs.waiting.append(ModelStub(step, outcome))


class Run:
    """One execution of the agent against a cassette, as `replay.use` and `agent_run` give it."""

    __module__ = "replay"

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.world = World(engine)
        """The world lane, where the test can stub the backend's answers."""
        self.model = Model(engine)
        """The model lane, where the test can make a request fail."""

    @property
    def trace(self) -> "Trace":
        """What the agent has done in this run so far. It is never the stored trace."""
        return self._engine.trace()

    def bind(self, **values: str | int | PathLike[str] | UUID) -> None:
        """Name values that differ from run to run, such as a working folder.

        A recording stores the name in place of the value. At replay, requests must hold this
        run's value there, and responses get it put back in.
        """
        __tracebackhide__ = True
        self._engine.bind(values)

    def aside(self) -> AbstractContextManager[None]:
        """Return a block whose traffic is recorded and replayed, but is not in the trace.

        It is for a judge or a simulated user. Tasks and pools' jobs that start inside the block
        are aside until it ends, while the agent's work in other tasks and threads is not.
        """
        return aside()

    def __repr__(self) -> str:
        return f"<Run of {self._engine.name}>"
