"""replay check"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from replay._cassette import files
from replay._cassette.cassette import Cassette
from replay._cli import leaks, mishaps, output, recognising
from replay._errors import ReplayError
from replay._playback.settings import Settings
from replay._reports.account import in_lanes, redactor_for
from replay._reports.styled import line
from replay._run import config
from replay._trace import wires
from replay._trace.phrases import plural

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
def command(paths: Sequence[Path], max_age: timedelta | None, max_size: int | None) -> None:
    """Find cassettes that should not be committed.

    Exits 1 for a damaged file, a credential, a model error, or a file too large or too old.
    With no PATH it checks the project's folder cassettes.
    """
    project = config.resolve()
    default = Path(os.path.relpath(project.root / "cassettes"))
    limits = _Limits(max_age, max_size or files.LARGE_BYTES, datetime.now(UTC))
    checked = faulty = undated = 0
    for path in files.find_cassettes(paths or [default]):
        cassette, faults = _examine(path, path in paths, project.settings, limits)
        checked += bool(cassette or faults)
        faulty += bool(faults)
        undated += bool(cassette and max_age and not cassette.origin.date)
        output.styled(line((f"{path}: ", "strong"), fault) for fault in faults)
    if undated:
        output.say(f"The age of {plural(undated, 'cassette')} is unknown: there is no date in it.")
    summary = (
        f"{plural(checked, 'cassette')} checked, {f'{faulty:,}' if faulty else 'none'} at fault."
    )
    output.styled([line((summary, "bad" if faulty else "good"))])
    click.get_current_context().exit(1 if faulty else 0)


def _examine(
    path: Path, named: bool, settings: Settings, limits: _Limits
) -> tuple[Cassette | None, list[str]]:
    redactor = redactor_for(settings)
    data, cassette, faults = b"", None, []
    try:
        data = recognising.read(path)
        if (cassette := recognising.if_cassette(data, str(path), named=named)) is None:
            return None, []
    except ReplayError as error:
        faults.append(" ".join(str(error).removeprefix(f"{path} ").split("\n")))
    if places := leaks.find(data, str(path), cassette, redactor):
        more = f"; and {len(places) - _MOST_PLACES:,} more" if places[_MOST_PLACES:] else ""
        name = shlex.quote(str(path))
        # Rewriting a file of vcrpy's would change its dialect, which its own tests may need.
        is_ours = cassette and not recognising.is_vcrpys(data, str(path))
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
    mode = "model" if any(not wires.is_pure(i.request) for i in asked) else "all"
    advice = f"Re-record it with --replay-record={mode}."
    if errors := ", ".join(mishaps.of_model(asked)):
        yield f"holds an error from the model ({errors}). {advice}"
    if limits.age and (date := cassette.origin.date) and limits.now - date > limits.age:
        limit = plural(limits.age.days, "day")
        yield f"is too old (from {date:%Y-%m-%d}, more than {limit} ago). {advice}"
