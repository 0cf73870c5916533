"""OpenAI's chat completions, and the many servers that imitate them."""

import re
from dataclasses import dataclass, field
from typing import Any

from replay._interaction.json_body import NOT_JSON, parse, to_text
from replay._providers.base import Call, Message, Prompt, Provider, Reply, Result, Usage
from replay._providers.fields import (
    Object,
    arguments,
    count,
    error_text,
    obj,
    objs,
    others,
    present,
    result_text,
    seq,
    string,
    text_of,
)
from replay._providers.payloads import DONE

_THINK = re.compile(r"\s*<think>")


def matches_request(fields: Object) -> bool:
    """Whether a body sent to this format's path is a chat completions request."""
    return isinstance(fields.get("messages"), list)


def read_prompt(fields: Object, path: str) -> Prompt:
    """Read a chat completions request."""
    tools = {string(tool.get("name")): tool for tool in objs(fields.get("functions"))}
    hosted = {}
    for tool in objs(fields.get("tools")):
        if definition := obj(tool.get("function") or tool.get("custom")):
            tools[string(definition.get("name"))] = definition
        else:
            hosted[string(tool.get("type"))] = tool
    if isinstance(options := fields.get("web_search_options"), dict):
        hosted["web_search"] = options
    return Prompt(
        model=string(fields.get("model")) or None,
        history=seq(fields.get("messages")),
        tools=tools,
        hosted_tools=hosted,
        offers_mcp="mcp" in hosted or bool(fields.get("mcp_servers")),
        parameters=others(fields, "model", "messages", "tools", "functions", "web_search_options"),
    )


def read_message(item: object) -> Message:
    """Read one item of a request's history."""
    message = obj(item)
    role = message.get("role")
    content = message.get("content")
    if role in ("tool", "function"):
        id = string(message.get("tool_call_id"))
        name = string(message.get("name"))
        return Message("tool", results=(Result(result_text(content), id or None, name or None),))
    if role == "assistant":
        turn = _Turn()
        turn.add(message, whole=True)
        return Message("assistant", turn.text, turn.calls)
    if role in ("system", "developer"):
        return Message("system", text_of(content, "\n"))
    return Message("user", text_of(content))


def assemble(payloads: list[Object]) -> Reply:
    """Put a reply together from a whole response or from a stream's events."""
    turn = _Turn()
    used = Object()
    id = ""
    error = None
    finished = False
    for payload in payloads:
        id = id or string(payload.get("id"))
        used |= present(payload.get("usage") or obj(payload.get("x_groq")).get("usage"))
        choice = next((c for c in objs(payload.get("choices")) if not count(c.get("index"))), {})
        error = error or error_text(choice.get("error"))
        message = obj(choice.get("message"))
        delta = choice.get("delta")
        # Some servers send both, streamed or not, and some end a stream with the whole message.
        if message and (len(payloads) == 1 or delta is None):
            turn = _Turn()
            finished = True
            turn.add(message, whole=True)
        else:
            turn.add(obj(delta), whole=False)
        finished = finished or DONE in payload or bool(choice.get("finish_reason"))
    hosted = tuple(turn.hosted.values())
    return Reply(turn.text or None, turn.calls, hosted, _usage(used), id or None, error, finished)


def without_thinking(text: str) -> str:
    """The text without the `<think>` blocks that servers of open models leave at its start."""
    at = 0
    while opening := _THINK.match(text, at):
        if (end := text.find("</think>", opening.end())) < 0:
            return ""
        at = end + len("</think>")
    if at == 0:
        return text
    return text[at:].lstrip()


def _usage(used: Object) -> Usage:
    """Read the usage, and add reasoning or cached tokens that only the total includes."""
    sent = count(used.get("prompt_tokens"))
    made = count(used.get("completion_tokens"))
    reasoning = count(obj(used.get("completion_tokens_details")).get("reasoning_tokens"))
    cached = count(obj(used.get("prompt_tokens_details")).get("cached_tokens"))
    left_out = count(used.get("total_tokens")) - sent - made
    if left_out <= 0 or "prompt_tokens" not in used:
        if reasoning > made:
            made += reasoning
        return Usage(sent, made)
    if left_out == cached != reasoning:
        return Usage(sent + cached, made)
    return Usage(sent, made + left_out)


@dataclass
class _Draft:
    """A tool call that a stream's deltas are still adding to."""

    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        closes = bool(self.pieces) and self.pieces[-1].rstrip().endswith("}")
        return closes and parse("".join(self.pieces)) is not NOT_JSON

    def is_followed_by(self, id: str, name: str, piece: str) -> bool:
        """Whether a delta at this call's index opens another call.

        Servers number every call 0, repeat the name in each delta, and give each delta a new id
        or every call the same one. So no one sign is enough.
        """
        if not name or not self.name:
            return False
        new_id = bool(id and self.id and id != self.id)
        if name != self.name:
            return new_id or bool(self.pieces)
        if self.complete:
            return new_id or piece.lstrip().startswith("{")
        return new_id and not piece and not self.pieces


class _Turn:
    """The assistant's turn, put together from a whole message or from a stream's deltas."""

    def __init__(self) -> None:
        self.hosted: dict[int | None, Call] = {}
        self._texts: list[str] = []
        self._drafts: list[_Draft] = []
        self._by_key: dict[int | str, _Draft] = {}

    @property
    def text(self) -> str:
        return without_thinking("".join(self._texts))

    @property
    def calls(self) -> tuple[Call, ...]:
        drafts = (draft for draft in self._drafts if draft.name or draft.pieces)
        return tuple(Call(d.name, arguments("".join(d.pieces)), d.id or None) for d in drafts)

    def add(self, message: Object, *, whole: bool) -> None:
        self._texts.append(text_of(message.get("content")))
        legacy = [{"function": call} for call in objs([message.get("function_call")])]
        for delta in objs(message.get("tool_calls")) or legacy:
            self._add_call(delta, whole)
        for position, run in enumerate(objs(message.get("executed_tools"))):  # Groq's
            name = string(run.get("name") or run.get("type"))
            output = run.get("output")
            result = None if output is None else result_text(output)
            index = count(run.get("index", position))
            self.hosted[index] = Call(name, arguments(run.get("arguments")), result=result)
        if any(note.get("type") == "url_citation" for note in objs(message.get("annotations"))):
            self.hosted[None] = Call("web_search", {})  # A citation is a search's only sign.

    def _add_call(self, delta: Object, whole: bool) -> None:
        function = obj(delta.get("function") or delta.get("custom"))
        id = string(delta.get("id"))
        name = string(function.get("name"))
        piece = function.get("arguments", function.get("input"))
        if piece is None:
            piece = ""
        elif not isinstance(piece, str):
            piece = to_text(piece)
        index = delta.get("index")
        draft = None
        if not whole:
            draft = self._find(index, id)
        if draft is None or draft.is_followed_by(id, name, piece):
            draft = _Draft()
            self._drafts.append(draft)
        self._by_key[index if isinstance(index, int) else id] = draft
        draft.id = draft.id or id
        if name != draft.name:
            draft.name += name
        if piece:
            draft.pieces.append(piece)

    def _find(self, index: Any, id: str) -> _Draft | None:
        if isinstance(index, int):
            return self._by_key.get(index)
        if id and id in self._by_key:
            return self._by_key[id]
        return next(reversed(self._drafts), None)


PROVIDER = Provider(
    name="openai-chat",
    path=re.compile(r"/chat/completions/?$"),
    matches_request=matches_request,
    looks_like=matches_request,
    read_prompt=read_prompt,
    read_message=read_message,
    reply_keys=("choices",),
    assemble=assemble,
)
