"""Which tests are cases, what their markers say, and where their cassettes are."""

import hashlib
import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import pytest

from replay._errors import ReplayError
from replay._run import places

FOLDER = "cassettes"
MARKER = "@pytest.mark.replay"

_UNSAFE = re.compile(r"[^A-Za-z0-9_.,=+@\[\]-]+")
_LONGEST = 100


def is_case(item: pytest.Item) -> bool:
    uses_fixture = "agent_run" in getattr(item, "fixturenames", ())
    return uses_fixture or item.get_closest_marker("replay") is not None


def marked(item: pytest.Item) -> dict[str, Any]:
    """The markers' arguments. The test's own win over its class's, and those over its module's."""
    arguments: dict[str, Any] = {}
    for mark in reversed(list(item.iter_markers("replay"))):
        if len(mark.args) > 1:
            raise ReplayError(f"{MARKER} takes one path, and settings by name.")
        arguments |= {"path": mark.args[0]} if mark.args else {}
        arguments |= mark.kwargs
    return arguments


def cassette_of(item: pytest.Item, root: Path) -> Path:
    path = marked(item).get("path")
    if path is not None:
        if not isinstance(path, str | os.PathLike):
            raise ReplayError(f"{MARKER} takes the path of a cassette, not {path!r}.")
        return places.absolute(root / path)
    folder, name = folder_of(item.path, root), file_name(item)
    if (usual := folder / f"{name}.json").exists():
        return usual
    return packed if (packed := folder / f"{name}.msgpack").exists() else usual


@lru_cache(maxsize=64)
def folder_of(module: Path, root: Path) -> Path:
    home = places.home(module, root)
    return home / FOLDER / module.relative_to(home).with_suffix("")


def file_name(item: pytest.Item) -> str:
    """Safe on any file system. A name that had to change gets a hash, to stay distinct."""
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    name = ".".join([*classes, item.name])
    safe = _UNSAFE.sub("_", name)[:_LONGEST]
    if safe == name:
        return name
    return f"{safe}-{hashlib.sha256(name.encode(errors='backslashreplace')).hexdigest()[:10]}"


def command_line_id(item: pytest.Item) -> str:
    """The test's id as pytest takes it from the folder that it was started in."""
    chain = item.listchain()
    names = [node.name for node in chain if isinstance(node, pytest.Class | pytest.Item)]
    here = item.config.invocation_params.dir
    file = item.path.relative_to(here) if item.path.is_relative_to(here) else item.path
    return "::".join([file.as_posix(), *names])


def is_named(item: pytest.Item) -> bool:
    """Whether the command line names this very test, and not only its file or its class."""
    config, wanted = item.config, command_line_id(item).partition("::")[2]
    for argument in config.args:
        file, _, test = argument.partition("::")
        in_file = places.absolute(config.invocation_params.dir / file) == item.path
        if in_file and test in (wanted, wanted.partition("[")[0]):
            return True
    return False
