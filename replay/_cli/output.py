"""Writing to the terminal, or to whatever stands in its place."""

import codecs
import io
import json
import os
import sys
from collections.abc import Iterable
from typing import Any

from replay._errors import ReplayError
from replay._redaction import Redactor
from replay._reports.styled import Line, Style, plain
from replay._trace.phrases import printable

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


def say(*lines: str) -> None:
    """Plain lines, with control characters spelled out."""
    sys.stdout.writelines(f"{printable(line)}\n" for line in lines)


def error(message: str) -> None:
    """What is wrong with a file may be told in the file's own words, so it is redacted."""
    from replay._reports.account import redactor_for
    from replay._run import config

    try:
        redactor = redactor_for(config.resolve().settings)
    except (ReplayError, OSError):  # The settings are what is wrong.
        redactor = Redactor()
    aside(redactor.text(message))


def styled(lines: Iterable[Line]) -> None:
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        say(*plain(lines))
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True, highlight=False)
    texts = [Text.assemble(*((text, _COLOURS[style]) for text, style in line)) for line in lines]
    for text in texts:
        text.rstrip()
    console.print(Text().join(text + "\n" for text in texts), end="")


def as_json(value: Any) -> None:
    """In ASCII, which every locale can carry and no terminal obeys."""
    # A number past a float's range is written as Infinity, which is not JSON unless it is quoted.
    finite = json.loads(json.dumps(value, default=str), parse_constant=str)
    sys.stdout.write(json.dumps(finite, indent=2) + "\n")


def as_markdown(text: str) -> None:
    """In ASCII where the locale is not UTF-8, which is what a reader of Markdown expects."""
    is_utf8 = codecs.lookup(sys.stdout.encoding or "ascii").name == "utf-8"
    sys.stdout.write(text if is_utf8 else text.encode("ascii", "backslashreplace").decode())


def aside(message: str) -> None:
    """What is no error, but no part of the output that a program may be reading."""
    sys.stdout.flush()
    sys.stderr.writelines(f"{printable(line)}\n" for line in message.split("\n"))
