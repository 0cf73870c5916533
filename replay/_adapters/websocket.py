"""A WebSocket opens with a GET, but it is a connection: nothing that follows can be recorded.

So it is for the guard to refuse or permit. As a request it would pass for a harmless read.
"""

from replay._interaction import Request

__tracebackhide__ = True

# Every handshake has this header, with this value (RFC 6455, section 4.1).
HANDSHAKE = ("sec-websocket-version", "13")


def check(request: Request) -> None:
    from replay._adapters.guard import gate  # Production never loads the guard.

    gate.check_url(request.url, "it is a WebSocket, which cannot be recorded")
