"""Reading JSON whose shape cannot be trusted: a value of the wrong type reads as empty."""

from typing import Any

from replay._interaction import Response, events
from replay._interaction.jsonbody import NOT_JSON, parse, to_text


def obj(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def objs(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def seq(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def count(value: Any) -> int:
    return value if type(value) is int else 0


def others(fields: dict[str, Any], *known: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in known}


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


def payloads(response: Response) -> list[dict[str, Any]]:
    """The JSON objects in a body: one, an array of them, one a line, or one an event.

    The body decides, since servers and other recorders often give the wrong content type.
    """
    whole = parse(response.body)
    if whole is not NOT_JSON:
        return objs(whole if isinstance(whole, list) else [whole])
    if response.body.lstrip().startswith(b"{"):
        return objs([parse(line) for line in response.body.splitlines()])
    return objs([parse(data) for _, data in events.read_sse(response.body)])
