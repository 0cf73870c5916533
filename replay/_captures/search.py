"""Picking captures out of a store by their names, and reading them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from typing import Any, TypeVar

import msgpack

from replay._captures import stores
from replay._captures.stores import Store
from replay._cassette import files
from replay._cassette.cassette import Cassette, Origin, with_settings
from replay._cassette.document import FORMAT, read_origin
from replay._cassette.validation import FormatError
from replay._errors import ReplayError, did_you_mean
from replay._settings import Settings
from replay._text import plural
from replay._trace.assertions import replies_of
from replay._trace.steps import Step, ToolCall
from replay._trace.timeline import last_input

# Reading from an object store is mostly waiting. A batch bounds what is held in memory.
_READERS = 16
_BATCH = 128

_Read = TypeVar("_Read")


def list_captures(store: Store) -> list[str]:
    """Oldest first, whichever folders they are in. Renamed files come last."""

    def order(path: str) -> tuple[str, str]:
        name = stores.parse_name(path)
        return name.stamp if name else "~", path

    return sorted(store.captures(), key=order)


class ConversationFilter:
    """Knows the captures of one id, given as the service knew it or as `find` shows it."""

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
        name = stores.parse_name(path)
        return name is None or name.mark in self._marks

    def holds(self, path: str, origin: Origin) -> bool:
        if name := stores.parse_name(path):
            return name.mark in self._marks
        return origin.id is not None and not self._marks.isdisjoint(stores.marks(origin.id))


def load_capture(store: Store, path: str) -> Cassette:
    return files.loads(store.read(path), store.address(path))


def read_each(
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


def describe_error(error: ReplayError) -> str:
    """Without the advice for a cassette, since nobody can record a capture again."""
    message, _, advice = str(error).partition("\n")
    return f"{message} {advice}" if advice.startswith("Upgrade") else message


@dataclass(frozen=True, slots=True)
class FoundCapture:
    """Not yet redacted by this project's settings, which is done only to what is shown."""

    file: str
    id: str | None
    time: datetime | None
    tags: dict[str, str]
    input: Any
    tools: tuple[str, ...]
    exception: str | None
    cut_short: str | None


# What `replay find` asks of a capture.


@dataclass(frozen=True, slots=True)
class Query:
    """Every part must hold."""

    since: datetime | None = None
    tags: Sequence[str] = ()
    called: Sequence[str] = ()
    not_called: Sequence[str] = ()
    text: re.Pattern[str] | None = None
    failed: bool = False

    def fits(self, origin: Origin, tools: Sequence[str]) -> bool:
        """All but `text`, which needs the whole trace."""
        time = origin.recorded_at
        return (
            (not self.failed or origin.exception is not None)
            and (self.since is None or (time is not None and time >= self.since))
            and all(_has_tag(origin.tags, tag) for tag in self.tags)
            and all(tool in tools for tool in self.called)
            and not any(tool in tools for tool in self.not_called)
        )

    def is_only_text(self) -> bool:
        others = (self.tags, self.called, self.not_called, self.failed)
        return self.text is not None and not any(others)

    def fits_text(self, origin: Origin, steps: Sequence[Step]) -> bool:
        return self.text is None or any(map(self.text.search, _said(origin, steps)))


def steps_of(cassette: Cassette, settings: Settings) -> list[Step]:
    """Return the cassette's steps as a run with these settings would read them."""
    return with_settings(cassette, settings).trace.steps


def calls_of(steps: Sequence[Step]) -> list[ToolCall]:
    """With those that the provider ran. Parallel calls have no order, so they are put in one."""
    return [
        call
        for step in steps
        for call in (*step.hosted_calls, *sorted(step.calls, key=lambda call: call.name))
    ]


def offered_in(steps: Sequence[Step]) -> set[str]:
    names = {name for step in steps for name in (*step.prompt.tools, *step.prompt.hosted_tools)}
    return names.union(call.name for step in steps for call in (*step.hosted_calls, *step.calls))


def texts_in(value: Any) -> Iterator[str]:
    """The leaves of plain data, so that a regex need not know how JSON would escape them."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
    elif value is not None:
        yield str(value)


def _has_tag(tags: Mapping[str, str], wanted: str) -> bool:
    name, has_value, value = wanted.partition("=")
    return wanted in tags or (bool(has_value) and tags.get(name) == value)


def _said(origin: Origin, steps: Sequence[Step]) -> Iterator[str]:
    """Not the prompt or the history, whose worked examples are in every capture."""
    yield from texts_in([origin.input, origin.exception])
    for step in steps:
        yield from texts_in([last_input(step), *replies_of(step)])
    for call in calls_of(steps):
        yield from texts_in([call.args, call.result])


# A capture's origin and its tool calls, from the summary that it opens with.
#
# That costs a tenth of reading its trace, and less still where the replies were streamed.
# Whatever is in doubt here is left to `files.loads`, which also says what is wrong with a file.


_CALL = re.compile(r"(call|parallel call|hosted call): ([\w.:/-]{1,100})(?:\((?:\)|[^=(]+=)|$)")
_OTHER = ("  ", "[", "user: ", "says: ", "answer: ", "output: ", "model error: ")
# More in a row than this may be those of two steps.
_SURELY_ONE_STEP = 3


def skim(data: bytes) -> tuple[Origin, tuple[str, ...]] | None:
    """The tools are in the order of `queries.calls_of`."""
    try:
        document = msgpack.unpackb(data)
        if document["format"] != FORMAT or type(document["interactions"]) is not list:
            return None
        tools = _tools(document["summary"])
        return None if tools is None else (read_origin(document["origin"]), tools)
    except (FormatError, ValueError, TypeError, KeyError, AttributeError, msgpack.UnpackException):
        return None


def _tools(summary: Sequence[str]) -> tuple[str, ...] | None:
    entries = []
    for line in summary:
        if found := _CALL.match(line):
            entries.append((found[1], found[2]))
        elif line.startswith(_OTHER):
            entries.append(("", ""))
        else:  # A long summary leaves lines out, and says so.
            return None
    tools: list[str] = []
    for kind, run in groupby(entries, key=lambda entry: entry[0]):
        names = [name for _, name in run if name]
        if kind == "parallel call":
            if len(names) > _SURELY_ONE_STEP and names != sorted(names):
                return None
            names.sort()
        tools += names
    return tuple(tools)


# Going through a store for `replay find`, reading no more of it than the query needs.


# So many are read whole, the newest, which tells what tools are on offer and checks every field.
_READ_WHOLE = 250


class Search:
    def __init__(self, store: Store, id: str | None, query: Query, settings: Settings) -> None:
        self._store, self._query, self._settings = store, query, settings
        self._conversation = None if id is None else ConversationFilter(store, id)
        self.paths = list_captures(store)
        self._stored = len(self.paths)
        if self._conversation:
            self.paths = list(filter(self._conversation.may_hold, self.paths))
        if query.since:
            first = stores.stamp(query.since)
            self.paths = [
                p for p in self.paths if not (n := stores.parse_name(p)) or n.stamp >= first
            ]
        # A summary knows nothing of the endpoints that this project counts as a model's.
        may_skim = not settings.model_urls and not query.is_only_text()
        self._to_skim = set(self.paths[:-_READ_WHOLE] if may_skim else ())
        self._faults: list[str] = []
        self._tools: set[str] = set()

    def run(self, advance: Callable[[], None]) -> list[FoundCapture]:
        found = []
        for _, each in read_each(self._store, self.paths, self._examine):
            advance()
            if isinstance(each, ReplayError):
                self._faults.append(describe_error(each))
            elif each:
                found.append(each)
        last = datetime.max.replace(tzinfo=UTC)
        return sorted(found, key=lambda each: each.time or last)

    def _examine(self, store: Store, path: str) -> FoundCapture | None:
        data, query = store.read(path), self._query
        skimmed = skim(data) if path in self._to_skim else None
        if skimmed:
            origin = skimmed[0]
            tools = tuple(name for name in skimmed[1] if name not in self._settings.output_tools)
            self._tools.update(tools)
        if not skimmed or (query.text and query.fits(origin, tools)):
            cassette = files.loads(data, store.address(path))
            origin, steps = cassette.origin, steps_of(cassette, self._settings)
            tools = tuple(call.name for call in calls_of(steps))
            self._tools.update(offered_in(steps))
            if not query.fits_text(origin, steps):
                return None
        is_other = self._conversation and not self._conversation.holds(path, origin)
        if is_other or not query.fits(origin, tools):
            return None
        return FoundCapture(
            file=store.address(path),
            id=origin.id,
            time=origin.recorded_at,
            tags=dict(origin.tags),
            input=origin.input,
            tools=tools,
            exception=origin.exception,
            cut_short=origin.cut_short,
        )

    def remarks(self, count: int) -> Iterator[str]:
        if self._conversation:
            yield from self._conversation.notes
        yield from (f"Skipped: {fault}" for fault in self._faults)
        for tool in (*self._query.called, *self._query.not_called):
            if self._tools and tool not in self._tools:
                yield f"No tool named {tool} was seen.{did_you_mean(tool, self._tools)}"
        skipped = f"; {len(self._faults):,} skipped" if self._faults else ""
        if self._stored:
            yield f"{count:,} of {plural(self._stored, 'capture')}{skipped}."
        else:
            yield f"{self._store.address()} holds no capture."
