"""The workflow of `replay promote`: read captures, join them, and write a test and its cassette."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from replay._captures import search, stores
from replay._captures.stores import Store
from replay._cassette import files
from replay._cassette.cassette import Cassette, redact_cassette, with_settings
from replay._cassette.paths import CASSETTES_FOLDER
from replay._cassette.scrub import scrub
from replay._errors import ReplayError
from replay._interaction.messages import without_timing
from replay._playback import takes
from replay._promote import codegen, history, marker, report
from replay._promote.project import Agent, Project, agent_folders, describe_agent, find_project
from replay._redaction.replacements import Replacement
from replay._redaction.secret_variables import of_turn
from replay._redaction.secrets import Redactor, redactor_for
from replay._settings import resolve_config
from replay._trace.steps import Step


def promote(
    source: str,
    *,
    name: str,
    id: str | None,
    expected: Sequence[str],
    agent: str | None,
    bug: str | None,
    warn: Callable[[str], None],
    replacements: Sequence[Replacement] = (),
    turn: int | None = None,
) -> list[str]:
    """Write the test `name` and its cassette, or neither, and return the lines of the report.

    `source` is a capture's file, or with `id` a store. `expected` names the tools to assert on.
    `agent` and `bug` default to the project's settings. `warn` receives notes on the store.
    `replacements` are made in both files. `turn` is the user's turn that the test is about.
    """
    config = resolve_config()
    settings = config.settings
    project = find_project(Path.cwd(), config.root)
    test_file = project.test_file(name)
    cassette_file = project.cassette(name, ".json")
    _refuse_existing([test_file, cassette_file, project.cassette(name, ".msgpack")])
    callee = _find_agent(agent or settings.agent, project)

    if id is None:
        store, chosen = _read_file(source)
    else:
        store, chosen = _read_conversation(source, id, warn)
    parts = _redact_together(list(chosen.values()), redactor_for(settings))
    scrubbed = scrub(parts, replacements)
    parts = scrubbed.cassettes
    cassette = _join(parts, bug or settings.bug)
    cassette = replace(cassette, interactions=list(map(without_timing, cassette.interactions)))

    turns, own_messages = history.read_turns(
        parts,
        others=lambda: scrub(_neighbours(store, list(chosen)), replacements).cassettes,
        sources=lambda: history.source_texts(callee, project.root),
    )
    known = marker.cassettes_in(project.rootdir / CASSETTES_FOLDER)
    backends = marker.match_backends(cassette, known, settings)
    draft = codegen.Draft(
        name=name,
        turn=turn,
        turns=turns,
        origins=[part.origin for part in parts],
        agent=callee,
        expected=list(dict.fromkeys(expected)),
        marker=marker.marker_settings(cassette, backends.aliases, settings, turn),
        width=project.line_length,
        is_first_party=callee is not None and project.holds(callee.module, "src"),
    )
    test = codegen.write_test(draft)

    steps = search.steps_of(cassette, settings)
    if turn is not None:
        steps = _steps_of_turn(with_settings(cassette, settings), turn)
    notes = [
        *report.on_outcome(draft, cassette, steps),
        *report.on_replacements(r for r in replacements if r not in scrubbed.found),
        *report.on_agent(draft, own_messages),
        *report.on_backends(backends),
    ]
    lines = [
        *report.written(test_file, cassette_file, len(parts)),
        "",
        *report.redactions(cassette),
        *report.note_lines(notes),
        "",
        *report.next_steps(project, callee, test_file, test.blanks),
    ]
    _create({cassette_file: files.dumps(cassette, cassette_file), test_file: test.text.encode()})
    return lines


def _steps_of_turn(cassette: Cassette, turn: int) -> list[Step]:
    try:
        return list(cassette.trace.turn(turn).steps)
    except ReplayError as error:
        raise ReplayError(
            f"--turn {turn}: {error}\n"
            "A capture is one turn. Give the store and --id to join all of a conversation's."
        ) from None


def _find_agent(target: str | None, project: Project) -> Agent | None:
    if not target:
        return None
    folders = [*project.pythonpath, *agent_folders(project.root, project.tests)]
    return describe_agent(target, folders)


def _read_file(file: str) -> tuple[Store, dict[str, Cassette]]:
    """Return a capture's store, and the capture by its path there."""
    if os.path.isdir(file) or not file.lower().endswith(files.SUFFIXES):
        raise ReplayError(
            f"{stores.open_store(file).address()} is not a capture's file. "
            "If it is a store, add --id ID; `replay find` lists the ids."
        )
    store, path = stores.store_of(file)
    return store, {path: search.load_capture(store, path)}


def _read_conversation(
    location: str, id: str, warn: Callable[[str], None]
) -> tuple[Store, dict[str, Cassette]]:
    """Return the store, and the conversation's captures by their paths, oldest first."""
    if os.path.isfile(location):
        raise ReplayError(f"{location} is one capture. Leave --id out, or give its store.")
    store = stores.open_store(location)
    paths = search.list_captures(store)
    conversation = search.ConversationFilter(store, id)
    for note in conversation.notes:
        warn(note)
    candidates = list(filter(conversation.may_hold, paths))
    found: list[tuple[str, Cassette]] = []
    for path, result in search.read_each(store, candidates, search.load_capture):
        if not isinstance(result, ReplayError):
            if conversation.holds(path, result.origin):
                found.append((path, result))
        elif stores.parse_name(path):
            raise ReplayError(
                f"{result}\nThe conversation would lack that turn. "
                "Promote one of its other captures by its file, or move this one away."
            )
        else:
            warn(f"Skipped: {result}")
    if not found:
        raise ReplayError(
            f"{store.address()} holds no capture with the id {id!r}. "
            f"List them with: replay find {shlex.quote(store.address())}"
        )
    found.sort(key=lambda pair: pair[1].origin.recorded_at or search.END_OF_TIME)
    return store, dict(found)


def _neighbours(store: Store, chosen: Sequence[str]) -> list[Cassette]:
    try:
        paths = search.list_captures(store)
    except ReplayError:
        return []  # A URL may be readable where its folder is not.
    return list(history.neighbours(store, paths, chosen))


def _redact_together(parts: Sequence[Cassette], redactor: Redactor) -> list[Cassette]:
    """Redact captures again, since the project may know of secrets that production did not.

    The redactor learns from all of them first: one turn may name a secret that another repeats.
    """
    for part in parts:
        redactor.value({"input": part.origin.input, "tags": dict(part.origin.tags)})
        redactor.learn(part.interactions)
    return [redact_cassette(part, redactor) for part in parts]


def _join(parts: Sequence[Cassette], bug: str | None) -> Cassette:
    """Return a conversation's captures as one cassette."""
    first = parts[0]
    origin = replace(first.origin, bug=bug or first.origin.bug)
    if len(parts) == 1:
        return replace(first, origin=origin)
    turns = [part.origin for part in parts]
    gaps = dict.fromkeys(turn.cut_short for turn in turns if turn.cut_short)
    origin = replace(
        origin,
        input=[turn.input for turn in turns],
        tags={name: value for turn in turns for name, value in turn.tags.items()},
        exception=next((turn.exception for turn in turns if turn.exception), None),
        cut_short="; ".join(gaps) or None,
        stand_ins={text: kind for turn in turns for text, kind in turn.stand_ins.items()},
    )
    numbered = (of_turn(part.interactions, turn) for turn, part in enumerate(parts, 1))
    traffic = [interaction for part in numbered for interaction in part]
    used = [interaction for interaction in traffic if not interaction.spare]
    spares = [interaction for interaction in traffic if interaction.spare]
    output_tools = dict.fromkeys(tool for part in parts for tool in part.output_tools)
    # Assembled afresh, since a later turn reads a world that the earlier ones have written to.
    return Cassette(takes.assemble(used, spares), origin=origin, output_tools=tuple(output_tools))


def _refuse_existing(paths: Sequence[Path]) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise ReplayError(
                f"{os.path.relpath(path)} exists, so nothing was written. Choose another --name."
            )


def _create(contents: Mapping[Path, bytes]) -> None:
    """Create all of the files, or on failure remove them and the folders made for them."""
    with ExitStack() as undo:
        for path, data in contents.items():
            for folder in reversed(path.parents):
                if not os.path.lexists(folder):
                    undo.callback(_remove, folder)
            files.write_atomically(os.path.relpath(path), data, overwrite=False)
            undo.callback(_remove, path)
        undo.pop_all()


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            path.rmdir()
        else:
            path.unlink()
