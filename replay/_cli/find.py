"""replay find"""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from replay._cli import listings, output
from replay._cli.queries import Query
from replay._cli.searching import Search
from replay._errors import ReplayError
from replay._recorder.stores import open_store
from replay._reports.account import redactor_for
from replay._run import config
from replay._trace.phrases import plural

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
    search, redactor = Search(store, id, Query(**filters), settings), redactor_for(settings)
    with _progress(len(search.paths)) as advance:
        found = search.run(advance)
    if not as_json:
        output.styled((listings.path_lines if paths else listings.lines)(found, redactor))
    elif paths:
        output.as_json(listings.path_documents(found, redactor))
    else:
        output.as_json([listings.document(each, redactor) for each in found])
    for remark in search.remarks(len(found)):
        output.aside(remark)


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
