"""The option --html."""

from pathlib import Path

import click

from replay._cassette import files
from replay._cli import output


def _not_a_cassette(
    context: click.Context, option: click.Parameter, out: Path | None
) -> Path | None:
    # `replay diff --html old.json new.json` must not cost a cassette.
    if out and out.name.lower().endswith(files.SUFFIXES):
        raise click.BadParameter(f"{out} is a cassette's name. Name the page, as in report.html.")
    return out


option = click.option(
    "--html",
    "page",
    metavar="OUT",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_not_a_cassette,
    help="Also write a self-contained page.",
)


def write(out: Path, page: str) -> None:
    files.write_atomically(out, page.encode())
    output.aside(f"Wrote {out}")
