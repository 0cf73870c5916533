"""Gemini, at its own API and on Vertex.

The API is protobuf spelled as JSON. So a field's name may be in camelCase or in snake_case, and a
list of one item may be just the item.
"""

import re
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from replay._interaction.json_body import MAX_DEPTH, to_text
from replay._providers.base import Call, Message, Prompt, Provider, Reply, Result, Usage
from replay._providers.fields import Object, arguments, count, obj, objs, others, string
from replay._regex import Regex

_PATH = Regex(r"/([^/:]+):(?:generateContent|streamGenerateContent)$")
# One step of a JSON path: .name, ['name'] or [0].
_STEP = Regex(r"""\.([^.\[]+)|\[['"]([^'"]*)['"]\]|\[([0-9]{1,9})\]""")
# The tools that leave the same signs in a reply as the one that a call is named after.
_OFFERED_AS = {
    "google_search": (
        "google_search_retrieval",
        "enterprise_web_search",
        "exa_ai_search",
        "parallel_ai_search",
    ),
    "file_search": ("retrieval",),
}


@lru_cache(maxsize=512)
def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _fields(value: Any) -> Object:
    """One level in snake_case, without nulls. Arguments and results below it keep their names."""
    return {_snake(name): item for name, item in obj(value).items() if item is not None}


def _list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    if value is None:
        return []
    return [value]


def _parts(content: Any) -> list[Object]:
    if isinstance(content, str):
        return [{"text": content}]
    parts = _list(obj(content).get("parts"))
    return [{"text": part} if isinstance(part, str) else _fields(part) for part in parts]


def matches_request(fields: Object) -> bool:
    """Whether a body sent to this format's path is a Gemini request."""
    return "contents" in fields


def read_prompt(fields: Object, path: str) -> Prompt:
    """Read a Gemini request."""
    request = _fields(fields)
    tools: Object = {}
    hosted: Object = {}
    for tool in map(_fields, _list(request.get("tools"))):
        declared = objs(_list(tool.pop("function_declarations", None)))
        tools |= {string(definition.get("name")): definition for definition in declared}
        for name, definition in tool.items():
            if name == "computer_use":
                tools[name] = definition
            else:
                hosted[name] = definition
    model = string(request.get("model")) or None
    if in_path := _PATH.compiled.search(path):
        model = in_path[1]
    read = ("model", "contents", "tools", "systemInstruction", "system_instruction")
    return Prompt(
        model=model,
        system=_text(_parts(request.get("system_instruction")), "\n"),
        history=_list(request.get("contents")),
        tools=tools,
        hosted_tools=hosted,
        parameters=others(fields, *read),
    )


def read_message(item: object) -> Message:
    """Read one item of a request's history."""
    role = string(obj(item).get("role")).lower()
    parts = _parts(item)
    if role in ("model", "assistant"):
        return Message("assistant", _text(parts), _calls(parts))
    results = tuple(
        Result(
            _response_text(sent), string(sent.get("id")) or None, string(sent.get("name")) or None
        )
        for sent in objs([part.get("function_response") for part in parts])
    )
    if role == "system":
        return Message("system", _text(parts), results=results)
    return Message("user", _text(parts), results=results)


def assemble(payloads: list[Object]) -> Reply:
    """Put a reply together from a whole response, a stream's events, or several continuations."""
    candidates: dict[int, _Candidate] = {}
    counts = [Object()]  # Each continuation counts its own tokens.
    id = ""
    token = ""
    finished = False
    for chunk in map(_fields, payloads):
        id = id or string(chunk.get("response_id"))
        for position, candidate in enumerate(map(_fields, objs(chunk.get("candidates")))):
            index = count(candidate.get("index", position))
            candidates.setdefault(index, _Candidate()).add(candidate)
            finished = finished or bool(candidate.get("finish_reason"))
            if index == 0:
                if token:
                    counts.append({})
                token = ""
                if candidate.get("finish_reason") == "CONTINUATION":
                    token = string(candidate.get("continuation_token"))
        counts[-1] |= _fields(chunk.get("usage_metadata"))
        finished = finished or bool(_fields(chunk.get("prompt_feedback")).get("block_reason"))
    choices = [candidates[index] for index in sorted(candidates)] or [_Candidate()]
    texts = [_text(choice.parts) for choice in choices]
    thoughts = (string(part.get("text")) for part in choices[0].parts if part.get("thought"))

    def total(*names: str) -> int:
        return sum(count(used.get(name)) for used in counts for name in names)

    return Reply(
        text=texts[0] or None,
        calls=tuple(call for choice in choices for call in _calls(choice.parts)),
        hosted_calls=tuple(call for c in choices for call in _hosted_calls(c.parts, c.grounding)),
        usage=Usage(
            total("prompt_token_count", "tool_use_prompt_token_count"),
            total("candidates_token_count", "thoughts_token_count"),
        ),
        id=id or None,
        finished=finished,
        reasoning="".join(thoughts) or None,
        alternatives=tuple(filter(None, texts[1:])),
        continuation=token or None,
    )


@dataclass
class _Candidate:
    """One of a reply's choices, which a stream's events are still adding to."""

    parts: list[Object] = field(default_factory=list)
    grounding: Object = field(default_factory=dict)

    def add(self, candidate: Object) -> None:
        self.parts += _parts(candidate.get("content"))
        for name in ("grounding_metadata", "url_context_metadata"):
            self.grounding |= _fields(candidate.get(name))


def _text(parts: list[Object], separator: str = "") -> str:
    spoken = (obj(part.get("audio_transcription")) | part for part in parts)
    return separator.join(string(p["text"]) for p in spoken if "text" in p and not p.get("thought"))


def _response_text(sent: Object) -> str:
    response = sent.get("response", "")
    if isinstance(response, str):
        return response
    return to_text(response)


def _calls(parts: list[Object]) -> tuple[Call, ...]:
    """Vertex can stream a call's arguments, in nameless parts that follow the named one."""
    calls: list[Call] = []
    for call in (_fields(part["function_call"]) for part in parts if "function_call" in part):
        if name := string(call.get("name")):
            # A copy, since pieces are added in place and a history's items are shared.
            args = deepcopy(arguments(call.get("args")))
            calls.append(Call(name, args, string(call.get("id")) or None))
        if not calls:
            continue
        for piece in objs(call.get("partial_args")):
            _add_piece(calls[-1].args, _fields(piece))
    return tuple(calls)


def _add_piece(args: Any, piece: Object) -> None:
    """Put one streamed piece of a call's arguments at its JSON path in `args`."""
    found = _STEP.compiled.findall(string(piece.get("json_path")))[:MAX_DEPTH]
    steps = [int(index) if index else name or quoted for name, quoted, index in found]
    kinds = ("string_value", "number_value", "bool_value")
    value = next((deepcopy(piece[kind]) for kind in kinds if kind in piece), None)
    node = args
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        empty: Any = None
        if isinstance(following, int):
            empty = []
        elif following is not None:
            empty = {}
        if isinstance(node, dict) and isinstance(step, str):
            node.setdefault(step, empty)
        elif isinstance(node, list) and isinstance(step, int) and step <= len(node):
            if step == len(node):
                node.append(empty)
        else:
            return
        slots: Any = node
        if following is not None:
            node = slots[step]
        elif isinstance(slots[step], str):
            slots[step] += string(value)
        else:
            slots[step] = value


def _hosted_calls(parts: list[Object], grounding: Object) -> tuple[Call, ...]:
    calls: list[Call] = []
    for part in parts:
        if code := obj(part.get("executable_code")):
            calls.append(Call("code_execution", others(code, "id"), string(code.get("id")) or None))
        elif call := _fields(part.get("tool_call")):
            kind = string(call.get("tool_type")).lower()
            if kind.startswith("google_search"):
                kind = "google_search"
            name = string(call.get("tool_name")) or kind
            id = string(call.get("id")) or None
            offered_as = (kind, *_OFFERED_AS.get(kind, ()))
            calls.append(Call(name, arguments(call.get("args")), id, None, offered_as))
        elif outcome := obj(part.get("code_execution_result") or part.get("tool_response")):
            id = string(outcome.get("id")) or None
            waiting = (i for i, c in enumerate(calls) if c.result is None and id in (None, c.id))
            if (index := next(waiting, None)) is not None:
                text = string(outcome.get("output")) or _response_text(outcome)
                calls[index] = replace(calls[index], result=text)
    shown = {call.name for call in calls}
    return (*calls, *(call for call in _implied_calls(grounding) if call.name not in shown))


def _implied_calls(grounding: Object) -> list[Call]:
    """The hosted calls that a reply's sources imply. Gemini shows its calls only if asked."""
    sources = [_fields(chunk) for chunk in objs(grounding.get("grounding_chunks"))]
    calls = []
    for name, kind, queries in (
        ("google_search", "web", grounding.get("web_search_queries")),
        ("google_search", "image", grounding.get("image_search_queries")),
        ("google_maps", "maps", None),
        ("file_search", "retrieved_context", grounding.get("retrieval_queries")),
    ):
        found = [source[kind] for source in sources if kind in source]
        # Pages that `url_context` fetched are listed as sources from the web too.
        if queries or (found and not (kind == "web" and "url_metadata" in grounding)):
            args = {}
            if queries:
                args["queries"] = queries
            result = to_text(found) if found else None
            calls.append(Call(name, args, None, result, _OFFERED_AS.get(name, ())))
    if fetched := objs(grounding.get("url_metadata")):
        urls = [_fields(page).get("retrieved_url") for page in fetched]
        calls.append(Call("url_context", {"urls": urls}, result=to_text(fetched)))
    return calls


PROVIDER = Provider(
    name="gemini",
    path=_PATH,
    matches_request=matches_request,
    looks_like=matches_request,
    read_prompt=read_prompt,
    read_message=read_message,
    reply_keys=("candidates", "promptFeedback", "prompt_feedback", "usageMetadata"),
    assemble=assemble,
)
