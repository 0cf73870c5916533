"""Gathers settings. A flag wins, then the environment, then the argument, then pyproject.toml."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from replay._errors import ReplayError, did_you_mean
from replay._playback.settings import READERS, Settings, checked

_PREFIX = "REPLAY_"
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_DEFAULTS = Settings()
# A nearer setting takes the place of a farther one, but none may undo redaction.
_ADDED_UP = ("redact", "redact_text")

# What pytest's command line says. It reaches every `replay.use` in the process too.
flags: dict[str, Any] = {}


@dataclass(frozen=True, slots=True)
class Config:
    settings: Settings
    # The folder of pyproject.toml, or else the one that the search began in.
    root: Path
    # The caller passed record="none", which no flag overrides.
    pinned: bool = False


def resolve(
    arguments: Mapping[str, Any] | None = None, where: str = "", start: Path | None = None
) -> Config:
    """`where` names the caller in errors. pyproject.toml is sought from `start` upwards."""
    given = checked(arguments or {}, where)
    root, project = _project(start or Path.cwd())
    layers = (project, given, _environment(), flags)
    merged = {name: value for layer in layers for name, value in layer.items()}
    for name in _ADDED_UP:
        merged[name] = tuple(item for layer in layers for item in layer.get(name, ()))
    if pinned := given.get("record") == "none":
        merged["record"] = "none"
    return Config(Settings(**merged), root, pinned)


def _project(start: Path) -> tuple[Path, Mapping[str, Any]]:
    for folder in (start, *start.parents):
        file = os.path.join(folder, "pyproject.toml")
        try:
            with open(file, "rb") as stream:
                return folder, _read_project(file, stream.read())
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise ReplayError(f"{file} cannot be read: {error.strerror}.") from None
    return start, {}


@lru_cache(maxsize=8)
def _read_project(file: str, data: bytes) -> Mapping[str, Any]:
    import tomllib

    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    try:
        tools = tomllib.loads(data.decode(encoding)).get("tool", {})
    except (ValueError, RecursionError) as error:
        raise ReplayError(f"{file} is not valid TOML in UTF-8: {error}.") from None
    table = tools.get("replay", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise ReplayError(f"{file}: [tool.replay] must be a table of settings.")
    return checked(table, f"{file}, [tool.replay]")


def _environment() -> dict[str, Any]:
    values: dict[str, Any] = {}
    for variable in [variable for variable in os.environ if variable.startswith(_PREFIX)]:
        name, text = variable.removeprefix(_PREFIX).lower(), os.environ[variable].strip()
        if name in READERS and text:
            values |= checked({name: _from_text(name, text)}, variable)
        elif name not in READERS and (near := did_you_mean(name, READERS)):
            # Other software uses the prefix too, so only what looks like a slip is an error.
            raise ReplayError(f"{variable}: unknown setting {name!r}.{near}")
    return values


def _from_text(name: str, text: str) -> Any:
    """JSON, or for a list the plain form `a,b`. What is neither is left for `checked` to refuse."""
    default = getattr(_DEFAULTS, name)
    if isinstance(default, bool):
        return _TRUTH.get(text.lower(), text)
    if not isinstance(default, float | tuple | dict):
        return text
    try:
        value = json.loads(text)
    except ValueError:
        value = text
    if isinstance(value, list | dict) or isinstance(default, float) or name == "hosts":
        return value
    # A regex may hold commas of its own.
    return [text] if name.endswith("_text") else [item.strip() for item in text.split(",")]
