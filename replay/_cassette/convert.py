"""Converting cassettes between file formats, with credentials removed on the way."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from replay._cassette import files, formats
from replay._cassette.cassette import Cassette, in_lanes, redact_cassette
from replay._errors import ReplayError
from replay._redaction.secrets import redactor_for
from replay._settings import Settings
from replay._text import plural

Outcome = Literal["written", "rewritten in place", "already there"]


@dataclass(frozen=True, slots=True)
class Conversion:
    """What converting one cassette did."""

    outcome: Outcome
    # The source still holds credentials that the copy lacks.
    source_leaks: bool
    # What the target's format could not hold.
    lost: tuple[str, ...]


class Converter:
    """The conversions of one command. No two may write one file, and none overwrites another's."""

    def __init__(self, settings: Settings, destination: Path) -> None:
        self._settings = settings
        self._destination = destination
        self._source_of: dict[Path, Path] = {}

    def convert(self, source: Path, target: Path, *, named: bool = False) -> Conversion | None:
        """Convert one file. Return `None` for a file that is no cassette and was not `named`."""
        cassette = files.load_if_cassette(files.read_file(source), str(source), named=named)
        if cassette is None:
            return None
        clean = redact_cassette(cassette, redactor_for(self._settings))
        had_credentials = clean != cassette
        clean = replace(clean, interactions=in_lanes(clean.interactions, self._settings))
        outcome = self._write(files.dumps(clean, target), source, target)
        self._source_of[target] = source
        lost: tuple[str, ...] = ()
        if formats.format_of(target).encoding not in ("json", "msgpack"):
            lost = tuple(_not_in_vcr(clean))
        source_leaks = had_credentials and not os.path.samefile(source, target)
        return Conversion(outcome, source_leaks, lost)

    def _write(self, data: bytes, source: Path, target: Path) -> Outcome:
        exists = target.exists()
        if exists and files.read_file(target) == data:
            return "already there"
        if other := self._source_of.get(target):
            raise ReplayError(f"{source} and {other} would both become {target}. Rename one.")
        if exists and not os.path.samefile(source, target):
            raise ReplayError(
                f"{source} was not converted: {target} exists and differs. Delete it to replace it."
            )
        is_named = target == self._destination
        if exists and not is_named and formats.is_vcr_file(files.read_file(source), str(source)):
            raise ReplayError(
                f"{source} was not converted: that would replace vcrpy's own file. "
                "Give another folder, or name the file as both SRC and DST."
            )
        # A capture is readable by its owner alone, and so is its copy.
        private = os.name == "posix" and not source.stat().st_mode & 0o077
        files.write_atomically(target, data, private=private, overwrite=exists)
        return "rewritten in place" if exists else "written"


def file_target(source: Path, destination: str, to: str | None) -> Path:
    """Return where one file goes. `destination` is text, since a final slash marks a folder."""
    target = Path(destination)
    is_folder = target.is_dir() or destination.endswith(("/", os.sep))
    if is_folder or (to and not formats.find_format(target)):
        return _renamed(target / source.name, to)
    encoding = formats.format_of(target).encoding
    if to and formats.format_of(f".{to}").encoding != encoding:
        raise ReplayError(f"{target} is a name for {encoding}, but --to says {to}. Leave --to out.")
    return target


def folder_targets(source: Path, target: Path, to: str | None) -> dict[Path, Path]:
    """Map each cassette under a folder to its place under the target folder."""
    if target.is_file() or (formats.find_format(target) and not target.is_dir()):
        raise ReplayError(f"{source} is a folder, so {target} must be one too. Use --to FORMAT.")
    sources = _sources(source, target)
    return {file: _renamed(target / file.relative_to(source), to) for file in sources}


def _renamed(path: Path, to: str | None) -> Path:
    return path.with_name(f"{path.name[: -len(files.check_suffix(path))]}.{to or 'json'}")


def _sources(source: Path, target: Path) -> list[Path]:
    """List a folder's cassettes, without those that an earlier conversion put inside it."""
    found = files.find_cassettes([source])
    inner = target.resolve()
    if source.resolve().is_relative_to(inner):
        return found
    return [file for file in found if not file.resolve().is_relative_to(inner)]


def _not_in_vcr(cassette: Cassette) -> Iterator[str]:
    """Name what the cassette holds and vcrpy's format cannot."""
    used = [interaction for interaction in cassette.interactions if not interaction.spare]
    sent = [interaction for interaction in used if not interaction.request.is_function_call]
    cancelled = sum(interaction.cancellation is not None for interaction in sent)
    counts = {
        "spare": len(cassette.interactions) - len(used),
        "frozen function call": len(used) - len(sent),
        "transport error": sum(interaction.error is not None for interaction in sent) - cancelled,
        "cancelled request": cancelled,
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
