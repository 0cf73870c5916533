"""`Trace`: what the agent did, as facts to read, assertions to make and a value to compare."""

import json
import re
import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Literal

from replay._errors import ReplayError, ReplayWarning, assertion_with_trace
from replay._interaction.messages import Interaction
from replay._interaction.urls import Hosts, without_loopback_port
from replay._matching.classify import SAFE_METHODS
from replay._providers import registry
from replay._providers.base import Usage
from replay._providers.socket_turns import with_socket_turns
from replay._text import plural
from replay._trace.assertions import AnyRegex, Checks, Expected
from replay._trace.delegation import Delegation
from replay._trace.doubts import doubts_about_call
from replay._trace.request_pattern import RequestPattern
from replay._trace.steps import (
    Entry,
    FailedStep,
    LoneCall,
    Step,
    ToolCall,
    WorldRequest,
    is_in_trace,
    read_entries,
    replies_of,
    total_usage,
)
from replay._trace.timeline import Redact, TimelineEvent, TraceFormatter, timeline_events
from replay._trace.turns import Placed, place_in_turns
from replay._trace.unread import (
    calls_in_text,
    has_uncounted_tokens,
    unread_traffic,
    unseen_hosted_calls,
    watched_tools,
)

# What a test did with its trace, which the release gate asks about: it read the tool calls or made
# an assertion; `assert_no_tools` passed; an assertion passed with a warning, which is no check.
Use = Literal["checked", "proved no tools", "warned"]

_LONGEST_SUMMARY = 40
_MOST_REASONS = 5
_NO_STEPS = "The run has no model traffic that succeeded, so there is nothing to check."
_UNCOUNTED = (
    "A reply was cancelled before it had reported all its tokens, so the budget cannot be checked."
)


class _WholeRun:
    """All of a run's traffic, which the traces of its agents and its turns share."""

    def __init__(self, sent: list[Interaction], entries: list[Entry]) -> None:
        self._sent = sent
        self._entries = entries

    @cached_property
    def delegation(self) -> Delegation:
        return Delegation(self._entries)

    @cached_property
    def placed(self) -> list[Placed]:
        return place_in_turns(self._sent, self._entries, self.delegation)


class Trace:
    """What the agent did, read from its traffic. Get one from `run.trace` or `cassette.trace`.

    An assertion that fails raises `AssertionError` and shows the whole trace, as `str(trace)`
    does. An assertion also fails if the run holds nothing for it to check, and one of absence
    fails if some model traffic could not be read. Regexes are searched for, not matched whole.

    Two traces are equal if they have the same prompts, replies, tool calls, results, model errors
    and world requests, in the same order. Ids, token counts, models and their parameters, offered
    tools, headers and loopback ports do not count, nor does a cancelled request that is no write.
    """

    __module__ = "replay"

    def __init__(
        self,
        interactions: Iterable[Interaction],
        *,
        output_tools: Collection[str] = (),
        redact: Redact = str,
        hosts: Hosts | None = None,
        on_use: Callable[[Use], None] = lambda use: None,
    ) -> None:
        interactions = with_socket_turns(interactions)
        self._sent = [sent for sent in interactions if not (sent.spare or sent.aside)]
        self._entries = read_entries(filter(is_in_trace, self._sent), output_tools)
        self._whole = _WholeRun(self._sent, self._entries)
        # In a part of a run, the requests and lone calls that may not be its own, by identity.
        self._doubtful: dict[int, WorldRequest | LoneCall] = {}
        self._output_tools = output_tools
        self._hosts = hosts
        self._on_use = on_use
        self._formatter = TraceFormatter(redact)
        self._no_steps_message = _NO_STEPS
        # What follows the first line of a failure, to say which part of the run was checked.
        self._scope = ""

    @property
    def steps(self) -> list[Step]:
        """The model requests that were answered. One that got an error is not a step."""
        return [step for step in callers_of(self) if not isinstance(step, LoneCall)]

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls of the agent's own tools, in order, without those of `output_tools`."""
        self._on_use("checked")
        return [call for step in callers_of(self) for call in step.calls]

    @property
    def hosted_calls(self) -> list[ToolCall]:
        """The calls of tools that the provider ran, such as a web search, in order."""
        return [call for step in self.steps for call in step.hosted_calls]

    @property
    def requests(self) -> list[WorldRequest]:
        """The requests that the agent sent to the world, stubbed or not, in order."""
        return [entry for entry in self._entries if isinstance(entry, WorldRequest)]

    @property
    def final_text(self) -> str | None:
        """The text of the last step, or `None` if it has none. Reasoning is not text."""
        steps = self.steps
        if not steps:
            return None
        return steps[-1].reply.text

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
        """The `input_tokens` (cached ones too) and `output_tokens` (reasoning too) of all steps."""
        return total_usage(self.steps)

    def only(self, *, system: AnyRegex | None = None, offering: str | None = None) -> "Trace":
        """Return the trace of one agent among several.

        Its `requests` are those that its calls made, and those that may be its own or another
        agent's. Forbidding a request also covers those that were made outside any call.

        Args:
            system: Keep the steps whose system prompt matches this regex.
            offering: Keep the steps that offer the tool of this name.
        """
        if system is None and offering is None:
            raise ReplayError("only() needs system= or offering=.")

        def wanted(step: Step) -> bool:
            offered = (None, *step.prompt.tools, *step.prompt.hosted_tools)
            return offering in offered and (system is None or bool(re.search(system, step.system)))

        part = self._of_steps(set(filter(wanted, self.steps)))
        if self.steps:
            labels = dict.fromkeys(self._formatter.conversation(step) for step in self.steps)
            part._no_steps_message = "\n  ".join(
                ["only() selected no model traffic. The run has:", *labels]
            )
        return part

    def turn(self, n: int) -> "Trace":
        """Return the trace of one user turn, with its sub-agents and its world requests.

        Args:
            n: The turn's number, counted from 1, or from the end if negative: -1 is the last.
        """
        __tracebackhide__ = True
        placed = self._whole.placed
        count = placed[-1].turn if self._whole.delegation.steps else 0
        if type(n) is not int or n == 0:
            raise ReplayError(f"Turns are counted from 1, or from -1 for the last, not {n!r}.")
        if abs(n) > count:
            raise ReplayError(f"There is no turn {n}: the run has {plural(count, 'user turn')}.")
        number = n if n > 0 else count + 1 + n
        inside = {id(item.entry) for item in placed if item.turn == number}
        beside = {id(item.entry) for item in placed if item.other_turn == number}
        near = inside | beside
        part = copy(self)
        part._scope = f" (turn {number} of {count})"
        part._sent = [item.interaction for item in placed if number in (item.turn, item.other_turn)]
        part._entries = [entry for entry in self._entries if id(entry) in inside]
        part._doubtful = {key: sent for key, sent in self._doubtful.items() if key in near}
        for entry in self._entries:
            if isinstance(entry, WorldRequest | LoneCall) and id(entry) in beside:
                part._doubtful[id(entry)] = entry
        if self.steps:
            part._no_steps_message = (
                f"Turn {number} has no step here, so there is nothing to check."
            )
        return part

    def _of_steps(self, steps: set[Step]) -> "Trace":
        """Return the part of the trace that holds `steps` and their requests."""
        part = copy(self)
        if len(steps) == len(self.steps):
            return part
        part._entries = []
        part._doubtful = dict(self._doubtful)
        numbers = {step.number for step in steps}
        for entry in self._entries:
            if isinstance(entry, LoneCall):
                if entry.number in numbers:
                    part._entries.append(entry)
                continue
            if not isinstance(entry, WorldRequest):
                if isinstance(entry, FailedStep) or entry in steps:
                    part._entries.append(entry)
                continue
            maker = self._whole.delegation.maker(entry)
            is_possible = not steps.isdisjoint(maker.possible)
            is_own = maker.step in steps or (is_possible and steps.issuperset(maker.possible))
            if is_own or (is_possible and maker.step is None):
                part._entries.append(entry)
            if not is_own and (is_possible or not maker.possible):
                part._doubtful[id(entry)] = entry
        return part

    def assert_called(
        self,
        name: str,
        args: Mapping[str, Any] | None = None,
        *,
        result: AnyRegex | None = None,
        times: int | None = None,
    ) -> None:
        """Assert that the model called a tool.

        Args:
            name: The tool's name.
            args: Arguments that the call has, perhaps among others. Values compare with `==`,
                so matchers such as `pytest.approx` work.
            result: A regex that the call's result matches.
            times: The exact number of such calls. By default, one or more.
        """
        __tracebackhide__ = True
        expected = _expect(name, args, result)
        checks = self._checks()
        problem = checks.called(expected, times)
        if times == 0:
            self._conclude(problem or self._forbid(checks, expected), self._doubts(expected))
        elif times is None:
            self._conclude(problem)
        else:
            self._conclude(problem or self._unseen_calls(checks, name))

    def assert_not_called(self, name: str, args: Mapping[str, Any] | None = None) -> None:
        """Assert that the model did not call a tool, hosted or not.

        Args:
            name: The tool's name, or an MCP server's. One that was never offered gives a
                `ReplayWarning`.
            args: Forbid only the calls that have these arguments, perhaps among others. One that
                the tool lacks, or that differs from a call's only in type, gives a warning too.
        """
        __tracebackhide__ = True
        expected = _expect(name, args)
        self._conclude(self._forbid(self._checks(), expected), self._doubts(expected))

    def assert_no_tools(self) -> None:
        """Assert that the model was offered tools and called none, hosted or not."""
        __tracebackhide__ = True
        checks = self._checks()
        problem = checks.no_tools()
        if not any(step.calls or step.hosted_calls for step in callers_of(self)):
            problem = self._unseen_calls(checks) or self._unseen_hosted_calls() or problem
        self._conclude(problem)
        self._on_use("proved no tools")

    def assert_requested(self, method: str, url: AnyRegex, *, times: int | None = None) -> None:
        """Assert that the agent sent a request to the world, stubbed or not.

        Args:
            method: The HTTP method, in any case, or "*" for any.
            url: A URL, a pattern such as "/orders/{id}" or "*", or a compiled regex.
            times: The exact number of such requests. By default, one or more.
        """
        __tracebackhide__ = True
        world = [request.interaction.request for request in self.requests]
        pattern = RequestPattern(method, url, self._hosts, world, self._formatter)
        if self._whole.delegation.steps and not self.steps:
            self._conclude([self._no_steps_message])
        if not self._entries:
            self._conclude(
                self._unread() or ["The run has no traffic, so there is nothing to check."]
            )
        own = [request for request in self.requests if id(request) not in self._doubtful]
        sent = [request.interaction.request for request in own]
        asked = (each.request for each in self._sent if each.lane == "model")
        sent += filter(pattern.names, filter(registry.was_the_worlds, asked))
        problem = Checks([], self._formatter, ()).requested(sent, pattern, times)
        if problem or times is not None:
            problem += self._perhaps_requested(pattern)
        if times == 0:
            others = [s.request for s in self._sent if s.lane == "model" or not is_in_trace(s)]
            self._conclude(problem or self._unread(), pattern.doubts(world, others))
        else:
            self._conclude(problem)

    def assert_order(self, *names: str, informed: bool = False) -> None:
        """Assert that each tool was called, and that the first calls came in this order.

        Args:
            *names: The tools' names, each once.
            informed: Also require that each result had reached the model before it asked for
                the next tool, so that parallel calls fail.
        """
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
        """Assert the whole list of tool calls.

        Args:
            expected: Each call as a name, or as `(name, args)` with some of its arguments.
            order: "exact" for this order, or "any".
            extra: Allow other calls among the expected ones.
        """
        __tracebackhide__ = True
        ordering = str(order).strip().lower()
        if ordering not in ("exact", "any"):
            raise ReplayError(f'assert_calls takes order="exact" or "any", not {order!r}.')
        if isinstance(expected, str):
            raise ReplayError(f"assert_calls takes a list: assert_calls([{expected!r}]).")
        wanted = [_expect(item) if isinstance(item, str) else _expect(*item) for item in expected]
        if extra and not wanted:
            raise ReplayError("assert_calls([], extra=True) is true of any run.")
        checks = self._checks()
        problem = checks.calls(wanted, ordering == "any", extra)
        if not (problem or extra):
            problem = self._unseen_calls(checks)
        self._conclude(problem, () if wanted else self._uncounted_hosted_calls())

    def assert_grounded(self, claim: AnyRegex, *, by: str, result: AnyRegex | None = None) -> None:
        """Assert that a reply makes a claim, and that each such reply had a tool's result first.

        Args:
            claim: A regex that finds the claim in a reply.
            by: The name of the tool whose result must have reached that conversation, itself or
                through the answer of a sub-agent.
            result: A regex that this result matches.
        """
        __tracebackhide__ = True
        self._conclude(
            self._checks().grounded(claim, _expect(by, None, result), self._whole.delegation)
        )

    def assert_within(
        self, *, steps: int | None = None, tool_calls: int | None = None, tokens: int | None = None
    ) -> None:
        """Assert that the run kept to its budgets. Give at least one.

        Args:
            steps: The most steps allowed.
            tool_calls: The most tool calls allowed.
            tokens: The most tokens allowed, input and output together. This fails if a step
                reports no usage, or a reply was cancelled halfway.
        """
        __tracebackhide__ = True
        if steps is None and tool_calls is None and tokens is None:
            raise ReplayError("assert_within needs steps=, tool_calls= or tokens=.")
        checks = self._checks()
        problem = checks.within(steps, tool_calls, tokens) or self._unread()
        if not problem and tokens is not None and any(map(has_uncounted_tokens, self._entries)):
            problem = [_UNCOUNTED]
        if not problem and tool_calls is not None:
            problem = self._unseen_calls(checks)
        self._conclude(problem, self._uncounted_hosted_calls() if tool_calls == 0 else ())

    def _checks(self) -> Checks:
        __tracebackhide__ = True
        if not callers_of(self):
            self._conclude([self._no_steps_message, *_listed(self._unread_traffic())])
        return Checks(callers_of(self), self._formatter, self._output_tools)

    def _forbid(self, checks: Checks, expected: Expected) -> list[str]:
        problem = checks.not_called(expected) or self._unseen_calls(checks, expected.name)
        return problem or self._unseen_hosted_calls(expected.name)

    def _unseen_hosted_calls(self, name: str | None = None) -> list[str]:
        reasons = unseen_hosted_calls(self._entries, name, self._formatter)
        if not reasons:
            return []
        headline = "The provider may have run a hosted tool in a reply whose end was not seen."
        return [headline, *_listed(reasons)]

    def _unread_traffic(self) -> list[str]:
        entries = [*self._entries, *self._doubtful.values()]
        return unread_traffic(entries, filter(is_in_trace, self._sent), self._formatter)

    def _unread(self) -> list[str]:
        """Say why no absence can be shown, if some model traffic could not be read."""
        reasons = self._unread_traffic()
        if not reasons:
            return []
        return [
            "Some model traffic could not be read, so the trace cannot show what was not done.",
            *_listed(reasons),
            "",
            "Traffic that is not the agent's own can go inside `with run.aside():`.",
        ]

    def _unseen_calls(self, checks: Checks, name: str | None = None) -> list[str]:
        """Say why the trace may lack a call of the tool `name`, or of any tool."""
        tools = checks.offered if name is None else {name}
        run = self._whole.delegation
        watched = watched_tools([*run.steps, *run.lone_calls])
        written = [
            f"{self._formatter.text(tool)} in step {step.number}: "
            + self._formatter.text(step.reply.text or "", 200)
            for step, tool in calls_in_text(self.steps, tools, self._output_tools, watched)
            if name in (None, tool)
        ]
        if written:
            headline = "The model's text holds a call that the trace lacks, and which may have run."
            advice = "Put the tool's function under @replay.tool, and the trace has its real calls."
            return [headline, *_listed(written), "", advice]
        perhaps = [
            self._formatter.call(call.name, call.args)
            for entry in self._doubtful.values()
            if isinstance(entry, LoneCall)
            for call in entry.calls
            if name in (None, call.name)
        ]
        if perhaps:
            return ["A call between two turns may belong to either.", *_listed(perhaps)]
        return self._unread()

    def _perhaps_requested(self, pattern: RequestPattern) -> list[str]:
        found = [
            self._formatter.request(request)
            for request in self._doubtful.values()
            if isinstance(request, WorldRequest) and pattern.matches(request.interaction.request)
        ]
        if not found:
            return []
        headline = f"{pattern} was requested in the run, perhaps by this agent or in this turn."
        return [headline, *_listed(found)]

    def _doubts(self, forbidden: Expected) -> Iterator[str]:
        steps = callers_of(self)
        return doubts_about_call(
            forbidden.name, forbidden.args or {}, steps, self._output_tools, self._formatter
        )

    def _uncounted_hosted_calls(self) -> Iterator[str]:
        for call in self.hosted_calls:
            yield (
                f"The provider ran {self._formatter.text(call.name)}, and hosted calls are not "
                "counted here. To forbid them too, use assert_no_tools()."
            )

    def _conclude(self, problem: Sequence[str], doubts: Iterable[str] = ()) -> None:
        """Fail with `problem`, or else warn of the first doubt, or else pass."""
        __tracebackhide__ = True
        if not problem and (doubt := next(iter(doubts), None)):
            self._on_use("warned")
            warnings.warn(doubt, ReplayWarning, stacklevel=3)
            return
        self._on_use("checked")
        if problem:
            raise assertion_with_trace(
                "\n".join([problem[0] + self._scope, *problem[1:], "", str(self)])
            )

    def _actions(self) -> tuple[Hashable, ...]:
        # A cassette must equal its run. It lacks a request that was still under way, and a replay
        # need not make one that lost a race.
        return tuple(_action(entry) for entry in self._entries if not _is_unanswered(entry))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Trace):
            return NotImplemented
        return self._actions() == other._actions()

    def __hash__(self) -> int:
        return hash(self._actions())

    def __str__(self) -> str:
        lines = self._formatter.outline(events_of(self)) or ["(nothing)"]
        return "\n  ".join(["Trace:", *lines])

    def __repr__(self) -> str:
        return f"<Trace of {plural(len(self.steps), 'step')}>"


def entries_of(trace: Trace) -> Sequence[Entry]:
    """Return the trace's steps, failed steps and world requests, in the order they were made."""
    return [entry for entry in trace._entries if not isinstance(entry, LoneCall)]


def callers_of(trace: Trace) -> list[Step]:
    """Return all that holds the trace's tool calls: its steps and its lone calls, in order."""
    return [entry for entry in trace._entries if isinstance(entry, Step)]


def events_of(trace: Trace) -> Iterator[TimelineEvent]:
    """Return the trace's timeline, which the outline and every report render."""
    return timeline_events(trace._entries, trace._whole.delegation)


def summary(trace: Trace) -> list[str]:
    """Return the short outline that opens a cassette's file."""
    return trace._formatter.outline(events_of(trace), results=False, longest=_LONGEST_SUMMARY)


def _listed(reasons: Sequence[str]) -> list[str]:
    """Lay out the first few of `reasons` under a headline."""
    if not reasons:
        return []
    lines = ["", *(f"  {reason}" for reason in reasons[:_MOST_REASONS])]
    if len(reasons) > _MOST_REASONS:
        lines.append(f"  ... {len(reasons) - _MOST_REASONS} more")
    return lines


def _expect(name: str, args: Any = None, result: AnyRegex | None = None) -> Expected:
    if not isinstance(name, str) or not (args is None or isinstance(args, Mapping)):
        raise ReplayError("A call is expected by its name, and optionally a dict of arguments.")
    return Expected(name, args, result)


def _is_unanswered(entry: Entry) -> bool:
    sent = entry.interaction
    if isinstance(entry, Step):
        return False
    if sent.cancellation:  # A write may have taken effect all the same.
        return sent.lane == "model" or sent.request.method in SAFE_METHODS
    return sent.response is None and sent.error is None


def _action(entry: Entry) -> Hashable:
    """Reduce an entry to what counts when traces are compared."""
    if isinstance(entry, FailedStep):
        return entry
    if isinstance(entry, WorldRequest):
        error = entry.interaction.error
        url = without_loopback_port(entry.url)
        return entry.method, url, entry.body, entry.status, error and error.kind
    step = {
        "conversation": entry.conversation,
        "system": entry.system,
        "messages": [message.without_ids() for message in entry.messages],
        "reply": (entry.reply.text, entry.reply.error, entry.reply.finished),
        "calls": [(call.name, call.args, call.result) for call in entry.calls],
        "hosted_calls": [(call.name, call.args, call.result) for call in entry.hosted_calls],
        "outputs": entry.outputs,
    }
    # As JSON text, arguments can be hashed, `true` is not `1`, and NaN equals itself.
    return json.dumps(step, sort_keys=True)
