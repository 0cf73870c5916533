"""replay accept"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click

from replay._cassette import files
from replay._cassette.cassette import Cassette, redacted
from replay._cli import kept, mishaps, output
from replay._errors import ReplayError
from replay._playback.settings import Settings
from replay._reports import changes
from replay._reports.account import redactor_for
from replay._run import config
from replay._trace.phrases import plural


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
def command(takes: Sequence[Path]) -> None:
    """Put kept takes in their cassettes' places.

    A folder stands for all the takes under it.
    """
    settings = config.resolve().settings
    # All are read before any is written, so that a bad one leaves everything as it was.
    plans = [_plan(take, settings) for take in kept.takes(takes)]
    diffs = [changes.compare(str(plan.target), plan.old, plan.new, settings) for plan in plans]
    output.styled(changes.styled_lines(diffs))
    output.say("")
    for plan in plans:
        output.say(*_carry_out(plan))
    if len(plans) > 1:
        output.say(f"{plural(len(plans), 'take')} accepted.")


def _plan(take: Path, settings: Settings) -> _Plan:
    target = kept.cassette_of(take)
    new = redacted(files.load(take), redactor_for(settings))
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
    if errors := ", ".join(mishaps.of_model(plan.new.interactions)):
        yield f"  It holds an error from the model ({errors}), which will be replayed."
