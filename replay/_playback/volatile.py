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

# openai-agents makes one up for each run, or hashes the id of its session or conversation.
_CACHE_KEY = re.compile(r"agents-sdk:[a-z]+:[0-9a-f]{32}")

# The members that botocore's service models mark `idempotencyToken`, but for those whose name
# elsewhere picks the thing to act on, such as `requestId`. A test holds this to the models.
_TOKEN_NAME = (
    r"(?i:(?:client-?|clientRequest|idempotency|creation|execute|provision|terminate)Token"
    r"|clientTokenId|callerReference|(?:creator|updater)RequestId)"
)
_UUID4 = r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"
# XML and CBOR are compared as text. `x$` is how CBOR opens a string of 36 bytes.
_TOKEN_IN_TEXT = re.compile(rf"({_TOKEN_NAME}(?:>|x\$)){_UUID4}")

# In MCP's `_meta`: the request's id over again, and OpenTelemetry's context.
_PER_REQUEST = ("progressToken", "traceparent", "tracestate", "baggage")
_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
_SSE_DATA = re.compile(rb"^(data: ?)([^\r\n]*)", re.MULTILINE)


def without_volatile_fields(body: Any, lane: Lane) -> Any:
    if not isinstance(body, dict):
        return body
    if lane == "model":
        generated = _CACHE_KEY.fullmatch(str(body.get("prompt_cache_key")))
        return _without(body, "prompt_cache_key") if generated else body
    if "jsonrpc" not in body or "method" not in body:
        return body
    body = {**body, "id": None} if "id" in body else body
    params = body.get("params", {})
    if not isinstance(params, dict):
        return body
    if body["method"] == "notifications/cancelled":
        params = _without(params, "requestId")
    if isinstance(meta := params.get("_meta"), dict):
        meta = _without(meta, *_PER_REQUEST)
        params = {**params, "_meta": meta} if meta else _without(params, "_meta")
    return {**body, "params": params} if params else _without(body, "params")


def _without(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in names}


def is_generated(live: Request, key: object, *values: str) -> bool:
    """Whether these differ only in the idempotency tokens that botocore fills in for its caller."""
    if not is_for_aws(live):
        return False
    if key is None:
        return len({_TOKEN_IN_TEXT.sub(r"\1", value) for value in values}) == 1
    return bool(re.fullmatch(_TOKEN_NAME, str(key))) and all(
        re.fullmatch(_UUID4, value) for value in values
    )


def is_for_aws(request: Request) -> bool:
    """Two recorded writes are compared too, so this goes by what a cassette keeps."""
    return (request.header("authorization") or "").startswith("AWS4-")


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
    """A JSON-RPC client waits for the ids that it sent, not the ones that were recorded."""
    if b'"jsonrpc"' not in response.body or "jsonrpc" not in live.fields:
        return response
    old, new = recorded.fields, live.fields
    old_progress, new_progress = (_at(f, "params", "_meta", "progressToken") for f in (old, new))

    def readdress(data: bytes) -> bytes:
        message = as_json(data) or Json(parse(data))
        value = message.value
        # A request from the server has an id of the server's own.
        if _at(value, "method") is None:
            value = _swapped(value, ("id",), old.get("id"), new.get("id"))
        for part in ("params", "result"):
            value = _swapped(value, (part, "_meta", _SUBSCRIPTION), old.get("id"), new.get("id"))
        value = _swapped(value, ("params", "progressToken"), old_progress, new_progress)
        return data if value is message.value else bytes(Json(value, message.style))

    if response.media_type == events.SSE:
        body = _SSE_DATA.sub(lambda line: line[1] + readdress(line[2]), response.body)
        return replace(response, body=body)
    return replace(response, body=readdress(response.body))


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _swapped(value: Any, keys: tuple[str, ...], old: Any, new: Any) -> Any:
    """A copy with `new` at `keys` if `old` is there, or else `value` itself."""
    if None in (old, new) or old == new or _at(value, *keys) != old:
        return value
    return {**value, keys[0]: _swapped(value[keys[0]], keys[1:], old, new)} if keys else new
