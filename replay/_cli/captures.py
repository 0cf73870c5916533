"""The commands that work on captures: import, find and promote.

`replay --help` imports this module, so each command imports for itself what only it needs.
"""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import click

from replay._captures import search
from replay._captures.stores import open_store
from replay._cli import output
from replay._cli.values import LOCATION, UserPath, parse_time, replace_option
from replay._errors import ReplayError
from replay._redaction.replacements import Replacement
from replay._redaction.secrets import redactor_for
from replay._reports import captures as report
from replay._settings import Settings, resolve_config, validate_settings
from replay._text import plural

_LONGEST_NAME = 70


def _parse_regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError) as error:
        raise click.BadParameter(f"{text!r} is not a valid regex: {error}.") from None


def _parse_test_name(text: str) -> str:
    name = re.sub(r"[ -]+", "_", text.strip().removesuffix(".py")).removeprefix("test_")
    if not re.fullmatch(rf"\w{{1,{_LONGEST_NAME}}}", name, re.ASCII):
        raise click.BadParameter(
            f"{text!r} cannot name a test. Use up to {_LONGEST_NAME} ASCII letters, digits and "
            "underscores, as in skipped_check."
        )
    return f"test_{name}"


_FILTERS = (
    click.option("--id", metavar="ID", help="Those of this conversation."),
    click.option(
        "--since",
        metavar="WHEN",
        type=parse_time,
        help="An age (30min, 2h, 7 days), yesterday, or a time (2026-01-31T09:30), "
        "local unless it has an offset.",
    ),
    click.option(
        "--tag", "tags", metavar="NAME[=VALUE]", multiple=True, help="With this tag. Repeatable."
    ),
    click.option("--called", metavar="TOOL", multiple=True, help="That called it. Repeatable."),
    click.option("--not-called", metavar="TOOL", multiple=True, help="That did not. Repeatable."),
    click.option(
        "--text",
        metavar="REGEX",
        type=_parse_regex,
        help="Found in the input, a reply, a tool's arguments or result, or the exception.",
    ),
    click.option("--failed", is_flag=True, help="Those whose block raised."),
)


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that select captures, whose values `find_captures` takes."""
    for option in reversed(_FILTERS):
        command = option(command)
    return command


def find_captures(
    place: str, settings: Settings, id: str | None, **filters: Any
) -> tuple[list[search.FoundCapture], list[str]]:
    """Return the captures of a store that pass the filters, oldest first, and the remarks."""
    if os.path.isfile(place):
        raise ReplayError(f"{place} is a file. Give its folder, or read it with: replay show FILE")
    finder = search.Search(open_store(place), id, search.Query(**filters), settings)
    total = len(finder.paths)
    with output.progress(f"Reading {plural(total, 'capture')}", total) as advance:
        found = finder.run(lambda: advance(1))
    return found, list(finder.remarks(len(found)))


@click.command("import")
@click.argument(
    "paths",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=UserPath(exists=True, dir_okay=False),
)
@click.argument("place", metavar="STORE", type=LOCATION)
def import_command(paths: Sequence[str], place: str) -> None:
    """Turn the exports of a tracing tool into captures.

    A FILE is OTLP as JSON or JSON lines, or an export of Jaeger, Tempo, Langfuse or LangSmith.
    STORE is a folder or an fsspec URL. A trace that is there already is left as it is, and a
    record that cannot be read is reported and skipped.
    """
    from replay._imports.importer import Importer

    if os.path.isfile(place):
        raise ReplayError(
            f"{place} is a file. Name the store last, as in: replay import FILE captures"
        )
    store = open_store(place)
    settings = resolve_config().settings
    with closing(Importer(store, settings, output.print_note)) as importer:
        with output.progress("Reading", sum(map(os.path.getsize, paths))) as advance:
            traces = importer.read(paths, advance)
        with output.progress(f"Importing {plural(traces, 'trace')}", traces) as advance:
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


@click.command("find")
@click.argument("place", metavar="STORE", type=LOCATION)
@filter_options
@click.option("--paths", is_flag=True, help="Group them by their sequence of tool calls.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for a program.")
def find_command(place: str, paths: bool, as_json: bool, **filters: Any) -> None:
    """List the captures in a store, oldest first.

    STORE is a folder or an fsspec URL. A capture must pass every filter given.
    A damaged file is reported and skipped.
    """
    settings = resolve_config().settings
    found, remarks = find_captures(place, settings, **filters)
    redactor = redactor_for(settings)
    if as_json and paths:
        output.print_json(report.path_documents(found, redactor))
    elif as_json:
        output.print_json([report.capture_document(capture, redactor) for capture in found])
    elif paths:
        output.print_styled(report.path_lines(found, redactor))
    else:
        output.print_styled(report.capture_lines(found, redactor))
    for remark in remarks:
        output.print_note(remark)


@click.command("promote")
@click.argument("capture", type=LOCATION)
@click.option(
    "--name",
    metavar="NAME",
    required=True,
    type=_parse_test_name,
    help="Writes tests/test_NAME.py.",
)
@click.option("--id", metavar="ID", help="Join this conversation's captures, in order.")
@click.option("--bug", metavar="TICKET", help="The ticket that the test guards against.")
@click.option("--agent", metavar="MODULE:FUNCTION", help="What the test calls. Also a setting.")
@click.option(
    "--expect-call",
    "expected",
    metavar="TOOL",
    multiple=True,
    help="Assert that the agent calls it. Repeatable.",
)
@click.option(
    "--turn",
    metavar="N",
    type=click.IntRange(min=1),
    help="Assert on this turn, and re-record from it. The first is 1.",
)
@replace_option
def promote_command(
    capture: str,
    name: str,
    id: str | None,
    expected: Sequence[str],
    turn: int | None,
    replacements: Sequence[Replacement],
    **options: str | None,
) -> None:
    """Turn a capture into a test and its cassette.

    CAPTURE is a file or a URL, or with --id a store. Without --agent or --expect-call the test
    fails and says what to fill in. Nothing is overwritten.
    """
    from replay._promote.promote import promote

    flags = {flag: value for flag, value in options.items() if value is not None}
    flags = validate_settings(flags, "replay promote")
    lines = promote(
        capture,
        name=name,
        id=id,
        expected=expected,
        agent=flags.get("agent"),
        bug=flags.get("bug"),
        warn=output.print_note,
        replacements=replacements,
        turn=turn,
    )
    output.print_lines(*lines)
