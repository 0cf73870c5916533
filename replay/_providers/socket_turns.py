"""A model's WebSocket, read as the requests and responses that HTTP would have had in its place.

Each reply becomes one interaction, in the Responses format or in Gemini's. The trace, the diff and
the reports then need to know nothing of sockets. Speech is read as its transcript.
"""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from replay._interaction import bodies, urls, websocket
from replay._interaction.json_body import Json
from replay._interaction.messages import Interaction, Request, Response
from replay._interaction.websocket import Message
from replay._providers import socket_events
from replay._providers.fields import Object, count, obj, objs, others, string
from replay._providers.openai_responses import CLOSING_EVENTS
from replay._providers.socket_events import field as field_of

_JSON_LINES = (("content-type", "application/x-ndjson"),)
_UNHEARD = "(audio)"
_TEXT_DELTAS = tuple(
    f"response.{name}.delta"
    for name in ("text", "output_text", "audio_transcript", "output_audio_transcript")
)


@dataclass(slots=True)
class _Turn:
    """One request and the events of its reply."""

    request: Object
    # How many of the run's other requests were made between the handshake and this turn.
    after: int
    events: list[Object] = field(default_factory=list)
    is_finished: bool = False


class _Reader:
    """The turns of one socket, which grow as its messages are added in order."""

    path = "/v1/responses"

    def __init__(self, model: str, name: str) -> None:
        self.turns: list[_Turn] = []
        self.other_requests = 0
        self._model = model
        self._name = name

    def sent(self, fields: Object, message: Message) -> None:
        """Add a message of the client's."""

    def received(self, fields: Object) -> None:
        """Add a message of the server's."""

    def finish(self) -> None:
        """Add what the client sent and got no reply to."""

    def _add_turn(self, request: Object) -> _Turn:
        self.turns.append(_Turn(request, self.other_requests))
        return self.turns[-1]


class _ResponsesReader(_Reader):
    """Responses over WebSocket, whose messages are those of HTTP. Each stream answers in order."""

    def __init__(self, model: str, name: str) -> None:
        super().__init__(model, name)
        self._waiting: dict[str, deque[_Turn]] = {}

    def sent(self, fields: Object, message: Message) -> None:
        if fields.get("type") == "response.create":
            request = others(fields, "type", "event_id", "stream_id")
            turn = self._add_turn({"model": self._model, "input": []} | request)
            self._waiting.setdefault(string(fields.get("stream_id")), deque()).append(turn)

    def received(self, fields: Object) -> None:
        waiting = self._waiting.get(string(fields.get("stream_id")))
        waiting = waiting or next(filter(None, self._waiting.values()), None)
        if waiting:
            waiting[0].events.append(fields)
            if fields.get("type") in CLOSING_EVENTS:
                waiting.popleft().is_finished = True
        elif string(fields.get("type")).startswith("response.") and self.turns:
            # The server may go on by itself, as after `response.steer`.
            earlier = obj(next(reversed(self.turns[-1].events), {}).get("response")).get("id")
            going_on: Object = {"input": [], "previous_response_id": earlier}
            self._waiting[""] = deque([self._add_turn(self.turns[-1].request | going_on)])
            self.received(fields)


class _RealtimeReader(_Reader):
    """OpenAI's Realtime, whose server keeps the session's settings and its conversation."""

    def __init__(self, model: str, name: str) -> None:
        super().__init__(model, name)
        self._session: Object = {}
        self._items: list[Object] = []
        # Each spoken item by its id, since a transcript may come after the reply to it.
        self._spoken: dict[str, Object] = {}
        self._has_uncommitted_audio = False
        # The number of each call, by its id.
        self._calls: dict[str, int] = {}
        self._asks: deque[Object] = deque()
        self._open: dict[str, _Turn] = {}
        self._places: dict[tuple[str, str], int] = {}
        self._previous: str | None = None

    def sent(self, fields: Object, message: Message) -> None:
        kind = fields.get("type")
        if kind == "session.update":
            self._session = self._session | others(obj(fields.get("session")), "type", "tracing")
        elif kind == "conversation.item.create":
            item = _with_speech_as_text(obj(fields.get("item")))
            self._items.append(others(item, "id"))
        elif kind == "response.create":
            self._asks.append(obj(fields.get("response")))
        self._has_uncommitted_audio |= message.is_audio_chunk

    def received(self, fields: Object) -> None:
        kind = string(fields.get("type"))
        if kind == "session.created" and obj(fields.get("session")).get("tools"):
            # They were set when the client's key was made, or when the call was accepted.
            preset = {name: fields["session"].get(name) for name in ("instructions", "tools")}
            self._session = preset | self._session
        elif kind == "input_audio_buffer.committed":
            self._speech(string(fields.get("item_id")))
        elif kind == "conversation.item.input_audio_transcription.completed":
            id = string(fields.get("item_id"))
            item = self._spoken.get(id) or self._spoken.pop("", None) or self._speech(id)
            item["content"] = string(fields.get("transcript")) or _UNHEARD
        elif kind == "error" and self._asks and not self._open:
            turn = self._start()
            turn.events.append(fields)
            turn.is_finished = True
            self._previous = turn.request.get("previous_response_id")
        elif kind.startswith("response."):
            self._add_to_reply(kind, fields)

    def finish(self) -> None:
        if self._asks or any(item.get("type") == "function_call_output" for item in self._items):
            self._start()

    def _speech(self, id: str) -> Object:
        item = self._spoken[id] = {"role": "user", "content": _UNHEARD}
        self._items.append(item)
        self._has_uncommitted_audio = False
        return item

    def _start(self) -> _Turn:
        asked = self._asks.popleft() if self._asks else {}
        request = {"model": self._model} | self._session | others(asked, "conversation", "input")
        is_apart = asked.get("conversation") == "none"
        if self._has_uncommitted_audio and not self._items:
            self._speech("")
        request["input"] = list(map(_with_speech_as_text, objs(asked.get("input"))))
        if "input" not in asked:
            request["input"] = _with_results_in_order(self._items, self._calls)
            self._items = []
        if self._previous and "input" not in asked:
            request["previous_response_id"] = self._previous
        turn = self._add_turn(request)
        if not is_apart:
            self._previous = self._newest_id
        return turn

    @property
    def _newest_id(self) -> str:
        """An id for the last reply, which is the same in every recording."""
        return f"{self._name}, reply {len(self.turns)}"

    def _add_to_reply(self, kind: str, fields: Object) -> None:
        response = obj(fields.get("response"))
        id = string(fields.get("response_id") or response.get("id"))
        if id not in self._open and self._open and kind != "response.created":
            id = next(reversed(self._open))
        if id not in self._open:
            turn = self._open[id] = self._start()
            turn.events.append({"type": "response.created", "response": {"id": self._newest_id}})
        turn = self._open[id]
        item = _with_speech_as_text(obj(fields.get("item")))
        for call in (fields, item, *objs(response.get("output"))):
            self._calls.setdefault(string(call.get("call_id")), len(self._calls))
        key = fields.get("output_index", fields.get("item_id") or item.get("id"))
        key = str(key if key is not None else fields.get("call_id") or item.get("call_id"))
        place = {"output_index": self._places.setdefault((id, key), len(self._places))}
        if kind in _TEXT_DELTAS:
            turn.events.append(fields | place | {"type": "response.output_text.delta"})
        elif kind == "response.function_call_arguments.done" and fields.get("name"):
            call = {name: fields.get(name) for name in ("name", "call_id", "arguments")}
            done = {"type": "response.output_item.done", "item": call | {"type": "function_call"}}
            turn.events.append(done | place)
        elif kind.startswith(("response.output_item.", "response.function_call", "response.mcp")):
            turn.events.append(fields | place | {"item": item})
        elif kind == "response.done":
            output = list(map(_with_speech_as_text, objs(response.get("output"))))
            error = obj(response.get("status_details")).get("error")
            whole = {"output": output, "usage": response.get("usage"), "error": error}
            turn.events.append({"type": "response.completed", "response": whole})
            self._open.pop(id).is_finished = True


class _GeminiReader(_Reader):
    """Gemini Live. A reply ends with its turn, or with the results of the calls that it made."""

    def __init__(self, model: str, name: str) -> None:
        super().__init__(model, name)
        self._setup: Object = {}
        self._history: list[Object] = []
        # What the client has added since the last reply began.
        self._news: list[Object] = []
        self._has_audio = False
        # The text part that stands for what the user said last.
        self._speech: Object | None = None
        self._open: _Turn | None = None
        self._said: list[Object] = []

    def sent(self, fields: Object, message: Message) -> None:
        if setup := obj(fields.get("setup")):
            self._setup = others(setup, "model")
            model = string(setup.get("model")).rpartition("/")[2] or self._model
            self.path = f"/v1beta/models/{model}:generateContent"
        spoken = obj(field_of(fields, "realtime_input"))
        answer = obj(field_of(socket_events.without_chance(fields), "tool_response"))
        results = field_of(answer, "function_responses")
        turns = objs(obj(field_of(fields, "client_content")).get("turns"))
        if results:
            self._close()
            turns = [{"role": "user", "parts": [{"functionResponse": r} for r in objs(results)]}]
        elif spoken.get("text"):
            turns = [{"role": "user", "parts": [{"text": spoken["text"]}]}]
        self._has_audio |= message.is_audio_chunk
        self._news += turns

    def received(self, fields: Object) -> None:
        content = obj(field_of(fields, "server_content"))
        if heard := string(obj(field_of(content, "input_transcription")).get("text")):
            speech = self._speech or self._new_speech()
            speech["text"] = speech["text"].removeprefix(_UNHEARD) + heard
        parts = objs(obj(field_of(content, "model_turn")).get("parts"))
        if said := obj(field_of(content, "output_transcription")).get("text"):
            parts = [*parts, {"text": said}]
        calls = objs(field_of(obj(field_of(fields, "tool_call")), "function_calls"))
        parts += [{"functionCall": call} for call in calls]
        grounding = {k: v for k, v in content.items() if k.lower().endswith("metadata")}
        is_complete = field_of(content, "turn_complete")
        if parts or grounding or (is_complete and self._news and self._open is None):
            turn = self._open = self._open or self._start()
            turn.events.append({"candidates": [{"content": {"parts": parts}, **grounding}]})
            self._said += parts
            if calls:  # The server now waits for their results.
                self._mark_finished(turn)
        if self.turns and (usage := obj(field_of(fields, "usage_metadata"))):
            output = count(field_of(usage, "response_token_count"))
            self.turns[-1].events.append(
                {"usageMetadata": {"candidatesTokenCount": output} | usage}
            )
        if is_complete or content.get("interrupted"):
            if self._open:
                self._mark_finished(self._open)
                self._speech = None
            self._close()

    def finish(self) -> None:
        self._close()
        if self._news:
            self._start()

    def _new_speech(self) -> Object:
        self._speech = {"text": _UNHEARD}
        self._news.append({"role": "user", "parts": [self._speech]})
        return self._speech

    def _start(self) -> _Turn:
        if self._has_audio and not self._news:
            self._new_speech()
        self._has_audio = False
        self._history = [*self._history, *self._news]
        self._news = []
        return self._add_turn(self._setup | {"contents": self._history})

    def _mark_finished(self, turn: _Turn) -> None:
        turn.events.append({"candidates": [{"finishReason": "STOP"}]})
        turn.is_finished = True

    def _close(self) -> None:
        if self._open:
            self._history = [*self._history, {"role": "model", "parts": self._said}]
        self._open = None
        self._said = []


_READERS: dict[socket_events.Protocol | None, type[_Reader]] = {
    None: _Reader,
    "realtime": _RealtimeReader,
    "responses": _ResponsesReader,
    "gemini": _GeminiReader,
}


def with_socket_turns(interactions: Iterable[Interaction]) -> list[Interaction]:
    """Replace each model's socket with its turns, each in its place among the other requests.

    A socket of the world's stays one request, whose body is the messages that the client sent.
    """
    given = list(interactions)
    if not any(each.request.is_websocket for each in given):
        return given
    placed: list[tuple[int, int, Interaction]] = []
    sockets = 0
    for index, interaction in enumerate(given):
        if not interaction.request.is_websocket:
            placed.append((index, 0, interaction))
        elif interaction.lane == "world":
            placed.append((index, 0, _with_messages_as_body(interaction)))
        else:
            sockets += 1
            turns = _read_turns(interaction, f"socket {sockets}")
            placed += [(index + after, 1, turn) for after, turn in turns]
    return [interaction for _, _, interaction in sorted(placed, key=lambda each: each[:2])]


def _with_messages_as_body(socket: Interaction) -> Interaction:
    sent = (each for each in websocket.messages_of(socket) if each.kind == "send")
    body = "\n".join(each.text for each in sent if each.form != "close")
    return replace(socket, request=replace(socket.request, content=body.encode()))


def _read_turns(socket: Interaction, name: str) -> Iterator[tuple[int, Interaction]]:
    """Yield each turn, after the number of other requests that were made before it."""
    handshake = socket.request
    messages = websocket.messages_of(socket)
    protocol = socket_events.protocol_of(handshake) or socket_events.guess_protocol(messages)
    query = bodies.read_query(urls.split(handshake.url).query)
    model = string(query.get("model") or query.get("deployment")) or "unknown"
    reader = _READERS[protocol](model, name)
    _feed(reader, messages)
    origin = "/".join(handshake.url.split("?")[0].replace("ws", "http", 1).split("/")[:3])
    if not websocket.is_conversation(socket.response):
        nothing = Json({"model": model, "input": []}, "")
        yield 0, replace(socket, request=Request("POST", origin + _Reader.path, (), nothing))
    elif _has_unread_replies(reader, messages):
        request = Request("POST", handshake.url.split("?")[0])
        yield 0, replace(socket, request=request, response=_with_status_200(socket))
    for turn in reader.turns:
        request = Request("POST", origin + reader.path, (), Json(turn.request, ""))
        body = "".join(json.dumps(event) + "\n" for event in turn.events).encode()
        response = Response(200, _JSON_LINES, body, abandoned=not turn.is_finished)
        error = None if turn.is_finished else socket.error
        step = replace(socket, request=request, response=response, error=error, timing=None)
        yield turn.after, step if turn.events else replace(step, response=None)


def _feed(reader: _Reader, messages: Sequence[Message]) -> None:
    for message in messages:
        if message.kind == "meanwhile":
            reader.other_requests += int(message.text)
        elif message.kind == "send":
            reader.sent(message.fields, message)
        elif message.kind == "receive":
            reader.received(message.fields)
    reader.finish()


def _has_unread_replies(reader: _Reader, messages: Sequence[Message]) -> bool:
    """Whether the server said something of substance, and no reply was found in it."""
    if any(turn.events for turn in reader.turns):
        return False
    heard = (each for each in messages if each.kind == "receive" and each.form != "close")
    return not all(map(socket_events.is_acknowledgement, heard))


def _with_status_200(socket: Interaction) -> Response:
    assert socket.response
    return replace(socket.response, status=200)


def _with_results_in_order(items: list[Object], calls: dict[str, int]) -> list[Object]:
    """Put each run of results in the order of its calls, since tools end in any order."""
    ordered: list[Object] = []
    for _, run in groupby(items, lambda item: item.get("type") == "function_call_output"):
        ordered += sorted(run, key=lambda item: calls.get(string(item.get("call_id")), 0))
    return ordered


def _with_speech_as_text(item: Object) -> Object:
    """Return one of Realtime's items with each spoken part as its transcript."""
    if not isinstance(item.get("content"), list):
        return item
    parts: list[Any] = []
    for part in objs(item["content"]):
        kind = string(part.get("type"))
        if kind == "input_audio":
            part = {"type": "input_text", "text": part.get("transcript") or _UNHEARD}
        elif kind in ("audio", "output_audio"):
            part = {"type": "output_text", "text": string(part.get("transcript"))}
        parts.append(part)
    return item | {"content": parts}
