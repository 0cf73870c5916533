"""What the commands write: text, colour, JSON and Markdown, progress, and the page of `--html`."""

import codecs
import io
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from replay._cli.values import UserPath
from replay._errors import ReplayError
from replay._redaction.secrets import Redactor, redactor_for
from replay._reports import page_file
from replay._reports.terminal import Line, Style, plain_lines
from replay._settings import resolve_config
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
    """Make the streams escape the characters that the locale cannot encode."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def print_lines(*lines: str) -> None:
    """Print plain lines, with control characters spelled out."""
    sys.stdout.writelines(f"{printable(line)}\n" for line in lines)


def print_error(message: str) -> None:
    """Print an error to stderr. The message may quote a file, so it is redacted."""
    try:
        redactor = redactor_for(resolve_config().settings)
    except (ReplayError, OSError):  # The settings are what is wrong.
        redactor = Redactor()
    print_note(redactor.text(message))


def print_styled(lines: Iterable[Line]) -> None:
    """Print lines, in colour if stdout is a terminal."""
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
    """Print JSON in ASCII, which every locale can carry and no terminal obeys."""
    # A number past a float's range is written as Infinity, which is not JSON unless it is quoted.
    finite = json.loads(json.dumps(value, default=str), parse_constant=str)
    sys.stdout.write(json.dumps(finite, indent=2) + "\n")


def print_markdown(text: str) -> None:
    """Print Markdown in UTF-8, or in ASCII if the locale has another encoding."""
    is_utf8 = codecs.lookup(sys.stdout.encoding or "ascii").name == "utf-8"
    sys.stdout.write(text if is_utf8 else text.encode("ascii", "backslashreplace").decode())


def print_note(message: str) -> None:
    """Print to stderr, apart from the output that a program may be reading."""
    sys.stdout.flush()
    sys.stderr.writelines(f"{printable(line)}\n" for line in message.split("\n"))


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a progress bar if stderr is a terminal, and yield the function that advances it."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda amount: bar.advance(task, amount)


def _check_page(context: click.Context, option: click.Parameter, out: Path | None) -> Path | None:
    if out:
        page_file.check_replaceable(out, "--html")
    return out


html_option = click.option(
    "--html",
    "page",
    metavar="OUT",
    type=UserPath(dir_okay=False, path_type=Path),
    callback=_check_page,
    help="Also write a self-contained page.",
)


def write_page(out: Path, page: str) -> None:
    """Write the page that `--html` asked for, and say where it is."""
    page_file.write_page(out, page, "--html")
    print_note(f"Wrote {out}")
