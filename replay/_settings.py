"""The settings: their values, their validation, and the four places that they come from.

A pytest flag wins, then the environment, then the caller's argument, then `pyproject.toml`.
"""

import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict, get_args

from replay._errors import ReplayError, did_you_mean
from replay._interaction import jsonpath

Mode = Literal["none", "new", "changed", "model", "all"]
LiveWorld = Literal["none", "reads", "all"]

# Lists by URL pattern. A plain list is held under "*".
ByUrl = Mapping[str, tuple[str, ...]]


Texts = Collection[str]
Regexes = Collection[str | re.Pattern[str]]

_PREFIX = "REPLAY_"
_TRUTH = {
    **dict.fromkeys(["1", "true", "yes", "on"], True),
    **dict.fromkeys(["0", "false", "no", "off"], False),
}
_VCR_MODES = {"once": "new", "new_episodes": "changed", "rewrite": "all"}
# A nearer setting takes the place of a farther one, but none may undo redaction.
_ADDED_UP = ("redact", "redact_text")


class SettingArguments(TypedDict, total=False):
    """The settings as a caller of `replay.use` writes them."""

    record: Mode
    """What is live: "none", "new", "changed", "model" or "all"."""
    live_world: LiveWorld
    """What may reach the backend under "changed" and "model": "none", "reads" or "all"."""
    reads: Texts
    """Requests that change nothing, besides GET, HEAD and OPTIONS."""
    clock: bool
    """Whether to set the time to the recording's."""
    from_turn: int
    """The first user turn that is asked again when the model is re-recorded."""
    min_pass_rate: float
    """The share of samples that must pass."""
    ignore: Texts | Mapping[str, Texts]
    """JSON paths that do not count in matching, for all requests or by URL pattern."""
    ignore_text: Regexes | Mapping[str, Regexes]
    """Regexes whose matches do not count in matching, for all requests or by URL pattern."""
    match_headers: Texts
    """Request headers that count in matching."""
    hosts: Mapping[str, str]
    """Hosts that count as another host."""
    allow_unplayed: bool
    """Whether a run may leave recorded interactions unplayed."""
    allow_hosts: Texts
    """Hosts that connections other than recorded HTTP may reach."""
    allow_children: Texts
    """Programs whose traffic is left alone when the run starts them."""
    redact: Texts
    """More names of secret headers and fields."""
    redact_text: Regexes
    """Regexes for more secrets."""
    not_secret: Texts
    """Names and values that only look like secrets, and are stored as they are."""
    output_tools: Texts
    """Tools whose call is the agent's answer."""
    model_urls: Texts
    """URL patterns to put in the model lane."""
    agent: str
    """The `module:function` that a promoted test calls."""
    bug: str | int
    """The ticket that the case guards against."""
    base: str | os.PathLike[str]
    """The recording that a new case starts from: a cassette's path, or a test's name."""


@dataclass(frozen=True, slots=True)
class Settings:
    """The settings of one run, validated. `SettingArguments` says what each means."""

    record: Mode = "none"
    live_world: LiveWorld = "none"
    reads: tuple[str, ...] = ()
    clock: bool = False
    from_turn: int = 1
    min_pass_rate: float = 1.0
    ignore: ByUrl = field(default_factory=dict)
    ignore_text: ByUrl = field(default_factory=dict)
    match_headers: tuple[str, ...] = ()
    hosts: Mapping[str, str] = field(default_factory=dict)
    allow_unplayed: bool = False
    allow_hosts: tuple[str, ...] = ()
    allow_children: tuple[str, ...] = ()
    redact: tuple[str, ...] = ()
    redact_text: tuple[str, ...] = ()
    not_secret: tuple[str, ...] = ()
    output_tools: tuple[str, ...] = ()
    model_urls: tuple[str, ...] = ()
    agent: str | None = None
    bug: str | None = None
    base: str | None = None


def validate_settings(values: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Return the values as `Settings` holds them. `where` names their source in errors."""
    result = {}
    for name, value in values.items():
        if name not in READERS:
            raise ReplayError(f"{where}: unknown setting {name!r}.{did_you_mean(name, READERS)}")
        try:
            result[name] = READERS[name](value)
        except ValueError as error:
            raise ReplayError(f"{where}: {name} {error}") from None
    return result


def _one_of(*choices: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        word = str(value).strip().lower()
        if isinstance(value, str) and word in choices:
            return word
        hint = did_you_mean(word, choices)
        word = word.replace("-", "_")
        if "new" in choices and word in _VCR_MODES:
            hint = f" For vcrpy's {word!r}, use {_VCR_MODES[word]!r}."
        raise ValueError(f"must be one of {', '.join(map(repr, choices))}, not {value!r}.{hint}")

    return read


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"must be true or false, not {value!r}.")
    return value


def read_rate(value: Any) -> float:
    """Return a share from 0 to 1, or raise `ValueError` with the end of a sentence."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise ValueError(f"must be a number from 0 to 1, not {value!r}.")
    return float(value)


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"must be text that is not empty, not {value!r}.")
    return value


def _regex(value: Any) -> str:
    if isinstance(value, re.Pattern):
        letters = zip("aimsx", (re.A, re.I, re.M, re.S, re.X), strict=True)
        flags = "".join(letter for letter, flag in letters if value.flags & flag)
        value = value.pattern
        if flags:
            value = f"(?{flags}){value}"
    try:
        re.compile(_text(value))
    except re.error as error:
        raise ValueError(f"has {value!r}, which is not a valid regex: {error}.") from None
    return str(value)


def _json_path(value: Any) -> str:
    jsonpath.parse(_text(value))
    return str(value)


def _list_of(read_item: Callable[[Any], str]) -> Callable[[Any], tuple[str, ...]]:
    def read(value: Any) -> tuple[str, ...]:
        if isinstance(value, str):
            raise ValueError(f"must be a list, as in [{value!r}].")
        if not isinstance(value, list | tuple | set | frozenset):
            raise ValueError(f"must be a list, not {value!r}.")
        return tuple(map(read_item, value))

    return read


def _by_url(read_item: Callable[[Any], str]) -> Callable[[Any], ByUrl]:
    def read(value: Any) -> ByUrl:
        lists = value if isinstance(value, Mapping) else {"*": value}
        return {_text(url): _list_of(read_item)(items) for url, items in lists.items()}

    return read


def _aliases(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise ValueError(f"must map each host to the one that it counts as, not {value!r}.")
    return {_text(alias): _text(host) for alias, host in value.items()}


def _function(value: Any) -> str:
    module, _, function = _text(value).partition(":")
    if not all(word.isidentifier() for word in (*module.split("."), *function.split("."))):
        raise ValueError(f"must have the form module:function, not {value!r}.")
    return str(value)


def _turn(value: Any) -> int:
    if type(value) is not int or value < 1:
        raise ValueError(f"must be the number of a turn, from 1, not {value!r}.")
    return value


def _path_or_name(value: Any) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return _text(value).strip()


def _ticket(value: Any) -> str:
    if type(value) is int:
        return str(value)
    return _text(value)


# Each reader returns the value as `Settings` holds it, or raises `ValueError`.
READERS: dict[str, Callable[[Any], Any]] = {
    "record": _one_of(*get_args(Mode)),
    "live_world": _one_of(*get_args(LiveWorld)),
    "reads": _list_of(_text),
    "clock": _flag,
    "from_turn": _turn,
    "min_pass_rate": read_rate,
    "ignore": _by_url(_json_path),
    "ignore_text": _by_url(_regex),
    "match_headers": _list_of(lambda name: _text(name).lower()),
    "hosts": _aliases,
    "allow_unplayed": _flag,
    "allow_hosts": _list_of(lambda host: _text(host).lower()),
    "allow_children": _list_of(_text),
    "redact": _list_of(_text),
    "redact_text": _list_of(_regex),
    "not_secret": _list_of(_text),
    "output_tools": _list_of(_text),
    "model_urls": _list_of(_text),
    "agent": _function,
    "bug": _ticket,
    "base": _path_or_name,
}


@dataclass(frozen=True, slots=True)
class Config:
    """The settings that are in force, with what is known of where they came from."""

    settings: Settings
    # The folder of pyproject.toml, or else the one that the search began in.
    root: Path
    # The caller passed record="none", which no flag overrides.
    pinned: bool = False


class Project(NamedTuple):
    """A project's folder, and the settings in its `pyproject.toml`."""

    root: Path
    settings: Mapping[str, Any]


def resolve_config(
    arguments: Mapping[str, Any] | None = None,
    where: str = "",
    start: Path | None = None,
    flags: Mapping[str, Any] | None = None,
    project: Project | None = None,
) -> Config:
    """Gather the settings from all four sources.

    `where` names the caller in errors. `pyproject.toml` is sought from `start` upwards, unless
    the caller has read it already, as `project`.
    """
    given = validate_settings(arguments or {}, where)
    root, in_file = project or read_project(start or Path.cwd())
    layers = (in_file, given, _environment(), flags or {})
    merged = {name: value for layer in layers for name, value in layer.items()}
    for name in _ADDED_UP:
        merged[name] = tuple(item for layer in layers for item in layer.get(name, ()))
    if pinned := given.get("record") == "none":
        merged["record"] = "none"
    return Config(Settings(**merged), root, pinned)


def read_project(start: Path) -> Project:
    """Read the nearest `pyproject.toml` from `start` upwards."""
    for folder in (start, *start.parents):
        file = os.path.join(folder, "pyproject.toml")
        try:
            with open(file, "rb") as stream:
                return Project(folder, _parse_project(file, stream.read()))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise ReplayError(f"{file} cannot be read: {error.strerror}.") from None
    return Project(start, {})


@lru_cache(maxsize=8)
def _parse_project(file: str, data: bytes) -> Mapping[str, Any]:
    import tomllib

    try:
        tools = tomllib.loads(data.decode(json.detect_encoding(data))).get("tool", {})
    except (ValueError, RecursionError) as error:
        raise ReplayError(f"{file} is not valid TOML in UTF-8: {error}.") from None
    if not isinstance(tools, dict):
        return {}
    table = tools.get("replay", {})
    if not isinstance(table, dict):
        raise ReplayError(f"{file}: [tool.replay] must be a table of settings.")
    return validate_settings(table, f"{file}, [tool.replay]")


def _environment() -> dict[str, Any]:
    values: dict[str, Any] = {}
    for variable in [variable for variable in os.environ if variable.startswith(_PREFIX)]:
        name = variable.removeprefix(_PREFIX).lower()
        text = os.environ[variable].strip()
        if name in READERS and text:
            values |= validate_settings({name: _from_text(name, text)}, variable)
        elif name not in READERS and (near := did_you_mean(name, READERS)):
            # Other software uses the prefix too, so only what looks like a slip is an error.
            raise ReplayError(f"{variable}: unknown setting {name!r}.{near}")
    return values


def _from_text(name: str, text: str) -> Any:
    """Read a variable as JSON, or a list as `a,b`. Leave other text for validation to refuse."""
    default = getattr(Settings(), name)
    if isinstance(default, bool):
        return _TRUTH.get(text.lower(), text)
    if not isinstance(default, int | float | tuple | dict):
        return text
    try:
        value = json.loads(text)
    except ValueError:
        value = text
    if isinstance(value, list | dict) or isinstance(default, int | float) or name == "hosts":
        return value
    if name.endswith("_text"):  # A regex may hold commas of its own.
        return [text]
    return [item.strip() for item in text.split(",")]
