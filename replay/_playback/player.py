"""One run's decisions.

    mode       model lane                            world lane
    none       the shelf, each once                  the shelf, each once
    changed    the shelf until a miss, then live     the shelf by state, then `live_world`
    model      live                                  the same
    all        live                                  live

`new` is `none` or `all` by the time it gets here. In every mode a stub comes first.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from replay._cassette.cassette import Cassette
from replay._interaction import Interaction, Request, urls
from replay._interaction.histories import Histories
from replay._playback import background, volatile
from replay._playback.decisions import Aside, Decision, Download, GoLive, Miss, Replay, UseStub
from replay._playback.frozen_world import FrozenWorld
from replay._playback.matching import Matcher
from replay._playback.reads import Reads
from replay._playback.settings import Mode, Settings
from replay._playback.shapes import Shape, Shaper
from replay._playback.shelf import Shelf
from replay._playback.stubs import Stub
from replay._playback.wildcards import Wildcards
from replay._trace import wires


class Player:
    """Not safe for several threads at once."""

    def __init__(
        self, cassette: Cassette | None, settings: Settings, mode: Mode, hide: Callable[[str], str]
    ) -> None:
        self.cassette, self.settings, self.mode = cassette, settings, mode
        self.stubs: list[Stub] = []
        self.histories = Histories()
        self.shaper = Shaper(settings)
        self.reads = Reads(settings.reads, self.shaper.hosts)
        self.matcher = Matcher(Wildcards(cassette.origin.stand_ins if cassette else {}, hide))
        recorded = cassette.interactions if cassette and mode != "all" else []
        self.shelf = Shelf(recorded, self.shaper, self.matcher, self.histories)
        self.model_is_live = mode in ("model", "all")
        # An interaction was played twice, which the cassette as it is would not allow under `none`.
        self.has_repeated = False
        self._replayed_model: list[Interaction] = []

    @cached_property
    def world(self) -> FrozenWorld:
        return FrozenWorld(self.shelf, self.shaper, self.matcher, self.reads)

    def decide(self, request: Request) -> Decision:
        if self.mode == "none" and not self.stubs:
            index = self.shelf.next_if_identical(request)
            if index is not None:
                return self._replay_identical(index, request)
        if isinstance(request.content, bytes) and self.shaper.may_be_model(request):
            request = replace(request, content=self.histories.read(request.content))
        lane = self.shaper.lane(request)
        if lane == "world" and (stubbed := self._stub(request)):
            return stubbed
        if self._needs_real_session(request):
            return GoLive(request, "world")
        if lane == "world" and (kind := background.kind_of(request)):
            return self._background(kind, request)
        if self.mode == "all":
            return GoLive(request, lane)
        live = self.shaper.shape(request)
        if self.mode == "none":
            return self._replay(self.shelf.find(live, self._is_not_spare), live) or Miss(live)
        return self._model(live) if lane == "model" else self._world(live)

    def unplayed(self) -> list[int]:
        """What the agent did when it was recorded and has not done in this run."""
        return [
            index
            for index, played in enumerate(self.shelf.played)
            if not played
            and self._is_not_spare(index)
            and background.kind_of(self.shelf.interactions[index].request) is None
        ]

    def _is_not_spare(self, index: int) -> bool:
        return not self.shelf.interactions[index].spare

    def _replay_identical(self, index: int, request: Request) -> Replay:
        """Takes the recorded content for the live one, since it shares its history."""
        self.shelf.played[index] = True
        recorded = self.shelf.interactions[index]
        request = Request(request.method, request.url, request.headers, recorded.request.content)
        lane = self.shaper.lane(request) if self.settings.model_urls else recorded.lane
        return Replay(Interaction(request, recorded.response, recorded.error, lane))

    def _replay(self, index: int | None, live: Shape) -> Replay | None:
        if index is None:
            return None
        if self.shelf.played[index] and not background.kind_of(live.request):
            self.has_repeated = True
        self.shelf.played[index] = True
        recorded = self.shelf.interactions[index]
        response = recorded.response
        if response and live.lane == "world":
            response = volatile.readdressed(response, recorded.request, live.request)
        return Replay(Interaction(live.request, response, recorded.error, live.lane))

    def _model(self, live: Shape) -> Decision:
        index = None
        if wires.is_pure(live.request):
            # A fresh embedding may differ in its last digits, and a frozen search would miss.
            index = self.shelf.find_or_repeat(live, self._succeeded)
        elif not self.model_is_live:
            index = self.shelf.find(live, self._is_not_spare)
        if replayed := self._replay(index, live):
            assert index is not None
            self._replayed_model.append(replayed.interaction)
            self.world.model_was_replayed(index)
            return replayed
        self.model_is_live = True
        self.world.model_went_live()
        return self._unsafe_for_live_model(live) or GoLive(live.request, "model")

    def _unsafe_for_live_model(self, live: Shape) -> Miss | None:
        request = live.request
        path = urls.split(request.url).path
        wire = wires.wire_of(request)
        prompt = wire.read_prompt(request.fields, path) if wire else None
        if prompt and prompt.offers_mcp and self.settings.live_world != "all":
            return Miss(live, "hosted MCP")
        # An id may also be in the path, as when an item is added to a conversation.
        ids = prompt.refers_to if prompt else [s for s in path.split("/") if "_" in s]
        for quoted in (f'"{id}"'.encode() for id in ids):
            for earlier in self._replayed_model:
                answer = earlier.response.body if earlier.response else b""
                if quoted in answer or quoted in self.histories.write(earlier.request.content):
                    return Miss(live, "replayed state")
        return None

    def _world(self, live: Shape) -> Decision:
        request = live.request
        decision: Decision | None = self._replay(self.world.find(live), live)
        if decision is None:
            allowed = ("reads", "all") if self.reads.includes(request) else ("all",)
            if self.settings.live_world not in allowed:
                return Miss(live)
            decision = GoLive(request, "world")
        self.world.advance(request)
        return decision

    def _stub(self, request: Request) -> UseStub | None:
        for stub in reversed(self.stubs):
            if (parts := stub.match(request)) is not None:
                shadowed = self._shadow(stub, request) if self.shelf.interactions else []
                if self.mode in ("changed", "model"):
                    self.world.advance(request)
                return UseStub(request, stub, parts, shadowed)
        return None

    def _shadow(self, stub: Stub, request: Request) -> list[Interaction]:
        """Every recording of this request, or else the next one that the stub would answer."""
        shelf, live, indexes = self.shelf, self.shaper.shape(request), []
        while (index := shelf.find(live, self._is_not_spare)) is not None:
            shelf.played[index] = True
            indexes.append(index)
        if not indexes and shelf.find_played(live, self._is_not_spare) is None:
            answered = (
                index
                for index in self.unplayed()
                if shelf.shape(index).lane == "world"
                and stub.match(shelf.interactions[index].request) is not None
            )
            if (index := next(answered, None)) is not None:
                shelf.played[index] = True
                indexes.append(index)
        return [] if self.mode == "none" else [self.world.placed(index) for index in indexes]

    def _needs_real_session(self, request: Request) -> bool:
        """An MCP server refuses a live call that bears the id of a replayed session."""
        may_call = self.mode in ("changed", "model") and self.settings.live_world != "none"
        if not (may_call and background.keeps_session(request)):
            return False
        if (index := self.shelf.find(self.shaper.shape(request))) is not None:
            self.shelf.played[index] = True
        self.world.advance(request)
        return True

    def _background(self, kind: background.Kind, request: Request) -> Decision:
        if kind == "download":
            return Download(may_go_live=self.mode != "none")
        if kind == "telemetry":
            return Aside(None if self.mode == "all" else background.local_answer(kind))
        if self.mode == "all":
            return GoLive(request, "world")
        live = self.shaper.shape(request)
        index = self.shelf.find_or_repeat(live)
        recorded = None if index is None else self.shelf.interactions[index]
        for_world = recorded is not None and recorded.lane == "world"
        # Only a token for a world that stays frozen can do without being real.
        needed = not for_world or self.settings.live_world != "none"
        if kind == "token" and self.mode != "none" and needed:
            if index is not None:
                self.shelf.played[index] = True
            return GoLive(request, "world")
        if for_world:
            return self._replay(index, live) or Miss(live)
        if kind == "token" and not recorded and self._has_token_from(live):
            return Miss(live)
        return Aside(background.local_answer(kind))

    def _has_token_from(self, live: Shape) -> bool:
        """Whether the world's token came from this address, and so the request for it changed."""
        return any(
            interaction.lane == "world"
            and (self.shelf.shape(index).origin, self.shelf.shape(index).path)
            == (live.origin, live.path)
            for index, interaction in enumerate(self.shelf.interactions)
        )

    def _succeeded(self, index: int) -> bool:
        response = self.shelf.interactions[index].response
        return response is not None and response.status < 400
