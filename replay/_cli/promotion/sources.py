"""The text of the files in which the agent's prompt may be written."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from replay._cli.promotion.agents import Agent

_SUFFIXES = (".py", ".toml", ".json", ".jsonl", ".yaml", ".yml", ".txt", ".j2", ".jinja", ".prompt")
# Tests and their cassettes quote real conversations.
_PASSED_OVER = frozenset({"cassettes", "tests", "test", "node_modules", "site-packages", "build"})
_MOST_FILES = 3000
_LARGEST_FILE = 2**18


def texts(agent: Agent | None, root: Path) -> Iterator[str]:
    """The agent's own package comes first, since a large project is not read to its end."""
    near: list[Path] = []
    if agent and agent.file:
        near = [agent.file]
        if "." in agent.module or agent.file.stem == "__init__":
            near += islice(_under(agent.file.parent), _MOST_FILES)
    for file in dict.fromkeys([*near, *islice(_under(root), _MOST_FILES)]):
        try:
            if file.is_file() and file.stat().st_size <= _LARGEST_FILE:
                text = file.read_text(encoding="utf-8", errors="replace")
                yield text.replace('\\"', '"').replace("\\'", "'")
        except OSError:
            continue


def _under(root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(f for f in folders if f not in _PASSED_OVER and f[0] not in "._")
        if "pyvenv.cfg" in files:
            folders.clear()
        for name in sorted(files):
            if name.endswith(_SUFFIXES) and not name.startswith(("test_", ".")):
                yield Path(folder, name)
