"""What becomes of a take: it replaces its cassette, is found to be the same, or is kept aside."""

from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Literal

from replay._cassette import files
from replay._cassette.cassette import Cassette
from replay._cassette.health import model_errors
from replay._cassette.sameness import same_traffic
from replay._errors import ReplayError
from replay._playback.settings import Settings
from replay._run import places

# The same traffic leaves a file untouched, but for its date once that is this old. Otherwise
# re-recording could not cure `replay check --max-age`.
_DATE_STANDS_FOR = timedelta(days=1)


@dataclass(frozen=True, slots=True)
class Saved:
    what: Literal["nothing", "unchanged", "written", "kept"] = "nothing"
    # The cassette or the kept take.
    path: Path | None = None
    notes: tuple[str, ...] = ()


def save(take: Cassette, old: Cassette | None, path: Path, root: Path, settings: Settings) -> Saved:
    if old is not None and _is_same(take, old, settings):
        saved = Saved("unchanged", path)
        checked, now = old.origin.date, take.origin.date
        if checked and now and now - checked >= _DATE_STANDS_FOR:
            files.write(replace(old, origin=replace(old.origin, checked_at=now)), path)
    else:
        files.write(take, path)
        saved = Saved("written", path, _doubts(take, path))
    discard_take(path, root)
    return saved


def keep(take: Cassette, path: Path, root: Path) -> Saved:
    kept = places.take_of(path, root)
    files.write(take, kept)
    places.hide_from_git(kept)
    return Saved("kept", kept)


def discard_take(path: Path, root: Path) -> None:
    """A take from before a run that passed must not be accepted by mistake."""
    try:
        places.take_of(path, root).unlink(missing_ok=True)
    except NotADirectoryError:
        return
    except OSError as error:
        raise ReplayError(f"{error.filename} cannot be removed: {error.strerror}.") from None


def _is_same(take: Cassette, old: Cassette, settings: Settings) -> bool:
    def marks(cassette: Cassette) -> tuple[object, ...]:
        origin = cassette.origin
        return origin.source == "production", origin.bug, cassette.output_tools

    return marks(take) == marks(old) and same_traffic(
        take.interactions, old.interactions, settings.match_headers
    )


def _doubts(take: Cassette, path: Path) -> tuple[str, ...]:
    notes = []
    if statuses := model_errors(take.interactions):
        notes.append(
            f"it holds an error from the model ({', '.join(map(str, statuses))}), which will be "
            "replayed. Record it again unless that is what the test is about."
        )
    if (size := path.stat().st_size) > files.LARGE_BYTES and path.suffix != ".msgpack":
        notes.append(
            f"it is large ({size / 2**20:.1f} MB). A .msgpack cassette suits such traffic."
        )
    return tuple(notes)
