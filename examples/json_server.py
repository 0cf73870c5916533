"""Serves a function, `answer(method, path, body) -> (status, body)`, as JSON on loopback."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, value = self.server.answer(self.command, self.path, json.loads(sent or "null"))
        body = json.dumps(value).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = respond


class Server(ThreadingHTTPServer):
    request_queue_size = 256  # The default of 5 drops connections under load.

    def __init__(self, answer, port):
        super().__init__(("127.0.0.1", port), Handler)
        self.answer, self.url = answer, f"http://127.0.0.1:{self.server_port}"


@contextmanager
def in_background(answer):
    """Serve on a free port for the length of the block. Yields the URL."""
    with Server(answer, port=0) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.url
        finally:
            server.shutdown()


def until_interrupted(answer, port):
    with Server(answer, port) as server, suppress(KeyboardInterrupt):
        print(f"Serving at {server.url}", flush=True)
        server.serve_forever()
