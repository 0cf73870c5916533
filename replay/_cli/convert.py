"""replay convert"""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click

from replay._cassette import files
from replay._cassette.cassette import Cassette, redacted
from replay._cli import output, recognising
from replay._errors import ReplayError
from replay._playback.reads import CALL
from replay._playback.settings import Settings
from replay._reports.account import in_lanes, redactor_for
from replay._run import config
from replay._trace.phrases import plural

_ENCODINGS = {suffix: suffix[1:] if suffix[1] != "y" else "yaml" for suffix in files.SUFFIXES}


@click.command("convert")
@click.argument("source", metavar="SRC", type=click.Path(path_type=Path))
@click.argument("destination", metavar="DST", type=click.Path())
@click.option(
    "--to",
    type=click.Choice(["json", "msgpack", "yaml"]),
    help="The encoding, when DST is a folder.  [default: json]",
)
def command(source: Path, destination: str, to: str | None) -> None:
    """Convert a cassette, or a folder of them.

    The suffix chooses .json, .msgpack or vcrpy's .yaml. Credentials are removed on the way.
    """
    target = Path(destination)
    converter = _Converter(config.resolve().settings, target)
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
            output.error(str(error))
            counts["failed"] += 1
    if not counts["converted"] and not counts["failed"]:
        raise ReplayError(f"{source} holds no cassette.")
    rest = (f", {counts[what]:,} {what}" for what in ("failed", "passed over") if counts[what])
    output.say(f"{plural(counts['converted'], 'cassette')} converted{''.join(rest)}.")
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
        cassette = recognising.if_cassette(recognising.read(source), str(source), named=named)
        if cassette is None:
            output.say(f"{source} is no cassette, and was passed over")
            return False
        clean = redacted(cassette, redactor_for(self._settings))
        had_credentials = clean != cassette
        clean = replace(clean, interactions=in_lanes(clean.interactions, self._settings))
        remark = self._write(files.dumps(clean, target), source, target)
        self._source_of[target] = source
        output.say(f"{source} -> {target}{remark}")
        if had_credentials and not os.path.samefile(source, target):
            output.say("  credentials were left out, but the source still holds them")
        if _ENCODINGS[files.check_suffix(target)] == "yaml" and (lost := list(_not_in_vcr(clean))):
            output.say(f"  vcrpy's format cannot hold, and so lacks: {', '.join(lost)}")
        return True

    def _write(self, data: bytes, source: Path, target: Path) -> str:
        exists = target.exists()
        if exists and recognising.read(target) == data:
            return " (already there)"
        if other := self._source_of.get(target):
            raise ReplayError(f"{source} and {other} would both become {target}. Rename one.")
        if exists and not os.path.samefile(source, target):
            raise ReplayError(
                f"{source} was not converted: {target} exists and differs. Delete it to replace it."
            )
        is_named = target == self._destination
        if exists and not is_named and recognising.is_vcrpys(recognising.read(source), str(source)):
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
