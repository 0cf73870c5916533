"""The workflow of `replay import`: gather spans by trace, and write each trace as a capture.

A trace's spans may lie anywhere in any of the files, so all are first put in a temporary database
on disk. Memory then holds one record or one trace at a time.
"""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace

from replay._captures import stores
from replay._captures.capture import Capture, Counters
from replay._captures.stores import Store
from replay._captures.writer import Saver
from replay._cassette import files
from replay._errors import ReplayError
from replay._imports.exports import read_export
from replay._imports.spans import Span, UnreadableError
from replay._imports.traces import ImportedRun, read_trace
from replay._redaction.secrets import redactor_for
from replay._settings import Settings

_TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE spans (trace TEXT, span TEXT);
    CREATE INDEX by_trace ON spans (trace);
    CREATE TABLE traces (trace TEXT PRIMARY KEY, start REAL, place TEXT);
"""
_NOTE_TRACE = """
    INSERT INTO traces VALUES (?, ?, ?)
    ON CONFLICT (trace) DO UPDATE SET start = max(start, excluded.start)
"""
_SPAN_FIELDS = [field.name for field in fields(Span)]


@dataclass(slots=True)
class Totals:
    """What became of an import's captures and records."""

    written: int = 0
    present: int = 0
    skipped: int = 0


class Importer:
    """One import into a store. `warn` is told of each record or trace that is skipped."""

    def __init__(self, store: Store, settings: Settings, warn: Callable[[str], None]) -> None:
        self.totals = Totals()
        self._store = store
        self._settings = settings
        self._warn = warn
        self._saver = Saver(store, settings, 1, None, (), Counters())
        # SQLite keeps a database with no name in a private file, which it unlinks at once.
        self._database = sqlite3.connect("")
        self._database.executescript(_TABLES)

    def close(self) -> None:
        """Discard the spans."""
        self._database.close()

    def read(self, paths: Iterable[str], advance: Callable[[int], None]) -> int:
        """Gather the spans of the files, write nothing, and return the number of traces."""
        for path in paths:
            for place, span in read_export(path, self._skip, advance):
                trace = json.dumps(span.trace)  # SQLite refuses a lone surrogate.
                text = json.dumps([getattr(span, name) for name in _SPAN_FIELDS])
                try:
                    self._database.execute("INSERT INTO spans VALUES (?, ?)", (trace, text))
                    self._database.execute(_NOTE_TRACE, (trace, span.start, json.dumps(place)))
                except sqlite3.OperationalError as error:
                    raise ReplayError(
                        f"The spans of {path} cannot be kept in the temporary folder: {error}. "
                        "Set TMPDIR to a folder with room for the export."
                    ) from None
        return int(self._database.execute("SELECT count(*) FROM traces").fetchone()[0])

    def write(self, advance: Callable[[int], None]) -> None:
        """Write the captures that the store lacks, oldest first."""
        keys = self._store.keys()
        present: set[str] = set()
        try:
            present.update(map(_without_time, self._store.captures()))
        except ReplayError:
            if keys:  # A store that has none has never been written to, and may not exist.
                raise
        for trace, place, spans in self._traces():
            try:
                for run in _runs(spans):
                    ending = hashlib.sha256(json.dumps(trace).encode()).hexdigest()[:8]
                    names = {
                        f"{mark}-{ending}{stores.SUFFIX}" for mark in stores.marks(run.id, keys)
                    }
                    if names & present:
                        self.totals.present += 1
                    else:
                        self._write(run, ending)
            except UnreadableError as error:
                self._skip(f"trace {trace} ({place})", str(error))
            advance(1)

    def _traces(self) -> Iterator[tuple[str, str, list[Span]]]:
        query = self._database.execute
        for trace, place in query("SELECT trace, place FROM traces ORDER BY start"):
            rows = query("SELECT span FROM spans WHERE trace = ? ORDER BY rowid", (trace,))
            yield json.loads(trace), json.loads(place), [Span(*json.loads(row)) for (row,) in rows]

    def _write(self, run: ImportedRun, ending: str) -> None:
        """Write a capture under a name that ends alike whenever its trace is imported."""
        capture = Capture(run.id, 0, Counters())
        capture.started = run.started
        capture.input = run.input
        capture.tags = run.tags
        capture.exception = run.exception
        name, cassette = self._saver.redact(capture, run.interactions)
        name = f"{name.rpartition('-')[0]}-{ending}{stores.SUFFIX}"
        cassette = replace(cassette, origin=replace(cassette.origin, imported=run.description))
        try:
            data = files.dumps(cassette, name)
        except ReplayError as error:
            raise UnreadableError(str(error).rstrip(".")) from None
        self._store.write(name, data)
        self.totals.written += 1

    def _skip(self, place: str, why: str) -> None:
        self.totals.skipped += 1
        self._warn(redactor_for(self._settings).text(f"Skipped {place}: {why}."))


def _runs(spans: list[Span]) -> list[ImportedRun]:
    try:
        runs = read_trace(spans)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise UnreadableError(f"one of its spans is damaged ({error})") from None
    if any(not 0 <= run.started < 2**35 for run in runs):
        raise UnreadableError("the time at which it began is out of range")
    return runs


def _without_time(path: str) -> str:
    """Sources round a time differently, so one trace may come with two."""
    return path.rpartition("/")[2].partition("-")[2]
