"""Shows where two requests differ, in the words of whoever wrote the agent."""

from collections.abc import Sequence
from typing import Any

from replay._interaction import urls
from replay._interaction.jsonbody import to_text
from replay._playback import jsonpath
from replay._playback.matching import ABSENT, Difference, without_ignored
from replay._playback.shapes import Shape
from replay._trace import wires
from replay._trace.lines import changed_lines, excerpts
from replay._trace.phrases import plural, printable

_MOST_DIFFERENCES = 3
_MOST_LINES = 6
_SYSTEM_FIELDS = ("system", "instructions", "systemInstruction", "system_instruction")


def describe(differences: Sequence[Difference], recorded: Shape, live: Shape) -> list[str]:
    lines = []
    for difference in differences[:_MOST_DIFFERENCES]:
        place = _place(difference, recorded if difference.live is ABSENT else live)
        lines += ["", *(f"  {line}" for line in _show(printable(place), difference, live))]
    if len(differences) > _MOST_DIFFERENCES:
        lines += ["", f"  and {plural(len(differences) - _MOST_DIFFERENCES, 'more difference')}"]
    return lines


def _show(place: str, difference: Difference, live: Shape) -> list[str]:
    old, new = difference.recorded, difference.live
    if old is ABSENT:
        return [f"{place} is new", f"+ {excerpts('', to_text(new))[1]}"]
    if new is ABSENT:
        return [f"{place} is gone", f"- {excerpts(to_text(old), '')[0]}"]
    if not (isinstance(old, str) and isinstance(new, str)):
        return [place, *_pair(to_text(old), to_text(new))]
    if any("\udc80" <= char <= "\udcff" or char == "\0" for char in old[:512] + new[:512]):
        sizes = [plural(len(text.encode(errors="surrogateescape")), "byte") for text in (old, new)]
        return [place, f"- {sizes[0]} of binary data", f"+ {sizes[1]} of other binary data"]
    if "\n" not in old + new:
        return [place, *_pair(old, new)]
    changes = changed_lines(old, new, lambda line: without_ignored(line, live.ignore_text))
    first, *rest = changes or changed_lines(old, new)
    lines = [f"{place}, line {first.line}", *first.shown(_MOST_LINES)]
    return [*lines, f"and {plural(len(rest), 'more change')} below"] if rest else lines


def _pair(old: str, new: str) -> list[str]:
    old, new = excerpts(old, new)
    return [f"- {old}", f"+ {new}"]


def _place(difference: Difference, shape: Shape) -> str:
    part, keys = difference.part, difference.keys
    if part == "header":
        return f"header {keys[0]}"
    if not keys:
        return part
    path = jsonpath.write(keys)
    if part == "query":
        return f"query field {path}"
    name = _name_in_prompt(keys, shape) if shape.lane == "model" else None
    if name == "system prompt" and isinstance(difference.live, str):
        return name
    return f"{name} ({path})" if name else path


def _name_in_prompt(keys: tuple[jsonpath.Key, ...], shape: Shape) -> str | None:
    wire = wires.wire_of(shape.request)
    if wire is None:
        return None
    if keys[0] in _SYSTEM_FIELDS:
        return "system prompt"
    prompt = wire.read_prompt(shape.body, urls.split(shape.request.url).path)
    value: Any = shape.body
    for depth, key in enumerate(keys):
        try:
            parent, value = value, value[key]
        except (LookupError, TypeError):
            return None
        if depth == 1 and parent is prompt.history:
            message = wire.read_message(value)
            if message.role == "system":
                return "system prompt"
            return "tool result" if message.results else f"{message.role} message"
        for name, tool in prompt.tools.items():
            if value is tool or (
                isinstance(value, dict) and any(v is tool for v in value.values())
            ):
                return f"tool {name}"
    return None
