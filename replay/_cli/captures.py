"""Picking captures out of a store by their names, and reading them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from replay._cassette import files
from replay._cassette.cassette import Cassette
from replay._cassette.provenance import Origin
from replay._cli import output
from replay._errors import ReplayError
from replay._recorder import names
from replay._recorder.stores import Store

# Reading from an object store is mostly waiting. A batch bounds what is held in memory.
_READERS = 16
_BATCH = 128

_Read = TypeVar("_Read")


def listed(store: Store) -> list[str]:
    """Oldest first, whichever folders they are in. Renamed files come last."""

    def order(path: str) -> tuple[str, str]:
        name = names.read(path)
        return name.stamp if name else "~", path

    return sorted(store.captures(), key=order)


class Conversation:
    """Knows the captures of one id, given as the service knew it or as `find` shows it."""

    def __init__(self, store: Store, id: str) -> None:
        try:
            keys = store.keys()
        except ReplayError as error:
            keys = []
            output.aside(f"{error} An id that was redacted is found only as `find` shows it.")
        self._marks = names.marks(id, keys)

    def may_hold(self, path: str) -> bool:
        name = names.read(path)
        return name is None or name.mark in self._marks

    def holds(self, path: str, origin: Origin) -> bool:
        if name := names.read(path):
            return name.mark in self._marks
        return origin.id is not None and not self._marks.isdisjoint(names.marks(origin.id))


def load(store: Store, path: str) -> Cassette:
    return files.loads(store.read(path), store.address(path))


def each(
    store: Store, paths: Sequence[str], read: Callable[[Store, str], _Read]
) -> Iterator[tuple[str, _Read | ReplayError]]:
    """In the order given, each with what `read` makes of it, or why it cannot be had."""

    def attempt(path: str) -> tuple[str, _Read | ReplayError]:
        try:
            return path, read(store, path)
        except ReplayError as error:
            return path, error

    if not store.is_remote:
        yield from map(attempt, paths)
        return
    pool = ThreadPoolExecutor(_READERS)
    try:
        for start in range(0, len(paths), _BATCH):
            yield from pool.map(attempt, paths[start : start + _BATCH])
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def fault(error: ReplayError) -> str:
    """Without the advice for a cassette, since nobody can record a capture again."""
    message, _, advice = str(error).partition("\n")
    return f"{message} {advice}" if advice.startswith("Upgrade") else message
