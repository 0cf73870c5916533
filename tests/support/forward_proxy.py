"""An HTTP proxy on loopback, for one origin."""

import socket
import threading
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer


def _pump(read, target):
    with suppress(OSError, ValueError):
        while data := read(65536):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


class _Handler(StreamRequestHandler):
    """One client connection, tunnelled or forwarded to the origin."""

    def handle(self):
        line = self.rfile.readline()
        self.server.seen.append(line.decode().rpartition(" ")[0])
        tunnel = line.startswith(b"CONNECT")
        while tunnel and self.rfile.readline().strip():
            pass
        if self.server.origin is None:
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
            return
        with socket.create_connection(("127.0.0.1", self.server.origin.port)) as origin:
            if tunnel:
                self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                origin.sendall(line)
            threading.Thread(target=_pump, args=(origin.recv, self.connection), daemon=True).start()
            _pump(self.rfile.read1, origin)


class Proxy(ThreadingTCPServer):
    """Sends everything to `origin`, whatever host was asked for. Without one, it forbids all."""

    daemon_threads = True

    def __init__(self, origin):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin, self.seen = origin, []
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
