"""Children that are servers of the run's own requests.

A test may start its backend as a child, and call it. Those calls are in the cassette, so a replay
never reaches the backend, and the backend never makes the requests that the calls set off. From its
first call on, a backend's traffic is therefore the world's own, like that of a remote server, and
is not recorded. What it asked for while starting is recorded, but a replay need not wait for it.

A run that sends nothing live does none of this work.
"""

import os
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from replay._engine.handler import RecordingTap
from replay._interaction import urls
from replay._interaction.messages import FROM_BACKEND, Request

# The port of the child's connection that the engine is serving, if it is serving one.
CLIENT_PORT: ContextVar[int | None] = ContextVar("replay.client_port", default=None)


class Backends:
    """The processes below this one that listen on a port to which the run sent a live request."""

    def __init__(self) -> None:
        # Each called port, with its callers and their ancestors. Those are agents, even if they
        # listen on the port themselves.
        self._callers: dict[int, set[int]] = {}
        # The called ports whose listener has been found, in whichever process.
        self._settled_ports: set[int] = set()
        self._pids: set[int] = set()
        # The process behind each connection to the proxy, and its ancestors, by the client's port.
        self._lineages: dict[int, set[int]] = {}
        self._recorded: list[tuple[set[int], RecordingTap]] = []

    def note_call(self, request: Request) -> None:
        """Hear that the run is about to send `request` live."""
        url = urls.split(request.url)
        if urls.is_loopback(url.host) or url.host == "0.0.0.0":
            port = int(url.port or urls.DEFAULT_PORTS.get(url.scheme, "0"))
            client_port = CLIENT_PORT.get()
            callers = self._lineage(client_port) if client_port else set()
            self._callers[port] = self._callers.get(port, set()) | callers
            if self._recorded:
                self._find_listeners()

    def note_outcome(self, client_port: int, outcome: object) -> None:
        """Hear what the engine made of a child's request."""
        if isinstance(outcome, RecordingTap):
            self._recorded.append((self._lineage(client_port), outcome))

    def is_backend(self, client_port: int) -> bool:
        """Whether the connection from `client_port` is a backend's, or one of its children's."""
        self._find_listeners()
        return bool(self._pids and self._pids & self._lineage(client_port))

    def forget_connection(self, client_port: int) -> None:
        """Hear that a connection is closed, so that another process may get its port."""
        self._lineages.pop(client_port, None)

    def forget_traffic(self) -> None:
        """Let go of the run's traffic, at its end."""
        self._recorded = []

    def _find_listeners(self) -> None:
        sought = set(self._callers) - self._settled_ports
        if not sought:
            return
        import psutil

        # A forked child holds copies of this process's listeners, but serves none of them.
        own = _listening_ports(psutil.Process()) & sought
        found = set(own)
        for process in psutil.Process().children(recursive=True):
            if ports := _listening_ports(process) & (sought - own):
                found |= ports
                if any(process.pid not in self._callers[port] for port in ports):
                    self._pids.add(process.pid)
        with suppress(psutil.Error):  # macOS shows other users' sockets only to root.
            everyone: list[Any] = psutil.net_connections("tcp") if sought - found else []
            found |= {each.laddr.port for each in everyone if _is_a_strangers_listener(each)}
        self._settled_ports |= found & sought
        for lineage, tap in list(self._recorded):
            if lineage & self._pids and tap.request.header(FROM_BACKEND) is None:
                headers = (*tap.request.headers, (FROM_BACKEND, "starting"))
                tap.relabel(replace(tap.request, headers=headers))

    def _lineage(self, client_port: int) -> set[int]:
        if client_port not in self._lineages:
            self._lineages[client_port] = _find_lineage(client_port)
        return self._lineages[client_port]


def _find_lineage(client_port: int) -> set[int]:
    """Return the process that connected from `client_port`, with its ancestors."""
    import psutil

    for process in psutil.Process().children(recursive=True):
        if any(each.raddr and each.laddr.port == client_port for each in _sockets(process)):
            with suppress(psutil.Error):
                return {process.pid, *(parent.pid for parent in process.parents())}
    return set()


def _is_a_strangers_listener(socket: Any) -> bool:
    """Whether the socket listens for a process that is not below this one."""
    import psutil

    if socket.status != psutil.CONN_LISTEN:
        return False
    if socket.pid is None:
        return True
    return all(parent.pid != os.getpid() for parent in psutil.Process(socket.pid).parents())


def _listening_ports(process: Any) -> set[int]:
    return {each.laddr.port for each in _sockets(process) if each.status == "LISTEN"}


def _sockets(process: Any) -> list[Any]:
    import psutil

    try:
        return list(process.net_connections("tcp"))
    except psutil.Error:  # It has ended, or runs as another user.
        return []
