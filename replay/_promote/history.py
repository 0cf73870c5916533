"""What the agent was input in each capture: the input, and the conversation before it.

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

from replay._captures import search, stores
from replay._captures.stores import Store
from replay._cassette.cassette import Cassette
from replay._errors import ReplayError
from replay._interaction import urls
from replay._promote.project import Agent
from replay._providers import registry
from replay._providers.base import Message
from replay._trace.words import values_in

# The kinds of file in which the agent's prompt may be written.
_SUFFIXES = (".py", ".toml", ".json", ".jsonl", ".yaml", ".yml", ".txt", ".j2", ".jinja", ".prompt")
# Tests and their cassettes quote real conversations.
_PASSED_OVER = frozenset({"cassettes", "tests", "test", "node_modules", "site-packages", "build"})
_MOST_FILES = 3000
_LARGEST_FILE = 2**18

# An opening that so many different questions share belongs to the prompt.
_MANY_QUESTIONS = 3
# So many captures are read, to tell a prompt's worked examples from real history.
MOST_NEIGHBOURS = 24


@dataclass(frozen=True, slots=True)
class Turn:
    """What the test passes to the agent for one capture."""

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
    """Return the turns, and how many messages were left out as the agent's own.

    `others` gives more captures of the store, and `sources` the text of the agent's files.
    """
    openings = [_opening(part) for part in parts]
    first = next((opening for opening in openings if opening.question is not None), openings[0])
    count = 0
    if first.messages:
        count = _count_own(first, parts[0].origin.id, others, sources)
    own = first.messages[:count]
    turns = []
    for part, opening in zip(parts, openings, strict=True):
        input = part.origin.input
        if input is None:
            input = opening.question
        start = _shared(own, opening.messages)
        history = [] if _holds(input, opening.messages[start:]) else opening.items[start:]
        turns.append(Turn(input, history, opening.continues))
    return turns, count


def neighbours(
    store: Store,
    paths: Sequence[str],
    chosen: Sequence[str],
    load: Callable[[Store, str], Cassette] = search.load_capture,
) -> Iterator[Cassette]:
    """Yield the readable captures around the chosen ones, which likely had the same prompt.

    `paths` lists the store's captures, oldest first.
    """
    position = paths.index(chosen[0]) if chosen[0] in paths else len(paths)
    start = max(position - MOST_NEIGHBOURS // 2, 0)
    around = paths[start : start + MOST_NEIGHBOURS]
    others = [path for path in around if path not in chosen and stores.parse_name(path)]
    for _, capture in search.read_each(store, others, load):
        if not isinstance(capture, ReplayError):
            yield capture


def source_texts(agent: Agent | None, root: Path) -> Iterator[str]:
    """Yield the text of the project's files, the agent's package first, up to a limit."""
    near: list[Path] = []
    if agent and agent.file:
        near = [agent.file]
        if "." in agent.module or agent.file.stem == "__init__":
            near += islice(_source_files(agent.file.parent), _MOST_FILES)
    for file in dict.fromkeys([*near, *islice(_source_files(root), _MOST_FILES)]):
        try:
            if file.is_file() and file.stat().st_size <= _LARGEST_FILE:
                text = file.read_text(encoding="utf-8", errors="replace")
                yield text.replace('\\"', '"').replace("\\'", "'")
        except OSError:
            continue


def _source_files(root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(f for f in folders if f not in _PASSED_OVER and f[0] not in "._")
        if "pyvenv.cfg" in files:
            folders.clear()
        for name in sorted(files):
            if name.endswith(_SUFFIXES) and not name.startswith(("test_", ".")):
                yield Path(folder, name)


def _opening(capture: Cassette) -> _Opening:
    """Return the opening of the agent's first request, not a guardrail's or a router's."""
    found: dict[tuple[str, frozenset[str]], _Opening] = {}
    for interaction in capture.interactions:
        request = interaction.request
        if interaction.lane != "model":
            continue
        provider = registry.format_of(request)
        if provider is None:
            continue
        prompt = provider.read_prompt(request.fields, urls.split(request.url).path)
        system = prompt.system
        if not system and prompt.history:
            lead = provider.read_message(prompt.history[0])
            if lead.role == "system":
                system = lead.text
        tools = frozenset(prompt.tools)
        agent = (system or "", tools)
        if agent not in found:
            pairs = [(item, provider.read_message(item)) for item in prompt.history]
            found[agent] = _split(pairs, tools, next(iter(prompt.refers_to), None))
    input_texts = list(values_in(capture.origin.input))
    asked = next((opening.question for opening in found.values()), None)

    def likelihood(opening: _Opening) -> tuple[bool, bool, int]:
        question = opening.question or ""
        if input_texts:
            is_asked = any(text in question for text in input_texts)
        else:
            is_asked = opening.question == asked
        # A request that goes on from an earlier one of this capture holds that one's question.
        is_later = (
            asked is not None and opening.question != asked and _asks(opening.messages, asked)
        )
        return not is_later, is_asked, len(opening.items)

    return max(found.values(), key=likelihood, default=_Opening([], [], None))


def _split(
    pairs: list[tuple[Any, Message]], tools: frozenset[str], continues: str | None
) -> _Opening:
    """Divide a request's messages into the user's question and the history before it."""
    pairs = [pair for pair in pairs if pair[1].role != "system"]
    asked = max((at for at, (_, message) in enumerate(pairs) if message.is_input), default=None)
    if asked is None:
        return _Opening([], [], None, tools, continues)
    # What stands between the last answer and the question is context that the agent looked up.
    answers = (at + 1 for at in range(asked) if not pairs[at][1].is_input)
    earlier = pairs[: max(answers, default=0)]
    items = [item for item, _ in earlier]
    messages = [message for _, message in earlier]
    return _Opening(items, messages, pairs[asked][1].text, tools, continues)


def _asks(messages: Sequence[Message], question: str) -> bool:
    return any(message.is_input and message.text == question for message in messages)


def _count_own(
    opening: _Opening,
    id: str | None,
    others: Callable[[], Iterable[Cassette]],
    sources: Callable[[], Iterable[str]],
) -> int:
    """Count the messages at the start of the history that are the agent's own examples."""
    messages = opening.messages
    counts = []
    questions = {}
    for capture in others():
        other = _opening(capture)
        if other.question and other.tools == opening.tools:
            counts.append(_shared(messages, other.messages))
            if capture.origin.id != id:  # This conversation's later turns share all of its history.
                questions[capture.origin.id] = other.question
    # A capture that shares nothing had another prompt, or else there are no examples.
    most = min([len(messages), *(count for count in counts if count)])
    if all(counts) and len(set(questions.values())) >= _MANY_QUESTIONS:
        return max(end for end in (0, *_ends(messages)) if end <= most)
    texts = list(sources())
    own = 0
    for end in _ends(messages):
        if end > most or not any(_is_written(messages[own:end], text) for text in texts):
            break
        own = end
    return own


def _ends(messages: Sequence[Message]) -> Iterator[int]:
    """Yield the index after each question with its answer."""
    for at in range(1, len(messages)):
        if messages[at].is_input and not messages[at - 1].is_input:
            yield at
    yield len(messages)


def _is_written(messages: Sequence[Message], source: str) -> bool:
    """Return whether each message's longest line is in the source, which may wrap the rest."""
    lines = [max(m.text.split("\n"), key=len).strip() for m in messages if m.text and not m.results]
    for line in sorted(filter(None, lines), key=len, reverse=True):
        before, found, after = source.partition(line)
        if not found:
            return False
        source = before + after
    return bool(lines)


def _shared(a: Sequence[Message], b: Sequence[Message]) -> int:
    """Count the messages with which both sequences start."""
    pairs = enumerate(zip(a, b, strict=False))
    return next((at for at, (x, y) in pairs if x != y), min(len(a), len(b)))


def _holds(input: Any, history: Sequence[Message]) -> bool:
    """Return whether the input contains the history, as a list of messages does."""
    texts = {message.text for message in history if message.text}
    return isinstance(input, dict | list) and bool(texts) and texts <= set(values_in(input))
