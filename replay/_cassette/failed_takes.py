"""Finding the takes that failed runs kept, and accepting one in its cassette's place."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from replay._cassette import conflicts, files, paths
from replay._cassette.cassette import Cassette, redact_cassette
from replay._errors import ReplayError
from replay._redaction.secrets import redactor_for
from replay._settings import Settings, resolve_config


@dataclass(frozen=True, slots=True)
class Replacement:
    """A failed take, read and ready to replace the cassette at `target`."""

    take: Path
    target: Path
    old: Cassette | None
    new: Cassette
    # The cassette has been written since the take was made from it.
    is_stale: bool


def find(places: Sequence[Path]) -> list[Path]:
    """List the takes given, and the takes under the folders given."""
    found = dict.fromkeys(paths.absolute(take) for place in places for take in _takes_at(place))
    return [Path(paths.display_path(take)) for take in found]


def is_among_takes(path: Path) -> bool:
    """Whether the path is a take or a folder of takes."""
    return _is_take(path / "any") or _is_take(path / "takes" / "any")


def load_target(take: Path) -> tuple[Path, Cassette | None]:
    """Return the path that the take would replace, with the cassette that is there now."""
    target = Path(paths.display_path(paths.cassette_of_take(take)))
    if not target.exists():
        return target, None
    found = conflicts.load(paths.absolute(target))
    if isinstance(found, conflicts.Conflict):  # The take holds the world of both sides.
        return target, found.ours
    return target, found


def plan_replacement(take: Path, settings: Settings) -> Replacement:
    """Read a take and its cassette, and write nothing."""
    target, old = load_target(take)
    new = redact_cassette(files.load(take), redactor_for(settings))
    if old is None or old.revision < new.revision:
        return Replacement(take, target, old, new, is_stale=False)
    return Replacement(take, target, old, replace(new, revision=old.revision + 1), is_stale=True)


def accept(replacement: Replacement) -> None:
    """Write the take in its cassette's place, and then remove the take."""
    files.write(replacement.new, replacement.target)
    try:
        replacement.take.unlink()
    except OSError as error:
        raise ReplayError(
            f"{replacement.target} was replaced, but {replacement.take} cannot be removed: "
            f"{error.strerror}."
        ) from None


def _takes_at(path: Path) -> list[Path]:
    if not path.is_dir():
        take = paths.failed_take_path(paths.absolute(path), resolve_config().root)
        if not _is_take(path) and take.is_file():
            quoted = shlex.quote(paths.display_path(take))
            raise ReplayError(f"{path} is a cassette, not a take. Its take is {quoted}")
        return [path]
    # The walk does not enter hidden folders, and a project's takes are in one.
    folder = paths.failed_take_path(path / "any", path).parent
    if not folder.is_dir():
        folder = path
    if takes := list(filter(_is_take, files.find_cassettes([folder]))):
        return takes
    raise ReplayError(
        f"{path} holds no kept take. One is kept, under .replay, when a run that went live fails."
    )


def _is_take(path: Path) -> bool:
    try:
        paths.cassette_of_take(path)
    except ReplayError:
        return False
    return True
