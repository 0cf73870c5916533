"""The messages of a WebSocket, and the body that stores them.

A socket is one interaction. Its request is the handshake, and its response has status 101 and a
body of server-sent events, one for each message of either side, as the client saw them:

    event: send                     event: receive audio
    data: {"type":"commit"}         data: {"delta":"<audio 4800>"}

The words after `send` or `receive` say how to read the data. Audio and binary data would bury the
text, so each event has only their size. The server's audio follows in one last event, as does the
binary data. The client's audio is only ever compared, so its digest is enough.
"""

import json
import re
import struct
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from io import BytesIO
from itertools import groupby, islice
from typing import Any, Literal, Self, get_args

from replay._errors import ReplayError
from replay._interaction import streams
from replay._interaction.json_body import STYLE, as_json, parse, writer
from replay._interaction.messages import Failure, Headers, Interaction, Response
from replay._regex import Regex

# Besides the messages there are three kinds of note. A `pause` is the seconds that the client took
# over its next message. `meanwhile` counts the run's other requests since the last such note.
# `late` says that the client tried to send after the server had closed.
Kind = Literal["send", "receive", "pause", "meanwhile", "late"]
# `binary` is text in a binary frame, and `bytes` is any other binary frame.
Form = Literal["text", "binary", "bytes", "close"]

SWITCHING_PROTOCOLS = 101
BROKEN = Failure("broken", "The connection ended without a close frame.")
# RFC 6455 reports a close frame without a code as this.
NO_CLOSE_CODE = 1005
# The most that a message may claim to have held, where its content was left out.
MAX_MESSAGE_BYTES = 128 << 20

_KINDS: tuple[Kind, ...] = get_args(Kind)
_FORMS: tuple[Form, ...] = get_args(Form)
_CONTENT_TYPE = ("content-type", streams.SSE)
_CHUNK_HEAD = struct.Struct(">BB?II")
_CONTROL = Regex(r"[\0-\x08\x0e-\x1f]")
_NOT_ONE_LINE = Regex(r"[\0\r\n]")

# The fields that hold audio in base64, each with a sign that the message must show, and the least
# length. A short word is valid base64 too, so only a sure sign excuses any length.
_AUDIO_FIELDS = [
    (Regex(sign), Regex(rf'("(?:{names})":\s*")([\w+/-]{{{least},}}+={{0,2}})(?=")'))
    for sign, names, least in (
        (r'"input_audio_buffer\.append"', "audio", 2),
        (r'audio\.delta"', "delta", 2),
        (r'"mime_?[tT]ype":\s*"audio/', "data", 2),
        (r'"event":\s*"media"', "payload", 2),
        ("audio", "audio|audio_base_?64|user_audio_chunk", 256),
    )
]
_AUDIO = Regex(r"<audio (\d{1,12})( urlsafe)?(?: sha256-([0-9a-f]+))?>")
_MEANWHILE = Regex(rb"(event: meanwhile\ndata: )(\d+)")
_EVENT_ID = Regex(r'"event_id":\s*"[^"]*",\s*|,\s*"event_id":\s*"[^"]*"')


@dataclass(frozen=True, slots=True, repr=False)
class Message:
    """One message of a WebSocket, or a note between two.

    `data` is the audio that `text` has placeholders for, or the content of the form `bytes`. It is
    empty where a recording left that out.
    """

    kind: Kind
    text: str = ""
    form: Form = "text"
    data: bytes = b""
    has_audio: bool = False

    @classmethod
    def of(cls, kind: Kind, payload: str | bytes) -> Self:
        """Read the payload of a text or binary message."""
        form: Form = "text"
        if isinstance(payload, bytes):
            text = _as_text(payload)
            if text is None:
                return cls(kind, f'{{"bytes":{len(payload)}}}', "bytes", payload)
            form = "binary"
            payload = text
        text, audio = _without_audio(payload)
        return cls(kind, text, form, audio, bool(audio))

    @classmethod
    def closing(cls, kind: Kind, code: int, reason: str = "") -> Self:
        """Make a close frame's message."""
        return cls(kind, writer("")({"code": code, "reason": reason}).decode(), "close")

    @property
    def is_note(self) -> bool:
        """Whether this is no message of either side."""
        return self.kind not in ("send", "receive")

    @property
    def fields(self) -> dict[str, Any]:
        """The text's JSON object, or `{}` if it is none."""
        value = parse(self.text) if self.text.lstrip().startswith("{") else None
        return value if isinstance(value, dict) else {}

    @property
    def size(self) -> int:
        """The number of bytes that `data` has, or had before it was left out."""
        if self.form == "bytes":
            return int(self.fields["bytes"])
        if self.has_audio:
            return sum(int(found[1]) for found in _AUDIO.compiled.finditer(self.text))
        return 0

    @property
    def is_audio_chunk(self) -> bool:
        """Whether this is a piece of the client's stream of audio, which may be cut anywhere."""
        if not (self.has_audio and self.kind == "send"):
            return False
        is_item = '"content"' in self.text or '"parts"' in self.text
        return not is_item and self.text.count("<audio ") == 1

    @property
    def envelope(self) -> str:
        """The text of an audio chunk, without what differs from one chunk to the next."""
        return _EVENT_ID.compiled.sub("", _AUDIO.compiled.sub("<audio>", self.text))

    @property
    def digest(self) -> str | None:
        """The digest that a stored message has in place of the client's audio."""
        found = _AUDIO.compiled.search(self.text) if self.has_audio else None
        return found[3] if found else None

    def payload(self) -> str | bytes:
        """Return the message as it is sent. Audio that was left out comes back as silence."""
        if self.form == "bytes":
            return self.data or bytes(self.size)
        text = self.text
        if self.has_audio:
            audio = BytesIO(self.data or bytes(self.size))
            text = _AUDIO.compiled.sub(
                lambda found: _base64(audio.read(int(found[1])), found[2]), text
            )
        return text.encode() if self.form == "binary" else text

    def with_digest(self) -> "Message":
        """Return a client's message with the digest of its audio in place of the audio."""
        if not (self.has_audio and self.data):
            return self
        text = _AUDIO.compiled.sub(rf"<audio \1 sha256-{digest_of(self.data)}>", self.text)
        return replace(self, text=text, data=b"")

    def as_chunk(self) -> bytes:
        """Return the message as a tap is told of it."""
        text = self.text.encode()
        codes = _KINDS.index(self.kind), _FORMS.index(self.form), self.has_audio
        return _CHUNK_HEAD.pack(*codes, len(text), len(self.data)) + text + self.data


def is_conversation(response: Response | None) -> bool:
    """Whether `response` accepts a WebSocket, and so has its messages for a body."""
    if response is None or response.status != SWITCHING_PROTOCOLS:
        return False
    return response.media_type == streams.SSE


def messages_of(interaction: Interaction) -> list[Message]:
    """Return the messages and notes of a socket, or none if its handshake failed."""
    if interaction.response and is_conversation(interaction.response):
        return read(interaction.response.body)
    return []


def as_exchanges(interactions: Iterable[Interaction]) -> Iterator[Interaction]:
    """Yield the interactions, with each socket cut into what the client said and what it heard."""
    for interaction in interactions:
        response = interaction.response
        if response is None or not is_conversation(response):
            yield interaction
            continue
        yield replace(interaction, response=replace(response, body=b""))
        for kind, run in groupby(read(response.body), lambda message: message.kind):
            if kind == "send":
                said = "\n".join(message.text for message in run)
                yield Interaction(replace(interaction.request, content=said.encode()))
            elif kind == "receive":
                heard = write(replace(message, data=b"") for message in run)
                yield Interaction(interaction.request, replace(response, body=heard))


def with_requests_recounted(socket: Interaction, weights: Iterator[int]) -> Interaction:
    """Return a socket whose notes count each later request of the run by its weight."""
    if not (socket.response and is_conversation(socket.response)):
        return socket

    def recount(note: re.Match[bytes]) -> bytes:
        return b"%s%d" % (note[1], sum(islice(weights, int(note[2]))))

    body = _MEANWHILE.compiled.sub(recount, socket.response.body)
    return replace(socket, response=replace(socket.response, body=body))


def stored_audio_size(interaction: Interaction) -> int:
    """Return how many bytes of a socket's body are audio."""
    if not (interaction.response and is_conversation(interaction.response)):
        return 0
    audio = interaction.response.body.partition(b"\n\nevent: audio\ndata: ")[2]
    return max(audio.find(b"\n"), 0)


def digest_of(audio: bytes) -> str:
    """Return what a recording keeps of the client's audio."""
    return sha256(audio).hexdigest()[:16]


def read_chunks(chunks: bytes) -> Iterator[Message]:
    """Yield the messages that a tap was told of, given its chunks joined."""
    stream = BytesIO(chunks)
    while head := stream.read(_CHUNK_HEAD.size):
        kind, form, has_audio, text_size, data_size = _CHUNK_HEAD.unpack(head)
        text = stream.read(text_size).decode()
        yield Message(_KINDS[kind], text, _FORMS[form], stream.read(data_size), has_audio)


def stored(headers: Headers, messages: Iterable[Message]) -> tuple[Headers, bytes]:
    """Return the headers and the body of the response that stores a live socket."""
    kept = (header for header in headers if header[0] != "content-type")
    return (*kept, _CONTENT_TYPE), write(_with_audio_joined(messages))


def write(messages: Iterable[Message]) -> bytes:
    """Return the body that stores these messages."""
    events = []
    audio = []
    binary = []
    for message in messages:
        events.append(_as_event(message))
        if message.data and message.has_audio:
            audio.append(message.data)
        elif message.data:
            binary.append(message.data)
    for name, pieces in (("audio", audio), ("bytes", binary)):
        if pieces:
            events.append(f"event: {name}\ndata: {_base64(b''.join(pieces))}\n\n")
    return "".join(events).encode()


def read(body: bytes) -> list[Message]:
    """Return the messages that `body` stores, or raise `ReplayError` if an edit has broken it."""
    messages = []
    attached = {}
    for number, event in enumerate(streams.split_after(body, b"\n\n"), 1):
        try:
            name, data = event.decode().removesuffix("\n\n").split("\n")
            words = name.removeprefix("event: ").split()
            if not data.startswith("data:"):
                raise ValueError("no data")
            data = data.removeprefix("data:").removeprefix(" ")
            if words in (["audio"], ["bytes"]):
                attached[words[0]] = b64decode(data, validate=True)
            else:
                messages.append(_from_event(words, data))
        except (ValueError, LookupError, TypeError):
            raise ReplayError(
                f"event {number} of a WebSocket is no message. Expected a line such as "
                "'event: send' or 'event: receive', and one line of 'data: '."
            ) from None
    for name, content in attached.items():
        _share_out(name, content, messages)
    return messages


def _share_out(name: str, content: bytes, messages: list[Message]) -> None:
    """Give each message its part of the audio or of the binary data."""
    at = 0
    for index, message in enumerate(messages):
        has_part = message.form == "bytes"
        if name == "audio":
            has_part = message.has_audio and message.kind == "receive"
        if has_part:
            end = at + message.size
            messages[index] = replace(message, data=content[at:end])
            at = end
    if at != len(content):
        raise ReplayError(
            f"the messages of a WebSocket name {at:,} bytes, and its event {name!r} holds "
            f"{len(content):,}. Correct the sizes, or delete that event to replay zeros."
        )


def _as_event(message: Message) -> str:
    words: list[str] = [message.kind]
    if message.form != "text":
        words.append(message.form)
    if message.has_audio:
        words.append("audio")
    text = message.text
    if _NOT_ONE_LINE.compiled.search(text):
        if parsed := as_json(text.encode()):
            words.append(parsed.style)
            text = writer("")(parsed.value).decode()
        else:
            words.append("quoted")
            text = json.dumps(text, ensure_ascii=False)
    return f"event: {' '.join(words)}\ndata: {text}\n\n"


def _from_event(words: list[str], text: str) -> Message:
    kind = _KINDS[_KINDS.index(words[0])]
    if len(words) == 1 and kind in ("send", "receive", "late"):
        return Message(kind, text)
    form: Form = next((form for form in _FORMS if form in words), "text")
    style = " ".join(word for word in words[1:] if word not in (form, "audio"))
    if style == "quoted":
        text = "" + json.loads(text)
    elif style and STYLE.fullmatch(style):
        text = writer(style)(json.loads(text)).decode()
    elif style:
        raise ValueError("an unknown word")
    message = Message(kind, text, form, has_audio="audio" in words)
    is_sized = 0 <= message.size <= MAX_MESSAGE_BYTES or message.is_audio_chunk
    if not is_sized or (message.is_note and not text.isdecimal()):
        raise ValueError("a wrong number")
    if form == "close" and type(message.fields["code"]) is not int:
        raise ValueError("no close code")
    return message


def _with_audio_joined(messages: Iterable[Message]) -> Iterator[Message]:
    """Make one message of each run of the client's audio chunks, and keep only digests."""
    for envelope, run in groupby(messages, lambda each: each.is_audio_chunk and each.envelope):
        if not envelope:
            yield from (each.with_digest() if each.kind == "send" else each for each in run)
            continue
        chunks = list(run)
        text = envelope.replace("<audio>", f"<audio {sum(chunk.size for chunk in chunks)}>")
        audio = b"".join(chunk.data for chunk in chunks)
        yield replace(chunks[0], text=text, data=audio).with_digest()


def _as_text(payload: bytes) -> str | None:
    """Return a binary message as text, unless it is data, as a run of quiet samples may be."""
    with suppress(UnicodeDecodeError):
        text = payload.decode()
        if not _CONTROL.compiled.search(text):
            return text
    return None


def _without_audio(text: str) -> tuple[str, bytes]:
    """Return a message's text with placeholders for its audio, and that audio."""
    if not ("audio" in text or '"media"' in text) or "<audio " in text:
        return text, b""
    pieces = []

    def take_out(found: re.Match[str]) -> str:
        urlsafe = " urlsafe" if "-" in found[2] or "_" in found[2] else ""
        with suppress(ValueError):
            audio = b64decode(found[2], b"-_")
            if _base64(audio, urlsafe) == found[2]:
                pieces.append(audio)
                return f"{found[1]}<audio {len(audio)}{urlsafe}>"
        return found[0]

    for sign, field in _AUDIO_FIELDS:
        if not pieces and sign.compiled.search(text):
            text = field.compiled.sub(take_out, text)
    return text, b"".join(pieces)


def _base64(data: bytes, urlsafe: str | None = None) -> str:
    return b64encode(data, b"-_" if urlsafe else None).decode()
