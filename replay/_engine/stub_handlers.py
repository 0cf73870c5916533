"""The call of a stub's handler, which may be sync or async, for a client that may be either."""

import inspect
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import Any

from replay._errors import ReplayError
from replay._interaction.messages import Failure, Response
from replay._playback import stubs
from replay._playback.player import UseStub

__tracebackhide__ = True

# Hears of an exception that is a bug in the test, so that it fails the run even if it is caught.
OnBug = Callable[[BaseException], None]


def call_handler(use: UseStub, on_bug: OnBug) -> Response | Failure:
    """Return the outcome that the stub's handler gives."""
    try:
        return use.stub.outcome_of(_wait_for(use.stub.call_handler(use.request, use.parts)))
    except Exception as error:
        return _failure(error, on_bug)


async def await_handler(use: UseStub, on_bug: OnBug) -> Response | Failure:
    """Do what `call_handler` does, in the caller's event loop."""
    try:
        returned = use.stub.call_handler(use.request, use.parts)
        if inspect.isawaitable(returned):
            returned = await returned
        return use.stub.outcome_of(returned)
    except Exception as error:
        return _failure(error, on_bug)


def _failure(error: Exception, on_bug: OnBug) -> Failure:
    """Convert a timeout or a connection error to a `Failure`. Any other exception is a bug."""
    try:
        return stubs.failure(error)
    except ReplayError:
        on_bug(error)
        raise error from error.__cause__


def _wait_for(result: Any) -> Any:
    """Finish an async handler for a sync client, in another thread as a loop may run in this."""
    if not inspect.isawaitable(result):
        return result
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def wait(awaitable: Awaitable[Any]) -> Any:
        return await awaitable

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, wait(result)).result()
