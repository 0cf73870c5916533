"""Signs that forbidding a call proves little, because the test misspelt what it forbids."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from enum import Enum
from fnmatch import fnmatchcase
from typing import Any

from replay._errors import did_you_mean
from replay._interaction.json_body import NOT_JSON, parse, to_text
from replay._providers.fields import Object, obj
from replay._redaction.scanner import MARKER
from replay._trace.offers import calls_under, local_names, offered_names, parameters_of
from replay._trace.steps import Step, ToolCall
from replay._trace.timeline import TraceFormatter
from replay._trace.words import bare_name


def doubts_about_call(
    name: str,
    args: Mapping[str, Any],
    steps: Sequence[Step],
    output_tools: Collection[str],
    formatter: TraceFormatter,
) -> Iterator[str]:
    """Yield each reason to doubt that no call of `name` with `args` was what the test meant."""
    offered = {known for step in steps for known in offered_names(step.prompt)}
    offered |= local_names(steps)
    offered.difference_update(output_tools)
    calls = [call for step in steps for call in calls_under(name, step)]
    if name not in offered and not calls:
        message = f"{name} was never offered to the model, so forbidding it proves little."
        yield message + did_you_mean(name, offered)
    for call in (call for step in steps for call in step.calls):
        is_alike = call.name != name and bare_name(call.name) == bare_name(name)
        if is_alike and call.name not in offered:
            yield f"{name} was not called, but step {call.step} has {formatter.text(call.name)}."
    if not args:
        return
    for argument, value in args.items():
        if _equals_no_data(value):
            yield (
                f"No argument can equal what was given for {argument!r}, since values are "
                "compared with ==. Leave it out to forbid any value, or use dirty-equals."
            )
    parameters = _parameters(name, steps)
    yield from _unknown_arguments(name, args, parameters, calls)
    for call in calls:
        if reason := _near_miss(args, call, parameters or {}):
            forbidden = formatter.call(name, args)
            made = formatter.call(call.name, call.args)
            yield f"Forbidding {forbidden} proves little: step {call.step} has {made}, {reason}."


def _equals_no_data(value: Any) -> bool:
    """Whether a value is `...`, a function or a plain class, meant as a wildcard or a test."""
    if isinstance(value, Mapping):
        return any(map(_equals_no_data, value.values()))
    has_own_equality = any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])
    return value is ... or (callable(value) and not has_own_equality)


def _parameters(name: str, steps: Sequence[Step]) -> Object | None:
    """Return the tool's arguments in all steps, or `None` if no schema lists them all."""
    merged: Object | None = None
    for step in steps:
        if name in step.prompt.tools:
            parameters = parameters_of(step.prompt.tools[name])
            if parameters is None:
                return None
            merged = (merged or {}) | parameters
    return merged


def _unknown_arguments(
    name: str, args: Mapping[str, Any], parameters: Object | None, calls: Sequence[ToolCall]
) -> Iterator[str]:
    if parameters is not None:
        known = set(parameters)
        fault = f"The schema of {name} has no argument"
    elif parsed := [call.args for call in calls if isinstance(call.args, dict)]:
        known = set().union(*parsed)
        fault = f"No call of {name} has the argument"
    else:
        return
    for argument in args:
        if argument not in known:
            hint = did_you_mean(str(argument), known)
            yield f"{fault} {argument!r}, so forbidding it proves little.{hint}"


def _near_miss(args: Mapping[str, Any], call: ToolCall, parameters: Object) -> str | None:
    """Say how a call that does not have `args` may still be the forbidden one."""
    if not isinstance(call.args, dict):
        return "whose arguments could not be read"
    reason = None
    for name, value in args.items():
        if name not in call.args:
            default = obj(parameters.get(name)).get("default")
            if not _is_alike(value, default):
                return None
            reason = f"which leaves {name} at that value by default"
        elif value == call.args[name]:
            continue
        elif MARKER in to_text(call.args[name]):
            reason = f"whose {name} is redacted"
        elif isinstance(value, str) and "*" in value and fnmatchcase(str(call.args[name]), value):
            reason = f"whose {name} fits, but is compared with =="
        elif not _is_alike(value, call.args[name]):
            return None
        elif isinstance(value, Mapping | re.Pattern):
            reason = f"whose {name} fits, but is compared with =="
        else:
            reason = f"whose {name} differs only in type"
    return reason


def _is_alike(expected: Any, actual: Any) -> bool:
    """Whether two values are equal but for their types, or for members that `expected` omits."""
    if expected == actual:
        return True
    if isinstance(expected, Enum):
        return _is_alike(expected.value, actual)
    if isinstance(expected, re.Pattern):
        return bool(expected.search(str(actual)))
    is_collection = isinstance(expected, Mapping | list | tuple | set | frozenset)
    if is_collection and isinstance(actual, str) and (parsed := parse(actual)) is not NOT_JSON:
        actual = parsed
    if isinstance(expected, Mapping):
        members = obj(actual)
        return bool(expected) and all(
            str(name) in members and _is_alike(value, members[str(name)])
            for name, value in expected.items()
        )
    if is_collection or isinstance(actual, list):
        wanted = list(expected) if is_collection else [expected]
        items = actual if isinstance(actual, list) else [actual]
        if isinstance(expected, set | frozenset):
            wanted.sort(key=str)
            items = sorted(items, key=str)
        return len(wanted) == len(items) and all(map(_is_alike, wanted, items))
    return type(expected) is not type(actual) and _untyped(expected) == _untyped(actual)


def _untyped(value: Any) -> Decimal | str:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    elif hasattr(value, "isoformat"):
        value = value.isoformat()
    text = str(value).strip().lower()
    with suppress(InvalidOperation):
        if (number := Decimal(text)).is_finite():
            return number
    return "none" if text == "null" else text
