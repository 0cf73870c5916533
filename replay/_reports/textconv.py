"""A cassette as the text that `git diff` compares in its place.

Unlike `replay show`, it shortens nothing, and leaves out what differs between any two recordings:
the file's name, dates, the model's ids for its calls, and the ports of local servers.
"""

from collections.abc import Iterator
from typing import Any

from replay._cassette.view import CassetteView
from replay._interaction.json_body import to_text
from replay._interaction.messages import Interaction
from replay._matching.normalize import Rules, loopback_ports
from replay._reports.terminal import totals
from replay._trace.steps import Step
from replay._trace.timeline import TimelineEvent
from replay._trace.trace import events_of

_GUTTER = 8


def trace_lines(view: CassetteView) -> Iterator[str]:
    """Yield the cassette's revision, its timeline with each change of setup, and its totals."""
    rules = Rules(ports=loopback_ports(view.interactions))
    yield f"revision {view.revision}"
    setup: list[tuple[str, str]] = []
    for event in events_of(view.trace):
        entries = list(_entries(event))
        if event.step and event.opens_step and (current := _setup(event.step)) != setup:
            setup = current
            entries = [*setup, *entries]
        for label, text in entries:
            first, *rest = rules.text(text).split("\n")
            yield f"{label:<{_GUTTER}}{first}".rstrip()
            yield from ((" " * _GUTTER + line).rstrip() for line in rest)
    yield totals(view)


def _setup(step: Step) -> list[tuple[str, str]]:
    prompt = step.prompt
    tools = {**prompt.hosted_tools, **prompt.tools}
    return [
        ("model", f"{prompt.model or ''} {_json(dict(prompt.parameters))}"),
        *(("tool", f"{name} {_json(tool)}") for name, tool in tools.items()),
    ]


def _entries(event: TimelineEvent) -> Iterator[tuple[str, str]]:
    if event.request:
        yield from _exchange(event.request.interaction)
    elif event.call and event.kind == "result":
        yield event.label, f"{event.call.name}: {event.text}"
    elif event.call:
        yield event.label, f"{event.call.name} {_json(event.call.args)}"
    else:
        yield event.label, "\n".join([event.text, *event.earlier])


def _exchange(interaction: Interaction) -> Iterator[tuple[str, str]]:
    request = interaction.request
    yield "http", f"{request.method} {request.url} {request.text}"
    if interaction.response:
        yield "reply", f"{interaction.response.status} {interaction.response.text}"
    if interaction.error:
        yield "error", interaction.error.kind


def _json(value: Any) -> str:
    if value == {}:
        return ""
    return to_text(value)
