"""replay show"""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from replay._cassette import files, lint
from replay._cassette.cassette import Cassette, account_of, in_lanes, redact_cassette
from replay._cli import git, output
from replay._diff import compare
from replay._diff.compare import Versions, pair_renamed
from replay._errors import ReplayError
from replay._interaction.messages import CALL
from replay._providers import registry
from replay._redaction.secrets import redactor_for
from replay._reports import diff, json
from replay._reports.terminal import styled_line, transcript
from replay._settings import Settings, resolve_config
from replay._text import plural

# replay accept


@dataclass(frozen=True, slots=True)
class _Plan:
    take: Path
    target: Path
    old: Cassette | None
    new: Cassette
    # The cassette has been written since the take was made from it.
    is_stale: bool


@click.command("accept")
@click.argument(
    "takes", metavar="TAKE...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
def accept_command(takes: Sequence[Path]) -> None:
    """Put kept takes in their cassettes' places.

    A folder stands for all the takes under it.
    """
    settings = resolve_config().settings
    # All are read before any is written, so that a bad one leaves everything as it was.
    plans = [_plan(take, settings) for take in files.find_failed_takes(takes)]
    diffs = [
        compare.compare_cassettes(str(plan.target), plan.old, plan.new, settings) for plan in plans
    ]
    output.print_styled(diff.styled_diff_lines(diffs))
    output.print_lines("")
    for plan in plans:
        output.print_lines(*_carry_out(plan))
    if len(plans) > 1:
        output.print_lines(f"{plural(len(plans), 'take')} accepted.")


def _plan(take: Path, settings: Settings) -> _Plan:
    target = files.accepted_path(take)
    new = redact_cassette(files.load(take), redactor_for(settings))
    old = files.load(target) if target.exists() else None
    revision = max(new.revision, old.revision + 1) if old else new.revision
    return _Plan(take, target, old, replace(new, revision=revision), revision > new.revision)


def _carry_out(plan: _Plan) -> Iterator[str]:
    files.write(plan.new, plan.target)
    try:
        plan.take.unlink()
    except OSError as error:
        raise ReplayError(
            f"{plan.target} was replaced, but {plan.take} cannot be removed: {error.strerror}."
        ) from None
    yield f"Accepted as {plan.target}, revision {plan.new.revision}."
    if plan.is_stale:
        yield "  The cassette had changed since this take was made. That change is now undone."
    if errors := ", ".join(lint.model_errors(plan.new.interactions)):
        yield f"  It holds an error from the model ({errors}), which will be replayed."


# replay check


_DAYS = {"": 1, "d": 1, "w": 7}
_BYTES = {"": 1, "b": 1, "k": 2**10, "kb": 2**10, "m": 2**20, "mb": 2**20}
_MOST_PLACES = 5


def _amount(text: str, units: Mapping[str, int]) -> float | None:
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([a-z]*)", text.strip().lower())
    return float(found[1]) * units[found[2]] if found and found[2] in units else None


def _age(text: str) -> timedelta:
    days = _amount(text, _DAYS)
    if days is None:
        raise click.BadParameter(f"{text!r} is not an age. Give days or weeks: 30, 30d, 4w.")
    if days < 1:
        raise click.BadParameter("the least is one day: re-recording renews no younger date.")
    return timedelta(days=min(days, timedelta.max.days))


def _size(text: str) -> int:
    size = _amount(str(text), _BYTES)
    if not size:
        raise click.BadParameter(f"{text!r} is not a size such as 500000, 500kB or 2MB.")
    return int(size)


@dataclass(frozen=True, slots=True)
class _Limits:
    age: timedelta | None
    size: int
    now: datetime


@click.command("check")
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--max-age", metavar="AGE", type=_age, help="Days or weeks: 30, 30d, 4w.")
@click.option("--max-size", metavar="SIZE", type=_size, help="Bytes, kB or MB.  [default: 1MB]")
def check_command(paths: Sequence[Path], max_age: timedelta | None, max_size: int | None) -> None:
    """Find cassettes that should not be committed.

    Exits 1 for a damaged file, a credential, a model error, or a file too large or too old.
    With no PATH it checks the project's folder cassettes.
    """
    project = resolve_config()
    default = Path(os.path.relpath(project.root / "cassettes"))
    limits = _Limits(max_age, max_size or files.LARGE_BYTES, datetime.now(UTC))
    checked = faulty = undated = 0
    for path in files.find_cassettes(paths or [default]):
        cassette, faults = _examine(path, path in paths, project.settings, limits)
        checked += bool(cassette or faults)
        faulty += bool(faults)
        undated += bool(cassette and max_age and not cassette.origin.date)
        output.print_styled(styled_line((f"{path}: ", "strong"), fault) for fault in faults)
    if undated:
        output.print_lines(
            f"The age of {plural(undated, 'cassette')} is unknown: there is no date in it."
        )
    summary = (
        f"{plural(checked, 'cassette')} checked, {f'{faulty:,}' if faulty else 'none'} at fault."
    )
    output.print_styled([styled_line((summary, "bad" if faulty else "good"))])
    click.get_current_context().exit(1 if faulty else 0)


def _examine(
    path: Path, named: bool, settings: Settings, limits: _Limits
) -> tuple[Cassette | None, list[str]]:
    redactor = redactor_for(settings)
    data, cassette, faults = b"", None, []
    try:
        data = files.read_file(path)
        if (cassette := files.load_if_cassette(data, str(path), named=named)) is None:
            return None, []
    except ReplayError as error:
        faults.append(" ".join(str(error).removeprefix(f"{path} ").split("\n")))
    if places := lint.find_leaks(data, str(path), cassette, redactor):
        more = f"; and {len(places) - _MOST_PLACES:,} more" if places[_MOST_PLACES:] else ""
        name = shlex.quote(str(path))
        # Rewriting a file of vcrpy's would change its dialect, which its own tests may need.
        is_ours = cassette and not files.is_vcr_file(data, str(path))
        remedy = f"Remove it with `replay convert {name} {name}`" if is_ours else "Remove it"
        faults.append(
            f"holds a credential ({'; '.join(places[:_MOST_PLACES])}{more}). "
            f"{remedy}, and revoke it if the file was shared."
        )
    if len(data) > limits.size:
        advice = "Stub" if path.suffix == ".msgpack" else "Convert it to .msgpack, or stub"
        faults.append(
            f"is too large ({len(data):,} bytes; the limit is {limits.size:,}). "
            f"{advice} its largest responses."
        )
    if cassette:
        faults += _in_content(cassette, settings, limits)
    return cassette, [redactor.text(fault) for fault in faults]


def _in_content(cassette: Cassette, settings: Settings, limits: _Limits) -> Iterator[str]:
    asked = [i for i in in_lanes(cassette.interactions, settings) if i.lane == "model"]
    # Under `model` an equal embedding is replayed, which would renew nothing.
    mode = "model" if any(not registry.is_pure(i.request) for i in asked) else "all"
    advice = f"Re-record it with --replay-record={mode}."
    if errors := ", ".join(lint.model_errors(asked)):
        yield f"holds an error from the model ({errors}). {advice}"
    if limits.age and (date := cassette.origin.date) and limits.now - date > limits.age:
        limit = plural(limits.age.days, "day")
        yield f"is too old (from {date:%Y-%m-%d}, more than {limit} ago). {advice}"


# replay convert


_ENCODINGS = {suffix: suffix[1:] if suffix[1] != "y" else "yaml" for suffix in files.SUFFIXES}


@click.command("convert")
@click.argument("source", metavar="SRC", type=click.Path(path_type=Path))
@click.argument("destination", metavar="DST", type=click.Path())
@click.option(
    "--to",
    type=click.Choice(["json", "msgpack", "yaml"]),
    help="The encoding, when DST is a folder.  [default: json]",
)
def convert_command(source: Path, destination: str, to: str | None) -> None:
    """Convert a cassette, or a folder of them.

    The suffix chooses .json, .msgpack or vcrpy's .yaml. Credentials are removed on the way.
    """
    target = Path(destination)
    converter = _Converter(resolve_config().settings, target)
    if not source.exists():
        raise ReplayError(f"{source} does not exist. Give a cassette or a folder of them.")
    if not source.is_dir():
        converter.convert(source, _file_target(source, destination, to), named=True)
        return
    if target.is_file() or (target.name.lower().endswith(files.SUFFIXES) and not target.is_dir()):
        raise ReplayError(f"{source} is a folder, so {target} must be one too. Use --to FORMAT.")
    counts: Counter[str] = Counter()
    for file in _sources(source, target):
        renamed = _renamed(target / file.relative_to(source), to)
        try:
            counts["converted" if converter.convert(file, renamed) else "passed over"] += 1
        except ReplayError as error:
            output.print_error(str(error))
            counts["failed"] += 1
    if not counts["converted"] and not counts["failed"]:
        raise ReplayError(f"{source} holds no cassette.")
    rest = (f", {counts[what]:,} {what}" for what in ("failed", "passed over") if counts[what])
    output.print_lines(f"{plural(counts['converted'], 'cassette')} converted{''.join(rest)}.")
    click.get_current_context().exit(2 if counts["failed"] else 0)


def _file_target(source: Path, destination: str, to: str | None) -> Path:
    target = Path(destination)
    is_folder = target.is_dir() or destination.endswith(("/", os.sep))
    if is_folder or (to and not target.name.lower().endswith(files.SUFFIXES)):
        return _renamed(target / source.name, to)
    encoding = _ENCODINGS[files.check_suffix(target)]
    if to not in (None, encoding):
        raise ReplayError(f"{target} is a name for {encoding}, but --to says {to}. Leave --to out.")
    return target


def _renamed(path: Path, to: str | None) -> Path:
    return path.with_name(f"{path.name[: -len(files.check_suffix(path))]}.{to or 'json'}")


def _sources(source: Path, target: Path) -> list[Path]:
    """Without what an earlier conversion put into a folder inside the source."""
    found, inner = files.find_cassettes([source]), target.resolve()
    if source.resolve().is_relative_to(inner):
        return found
    return [file for file in found if not file.resolve().is_relative_to(inner)]


class _Converter:
    def __init__(self, settings: Settings, destination: Path) -> None:
        self._settings, self._destination = settings, destination
        self._source_of: dict[Path, Path] = {}

    def convert(self, source: Path, target: Path, *, named: bool = False) -> bool:
        """False for a file that is no cassette."""
        cassette = files.load_if_cassette(files.read_file(source), str(source), named=named)
        if cassette is None:
            output.print_lines(f"{source} is no cassette, and was passed over")
            return False
        clean = redact_cassette(cassette, redactor_for(self._settings))
        had_credentials = clean != cassette
        clean = replace(clean, interactions=in_lanes(clean.interactions, self._settings))
        remark = self._write(files.dumps(clean, target), source, target)
        self._source_of[target] = source
        output.print_lines(f"{source} -> {target}{remark}")
        if had_credentials and not os.path.samefile(source, target):
            output.print_lines("  credentials were left out, but the source still holds them")
        if _ENCODINGS[files.check_suffix(target)] == "yaml" and (lost := list(_not_in_vcr(clean))):
            output.print_lines(f"  vcrpy's format cannot hold, and so lacks: {', '.join(lost)}")
        return True

    def _write(self, data: bytes, source: Path, target: Path) -> str:
        exists = target.exists()
        if exists and files.read_file(target) == data:
            return " (already there)"
        if other := self._source_of.get(target):
            raise ReplayError(f"{source} and {other} would both become {target}. Rename one.")
        if exists and not os.path.samefile(source, target):
            raise ReplayError(
                f"{source} was not converted: {target} exists and differs. Delete it to replace it."
            )
        is_named = target == self._destination
        if exists and not is_named and files.is_vcr_file(files.read_file(source), str(source)):
            raise ReplayError(
                f"{source} was not converted: that would replace vcrpy's own file. "
                "Give another folder, or name the file as both SRC and DST."
            )
        # A capture is readable by its owner alone, and so is its copy.
        private = os.name == "posix" and not source.stat().st_mode & 0o077
        files.write_atomically(target, data, private=private, overwrite=exists)
        return " (rewritten in place)" if exists else ""


def _not_in_vcr(cassette: Cassette) -> Iterator[str]:
    used = [interaction for interaction in cassette.interactions if not interaction.spare]
    sent = [interaction for interaction in used if interaction.request.method != CALL]
    counts = {
        "spare": len(cassette.interactions) - len(used),
        "frozen function call": len(used) - len(sent),
        "transport error": sum(interaction.error is not None for interaction in sent),
    }
    yield from (plural(count, noun) for noun, count in counts.items() if count)
    origin = cassette.origin
    held = {
        "the revision and the time of recording": origin.recorded_at or cassette.revision > 1,
        "the bug": origin.bug,
        "the capture's id, input and tags": origin.source == "production",
        "the stand-ins' kinds": origin.stand_ins,
        "output_tools": cassette.output_tools,
    }
    yield from (what for what, value in held.items() if value)


# replay diff


@click.command("diff")
@click.argument("paths", metavar="[OLD NEW | PATH...]", nargs=-1, type=click.Path(path_type=Path))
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
    if as_markdown and as_json:
        raise click.UsageError("Give --markdown or --json, not both.")
    settings = resolve_config().settings
    diffs = [compare.compare_cassettes(*each, settings) for each in _versions(paths, base)]
    if page:
        from replay._reports.html import diff_page

        output.write_page(page, diff_page(diffs))
    if as_json:
        output.print_json(json.diffs_document(diffs))
    elif as_markdown:
        output.print_markdown(diff.markdown_comment(diffs))
    else:
        output.print_styled(diff.styled_diff_lines(diffs))
    click.get_current_context().exit(int(any(each.behaviour_changed for each in diffs)))


def _versions(paths: Sequence[Path], base: str | None) -> list[Versions]:
    if base is None and len(paths) == 2 and not any(map(os.path.isdir, paths)):
        return [(f"{paths[0]} -> {paths[1]}", files.load(paths[0]), files.load(paths[1]))]
    if base is None and paths and all(map(files.is_among_takes, paths)):
        return list(map(_with_its_cassette, files.find_failed_takes(paths)))
    if base is None and len(paths) == 2:
        output.print_note("Each path is compared with git's HEAD, and not with the other.")
    errors: list[ReplayError] = []
    versions = list(_against_git(base, paths, errors))
    if errors:
        raise ReplayError("\n".join(map(str, errors)))
    return pair_renamed(versions)


def _with_its_cassette(take: Path) -> Versions:
    cassette = files.accepted_path(take)
    return str(cassette), files.load(cassette) if cassette.exists() else None, files.load(take)


def _against_git(
    base: str | None, paths: Sequence[Path], errors: list[ReplayError]
) -> Iterator[Versions]:
    for touched in git.touched(base, paths):
        name = os.path.relpath(touched.path)
        try:
            new = files.read_file(Path(name)) if touched.path.exists() else None
            if touched.is_named or _is_cassette(name, touched.path, touched.old, new):
                yield name, _old(touched.old, name, base), _load(new, name)
        except ReplayError as error:
            errors.append(error)


def _is_cassette(name: str, path: Path, *contents: bytes | None) -> bool:
    """One side is enough: a cassette that has become something else is damaged."""
    natures = {files.detect_file_type(data, name) for data in contents if data is not None}
    is_likely = "cassettes" in path.parts or name.lower().endswith((".msgpack", ".gz"))
    return "cassette" in natures or ("unclear" in natures and is_likely)


def _load(data: bytes | None, name: str) -> Cassette | None:
    return None if data is None else files.loads(data, name)


def _old(data: bytes | None, name: str, base: str | None) -> Cassette | None:
    return _load(data, f"{base or 'HEAD'}:{name}")


@click.command("show")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for a program.")
@output.html_option
def show_command(file: Path, as_json: bool, page: Path | None) -> None:
    """Print a cassette as a timeline."""
    account = account_of(files.load(file), resolve_config().settings)
    if page:
        from replay._reports.html import cassette_page

        output.write_page(page, cassette_page(str(file), account))
    if as_json:
        output.print_json(json.cassette_document(str(file), account))
    else:
        output.print_styled(transcript(str(file), account))
