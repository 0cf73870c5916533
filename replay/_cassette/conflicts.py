"""The two sides of a cassette that a merge or a rebase left in conflict.

git's index is the better source. It has each side whole, and their common ancestor. A file's
conflict markers surround only the lines that both sides changed, and git has mixed the rest.
"""

import re
from pathlib import Path
from typing import NamedTuple

from replay._cassette import files, formats, paths
from replay._cassette.cassette import Cassette
from replay._errors import ReplayError
from replay._regex import Regex

_MARKER = Regex(rb"^(?:([<|=>])\1{6,})(?: [^\n]*|\r)?\n", re.MULTILINE)


class Conflict(NamedTuple):
    """The versions of a cassette that git could not merge."""

    ours: Cassette
    theirs: Cassette
    base: Cassette | None = None
    # The side that the user has put in the file, with `git checkout --theirs` or the like.
    chosen: Cassette | None = None


def load(path: Path) -> Cassette | Conflict:
    """Read a cassette, or both its sides if it is in conflict."""
    try:
        cassette = files.load(path)
    except ReplayError:
        if conflict := _marked_conflict(path):
            return conflict
        raise
    return _unmarked_conflict(path, cassette) or cassette


def chosen_side(
    conflict: Conflict, name: str, *, pinned: bool, command: str = "pytest --replay-record=changed"
) -> Cassette:
    """Return what a run that cannot record replays, or raise `ReplayError` with the cure."""
    if conflict.chosen:
        return conflict.chosen
    cure = (
        "This mends every such cassette. It keeps both sides' world and asks only the model:\n"
        f"  {command}"
    )
    if pinned:
        cure = (
            'It is pinned by record="none", so pytest --replay-record=changed cannot mend it. '
            "Take one side (git checkout --ours or --theirs), and git add it."
        )
    raise ReplayError(f"{name} has an unresolved merge conflict.\n{cure}")


def _marked_conflict(path: Path) -> Conflict | None:
    data = files.read_file(path)
    sides = _split_at_markers(data)
    if sides is None and _MARKER.compiled.search(data):
        raise _beyond_merging(path, "Some of its markers are missing.") from None
    if sides is None:
        return None
    from replay._cassette import git

    if stages := git.conflict_stages(path) or git.conflict_stages(path, is_added=True):
        return _from_stages(path, stages)
    if formats.format_of(path).is_binary:  # git ends a side's last line before it adds a marker.
        sides = sides[0].removesuffix(b"\n"), sides[1].removesuffix(b"\n")
    try:
        return Conflict(files.loads(sides[0], path), files.loads(sides[1], path))
    except ReplayError:
        cause = (
            "git no longer holds its two sides, and the lines between the markers do not make two "
            "cassettes."
        )
        raise _beyond_merging(path, cause) from None


def _beyond_merging(path: Path, cause: str) -> ReplayError:
    return ReplayError(
        f"{paths.display_path(path)} has an unresolved merge conflict. {cause}\n"
        "Restore it from one branch (git checkout BRANCH -- FILE), and run the test again."
    )


def _unmarked_conflict(path: Path, cassette: Cassette) -> Conflict | None:
    """git leaves a binary file as our side had it, and only its index tells of the conflict."""
    if not paths.may_be_merging(path):
        return None
    from replay._cassette import git

    stages = git.conflict_stages(path)
    data = files.read_file(path)
    if data not in (stages.get(2), stages.get(3)):  # It has been mended since.
        return None
    if data == stages[2] and formats.format_of(path).is_binary:
        return _from_stages(path, stages)
    return _from_stages(path, stages, chosen=cassette)


def _from_stages(path: Path, stages: dict[int, bytes], chosen: Cassette | None = None) -> Conflict:
    name = paths.display_path(path)
    ours = files.loads(stages[2], f":2:{name}")
    theirs = files.loads(stages[3], f":3:{name}")
    try:
        base = files.loads(stages.get(1, b""), name)
    except ReplayError:  # Both sides added the file, or git made an ancestor up from several.
        base = None
    return Conflict(ours, theirs, base, chosen)


def _split_at_markers(data: bytes) -> tuple[bytes, bytes] | None:
    """Return our side and theirs, or `None` if there is no whole conflict in the file."""
    ours = []
    theirs = []
    # The sign of the last marker: "<" opens our lines, "|" the ancestor's and "=" theirs.
    section = b">"
    start = 0
    for marker in _MARKER.compiled.finditer(data):
        if section in b"<>":
            ours.append(data[start : marker.start()])
        if section in b"=>":
            theirs.append(data[start : marker.start()])
        section = marker[1]
        start = marker.end()
    if not start or section != b">":
        return None
    return b"".join([*ours, data[start:]]), b"".join([*theirs, data[start:]])
