"""Rebuilding a request whose history the provider keeps, so that it stands on its own.

A live model cannot continue a turn that was replayed: the provider may have dropped it, or it may
belong to another account. The run's earlier traffic holds everything that the provider was told and
all that it answered, so the history can be sent whole instead.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from replay._interaction import urls
from replay._interaction.json_body import parse
from replay._interaction.messages import Interaction, Request
from replay._providers import anthropic, gemini_interactions, openai_responses, payloads, registry
from replay._providers.answers import with_whole_answers
from replay._providers.base import Provider
from replay._providers.fields import Object, obj, objs, others, seq, string, text_of

# Items of a Responses output that may be sent back without their ids.
_PLAIN_ITEMS = ("message", "function_call", "custom_tool_call", "reasoning")


class _IncompleteHistoryError(Exception):
    """The run's traffic lacks a part of the history."""


@dataclass(frozen=True, slots=True)
class _Turn:
    """An earlier request's JSON, with its answer as it would have come without streaming."""

    fields: Object
    answer: Object
    is_whole: bool


def held_ids(request: Request) -> list[str]:
    """The ids of all that a model request expects the provider to have kept."""
    path = urls.split(request.url).path
    if provider := _format_of(request):
        return list(provider.read_prompt(request.fields, path).refers_to)
    # An id may be in the path, as when an item is added to a conversation.
    return [segment for segment in path.split("/") if "_" in segment]


def with_whole_history(request: Request, earlier: Sequence[Interaction]) -> Request | None:
    """Return `request` with the turns that it continues written out, or `None` if that fails.

    `earlier` is the run's traffic so far. An id from before the run stays in the request.
    """
    if (request.header("authorization") or "").startswith("AWS4-"):
        return None  # The signature covers the body.
    rebuild = {
        anthropic.PROVIDER.name: _rebuild_thread,
        gemini_interactions.PROVIDER.name: _rebuild_interaction,
        openai_responses.PROVIDER.name: _rebuild_response,
    }
    provider = _format_of(request)
    if provider is None or provider.name not in rebuild:
        return None
    try:
        fields = rebuild[provider.name](request.fields, with_whole_answers(earlier))
    except _IncompleteHistoryError:
        return None
    return replace(request, content=json.dumps(fields).encode())


def _format_of(request: Request) -> Provider | None:
    if urls.split(request.url).path.endswith("/responses/compact"):
        return openai_responses.PROVIDER
    return registry.format_of(request)


def _turn(
    interaction: Interaction, provider: Provider, whole: Callable[[list[Object]], Object]
) -> _Turn | None:
    """Read an interaction if it is a turn in the format of `provider` that was answered."""
    response = interaction.response
    if interaction.lane != "model" or response is None or not 200 <= response.status < 300:
        return None
    own = _format_of(interaction.request)
    if own is None or own.name != provider.name:
        return None
    reply = provider.read_reply(response)
    answer = whole(payloads.read_payloads(response)[0])
    return _Turn(interaction.request.fields, answer, reply.finished)


def _turns(
    earlier: list[Interaction], provider: Provider, whole: Callable[[list[Object]], Object]
) -> list[_Turn]:
    return [turn for each in earlier if (turn := _turn(each, provider, whole))]


def _chain(fields: Object, turns: list[_Turn], previous: Callable[[Object], Any]) -> list[_Turn]:
    """The turns that lead up to a request, oldest first. `previous` finds the id that links two."""
    chain = []
    wanted = previous(fields)
    for turn in reversed(turns):
        if wanted and turn.answer.get("id") == wanted:
            if not turn.is_whole:
                raise _IncompleteHistoryError
            chain.append(turn)
            wanted = previous(turn.fields)
    return chain[::-1]


def _rebuild_thread(fields: Object, earlier: list[Interaction]) -> Object:
    turns = _turns(earlier, anthropic.PROVIDER, anthropic.whole_message)
    chain = _chain(fields, turns, lambda sent: obj(sent.get("thread")).get("previous_message_id"))
    if not chain:
        return fields
    messages = []
    for turn in chain:
        messages += seq(turn.fields.get("messages"))
        if content := turn.answer["content"]:
            messages.append({"role": "assistant", "content": content})
    # Only the request that creates a thread has its system prompt and its tools.
    opening = {"thread": {"type": "create"}} | chain[0].fields
    kept = {name: opening[name] for name in ("thread", "system", "tools") if name in opening}
    return fields | kept | {"messages": messages + seq(fields.get("messages"))}


def _rebuild_interaction(fields: Object, earlier: list[Interaction]) -> Object:
    link = "previous_interaction_id"
    turns = _turns(earlier, gemini_interactions.PROVIDER, gemini_interactions.whole_interaction)
    chain = _chain(fields, turns, lambda sent: sent.get(link))
    steps = []
    for turn in chain:
        steps += gemini_interactions.input_steps(turn.fields) + turn.answer["steps"]
    steps += gemini_interactions.input_steps(fields)
    return _linked_as_first(fields, chain, link) | {"input": steps}


def _linked_as_first(fields: Object, chain: list[_Turn], link: str) -> Object:
    """The fields, continuing what the first turn of `chain` continued, which is often nothing."""
    if not chain:
        return fields
    if before := chain[0].fields.get(link):
        return fields | {link: before}
    return others(fields, link)


def _rebuild_response(fields: Object, earlier: list[Interaction]) -> Object:
    link = "previous_response_id"
    turns = _turns(earlier, openai_responses.PROVIDER, openai_responses.whole_response)
    chain = _chain(fields, turns, lambda sent: sent.get(link))
    items = []
    if conversation := _conversation_of(fields):
        items += _conversation_items(conversation, earlier)
    elif chain and (conversation := _conversation_of(chain[0].fields)):
        end = next(i for i, each in enumerate(earlier) if _answered(each, chain[0].answer["id"]))
        items += _conversation_items(conversation, earlier[:end])
    for turn in chain:
        items += _items_of(turn)
    items += _input_items(fields)
    rebuilt = others(_linked_as_first(fields, chain, link), "conversation")
    return rebuilt | {"input": _without_references(items, turns)}


def _conversation_of(fields: Object) -> str:
    conversation = fields.get("conversation")
    return string(obj(conversation).get("id", conversation))


def _answered(interaction: Interaction, id: Any) -> bool:
    """Whether the interaction's response is, or describes, the object with this id."""
    if interaction.response is None:
        return False
    found, _ = payloads.read_payloads(interaction.response)
    return any(id in (each.get("id"), obj(each.get("response")).get("id")) for each in found)


def _conversation_items(id: str, earlier: list[Interaction]) -> list[Any]:
    """All that the run has put in a conversation: at its creation, by hand, and turn by turn."""
    items = []
    for interaction in earlier:
        request = interaction.request
        response = interaction.response
        if request.method == "GET" or response is None or not 200 <= response.status < 300:
            continue
        path = urls.split(request.url).path.rstrip("/")
        is_creation = path.endswith("/conversations") and obj(parse(response.body)).get("id") == id
        if is_creation or path.endswith(f"/conversations/{id}/items"):
            items += seq(request.fields.get("items"))
        elif f"/conversations/{id}/items/" in path:
            raise _IncompleteHistoryError  # An item was deleted, by an id that input does not have.
        elif interaction.lane == "model" and _conversation_of(request.fields) == id:
            turn = _turn(interaction, openai_responses.PROVIDER, openai_responses.whole_response)
            if turn and not turn.is_whole:
                raise _IncompleteHistoryError
            if turn:
                items += _items_of(turn)
    return items


def _input_items(fields: Object) -> list[Any]:
    return list(openai_responses.read_prompt(fields, "").history)


def _items_of(turn: _Turn) -> list[Any]:
    return _input_items(turn.fields) + _as_input(turn.answer["output"])


def _as_input(output: list[Object]) -> list[Object]:
    """Output items as input. The provider looks up an id that it is given, so ids are left out.

    Reasoning is nothing but such an id. Built-in tools' calls need their ids, and then the items
    around them, so an output that has one stays as it is.
    """
    if any(item.get("type") not in _PLAIN_ITEMS for item in output):
        return output
    items = []
    for item in output:
        if item["type"] == "message":
            kept = others(item, "id", "status")
            items.append(kept | {"role": "assistant", "content": text_of(item.get("content"))})
        elif item["type"] != "reasoning":
            items.append(others(item, "id", "status"))
    return items


def _without_references(items: list[Any], turns: list[_Turn]) -> list[Any]:
    """Put each output item of the run in place of the references to it."""
    made = {string(item.get("id")): item for turn in turns for item in turn.answer["output"]}
    written = []
    for item in objs(items):
        id = string(item.get("id"))
        if id and id in made and item.keys() <= {"id", "type"}:
            written += _as_input([made[id]])
        else:
            written.append(item)
    return written
