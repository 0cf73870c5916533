"""Recorded answers for an MCP session that is opened ahead of the runs that will use it.

A fixture of wider scope shakes hands with its server while no run is open. Each case that uses the
session stores that handshake, so any of their cassettes can answer it, and no server has to start.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from replay._cassette.cassette import Cassette
from replay._interaction.messages import Interaction, Request, Response
from replay._matching import mcp

Source = Callable[[], Iterable[Cassette]]

# A stack, since one fixture may ask for another. A fixture's task has a context of its own.
_sources: list[Source] = []


@contextmanager
def answered_from(source: Source) -> Iterator[None]:
    """Let the cassettes that `source` gives answer the sessions that open inside the block."""
    _sources.append(source)
    try:
        yield
    finally:
        _sources.pop()


def are_expected() -> bool:
    """Whether a session that opens now is for runs to come."""
    return bool(_sources)


def find(request: Request) -> Response | None:
    """Return the recorded answer to a message of a handshake, or to a listing."""
    if not _sources:
        return None
    for cassette in _sources[-1]():
        found = [each for each in cassette.interactions if _asks_the_same(each, request)]
        # Servers that share an address differ in this header.
        place = request.header(mcp.UPKEEP_HEADER)
        found.sort(key=lambda each: each.request.header(mcp.UPKEEP_HEADER) != place)
        if found and found[0].response:
            return mcp.with_live_ids(found[0].response, found[0].request, request)
    return None


def _asks_the_same(recorded: Interaction, request: Request) -> bool:
    if not recorded.request.url.startswith(mcp.STDIO) or "method" not in recorded.request.fields:
        return False
    return not recorded.error and _what_counts(recorded.request) == _what_counts(request)


def _what_counts(request: Request) -> tuple[str, str, Any]:
    server, _, query = request.url.removeprefix(mcp.STDIO).partition("?")
    return server.partition("/")[0], query, mcp.without_per_request_fields(request.fields)
