"""What a step offered its model: the names that each tool goes by, and its arguments."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from replay._providers.base import Call, Prompt
from replay._providers.fields import Object, obj, objs, string
from replay._trace.declared_tools import declared_names
from replay._trace.steps import Step, ToolCall

_NAMING_FIELDS = ("type", "name", "server_label", "connector_id", "mcp_server_name")
_SCHEMA_FIELDS = (
    "parameters",
    "input_schema",
    "inputSchema",
    "parametersJsonSchema",
    "parameters_json_schema",
)


def offered_names(prompt: Prompt) -> set[str]:
    """Return every name under which `prompt` offers a tool or an MCP server."""
    return set(prompt.tools).union(*_built_in(prompt).values())


def local_names(steps: Iterable[Step]) -> set[str]:
    """Return the tools under `replay.tool`, which count as offered whether called or not."""
    names = declared_names()
    for step in steps:
        names.update(call.name for call in step.node.local_calls)
        names.update(step.node.function_names.values())
    return names


def calls_under(name: str, step: Step) -> Iterator[ToolCall]:
    """Yield the calls in `step` of the tool or MCP server that goes by `name`."""
    prompt = step.prompt
    meant = {tool for tool, names in _built_in(prompt).items() if name in names}
    for index, call in enumerate(step.calls):
        # The calls of a computer or a browser are named for their actions.
        is_action = call.name not in prompt.tools and not meant.isdisjoint(prompt.tools)
        if (
            name in (call.name, step.node.function_names.get(index))
            or call.name in meant
            or is_action
        ):
            yield call
    for call, sent in zip(step.hosted_calls, step.reply.hosted_calls, strict=True):
        if call.name == name or meant & _possible_makers(sent, prompt):
            yield call


def parameters_of(definition: Any) -> Object | None:
    """Return the schema of each argument of a tool, or `None` if it may take any."""
    schema = next(filter(None, (obj(obj(definition).get(name)) for name in _SCHEMA_FIELDS)), {})
    schema = obj(schema.get("json")) or schema  # Bedrock wraps it.
    parts = [schema]
    for keyword in ("allOf", "anyOf", "oneOf"):
        parts += objs(schema.get(keyword))
    definitions = obj(schema.get("$defs") or schema.get("definitions"))
    parts += [obj(definitions.get(string(part.get("$ref")).rpartition("/")[2])) for part in parts]
    is_open = any(part.get("additionalProperties") or "patternProperties" in part for part in parts)
    if is_open or not any("properties" in part for part in parts):
        return None
    return {name: value for part in parts for name, value in obj(part.get("properties")).items()}


def _built_in(prompt: Prompt) -> dict[str, set[str]]:
    """Return the tools that the provider defines, each with all the names that it goes by."""
    tools = dict(prompt.hosted_tools)
    for name, definition in prompt.tools.items():
        kind = obj(definition).get("type")
        if name == "computer_use" or kind not in (None, "function", "custom"):
            tools[name] = definition
    return {name: _aliases(name, definition) for name, definition in tools.items()}


def _aliases(name: str, definition: Any) -> set[str]:
    camel_case = re.sub(r"_([a-z])", lambda found: found[1].upper(), name)
    parts = objs(definition) or [obj(definition)]  # Gemini lists its MCP servers under one name.
    names = {string(part.get(field)) for part in parts for field in _NAMING_FIELDS}
    unversioned = {re.sub(r"_\d{8}$", "", name) for name in names}
    return {name, camel_case, *names, *unversioned} - {""}


def _possible_makers(call: Call, prompt: Prompt) -> set[str]:
    """Return the hosted tool that made `call`, or all of them where the reply does not say."""
    names = {call.name, *call.offered_as}
    hosted = prompt.hosted_tools
    makers = {tool for tool in hosted if names & _aliases(tool, hosted[tool])}
    return makers or set(hosted)
