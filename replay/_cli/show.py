"""replay show"""

from pathlib import Path

import click

from replay._cassette import files
from replay._cli import output, pages
from replay._reports import documents
from replay._reports.account import account_of
from replay._reports.transcript import transcript
from replay._run import config


@click.command("show")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for a program.")
@pages.option
def command(file: Path, as_json: bool, page: Path | None) -> None:
    """Print a cassette as a timeline."""
    account = account_of(files.load(file), config.resolve().settings)
    if page:
        from replay._reports.html import cassette_page

        pages.write(page, cassette_page(str(file), account))
    if as_json:
        output.as_json(documents.of_cassette(str(file), account))
    else:
        output.styled(transcript(str(file), account))
