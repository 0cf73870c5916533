"""What the proxy does with bare sockets: telling protocols apart, waiting, and relaying."""

import re
import selectors
import socket
import ssl
import time
from collections.abc import Sequence
from typing import Literal

Protocol = Literal["tls", "http", "http2", "other"]

_TLS_HANDSHAKE = b"\x16\x03"
_HTTP2 = b"PRI * HTTP/2"
_HTTP = re.compile(rb"[A-Z-]+ (/|\*|http|[^ ]+:\d+ HTTP/)")
# TLS extension 16 (RFC 7301): two lengths, and then the protocols on offer, each after its length.
_OFFERS_ONLY_HTTP2 = re.compile(rb"\x00\x10(\x00\x05\x00\x03|\x00\x0e\x00\x0c\x08grpc-exp)\x02h2")
_MAX_RECORD_BYTES = (1 << 14) + 5


def detect_protocol(client: socket.socket) -> Protocol:
    """Wait for the client's first bytes, and name their protocol without taking them."""
    first = client.recv(_MAX_RECORD_BYTES, socket.MSG_PEEK)
    if not first:
        raise ConnectionResetError
    if first.startswith(_TLS_HANDSHAKE):
        return "http2" if _OFFERS_ONLY_HTTP2.search(first) else "tls"
    if first.startswith(_HTTP2):
        return "http2"
    return "http" if _HTTP.match(first) else "other"


def wait_until_readable(
    sockets: Sequence[socket.socket], seconds: float | None
) -> list[socket.socket]:
    """Return those of `sockets` that have data or are closed, or none after `seconds`."""
    with selectors.DefaultSelector() as selector:
        for each in sockets:
            selector.register(each, selectors.EVENT_READ)
        ready = {key.fileobj for key, _ in selector.select(seconds)}
    return [each for each in sockets if each in ready]


def has_hung_up(client: socket.socket, within_seconds: float = 0) -> bool:
    """Whether a client that awaits a response has given up. It has nothing else to send."""
    return bool(wait_until_readable([client], within_seconds))


def drain(client: socket.socket) -> None:
    """Read on for a moment. Closing on unread data would reset the connection, answer and all."""
    deadline = time.monotonic() + 1
    client.settimeout(1)
    while time.monotonic() < deadline and client.recv(1 << 16):
        pass


def relay(client: socket.socket, server: socket.socket) -> None:
    """Pass bytes both ways until either side hangs up."""
    other = {client: server, server: client}
    server.settimeout(None)
    while True:
        for source in wait_until_readable([client, server], None):
            # TLS may have sent a record with no data in it, such as a session ticket.
            source.setblocking(False)
            try:
                data = source.recv(1 << 16)
            except (ssl.SSLWantReadError, BlockingIOError):
                continue
            finally:
                source.setblocking(True)
            if not data:
                return
            other[source].sendall(data)
