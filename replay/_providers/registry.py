"""The table of providers and endpoints, which decides what is in the model lane."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

from replay._interaction import urls
from replay._interaction.messages import Interaction, Request
from replay._providers import (
    anthropic,
    bedrock,
    bedrock_text,
    cohere,
    gemini,
    gemini_interactions,
    ollama,
    openai_chat,
    openai_responses,
    socket_events,
)
from replay._providers.base import Provider
from replay._providers.fields import string
from replay._regex import Regex

RequestTest = Callable[[Request], bool]


@dataclass(frozen=True, slots=True)
class Endpoint:
    """An API in the model lane that gives no turn. A `pure` one always answers alike."""

    methods: tuple[str, ...]
    path: Regex[str]
    matches_request: RequestTest
    pure: bool


def _endpoint(
    path: str,
    matches_request: RequestTest = lambda _: True,
    *,
    methods: str = "POST",
    pure: bool = False,
) -> Endpoint:
    return Endpoint(tuple(methods.split()), Regex(f"(?:{path})/?$"), matches_request, pure)


def _with(*names: str) -> RequestTest:
    return lambda request: not request.fields.keys().isdisjoint(names)


def _with_model_and(*names: str) -> RequestTest:
    return lambda request: bool(string(request.fields.get("model"))) and _with(*names)(request)


def _is_moderation(request: Request) -> bool:
    return request.fields.keys() - {"model"} == {"input"}


def _is_at_openai(request: Request) -> bool:
    """Go by the address, since a new conversation's body is often just `{}`."""
    url = urls.split(request.url)
    return f".{url.host}".endswith(".api.openai.com") or "/openai/" in url.path


def _is_at_google(request: Request) -> bool:
    url = urls.split(request.url)
    has_key = request.header("x-goog-api-key") is not None
    return has_key or url.host.endswith(".googleapis.com") or "/locations/" in url.path


_BEDROCK = bedrock.MODEL_PATH
_GOOGLE = r"/(?:models|tunedModels|endpoints)/[^/]+"
_AZURE = r"/openai/deployments/[^/]+"
# Longer than a UUID, which is what a shop would put after the same prefix.
_OPENAI_ID = r"[0-9a-f]{48,}"

# Requests that are in the model lane but are no turn, and so add nothing to the trace.
#
# Each row must tell the provider's endpoint from a shop's own of the same name. Where that cannot
# be done there is no row, since re-recording sends the model lane live.
ENDPOINTS = (
    # Embeddings
    _endpoint(r"/embeddings", _with_model_and("input"), pure=True),
    _endpoint(rf"{_AZURE}/embeddings", _with("input"), pure=True),
    _endpoint(
        r"/api/embed(?:dings)?", lambda request: ollama.is_embedding(request.fields), pure=True
    ),
    _endpoint(r"/v[12]/embed", _with_model_and("texts", "inputs"), pure=True),
    _endpoint(rf"{_GOOGLE}:(?:embedContent|batchEmbedContents)", pure=True),
    _endpoint(r"/publishers/google/models/[^/]*embedding[^/]*:predict", pure=True),
    _endpoint(rf"{_BEDROCK}.*embed.*/invoke", pure=True),
    # Counts of tokens
    _endpoint(r"/v1/messages/count_tokens", _with_model_and("messages"), pure=True),
    _endpoint(r"/publishers/anthropic/models/count-tokens:rawPredict", pure=True),
    _endpoint(r"/responses/input_tokens", _with("model", "input", "conversation"), pure=True),
    _endpoint(rf"{_GOOGLE}:(?:countTokens|computeTokens)", pure=True),
    _endpoint(rf"{_BEDROCK}.+/count-tokens", pure=True),
    # Generation in formats that the trace does not read
    _endpoint(r"/completions|/v1/complete", _with_model_and("prompt")),
    _endpoint(rf"{_AZURE}/completions", _with("prompt")),
    _endpoint(r"/api/generate", lambda request: ollama.is_generation(request.fields)),
    _endpoint(rf"{_BEDROCK}.+/invoke(?:-with-response-stream)?"),
    _endpoint(r"/publishers/[^/]+/models/[^/]+:(?:rawPredict|streamRawPredict)"),
    _endpoint(r"/v1/moderations", _is_moderation),
    # WebSockets, whose turns are read from their messages
    _endpoint(
        socket_events.PATHS, lambda request: bool(socket_events.protocol_of(request)), methods="GET"
    ),
    # State that OpenAI keeps
    _endpoint(r"/responses/compact", _with_model_and("input", "previous_response_id")),
    _endpoint(r"/responses/resp_[0-9a-f]{32,}(?:/input_items)?", methods="GET"),
    _endpoint(rf"/responses/resp_{_OPENAI_ID}(?:/cancel)?", methods="POST DELETE"),
    _endpoint(r"/v1/conversations", _is_at_openai),
    _endpoint(
        rf"/conversations/conv_{_OPENAI_ID}(?:/items(?:/[^/]+)?)?", methods="GET POST DELETE"
    ),
    # State that Google keeps
    _endpoint(
        rf"{gemini_interactions.PATH}/[^/]+(?:/cancel)?", _is_at_google, methods="GET POST DELETE"
    ),
)


# Chat completions is last because its requests resemble those of several others.
PROVIDERS = (
    anthropic.PROVIDER,
    anthropic.CLOUD_PROVIDER,
    bedrock.PROVIDER,
    bedrock.INVOKE_PROVIDER,
    bedrock_text.PROVIDER,
    cohere.PROVIDER,
    gemini.PROVIDER,
    gemini_interactions.PROVIDER,
    ollama.PROVIDER,
    openai_responses.PROVIDER,
    openai_chat.PROVIDER,
    openai_chat.CLOUD_PROVIDER,
    openai_chat.MISTRAL_AGENT_PROVIDER,
)
# Format 1 had these in the world lane, so tests may aim a world stub or `assert_requested` at them.
_ONCE_THE_WORLDS = (
    cohere.PROVIDER,
    gemini_interactions.PROVIDER,
    openai_chat.MISTRAL_AGENT_PROVIDER,
)


def may_be_model(request: Request) -> bool:
    """A cheap test by method and path, true of every request that `is_model` is true of."""
    return any(_candidates(request.method, urls.split(request.url).path))


def provider_of(request: Request) -> Provider | None:
    """The format of a request that asks a model for its next turn."""
    providers, _ = _candidates(request.method, urls.split(request.url).path)
    return next(
        (provider for provider in providers if provider.matches_request(request.fields)), None
    )


def is_model(request: Request) -> bool:
    """Whether the request is in the model lane: a turn, an embedding, a count of tokens."""
    if not may_be_model(request):
        return False
    return provider_of(request) is not None or _endpoint_of(request) is not None


def was_the_worlds(request: Request) -> bool:
    """Whether a model request is one that format 1 had in the world lane."""
    if provider := provider_of(request):
        return provider in _ONCE_THE_WORLDS
    endpoint = _endpoint_of(request)
    return endpoint is not None and endpoint.matches_request is _is_at_google


def is_pure(request: Request) -> bool:
    """Whether a model request gives the same answer each time, as an embedding does."""
    endpoint = _endpoint_of(request)
    return endpoint is not None and endpoint.pure and provider_of(request) is None


def with_known_lanes(interactions: list[Interaction]) -> list[Interaction]:
    """Move to the model lane what was stored as the world's before its format was known."""

    def is_moved(interaction: Interaction) -> bool:
        return (
            interaction.lane == "world" and not interaction.spare and is_model(interaction.request)
        )

    def moved(interaction: Interaction) -> Interaction:
        if is_moved(interaction):
            return replace(interaction, lane="model", after=None)
        if interaction.after:  # A model's request is no write.
            writes = tuple(write for write in interaction.after if not is_model(write))
            return replace(interaction, after=writes)
        return interaction

    if not any(map(is_moved, interactions)):
        return interactions
    return list(map(moved, interactions))


def format_of(request: Request) -> Provider | None:
    """A model request's format: by its shape, if only `model_urls` put it in the model lane."""
    if is_model(request):
        return provider_of(request)
    return guess_provider(request)


def guess_provider(request: Request) -> Provider | None:
    """The likeliest format of a request that `model_urls` put in the model lane."""
    if request.method != "POST":
        return None
    fields = request.fields
    if request.header("anthropic-version") and anthropic.PROVIDER.matches_request(fields):
        return anthropic.PROVIDER  # A plain request to it could as well be a chat completion.
    return next((provider for provider in PROVIDERS if provider.looks_like(fields)), None)


def _endpoint_of(request: Request) -> Endpoint | None:
    _, endpoints = _candidates(request.method, urls.split(request.url).path)
    return next((endpoint for endpoint in endpoints if endpoint.matches_request(request)), None)


@lru_cache(maxsize=1024)
def _candidates(method: str, path: str) -> tuple[tuple[Provider, ...], tuple[Endpoint, ...]]:
    return (
        tuple(p for p in PROVIDERS if method == "POST" and p.path.compiled.search(path)),
        tuple(e for e in ENDPOINTS if method in e.methods and e.path.compiled.search(path)),
    )
