"""The command `replay import`."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

import click

from replay._captures.stores import open_store
from replay._cli import output
from replay._errors import ReplayError
from replay._imports.importer import Importer
from replay._settings import resolve_config
from replay._text import plural


@click.command("import")
@click.argument(
    "paths",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False),
)
@click.argument("place", metavar="STORE")
def import_command(paths: Sequence[str], place: str) -> None:
    """Turn the exports of a tracing tool into captures.

    A FILE is OTLP as JSON or JSON lines, or an export of Jaeger, Tempo, Langfuse or LangSmith.
    STORE is a folder or an fsspec URL. A trace that is there already is left as it is, and a
    record that cannot be read is reported and skipped.
    """
    if os.path.isfile(place):
        raise ReplayError(
            f"{place} is a file. Name the store last, as in: replay import FILE captures"
        )
    store = open_store(place)
    settings = resolve_config().settings
    with closing(Importer(store, settings, output.print_note)) as importer:
        with _progress("Reading", sum(map(os.path.getsize, paths))) as advance:
            traces = importer.read(paths, advance)
        with _progress(f"Importing {plural(traces, 'trace')}", traces) as advance:
            importer.write(advance)
    totals = importer.totals
    if not totals.written and not totals.present:
        raise ReplayError(f"Nothing was imported: no trace in {', '.join(paths)} could be used.")
    summary = f"Imported {plural(totals.written, 'capture')} into {store.address()}."
    if totals.present:
        summary += f" Already there: {totals.present:,}."
    if totals.skipped:
        summary += f" Skipped: {totals.skipped:,}."
    output.print_lines(summary, f"List them with: replay find {shlex.quote(store.address())}")


@contextmanager
def _progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a progress bar if stderr is a terminal, and yield the function that advances it."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda amount: bar.advance(task, amount)
