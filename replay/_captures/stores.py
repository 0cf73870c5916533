"""Where captures are kept: a folder, or whatever fsspec can reach. Paths in one use `/`."""

import hashlib
import hmac
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple, Protocol

from replay._cassette.files import write_atomically
from replay._errors import ReplayError, missing_extra
from replay._redaction.secrets import Redactor

# A capture's file name, which tells its time and its conversation without the file being read.
#
#     20260131T093000.123456Z-5f0c1e7a9b3d4c62-9e107d9d.msgpack
#     when it began, in UTC   the id's mark    random
#
# The id is the user's text, so only a hash of it is used. If the id had to be redacted the hash is
# keyed, or it would confirm a guess, and the capture holds the redacted id followed by `~` and the
# mark: two ids may be redacted alike.


SUFFIX = ".msgpack"

_NAME = re.compile(r"(?:^|[/\\])(\d{8}T\d{6}\.\d{6}Z)-([0-9a-f]{16})-[0-9a-f]{8}\.msgpack$")
_MARKED = re.compile(r"~([0-9a-f]{16})$")


class Name(NamedTuple):
    stamp: str
    mark: str


def stamp(moment: datetime) -> str:
    """Stamps sort as their times do."""
    moment = moment.astimezone(UTC)
    return f"{moment.year:04}{moment:%m%dT%H%M%S.%f}Z"


def capture_name(moment: datetime, mark: str) -> str:
    return f"{stamp(moment)}-{mark}-{os.urandom(4).hex()}{SUFFIX}"


def parse_name(path: str) -> Name | None:
    """`None` for a file that has been renamed."""
    found = _NAME.search(path)
    return Name(found[1], found[2]) if found else None


def digest(id: str, key: bytes = b"", purpose: bytes = b"name") -> bytes:
    return hmac.digest(key, purpose + b":" + id.encode("utf-8", "surrogatepass"), hashlib.sha256)


def mark(id: str, key: bytes = b"") -> str:
    return digest(id, key)[:8].hex()


def marks(id: str, keys: Iterable[bytes] = ()) -> set[str]:
    """Those that a capture may have, given its id as the service knew it or as it is stored."""
    return {mark(id), *(mark(id, key) for key in keys), *_MARKED.findall(id)}


_KEYS = ".keys"
_URL = re.compile(r"([A-Za-z][\w+.-]+)(?:://|::)")
# In these an object appears whole or not at all, and a rename would be a copy.
_OBJECT_STORES = frozenset({"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss", "oci"})
# Long enough for a key that another worker began to write at the same time to have arrived.
_SETTLING_SECONDS = 1.0


class Store(Protocol):
    """Each method raises `ReplayError`."""

    is_remote: bool

    def address(self, path: str = "") -> str:
        """What to show, and what `replay promote` takes."""

    def captures(self) -> list[str]: ...

    def read(self, path: str) -> bytes: ...

    def write(self, path: str, data: bytes) -> None: ...

    def keys(self) -> list[bytes]:
        """The secrets that stand-ins derive from. The first is in use; a race may leave more."""

    def offer_key(self, key: bytes) -> None: ...


def open_store(place: str | os.PathLike[str]) -> Store:
    """Touches nothing yet."""
    text = os.fspath(place)
    if text.startswith("file://"):
        from urllib.request import url2pathname

        return Folder(url2pathname(text.removeprefix("file://")))
    return Remote(text) if _URL.match(text) else Folder(text)


def store_of(file: str) -> tuple[Store, str]:
    """The store that a capture is in, and its path there."""
    folder, name = file.rsplit("/", 1) if _URL.match(file) and "/" in file else os.path.split(file)
    return open_store(folder or os.curdir), name


def _is_capture(path: str) -> bool:
    return path.endswith(SUFFIX) and not path.startswith(".") and "/." not in path


@contextmanager
def _trying(store: Store, path: str, verb: str) -> Iterator[None]:
    try:
        yield
    except ReplayError:
        raise
    except Exception as error:  # Each of fsspec's backends has errors of its own.
        reason = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        message = f"{store.address(path)} cannot be {verb}: {reason}."
        raise ReplayError(Redactor().text(message)) from error


class Folder:
    is_remote = False

    def __init__(self, path: str) -> None:
        self._given = os.path.expanduser(path)
        self._root = os.path.abspath(self._given)

    def address(self, path: str = "") -> str:
        return os.path.join(self._given, *path.split("/")) if path else self._given

    def captures(self) -> list[str]:
        def refuse(error: OSError) -> None:
            raise error

        found = []
        with _trying(self, "", "listed"):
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
        with _trying(self, "", "written to"):
            for folder in (self._root, os.path.dirname(target)):
                with suppress(FileExistsError):  # A file in the way is reported below.
                    os.makedirs(folder, mode=0o700)
        write_atomically(target, data, private=True, overwrite=False)

    def keys(self) -> list[bytes]:
        path = f"{_KEYS}/key"
        return [self.read(path)] if os.path.exists(os.path.join(self._root, path)) else []

    def offer_key(self, key: bytes) -> None:
        try:
            self.write(f"{_KEYS}/key", key)
        except ReplayError as error:
            if not isinstance(error.__cause__, FileExistsError) or not self.keys():
                raise


class Remote:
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
        with _trying(self, "", "used"):
            fsspec.get_filesystem_class(self._protocol)

    def address(self, path: str = "") -> str:
        return f"{self._shown}/{path}" if path else self._shown

    def captures(self) -> list[str]:
        with _trying(self, "", "listed"):
            found = self._list("")
            if not found:  # Unlike `find`, this fails if the bucket does not exist.
                system, root = self._system()
                system.ls(root.partition("/")[0] or root)
        return list(filter(_is_capture, found))

    def read(self, path: str) -> bytes:
        with _trying(self, path, "read"):
            system, root = self._system()
            return bytes(system.cat_file(f"{root}/{path}"))

    def write(self, path: str, data: bytes) -> None:
        with _trying(self, "", "written to"):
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
        with _trying(self, _KEYS, "listed"):
            found = sorted(self._list(f"/{_KEYS}"))
        return [self.read(path) for path in found]

    def offer_key(self, key: bytes) -> None:
        """Few backends can create a file only if it is absent. So all write, and the first wins."""
        self.write(f"{_KEYS}/{stamp(datetime.now(UTC))}-{os.urandom(4).hex()}", key)
        time.sleep(_SETTLING_SECONDS)

    def _list(self, folder: str) -> list[str]:
        system, root = self._system()
        system.invalidate_cache()
        start = root.strip("/") + "/"
        paths = (path.lstrip("/") for path in system.find(root + folder))
        return [path.removeprefix(start) for path in paths if path.startswith(start)]

    def _system(self) -> tuple[Any, str]:
        """A backend's connections and event loop do not survive a fork."""
        if self._opened is None or self._opened[0] != os.getpid():
            from fsspec.core import url_to_fs

            system, root = url_to_fs(self._url)
            self._opened = os.getpid(), system, root.rstrip("/")
        return self._opened[1:]
