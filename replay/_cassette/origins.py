"""An `Origin` in a document."""

import json
from contextlib import suppress
from dataclasses import fields
from datetime import datetime
from typing import Any

from replay._cassette.damage import Damage, check_keys, choice, expect, field
from replay._cassette.limits import check_value
from replay._cassette.provenance import Origin

_NAMES = tuple(each.name for each in fields(Origin))
_KEYS = frozenset(_NAMES)
_SOURCES = ("test", "production", "vcrpy")
_TIMES = ("recorded_at", "checked_at")
_TABLES = ("tags", "stand_ins")


def write(origin: Origin) -> dict[str, Any]:
    stored: dict[str, Any] = {}
    for name in _NAMES:
        value = getattr(origin, name)
        if name in _TABLES:
            value = dict(value) or None
        if value is not None:
            stored[name] = value.isoformat() if name in _TIMES else value
    read(stored)  # Its values come from the user, and what is saved must load.
    if "input" in stored:  # JSON's own types: text for keys, lists for tuples.
        stored["input"] = json.loads(json.dumps(stored["input"]))
    return stored


def read(stored: dict[str, Any]) -> Origin:
    try:
        check_keys(stored, _KEYS)
        return Origin(**{name: _read_field(stored, name) for name in stored})
    except Damage as damage:
        raise damage.within("origin") from None


def _read_field(stored: dict[str, Any], name: str) -> Any:
    if name == "source":
        return choice(stored, name, _SOURCES)
    if name == "input":
        check_value(stored[name], name)
        return stored[name]
    if name in _TABLES:
        table = field(stored, name, dict)
        return {expect(key, str, name): expect(table[key], str, name, key) for key in table}
    text = field(stored, name, str, None)
    return _read_time(text, name) if name in _TIMES and text is not None else text


def _read_time(text: str, name: str) -> datetime:
    with suppress(ValueError):
        if (time := datetime.fromisoformat(text)).tzinfo is not None:
            return time
    raise Damage("expected a time with its offset, such as 2026-01-31T09:30:00+01:00.", name)
