"""replay find"""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from replay._cassette.provenance import Origin
from replay._cli import captures, listings, output, queries
from replay._cli.listings import Found
from replay._cli.queries import Query
from replay._errors import ReplayError, did_you_mean
from replay._playback.settings import Settings
from replay._recorder import names
from replay._recorder.stores import Store, open_store
from replay._reports.account import redactor_for
from replay._run import config
from replay._trace.phrases import plural
from replay._trace.reading import Step

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _moment(text: str) -> datetime:
    try:
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip()):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: float(ago[1])})
        return datetime.fromisoformat(text.strip()).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        raise click.BadParameter(
            f"{text!r} is not an age (30m, 2h, 7d) or a time (2026-01-31, 2026-01-31T09:30Z)."
        ) from None


def _regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError) as error:
        raise click.BadParameter(f"{text!r} is not a valid regex: {error}.") from None


@click.command("find")
@click.argument("place", metavar="STORE")
@click.option("--id", metavar="ID", help="Those of this conversation.")
@click.option(
    "--since",
    metavar="WHEN",
    type=_moment,
    help="An age (30m, 2h, 7d), or a time (2026-01-31T09:30), local unless it has an offset.",
)
@click.option(
    "--tag", "tags", metavar="NAME[=VALUE]", multiple=True, help="With this tag. Repeatable."
)
@click.option("--called", metavar="TOOL", multiple=True, help="That called it. Repeatable.")
@click.option("--not-called", metavar="TOOL", multiple=True, help="That did not. Repeatable.")
@click.option(
    "--text",
    metavar="REGEX",
    type=_regex,
    help="Found in the input, a reply, a tool's arguments or result, or the exception.",
)
@click.option("--failed", is_flag=True, help="Those whose block raised.")
@click.option("--paths", is_flag=True, help="Group them by their sequence of tool calls.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for a program.")
def command(place: str, id: str | None, paths: bool, as_json: bool, **filters: Any) -> None:
    """List the captures in a store, oldest first.

    STORE is a folder or an fsspec URL. A capture must pass every filter given.
    A damaged file is reported and skipped.
    """
    if os.path.isfile(place):
        raise ReplayError(f"{place} is a file. Give its folder, or read it with: replay show FILE")
    settings, store = config.resolve().settings, open_store(place)
    search = _Search(store, id, Query(**filters), settings)
    found, redactor = search.run(), redactor_for(settings)
    if not as_json:
        output.styled((listings.path_lines if paths else listings.lines)(found, redactor))
    elif paths:
        output.as_json(listings.path_documents(found, redactor))
    else:
        output.as_json([listings.document(each, redactor) for each in found])
    for remark in search.remarks(len(found)):
        output.aside(remark)


class _Search:
    def __init__(self, store: Store, id: str | None, query: Query, settings: Settings) -> None:
        self._store, self._query, self._settings = store, query, settings
        self._all = captures.listed(store)
        self._conversation = None if id is None else captures.Conversation(store, id)
        self._faults: list[str] = []
        self._offered: set[str] = set()

    def run(self) -> list[Found]:
        found, paths = [], self._worth_reading()
        conversation, query = self._conversation, self._query
        with _progress(len(paths)) as advance:
            for path, cassette in captures.each(self._store, paths):
                advance()
                if isinstance(cassette, ReplayError):
                    self._faults.append(captures.fault(cassette))
                    continue
                origin = cassette.origin
                is_other = conversation and not conversation.holds(path, cassette)
                if is_other or not query.fits_origin(origin):
                    continue
                steps = queries.steps_of(cassette, self._settings)
                self._offered |= queries.offered_in(steps)
                if query.fits_trace(origin, steps):
                    found.append(_found(self._store.address(path), origin, steps))
        return sorted(found, key=lambda each: each.time or datetime.max.replace(tzinfo=UTC))

    def _worth_reading(self) -> list[str]:
        paths = self._all
        if self._conversation:
            paths = list(filter(self._conversation.may_hold, paths))
        if self._query.since:
            first = names.stamp(self._query.since)
            paths = [p for p in paths if not (name := names.read(p)) or name.stamp >= first]
        return paths

    def remarks(self, count: int) -> Iterator[str]:
        yield from (f"Skipped: {fault}" for fault in self._faults)
        for tool in (*self._query.called, *self._query.not_called):
            if self._offered and tool not in self._offered:
                near = did_you_mean(tool, self._offered)
                yield f"{tool} was not offered to the model in any capture that was read.{near}"
        skipped = f"; {len(self._faults):,} skipped" if self._faults else ""
        if self._all:
            yield f"{count:,} of {plural(len(self._all), 'capture')}{skipped}."
        else:
            yield f"{self._store.address()} holds no capture."


def _found(file: str, origin: Origin, steps: Sequence[Step]) -> Found:
    return Found(
        file=file,
        id=origin.id,
        time=queries.time_of(origin),
        tags=dict(origin.tags),
        input=origin.input,
        tools=tuple(call.name for call in queries.calls_of(steps)),
        final_text=steps[-1].reply.text if steps else None,
        exception=origin.exception,
        cut_short=origin.cut_short,
    )


@contextmanager
def _progress(total: int) -> Iterator[Callable[[], None]]:
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(f"Reading {plural(total, 'capture')}", total=total)
        yield lambda: bar.advance(task)
