"""The trace as users meet it: its facts and its assertions."""

import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, Literal

from replay._errors import ReplayError, ReplayWarning, did_you_mean
from replay._interaction.messages import Interaction
from replay._interaction.urls import Hosts, UrlPattern
from replay._matching import classify
from replay._providers.base import Usage
from replay._text import plural
from replay._trace.assertions import Checks, Expected, Regex, replies_of
from replay._trace.steps import Entry, Step, ToolCall, WorldRequest, read_entries, total_usage
from replay._trace.timeline import Redact, TimelineEvent, TraceFormatter, timeline_events

# What a test did with its trace, which the release gate asks about.
Use = Literal["checked", "proved no tools"]

_LONGEST_SUMMARY = 40


def is_in_trace(interaction: Interaction) -> bool:
    """Whether the agent asked for this itself, so that it is no spare and no background traffic."""
    if interaction.spare:
        return False
    return interaction.lane == "model" or not classify.background_kind(interaction.request)


class Trace:
    """What the agent did. Assertions raise `AssertionError` and show the whole trace."""

    __module__ = "replay"

    def __init__(
        self,
        interactions: Iterable[Interaction],
        *,
        output_tools: Collection[str] = (),
        hide: Redact = str,
        hosts: Hosts | None = None,
        on_use: Callable[[Use], None] = lambda use: None,
    ) -> None:
        self._entries = read_entries(filter(is_in_trace, interactions), output_tools)
        self._output_tools, self._hosts, self._on_use = output_tools, hosts, on_use
        self._phrases = TraceFormatter(hide)
        self._nothing = "The run has no model traffic that succeeded, so there is nothing to check."

    @property
    def steps(self) -> list[Step]:
        """The model requests that were answered. One that got an error is not a step."""
        return [entry for entry in self._entries if isinstance(entry, Step)]

    @property
    def tool_calls(self) -> list[ToolCall]:
        self._on_use("checked")
        return [call for step in self.steps for call in step.calls]

    @property
    def hosted_calls(self) -> list[ToolCall]:
        """Calls of tools that the provider ran."""
        return [call for step in self.steps for call in step.hosted_calls]

    @property
    def requests(self) -> list[WorldRequest]:
        """The world lane, stubbed or not."""
        return [entry for entry in self._entries if isinstance(entry, WorldRequest)]

    @property
    def final_text(self) -> str | None:
        steps = self.steps
        return steps[-1].reply.text if steps else None

    @property
    def replies(self) -> list[str]:
        """All that the model said, beside a call too, and each output as JSON text."""
        return [reply for step in self.steps for reply in replies_of(step)]

    @property
    def output(self) -> Any:
        """The arguments of the last call to one of `output_tools`, or `None`."""
        return next((step.outputs[-1] for step in reversed(self.steps) if step.outputs), None)

    @property
    def usage(self) -> Usage:
        return total_usage(self.steps)

    def only(self, *, system: Regex | None = None, offering: str | None = None) -> "Trace":
        """The steps whose system prompt matches and that offer this tool, with all `requests`."""
        if system is None and offering is None:
            raise ReplayError("only() needs system= or offering=.")

        def wanted(step: Step) -> bool:
            offered = (None, *step.prompt.tools, *step.prompt.hosted_tools)
            return offering in offered and (system is None or bool(re.search(system, step.system)))

        part = copy(self)
        part._entries = [e for e in self._entries if not isinstance(e, Step) or wanted(e)]
        if self.steps:
            labels = dict.fromkeys(self._phrases.conversation(step) for step in self.steps)
            part._nothing = "\n  ".join(["only() selected no model traffic. The run has:", *labels])
        return part

    def assert_called(
        self,
        name: str,
        args: Mapping[str, Any] | None = None,
        *,
        result: Regex | None = None,
        times: int | None = None,
    ) -> None:
        """A call has these arguments, perhaps among others, and a result that matches."""
        __tracebackhide__ = True
        checks = self._checks(forbidden=name if times == 0 else None)
        self._conclude(checks.called(_expect(name, args, result), times))

    def assert_not_called(self, name: str, args: Mapping[str, Any] | None = None) -> None:
        __tracebackhide__ = True
        self._conclude(self._checks(forbidden=name).not_called(_expect(name, args)))

    def assert_no_tools(self) -> None:
        """The model was offered tools and called none."""
        __tracebackhide__ = True
        self._conclude(self._checks().no_tools())
        self._on_use("proved no tools")

    def assert_requested(self, method: str, url: str, *, times: int | None = None) -> None:
        """The agent sent this request to the world. `url` may be a pattern."""
        __tracebackhide__ = True
        if not self._entries:
            self._conclude(["The run has no traffic, so there is nothing to check."])
        checks, pattern = Checks([], self._phrases, ()), UrlPattern(str(url), self._hosts)
        self._conclude(checks.requested(self.requests, method.upper(), pattern, times))

    def assert_order(self, *names: str, informed: bool = False) -> None:
        """First calls come in this order; if `informed`, each after the result before it."""
        __tracebackhide__ = True
        if not names or not all(isinstance(name, str) for name in names):
            raise ReplayError('assert_order takes names of tools: assert_order("first", "second").')
        if len(set(names)) < len(names):
            raise ReplayError("assert_order looks at first calls. For repeats, use assert_calls.")
        self._conclude(self._checks().order(names, informed))

    def assert_calls(
        self,
        expected: Iterable[str | tuple[str, Mapping[str, Any]]],
        *,
        order: Literal["exact", "any"] = "exact",
        extra: bool = False,
    ) -> None:
        """The whole list of calls, as names or `(name, args)`. `extra` allows others among them."""
        __tracebackhide__ = True
        if order not in ("exact", "any"):
            raise ReplayError(f'assert_calls takes order="exact" or "any", not {order!r}.')
        if isinstance(expected, str):
            raise ReplayError(f"assert_calls takes a list: assert_calls([{expected!r}]).")
        wanted = [_expect(item) if isinstance(item, str) else _expect(*item) for item in expected]
        if extra and not wanted:
            raise ReplayError("assert_calls([], extra=True) is true of any run.")
        self._conclude(self._checks().calls(wanted, order == "any", extra))

    def assert_grounded(self, claim: Regex, *, by: str, result: Regex | None = None) -> None:
        """A reply makes the claim, and each that does had a result of the tool `by` to go on."""
        __tracebackhide__ = True
        self._conclude(self._checks().grounded(claim, _expect(by, None, result)))

    def assert_within(
        self, *, steps: int | None = None, tool_calls: int | None = None, tokens: int | None = None
    ) -> None:
        """The run took at most so many. Tokens are input and output together."""
        __tracebackhide__ = True
        if steps is None and tool_calls is None and tokens is None:
            raise ReplayError("assert_within needs steps=, tool_calls= or tokens=.")
        self._conclude(self._checks().within(steps, tool_calls, tokens))

    def _checks(self, forbidden: str | None = None) -> Checks:
        __tracebackhide__ = True
        if not self.steps:
            self._conclude([self._nothing])
        checks = Checks(self.steps, self._phrases, self._output_tools)
        # A hosted tool's name in a request may carry a version that its calls lack.
        hosted = (name for step in self.steps for name in step.prompt.hosted_tools)
        if (
            forbidden
            and forbidden not in checks.offered
            and not any(forbidden in h for h in hosted)
        ):
            message = f"{forbidden} was never offered to the model, so forbidding it proves little."
            warnings.warn(
                message + did_you_mean(forbidden, checks.offered), ReplayWarning, stacklevel=3
            )
        return checks

    def _conclude(self, problem: Sequence[str]) -> None:
        __tracebackhide__ = True
        self._on_use("checked")
        if problem:
            raise AssertionError("\n".join([*problem, "", str(self)]))

    def __str__(self) -> str:
        lines = self._phrases.outline(self._entries) or ["(nothing)"]
        return "\n  ".join(["Trace:", *lines])

    def __repr__(self) -> str:
        return f"<Trace of {plural(len(self.steps), 'step')}>"


def entries_of(trace: Trace) -> Sequence[Entry]:
    """Return the trace's steps, failed steps and world requests, in the order they were made."""
    return trace._entries


def events_of(trace: Trace) -> Iterator[TimelineEvent]:
    """Return the trace's timeline, which the outline and every report render."""
    return timeline_events(trace._entries)


def summary(trace: Trace) -> list[str]:
    """The lines that open a cassette."""
    lines = trace._phrases.outline(trace._entries, results=False)
    if len(lines) <= _LONGEST_SUMMARY:
        return lines
    left_out = len(lines) - _LONGEST_SUMMARY + 1
    return [*lines[: _LONGEST_SUMMARY - 2], f"... {left_out} more", lines[-1]]


def _expect(name: str, args: Any = None, result: Regex | None = None) -> Expected:
    if not isinstance(name, str) or not (args is None or isinstance(args, Mapping)):
        raise ReplayError("A call is expected by its name, and optionally a dict of arguments.")
    return Expected(name, args, result)
