"""Requests that are in the model lane but are no turn, and so add nothing to the trace.

Each row must tell the provider's endpoint from a shop's own of the same name. Where that cannot
be done there is no row, since re-recording sends the model lane live.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from replay._interaction import Request, urls
from replay._trace.wires import ollama
from replay._trace.wires.lenient import string

Claims = Callable[[Request], bool]


@dataclass(frozen=True, slots=True)
class Endpoint:
    methods: tuple[str, ...]
    path: re.Pattern[str]
    claims: Claims
    pure: bool


def _at(
    path: str, claims: Claims = lambda _: True, *, methods: str = "POST", pure: bool = False
) -> Endpoint:
    return Endpoint(tuple(methods.split()), re.compile(f"(?:{path})/?$"), claims, pure)


def _with(*names: str) -> Claims:
    return lambda request: not request.fields.keys().isdisjoint(names)


def _with_model_and(*names: str) -> Claims:
    return lambda request: bool(string(request.fields.get("model"))) and _with(*names)(request)


def _is_moderation(request: Request) -> bool:
    return request.fields.keys() - {"model"} == {"input"}


def _is_at_openai(request: Request) -> bool:
    """A new conversation's body is often just `{}`, which tells nothing."""
    url = urls.split(request.url)
    return f".{url.host}".endswith(".api.openai.com") or "/openai/" in url.path


# Such as amazon.titan-embed-text-v2:0, or an ARN.
_BEDROCK = r"/model/(?=arn:aws|[a-z][a-z0-9-]*\.[a-z])"
_GOOGLE = r"/(?:models|tunedModels|endpoints)/[^/]+"
_AZURE = r"/openai/deployments/[^/]+"
# Longer than a UUID, which is what a shop would put after the same prefix.
_OPENAI_ID = r"[0-9a-f]{48,}"

ENDPOINTS = (
    # Embeddings
    _at(r"/embeddings", _with_model_and("input"), pure=True),
    _at(rf"{_AZURE}/embeddings", _with("input"), pure=True),
    _at(r"/api/embed(?:dings)?", lambda request: ollama.is_embedding(request.fields), pure=True),
    _at(r"/v[12]/embed", _with_model_and("texts", "inputs"), pure=True),
    _at(rf"{_GOOGLE}:(?:embedContent|batchEmbedContents)", pure=True),
    _at(r"/publishers/google/models/[^/]*embedding[^/]*:predict", pure=True),
    _at(rf"{_BEDROCK}.*embed.*/invoke", pure=True),
    # Counts of tokens
    _at(r"/v1/messages/count_tokens", _with_model_and("messages"), pure=True),
    _at(r"/publishers/anthropic/models/count-tokens:rawPredict", pure=True),
    _at(r"/responses/input_tokens", _with("model", "input", "conversation"), pure=True),
    _at(rf"{_GOOGLE}:(?:countTokens|computeTokens)", pure=True),
    _at(rf"{_BEDROCK}.+/count-tokens", pure=True),
    # Generation in formats that the trace does not read
    _at(r"/completions|/v1/complete", _with_model_and("prompt")),
    _at(rf"{_AZURE}/completions", _with("prompt")),
    _at(r"/api/generate", lambda request: ollama.is_generation(request.fields)),
    _at(rf"{_BEDROCK}.+/invoke(?:-with-response-stream)?"),
    _at(r"/publishers/[^/]+/models/[^/]+:(?:rawPredict|streamRawPredict)"),
    _at(r"/v1/moderations", _is_moderation),
    # State that OpenAI keeps
    _at(r"/responses/compact", _with_model_and("input", "previous_response_id")),
    _at(r"/responses/resp_[0-9a-f]{32,}(?:/input_items)?", methods="GET"),
    _at(rf"/responses/resp_{_OPENAI_ID}(?:/cancel)?", methods="POST DELETE"),
    _at(r"/v1/conversations", _is_at_openai),
    _at(rf"/conversations/conv_{_OPENAI_ID}(?:/items(?:/[^/]+)?)?", methods="GET POST DELETE"),
)
