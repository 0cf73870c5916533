"""Recognizing HTTP in the bytes that a client with no adapter sends.

The guard lets a connection to loopback through, since it may be a database's. What is written to
it tells whether it is an HTTP request, which is then known to be live. Nothing here refuses.
"""

import os
import re
import socket
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any

from replay._adapters.guard import GUARD, real_socket_class
from replay._adapters.hooks import patch, when_imported
from replay._engine.network_policy import WireProtocol

__tracebackhide__ = True

# HTTP/2's preface has this form too.
_REQUEST_LINE = re.compile(rb"[A-Z]{3,10} [!-~]+ HTTP/[12]\.\d\r?\n")
_UPGRADE = re.compile(rb"\nupgrade:[ \t]*websocket", re.IGNORECASE)
_LONGEST_HEAD = 65536


@cache
def install() -> None:
    """Hook the methods that write to a socket, before any encryption."""
    for name in ("send", "sendall"):
        patch(real_socket_class(), name, partial(_sniffing, _peer_of_socket), "sniffing")
    when_imported("ssl", _hook_ssl)


def _hook_ssl(ssl: ModuleType) -> None:
    for name in ("send", "write"):  # Its `sendall` calls `send`.
        patch(ssl.SSLSocket, name, partial(_sniffing, _peer_of_socket), "sniffing")
    patch(ssl.SSLObject, "write", partial(_sniffing, lambda tls: tls.server_hostname), "sniffing")


def _sniffing(
    find_peer: Callable[[Any], str | None], original: Callable[..., Any]
) -> Callable[..., Any]:
    def send(connection: Any, data: Any, *args: Any, **options: Any) -> Any:
        if protocol := _protocol_of(data):
            watcher = GUARD.watcher()
            if watcher and (peer := find_peer(connection)):
                watcher.live_traffic(protocol, peer)
        return original(connection, data, *args, **options)

    return send


def _protocol_of(data: Any) -> WireProtocol | None:
    try:
        if not _REQUEST_LINE.match(data, 0, _LONGEST_HEAD):
            return None
    except TypeError:  # It is not bytes, which is for the socket to object to.
        return None
    return "WebSocket" if _UPGRADE.search(data, 0, _LONGEST_HEAD) else "HTTP"


def _peer_of_socket(sock: socket.socket) -> str | None:
    """Return `host:port`, the path of a Unix socket, or nothing for one end of a pair."""
    try:
        address = sock.getpeername()
    except OSError:
        return None
    if isinstance(address, tuple):
        return f"{address[0]}:{address[1]}"
    # The name of an abstract socket starts with a NUL, which Linux's tools write as "@".
    return os.fsdecode(address).replace("\0", "@") or None
