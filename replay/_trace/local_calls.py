"""The calls that `replay.tool` noted, and the step that led to each.

A step is open from its reply until a request continues it. Among the open steps that did not run
beside it, a local call is, in order of preference,

1. the running of a call that the model asked for, which the trace already has;
2. a call of the last step whose text calls the tool, as a code agent's does;
3. a call of the last step that is waiting for a result.

Otherwise it is a lone call, which the application made by itself.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from replay._interaction.json_body import NOT_JSON, parse, to_text
from replay._interaction.messages import Interaction
from replay._providers.base import Call
from replay._trace.conversations import LocalCall, StepNode, lineage, new_input
from replay._trace.words import bare_name, spelling, values_in

# Frameworks cut long results short.
_WORDS_SOUGHT = 12


@dataclass(frozen=True, slots=True)
class _OpenStep:
    """A step that may still lead to calls, with the indexes of its calls that have not yet run."""

    node: StepNode
    interaction: Interaction
    not_run: list[int]


class LocalCalls:
    """The placing of a run's local calls. Give it the run's steps and calls in order."""

    def __init__(self, nodes: Iterable[StepNode]) -> None:
        self._resumed = {node.parent for node in nodes if node.parent and not new_input(node)}
        self._open: list[_OpenStep] = []
        self._step_count = 0

    def add_step(self, node: StepNode, interaction: Interaction) -> None:
        """Open a step, and close those that it follows."""
        self._step_count += 1
        self._open = [step for step in self._open if not self._ends(step, node, interaction)]
        self._open.append(_OpenStep(node, interaction, list(range(len(node.calls)))))

    def add_call(self, interaction: Interaction, requests_before: int) -> LocalCall | None:
        """Give a call to its step. Return it if it is a lone call."""
        call = _read(interaction, self._step_count, requests_before)
        near = [s for s in reversed(self._open) if not s.interaction.ran_beside(interaction)]
        if _take_as_asked(call, near):
            return None
        nodes = [step.node for step in near]
        calling = (node for node in nodes if _is_called_in(node.reply.text or "", call.name))
        waiting = (node for node in nodes if node.reply.calls or node in self._resumed)
        leader = next(calling, None) or next(waiting, None)
        if leader is None:
            return call
        _insert(leader.local_calls, call)
        return None

    def _ends(self, step: _OpenStep, node: StepNode, interaction: Interaction) -> bool:
        if step.interaction.ran_beside(interaction):
            return False
        is_same_agent = step.node.system == node.system
        if step.node in self._resumed:
            # A sub-agent may be handed its caller's history, but it brings no result.
            is_answered = not step.node.calls or node.informed != step.node.informed
            return node.parent is step.node and (is_same_agent or is_answered)
        return is_same_agent or node.parent is step.node or not step.node.reply.calls


def has_reached(call: LocalCall, asker: StepNode, node: StepNode) -> bool:
    """Return whether the result of a local call of `asker` is in the conversation of `node`."""
    sought = _telling_values(call)
    for later in lineage(node):
        if later.number <= call.steps_before or call.result is None:
            break
        if not sought and later.parent is asker:
            return True
        if sought and _holds_any(_told_to(later), sought):
            return True
    return False


def _read(interaction: Interaction, steps_before: int, requests_before: int) -> LocalCall:
    request = interaction.request
    result = None
    if (response := interaction.response) and response.body:  # An import may lack the result.
        value = parse(response.body)
        if value is NOT_JSON:
            value = response.text
        result = value if isinstance(value, str) else to_text(value)
    name = request.function_name
    return LocalCall(name, request.fields, result, interaction, steps_before, requests_before)


def _take_as_asked(call: LocalCall, steps: Sequence[_OpenStep]) -> bool:
    """Find the model's own call of which `call` is the running, if there is one."""
    fits = {
        (position, index): _fit(call, step.node, index)
        for position, step in enumerate(steps)
        for index in step.not_run
    }
    if not any(fits.values()):
        return False
    position, index = max(fits, key=fits.__getitem__)
    node = steps[position].node
    response = call.interaction.response
    if response is None or response.status == 200:  # After an exception it may be tried again.
        steps[position].not_run.remove(index)
    node.function_names[index] = call.name
    asked = node.calls[index]
    if not isinstance(asked.args, dict):
        named = replace(asked, args=call.args)
        node.calls = (*node.calls[:index], named, *node.calls[index + 1 :])
    return True


def _fit(call: LocalCall, node: StepNode, index: int) -> int:
    """Say how well `call` fits one of the model's calls: 0 for not at all, and 3 at best."""
    asked = node.calls[index]
    if bare_name(asked.name) == bare_name(call.name):
        return 2 + _has_arguments_of(call, asked)
    if call.name in node.prompt.tools or not _has_arguments_of(call, asked):
        return 0
    # Under another name, it must also have given the result. If not, it is a helper of that tool.
    result = node.results.get(index)
    sought = _telling_values(call)
    if result is None or call.result is None:
        return 1
    if sought:
        return int(_holds_any(result, sought))
    return int(spelling(result) in (spelling(call.result), " none ", "  ") or _is_wrapped(result))


def _is_wrapped(result: str) -> bool:
    """Whether a result is an object with no text or number in it, as `{"result": null}` is."""
    value = parse(result)
    return isinstance(value, dict) and not any(values_in(value))


def _has_arguments_of(call: LocalCall, asked: Call) -> bool:
    """Whether each argument that both have is alike. Frameworks convert types and add defaults."""
    if not isinstance(asked.args, dict):
        return _spelt(asked.args) <= _spelt(call.args)
    shared = asked.args.keys() & call.args.keys()
    if shared:
        return all(_spelt(asked.args[name]) <= _spelt(call.args[name]) for name in shared)
    return _spelt(asked.args) <= _spelt(call.args)


def _spelt(data: Any) -> set[str]:
    return {spelling(value.removesuffix(".0")) for value in values_in(data)}


def _telling_values(call: LocalCall) -> set[str]:
    """Return the starts of the values in a call's result that are not just its arguments."""
    value = parse(call.result or "")
    values = _spelt(call.result if value is NOT_JSON else value) - _spelt(call.args)
    return {f" {' '.join(words[:_WORDS_SOUGHT])} " for words in map(str.split, values) if words}


def _holds_any(text: str, values: Iterable[str]) -> bool:
    spelt = spelling(text)
    return any(value in spelt for value in values)


def _told_to(node: StepNode) -> str:
    """Return what a step's request adds, without the model's own words."""
    texts = [message.text for message in node.messages if message.role != "assistant"]
    texts += [result.text for message in node.messages for result in message.results]
    if node.parent is None or node.parent.system != node.system:
        texts.append(node.system)
    return "\n".join(texts)


def _is_called_in(text: str, name: str) -> bool:
    name = re.escape(name)
    return bool(re.search(rf"""\b{name}\(|["']{name}["']""", text))


def _insert(calls: list[LocalCall], call: LocalCall) -> None:
    """Add a call. Parallel ones stand in the order of their arms, since their own is chance."""
    made = call.interaction
    index = len(calls)
    for earlier in reversed(calls):
        if not (made.ran_beside(earlier.interaction) and made.branch < earlier.interaction.branch):
            break
        index -= 1
    calls.insert(index, call)
