"""Answers that take several requests, joined into the response of the first.

A background response is fetched by polling, or by taking its stream up again. Gemini cuts a long
answer, and its SDK asks for the rest with a token. To the agent each of these is one answer.
"""

import json
from collections.abc import Iterable
from dataclasses import replace

from replay._interaction import urls
from replay._interaction.messages import Interaction, Response, Timing
from replay._providers import gemini, gemini_interactions, openai_responses, payloads, registry
from replay._providers.base import Provider
from replay._providers.fields import string

_POLLED = (openai_responses.PROVIDER, gemini_interactions.PROVIDER)


def with_whole_answers(interactions: Iterable[Interaction]) -> list[Interaction]:
    """Give each model request its whole answer, and leave out the requests for its later parts."""
    joined: list[Interaction] = []
    # The place in `joined` of each answer that is not whole yet, by its id or its token.
    waiting: dict[str, tuple[int, Provider]] = {}
    for interaction in interactions:
        response = interaction.response
        if response is None or not 200 <= response.status < 300:
            joined.append(interaction)
        elif waiting and (key := _asks_for(interaction)) in waiting:
            index, provider = waiting.pop(key)
            first = joined[index]
            assert first.response
            whole = _joined(provider, first.response, response)
            timing = _spanning(first.timing, interaction.timing)
            joined[index] = replace(first, response=whole, error=interaction.error, timing=timing)
            if next_key := _key_of_rest(provider, whole):
                waiting[next_key] = index, provider
        else:
            cutting = _provider_that_may_cut(interaction, response)
            if cutting and (next_key := _key_of_rest(cutting, response)):
                waiting[next_key] = len(joined), cutting
            joined.append(interaction)
    return joined


def _spanning(first: Timing | None, last: Timing | None) -> Timing | None:
    if first is None or last is None:
        return None
    return Timing(first.start_ms, last.end_ms - first.start_ms)


def _provider_that_may_cut(interaction: Interaction, response: Response) -> Provider | None:
    """Rule most replies out without reading them."""
    if interaction.lane != "model":
        return None
    request = interaction.request
    is_cut = response.abandoned or interaction.error or b'"CONTINUATION"' in response.body
    if not (is_cut or request.fields.get("background")):
        return None
    return registry.format_of(request)


def _key_of_rest(provider: Provider, response: Response) -> str | None:
    reply = provider.read_reply(response)
    if provider in _POLLED and not reply.finished:
        return reply.id
    return _as_token(reply.continuation) or None


def _as_token(value: object) -> str:
    """A token is bytes, which the server and the SDK write in different alphabets of base64."""
    return string(value).replace("+", "-").replace("/", "_").rstrip("=")


def _asks_for(interaction: Interaction) -> str:
    """The token or the id of the answer that a request may be asking for the rest of."""
    request = interaction.request
    path = urls.split(request.url).path.rstrip("/")
    if request.method == "GET" or path.endswith("/cancel"):
        return path.removesuffix("/cancel").rpartition("/")[2]
    if interaction.lane != "model":
        return ""
    fields = request.fields
    return _as_token(fields.get("continuationToken") or fields.get("continuation_token"))


def _joined(provider: Provider, earlier: Response, later: Response) -> Response:
    rest, is_stream = payloads.read_payloads(later)
    start, was_stream = payloads.read_payloads(earlier)
    if provider is not gemini.PROVIDER and not (is_stream and was_stream):
        return later  # A poll gives the whole answer so far.
    lines = "\n".join(map(json.dumps, [*start, *rest]))
    return Response(earlier.status, (), lines.encode(), abandoned=later.abandoned)
