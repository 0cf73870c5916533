"""`replay trial`, which runs today's agent against production's captures, in a pytest session."""

import json
import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from replay._captures.stores import Store, open_store
from replay._cli import output
from replay._cli.captures import filter_options, find_captures
from replay._cli.run import run_to_end
from replay._cli.values import LOCATION
from replay._errors import ReplayError
from replay._experiments.trial_plan import PLAN_FILE, RESULT_FILE, Plan, Result, survey
from replay._promote.project import find_project
from replay._settings import resolve_config, validate_settings

_STDERR = 2
_INTERRUPTED = 130
_MOST_FAULTS = 10
# The report says all that pytest would say of each capture. The user's own arguments come later.
_QUIET = ("-qq", "--tb=no", "-rN", "-o", "console_output_style=classic")


@click.command("trial")
@click.argument("place", metavar="STORE", type=LOCATION)
@click.argument("for_pytest", metavar="[-- PYTEST ARGUMENTS]", nargs=-1)
@click.option("--agent", metavar="MODULE:FUNCTION", help="What to call. Also a setting.")
@filter_options
@click.option("--limit", metavar="N", type=click.IntRange(min=1), help="Only the newest N.")
@click.option(
    "--max-calls", metavar="N", type=click.IntRange(min=0), help="Stop after N live model calls."
)
@click.option("--control", is_flag=True, help="Ask the old prompt again too, to see the noise.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for a program.")
@output.html_option
@click.pass_context
def trial_command(
    context: click.Context,
    /,
    place: str,
    for_pytest: Sequence[str],
    agent: str | None,
    limit: int | None,
    max_calls: int | None,
    control: bool,
    as_json: bool,
    page: Path | None,
    **filters: Any,
) -> None:
    """Run today's agent against the captures in a store.

    The model is live from each turn's first changed request, and the world is frozen. Exits 1 if
    behaviour changed. What follows -- goes to pytest, as in: -- -n 4
    """
    config = resolve_config()
    agent = agent or config.settings.agent
    if not agent:
        raise ReplayError("Name the agent: --agent MODULE:FUNCTION, or agent under [tool.replay].")
    agent = validate_settings({"agent": agent}, "replay trial")["agent"]
    if find_spec("pytest") is None:
        raise ReplayError("replay trial needs pytest, which is not installed: pip install pytest")

    project = find_project(Path.cwd(), config.root)
    store = open_store(place)
    paths = _choose(store, place, limit, filters)
    marker, calls = survey(store, paths, project, config.settings)
    plan = Plan(
        store=place if store.is_remote else os.path.abspath(store.address()),
        shown_store=store.address(),
        paths=paths,
        agent=agent,
        control=control,
        marker=marker,
        model_calls=2 * calls if control else calls,
    )
    arguments = [str(project.tests if project.tests.is_dir() else project.root)]
    if max_calls is not None:
        arguments.append(f"--replay-max-calls={max_calls}")
    if page:
        arguments.append(f"--replay-report={page}")
    result, status = _run_session(plan, [*arguments, *for_pytest], as_json=as_json)
    if as_json:
        output.print_json(result.document)
    for fault in result.faults[:_MOST_FAULTS]:
        output.print_error(fault)
    context.exit(_exit_code(result, status))


def _choose(store: Store, place: str, limit: int | None, filters: dict[str, Any]) -> list[str]:
    """Return the paths in the store of the captures to try, oldest first."""
    found, remarks = find_captures(place, resolve_config().settings, **filters)
    for remark in remarks:
        output.print_note(remark)
    if not found:
        raise ReplayError("There is no capture to try.")
    if limit and limit < len(found):
        found = found[-limit:]
        output.print_note(f"Trying the newest {limit:,}.")
    inner = (capture.file.removeprefix(store.address()) for capture in found)
    return [path.replace(os.sep, "/").lstrip("/") for path in inner]


def _run_session(plan: Plan, arguments: Sequence[str], *, as_json: bool) -> tuple[Result, int]:
    """Run pytest on the plan. Return the result, and pytest's exit status."""
    with tempfile.TemporaryDirectory(prefix="replay-trial-") as name:
        folder = Path(name)
        (folder / PLAN_FILE).write_text(json.dumps(asdict(plan)), encoding="ascii")
        command = [sys.executable, "-m", "pytest", "-p", "replay._pytest.trial", "--replay-trial"]
        command += [f"--replay-trial-folder={folder}", *_QUIET]
        command.append(f"--override-ini=cache_dir={folder / 'cache'}")  # --lf keeps its list.
        sys.stdout.flush()
        status = run_to_end([*command, *arguments], stdout=_STDERR if as_json else None)
        if (folder / RESULT_FILE).exists():
            return Result(**json.loads((folder / RESULT_FILE).read_bytes())), status
    raise ReplayError(f"pytest ended with status {status} before the trial had a result.")


def _exit_code(result: Result, status: int) -> int:
    """Return 0 only if something was compared, and nothing went wrong."""
    document = result.document
    if result.interrupted:
        return _INTERRUPTED
    if document["behaviour_changed"]:
        return 1
    if result.faults or document["errors"]:
        return 2
    if not document["same"]:
        raise ReplayError("No capture was tried to its end.")
    if status:
        raise ReplayError(f"pytest ended with status {status}.")
    return 0
