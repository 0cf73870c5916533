"""The commands that work on cassettes: show, diff, accept, scrub, convert and check.

`replay --help` imports this module, so each command imports for itself what only it needs.
"""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from replay._cassette import convert, files
from replay._cassette.paths import CASSETTES_FOLDER, absolute
from replay._cassette.view import view_of
from replay._cli import output
from replay._cli.values import Encoding, UserPath, parse_age, parse_size, replace_option
from replay._errors import ReplayError
from replay._redaction.secrets import redactor_for
from replay._reports.terminal import styled_line, transcript
from replay._settings import resolve_config
from replay._text import plural

if TYPE_CHECKING:
    from replay._cassette.failed_takes import Replacement as Plan
    from replay._diff.compare import Versions
    from replay._redaction.replacements import Replacement


@click.command("show")
@click.argument("file", type=UserPath(path_type=Path, readable=False))
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for a program.")
@click.option("--textconv", is_flag=True, help="Print the whole trace, for git diff to compare.")
@output.html_option
def show_command(file: Path, as_json: bool, textconv: bool, page: Path | None) -> None:
    """Print a cassette as a timeline."""
    if textconv:
        if as_json or page:
            raise click.UsageError("--textconv goes with no other option.")
        _print_for_git(file)
        return
    view = view_of(files.load(file), resolve_config().settings)
    if page:
        from replay._reports.html import cassette_page

        output.write_page(page, cassette_page(str(file), view))
    if as_json:
        from replay._reports import json

        output.print_json(json.cassette_document(str(file), view))
    else:
        output.print_styled(transcript(str(file), view))


def _print_for_git(file: Path) -> None:
    """Print the trace, or the text of a file that has none, since an error would stop git."""
    from replay._reports.textconv import trace_lines

    settings = resolve_config().settings
    data = files.read_file(file)
    try:
        cassette = files.loads(data, file)
    except ReplayError:
        text = redactor_for(settings).text(data.decode(errors="replace"))
        output.print_lines(*text.splitlines())
    else:
        output.print_lines(*trace_lines(view_of(cassette, settings)))


@click.command("diff")
@click.argument("paths", metavar="[OLD NEW | PATH...]", nargs=-1, type=UserPath(path_type=Path))
@click.option("--base", metavar="REV", help="The git revision to compare with.  [default: HEAD]")
@click.option("--markdown", "as_markdown", is_flag=True, help="Print a pull request comment.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for a program.")
@output.html_option
def diff_command(
    paths: Sequence[Path], base: str | None, as_markdown: bool, as_json: bool, page: Path | None
) -> None:
    """Say how the agent's behaviour changed.

    Compares two files, kept takes with their cassettes, or else the working tree with git.
    Exits 0 if only wording changed, 1 if behaviour did, and 2 on an error.
    """
    from replay._cassette import git, last_run
    from replay._diff.compare import compare_cassettes, pair_renamed
    from replay._reports import diff, json, markdown

    if as_markdown and as_json:
        raise click.UsageError("Give --markdown or --json, not both.")
    settings = resolve_config().settings
    status = None
    versions = None
    if base is None:
        versions = _versions_without_git(paths)
    if versions is None:
        versions = pair_renamed(git.changed_cassettes(base, paths))
        changed = [Path(name) for name, _, _ in versions[:1]]
        status = last_run.suite_status([*paths, *changed, Path.cwd()])
    diffs = [compare_cassettes(*each, settings) for each in versions]
    if page:
        from replay._reports.html import diff_page

        output.write_page(page, diff_page(diffs))
    if as_json:
        output.print_json(json.diffs_document(diffs, status))
    elif as_markdown:
        output.print_markdown(markdown.markdown_comment(diffs, status))
    else:
        output.print_styled(diff.styled_diff_lines(diffs, status))
    if any(change.behaviour_changed for change in diffs):
        click.get_current_context().exit(1)


def _versions_without_git(paths: Sequence[Path]) -> list["Versions"] | None:
    """Load the two files or the takes that the arguments of `diff` stand for, if they do."""
    from replay._cassette import failed_takes, git

    if paths and not paths[0].exists() and (hint := git.base_hint(paths[0])):
        raise ReplayError(f"{paths[0]} is a git revision, and not a path.{hint}")
    if len(paths) == 2 and not any(map(os.path.isdir, paths)):
        return [(f"{paths[0]} -> {paths[1]}", files.load(paths[0]), files.load(paths[1]))]
    if paths and all(map(failed_takes.is_among_takes, paths)):
        versions: list[Versions] = []
        for take in _find_takes(paths):
            target, old = failed_takes.load_target(take)
            versions.append((str(target), old, files.load(take)))
        return versions
    if len(paths) == 2:
        output.print_note("Each path is compared with git's HEAD, and not with the other.")
    return None


@click.command("accept")
@click.argument("takes", metavar="TAKE...", nargs=-1, required=True, type=UserPath(path_type=Path))
def accept_command(takes: Sequence[Path]) -> None:
    """Put kept takes in their cassettes' places.

    A folder stands for all the takes under it, but for those that a miss cut short.
    """
    from replay._cassette import failed_takes, lint
    from replay._diff.compare import compare_cassettes
    from replay._reports import diff

    settings = resolve_config().settings
    # All are read before any is written, so that a bad one leaves everything as it was.
    plans = [failed_takes.plan_replacement(take, settings) for take in _find_takes(takes)]
    plans = _without_unnamed_gaps(plans, takes)
    diffs = [compare_cassettes(str(plan.target), plan.old, plan.new, settings) for plan in plans]
    output.print_styled(diff.styled_diff_lines(diffs))
    output.print_lines("")
    for plan in plans:
        failed_takes.accept(_unmarked(plan))
        output.print_lines(f"Accepted as {plan.target}, revision {plan.new.revision}.")
        if gap := _new_gap(plan):
            output.print_lines(f"  It was cut short ({gap}), so its replay will miss there too.")
        if plan.is_stale:
            output.print_lines(
                "  The cassette had changed since this take was made. That change is now undone."
            )
        if errors := ", ".join(lint.model_errors(plan.new.interactions)):
            output.print_lines(
                f"  It holds an error from the model ({errors}), which will be replayed."
            )
    if len(plans) > 1:
        output.print_lines(f"{plural(len(plans), 'take')} accepted.")


def _find_takes(places: Sequence[Path]) -> list[Path]:
    """List the takes. `.replay` is at the project's root, which may not be the working folder."""
    from replay._cassette import failed_takes

    for place in places:
        at_root = resolve_config().root / place
        if not place.exists() and at_root.exists():
            raise ReplayError(f"{place} does not exist. Did you mean {os.path.relpath(at_root)}?")
    return failed_takes.find(places)


def _without_unnamed_gaps(plans: Sequence["Plan"], named: Sequence[Path]) -> list["Plan"]:
    """Leave out, with a note, each take that was cut short and that only a folder stands for."""
    kept = []
    for plan in plans:
        gap = _new_gap(plan)
        if gap and absolute(plan.take) not in map(absolute, named):
            output.print_note(f"Skipped {plan.take}: it was cut short ({gap}).")
        else:
            kept.append(plan)
    if not kept:
        raise ReplayError(
            "Nothing was accepted. Answer the miss and record again, or name the take's own file."
        )
    return kept


def _new_gap(plan: "Plan") -> str | None:
    """Return why a take was cut short, unless it only inherits that from its cassette."""
    gap = plan.new.origin.cut_short
    if plan.old and plan.old.origin.cut_short == gap:
        return None
    return gap


def _unmarked(plan: "Plan") -> "Plan":
    """Drop a take's own gap from its origin, which later takes would inherit."""
    if not _new_gap(plan):
        return plan
    origin = replace(plan.new.origin, cut_short=None)
    return replace(plan, new=replace(plan.new, origin=origin))


@click.command("scrub")
@click.argument(
    "paths",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=UserPath(path_type=Path, readable=False),
)
@replace_option
def scrub_command(paths: Sequence[Path], replacements: Sequence["Replacement"]) -> None:
    """Replace names and other values in cassettes and captures.

    Each FILE, or each cassette under a folder, is rewritten in place, streams and summary
    included. If one of them cannot be read, none is changed.
    """
    from replay._cassette.scrub import scrub_files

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


@click.command("convert")
@click.argument("source", metavar="SRC", type=UserPath(path_type=Path))
@click.argument("destination", metavar="DST", type=UserPath())
@click.option(
    "--to",
    type=Encoding(),
    help="The encoding, when DST is a folder.  [default: json]",
)
def convert_command(source: Path, destination: str, to: str | None) -> None:
    """Convert a cassette, or a folder of them.

    The suffix chooses .json, .msgpack, vcrpy's .yaml, cassetter's .toml or .har. Credentials are
    removed on the way.
    """
    converter = convert.Converter(resolve_config().settings, Path(destination))
    if not source.exists():
        raise ReplayError(f"{source} does not exist. Give a cassette or a folder of them.")
    if not source.is_dir():
        target = convert.file_target(source, destination, to)
        _print_conversion(source, target, converter.convert(source, target, named=True))
        return
    counts: Counter[str] = Counter()
    for file, target in convert.folder_targets(source, Path(destination), to).items():
        try:
            conversion = converter.convert(file, target)
        except ReplayError as error:
            output.print_error(str(error))
            counts["failed"] += 1
        else:
            _print_conversion(file, target, conversion)
            counts["converted" if conversion else "passed over"] += 1
    if not counts["converted"] and not counts["failed"]:
        raise ReplayError(f"{source} holds no cassette.")
    rest = (f", {counts[what]:,} {what}" for what in ("failed", "passed over") if counts[what])
    output.print_lines(f"{plural(counts['converted'], 'cassette')} converted{''.join(rest)}.")
    if counts["failed"]:
        click.get_current_context().exit(2)


def _print_conversion(source: Path, target: Path, conversion: convert.Conversion | None) -> None:
    if conversion is None:
        output.print_lines(f"{source} is no cassette, and was passed over")
        return
    line = f"{source} -> {target}"
    if conversion.outcome != "written":
        line += f" ({conversion.outcome})"
    output.print_lines(line)
    if conversion.source_leaks:
        output.print_lines("  credentials were left out, but the source still holds them")
    if conversion.lost:
        lost = ", ".join(conversion.lost)
        output.print_lines(f"  vcrpy's format cannot hold, and so lacks: {lost}")


@click.command("check")
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=UserPath(path_type=Path))
@click.option("--max-age", metavar="AGE", type=parse_age, help="Such as 30 (days), 4w or 6 months.")
@click.option(
    "--max-size", metavar="SIZE", type=parse_size, help="Such as 500kB or 2MiB.  [default: 1MB]"
)
def check_command(paths: Sequence[Path], max_age: timedelta | None, max_size: int | None) -> None:
    """Find cassettes that should not be committed.

    Exits 1 for a damaged file, a credential, a model error, or a file too large or too old.
    With no PATH it checks the project's folder cassettes.
    """
    from replay._cassette import lint

    project = resolve_config()
    default = Path(os.path.relpath(project.root / CASSETTES_FOLDER))
    checked = faulty = undated = 0
    for path in files.find_cassettes(paths or [default]):
        report = lint.check_file(
            path, project.settings, named=path in paths, max_size=max_size, max_age=max_age
        )
        if report.cassette or report.findings:
            checked += 1
        if report.findings:
            faulty += 1
        if max_age and report.cassette and not report.cassette.origin.date:
            undated += 1
        output.print_styled(
            styled_line((f"{path}: ", "strong"), finding.message) for finding in report.findings
        )
    if undated:
        output.print_lines(
            f"The age of {plural(undated, 'cassette')} is unknown: there is no date in it."
        )
    total = f"{plural(checked, 'cassette')} checked"
    if faulty:
        output.print_styled([styled_line((f"{total}, {faulty:,} at fault.", "bad"))])
        click.get_current_context().exit(1)
    output.print_styled([styled_line((f"{total}, none at fault.", "good"))])
