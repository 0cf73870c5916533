"""The live side, on loopback, in the process that does no measuring."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmark.workloads import answer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # A peer that is past the cap is killed in mid-request.
            super().handle()

    def do_GET(self):
        self.server.seen += 1
        self.rfile.read(int(self.headers.get("content-length", 0)))
        headers, chunks = answer(self.path.partition("?")[0], self.headers.get("x-turn"))
        self.send_response(200)
        for name, value in {**headers, "content-length": sum(map(len, chunks))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.writelines(chunks)

    do_POST = do_GET

    def log_message(self, *_):
        pass


def start():
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.seen, server.url = 0, f"http://127.0.0.1:{server.server_address[1]}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
