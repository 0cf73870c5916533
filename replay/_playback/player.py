"""The player, which decides what becomes of each request of one run.

A decision is plain data, and the engine carries it out. The player does no I/O and takes no lock.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from replay._cassette.cassette import Cassette
from replay._interaction.json_body import MessageCache
from replay._interaction.messages import FROM_BACKEND, Interaction, Lane, Request, Response
from replay._interaction.websocket import is_conversation
from replay._matching import classify, mcp
from replay._matching.classify import BackgroundKind, Reads
from replay._matching.compare import Matcher
from replay._matching.normalize import NormalizedRequest, Normalizer
from replay._matching.variables import Variables
from replay._playback.bindings import Bindings
from replay._playback.policy import LanePolicy
from replay._playback.recordings import Recordings
from replay._playback.stubs import Stub
from replay._playback.world_state import FrozenWorld
from replay._providers import histories, registry
from replay._providers.hosted_mcp import offers_hosted_mcp
from replay._settings import Settings

if TYPE_CHECKING:
    from replay._playback.earlier_turns import EarlierTurns


@dataclass(slots=True)
class Replay:
    """Answer from the cassette. `interaction` has this run's request and the recorded outcome."""

    interaction: Interaction
    # The recording as the cassette holds it, with its stand-ins.
    recorded: Interaction | None = None
    # Runs unlocked before the agent gets its answer. It returns what it sent live, if anything.
    meanwhile: Callable[[], Interaction | None] | None = None
    # For a WebSocket, the index of its recording, which is played message by message.
    socket: int | None = None


@dataclass(slots=True)
class UseStub:
    """Answer from a stub that the test wrote."""

    request: Request
    stub: Stub
    # The named parts of the stub's URL pattern.
    parts: dict[str, str]
    # The recordings that the stub answers in place of. They stay in the cassette.
    shadowed: list[Interaction]


@dataclass(slots=True)
class GoLive:
    """Send the request to the real server, and record what comes back."""

    request: Request
    lane: Lane
    # What to send in its place. The cassette still gets `request`.
    send_instead: Request | None = None


@dataclass(slots=True)
class Unrecorded:
    """Answer background traffic with `response`, or let it through. Either way, store nothing."""

    response: Response | None


@dataclass(slots=True)
class CachedDownload:
    """Answer from the one-time downloads, which are kept apart from the cassettes."""

    may_go_live: bool


@dataclass(slots=True)
class Miss:
    """Refuse the request, and fail the run."""

    live: NormalizedRequest
    # "unanswered" means that no recording is left for it. The other causes are requests that a
    # live model must not be sent.
    cause: Literal["unanswered", "replayed state", "hosted MCP"] = "unanswered"


Decision = Replay | UseStub | GoLive | Unrecorded | CachedDownload | Miss


class Player:
    """The decisions of one run. It is not safe for several threads at once.

    `redact` removes secrets from a live text as the recording's were removed, for matching.
    `traffic` gives the run's interactions so far, live ones too.
    """

    def __init__(
        self,
        cassette: Cassette | None,
        settings: Settings,
        policy: LanePolicy,
        redact: Callable[[str], str] = str,
        traffic: Callable[[], Sequence[Interaction]] = tuple,
    ) -> None:
        self.has_cassette = cassette is not None
        self.settings = settings
        self.policy = policy
        self.normalizer = Normalizer(settings)
        self.reads = Reads(settings.reads, self.normalizer.hosts)
        cassette = cassette or Cassette()
        origin = Cassette().origin if policy.is_all_live else cassette.origin
        self.matcher = Matcher(Variables(origin.stand_ins, redact, loose=origin.is_from_format_1))
        self._is_from_format_1 = origin.is_from_format_1
        self.traffic = traffic
        self._messages = MessageCache()
        # A call of `replay.tool` is stored only for the trace, and answers nothing.
        recorded = [each for each in cassette.interactions if not each.request.is_tool_call]
        if policy.is_all_live:
            recorded = []
        self.recordings = Recordings(recorded, self.normalizer, self.matcher, self._messages)
        self.bindings = Bindings(self.matcher.variables, recorded)
        self._stubs: list[Stub] = []
        # The world's stubs that have matched a model request, as their method and URL.
        self.ignored_stubs: set[str] = set()
        self._is_offline = policy.is_offline
        self._model_is_live = policy.model == "live"
        self._has_repeated = False
        self._replayed_model: list[Interaction] = []
        self.earlier_turns: EarlierTurns | None = None
        if settings.from_turn > 1 and recorded and not policy.is_offline:
            from replay._playback import earlier_turns

            self.earlier_turns = earlier_turns.EarlierTurns(
                self.recordings, self.matcher, settings.from_turn, settings.output_tools
            )
        # The recordings that `from_turn` has played for a request that is not theirs.
        self._kept_though_changed: set[int] = set()

    @cached_property
    def world(self) -> FrozenWorld:
        """The world lane by state. A plain replay never builds it."""
        return FrozenWorld(self.recordings, self.normalizer, self.matcher, self.reads)

    def add_stub(self, stub: Stub) -> None:
        """Put `stub` ahead of the cassette and of older stubs."""
        self._stubs.append(stub)

    def decide(self, request: Request) -> Decision:
        """Decide what becomes of `request`, and mark what that plays."""
        if self._is_offline and not self._stubs and not request.is_websocket:
            index = self.recordings.next_if_identical(request)
            if index is not None:
                return self._replay_identical(index, request)
        parsed, lane = self.normalizer.classify(request, self._messages)
        decision = self._decide_model(parsed) if lane == "model" else self._decide_world(parsed)
        if isinstance(decision, GoLive) and not self.policy.is_all_live:
            sent = decision.send_instead or request
            if (filled := self.bindings.for_live(sent)) is not sent:
                return replace(decision, send_instead=filled)
        return decision

    def unplayed(self) -> list[int]:
        """Return the recordings of what the agent did then and has not done in this run."""
        return [
            index
            for index, played in enumerate(self.recordings.played)
            if not played
            and self._is_not_spare(index)
            and not self._lost_a_race(index)
            and classify.background_kind(self.recordings.interactions[index].request) is None
            and self.recordings.interactions[index].request.header(FROM_BACKEND) is None
        ]

    def spares(self) -> list[Interaction]:
        """Return the recorded world interactions that a new take should keep though unused."""
        if self.policy.world != "by_state":
            return []
        return self.world.spares()

    def departs_from_cassette(self) -> bool:
        """Whether an offline run would refuse what this one played, or play what it did not."""
        pairs = zip(self.recordings.interactions, self.recordings.played, strict=True)
        used_spare = any(interaction.spare and played for interaction, played in pairs)
        if used_spare or self._has_repeated or self._kept_though_changed:
            return True
        return bool(self.unplayed())

    def _decide_model(self, request: Request) -> Decision:
        may_be_stubbed = self._stubs and registry.was_the_worlds(request)
        if may_be_stubbed and (stubbed := self._find_stub(request)):
            return stubbed
        ignored = (stub for stub in self._stubs if stub.match(request) is not None)
        self.ignored_stubs.update(f"{stub.method} {stub.url.source}" for stub in ignored)
        if self.policy.is_all_live:
            return GoLive(request, "model")
        live = self.normalizer.normalize(request)
        if self.policy.model == "replay":
            return self._replay_once(live)
        index = self._find_model_recording(live)
        if index is not None:
            replayed = self._replay(index, live)
            if index in self._kept_though_changed:
                self.bindings.store_as_sent(live.request)
            self._replayed_model.append(replayed.interaction)
            self.world.model_was_replayed(index)
            return replayed
        self._learn_variables(live)
        self._model_is_live = True
        self.world.model_went_live()
        return self._ask_live_model(live)

    def _learn_variables(self, live: NormalizedRequest) -> None:
        """Bind what a changed model request shares with the one that was recorded in its place."""
        if not self.bindings.has_unbound():
            return
        recorded = self.recordings.interactions
        indexes = [index for index, each in enumerate(recorded) if each.lane == "model"]
        asked = sum(each.lane == "model" for each in self.traffic())
        if asked < len(indexes):
            self.matcher.learn(self.recordings.normalized(indexes[asked]), live)

    def _find_model_recording(self, live: NormalizedRequest) -> int | None:
        if registry.is_pure(live.request):
            # A fresh embedding may differ in its last digits, and a frozen search would miss.
            return self.recordings.find_or_repeat(live, self._succeeded)
        index = None
        if not self._model_is_live:
            index = self.recordings.find(live, self._is_not_spare)
        if index is None and self.earlier_turns:
            index = self.earlier_turns.find(live)
            if index is not None:
                self._kept_though_changed.add(index)
                self._learn_variables(live)
        return index

    def _ask_live_model(self, live: NormalizedRequest) -> GoLive | Miss:
        """Go live with no reference to replayed state, unless that could write to the world."""
        request = live.request
        rebuilt = None
        if self._replayed_model and any(map(self._was_replayed, histories.held_ids(request))):
            rebuilt = histories.with_whole_history(request, self.traffic())
            if rebuilt is None:
                return Miss(live, "replayed state")
        may_write = not registry.is_pure(request) and offers_hosted_mcp((rebuilt or request).fields)
        if may_write and self.settings.live_world != "all":
            return Miss(live, "hosted MCP")
        return GoLive(request, "model", send_instead=rebuilt)

    def _was_replayed(self, id: str) -> bool:
        quoted = f'"{id}"'.encode()
        for earlier in self._replayed_model:
            if earlier.response and quoted in earlier.response.body:
                return True
            if quoted in self._messages.write(earlier.request.content):
                return True
        return False

    def _decide_world(self, request: Request) -> Decision:
        if stubbed := self._find_stub(request):
            return stubbed
        if self._needs_real_session(request):
            return self._open_real_session(request)
        if kind := classify.background_kind(request):
            return self._decide_background(kind, request)
        if self.policy.world == "live":
            return GoLive(request, "world")
        live = self.normalizer.normalize(request)
        if self.policy.world == "in_order":
            return self._replay_once(live)
        return self._decide_by_state(live)

    def _decide_by_state(self, live: NormalizedRequest) -> Decision:
        request = live.request
        index = self.world.find(live)
        if index is None and not self.may_reach_world(request):
            return Miss(live)
        self.world.advance(request)
        if index is None:
            return GoLive(request, "world")
        return self._replay(index, live)

    def may_reach_world(self, request: Request) -> bool:
        """Whether `live_world` lets through a request that the cassette cannot answer."""
        if self.settings.live_world == "reads":
            return self.reads.includes(request)
        return self.settings.live_world == "all"

    def _find_stub(self, request: Request) -> UseStub | None:
        for stub in reversed(self._stubs):
            parts = stub.match(request)
            if parts is None:
                continue
            indexes = self._play_shadowed(stub, request)
            shadowed = []
            if self.policy.world == "by_state":
                shadowed = [self.world.placed(index) for index in indexes]
                self.world.advance(request)
            return UseStub(request, stub, parts, shadowed)
        return None

    def _play_shadowed(self, stub: Stub, request: Request) -> list[int]:
        """Play every recording of this request, or else the next one that the stub would answer."""
        recordings = self.recordings
        if not recordings.interactions:
            return []
        live = self.normalizer.normalize(request)
        indexes = []
        while (index := recordings.find(live, self._is_not_spare)) is not None:
            recordings.played[index] = True
            indexes.append(index)
        if indexes or recordings.find_played(live, self._is_not_spare) is not None:
            return indexes
        for index in self.unplayed():
            recorded = recordings.normalized(index)
            if recorded.lane == "world" and stub.match(recorded.request) is not None:
                recordings.played[index] = True
                return [index]
        return []

    def _needs_real_session(self, request: Request) -> bool:
        """An MCP server refuses a live call that bears the id of a replayed session."""
        may_call = self.policy.world == "by_state" and self.settings.live_world != "none"
        return may_call and mcp.opens_or_closes_session(request)

    def _open_real_session(self, request: Request) -> GoLive:
        index = self.recordings.find(self.normalizer.normalize(request))
        if index is not None:
            self.recordings.played[index] = True
        self.world.advance(request)
        return GoLive(request, "world")

    def _decide_background(self, kind: BackgroundKind, request: Request) -> Decision:
        if kind == "download":
            return CachedDownload(may_go_live=not self._is_offline)
        if kind == "telemetry" and self.policy.is_all_live:
            return Unrecorded(None)
        if kind == "telemetry":
            return self._answer_telemetry(request)
        if self.policy.world == "live":
            return GoLive(request, "world")
        live = self.normalizer.normalize(request)
        index = self.recordings.find_or_repeat(live)
        is_for_world = index is not None and self.recordings.interactions[index].lane == "world"
        # Only a token for a world that stays frozen can do without being real.
        must_be_real = not is_for_world or self.settings.live_world != "none"
        if kind == "token" and not self._is_offline and must_be_real:
            if index is not None:
                self.recordings.played[index] = True
            return GoLive(request, "world")
        if index is not None and is_for_world:
            return self._replay(index, live)
        if kind == "token" and index is None and self._has_token_from(live):
            return Miss(live)
        return Unrecorded(classify.local_answer(kind, request.url))

    def _answer_telemetry(self, request: Request) -> Decision:
        """Answer locally, unless format 1 stored the request as the world's and so expects it."""
        if self._is_from_format_1:
            live = self.normalizer.normalize(request)
            index = self.recordings.find(live, self._is_not_spare)
            if index is not None:
                return self._replay(index, live)
        return Unrecorded(classify.local_answer("telemetry", request.url))

    def _has_token_from(self, live: NormalizedRequest) -> bool:
        """Whether the world's token came from this address, and so the request for it changed."""
        for index, interaction in enumerate(self.recordings.interactions):
            recorded = self.recordings.normalized(index)
            same_address = recorded.origin == live.origin and recorded.path == live.path
            if interaction.lane == "world" and same_address:
                return True
        return False

    def _replay_identical(self, index: int, request: Request) -> Replay:
        """Replay a request with the recorded bytes, reusing the recording's parsed history."""
        self.recordings.played[index] = True
        recorded = self.recordings.interactions[index]
        if not isinstance(content := recorded.request.content, bytes):
            request = Request(request.method, request.url, request.headers, content)
        recorded = self.bindings.replayed(request, recorded)
        lane = recorded.lane
        if self.settings.model_urls:  # The file may be older than the setting.
            lane = self.normalizer.lane(request)
        replayed = Interaction(request, recorded.response, recorded.error, lane)
        return Replay(replayed, self.recordings.interactions[index])

    def _replay_once(self, live: NormalizedRequest) -> Replay | Miss:
        index = self.recordings.find(live, self._is_not_spare)
        if index is None:
            return Miss(live)
        return self._replay(index, live)

    def _replay(self, index: int, live: NormalizedRequest) -> Replay:
        if self.recordings.played[index] and not classify.background_kind(live.request):
            self._has_repeated = True
        self.recordings.played[index] = True
        recorded = self.recordings.interactions[index]
        if is_conversation(recorded.response):
            opening = Interaction(live.request, recorded.response, None, live.lane)
            return Replay(opening, socket=index)
        recorded = self.bindings.replayed(live.request, recorded)
        response = recorded.response
        if response and live.lane == "world":
            response = mcp.with_live_ids(response, recorded.request, live.request)
        replayed = Interaction(live.request, response, recorded.error, live.lane)
        return Replay(replayed, self.recordings.interactions[index])

    def _is_not_spare(self, index: int) -> bool:
        return not self.recordings.interactions[index].spare

    def _lost_a_race(self, index: int) -> bool:
        """Whether the request may now be cancelled before it is made, as the winner is quicker.

        A write may have taken effect though it was cancelled, so its absence always counts.
        """
        recorded = self.recordings.interactions[index]
        if not (recorded.error and recorded.error.lost_to):
            return False
        return recorded.lane == "model" or self.reads.includes(recorded.request)

    def _succeeded(self, index: int) -> bool:
        recorded = self.recordings.interactions[index]
        return bool(recorded.response and recorded.response.status < 400 and not recorded.error)
