"""replay find"""

import os
import re
import shlex
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click

from replay._captures import search, stores
from replay._captures.search import Query, Search
from replay._captures.stores import Store, open_store, store_of
from replay._cassette import files
from replay._cassette.cassette import Cassette
from replay._cli import output
from replay._errors import ReplayError
from replay._promote import codegen, history, project, promote
from replay._redaction.secrets import redactor_for
from replay._reports import terminal
from replay._settings import resolve_config, validate_settings
from replay._text import plural

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _moment(text: str) -> datetime:
    try:
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip()):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: float(ago[1])})
        return datetime.fromisoformat(text.strip()).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        raise click.BadParameter(
            f"{text!r} is not an age (30m, 2h, 7d) or a time (2026-01-31, 2026-01-31T09:30Z)."
        ) from None


def _regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError) as error:
        raise click.BadParameter(f"{text!r} is not a valid regex: {error}.") from None


@click.command("find")
@click.argument("place", metavar="STORE")
@click.option("--id", metavar="ID", help="Those of this conversation.")
@click.option(
    "--since",
    metavar="WHEN",
    type=_moment,
    help="An age (30m, 2h, 7d), or a time (2026-01-31T09:30), local unless it has an offset.",
)
@click.option(
    "--tag", "tags", metavar="NAME[=VALUE]", multiple=True, help="With this tag. Repeatable."
)
@click.option("--called", metavar="TOOL", multiple=True, help="That called it. Repeatable.")
@click.option("--not-called", metavar="TOOL", multiple=True, help="That did not. Repeatable.")
@click.option(
    "--text",
    metavar="REGEX",
    type=_regex,
    help="Found in the input, a reply, a tool's arguments or result, or the exception.",
)
@click.option("--failed", is_flag=True, help="Those whose block raised.")
@click.option("--paths", is_flag=True, help="Group them by their sequence of tool calls.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for a program.")
def find_command(place: str, id: str | None, paths: bool, as_json: bool, **filters: Any) -> None:
    """List the captures in a store, oldest first.

    STORE is a folder or an fsspec URL. A capture must pass every filter given.
    A damaged file is reported and skipped.
    """
    if os.path.isfile(place):
        raise ReplayError(f"{place} is a file. Give its folder, or read it with: replay show FILE")
    settings, store = resolve_config().settings, open_store(place)
    search, redactor = Search(store, id, Query(**filters), settings), redactor_for(settings)
    with _progress(len(search.paths)) as advance:
        found = search.run(advance)
    if not as_json:
        output.print_styled(
            (terminal.path_lines if paths else terminal.capture_lines)(found, redactor)
        )
    elif paths:
        output.print_json(terminal.path_documents(found, redactor))
    else:
        output.print_json([terminal.capture_document(each, redactor) for each in found])
    for remark in search.remarks(len(found)):
        output.print_note(remark)


@contextmanager
def _progress(total: int) -> Iterator[Callable[[], None]]:
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(f"Reading {plural(total, 'capture')}", total=total)
        yield lambda: bar.advance(task)


# replay promote


_LONGEST_NAME = 70
_MOST_COMPARED = 24


def _test_name(text: str) -> str:
    name = re.sub(r"[ -]+", "_", text.strip().removesuffix(".py")).removeprefix("test_")
    if not re.fullmatch(rf"\w{{1,{_LONGEST_NAME}}}", name, re.ASCII):
        raise click.BadParameter(
            f"{text!r} cannot name a test. Use up to {_LONGEST_NAME} ASCII letters, digits and "
            "underscores, as in skipped_check."
        )
    return f"test_{name}"


@click.command("promote")
@click.argument("capture")
@click.option(
    "--name", metavar="NAME", required=True, type=_test_name, help="Writes tests/test_NAME.py."
)
@click.option("--id", metavar="ID", help="Join this conversation's captures, in order.")
@click.option("--bug", metavar="TICKET", help="The ticket that the test guards against.")
@click.option("--agent", metavar="MODULE:FUNCTION", help="What the test calls. Also a setting.")
@click.option(
    "--expect-call",
    "expected",
    metavar="TOOL",
    multiple=True,
    help="Assert that the agent calls it. Repeatable.",
)
def promote_command(
    capture: str, name: str, id: str | None, expected: Sequence[str], **given: str | None
) -> None:
    """Turn a capture into a test and its cassette.

    CAPTURE is a file or a URL, or with --id a store. Without --agent or --expect-call the test
    fails and says what to fill in. Nothing is overwritten.
    """
    flags = validate_settings({k: v for k, v in given.items() if v is not None}, "replay promote")
    resolved = resolve_config()
    settings, place = resolved.settings, project.find_project(Path.cwd(), resolved.root)
    test = place.test_file(name)
    _refuse_existing([test, *(place.cassette(name, suffix) for suffix in (".json", ".msgpack"))])
    target = flags.get("agent", settings.agent)
    folders = [*place.pythonpath, place.root, place.root / "src", place.tests]
    agent = project.describe_agent(target, folders) if target else None

    store, chosen = _one(capture) if id is None else _conversation(capture, id)
    parts = promote.cleaned(list(chosen.values()), redactor_for(settings))
    cassette = promote.joined(parts, flags.get("bug", settings.bug))
    played, own = history.read_turns(
        parts, lambda: _others(store, chosen), lambda: history.texts(agent, place.root)
    )
    backends = promote.backends(
        cassette, promote.cassettes_in(place.rootdir / "cassettes"), settings
    )
    draft = codegen.Draft(
        name=name,
        turns=played,
        origins=[part.origin for part in parts],
        agent=agent,
        expected=list(dict.fromkeys(expected)),
        marker=promote.marker_settings(cassette, backends.aliases, settings),
        width=place.line_length,
        is_first_party=agent is not None and place.holds(agent.module, "src"),
    )
    written = codegen.write_test(draft)
    stored = place.cassette(name, ".json")
    remarks = [
        *promote.on_outcome(draft, cassette, search.steps_of(cassette, settings)),
        *promote.on_agent(draft, own),
        *promote.on_backends(backends),
    ]
    report = [
        f"Wrote {_shown(test)}",
        f"Wrote {_shown(stored)}"
        + (f", from {plural(len(parts), 'capture')}" if parts[1:] else ""),
        "",
        *promote.redactions(cassette),
        *([""] if remarks else []),
        *(line for remark in remarks for line in _wrapped(f"Note: {remark}")),
        "",
        *_next(place, agent, test, written.blanks),
    ]
    _create({stored: files.dumps(cassette, stored), test: written.text.encode()})
    output.print_lines(*report)


def _one(file: str) -> tuple[Store, dict[str, Cassette]]:
    if os.path.isdir(file) or not file.lower().endswith(files.SUFFIXES):
        raise ReplayError(
            f"{open_store(file).address()} is not a capture's file. If it is a store, add --id ID; "
            "`replay find` lists the ids."
        )
    store, path = store_of(file)
    try:
        return store, {path: search.load_capture(store, path)}
    except ReplayError as error:
        raise ReplayError(search.describe_error(error)) from None


def _conversation(place: str, id: str) -> tuple[Store, dict[str, Cassette]]:
    if os.path.isfile(place):
        raise ReplayError(f"{place} is one capture. Leave --id out, or give its store.")
    store = open_store(place)
    paths, conversation = search.list_captures(store), search.ConversationFilter(store, id)
    for note in conversation.notes:
        output.print_note(note)
    wanted = list(filter(conversation.may_hold, paths))
    found: dict[str, Cassette] = {}
    for path, each in search.read_each(store, wanted, search.load_capture):
        if not isinstance(each, ReplayError):
            found |= {path: each} if conversation.holds(path, each.origin) else {}
        elif stores.parse_name(path):
            raise ReplayError(
                f"{search.describe_error(each)}\nThe conversation would lack that turn. "
                "Promote one of its other captures by its file, or move this one away."
            )
        else:
            output.print_note(f"Skipped: {search.describe_error(each)}")
    if not found:
        raise ReplayError(
            f"{store.address()} holds no capture with the id {id!r}. "
            f"List them with: replay find {shlex.quote(store.address())}"
        )
    last = datetime.max.replace(tzinfo=UTC)
    return store, dict(sorted(found.items(), key=lambda p: p[1].origin.recorded_at or last))


def _others(store: Store, chosen: Mapping[str, Cassette]) -> Iterator[Cassette]:
    """The captures nearest in time, which most likely had the same prompt."""
    try:
        paths = search.list_captures(store)
    except ReplayError:
        return  # A URL may be readable where its folder is not.
    first = next(iter(chosen))
    at = paths.index(first) if first in paths else len(paths)
    near = paths[max(at - _MOST_COMPARED // 2, 0) :][:_MOST_COMPARED]
    near = [path for path in near if path not in chosen and stores.parse_name(path)]
    for _, each in search.read_each(store, near, search.load_capture):
        if not isinstance(each, ReplayError):
            yield each


def _refuse_existing(paths: Sequence[Path]) -> None:
    for path in filter(os.path.lexists, paths):
        raise ReplayError(f"{_shown(path)} exists, so nothing was written. Choose another --name.")


def _create(contents: Mapping[Path, bytes]) -> None:
    """All of them or none, and then none of the folders that were made for them."""
    with ExitStack() as undo:
        for path, data in contents.items():
            for folder in reversed(path.parents):
                if not os.path.lexists(folder):
                    undo.callback(_remove, folder)
            files.write_atomically(_shown(path), data, overwrite=False)
            undo.callback(_remove, path)
        undo.pop_all()


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.rmdir() if path.is_dir() else path.unlink()


def _next(
    place: project.Project, agent: project.Agent | None, test: Path, blanks: Sequence[str]
) -> Iterator[str]:
    if blanks:
        yield "The test fails until you replace each pytest.fail:"
        yield from (f"  {blank}" for blank in blanks)
    # Only `python -m` puts the working folder on `sys.path`.
    needs_folder = agent and place.holds(agent.module) and not place.pytest_finds_root()
    yield "Then run it:" if blanks else "Next, run it offline:"
    yield f"  {'python -m ' if needs_folder else ''}pytest {shlex.quote(_shown(test))}"


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(
        text, 100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


def _shown(path: Path) -> str:
    return os.path.relpath(path)
