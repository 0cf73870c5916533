"""Readers for JSON whose shape cannot be trusted: a value of the wrong type reads as empty."""

import re
from typing import Any

from replay._interaction.json_body import NOT_JSON, parse, to_text

Object = dict[str, Any]

_TEXT_TYPES = ("text", "input_text", "output_text")
_MEDIA = re.compile(r"image|audio|video|file|document|cachePoint")


def obj(value: Any) -> Object:
    return value if isinstance(value, dict) else {}


def objs(value: Any) -> list[Object]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def seq(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def first(value: Any) -> Object:
    return obj(value[0]) if seq(value) else {}


def string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def count(value: Any) -> int:
    return value if type(value) is int else 0


def others(fields: Object, *known: str) -> Object:
    return {name: value for name, value in fields.items() if name not in known}


def present(value: Any) -> Object:
    """Without nulls, so that a later event does not wipe out what an earlier one reported."""
    return {name: item for name, item in obj(value).items() if item is not None}


def arguments(value: Any) -> Any:
    """A call's arguments, which come as JSON text or already parsed. Bad JSON stays text."""
    if not isinstance(value, str):
        return {} if value is None else value
    if not value.strip():
        return {}
    parsed = parse(value)
    return value if parsed is NOT_JSON else {} if parsed is None else parsed


def error_text(error: Any) -> str | None:
    if not error:
        return None
    return string(error) or string(obj(error).get("message")) or to_text(error)


def text_of(content: Any, separator: str = "") -> str:
    """Of content that is a string or a list of parts."""
    if isinstance(content, str):
        return content
    return separator.join(string(part.get("text")) for part in objs(content) if _is_text(part))


def result_text(content: Any) -> str:
    """A tool's result: its text, with whatever is structured as JSON text."""
    if content is None or isinstance(content, str):
        return content or ""
    parts = objs(content)
    if content == [] or any(_is_text(part) or part.keys() == {"json"} for part in parts):
        return "".join(map(_part_text, parts))
    return to_text(content)


def _part_text(part: Object) -> str:
    if _is_text(part):
        return string(part.get("text"))
    kind = string(part.get("type")) or next(iter(part), "")
    return "" if _MEDIA.search(kind) else to_text(part.get("json", part))


def _is_text(part: Object) -> bool:
    return part.get("type") in _TEXT_TYPES or part.keys() == {"text"}
