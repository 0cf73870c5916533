"""The wire formats, and so which requests are in the model lane."""

from functools import lru_cache

from replay._interaction import Request, urls
from replay._trace.wires import anthropic, converse, gemini, ollama, openai_chat, openai_responses
from replay._trace.wires.endpoints import ENDPOINTS, Endpoint
from replay._trace.wires.wire import Wire

__all__ = ["WIRES", "Wire", "is_model", "is_pure", "may_be_model", "wire_by_shape", "wire_of"]

# Chat completions is last because its requests resemble those of several others.
WIRES = (
    anthropic.WIRE,
    anthropic.IN_A_CLOUD,
    converse.WIRE,
    gemini.WIRE,
    ollama.WIRE,
    openai_responses.WIRE,
    openai_chat.WIRE,
)


def may_be_model(request: Request) -> bool:
    """By method and path alone, so cheap. True of every request that `is_model` is true of."""
    return any(_candidates(request.method, urls.split(request.url).path))


def wire_of(request: Request) -> Wire | None:
    """The format of a request that asks a model for its next turn."""
    wires, _ = _candidates(request.method, urls.split(request.url).path)
    return next((wire for wire in wires if wire.claims(request.fields)), None)


def is_model(request: Request) -> bool:
    """Whether the request is in the model lane: a turn, an embedding, a count of tokens."""
    return wire_of(request) is not None or _endpoint_of(request) is not None


def is_pure(request: Request) -> bool:
    """Whether a model request gives the same answer each time, as an embedding does."""
    endpoint = _endpoint_of(request)
    return endpoint is not None and endpoint.pure and wire_of(request) is None


def wire_by_shape(request: Request) -> Wire | None:
    """The likeliest format of a request that `model_urls` put in the model lane."""
    if request.method != "POST":
        return None
    fields = request.fields
    if request.header("anthropic-version") and anthropic.WIRE.claims(fields):
        return anthropic.WIRE  # A plain request to it could as well be a chat completion.
    return next((wire for wire in WIRES if wire.resembles(fields)), None)


def _endpoint_of(request: Request) -> Endpoint | None:
    _, endpoints = _candidates(request.method, urls.split(request.url).path)
    return next((endpoint for endpoint in endpoints if endpoint.claims(request)), None)


@lru_cache(maxsize=1024)
def _candidates(method: str, path: str) -> tuple[tuple[Wire, ...], tuple[Endpoint, ...]]:
    return (
        tuple(wire for wire in WIRES if method == "POST" and wire.path.search(path)),
        tuple(e for e in ENDPOINTS if method in e.methods and e.path.search(path)),
    )
