"""replay diff"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from replay._cassette import files
from replay._cassette.cassette import Cassette
from replay._cli import git, kept, output, pages, recognising
from replay._cli.renames import Versions, rejoined
from replay._errors import ReplayError
from replay._reports import changes, documents, markdown
from replay._run import config


@click.command("diff")
@click.argument("paths", metavar="[OLD NEW | PATH...]", nargs=-1, type=click.Path(path_type=Path))
@click.option("--base", metavar="REV", help="The git revision to compare with.  [default: HEAD]")
@click.option("--markdown", "as_markdown", is_flag=True, help="Print a pull request comment.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for a program.")
@pages.option
def command(
    paths: Sequence[Path], base: str | None, as_markdown: bool, as_json: bool, page: Path | None
) -> None:
    """Say how the agent's behaviour changed.

    Compares two files, kept takes with their cassettes, or else the working tree with git.
    Exits 0 if only wording changed, 1 if behaviour did, and 2 on an error.
    """
    if as_markdown and as_json:
        raise click.UsageError("Give --markdown or --json, not both.")
    settings = config.resolve().settings
    diffs = [changes.compare(*each, settings) for each in _versions(paths, base)]
    if page:
        from replay._reports.html import diff_page

        pages.write(page, diff_page(diffs))
    if as_json:
        output.as_json(documents.of_diffs(diffs))
    elif as_markdown:
        output.as_markdown(markdown.comment(diffs))
    else:
        output.styled(changes.styled_lines(diffs))
    click.get_current_context().exit(int(any(each.behaviour_changed for each in diffs)))


def _versions(paths: Sequence[Path], base: str | None) -> list[Versions]:
    if base is None and len(paths) == 2 and not any(map(os.path.isdir, paths)):
        return [(f"{paths[0]} -> {paths[1]}", files.load(paths[0]), files.load(paths[1]))]
    if base is None and paths and all(map(kept.is_among_takes, paths)):
        return list(map(_with_its_cassette, kept.takes(paths)))
    if base is None and len(paths) == 2:
        output.aside("Each path is compared with git's HEAD, and not with the other.")
    errors: list[ReplayError] = []
    versions = list(_against_git(base, paths, errors))
    if errors:
        raise ReplayError("\n".join(map(str, errors)))
    return rejoined(versions)


def _with_its_cassette(take: Path) -> Versions:
    cassette = kept.cassette_of(take)
    return str(cassette), files.load(cassette) if cassette.exists() else None, files.load(take)


def _against_git(
    base: str | None, paths: Sequence[Path], errors: list[ReplayError]
) -> Iterator[Versions]:
    for touched in git.touched(base, paths):
        name = os.path.relpath(touched.path)
        try:
            new = recognising.read(Path(name)) if touched.path.exists() else None
            if touched.is_named or _is_cassette(name, touched.path, touched.old, new):
                yield name, _old(touched.old, name, base), _load(new, name)
        except ReplayError as error:
            errors.append(error)


def _is_cassette(name: str, path: Path, *contents: bytes | None) -> bool:
    """One side is enough: a cassette that has become something else is damaged."""
    natures = {recognising.nature(data, name) for data in contents if data is not None}
    is_likely = "cassettes" in path.parts or name.lower().endswith((".msgpack", ".gz"))
    return "cassette" in natures or ("unclear" in natures and is_likely)


def _load(data: bytes | None, name: str) -> Cassette | None:
    return None if data is None else files.loads(data, name)


def _old(data: bytes | None, name: str, base: str | None) -> Cassette | None:
    return _load(data, f"{base or 'HEAD'}:{name}")
