"""What is folded behind a card: bodies, headers, arguments and long text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from replay._interaction import Interaction, Request, Response
from replay._interaction.jsonbody import NOT_JSON, parse, to_text
from replay._trace.phrases import plural

# One download must not make the page too large to open.
_LONGEST = 20_000
_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}\[\],:]|[^\s"{}\[\],:]+')


@dataclass(frozen=True, slots=True)
class Payload:
    title: str
    # All of it, since a diff must see a change that lies past what is shown.
    text: str
    # Headers and ids, which differ between two recordings of the same thing.
    is_incidental: bool = False

    @property
    def shown(self) -> str:
        return self.text[:_LONGEST]

    @property
    def left_out(self) -> int:
        return max(len(self.text) - _LONGEST, 0)


def of_value(title: str, value: object) -> Payload:
    return Payload(title, laid_out(value if isinstance(value, str) else to_text(value)))


def of_exchange(interaction: Interaction) -> Iterator[Payload]:
    request, response, error = interaction.request, interaction.response, interaction.error
    yield from _message("request", f"{request.method} {request.url}", request)
    if response:
        yield from _message("response", f"{response.status} {response.phrase}", response)
    if error:
        yield Payload("error", ": ".join(filter(None, (error.name or error.kind, error.message))))


def _message(side: str, first_line: str, message: Request | Response) -> Iterator[Payload]:
    head = (first_line, *(f"{name}: {value}" for name, value in message.headers))
    yield Payload(side, "\n".join(head), is_incidental=True)
    if body := message.body:
        text = message.text
        is_binary = b"\0" in body or text.count("\ufffd") * 20 > len(text)
        shown = f"({plural(len(body), 'byte')} of binary data)" if is_binary else laid_out(text)
        is_partial = isinstance(message, Response) and message.abandoned
        yield Payload(f"{side} body{', as far as it was read' if is_partial else ''}", shown)


def laid_out(text: str) -> str:
    """JSON with one item a line. Writing its value anew would turn 45.00 into 45.0."""
    if not text.lstrip().startswith(("{", "[")) or parse(text) is NOT_JSON:
        return text
    pieces: list[str] = []
    depth = size = 0
    for found in _TOKEN.finditer(text):
        if size > _LONGEST:
            return "".join(pieces) + text[found.start() :]
        token = found[0]
        depth += (token in ("{", "[")) - (token in ("}", "]"))
        if token in ("{", "[", ","):
            token += "\n" + "  " * depth
        elif token in ("}", "]"):
            token = "\n" + "  " * depth + token
        elif token == ":":
            token = ": "
        elif "\\u" in token:
            token = to_text(parse(token))
        pieces.append(token)
        size += len(token)
    return "".join(pieces)
