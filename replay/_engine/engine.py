"""The engine, which carries out a player's decisions and keeps one run's traffic.

It takes a cassette in memory and gives its result as data. It reads no file and no global, and
patches nothing, so anything that can call `begin` can stand in front of it.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Protocol

from replay._cassette.cassette import Cassette
from replay._engine.cancellation import LiveTraffic, wait_to_be_cancelled
from replay._engine.entries import Caller as Caller
from replay._engine.entries import Entry, Slow
from replay._engine.handler import Answer, RecordingTap, Tap, decode_request
from replay._engine.network_policy import NetworkPolicy, NetworkUse, dummy_key_error
from replay._engine.recorded_answers import Held, RecordedAnswers
from replay._engine.stub_handlers import await_handler, call_handler
from replay._errors import Mismatch, ReplayError
from replay._interaction import urls
from replay._interaction.messages import Failure, Interaction, Request, Response
from replay._matching import classify
from replay._playback.model_stubs import ModelStubs
from replay._playback.player import (
    CachedDownload,
    Decision,
    GoLive,
    Miss,
    Player,
    Replay,
    Unrecorded,
    UseStub,
)
from replay._playback.policy import LanePolicy, RerunHint
from replay._playback.stubs import Stub
from replay._playback.takes import Stubbed, assemble
from replay._settings import Settings

if TYPE_CHECKING:
    from replay._engine.sockets import Sockets
    from replay._playback.misses import MissExplainer
    from replay._redaction.secrets import Redactor
    from replay._trace.trace import Trace, Use

__tracebackhide__ = True


class DownloadCache(Protocol):
    """Where one-time downloads, such as a tokenizer's data, are kept."""

    def find(self, request: Request) -> Response | None:
        """Return the download, if it was kept before."""

    def fetch(self, request: Request) -> Tap:
        """Return a tap that keeps the download as it passes."""


@dataclass(frozen=True, slots=True)
class RunResult:
    """What a run has done. Nothing in it is redacted."""

    # Everything that was replayed, stubbed or sent, in the order in which it was asked for.
    interactions: Sequence[Interaction]
    # The part of `interactions` that reached a real server.
    live: Sequence[Interaction]
    # What fails the run even if the agent caught it, first cause first.
    problems: Sequence[BaseException]
    network: NetworkUse
    trace_uses: frozenset["Use"]
    # The interactions of the next cassette, or `None` if the old one stands.
    take: Sequence[Interaction] | None
    # What the user should know of how it was run, though nothing is wrong.
    remarks: Sequence[str] = ()
    # What is probably a mistake in the test, though the run does not fail for it.
    warnings: Sequence[str] = ()


class _ThreadMismatch(Mismatch, Exception):
    """A miss in a bare thread, whose owner may wait for ever if a `BaseException` ends it."""


class Engine:
    """The handler of one run. It is safe for several threads.

    `mismatch` is the class to raise for a miss. `in_bare_thread` tells whether the caller is a
    thread that nothing ties to the run, and `find_caller` where in the run it stands. `send` sends
    a request that is not the client's own, and tells the tap what comes back.
    """

    passive = False

    def __init__(
        self,
        cassette: Cassette | None,
        settings: Settings,
        policy: LanePolicy,
        hint: RerunHint,
        *,
        downloads: DownloadCache | None = None,
        mismatch: type[Mismatch] = Mismatch,
        in_bare_thread: Callable[[], bool] = lambda: False,
        find_caller: Callable[[], Caller] = Caller,
        send: Callable[[Request, Tap], None] | None = None,
    ) -> None:
        self.name = hint.cassette
        self.is_frozen = not policy.is_all_live
        # The kinds of traffic that the cassette was recorded without, and that stay as they were.
        self.left_live = cassette.origin.left_live if cassette and self.is_frozen else ()
        self.watcher = NetworkPolicy(settings.allow_hosts, self.is_frozen, self.refuse)
        # Hears of each request that is about to go live.
        self.on_live: Callable[[Request], None] | None = None
        # Given each of the player's decisions, it returns the one to carry out.
        self.vary: Callable[[Decision], Decision] | None = None
        self._settings = settings
        self._policy = policy
        self._recorded = cassette.interactions if cassette else []
        self._imported = cassette.origin.imported if cassette and self.is_frozen else None
        player = _player_class(is_imported=bool(self._imported))
        self._player = player(cassette, settings, policy, self.redact, self._interactions)
        self.bindings = self._player.bindings
        self.bindings.fresh_responses = self._fresh_responses
        self._downloads = downloads
        self._mismatch = mismatch
        self._in_bare_thread = in_bare_thread
        self._find_caller = find_caller
        self._send = send
        self.model_stubs = ModelStubs()
        # The world's stubs that have answered nothing, by id, each with the log's length before it.
        self._unused_stubs: dict[int, tuple[Stub, int]] = {}
        self._hint = hint
        self._sockets: Sockets | None = None
        self._log: list[Entry] = []
        self._live = LiveTraffic()
        self._answers = RecordedAnswers(self._player.recordings, self._live, self._raise_miss)
        self._sent_meanwhile: list[Interaction] = []
        self._problems: list[BaseException] = []
        self._trace_uses: set[Use] = set()
        self._entries_learned = 0
        self._is_closed = False
        self._lock = threading.RLock()
        self._redactor: Redactor | None = None

    @property
    def redactor(self) -> "Redactor":
        """The remover of this run's secrets. A replay that passes never needs it."""
        from replay._redaction.secrets import redactor_for

        with self._lock:
            self._redactor = self._redactor or redactor_for(self._settings)
            return self._redactor

    @cached_property
    def _explainer(self) -> "MissExplainer":
        if self._imported:
            from replay._playback.imported.player import ImportedExplainer

            return ImportedExplainer(self._player, self._hint, self.redactor)
        from replay._playback.misses import MissExplainer

        return MissExplainer(self._player, self._hint, self.redactor)

    def begin(self, request: Request, *, can_cancel: bool = False) -> Answer | Tap | None:
        """Answer a request, or let it go live. Raise `Mismatch` if it may do neither.

        A caller that `can_cancel` may get an answer with `on_tick`, and no response or error.
        """
        outcome = self._decide(request)
        if isinstance(outcome, Slow):
            outcome = outcome.answer()
        elif isinstance(outcome, Held):
            outcome = outcome.answer
        elif isinstance(outcome, UseStub):
            return self._answer_stub(outcome, call_handler(outcome, self._problems.append))
        if isinstance(outcome, Answer) and outcome.on_tick and not can_cancel:
            return self._answers.without_waiting(request, outcome)
        return outcome

    async def abegin(self, request: Request) -> Answer | Tap | None:
        """Do what `begin` does, awaiting a stub's handler if it is async."""
        outcome = self._decide(request)
        if isinstance(outcome, Slow):
            outcome = await outcome.in_thread()
        elif isinstance(outcome, Held):
            outcome = await self._answers.release(outcome)
        elif isinstance(outcome, UseStub):
            return self._answer_stub(outcome, await await_handler(outcome, self._problems.append))
        if isinstance(outcome, Answer) and outcome.on_tick and outcome.response is None:
            await wait_to_be_cancelled(outcome.on_tick)
        return outcome

    def refuse(self, message: str) -> Mismatch:
        """Return the miss to raise, and remember it so that it fails the run at its end too."""
        miss = self._mismatch(message)
        self._problems.append(miss)
        if self._in_bare_thread():
            return _ThreadMismatch(message)
        return miss

    def fault(self, error: ReplayError) -> None:
        """Raise an error that the agent must not be able to hide, and remember it like a miss."""
        self._problems.append(error)
        raise error from None

    def add_stub(self, stub: Stub) -> None:
        """Put `stub` ahead of the cassette and of older stubs."""
        with self._lock:
            self._player.add_stub(stub)
            self._unused_stubs[id(stub)] = (stub, len(self._log))

    def bind(self, values: Mapping[str, object]) -> None:
        """Give variables their values for this run."""
        with self._lock:
            self.bindings.bind(values)

    def url_pattern(self, url: str) -> urls.UrlPattern:
        """Compile a URL pattern with this run's host aliases."""
        return urls.UrlPattern(url, self._player.normalizer.hosts)

    def trace(self) -> "Trace":
        """Read the trace of the run so far."""
        from replay._trace.trace import Trace

        self._settle()
        return Trace(
            self._interactions(),
            output_tools=self._settings.output_tools,
            redact=self.redact,
            hosts=self._player.normalizer.hosts,
            on_use=self._trace_uses.add,
        )

    def redact(self, text: str) -> str:
        """Remove secrets from `text`, including those that this run's traffic has shown."""
        with self._lock:
            self._learn_secrets()
            return self.redactor.text(text)

    def close(self, error: BaseException | None = None) -> None:
        """End the run, which `error` did if there is one. Later requests are refused."""
        self._settle()
        self._live.close(error)
        self._is_closed = True

    def problem(self, *, finished: bool) -> BaseException | None:
        """Return what fails the run. One that has not `finished` may leave recordings unplayed."""
        if self._problems:
            return self._problems[0]
        if finished and self.model_stubs.waiting:
            return self.model_stubs.unused_error(self._interactions())
        if not finished or not self._policy.is_offline or self._settings.allow_unplayed:
            return None
        with self._lock:
            unplayed = self._player.unplayed()
            if self._sockets and (missing := self._sockets.unfinished()):
                return self._mismatch(missing)
            if not unplayed:
                return None
            self._learn_secrets()
            return self._mismatch(self._explainer.unplayed(unplayed))

    def result(self) -> RunResult:
        """Return what the run has done so far."""
        with self._lock:
            logged = (entry.traffic for entry in self._log)
            taps = (tap for tap in logged if isinstance(tap, RecordingTap) and tap.is_live)
            live = [tap.interaction() for tap in taps if not tap.request.is_tool_call]
            take = None
            if self._policy.may_save and self._has_new_take(live):
                take = assemble(self._traffic(for_take=True), self._player.spares())
            return RunResult(
                interactions=self._interactions(),
                live=[*_as_calls(live), *self._sent_meanwhile],
                problems=tuple(self._problems),
                network=self.watcher.use(),
                trace_uses=frozenset(self._trace_uses),
                take=take,
                remarks=self._remarks(),
                warnings=list(map(self.redact, self._stub_warnings())),
            )

    def _stub_warnings(self) -> list[str]:
        warnings = [
            f"the world's stub for {stub} matches a model request, which it does not answer. To "
            "fail a model request, use model.stub(step=1, status=500). Otherwise narrow the stub's "
            "URL."
            for stub in sorted(self._player.ignored_stubs)
        ]
        if not self._unused_stubs:
            return warnings
        from replay._playback import unused_stubs

        traffic = self._traffic()
        hosts = self._player.normalizer.hosts
        for stub, start in self._unused_stubs.values():
            if request := unused_stubs.nearest_request(stub, traffic[start:], hosts):
                warnings.append(unused_stubs.warning(stub, self.bindings.without_secrets(request)))
        return list(dict.fromkeys(warnings))

    def _remarks(self) -> list[str]:
        if self._imported and self._policy.is_offline:
            return [f"the cassette was imported {self._imported}. Re-recording makes it strict."]
        earlier_turns = self._player.earlier_turns
        if earlier_turns and self._player.departs_from_cassette():
            return [earlier_turns.remark()]
        return []

    def _has_new_take(self, live: Sequence[Interaction]) -> bool:
        # Which test happens to fetch a token is chance, and no reason to rewrite its file.
        went_live = any(not classify.background_kind(sent.request) for sent in live)
        if self._policy.is_all_live or went_live or self._player.departs_from_cassette():
            return True
        if self._sockets and self._sockets.unfinished():
            return True
        if self._local_facts(self._interactions()) == self._local_facts(self._recorded):
            return False
        return bool(self._log)

    def _local_facts(self, interactions: Sequence[Interaction]) -> tuple[int, list[str]]:
        """Return what the trace shows and no match covers: asides, and calls of `replay.tool`."""
        calls = (each.request for each in interactions if each.request.is_tool_call)
        asides = sum(each.aside for each in interactions)
        return asides, sorted(self.redact(f"{call.url} {call.text}") for call in calls)

    def _decide(self, request: Request) -> Answer | Tap | UseStub | Slow | Held | None:
        """Carry out the player's decision, except for a stub's handler, which runs unlocked."""
        with self._lock:
            if request.is_tool_call:
                tap = RecordingTap(request, "world")
                if not self._is_closed:
                    self._note(tap)
                return tap
            if self._is_closed:
                return self._answer_after_close(request)
            if self.model_stubs.waiting and (failed := self._fail_step(decode_request(request))):
                return failed
            decision = self._player.decide(decode_request(request))
            if self.vary and not request.is_websocket:
                decision = self.vary(decision)
            match decision:
                case Replay():
                    return self._replay(decision)
                case GoLive(decoded, lane) if request.is_websocket:
                    self._admit_live(request)
                    socket_tap = self._open_sockets().record(decoded, lane)
                    socket_tap.live = self._live.add(decoded)
                    self._note(socket_tap)
                    return socket_tap
                case GoLive(decoded, lane, send_instead):
                    self._admit_live(request)
                    tap = RecordingTap(decoded, lane)
                    tap.live = self._live.add(decoded)
                    self._note(tap)
                    if send_instead:
                        return Slow(partial(self._resend, send_instead, tap), self._log[-1])
                    return tap
                case UseStub(stub=stub) as use:
                    self._unused_stubs.pop(id(stub), None)
                    if stub.handler:
                        return use
                    return self._answer_stub(use, stub.outcome)
                case Unrecorded(None):
                    self._refuse_dummy_key(request)
                    return None
                case Unrecorded(response):
                    return Answer(response)
                case CachedDownload(may_go_live):
                    return self._download(request, may_go_live)
                case Miss() as miss:
                    self._learn_secrets()
                    asked = sum(earlier.lane == "model" for earlier in self._interactions())
                    raise self.refuse(self._explainer.explain(miss, asked + 1))

    def _replay(self, replay: Replay) -> Answer | Slow | Held:
        if replay.socket is not None:
            socket = self._open_sockets().replay(replay.interaction, replay.socket)
            self._note(socket.tap)
            return Answer(socket.response, socket=socket)
        self._note(replay.interaction)
        if replay.meanwhile:
            return Slow(partial(self._answer_after, replay.meanwhile, replay.interaction))
        return self._answers.answer_or_hold(replay)

    def _admit_live(self, request: Request) -> None:
        self._refuse_dummy_key(request)
        if self.on_live:
            self.on_live(request)

    def _open_sockets(self) -> "Sockets":
        from replay._engine.sockets import SocketRun, Sockets

        if self._sockets is None:
            run = SocketRun(
                player=self._player,
                hint=self._hint,
                redactor=self.redactor,
                lock=self._lock,
                refuse=self.refuse,
                admit_live=self._admit_live,
                count_requests=self._log.__len__,
                is_closed=lambda: self._is_closed,
            )
            self._sockets = Sockets(run)
        return self._sockets

    def _settle(self) -> None:
        if self._sockets:
            self._sockets.settle()

    def _note(self, traffic: Interaction | RecordingTap | Stubbed) -> None:
        self._log.append(Entry(traffic, self._find_caller()))

    def _fail_step(self, request: Request) -> Answer | None:
        if self._find_caller().aside or self._player.normalizer.lane(request) != "model":
            return None
        failed = self.model_stubs.take(request, self._interactions())
        if failed is None:
            return None
        self._note(Stubbed(failed, ()))
        return Answer(failed.response, failed.error)

    def _resend(self, request: Request, tap: RecordingTap) -> Answer:
        """Send a live request ourselves, since it differs from the client's."""
        assert self._send
        self._send(request, tap)
        sent = tap.interaction()
        return Answer(sent.response, sent.error)

    def _answer_after(
        self, meanwhile: Callable[[], Interaction | None], replayed: Interaction
    ) -> Answer:
        if sent := meanwhile():
            self._sent_meanwhile.append(sent)
        return self._answers.answer(replayed)

    def _answer_stub(self, use: UseStub, outcome: Response | Failure) -> Answer:
        if isinstance(outcome, Failure):
            interaction = Interaction(use.request, None, outcome)
        else:
            interaction = Interaction(use.request, outcome)
        with self._lock:
            self._note(Stubbed(interaction, use.shadowed))
        return Answer(interaction.response, interaction.error)

    def _answer_after_close(self, request: Request) -> Answer:
        if classify.background_kind(request) == "telemetry":
            return Answer(classify.local_answer("telemetry", request.url))
        raise self.refuse(
            f"{request.method} {self.redact(request.url)} was not sent: it comes from work that "
            f"the run of {self.name} started, and that run is over. Wait for the work inside the "
            "run."
        )

    def _download(self, request: Request, may_go_live: bool) -> Answer | Tap | None:
        if self._downloads and (response := self._downloads.find(request)):
            return Answer(response)
        if may_go_live:
            return self._downloads.fetch(request) if self._downloads else None
        host = urls.split(request.url).host
        if self.watcher.allows(host):
            return None
        raise self.refuse(
            f"A tokenizer tried to download its data from {self.redact(request.url)}, which is in "
            "no cassette. Record any test with an empty tokenizer cache (TIKTOKEN_CACHE_DIR= will "
            f'do) and commit cassettes/.downloads, or set allow_hosts=["{host}"].'
        )

    def _refuse_dummy_key(self, request: Request) -> None:
        if error := dummy_key_error(request):
            self.fault(error)

    def _raise_miss(self, explain: Callable[["MissExplainer"], str]) -> None:
        with self._lock:
            self._learn_secrets()
            raise self.refuse(explain(self._explainer))

    def _traffic(self, *, for_take: bool = False) -> list[Interaction | Stubbed]:
        with self._lock:
            return [entry.so_far(for_take=for_take) for entry in self._log]

    def _interactions(self) -> list[Interaction]:
        return [
            entry.interaction if isinstance(entry, Stubbed) else entry for entry in self._traffic()
        ]

    def _fresh_responses(self) -> list[Response]:
        """Return the responses that came from a server or a stub, and not from the cassette."""
        pairs = zip(self._log, self._interactions(), strict=True)
        fresh = (each for entry, each in pairs if entry.is_fresh)
        return [each.response for each in fresh if each.response]

    def _learn_secrets(self) -> None:
        """Show the redactor the traffic that it has not seen. A run that passes never needs to."""
        if self._entries_learned < len(self._log):
            # The last entry that it saw may still have been on its way.
            start = max(self._entries_learned - 1, 0)
            self.redactor.learn(self._interactions()[start:])
            self._entries_learned = len(self._log)


def _player_class(*, is_imported: bool) -> type[Player]:
    if not is_imported:
        return Player
    from replay._playback.imported.player import ImportedPlayer

    return ImportedPlayer


def _as_calls(live: Sequence[Interaction]) -> list[Interaction]:
    """Count each turn on a model's socket as a call, and a socket without any as one."""
    if not any(sent.request.is_websocket for sent in live):
        return list(live)
    from replay._providers.socket_turns import with_socket_turns

    return [call for sent in live for call in with_socket_turns([sent]) or [sent]]
