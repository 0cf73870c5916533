"""The kept takes that paths on the command line stand for."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from replay._cassette import files
from replay._errors import ReplayError
from replay._run import config, places


def takes(paths: Sequence[Path]) -> list[Path]:
    found = dict.fromkeys(places.absolute(take) for path in paths for take in _takes(path))
    return [Path(places.shown(take)) for take in found]


def cassette_of(take: Path) -> Path:
    return Path(places.shown(places.cassette_of(take)))


def is_among_takes(path: Path) -> bool:
    """Whether it is a take or a folder of them."""
    return _is_take(path / "any") or _is_take(path / "takes" / "any")


def _takes(path: Path) -> list[Path]:
    if not path.is_dir():
        take = places.take_of(places.absolute(path), config.resolve().root)
        if not _is_take(path) and take.is_file():
            shown = shlex.quote(places.shown(take))
            raise ReplayError(f"{path} is a cassette, not a take. Its take is {shown}")
        return [path]
    # The walk does not enter hidden folders, and a project's takes are in one.
    inside = places.take_of(path / "any", path).parent
    walked = files.find_cassettes([inside if inside.is_dir() else path])
    if found := [file for file in walked if _is_take(file)]:
        return found
    raise ReplayError(
        f"{path} holds no kept take. One is kept, under .replay, when a run that went live fails."
    )


def _is_take(path: Path) -> bool:
    try:
        places.cassette_of(path)
    except ReplayError:
        return False
    return True
