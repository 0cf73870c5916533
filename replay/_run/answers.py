"""Makes the answer that an adapter hands over, from a recording or from a stub."""

import inspect
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any

from replay._adapters.contract import Answer
from replay._interaction import Failure, Interaction, Request, Response, events
from replay._playback.decisions import UseStub
from replay._trace import wires

_RETRIED = (408, 409, 429)


def replayed(interaction: Interaction, past_end: Callable[[Request], None]) -> Answer:
    response = interaction.response
    if response is None:
        return Answer(None, interaction.error)
    if interaction.lane == "model" and (response.status in _RETRIED or response.status >= 500):
        # SDKs back off before they retry, unless this header says how long to wait.
        others = (header for header in response.headers if header[0] != "retry-after-ms")
        response = replace(response, headers=(*others, ("retry-after-ms", "1")))
    if response.abandoned and not _may_end(interaction, response):
        return Answer(response, at_end=partial(past_end, interaction.request))
    return Answer(response, interaction.error)


def _may_end(interaction: Interaction, response: Response) -> bool:
    """Whether an abandoned body can end where it does without passing for the whole."""
    if wire := wires.wire_of(interaction.request):
        return wire.read_reply(response).finished  # SDKs stop reading at the closing event.
    return response.media_type in events.STREAMS  # The world's streams may be endless.


def call_handler(use: UseStub) -> Any:
    """What the stub's handler returns, which may have to be awaited."""
    assert use.stub.handler
    return use.stub.handler(use.request, **use.parts)


def wait_for(result: Any) -> Any:
    """For an async handler behind a sync client, in whose thread a loop may be running."""
    if not inspect.isawaitable(result):
        return result
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def wait(awaitable: Awaitable[Any]) -> Any:
        return await awaitable

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, wait(result)).result()


def from_outcome(use: UseStub, outcome: Response | Failure) -> Interaction:
    if isinstance(outcome, Failure):
        return Interaction(use.request, None, outcome)
    return Interaction(use.request, outcome)
