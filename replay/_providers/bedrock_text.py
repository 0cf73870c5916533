"""The models behind Bedrock's InvokeModel that take one text, and not a list of messages.

They are Llama, Mistral's older models, DeepSeek, Titan, Claude 2 and Cohere's Command, whose
version R also takes a history and tools. Each has its own names for the same few things.
"""

from replay._providers import bedrock
from replay._providers.base import Call, Message, Prompt, Provider, Reply, Result, Usage
from replay._providers.fields import (
    Object,
    arguments,
    count,
    first,
    obj,
    objs,
    others,
    result_text,
    seq,
    string,
)
from replay._regex import Regex

_NO_TEXT_MODEL = r"(?!.*(?:embed|rerank|image|canvas|stability))"
_PROMPTS = ("prompt", "inputText", "message")
_CHOICES = ("outputs", "results", "generations", "choices")
_TEXTS = ("generation", "completion", "outputText", "text")
_STOPS = ("stop_reason", "completionReason", "finish_reason")
_METRICS = "amazon-bedrock-invocationMetrics"


def matches_request(fields: Object) -> bool:
    """Whether a body sent to InvokeModel holds one text to continue."""
    return any(isinstance(fields.get(name), str) for name in _PROMPTS)


def read_prompt(fields: Object, path: str) -> Prompt:
    """Read a request, and spell its history as Cohere's."""
    history = list(seq(fields.get("chat_history")))
    if text := _first_text(fields, _PROMPTS):
        history.append({"role": "USER", "message": text})
    if results := fields.get("tool_results"):
        history.append({"role": "TOOL", "tool_results": results})
    return Prompt(
        model=bedrock.model_in(path),
        system=string(fields.get("preamble")),
        history=history,
        tools={string(tool.get("name")): tool for tool in objs(fields.get("tools"))},
        parameters=others(fields, *_PROMPTS, "chat_history", "tool_results", "preamble", "tools"),
    )


def read_message(item: object) -> Message:
    """Read one item of a request's history."""
    message = obj(item)
    role = message.get("role")
    text = string(message.get("message"))
    if role == "CHATBOT":
        return Message("assistant", text, _calls(message))
    if role == "TOOL":
        return Message("tool", results=tuple(map(_result, objs(message.get("tool_results")))))
    if role == "SYSTEM":
        return Message("system", text)
    return Message("user", text)


def assemble(payloads: list[Object]) -> Reply:
    """Put a reply together from a whole response or from a stream's events."""
    texts: dict[int, list[str]] = {}
    calls: tuple[Call, ...] = ()
    usage = Usage()
    finished = False
    for payload in payloads:
        if whole := obj(payload.get("response")):  # Command R's last event repeats everything.
            texts.clear()
            payload = payload | whole
        calls = _calls(payload) or calls
        choices = [choice for name in _CHOICES for choice in objs(payload.get(name))]
        for index, choice in enumerate(choices or [payload]):
            texts.setdefault(index, []).append(_first_text(choice, _TEXTS))
            finished = finished or _METRICS in payload or any(map(choice.get, _STOPS))
        usage = _usage(payload) or usage
    text, *alternatives = ["".join(pieces) for pieces in texts.values()] or [""]
    return Reply(
        text=text or None,
        calls=calls,
        usage=usage,
        finished=finished,
        alternatives=tuple(filter(None, alternatives)),
    )


def _first_text(fields: Object, names: tuple[str, ...]) -> str:
    return next(filter(None, (string(fields.get(name)) for name in names)), "")


def _calls(message: Object) -> tuple[Call, ...]:
    made = objs(message.get("tool_calls"))
    return tuple(Call(string(call.get("name")), arguments(call.get("parameters"))) for call in made)


def _result(result: Object) -> Result:
    name = string(obj(result.get("call")).get("name"))
    return Result(result_text(result.get("outputs")), name=name or None)


def _usage(payload: Object) -> Usage | None:
    metrics = obj(payload.get(_METRICS))
    for sent, made in (
        (metrics.get("inputTokenCount"), metrics.get("outputTokenCount")),
        (payload.get("prompt_token_count"), payload.get("generation_token_count")),
        (payload.get("inputTextTokenCount"), first(payload.get("results")).get("tokenCount")),
    ):
        if count(sent):
            return Usage(count(sent), count(made))
    return None


PROVIDER = Provider(
    name="bedrock-text",
    path=Regex(f"{bedrock.MODEL_PATH}{_NO_TEXT_MODEL}.+{bedrock.INVOKE}"),
    matches_request=matches_request,
    looks_like=lambda _: False,  # A `prompt` alone could be for anything.
    read_prompt=read_prompt,
    read_message=read_message,
    reply_keys=(*_CHOICES, *_TEXTS, "response"),
    assemble=assemble,
)
