"""The user's turns: where in a run's traffic each one starts.

A turn opens with a model request that brings the user's new words to the leading agent, which is
the one that the user talks to. A sub-agent's prompt, a judge's and a retry open none. What the
application sends just before that request, such as a guardrail or a search, is part of the turn.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeGuard
from urllib.parse import unquote_plus

from replay._interaction.messages import Interaction
from replay._matching.classify import SAFE_METHODS
from replay._providers import registry
from replay._trace.conversations import StepNode, new_input
from replay._trace.delegation import Delegation
from replay._trace.steps import (
    Entry,
    FailedStep,
    LoneCall,
    Step,
    WorldRequest,
    is_in_trace,
    read_entries,
    replies_of,
)
from replay._trace.words import spelling

# Shorter words, such as "yes", are found in any text.
_DISTINCT_LENGTH = 12


@dataclass(frozen=True, slots=True)
class Placed:
    """An interaction with its entry in the trace, if it has one, and its turn.

    Attributes:
        interaction: The request and its response.
        entry: What the trace made of it.
        turn: Its turn, counted from 1.
        other_turn: The turn on the other side of it, if it lies between two and may be in either.
    """

    interaction: Interaction
    entry: Entry | None
    turn: int
    other_turn: int | None = None


@dataclass(frozen=True, slots=True)
class _Opening:
    """A model request with new words, and its position in the traffic."""

    position: int
    entry: Step | FailedStep
    words: str


def turns_of_model_requests(
    interactions: Iterable[Interaction], output_tools: Collection[str] = ()
) -> list[int]:
    """Return the user turn of each interaction, in any lane, counted from 1.

    An aside or a spare is in the turn of the interaction before it.
    """
    sent = list(interactions)
    entries = read_entries(filter(is_in_trace, sent), output_tools)
    return [placed.turn for placed in place_in_turns(sent, entries, Delegation(entries))]


def place_in_turns(
    sent: Sequence[Interaction], entries: Sequence[Entry], delegation: Delegation
) -> list[Placed]:
    """Give each interaction its turn. `entries` are those that were read from `sent`."""
    aligned = align(sent, entries)
    openings = _openings(aligned, delegation)
    starts: set[int] = set()
    doubtful: dict[int, int] = {}
    for turn, (before, opening) in enumerate(pairwise(openings), 2):
        start, between = _boundary(sent, aligned, before, opening, delegation)
        starts.add(start)
        for position in between:
            doubtful[position] = turn if position < start else turn - 1
    placed = []
    turn = 1
    for position, interaction in enumerate(sent):
        if position in starts:
            turn += 1
        placed.append(Placed(interaction, aligned[position], turn, doubtful.get(position)))
    return placed


def align(sent: Sequence[Interaction], entries: Sequence[Entry]) -> list[Entry | None]:
    """Return the entry that was read from each interaction, or `None`."""
    waiting = list(reversed(entries))
    aligned: list[Entry | None] = []
    for interaction in sent:
        is_next = waiting and waiting[-1].interaction.request is interaction.request
        aligned.append(waiting.pop() if is_next and is_in_trace(interaction) else None)
    return aligned


def _openings(aligned: Sequence[Entry | None], delegation: Delegation) -> list[_Opening]:
    """Find the request that brings each turn's words."""
    threads: dict[StepNode, Hashable] = {}
    by_agent: dict[Hashable, list[_Opening]] = defaultdict(list)
    for position, entry in enumerate(aligned):
        if entry is None or isinstance(entry, WorldRequest | LoneCall):
            continue
        node = entry.node
        threads[node] = threads[node.parent] if node.parent else _agent(node)
        if (words := new_input(node)) and not delegation.is_sub_agent(node):
            by_agent[threads[node]].append(_Opening(position, entry, words))
    found: list[_Opening] = []
    for opening in _leading(list(by_agent.values())):
        if not (found and _is_same_turn(found[-1], opening)):
            found.append(opening)
    return found


def _agent(node: StepNode) -> Hashable:
    """Tell agents apart by their tools, or else by a system prompt that may hold the time."""
    tools = frozenset((*node.prompt.tools, *node.prompt.hosted_tools))
    return tools or re.sub(r"\d+", "", node.system)


def _leading(agents: list[list[_Opening]]) -> list[_Opening]:
    """Choose the openings of the agent that the user talks to."""
    for openings in agents:
        if any(opening.entry.node.parent for opening in openings):
            if _agent(openings[0].entry.node):
                return openings
            # With no prompt and no tools to know it by, a lone request may be any helper's.
            continued = {_root(o.entry.node) for o in openings if o.entry.node.parent}
            return [opening for opening in openings if _root(opening.entry.node) in continued]
    if not agents:
        return []
    # Each turn is a new conversation. The run's first prompt holds the user's first words.
    first = spelling(agents[0][0].words)
    return max((found for found in agents if spelling(found[0].words) in first), key=len)


def _root(node: StepNode) -> StepNode:
    while node.parent:
        node = node.parent
    return node


def _is_same_turn(earlier: _Opening, later: _Opening) -> bool:
    """Whether `later` ran beside `earlier`, tries it again, or takes it to another agent."""
    if earlier.entry.interaction.ran_beside(later.entry.interaction):
        return True
    one = earlier.entry.node
    other = later.entry.node
    if one.parent is not other.parent or earlier.words != later.words:
        return False
    is_answered = isinstance(earlier.entry, Step) and one.reply.finished
    return not is_answered or one.parent is not None or one.system != other.system


def _boundary(
    sent: Sequence[Interaction],
    aligned: Sequence[Entry | None],
    before: _Opening,
    opening: _Opening,
    delegation: Delegation,
) -> tuple[int, list[int]]:
    """Return where the turn of `opening` starts, and the positions that may be in either turn."""
    # The gap follows the last thing that is surely the earlier turn's.
    answers = [
        spelling(reply)
        for entry in aligned[before.position : opening.position]
        if isinstance(entry, Step)
        for reply in replies_of(entry)
    ]
    answers = [answer for answer in answers if len(answer) >= _DISTINCT_LENGTH]
    gap: list[int] = []
    start = opening.position
    for position in range(opening.position - 1, before.position, -1):
        interaction = sent[position]
        entry = aligned[position]
        if not is_in_trace(interaction):
            continue
        if interaction.request.is_tool_call and entry is None:  # It is a call of some step.
            break
        text = _text_of(interaction, entry)
        if isinstance(entry, WorldRequest) and delegation.maker(entry).possible:
            break
        if _quotes(text, opening.words, before.words):
            start = position
            gap.clear()
        elif _is_model_request(entry) or any(answer in text for answer in answers):
            break
        else:
            gap.append(position)
    # An application reads to prepare a turn, and writes to record one.
    reads = (at for at in gap if _is_read(sent[at]) or _prepares(aligned[at], opening))
    return min(reads, default=start), gap


def _is_model_request(entry: Entry | None) -> TypeGuard[Step | FailedStep]:
    return isinstance(entry, Step | FailedStep) and not isinstance(entry, LoneCall)


def _prepares(entry: Entry | None, opening: _Opening) -> bool:
    """Whether `entry` is a lone call whose result is in the request that opens a turn."""
    if not isinstance(entry, LoneCall) or not isinstance(opening.entry, Step):
        return False
    return opening.entry.knows(entry, entry.calls[0])


def _text_of(interaction: Interaction, entry: Entry | None) -> str:
    if _is_model_request(entry):
        return spelling(new_input(entry.node))
    request = interaction.request
    return spelling(f"{unquote_plus(request.url)} {request.text}")


def _quotes(text: str, words: str, earlier_words: str) -> bool:
    """Whether `text` quotes a turn's words, and not just those of the turn before."""
    new = spelling(words)
    if not new.strip() or new in spelling(earlier_words):
        return False
    return text.endswith(new) or (len(new) >= _DISTINCT_LENGTH and new in text)


def _is_read(interaction: Interaction) -> bool:
    request = interaction.request
    if request.is_websocket:
        return False
    return request.method in SAFE_METHODS or registry.is_pure(request)
