"""Where a tool call may have gone unseen: in unread model traffic, or in the model's own text.

An assertion of absence is a claim about all that the model did, so it fails on any of these.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TypeGuard

from replay._interaction import urls
from replay._interaction.messages import Interaction, Request, Response
from replay._interaction.websocket import messages_of
from replay._providers import payloads, registry
from replay._providers.fields import Object, first, obj, objs, string
from replay._providers.socket_events import guess_protocol
from replay._regex import Regex
from replay._trace.declared_tools import watched_names
from replay._trace.steps import Entry, FailedStep, LoneCall, Step, WorldRequest, failure_cause
from replay._trace.text_calls import ANSWERS
from replay._trace.timeline import TraceFormatter

# The paths of providers' APIs whose answers cannot hold a tool call.
_NO_TURN = Regex(
    r"""
    /(embeddings?|embed|moderations|rerank|(de)?tokenize|count_tokens|models(/[^/:]+)?
      |images/\w+|audio/\w+|(files|uploads|vector_stores|cachedContents)(/.*)?
      |responses/(compact|[^/]+/cancel)|v1/conversations|conversations/conv_\w+(/items)?
      |api/(tags|show|version|ps))/?$
    | /model/[^/]*(image|canvas|stability\.|rerank)[^/]*/invoke$
    """,
    re.VERBOSE,
)
# A call as any format spells it. Inside a JSON string the quotes are escaped, so text is no match.
_CALL = Regex(
    rb'"(?:tool_calls|toolCalls|function_call|functionCall|toolUse)"\s*:\s*(?:\[\s*)?\{\s*"'
)
_SAMPLING = ("max_tokens", "max_new_tokens", "max_output_tokens", "temperature", "tools")

_NAME = r"([A-Za-z_][\w.-]{0,127})"
_ARGUMENTS = (
    r"""["'](?:arguments|args|parameters|input|action_input|tool_input|tool_args)["']\s*:"""
)
_NAME_KEY = r"""["'](?:name|tool|tool_name|function|action)["']\s*:\s*["']"""
# Notations that are a call whatever the name.
_SURE_CALLS = (
    rf"\bAction[ \d*]{{0,6}}:[ *`\[\"']{{0,6}}{_NAME}[^\n]{{0,80}}\s+\**Action[ \d]{{0,4}}Input",
    rf"""{_NAME_KEY}{_NAME}["']\s*,\s*{_ARGUMENTS}""",
    rf"""<(?:\w+:)?(?:function|invoke|tool|tool_call|tool_use)(?:=|\s+name=)["']?{_NAME}""",
    rf"<(?:(?:next_)?tool_name|tool_call)>\s*{_NAME}",
    rf"\[TOOL_CALLS\]\s*{_NAME}",
    rf"\bto=functions\.{_NAME}",
    # The special tokens of DeepSeek, Kimi and Llama, which a server may leave in the text.
    rf"<.tool.(?:call.begin|sep).>\s*(?!function<){_NAME}",
    r"<\|python_tag\|>\s*([A-Za-z_][\w-]{0,127})(?:\.call)?\(",
    rf"\[\[ ## next_tool_name ## \]\]\s*{_NAME}",
)
_CODE_CALL = r"(?<![\w-])([A-Za-z_][\w-]{0,127})\((?!e?s\))"  # Not the plural "refund(s)".
# Notations that are a call if the name is a tool's.
_LIKELY_CALLS = (
    _CODE_CALL,
    rf"(?i:\b(?:action|tool|function)(?:[ _](?:call|name))?)"
    rf"[ \d*]{{0,6}}:[\s*`\[\"']{{0,6}}{_NAME}",
    rf"{_NAME_KEY}{_NAME}",
    rf"<{_NAME}[\s/>]",
    rf"<name>\s*{_NAME}",
    rf"""["'](?:type|command|recipient_name)["']\s*:\s*["']{_NAME}""",
    # A name right before its arguments: as their key, on the line above, or as in `name[1]`.
    rf"""(?<![\w.-]){_NAME}(?:["']\s*:\s*\{{|\s{{0,8}}\{{\s*["'\w]+\s*:|\[(?!\^|\d\]))""",
)
# How a system prompt lists a tool that is not offered natively.
_DECLARED = r"(?m)(?:\bdef |^[ \t>*-]{0,8})([A-Za-z_][\w-]{0,127})[(:]"


def unread_traffic(
    entries: Iterable[Entry], interactions: Iterable[Interaction], formatter: TraceFormatter
) -> list[str]:
    """Describe each piece of model traffic that the trace could not read in full."""
    found = [
        f"{_address(interaction.request, formatter)} is in a format that the trace does not read."
        for interaction in interactions
        if _has_unknown_format(interaction)
    ]
    for entry in entries:
        if isinstance(entry, Step):
            found += _unread_in_step(entry)
        elif isinstance(entry, FailedStep) and _is_unread_reply(entry.interaction):
            address = _address(entry.interaction.request, formatter)
            found.append(f"The reply to {address} was not read: {formatter.text(entry.cause)}.")
        elif isinstance(entry, WorldRequest) and _calls_a_model(entry.interaction):
            found.append(
                f"{_address(entry.interaction.request, formatter)} looks like a call of a model, "
                "but is in the world lane. If it is one, list it in the setting model_urls."
            )
    return list(dict.fromkeys(found))


def unseen_hosted_calls(
    entries: Iterable[Entry], name: str | None, formatter: TraceFormatter
) -> list[str]:
    """Describe each request in which the provider may have run the tool `name`, or any, unseen.

    A provider may go on after its caller has left, and only it knows an MCP server's tools.
    """
    found = []
    for entry in filter(_was_left, entries):
        prompt = entry.node.prompt
        if prompt.hosted_tools and name not in prompt.tools:
            address = _address(entry.interaction.request, formatter)
            offered = formatter.text(", ".join(prompt.hosted_tools))
            found.append(f"{address} offered {offered}: {failure_cause(entry.interaction)}.")
    return list(dict.fromkeys(found))


def has_uncounted_tokens(entry: Entry) -> bool:
    """Whether a reply had begun and was then cancelled, since the count comes at its end."""
    return _was_left(entry) and _has_succeeded(entry.interaction.response)


def calls_in_text(
    steps: Sequence[Step],
    tools: Collection[str],
    output_tools: Collection[str],
    watched: Collection[str],
) -> Iterator[tuple[Step, str]]:
    """Yield each step whose text writes out a call that the trace lacks, with the tool's name.

    A `watched` tool that the trace lacks did not run, whatever the text says.
    """
    # A reply may well tell of a call that was made, in this step or another.
    called = {call.name for step in steps for call in (*step.calls, *step.hosted_calls)}
    declared = {system: _names([_DECLARED], system) for system in {step.system for step in steps}}
    for step in steps:
        text = "\n".join(step.reply.alternatives)
        if not step.node.is_in_notation:
            text += f"\n{step.reply.text or ''}"
        likely = _names(_LIKELY_CALLS, text).intersection(tools)
        likely |= _names([_CODE_CALL], text) & declared[step.system] - {"print"}
        written = _names(_SURE_CALLS, text) | (likely - called)
        written -= {call.name for call in (*step.calls, *step.hosted_calls)}
        for name in sorted(written.difference(output_tools, watched)):
            if name in tools or name.lower() not in ANSWERS:
                yield step, name


def watched_tools(steps: Iterable[Step]) -> set[str]:
    """Return the tools that cannot have run unseen, given the steps and lone calls of a whole run.

    Without one call of `replay.tool`, the code may have run in a sandbox, or before it was used.
    """
    called = {call.name for step in steps for call in step.node.local_calls}
    if not called:
        return called
    return called | watched_names()


def _names(notations: Iterable[str], text: str) -> set[str]:
    found = (name for notation in notations for name in re.findall(notation, text))
    return {name.rstrip(".").removeprefix("functions.") for name in found}


def _address(request: Request, formatter: TraceFormatter) -> str:
    url = urls.without_loopback_port(request.url.partition("?")[0])
    return formatter.text(f"{request.method} {url}", 160)


def _has_succeeded(response: Response | None) -> bool:
    return response is not None and 200 <= response.status < 300


def _was_left(entry: Entry) -> TypeGuard[Step | FailedStep]:
    """Whether a model request may have reached the provider, and its reply's end was not seen."""
    error = entry.interaction.error
    if isinstance(entry, WorldRequest | LoneCall) or error is None:
        return False
    if isinstance(entry, Step) and entry.reply.finished:
        return False
    return error.kind in ("cancelled", "timeout", "broken")


def _gives_no_turn(request: Request) -> bool:
    if registry.is_pure(request) or (request.method != "POST" and registry.is_model(request)):
        return True
    has_history = not request.fields.keys().isdisjoint(("messages", "prompt", "inputs"))
    path = urls.split(request.url).path
    if has_history and "/models/" in path:  # Some hosts generate at the model's own address.
        return False
    return bool(_NO_TURN.compiled.search(path))


def _has_unknown_format(interaction: Interaction) -> bool:
    if interaction.lane != "model" or not _has_succeeded(interaction.response):
        return False
    request = interaction.request
    return registry.format_of(request) is None and not _gives_no_turn(request)


def _unread_in_step(step: Step) -> Iterator[str]:
    reply = step.reply
    response = step.interaction.response
    if not (reply.finished or step.interaction.cancellation):  # The agent got no more either.
        yield f"The reply in step {step.number} was cut short."
    elif response and not (reply.calls or reply.hosted_calls) and _holds_call(response):
        yield f"The reply in step {step.number} holds a tool call in an unknown form."


def _holds_call(response: Response) -> bool:
    return bool(_CALL.compiled.search(response.body))


def _is_unread_reply(interaction: Interaction) -> bool:
    """Whether a response that gave no step is anything but the provider's report of an error.

    A cancelled one may also be the start of a reply, in which nothing had been said yet.
    """
    response = interaction.response
    if response is None or not _has_succeeded(response):
        return False
    found, _ = payloads.read_payloads(response)
    if interaction.cancellation:
        if _holds_call(response) or (response.body and response.header("content-encoding")):
            return True
        provider = registry.format_of(interaction.request)
        if not found or (provider and not provider.read_reply(response).error):
            return False
    return not any(map(_reports_error, found))


def _reports_error(payload: Object) -> bool:
    holders = (payload, obj(payload.get("response")), *objs(payload.get("choices")))
    return payload.get("type") == "error" or any(holder.get("error") for holder in holders)


def _calls_a_model(interaction: Interaction) -> bool:
    """Whether a world request plainly asked an LLM for a turn, and got one."""
    request = interaction.request
    response = interaction.response
    if request.is_websocket:
        return guess_protocol(messages_of(interaction)) is not None
    if request.method not in ("POST", "CALL") or response is None:
        return False
    if response.status != 200 or not response.body or _gives_no_turn(request):
        return False
    return _is_prompt(request.fields) or _is_completion(response)


def _is_prompt(fields: Object) -> bool:
    has_model = any(string(fields.get(name)) for name in ("model", "model_id", "modelId"))
    options = fields | obj(fields.get("parameters")) | obj(fields.get("inferenceConfig"))
    has_sampling = not options.keys().isdisjoint(_SAMPLING)
    if "role" in first(fields.get("messages")):
        return has_model or has_sampling or "toolConfig" in fields
    if "parts" in first(fields.get("contents")) or "max_new_tokens" in options:
        return True
    if "prompt" in fields:
        return has_model or has_sampling
    has_text = not fields.keys().isdisjoint(("input", "inputs", "message"))
    return has_model and has_text and (has_sampling or "instructions" in fields)


def _is_completion(response: Response) -> bool:
    if not re.search(rb'"(?:finish_reason|finishReason|stop_reason|tool_calls)"', response.body):
        return False
    found, _ = payloads.read_payloads(response)
    return any(
        not first(payload.get("choices")).keys().isdisjoint(("message", "delta"))
        or "content" in first(payload.get("candidates"))
        or (payload.get("role") == "assistant" and "stop_reason" in payload)
        for payload in found
    )
