"""Real HTTP servers on loopback, scripted by the tests."""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from socketserver import TCPServer


@dataclass
class Seen:
    method: str
    path: str
    headers: object
    body: bytes

    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    """`body` is bytes, text, a dict or list (sent as JSON), or an iterator of chunks.

    An iterator that raises `ConnectionError` drops the connection.
    """

    body: object = b""
    status: int = 200
    headers: object = ()
    reason: str | None = None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with suppress(OSError):
            super().handle()

    def answer(self):
        seen = Seen(self.command, self.path, self.headers, self.read_body())
        self.server.owner.seen.append(seen)
        reply = self.server.owner.respond(seen)
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        headers = list(reply.headers.items() if isinstance(reply.headers, dict) else reply.headers)
        body = reply.body
        if isinstance(body, dict | list):
            body = json.dumps(body)
            if not any(name.lower() == "content-type" for name, _ in headers):
                headers.append(("Content-Type", "application/json"))
        body = body.encode() if isinstance(body, str) else body
        whole = isinstance(body, bytes)
        headers.append(("Content-Length", len(body)) if whole else ("Transfer-Encoding", "chunked"))
        self.send_response(reply.status, reply.reason)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        if whole:
            self.wfile.write(body)
            return
        for chunk in body:
            data = chunk.encode() if isinstance(chunk, str) else chunk
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_HEAD = do_OPTIONS = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def read_body(self):
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def log_message(self, *_):
        pass


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256
    server_bind = TCPServer.server_bind  # HTTPServer's own looks the host's name up.


class Server:
    """Answers with `respond(seen)`, which a test may replace; by default it echoes."""

    def __init__(self, respond=None, *, host="127.0.0.1", tls=None):
        self.seen = []
        if respond:
            self.respond = respond
        self._listener = _Listener((host, 0), _Handler)
        self._listener.owner, self._listener.connections = self, set()
        if tls:
            self._listener.socket = tls.wrap_socket(self._listener.socket, server_side=True)
        self.port = self._listener.server_address[1]
        self.url = f"{'https' if tls else 'http'}://{host}:{self.port}"

    def respond(self, seen):
        return {"method": seen.method, "path": seen.path, "number": len(self.seen)}

    def __enter__(self):
        threading.Thread(target=self._listener.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._listener.shutdown()
        self._listener.server_close()
        for connection in list(self._listener.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


def call(name, **args):
    """A turn of a `Model`'s script. Add two together for parallel calls."""
    return [(name, args)]


class Model(Server):
    """Speaks OpenAI's chat completions, streamed if asked to.

    `script` is a list of turns, indexed by the assistant messages so far, or a function from the
    request's JSON to a turn. A turn is text, a `call(...)`, or a `Reply` to send as it is.
    """

    def __init__(self, script=("Hello!",), **options):
        super().__init__(**options)
        self.script = script
        self.base_url = f"{self.url}/v1"
        self._ids = count(1)

    def respond(self, seen):
        request = seen.json()
        number = sum(message["role"] == "assistant" for message in request["messages"])
        turn = self.script(request) if callable(self.script) else self.script[number]
        if isinstance(turn, Reply):
            return turn
        message = {"role": "assistant", "content": turn if isinstance(turn, str) else None}
        if not isinstance(turn, str):
            message["tool_calls"] = [
                {
                    "id": f"call_{number}_{index}",
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(args)},
                }
                for index, (name, args) in enumerate(turn)
            ]
        serial = next(self._ids)
        head = {"id": f"chatcmpl-{serial}", "created": 1700000000 + serial, "model": "scripted"}
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        finish = "stop" if isinstance(turn, str) else "tool_calls"
        if request.get("stream"):
            events = self._events(head, message, finish, usage)
            return Reply(events, headers={"Content-Type": "text/event-stream"})
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}

    def _events(self, head, message, finish, usage):
        def event(delta, finish=None, **more):
            choice = {"index": 0, "delta": delta, "finish_reason": finish}
            chunk = {**head, "object": "chat.completion.chunk", "choices": [choice], **more}
            return f"data: {json.dumps(chunk)}\n\n"

        def pieces(text):
            return [text[at : at + 5] for at in range(0, len(text), 5)]

        yield event({"role": "assistant"})
        for piece in pieces(message["content"] or ""):
            yield event({"content": piece})
        for index, made in enumerate(message.get("tool_calls", [])):
            opening = {**made, "index": index, "function": {**made["function"], "arguments": ""}}
            yield event({"tool_calls": [opening]})
            for piece in pieces(made["function"]["arguments"]):
                yield event({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        yield event({}, finish, usage=usage)
        yield "data: [DONE]\n\n"


class Shop(Server):
    """GET /orders/ID gives the order's status, and POST /orders/ID/refund changes it."""

    def __init__(self, **options):
        super().__init__(**options)
        self.refunded = set()

    def respond(self, seen):
        order_id = seen.path.partition("?")[0].split("/")[2]
        if seen.method == "POST":
            self.refunded.add(order_id)
        status = "refunded" if order_id in self.refunded else "paid"
        return {"order_id": order_id, "status": status}
