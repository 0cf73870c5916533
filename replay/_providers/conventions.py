"""What matching needs to know of providers' fields, whichever format a body is in."""

import re
from dataclasses import replace
from typing import Any

from replay._interaction.messages import Response

# The top-level fields of a request that hold its system prompt.
SYSTEM_FIELDS = ("system", "instructions", "systemInstruction", "system_instruction")

# pydantic-ai invents ids for the calls of models that give none.
GENERATED_TEXT = re.compile(r"pyd_ai_[0-9a-f]{32}")

# The fields of a reply that differ on every call, whatever the model said.
_REPLY_METADATA = frozenset(
    {"id", "created", "created_at", "completed_at", "obfuscation"}  # OpenAI, Anthropic
    | {"responseId", "createTime"}  # Gemini
    | {"timings", "time_info"}  # llama.cpp, Cerebras
    | {"total_duration", "load_duration", "prompt_eval_duration", "eval_duration"}  # Ollama
    | {"metrics", "amazon-bedrock-invocationMetrics", "p"}  # Bedrock; "p" is random padding.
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


def without_reply_metadata(payload: Any) -> Any:
    """Copy a parsed reply, or one event of it, without its ids, times and padding."""
    if isinstance(payload, list):  # Without alt=sse, Gemini streams one JSON array.
        return list(map(_without_metadata, payload))
    return _without_metadata(payload)


def _without_metadata(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    kept = {name: item for name, item in value.items() if name not in _REPLY_METADATA}
    # Anthropic's and the Responses API's events hold the response one level down.
    for name in kept.keys() & {"message", "response"}:
        kept[name] = _without_metadata(kept[name])
    return kept


def without_backoff(response: Response) -> Response:
    """Tell the SDK to retry a replayed error at once, if that cannot change whether it retries.

    SDKs back off unless `retry-after-ms` says how long to wait. But openai gives up when it is told
    to wait for long, so a long wait, or one that we cannot read, must stay as it was recorded.
    """
    if response.status < 500 and response.status not in (408, 409, 429):
        return response
    try:
        seconds = float(response.header("retry-after") or 0)
        milliseconds = float(response.header("retry-after-ms") or 0)
    except ValueError:
        return response
    if not (seconds <= 60 and milliseconds <= 60_000):
        return response
    others = (header for header in response.headers if header[0] != "retry-after-ms")
    return replace(response, headers=(*others, ("retry-after-ms", "1")))
