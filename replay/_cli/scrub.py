"""`replay scrub`, and the `--replace` option that it shares with `replay promote`."""

from collections.abc import Sequence
from pathlib import Path

import click

from replay._cassette import files
from replay._cassette.scrub import scrub_files
from replay._cli import output
from replay._errors import ReplayError
from replay._redaction.replacements import Replacement, parse_replacements
from replay._text import plural

replace_option = click.option(
    "--replace",
    "replacements",
    metavar="REAL=STAND-IN",
    multiple=True,
    callback=lambda context, option, texts: parse_replacements(texts),
    help='Replace a value, and a name\'s parts, as in "Real Name=Test User". Repeatable.',
)


@click.command("scrub")
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=Path)
@replace_option
def scrub_command(paths: Sequence[Path], replacements: Sequence[Replacement]) -> None:
    """Replace names and other values in cassettes and captures.

    Each FILE, or each cassette under a folder, is rewritten in place, streams and summary
    included. If one of them cannot be read, none is changed.
    """
    if not replacements:
        raise ReplayError('Say what to replace, as in --replace "Real Name=Test User".')
    results = scrub_files(paths, replacements)
    changed = [(result.path, result.data) for result in results if result.data is not None]
    for path, data in changed:
        files.write_atomically(path, data)
    output.print_lines(*(f"Rewrote {path}" for path, _ in changed))
    output.print_lines(f"{len(changed)} of {plural(len(results), 'file')} changed.")
    for replacement in replacements:
        if not any(replacement in result.found for result in results):
            output.print_note(f"{replacement.real!r} was not found in any text.")
    for result in results:
        for real in result.left:
            output.print_note(f"{result.path} still holds {real!r}, in a binary body.")
