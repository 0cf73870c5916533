"""Which tool call made each world request, and which one started each sub-agent.

Nothing on the wire says so. A step's calls are running from its reply until a request brings their
results back, and they can have made only what was sent meanwhile, outside other arms of a fork.

An errand is the steps that one prompt leads to. It was delegated by a running call if that call's
arguments are in its prompt, or its answer is in the call's result. A request that could be the
delegate's or its caller's is the delegate's, unless the caller has other calls running too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import unquote_plus

from replay._interaction import urls
from replay._trace.conversations import StepNode, new_input
from replay._trace.steps import Entry, LoneCall, Step, ToolCall, WorldRequest, replies_of
from replay._trace.words import spelling, values_in

# Enough of a body to find a call's arguments in, however large an upload is.
_SEARCHED_BYTES = 65_536


class StepCall(NamedTuple):
    """A tool call with the step that asked for it."""

    step: Step
    call: ToolCall


@dataclass(frozen=True, slots=True)
class Maker:
    """What is known of who made a world request.

    Attributes:
        possible: The steps whose calls may have made it. Empty if no call was running.
        step: The one of them that did, or `None` if that cannot be told.
        call: The call that did, or `None` if that cannot be told.
    """

    possible: tuple[Step, ...] = ()
    step: Step | None = None
    call: ToolCall | None = None


class Delegation:
    """The ties between a whole run's calls, errands and world requests."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.lone_calls = [entry for entry in entries if isinstance(entry, LoneCall)]
        entries = [entry for entry in entries if not isinstance(entry, LoneCall)]
        self.steps = [entry for entry in entries if isinstance(entry, Step)]
        self._entries = entries  # Requests are looked up by identity, so they must stay alive.
        self._resumed_by = _resumptions(entries)
        # An errand is known by its first node.
        self._errands: dict[StepNode, StepNode] = {}
        self._callers: dict[StepNode, StepCall] = {}
        self._nested: set[StepNode] = set()
        self._makers: dict[int, Maker] = {}
        self._call_words: dict[int, set[str]] = {}
        for entry in entries:
            if not isinstance(entry, WorldRequest):
                self._errands[entry.node] = self._errand_of(entry.node)
        self._last_steps = {self._errands[step.node]: step for step in self.steps}
        self._follow(entries)

    def maker(self, request: WorldRequest) -> Maker:
        """Return who made `request`."""
        return self._makers[id(request)]

    def is_sub_agent(self, node: StepNode) -> bool:
        """Return whether the node's errand began while another step waited for a tool."""
        errand = self._errands[node]
        return errand in self._nested or errand in self._callers

    def caller_of(self, step: Step) -> StepCall | None:
        """Return the call that delegated the errand of `step`, if one did."""
        return self._callers.get(self._errands[step.node])

    def prompt_of(self, step: Step) -> str:
        """Return the text that the errand of `step` was started with."""
        return _prompt_text(self._errands[step.node])

    def delegates(self) -> Iterator[tuple[StepCall, Step]]:
        """Yield each call that delegated an errand, with that errand's last step."""
        for errand, caller in self._callers.items():
            if errand in self._last_steps:
                yield caller, self._last_steps[errand]

    def _errand_of(self, node: StepNode) -> StepNode:
        parent = node.parent
        if parent is None or new_input(node):
            return node
        # A sub-agent may be handed its caller's history, and so seem to continue it.
        resumption = self._resumed_by.get(parent, node)
        if resumption is not node and resumption not in self._errands:
            return node
        return self._errands[parent]

    def _follow(self, entries: Sequence[Entry]) -> None:
        running: list[Step] = []
        have_sent: set[Step] = set()
        for entry in entries:
            near = [step for step in running if not step.interaction.ran_beside(entry.interaction)]
            if isinstance(entry, WorldRequest):
                maker = self._makers[id(entry)] = self._find_maker(entry, near)
                have_sent.update(maker.possible)
                continue
            node = entry.node
            ended = {step for step in running if self._resumed_by.get(step.node) is node}
            if self._errands[node] is node:
                self._start_errand(node, [step for step in near if step not in ended])
            # A call whose result is never sent back is over once its agent, or the next, goes on.
            for step in near:
                has_acted = step in have_sent or step.system == node.system
                if step.node not in self._resumed_by and has_acted:
                    ended.add(step)
            if caller := self._callers.get(self._errands[node]):
                ended.discard(caller.step)
            running = [step for step in running if step not in ended]
            if isinstance(entry, Step) and entry.calls:
                running.append(entry)

    def _start_errand(self, node: StepNode, running: Sequence[Step]) -> None:
        if any(step.node in self._resumed_by for step in running):
            self._nested.add(node)
        # The same agent's next prompt is the user's, if no result is ever sent back.
        others = [s for s in running if s.node in self._resumed_by or s.system != node.system]
        if not others:
            return
        prompt = spelling(_prompt_text(node))
        last = self._last_steps.get(node)
        signs = {}
        callers = [StepCall(step, call) for step in reversed(others) for call in step.calls]
        for index, (_, call) in enumerate(callers):
            # A lone value, such as an order's number, may be in any agent's prompt.
            texts = (text for text in map(spelling, values_in(call.args)) if text.strip())
            is_passed = any(
                text in prompt and (text.count(" ") > 2 or text == spelling(new_input(node)))
                for text in texts
            )
            is_returned = last is not None and carries_reply(call, last)
            if is_passed or is_returned:
                signs[index] = is_passed + is_returned
        if signs:
            self._callers[node] = callers[max(signs, key=signs.__getitem__)]

    def _find_maker(self, request: WorldRequest, running: Sequence[Step]) -> Maker:
        busy = {id(caller.call) for step in running if (caller := self.caller_of(step))}
        callers = [StepCall(s, call) for s in running for call in self._running_calls(s, request)]
        callers = [caller for caller in callers if id(caller.call) not in busy]
        # A delegate in the very arm of the request rules out the calls of those above it.
        branch = request.interaction.branch
        for step in running:
            caller = self.caller_of(step)
            if caller and set(step.interaction.branch) & set(branch) - set(_branch(caller)):
                callers = [other for other in callers if other.step is not caller.step]
        possible = tuple(dict.fromkeys(caller.step for caller in callers))
        if len(callers) > 1:
            callers = self._likeliest(request, callers)
        if len(callers) == 1:
            return Maker(possible, *callers[0])
        if len({caller.step for caller in callers}) == 1:
            return Maker(possible, callers[0].step)
        return Maker(possible)

    def _running_calls(self, step: Step, request: WorldRequest) -> Sequence[ToolCall]:
        """Return the calls of `step` that may be running. A local call ends the one before it."""
        node = step.node
        if node.calls:
            return step.calls[: len(node.calls)]
        for call, local in zip(reversed(step.calls), reversed(node.local_calls), strict=True):
            has_started = local.requests_before <= len(self._makers)
            if has_started and not local.interaction.ran_beside(request.interaction):
                return [call]
        return step.calls

    def _likeliest(self, request: WorldRequest, callers: list[StepCall]) -> list[StepCall]:
        """Keep the calls that have the most of their arguments in `request`."""
        url = urls.split(request.url)
        body = request.body[:_SEARCHED_BYTES].decode(errors="replace")
        sent = set(spelling(unquote_plus(f"{url.path} {url.query} {body}")).split())
        scores = [len(self._words_of(caller.call) & sent) for caller in callers]
        best = max(scores)
        return [caller for caller, score in zip(callers, scores, strict=True) if score == best]

    def _words_of(self, call: ToolCall) -> set[str]:
        if id(call) not in self._call_words:
            self._call_words[id(call)] = set(spelling(" ".join(values_in(call.args))).split())
        return self._call_words[id(call)]


def carries_reply(call: ToolCall, step: Step) -> bool:
    """Return whether the result of `call` holds what the model said in `step`."""
    result = spelling(call.result or "")
    return any(reply.strip() and reply in result for reply in map(spelling, replies_of(step)))


def _branch(caller: StepCall) -> tuple[tuple[int, int], ...]:
    return caller.step.interaction.branch


def _prompt_text(node: StepNode) -> str:
    said = (message.text for message in node.messages if message.role == "user")
    return "\n".join([node.system, *said])


def _resumptions(entries: Sequence[Entry]) -> dict[StepNode, StepNode]:
    """Return the request that takes up each step with calls: the first with a result, if any."""
    found: dict[StepNode, StepNode] = {}
    for node in (entry.node for entry in entries if not isinstance(entry, WorldRequest)):
        parent = node.parent
        if parent and (parent.calls or parent.local_calls):
            first = found.setdefault(parent, node)
            if first.informed == parent.informed != node.informed:
                found[parent] = node
    return found
