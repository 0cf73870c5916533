"""Writing to the terminal, or to whatever stands in its place."""

import codecs
import io
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from replay._cassette import files
from replay._errors import ReplayError
from replay._redaction.secrets import Redactor
from replay._reports.terminal import Line, Style, plain_lines
from replay._text import printable

_COLOURS: dict[Style, str] = {
    "": "",
    "strong": "bold",
    "faint": "dim",
    "good": "green",
    "bad": "red",
    "notice": "yellow",
    "model": "magenta",
    "world": "cyan",
}


def prepare() -> None:
    """What the locale cannot spell is escaped."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def print_lines(*lines: str) -> None:
    """Plain lines, with control characters spelled out."""
    sys.stdout.writelines(f"{printable(line)}\n" for line in lines)


def print_error(message: str) -> None:
    """What is wrong with a file may be told in the file's own words, so it is redacted."""
    from replay._redaction.secrets import redactor_for
    from replay._settings import resolve_config

    try:
        redactor = redactor_for(resolve_config().settings)
    except (ReplayError, OSError):  # The settings are what is wrong.
        redactor = Redactor()
    print_note(redactor.text(message))


def print_styled(lines: Iterable[Line]) -> None:
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        print_lines(*plain_lines(lines))
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True, highlight=False)
    texts = [Text.assemble(*((text, _COLOURS[style]) for text, style in line)) for line in lines]
    for text in texts:
        text.rstrip()
    console.print(Text().join(text + "\n" for text in texts), end="")


def print_json(value: Any) -> None:
    """In ASCII, which every locale can carry and no terminal obeys."""
    # A number past a float's range is written as Infinity, which is not JSON unless it is quoted.
    finite = json.loads(json.dumps(value, default=str), parse_constant=str)
    sys.stdout.write(json.dumps(finite, indent=2) + "\n")


def print_markdown(text: str) -> None:
    """In ASCII where the locale is not UTF-8, which is what a reader of Markdown expects."""
    is_utf8 = codecs.lookup(sys.stdout.encoding or "ascii").name == "utf-8"
    sys.stdout.write(text if is_utf8 else text.encode("ascii", "backslashreplace").decode())


def print_note(message: str) -> None:
    """What is no error, but no part of the output that a program may be reading."""
    sys.stdout.flush()
    sys.stderr.writelines(f"{printable(line)}\n" for line in message.split("\n"))


# The option --html.


def _not_a_cassette(
    context: click.Context, option: click.Parameter, out: Path | None
) -> Path | None:
    # `replay diff --html old.json new.json` must not cost a cassette.
    if out and out.name.lower().endswith(files.SUFFIXES):
        raise click.BadParameter(f"{out} is a cassette's name. Name the page, as in report.html.")
    return out


html_option = click.option(
    "--html",
    "page",
    metavar="OUT",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_not_a_cassette,
    help="Also write a self-contained page.",
)


def write_page(out: Path, page: str) -> None:
    files.write_atomically(out, page.encode())
    print_note(f"Wrote {out}")
