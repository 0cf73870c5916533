"""Loopback WebSocket servers: one for any handler, and scripted models for three protocols."""

import base64
import json
import logging
import random
from contextlib import suppress
from threading import Thread
from uuid import uuid4

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

import replay

QUIET = logging.Logger("socket server")
QUIET.addHandler(logging.NullHandler())
USAGE = {"input_tokens": 30, "output_tokens": 7, "total_tokens": 37}


def use(record="new", **settings):
    return replay.use("c.json", record=record, **settings)


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def encoded(audio):
    return base64.b64encode(audio).decode()


def echo(peer):
    for message in peer:
        peer.send(message)


class SocketServer:
    """A server that gives each connection to `handler`, and counts them."""

    def __init__(self, handler=echo, **options):
        self.handler = handler
        self.visits = 0
        self._server = serve(self._serve, "127.0.0.1", 0, logger=QUIET, max_size=None, **options)
        self.port = self._server.socket.getsockname()[1]
        self.url = f"ws://127.0.0.1:{self.port}"

    def __enter__(self):
        Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()

    def _serve(self, peer):
        self.visits += 1
        with suppress(ConnectionClosed):
            self.handler(peer)


def fresh(prefix):
    return f"{prefix}_{uuid4().hex[:20]}"


def orders_in(text):
    return [word.strip("?.,") for word in text.split() if word.strip("?.,").isdecimal()]


class Realtime:
    """One session with OpenAI's Realtime. It looks up each order that the user names."""

    def __init__(self, peer):
        self.peer = peer
        self.instructions = ""
        self.orders = []
        self.results = []
        self.is_speaking = False
        self.emit("session.created", session={"id": fresh("sess"), "type": "realtime"})
        for text in peer:
            event = json.loads(text)
            getattr(self, event["type"].replace(".", "_"), lambda _: None)(event)

    def emit(self, kind, **fields):
        self.peer.send(json.dumps({"type": kind, "event_id": fresh("event"), **fields}))

    def session_update(self, event):
        self.instructions = event["session"].get("instructions", self.instructions)
        self.emit("session.updated", session=event["session"])

    def conversation_item_create(self, event):
        item = {"id": fresh("item")} | event["item"]
        if item["type"] == "function_call_output":
            self.results.append(item["output"])
        else:
            self.hear(item["content"][0]["text"])
        self.emit("conversation.item.added", item=item)

    def input_audio_buffer_commit(self, event):
        id = fresh("item")
        self.emit("input_audio_buffer.committed", item_id=id)
        self.hear("Where is order 7?")
        self.emit(
            "conversation.item.input_audio_transcription.completed",
            item_id=id,
            content_index=0,
            transcript=self.said,
            usage={"type": "duration", "seconds": 1},
        )

    def hear(self, text):
        self.said = text
        self.orders = orders_in(text)
        self.results = []

    def response_create(self, event):
        self.id = fresh("resp")
        self.emit("response.created", response={"id": self.id, "status": "in_progress"})
        if self.orders:
            calls = [self.call(index, order) for index, order in enumerate(self.orders)]
            self.orders = []
            self.done(calls)
            return
        text = f"[{self.instructions}] {' '.join(sorted(self.results)) or 'Hello.'}"
        place = {"response_id": self.id, "item_id": fresh("item")}
        place |= {"output_index": 0, "content_index": 0}
        self.emit("response.output_audio_transcript.delta", delta=text, **place)
        for seed in range(3):
            self.emit("response.output_audio.delta", delta=encoded(noise(48_000, seed)), **place)
        content = [{"type": "output_audio", "transcript": text}]
        self.item = {"id": place["item_id"], "type": "message", "role": "assistant"}
        self.item |= {"content": content, "status": "completed"}
        self.is_speaking = "story" in self.said
        if not self.is_speaking:
            self.done([self.item])

    def response_cancel(self, event):
        if self.is_speaking:
            self.is_speaking = False
            self.done([self.item], "cancelled")

    def call(self, index, order):
        item = {"id": fresh("item"), "type": "function_call", "status": "completed"}
        item |= {"name": "get_order", "call_id": fresh("call"), "arguments": f'{{"id": {order}}}'}
        self.emit("response.output_item.done", response_id=self.id, output_index=index, item=item)
        return item

    def done(self, output, status="completed"):
        response = {"id": self.id, "status": status, "output": output, "usage": USAGE}
        self.emit("response.done", response=response)


def responses(peer):
    """Answer as Responses over WebSocket does."""
    for text in peer:
        request = json.loads(text)
        last = request["input"][-1]
        item = {"type": "function_call", "name": "get_order", "arguments": '{"id": 7}'}
        item |= {"id": fresh("fc"), "call_id": fresh("call")}
        if "output" in last:
            said = f"[{request['instructions']}] {last['output']}"
            content = [{"type": "output_text", "text": said, "annotations": []}]
            item = {"type": "message", "id": fresh("msg"), "role": "assistant", "content": content}
        response = {"id": fresh("resp"), "object": "response", "output": []}
        peer.send(json.dumps({"type": "response.created", "response": response}))
        response |= {"output": [item], "usage": USAGE, "status": "completed"}
        peer.send(json.dumps({"type": "response.completed", "response": response}))


def gemini_live(peer):
    """Answer as Gemini Live does: with indented JSON, in binary frames."""

    def emit(**fields):
        peer.send(json.dumps(fields, indent=2).encode() + b"\n")

    setup = json.loads(peer.recv())["setup"]
    instructions = setup["systemInstruction"]["parts"][0]["text"]
    emit(setupComplete={})
    for text in peer:
        if "tool_response" in text:
            results = json.loads(text)["tool_response"]["functionResponses"]
            said = " ".join(sorted(result["response"]["status"] for result in results))
            audio = {"mimeType": "audio/pcm;rate=24000", "data": encoded(noise(4800))}
            emit(serverContent={"modelTurn": {"parts": [{"inlineData": audio}]}})
            emit(serverContent={"outputTranscription": {"text": f"[{instructions}] {said}"}})
            usage = {"promptTokenCount": 30, "responseTokenCount": 7}
            emit(serverContent={"turnComplete": True}, usageMetadata=usage)
        elif "audioStreamEnd" in text:
            emit(serverContent={"inputTranscription": {"text": "Where are 7 and 8?"}})
            calls = [{"id": fresh("fc"), "name": "get_order", "args": {"id": n}} for n in (7, 8)]
            emit(toolCall={"functionCalls": calls})
