"""Where a cassette's failed takes go, and how paths are shown."""

import os
from pathlib import Path

from replay._errors import ReplayError

CASSETTES_FOLDER = "cassettes"
_TAKES = (".replay", "takes")


def project_folder(cassette: Path, root: Path) -> Path:
    """The project, or the cassette's own folder if it lies outside."""
    return root if cassette.is_relative_to(root) else cassette.parent


def failed_take_path(cassette: Path, root: Path) -> Path:
    folder = project_folder(cassette, root)
    return folder.joinpath(*_TAKES, cassette.relative_to(folder))


def cassette_of_take(take: Path) -> Path:
    parts = absolute(take).parts
    for at in reversed(range(len(parts) - 2)):
        if parts[at : at + 2] == _TAKES:
            return Path(*parts[:at], *parts[at + 2 :])
    raise ReplayError(f"{take} is not a kept take. Those are under {os.path.join(*_TAKES)}.")


def hide_from_git(take: Path) -> None:
    folder = next(parent for parent in take.parents if parent.name == _TAKES[0])
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text("*\n", encoding="utf-8")


def absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(path))


def display_path(path: Path) -> str:
    """Relative to the working folder if it is inside it."""
    return str(path).removeprefix(os.path.join(os.getcwd(), ""))
