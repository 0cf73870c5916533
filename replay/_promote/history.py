"""What the agent was given in each capture: the input, and the conversation before it.

The history is read from a model request, where nothing tells it from the worked examples that
the agent puts there itself, and would then send twice. An opening counts as the agent's own if
every other capture has it too, and either those are of many different questions or its words
are in the agent's files.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from replay._captures.search import texts_in
from replay._cassette.cassette import Cassette
from replay._interaction import urls
from replay._promote.project import Agent
from replay._providers import registry
from replay._providers.base import Message

# The text of the files in which the agent's prompt may be written.


_SUFFIXES = (".py", ".toml", ".json", ".jsonl", ".yaml", ".yml", ".txt", ".j2", ".jinja", ".prompt")
# Tests and their cassettes quote real conversations.
_PASSED_OVER = frozenset({"cassettes", "tests", "test", "node_modules", "site-packages", "build"})
_MOST_FILES = 3000
_LARGEST_FILE = 2**18


def texts(agent: Agent | None, root: Path) -> Iterator[str]:
    """The agent's own package comes first, since a large project is not read to its end."""
    near: list[Path] = []
    if agent and agent.file:
        near = [agent.file]
        if "." in agent.module or agent.file.stem == "__init__":
            near += islice(_under(agent.file.parent), _MOST_FILES)
    for file in dict.fromkeys([*near, *islice(_under(root), _MOST_FILES)]):
        try:
            if file.is_file() and file.stat().st_size <= _LARGEST_FILE:
                text = file.read_text(encoding="utf-8", errors="replace")
                yield text.replace('\\"', '"').replace("\\'", "'")
        except OSError:
            continue


def _under(root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(f for f in folders if f not in _PASSED_OVER and f[0] not in "._")
        if "pyvenv.cfg" in files:
            folders.clear()
        for name in sorted(files):
            if name.endswith(_SUFFIXES) and not name.startswith(("test_", ".")):
                yield Path(folder, name)


_MANY_QUESTIONS = 3


@dataclass(frozen=True, slots=True)
class Turn:
    input: Any
    # In the provider's format, as the agent sent it.
    history: list[Any]
    # The provider keeps the history, and the request names it by this id.
    continues: str | None = None


@dataclass(frozen=True, slots=True)
class _Opening:
    """A model request up to the user's latest words, without system messages."""

    items: list[Any]
    messages: list[Message]
    question: str | None
    tools: frozenset[str] = frozenset()
    continues: str | None = None


def read_turns(
    parts: Sequence[Cassette],
    others: Callable[[], Iterable[Cassette]],
    sources: Callable[[], Iterable[str]],
) -> tuple[list[Turn], int]:
    """The turns, and how many messages were left out as the agent's own.

    `others` gives more captures of the store, and `sources` the text of the agent's files.
    """
    openings = [_opening(part) for part in parts]
    first = next((each for each in openings if each.question is not None), openings[0])
    count = _count_own(first, parts[0].origin.id, others, sources) if first.messages else 0
    own = first.messages[:count]
    turns = []
    for part, opening in zip(parts, openings, strict=True):
        given = opening.question if part.origin.input is None else part.origin.input
        start = _shared(own, opening.messages)
        history = [] if _holds(given, opening.messages[start:]) else opening.items[start:]
        turns.append(Turn(given, history, opening.continues))
    return turns, count


def _opening(capture: Cassette) -> _Opening:
    """That of the agent, and not of a guardrail or a router that was asked before it."""
    found: dict[tuple[str, frozenset[str]], _Opening] = {}
    for interaction in capture.interactions:
        request = interaction.request
        is_model = interaction.lane == "model"
        if not (
            wire := is_model
            and (registry.provider_of(request) or registry.provider_by_shape(request))
        ):
            continue
        prompt = wire.read_prompt(request.fields, urls.split(request.url).path)
        lead = wire.read_message(prompt.history[0]) if prompt.history else Message("user")
        agent = (
            prompt.system or (lead.text if lead.role == "system" else ""),
            frozenset(prompt.tools),
        )
        if agent not in found:
            pairs = [(item, wire.read_message(item)) for item in prompt.history]
            found[agent] = _split(pairs, agent[1], next(iter(prompt.refers_to), None))
    said = list(texts_in(capture.origin.input))
    asked = next((each.question for each in found.values()), None)

    def likelihood(each: _Opening) -> tuple[bool, bool, int]:
        question = each.question or ""
        is_asked = any(text in question for text in said) if said else each.question == asked
        # A request that goes on from an earlier one of this capture holds that one's question.
        is_later = asked is not None and each.question != asked and _has(each.messages, asked)
        return not is_later, is_asked, len(each.items)

    return max(found.values(), key=likelihood, default=_Opening([], [], None))


def _split(
    pairs: list[tuple[Any, Message]], tools: frozenset[str], continues: str | None
) -> _Opening:
    pairs = [pair for pair in pairs if pair[1].role != "system"]
    asked = max((at for at, (_, message) in enumerate(pairs) if message.is_input), default=None)
    if asked is None:
        return _Opening([], [], None, tools, continues)
    # What stands between the last answer and the question is context that the agent looked up.
    answers = (at + 1 for at in range(asked) if not pairs[at][1].is_input)
    earlier = pairs[: max(answers, default=0)]
    items, messages = [item for item, _ in earlier], [message for _, message in earlier]
    return _Opening(items, messages, pairs[asked][1].text, tools, continues)


def _has(messages: Sequence[Message], question: str) -> bool:
    return any(message.is_input and message.text == question for message in messages)


def _count_own(
    opening: _Opening,
    id: str | None,
    others: Callable[[], Iterable[Cassette]],
    sources: Callable[[], Iterable[str]],
) -> int:
    messages, counts, questions = opening.messages, [], {}
    for capture in others():
        other = _opening(capture)
        if other.question and other.tools == opening.tools:
            counts.append(_shared(messages, other.messages))
            if capture.origin.id != id:  # This conversation's later turns share all of its history.
                questions[capture.origin.id] = other.question
    # One that shares nothing had another prompt, or else there are no examples.
    most = min([len(messages), *(count for count in counts if count)])
    if all(counts) and len(set(questions.values())) >= _MANY_QUESTIONS:
        return max(end for end in (0, *_ends(messages)) if end <= most)
    texts, own = list(sources()), 0
    for end in _ends(messages):
        if end > most or not any(_is_written(messages[own:end], text) for text in texts):
            break
        own = end
    return own


def _ends(messages: Sequence[Message]) -> Iterator[int]:
    """Where each question with its answer ends."""
    for at in range(1, len(messages)):
        if messages[at].is_input and not messages[at - 1].is_input:
            yield at
    yield len(messages)


def _is_written(messages: Sequence[Message], source: str) -> bool:
    """By each one's longest line, since a file may wrap, indent or escape the whole."""
    lines = [max(m.text.split("\n"), key=len).strip() for m in messages if m.text and not m.results]
    for line in sorted(lines, key=len, reverse=True):
        before, found, after = source.partition(line) if line else (source, " ", "")
        if not found:
            return False
        source = before + after
    return bool(lines)


def _shared(a: Sequence[Message], b: Sequence[Message]) -> int:
    pairs = enumerate(zip(a, b, strict=False))
    return next((at for at, (x, y) in pairs if x != y), min(len(a), len(b)))


def _holds(given: Any, history: Sequence[Message]) -> bool:
    """Whether the input has the history in it, as a list of messages does."""
    said, texts = set(texts_in(given)), {message.text for message in history if message.text}
    return isinstance(given, dict | list) and bool(texts) and texts <= said
