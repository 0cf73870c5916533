"""Removes credentials from traffic and from text."""

from collections.abc import Iterable, Sequence

from replay._interaction import Interaction, Request

# Safe in a URL, a header, a cookie and a JSON string, and unlikely to be in anyone's prompt.
MARKER = "__REDACTED__"


class Redactor:
    def __init__(self, names: Iterable[str] = (), patterns: Iterable[str] = ()) -> None:
        """`names` and `patterns` are the settings `redact` and `redact_text`."""

    def learn(self, interactions: Iterable[Interaction]) -> None:
        """Remember the long secrets in this traffic, to remove them wherever else they appear."""

    def interactions(self, interactions: Sequence[Interaction]) -> list[Interaction]:
        """Learn from all of them, then redact each."""
        return list(interactions)

    def request(self, request: Request) -> Request:
        """Learn from it, then redact it."""
        return request

    def text(self, text: str) -> str:
        """Redact any text: a string in a body, a URL, a line of a message."""
        return text
