"""Cassettes on disk, in the encoding that the name's suffix chooses."""

import json
import os
import re
import shlex
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from replay._cassette import encodings, paths
from replay._cassette.cassette import Cassette
from replay._cassette.document import from_document
from replay._cassette.paths import absolute, display_path
from replay._cassette.validation import MAX_FILE_BYTES, FormatError, check_size
from replay._errors import ReplayError
from replay._settings import resolve_config

# Writing a file so that a reader, or a crash, finds the old content or the new, whole.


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


# Past this size a cassette is worth a warning.
LARGE_BYTES = 2**20
SUFFIXES = (".json", ".msgpack", ".yaml", ".yml", ".yaml.gz", ".yml.gz")

StrPath = str | os.PathLike[str]


def check_suffix(path: StrPath) -> str:
    """The suffix, if it is a cassette's."""
    name = os.fspath(path)
    for suffix in SUFFIXES:
        if name.lower().endswith(suffix):
            return suffix
    raise ReplayError(
        f"{name} is not a cassette's name. End it in .json or .msgpack, "
        "or .yaml for vcrpy's format."
    )


def load(path: StrPath) -> Cassette:
    """Read a cassette: ours (.json, .msgpack) or vcrpy's."""
    name = os.fspath(path)
    try:
        status = os.stat(name)
        if not stat.S_ISREG(status.st_mode):
            raise FormatError("it is not a file.", advice="Give the path of one cassette.")
        check_suffix(name)
        check_size(status.st_size)
        with open(name, "rb") as file:
            data = file.read()
    except FormatError as damage:
        raise damage.refusal(name) from None
    except MemoryError:
        raise _too_large_for_memory(name) from None
    except FileNotFoundError as error:
        raise ReplayError(f"{name} does not exist. Check the path, or record it.") from error
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ReplayError(f"{name} cannot be read: {reason}.") from error
    return loads(data, name)


def loads(data: bytes, name: StrPath) -> Cassette:
    name = os.fspath(name)
    suffix = check_suffix(name)
    try:
        _check_content(data)
        if suffix == ".msgpack":
            return from_document(encodings.load_msgpack(data))
        if suffix == ".json":
            return _from_json(data, name)
        from replay._cassette import vcr

        return vcr.loads(data, name)
    except FormatError as damage:
        raise damage.refusal(name) from None
    except MemoryError:
        raise _too_large_for_memory(name) from None


def _from_json(data: bytes, name: str) -> Cassette:
    document = encodings.load_json(data)
    if not (isinstance(document, dict) and "format" in document):
        from replay._cassette import vcr

        if vcr.is_vcr(document):
            return vcr.from_document(document, name)
    return from_document(document)


def _check_content(data: bytes) -> None:
    check_size(len(data))
    data = data.removeprefix(b"\xef\xbb\xbf")
    if not data or data.isspace():
        raise FormatError("it is empty.", advice="Restore it, or delete it and record it again.")
    if data.startswith(b"version https://git-lfs.github.com/spec/"):
        raise FormatError("it is a Git LFS pointer.", advice="Fetch the content with: git lfs pull")


def _too_large_for_memory(name: str) -> ReplayError:
    cause = "it needs more memory than this process may use."
    return FormatError(cause, advice="Allow it more, or split the case.").refusal(name)


def dumps(cassette: Cassette, name: StrPath) -> bytes:
    name = os.fspath(name)
    try:
        data = _encode(cassette, check_suffix(name))
        check_size(len(data))
    except FormatError as damage:
        raise ReplayError(f"{name} cannot be saved: {damage}\n{damage.advice}".strip()) from None
    return data


def _encode(cassette: Cassette, suffix: str) -> bytes:
    from replay._cassette.document import to_document

    if suffix == ".json":
        return encodings.dump_json(to_document(cassette))
    if suffix == ".msgpack":
        return encodings.dump_msgpack(to_document(cassette))
    import gzip

    from replay._cassette import vcr

    data = vcr.dumps(cassette)
    return gzip.compress(data, mtime=0) if suffix.endswith(".gz") else data


def write(cassette: Cassette, path: StrPath) -> None:
    """Write a cassette that is already redacted."""
    write_atomically(path, dumps(cassette, path))


def find_cassettes(paths: Iterable[StrPath]) -> list[Path]:
    """The files given, and those under the folders given that have a cassette's suffix."""
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not os.path.exists(path):
            raise ReplayError(f"{path} does not exist. Give a cassette or a folder of them.")
        for file in sorted(_files_under(path)) if path.is_dir() else [path]:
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


def find_failed_takes(paths: Sequence[Path]) -> list[Path]:
    found = dict.fromkeys(absolute(take) for path in paths for take in _takes(path))
    return [Path(display_path(take)) for take in found]


def accepted_path(take: Path) -> Path:
    return Path(paths.display_path(paths.cassette_of_take(take)))


def is_among_takes(path: Path) -> bool:
    """Whether it is a take or a folder of them."""
    return _is_take(path / "any") or _is_take(path / "takes" / "any")


def _takes(path: Path) -> list[Path]:
    if not path.is_dir():
        take = paths.failed_take_path(paths.absolute(path), resolve_config().root)
        if not _is_take(path) and take.is_file():
            shown = shlex.quote(paths.display_path(take))
            raise ReplayError(f"{path} is a cassette, not a take. Its take is {shown}")
        return [path]
    # The walk does not enter hidden folders, and a project's takes are in one.
    inside = paths.failed_take_path(path / "any", path).parent
    walked = find_cassettes([inside if inside.is_dir() else path])
    if found := [file for file in walked if _is_take(file)]:
        return found
    raise ReplayError(
        f"{path} holds no kept take. One is kept, under .replay, when a run that went live fails."
    )


def _is_take(path: Path) -> bool:
    try:
        paths.cassette_of_take(path)
    except ReplayError:
        return False
    return True


# Tells a damaged cassette from a file that was never one, such as package.json.


# "unclear" is a file too broken to say what it was.
Nature = Literal["cassette", "other", "unclear"]

_OUR_KEYS = re.compile(rb'"interactions"\s*:|"format"\s*:\s*\d+\s*,\s*"revision"')
_VCR_KEYS = re.compile(rb"^(?:\xef\xbb\xbf)?(?:interactions:|- request:|responses:\s*-)", re.M)
# JSON with comments, and templates of YAML, are sound files that no parser of ours reads.
_DIALECT = re.compile(rb"^\s*(?://|/\*)|\{\{|\{%", re.MULTILINE)


def read_file(path: Path) -> bytes:
    try:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            load(path)  # It says what is wrong.
        return path.read_bytes()
    except OSError as error:
        raise ReplayError(f"{path} cannot be read: {error.strerror}.") from None


def load_if_cassette(data: bytes, name: str, *, named: bool) -> Cassette | None:
    """`None` for a sound file of another kind, unless the user `named` it as a cassette."""
    try:
        return loads(data, name)
    except ReplayError:
        if not named and detect_file_type(data, name) == "other":
            return None
        raise


def is_vcr_file(data: bytes, name: str) -> bool:
    """Of a file that loads. Its origin cannot tell, since a converted file keeps that."""
    from replay._cassette.vcr import is_vcr

    suffix = check_suffix(name)
    return is_vcr(encodings.load_json(data)) if suffix == ".json" else suffix != ".msgpack"


def detect_file_type(data: bytes, name: str) -> Nature:
    suffix = check_suffix(name)
    if not data.strip() or data.startswith(b"version https://git-lfs") or suffix.endswith(".gz"):
        return "unclear"
    if suffix == ".msgpack":
        return _of_msgpack(data)
    return _of_json(data) if suffix == ".json" else _of_yaml(data)


def _of_json(data: bytes) -> Nature:
    from replay._cassette.vcr import is_vcr

    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        if _OUR_KEYS.search(data):
            return "cassette"
        return "other" if _DIALECT.search(data) else "unclear"
    if not document or not isinstance(document, dict | list):
        return "unclear"
    return "cassette" if is_vcr(document) or _is_ours(document) else "other"


def _is_ours(document: Any) -> bool:
    """Other files have interactions too: a Pact contract, a table of drugs."""
    match document:
        case {"format": _, "revision": _} | {"format": int(), "interactions": _}:
            return True
        case {"interactions": [] | [{"request": _}, *_]}:
            return "consumer" not in document
    return False


def _of_yaml(data: bytes) -> Nature:
    import yaml

    if _VCR_KEYS.search(data):
        return "cassette"
    try:
        events = yaml.parse(data, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        kinds = {type(event) for event in events}
    except yaml.YAMLError:
        return "other" if _DIALECT.search(data) else "unclear"
    has_structure = not kinds.isdisjoint((yaml.MappingStartEvent, yaml.SequenceStartEvent))
    # Bare text, or an empty collection, could be what is left of anything. Comments alone are not.
    return "unclear" if (yaml.ScalarEvent in kinds) != has_structure else "other"


def _of_msgpack(data: bytes) -> Nature:
    import msgpack

    if b"interactions" in data:
        return "cassette"
    try:
        msgpack.unpackb(data, strict_map_key=False)
    except (ValueError, TypeError, msgpack.UnpackException):
        return "unclear"
    return "other"
