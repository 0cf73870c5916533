"""The message of a miss on a WebSocket: a changed, extra or missing message, or a stall."""

from dataclasses import dataclass, replace

from replay._interaction.messages import Lane, Request
from replay._interaction.websocket import Message
from replay._playback.duplex import Deviation, Duplex, Expected
from replay._playback.misses import MissExplainer
from replay._providers.socket_events import event_type
from replay._text import plural, printable, shorten

_LONGEST = 200


@dataclass(frozen=True, slots=True)
class SocketState:
    """What the wording of a miss needs to know of its socket."""

    handshake: Request
    lane: Lane
    duplex: Duplex
    # How many messages the client has sent, with any that is at fault.
    sent: int
    # Whether the socket could still be handed to the real server.
    can_go_live: bool


class SocketMissExplainer(MissExplainer):
    """The writer of the misses on one run's sockets."""

    def deviation(self, socket: SocketState, deviation: Deviation) -> str:
        """Return the message for a message that departs from the recording."""
        expected = deviation.expected
        live = deviation.live
        lead = f"{self._stale()}: message {socket.sent} to {self._address(socket)}"
        if expected is None or expected.message.form == "close":
            lines = [f"{lead} is new.", "", f"  + {self._shown(socket, live)}"]
        elif deviation.is_in_audio:
            lines = [f"{lead} changed.", "", "  Its audio is not the audio that was recorded."]
        elif _are_alike(expected.message, live):
            pair = socket.duplex.matcher.normalized(expected.position, expected.message, live)
            shown = self._redacted(pair[1])
            lines = [f"{lead} changed.", *self._compared(*self._differences(*pair, shown), shown)]
        else:
            lines = [
                f"{lead} is not the one that was recorded there.",
                "",
                f"  - {self._awaited(socket, expected)}",
                f"  + {self._shown(socket, live)}",
            ]
        return "\n".join([*lines, *self._socket_fix(socket)])

    def stall(self, socket: SocketState) -> str:
        """Return the message for a client that waits for a server which waits for it."""
        lead = f"{self._stale()}: the agent kept waiting for {self._address(socket)}"
        expected = socket.duplex.expected
        lines = [f"{lead}, whose recording has no more messages."]
        if expected:
            lines = [
                f"{lead}, whose recording goes on only once the agent has sent:",
                "",
                f"  {self._awaited(socket, expected)}",
            ]
        return "\n".join([*lines, *self._socket_fix(socket)])

    def missing(self, socket: SocketState, expected: Expected, close: Message | None) -> str:
        """Return the message for a socket that ended early, or was closed with another code."""
        lines = [
            f"{self._stale()}: a recorded message to {self._address(socket)} was never sent.",
            "",
            f"  - {self._awaited(socket, expected)}",
        ]
        if close:
            lines.append(f"  + {self._shown(socket, close)}")
        return "\n".join(
            [
                *lines,
                "",
                "If that does not matter, set allow_unplayed=True.",
                *self._fix("If the agent is meant to do less now, re-record it:", "changed")[1:],
            ]
        )

    def hosted_mcp(self, handshake: Request) -> str:
        """Return the message for offering a live model a tool that could write to the world."""
        address = self._redactor.request(handshake).url
        return "\n".join(
            [
                f"{self._hint.cassette}: a message to {address} was not sent live. It offers a "
                "hosted MCP tool, through which the provider could write to the real world, and "
                'that needs live_world="all".',
                *self._fix("If it may, allow it:", self._player.policy.mode, "all"),
            ]
        )

    def _socket_fix(self, socket: SocketState) -> list[str]:
        if socket.lane == "world" and socket.can_go_live:
            ask = "If the change is intended, record it from the real backend:"
            return self._let_through(ask, "changed", self._without_secrets(socket.handshake))
        if socket.lane == "world":
            return self._fix("If the change is intended, re-record it:", "all")
        ask = "If the change is intended, re-record it (the backend stays frozen):"
        if socket.can_go_live:
            return self._fix(ask, "changed")
        why = "The model has already spoken on this socket, which is live or frozen as a whole."
        return ["", why, *self._fix(ask, "model")[1:]]

    def _address(self, socket: SocketState) -> str:
        return shorten(self._without_secrets(socket.handshake).url, _LONGEST)

    def _awaited(self, socket: SocketState, expected: Expected) -> str:
        message = expected.message
        if message.is_audio_chunk:
            return f"{plural(message.size - len(expected.heard), 'more byte')} of audio"
        return self._shown(socket, message)

    def _shown(self, socket: SocketState, message: Message) -> str:
        if message.form == "bytes":
            return f"{plural(message.size, 'byte')} of binary data"
        body = message.text.encode()
        text = self._without_secrets(replace(socket.handshake, content=body)).text
        labels = {"close": "close ", "binary": "binary "}
        return labels.get(message.form, "") + printable(shorten(text, _LONGEST))

    def _without_secrets(self, request: Request) -> Request:
        return self._redactor.request(self._player.bindings.without_secrets(request))


def _are_alike(recorded: Message, live: Message) -> bool:
    """Whether a list of differences says more than the two messages would."""
    if recorded.form != live.form:
        return False
    if "type" in recorded.fields or "type" in live.fields:
        return event_type(recorded) == event_type(live)
    return not (recorded.fields and recorded.fields.keys().isdisjoint(live.fields))
