"""Readers for JSON whose shape cannot be trusted: a value of the wrong type reads as empty."""

from typing import Any

from replay._interaction.json_body import NOT_JSON, parse, to_text
from replay._regex import Regex

Object = dict[str, Any]

_TEXT_TYPES = ("text", "input_text", "output_text")
# The field that holds the model's words, in parts of other types than text.
_SPOKEN = {"refusal": "refusal", "output_audio": "transcript"}
_MEDIA = Regex(r"image|audio|video|file|document|cachePoint")


def obj(value: Any) -> Object:
    """The value if it is an object, or else an empty one."""
    return value if isinstance(value, dict) else {}


def objs(value: Any) -> list[Object]:
    """The objects in a list."""
    return [item for item in seq(value) if isinstance(item, dict)]


def seq(value: Any) -> list[Any]:
    """The value if it is a list, or else an empty one."""
    return value if isinstance(value, list) else []


def first(value: Any) -> Object:
    """The first item of a list, as an object."""
    return obj(next(iter(seq(value)), None))


def string(value: Any) -> str:
    """The value if it is a string, or else an empty one."""
    return value if isinstance(value, str) else ""


def count(value: Any) -> int:
    """The value if it is an integer, or else 0."""
    return value if type(value) is int else 0


def strings(*values: Any) -> tuple[str, ...]:
    """Those of the values that are strings, and not empty."""
    return tuple(filter(None, map(string, values)))


def others(fields: Object, *known: str) -> Object:
    """The fields that are not named in `known`."""
    return {name: value for name, value in fields.items() if name not in known}


def present(value: Any) -> Object:
    """An object without its nulls, which would wipe out what an earlier event reported."""
    return {name: item for name, item in obj(value).items() if item is not None}


def arguments(value: Any) -> Any:
    """A call's arguments, which come as JSON text or already parsed. Bad JSON stays text."""
    if isinstance(value, str):
        if not value.strip():
            return {}
        parsed = parse(value)
        if parsed is NOT_JSON:
            return value
        value = parsed
    return {} if value is None else value


def error_text(error: Any) -> str | None:
    """The message of an error in any provider's form, or `None` if there is no error."""
    if not error:
        return None
    return string(error) or string(obj(error).get("message")) or to_text(error)


def text_of(content: Any, separator: str = "") -> str:
    """The text of content that is a string or a list of parts."""
    if isinstance(content, str):
        return content
    texts = []
    for part in objs(content):
        if _is_text(part):
            texts.append(string(part.get("text")))
        elif name := _SPOKEN.get(string(part.get("type"))):
            texts.append(string(part.get(name)))
    return separator.join(texts)


def thinking_of(content: Any, separator: str = "") -> str:
    """The text of the parts of type `thinking`, as Anthropic, Mistral and Cohere send them."""
    parts = (part for part in objs(content) if "thinking" in part)
    return separator.join(filter(None, (text_of(part["thinking"]) for part in parts)))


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
    if _MEDIA.compiled.search(kind):
        return ""
    return to_text(part.get("json", part))


def _is_text(part: Object) -> bool:
    return part.get("type") in _TEXT_TYPES or part.keys() == {"text"}
