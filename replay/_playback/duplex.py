"""The duplex player, which plays the server's side of one recorded WebSocket. It does no I/O.

A server's message is released once the client's messages that were recorded before it have
matched. Those wait in one queue for each role, since a client sends from several tasks: a message
must be the next of its own queue, and must not overtake the roles that `_FOLLOWS` lists for it.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import get_args

from replay._interaction.websocket import Message, digest_of
from replay._matching.socket_messages import MessageMatcher
from replay._providers.socket_events import Role, asks_for_reply, role_of

_FOLLOWS: dict[Role, tuple[Role, ...]] = {
    "plain": ("audio", "result", "reaction"),
    "audio": ("plain",),
    "result": ("plain",),
    "reaction": ("plain", "result"),
    "aside": (),
}


@dataclass(slots=True)
class Expected:
    """A recorded message of the client's, at its position in the script."""

    position: int
    message: Message
    # The seconds that the client took over it when it was recorded, if that was long.
    pause: int = 0
    # The audio that has come for it so far.
    heard: bytearray = field(default_factory=bytearray)


@dataclass(frozen=True, slots=True)
class Deviation:
    """A message that departs from the recording. `expected` is `None` if it is one too many."""

    expected: Expected | None
    live: Message
    # The message is as it should be, but for its audio.
    is_in_audio: bool = False


class Duplex:
    """The state of one socket's replay. It is not safe for several threads at once."""

    def __init__(self, script: Sequence[Message], matcher: MessageMatcher) -> None:
        self.script = script
        self.matcher = matcher
        self.has_released_close = False
        self._cursor = 0
        self._skipped = 0
        self._unmatched: dict[int, Expected] = {}
        self._queues: dict[Role, deque[Expected]] = {role: deque() for role in get_args(Role)}
        pause = 0
        for position, message in enumerate(script):
            if message.kind == "pause":
                pause = int(message.text)
            elif message.kind == "send":
                expected = self._unmatched[position] = Expected(position, message, pause)
                self._queues[role_of(message)].append(expected)
                pause = 0
        self._has_late_sends = any(message.kind == "late" for message in script)
        # Whether the last audio stood for some that the recording left out, of any length.
        self._takes_any_audio = False
        # A client asks for a reply after each tool's result, or once for those that end together.
        # Which it does is chance, so these keep track of the requests that may come or not.
        self._has_unanswered_result = False
        self._last_ask = -1
        self._last_result = -1
        self._spare_asks = 0

    @property
    def expected(self) -> Expected | None:
        """The earliest of the client's messages that has not come yet."""
        heads = [queue[0] for queue in self._queues.values() if queue]
        return min(heads, key=lambda head: head.position, default=None)

    @property
    def is_at_end(self) -> bool:
        """Whether all has been matched and released."""
        return self._cursor == len(self.script)

    def skip(self, count: int) -> list[Message]:
        """Return the server's first messages, which the client has had and is not to get again."""
        self._skipped = count
        return list(islice((each for each in self.script if each.kind == "receive"), count))

    def release(self) -> list[Message]:
        """Return the server's messages that have become due."""
        released = []
        while not self.is_at_end and self._cursor not in self._unmatched:
            message = self.script[self._cursor]
            self._cursor += 1
            if message.kind == "receive" and self._skipped:
                self._skipped -= 1
            elif message.kind == "receive":
                released.append(message)
                self.has_released_close |= message.form == "close"
        return released

    def accept(self, live: Message) -> Deviation | None:
        """Match a message of the client's, or return how it departs from the recording."""
        role = role_of(live)
        if self.has_released_close:
            # The client may have sent this before the close reached it.
            may_cross = self._has_late_sends or live.form == "close" or role == "audio"
            return None if may_cross else Deviation(None, live)
        if role == "audio":
            return self._accept_audio(live)
        if role == "result":
            return self._accept_result(live)
        expected = self._next(role)
        if expected and self._matches(expected, live):
            self._take(role, expected)
            return None
        if role == "reaction" and asks_for_reply(live) and self._accept_untimely_ask(live):
            return None
        return Deviation(expected or self.expected, live)

    def _next(self, role: Role) -> Expected | None:
        queue = self._queues[role]
        if queue and self._is_due(queue[0], _FOLLOWS[role]):
            return queue[0]
        return None

    def _is_due(self, expected: Expected, after: tuple[Role, ...]) -> bool:
        earlier = (self._queues[role] for role in after)
        return all(not queue or queue[0].position > expected.position for queue in earlier)

    def _matches(self, expected: Expected, live: Message) -> bool:
        return self.matcher.matches(expected.position, expected.message, live)

    def _take(self, role: Role, expected: Expected) -> None:
        self._queues[role].remove(expected)
        del self._unmatched[expected.position]
        if role == "plain":
            self._spare_asks = 0
            self._takes_any_audio = False
        elif role == "reaction" and asks_for_reply(expected.message):
            self._has_unanswered_result = False
            self._last_ask = expected.position

    def _accept_audio(self, live: Message) -> Deviation | None:
        """Cut the stream where the recording cut it, and compare each piece that is whole."""
        audio = memoryview(live.data)
        while audio:
            expected = self._next("audio")
            if expected is None:
                return None if self._takes_any_audio else Deviation(self.expected, live)
            if not self._matches(expected, live):
                return Deviation(expected, live)
            digest = expected.message.digest
            self._takes_any_audio = digest is None
            if digest:
                missing = expected.message.size - len(expected.heard)
                expected.heard += audio[:missing]
                if len(audio) < missing:
                    return None
                if digest_of(bytes(expected.heard)) != digest:
                    return Deviation(expected, live, is_in_audio=True)
                audio = audio[missing:]
            self._take("audio", expected)
        return None

    def _accept_result(self, live: Message) -> Deviation | None:
        """Match any of the results that are due, since parallel tools end in any order."""
        same_call = None
        for expected in self._queues["result"]:
            if not self._is_due(expected, _FOLLOWS["result"]):
                break
            if self._matches(expected, live):
                self._take("result", expected)
                self._note_result(expected)
                return None
            if same_call is None and _call_id(expected.message) == _call_id(live):
                same_call = expected
        return Deviation(same_call or self.expected, live)

    def _note_result(self, result: Expected) -> None:
        """Excuse the ask that followed this result, if an earlier ask can stand for both."""
        self._has_unanswered_result = True
        self._last_result = result.position
        reactions = self._queues["reaction"]
        if reactions and reactions[0].position < result.position:
            own = next((each for each in reactions if each.position > result.position), None)
            are_asks = own and asks_for_reply(own.message) and asks_for_reply(reactions[0].message)
            if own and are_asks and self._is_due(own, ("plain",)):
                reactions.remove(own)
                del self._unmatched[own.position]
                self._spare_asks += 1
                self._last_result = reactions[0].position - 1
        elif result.position > self._last_ask:
            self._spare_asks = 0

    def _accept_untimely_ask(self, live: Message) -> bool:
        """Take an ask that comes between parallel results, or the one more that then follows."""
        if not self._has_unanswered_result:
            return False
        reactions = self._queues["reaction"]
        ask = reactions[0] if reactions else None
        is_of_batch = ask and self._last_result > self._last_ask and self._is_due(ask, ("plain",))
        if ask and is_of_batch and self._matches(ask, live):
            self._spare_asks += sum(each.position < ask.position for each in self._queues["result"])
            self._take("reaction", ask)
            return True
        if self._spare_asks:
            self._spare_asks -= 1
            self._has_unanswered_result = False
            return True
        return False


def _call_id(message: Message) -> object:
    item = message.fields.get("item")
    return item.get("call_id") if isinstance(item, dict) else None
