"""A WebSocket opens with a GET, but it is a connection: nothing that follows can be recorded.

So it is for the guard to refuse or permit. As a request it would pass for a harmless read.
"""

from replay._adapters.contract import Handler
from replay._interaction import Request

__tracebackhide__ = True

# Every handshake has this header, with this value (RFC 6455, section 4.1).
HANDSHAKE = ("sec-websocket-version", "13")


def admit(handler: Handler, handshake: Request) -> bool:
    """Whether to send it and tell the handler nothing. Raises if the guard refuses it."""
    if handler.passive:  # It refuses nothing, and production never loads the guard.
        return False
    from replay._adapters.guard import gate

    gate.check_url(handshake.url, "it is a WebSocket, which cannot be recorded")
    return True
