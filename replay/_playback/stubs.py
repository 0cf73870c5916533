"""Stubs: answers for the world lane that are written in the test."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from replay._errors import ReplayError, did_you_mean
from replay._interaction import bodies, urls
from replay._interaction.messages import Failure, FailureKind, Request, Response

UNSET: Any = type("Unset", (), {"__repr__": lambda _: "..."})()

_ERRORS: dict[str, Failure] = {
    "timeout": Failure("timeout", "timed out"),
    "refused": Failure("refused", "Connection refused"),
}
# Matched against the names of an exception's classes, so that any client's will do.
_ERROR_WORDS: tuple[tuple[str, FailureKind], ...] = (
    ("ConnectTimeout", "connect_timeout"),
    ("Timeout", "timeout"),
    ("Connect", "refused"),
)


@dataclass(frozen=True, slots=True)
class Stub:
    """One call of `run.world.stub`: the requests that it answers, and how."""

    method: str
    url: urls.UrlPattern
    when: Mapping[str, Any] | None
    # A handler's return value becomes the body, with this status and these headers.
    outcome: Response | Failure
    handler: Callable[..., Any] | None

    def match(self, request: Request) -> dict[str, str] | None:
        """Return the URL's named parts, if this stub answers the request."""
        if request.method != self.method:
            return None
        parts = self.url.match(request.method, request.url)
        if parts is None or self.when is None or _holds(body_fields(request), self.when):
            return parts
        return None

    def call_handler(self, request: Request, parts: Mapping[str, str]) -> Any:
        """Call the test's handler with the request and the named parts of its URL."""
        assert self.handler
        return self.handler(request, **parts)

    def outcome_of(self, returned: Any) -> Response:
        """Build a response from a handler's body, `(status, body)` or `(status, body, headers)`."""
        assert isinstance(self.outcome, Response)
        status = self.outcome.status
        headers = dict(self.outcome.headers)
        if isinstance(returned, tuple):
            if len(returned) not in (2, 3) or not isinstance(returned[0], int):
                raise ReplayError(
                    f"The handler for {self.method} {self.url.source} returned a tuple that is "
                    "not (status, body) or (status, body, headers)."
                )
            status, returned, *more = returned
            headers |= {name.lower(): value for given in more for name, value in given.items()}
        if isinstance(returned, str | bytes):
            return response(status, headers, text=returned)
        if returned is None:
            return response(status, headers)
        return response(status, headers, value=returned)


def response(
    status: int,
    headers: Mapping[str, str] | None,
    *,
    value: Any = UNSET,
    text: str | bytes | None = None,
) -> Response:
    """Build a stub's response, whose body is the JSON `value`, or `text`, or empty."""
    if not isinstance(status, int) or not 200 <= status <= 599:
        raise ReplayError(f"A stub's status must be from 200 to 599, not {status!r}.")
    given = {name.lower(): str(header) for name, header in (headers or {}).items()}
    body = b"" if text is None else text
    if value is not UNSET:
        try:
            body = json.dumps(value, ensure_ascii=False)
        except (TypeError, ValueError) as error:
            raise ReplayError(f"A stub's body cannot be written as JSON: {error}.") from None
        given.setdefault("content-type", "application/json")
    elif isinstance(text, str):
        given.setdefault("content-type", "text/plain; charset=utf-8")
    if not isinstance(body, str | bytes):
        raise ReplayError(f"A stub's text must be a string, not {type(body).__name__}. Use json=.")
    head = Response(status, tuple(given.items()))
    if isinstance(body, str):
        body = body.encode(head.charset)
    return Response(int(status), head.headers, body)


def failure(error: str | BaseException | type[BaseException]) -> Failure:
    """Convert a stub's `error`, which is a name or any client's exception, to a `Failure`."""
    if isinstance(error, str) and (word := error.strip().lower()) in _ERRORS:
        return _ERRORS[word]
    if not isinstance(error, str):
        cls = error if isinstance(error, type) else type(error)
        names = " ".join(base.__name__ for base in cls.__mro__)
        for word, kind in _ERROR_WORDS:
            if word in names:
                message = "" if isinstance(error, type) else str(error)
                return Failure(kind, message or _ERRORS.get(kind, _ERRORS["timeout"]).message)
    raise ReplayError(
        f'A stub\'s error is "timeout" or "refused", not {error!r}.'
        + did_you_mean(str(error), _ERRORS)
    )


def body_fields(request: Request) -> Any:
    """Return the part of a request that `when` is compared with."""
    kind, fields = bodies.read_fields(request)
    if kind == "multipart":
        return {name: bodies.decode_text(parts[-1].content) for name, parts in fields.items()}
    return fields


def _holds(actual: Any, wanted: Any) -> bool:
    if isinstance(wanted, Mapping):
        return isinstance(actual, dict) and all(
            key in actual and _holds(actual[key], value) for key, value in wanted.items()
        )
    if isinstance(wanted, int | float) and isinstance(wanted, bool) != isinstance(actual, bool):
        return False
    return bool(wanted == actual)
