"""`from_turn`: the turns that keep their recorded replies though the prompt has changed.

A bug in turn 4 is reached only by the history that led to it, and a live model would write another.
So before that turn, a recording answers a request that brings the same news: the same question, or
the same tool results. The system prompt, the tools, the model and the parameters may all differ.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import takewhile

from replay._errors import ReplayError
from replay._interaction import urls
from replay._matching.compare import Matcher
from replay._matching.normalize import NormalizedRequest
from replay._playback.recordings import Recordings
from replay._providers import registry
from replay._text import plural
from replay._trace.turns import turns_of_model_requests


class EarlierTurns:
    """The recorded model requests of the turns before `from_turn`."""

    def __init__(
        self,
        recordings: Recordings,
        matcher: Matcher,
        from_turn: int,
        output_tools: Collection[str],
    ) -> None:
        interactions = recordings.interactions
        turns = turns_of_model_requests(interactions, output_tools)
        if from_turn > max(turns) + 1:
            has = plural(max(turns), "turn")
            raise ReplayError(f"from_turn is {from_turn}, but the cassette has only {has}.")
        self._recordings = recordings
        self._matcher = matcher
        self._from_turn = from_turn
        self._indexes = [
            index
            for index, (interaction, turn) in enumerate(zip(interactions, turns, strict=True))
            if turn < from_turn and registry.provider_of(interaction.request)
        ]

    def find(self, live: NormalizedRequest) -> int | None:
        """Return the first unplayed recording that brought the model the same news as `live`."""
        unplayed = [index for index in self._indexes if not self._recordings.played[index]]
        if not unplayed or not registry.provider_of(live.request):
            return None
        news = _news(live)
        for index in unplayed:
            if self._matcher.matches(_news(self._recordings.normalized(index)), news):
                return index
        return None

    def remark(self) -> str:
        """Say what was kept, since those replies do not show what today's prompt would do."""
        kept = sum(self._recordings.played[index] for index in self._indexes)
        text = f"from_turn={self._from_turn} kept {plural(kept, 'earlier model response')}"
        if kept == len(self._indexes):
            return f"{text} as recorded, whatever the prompt says now."
        return (
            f"{text} of {len(self._indexes)}. The others were not asked for with the recorded "
            "questions and tool results, so the history may differ."
        )


def _news(request: NormalizedRequest) -> NormalizedRequest:
    """Reduce a request to the form of reply that it wants, and what follows the last reply."""
    provider = registry.provider_of(request.request)
    assert provider
    path = urls.split(request.request.url).path
    prompt = provider.read_prompt(request.body, path)
    messages = ((item, provider.read_message(item)) for item in reversed(prompt.history))
    latest = takewhile(lambda pair: pair[1].role != "assistant", messages)
    body = {
        "operation": [provider.name, re.split("[/:]", path)[-1], bool(request.body.get("stream"))],
        "news": [item for item, message in latest if message.role != "system"][::-1],
    }
    return replace(request, path="", query={}, headers={}, body=body)
