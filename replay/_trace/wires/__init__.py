"""The wire formats, and so which requests are in the model lane."""

from replay._interaction import Request, urls
from replay._trace.wires import openai_chat
from replay._trace.wires.wire import Wire

WIRES = (openai_chat.WIRE,)


def may_be_model(request: Request) -> bool:
    """By method and path alone, so cheap. True of every request that `is_model` is true of."""
    path = urls.split(request.url).path
    return request.method == "POST" and any(wire.path.search(path) for wire in WIRES)


def wire_of(request: Request) -> Wire | None:
    """The format of a request that asks a model for its next turn."""
    if request.method != "POST":
        return None
    path = urls.split(request.url).path
    return next((w for w in WIRES if w.path.search(path) and w.claims(request.fields)), None)


def is_model(request: Request) -> bool:
    """Whether the request is in the model lane: a turn, an embedding, a count of tokens."""
    return wire_of(request) is not None


def is_pure(request: Request) -> bool:
    """Whether a model request gives the same answer each time, as an embedding does."""
    return False
