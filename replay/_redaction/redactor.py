"""Removes credentials from traffic and from text."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from replay._interaction import Interaction, Request, Response
from replay._redaction.credentials import Credentials
from replay._redaction.traffic import Rewriter


class Redactor:
    """Whatever needs no change comes back as the very same object. Safe for several threads."""

    def __init__(self, names: Iterable[str] = (), patterns: Iterable[str] = ()) -> None:
        """`names` and `patterns` are the settings `redact` and `redact_text`."""
        self._rewriter = Rewriter(Credentials(names, patterns))

    def learn(self, interactions: Iterable[Interaction]) -> None:
        """Remember the long secrets in this traffic, to remove them wherever else they appear."""
        self._rewriter.learn(interactions)

    def interactions(self, interactions: Sequence[Interaction]) -> list[Interaction]:
        """Learn from all of them, then redact each."""
        return self._rewriter.interactions(interactions)

    def request(self, request: Request) -> Request:
        """Learn from it, then redact it."""
        return self._rewriter.request(request)

    def text(self, text: str) -> str:
        """Redact any text: a string in a body, a URL, a line of a message."""
        return self._rewriter.text(text)

    def value(self, value: Any) -> Any:
        """Redact a JSON-like value. If any of it changes, all comes back as JSON's types."""
        return self._rewriter.value(value)


def find_credentials(interactions: Sequence[Interaction], redactor: Redactor) -> list[str]:
    """The places that still hold a credential, counted from 1. Never the credential itself."""
    pairs = zip(interactions, redactor.interactions(interactions), strict=True)
    return [
        f"interaction {number}, {redactor.text(place)}"
        for number, (old, new) in enumerate(pairs, 1)
        if new is not old
        for place in dict.fromkeys(_changes(old, new))
    ]


def _changes(old: Interaction, new: Interaction) -> Iterator[str]:
    if old.request.url != new.request.url:
        yield "request URL"
    yield from _changed_headers("request", old.request, new.request)
    if old.request.content is not new.request.content:
        yield "request body"
    if old.response and new.response:
        if old.response.reason != new.response.reason:
            yield "response reason"
        yield from _changed_headers("response", old.response, new.response)
        if old.response.body != new.response.body:
            yield "response body"
    if old.error != new.error:
        yield "error message"
    if old.after is not new.after:
        yield "the writes before it"


def _changed_headers(side: str, old: Request | Response, new: Request | Response) -> Iterator[str]:
    for name, value in old.headers:
        if name != "content-length" and (name, value) not in new.headers:
            yield f"{side} header {name}"
