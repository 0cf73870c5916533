"""Searching a store: picking captures by their names, reading them, and testing them on a query.

A search reads as little as its query allows. File names answer `--id` and `--since`. A capture's
origin answers `--tag` and `--failed`, and its list of tools answers `--called`, or else the model's
replies do. Only `--text` needs the whole trace.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgpack

from replay._captures import stores
from replay._captures.stores import Store
from replay._cassette import files
from replay._cassette.cassette import Cassette, Origin, with_settings
from replay._cassette.document import FORMAT, from_document, read_origin, read_tools_called
from replay._cassette.validation import FormatError, NewerFormatError, expect
from replay._errors import ReplayError, did_you_mean
from replay._settings import Settings
from replay._text import plural
from replay._trace.called_tools import calls_of, names_in_traffic
from replay._trace.steps import Step, replies_of
from replay._trace.timeline import last_input
from replay._trace.trace import callers_of
from replay._trace.words import values_in

# Reading from an object store is mostly waiting. A batch bounds what is held in memory.
_READERS = 16
_BATCH = 128

# So many of the newest captures are read whole. That checks their every field, and tells which
# tools are on offer, for the note on a misspelt one.
_READ_WHOLE = 250

_SKIMMING_ERRORS = (
    FormatError,
    ValueError,
    TypeError,
    KeyError,
    RecursionError,
    msgpack.UnpackException,
)

# The sort key of a capture that does not say when it was made.
END_OF_TIME = datetime.max.replace(tzinfo=UTC)

_Read = TypeVar("_Read")


@dataclass(frozen=True, slots=True)
class FoundCapture:
    """A capture that fits a query. Redact it with the project's settings before showing it."""

    file: str
    id: str | None
    time: datetime | None
    tags: dict[str, str]
    input: Any
    tools: tuple[str, ...]
    exception: str | None
    cut_short: str | None


@dataclass(frozen=True, slots=True)
class Query:
    """The filters of `replay find`. A capture must pass all of them."""

    since: datetime | None = None
    tags: Sequence[str] = ()
    called: Sequence[str] = ()
    not_called: Sequence[str] = ()
    text: re.Pattern[str] | None = None
    failed: bool = False

    def fits_origin(self, origin: Origin) -> bool:
        """Test `failed`, `since` and `tags`."""
        time = origin.recorded_at
        if self.failed and origin.exception is None:
            return False
        if self.since is not None and (time is None or time < self.since):
            return False
        return all(_has_tag(origin.tags, tag) for tag in self.tags)

    def fits_tools(self, tools: Sequence[str]) -> bool:
        """Test `called` and `not_called`."""
        return set(self.called).issubset(tools) and set(self.not_called).isdisjoint(tools)

    def names_tools(self) -> bool:
        """Return whether the query asks about any tool."""
        return bool(self.called or self.not_called)

    def is_only_text(self) -> bool:
        """Return whether `text` is the only filter that could rule out a file once it is read."""
        others = (self.tags, self.called, self.not_called, self.failed)
        return self.text is not None and not any(others)

    def fits_text(self, origin: Origin, steps: Sequence[Step]) -> bool:
        """Test `text`."""
        return self.text is None or any(map(self.text.search, _searched_texts(origin, steps)))


class ConversationFilter:
    """A test for the captures of one id, given as the service knew it or as `find` shows it."""

    def __init__(self, store: Store, id: str) -> None:
        # What the user should be told about how far the id could be sought.
        self.notes: list[str] = []
        try:
            keys = store.keys()
        except ReplayError as error:
            keys = []
            self.notes.append(f"{error} An id that was redacted is found only as `find` shows it.")
        self._marks = stores.marks(id, keys)

    def may_hold(self, path: str) -> bool:
        """Return whether a file may be of the conversation, judging by its name."""
        name = stores.parse_name(path)
        return name is None or name.mark in self._marks

    def holds(self, path: str, origin: Origin) -> bool:
        """Return whether a file is of the conversation. A renamed one is judged by its origin."""
        if name := stores.parse_name(path):
            return name.mark in self._marks
        return origin.id is not None and not self._marks.isdisjoint(stores.marks(origin.id))


class Search:
    """One search of a store. `paths` lists the files that `run` will read."""

    def __init__(
        self,
        store: Store,
        id: str | None,
        query: Query,
        settings: Settings,
        read_whole: int = _READ_WHOLE,
    ) -> None:
        self._store = store
        self._query = query
        self._settings = settings
        self._faults: list[str] = []
        self._tools_seen: set[str] = set()
        self.paths = list_captures(store)
        self._stored = len(self.paths)
        self._conversation: ConversationFilter | None = None
        if id is not None:
            self._conversation = ConversationFilter(store, id)
            self.paths = list(filter(self._conversation.may_hold, self.paths))
        if query.since:
            first = stores.stamp(query.since)
            self.paths = [path for path in self.paths if not _is_named_before(path, first)]
        self._to_skim: set[str] = set()
        # `model_urls` may move any request to the model lane, and a text is sought everywhere.
        if not settings.model_urls and not query.is_only_text():
            self._to_skim = set(self.paths[:-read_whole])

    def run(self, advance: Callable[[], None]) -> list[FoundCapture]:
        """Return the captures that fit, oldest first. Call `advance` after each file."""
        found = []
        for _, result in read_each(self._store, self.paths, self._examine):
            advance()
            if isinstance(result, ReplayError):
                self._faults.append(str(result))
            elif result:
                found.append(result)
        return sorted(found, key=lambda capture: capture.time or END_OF_TIME)

    def remarks(self, count: int) -> Iterator[str]:
        """Yield the notes for the user after a run that found `count` captures."""
        if self._conversation:
            yield from self._conversation.notes
        yield from (f"Skipped: {fault}" for fault in self._faults)
        for tool in (*self._query.called, *self._query.not_called):
            if self._tools_seen and tool not in self._tools_seen:
                yield f"No tool named {tool} was seen.{did_you_mean(tool, self._tools_seen)}"
        skipped = f"; {len(self._faults):,} skipped" if self._faults else ""
        if self._stored:
            yield f"{count:,} of {plural(self._stored, 'capture')}{skipped}."
        else:
            yield f"{self._store.address()} holds no capture."

    def _examine(self, store: Store, path: str) -> FoundCapture | None:
        data = store.read(path)
        if path in self._to_skim:
            # Reading the file whole, below, either succeeds or says what is wrong with it.
            with suppress(*_SKIMMING_ERRORS):
                found = self._skim(path, data)
                if found is None or self._query.text is None:
                    return found
        cassette = _parse(data, store.address(path))
        steps = steps_of(cassette, self._settings)
        self._tools_seen.update(offered_in(steps))
        if not self._query.fits_text(cassette.origin, steps):
            return None
        return self._match(path, cassette.origin, [call.name for call in calls_of(steps)])

    def _skim(self, path: str, data: bytes) -> FoundCapture | None:
        """Test a capture on all but `text`, without its trace."""
        document = msgpack.unpackb(data)
        expect(document["interactions"], list)
        if not 1 <= document["format"] <= FORMAT:
            raise FormatError("its format is unknown.")
        tools = None
        # A query that names a tool reads every file's, so that it counts as seen wherever it is.
        if self._query.names_tools():
            tools = self._tools_in(document)
            if not self._query.fits_tools(tools):
                return None
        origin = read_origin(document["origin"])
        if not self._query.fits_origin(origin):
            return None
        if tools is None:
            tools = self._tools_in(document)
        return self._match(path, origin, tools)

    def _tools_in(self, document: dict[str, Any]) -> list[str]:
        tools = read_tools_called(document)
        # The list was made with the output tools of its day, and today's may be more.
        if tools is None or not set(self._settings.output_tools).isdisjoint(tools):
            tools = tools_called(with_settings(from_document(document), self._settings))
        self._tools_seen.update(tools)
        return tools

    def _match(self, path: str, origin: Origin, tools: Sequence[str]) -> FoundCapture | None:
        if self._conversation and not self._conversation.holds(path, origin):
            return None
        if not (self._query.fits_origin(origin) and self._query.fits_tools(tools)):
            return None
        return FoundCapture(
            file=self._store.address(path),
            id=origin.id,
            time=origin.recorded_at,
            tags=dict(origin.tags),
            input=origin.input,
            tools=tuple(tools),
            exception=origin.exception,
            cut_short=origin.cut_short,
        )


def list_captures(store: Store) -> list[str]:
    """List a store's captures oldest first, across its folders. Renamed files come last."""

    def order(path: str) -> tuple[str, str]:
        name = stores.parse_name(path)
        if name is None:
            return "~", path  # This sorts after every digit.
        return name.stamp, path

    return sorted(store.captures(), key=order)


def load_capture(store: Store, path: str) -> Cassette:
    """Read a capture whole, or raise `ReplayError`."""
    return _parse(store.read(path), store.address(path))


def read_each(
    store: Store, paths: Sequence[str], read: Callable[[Store, str], _Read]
) -> Iterator[tuple[str, _Read | ReplayError]]:
    """Yield each path in order, with the result of `read` or the error that it raised."""

    def read_one(path: str) -> tuple[str, _Read | ReplayError]:
        try:
            return path, read(store, path)
        except ReplayError as error:
            return path, error

    if not store.is_remote:
        yield from map(read_one, paths)
        return
    pool = ThreadPoolExecutor(_READERS)
    try:
        for start in range(0, len(paths), _BATCH):
            yield from pool.map(read_one, paths[start : start + _BATCH])
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def steps_of(cassette: Cassette, settings: Settings) -> list[Step]:
    """Return the cassette's steps and lone calls, as a run with these settings reads them."""
    return callers_of(with_settings(cassette, settings).trace)


def tools_called(cassette: Cassette) -> list[str]:
    """Return the names of `calls_of` the cassette's steps, without making its trace."""
    return names_in_traffic(cassette.interactions, cassette.output_tools)


def offered_in(steps: Sequence[Step]) -> set[str]:
    """Return the names of the tools that the model was offered or called."""
    names = {name for step in steps for name in (*step.prompt.tools, *step.prompt.hosted_tools)}
    return names.union(call.name for step in steps for call in (*step.hosted_calls, *step.calls))


def _parse(data: bytes, address: str) -> Cassette:
    """Load a capture. An error lacks the advice for cassettes: nobody can record this again."""
    try:
        return files.parse(data, address)
    except NewerFormatError as error:
        raise ReplayError(f"{address} cannot be loaded: {error} {error.advice}") from None
    except FormatError as error:
        raise ReplayError(f"{address} cannot be loaded: {error}") from None


def _is_named_before(path: str, stamp: str) -> bool:
    name = stores.parse_name(path)
    return name is not None and name.stamp < stamp


def _has_tag(tags: Mapping[str, str], wanted: str) -> bool:
    name, has_value, value = wanted.partition("=")
    return wanted in tags or (bool(has_value) and tags.get(name) == value)


def _searched_texts(origin: Origin, steps: Sequence[Step]) -> Iterator[str]:
    """Return what `--text` searches, value by value, so that a regex need not know JSON's escapes.

    Prompts are left out, as they are alike in every capture.
    """
    searched: list[Any] = [origin.input, origin.exception]
    searched += ([last_input(step), *replies_of(step)] for step in steps)
    searched += ([call.args, call.result] for call in calls_of(steps))
    return values_in(searched, with_booleans=True)
