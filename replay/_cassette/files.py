"""Cassettes on disk: finding them, loading them, and saving them atomically."""

import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol, runtime_checkable

from replay._cassette import formats
from replay._cassette.cassette import Cassette
from replay._cassette.validation import MAX_FILE_BYTES, FormatError, check_size
from replay._errors import ReplayError

# Past this size a cassette is worth a warning.
LARGE_BYTES = 2**20
SUFFIXES = tuple(file_format.suffix for file_format in formats.FORMATS)

StrPath = str | os.PathLike[str]

_REPLACE_RETRIES = 20 if os.name == "nt" else 0


@runtime_checkable
class VcrpyCassette(Protocol):
    """The object that vcrpy's `use_cassette` and pytest-recording's `vcr` fixture give."""

    def play_response(self, request: object) -> object: ...


def check_suffix(path: StrPath) -> str:
    """Return the path's suffix, or raise `ReplayError` if no cassette ends so."""
    return formats.format_of(path).suffix


def load(path: StrPath | VcrpyCassette) -> Cassette:
    """Read a cassette: replay's own (.json, .msgpack), vcrpy's, cassetter's, or a HAR file.

    `path` may also be vcrpy's cassette object, whose trace is what it has played or recorded.
    Raise `ReplayError`, naming the file and the cause, if `path` is missing or damaged.
    """
    # A test against a protocol is slow, so a path is ruled out first.
    if not isinstance(path, str | os.PathLike) and isinstance(path, VcrpyCassette):
        from replay._cassette.vcr_persister import from_vcrpy_cassette

        return from_vcrpy_cassette(path)
    name = os.path.expanduser(path)
    try:
        status = os.stat(name)
        if not stat.S_ISREG(status.st_mode):
            raise FormatError("it is not a file.", advice="Give the path of one cassette.")
        check_suffix(name)
        check_size(status.st_size)
        with open(name, "rb", buffering=0) as file:
            data = file.read()
    except FormatError as error:
        raise error.to_replay_error(name) from None
    except MemoryError:
        raise _too_large_for_memory(name) from None
    except FileNotFoundError as error:
        raise ReplayError(f"{name} does not exist. Check the path, or record it.") from error
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ReplayError(f"{name} cannot be read: {reason}.") from error
    return loads(data, name)


def loads(data: bytes, name: StrPath) -> Cassette:
    """Decode a cassette in the format that the suffix of `name` chooses."""
    try:
        return parse(data, os.fspath(name))
    except FormatError as error:
        raise error.to_replay_error(os.fspath(name)) from None


def parse(data: bytes, name: str) -> Cassette:
    """Decode as `loads` does, but raise `FormatError`, for a caller that words its own advice."""
    file_format = formats.format_of(name)
    check_size(len(data))
    try:
        return file_format.load(data)
    except MemoryError:
        raise _too_large_for_memory(name) from None


def load_if_cassette(data: bytes, name: str, *, named: bool) -> Cassette | None:
    """Load a cassette, or return `None` for a sound file of another kind that was not `named`."""
    try:
        return loads(data, name)
    except ReplayError:
        if not named and formats.detect_file_type(data, name) == "other":
            return None
        raise


def read_file(path: Path) -> bytes:
    """Return the bytes of a file that is small enough to be a cassette."""
    path = Path(os.path.expanduser(path))
    try:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            load(path)  # Raises the error that names the cause.
        return path.read_bytes()
    except OSError as error:
        raise ReplayError(f"{path} cannot be read: {error.strerror}.") from None


def dumps(cassette: Cassette, name: StrPath) -> bytes:
    """Encode a cassette in the format that the suffix of `name` chooses."""
    name = os.fspath(name)
    try:
        data = formats.format_of(name).dump(cassette)
        check_size(len(data))
    except FormatError as error:
        raise ReplayError(f"{name} cannot be saved: {error}\n{error.advice}".strip()) from None
    return data


def write(cassette: Cassette, path: StrPath) -> None:
    """Write a cassette that is already redacted."""
    write_atomically(path, dumps(cassette, path))


def write_atomically(
    path: StrPath, data: bytes, *, private: bool = False, overwrite: bool = True
) -> None:
    """Write a file so that a reader, or a crash, finds the old content or the new, whole.

    Missing folders are made, a symlink is written through, and an existing file keeps its mode.
    `private` leaves the file to its owner alone. Without `overwrite`, an existing file gives a
    `ReplayError` whose cause is a `FileExistsError`.
    """
    try:
        target = Path(os.path.realpath(os.path.expanduser(path)))
        _make_folder(target.parent)
        # Hidden, with no cassette's suffix, and short in case the target's name is at the limit.
        temporary = target.with_name(f".replay-{os.urandom(8).hex()}.tmp")
        try:
            _fill(temporary, data, 0o600 if private else _mode_of(target))
            if overwrite:
                _replace(temporary, target)
            else:
                _create(temporary, target)
        finally:
            with suppress(OSError):
                temporary.unlink()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ReplayError(
            f"{os.fspath(path)} could not be written: {reason}. Whatever was there is unchanged."
        ) from error
    _sync_folder(target.parent)


def find_cassettes(paths: Iterable[StrPath]) -> list[Path]:
    """List the files given, and the files with a cassette's suffix under the folders given."""
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not os.path.exists(path):
            raise ReplayError(f"{path} does not exist. Give a cassette or a folder of them.")
        listed = [path]
        if path.is_dir():
            listed = sorted(_files_under(path))
        for file in listed:
            found.setdefault(file.absolute(), file)
    return list(found.values())


def _files_under(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise ReplayError(f"{error.filename} cannot be listed: {error.strerror}.") from error

    for folder, folders, names in os.walk(root, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in names:
            # macOS leaves a "._" file beside each one that it copies to another file system.
            if name.lower().endswith(SUFFIXES) and not name.startswith("._"):
                yield Path(folder, name)


def _too_large_for_memory(name: str) -> ReplayError:
    cause = "it needs more memory than this process may use."
    return FormatError(cause, advice="Allow it more, or split the case.").to_replay_error(name)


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
    for _ in range(_REPLACE_RETRIES):
        with suppress(PermissionError):
            return os.replace(temporary, target)
        time.sleep(0.05)
    return os.replace(temporary, target)


def _create(temporary: Path, target: Path) -> None:
    """Link the file into place. Unlike a rename, a link fails if the target exists."""
    try:
        os.link(temporary, target)
    except OSError:
        if target.exists():
            raise FileExistsError("it already exists") from None
        os.rename(temporary, target)  # The file system has no hard links.


def _sync_folder(folder: Path) -> None:
    """Make the rename itself survive a power cut, where a folder can be opened."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
