"""replay accept"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click

from replay._cassette import files
from replay._cassette.cassette import Cassette
from replay._cassette.health import model_errors
from replay._cli import output
from replay._errors import ReplayError
from replay._playback.settings import Settings
from replay._reports import changes
from replay._reports.account import redacted, redactor_for
from replay._run import config, places
from replay._trace.phrases import plural


@dataclass(frozen=True, slots=True)
class _Plan:
    take: Path
    target: Path
    old: Cassette | None
    new: Cassette


@click.command("accept")
@click.argument(
    "takes", metavar="TAKE...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
def command(takes: Sequence[Path]) -> None:
    """Put kept takes in their cassettes' places.

    A folder stands for all the takes under it.
    """
    settings = config.resolve().settings
    # All are read before any is written, so that a bad one leaves everything as it was.
    found = dict.fromkeys(places.absolute(take) for path in takes for take in _takes(path))
    plans = [_plan(Path(places.shown(take)), settings) for take in found]
    done = [line for plan in plans for line in _carry_out(plan)]
    diffs = [changes.compare(str(plan.target), plan.old, plan.new, settings) for plan in plans]
    output.styled(changes.styled_lines(diffs))
    output.say("", *done, *([f"{plural(len(plans), 'take')} accepted."] if plans[1:] else []))


def _takes(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # The walk does not enter hidden folders, and a project's takes are in one.
    inside = places.take_of(path / "any", path).parent
    walked = files.find_cassettes([inside if inside.is_dir() else path])
    if takes := [file for file in walked if _is_take(file)]:
        return takes
    raise ReplayError(f"{path} holds no kept take. One is kept when a run that went live fails.")


def _is_take(path: Path) -> bool:
    try:
        places.cassette_of(path)
    except ReplayError:
        return False
    return True


def _plan(take: Path, settings: Settings) -> _Plan:
    target = Path(places.shown(places.cassette_of(take)))
    new = redacted(files.load(take), redactor_for(settings))
    old = files.load(target) if target.exists() else None
    revision = max(new.revision, old.revision + 1) if old else new.revision
    return _Plan(take, target, old, replace(new, revision=revision))


def _carry_out(plan: _Plan) -> Iterator[str]:
    files.write(plan.new, plan.target)
    try:
        plan.take.unlink()
    except OSError as error:
        raise ReplayError(
            f"{plan.target} was replaced, but {plan.take} cannot be removed: {error.strerror}."
        ) from None
    yield f"Accepted as {plan.target}, revision {plan.new.revision}."
    if statuses := model_errors(plan.new.interactions):
        listed = ", ".join(map(str, statuses))
        yield f"  It holds an error from the model ({listed}), which will be replayed."
