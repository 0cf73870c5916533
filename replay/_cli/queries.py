"""What `replay find` asks of a capture."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from replay._cassette.cassette import Cassette
from replay._cassette.provenance import Origin
from replay._playback.settings import Settings
from replay._reports.account import in_lanes
from replay._trace.checks import replies_of
from replay._trace.phrases import last_input
from replay._trace.reading import Step, ToolCall, read


@dataclass(frozen=True, slots=True)
class Query:
    """Every part must hold."""

    since: datetime | None = None
    tags: Sequence[str] = ()
    called: Sequence[str] = ()
    not_called: Sequence[str] = ()
    text: re.Pattern[str] | None = None
    failed: bool = False

    def fits(self, origin: Origin, tools: Sequence[str]) -> bool:
        """All but `text`, which needs the whole trace."""
        time = origin.recorded_at
        return (
            (not self.failed or origin.exception is not None)
            and (self.since is None or (time is not None and time >= self.since))
            and all(_has_tag(origin.tags, tag) for tag in self.tags)
            and all(tool in tools for tool in self.called)
            and not any(tool in tools for tool in self.not_called)
        )

    def is_only_text(self) -> bool:
        others = (self.tags, self.called, self.not_called, self.failed)
        return self.text is not None and not any(others)

    def fits_text(self, origin: Origin, steps: Sequence[Step]) -> bool:
        return self.text is None or any(map(self.text.search, _said(origin, steps)))


def steps_of(cassette: Cassette, settings: Settings) -> list[Step]:
    model = [i for i in in_lanes(cassette.interactions, settings) if i.lane == "model"]
    entries = read(model, (*cassette.output_tools, *settings.output_tools))
    return [entry for entry in entries if isinstance(entry, Step)]


def calls_of(steps: Sequence[Step]) -> list[ToolCall]:
    """With those that the provider ran. Parallel calls have no order, so they are put in one."""
    return [
        call
        for step in steps
        for call in (*step.hosted_calls, *sorted(step.calls, key=lambda call: call.name))
    ]


def offered_in(steps: Sequence[Step]) -> set[str]:
    names = {name for step in steps for name in (*step.prompt.tools, *step.prompt.hosted_tools)}
    return names.union(call.name for step in steps for call in (*step.hosted_calls, *step.calls))


def texts_in(value: Any) -> Iterator[str]:
    """The leaves of plain data, so that a regex need not know how JSON would escape them."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
    elif value is not None:
        yield str(value)


def _has_tag(tags: Mapping[str, str], wanted: str) -> bool:
    name, has_value, value = wanted.partition("=")
    return wanted in tags or (bool(has_value) and tags.get(name) == value)


def _said(origin: Origin, steps: Sequence[Step]) -> Iterator[str]:
    """Not the prompt or the history, whose worked examples are in every capture."""
    yield from texts_in([origin.input, origin.exception])
    for step in steps:
        yield from texts_in([last_input(step), *replies_of(step)])
    for call in calls_of(steps):
        yield from texts_in([call.args, call.result])
