"""Writing a file so that a reader, or a crash, finds the old content or the new, whole."""

import os
import stat
import time
from contextlib import suppress
from pathlib import Path

from replay._errors import ReplayError


def write_atomically(
    path: str | os.PathLike[str], data: bytes, *, private: bool = False, overwrite: bool = True
) -> None:
    """Makes missing folders, writes through a symlink, and keeps an existing file's mode.

    `private` leaves the file to its owner alone. Without `overwrite`, an existing file gives a
    `ReplayError` whose cause is a `FileExistsError`.
    """
    try:
        target = Path(os.path.realpath(path))
        _make_folder(target.parent)
        # Hidden, with no cassette's suffix, and short in case the target's name is at the limit.
        temporary = target.with_name(f".replay-{os.urandom(8).hex()}.tmp")
        try:
            _fill(temporary, data, 0o600 if private else _mode_of(target))
            (_replace if overwrite else _create)(temporary, target)
        finally:
            with suppress(OSError):
                temporary.unlink()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ReplayError(
            f"{os.fspath(path)} could not be written: {reason}. Whatever was there is unchanged."
        ) from error
    _sync_folder(target.parent)


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except FileExistsError:
        raise NotADirectoryError(f"{folder} is not a folder") from None


def _mode_of(target: Path) -> int | None:
    try:
        mode = target.stat().st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        raise OSError("it is not a regular file")
    return stat.S_IMODE(mode)


def _fill(path: Path, data: bytes, mode: int | None) -> None:
    def opener(name: str, flags: int) -> int:
        return os.open(name, flags, 0o666 if mode is None else mode)

    with open(path, "xb", opener=opener) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    if mode is not None:
        with suppress(OSError):  # The umask took bits away; some file systems have none to set.
            path.chmod(mode)


def _replace(temporary: Path, target: Path) -> None:
    # Windows refuses while another process, such as a virus scanner, has the target open.
    for _ in range(20 if os.name == "nt" else 0):
        with suppress(PermissionError):
            return os.replace(temporary, target)
        time.sleep(0.05)
    return os.replace(temporary, target)


def _create(temporary: Path, target: Path) -> None:
    """Unlike a rename, a link fails if the target exists, so only one of two writers wins."""
    try:
        os.link(temporary, target)
    except OSError:
        if target.exists():
            raise FileExistsError("it already exists") from None
        os.rename(temporary, target)  # The file system has no hard links.


def _sync_folder(folder: Path) -> None:
    """Makes the rename itself survive a power cut, where a folder can be opened."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
