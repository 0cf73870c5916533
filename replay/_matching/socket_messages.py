"""The comparison of a client's WebSocket message with a recorded one.

A message is compared as the body of a request to the socket's URL, so the settings and the
variables apply as they do to HTTP. Besides that, the ids that the client makes up may differ.
No value shows whether it was made up, so a protocol, the field's name or a setting must say so.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from replay._interaction.json_body import to_text
from replay._interaction.messages import Request
from replay._interaction.websocket import Message
from replay._matching.compare import Matcher
from replay._matching.normalize import NormalizedRequest, Normalizer
from replay._providers import socket_events
from replay._providers.fields import Object, obj, string
from replay._redaction.placeholders import may_hold_placeholder

# Anything that may be an id. A shorter text could stand in a message by chance.
TOKEN = re.compile(r"[\w-]{8,}", re.ASCII)
_RANDOM = re.compile(r"[0-9a-fA-F]{8}|(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[0-9A-Za-z]{8}|[A-Za-z]{20}")
# These names say that the client chose the value. A `request_id` or a `message_id` does not: it may
# as well name the refund request to approve, or the message to delete.
_ID_NAME = re.compile(
    r"(?i)client_?(?:request|req|message|msg|event)_?id|correlation_?id|idempotency_?key|nonce"
)
_REALTIME_EVENT = re.compile(
    r"(?:transcription_)?session\.update|response\.(?:create|cancel)"
    r"|(?:conversation\.item|(?:session\.)?(?:in|out)put_audio_buffer)\.\w+"
)
_DIGEST = re.compile(r"<audio [^>]*>")


class ClientIds:
    """The ids that the client made up on one recorded socket, and their values in this run.

    `given` returns the tokens that the cassette's other responses hold, which nobody made up.
    """

    def __init__(self, script: Sequence[Message], given: Callable[[], Collection[str]]) -> None:
        self._script = script
        self._given = given
        self._values: dict[str, str] = {}
        self._taken: set[str] = set()

    def filled(self, text: str, pending: dict[str, str] | None = None) -> str:
        """Return a recorded text with this run's ids."""
        if not (self._values or pending):
            return text
        newer = pending or {}
        return TOKEN.sub(lambda id: newer.get(id[0]) or self._values.get(id[0], id[0]), text)

    def propose(
        self, position: int, recorded: Any, live: Any, *, has_matched: bool = False
    ) -> dict[str, str]:
        """Return this run's value for each id that first appears in the message at `position`.

        If the message has matched, the settings excuse whatever differs, under any name.
        """
        pending: dict[str, str] = {}
        for keys, old, new in _changed_texts(recorded, live, ()):
            if not (TOKEN.fullmatch(old) and TOKEN.fullmatch(new)):
                continue
            is_free = new not in self._taken and new not in pending.values()
            if not is_free or self._first_positions.get(old) != position:
                continue
            is_label = keys == ("event_id",) and _is_realtime_event(recorded)
            may_differ = has_matched or _is_chosen_by_client(keys, recorded)
            if is_label or (may_differ and self._are_made_up(old, new)):
                pending.setdefault(old, new)
        return pending

    def commit(self, pending: dict[str, str]) -> None:
        """Bind the ids that `propose` returned."""
        self._values |= pending
        self._taken.update(pending.values())

    def _are_made_up(self, old: str, new: str) -> bool:
        is_random = _RANDOM.search(old) and _RANDOM.search(new) and not (old + new).isdecimal()
        if not is_random or new in self._first_positions or may_hold_placeholder(old.encode()):
            return False
        return old not in self._given() and new not in self._given()

    @cached_property
    def _first_positions(self) -> dict[str, int]:
        positions: dict[str, int] = {}
        for position in reversed(range(len(self._script))):
            positions |= dict.fromkeys(TOKEN.findall(self._script[position].text), position)
        return positions


class MessageMatcher:
    """The judge of whether the client's messages match those of one recorded socket."""

    def __init__(
        self, handshake: Request, normalizer: Normalizer, matcher: Matcher, ids: ClientIds
    ) -> None:
        self.ids = ids
        self._handshake = handshake
        self._normalizer = normalizer
        self._matcher = matcher

    def matches(self, position: int, recorded: Message, live: Message) -> bool:
        """Whether the messages match. If they do, what was bound on the way stays bound."""
        if recorded.form != live.form:
            return False
        if recorded.form == "bytes" and (not recorded.data or recorded.data == live.data):
            return True
        if recorded.form != "bytes":
            old, new = _texts(recorded, live)
            if self._are_plainly_equal(self.ids.filled(old), new):
                return True
            pending = self.ids.propose(position, recorded.fields, live.fields)
            if self._are_plainly_equal(self.ids.filled(old, pending), new):
                self.ids.commit(pending)
                return True
        if not self._matcher.matches(*self.normalized(position, recorded, live)):
            return False
        self.ids.commit(self.ids.propose(position, recorded.fields, live.fields, has_matched=True))
        return True

    def normalized(
        self, position: int, recorded: Message, live: Message
    ) -> tuple[NormalizedRequest, NormalizedRequest]:
        """Return the two messages as the requests that are compared in their place."""
        if "bytes" in (recorded.form, live.form):
            bodies = (each.data or each.text.encode() for each in (recorded, live))
            first, second = map(self._as_request, bodies)
            return first, second
        old, new = _texts(recorded, live)
        old = self.ids.filled(old, self.ids.propose(position, recorded.fields, live.fields))
        return self._as_request(_comparable(old)), self._as_request(_comparable(new))

    def _are_plainly_equal(self, old: str, new: str) -> bool:
        if old != new or self._matcher.variables.kinds:
            return False
        return not may_hold_placeholder(old.encode())

    def _as_request(self, body: bytes) -> NormalizedRequest:
        return self._normalizer.normalize(replace(self._handshake, content=body))


def _is_realtime_event(fields: Object) -> bool:
    return bool(_REALTIME_EVENT.fullmatch(string(fields.get("type"))))


def _is_chosen_by_client(keys: tuple[str, ...], fields: Object) -> bool:
    """Whether the message's protocol or the field's name says that the client picks its value."""
    if keys == ("item", "id"):
        return fields.get("type") == "conversation.item.create"
    if keys == ("id",):
        is_json_rpc = "method" in fields and ("jsonrpc" in fields or "params" in fields)
        is_subscription = fields.get("type") in ("subscribe", "start")
        return is_json_rpc or (is_subscription and "query" in obj(fields.get("payload")))
    return len(keys) == 1 and bool(_ID_NAME.fullmatch(keys[0]))


def _texts(recorded: Message, live: Message) -> tuple[str, str]:
    """Return what is compared of two messages. Audio that was left out matches any."""
    if not live.has_audio:
        return recorded.text, live.text
    if recorded.is_audio_chunk and live.is_audio_chunk:
        return recorded.envelope, live.envelope
    if recorded.digest is None:
        return _DIGEST.sub("<audio>", recorded.text), _DIGEST.sub("<audio>", live.text)
    return recorded.text, live.with_digest().text


def _comparable(text: str) -> bytes:
    fields = Message("send", text).fields
    plain = socket_events.without_chance(fields)
    if plain is not fields:
        text = to_text(plain)
    return text.encode(errors="backslashreplace")


def _changed_texts(
    old: Any, new: Any, keys: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], str, str]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() & new.keys():
            yield from _changed_texts(old[key], new[key], (*keys, key))
    elif isinstance(old, str) and isinstance(new, str) and old != new:
        yield keys, old, new
