"""Where cassettes and their failed takes live, in which working tree, and how a path is shown."""

import os
from pathlib import Path
from typing import NamedTuple

from replay._errors import ReplayError

CASSETTES_FOLDER = "cassettes"
_TAKES = (".replay", "takes")
# git keeps one of these in its own folder while a conflict may be open.
_MERGE_STATE = ("MERGE_HEAD", "MERGE_MSG", "REBASE_HEAD", "CHERRY_PICK_HEAD", "AUTO_MERGE")


class WorkingTree(NamedTuple):
    """The top of a working tree, and git's own folder for it."""

    top: str
    folder: str


def project_folder(cassette: Path, root: Path) -> Path:
    """Return the project's root, or the cassette's own folder if it lies outside the project."""
    return root if cassette.is_relative_to(root) else cassette.parent


def failed_take_path(cassette: Path, root: Path) -> Path:
    """Return where the take of a failed run against this cassette is kept."""
    folder = project_folder(cassette, root)
    return folder.joinpath(*_TAKES, cassette.relative_to(folder))


def cassette_of_take(take: Path) -> Path:
    """Return the cassette that a failed take would replace, or raise `ReplayError`."""
    parts = absolute(take).parts
    for at in reversed(range(len(parts) - 2)):
        if parts[at : at + 2] == _TAKES:
            return Path(*parts[:at], *parts[at + 2 :])
    raise ReplayError(f"{take} is not a kept take. Those are under {os.path.join(*_TAKES)}.")


def ignore_in_git(take: Path) -> None:
    """Make git ignore the hidden folder that holds a failed take."""
    folder = next(parent for parent in take.parents if parent.name == _TAKES[0])
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text("*\n", encoding="utf-8")


def working_tree(path: Path) -> WorkingTree | None:
    """Return the working tree that holds an absolute path, without running git."""
    top = os.fspath(path)
    while not _exists(top, ".git"):
        parent = os.path.dirname(top)
        if parent == top:
            return None
        top = parent
    entry = os.path.join(top, ".git")
    if os.path.isfile(entry):  # In a submodule or a linked working tree, it names the folder.
        named = os.fsdecode(Path(entry).read_bytes().removeprefix(b"gitdir:").strip())
        entry = os.path.join(top, named)
    return WorkingTree(top, entry)


def may_be_merging(path: Path) -> bool:
    """Whether a conflict may be open where the file lies, judged without running git."""
    tree = working_tree(path)
    return tree is not None and any(_exists(tree.folder, name) for name in _MERGE_STATE)


def _exists(folder: str, name: str) -> bool:
    """Test for a file with no exception raised and caught, since every load tests for a dozen."""
    return os.access(os.path.join(folder, name), os.F_OK)


def absolute(path: str | os.PathLike[str], start: str | os.PathLike[str] = "") -> Path:
    """Return the absolute path, with `~` expanded and symlinks left as they are.

    A relative path is taken from `start`, or else from the working folder.
    """
    return Path(os.path.abspath(os.path.join(start, os.path.expanduser(path))))


def display_path(path: Path) -> str:
    """Return the path as text, relative to the working folder if it lies inside."""
    return str(path).removeprefix(os.path.join(os.getcwd(), ""))
