"""The proxy's listener: one loopback port for the whole process, and a thread for each connection.

A connection opens in one of three ways, and each bears the token of a child:

    CONNECT host:443 HTTP/1.1      a client that follows the proxy variables, as is one that
    GET http://host/ HTTP/1.1      asks for a whole URL; the token is in Proxy-Authorization
    REPLAY token host:port         a preload, which sends this line and then what the client sends
    REPLAY token worker            a Python worker, which then speaks the protocol of `workers`

Threads let a stub's handler block, or start a child of its own, as it may in-process.
"""

import os
import socket
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from replay._engine.handler import live
from replay._proxy import workers

if TYPE_CHECKING:
    from replay._proxy.certificates import Authority
    from replay._proxy.children import Child

_GREETING = b"REPLAY "
_MAX_GREETING_BYTES = 512
# How long a connection may take to show a token.
_GREETING_SECONDS = 30


class Proxy:
    """A listener that serves the children whose tokens it holds, until the process ends."""

    def __init__(self) -> None:
        self.children: dict[str, Child] = {}
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self._listener.settimeout(None)
        self.port: int = self._listener.getsockname()[1]
        self._authority: Authority | None = None
        threading.Thread(target=self._accept, name="replay-proxy", daemon=True).start()

    @property
    def authority(self) -> "Authority":
        """The certificate authority, which is made when first needed. A worker needs none."""
        from replay._proxy.certificates import Authority

        with _lock:
            self._authority = self._authority or Authority()
            return self._authority

    def _accept(self) -> None:
        while True:
            try:
                client, (_, port) = self._listener.accept()
            except OSError:  # Out of descriptors, say. Giving up would leave each child waiting.
                time.sleep(0.05)
            else:
                threading.Thread(target=self._serve, args=(client, port), daemon=True).start()

    def _serve(self, client: socket.socket, client_port: int) -> None:
        # A child may hang up at any moment. The guard has no business with the proxy's sockets.
        with client, suppress(OSError), live():
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.settimeout(_GREETING_SECONDS)
            child = None
            target = ""
            if client.recv(len(_GREETING), socket.MSG_PEEK) == _GREETING:
                token, _, target = _read_greeting(client).partition(" ")
                child = self.children.get(token)
                if child is None:
                    return
            if child and target == "worker":
                workers.serve(client, child, client_port)
            else:
                from replay._proxy.connection import Connection

                Connection(self, client, client_port).serve(child, target)


def _read_greeting(client: socket.socket) -> str:
    """Read the first line and no more, since what follows may be for TLS to read."""
    waiting = client.recv(_MAX_GREETING_BYTES, socket.MSG_PEEK)
    line = client.recv(waiting.find(b"\n") + 1)
    return line.removeprefix(_GREETING).decode("latin-1").strip()


_lock = threading.Lock()
# By process id, since a forked child inherits the proxy without its threads.
_proxies: dict[int, Proxy] = {}


def running() -> Proxy:
    """Return this process's proxy, and start it if this is the first call."""
    with _lock:
        if os.getpid() not in _proxies:
            _proxies[os.getpid()] = Proxy()
        return _proxies[os.getpid()]
