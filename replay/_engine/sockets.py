"""The WebSockets of one run: which recording each one plays, and what follows from a deviation.

A socket is live or frozen as a whole. But its first messages say what it is for, and they come
after the handshake. So a frozen socket may change to another recording with the same handshake,
or be handed to the real server, for as long as the client could not tell.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property

from replay._engine.handler import RecordingTap, SocketTurn
from replay._errors import Mismatch, ReplayError
from replay._interaction import websocket
from replay._interaction.messages import Interaction, Lane, Request
from replay._interaction.websocket import Message
from replay._matching.socket_messages import TOKEN, ClientIds, MessageMatcher
from replay._playback.duplex import Deviation, Duplex
from replay._playback.player import Player
from replay._playback.policy import RerunHint
from replay._playback.socket_misses import SocketMissExplainer, SocketState
from replay._providers import socket_events
from replay._providers.hosted_mcp import offers_hosted_mcp
from replay._redaction.placeholders import may_hold_placeholder
from replay._redaction.secrets import Redactor

__tracebackhide__ = True

# How long both sides may wait before that is a miss, besides any pause in the recording.
STALL_SECONDS = 3.0
# A recording that ends with its socket open does not say how long the agent went on.
_OPEN_END_PAUSE = 6
_ID_FIELD = re.compile(r'"(?:id|\w+_id|\w+Id|created\w*|expires_at)":\s*(?:"[^"]*"|\d+)')


@dataclass(frozen=True, slots=True)
class SocketRun:
    """The parts of an engine that its sockets use."""

    player: Player
    hint: RerunHint
    redactor: Redactor
    lock: AbstractContextManager[object]
    refuse: Callable[[str], Mismatch]
    # Raises if the request may not go live.
    admit_live: Callable[[Request], None]
    count_requests: Callable[[], int]
    is_closed: Callable[[], bool]


class SocketTap(RecordingTap):
    """The tap of a run's socket, which notes where the run's other requests fall."""

    __slots__ = ("_requests", "_run", "_sockets", "replayed")

    def __init__(self, request: Request, lane: Lane, sockets: "Sockets") -> None:
        super().__init__(request, lane)
        # The socket that the messages come from, for as long as it is frozen.
        self.replayed: ReplayedSocket | None = None
        self._sockets = sockets
        self._run = sockets.run
        self._requests = self._run.count_requests() + 1

    @property
    def is_live(self) -> bool:
        return self.replayed is None

    def for_take(self) -> Interaction:
        """Return what to store. A recording that was played to its end stays as it is."""
        recorded = self.replayed and self.replayed.whole_recording()
        return recorded or self.interaction()

    def chunk(self, data: bytes) -> None:
        """Keep a message. Raise a miss for one that a live model must not be sent."""
        self._sockets.messages += 1
        if self.lane == "model" and self._head and self._head[0] == websocket.SWITCHING_PROTOCOLS:
            if self.is_live and b'"mcp' in data:
                self.check(websocket.read_chunks(data))
            requests = self._run.count_requests()
            if requests > self._requests:
                super().chunk(Message("meanwhile", str(requests - self._requests)).as_chunk())
                self._requests = requests
        super().chunk(data)

    def check(self, messages: Iterable[Message]) -> None:
        """Raise a miss if a message offers a hosted MCP tool while the world is frozen."""
        player = self._run.player
        if player.policy.is_all_live or player.settings.live_world == "all":
            return
        if any(each.kind == "send" and offers_hosted_mcp(each.fields) for each in messages):
            raise self._run.refuse(self._sockets.explainer.hosted_mcp(self.request))


class Sockets:
    """The sockets of one run."""

    def __init__(self, run: SocketRun) -> None:
        self.run = run
        self.explainer = SocketMissExplainer(run.player, run.hint, run.redactor)
        self.replayed: list[ReplayedSocket] = []
        # Rises with each message on any of them.
        self.messages = 0
        self._scripts: dict[int, list[Message]] = {}

    def record(self, request: Request, lane: Lane) -> SocketTap:
        """Return the tap of a socket that is live from its start."""
        return SocketTap(request, lane, self)

    def replay(self, opening: Interaction, index: int) -> "ReplayedSocket":
        """Start to play the recording at `index`, for the handshake of `opening`."""
        socket = ReplayedSocket(self, opening.request, opening.lane, index)
        self.replayed.append(socket)
        return socket

    def settle(self) -> None:
        """Wait until every message that a client has sent has been dealt with."""
        for socket in list(self.replayed):
            socket.settle()

    def unfinished(self) -> str | None:
        """Return the miss of the first socket on which a recorded message was never sent."""
        return next(filter(None, (socket.unfinished() for socket in self.replayed)), None)

    def new_duplex(self, index: int, request: Request) -> Duplex:
        """Return a player at the start of the recording at `index`."""
        player = self.run.player
        if index not in self._scripts:
            self._scripts[index] = websocket.messages_of(player.recordings.interactions[index])
        script = self._scripts[index]
        ids = ClientIds(script, lambda: self._given_tokens)
        return Duplex(script, MessageMatcher(request, player.normalizer, player.matcher, ids))

    @cached_property
    def _given_tokens(self) -> set[str]:
        """The tokens that the cassette's servers sent, and that no socket's client sent first."""
        given: set[str] = set()
        for interaction in self.run.player.recordings.interactions:
            if interaction.response and not websocket.is_conversation(interaction.response):
                given.update(TOKEN.findall(interaction.response.text))
            sent: set[str] = set()
            for message in websocket.messages_of(interaction):
                tokens = TOKEN.findall(message.text)
                if message.kind == "send":
                    sent.update(tokens)
                else:
                    given.update(token for token in tokens if token not in sent)
        return given


class ReplayedSocket:
    """One socket that was answered from the cassette. It is the engine's `SocketPeer`."""

    def __init__(self, sockets: Sockets, request: Request, lane: Lane, index: int) -> None:
        self.request = request
        self.tap = SocketTap(request, lane, sockets)
        self.tap.replayed = self
        self.settle: Callable[[], None] = lambda: None
        self._sockets = sockets
        self._run = sockets.run
        self._index = index
        self._duplex = sockets.new_duplex(index, request)
        # What has passed so far, with the server's messages as they are in the recording.
        self._sent: list[Message] = []
        self._delivered: list[Message] = []
        self._greetings = 0
        self._is_over = False
        self._unexpected_close: Message | None = None
        # Once it is live: the server's messages that the client already has, by type.
        self._duplicates: Counter[str] = Counter()
        self._held_back: list[Message] = []
        assert self._recorded.response
        head = replace(self._recorded, response=replace(self._recorded.response, body=b""))
        response = self._run.player.bindings.replayed(replace(request), head).response
        assert response
        self.response = response
        self.tap.head(response.status, response.headers, response.phrase)

    @property
    def _recorded(self) -> Interaction:
        return self._run.player.recordings.interactions[self._index]

    def watch(self, settle: Callable[[], None]) -> None:
        self.settle = settle

    def poll(self) -> SocketTurn:
        with self._run.lock:
            if self._is_over or self.tap.is_live:
                return SocketTurn()
            turn = self._release([])
            if not self._sent:
                self._greetings = len(self._delivered)
            return turn

    def from_client(self, message: Message) -> SocketTurn:
        with self._run.lock:
            if self.tap.is_live:
                return self._forward(message)
            if self._is_over:
                return SocketTurn()
            expected = self._duplex.expected
            is_crossing = self._duplex.has_released_close
            deviation = self._duplex.accept(message)
            self._sent.append(message)
            if deviation and self._change_recording():
                deviation = None
            if is_crossing and not deviation:
                return SocketTurn()
            if expected and expected.pause:
                self._log(Message("pause", str(expected.pause)))
            self._log(message)
            if deviation and message.form == "close":
                return self._close_early(message)
            if deviation:
                return self._deviate(deviation)
            return self._release([message])

    def from_server(self, message: Message) -> SocketTurn:
        with self._run.lock:
            kind = socket_events.event_type(message) if self._duplicates else ""
            if kind not in self._duplicates:
                self._log(message)
                return SocketTurn(to_client=(message,))
            self._duplicates -= Counter([kind])
            return self._send_held_back()

    def patience(self) -> float | None:
        with self._run.lock:
            is_over = self._is_over or self._duplex.has_released_close or self._run.is_closed()
            if is_over or self.tap.is_live:
                return None
            expected = self._duplex.expected
            return STALL_SECONDS + (expected.pause if expected else _OPEN_END_PAUSE)

    def progress(self) -> int:
        return self._sockets.messages + self._run.count_requests()

    def is_run_waiting(self) -> bool:
        if self._run.player.policy.is_offline:
            return False
        responses = (each.response for each in self._run.player.traffic() if not each.error)
        return any(each is None or (each.abandoned and each.status != 101) for each in responses)

    def is_run_open(self) -> bool:
        return not self._run.is_closed()

    def stall(self) -> SocketTurn:
        with self._run.lock:
            return self._go_live_or_miss(self._sockets.explainer.stall)

    def fail(self, reason: str) -> None:
        text = f"The WebSocket {self.request.url} had to go live, and could not: {reason}"
        self._run.refuse(self._run.redactor.text(text))

    def ended(self, is_clean: bool) -> None:
        with self._run.lock:
            self._is_over = True
            if is_clean:
                self.tap.end()
            else:
                self.tap.fail(websocket.BROKEN)

    def unfinished(self) -> str | None:
        """Return the miss for a recorded message that was never sent, if there is one."""
        expected = self._duplex.expected
        if expected is None or self.tap.is_live:
            return None
        self._run.redactor.learn(self._run.player.traffic())
        state = self._state()
        return self._sockets.explainer.missing(state, expected, self._unexpected_close)

    def whole_recording(self) -> Interaction | None:
        """Return the recording, if the client sent all of it."""
        if self._duplex.expected:
            return None
        return replace(self._recorded, spare=False, after=None, branch=(), aside=False)

    def _log(self, message: Message) -> None:
        self.tap.chunk(message.as_chunk())

    def _release(self, sent: Sequence[Message]) -> SocketTurn:
        """Hand over what has become due, and end the socket where the recording ends."""
        recorded = self._duplex.release()
        self._delivered += recorded
        released = self._with_values(recorded)
        is_closing = any(message.form == "close" for message in sent)
        is_broken = self._duplex.is_at_end and self._recorded.error is not None
        if is_closing and not (self._duplex.has_released_close or is_broken):
            released.append(replace(sent[-1], kind="receive"))
        for message in released:
            self._log(message)
        if released and released[-1].form == "close":
            self.tap.end()
        return SocketTurn(to_client=tuple(released), then="break" if is_broken else "go on")

    def _with_values(self, messages: list[Message]) -> list[Message]:
        """Put this run's ids and variables into the server's messages."""
        ids = self._duplex.matcher.ids
        messages = [replace(each, text=ids.filled(each.text)) for each in messages]
        player = self._run.player
        has_variables = any(may_hold_placeholder(each.text.encode()) for each in messages)
        if not (messages and (has_variables or player.matcher.variables.kinds)):
            return messages
        request = replace(self.request)
        batch = Interaction(request, replace(self.response, body=websocket.write(messages)))
        return websocket.messages_of(player.bindings.replayed(request, batch))

    def _close_early(self, close: Message) -> SocketTurn:
        """Let the client go. It may be leaving on an error, which a miss would hide."""
        self._unexpected_close = close
        answer = replace(close, kind="receive")
        self._log(answer)
        self.ended(is_clean=True)
        return SocketTurn(to_client=(answer,))

    def _deviate(self, deviation: Deviation) -> SocketTurn:
        return self._go_live_or_miss(
            lambda state: self._sockets.explainer.deviation(state, deviation)
        )

    def _go_live_or_miss(self, explain: Callable[[SocketState], str]) -> SocketTurn:
        try:
            if self._can_go_live() and self._may_go_live():
                return self._go_live()
            self._run.redactor.learn(self._run.player.traffic())
            raise self._run.refuse(explain(self._state()))
        except (Mismatch, ReplayError):  # The run raises it at its end.
            self._is_over = True
            return SocketTurn(then="miss")

    def _state(self) -> SocketState:
        can_go_live = self._can_go_live()
        return SocketState(self.request, self.tap.lane, self._duplex, len(self._sent), can_go_live)

    def _can_go_live(self) -> bool:
        """Whether the client has heard nothing that the real server would not say again."""
        if self.tap.lane == "world":
            return not self._delivered
        return all(map(socket_events.is_acknowledgement, self._delivered))

    def _may_go_live(self) -> bool:
        player = self._run.player
        if player.policy.is_offline or self._run.is_closed():
            return False
        return self.tap.lane == "model" or player.may_reach_world(self.request)

    def _go_live(self) -> SocketTurn:
        self._run.admit_live(self.request)
        self.tap.check(self._sent)
        self.tap.replayed = None
        if self.tap.lane == "model":
            self._run.player.world.model_went_live()
        self._duplicates = Counter(map(socket_events.event_type, self._delivered))
        self._held_back = self._sent[1:]
        rest = self._send_held_back().to_server
        return SocketTurn(to_server=(*self._sent[:1], *rest), then="go live")

    def _forward(self, message: Message) -> SocketTurn:
        try:
            self._log(message)
        except Mismatch:
            return SocketTurn(then="miss")
        self._held_back.append(message)
        return self._send_held_back()

    def _send_held_back(self) -> SocketTurn:
        if "setupComplete" in self._duplicates:  # Gemini takes nothing until it has said this.
            return SocketTurn()
        messages = tuple(self._held_back)
        self._held_back = []
        return SocketTurn(to_server=messages)

    def _change_recording(self) -> bool:
        """Take another recording that fits all that the client has sent, if there is one."""
        player = self._run.player
        recordings = player.recordings
        handshake = player.normalizer.normalize(self.request)
        holders = {each._index: each for each in self._sockets.replayed}
        for index, other in enumerate(recordings.interactions):
            holder = holders.get(index)
            is_free = not recordings.played[index] and not (other.spare and self._is_offline)
            if index == self._index or not websocket.is_conversation(other.response):
                continue
            if not (is_free or (holder and not holder._is_over and not holder.tap.is_live)):
                continue
            if any(player.matcher.differences(recordings.normalized(index), handshake)):
                continue
            own = self._replay_on(index)
            if own is None:
                continue
            if holder is None:
                recordings.played[self._index] = False
                recordings.played[index] = True
            elif theirs := holder._replay_on(self._index):
                holder._index = self._index
                holder._duplex = theirs
            else:
                continue
            self._index = index
            self._duplex = own
            return True
        return False

    @property
    def _is_offline(self) -> bool:
        return self._run.player.policy.is_offline

    def _replay_on(self, index: int) -> Duplex | None:
        """Bring another recording to this point, if the client would have heard the same there.

        The greetings may differ, since it is chance which client a server greets first.
        """
        duplex = self._sockets.new_duplex(index, self.request)
        skipped = duplex.skip(len(self._delivered))
        heard = self._delivered[self._greetings :]
        if list(map(_without_ids, skipped[self._greetings :])) != list(map(_without_ids, heard)):
            return None
        if any(duplex.accept(message) for message in self._sent):
            return None
        return duplex


def _without_ids(message: Message) -> tuple[str, bytes]:
    return _ID_FIELD.sub("", message.text), message.data
