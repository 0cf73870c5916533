"""`run.world`."""

from collections.abc import Callable, Mapping
from typing import Any

from replay._errors import ReplayError
from replay._interaction.urls import UrlPattern
from replay._playback import stubs
from replay._playback.player import Player
from replay._playback.stubs import UNSET, Stub


class World:
    """The world lane, as far as the test writes it."""

    def __init__(self, player: Player) -> None:
        self._player = player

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
        """Answer requests to `url`, which may be a pattern, ahead of the cassette and older stubs.

        `when` limits it to requests whose body holds that subset. `error` is "timeout" or
        "refused". `handler(request, **named_parts)` returns a body or `(status, body)`.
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
        outcome = (
            stubs.response(status, headers, value=json, text=text)
            if error is None
            else stubs.failure(error)
        )
        pattern = UrlPattern(str(url), self._player.shaper.hosts)
        self._player.stubs.append(Stub(method.upper(), pattern, when, outcome, handler))
