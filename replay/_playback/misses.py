"""Says why a request missed, and what to do about it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import islice

from replay._interaction import Request, urls
from replay._playback import background, hints
from replay._playback.decisions import Miss
from replay._playback.differences import describe
from replay._playback.matching import Difference
from replay._playback.player import Player
from replay._playback.reads import CALL, operation
from replay._playback.settings import LiveWorld, Mode
from replay._playback.shapes import Shape
from replay._redaction import MARKER, Redactor
from replay._trace.phrases import plural, shorten

# The nearest request is sought among this many, by at most this many differences.
_CANDIDATES = 30
_DIFFERENCES = 50
_LISTED = 10

# The client waits for an answer that has the id of its request.
_JSON_RPC_ANSWER = 'handler=lambda r: {"jsonrpc": "2.0", "id": r.json()["id"], "result": {...}}'


@dataclass(frozen=True, slots=True)
class Voice:
    """How to address the user of one run."""

    cassette: str
    # What the test calls its run.
    run: str
    # The command that runs the case again with these settings.
    command: Callable[[Mode, LiveWorld], str]
    pinned: bool = False


class Misses:
    """Works on redacted copies of both sides, so no message can hold a secret."""

    def __init__(self, player: Player, voice: Voice, redactor: Redactor) -> None:
        self._player, self._voice, self._redactor = player, voice, redactor
        self._shelf = player.shelf

    def explain(self, miss: Miss, model_requests: int) -> str:
        """`model_requests` counts this run's, with the one that missed."""
        live = self._hidden(miss.live)
        name = f"model request {model_requests}" if live.lane == "model" else _name(live.request)
        if miss.cause != "unanswered":
            lines = self._unsafe(miss, name)
        elif self._player.mode != "none":
            lines = self._unknown_to_world(miss.live, live, name)
        elif self._player.cassette is None:
            lines = [
                f"There is no cassette at {self._voice.cassette}, so nothing can answer {name}.",
                *self._fix("Record it:", "new"),
            ]
        elif count := self._shelf.count(miss.live):
            lines = [
                f"{self._stale()}: {name} is used up.",
                "",
                f"  It was recorded {plural(count, 'time')} and requested {count + 1} times.",
                *self._fix_for(live),
            ]
        else:
            lines = self._changed(live, name)
        return "\n".join(lines)

    def unplayed(self, indexes: Sequence[int]) -> str:
        interactions = self._shelf.interactions
        names = []
        for index in indexes[:_LISTED]:
            request = self._redactor.request(interactions[index].request)
            number = sum(i.lane == "model" for i in interactions[: index + 1])
            is_model = interactions[index].lane == "model"
            names.append(f"  model request {number}" if is_model else f"  {_name(request)}")
        if len(indexes) > _LISTED:
            names.append(f"  and {len(indexes) - _LISTED} more")
        were = "was" if len(indexes) == 1 else "were"
        return "\n".join(
            [
                f"{self._stale()}: {plural(len(indexes), 'recorded interaction')} {were} left "
                "unplayed. The agent never asked for:",
                "",
                *names,
                "",
                "If that does not matter, set allow_unplayed=True.",
                *self._fix("If the agent is meant to do less now, re-record it:", "changed")[1:],
            ]
        )

    def read_past_end(self, request: Request) -> str:
        return "\n".join(
            [
                f"{self._stale()}: the agent read further into the response to "
                f"{_name(self._redactor.request(request))} than it did when that was recorded.",
                *self._fix("If the change is intended, re-record it:", "all"),
            ]
        )

    def _stale(self) -> str:
        return f"{self._voice.cassette} no longer matches"

    def _changed(self, live: Shape, name: str) -> list[str]:
        nearest = self._nearest(live)
        if nearest is None:
            recorded = sum(i.lane == "model" for i in self._shelf.interactions)
            what = "is not in the cassette"
            if live.lane == "model" and recorded:
                what = f"is new, and the cassette's are used up ({recorded} recorded)"
            return [f"{self._stale()}: {name} {what}.", *self._fix_for(live)]
        return [
            f"{self._stale()}: {name} changed.",
            *self._compared(*nearest, live),
            *self._fix_for(live),
        ]

    def _unknown_to_world(self, raw: Shape, live: Shape, name: str) -> list[str]:
        player, shelf = self._player, self._shelf
        is_read = player.reads.includes(live.request)
        lines = [f"{self._voice.cassette} cannot answer {name}, and the world is frozen."]
        recorded = shelf.find_or_repeat(raw) is not None
        if recorded and is_read:
            writes = [_name(self._redactor.request(write)) for write in player.world.writes[-3:]]
            now = f"after {', '.join(writes)}" if writes else "before any write"
            lines += ["", f"  It was recorded after other writes. In this run it comes {now}."]
        elif recorded:
            lines += ["", "  It is a write, and its recordings are used up."]
        elif (nearest := self._nearest(live)) and nearest[0].path == live.path:
            lines += self._compared(*nearest, live)
        if is_read:
            ask = "Or let the real backend answer reads, and record them:"
        else:
            ask = "Or, if this write may really happen, let it through and record it:"
        return [*lines, *self._stub(live), *self._fix(ask, player.mode, self._letting(live))]

    def _unsafe(self, miss: Miss, name: str) -> list[str]:
        lead = f"{self._voice.cassette}: {name} was not sent live."
        if miss.cause == "hosted MCP":
            return [
                f"{lead} It offers a hosted MCP tool, through which the provider could write to "
                'the real world, and that needs live_world="all".',
                *self._fix("If it may, allow it:", self._player.mode, "all"),
            ]
        return [
            f"{lead} It continues a response or a conversation that was replayed (as with "
            "previous_response_id), which the provider may no longer have.",
            *self._fix("Re-record with the model live from the start:", "model"),
        ]

    def _compared(self, recorded: Shape, differences: list[Difference], live: Shape) -> list[str]:
        lines = describe(differences, recorded, live)
        if [difference.part for difference in differences] == ["host"]:
            old, new = (urls.split(shape.request.url).host for shape in (recorded, live))
            aliases = json.dumps({**self._player.settings.hosts, old: new})
            return [*lines, "", "If these are the same backend, set:", f"  hosts={aliases}"]
        hint = hints.ignoring(differences, self._player.settings)
        return [*lines, "", *hint] if hint else lines

    def _nearest(self, live: Shape) -> tuple[Shape, list[Difference]] | None:
        shelf, matcher = self._shelf, self._player.matcher
        indexes = (
            self._player.unplayed() if self._player.mode == "none" else range(len(shelf.played))
        )
        shapes = [shape for shape in map(shelf.shape, indexes) if shape.lane == live.lane]
        candidates = [shape for shape in shapes if shape.path == live.path][:_CANDIDATES]
        candidates = candidates or [s for s in shapes[:_CANDIDATES] if _resembles(s, live)]
        compared = [
            (shape, list(islice(matcher.differences(shape, live), _DIFFERENCES)))
            for shape in map(self._hidden, candidates)
        ]
        return min(((s, d) for s, d in compared if d), key=lambda pair: len(pair[1]), default=None)

    def _hidden(self, shape: Shape) -> Shape:
        hidden = self._player.shaper.shape(self._redactor.request(shape.request))
        return replace(hidden, ignore=shape.ignore, ignore_text=shape.ignore_text)

    def _fix_for(self, live: Shape) -> list[str]:
        if live.lane == "model":
            ask = "If the change is intended, re-record it (the backend stays frozen):"
            return self._fix(ask, "changed")
        if background.kind_of(live.request):
            return self._fix("If the change is intended, re-record it:", "all")
        ask = "Or, if the change is intended, record it from the real backend:"
        return [*self._stub(live), *self._fix(ask, "changed", self._letting(live))]

    def _letting(self, live: Shape) -> LiveWorld:
        return "reads" if self._player.reads.includes(live.request) else "all"

    def _stub(self, live: Shape) -> list[str]:
        request = live.request
        url = urls.as_pattern(request.url).replace(f"{MARKER}@", "").replace(MARKER, "*")
        arguments = [json.dumps(request.method), json.dumps(url, ensure_ascii=False)]
        if request.method == CALL and len(request.body) < 200:
            arguments.append(f"when={request.fields!r}")
        elif (name := operation(request.fields)) and request.fields.get("method") == "tools/call":
            arguments.append(f"when={ {'params': {'name': name}}!r}")
        elif "operationName" in request.fields:
            arguments.append(f"when={ {'operationName': name}!r}")
        arguments.append(_JSON_RPC_ANSWER if "jsonrpc" in request.fields else "json={...}")
        return [
            "",
            "Say in the test what the world answers:",
            f"  {self._voice.run}.world.stub({', '.join(arguments)})",
        ]

    def _fix(self, ask: str, mode: Mode, live_world: LiveWorld = "none") -> list[str]:
        lines = ["", ask, f"  {self._voice.command(mode, live_world)}"]
        if self._voice.pinned:
            lines.insert(1, 'The cassette is pinned by record="none": remove that to record.')
        return lines


def _name(request: Request) -> str:
    if request.method == CALL:
        return f"the call of {request.url.removeprefix(urls.FUNCTION)}"
    return shorten(f"{request.method} {request.url}", 200)


def _resembles(recorded: Shape, live: Shape) -> bool:
    return live.lane == "model" or (
        recorded.request.method == live.request.method
        and SequenceMatcher(None, recorded.path[:300], live.path[:300]).ratio() > 0.5
    )
