"""The logic of each assertion, and the pairing of expected calls with actual ones.

A check returns the lines that say what is wrong, or no lines if the assertion holds.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from typing import Any

from replay._errors import did_you_mean
from replay._interaction.messages import Request
from replay._text import plural
from replay._trace.delegation import Delegation, carries_reply
from replay._trace.offers import calls_under, local_names
from replay._trace.request_pattern import RequestPattern
from replay._trace.steps import LoneCall, Step, ToolCall, replies_of, total_usage
from replay._trace.timeline import TraceFormatter

AnyRegex = str | re.Pattern[str]
# Whether the expectation at one index accepts the call at another.
Fits = Callable[[int, int], bool]
# An index into each side; `None` where the other side's item has no partner.
Row = tuple[int | None, int | None]


@dataclass(frozen=True, slots=True)
class Expected:
    """A call that a test expects: its name, some of its arguments, and a regex for its result."""

    name: str
    args: Mapping[str, Any] | None = None
    result: AnyRegex | None = None

    def fits(self, call: ToolCall) -> bool:
        return call.name == self.name and not self.wrong_arguments(call) and self.fits_result(call)

    def wrong_arguments(self, call: ToolCall) -> list[str]:
        actual = call.args if isinstance(call.args, dict) else {}
        # The expected value is on the left, and `==` is the operator, as matchers require.
        return [
            name
            for name, value in (self.args or {}).items()
            if not (name in actual and value == actual[name])
        ]

    def fits_result(self, call: ToolCall) -> bool:
        if self.result is None:
            return True
        return call.result is not None and bool(re.search(self.result, call.result))


class Checks:
    """The checks behind the assertions of `Trace`, over one list of steps and lone calls."""

    def __init__(
        self, steps: Sequence[Step], formatter: TraceFormatter, output_tools: Iterable[str]
    ) -> None:
        self._steps = steps
        self._formatter = formatter
        self._calls = [call for step in steps for call in step.calls]
        self._hosted = [call for step in steps for call in step.hosted_calls]
        self._askers = {id(call): step for step in steps for call in step.calls}
        self.offered = {
            name for step in steps for name in (*step.prompt.tools, *step.prompt.hosted_tools)
        }
        self.offered |= local_names(steps)
        self.offered.difference_update(output_tools)

    def called(self, expected: Expected, times: int | None) -> list[str]:
        """Check that a call fits `expected`, or that exactly `times` do."""
        count = sum(map(expected.fits, self._calls))
        if count == times or (times is None and count):
            return []
        name = expected.name
        wanted = self._expected(expected)
        namesakes = [call for call in self._calls if call.name == name]
        if not namesakes:
            return [f"{name} was never called.{self._why_not(name)}", "", f"  expected: {wanted}"]
        headline = f"{name} was called, but not as expected."
        if count:
            headline = f"{name} was called {plural(count, 'time')}, not {times}."
        actual = [f"  actual:   {self._call(c)}{self._objection(expected, c)}" for c in namesakes]
        return [headline, "", f"  expected: {wanted}", *actual]

    def not_called(self, expected: Expected) -> list[str]:
        """Check that no call fits `expected`, hosted or not, by any name that its tool has."""
        calls = (call for step in self._steps for call in calls_under(expected.name, step))
        found = [call for call in calls if replace(expected, name=call.name).fits(call)]
        return self._forbidden(f"{expected.name} was called, and must not be.", found)

    def no_tools(self) -> list[str]:
        """Check that tools were offered and none was called."""
        found = self._calls + self._hosted
        if not found and not self.offered:
            return ["No tool was offered to the model, so it could not have called one."]
        return self._forbidden(f"Expected no tool calls, but there were {len(found)}.", found)

    def order(self, names: Sequence[str], informed: bool) -> list[str]:
        """Check that the first calls of `names` come in that order."""
        first: dict[str, ToolCall] = {}
        for call in self._calls:
            if call.name in names:
                first.setdefault(call.name, call)
        actual = list(first)
        remarks = ["" if a == b else "<- differs" for a, b in zip(names, actual, strict=False)]
        table = ["", *_side_by_side(names, actual, remarks)]
        for name in names:
            if name not in first:
                return [f"{name} was never called.{self._why_not(name)}", *table]
        for before, after in pairwise(names):
            if actual.index(after) < actual.index(before):
                return [f"{after} was called before {before}, not after it.", *table]
        for before, after in pairwise(names):
            if informed and not self._knows(self._askers[id(first[after])], first[before]):
                return [f"The model asked for {after} before it had the result of {before}."]
        return []

    def calls(self, expected: Sequence[Expected], any_order: bool, extra: bool) -> list[str]:
        """Check that the calls pair up with `expected`."""
        pair = in_any_order if any_order else in_order
        calls = self._calls
        rows = pair(len(expected), len(calls), lambda i, j: expected[i].fits(calls[j]))
        has_missing = any(j is None for _, j in rows)
        has_unexpected = not extra and any(i is None for i, _ in rows)
        if not (has_missing or has_unexpected):
            return []
        left = [""] * len(rows)
        right = [""] * len(rows)
        remarks = [""] * len(rows)
        for row, (i, j) in enumerate(rows):
            if i is not None:
                left[row] = self._expected(expected[i])
            elif not extra:
                remarks[row] = "<- not expected"
            if j is not None:
                right[row] = self._call(calls[j])
            else:
                remarks[row] = "<- missing"
        table = _side_by_side(left, right, remarks)
        return ["The tool calls are not the expected ones.", "", *table]

    def grounded(self, claim: AnyRegex, by: Expected, run: Delegation) -> list[str]:
        """Check that each reply that makes `claim` had a result of `by`, from anywhere in `run`."""
        claims = [
            (step, reply)
            for step in self._steps
            for reply in replies_of(step)
            if re.search(claim, reply)
        ]
        if not claims:
            return [f"No reply matches {self._regex(claim)}, so there is no claim to check."]
        sources = _Sources(claim, by, run)
        for step, reply in claims:
            if not sources.have_reached(step):
                matching = f" matching {self._regex(by.result)}" if by.result else ""
                why_not = "" if sources.exist else self._why_not(by.name)
                return [
                    f"The model made this claim in step {step.number} without having a result "
                    f"of {by.name}{matching}.{why_not}",
                    "",
                    f"  {self._formatter.text(reply, 300)}",
                ]
        return []

    def within(self, steps: int | None, tool_calls: int | None, tokens: int | None) -> list[str]:
        """Check that the run kept to each budget that is not `None`."""
        asked = [step for step in self._steps if not isinstance(step, LoneCall)]
        if not asked and (steps is not None or tokens is not None):
            return ["The run has no model traffic, so there are no steps or tokens to count."]
        usage = total_usage(asked)
        budgets = (
            ("step", steps, len(asked)),
            ("tool call", tool_calls, len(self._calls)),
            ("token", tokens, usage.input_tokens + usage.output_tokens),
        )
        over = [
            f"The run took {plural(spent, noun)}, over its budget of {budget:,}."
            for noun, budget, spent in budgets
            if budget is not None and spent > budget
        ]
        if tokens is not None and not over:
            for step in asked:
                if not step.reply.usage.input_tokens + step.reply.usage.output_tokens:
                    return [
                        f"Step {step.number} reports no token usage, so the budget cannot be "
                        "checked. For an OpenAI stream, ask for it with "
                        'stream_options={"include_usage": True}.'
                    ]
        return over

    def requested(
        self, requests: Sequence[Request], wanted: RequestPattern, times: int | None
    ) -> list[str]:
        """Check that a request matches, or that exactly `times` do."""
        count = sum(map(wanted.matches, requests))
        if count == times or (times is None and count):
            return []
        if count:
            return [f"{wanted} was requested {plural(count, 'time')}, not {times}."]
        return [f"{wanted} was never requested."]

    def _knows(self, step: Step, call: ToolCall) -> bool:
        return step.knows(self._askers[id(call)], call)

    def _forbidden(self, headline: str, calls: Sequence[ToolCall]) -> list[str]:
        if not calls:
            return []
        return [headline, "", *(f"  step {call.step}: {self._call(call)}" for call in calls)]

    def _why_not(self, name: str) -> str:
        if any(call.name == name for call in self._hosted):
            return " The provider ran it: see trace.hosted_calls."
        if name in self.offered or any(call.name == name for call in self._calls):
            return ""
        return f" It was not offered to the model.{did_you_mean(name, self.offered)}"

    def _objection(self, expected: Expected, call: ToolCall) -> str:
        if wrong := expected.wrong_arguments(call):
            return f"   <- differs in {', '.join(wrong)}"
        if expected.fits_result(call):
            return ""
        if call.result is None:
            return "   <- no result was sent back"
        return f"   <- its result is {self._formatter.text(call.result)}"

    def _call(self, call: ToolCall) -> str:
        return self._formatter.call(call.name, call.args)

    def _expected(self, expected: Expected) -> str:
        call = self._formatter.call(expected.name, expected.args)
        if expected.result:
            return f"{call} -> {self._regex(expected.result)}"
        return call

    def _regex(self, regex: AnyRegex) -> str:
        if isinstance(regex, re.Pattern):
            regex = regex.pattern
        return f"/{self._formatter.text(regex)}/"


class _Sources:
    """The calls whose results can ground a claim: a tool's own, and those that pass them on."""

    def __init__(self, claim: AnyRegex, by: Expected, run: Delegation) -> None:
        self._claim = claim
        self._run = run
        calls = [(step, call) for step in (*run.steps, *run.lone_calls) for call in step.calls]
        self.exist = any(call.name == by.name for _, call in calls)
        self._calls = [(step, call) for step, call in calls if by.fits(call)]
        # A delegate ends before its caller does, so one pass follows any depth.
        for (step, call), last in sorted(run.delegates(), key=lambda pair: pair[1].number):
            is_passed_on = carries_reply(call, last) or re.search(claim, call.result or "")
            if is_passed_on and self.have_reached(last):
                self._calls.append((step, call))

    def have_reached(self, step: Step) -> bool:
        """Whether `step` had such a result, or was told the claim by a caller that had one."""
        if any(step.knows(asker, call) for asker, call in self._calls):
            return True
        caller = self._run.caller_of(step)
        if caller is None or not re.search(self._claim, self._run.prompt_of(step)):
            return False
        return self.have_reached(caller.step)


def in_order(expected: int, actual: int, fits: Fits) -> list[Row]:
    """The longest pairing that keeps both orders."""
    start = 0
    while start < min(expected, actual) and fits(start, start):
        start += 1
    best = [[0] * (actual - start + 1) for _ in range(expected - start + 1)]
    for i in reversed(range(expected - start)):
        for j in reversed(range(actual - start)):
            if fits(start + i, start + j):
                best[i][j] = best[i + 1][j + 1] + 1
            else:
                best[i][j] = max(best[i + 1][j], best[i][j + 1])
    rows: list[Row] = [(index, index) for index in range(start)]
    i = j = start
    while i < expected or j < actual:
        if i < expected and j < actual and fits(i, j):
            rows.append((i, j))
            i += 1
            j += 1
        elif j == actual or (
            i < expected and best[i - start + 1][j - start] >= best[i - start][j - start + 1]
        ):
            rows.append((i, None))
            i += 1
        else:
            rows.append((None, j))
            j += 1
    return rows


def in_any_order(expected: int, actual: int, fits: Fits) -> list[Row]:
    """A maximum bipartite matching. Taking the first fit could rob a stricter expectation."""
    options = [[j for j in range(actual) if fits(i, j)] for i in range(expected)]
    partner: dict[int, int] = {}

    def place(i: int, tried: set[int]) -> bool:
        for j in sorted(options[i], key=partner.__contains__):  # Free ones first.
            if j not in tried:
                tried.add(j)
                if j not in partner or place(partner[j], tried):
                    partner[j] = i
                    return True
        return False

    unplaced = [i for i in range(expected) if not place(i, set())]
    return [*((partner.get(j), j) for j in range(actual)), *((i, None) for i in unplaced)]


def _side_by_side(
    expected: Sequence[str], actual: Sequence[str], remarks: Sequence[str]
) -> list[str]:
    """Lay out two indented columns under their headings, with a remark after each row."""
    table = [("expected", "actual", ""), *zip_longest(expected, actual, remarks, fillvalue="")]
    left = max(len(row[0]) for row in table)
    right = max(len(row[1]) for row in table)
    return ["  " + f"{a:<{left}}   {b:<{right}}   {remark}".rstrip() for a, b, remark in table]
