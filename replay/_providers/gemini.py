"""Gemini, at its own API and on Vertex.

The API is protobuf spelled as JSON. So a field's name may be in camelCase or in snake_case, and a
list of one item may be just the item.
"""

import re
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from typing import Any

from replay._interaction.json_body import MAX_DEPTH, to_text
from replay._providers.base import Call, Message, Prompt, Provider, Reply, Result, Usage
from replay._providers.fields import Object, arguments, count, obj, objs, others, string

_PATH = re.compile(r"/([^/:]+):(?:generateContent|streamGenerateContent)$")
# One step of a JSON path: .name, ['name'] or [0].
_STEP = re.compile(r"""\.([^.\[]+)|\[['"]([^'"]*)['"]\]|\[([0-9]{1,9})\]""")


@lru_cache(maxsize=512)
def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _fields(value: Any) -> Object:
    """One level in snake_case, without nulls. Arguments and results below it keep their names."""
    return {_snake(name): item for name, item in obj(value).items() if item is not None}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _parts(content: Any) -> list[Object]:
    parts = [content] if isinstance(content, str) else _list(obj(content).get("parts"))
    return [{"text": part} if isinstance(part, str) else _fields(part) for part in parts]


def claims(fields: Object) -> bool:
    return "contents" in fields


def read_prompt(fields: Object, path: str) -> Prompt:
    request = _fields(fields)
    tools: Object = {}
    hosted: Object = {}
    for tool in map(_fields, _list(request.get("tools"))):
        declared = objs(_list(tool.pop("function_declarations", None)))
        tools |= {string(definition.get("name")): definition for definition in declared}
        for name, definition in tool.items():
            (tools if name == "computer_use" else hosted)[name] = definition
    in_path = _PATH.search(path)
    read = ("model", "contents", "tools", "systemInstruction", "system_instruction")
    return Prompt(
        model=in_path[1] if in_path else string(request.get("model")) or None,
        system=_text(_parts(request.get("system_instruction")), "\n"),
        history=_list(request.get("contents")),
        tools=tools,
        hosted_tools=hosted,
        offers_mcp=bool(hosted.get("mcp_servers")),
        parameters=others(fields, *read),
    )


def read_message(item: object) -> Message:
    role, parts = string(obj(item).get("role")).lower(), _parts(item)
    if role in ("model", "assistant"):
        return Message("assistant", _text(parts), _calls(parts))
    results = tuple(
        Result(
            _response_text(sent), string(sent.get("id")) or None, string(sent.get("name")) or None
        )
        for sent in objs([part.get("function_response") for part in parts])
    )
    return Message("system" if role == "system" else "user", _text(parts), results=results)


def assemble(payloads: list[Object]) -> Reply:
    parts, used, grounding = list[Object](), Object(), Object()
    id, finished = "", False
    for chunk in map(_fields, payloads):
        id = id or string(chunk.get("response_id"))
        used |= _fields(chunk.get("usage_metadata"))
        candidates = map(_fields, objs(chunk.get("candidates")))
        candidate = next((c for c in candidates if not count(c.get("index"))), {})
        parts += _parts(candidate.get("content"))
        for name in ("grounding_metadata", "url_context_metadata"):
            grounding |= _fields(candidate.get(name))
        blocked = _fields(chunk.get("prompt_feedback")).get("block_reason")
        finished = finished or bool(candidate.get("finish_reason") or blocked)
    sent = count(used.get("prompt_token_count")) + count(used.get("tool_use_prompt_token_count"))
    made = count(used.get("candidates_token_count")) + count(used.get("thoughts_token_count"))
    return Reply(
        text=_text(parts) or None,
        calls=_calls(parts),
        hosted_calls=_hosted_calls(parts, grounding),
        usage=Usage(sent, made),
        id=id or None,
        finished=finished,
    )


def _text(parts: list[Object], separator: str = "") -> str:
    return separator.join(string(p["text"]) for p in parts if "text" in p and not p.get("thought"))


def _response_text(sent: Object) -> str:
    response = sent.get("response", "")
    return response if isinstance(response, str) else to_text(response)


def _calls(parts: list[Object]) -> tuple[Call, ...]:
    """Vertex can stream a call's arguments, in nameless parts that follow the named one."""
    calls: list[Call] = []
    for call in (_fields(part["function_call"]) for part in parts if "function_call" in part):
        if name := string(call.get("name")):
            # A copy, since pieces are added in place and a history's items are shared.
            args = deepcopy(arguments(call.get("args")))
            calls.append(Call(name, args, string(call.get("id")) or None))
        for piece in objs(call.get("partial_args")) if calls else ():
            _add_piece(calls[-1].args, _fields(piece))
    return tuple(calls)


def _add_piece(args: Any, piece: Object) -> None:
    found = _STEP.findall(string(piece.get("json_path")))[:MAX_DEPTH]
    steps = [int(index) if index else name or quoted for name, quoted, index in found]
    kinds = ("string_value", "number_value", "bool_value")
    value = next((deepcopy(piece[kind]) for kind in kinds if kind in piece), None)
    node = args
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        empty: Any = None if following is None else [] if isinstance(following, int) else {}
        if isinstance(node, dict) and isinstance(step, str):
            node.setdefault(step, empty)
        elif isinstance(node, list) and isinstance(step, int) and step <= len(node):
            node.extend([empty] if step == len(node) else [])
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
            name = "google_search" if kind.startswith("google_search") else kind
            name, id = string(call.get("tool_name")) or name, string(call.get("id")) or None
            calls.append(Call(name, arguments(call.get("args")), id))
        elif outcome := obj(part.get("code_execution_result") or part.get("tool_response")):
            id = string(outcome.get("id")) or None
            waiting = (i for i, c in enumerate(calls) if c.result is None and id in (None, c.id))
            if (index := next(waiting, None)) is not None:
                text = string(outcome.get("output")) or _response_text(outcome)
                calls[index] = replace(calls[index], result=text)
    shown = {call.name for call in calls}
    return (*calls, *(call for call in _implied_calls(grounding) if call.name not in shown))


def _implied_calls(grounding: Object) -> list[Call]:
    """Unless asked to show its own calls, Gemini only says what the answer rests on."""
    sources = [_fields(chunk) for chunk in objs(grounding.get("grounding_chunks"))]
    calls = []
    for name, kind, queries in (
        ("google_search", "web", grounding.get("web_search_queries")),
        ("google_maps", "maps", None),
        ("file_search", "retrieved_context", grounding.get("retrieval_queries")),
    ):
        found = [source[kind] for source in sources if kind in source]
        # Pages that `url_context` fetched are listed as sources from the web too.
        if queries or (found and not (kind == "web" and "url_metadata" in grounding)):
            args = {"queries": queries} if queries else {}
            calls.append(Call(name, args, result=to_text(found) if found else None))
    if fetched := objs(grounding.get("url_metadata")):
        urls = [_fields(page).get("retrieved_url") for page in fetched]
        calls.append(Call("url_context", {"urls": urls}, result=to_text(fetched)))
    return calls


PROVIDER = Provider(
    name="gemini",
    path=_PATH,
    claims=claims,
    resembles=claims,
    read_prompt=read_prompt,
    read_message=read_message,
    reply_keys=("candidates", "promptFeedback", "prompt_feedback", "usageMetadata"),
    assemble=assemble,
)
