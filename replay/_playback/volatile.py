"""Fields that SDKs and frameworks make up afresh on every run.

Each rule is as narrow as the generator that it excuses: a value that the user chose still counts.
"""

import re
from dataclasses import replace
from typing import Any

from replay._interaction import Lane, Request, Response, events
from replay._interaction.jsonbody import Json, as_json, parse

# pydantic-ai invents ids for the calls of models that give none.
GENERATED_TEXT = re.compile(r"pyd_ai_[0-9a-f]{32}")

_UUID4 = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")
_IDEMPOTENCY_TOKEN = re.compile(r"(client(request)?|idempotency|request)token", re.IGNORECASE)
_SSE_DATA = re.compile(rb"^(data: ?)([^\r\n]*)", re.MULTILINE)


def without_volatile_fields(body: Any, lane: Lane) -> Any:
    if not isinstance(body, dict):
        return body
    if lane == "model":
        generated = str(body.get("prompt_cache_key")).startswith("agents-sdk:")  # openai-agents
        return _without(body, "prompt_cache_key") if generated else body
    if "jsonrpc" not in body or "method" not in body:
        return body
    body = {**body, "id": None} if "id" in body else body
    params = body.get("params")
    if isinstance(params, dict) and isinstance(meta := params.get("_meta"), dict):
        body = {**body, "params": {**params, "_meta": _without(meta, "progressToken")}}
    return body


def _without(fields: dict[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key != name}


def is_generated(live: Request, key: object, *values: str) -> bool:
    """Whether these are botocore's idempotency tokens, which it fills in if the caller does not."""
    return (
        live.header("amz-sdk-invocation-id") is not None
        and bool(_IDEMPOTENCY_TOKEN.fullmatch(str(key)))
        and all(_UUID4.fullmatch(value) for value in values)
    )


def result_key(item: Any) -> str | None:
    """What ties an item of a history to its call, if it is a tool's result.

    Parallel tools finish in any order. Where a format has only the tool's name to go by, results of
    one tool have equal keys, and so their order still counts.
    """
    if not isinstance(item, dict):
        return None
    if item.get("role") == "tool":
        return str(item.get("tool_call_id") or item.get("tool_name") or "")
    if item.get("type") == "tool_result":
        return str(item.get("tool_use_id"))
    if str(item.get("type")).endswith("_call_output"):
        return str(item.get("call_id"))
    if isinstance(result := item.get("toolResult"), dict):
        return str(result.get("toolUseId"))
    if isinstance(result := item.get("functionResponse") or item.get("function_response"), dict):
        return f"{result.get('name')} {GENERATED_TEXT.sub('', str(result.get('id')))}"
    return None


def readdressed(response: Response, recorded: Request, live: Request) -> Response:
    """A JSON-RPC client waits for the id that it sent, not the one that was recorded."""
    if b'"jsonrpc"' not in response.body:
        return response
    old, new = recorded.fields.get("id"), live.fields.get("id")
    if old == new or "jsonrpc" not in live.fields:
        return response

    def readdress(data: bytes) -> bytes:
        message = as_json(data) or Json(parse(data))
        value = message.value
        if not isinstance(value, dict) or "method" in value or value.get("id") != old:
            return data
        return bytes(Json({**value, "id": new}, message.style))

    if response.media_type == events.SSE:
        return replace(
            response, body=_SSE_DATA.sub(lambda m: m[1] + readdress(m[2]), response.body)
        )
    return replace(response, body=readdress(response.body))
