"""The report of a promotion: what was written and redacted, what to check, and what to run."""

import os
import shlex
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from replay._captures import search
from replay._cassette.cassette import Cassette
from replay._cassette.lint import error_statuses
from replay._errors import did_you_mean
from replay._interaction.json_body import to_text
from replay._promote.codegen import Draft
from replay._promote.marker import Backends
from replay._promote.project import Agent, Project
from replay._redaction.replacements import Replacement
from replay._redaction.scanner import MARKER
from replay._text import plural, shorten
from replay._trace.called_tools import calls_of
from replay._trace.steps import Step

_KINDS = {
    "email": "e-mail addresses",
    "phone": "phone numbers",
    "card": "card numbers",
    "iban": "IBANs",
    "name": "names",
    "address": "addresses",
    "date": "dates of birth",
    "custom": "other values",
}
_MOST_LISTED = 5


def written(test: Path, cassette: Path, captures: int) -> list[str]:
    """Return the lines that name the two new files."""
    source = f", from {plural(captures, 'capture')}" if captures > 1 else ""
    return [f"Wrote {os.path.relpath(test)}", f"Wrote {os.path.relpath(cassette)}{source}"]


def redactions(cassette: Cassette) -> list[str]:
    """Return the lines that say what was redacted, and what cannot be."""
    by_kind: dict[str, list[str]] = {}
    for stand_in, kind in cassette.origin.stand_ins.items():
        by_kind.setdefault(_KINDS.get(kind, kind), []).append(stand_in)
    lines = [f"  {kind}, now {_list_some(values)}" for kind, values in sorted(by_kind.items())]
    if places := list(dict.fromkeys(_redacted_places(cassette))):
        lines.append(f"  credentials, in {_list_some(places)}")
    return [
        "Redacted:" if lines else "Nothing was redacted.",
        *lines,
        "Names in free text may remain. Read both files, and remove any with --replace.",
    ]


def on_agent(draft: Draft, own: int) -> Iterator[str]:
    """Yield notes on how the test calls the agent. `own` messages were left out of HISTORY."""
    agent = draft.agent
    if agent and agent.parameters is None:
        yield (
            f"The definition of {agent.module}:{agent.function} was not found, so the test calls "
            "it as a plain function. If it is async, wrap the call in asyncio.run(...)."
        )
    if draft.turns[0].history:
        note = "HISTORY is from the request to the model."
        if own:
            messages = plural(own, "message")
            note += f" Its first {messages} seemed the prompt's own, and were left out."
        yield f"{note} Delete from it anything that the agent adds by itself."
    if id := draft.turns[0].continues:
        yield f"The provider kept the earlier history. Have the agent continue from {shorten(id)}."
    if any(origin.input is None for origin in draft.origins):
        yield "A capture has no input=, so the test uses the user's last message, if there is one."


def on_replacements(unused: Iterable[Replacement]) -> Iterator[str]:
    """Yield a note for each value of `--replace` that the captures do not hold."""
    for replacement in unused:
        yield f"{replacement.real!r} was not found, so nothing was replaced for it."


def on_backends(backends: Backends) -> Iterator[str]:
    """Yield notes on the hosts that production called."""
    for theirs, ours in backends.aliases.items():
        yield f"The test counts {theirs} as {ours}, which your other cassettes ask the same of."
    if backends.unknown:
        yield (
            f"Production called {_list_some(backends.unknown)}. If tests use another host, set "
            f'hosts = {{ "{backends.unknown[0]}" = "THAT HOST" }} under [tool.replay].'
        )


def on_outcome(draft: Draft, cassette: Cassette, steps: Sequence[Step]) -> Iterator[str]:
    """Yield notes on how the conversation ended, and on the tools that the test expects."""
    origin = cassette.origin
    if origin.imported:
        yield f"It was imported {origin.imported}. The first re-recording makes it strict."
    if origin.exception:
        yield f"In production it raised {shorten(origin.exception)}"
    if origin.cut_short:
        yield (
            f"It was cut short: {shorten(origin.cut_short, 300)}. The replay will miss where "
            "traffic is lacking; --replay-record=model records it afresh on the same world."
        )
    if statuses := error_statuses(cassette.interactions):
        yield f"It holds an error from the model ({', '.join(map(str, statuses))})."
    elif not steps:
        yield "It holds no answer from a model, so there is no trace to assert on yet."
    called = [call.name for call in calls_of(steps)]
    offered = search.offered_in(steps)
    # An export may have left the offered tools out, which is not to have offered none.
    has_tools = any("tools" in step.interaction.request.fields for step in steps)
    is_offer_known = has_tools or not origin.imported
    for tool in draft.expected:
        if tool in called:
            advice = "Assert on its arguments or its result too"
            if len(draft.turns) > 1 and draft.turn is None:
                advice = (
                    "If one more turn should have called it, promote with --turn N, "
                    f"or add times={called.count(tool) + 1}"
                )
            yield f"{tool} was called in production, so that assertion passes as it is. {advice}."
        elif steps and is_offer_known and tool not in offered:
            yield f"{tool} was never offered to the model.{did_you_mean(tool, offered)}"


def note_lines(notes: Sequence[str]) -> list[str]:
    """Return the notes as a wrapped paragraph after an empty line, or nothing if there are none."""
    if not notes:
        return []
    wrapper = textwrap.TextWrapper(
        100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return ["", *(line for note in notes for line in wrapper.wrap(f"Note: {note}"))]


def next_steps(
    project: Project, agent: Agent | None, test: Path, blanks: Sequence[str]
) -> Iterator[str]:
    """Yield what is left to fill in, and the command that runs the test."""
    if blanks:
        yield "The test fails until you replace each pytest.fail:"
        yield from (f"  {blank}" for blank in blanks)
        yield "Then run it:"
    else:
        yield "Next, run it offline:"
    command = "pytest"
    if agent and project.holds(agent.module) and not project.pytest_finds_root():
        command = "python -m pytest"  # Only this puts the working folder on `sys.path`.
        if project.root != Path.cwd():
            command = f"PYTHONPATH={shlex.quote(os.path.relpath(project.root))} pytest"
    yield f"  {command} {shlex.quote(os.path.relpath(test))}"


def _list_some(items: Sequence[str]) -> str:
    listed = ", ".join(shorten(item, 60) for item in items[:_MOST_LISTED])
    if len(items) > _MOST_LISTED:
        listed += f" and {len(items) - _MOST_LISTED:,} more"
    return listed


def _redacted_places(cassette: Cassette) -> Iterator[str]:
    origin = cassette.origin
    metadata = {"input": origin.input, "tags": dict(origin.tags), "exception": origin.exception}
    yield from (f"the {name}" for name, value in metadata.items() if MARKER in to_text(value))
    for interaction in cassette.interactions:
        if MARKER in interaction.request.url:
            yield f"a {interaction.lane} request's URL"
        for side, message in (("request", interaction.request), ("response", interaction.response)):
            if message:
                yield from (f"the header {name}" for name, v in message.headers if MARKER in v)
                if MARKER.encode() in message.body:
                    yield f"a {interaction.lane} {side}'s body"
