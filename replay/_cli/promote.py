"""replay promote"""

import os
import re
import shlex
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

import click

from replay._cassette import files
from replay._cassette.cassette import Cassette
from replay._cli import captures, output, queries
from replay._cli.promotion import agents, joining, marker, notes, project, source, sources, turns
from replay._errors import ReplayError
from replay._playback.settings import checked
from replay._recorder import names
from replay._recorder.stores import Store, open_store, store_of
from replay._reports.account import redactor_for
from replay._run import config
from replay._trace.phrases import plural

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
def command(
    capture: str, name: str, id: str | None, expected: Sequence[str], **given: str | None
) -> None:
    """Turn a capture into a test and its cassette.

    CAPTURE is a file or a URL, or with --id a store. Without --agent or --expect-call the test
    fails and says what to fill in. Nothing is overwritten.
    """
    flags = checked({k: v for k, v in given.items() if v is not None}, "replay promote")
    resolved = config.resolve()
    settings, place = resolved.settings, project.find(Path.cwd(), resolved.root)
    test = place.test_file(name)
    _refuse_existing([test, *(place.cassette(name, suffix) for suffix in (".json", ".msgpack"))])
    target = flags.get("agent", settings.agent)
    folders = [*place.pythonpath, place.root, place.root / "src", place.tests]
    agent = agents.describe(target, folders) if target else None

    store, chosen = _one(capture) if id is None else _conversation(capture, id)
    parts = joining.cleaned(list(chosen.values()), redactor_for(settings))
    cassette = joining.joined(parts, flags.get("bug", settings.bug))
    played, own = turns.read(
        parts, lambda: _others(store, chosen), lambda: sources.texts(agent, place.root)
    )
    backends = marker.backends(cassette, marker.cassettes_in(place.rootdir / "cassettes"), settings)
    draft = source.Draft(
        name=name,
        turns=played,
        origins=[part.origin for part in parts],
        agent=agent,
        expected=list(dict.fromkeys(expected)),
        marker=marker.arguments(cassette, backends.aliases, settings),
        width=place.line_length,
        is_first_party=agent is not None and place.holds(agent.module, "src"),
    )
    written = source.write(draft)
    stored = place.cassette(name, ".json")
    remarks = [
        *notes.on_outcome(draft, cassette, queries.steps_of(cassette, settings)),
        *notes.on_agent(draft, own),
        *notes.on_backends(backends),
    ]
    report = [
        f"Wrote {_shown(test)}",
        f"Wrote {_shown(stored)}"
        + (f", from {plural(len(parts), 'capture')}" if parts[1:] else ""),
        "",
        *notes.redactions(cassette),
        *([""] if remarks else []),
        *(line for remark in remarks for line in _wrapped(f"Note: {remark}")),
        "",
        *_next(place, agent, test, written.blanks),
    ]
    _create({stored: files.dumps(cassette, stored), test: written.text.encode()})
    output.say(*report)


def _one(file: str) -> tuple[Store, dict[str, Cassette]]:
    if os.path.isdir(file) or not file.lower().endswith(files.SUFFIXES):
        raise ReplayError(
            f"{open_store(file).address()} is not a capture's file. If it is a store, add --id ID; "
            "`replay find` lists the ids."
        )
    store, path = store_of(file)
    try:
        return store, {path: captures.load(store, path)}
    except ReplayError as error:
        raise ReplayError(captures.fault(error)) from None


def _conversation(place: str, id: str) -> tuple[Store, dict[str, Cassette]]:
    if os.path.isfile(place):
        raise ReplayError(f"{place} is one capture. Leave --id out, or give its store.")
    store = open_store(place)
    paths, conversation = captures.listed(store), captures.Conversation(store, id)
    wanted = list(filter(conversation.may_hold, paths))
    found: dict[str, Cassette] = {}
    for path, each in captures.each(store, wanted, captures.load):
        if not isinstance(each, ReplayError):
            found |= {path: each} if conversation.holds(path, each.origin) else {}
        elif names.read(path):
            raise ReplayError(
                f"{captures.fault(each)}\nThe conversation would lack that turn. "
                "Promote one of its other captures by its file, or move this one away."
            )
        else:
            output.aside(f"Skipped: {captures.fault(each)}")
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
        paths = captures.listed(store)
    except ReplayError:
        return  # A URL may be readable where its folder is not.
    first = next(iter(chosen))
    at = paths.index(first) if first in paths else len(paths)
    near = paths[max(at - _MOST_COMPARED // 2, 0) :][:_MOST_COMPARED]
    near = [path for path in near if path not in chosen and names.read(path)]
    for _, each in captures.each(store, near, captures.load):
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
    place: project.Project, agent: agents.Agent | None, test: Path, blanks: Sequence[str]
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
