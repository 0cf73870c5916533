"""Cassettes on disk, in the encoding that the name's suffix chooses."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from replay._cassette import json_text
from replay._cassette.atomic import write_atomically
from replay._cassette.cassette import Cassette
from replay._cassette.damage import Damage
from replay._cassette.limits import check_size
from replay._cassette.reading import from_document
from replay._errors import ReplayError

__all__ = [
    "LARGE_BYTES",
    "SUFFIXES",
    "check_suffix",
    "dumps",
    "find_cassettes",
    "load",
    "loads",
    "write",
    "write_atomically",
]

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
            raise Damage("it is not a file.", advice="Give the path of one cassette.")
        check_suffix(name)
        check_size(status.st_size)
        with open(name, "rb") as file:
            data = file.read()
    except Damage as damage:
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
            from replay._cassette import packed

            return from_document(packed.loads(data))
        if suffix == ".json":
            return _from_json(data, name)
        from replay._cassette import vcr

        return vcr.loads(data, name)
    except Damage as damage:
        raise damage.refusal(name) from None
    except MemoryError:
        raise _too_large_for_memory(name) from None


def _from_json(data: bytes, name: str) -> Cassette:
    document = json_text.loads(data)
    if not (isinstance(document, dict) and "format" in document):
        from replay._cassette import vcr

        if vcr.is_vcr(document):
            return vcr.from_document(document, name)
    return from_document(document)


def _check_content(data: bytes) -> None:
    check_size(len(data))
    data = data.removeprefix(b"\xef\xbb\xbf")
    if not data or data.isspace():
        raise Damage("it is empty.", advice="Restore it, or delete it and record it again.")
    if data.startswith(b"version https://git-lfs.github.com/spec/"):
        raise Damage("it is a Git LFS pointer.", advice="Fetch the content with: git lfs pull")


def _too_large_for_memory(name: str) -> ReplayError:
    cause = "it needs more memory than this process may use."
    return Damage(cause, advice="Allow it more, or split the case.").refusal(name)


def dumps(cassette: Cassette, name: StrPath) -> bytes:
    name = os.fspath(name)
    try:
        data = _encode(cassette, check_suffix(name))
        check_size(len(data))
    except Damage as damage:
        raise ReplayError(f"{name} cannot be saved: {damage}\n{damage.advice}".strip()) from None
    return data


def _encode(cassette: Cassette, suffix: str) -> bytes:
    from replay._cassette.writing import to_document

    if suffix == ".json":
        return json_text.dumps(to_document(cassette))
    if suffix == ".msgpack":
        from replay._cassette import packed

        return packed.dumps(to_document(cassette))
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
