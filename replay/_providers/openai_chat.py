"""OpenAI's chat completions, and the many servers that imitate them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from replay._interaction.json_body import NOT_JSON, parse, to_text
from replay._providers import bedrock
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
    strings,
    text_of,
    thinking_of,
)
from replay._providers.payloads import DONE
from replay._regex import Regex

_THINK = Regex(r"\s*<(think|reasoning)>")
_VERTEX = Regex(r"/publishers/(?!anthropic/)[^/]+/models/([^/]+):(?:raw|streamRaw)Predict$")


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
            label = tool.get("server_label") or tool.get("connector_id")
            hosted[string(label or tool.get("type"))] = tool
    if isinstance(options := fields.get("web_search_options"), dict):
        hosted["web_search"] = options
    return Prompt(
        model=string(fields.get("model")) or _model_in(path),
        history=seq(fields.get("messages")),
        tools=tools,
        hosted_tools=hosted,
        parameters=others(fields, "model", "messages", "tools", "functions", "web_search_options"),
    )


def _model_in(path: str) -> str | None:
    if found := _VERTEX.compiled.search(path):
        return found[1]
    return bedrock.model_in(path)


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
    turns: dict[int, _Turn] = {}
    used = Object()
    id = ""
    error = None
    finished = False
    for payload in payloads:
        id = id or string(payload.get("id"))
        used |= present(payload.get("usage") or obj(payload.get("x_groq")).get("usage"))
        finished = finished or DONE in payload
        for position, choice in enumerate(objs(payload.get("choices"))):
            index = count(choice.get("index", position))
            error = error or error_text(choice.get("error"))
            # Mistral gives several messages when it has run tools itself.
            messages = objs(choice.get("messages")) or objs([choice.get("message") or None])
            delta = choice.get("delta")
            # Some servers send both, streamed or not, and some end a stream with the whole message.
            if messages and (len(payloads) == 1 or delta is None):
                turns[index] = _Turn()
                finished = True
                for message in messages:
                    turns[index].add(message, whole=True)
            else:
                if index not in turns:
                    turns[index] = _Turn()
                turns[index].add(obj(delta), whole=False)
            finished = finished or bool(choice.get("finish_reason") or choice.get("stop_reason"))
    choices = [turns[index] for index in sorted(turns)] or [_Turn()]
    return Reply(
        text=choices[0].text or None,
        calls=tuple(call for turn in choices for call in turn.calls),
        hosted_calls=tuple(call for turn in choices for call in turn.hosted_calls),
        usage=_usage(used),
        id=id or None,
        error=error,
        finished=finished,
        reasoning=choices[0].reasoning or None,
        alternatives=tuple(turn.text for turn in choices[1:] if turn.text),
    )


def split_thinking(text: str) -> tuple[str, str]:
    """Split off the `<think>` blocks that servers of open models leave at the start of a text."""
    thoughts = []
    at = 0
    while opening := _THINK.compiled.match(text, at):
        closing = f"</{opening[1]}>"
        end = text.find(closing, opening.end())
        if end < 0:
            end = len(text)
        thoughts.append(text[opening.end() : end].strip())
        at = end + len(closing)
    if at == 0:
        return "", text
    return "\n\n".join(thoughts), text[at:].lstrip()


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


def _thought(message: Object) -> str:
    """Each server has its own field for reasoning, and OpenRouter fills two of them alike."""
    named = string(message.get("reasoning_content")) or string(message.get("reasoning"))
    details = objs(message.get("reasoning_details"))
    detailed = "".join(string(part.get("text") or part.get("summary")) for part in details)
    return named or detailed or thinking_of(message.get("content"))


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
        self._hosted: dict[int | None, Call] = {}
        self._results: dict[str, list[str]] = {}
        self._thoughts: list[str] = []
        self._texts: list[str] = []
        self._drafts: list[_Draft] = []
        self._by_key: dict[int | str, _Draft] = {}

    @property
    def text(self) -> str:
        return split_thinking("".join(self._texts))[1]

    @property
    def reasoning(self) -> str:
        return "".join(self._thoughts) or split_thinking("".join(self._texts))[0]

    @property
    def calls(self) -> tuple[Call, ...]:
        return tuple(call for call in self._all_calls() if call.result is None)

    @property
    def hosted_calls(self) -> tuple[Call, ...]:
        answered = (call for call in self._all_calls() if call.result is not None)
        return (*answered, *self._hosted.values())

    def _all_calls(self) -> Iterator[Call]:
        for draft in self._drafts:
            if draft.name or draft.pieces:
                call = Call(draft.name, arguments("".join(draft.pieces)), draft.id or None)
                if draft.id in self._results:
                    call = replace(call, result="".join(self._results[draft.id]))
                yield call

    def add(self, message: Object, *, whole: bool) -> None:
        content = message.get("content")
        if answered := string(message.get("tool_call_id")):
            self._results.setdefault(answered, []).append(result_text(content))
            return
        transcript = string(obj(message.get("audio")).get("transcript"))
        self._texts.append(text_of(content) or string(message.get("refusal")) or transcript)
        self._thoughts.append(_thought(message))
        legacy = [{"function": call} for call in objs([message.get("function_call")])]
        for delta in objs(message.get("tool_calls")) or legacy:
            self._add_call(delta, whole)
        for position, run in enumerate(objs(message.get("executed_tools"))):  # Groq's
            name = string(run.get("name") or run.get("type"))
            output = run.get("output")
            result = None if output is None else result_text(output)
            index = count(run.get("index", position))
            server = strings(run.get("server_label"))
            self._hosted[index] = Call(name, arguments(run.get("arguments")), None, result, server)
        if any(note.get("type") == "url_citation" for note in objs(message.get("annotations"))):
            self._hosted[None] = Call("web_search", {})  # A citation is a search's only sign.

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
    path=Regex(r"/chat/completions/?$"),
    matches_request=matches_request,
    looks_like=matches_request,
    read_prompt=read_prompt,
    read_message=read_message,
    reply_keys=("choices",),
    assemble=assemble,
)

# Other vendors' models on Vertex and Bedrock, which are named in the path.
CLOUD_PROVIDER = replace(
    PROVIDER, path=Regex(f"{_VERTEX.source}|{bedrock.MODEL_PATH}.+{bedrock.INVOKE}")
)

MISTRAL_AGENT_PROVIDER = replace(
    PROVIDER,
    path=Regex(r"/v1/agents/completions/?$"),
    matches_request=lambda fields: matches_request(fields) and "agent_id" in fields,
)
