"""Stores of captures, in a folder or at an fsspec URL, and the names of the files in them.

A file's name tells its time and its conversation, so a search need not read the file:

    20260131T093000.123456Z-5f0c1e7a9b3d4c62-9e107d9d.msgpack
    when it began, in UTC   the id's mark    random

The id is the user's text, so the name holds only a hash of it, the *mark*. If the id had to be
redacted, the hash is keyed, or it would confirm a guess. The capture then holds the redacted id
followed by `~` and the mark, because two ids may be redacted alike.

Paths within a store use `/` on every platform.
"""

import hashlib
import hmac
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, Protocol

from replay._captures.greenlets import in_a_real_thread
from replay._cassette.files import write_atomically
from replay._errors import ReplayError, missing_extra
from replay._redaction.secrets import Redactor

SUFFIX = ".msgpack"

_NAME = re.compile(r"(?:^|[/\\])(\d{8}T\d{6}\.\d{6}Z)-([0-9a-f]{16})-[0-9a-f]{8}\.msgpack$")
_MARKED = re.compile(r"~([0-9a-f]{16})$")

_KEYS = ".keys"
_URL = re.compile(r"([A-Za-z][\w+.-]+)(?:://|::)")
# In these an object appears whole or not at all, and a rename would be a copy.
_OBJECT_STORES = frozenset({"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss", "oci"})
# Long enough for a key that another worker began to write at the same time to have arrived.
_SETTLING_SECONDS = 1.0


class Name(NamedTuple):
    """The parts of a capture's file name."""

    stamp: str
    mark: str


def stamp(when: datetime) -> str:
    """Format a time for a file's name. Stamps sort as their times do."""
    when = when.astimezone(UTC)
    return f"{when.year:04}{when:%m%dT%H%M%S.%f}Z"


def capture_name(when: datetime, mark: str) -> str:
    """Make a new file name for a capture."""
    return f"{stamp(when)}-{mark}-{os.urandom(4).hex()}{SUFFIX}"


def parse_name(path: str) -> Name | None:
    """Read a capture's file name, or return None if the file has been renamed."""
    found = _NAME.search(path)
    return Name(found[1], found[2]) if found else None


def digest(id: str, key: bytes = b"", purpose: bytes = b"name") -> bytes:
    """Hash a conversation's id. Hashes for different purposes are unrelated."""
    return hmac.digest(key, purpose + b":" + id.encode("utf-8", "surrogatepass"), hashlib.sha256)


def mark(id: str, key: bytes = b"") -> str:
    """Return the hash that stands for an id in a file's name."""
    return digest(id, key)[:8].hex()


def marks(id: str, keys: Iterable[bytes] = ()) -> set[str]:
    """Return the marks that an id may have, given as the service knew it or as it is stored."""
    return {mark(id), *(mark(id, key) for key in keys), *_MARKED.findall(id)}


class Store(Protocol):
    """A place that holds captures. Each method raises `ReplayError` on failure."""

    is_remote: bool

    def address(self, path: str = "") -> str:
        """Return a path's full address, fit to show and to pass to `replay promote`."""

    def captures(self) -> list[str]:
        """List the paths of the captures, in no particular order."""

    def read(self, path: str) -> bytes:
        """Return a file's content."""

    def write(self, path: str, data: bytes) -> None:
        """Create a file, which appears whole or not at all."""

    def keys(self) -> list[bytes]:
        """Return the secrets that stand-ins derive from. If there are several, use the first."""

    def offer_key(self, key: bytes) -> None:
        """Propose a key for a store that has none. Another worker's key may win."""


def open_store(location: str | os.PathLike[str]) -> Store:
    """Return the store at a folder or URL, without reading or creating anything."""
    text = os.fspath(location)
    if text.startswith("file://"):
        from urllib.request import url2pathname

        return Folder(url2pathname(text.removeprefix("file://")))
    if _URL.match(text):
        return Remote(text)
    return Folder(text)


def store_of(file: str) -> tuple[Store, str]:
    """Return the store that a capture's file is in, and the file's path there."""
    if _URL.match(file) and "/" in file:
        folder, name = file.rsplit("/", 1)
    else:
        folder, name = os.path.split(file)
    return open_store(folder or os.curdir), name


class Folder:
    """A store in a local folder, whose files only their owner can read."""

    is_remote = False

    def __init__(self, path: str) -> None:
        self._shown = os.path.expanduser(path)
        self._root = os.path.abspath(self._shown)

    def address(self, path: str = "") -> str:
        return os.path.join(self._shown, *path.split("/")) if path else self._shown

    def captures(self) -> list[str]:
        def refuse(error: OSError) -> None:
            raise error

        found = []
        with _reporting_errors(self, "", "listed"):
            for folder, folders, files in os.walk(self._root, onerror=refuse):
                folders[:] = [name for name in folders if not name.startswith(".")]
                inner = os.path.relpath(folder, self._root).replace(os.sep, "/")
                found += files if inner == "." else [f"{inner}/{name}" for name in files]
        return list(filter(_is_capture, found))

    def read(self, path: str) -> bytes:
        try:
            with open(os.path.join(self._root, path), "rb", buffering=0) as file:
                return file.read()
        except OSError as error:
            raise ReplayError(f"{self.address(path)} cannot be read: {error.strerror}.") from error

    def write(self, path: str, data: bytes) -> None:
        target = os.path.join(self._root, path)
        with _reporting_errors(self, "", "written to"):
            for folder in (self._root, os.path.dirname(target)):
                with suppress(FileExistsError):  # A file in the way is reported below.
                    os.makedirs(folder, mode=0o700)
        in_a_real_thread(partial(write_atomically, target, data, private=True, overwrite=False))

    def keys(self) -> list[bytes]:
        path = f"{_KEYS}/key"
        if not os.path.exists(os.path.join(self._root, path)):
            return []
        return [self.read(path)]

    def offer_key(self, key: bytes) -> None:
        try:
            self.write(f"{_KEYS}/key", key)
        except ReplayError as error:
            if not isinstance(error.__cause__, FileExistsError) or not self.keys():
                raise


class Remote:
    """A store at a URL, reached through fsspec."""

    is_remote = True

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        self._shown = Redactor().text(self._url)
        self._protocol = re.split("::|://", url)[0]
        self._opened: tuple[int, Any, str] | None = None
        try:
            import fsspec
        except ImportError:
            raise missing_extra(f"The store {self._shown}", "fsspec", "stores") from None
        with _reporting_errors(self, "", "used"):
            fsspec.get_filesystem_class(self._protocol)

    def address(self, path: str = "") -> str:
        return f"{self._shown}/{path}" if path else self._shown

    def captures(self) -> list[str]:
        with _reporting_errors(self, "", "listed"):
            found = self._list("")
            if not found:  # Unlike `find`, this fails if the bucket does not exist.
                system, root = self._system()
                system.ls(root.partition("/")[0] or root)
        return list(filter(_is_capture, found))

    def read(self, path: str) -> bytes:
        with _reporting_errors(self, path, "read"):
            system, root = self._system()
            return bytes(system.cat_file(f"{root}/{path}"))

    def write(self, path: str, data: bytes) -> None:
        with _reporting_errors(self, "", "written to"):
            system, root = self._system()
            target = f"{root}/{path}"
            if self._protocol in _OBJECT_STORES:
                system.pipe_file(target, data)
                return
            temporary = f"{root}/.replay-{os.urandom(8).hex()}.tmp"
            system.makedirs(target.rpartition("/")[0], exist_ok=True)
            try:
                if hasattr(system, "chmod"):  # Private before it holds anything.
                    system.pipe_file(temporary, b"")
                    system.chmod(temporary, 0o600)
                system.pipe_file(temporary, data)
                system.mv(temporary, target)
            except Exception:
                with suppress(Exception):
                    system.rm_file(temporary)
                raise

    def keys(self) -> list[bytes]:
        with _reporting_errors(self, _KEYS, "listed"):
            found = sorted(self._list(f"/{_KEYS}"))
        return [self.read(path) for path in found]

    def offer_key(self, key: bytes) -> None:
        """Write the key beside any others, as few backends can create a file only if absent."""
        self.write(f"{_KEYS}/{stamp(datetime.now(UTC))}-{os.urandom(4).hex()}", key)
        time.sleep(_SETTLING_SECONDS)

    def _list(self, folder: str) -> list[str]:
        """List the files under a folder, by their paths from the store's root."""
        system, root = self._system()
        system.invalidate_cache()
        start = root.strip("/") + "/"
        paths = (path.lstrip("/") for path in system.find(root + folder))
        # When a listing is empty, s3fs asks whether the path itself exists, and if so returns
        # that. A folder that another worker fills between the two requests is thus listed too.
        inside = (root + folder).strip("/") + "/"
        return [path.removeprefix(start) for path in paths if path.startswith(inside)]

    def _system(self) -> tuple[Any, str]:
        """Return the file system and its root, opened per process: neither survives a fork."""
        if self._opened is None or self._opened[0] != os.getpid():
            from fsspec.core import url_to_fs

            system, root = url_to_fs(self._url)
            self._opened = os.getpid(), system, root.rstrip("/")
        return self._opened[1:]


def _is_capture(path: str) -> bool:
    return path.endswith(SUFFIX) and not path.startswith(".") and "/." not in path


@contextmanager
def _reporting_errors(store: Store, path: str, verb: str) -> Iterator[None]:
    """Turn any error into a `ReplayError` that names the path and holds no credential."""
    try:
        yield
    except ReplayError:
        raise
    except Exception as error:  # Each of fsspec's backends has errors of its own.
        reason = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        message = f"{store.address(path)} cannot be {verb}: {reason}."
        raise ReplayError(Redactor().text(message)) from error
