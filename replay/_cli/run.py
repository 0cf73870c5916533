"""`replay run`, which runs any command against a cassette."""

import os
import shlex
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import get_args

import click

from replay._cassette import paths
from replay._cli import output
from replay._cli.values import UserPath, parse_mode
from replay._errors import Mismatch, ReplayError
from replay._run.case import Case
from replay._settings import LiveWorld, Mode, resolve_config

_FORWARDED = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")
# A terminal sends these to the command as well, which must not get them twice.
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")


@click.command("run", options_metavar="[--record MODE]")
@click.argument("cassette", type=UserPath(dir_okay=False, path_type=Path))
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option(
    "--record", metavar="MODE", type=parse_mode, help=f"One of {', '.join(get_args(Mode))}."
)
@click.pass_context
def run_command(
    context: click.Context, cassette: Path, command: tuple[str, ...], record: Mode | None
) -> None:
    """Run a command with its HTTP recorded in, or replayed from, a cassette.

    The exit status is the command's own, or 1 after a miss. A recording is saved only if the
    command exits with 0.
    """
    config = resolve_config(flags={"record": record} if record else {})
    rerun = partial(_rerun, cassette, command)
    case = Case(paths.absolute(cassette), config, rerun, named=True, source="command")
    case.start()
    try:
        status = run_to_end(command)
    finally:
        case.stop()
    problem = case.engine.problem(finished=status == 0)
    saved = case.save_or_keep(passed=status == 0 and problem is None)
    for note in filter(None, (*case.notes(saved), saved.redacted)):
        output.print_note(note)
    for traffic in sorted(case.result.network.live):
        output.print_note(f"{traffic} went live, and is in no cassette.")
    for program in sorted(case.result.network.may_bypass):
        output.print_note(f"Not all traffic may have been seen. {program}.")
    if case.cassette is None and not case.result.interactions:
        output.print_note(f"There is no {case.name}, and no request of the command was seen.")
    if saved.what == "written":
        output.print_note(f"Recorded {case.name}")
    if saved.what == "kept" and saved.path:
        kept = paths.display_path(saved.path)
        output.print_note(f"The run failed, so {case.name} was not saved. Its take is at {kept}")
    if isinstance(problem, Mismatch):
        output.print_note(str(problem))
        context.exit(1)
    if problem:
        raise problem
    context.exit(status)


def run_to_end(command: Sequence[str], stdout: int | None = None) -> int:
    """Run the command to its end, and return its exit status as a shell would give it."""
    started: list[subprocess.Popen[bytes]] = []
    early: list[int] = []

    def forward(number: int, _: object) -> None:
        if not started:
            early.append(number)
        elif signal.Signals(number).name not in _FROM_KEYBOARD or not _is_in_foreground():
            started[0].send_signal(number)

    numbers = [getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)]
    # A signal that is ignored, as under nohup, stays ignored for the command.
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, forward) for number in heeded}
    try:
        started.append(subprocess.Popen(command, stdout=stdout, close_fds=False))
        for number in early:
            started[0].send_signal(number)
        status = started[0].wait()
    except OSError as error:
        raise ReplayError(f"{command[0]} cannot be started: {error.strerror}.") from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if status < 0:
        return 128 - status
    return status


def _is_in_foreground() -> bool:
    """Whether this process is among those to which a terminal sends the keyboard's signals."""
    if os.name == "nt":
        return True
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _rerun(cassette: Path, command: Sequence[str], mode: Mode, live_world: LiveWorld) -> str:
    line = shlex.join(["replay", "run", str(cassette), "--record", mode, "--", *command])
    if live_world == "none":
        return line
    return f"REPLAY_LIVE_WORLD={live_world} {line}"
