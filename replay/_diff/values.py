"""Where two JSON values differ."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from replay._interaction.json_body import to_text
from replay._text import excerpts

ABSENT: Any = type("Absent", (), {"__repr__": lambda _: "ABSENT"})()


@dataclass(frozen=True, slots=True)
class Steady:
    """Takes out of a model's traffic what the settings say does not count."""

    text: Callable[[str], str] = str
    # Takes and gives the top-level fields of a request.
    fields: Callable[[Mapping[str, Any]], Mapping[str, Any]] = dict


@dataclass(frozen=True, slots=True)
class Difference:
    path: str
    old: Any
    new: Any

    def texts(self) -> tuple[str, str]:
        """Each side as one short line, empty if it is absent."""
        old, new = ("" if value is ABSENT else to_text(value) for value in (self.old, self.new))
        return excerpts(old, new)


def steadied(value: Any, text: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {name: steadied(item, text) for name, item in value.items()}
    if isinstance(value, list):
        return [steadied(item, text) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return text(value) if isinstance(value, str) else value


def fingerprint(value: Any) -> str:
    """Equal for steadied values that are equal as JSON: `true` is not `1`."""
    return json.dumps(value, sort_keys=True, default=repr)


def differences(old: Any, new: Any, path: str = "") -> Iterator[Difference]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            below = f"{path}.{name}" if path else name
            yield from differences(old.get(name, ABSENT), new.get(name, ABSENT), below)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, items in enumerate(zip(old, new, strict=True)):
            yield from differences(*items, f"{path}[{index}]")
    elif fingerprint(old) != fingerprint(new):
        yield Difference(path, old, new)
